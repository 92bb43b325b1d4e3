/*
 * Finds a node's best split: checks the stopping rules, samples the features, chooses between
 * histogram subtraction and direct construction, and converts the best score to a gain.
 */
#include "core/algorithms/tree/train/split_search.h"

#include <math.h>
#include <string.h>

#include "core/algorithms/tree/train/feature_sample.h"
#include "core/algorithms/tree/train/histogram.h"
#include "core/algorithms/tree/train/sparse_search.h"
#include "core/base/assert.h"
#include "core/features/bin_edges.h"
#include "core/math/distributions.h"

/* A node whose targets span fewer fixed-point units than this is given a finer scale. */
#define MIN_QUANTIZED_RANGE 0x1p20
#define MIN_TARGET_RANGE 1e-150 /* the square of a smaller range would underflow */
/* Each additional level of a categorical split gains about this times the dispersion by chance. */
#define LEVEL_PENALTY 0.5
/* At smaller depths, boosting accepts a zero-gain split, within GAIN_TOLERANCE * dispersion. */
#define ZERO_GAIN_DEPTH 3
#define GAIN_TOLERANCE 1e-6

typedef enum split_status {
    NO_SPLIT,
    MAY_SPLIT,
    RESCALED /* may split, but its scale differs from its parent's, which rules out subtraction */
} split_status;

static double get_scaled_l2(const fm_grower *grower)
{
    return grower->input.gradients ? FM_MAX(grower->config.l2 * grower->input.hessian_scale, 1) : 0;
}

double fm_compute_scaled_output(const fm_grower *grower, const fm_node_state *state)
{
    double sum_hessians = (double)fm_get_sum_hessians(grower, state->total) + get_scaled_l2(grower);
    double output = (double)state->total[FM_SUM_GRADIENTS] / sum_hessians;
    return FM_MIN(FM_MAX(output, state->min_output), state->max_output);
}

double fm_compute_leaf_output(const fm_grower *grower, int32_t node)
{
    const fm_node_state *state = &grower->node_states[node];
    return fm_compute_scaled_output(grower, state) * grower->input.hessian_scale / state->scale;
}

/*
 * Regression: returns NO_SPLIT if the node's targets are constant. Recenters and rescales them if
 * their range is too small for the inherited scale, as happens after an outlier is split off.
 */
static split_status rescale_node_targets(fm_context *ctx, fm_grower *grower, int32_t node)
{
    FM_ASSERT(grower->node_states[node].rows.count > 0);
    fm_node_state *state = &grower->node_states[node];
    const uint32_t *rows = grower->rows + state->rows.first;
    const double *y = grower->table->y;
    double sum_hessians = (double)fm_get_sum_hessians(grower, state->total), low = y[rows[0]],
           high = low;
    double min_range = MIN_QUANTIZED_RANGE * state->rows.count;
    for (size_t i = 1; i < state->rows.count; i++) {
        low = FM_MIN(low, y[rows[i]]);
        high = FM_MAX(high, y[rows[i]]);
        if ((high - low) * (state->scale * sum_hessians) >= min_range)
            return MAY_SPLIT;
        fm_check_interrupts_at_row(ctx, i);
    }
    if (high - low < MIN_TARGET_RANGE)
        return NO_SPLIT;
    int exponent;
    frexp((high - low) * sum_hessians, &exponent);
    state->center = low;
    state->scale = ldexp(1, FM_SUM_BITS - exponent);
    state->total = fm_compute_node_total(ctx, grower, node);
    return RESCALED;
}

/*
 * Fills class_indexes and totals for the classes present in the node, and returns their count. If
 * there are categorical features, the classes are ordered by descending weight.
 */
static int32_t sum_class_weights(fm_context *ctx, const fm_grower *grower, fm_split_search *search)
{
    int32_t n_classes = grower->config.n_classes, n_present = 0;
    fm_row_span span = grower->node_states[search->node].rows;
    double *class_weights = search->totals + n_classes;
    int32_t *present = search->class_indexes + n_classes;
    memset(class_weights, 0, (size_t)n_classes * sizeof *class_weights);
    for (size_t first = 0; first < span.count; first += FM_BLOCK_ROWS) {
        const fm_sum_pair *sums =
            fm_get_ordered_sums(grower, grower->workspace->threads, search->node, first);
        for (size_t i = 0, n = FM_MIN(FM_BLOCK_ROWS, span.count - first); i < n; i++)
            class_weights[sums[i][FM_SUM_GRADIENTS]] +=
                (double)fm_get_sum_hessians(grower, sums[i]);
        fm_check_interrupts_at_row(ctx, first + FM_BLOCK_ROWS - 1);
    }
    for (int32_t k = 0; k < n_classes; k++) {
        present[n_present] = k;
        n_present += class_weights[k] > 0;
    }
    for (int32_t i = 0; i < n_present; i++) {
        bool sort_by_weight = grower->workspace->has_categorical;
        int32_t class_index = sort_by_weight ? 0 : i;
        double weight = class_weights[present[i]];
        for (int32_t other = 0; sort_by_weight && other < n_present; other++)
            class_index += other < i ? class_weights[present[other]] >= weight
                                     : class_weights[present[other]] > weight;
        search->class_indexes[present[i]] = class_index;
        search->totals[class_index] = weight;
    }
    return n_present;
}

