/* Functions that all solvers use, and proximal gradient descent. */
#include "core/math/solver.h"

#include <math.h>
#include <string.h>

#include "core/base/text.h"

bool fm_has_l1_penalty(const fm_problem *problem)
{
    for (size_t i = 0; i < fm_count_coefficients(problem); i++)
        if (problem->l1[i] > 0)
            return true;
    return false;
}

double fm_compute_penalty(const fm_problem *problem, const double *beta)
{
    double penalty = 0;
    for (size_t i = 0; i < fm_count_coefficients(problem); i++)
        penalty += problem->l1[i] * fabs(beta[i]) + 0.5 * problem->l2[i] * beta[i] * beta[i];
    return penalty;
}

fm_problem fm_select_columns(fm_context *ctx, const fm_problem *problem, const bool *keep)
{
    size_t n = fm_count_coefficients(problem), n_scores = problem->n_scores;
    fm_problem subproblem = *problem;
    subproblem.n_columns = 0;
    subproblem.columns = FM_NEW(ctx, int32_t, problem->n_columns);
    subproblem.l1 = FM_NEW(ctx, double, 3 * n);
    subproblem.l2 = subproblem.l1 + n;
    subproblem.mean_square = subproblem.l2 + n;
    for (size_t j = 0; j < problem->n_columns; j++) {
        if (!keep[j])
            continue;
        size_t from = j * n_scores, to = subproblem.n_columns * n_scores;
        memcpy(subproblem.l1 + to, problem->l1 + from, n_scores * sizeof(double));
        memcpy(subproblem.l2 + to, problem->l2 + from, n_scores * sizeof(double));
        memcpy(subproblem.mean_square + to, problem->mean_square + from, n_scores * sizeof(double));
        subproblem.columns[subproblem.n_columns++] = problem->columns[j];
    }
    return subproblem;
}

void fm_apply_proximal_step(const fm_problem *problem, double step, const double *gradient,
                            double *beta)
{
    for (size_t i = 0; i < fm_count_coefficients(problem); i++) {
        double unpenalized = problem->mean_square[i] * beta[i] - step * gradient[i];
        double shrunk = fabs(unpenalized) - step * problem->l1[i];
        beta[i] = shrunk <= 0 ? 0
                              : copysign(shrunk, unpenalized) /
                                    (problem->mean_square[i] + step * problem->l2[i]);
    }
}

void fm_record_iteration(fm_context *ctx, fm_solver *solver, double objective)
{
    size_t count = solver->n_iterations++;
    if (!solver->history)
        return;
    if ((count & (count - 1)) == 0 && count >= 16)
        solver->history = fm_realloc(ctx, solver->history, 2 * count, sizeof(double));
    solver->history[count] = objective * solver->loss_scale;
    fm_report_progress(ctx, "fitting", NAN, solver->history[count]);
}

/*
 * Early stochastic steps may overshoot, so only an objective that stays high counts as divergence.
 */
void fm_check_divergence(fm_context *ctx, const fm_solver *solver, double initial_objective,
                         double objective, size_t iteration)
{
    bool is_past_warmup = iteration >= 10 || iteration == solver->max_iter;
    if (objective <= (is_past_warmup ? 1.01 : 1e6) * initial_objective + 1e-12)
        return;
    fm_fail(ctx, FM_DATA_EXCEPTION,
            "Lower \"learning_rate\", or leave it out to have it chosen from the data.",
            "gradient descent diverged with learning_rate %g: the loss rose from %g to %g",
            solver->learning_rate, initial_objective * solver->loss_scale,
            isnan(objective) ? INFINITY : objective * solver->loss_scale);
}

double fm_compute_kkt_violation(const fm_problem *problem, const double *beta,
                                const double *gradient)
{
    double max_violation = 0;
    for (size_t i = 0; i < fm_count_coefficients(problem); i++) {
        double smooth_gradient = gradient[i] + problem->l2[i] * beta[i];
        double violation = beta[i] == 0 ? fabs(smooth_gradient) - problem->l1[i]
                                        : fabs(smooth_gradient + copysign(problem->l1[i], beta[i]));
        max_violation =
            fmax(max_violation, violation / sqrt(problem->mean_square[i] + problem->l2[i]));
    }
    return max_violation;
}

/* The Barzilai-Borwein step size: the inverse of the second derivative from `from` to `to`. */
static double estimate_step_size(const fm_problem *problem, const double *from, const double *to,
                                 const double *gradient, const double *next_gradient)
{
    double step_dot_change = 0, scaled_square = 0;
    for (size_t i = 0; i < fm_count_coefficients(problem); i++) {
        double change = next_gradient[i] - gradient[i];
        step_dot_change += change * (to[i] - from[i]);
        scaled_square += change * change / problem->mean_square[i];
    }
    return step_dot_change > 0 ? step_dot_change / scaled_square : INFINITY;
}

/*
 * With a fixed learning_rate, these are plain proximal steps. Otherwise they use Nesterov's
 * momentum and an adaptive rate. A step that increases the objective is rejected, which resets the
 * momentum and lowers the rate.
 */
bool fm_solve_gradient_descent(fm_context *ctx, const fm_problem *problem, fm_solver *solver,
                               double *beta)
{
    size_t n = fm_count_coefficients(problem), bytes = n * sizeof *beta;
    fm_mark mark = fm_get_mark(ctx);
    double *gradient = FM_ZEROS(ctx, double, 4 * n);
    double *trial = gradient + n, *trial_gradient = trial + n,
           *previous_proximal = trial_gradient + n;
    solver->loss = problem->evaluate(ctx, problem, beta, gradient, NULL);
    double initial_objective = solver->loss + fm_compute_penalty(problem, beta),
           objective = initial_objective;
    bool has_fixed_rate = solver->learning_rate > 0, converged;
    double rate = has_fixed_rate ? solver->learning_rate : 1, n_accepted = 0;
    size_t iteration = 0;
    while (!(converged = fm_compute_kkt_violation(problem, beta, gradient) <= solver->tol) &&
           iteration < solver->max_iter && rate > 1e-30) {
        memcpy(trial, beta, bytes);
        fm_apply_proximal_step(problem, rate, gradient, trial);
        for (size_t i = 0; i < n; i++) {
            double proximal = trial[i];
            if (proximal != 0)
                trial[i] += n_accepted / (n_accepted + 3) * (proximal - previous_proximal[i]);
            previous_proximal[i] = proximal;
        }
        double loss = problem->evaluate(ctx, problem, trial, trial_gradient, NULL);
        double trial_objective = loss + fm_compute_penalty(problem, trial);
        if (has_fixed_rate) {
            fm_check_divergence(ctx, solver, initial_objective, trial_objective, iteration + 1);
        } else if (trial_objective <= objective + 1e-15 * fabs(objective)) {
            rate = fmin(rate * (n_accepted > 0 ? 1.05 : 2),
                        estimate_step_size(problem, beta, trial, gradient, trial_gradient));
            n_accepted++;
        } else {
            rate /= n_accepted > 0 ? 1.5 : 2;
            n_accepted = 0;
            continue;
        }
        memcpy(beta, trial, bytes);
        memcpy(gradient, trial_gradient, bytes);
        solver->loss = loss;
        objective = trial_objective;
        iteration++;
        fm_record_iteration(ctx, solver, objective);
    }
    fm_release_to_mark(ctx, mark);
    return converged;
}
