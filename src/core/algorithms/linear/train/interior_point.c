/*
 * Mehrotra's predictor-corrector method, as in the Frisch-Newton algorithm of Portnoy and Koenker
 * (1997), extended to an L2 penalty.
 *
 * The loss is a sum of terms with one breakpoint each: weight times the maximum of a r over the
 * dual variable a in [lower_bound, upper bound], where r is linear in β. A row has one breakpoint,
 * or two if epsilon > 0, and an L1 penalty has one at each coefficient's zero.
 *
 * At the minimum, r = positive_part - negative_part with both parts non-negative, the
 * complementarity products lower_slack * negative_part and upper_slack * positive_part are 0, and
 * the gradient with the dual variables as slopes is 0. The method keeps the products positive and
 * near-equal while it drives them to 0.
 */
#include "core/algorithms/linear/train/interior_point.h"

#include <math.h>
#include <string.h>

#include "core/math/cholesky.h"
#include "core/math/matrix.h"

#define MAX_ITERATIONS 200

typedef struct breakpoint {
    double weight, lower_bound, target;
    double lower_slack, upper_slack; /* the distances of a from its bounds */
    double negative_part, positive_part;
    double dual_step, negative_step, positive_step;
} breakpoint;

typedef struct interior_state {
    fm_context *ctx;
    fm_problem problem;
    fm_objective objective;
    const double *linear_term;
    size_t n_columns, n_rows;
    /* The variables are the rows' scores, then the coefficients. Breakpoint i is on variable[i]. */
    breakpoint *breakpoints;
    uint32_t *variable;
    size_t n_breakpoints;
    double *value, *value_step; /* per variable */
    double *gradients, *hessians;
    double *cholesky_factor;
} interior_state;

static void add_breakpoint(interior_state *state, size_t variable, double weight, double target,
                           double lower_bound, double upper_bound)
{
    FM_ASSERT(variable < state->n_rows + state->n_columns);

    /* 0 satisfies the gradient condition, so use it if it is inside the bounds. */
    double dual = lower_bound < 0 && upper_bound > 0 && !state->linear_term
                      ? 0
                      : (lower_bound + upper_bound) / 2;
    state->variable[state->n_breakpoints] = (uint32_t)variable;
    state->breakpoints[state->n_breakpoints++] = (breakpoint){
        weight, lower_bound, target, dual - lower_bound, upper_bound - dual, .negative_part = 0};
}

static void add_row_breakpoints(interior_state *state, size_t row, double y, double weight)
{
    const fm_loss *loss = &state->objective.loss;
    double target = (y - loss->center) / loss->scale;
    if (loss->type == FM_LOSS_MARGIN && y == loss->positive_class) {
        add_breakpoint(state, row, weight, 1, -loss->max_gradient, 0);
    } else if (loss->type == FM_LOSS_MARGIN) {
        add_breakpoint(state, row, weight, -1, 0, loss->max_gradient);
    } else if (loss->epsilon > 0) {
        add_breakpoint(state, row, weight, target - loss->epsilon, loss->min_gradient, 0);
        add_breakpoint(state, row, weight, target + loss->epsilon, 0, loss->max_gradient);
    } else {
        add_breakpoint(state, row, weight, target, loss->min_gradient, loss->max_gradient);
    }
}

static double get_residual(const interior_state *state, size_t i)
{
    return state->value[state->variable[i]] - state->breakpoints[i].target;
}

static void init_state(interior_state *state, double total_weight, const double *beta)
{
    fm_context *ctx = state->ctx;
    size_t n_variables = state->n_rows + state->n_columns;
    size_t max_breakpoints = n_variables + (state->objective.loss.epsilon > 0 ? state->n_rows : 0);
    state->breakpoints = FM_NEW(ctx, breakpoint, max_breakpoints);
    state->variable = FM_NEW(ctx, uint32_t, max_breakpoints);
    state->value = FM_NEW(ctx, double, 4 * n_variables + state->n_columns * state->n_columns);
    state->value_step = state->value + n_variables;
    state->gradients = state->value_step + n_variables;
    state->hessians = state->gradients + n_variables;
    state->cholesky_factor = state->hessians + n_variables;
    fm_compute_dataset_scores(ctx, &state->problem, beta, state->value);
    memcpy(state->value + state->n_rows, beta, state->n_columns * sizeof *beta);

    const double *y = fm_dataset_copy_targets(ctx, state->objective.data);
    const double *w = fm_dataset_copy_weights(ctx, state->objective.data);
    for (size_t row = 0; row < state->n_rows; row++) {
        fm_check_interrupts_at_row(ctx, row);
        add_row_breakpoints(state, row, y[row], (w ? w[row] : 1) / total_weight);
    }
    double mean_residual = 0, weight = 0;
    for (size_t i = 0; i < state->n_breakpoints; i++) {
        fm_check_interrupts_at_row(ctx, i);
        mean_residual += state->breakpoints[i].weight * fabs(get_residual(state, i));
        weight += state->breakpoints[i].weight;
    }
    FM_ASSERT(state->n_breakpoints >= state->n_rows);
    mean_residual = mean_residual > 0 ? mean_residual / weight : 1;
    for (size_t j = 0; j < state->n_columns; j++)
        if (state->problem.l1[j] > 0)
            add_breakpoint(state, state->n_rows + j, state->problem.l1[j], 0, -1, 1);
    for (size_t i = 0; i < state->n_breakpoints; i++) {
        fm_check_interrupts_at_row(ctx, i);
        state->breakpoints[i].negative_part = mean_residual + fmax(-get_residual(state, i), 0);
        state->breakpoints[i].positive_part = mean_residual + fmax(get_residual(state, i), 0);
    }
}

