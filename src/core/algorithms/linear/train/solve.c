/* Selects the solver for a smooth loss, and warm-starts it from a sample or a cached solution. */
#include <math.h>
#include <string.h>

#include "core/algorithms/linear/train/fit.h"

#define WORKING_SET_THRESHOLD 200 /* coefficients */
#define DEFAULT_BATCH_SIZE 32

/*
 * The stride is odd, so that the sampled rows are balanced across threads, which are assigned
 * blocks round-robin.
 */
size_t fm_linear_choose_sample_stride(const fm_linear_fit *linear_fit, size_t max_stride)
{
    const fm_dataset *data = linear_fit->objective.data;
    if (linear_fit->moments || data->remote || !fm_dataset_is_in_memory(data))
        return 1;
    size_t min_rows = FM_MAX(3000, 20 * fm_count_coefficients(&linear_fit->problem));
    size_t sample_stride = FM_MIN(max_stride, data->n_rows / min_rows);
    return sample_stride < 3 ? 1 : (sample_stride - 1) | 1;
}

double fm_linear_evaluate_loss(const fm_linear_fit *linear_fit, fm_loss loss, size_t sample_stride,
                               const double *beta, double *hessian)
{
    fm_objective objective = linear_fit->objective;
    objective.loss = loss;
    objective.sample_stride = sample_stride;
    fm_problem problem = linear_fit->problem;
    problem.objective = &objective;
    problem.n_scores = 1;
    double *gradient = FM_NEW(linear_fit->ctx, double, problem.n_columns);
    double value = fm_evaluate_objective(linear_fit->ctx, &problem, beta, gradient, hessian);
    fm_free(linear_fit->ctx, gradient);
    return value;
}

static bool needs_working_set(const fm_problem *problem)
{
    return fm_has_l1_penalty(problem) && fm_count_coefficients(problem) > WORKING_SET_THRESHOLD;
}

static bool minimize_problem(fm_linear_fit *linear_fit, const fm_problem *problem,
                             fm_solver *solver, fm_hessian_state *hessian_state)
{
    if (needs_working_set(problem))
        return fm_solve_working_set(linear_fit->ctx, problem, solver, linear_fit->beta);
    return fm_solve_newton(linear_fit->ctx, problem, solver, hessian_state, linear_fit->beta);
}

/* A small L2 penalty keeps the fit finite if the sample is separable. */
static void fit_sample(fm_linear_fit *linear_fit, size_t sample_stride,
                       fm_hessian_state *hessian_state)
{
    FM_ASSERT(sample_stride > 1);

    size_t n = fm_count_coefficients(&linear_fit->problem);
    double n_rows = (double)linear_fit->objective.data->n_rows / (double)sample_stride;
    fm_objective sample = linear_fit->objective;
    sample.sample_stride = sample_stride;
    fm_problem problem = linear_fit->problem;
    problem.objective = &sample;
    problem.l2 = fm_memdup(linear_fit->ctx, problem.l2, n, sizeof(double));
    for (size_t i = 0; i < n; i++)
        problem.l2[i] += 0.05 / n_rows;
    fm_solver solver = {.max_iter = 30, .tol = 0.3 / sqrt(n_rows)};
    fm_hessian_state sample_state = {.matrix = hessian_state->matrix,
                                     .is_valid = hessian_state->is_valid};
    minimize_problem(linear_fit, &problem, &solver, &sample_state);
    hessian_state->is_valid = sample_state.is_valid;
    fm_free(linear_fit->ctx, problem.l2);
}

/* The latest solution in a search over penalties. It lives in the fit cache. */
typedef struct warm_start {
    size_t size;
    fm_loss_type loss;
    double beta[];
} warm_start;

/* A warm start would change the result if the fit may stop early or its minimum is not unique. */
static bool can_use_warm_start(const fm_linear_fit *linear_fit)
{
    const fm_fit *fit = linear_fit->fit;
    return fit->cache && linear_fit->alpha > 0 &&
           linear_fit->problem.n_scores == linear_fit->model.n_scores &&
           fm_is_likelihood_loss(linear_fit->objective.loss.type) &&
           !fm_option_is_specified(fit->options, "max_iter") &&
           !fm_option_is_specified(fit->options, "tol");
}

