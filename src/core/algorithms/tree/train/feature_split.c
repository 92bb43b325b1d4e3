/* Finds the best numerical or categorical split of one feature from its compact histogram. */
#include "core/algorithms/tree/train/feature_split.h"

#include <math.h>

#include "core/algorithms/tree/train/histogram.h"
#include "core/base/assert.h"
#include "core/base/sort.h"

/* With over two classes, levels are sorted once for each of this many highest-weight classes. */
#define MAX_ORDERING_CLASSES 8
#define ENTRY_MASK UINT64_C(0xFFFF)
#define INITIAL_RUN_LENGTH 8
#define MIN_RARE_LEVELS 20
#define CRITICAL_Z_SCORE 3

int64_t *fm_begin_class_histograms(fm_thread_workspace *thread, const fm_split_search *search)
{
    fm_compact_histogram *histogram = &thread->histogram;
    size_t n_entries = histogram->n_entries, n_sums = (size_t)search->evaluator.n_sums;
    int64_t *class_weights = histogram->sum_gradients;
    histogram->class_stride = n_entries;
    memset(class_weights, 0, (n_sums + 1) * n_entries * sizeof *class_weights);
    for (size_t entry = 0; entry < n_entries; entry++)
        thread->bin_to_entry[histogram->bins[entry]] = (uint16_t)entry;
    return class_weights;
}

void fm_finish_class_histograms(fm_context *ctx, fm_thread_workspace *thread,
                                const fm_split_search *search)
{
    size_t n_entries = thread->histogram.n_entries, n_sums = (size_t)search->evaluator.n_sums;
    int64_t *class_weights = thread->histogram.sum_gradients;
    for (size_t k = 0; k < n_sums; k++, class_weights += n_entries) {
        int64_t cumulative_weight = 0;
        for (size_t entry = 0; entry < n_entries; entry++)
            class_weights[entry] = cumulative_weight += class_weights[entry];
        if (n_entries > FM_BLOCK_ROWS)
            fm_check_interrupts(ctx);
    }
}

/* Replaces thread->histogram.sum_gradients by one array of cumulative weights per class. */
static void build_class_histograms(fm_context *ctx, const fm_grower *grower,
                                   fm_thread_workspace *thread, const fm_split_search *search,
                                   const fm_binned_feature *feature)
{
    size_t n_entries = thread->histogram.n_entries, stride = grower->table->stride;
    int64_t *class_weights = fm_begin_class_histograms(thread, search);
    fm_row_span span = grower->node_states[search->node].rows;
    const fm_binned_feature local_feature = *feature;
    const uint16_t *bin_to_entry = thread->bin_to_entry;
    const int32_t *class_indexes = search->class_indexes;
    int count_bits = grower->count_bits;
    for (size_t first = 0; first < span.count; first += FM_BLOCK_ROWS) {
        const uint32_t *rows = grower->rows + span.first + first;
        const fm_sum_pair *sums = fm_get_ordered_sums(grower, thread, search->node, first);
        size_t n = FM_MIN(FM_BLOCK_ROWS, span.count - first);
        uint32_t offsets[FM_BLOCK_ROWS];
        for (size_t i = 0; i < n; i++) {
            size_t bin = local_feature.bin_data ? local_feature.bin_data[rows[i] * stride]
                                                : local_feature.wide_bin_data[rows[i]];
            offsets[i] = (uint32_t)((size_t)class_indexes[sums[i][FM_SUM_GRADIENTS]] * n_entries +
                                    bin_to_entry[bin]);
        }
        for (size_t i = 0; i < n; i++)
            class_weights[offsets[i]] += sums[i][FM_HESSIAN_COUNT] >> count_bits;
        fm_check_interrupts_at_row(ctx, first + FM_BLOCK_ROWS - 1);
    }
    fm_finish_class_histograms(ctx, thread, search);
}

/*
 * Scores the entries from `first` on. If a score minus `penalty` exceeds that of the thread's best
 * split, records it and returns its index. Otherwise returns -1.
 */
static ptrdiff_t update_best_split(const fm_grower *grower, fm_thread_workspace *thread,
                                   const fm_split_search *search,
                                   const fm_compact_histogram *histogram, size_t first,
                                   int32_t feature, double penalty)
{
    fm_split_info *best = &thread->best_splits[search->slot];
    int direction =
        grower->config.monotone_constraints ? grower->config.monotone_constraints[feature] : 0;
    double max_score = grower->workspace->split_kernels->score_splits(
        histogram, first, &search->evaluator, direction, thread->scores);
    double score = max_score - penalty;
    int32_t rank = search->feature_ranks[feature];
    if (!(score > best->score || (score == best->score && rank < best->rank)))
        return -1;
    size_t entry = first;
    while (thread->scores[entry] != max_score)
        entry++;
    best->score = score;
    best->feature = feature;
    best->rank = rank;
    best->left_total =
        (fm_sum_pair){histogram->sum_gradients[entry], histogram->hessian_counts[entry]};
    return (ptrdiff_t)entry;
}

