/* Builds, subtracts and searches the pooled histograms of the sparse features. */
#include <math.h>
#include <string.h>

#include "core/algorithms/tree/train/feature_split.h"
#include "core/algorithms/tree/train/histogram.h"
#include "core/algorithms/tree/train/sparse_search.h"

/* The direct search of an entry costs about as much as this many slots of a histogram. */
#define SLOTS_PER_ENTRY 4
#define BUFFER_ENTRY_RATIO 4 /* the direct search buffers up to one of this many entries */
#define BATCH_CANDIDATES 512
#define CHUNK_ROWS (4 * FM_BLOCK_ROWS)
#define MIN_PARALLEL_ENTRIES 200000
#define TASK_COLUMNS 2048
#define COLUMN_COST_NS 10
#define PREFETCH_ROWS 8

static bool should_divide_rows(const fm_grower *grower, size_t n_rows)
{
    const fm_sparse_workspace *sparse = grower->workspace->sparse;
    const size_t n_entries = sparse->n_entries * n_rows / grower->table->n_rows;
    return grower->workspace->n_threads > 1 && n_rows > CHUNK_ROWS &&
           n_entries >=
               MIN_PARALLEL_ENTRIES + (size_t)grower->workspace->n_threads * sparse->n_slots;
}

/* Per row, the end of its entries whose slots are below `n_slots`. */
static const uint32_t *find_row_ends(fm_context *ctx, const fm_binned_table *table, size_t n_slots)
{
    const fm_sparse_bins *bins = table->sparse;
    if (n_slots == bins->n_slots)
        return bins->row_starts + 1;
    uint32_t *ends = FM_NEW(ctx, uint32_t, table->n_rows);
    for (size_t row = 0; row < table->n_rows; row++) {
        uint32_t end = bins->row_starts[row + 1];
        while (end > bins->row_starts[row] && bins->row_slots[end - 1] >= n_slots)
            end--;
        ends[row] = end;
        fm_check_interrupts_at_row(ctx, row);
    }
    return ends;
}

void fm_init_sparse_workspace(fm_context *ctx, const fm_grower *grower)
{
    const fm_sparse_bins *bins = grower->table->sparse;
    const size_t n_rows = grower->table->n_rows;
    fm_grower_workspace *workspace = grower->workspace;
    fm_sparse_workspace *sparse = workspace->sparse = FM_ZEROS(ctx, fm_sparse_workspace, 1);
    size_t max_slots = 0;
    for (size_t i = 0; i < bins->n_columns; i++) {
        if (bins->columns[i].n_entries >= (uint32_t)grower->config.min_samples_leaf)
            sparse->n_columns = i + 1;
        max_slots = FM_MAX(max_slots, bins->columns[i].n_slots);
    }
    for (size_t i = 0; i < sparse->n_columns; i++) {
        sparse->n_slots += bins->columns[i].n_slots;
        sparse->n_entries += bins->columns[i].n_entries;
    }
    sparse->row_ends = find_row_ends(ctx, grower->table, sparse->n_slots);
    sparse->sampled_columns = FM_NEW(ctx, uint32_t, sparse->n_columns + 1);
    sparse->row_sums = FM_ZEROS(ctx, fm_sum_pair, n_rows);
    sparse->column_cursors = FM_ZEROS(ctx, uint32_t, sparse->n_columns);
    sparse->buffer_capacity = sparse->n_entries / BUFFER_ENTRY_RATIO + 1;
    sparse->buffer_rows = FM_NEW(ctx, uint32_t, sparse->buffer_capacity);
    sparse->buffer_bins = FM_NEW(ctx, uint16_t, sparse->buffer_capacity);
    sparse->row_flags = FM_ZEROS(ctx, uint8_t, n_rows);
    sparse->min_histogram_rows = SIZE_MAX;
    if (!sparse->n_columns || grower->config.n_classes > 2)
        return;

    sparse->min_histogram_rows = sparse->n_slots * n_rows / sparse->n_entries / SLOTS_PER_ENTRY + 1;
    sparse->pool =
        fm_histogram_pool_new(ctx, workspace->ctx, sparse->n_slots * sizeof(fm_sum_pair));
    for (int i = 0; i < workspace->n_threads; i++) {
        fm_thread_workspace *thread = &workspace->threads[i];
        thread->candidates = fm_allocate_compact_histogram(ctx, BATCH_CANDIDATES + max_slots, 1);
        thread->candidate_scores =
            FM_NEW(ctx, double, BATCH_CANDIDATES + max_slots + FM_COMPACT_PADDING);
        if (should_divide_rows(grower, n_rows))
            thread->slot_sums = FM_ZEROS(ctx, fm_sum_pair, sparse->n_slots);
    }
}