static bool load_warm_start(fm_linear_fit *linear_fit)
{
    const warm_start *start = can_use_warm_start(linear_fit) ? linear_fit->fit->cache->value : NULL;
    if (!start || start->size != fm_count_coefficients(&linear_fit->problem) ||
        start->loss != linear_fit->objective.loss.type)
        return false;
    memcpy(linear_fit->beta, start->beta, start->size * sizeof(double));
    return true;
}

static void save_warm_start(const fm_linear_fit *linear_fit)
{
    fm_fit_cache *cache = linear_fit->fit->cache;
    size_t size = fm_count_coefficients(&linear_fit->problem);
    warm_start *start =
        fm_realloc(cache->ctx, cache->value, 1, sizeof *start + size * sizeof(double));
    start->size = size;
    start->loss = linear_fit->objective.loss.type;
    memcpy(start->beta, linear_fit->beta, size * sizeof(double));
    cache->value = start;
}

/* Moves the approximate weights into β, which is the best constant. */
static void load_approximate_weights(fm_linear_fit *linear_fit)
{
    for (size_t i = 0; i < fm_count_coefficients(&linear_fit->problem); i++) {
        fm_check_interrupts_at_row(linear_fit->ctx, i);
        linear_fit->beta[i] += linear_fit->weights[fm_linear_get_weight_index(linear_fit, i)] /
                               linear_fit->coefficient_unit;
    }
    fm_copy_or_zero(linear_fit->ctx, linear_fit->weights, NULL,
                    fm_linear_count_columns(linear_fit) * linear_fit->model.n_scores *
                        sizeof(double));
    linear_fit->has_approximate_weights = false;
    linear_fit->has_initial_solution = true;
}

bool fm_linear_solve_smooth(fm_linear_fit *linear_fit, fm_hessian_state *hessian_state)
{
    const fm_options *options = linear_fit->fit->options;
    if (linear_fit->method == FM_SOLVER_GRADIENT_DESCENT)
        return fm_solve_gradient_descent(linear_fit->ctx, &linear_fit->problem, &linear_fit->solver,
                                         linear_fit->beta);
    if (linear_fit->method == FM_SOLVER_STOCHASTIC)
        return fm_linear_run_sgd(
            linear_fit, (size_t)fm_option_get_number(
                            options, "batch_size",
                            fm_option_equals(options, "solver", "sgd") ? 1 : DEFAULT_BATCH_SIZE));

    if (linear_fit->has_approximate_weights)
        load_approximate_weights(linear_fit);
    fm_hessian_state local_state = {0};
    if (!hessian_state && !needs_working_set(&linear_fit->problem))
        local_state = fm_hessian_state_new(linear_fit->ctx, &linear_fit->problem);
    hessian_state = hessian_state ? hessian_state : &local_state;
    if (!linear_fit->has_initial_solution && !load_warm_start(linear_fit)) {
        size_t large_sample_stride =
            fm_linear_choose_sample_stride(linear_fit, FM_MAX_SAMPLE_STRIDE / 7);
        size_t small_sample_stride =
            fm_linear_choose_sample_stride(linear_fit, FM_MAX_SAMPLE_STRIDE);
        if (small_sample_stride >= 3 * large_sample_stride)
            fit_sample(linear_fit, small_sample_stride, hessian_state);
        if (large_sample_stride > 1)
            fit_sample(linear_fit, large_sample_stride, hessian_state);
    }
    linear_fit->has_initial_solution = true;
    bool converged =
        minimize_problem(linear_fit, &linear_fit->problem, &linear_fit->solver, hessian_state);
    if (converged && can_use_warm_start(linear_fit))
        save_warm_start(linear_fit);
    fm_free(linear_fit->ctx, local_state.matrix);
    return converged;
}

double fm_linear_record_loss(fm_linear_fit *linear_fit, double smoothing)
{
    fm_loss loss = linear_fit->objective.loss;
    loss.smoothing = fmax(smoothing, 1e-100);
    double value = fm_linear_evaluate_loss(linear_fit, loss, 1, linear_fit->beta, NULL);
    fm_record_iteration(linear_fit->ctx, &linear_fit->solver,
                        value + fm_compute_penalty(&linear_fit->problem, linear_fit->beta));
    return value;
}