/* `mu` is the target of the products. A corrector also cancels the predictor's error. */
typedef struct step_target {
    double mu;
    bool is_corrector;
} step_target;

/* With the other unknowns eliminated, the step of a is hessian * (the step of r + offset). */
typedef struct elimination {
    double hessian, offset;
    double lower_target, upper_target; /* the target products, divided by the slacks */
    double lower_ratio, upper_ratio;
} elimination;

static elimination eliminate_unknowns(const breakpoint *point, double r, step_target target)
{
    double inverse_lower_slack = 1 / point->lower_slack,
           inverse_upper_slack = 1 / point->upper_slack;
    double error = target.is_corrector ? point->dual_step : 0;
    elimination terms = {
        .lower_target = (target.mu - error * point->negative_step) * inverse_lower_slack,
        .upper_target = (target.mu + error * point->positive_step) * inverse_upper_slack,
        .lower_ratio = point->negative_part * inverse_lower_slack,
        .upper_ratio = point->positive_part * inverse_upper_slack};
    terms.hessian = 1 / (terms.lower_ratio + terms.upper_ratio);
    terms.offset = r + terms.lower_target - terms.upper_target;
    return terms;
}

/*
 * Solves for the step of β. The predictor factors the matrix, and the corrector reuses the factor.
 */
static void solve_newton_system(interior_state *state, step_target target)
{
    size_t n = state->n_columns, n_rows = state->n_rows;
    fm_copy_or_zero(state->ctx, state->gradients, NULL, 2 * (n_rows + n) * sizeof(double));
    for (size_t i = 0; i < state->n_breakpoints; i++) {
        fm_check_interrupts_at_row(state->ctx, i);
        const breakpoint *point = &state->breakpoints[i];
        elimination terms = eliminate_unknowns(point, get_residual(state, i), target);
        state->gradients[state->variable[i]] +=
            point->weight *
            (point->lower_bound + point->lower_slack + terms.hessian * terms.offset);
        state->hessians[state->variable[i]] += point->weight * terms.hessian;
    }
    const double *beta = state->value + n_rows;
    double *step = state->value_step + n_rows;
    fm_evaluate_objective(state->ctx, &state->problem, beta, step,
                          target.is_corrector ? NULL : state->cholesky_factor);
    for (size_t j = 0; j < n; j++) {
        step[j] = -(step[j] + state->gradients[n_rows + j] + state->problem.l2[j] * beta[j] +
                    (state->linear_term ? state->linear_term[j] : 0));
        if (!target.is_corrector)
            state->cholesky_factor[j * n + j] += state->problem.l2[j] + state->hessians[n_rows + j];
    }
    if (!target.is_corrector)
        fm_cholesky(state->ctx, n, state->cholesky_factor, n, 1e-15);
    fm_solve_cholesky(state->ctx, n, state->cholesky_factor, n, step);
    fm_compute_dataset_scores(state->ctx, &state->problem, step, state->value_step);
}

/* After a step of size t, the duality gap is gap + t (linear + t quadratic). */
typedef struct step_summary {
    double max_step_size; /* where the first slack or part reaches 0 */
    double gap, linear, quadratic;
} step_summary;

static step_summary compute_breakpoint_steps(interior_state *state, step_target target)
{
    step_summary summary = {0};
    double max_relative_decrease = 1e-3; /* the largest relative decrease in a full step */
    for (size_t i = 0; i < state->n_breakpoints; i++) {
        fm_check_interrupts_at_row(state->ctx, i);
        breakpoint *point = &state->breakpoints[i];
        elimination terms = eliminate_unknowns(point, get_residual(state, i), target);
        double step = point->dual_step =
            terms.hessian * (state->value_step[state->variable[i]] + terms.offset);
        point->negative_step = terms.lower_target - point->negative_part - terms.lower_ratio * step;
        point->positive_step = terms.upper_target - point->positive_part + terms.upper_ratio * step;
        const double decreases[] = {-step, step, -point->negative_step, -point->positive_step};
        const double parts[] = {point->lower_slack, point->upper_slack, point->negative_part,
                                point->positive_part};
        for (size_t part = 0; part < FM_LENGTH(parts); part++)
            if (decreases[part] > max_relative_decrease * parts[part])
                max_relative_decrease = decreases[part] / parts[part];
        summary.gap += point->weight * (point->lower_slack * point->negative_part +
                                        point->upper_slack * point->positive_part);
        summary.linear += point->weight * (step * (point->negative_part - point->positive_part) +
                                           point->lower_slack * point->negative_step +
                                           point->upper_slack * point->positive_step);
        summary.quadratic += point->weight * step * (point->negative_step - point->positive_step);
    }
    summary.max_step_size = 1 / max_relative_decrease;
    return summary;
}

