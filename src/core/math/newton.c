/*
 * Newton's method combined with L-BFGS (Nocedal and Wright, Numerical Optimization, 7.2).
 *
 * The Hessian is recomputed once the gradients since the last one have cost about half as much as a
 * Hessian, unless convergence is expected sooner. A problem with few columns thus computes one at
 * every step, a problem with many computes none, and neither is much slower than the better of the
 * two methods.
 */
#include <math.h>
#include <string.h>

#include "core/math/cholesky.h"
#include "core/math/matrix.h"
#include "core/math/solver.h"

#define MAX_LBFGS_PAIRS 30
/* A large problem keeps fewer pairs, so that their steps have about this many elements in all. */
#define MAX_LBFGS_ELEMENTS 3000000
#define MIN_LBFGS_PAIRS 5
/* Keeps the Hessian positive definite where the loss is flat, without moving the minimum. */
#define DAMPING 1e-14
#define FLAT_DECREASE 1e-12
/* With nearly collinear columns, rounding can hide a decrease of the loss up to this size. */
#define ROUNDING_DECREASE 1e-9
/* Most fits converge above this mean loss, and so never run the separation test. */
#define SEPARATION_TEST_LOSS 0.1

typedef struct solver_point {
    double *beta;
    double *gradient; /* of the loss and the L2 penalty */
    double loss;
    double objective; /* the loss plus both penalties */
} solver_point;

typedef struct newton_state {
    fm_context *ctx;
    const fm_problem *problem;
    fm_hessian_state *hessian_state;
    size_t n;
    bool has_l1;
    solver_point current, trial;
    double *step;
    /* Ring buffers of the latest steps s and gradient changes y, and 1 / s'y of each pair. */
    double *past_steps, *gradient_changes;
    double inverse_dot[MAX_LBFGS_PAIRS];
    size_t n_pairs, max_pairs;
    double diagonal_scale;       /* s'y / y'D⁻¹y, for the diagonal Hessian estimate D */
    bool backtracked;            /* in the last line search */
    double separation_test_loss; /* the separation test runs below this loss */
} newton_state;

fm_hessian_state fm_hessian_state_new(fm_context *ctx, const fm_problem *problem)
{
    size_t n = fm_count_coefficients(problem);
    bool has_finite_cost = isfinite(problem->estimate_hessian_cost(problem));
    return (fm_hessian_state){.matrix = has_finite_cost ? FM_NEW_2D(ctx, double, n, n) : NULL};
}

static void evaluate_point(newton_state *state, solver_point *point, bool with_hessian)
{
    const fm_problem *problem = state->problem;
    point->loss = problem->evaluate(state->ctx, problem, point->beta, point->gradient,
                                    with_hessian ? state->hessian_state->matrix : NULL);
    point->objective = point->loss + fm_compute_penalty(problem, point->beta);
    for (size_t i = 0; i < state->n; i++)
        point->gradient[i] += problem->l2[i] * point->beta[i];
}

static void factor_hessian(newton_state *state)
{
    FM_ASSERT(state->hessian_state->matrix != NULL);

    size_t n = state->n;
    double *hessian = state->hessian_state->matrix;
    for (size_t i = 0; i < n; i++)
        hessian[i * n + i] +=
            state->problem->l2[i] + DAMPING * (state->problem->mean_square[i] + hessian[i * n + i]);
    if (!state->has_l1)
        fm_cholesky(state->ctx, n, hessian, n, DAMPING / 10);
    state->hessian_state->is_valid = state->hessian_state->is_exact = true;
    state->n_pairs = 0;
}

static double estimate_diagonal(const newton_state *state, size_t i)
{
    return state->problem->mean_square[i] + 4 * state->problem->l2[i];
}

static void compute_quasi_newton_step(newton_state *state)
{
    size_t n = state->n, oldest = state->n_pairs - FM_MIN(state->n_pairs, state->max_pairs);
    double *step = state->step, alphas[MAX_LBFGS_PAIRS];
    for (size_t i = 0; i < n; i++)
        step[i] = -state->current.gradient[i];
    for (size_t pair = state->n_pairs; pair-- > oldest;) {
        size_t index = pair % state->max_pairs;
        alphas[index] =
            state->inverse_dot[index] * fm_dot(state->ctx, n, state->past_steps + index * n, step);
        fm_axpy(state->ctx, n, -alphas[index], state->gradient_changes + index * n, step);
    }
    if (state->hessian_state->is_valid)
        fm_solve_cholesky(state->ctx, n, state->hessian_state->matrix, n, step);
    else
        for (size_t i = 0; i < n; i++)
            step[i] *= state->diagonal_scale / estimate_diagonal(state, i);
    for (size_t pair = oldest; pair < state->n_pairs; pair++) {
        size_t index = pair % state->max_pairs;
        double projection = state->inverse_dot[index] *
                            fm_dot(state->ctx, n, state->gradient_changes + index * n, step);
        fm_axpy(state->ctx, n, alphas[index] - projection, state->past_steps + index * n, step);
    }
}

