/*
 * Partitions a node's rows between its children. For a large node, chunks are partitioned in
 * parallel into a buffer and then copied back, as in LightGBM's DataPartition.
 */
#include "core/algorithms/tree/train/partition.h"

#include <string.h>

#include "core/algorithms/tree/train/sparse_search.h"
#include "core/base/assert.h"

#define MIN_CHUNK_ROWS (4 * FM_BLOCK_ROWS)
#define MAX_CHUNK_ROWS 65536
#define CLEARED_FLAGS_PER_STORE 32 /* what memset() clears in the time of one scattered store */
#define ROW_LOOKUP_COST 16 /* of finding a slot in a row, relative to reading a column's entry */

typedef struct partition_job {
    const fm_grower_workspace *workspace;
    const fm_partition_rule *rule;
    uint32_t *rows, *buffer;
    size_t n_rows, chunk_rows, n_left;
    size_t *left_offsets; /* per chunk, the number of left rows in all earlier chunks */
} partition_job;

static void partition_chunk(fm_context *ctx, fm_thread_workspace *thread, void *arg, size_t chunk)
{
    const partition_job *job = arg;
    size_t first = chunk * job->chunk_rows, count = FM_MIN(job->chunk_rows, job->n_rows - first);
    (void)thread;
    job->left_offsets[chunk + 1] = job->workspace->partition_kernels->partition_rows(
        job->rule, job->rows + first, count, job->buffer + first);
    fm_check_interrupts(ctx);
}

static void copy_chunk_back(fm_context *ctx, fm_thread_workspace *thread, void *arg, size_t chunk)
{
    const partition_job *job = arg;
    size_t first = chunk * job->chunk_rows, count = FM_MIN(job->chunk_rows, job->n_rows - first);
    size_t left_offset = job->left_offsets[chunk],
           n_left = job->left_offsets[chunk + 1] - left_offset;
    (void)thread;
    memcpy(job->rows + left_offset, job->buffer + first, n_left * sizeof *job->rows);
    job->workspace->partition_kernels->copy_reversed(job->rows + job->n_left +
                                                         (first - left_offset),
                                                     job->buffer + first + n_left, count - n_left);
    fm_check_interrupts(ctx);
}

static void partition_span(fm_context *ctx, const fm_grower *grower, const fm_partition_rule *rule,
                           fm_row_span span, fm_row_span *left, fm_row_span *right)
{
    FM_ASSERT((size_t)span.first + span.count <= grower->table->n_rows);
    const fm_grower_workspace *workspace = grower->workspace;
    partition_job job = {.workspace = workspace,
                         .rule = rule,
                         .rows = grower->rows + span.first,
                         .buffer = workspace->partition_buffer,
                         .n_rows = span.count,
                         .left_offsets = workspace->chunk_left_offsets};
    if (span.count > 2 * MIN_CHUNK_ROWS) {
        size_t balanced_rows = span.count / (2 * (size_t)workspace->n_threads) + 1;
        job.chunk_rows = FM_MIN(FM_MAX(balanced_rows, MIN_CHUNK_ROWS), MAX_CHUNK_ROWS);
        size_t n_chunks = (span.count + job.chunk_rows - 1) / job.chunk_rows;
        fm_run_grower_tasks(ctx, workspace, span.count, n_chunks, partition_chunk, &job);
        job.left_offsets[0] = 0;
        for (size_t chunk = 1; chunk <= n_chunks; chunk++)
            job.left_offsets[chunk] = job.n_left += job.left_offsets[chunk];
        fm_run_grower_tasks(ctx, workspace, span.count, n_chunks, copy_chunk_back, &job);
    } else if (span.count) {
        job.n_left =
            workspace->partition_kernels->partition_rows(rule, job.rows, span.count, job.buffer);
        memcpy(job.rows, job.buffer, job.n_left * sizeof *job.rows);
        workspace->partition_kernels->copy_reversed(job.rows + job.n_left, job.buffer + job.n_left,
                                                    span.count - job.n_left);
    }
    *left = (fm_row_span){span.first, (uint32_t)job.n_left};
    *right = (fm_row_span){span.first + left->count, span.count - left->count};
}

static bool is_left_bin(const fm_partition_rule *rule, uint32_t bin)
{
    return bin - rule->first_bin < rule->n_bins;
}