static int32_t get_entry_bin(const fm_compact_histogram *histogram, size_t entry)
{
    return histogram->bins ? histogram->bins[entry] : (int32_t)entry;
}

static void scan_thresholds(const fm_grower *grower, fm_thread_workspace *thread,
                            const fm_split_search *search, int32_t feature,
                            const fm_compact_histogram *histogram, bool has_null, bool default_left)
{
    ptrdiff_t entry = update_best_split(grower, thread, search, histogram, has_null, feature, 0);
    if (entry < 0)
        return;
    fm_split_info *best = &thread->best_splits[search->slot];
    size_t next = (size_t)entry + 1;
    while (next < histogram->n_entries &&
           histogram->hessian_counts[next] == histogram->hessian_counts[entry])
        next++;
    best->has_null = has_null;
    best->default_left = default_left;
    best->left_bin = get_entry_bin(histogram, (size_t)entry);
    best->right_bin = next < histogram->n_entries ? get_entry_bin(histogram, next) : FM_NULL_BIN;
}

static void subtract_first_entry(int64_t *values, size_t count)
{
    int64_t first = values[0];
    for (size_t i = 0; i < count; i++)
        values[i] -= first;
}

/* Scans the thresholds with NULL on the left and then, if the node has NULLs, on the right. */
static void find_numerical_split(const fm_grower *grower, fm_thread_workspace *thread,
                                 const fm_split_search *search, int32_t feature,
                                 fm_compact_histogram *histogram)
{
    bool has_null = histogram->bins && histogram->bins[0] == FM_NULL_BIN;
    scan_thresholds(grower, thread, search, feature, histogram, has_null, true);
    if (!has_null)
        return;
    subtract_first_entry(histogram->hessian_counts, histogram->n_entries);
    for (size_t k = 0; k < (size_t)search->evaluator.n_sums; k++)
        subtract_first_entry(histogram->sum_gradients + k * histogram->class_stride,
                             histogram->n_entries);
    scan_thresholds(grower, thread, search, feature, histogram, true, false);
}

/* A merge sort that does not allocate. Returns `keys` or `scratch`, whichever holds the result. */
static const uint64_t *sort_keys(uint64_t *keys, uint64_t *scratch, size_t n)
{
    /* The keys are distinct, so a key's index in its run is the number of smaller keys. */
    for (size_t first = 0; first < n; first += INITIAL_RUN_LENGTH) {
        size_t end = FM_MIN(first + INITIAL_RUN_LENGTH, n);
        for (size_t i = first; i < end; i++) {
            size_t rank = first;
            for (size_t other = first; other < end; other++)
                rank += keys[other] < keys[i];
            scratch[rank] = keys[i];
        }
    }
    uint64_t *from = scratch, *to = keys;
    for (size_t run = INITIAL_RUN_LENGTH; run < n; run *= 2) {
        for (size_t first = 0; first < n; first += 2 * run) {
            size_t middle = FM_MIN(first + run, n), end = FM_MIN(middle + run, n);
            size_t a = first, b = middle, out = first;
            while (a < middle && b < end) {
                bool take_second = from[b] < from[a];
                to[out++] = take_second ? from[b] : from[a];
                a += !take_second;
                b += take_second;
            }
            while (a < middle)
                to[out++] = from[a++];
            while (b < end)
                to[out++] = from[b++];
        }
        uint64_t *merged = to;
        to = from;
        from = merged;
    }
    return from;
}

/*
 * Returns the row count that a level needs to be sorted by its mean rather than the node's. That is
 * the configured minimum, or 1 if the rare levels differ significantly: under the null hypothesis,
 * their between-level sum of squares divided by the dispersion is chi-square distributed.
 */
static uint32_t choose_min_level_rows(const fm_grower *grower,
                                      const fm_compact_histogram *histogram,
                                      const fm_split_search *search)
{
    uint32_t min_rows = (uint32_t)grower->config.min_samples_level;
    double sum_gradients = 0, sum_hessians = 0, sum_of_squares = 0, degrees_of_freedom = -1;
    for (size_t entry = 0;
         min_rows > 1 && histogram->n_entries > MIN_RARE_LEVELS && entry < histogram->n_entries;
         entry++) {
        fm_sum_pair level = {histogram->sum_gradients[entry], histogram->hessian_counts[entry]};
        double level_gradients = (double)level[FM_SUM_GRADIENTS],
               level_hessians = (double)fm_get_sum_hessians(grower, level) + 1;
        if (fm_get_row_count(grower, level) >= min_rows)
            continue;
        sum_gradients += level_gradients;
        sum_hessians += level_hessians;
        sum_of_squares += level_gradients * level_gradients / level_hessians;
        degrees_of_freedom++;
    }
    if (degrees_of_freedom < MIN_RARE_LEVELS)
        return min_rows;
    double critical_value = degrees_of_freedom + CRITICAL_Z_SCORE * sqrt(2 * degrees_of_freedom);
    return sum_of_squares - sum_gradients * sum_gradients / sum_hessians >
                   critical_value * search->dispersion
               ? 1
               : min_rows;
}

