/* Robust regression: the Huber, absolute and quantile losses. */
#include <math.h>
#include <string.h>

#include "core/algorithms/linear/train/fit.h"
#include "core/features/quantiles.h"

#define MAX_SECANT_ROUNDS 30
#define MAX_ROUNDS 200
/*
 * Relative to the target's scale. Below it most rows are fitted exactly, and the fit is constant.
 */
#define MIN_SCALE 1e-9

static void copy_targets(fm_context *ctx, const void *arg, const fm_block *rows, double *values)
{
    (void)ctx, (void)arg;
    memcpy(values, rows->y, rows->n_rows * sizeof *values);
}

/* Rows equal to `center` are excluded, so that the scale is 0 only if the target is constant. */
static void compute_deviations(fm_context *ctx, const void *center, const fm_block *rows,
                               double *values)
{
    (void)ctx;
    for (size_t r = 0; r < rows->n_rows; r++) {
        double distance = fabs(rows->y[r] - *(const double *)center);
        values[r] = distance > 0 ? distance : NAN;
    }
}

void fm_linear_scale_target_by_median(fm_linear_fit *linear_fit)
{
    fm_loss *loss = &linear_fit->objective.loss;
    const fm_dataset *data = linear_fit->objective.data;
    loss->center =
        linear_fit->fit_intercept
            ? fm_compute_quantile(linear_fit->ctx, &(fm_row_values){data, copy_targets, NULL}, 0.5)
            : 0;
    double median_deviation = fm_compute_quantile(
        linear_fit->ctx, &(fm_row_values){data, compute_deviations, &loss->center}, 0.5);
    loss->scale = median_deviation > 0 && isfinite(median_deviation) ? median_deviation : 1;
}

static void add_target_moments(fm_context *ctx, const void *request, const fm_block *rows,
                               double *sums)
{
    const fm_loss *loss = request;
    (void)ctx;
    for (size_t r = 0; r < rows->n_rows; r++) {
        double w = rows->w ? rows->w[r] : 1, t = (rows->y[r] - loss->center) / loss->scale;
        sums[0] += w * t;
        sums[1] += w * t * t;
    }
}

/*
 * The mean is within an SD of the median, so sums centered on the median avoid catastrophic
 * cancellation.
 */
double fm_linear_standardize_target(fm_linear_fit *linear_fit)
{
    static const fm_pass pass = {.name = "target powers", .add = add_target_moments};
    fm_loss *loss = &linear_fit->objective.loss;
    double sums[2];
    fm_linear_scale_target_by_median(linear_fit);
    fm_dataset_sum(linear_fit->ctx, linear_fit->objective.data, &pass, loss, sums, 2);
    double mean = linear_fit->fit_intercept ? sums[0] / linear_fit->profile.weight : 0;
    double sd = loss->scale * sqrt(fmax(sums[1] / linear_fit->profile.weight - mean * mean, 0));
    loss->center += loss->scale * mean;
    loss->scale = sd > 0 ? sd : 1;
    return sd;
}

typedef struct residual_source {
    fm_predictor predictor;
    const fm_loss *loss;
} residual_source;

static void compute_absolute_residuals(fm_context *ctx, const void *arg, const fm_block *rows,
                                       double *values)
{
    const residual_source *source = arg;
    fm_compute_block_scores(ctx, &source->predictor, rows, values);
    for (size_t r = 0; r < rows->n_rows; r++)
        values[r] = fabs(values[r] - (rows->y[r] - source->loss->center) / source->loss->scale);
}

/* Sums the weight of the rows within the threshold, and the squares of the clipped residuals. */
static void add_clipped_residuals(fm_context *ctx, const void *request, const fm_block *rows,
                                  double *sums)
{
    double threshold = ((const residual_source *)request)->loss->max_gradient;
    double *magnitudes = FM_NEW(ctx, double, rows->n_rows);
    compute_absolute_residuals(ctx, request, rows, magnitudes);
    for (size_t r = 0; r < rows->n_rows; r++) {
        double w = rows->w ? rows->w[r] : 1, clipped = fmin(magnitudes[r], threshold);
        sums[0] += magnitudes[r] <= threshold ? w : 0;
        sums[1] += w * clipped * clipped;
    }
}