static double predict_gap(step_summary summary, double step_size)
{
    return summary.gap + step_size * (summary.linear + step_size * summary.quadratic);
}

/* Returns the objective at the new point, without linear_term. */
static double apply_step(interior_state *state, double step_size)
{
    fm_axpy(state->ctx, state->n_rows + state->n_columns, step_size, state->value_step,
            state->value);
    double objective = 0;
    for (size_t i = 0; i < state->n_breakpoints; i++) {
        fm_check_interrupts_at_row(state->ctx, i);
        breakpoint *point = &state->breakpoints[i];
        double r = get_residual(state, i);
        objective += point->weight * r *
                     (r > 0 ? point->lower_bound + point->lower_slack + point->upper_slack
                            : point->lower_bound);
        point->lower_slack += step_size * point->dual_step;
        point->upper_slack -= step_size * point->dual_step;
        point->negative_part += step_size * point->negative_step;
        point->positive_part += step_size * point->positive_step;
    }
    for (size_t j = 0; j < state->n_columns; j++)
        objective += 0.5 * state->problem.l2[j] * pow(state->value[state->n_rows + j], 2);
    return objective;
}

static bool run_iterations(interior_state *state, fm_solver *solver)
{
    double weight = 0, infeasibility = 1;
    for (size_t i = 0; i < state->n_breakpoints; i++)
        weight += 2 * state->breakpoints[i].weight;
    bool is_within_tol = false;
    for (size_t iteration = 0; iteration < FM_MIN(solver->max_iter, MAX_ITERATIONS); iteration++) {
        step_target target = {0, false};
        solve_newton_system(state, target);
        step_summary summary = compute_breakpoint_steps(state, target);
        double gap_ratio = predict_gap(summary, fmin(summary.max_step_size, 1)) / summary.gap;
        target = (step_target){fmin(pow(fmax(gap_ratio, 1e-4), 3), 1) * summary.gap / weight, true};
        solve_newton_system(state, target);
        summary = compute_breakpoint_steps(state, target);
        double step_size = fmin((gap_ratio < 0.01 ? 0.9999 : 0.99) * summary.max_step_size, 1);
        if (!isfinite(predict_gap(summary, step_size)) || (is_within_tol && step_size < 1e-3))
            break;
        double objective = apply_step(state, step_size);
        fm_record_iteration(state->ctx, solver, objective);
        infeasibility *= 1 - step_size;
        double remaining_error =
            fmax(predict_gap(summary, step_size) / (fmin(objective, 1) + 1e-6), infeasibility);
        if (remaining_error <= 1e-4 * solver->tol)
            return true;
        is_within_tol = remaining_error <= solver->tol; /* rounding may prevent further progress */
    }
    return is_within_tol;
}

bool fm_solve_interior_point(fm_context *ctx, const fm_problem *problem, double total_weight,
                             const double *linear_term, fm_solver *solver, double *beta)
{
    FM_ASSERT(problem->n_scores == 1);

    fm_mark mark = fm_get_mark(ctx);
    interior_state state = {.ctx = ctx,
                            .problem = *problem,
                            .objective = *(const fm_objective *)problem->objective,
                            .linear_term = linear_term,
                            .n_columns = problem->n_columns};
    state.problem.objective = &state.objective;
    state.n_rows = state.objective.data->n_rows;
    init_state(&state, total_weight, beta);
    state.objective.gradients = state.gradients;
    state.objective.hessians = state.hessians;
    bool converged = run_iterations(&state, solver);

    memcpy(beta, state.value + state.n_rows, state.n_columns * sizeof *beta);
    /* If the dual variable of an L1 breakpoint is strictly inside, the coefficient is zero. */
    for (size_t i = state.n_breakpoints;
         converged && i-- > 0 && state.variable[i] >= state.n_rows;) {
        double *coefficient = &beta[state.variable[i] - state.n_rows];
        if (fabs(*coefficient) <
            1e-5 * fmin(state.breakpoints[i].lower_slack, state.breakpoints[i].upper_slack))
            *coefficient = 0;
    }
    fm_release_to_mark(ctx, mark);
    return converged;
}
