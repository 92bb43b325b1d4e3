/*
 * Builds a compact histogram per feature from a node's rows. Two paths give identical results.
 *
 * A large node keeps pooled histograms of all narrow features, so that those of its larger child
 * cost only a subtraction. Small nodes, nodes that sample few features, nodes with over two classes
 * and wide features are built directly from the rows.
 */
#include "core/algorithms/tree/train/histogram.h"

#include "core/algorithms/tree/train/feature_split.h"
#include "core/base/assert.h"

/* From this node size, threads divide the rows (row-wise); below it, the features (col-wise). */
#define MIN_ROW_WISE_ROWS 8192
#define CHUNK_ROWS 16384
#define MIN_PACKING_FACTOR 8 /* pack only chunks of at least this many times min_histogram_rows */
#define ENTRY_COST_NS 2

static fm_sum_pair gather_row_sums(const fm_grower *grower, const fm_node_state *state,
                                   size_t first, size_t count, fm_sum_pair *out)
{
    const fm_histogram_kernels *kernels = grower->workspace->histogram_kernels;
    const fm_tree_input *input = &grower->input;
    const uint32_t *rows = grower->rows + state->rows.first + first;
    if (input->gradients)
        return kernels->gather_gradients(input->gradients, rows, count, state->scale,
                                         input->hessian_scale, grower->count_bits, out);
    if (grower->config.n_classes > 2)
        return kernels->gather_classes(grower->table->y, input->hessian_counts, rows, count, out);
    return kernels->gather_targets(grower->table->y, input->hessian_counts, rows, count,
                                   state->center, state->scale, grower->count_bits, out);
}

static size_t count_block_rows(const fm_node_state *state, size_t first)
{
    return FM_MIN(FM_BLOCK_ROWS, state->rows.count - first);
}

static fm_sum_pair gather_block(const fm_grower *grower, fm_thread_workspace *thread,
                                const fm_node_state *state, size_t first)
{
    thread->ordered_node = FM_LEAF;
    return gather_row_sums(grower, state, first, count_block_rows(state, first),
                           thread->ordered_sums);
}

const fm_sum_pair *fm_get_ordered_sums(const fm_grower *grower, fm_thread_workspace *thread,
                                       int32_t node, size_t first)
{
    FM_ASSERT(first < grower->node_states[node].rows.count);
    const fm_node_state *state = &grower->node_states[node];
    if (state->rows.count > FM_MAX_ORDERED_ROWS) {
        gather_block(grower, thread, state, first);
        return thread->ordered_sums;
    }
    if (thread->ordered_node != node)
        gather_row_sums(grower, state, 0, state->rows.count, thread->ordered_sums);
    thread->ordered_node = node;
    return thread->ordered_sums + first;
}

/* The arguments of the tasks of one parallel loop. */
typedef struct histogram_job {
    const fm_grower *grower;
    int32_t node, sibling;
    const fm_split_search *const *searches;
    size_t chunk_rows; /* 0 unless the threads divide the rows */
    size_t groups_per_panel, n_groups;
    int32_t first_rank, batch_size;
} histogram_job;

/* Sets job->chunk_rows to whole blocks, balanced over the threads. Returns the number of chunks. */
static size_t divide_into_chunks(histogram_job *job)
{
    size_t n_rows = job->grower->node_states[job->node].rows.count;
    size_t n_threads = (size_t)job->grower->workspace->n_threads;
    size_t n_chunks = n_threads * (n_rows / n_threads / CHUNK_ROWS + 1);
    job->chunk_rows = (n_rows / n_chunks / FM_BLOCK_ROWS + 1) * FM_BLOCK_ROWS;
    return (n_rows + job->chunk_rows - 1) / job->chunk_rows;
}

static fm_row_span get_chunk_span(const histogram_job *job, size_t index)
{
    size_t first = index * job->chunk_rows,
           remaining = job->grower->node_states[job->node].rows.count - first;
    return (fm_row_span){(uint32_t)first, (uint32_t)FM_MIN(job->chunk_rows, remaining)};
}

