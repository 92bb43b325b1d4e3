/*
 * Searches the sparse features of a node directly from its entries. A large node filters the
 * table's columns of the sampled features. A small node transposes its rows into columns instead.
 */
#include "core/algorithms/tree/train/feature_split.h"
#include "core/algorithms/tree/train/histogram.h"
#include "core/algorithms/tree/train/sparse_search.h"

/* Relative to filtering one entry of a column: transposing an entry, and visiting a column. */
#define TRANSPOSITION_COST 4
#define COLUMN_COST 16
/* The buffer index that takes the entries of the columns that are not buffered. */
#define DISCARDED 0

size_t fm_list_sampled_columns(const fm_grower *grower, const fm_split_search *shared_search)
{
    const fm_split_search search = *shared_search;
    const fm_sparse_column *columns = grower->table->sparse->columns;
    uint32_t *sampled = grower->workspace->sparse->sampled_columns;
    size_t count = 0;
    for (size_t i = 0, n = grower->workspace->sparse->n_columns; i < n; i++) {
        sampled[count] = (uint32_t)i;
        count += fm_is_feature_sampled(&search, columns[i].feature);
    }
    return count;
}

/* Replaces the sum_gradients of thread->histogram by one array of cumulative weights per class. */
static void build_class_histograms(fm_context *ctx, const fm_grower *grower,
                                   fm_thread_workspace *thread, const fm_split_search *search,
                                   const fm_sparse_column *column, bool has_zeros)
{
    const fm_sum_pair *row_sums = grower->workspace->sparse->row_sums;
    const size_t n_entries = thread->histogram.n_entries;
    int64_t *class_weights = fm_begin_class_histograms(thread, search);
    for (size_t k = 0; k < column->n_entries; k++) {
        const fm_sum_pair sums = row_sums[column->rows[k]];
        if (sums[FM_HESSIAN_COUNT])
            class_weights[(size_t)search->class_indexes[sums[FM_SUM_GRADIENTS]] * n_entries +
                          thread->bin_to_entry[column->bins[k]]] +=
                fm_get_sum_hessians(grower, sums);
        fm_check_interrupts_at_row(ctx, k);
    }
    for (int32_t k = 0; has_zeros && k < search->evaluator.n_sums; k++) {
        int64_t *weights = class_weights + (size_t)k * n_entries;
        int64_t zero_weight = (int64_t)search->totals[k];
        for (size_t entry = 0; entry < n_entries; entry++)
            zero_weight -= weights[entry];
        weights[thread->bin_to_entry[column->zero_bin]] = zero_weight;
    }
    fm_finish_class_histograms(ctx, thread, search);
}

/* `column` has all entries of the node's rows, and possibly others. */
static void search_column(fm_context *ctx, const fm_grower *grower, const fm_split_search *search,
                          const fm_sparse_column *column)
{
    const fm_compaction_kernels *kernels = grower->workspace->compaction_kernels;
    fm_thread_workspace *thread = grower->workspace->threads;
    const fm_sum_pair *row_sums = grower->workspace->sparse->row_sums;
    fm_sum_pair zero_sums = grower->node_states[search->node].total, sums[FM_BLOCK_ROWS];
    uint32_t entries[FM_BLOCK_ROWS];
    for (size_t first = 0; first < column->n_entries; first += FM_BLOCK_ROWS) {
        size_t n = 0;
        for (size_t k = first; k < FM_MIN(first + FM_BLOCK_ROWS, column->n_entries); k++) {
            const fm_sum_pair row = row_sums[column->rows[k]];
            zero_sums -= row;
            sums[n] = row;
            entries[n] = (uint32_t)k;
            n += row[FM_HESSIAN_COUNT] != 0;
        }
        kernels->add_wide_rows(column->bins, entries, sums, n, thread->wide_bin_sums,
                               thread->bitmap);
        fm_check_interrupts(ctx);
    }
    const uint32_t n_zeros = fm_get_row_count(grower, zero_sums);
    if (n_zeros == grower->node_states[search->node].rows.count)
        return;
    kernels->add_wide_rows(&column->zero_bin, &(uint32_t){0}, &zero_sums, n_zeros > 0,
                           thread->wide_bin_sums, thread->bitmap);
    kernels->compact_wide_bins(thread->wide_bin_sums, thread->bitmap,
                               (size_t)grower->table->features[column->feature].n_bins,
                               &thread->histogram);
    if (grower->config.n_classes > 2)
        build_class_histograms(ctx, grower, thread, search, column, n_zeros > 0);
    search->feature_ranks[column->feature] = fm_compute_feature_rank(search, column->feature);
    fm_find_feature_split(ctx, grower, thread, search, column->feature, &thread->histogram);
}