/* Adds the entries of the rows `first` .. `end` - 1 of `node` to `histogram`, or subtracts them. */
static void add_rows(fm_context *ctx, const fm_grower *grower, fm_thread_workspace *thread,
                     int32_t node, size_t first, size_t end, bool subtracts, fm_sum_pair *histogram)
{
    const uint32_t *row_starts = grower->table->sparse->row_starts;
    const uint32_t *slots = grower->table->sparse->row_slots;
    const uint32_t *row_ends = grower->workspace->sparse->row_ends;
    for (; first < end; first += FM_BLOCK_ROWS) {
        const uint32_t *rows = grower->rows + grower->node_states[node].rows.first + first;
        const fm_sum_pair *sums = fm_get_ordered_sums(grower, thread, node, first);
        for (size_t i = 0, n = FM_MIN(FM_BLOCK_ROWS, end - first); i < n; i++) {
            if (i + 2 * PREFETCH_ROWS < n) {
                __builtin_prefetch(row_starts + rows[i + 2 * PREFETCH_ROWS]);
                __builtin_prefetch(slots + row_starts[rows[i + PREFETCH_ROWS]]);
            }
            const fm_sum_pair row = subtracts ? -sums[i] : sums[i];
            const uint32_t *slot = slots + row_starts[rows[i]], *stop = slots + row_ends[rows[i]];
            for (; slot + 4 <= stop; slot += 4) {
                /* The slots of a row differ, so all loads can precede the stores. */
                fm_sum_pair *a = histogram + slot[0], *b = histogram + slot[1];
                fm_sum_pair *c = histogram + slot[2], *d = histogram + slot[3];
                const fm_sum_pair updated[] = {*a + row, *b + row, *c + row, *d + row};
                *a = updated[0], *b = updated[1], *c = updated[2], *d = updated[3];
            }
            for (; slot < stop; slot++)
                histogram[*slot] += row;
        }
        fm_check_interrupts(ctx);
    }
}

typedef struct sparse_job {
    const fm_grower *grower;
    int32_t node;
    const fm_split_search *search;
    size_t n_sampled;
} sparse_job;

static void add_chunk(fm_context *ctx, fm_thread_workspace *thread, void *arg, size_t chunk)
{
    const sparse_job *job = arg;
    const size_t first = chunk * CHUNK_ROWS,
                 n_rows = job->grower->node_states[job->node].rows.count;
    add_rows(ctx, job->grower, thread, job->node, first, FM_MIN(first + CHUNK_ROWS, n_rows), false,
             thread->slot_sums);
}

/* Gives `node` a histogram, unless it is small or the pool is exhausted. */
static void try_build_histogram(fm_context *ctx, const fm_grower *grower, int32_t node)
{
    const fm_grower_workspace *workspace = grower->workspace;
    fm_sparse_workspace *sparse = workspace->sparse;
    fm_node_state *state = &grower->node_states[node];
    if (state->rows.count >= sparse->min_histogram_rows)
        state->sparse_histogram = fm_acquire_histograms(&sparse->pool);
    if (!state->sparse_histogram)
        return;
    memset(state->sparse_histogram, 0, sparse->n_slots * sizeof(fm_sum_pair));
    if (!should_divide_rows(grower, state->rows.count)) {
        add_rows(ctx, grower, workspace->threads, node, 0, state->rows.count, false,
                 state->sparse_histogram);
        return;
    }
    fm_run_grower_tasks(ctx, workspace, SIZE_MAX, (state->rows.count - 1) / CHUNK_ROWS + 1,
                        add_chunk, &(sparse_job){grower, node});
    for (int i = 0; i < workspace->n_threads; i++)
        workspace->histogram_kernels->merge_bin_sums(
            state->sparse_histogram, workspace->threads[i].slot_sums, sparse->n_slots);
}

