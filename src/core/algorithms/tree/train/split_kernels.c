/* Split scores for each criterion, computed for a vector of candidate splits at a time. */
#include "core/algorithms/tree/train/split_kernels.h"

#include "core/math/simd.h"

FM_INLINE fm_vec convert_to_doubles(fm_vec_i64 integers)
{
    return (fm_vec)((fm_vec_u64)integers + FM_ROUNDING_BIAS_BITS) - FM_ROUNDING_BIAS;
}

/*
 * G_L^2 / a + G_R^2 / b - G^2 / (a + b), multiplied by a + b, where G is sum_gradients and a and b
 * are the children's sum_hessians + l2. This form avoids catastrophic cancellation.
 */
FM_INLINE fm_vec compute_newton_score(const fm_split_evaluator *evaluator, fm_vec left_gradients,
                                      fm_vec left_hessians, fm_vec right_hessians)
{
    fm_vec a = left_hessians + evaluator->l2, b = right_hessians + evaluator->l2;
    fm_vec contrast = left_gradients * b - (evaluator->totals[0] - left_gradients) * a;
    return contrast * contrast / (a * b);
}

/* The loss reduction with clamped leaf outputs, or -INFINITY if they violate `direction`. */
FM_INLINE fm_vec compute_constrained_score(const fm_split_evaluator *evaluator,
                                           fm_vec left_gradients, fm_vec left_hessians,
                                           fm_vec right_hessians, int direction)
{
    fm_vec a = left_hessians + evaluator->l2, b = right_hessians + evaluator->l2,
           right_gradients = evaluator->totals[0] - left_gradients;
    fm_vec min_output = fm_splat(evaluator->min_output),
           max_output = fm_splat(evaluator->max_output);
    fm_vec left_output = fm_min(fm_max(left_gradients / a, min_output), max_output);
    fm_vec right_output = fm_min(fm_max(right_gradients / b, min_output), max_output);
    fm_vec score = left_output * (2 * left_gradients - a * left_output) +
                   right_output * (2 * right_gradients - b * right_output);
    fm_vec_i64 is_monotone =
        ((right_output - left_output) * (double)direction >= 0) & (right_output != left_output);
    return fm_select(is_monotone, score, fm_splat(-INFINITY));
}

/* class_weight * log(class_weight / total_weight), or 0 if class_weight is 0. */
FM_INLINE fm_vec compute_log_likelihood(fm_vec class_weight, fm_vec total_weight)
{
    return class_weight * fm_log(fm_max(class_weight, fm_splat(1)) / total_weight);
}

FM_INLINE fm_vec compute_class_score(fm_criterion criterion, const fm_split_evaluator *evaluator,
                                     const int64_t *sums, size_t class_stride, fm_vec left_hessians,
                                     fm_vec right_hessians)
{
    fm_vec score = {0}, remaining_left = left_hessians, max_left = {0}, max_right = {0};
    for (int32_t k = 0; k <= evaluator->n_sums; k++) {
        fm_vec class_left = k < evaluator->n_sums
                                ? convert_to_doubles(fm_load_i64(sums + (size_t)k * class_stride))
                                : remaining_left;
        fm_vec class_right = evaluator->totals[k] - class_left,
               contrast = class_left * right_hessians - class_right * left_hessians;
        remaining_left -= class_left;
        if (criterion == FM_ENTROPY)
            score += compute_log_likelihood(class_left, left_hessians) +
                     compute_log_likelihood(class_right, right_hessians);
        else if (criterion == FM_CHI_SQUARE)
            score += contrast * contrast * (1 / evaluator->totals[k]);
        else
            score += contrast * contrast;
        max_left = fm_max(max_left, class_left);
        max_right = fm_max(max_right, class_right);
    }
    if (criterion == FM_ENTROPY)
        return score;
    score /= left_hessians * right_hessians;
    /* Most splits leave the error count unchanged, so a small Gini term breaks the ties. */
    if (criterion == FM_MISCLASSIFICATION)
        return max_left + max_right + score * (0x1p-30 / evaluator->sum_hessians);
    return score;
}

FM_INLINE double score_splits_inline(fm_criterion criterion, bool is_constrained,
                                     const fm_compact_histogram *histogram, size_t first,
                                     const fm_split_evaluator *shared_evaluator, int direction,
                                     double *scores)
{
    const fm_split_evaluator evaluator = *shared_evaluator;
    const int64_t *sums = histogram->sum_gradients, *hessian_counts = histogram->hessian_counts;
    const int64_t count_mask = (INT64_C(1) << evaluator.count_bits) - 1;
    size_t n_entries = histogram->n_entries;
    fm_vec best = fm_splat(-INFINITY);
    fm_store_i64(histogram->hessian_counts + n_entries, (fm_vec_i64){0});
    for (size_t i = first; i < n_entries; i += FM_LANES) {
        fm_vec_i64 hessian_count = fm_load_i64(hessian_counts + i);
        fm_vec left_rows = convert_to_doubles(hessian_count & count_mask), score;
        fm_vec left_hessians =
            convert_to_doubles((fm_vec_i64)((fm_vec_u64)hessian_count >> evaluator.count_bits));
        fm_vec right_hessians = evaluator.sum_hessians - left_hessians,
               left_gradients = convert_to_doubles(fm_load_i64(sums + i));
        if (criterion != FM_SQUARED_ERROR)
            score = compute_class_score(criterion, &evaluator, sums + i, histogram->class_stride,
                                        left_hessians, right_hessians);
        else if (is_constrained)
            score = compute_constrained_score(&evaluator, left_gradients, left_hessians,
                                              right_hessians, direction);
        else
            score = compute_newton_score(&evaluator, left_gradients, left_hessians, right_hessians);
        fm_vec_i64 allowed =
            (fm_min(left_rows, evaluator.n_rows - left_rows) >= evaluator.min_rows) &
            (fm_min(left_hessians, right_hessians) >= evaluator.min_sum_hessians);
        score = fm_select(allowed, score, fm_splat(-INFINITY));
        fm_store(scores + i, score);
        best = fm_max(score, best);
    }
    double max_score = best[0];
    FM_UNROLL
    for (size_t lane = 1; lane < FM_LANES; lane++)
        max_score = best[lane] > max_score ? best[lane] : max_score;
    return max_score;
}

static double score_splits(const fm_compact_histogram *histogram, size_t first,
                           const fm_split_evaluator *evaluator, int direction, double *scores)
{
    switch (evaluator->criterion) {
    case FM_SQUARED_ERROR:
        if (evaluator->is_constrained)
            return score_splits_inline(FM_SQUARED_ERROR, true, histogram, first, evaluator,
                                       direction, scores);
        return score_splits_inline(FM_SQUARED_ERROR, false, histogram, first, evaluator, 0, scores);
    case FM_GINI:
        return score_splits_inline(FM_GINI, false, histogram, first, evaluator, 0, scores);
    default:
        return score_splits_inline(evaluator->criterion, false, histogram, first, evaluator, 0,
                                   scores);
    }
}

const fm_split_kernels FM_KERNEL_TABLE(fm_split) = {.score_splits = score_splits};