/* Huber's first estimate of the covariance (Robust Statistics, 7.6): statsmodels' H1. */
static void compute_huber_std_errors(fm_linear_fit *linear_fit, const residual_source *source)
{
    FM_ASSERT(linear_fit->problem.n_scores == 1 && linear_fit->alpha == 0);

    static const fm_pass pass = {.name = "clipped residuals", .add = add_clipped_residuals};
    double sums[2], n_rows = (double)linear_fit->fit->n_rows,
                    rank = (double)linear_fit->problem.n_columns;
    fm_dataset_sum(linear_fit->ctx, linear_fit->objective.data, &pass, source, sums, 2);
    double inlier_fraction = sums[0] / linear_fit->profile.weight;
    double correction = 1 + rank / n_rows * (1 - inlier_fraction) / inlier_fraction;
    double sd =
        sqrt(sums[1] / linear_fit->profile.weight / (n_rows - rank)) * correction / inlier_fraction;
    fm_linear_compute_std_errors(linear_fit, fm_linear_factorize_gram_matrix(linear_fit),
                                 linear_fit->problem.n_columns, sd * source->loss->scale, INFINITY);
}

/* The next scale to try: a secant step, if the last two iterations indicate a contraction. */
static double extrapolate_scale(double scale, double estimate, double last_scale,
                                double last_estimate)
{
    double slope = (estimate - last_estimate) / (scale - last_scale);
    double secant = scale + (estimate - scale) / (1 - slope);
    if (!(slope < 0.95))
        return estimate;
    return fmax(fmin(secant, 4 * estimate), estimate / 4);
}

/*
 * The fallback if the secant method does not converge: doubles or halves `scale` until the fixed
 * point is bracketed, then bisects.
 */
static double bisect_scale(double scale, double estimate, double *low, double *high)
{
    *(estimate > scale ? low : high) = scale;
    return isinf(*high) ? 2 * scale : (*low + *high) / 2;
}

static double estimate_scale(const fm_linear_fit *linear_fit, residual_source *source)
{
    fm_set_predictor_coefficients(&source->predictor, &linear_fit->problem, linear_fit->beta);
    fm_row_values magnitudes = {linear_fit->objective.data, compute_absolute_residuals, source};
    return fm_compute_quantile(linear_fit->ctx, &magnitudes, 0.5) / FM_NORMAL_MAD;
}

/*
 * The threshold is FM_HUBER_THRESHOLD times the residuals' scale, which is their median magnitude
 * divided by FM_NORMAL_MAD. The solution is therefore a fixed point of alternately fitting and
 * estimating the scale. Returns the scale.
 */
static double fit_coefficients_and_scale(fm_linear_fit *linear_fit, residual_source *source)
{
    fm_loss *loss = &linear_fit->objective.loss;
    double tol = linear_fit->solver.tol,
           scale_tol = linear_fit->method == FM_SOLVER_AUTO ? tol : 100 * tol;
    double scale = 1 / FM_NORMAL_MAD, last_scale = NAN, estimate = NAN, low = 0, high = INFINITY;
    bool solved = true, is_scale_stable = false;
    for (int round = 0; round < MAX_ROUNDS && solved && !is_scale_stable; round++) {
        loss->max_gradient = FM_HUBER_THRESHOLD * scale;
        loss->min_gradient = -loss->max_gradient;
        linear_fit->solver.tol = tol * fmin(fmax(scale, 1e-5), 1);
        solved = fm_linear_solve_smooth(linear_fit, NULL);
        double last_estimate = estimate;
        estimate = estimate_scale(linear_fit, source);
        is_scale_stable =
            fabs(estimate - scale) <= scale_tol * fmax(scale, 1e-5) || estimate < MIN_SCALE;
        double next = round < MAX_SECANT_ROUNDS
                          ? extrapolate_scale(scale, estimate, last_scale, last_estimate)
                          : bisect_scale(scale, estimate, &low, &high);
        last_scale = scale;
        scale = next;
    }
    linear_fit->solver.tol = tol;
    linear_fit->fit->converged = solved && is_scale_stable;
    return estimate;
}