/* The lasso step needs an explicit Hessian, so the BFGS update is applied to the matrix. */
static void update_hessian(newton_state *state, const double *past_step, const double *change,
                           double dot)
{
    size_t n = state->n;
    double *hessian = state->hessian_state->matrix, *hessian_times_step = state->step;
    for (size_t i = 0; i < n; i++)
        hessian_times_step[i] = fm_dot(state->ctx, n, hessian + i * n, past_step);
    double quadratic_form = fm_dot(state->ctx, n, hessian_times_step, past_step);
    if (!(dot > 1e-3 * quadratic_form && quadratic_form > 0))
        return;
    for (size_t i = 0; i < n; i++) {
        fm_axpy(state->ctx, n, change[i] / dot, change, hessian + i * n);
        fm_axpy(state->ctx, n, -hessian_times_step[i] / quadratic_form, hessian_times_step,
                hessian + i * n);
    }
}

static void add_bfgs_pair(newton_state *state)
{
    size_t n = state->n, index = state->n_pairs % state->max_pairs;
    if (!state->past_steps) {
        state->past_steps = FM_NEW(state->ctx, double, 2 * n * state->max_pairs);
        state->gradient_changes = state->past_steps + state->max_pairs * n;
    }
    double dot = 0, scaled_square = 0;
    for (size_t i = 0; i < n; i++) {
        double change = state->trial.gradient[i] - state->current.gradient[i];
        dot += change * (state->trial.beta[i] - state->current.beta[i]);
        scaled_square += change * change / estimate_diagonal(state, i);
    }
    state->hessian_state->is_exact = false;
    if (!(dot > 1e-200 && scaled_square > 1e-200))
        return;
    double *past_step = state->past_steps + index * n,
           *change = state->gradient_changes + index * n;
    for (size_t i = 0; i < n; i++) {
        past_step[i] = state->trial.beta[i] - state->current.beta[i];
        change[i] = state->trial.gradient[i] - state->current.gradient[i];
    }
    if (state->has_l1) {
        update_hessian(state, past_step, change, dot);
        return;
    }
    state->inverse_dot[index] = 1 / dot;
    state->diagonal_scale = dot / scaled_square;
    state->n_pairs++;
}

/* The largest contribution of one of `coefficients` to a typical score. Propagates NaN. */
static double compute_max_effect(const newton_state *state, const double *coefficients)
{
    double max_effect = 0;
    for (size_t i = 0; i < state->n; i++) {
        double mean_square = state->problem->mean_square[i];
        double effect = fabs(coefficients[i]) * (mean_square > 1 ? sqrt(mean_square) : 1);
        max_effect = effect > max_effect || isnan(effect) ? effect : max_effect;
    }
    return max_effect;
}

/* The decrease of the full step if the loss were linear: the squared Newton decrement. */
static double predict_decrease(const newton_state *state, const double *gradient)
{
    double decrease = 0;
    for (size_t i = 0; i < state->n; i++) {
        double beta = state->current.beta[i], step = state->step[i];
        double l1_change =
            beta * (beta + step) > 0 ? (beta > 0 ? step : -step) : fabs(beta + step) - fabs(beta);
        decrease -= gradient[i] * step + state->problem->l1[i] * l1_change;
    }
    return decrease;
}

/*
 * Backtracks by quadratic interpolation until Armijo's condition holds. If the change of the
 * objective is within rounding error, the directional derivative at the trial point decides
 * instead.
 */
static bool run_line_search(newton_state *state, double length, double decrease, bool with_hessian)
{
    double magnitude = 1 + compute_max_effect(state, state->current.beta),
           step_size = fmin(1, 10 * magnitude / length);
    double rounding_error =
        1e-14 * fabs(state->current.objective) + 1e-15 * magnitude * magnitude * (double)state->n;
    /* A Hessian at a rejected point is wasted, and rejections tend to be consecutive. */
    bool is_speculative = with_hessian && !state->backtracked;
    for (int attempt = 0; attempt < 40; attempt++) {
        for (size_t i = 0; i < state->n; i++)
            state->trial.beta[i] = state->current.beta[i] + step_size * state->step[i];
        evaluate_point(state, &state->trial, is_speculative && attempt == 0);
        double increase = state->trial.objective - state->current.objective;
        if (fabs(increase) <= rounding_error
                ? predict_decrease(state, state->trial.gradient) >= -0.5 * decrease - 1e-24
                : increase <= -1e-4 * step_size * decrease) {
            state->backtracked = attempt > 0;
            if (with_hessian && (attempt > 0 || !is_speculative))
                evaluate_point(state, &state->trial, true);
            return true;
        }
        step_size *=
            fmin(fmax(0.5 * step_size * decrease / (increase + step_size * decrease), 0.1), 0.5);
    }
    if (with_hessian)
        state->hessian_state->is_valid = state->hessian_state->is_exact = false;
    return false;
}