static void add_chunk_to_total(fm_context *ctx, fm_thread_workspace *thread, void *arg,
                               size_t index)
{
    const histogram_job *job = arg;
    fm_row_span chunk = get_chunk_span(job, index);
    for (size_t offset = chunk.first; offset < chunk.first + chunk.count; offset += FM_BLOCK_ROWS)
        thread->total +=
            gather_block(job->grower, thread, &job->grower->node_states[job->node], offset);
    fm_check_interrupts(ctx);
}

fm_sum_pair fm_compute_node_total(fm_context *ctx, const fm_grower *grower, int32_t node)
{
    const fm_grower_workspace *workspace = grower->workspace;
    histogram_job job = {.grower = grower, .node = node};
    fm_run_grower_tasks(ctx, workspace, grower->node_states[node].rows.count,
                        divide_into_chunks(&job), add_chunk_to_total, &job);
    fm_sum_pair total = {0};
    for (int i = 0; i < workspace->n_threads; i++) {
        total += workspace->threads[i].total;
        workspace->threads[i].total = (fm_sum_pair){0};
    }
    return total;
}

static void add_node_rows(fm_context *ctx, const fm_grower *grower, fm_thread_workspace *thread,
                          int32_t node, const uint8_t *const *bin_data, size_t n_features,
                          fm_sum_pair *bin_sums)
{
    const fm_node_state *state = &grower->node_states[node];
    for (size_t first = 0; first < state->rows.count; first += FM_BLOCK_ROWS) {
        grower->workspace->histogram_kernels->add_rows(
            bin_data, n_features, grower->table->stride, grower->rows + state->rows.first + first,
            fm_get_ordered_sums(grower, thread, node, first), count_block_rows(state, first),
            bin_sums);
        fm_check_interrupts(ctx);
    }
}

static void search_wide_feature(fm_context *ctx, const fm_grower *grower,
                                fm_thread_workspace *thread, const fm_split_search *search,
                                int32_t index)
{
    const fm_compaction_kernels *kernels = grower->workspace->compaction_kernels;
    const fm_binned_feature *feature = &grower->table->features[index];
    const fm_node_state *state = &grower->node_states[search->node];
    for (size_t first = 0; first < state->rows.count; first += FM_BLOCK_ROWS) {
        kernels->add_wide_rows(feature->wide_bin_data, grower->rows + state->rows.first + first,
                               fm_get_ordered_sums(grower, thread, search->node, first),
                               count_block_rows(state, first), thread->wide_bin_sums,
                               thread->bitmap);
        fm_check_interrupts(ctx);
    }
    kernels->compact_wide_bins(thread->wide_bin_sums, thread->bitmap, (size_t)feature->n_bins,
                               &thread->histogram);
    fm_find_feature_split(ctx, grower, thread, search, index, &thread->histogram);
}

static void search_feature_batch(fm_context *ctx, fm_thread_workspace *thread, void *arg,
                                 size_t batch)
{
    const histogram_job *job = arg;
    const fm_grower *grower = job->grower;
    const fm_compaction_kernels *kernels = grower->workspace->compaction_kernels;
    const fm_split_search *search = job->searches[0];
    fm_row_span span = grower->node_states[search->node].rows;
    int32_t first = job->first_rank + (int32_t)batch * job->batch_size,
            dense_features[FM_PASS_FEATURES];
    const uint8_t *bin_data[FM_PASS_FEATURES];
    size_t n_dense = 0;
    for (int32_t rank = first; rank < FM_MIN(first + job->batch_size, search->n_sampled); rank++) {
        int32_t index = search->features[rank];
        const fm_binned_feature *feature = &grower->table->features[index];
        if (feature->wide_bin_data) {
            search_wide_feature(ctx, grower, thread, search, index);
        } else if (span.count < (uint32_t)feature->n_bins / 2) {
            kernels->compact_few_rows(feature->bin_data, grower->table->stride,
                                      grower->rows + span.first,
                                      fm_get_ordered_sums(grower, thread, search->node, 0),
                                      span.count, thread->bin_sums, &thread->histogram);
            fm_find_feature_split(ctx, grower, thread, search, index, &thread->histogram);
        } else {
            bin_data[n_dense] = feature->bin_data;
            dense_features[n_dense++] = index;
        }
    }
    if (n_dense)
        add_node_rows(ctx, grower, thread, search->node, bin_data, n_dense, thread->bin_sums);
    for (size_t i = 0; i < n_dense; i++) {
        size_t n_bins = (size_t)grower->table->features[dense_features[i]].n_bins;
        fm_sum_pair *bin_sums = thread->bin_sums + i * FM_HISTOGRAM_STRIDE;
        kernels->compact_bins(bin_sums, n_bins, &thread->histogram);
        fm_find_feature_split(ctx, grower, thread, search, dense_features[i], &thread->histogram);
    }
}

