/*
 * Linear regression with the squared loss. Ordinary least squares uses the triangular factor of [X
 * y], and penalized fits use the covariances. Gradient descent and tables with very many columns
 * use the rows.
 */
#include <math.h>
#include <string.h>

#include "core/algorithms/linear/train/fit.h"
#include "core/math/distributions.h"
#include "core/math/matrix.h"

#define LOG_2PI 1.8378770664093454836
/* Above this rank, R⁻¹ would add more than 60 MB to the model. */
#define MAX_INVERSE_FACTOR_RANK 4000

static const fm_moments *get_moments(const fm_linear_fit *linear_fit,
                                     const fm_accumulator *accumulator)
{
    return linear_fit->moments ? linear_fit->moments
                               : fm_accumulate_dataset(linear_fit->ctx, accumulator, NULL,
                                                       linear_fit->objective.data);
}

static fm_least_squares factorize_problem(const fm_linear_fit *linear_fit)
{
    size_t n_terms = linear_fit->problem.n_columns - linear_fit->fit_intercept;
    int32_t *terms = FM_NEW(linear_fit->ctx, int32_t, n_terms);
    for (size_t j = 0; j < n_terms; j++)
        terms[j] = linear_fit->problem.columns[j + linear_fit->fit_intercept] - 1;
    return fm_moments_factorize(linear_fit->ctx, get_moments(linear_fit, &fm_moments_accumulator),
                                linear_fit->model.design, terms, n_terms,
                                linear_fit->fit_intercept);
}

static void store_inverse_factor(fm_linear_fit *linear_fit, const double *inverse, size_t stride,
                                 size_t rank)
{
    linear_fit->model.inverse_factor_size = rank * (rank + 1) / 2;
    double *packed = FM_NEW(linear_fit->ctx, double, linear_fit->model.inverse_factor_size);
    linear_fit->model.inverse_factor = packed;
    for (size_t i = 0; i < linear_fit->problem.n_columns; i++)
        for (size_t j = i; inverse[i * stride + i] != 0 && j < linear_fit->problem.n_columns; j++)
            if (inverse[j * stride + j] != 0)
                *packed++ = inverse[i * stride + j];
}

/* As R's summary.lm() and AIC(): without an intercept, the sums of squares are uncentered. */
static void write_least_squares_statistics(fm_linear_fit *linear_fit,
                                           const fm_least_squares *factorization)
{
    fm_writer *out = linear_fit->fit->out;
    size_t n = factorization->n;
    double n_rows = (double)linear_fit->fit->n_rows, rank = (double)factorization->rank;
    double df = fmax(n_rows - rank, 0), null_df = n_rows - linear_fit->fit_intercept;
    double residual = factorization->r[n * n - 1];
    double *fitted = FM_NEW(linear_fit->ctx, double, n);
    for (size_t i = 0; i < n; i++)
        fitted[i] = factorization->r[i * n + n - 1];
    double explained = fm_norm(linear_fit->ctx, n - 1 - linear_fit->fit_intercept,
                               fitted + linear_fit->fit_intercept);
    double unexplained = pow(residual / hypot(explained, residual), 2);
    double sd = df > 0 ? residual / sqrt(df) : NAN;
    double f_statistic = null_df > df ? pow(explained / sd, 2) / (null_df - df) : NAN;
    fm_put_integer(out, "info.rank", (int64_t)rank);
    fm_put_integer(out, "info.residual_df", (int64_t)df);
    fm_put_integer(out, "info.null_df", (int64_t)null_df);
    fm_put_number(out, "info.r2", pow(explained / hypot(explained, residual), 2));
    fm_put_number(out, "info.adjusted_r2", df > 0 ? 1 - unexplained * null_df / df : NAN);
    fm_put_number(out, "info.residual_sd", sd);
    fm_put_number(out, "info.f_statistic", f_statistic);
    fm_put_number(out, "info.f_p_value", fm_compute_f_tail(f_statistic, null_df - df, df));
    fm_put_number(out, "info.aic",
                  n_rows * (LOG_2PI + 1 + 2 * log(residual / sqrt(n_rows))) -
                      factorization->sum_log_weights + 2 * (rank + 1));

    fm_linear_compute_std_errors(linear_fit, factorization->r, n, sd, df);
    linear_fit->model.residual_sd = sd;
    if (factorization->rank <= MAX_INVERSE_FACTOR_RANK)
        store_inverse_factor(linear_fit, factorization->r, n, factorization->rank);
}

static void solve_unpenalized_least_squares(fm_linear_fit *linear_fit)
{
    FM_ASSERT(linear_fit->alpha == 0);

    fm_linear_build_problem(linear_fit, 1, 1, 1);
    fm_least_squares factorization = factorize_problem(linear_fit);
    for (size_t j = 0; j < linear_fit->problem.n_columns; j++)
        if (factorization.r[j * factorization.n + j] == 0)
            linear_fit->status[linear_fit->problem.columns[j]] = FM_ALIASED;
    linear_fit->beta = factorization.solution;
    fm_linear_store_solution(linear_fit, 0, 0);
    write_least_squares_statistics(linear_fit, &factorization);
}

/* The mean loss is (target_square - 2 β'target_products + β'products β) / 2. */
typedef struct quadratic_form {
    size_t n_terms;
    const double *products, *target_products;
    double target_square;
} quadratic_form;