/* Statistics of the recent steps, for the stopping rule and the Hessian schedule. */
typedef struct step_statistics {
    double length, decrease;      /* of the current step */
    double squared_norm;          /* of that step, weighted by problem->mean_square */
    double contraction;           /* its length over the previous one's; 1 if unknown */
    double n_steps_since_hessian; /* since the Hessian was computed */
    double first_decrease;        /* `decrease` at that step */
    double min_decrease, min_objective;
    int n_flat_steps, n_stalled_steps;
} step_statistics;

/*
 * A long step with no decrease indicates a minimum at infinity. For an indicator column that is
 * rarely 1, such a step is short after scaling, and its decrease distinguishes it from rounding.
 * DAMPING alone adds DAMPING * squared_norm to the decrease, which exceeds the bound from `length`
 * if many coefficients diverge.
 */
static bool is_flat(const step_statistics *steps)
{
    double squares = fmax(10 * steps->length * steps->length, 2 * steps->squared_norm);
    double from_damping = fmin(DAMPING * squares, 1e-6);
    return steps->decrease < FLAT_DECREASE + from_damping &&
           steps->length > (steps->decrease > 1e-17 ? 2e-5 : 1e-2);
}

static void update_statistics(const newton_state *state, step_statistics *steps)
{
    const fm_hessian_state *hessian_state = state->hessian_state;
    double length = compute_max_effect(state, state->step),
           decrease = predict_decrease(state, state->current.gradient);
    steps->contraction =
        steps->length > 0
            ? fmin(fmax(length / steps->length, sqrt(fabs(decrease / steps->decrease))), 1)
            : 1;
    steps->length = length;
    steps->decrease = decrease;
    steps->squared_norm = 0;
    for (size_t i = 0; i < state->n; i++)
        steps->squared_norm += state->problem->mean_square[i] * state->step[i] * state->step[i];
    if (steps->n_steps_since_hessian == 0)
        steps->first_decrease = decrease;
    bool is_flat_step =
        hessian_state->separation_direction && hessian_state->is_exact && is_flat(steps);
    steps->n_flat_steps = is_flat_step ? steps->n_flat_steps + 1 : 0;
    bool is_stalled = decrease >= 0.9 * steps->min_decrease && decrease <= ROUNDING_DECREASE &&
                      state->current.objective >= steps->min_objective * (1 - 1e-13);
    steps->min_objective = fmin(steps->min_objective, state->current.objective);
    steps->n_stalled_steps = is_stalled ? steps->n_stalled_steps + 1 : 0;
    steps->min_decrease = fmin(steps->min_decrease, decrease);
}

/*
 * The final step is still applied, and with an accurate Hessian it leaves an error far below its
 * length.
 */
static bool has_converged(const newton_state *state, const step_statistics *steps, double tol)
{
    const fm_hessian_state *hessian_state = state->hessian_state;
    double error_fraction = hessian_state->is_exact   ? 0
                            : hessian_state->is_valid ? fmin(3 * steps->contraction, 1)
                                                      : 1;
    if (steps->length * fmax(error_fraction, fmin(0.01 + 100 * tol, 1)) <= tol)
        return true;
    /* With nearly collinear columns, rounding alone keeps the step long. */
    return steps->n_stalled_steps >= 10 ||
           (steps->decrease <= 1e-4 * tol * tol &&
            !(hessian_state->separation_direction && is_flat(steps)));
}

static bool needs_hessian(const newton_state *state, const step_statistics *steps, double cost,
                          double tol)
{
    const fm_hessian_state *hessian_state = state->hessian_state;
    if (hessian_state->separation_direction && is_flat(steps))
        return true;
    if (!hessian_state->is_valid)
        return steps->n_steps_since_hessian >= cost / 4;
    /* The final Hessian must not be computed too early, especially if it is expensive. */
    double next_length =
        steps->length * (hessian_state->is_exact ? steps->length : steps->contraction);
    if (next_length <= (cost > 4 ? 10 : 50) * tol)
        return hessian_state->needs_exact || (cost < 1 && !hessian_state->is_exact);
    /* Skip the Hessian if the remaining steps cost less at the current convergence rate. */
    double rate = steps->n_steps_since_hessian > 1 ? log(steps->first_decrease / steps->decrease) /
                                                         (2 * (steps->n_steps_since_hessian - 1))
                                                   : 0;
    return steps->n_steps_since_hessian >= cost / 2 &&
           !(rate * cost >= log(steps->length / (100 * tol)) && rate > 0);
}