void fm_subtract_sparse_histogram(fm_context *ctx, const fm_grower *grower, int32_t parent,
                                  int32_t smaller, int32_t larger)
{
    const fm_grower_workspace *workspace = grower->workspace;
    fm_node_state *states = grower->node_states;
    fm_sum_pair *histogram = states[parent].sparse_histogram;
    if (!histogram || states[larger].rows.count < workspace->sparse->min_histogram_rows)
        return;
    states[parent].sparse_histogram = NULL;
    states[larger].sparse_histogram = histogram;
    try_build_histogram(ctx, grower, smaller);
    if (states[smaller].sparse_histogram)
        workspace->histogram_kernels->subtract_bin_sums(histogram, states[smaller].sparse_histogram,
                                                        workspace->sparse->n_slots);
    else
        add_rows(ctx, grower, workspace->threads, smaller, 0, states[smaller].rows.count, true,
                 histogram);
}

/* Expands the slots of `column` to a compact histogram, and searches that. */
static void search_column(fm_context *ctx, const fm_grower *grower, fm_thread_workspace *thread,
                          const fm_split_search *search, const fm_sparse_column *column)
{
    const fm_node_state *state = &grower->node_states[search->node];
    const fm_sum_pair *slot = state->sparse_histogram + column->first_slot;
    fm_sum_pair zero_sums = state->total, left = {0};
    for (size_t k = 0; k < column->n_slots; k++)
        zero_sums -= slot[k];
    fm_compact_histogram *histogram = &thread->histogram;
    const int32_t n_bins = grower->table->features[column->feature].n_bins;
    size_t n_entries = 0;
    for (int32_t bin = !column->has_null; bin < n_bins; bin++) {
        const fm_sum_pair sums = bin == column->zero_bin ? zero_sums : *slot++;
        left += sums;
        histogram->sum_gradients[n_entries] = left[FM_SUM_GRADIENTS];
        histogram->hessian_counts[n_entries] = left[FM_HESSIAN_COUNT];
        histogram->bins[n_entries] = (uint16_t)bin;
        n_entries += sums[FM_HESSIAN_COUNT] != 0;
    }
    histogram->n_entries = n_entries;
    search->feature_ranks[column->feature] = fm_compute_feature_rank(search, column->feature);
    fm_find_feature_split(ctx, grower, thread, search, column->feature, histogram);
}

/*
 * Appends the left sums of the thresholds of `column`, which has no NULLs in the node, to the `n`
 * candidates. Omits most of those that leave too few rows. Returns the new count.
 */
static inline size_t append_candidates(const fm_sparse_column *column, const fm_sum_pair *histogram,
                                       fm_sum_pair total, int64_t count_mask, int64_t min_rows,
                                       fm_compact_histogram candidates, size_t n)
{
    const fm_sum_pair *first = histogram + column->first_slot + column->has_null;
    const fm_sum_pair *first_positive = first + column->zero_bin - 1;
    const int64_t max_left_rows = (total[FM_HESSIAN_COUNT] & count_mask) - min_rows;
    fm_sum_pair left = {0};
    for (const fm_sum_pair *slot = first; slot < first_positive; slot++) {
        left += *slot;
        candidates.sum_gradients[n] = left[FM_SUM_GRADIENTS];
        candidates.hessian_counts[n] = left[FM_HESSIAN_COUNT];
        n += (left[FM_HESSIAN_COUNT] & count_mask) >= min_rows;
    }
    /* The thresholds that leave enough rows on the right come first. */
    int64_t sum_gradients = total[FM_SUM_GRADIENTS], hessian_count = total[FM_HESSIAN_COUNT];
    size_t n_valid = 0;
    for (size_t k = column->n_slots - column->has_null - (column->zero_bin - 1u); k-- > 0;) {
        candidates.sum_gradients[n + k] = sum_gradients -= first_positive[k][FM_SUM_GRADIENTS];
        candidates.hessian_counts[n + k] = hessian_count -= first_positive[k][FM_HESSIAN_COUNT];
        n_valid += (hessian_count & count_mask) <= max_left_rows;
    }
    return n + n_valid;
}