/* gain = (score - compute_parent_score()) * compute_gain_scale(). */
static double compute_gain_scale(const fm_grower *grower, const fm_split_search *search)
{
    const fm_split_evaluator *evaluator = &search->evaluator;
    double scale = grower->node_states[search->node].scale,
           hessian_scale = grower->input.hessian_scale;
    switch (grower->config.criterion) {
    case FM_SQUARED_ERROR: {
        double factor =
            evaluator->is_constrained ? 1 : 1 / (evaluator->sum_hessians + 2 * evaluator->l2);
        return grower->input.gradients ? factor * (hessian_scale / scale) / scale
                                       : factor / scale / scale / hessian_scale;
    }
    case FM_GINI:
        return (evaluator->criterion == FM_GINI ? 1 : 2) / evaluator->sum_hessians / hessian_scale;
    case FM_ENTROPY:
        return 1 / M_LN2 / hessian_scale;
    default:
        return 1 / hessian_scale;
    }
}

static double compute_parent_score(const fm_grower *grower, const fm_split_search *search)
{
    const fm_split_evaluator *evaluator = &search->evaluator;
    double sum_gradients = evaluator->totals[0],
           regularized_hessians = evaluator->sum_hessians + evaluator->l2, score = 0;
    if (evaluator->is_constrained) {
        double output = fm_compute_scaled_output(grower, &grower->node_states[search->node]);
        return output * (2 * sum_gradients - regularized_hessians * output);
    }
    if (grower->input.gradients)
        return sum_gradients * sum_gradients * evaluator->l2 / regularized_hessians;
    for (int32_t k = 0; evaluator->criterion == FM_ENTROPY && k <= evaluator->n_sums; k++)
        score += evaluator->totals[k] * log(evaluator->totals[k] / evaluator->sum_hessians);
    for (int32_t k = 0; evaluator->criterion == FM_MISCLASSIFICATION && k <= evaluator->n_sums; k++)
        score = FM_MAX(score, evaluator->totals[k]);
    return score;
}

/* The dispersion grows with the weights, so with skewed weights it is computed per node. */
static double compute_node_dispersion(fm_context *ctx, const fm_grower *grower,
                                      const fm_node_state *state)
{
    if (!grower->config.has_skewed_weights || !grower->workspace->has_categorical)
        return grower->input.dispersion;
    double sum_squared_gradients = 0, sum_hessians = 0;
    for (size_t i = 0; i < state->rows.count; i++) {
        uint32_t row = grower->rows[state->rows.first + i];
        fm_gradient gradient = grower->input.gradients[row];
        if (grower->table->w[row] < grower->config.dominant_weight) {
            sum_squared_gradients +=
                (double)gradient.negative_gradient * gradient.negative_gradient;
            sum_hessians += gradient.hessian;
        }
        fm_check_interrupts_at_row(ctx, i);
    }
    return sum_hessians > 0 ? sum_squared_gradients / sum_hessians : 0;
}

