/* Creates the grower, sizes its buffers and dispatches its tasks to threads. */
#include "core/algorithms/tree/train/workspace.h"

#include "core/algorithms/tree/train/sparse_search.h"
#include "core/base/assert.h"

#define MIN_PARALLEL_COST_NS 6000
/*
 * If max_features is a smaller fraction of the features, building both children's histograms for
 * the sampled features is cheaper than building one child's for all features and subtracting.
 */
#define MIN_SUBTRACTION_FEATURE_FRACTION 0.3

void fm_reserve_nodes(fm_grower *grower)
{
    fm_grower_workspace *workspace = grower->workspace;
    if ((size_t)grower->n_nodes + 2 <= workspace->node_capacity)
        return;
    size_t capacity = workspace->node_capacity = FM_MAX(2 * workspace->node_capacity, 64);
    grower->nodes = fm_realloc(workspace->ctx, grower->nodes, capacity, sizeof(fm_node));
    grower->node_states =
        fm_realloc(workspace->ctx, grower->node_states, capacity, sizeof(fm_node_state));
    workspace->queue = fm_realloc(workspace->ctx, workspace->queue, capacity, sizeof(int32_t));
}

void fm_reserve_levels(fm_grower_workspace *workspace, size_t count)
{
    if (workspace->n_levels + count <= workspace->level_capacity)
        return;
    workspace->level_capacity = 2 * (workspace->n_levels + count);
    workspace->levels =
        fm_realloc(workspace->ctx, workspace->levels, workspace->level_capacity, sizeof(int32_t));
}

void fm_release_node_histograms(fm_grower_workspace *workspace, fm_node_state *state)
{
    fm_release_histograms(&workspace->histogram_pool, state->histograms);
    if (workspace->sparse)
        fm_release_histograms(&workspace->sparse->pool, state->sparse_histogram);
    state->histograms = NULL;
    state->sparse_histogram = NULL;
}

typedef struct task_closure {
    const fm_grower_workspace *workspace;
    fm_grower_task *task;
    void *arg;
} task_closure;

static void run_task(fm_context *ctx, void *arg, size_t index)
{
    const task_closure *closure = arg;
    FM_ASSERT((int)ctx->worker_index < closure->workspace->n_threads);
    closure->task(ctx, &closure->workspace->threads[ctx->worker_index], closure->arg, index);
}

void fm_run_grower_tasks(fm_context *ctx, const fm_grower_workspace *workspace, size_t cost_ns,
                         size_t n_tasks, fm_grower_task *task, void *arg)
{
    if (workspace->n_threads > 1 && n_tasks > 1 && cost_ns >= MIN_PARALLEL_COST_NS) {
        fm_parallel_for(ctx, n_tasks, run_task, &(task_closure){workspace, task, arg});
        return;
    }
    for (size_t i = 0; i < n_tasks; i++)
        task(ctx, workspace->threads, arg, i);
}

fm_compact_histogram fm_allocate_compact_histogram(fm_context *ctx, size_t n_entries, size_t n_sums)
{
    size_t capacity = n_entries + FM_COMPACT_PADDING;
    return (fm_compact_histogram){.bins = FM_NEW(ctx, uint16_t, capacity),
                                  .hessian_counts = FM_ZEROS(ctx, int64_t, capacity),
                                  .sum_gradients = FM_ZEROS(ctx, int64_t, capacity * n_sums)};
}

static void init_thread_workspace(fm_context *ctx, const fm_grower *grower,
                                  fm_thread_workspace *thread)
{
    const fm_binned_table *table = grower->table;
    const fm_grower_workspace *workspace = grower->workspace;
    size_t max_bins = 1, max_levels = 0;
    for (int32_t j = 0; j < table->n_features; j++) {
        const fm_binned_feature *feature = &table->features[j];
        max_bins = FM_MAX(max_bins, (size_t)feature->n_bins);
        max_levels = FM_MAX(max_levels, feature->is_categorical ? (size_t)feature->n_bins : 0);
    }
    size_t n_sums = (size_t)FM_MAX(grower->config.n_classes - 1, 1);
    bool has_pool = workspace->histogram_pool.capacity > 0;
    size_t n_buffered_features = workspace->is_row_wise ? workspace->n_narrow
                                 : has_pool             ? FM_PANEL_FEATURES
                                                        : FM_PASS_FEATURES;

    thread->ordered_sums = FM_NEW(ctx, fm_sum_pair, FM_MIN(table->n_rows, FM_MAX_ORDERED_ROWS));
    thread->bin_sums = FM_ZEROS(
        ctx, fm_sum_pair, FM_MIN(n_buffered_features, workspace->n_narrow) * FM_HISTOGRAM_STRIDE);
    /* With over two classes, one extra array accumulates the weights of the last class. */
    thread->histogram = fm_allocate_compact_histogram(ctx, max_bins, n_sums + (n_sums > 1));
    thread->scores = FM_NEW(ctx, double, max_bins + FM_COMPACT_PADDING);
    if (has_pool)
        thread->offsets = FM_NEW(ctx, fm_bin_offsets, (size_t)FM_PANEL_PASSES * FM_OFFSETS_STRIDE);
    if (has_pool && table->n_rows >= FM_MIN_PACKING_ROWS)
        thread->packed_bin_sums =
            FM_ZEROS(ctx, uint64_t, (size_t)FM_PANEL_FEATURES * FM_HISTOGRAM_STRIDE);
    if (n_sums > 1)
        thread->bin_to_entry = FM_NEW(ctx, uint16_t, max_bins);
    if (workspace->n_wide || table->sparse) {
        thread->wide_bin_sums = FM_ZEROS(ctx, fm_sum_pair, max_bins);
        thread->bitmap = FM_ZEROS(ctx, uint64_t, FM_BITMAP_WORDS);
    }
    if (max_levels) {
        thread->sorted_histogram = fm_allocate_compact_histogram(ctx, max_levels, n_sums);
        thread->sort_keys = FM_NEW(ctx, uint64_t, 2 * max_levels + FM_COMPACT_PADDING);
        for (size_t slot = 0; slot < 2; slot++)
            thread->best_splits[slot].bins = FM_NEW(ctx, uint16_t, max_levels);
    }
}

