/*
 * Minimizers of a convex loss plus Σ l1 |β| + Σ l2 β² / 2. Their only input is an fm_problem, whose
 * coefficients and loss are scaled to be near 1. The caller owns all structs and their arrays,
 * which normally last for one fit.
 */
#ifndef FM_MATH_SOLVER_H
#define FM_MATH_SOLVER_H

#include "core/base/context.h"

/* No Hessian is formed for more coefficients than this. */
#define FM_MAX_HESSIAN_COEFFICIENTS 3072

/* Coefficient j * n_scores + k belongs to columns[j] and score k. */
typedef struct fm_problem fm_problem;
struct fm_problem {
    /* The loss without the penalty. Columns that are not listed are 0. `hessian` may be NULL. */
    double (*evaluate)(fm_context *ctx, const fm_problem *problem, const double *beta,
                       double *gradient, double *hessian);
    /* The cost of a Hessian and its factorization, in gradients; INFINITY if it is too large. */
    double (*estimate_hessian_cost)(const fm_problem *problem);
    const void *objective;
    size_t n_scores;
    size_t n_columns;
    int32_t *columns; /* ascending */
    /* Per coefficient. */
    double *l1, *l2;
    double *mean_square; /* of the coefficient's column; positive */
};

static inline size_t fm_count_coefficients(const fm_problem *problem)
{
    return problem->n_columns * problem->n_scores;
}

bool fm_has_l1_penalty(const fm_problem *problem); /* some l1 is positive */
double fm_compute_penalty(const fm_problem *problem, const double *beta);
/* A copy of `problem` with only the columns j for which keep[j] is true. */
fm_problem fm_select_columns(fm_context *ctx, const fm_problem *problem, const bool *keep);
/*
 * Adds -step / mean_square times `gradient` to `beta`, and applies the penalty's proximal operator.
 */
void fm_apply_proximal_step(const fm_problem *problem, double step, const double *gradient,
                            double *beta);

/* The largest violation of the optimality (KKT) conditions. It is 0 only at the minimum. */
double fm_compute_kkt_violation(const fm_problem *problem, const double *beta,
                                const double *gradient);

/* A solver's stopping criteria and history. It may be reused for several problems in sequence. */
typedef struct fm_solver {
    size_t max_iter; /* for each problem */
    double tol;
    double learning_rate; /* 0 for an adaptive rate */
    double loss_scale;    /* converts the problem's loss to the reported loss */
    double *history;      /* initial capacity of 16, or NULL to record nothing */
    size_t n_iterations;
    double loss; /* at the end of the last run, without the penalty */
} fm_solver;

/* Counts an iteration that ended at `objective`. */
void fm_record_iteration(fm_context *ctx, fm_solver *solver, double objective);
/* Fails if `objective` has diverged from initial_objective under a fixed learning_rate. */
void fm_check_divergence(fm_context *ctx, const fm_solver *solver, double initial_objective,
                         double objective, size_t iteration);

/* The Hessian state of Newton's method. A later run on the same columns may start from it. */
typedef struct fm_hessian_state {
    double *matrix; /* the Cholesky factor, or with an L1 penalty the Hessian itself */
    bool is_valid;
    bool is_exact;                /* computed at the result, up to a final step within `tol` */
    bool needs_exact;             /* a run converges only with is_exact */
    double *separation_direction; /* if not NULL, a run detects a minimum at infinity */
    bool has_diverged;            /* it did, and separation_direction is the diverging step */
    /*
     * Optional: whether `beta`, with this `loss`, proves complete separation. If so, the run ends.
     */
    bool (*proves_separation)(fm_context *ctx, const fm_problem *problem, const double *beta,
                              double loss);
    bool is_separated; /* the last run ended by that proof */
} fm_hessian_state;

fm_hessian_state fm_hessian_state_new(fm_context *ctx, const fm_problem *problem);

/* Each solver updates `beta` in place, and returns whether it converged. */

/*
 * Newton's method with a line search. If Hessians are expensive it computes few or none, and
 * corrects the last one, or a diagonal estimate, by BFGS updates. An L1 penalty requires a finite
 * estimate_hessian_cost().
 */
bool fm_solve_newton(fm_context *ctx, const fm_problem *problem, fm_solver *solver,
                     fm_hessian_state *hessian_state, double *beta);
/* For an L1 penalty on many columns: fm_solve_newton() on a growing set of them. */
bool fm_solve_working_set(fm_context *ctx, const fm_problem *problem, fm_solver *solver,
                          double *beta);
/* Proximal gradient descent. */
bool fm_solve_gradient_descent(fm_context *ctx, const fm_problem *problem, fm_solver *solver,
                               double *beta);

/* Sets `step` to the d that minimizes d'H d / 2 + g'd + Σ l1 |β + d|. Zeros of β + d are exact. */
void fm_compute_lasso_step(fm_context *ctx, const fm_problem *problem, const double *hessian,
                           const double *gradient, const double *beta, double tol, double *step);

#endif