/* Initializes `search` for `node`. Returns NO_SPLIT if the node must be a leaf. */
static split_status begin_search(fm_context *ctx, fm_grower *grower, fm_split_search *search,
                                 int32_t node)
{
    const fm_grower_config *config = &grower->config;
    const fm_node_state *state = &grower->node_states[node];
    if (state->depth >= config->max_depth ||
        state->rows.count < (uint32_t)config->min_samples_split ||
        state->rows.count / 2 < (uint32_t)config->min_samples_leaf)
        return NO_SPLIT;

    split_status status = MAY_SPLIT;
    int32_t n_sums = 1;
    double sum_hessians = (double)fm_get_sum_hessians(grower, state->total);
    search->node = node;
    if (config->n_classes > 2) {
        n_sums = sum_class_weights(ctx, grower, search) - 1;
    } else {
        if (!config->n_classes && !grower->input.gradients)
            status = rescale_node_targets(ctx, grower, node);
        search->totals[0] = (double)state->total[FM_SUM_GRADIENTS];
        search->totals[1] = sum_hessians - search->totals[0];
        if (config->n_classes && (search->totals[0] == 0 || search->totals[1] == 0))
            n_sums = 0;
    }
    if (status == NO_SPLIT || n_sums == 0)
        return NO_SPLIT;

    /* With two classes, the Gini impurity is twice the variance of a class indicator. */
    bool as_variance = config->criterion == FM_GINI && n_sums == 1;
    search->evaluator = (fm_split_evaluator){
        .criterion = as_variance ? FM_SQUARED_ERROR : config->criterion,
        .n_sums = n_sums,
        .totals = search->totals,
        .sum_hessians = sum_hessians,
        .n_rows = state->rows.count,
        .min_rows = config->min_samples_leaf,
        .min_sum_hessians = config->min_sum_hessian_in_leaf * grower->input.hessian_scale,
        .l2 = get_scaled_l2(grower),
        .count_bits = grower->count_bits,
        .is_constrained = config->monotone_constraints != NULL,
        .min_output = state->min_output,
        .max_output = state->max_output};
    double dispersion = compute_node_dispersion(ctx, grower, state);
    search->dispersion =
        dispersion > 0 ? dispersion * state->scale * (state->scale / grower->input.hessian_scale)
                       : 0;
    search->level_penalty =
        dispersion > 0 ? LEVEL_PENALTY * dispersion / compute_gain_scale(grower, search) : 0;
    for (int i = 0; i < grower->workspace->n_threads; i++) {
        fm_split_info *best = &grower->workspace->threads[i].best_splits[search->slot];
        best->score = -INFINITY;
        best->rank = 0;
    }
    return status;
}

static const fm_split_info *get_best_split(const fm_grower_workspace *workspace, int slot)
{
    const fm_split_info *best = &workspace->threads[0].best_splits[slot];
    for (int i = 1; i < workspace->n_threads; i++) {
        const fm_split_info *other = &workspace->threads[i].best_splits[slot];
        if (other->score > best->score || (other->score == best->score && other->rank < best->rank))
            best = other;
    }
    return best;
}

/* Appends to workspace->levels, in ascending order, the levels that take the non-default branch. */
static void record_split_levels(fm_grower *grower, int32_t index, const fm_split_info *split)
{
    FM_ASSERT(split->n_left > 0 && split->n_left < split->n_bins);
    fm_grower_workspace *workspace = grower->workspace;
    fm_node *node = &grower->nodes[index];
    size_t first = node->default_left ? split->n_left : 0;
    size_t end = node->default_left ? split->n_bins : split->n_left;
    int32_t n_bins = grower->table->features[split->feature].n_bins;
    memset(workspace->bin_flags, 0, (size_t)n_bins);
    for (size_t i = first; i < end; i++)
        workspace->bin_flags[split->bins[i]] = 1;

    fm_reserve_levels(workspace, end - first + 1);
    grower->node_states[index].levels_offset = workspace->n_levels;
    node->n_levels = (int32_t)(end - first);
    for (int32_t bin = 1; bin < n_bins; bin++) {
        workspace->levels[workspace->n_levels] = bin - 1;
        workspace->n_levels += workspace->bin_flags[bin];
    }
}

static void record_split(fm_grower *grower, int32_t index, const fm_split_info *split)
{
    const fm_binned_feature *feature = &grower->table->features[split->feature];
    fm_node *node = &grower->nodes[index];
    fm_node_state *state = &grower->node_states[index];
    state->split_feature = split->feature;
    state->left_total = split->left_total;
    node->default_left = split->has_null ? split->default_left
                                         : 2 * fm_get_sum_hessians(grower, split->left_total) >
                                               fm_get_sum_hessians(grower, state->total);
    if (feature->is_categorical) {
        record_split_levels(grower, index, split);
    } else if (split->right_bin == FM_NULL_BIN) {
        node->threshold = INFINITY;
        state->threshold_bin = feature->n_bins - 1;
    } else {
        node->threshold = fm_compute_bin_threshold(feature, split->left_bin, split->right_bin,
                                                   &state->threshold_bin);
    }
}

