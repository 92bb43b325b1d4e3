/* The exact minimum of a piecewise linear loss. All memory is released before the call returns. */
#ifndef FM_LINEAR_TRAIN_INTERIOR_POINT_H
#define FM_LINEAR_TRAIN_INTERIOR_POINT_H

#include "core/algorithms/linear/train/objective.h"

/* The memory needed in addition to the dataset. */
#define FM_INTERIOR_BYTES_PER_ROW 200

/*
 * Minimizes Σ w loss / total_weight + linear_term'β + the penalty, where the loss is that of
 * problem->objective with a smoothing of 0. linear_term may be NULL. Returns whether it converged.
 */
bool fm_solve_interior_point(fm_context *ctx, const fm_problem *problem, double total_weight,
                             const double *linear_term, fm_solver *solver, double *beta);

#endif
