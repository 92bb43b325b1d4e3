/*
 * The mean loss of a linear model over a dataset, as an fm_problem for the solvers. An fm_objective
 * refers to the dataset and design of one fit, and must not outlive them.
 */
#ifndef FM_LINEAR_TRAIN_OBJECTIVE_H
#define FM_LINEAR_TRAIN_OBJECTIVE_H

#include "core/algorithms/linear/train/tile.h"
#include "core/math/solver.h"

typedef struct fm_objective {
    const fm_dataset *data;
    const fm_design *design;
    fm_sparse_layout sparse;
    double sparse_entries_per_row;
    fm_column_transform transform; /* of the problem's columns */
    fm_loss loss;
    /*
     * If above 1, only every sample_stride-th range of FM_TILE_ROWS rows is used, for a warm start.
     */
    size_t sample_stride;
    double hessian_tolerance; /* see fm_add_sparse_softmax_hessian() */
    /*
     * If not NULL, these weighted per-row derivatives replace the loss's, and their sums are not
     * divided by the total weight.
     */
    const double *gradients, *hessians;
    /* Set by fm_inspect_packed_blocks(). The fraction is of the cells that a gradient then reads.
     */
    bool reads_packed_blocks;
    double nonzero_fraction;
} fm_objective;

static inline bool fm_is_row_sampled(const fm_objective *objective, size_t row)
{
    return objective->sample_stride <= 1 || row / FM_TILE_ROWS % objective->sample_stride == 0;
}

/* A loss equal to the squared score, independent of the target. Shards can evaluate it. */
extern const fm_loss fm_squared_score_loss;

/* Callbacks for an fm_problem whose `objective` is an fm_objective. An evaluation is one pass. */
double fm_evaluate_objective(fm_context *ctx, const fm_problem *problem, const double *beta,
                             double *gradient, double *hessian);
double fm_estimate_hessian_cost(const fm_problem *problem);
extern const fm_pass fm_objective_pass;

/* A problem's coefficients in the order of fm_get_coefficient_index(). */
typedef struct fm_predictor {
    fm_column_packing packing;
    size_t n_scores;
    double *coefficients;
} fm_predictor;

fm_predictor fm_predictor_new(fm_context *ctx, const fm_problem *problem, const double *beta);
void fm_set_predictor_coefficients(fm_predictor *predictor, const fm_problem *problem,
                                   const double *beta);
/* The inverse of fm_set_predictor_coefficients(), for a gradient: sets `out` to packed_values times
 * `factor`. */
void fm_unpack_columns(const fm_predictor *predictor, const fm_problem *problem,
                       const double *packed_values, double factor, double *out);
/* Sets n_scores values of `scores` for each of `rows`. */
void fm_compute_block_scores(fm_context *ctx, const fm_predictor *predictor, const fm_block *rows,
                             double *scores);
/* Sets n_scores values of `scores` for each row of the problem's dataset. */
void fm_compute_dataset_scores(fm_context *ctx, const fm_problem *problem, const double *beta,
                               double *scores);

#endif