/* Sets column_cursors to the node's entry counts, and lists the columns that have entries. */
static size_t count_node_entries(fm_context *ctx, const fm_grower *grower, fm_row_span span)
{
    const fm_sparse_bins bins = *grower->table->sparse;
    const fm_sparse_workspace sparse = *grower->workspace->sparse;
    size_t n_columns = 0;
    for (size_t i = 0; i < span.count; i++) {
        const uint32_t row = grower->rows[span.first + i], end = sparse.row_ends[row];
        for (uint32_t k = bins.row_starts[row]; k < end; k++) {
            const uint32_t column = bins.slot_columns[bins.row_slots[k]];
            sparse.sampled_columns[n_columns] = column;
            n_columns += sparse.column_cursors[column]++ == 0;
        }
        if (i % 64 == 63)
            fm_check_interrupts(ctx);
    }
    return n_columns;
}

/* Buffers each entry's row and slot offset at its column's cursor, and advances the cursor. */
static void buffer_node_entries(fm_context *ctx, const fm_grower *grower, fm_row_span span)
{
    const fm_sparse_bins bins = *grower->table->sparse;
    const fm_sparse_workspace sparse = *grower->workspace->sparse;
    for (size_t i = 0; i < span.count; i++) {
        const uint32_t row = grower->rows[span.first + i], end = sparse.row_ends[row];
        for (uint32_t k = bins.row_starts[row]; k < end; k++) {
            uint32_t *cursor = &sparse.column_cursors[bins.slot_columns[bins.row_slots[k]]];
            const uint32_t index = *cursor;
            sparse.buffer_rows[index] = row;
            sparse.buffer_bins[index] = (uint16_t)bins.row_slots[k];
            *cursor = index + (index != DISCARDED);
        }
        if (i % 64 == 63)
            fm_check_interrupts(ctx);
    }
}

static void search_transposed_rows(fm_context *ctx, const fm_grower *grower,
                                   const fm_split_search *search)
{
    const fm_sparse_column *columns = grower->table->sparse->columns;
    const fm_sparse_workspace *sparse = grower->workspace->sparse;
    const fm_row_span span = grower->node_states[search->node].rows;
    size_t n_buffered = 0, first = DISCARDED + 1;
    for (size_t i = 0, n = count_node_entries(ctx, grower, span), next = first; i < n; i++) {
        const uint32_t index = sparse->sampled_columns[i], count = sparse->column_cursors[index];
        sparse->column_cursors[index] = DISCARDED;
        if (count < (uint32_t)grower->config.min_samples_leaf ||
            !fm_is_feature_sampled(search, columns[index].feature))
            continue;
        if (next + count > sparse->buffer_capacity) {
            search_column(ctx, grower, search, &columns[index]);
            continue;
        }
        sparse->sampled_columns[n_buffered++] = index;
        sparse->column_cursors[index] = (uint32_t)next;
        next += count;
    }
    if (n_buffered)
        buffer_node_entries(ctx, grower, span);
    for (size_t i = 0; i < n_buffered; i++) {
        const uint32_t index = sparse->sampled_columns[i];
        fm_sparse_column column = columns[index];
        uint16_t *bins = sparse->buffer_bins + first;
        column.rows = sparse->buffer_rows + first;
        column.bins = bins;
        column.n_entries = sparse->column_cursors[index] - (uint32_t)first;
        /* A column has under 2^16 slots, so the low bits of a slot give its offset. */
        for (size_t k = 0; k < column.n_entries; k++)
            bins[k] = fm_get_slot_bin(&column, (uint16_t)(bins[k] - column.first_slot));
        search_column(ctx, grower, search, &column);
        first += column.n_entries;
        sparse->column_cursors[index] = 0;
    }
}

void fm_find_splits_from_entries(fm_context *ctx, const fm_grower *grower,
                                 const fm_split_search *search)
{
    const fm_sparse_workspace *sparse = grower->workspace->sparse;
    const fm_row_span span = grower->node_states[search->node].rows;
    const uint32_t *rows = grower->rows + span.first;
    for (size_t first = 0; first < span.count; first += FM_BLOCK_ROWS) {
        const fm_sum_pair *sums =
            fm_get_ordered_sums(grower, grower->workspace->threads, search->node, first);
        for (size_t i = 0, n = FM_MIN(FM_BLOCK_ROWS, span.count - first); i < n; i++)
            sparse->row_sums[rows[first + i]] = sums[i];
        fm_check_interrupts(ctx);
    }
    const double sampled_fraction = (double)(search->end_rank - search->first_rank) / FM_N_RANKS;
    const double n_columns = (double)sparse->n_columns, n_entries = (double)sparse->n_entries;
    if (TRANSPOSITION_COST * n_entries * span.count / (double)grower->table->n_rows <
        n_columns + sampled_fraction * (n_entries + COLUMN_COST * n_columns))
        search_transposed_rows(ctx, grower, search);
    else
        for (size_t i = 0, n = fm_list_sampled_columns(grower, search); i < n; i++)
            search_column(ctx, grower, search,
                          &grower->table->sparse->columns[sparse->sampled_columns[i]]);
    for (size_t i = 0; i < span.count; i++) {
        sparse->row_sums[rows[i]] = (fm_sum_pair){0};
        fm_check_interrupts_at_row(ctx, i);
    }
}
