/*
 * Solvers for an L1 penalty. Coordinate descent (Friedman, Hastie and Tibshirani 2010) identifies
 * the zero coefficients, but converges slowly on correlated columns. Once the signs are stable, a
 * linear solve on the active set computes the other coefficients.
 */
#include <math.h>
#include <string.h>

#include "core/base/sort.h"
#include "core/math/cholesky.h"
#include "core/math/matrix.h"
#include "core/math/solver.h"

#define MAX_SWEEPS 2000
/* A duplicate of an active column has a gradient of exactly l1. Rounding must not activate it. */
#define ACTIVATION_MARGIN (1 + 1e-9)

typedef struct lasso_state {
    fm_context *ctx;
    size_t n;
    const double *hessian, *l1;
    double *beta;
    double *gradient;       /* of the quadratic model, at `beta` */
    double max_coefficient; /* in magnitude; scales the rounding error of `gradient` */
} lasso_state;

static void set_coefficient(lasso_state *state, size_t i, double value)
{
    fm_axpy(state->ctx, state->n, value - state->beta[i], state->hessian + i * state->n,
            state->gradient);
    state->beta[i] = value;
}

/*
 * One sweep of coordinate descent. Returns the largest change of a coefficient. Sets n_switched to
 * the number of coefficients that entered or left the active set.
 */
static double run_coordinate_sweep(lasso_state *state, size_t *n_active, size_t *n_switched)
{
    double max_change = 0;
    *n_active = *n_switched = 0;
    for (size_t i = 0; i < state->n; i++) {
        double old_value = state->beta[i], diagonal = state->hessian[i * state->n + i];
        if (old_value == 0 && fabs(state->gradient[i]) <= state->l1[i] * ACTIVATION_MARGIN)
            continue;
        double numerator = diagonal * old_value - state->gradient[i];
        double new_value = fabs(numerator) > state->l1[i]
                               ? (numerator - copysign(state->l1[i], numerator)) / diagonal
                               : 0;
        set_coefficient(state, i, new_value);
        max_change = fmax(max_change, fabs(new_value - old_value) - 1e-13 * state->max_coefficient);
        state->max_coefficient = fmax(state->max_coefficient, fabs(new_value));
        *n_active += new_value != 0;
        *n_switched += (new_value == 0) != (old_value == 0);
    }
    return max_change;
}

/*
 * Steps towards the minimum for the current signs, stopping where a coefficient reaches zero.
 * Returns whether it took the full step.
 */
static bool solve_active_set(lasso_state *state)
{
    fm_mark mark = fm_get_mark(state->ctx);
    size_t *active = FM_NEW(state->ctx, size_t, state->n), n_active = 0;
    for (size_t i = 0; i < state->n; i++)
        if (state->beta[i] != 0 || state->l1[i] == 0)
            active[n_active++] = i;
    double *step = FM_NEW(state->ctx, double, n_active + n_active * n_active),
           *factor = step + n_active;
    for (size_t a = 0; a < n_active; a++) {
        size_t i = active[a];
        step[a] = -state->gradient[i] - copysign(state->l1[i], state->beta[i]);
        for (size_t b = a; b < n_active; b++)
            factor[a * n_active + b] = state->hessian[i * state->n + active[b]];
        /* In a singular direction the step is then long, and stops at a zero crossing. */
        factor[a * n_active + a] *= 1 + 1e-10;
    }
    fm_cholesky(state->ctx, n_active, factor, n_active, 1e-14);
    fm_solve_cholesky(state->ctx, n_active, factor, n_active, step);

    double step_size = 1;
    size_t blocking = n_active;
    for (size_t a = 0; a < n_active; a++) {
        double zero_crossing = -state->beta[active[a]] / step[a];
        if (state->l1[active[a]] > 0 && zero_crossing > 0 && zero_crossing < step_size) {
            step_size = zero_crossing;
            blocking = a;
        }
    }
    for (size_t a = 0; a < n_active; a++)
        set_coefficient(state, active[a],
                        a == blocking ? 0 : state->beta[active[a]] + step_size * step[a]);
    fm_release_to_mark(state->ctx, mark);
    return blocking == n_active;
}