void fm_find_splits_from_rows(fm_context *ctx, const fm_grower *grower,
                              const fm_split_search *search, int32_t first_rank)
{
    FM_ASSERT(first_rank >= 0 && first_rank <= search->n_sampled);
    if (first_rank == search->n_sampled)
        return;
    const fm_grower_workspace *workspace = grower->workspace;
    int32_t count = search->n_sampled - first_rank;
    int32_t n_batches = (count + FM_PASS_FEATURES - 1) / FM_PASS_FEATURES;
    histogram_job job = {.grower = grower,
                         .searches = &search,
                         .first_rank = first_rank,
                         .batch_size = FM_PASS_FEATURES};
    if (workspace->n_threads > 1) {
        int32_t n_balanced_batches =
            (n_batches + workspace->n_threads - 1) / workspace->n_threads * workspace->n_threads;
        job.batch_size = (count + n_balanced_batches - 1) / n_balanced_batches;
        n_batches = (count + job.batch_size - 1) / job.batch_size;
    }
    size_t cost_ns = (size_t)count * grower->node_states[search->node].rows.count * ENTRY_COST_NS;
    fm_run_grower_tasks(ctx, workspace, cost_ns, (size_t)n_batches, search_feature_batch, &job);
}

static bool fits_packed_word(fm_packed_bounds bounds)
{
    /* The bounds are float sums, so allow 1% for their rounding error. */
    return bounds.n_rows < 1 << FM_PACKED_COUNT_BITS &&
           bounds.sum_hessians < 0.99 * (1 << (FM_PACKED_SUM_SHIFT - FM_PACKED_COUNT_BITS)) &&
           bounds.sum_abs_gradients < 0.99 * (1 << (63 - FM_PACKED_SUM_SHIFT));
}

/* The pending packed sums of narrow features first .. end - 1, and their destination. */
typedef struct packing_state {
    size_t first, end;
    fm_sum_pair *bin_sums;
    fm_packed_bounds bounds;
} packing_state;

static void flush_packed_sums(const fm_grower *grower, fm_thread_workspace *thread,
                              packing_state *packing)
{
    const fm_grower_workspace *workspace = grower->workspace;
    for (size_t narrow_index = packing->first;
         packing->bounds.n_rows && narrow_index < packing->end; narrow_index++) {
        size_t offset = (narrow_index - packing->first) * FM_HISTOGRAM_STRIDE;
        size_t n_bins =
            (size_t)grower->table->features[workspace->narrow_features[narrow_index]].n_bins;
        workspace->histogram_kernels->unpack_bin_sums(packing->bin_sums + offset,
                                                      thread->packed_bin_sums + offset, n_bins,
                                                      grower->count_bits);
    }
    packing->bounds = (fm_packed_bounds){0};
}

/* Returns false, and adds nothing, if the block's gradients are too large to pack. */
static bool try_add_packed_block(const fm_grower *grower, fm_thread_workspace *thread,
                                 const fm_panel_block *block, packing_state *packing)
{
    const fm_tree_input *input = &grower->input;
    const fm_histogram_kernels *kernels = grower->workspace->histogram_kernels;
    int64_t sums[FM_BLOCK_ROWS + 8];
    fm_packed_bounds block_bounds =
        kernels->pack_gradients(input->gradients, block->rows, block->n_rows, input->gradient_scale,
                                input->hessian_scale, sums);
    if (!fits_packed_word(block_bounds))
        return false;
    fm_packed_bounds combined = {packing->bounds.n_rows + block_bounds.n_rows,
                                 packing->bounds.sum_abs_gradients + block_bounds.sum_abs_gradients,
                                 packing->bounds.sum_hessians + block_bounds.sum_hessians};
    if (!fits_packed_word(combined)) {
        flush_packed_sums(grower, thread, packing);
        combined = block_bounds;
    }
    packing->bounds = combined;
    kernels->add_packed_panel(block, sums, thread->offsets, thread->packed_bin_sums);
    return true;
}

