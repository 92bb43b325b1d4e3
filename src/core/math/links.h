/*
 * Link functions. A link maps the mean of the target to a score, and its inverse maps a model's
 * scores to predictions. The functions keep no state.
 */
#ifndef FM_MATH_LINKS_H
#define FM_MATH_LINKS_H

#include <stddef.h>
#include <stdint.h>

/*
 * Linear models store these values, so append new links at the end. Tree ensembles store different
 * codes, which their reader and writer translate.
 */
typedef enum fm_link {
    FM_LINK_IDENTITY,
    FM_LINK_LOG,
    FM_LINK_LOGIT /* its inverse is the sigmoid for two classes, and the softmax for more */
} fm_link;

/* The score of `mean`. For FM_LINK_LOGIT, `mean` is the probability of class 1 of two. */
double fm_apply_link(fm_link link, double mean);

/*
 * Replaces the scores of n_rows rows by their predictions, in place and in row-major order.
 *
 *     n_classes   scores per row   predictions per row
 *     0           1                1: the mean, which FM_LINK_LOG can overflow to infinity
 *     2           1, of class 1    2 probabilities, so `values` must hold 2 * n_rows
 *     3 or more   n_classes        n_classes probabilities
 *
 * With classes and FM_LINK_IDENTITY, the scores are already probabilities.
 */
void fm_apply_inverse_link(fm_link link, int32_t n_classes, size_t n_rows, double *values);

/* The softmax of one row, without overflow. `probabilities` may be the same array as `scores`. */
void fm_compute_softmax(const double *scores, size_t n_classes, double *probabilities);

/*
 * The inverse of FM_LINK_LOGIT for one row, applied to `slope` (positive) times its scores. Unlike
 * fm_apply_inverse_link(), it gives the class with the highest score a strictly higher probability
 * even where rounding would cause a tie. `probabilities` may be the same array as `scores`.
 */
void fm_compute_calibrated_probabilities(double slope, const double *scores, int32_t n_classes,
                                         double *probabilities);

#endif