void fm_compute_lasso_step(fm_context *ctx, const fm_problem *problem, const double *hessian,
                           const double *gradient, const double *beta, double tol, double *step)
{
    FM_ASSERT(hessian != NULL && step != beta);

    size_t n = fm_count_coefficients(problem);
    lasso_state state = {
        ctx, n, hessian, problem->l1, step, fm_memdup(ctx, gradient, n, sizeof(double)), 0};
    memcpy(state.beta, beta, n * sizeof *beta);
    size_t sweeps_since_solve = 0;
    bool solved = false;
    for (int round = 0; round < MAX_SWEEPS; round++) {
        fm_check_interrupts(ctx);
        size_t n_active, n_switched;
        bool is_stationary = run_coordinate_sweep(&state, &n_active, &n_switched) <= tol;
        if (is_stationary && solved && n_switched == 0)
            break;
        /* A solve costs about as much as n_active / 20 sweeps. */
        size_t solve_interval = n_active / 20 + (n_switched > 0 ? 10 : 1);
        solved = false;
        if (++sweeps_since_solve >= solve_interval || is_stationary) {
            for (int n_crossings = 0; n_crossings < 4 + round / 4 && !solved; n_crossings++)
                solved = solve_active_set(&state);
            sweeps_since_solve = 0;
        }
    }
    fm_axpy(ctx, n, -1, beta, step);
    fm_free(ctx, state.gradient);
}

/*
 * Sets `keep` for the active columns, and for up to as many again (at least 50) whose gradients
 * most exceed l1. Returns the number of the latter.
 */
static size_t select_working_set(fm_context *ctx, const fm_problem *problem, const double *beta,
                                 const double *gradient, bool *keep)
{
    double *slack = FM_NEW(ctx, double, problem->n_columns);
    size_t n_kept = 0, n_added = 0;
    for (size_t j = 0; j < problem->n_columns; j++) {
        keep[j] = false;
        slack[j] = INFINITY;
        for (size_t i = j * problem->n_scores; i < (j + 1) * problem->n_scores; i++) {
            keep[j] |= beta[i] != 0 || problem->l1[i] == 0;
            double violation_margin = problem->l1[i] * (1 + 1e-7) - fabs(gradient[i]);
            slack[j] = fmin(slack[j], violation_margin / sqrt(problem->mean_square[i]));
        }
        n_kept += keep[j];
    }
    const uint32_t *order = fm_argsort(ctx, slack, problem->n_columns);
    for (size_t position = 0; position < problem->n_columns && n_added < FM_MAX(n_kept, 50);
         position++) {
        if (slack[order[position]] < 0 && !keep[order[position]]) {
            keep[order[position]] = true;
            n_added++;
        }
    }
    return n_added;
}

static bool solve_subproblem(fm_context *ctx, const fm_problem *problem, const bool *keep,
                             fm_solver *solver, double *beta)
{
    size_t n_scores = problem->n_scores, bytes = n_scores * sizeof *beta;
    fm_problem subproblem = fm_select_columns(ctx, problem, keep);
    double *kept_beta = FM_NEW(ctx, double, fm_count_coefficients(&subproblem));
    for (size_t j = 0, position = 0; j < problem->n_columns; j++)
        if (keep[j])
            memcpy(kept_beta + n_scores * position++, beta + n_scores * j, bytes);
    fm_hessian_state hessian_state = fm_hessian_state_new(ctx, &subproblem);
    bool converged = hessian_state.matrix
                         ? fm_solve_newton(ctx, &subproblem, solver, &hessian_state, kept_beta)
                         : fm_solve_gradient_descent(ctx, &subproblem, solver, kept_beta);
    for (size_t j = 0, position = 0; j < problem->n_columns; j++)
        if (keep[j])
            memcpy(beta + n_scores * j, kept_beta + n_scores * position++, bytes);
    return converged;
}

/*
 * While many columns are still being added to the working set, a larger `tol` suffices to identify
 * the next ones.
 */
bool fm_solve_working_set(fm_context *ctx, const fm_problem *problem, fm_solver *solver,
                          double *beta)
{
    size_t max_iter = solver->max_iter, last_iteration = solver->n_iterations + max_iter;
    double tol = solver->tol;
    bool solved = false, converged = false;
    for (size_t round = 0; !converged && round <= max_iter; round++) {
        fm_mark mark = fm_get_mark(ctx);
        double *gradient = FM_NEW(ctx, double, fm_count_coefficients(problem));
        bool *keep = FM_NEW(ctx, bool, problem->n_columns);
        problem->evaluate(ctx, problem, beta, gradient, NULL);
        size_t n_added = select_working_set(ctx, problem, beta, gradient, keep);
        converged = solved && n_added == 0;
        if (!converged && solver->n_iterations < last_iteration) {
            solver->max_iter = last_iteration - solver->n_iterations;
            solver->tol = n_added > 3 ? fmax(tol, 1e-3) : tol;
            solved = solve_subproblem(ctx, problem, keep, solver, beta) && solver->tol == tol;
        } else {
            round = max_iter;
        }
        fm_release_to_mark(ctx, mark);
    }
    solver->max_iter = max_iter;
    solver->tol = tol;
    return converged;
}