/* Adds the rows of `chunk` to `bin_sums`, for narrow features first .. end - 1 of one panel. */
static void add_chunk_to_panel(fm_context *ctx, const histogram_job *job,
                               fm_thread_workspace *thread, fm_row_span chunk, size_t first,
                               size_t end, fm_sum_pair *bin_sums)
{
    const fm_grower *grower = job->grower;
    const fm_grower_workspace *workspace = grower->workspace;
    const fm_node_state *state = &grower->node_states[job->node];
    const fm_gradient *gradients = grower->input.gradients;
    fm_panel_block block = {.bin_data =
                                grower->table->features[workspace->narrow_features[first]].bin_data,
                            .n_features = end - first,
                            .stride = grower->table->stride,
                            .row_values = gradients ? (const void *)gradients : grower->table->y};
    size_t stop = chunk.first + chunk.count;
    bool can_pack = grower->input.is_packable && thread->packed_bin_sums &&
                    chunk.count >= MIN_PACKING_FACTOR * workspace->min_histogram_rows;
    packing_state packing = {first, end, bin_sums};
    for (size_t offset = chunk.first; offset < stop; offset += FM_BLOCK_ROWS) {
        block.rows = grower->rows + state->rows.first + offset;
        block.n_rows = count_block_rows(state, offset);
        block.n_prefetch_rows = FM_MIN(stop - offset - block.n_rows, FM_BLOCK_ROWS);
        fm_check_interrupts(ctx);
        if (can_pack && try_add_packed_block(grower, thread, &block, &packing))
            continue;
        const fm_sum_pair *sums = thread->ordered_sums;
        if (job->chunk_rows)
            gather_block(grower, thread, state, offset);
        else
            sums = fm_get_ordered_sums(grower, thread, job->node, offset);
        workspace->histogram_kernels->add_panel(&block, sums, thread->offsets, bin_sums);
    }
    flush_packed_sums(grower, thread, &packing);
}

static void add_chunk_to_all_panels(fm_context *ctx, fm_thread_workspace *thread, void *arg,
                                    size_t index)
{
    const histogram_job *job = arg;
    size_t n_narrow = job->grower->workspace->n_narrow, stride = job->grower->table->stride;
    for (size_t first = 0; first < n_narrow; first += stride)
        add_chunk_to_panel(ctx, job, thread, get_chunk_span(job, index), first,
                           FM_MIN(first + stride, n_narrow),
                           thread->bin_sums + first * FM_HISTOGRAM_STRIDE);
}

/* Moves all threads' bin sums of one narrow feature into those of thread 0, and returns them. */
static fm_sum_pair *merge_thread_sums(const fm_grower_workspace *workspace, size_t narrow_index,
                                      size_t n_bins)
{
    size_t offset = narrow_index * FM_HISTOGRAM_STRIDE;
    for (int i = 1; i < workspace->n_threads; i++)
        workspace->histogram_kernels->merge_bin_sums(workspace->threads[0].bin_sums + offset,
                                                     workspace->threads[i].bin_sums + offset,
                                                     n_bins);
    return workspace->threads[0].bin_sums + offset;
}

static void search_pooled_histogram(fm_context *ctx, const fm_grower *grower,
                                    fm_thread_workspace *thread, const fm_split_search *search,
                                    size_t narrow_index)
{
    int32_t index = grower->workspace->narrow_features[narrow_index];
    const fm_binned_feature *feature = &grower->table->features[index];
    fm_histogram *pooled = &grower->node_states[search->node].histograms[narrow_index];
    size_t n_bins = (size_t)feature->n_bins, n_entries = 0;
    if (search->feature_ranks[index] == FM_NOT_SAMPLED)
        return;
    if (!feature->is_categorical && !pooled->hessian_counts[FM_NULL_BIN]) {
        fm_compact_histogram all_bins = {n_bins, NULL, pooled->hessian_counts,
                                         pooled->sum_gradients, 0};
        fm_find_feature_split(ctx, grower, thread, search, index, &all_bins);
        return;
    }
    const fm_compact_histogram compact = thread->histogram;
    int64_t previous = 0;
    for (size_t bin = 0; bin < n_bins; bin++) {
        int64_t hessian_count = pooled->hessian_counts[bin];
        compact.sum_gradients[n_entries] = pooled->sum_gradients[bin];
        compact.hessian_counts[n_entries] = hessian_count;
        compact.bins[n_entries] = (uint16_t)bin;
        n_entries += hessian_count != previous;
        previous = hessian_count;
    }
    thread->histogram.n_entries = n_entries;
    fm_find_feature_split(ctx, grower, thread, search, index, &thread->histogram);
}

