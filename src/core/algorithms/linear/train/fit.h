/*
 * The steps that are common to all linear learners. Each one begins a fit, sets its loss, builds
 * the problem, solves it and finishes. An fm_linear_fit lives for one call of the learner.
 */
#ifndef FM_LINEAR_TRAIN_FIT_H
#define FM_LINEAR_TRAIN_FIT_H

#include "core/algorithms/linear/model.h"
#include "core/algorithms/linear/train/objective.h"
#include "core/features/moments.h"
#include "core/train/learner.h"

/* With more terms than these, iterating over the rows costs less than forming the Gram matrix. */
#define FM_MAX_LEAST_SQUARES_TERMS 3000
#define FM_MAX_PENALIZED_LEAST_SQUARES_TERMS 1000

#define FM_NEWTON_MAX_ITERATIONS 2000
#define FM_NEWTON_TOL 1e-8
/* A fit with sparse terms has no standard errors, and these are far below its sampling error. */
#define FM_SPARSE_NEWTON_TOL 1e-5
#define FM_EXPENSIVE_SPARSE_NEWTON_TOL 1e-3
#define FM_SPARSE_DUAL_TOL 1e-2
/* The L2 penalty on the total loss that keeps a diverging estimate finite: a prior SD of 100. */
#define FM_SEPARATION_L2 1e-4
/* This L2 penalty approximates the minimum-norm solution when there are too many columns to factor.
 */
#define FM_MINIMUM_NORM_L2 1e-10
#define FM_MAX_SAMPLE_STRIDE 105 /* the largest stride for sampling rows */

typedef enum fm_solver_method {
    FM_SOLVER_AUTO,
    FM_SOLVER_GRADIENT_DESCENT,
    FM_SOLVER_STOCHASTIC
} fm_solver_method;

typedef struct fm_linear_fit {
    fm_fit *fit;
    fm_context *ctx;
    bool fit_intercept;
    double alpha, l1_ratio;
    bool standardize; /* the penalty applies to the scaled terms */
    fm_solver_method method;
    const fm_moments *moments; /* NULL unless the fit uses an accumulator */
    fm_profile profile;
    const double *sparse_mean_squares; /* per sparse element */

    /* β is the model's weights divided by coefficient_unit, minus an intercept offset. */
    fm_objective objective;
    fm_problem problem;
    double *beta;
    double coefficient_unit;
    fm_solver solver;
    bool has_initial_solution; /* `beta` needs no initial fit on a sample */

    fm_linear model;
    /* Writable aliases of model.weights and model.status. The sparse elements' weights follow. */
    double *weights;
    uint8_t *status;
    bool has_approximate_weights; /* `weights` is a warm start, relative to the best constant */
} fm_linear_fit;

static inline bool fm_linear_has_sparse_features(const fm_linear_fit *linear_fit)
{
    return linear_fit->objective.sparse.n_features > 0;
}

/* The intercept, the design's terms and the sparse elements. */
static inline size_t fm_linear_count_columns(const fm_linear_fit *linear_fit)
{
    return 1 + (size_t)linear_fit->model.design->n_terms +
           (size_t)linear_fit->objective.sparse.n_elements;
}

static inline double fm_linear_get_separation_l2(const fm_linear_fit *linear_fit)
{
    return FM_SEPARATION_L2 / FM_MAX(linear_fit->profile.weight, (double)linear_fit->fit->n_rows);
}

/* Reads the options and builds the design. The struct must not be moved afterwards. */
void fm_linear_begin_fit(fm_linear_fit *linear_fit, fm_fit *fit);

/* Whether a few hundred iterations would take seconds. */
bool fm_linear_has_expensive_passes(const fm_linear_fit *linear_fit);

/*
 * penalty.c. Without the option "alpha", sets `alpha` by cross-validation if the terms call for it.
 * Returns true if it has also set the final weights, which it does only with several scores.
 */
bool fm_linear_choose_default_penalty(fm_linear_fit *linear_fit, const fm_loss_definition *loss);

/*
 * Chooses the problem's columns and their penalties, and sets β = 0. The loss in the target's units
 * is coefficient_unit * gradient_unit times the problem's loss.
 */
void fm_linear_build_problem(fm_linear_fit *linear_fit, size_t n_scores, double coefficient_unit,
                             double gradient_unit);
/* The index in the model's arrays of the problem's coefficient `i`. */
size_t fm_linear_get_weight_index(const fm_linear_fit *linear_fit, size_t i);

/* The stride for sampling rows, at most max_stride. It is 1 if sampling would not save time. */
size_t fm_linear_choose_sample_stride(const fm_linear_fit *linear_fit, size_t max_stride);
/* Evaluates another `loss` on the problem's columns, with one score. `hessian` may be NULL. */
double fm_linear_evaluate_loss(const fm_linear_fit *linear_fit, fm_loss loss, size_t sample_stride,
                               const double *beta, double *hessian);
/* Minimizes a smooth loss from β with the configured solver. `hessian_state` may be NULL. */
bool fm_linear_solve_smooth(fm_linear_fit *linear_fit, fm_hessian_state *hessian_state);
/* Records an iteration that ended at β, and returns the mean loss there under `smoothing`. */
double fm_linear_record_loss(fm_linear_fit *linear_fit, double smoothing);

/* Copies β into the weights, from score `first_score` on, with `offset` added to the intercept. */
void fm_linear_store_solution(fm_linear_fit *linear_fit, size_t first_score, double offset);
/* Sets the standard errors from the covariance factor² (R'R)⁻¹. Replaces R by its inverse. */
void fm_linear_compute_std_errors(fm_linear_fit *linear_fit, double *r, size_t stride,
                                  double factor, double df);
void fm_linear_finish_fit(fm_linear_fit *linear_fit, fm_link link);

/* aliasing.c. Drops the columns that are linear combinations of earlier ones, before solving. */
void fm_linear_drop_aliased_columns(fm_linear_fit *linear_fit);
/* The Cholesky factor of the Gram matrix of the problem's columns, divided by the total weight. */
double *fm_linear_factorize_gram_matrix(const fm_linear_fit *linear_fit);

/* stochastic.c */
bool fm_linear_run_sgd(fm_linear_fit *linear_fit, size_t batch_size);

/* dual.c. With few rows per column, or sparse columns, the rows are nearly orthogonal. */
bool fm_linear_suits_dual_ascent(const fm_linear_fit *linear_fit);
/*
 * Dual coordinate ascent for a piecewise quadratic loss with an L2 penalty and an intercept. β must
 * be 0 except for the intercepts, and is unchanged unless this converges.
 */
bool fm_linear_run_dual_ascent(fm_linear_fit *linear_fit, double smoothing);

/* nonsmooth.c. The counterpart of fm_linear_solve_smooth() for a loss without smoothing. */
bool fm_linear_solve_nonsmooth(fm_linear_fit *linear_fit);

/* robust.c. Sets the loss's center and scale from the target's median and median deviation. */
void fm_linear_scale_target_by_median(fm_linear_fit *linear_fit);
/*
 * Sets the loss's center and scale to the target's mean and SD, and returns the SD. Without an
 * intercept the center is 0.
 */
double fm_linear_standardize_target(fm_linear_fit *linear_fit);

/* The entry point for each family of losses. */
void fm_fit_least_squares(fm_fit *fit);
void fm_fit_logistic(fm_fit *fit);
void fm_fit_poisson(fm_fit *fit);
void fm_fit_huber(fm_fit *fit);
void fm_fit_quantile(fm_fit *fit);

#endif