static uint32_t find_sparse_bin(const fm_sparse_bins *sparse, const fm_sparse_column *column,
                                uint32_t row)
{
    const uint32_t *slot = sparse->row_slots + sparse->row_starts[row];
    size_t count = sparse->row_starts[row + 1] - sparse->row_starts[row];
    if (count == 0)
        return column->zero_bin;
    for (; count > 1; count -= count / 2)
        slot += slot[count / 2 - 1] < column->first_slot ? count / 2 : 0;
    uint32_t offset = *slot - column->first_slot;
    return offset < column->n_slots ? fm_get_slot_bin(column, offset) : column->zero_bin;
}

/*
 * Flags the rows that `rule` separates from the zero bin, and partitions by the flags. They come
 * from the feature's column or, if `span` is much shorter, from its rows.
 */
static void partition_sparse_span(fm_context *ctx, const fm_grower *grower,
                                  const fm_sparse_column *column, const fm_partition_rule *rule,
                                  fm_row_span span, fm_row_span *left, fm_row_span *right)
{
    uint8_t *flags = grower->workspace->sparse->row_flags;
    bool is_zero_left = is_left_bin(rule, column->zero_bin);
    bool uses_column = column->n_entries < (size_t)span.count * ROW_LOOKUP_COST;
    const uint32_t *rows = uses_column ? column->rows : grower->rows + span.first;
    size_t n_rows = uses_column ? column->n_entries : span.count;
    const uint16_t *bins = column->bins;
    const fm_partition_rule bin_rule = *rule;
    for (size_t first = 0; first < n_rows; first += MAX_CHUNK_ROWS) {
        size_t end = FM_MIN(first + MAX_CHUNK_ROWS, n_rows);
        for (size_t i = first; uses_column && i < end; i++)
            flags[rows[i]] = is_left_bin(&bin_rule, bins[i]) != is_zero_left;
        for (size_t i = first; !uses_column && i < end; i++)
            flags[rows[i]] = is_left_bin(&bin_rule, find_sparse_bin(grower->table->sparse, column,
                                                                    rows[i])) != is_zero_left;
        fm_check_interrupts(ctx);
    }
    fm_partition_rule flag_rule = {
        .bin_data = flags, .stride = 1, .first_bin = !is_zero_left, .n_bins = 1};
    partition_span(ctx, grower, &flag_rule, span, left, right);
    if (grower->table->n_rows <= n_rows * CLEARED_FLAGS_PER_STORE)
        fm_copy_or_zero(ctx, flags, NULL, grower->table->n_rows);
    else
        for (size_t i = 0; i < n_rows; i++)
            flags[rows[i]] = 0;
}

void fm_partition_node(fm_context *ctx, fm_grower *grower, int32_t node)
{
    const fm_grower_workspace *workspace = grower->workspace;
    const fm_node *split = &grower->nodes[node];
    const fm_node_state *state = &grower->node_states[node];
    FM_ASSERT(split->feature != FM_LEAF);
    const fm_binned_feature *feature = &grower->table->features[split->feature];
    /* A small node's panel rows are still cached from the split search; its column is not. */
    bool use_column = state->rows.count > FM_BLOCK_ROWS / 2;
    fm_partition_rule rule = {.bin_data = use_column ? feature->column_bin_data : feature->bin_data,
                              .stride =
                                  use_column ? grower->table->column_stride : grower->table->stride,
                              .wide_bin_data = feature->wide_bin_data,
                              .first_bin = !split->default_left,
                              .n_bins = (uint32_t)state->threshold_bin + split->default_left};
    if (feature->is_categorical) {
        memset(workspace->bin_flags, split->default_left, (size_t)feature->n_bins);
        for (size_t i = 0; i < (size_t)split->n_levels; i++)
            workspace->bin_flags[workspace->levels[state->levels_offset + i] + 1] =
                !split->default_left;
        rule.bin_goes_left = workspace->bin_flags;
    }
    fm_node_state *left = &grower->node_states[split->left],
                  *right = &grower->node_states[split->right];
    if (feature->sparse) {
        partition_sparse_span(ctx, grower, feature->sparse, &rule, state->rows, &left->rows,
                              &right->rows);
        partition_sparse_span(ctx, grower, feature->sparse, &rule, state->out_of_bag_rows,
                              &left->out_of_bag_rows, &right->out_of_bag_rows);
        return;
    }
    partition_span(ctx, grower, &rule, state->rows, &left->rows, &right->rows);
    partition_span(ctx, grower, &rule, state->out_of_bag_rows, &left->out_of_bag_rows,
                   &right->out_of_bag_rows);
}