/* The first n_groups tasks are groups of narrow features. The rest are (search, wide feature). */
static void search_feature_group(fm_context *ctx, fm_thread_workspace *thread, void *arg,
                                 size_t group)
{
    const histogram_job *job = arg;
    const fm_grower *grower = job->grower;
    const fm_grower_workspace *workspace = grower->workspace;
    size_t n_groups = job->n_groups;
    if (group >= n_groups) {
        const fm_split_search *search = job->searches[(group - n_groups) / workspace->n_wide];
        int32_t feature = workspace->wide_features[(group - n_groups) % workspace->n_wide];
        if (search && search->feature_ranks[feature] != FM_NOT_SAMPLED)
            search_wide_feature(ctx, grower, thread, search, feature);
        return;
    }

    size_t start = group / job->groups_per_panel * grower->table->stride;
    size_t width = FM_MIN(grower->table->stride, workspace->n_narrow - start);
    size_t first = start + width * (group % job->groups_per_panel) / job->groups_per_panel;
    size_t end = start + width * (group % job->groups_per_panel + 1) / job->groups_per_panel;
    if (first == end)
        return;
    const fm_node_state *state = &grower->node_states[job->node];
    if (!job->chunk_rows)
        add_chunk_to_panel(ctx, job, thread, (fm_row_span){0, state->rows.count}, first, end,
                           thread->bin_sums);
    for (size_t narrow_index = first; narrow_index < end; narrow_index++) {
        size_t n_bins =
            (size_t)grower->table->features[workspace->narrow_features[narrow_index]].n_bins;
        fm_sum_pair *bin_sums =
            job->chunk_rows ? merge_thread_sums(workspace, narrow_index, n_bins)
                            : thread->bin_sums + (narrow_index - first) * FM_HISTOGRAM_STRIDE;
        workspace->histogram_kernels->finalize_histogram(
            bin_sums, n_bins, &state->histograms[narrow_index],
            job->sibling == FM_LEAF ? NULL
                                    : &grower->node_states[job->sibling].histograms[narrow_index]);
        for (size_t i = 0; i < 2; i++)
            if (job->searches[i])
                search_pooled_histogram(ctx, grower, thread, job->searches[i], narrow_index);
    }
}

void fm_find_splits_from_histograms(fm_context *ctx, const fm_grower *grower, int32_t node,
                                    int32_t sibling, const fm_split_search *const searches[2])
{
    FM_ASSERT(grower->node_states[node].histograms != NULL);
    FM_ASSERT(sibling == FM_LEAF || grower->node_states[sibling].histograms != NULL);
    const fm_grower_workspace *workspace = grower->workspace;
    const fm_node_state *state = &grower->node_states[node];
    histogram_job job = {.grower = grower, .node = node, .sibling = sibling, .searches = searches};
    size_t n_threads = (size_t)workspace->n_threads;
    size_t n_panels = (workspace->n_narrow + grower->table->stride - 1) / grower->table->stride;
    job.groups_per_panel = n_panels >= 2 * n_threads ? 1 : FM_MIN(n_threads, FM_PANEL_PASSES);
    job.n_groups = n_panels * job.groups_per_panel;
    size_t cost_ns = (state->rows.count / 2 + workspace->min_histogram_rows * 2 * ENTRY_COST_NS) *
                     (workspace->n_narrow + workspace->n_wide);
    if (workspace->is_row_wise && state->rows.count >= MIN_ROW_WISE_ROWS)
        fm_run_grower_tasks(ctx, workspace, cost_ns, divide_into_chunks(&job),
                            add_chunk_to_all_panels, &job);
    fm_run_grower_tasks(ctx, workspace, cost_ns, job.n_groups + 2 * workspace->n_wide,
                        search_feature_group, &job);
}
