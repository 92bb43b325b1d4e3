/*
 * The loss and gradient over the store's packed blocks, which are read without expanding them. The
 * centers and scales of the terms are folded into the coefficients, so a CSR block costs its
 * non-zeros and a float32 block four bytes per element.
 */
#ifndef FM_LINEAR_TRAIN_PACKED_ROWS_H
#define FM_LINEAR_TRAIN_PACKED_ROWS_H

#include "core/algorithms/linear/train/objective.h"
#include "core/data/block_packing.h"

/* Sets objective->reads_packed_blocks and objective->nonzero_fraction. */
void fm_inspect_packed_blocks(fm_objective *objective);

/*
 * Coefficients of the unscaled features, and their gradients, have n_scores numbers for each
 * feature and then for the intercept.
 */
static inline size_t fm_count_unscaled_coefficients(const fm_predictor *predictor)
{
    return ((size_t)predictor->packing.design->n_features + 1) * predictor->n_scores;
}

const double *fm_unscale_predictor(fm_context *ctx, const fm_predictor *predictor);
/* Converts `unscaled_gradient`, and adds it to `gradient`, which is in the predictor's order. */
void fm_add_scaled_gradient(const fm_predictor *predictor, const double *unscaled_gradient,
                            double *gradient);

typedef struct fm_packed_sums {
    double loss, weight;
    double *gradient;
} fm_packed_sums;

/*
 * Adds the sampled rows of `block` to `sums`. `targets` has its `first`, `y` and `w`. Returns false
 * if the block must be expanded instead.
 */
bool fm_add_packed_block(fm_context *ctx, const fm_objective *objective, size_t n_scores,
                         const double *coefficients, const fm_packed_block *block,
                         const fm_block *targets, fm_packed_sums *sums);

#endif