static double evaluate_moments(fm_context *ctx, const fm_problem *problem, const double *beta,
                               double *gradient, double *hessian)
{
    const quadratic_form *form = problem->objective;
    size_t n = problem->n_columns;
    double *product = FM_ZEROS(ctx, double, form->n_terms), loss = form->target_square / 2;
    for (size_t j = 0; j < n; j++) {
        const double *row = form->products + (size_t)(problem->columns[j] - 1) * form->n_terms;
        fm_check_interrupts(ctx);
        if (beta[j] != 0)
            fm_axpy(ctx, form->n_terms, beta[j], row, product);
        for (size_t i = 0; hessian && i < n; i++)
            hessian[j * n + i] = row[problem->columns[i] - 1];
    }
    for (size_t j = 0; j < n; j++) {
        int32_t term = problem->columns[j] - 1;
        gradient[j] = product[term] - form->target_products[term];
        loss += beta[j] * (product[term] / 2 - form->target_products[term]);
    }
    fm_free(ctx, product);
    return loss;
}

/* The Hessian is constant, so a cost of 0 makes the solver compute it in the first iteration. */
static double estimate_moments_hessian_cost(const fm_problem *problem)
{
    return problem->n_columns > FM_MAX_HESSIAN_COEFFICIENTS ? INFINITY : 0;
}

/*
 * The moments are centered, so the intercept is left out of the problem and computed from the
 * means.
 */
static void solve_penalized_least_squares(fm_linear_fit *linear_fit)
{
    FM_ASSERT(linear_fit->alpha > 0);

    size_t n = (size_t)linear_fit->model.design->n_terms;
    fm_term_moments moments = fm_moments_compute_term_moments(
        linear_fit->ctx, get_moments(linear_fit, &fm_covariance_accumulator),
        linear_fit->model.design, 0);
    double target_offset = linear_fit->fit_intercept ? 0 : moments.target_mean;
    double sd = hypot(sqrt(moments.target_variance), target_offset), unit = sd > 0 ? sd : 1;
    for (size_t t = 0; t < n; t++) {
        moments.target_covariance[t] =
            (moments.target_covariance[t] + target_offset * moments.mean[t]) / unit;
        if (!linear_fit->fit_intercept)
            fm_axpy(linear_fit->ctx, n, moments.mean[t], moments.mean, moments.covariance + t * n);
    }
    quadratic_form form = {n, moments.covariance, moments.target_covariance, sd > 0};
    fm_linear_build_problem(linear_fit, 1, unit, unit);
    fm_problem *problem = &linear_fit->problem;
    if (linear_fit->fit_intercept) {
        problem->n_columns--;
        problem->columns++, problem->l1++, problem->l2++, problem->mean_square++;
    }
    problem->evaluate = evaluate_moments;
    problem->estimate_hessian_cost = estimate_moments_hessian_cost;
    problem->objective = &form;
    linear_fit->has_initial_solution = true;
    linear_fit->fit->converged = fm_linear_solve_smooth(linear_fit, NULL);
    fm_put_number(linear_fit->fit->out, "info.r2",
                  sd > 0 ? fmin(1 - 2 * linear_fit->solver.loss, 1) : NAN);
    fm_linear_store_solution(linear_fit, 0, 0);
    if (linear_fit->fit_intercept)
        linear_fit->weights[0] =
            moments.target_mean - fm_dot(linear_fit->ctx, n, moments.mean, linear_fit->weights + 1);
}

static void solve_on_rows(fm_linear_fit *linear_fit)
{
    fm_loss *loss = &linear_fit->objective.loss;
    *loss = fm_make_loss(fm_get_loss_definition(linear_fit->fit->options, 0),
                         fm_get_loss_quantile(linear_fit->fit->options));
    double sd = fm_linear_standardize_target(linear_fit);
    fm_linear_build_problem(linear_fit, 1, loss->scale, loss->scale);
    fm_linear_drop_aliased_columns(linear_fit);
    bool is_too_wide =
        linear_fit->alpha == 0 && !isfinite(fm_estimate_hessian_cost(&linear_fit->problem));
    for (size_t j = linear_fit->fit_intercept; is_too_wide && j < linear_fit->problem.n_columns;
         j++)
        linear_fit->problem.l2[j] = FM_MINIMUM_NORM_L2;
    linear_fit->fit->converged = fm_linear_solve_smooth(linear_fit, NULL);
    fm_linear_store_solution(linear_fit, 0, loss->center);
    if (linear_fit->alpha == 0 && !is_too_wide && linear_fit->fit->converged) {
        linear_fit->objective.transform.count = 0; /* this factor is of the original columns */
        fm_least_squares factorization = factorize_problem(linear_fit);
        write_least_squares_statistics(linear_fit, &factorization);
    } else {
        fm_put_number(linear_fit->fit->out, "info.r2",
                      sd > 0 ? 1 - 2 * linear_fit->solver.loss : NAN);
    }
}

void fm_fit_least_squares(fm_fit *fit)
{
    fm_linear_fit linear_fit;
    fm_linear_begin_fit(&linear_fit, fit);
    fm_linear_choose_default_penalty(&linear_fit, fm_get_loss_definition(fit->options, 0));
    int32_t max_terms =
        linear_fit.alpha > 0 ? FM_MAX_PENALIZED_LEAST_SQUARES_TERMS : FM_MAX_LEAST_SQUARES_TERMS;
    if (!linear_fit.moments &&
        (linear_fit.method != FM_SOLVER_AUTO || linear_fit.model.design->n_terms > max_terms ||
         fm_linear_has_sparse_features(&linear_fit)))
        solve_on_rows(&linear_fit);
    else if (linear_fit.alpha > 0)
        solve_penalized_least_squares(&linear_fit);
    else
        solve_unpenalized_least_squares(&linear_fit);
    fm_linear_finish_fit(&linear_fit, FM_LINK_IDENTITY);
}