/*
 * As the scale tends to 0, the loss tends to the absolute loss. Fits that, and keeps the result if
 * its residual scale is 0.
 */
static bool fit_absolute_limit(fm_linear_fit *linear_fit, residual_source *source)
{
    fm_linear_fit limit = *linear_fit;
    limit.problem.objective = &limit.objective;
    limit.objective.loss.min_gradient = -1;
    limit.objective.loss.max_gradient = 1;
    limit.beta =
        fm_memdup(linear_fit->ctx, linear_fit->beta, linear_fit->problem.n_columns, sizeof(double));
    limit.solver.history = NULL;
    if (!fm_linear_solve_nonsmooth(&limit) || estimate_scale(&limit, source) > 10 * MIN_SCALE)
        return false;
    linear_fit->beta = limit.beta;
    return linear_fit->fit->converged = true;
}

void fm_fit_huber(fm_fit *fit)
{
    fm_linear_fit linear_fit;
    fm_linear_begin_fit(&linear_fit, fit);
    fm_loss *loss = &linear_fit.objective.loss;
    *loss =
        fm_make_loss(fm_get_loss_definition(fit->options, 0), fm_get_loss_quantile(fit->options));
    loss->hessian_damping = 1e-3;
    fm_linear_scale_target_by_median(&linear_fit);
    fm_linear_choose_default_penalty(&linear_fit, fm_get_loss_definition(fit->options, 0));
    fm_linear_build_problem(&linear_fit, 1, loss->scale, loss->scale);
    fm_linear_drop_aliased_columns(&linear_fit);
    residual_source source = {
        fm_predictor_new(linear_fit.ctx, &linear_fit.problem, linear_fit.beta), loss};
    double scale = fit_coefficients_and_scale(&linear_fit, &source);
    bool is_scale_vanishing = scale < MIN_SCALE || (!fit->converged && scale < 1e-3);
    if (is_scale_vanishing && linear_fit.alpha == 0 && fit_absolute_limit(&linear_fit, &source))
        scale = 0;
    fm_put_number(fit->out, "info.huber_scale", scale * loss->scale);
    fm_linear_store_solution(&linear_fit, 0, loss->center);
    if (fit->converged && linear_fit.alpha == 0 && scale >= MIN_SCALE &&
        isfinite(fm_estimate_hessian_cost(&linear_fit.problem)))
        compute_huber_std_errors(&linear_fit, &source);
    fm_linear_finish_fit(&linear_fit, FM_LINK_IDENTITY);
}

void fm_fit_quantile(fm_fit *fit)
{
    fm_linear_fit linear_fit;
    fm_linear_begin_fit(&linear_fit, fit);
    fm_loss *loss = &linear_fit.objective.loss;
    *loss =
        fm_make_loss(fm_get_loss_definition(fit->options, 0), fm_get_loss_quantile(fit->options));
    fm_linear_scale_target_by_median(&linear_fit);
    fm_linear_choose_default_penalty(&linear_fit, fm_get_loss_definition(fit->options, 0));
    fm_linear_build_problem(&linear_fit, 1, loss->scale, 1);
    fm_linear_drop_aliased_columns(&linear_fit);
    bool tries_dual = fm_linear_has_sparse_features(&linear_fit) && linear_fit.fit_intercept &&
                      linear_fit.l1_ratio == 0 && linear_fit.method == FM_SOLVER_AUTO &&
                      fm_linear_suits_dual_ascent(&linear_fit);
    if (tries_dual)
        linear_fit.solver.tol = fm_option_get_number(fit->options, "tol", FM_SPARSE_DUAL_TOL);
    fit->converged = (tries_dual && fm_linear_run_dual_ascent(&linear_fit, 0)) ||
                     fm_linear_solve_nonsmooth(&linear_fit);
    fm_linear_store_solution(&linear_fit, 0, loss->center);
    fm_linear_finish_fit(&linear_fit, FM_LINK_IDENTITY);
}