/*
 * Returns keys that order the entries by their mean of sum `k` minus the node's, with the entry
 * index in the low bits. Rare levels get a deviation of 0; `n_frequent` counts the others.
 */
static const uint64_t *sort_levels(const fm_grower *grower, fm_thread_workspace *thread,
                                   const fm_split_search *search, size_t k, size_t *n_frequent)
{
    const fm_compact_histogram *histogram = &thread->histogram;
    const fm_split_evaluator *evaluator = &search->evaluator;
    uint32_t min_rows = choose_min_level_rows(grower, histogram, search);
    double mean = evaluator->totals[k] / FM_MAX(evaluator->sum_hessians, 1);
    *n_frequent = 0;
    for (size_t entry = 0; entry < histogram->n_entries; entry++) {
        fm_sum_pair level = {histogram->sum_gradients[k * histogram->class_stride + entry],
                             histogram->hessian_counts[entry]};
        double sum_hessians = (double)fm_get_sum_hessians(grower, level), deviation = 0;
        if (fm_get_row_count(grower, level) >= min_rows) {
            deviation = ((double)level[FM_SUM_GRADIENTS] - mean * sum_hessians) /
                        (sum_hessians + evaluator->l2);
            ++*n_frequent;
        }
        thread->sort_keys[entry] = (fm_encode_sort_key(deviation) & ~ENTRY_MASK) | entry;
    }
    return sort_keys(thread->sort_keys, thread->sort_keys + histogram->n_entries,
                     histogram->n_entries);
}

static void undo_prefix_sum(int64_t *values, size_t count)
{
    for (size_t i = count - 1; i > 0; i--)
        values[i] -= values[i - 1];
}

static void compute_permuted_prefix_sum(const int64_t *values, const uint64_t *order, size_t count,
                                        int64_t *out)
{
    int64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        out[i] = sum += values[order[i] & ENTRY_MASK];
}

/* With one sum, the optimal subset is a prefix of the levels sorted by mean (Fisher, 1958). */
static void find_categorical_split(fm_context *ctx, const fm_grower *grower,
                                   fm_thread_workspace *thread, const fm_split_search *search,
                                   int32_t feature)
{
    fm_compact_histogram *histogram = &thread->histogram, *sorted = &thread->sorted_histogram;
    size_t n = histogram->n_entries, n_sums = (size_t)search->evaluator.n_sums;
    undo_prefix_sum(histogram->hessian_counts, n);
    for (size_t k = 0; k < n_sums; k++)
        undo_prefix_sum(histogram->sum_gradients + k * histogram->class_stride, n);
    sorted->n_entries = sorted->class_stride = n;

    size_t n_orders = n_sums == 1 || n == 2 ? 1 : FM_MIN(n_sums + 1, MAX_ORDERING_CLASSES);
    for (size_t sort_class = 0; sort_class < n_orders; sort_class++) {
        size_t n_frequent;
        const uint64_t *order = sort_levels(grower, thread, search, sort_class, &n_frequent);
        compute_permuted_prefix_sum(histogram->hessian_counts, order, n, sorted->hessian_counts);
        for (size_t k = 0; k < n_sums; k++)
            compute_permuted_prefix_sum(histogram->sum_gradients + k * histogram->class_stride,
                                        order, n, sorted->sum_gradients + k * n);
        double penalty = search->level_penalty * (double)(FM_MAX(n_frequent, 2) - 2);
        ptrdiff_t entry = update_best_split(grower, thread, search, sorted, 0, feature, penalty);
        fm_check_interrupts(ctx);
        if (entry < 0)
            continue;
        fm_split_info *best = &thread->best_splits[search->slot];
        best->n_bins = n;
        best->n_left = (size_t)entry + 1;
        best->has_null = histogram->bins[0] == FM_NULL_BIN;
        for (size_t i = 0; i < n; i++) {
            best->bins[i] = histogram->bins[order[i] & ENTRY_MASK];
            if (best->bins[i] == FM_NULL_BIN)
                best->default_left = i < best->n_left;
        }
    }
}

void fm_find_feature_split(fm_context *ctx, const fm_grower *grower, fm_thread_workspace *thread,
                           const fm_split_search *search, int32_t feature,
                           fm_compact_histogram *histogram)
{
    const fm_binned_feature *binned = &grower->table->features[feature];
    FM_ASSERT(search->feature_ranks[feature] != FM_NOT_SAMPLED);
    FM_ASSERT(histogram->n_entries <= (size_t)binned->n_bins);
    FM_ASSERT(histogram == &thread->histogram ||
              (!binned->is_categorical && grower->config.n_classes <= 2));
    if (histogram->n_entries < 2)
        return;
    if (grower->config.n_classes > 2 && !binned->sparse)
        build_class_histograms(ctx, grower, thread, search, binned);
    if (binned->is_categorical)
        find_categorical_split(ctx, grower, thread, search, feature);
    else
        find_numerical_split(grower, thread, search, feature, histogram);
}