/*
 * Most columns have only a few thresholds, so those of up to BATCH_CANDIDATES columns are scored in
 * one SIMD loop, and only the columns with the best score are searched. Returns the column count.
 */
static size_t search_batch(fm_context *ctx, const fm_grower *grower, fm_thread_workspace *thread,
                           const fm_split_search *search, const uint32_t *indexes, size_t max_count)
{
    const fm_sparse_column *columns = grower->table->sparse->columns;
    const fm_node_state *state = &grower->node_states[search->node];
    const fm_sum_pair *histogram = state->sparse_histogram, total = state->total;
    const int8_t *directions = grower->config.monotone_constraints;
    const int64_t count_mask = (INT64_C(1) << grower->count_bits) - 1;
    const int64_t min_rows = grower->config.min_samples_leaf;
    fm_compact_histogram candidates = thread->candidates;
    uint32_t ends[BATCH_CANDIDATES];
    size_t count = 0, n = 0;
    for (; count < FM_MIN(max_count, BATCH_CANDIDATES) && n < BATCH_CANDIDATES; count++) {
        const fm_sparse_column *column = &columns[indexes[count]];
        if ((column->has_null && histogram[column->first_slot][FM_HESSIAN_COUNT]) ||
            (directions && directions[column->feature]))
            search_column(ctx, grower, thread, search, column);
        else
            n = append_candidates(column, histogram, total, count_mask, min_rows, candidates, n);
        ends[count] = (uint32_t)n;
    }
    candidates.n_entries = n;
    const double *scores = thread->candidate_scores;
    const double max_score = grower->workspace->split_kernels->score_splits(
        &candidates, 0, &search->evaluator, 0, thread->candidate_scores);
    if (max_score == -INFINITY || max_score < thread->best_splits[search->slot].score)
        return count;
    for (size_t k = 0, i = 0; k < n; k++) {
        if (scores[k] != max_score)
            continue;
        while (ends[i] <= k)
            i++;
        search_column(ctx, grower, thread, search, &columns[indexes[i]]);
        k = ends[i] - 1;
    }
    return count;
}

static void search_column_range(fm_context *ctx, fm_thread_workspace *thread, void *arg,
                                size_t task)
{
    const sparse_job *job = arg;
    const uint32_t *indexes = job->grower->workspace->sparse->sampled_columns;
    const size_t end = FM_MIN((task + 1) * TASK_COLUMNS, job->n_sampled);
    for (size_t first = task * TASK_COLUMNS; first < end;) {
        first += search_batch(ctx, job->grower, thread, job->search, indexes + first, end - first);
        fm_check_interrupts(ctx);
    }
}

void fm_find_sparse_splits(fm_context *ctx, const fm_grower *grower, const fm_split_search *search)
{
    const fm_node_state *state = &grower->node_states[search->node];
    if (!state->sparse_histogram)
        try_build_histogram(ctx, grower, search->node);
    if (!state->sparse_histogram) {
        fm_find_splits_from_entries(ctx, grower, search);
        return;
    }
    sparse_job job = {grower, search->node, search, fm_list_sampled_columns(grower, search)};
    fm_run_grower_tasks(ctx, grower->workspace, job.n_sampled * COLUMN_COST_NS,
                        (job.n_sampled + TASK_COLUMNS - 1) / TASK_COLUMNS, search_column_range,
                        &job);
}