static bool has_sufficient_gain(const fm_grower *grower, const fm_split_search *search, double gain)
{
    const fm_tree_input *input = &grower->input;
    if (grower->config.criterion == FM_CHI_SQUARE &&
        fm_compute_chi_square_tail(FM_MAX(gain, 0), search->evaluator.n_sums) >
            grower->config.max_p_value)
        return false;
    /* A zero-gain split can enable a gain in its children, as with an XOR target. */
    if (!input->gradients)
        return FM_MAX(gain, 0) >= input->min_gain;
    if (input->min_gain == 0 && grower->node_states[search->node].depth < ZERO_GAIN_DEPTH)
        return gain > -GAIN_TOLERANCE * input->dispersion;
    return gain > input->min_gain;
}

/*
 * Searches the sparse features, and records the best split if its gain is sufficient. For a CART
 * tree, it samples more features until one has a valid split.
 */
static void finish_search(fm_context *ctx, fm_grower *grower, fm_split_search *search)
{
    fm_grower_workspace *workspace = grower->workspace;
    const fm_split_info *best;
    for (;;) {
        if (workspace->sparse)
            fm_find_sparse_splits(ctx, grower, search);
        best = get_best_split(workspace, search->slot);
        int32_t n_searched = search->n_sampled;
        if (best->score > -INFINITY || grower->input.gradients ||
            !fm_extend_feature_sample(grower, search))
            break;
        fm_find_splits_from_rows(ctx, grower, search, n_searched);
    }
    fm_reset_feature_sample(grower, search);
    if (best->score == -INFINITY)
        return;
    double gain =
        (best->score - compute_parent_score(grower, search)) * compute_gain_scale(grower, search);
    if (!has_sufficient_gain(grower, search, gain))
        return;
    grower->nodes[search->node].gain = FM_MAX(gain, 0);
    record_split(grower, search->node, best);
}

static void search_single_node(fm_context *ctx, fm_grower *grower, fm_split_search *search)
{
    fm_grower_workspace *workspace = grower->workspace;
    fm_node_state *state = &grower->node_states[search->node];
    fm_sample_features(grower, search);
    if (state->rows.count >= workspace->min_histogram_rows)
        state->histograms = fm_acquire_histograms(&workspace->histogram_pool);
    if (state->histograms)
        fm_find_splits_from_histograms(ctx, grower, search->node, FM_LEAF,
                                       (const fm_split_search *[]){search, NULL});
    else
        fm_find_splits_from_rows(ctx, grower, search, 0);
    finish_search(ctx, grower, search);
}

void fm_find_root_split(fm_context *ctx, fm_grower *grower)
{
    fm_split_search *search = grower->workspace->searches;
    if (begin_search(ctx, grower, search, 0) != NO_SPLIT)
        search_single_node(ctx, grower, search);
}

void fm_find_child_splits(fm_context *ctx, fm_grower *grower, int32_t parent)
{
    fm_grower_workspace *workspace = grower->workspace;
    fm_node_state *states = grower->node_states;
    int32_t left = grower->nodes[parent].left, right = grower->nodes[parent].right;
    bool is_left_smaller = states[left].rows.count < states[right].rows.count;
    int32_t smaller = is_left_smaller ? left : right, larger = is_left_smaller ? right : left;
    fm_split_search *searches = workspace->searches;
    const split_status statuses[] = {begin_search(ctx, grower, &searches[0], smaller),
                                     begin_search(ctx, grower, &searches[1], larger)};

    bool can_subtract = statuses[0] != RESCALED && statuses[1] == MAY_SPLIT;
    if (can_subtract && workspace->sparse)
        fm_subtract_sparse_histogram(ctx, grower, parent, smaller, larger);
    if (can_subtract && states[parent].histograms &&
        states[larger].rows.count >= workspace->min_histogram_rows)
        states[smaller].histograms = fm_acquire_histograms(&workspace->histogram_pool);
    if (!states[smaller].histograms) {
        fm_release_node_histograms(workspace, &states[parent]);
        for (size_t i = 0; i < 2; i++)
            if (statuses[i] != NO_SPLIT)
                search_single_node(ctx, grower, &searches[i]);
        return;
    }

    states[larger].histograms = states[parent].histograms;
    states[parent].histograms = NULL;
    size_t first = statuses[0] == NO_SPLIT;
    for (size_t i = first; i < 2; i++)
        fm_sample_features(grower, &searches[i]);
    fm_find_splits_from_histograms(
        ctx, grower, smaller, larger,
        (const fm_split_search *[]){first ? NULL : &searches[0], &searches[1]});
    for (size_t i = first; i < 2; i++)
        finish_search(ctx, grower, &searches[i]);
}
