/* A test for complete separation: whether given coefficients classify every row correctly. */
#ifndef FM_LINEAR_TRAIN_SEPARATION_H
#define FM_LINEAR_TRAIN_SEPARATION_H

#include "core/math/solver.h"

/*
 * Whether `beta`, whose mean loss is `loss`, separates the classes of a logistic or softmax
 * fm_objective. It stops at the first counterexample, so it usually reads only a few rows.
 */
bool fm_proves_separation(fm_context *ctx, const fm_problem *problem, const double *beta,
                          double loss);

#endif
