/* The softmax Hessian of rows whose probability is concentrated on a few of many classes. */
#ifndef FM_LINEAR_TRAIN_SOFTMAX_HESSIAN_H
#define FM_LINEAR_TRAIN_SOFTMAX_HESSIAN_H

#include "core/algorithms/linear/train/tile.h"

/*
 * Adds the tile's rows to `products`, which has n_packed_columns x n_packed_columns sums for each
 * pair of scores k <= l, skipping pairs of improbable classes. With a `tolerance` of 0 the error is
 * below rounding. Otherwise probabilities below `tolerance` are dropped, and the result is valid
 * for Newton steps but not for standard errors. Returns false, having added nothing, if the dense
 * matrix product would be faster.
 */
bool fm_add_sparse_softmax_hessian(fm_context *ctx, const fm_tile *tile, double tolerance,
                                   double *products);

#endif
