/*
 * A fast, approximate solver for L2-penalized linear models on sparse or wide input. It minimizes
 *
 *     Σ w loss(y, intercept + terms · coefficients) / Σ w  +  alpha ‖coefficients‖² / 2
 *
 * to statistical rather than numerical accuracy, and chooses alpha by validation on the splitter's
 * inner folds. No result depends on the row order, the thread count or the instruction set. Results
 * belong to the given context.
 */
#ifndef FM_TRAIN_RIDGE_RIDGE_H
#define FM_TRAIN_RIDGE_RIDGE_H

#include "core/data/dataset.h"
#include "core/math/losses.h"
#include "core/train/ridge/design.h"

typedef struct fm_ridge_config {
    /* FM_LOSS_RESIDUAL is the squared loss (y - score)² / 2. FM_LOSS_MARGIN is not supported. */
    fm_loss_type loss;
    /*
     * Per feature, a factor on its terms, or 0 to omit the feature; NULL for all 1. Numbers are
     * standardized, with NULL as 0. Strings are omitted.
     */
    const double *feature_scales;
    /*
     * Clips outliers and, before `feature_scales`, scales each array and each other feature to a
     * mean squared norm of 1.
     */
    bool normalizes_columns;
    /* Multiplies the scores by a slope that is fitted on the validation rows. */
    bool calibrates;
    /* The fraction of the rows at each end whose targets are clipped, for the squared loss. */
    double winsorized_fraction;
    uint64_t seed;
} fm_ridge_config;

/* The terms of a dataset, and the state of the penalty search. */
typedef struct fm_ridge_problem fm_ridge_problem;

/* Copies the rows of `data`, which has a target and is not remote, and must outlive the result. */
fm_ridge_problem *fm_create_ridge_problem(fm_context *ctx, const fm_dataset *data,
                                          const fm_ridge_config *config);

/* The mean correlation of adjacent array elements that are not mostly zero; 0 if they are few. */
double fm_compute_element_autocorrelation(fm_context *ctx, const fm_ridge_problem *problem);

typedef struct fm_ridge_validation {
    double alpha;
    /* Mean validation losses, in a common arbitrary unit: at `alpha`, and of the best constant. */
    double loss, null_loss;
    bool is_significant; /* the scores predict the validation rows better than chance explains */
} fm_ridge_validation;

/* Chooses alpha. If the rows are too few to validate, both losses are 0 and alpha is a default. */
fm_ridge_validation fm_choose_ridge_penalty(fm_context *ctx, fm_ridge_problem *problem);

/* Its scores are relative to the best constant score, and are in units of `score_scale`. */
typedef struct fm_ridge_solution {
    fm_ridge_design design;
    double score_scale; /* a power of two */
    size_t n_terms;
    const int32_t *terms;      /* ascending; the other terms of `design` have coefficients of 0 */
    const float *coefficients; /* n_terms x fm_get_score_count() */
    const float *intercepts;
    const double *base_scores; /* the best constant scores, in the target's units */
    const double *importance;  /* per feature: its covariance with the scores, or 0 if negative */
    /* If requested: n_rows x fm_get_score_count(), in row order; 0 where no fold tests the row. */
    const float *out_of_fold_scores;
} fm_ridge_solution;

/* Fits all rows. Call it once, after fm_choose_ridge_penalty() on the same context. */
fm_ridge_solution fm_solve_ridge_problem(fm_context *ctx, fm_ridge_problem *problem,
                                         bool needs_out_of_fold_scores);

#endif