static void init_split_search(fm_context *ctx, const fm_grower *grower, fm_split_search *search)
{
    int32_t n_features = grower->table->n_features, n_classes = FM_MAX(grower->config.n_classes, 2);
    search->totals = FM_NEW(ctx, double, 2 * (size_t)n_classes);
    search->class_indexes = FM_NEW(ctx, int32_t, 2 * (size_t)n_classes);
    search->features = FM_NEW(ctx, int32_t, n_features);
    search->swap_indexes = FM_NEW(ctx, int32_t, n_features);
    search->feature_ranks = FM_NEW(ctx, int32_t, n_features);
    bool samples_features = grower->config.max_features < n_features;
    for (int32_t j = 0; j < n_features; j++) {
        search->features[j] = j;
        search->feature_ranks[j] = samples_features ? FM_NOT_SAMPLED : j;
    }
}

static void configure_histograms(fm_context *ctx, const fm_grower *grower,
                                 fm_grower_workspace *workspace)
{
    const fm_binned_table *table = grower->table;
    size_t n_bins = 0, max_bins = 0;
    workspace->narrow_features = FM_NEW(ctx, int32_t, table->n_features);
    workspace->wide_features = FM_NEW(ctx, int32_t, table->n_features);
    for (int32_t j = 0; j < table->n_features; j++) {
        const fm_binned_feature *feature = &table->features[j];
        max_bins = FM_MAX(max_bins, (size_t)feature->n_bins);
        workspace->has_categorical |= feature->is_categorical;
        if (feature->sparse)
            continue;
        if (feature->wide_bin_data) {
            workspace->wide_features[workspace->n_wide++] = j;
            continue;
        }
        workspace->narrow_features[workspace->n_narrow++] = j;
        n_bins += (size_t)feature->n_bins;
    }
    workspace->bin_flags = FM_NEW(ctx, uint8_t, max_bins);

    workspace->min_histogram_rows = SIZE_MAX;
    if (!workspace->n_narrow || grower->config.n_classes > 2 ||
        grower->config.max_features < MIN_SUBTRACTION_FEATURE_FRACTION * table->n_features)
        return;

    workspace->min_histogram_rows = 16 + n_bins / workspace->n_narrow / 2;
    if (table->n_rows < workspace->min_histogram_rows)
        return;
    workspace->is_row_wise =
        workspace->n_threads > 1 &&
        workspace->n_narrow < (size_t)workspace->n_threads * 2 * FM_PANEL_FEATURES;
    workspace->histogram_pool =
        fm_histogram_pool_new(ctx, workspace->ctx, workspace->n_narrow * sizeof(fm_histogram));
}

fm_grower *fm_grower_new(fm_context *ctx, const fm_binned_table *table,
                         const fm_grower_config *config, int n_threads)
{
    FM_ASSERT(table->n_rows > 0 && n_threads > 0);
    fm_grower *grower = FM_ZEROS(ctx, fm_grower, 1);
    fm_grower_workspace *workspace = FM_ZEROS(ctx, fm_grower_workspace, 1);
    grower->table = table;
    grower->config = *config;
    grower->count_bits = 64 - __builtin_clzll(table->n_rows);
    grower->rows = FM_NEW(ctx, uint32_t, table->n_rows);
    grower->workspace = workspace;

    workspace->ctx = fm_context_create_child(ctx);
    workspace->histogram_kernels = FM_KERNELS(ctx, fm_histogram);
    workspace->compaction_kernels = FM_KERNELS(ctx, fm_compaction);
    workspace->split_kernels = FM_KERNELS(ctx, fm_split);
    workspace->partition_kernels = FM_KERNELS(ctx, fm_partition);
    workspace->partition_buffer = FM_NEW(ctx, uint32_t, table->n_rows);
    workspace->chunk_left_offsets = FM_NEW(ctx, size_t, table->n_rows / FM_BLOCK_ROWS + 2);
    bool is_parallel = table->n_rows * (size_t)table->n_features >= MIN_PARALLEL_COST_NS;
    workspace->n_threads = is_parallel ? n_threads : 1;
    configure_histograms(ctx, grower, workspace);
    workspace->threads = FM_ZEROS(ctx, fm_thread_workspace, workspace->n_threads);
    for (int i = 0; i < workspace->n_threads; i++)
        init_thread_workspace(ctx, grower, &workspace->threads[i]);
    if (table->sparse)
        fm_init_sparse_workspace(ctx, grower);
    for (int slot = 0; slot < 2; slot++) {
        workspace->searches[slot].slot = slot;
        init_split_search(ctx, grower, &workspace->searches[slot]);
    }
    return grower;
}