/* The step is too short to need a pass over the rows: the gradient gives the change of the loss. */
static void apply_final_step(newton_state *state)
{
    solver_point *point = &state->current;
    for (size_t i = 0; i < state->n; i++) {
        point->loss +=
            (point->gradient[i] - state->problem->l2[i] * point->beta[i]) * state->step[i];
        point->beta[i] += state->step[i];
    }
}

/* Under separation the loss decreases geometrically, so one test per halving detects it early. */
static bool test_separation(newton_state *state)
{
    fm_hessian_state *hessian_state = state->hessian_state;
    if (!hessian_state->proves_separation || !(state->current.loss < state->separation_test_loss))
        return false;
    state->separation_test_loss = state->current.loss / 2;
    hessian_state->is_separated = hessian_state->proves_separation(
        state->ctx, state->problem, state->current.beta, state->current.loss);
    return hessian_state->is_separated;
}

static bool run_iterations(newton_state *state, fm_solver *solver)
{
    fm_hessian_state *hessian_state = state->hessian_state;
    double cost =
        hessian_state->matrix ? state->problem->estimate_hessian_cost(state->problem) : INFINITY;
    bool with_hessian = !hessian_state->is_valid && (cost <= 4 || state->has_l1);
    evaluate_point(state, &state->current, with_hessian);
    if (with_hessian)
        factor_hessian(state);

    step_statistics steps = {.min_decrease = INFINITY, .min_objective = INFINITY};
    for (size_t iteration = 0;; iteration++) {
        if (test_separation(state))
            return false;
        if (state->has_l1)
            fm_compute_lasso_step(state->ctx, state->problem, hessian_state->matrix,
                                  state->current.gradient, state->current.beta, solver->tol / 10,
                                  state->step);
        else
            compute_quasi_newton_step(state);
        update_statistics(state, &steps);
        if (!isfinite(steps.length + steps.decrease))
            return false;
        if (steps.n_flat_steps == 2) {
            memcpy(hessian_state->separation_direction, state->step, state->n * sizeof(double));
            hessian_state->has_diverged = true;
            return false;
        }
        bool converged = has_converged(state, &steps, solver->tol);
        if (converged && (hessian_state->is_exact || !hessian_state->needs_exact)) {
            if (steps.length <= 100 * solver->tol)
                apply_final_step(state);
            if (solver->n_iterations == 0)
                fm_record_iteration(state->ctx, solver, state->current.objective);
            return true;
        }
        if (iteration == solver->max_iter)
            return false;

        steps.n_steps_since_hessian++;
        with_hessian = converged || needs_hessian(state, &steps, cost, solver->tol);
        if (!run_line_search(state, steps.length, steps.decrease, with_hessian))
            return steps.decrease <= ROUNDING_DECREASE * fmax(1, state->current.objective);
        if (with_hessian) {
            factor_hessian(state);
            steps.n_steps_since_hessian = 0;
        } else {
            add_bfgs_pair(state);
        }
        solver_point previous = state->current;
        state->current = state->trial;
        state->trial = previous;
        fm_record_iteration(state->ctx, solver, state->current.objective);
    }
}

bool fm_solve_newton(fm_context *ctx, const fm_problem *problem, fm_solver *solver,
                     fm_hessian_state *hessian_state, double *beta)
{
    FM_ASSERT(hessian_state->matrix != NULL || !hessian_state->is_valid);
    FM_ASSERT(hessian_state->matrix != NULL || !fm_has_l1_penalty(problem));

    size_t n = fm_count_coefficients(problem);
    fm_mark mark = fm_get_mark(ctx);
    double *buffer = FM_NEW(ctx, double, 5 * n);
    newton_state state = {
        .ctx = ctx,
        .problem = problem,
        .hessian_state = hessian_state,
        .n = n,
        .has_l1 = fm_has_l1_penalty(problem),
        .current = {.beta = buffer, .gradient = buffer + n},
        .trial = {.beta = buffer + 2 * n, .gradient = buffer + 3 * n},
        .step = buffer + 4 * n,
        .max_pairs =
            FM_MIN(FM_MAX(MAX_LBFGS_ELEMENTS / FM_MAX(n, 1), MIN_LBFGS_PAIRS), MAX_LBFGS_PAIRS),
        .diagonal_scale = 1,
        .separation_test_loss = SEPARATION_TEST_LOSS};
    memcpy(state.current.beta, beta, n * sizeof *beta);
    hessian_state->is_exact = hessian_state->has_diverged = hessian_state->is_separated = false;
    bool converged = run_iterations(&state, solver);
    memcpy(beta, state.current.beta, n * sizeof *beta);
    solver->loss = state.current.loss;
    fm_release_to_mark(ctx, mark);
    return converged;
}
