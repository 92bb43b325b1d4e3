/*
 * The default penalty of a fit with sparse terms, or with too many coefficients for its rows. The
 * ridge solver chooses it by cross-validation, and its approximate solution starts or ends the fit.
 */
#include <math.h>

#include "core/algorithms/linear/train/fit.h"
#include "core/train/ridge/ridge.h"

/* With fewer coefficients, the maximum-likelihood estimate is cheap and has standard errors. */
#define MIN_WIDE_COEFFICIENTS 300
/* Below about 2 rows per coefficient even random labels are separable (Cover 1965). */
#define MIN_ROWS_PER_COEFFICIENT 5
/* Past FM_MAX_HESSIAN_COEFFICIENTS there are no standard errors for a penalty to invalidate. */
#define MIN_ROWS_PER_COEFFICIENT_WITHOUT_HESSIAN 20
#define MAX_REFINEMENT_TOL 0.02

static size_t count_unpenalized_coefficients(const fm_linear_fit *linear_fit)
{
    return fm_linear_count_columns(linear_fit) * FM_MAX(linear_fit->model.n_scores - 1, 1);
}

/* Only the losses that can diverge, or else too many terms for the exact solvers, qualify. */
static bool is_too_wide(const fm_linear_fit *linear_fit, fm_loss_type loss)
{
    const size_t n = count_unpenalized_coefficients(linear_fit), n_rows = linear_fit->fit->n_rows;
    if (n > FM_MAX_HESSIAN_COEFFICIENTS)
        return n_rows < MIN_ROWS_PER_COEFFICIENT_WITHOUT_HESSIAN * n;
    return fm_is_likelihood_loss(loss) && n >= MIN_WIDE_COEFFICIENTS &&
           n_rows < MIN_ROWS_PER_COEFFICIENT * n;
}

/* Adds the ridge coefficients of term `index` of `feature` to `weights`. */
static void convert_term(const fm_linear_fit *linear_fit, const fm_ridge_solution *solution,
                         int32_t feature, int32_t index, const float *coefficients, double *weights)
{
    const fm_design *design = linear_fit->model.design;
    const size_t n_scores = linear_fit->model.n_scores;
    int32_t term = design->first_term[feature] + index; /* a category's NULL term is last in both */
    double factor = solution->design.scales[feature], offset = 0;
    if (design->features[feature].role == FM_SPARSE) {
        term = design->n_terms + linear_fit->objective.sparse.first_element[feature] + index;
    } else if (design->features[feature].role != FM_CATEGORY) {
        offset = (design->center[term] - solution->design.centers[feature]) * factor;
        factor *= design->scale[term];
    } else if (term == design->first_term[feature + 1]) {
        return;
    }
    for (size_t k = 0; k < n_scores; k++) {
        const double coefficient = solution->score_scale * coefficients[k];
        weights[(size_t)(1 + term) * n_scores + k] = factor * coefficient;
        weights[k] += offset * coefficient;
    }
}

/* Sets the zeroed `weights`, whose intercepts are relative to solution->base_scores. */
static void convert_solution(const fm_linear_fit *linear_fit, const fm_ridge_solution *solution,
                             double *weights)
{
    const size_t n_scores = linear_fit->model.n_scores;
    const int32_t *first_term = solution->design.first_term;
    for (size_t k = 0; k < n_scores; k++)
        weights[k] = solution->score_scale * solution->intercepts[k];
    int32_t feature = 0;
    for (size_t i = 0; i < solution->n_terms; i++) {
        fm_check_interrupts(linear_fit->ctx);
        while (solution->terms[i] >= first_term[feature + 1])
            feature++;
        convert_term(linear_fit, solution, feature, solution->terms[i] - first_term[feature],
                     solution->coefficients + i * n_scores, weights);
    }
}

/* With many scores, refining a solution costs far more than finding it. */
static bool should_refine(const fm_linear_fit *linear_fit)
{
    return linear_fit->model.n_scores == 1 || !fm_linear_has_expensive_passes(linear_fit) ||
           fm_option_is_specified(linear_fit->fit->options, "tol") ||
           fm_option_is_specified(linear_fit->fit->options, "max_iter");
}

/* Loosens the default tolerance in proportion to the residual noise. */
static void set_refinement_tolerance(fm_linear_fit *linear_fit, fm_ridge_validation validation)
{
    if (fm_linear_has_expensive_passes(linear_fit) && validation.loss > 0 &&
        !fm_option_is_specified(linear_fit->fit->options, "tol"))
        linear_fit->solver.tol =
            fmax(MAX_REFINEMENT_TOL * sqrt(fmin(validation.loss / validation.null_loss, 1)),
                 FM_SPARSE_NEWTON_TOL);
}

/* The softmax ignores a common shift, so the intercepts are made to sum to 0. */
static void add_base_scores(fm_linear_fit *linear_fit, const double *base_scores)
{
    const size_t n_scores = linear_fit->model.n_scores;
    double *intercepts = linear_fit->weights, mean = 0;
    for (size_t k = 0; k < n_scores; k++) {
        intercepts[k] += base_scores[k];
        mean += intercepts[k] / (double)n_scores;
    }
    for (size_t k = 0; k < n_scores; k++)
        intercepts[k] -= mean;
}

/* The expected Hessian of a piecewise linear loss for normal residuals, in the target's units. */
static double estimate_nonsmooth_hessian(const fm_loss *loss)
{
    const double sd = loss->scale / FM_NORMAL_MAD;
    return (loss->max_gradient - loss->min_gradient) / (sqrt(2 * M_PI) * sd);
}

bool fm_linear_choose_default_penalty(fm_linear_fit *linear_fit, const fm_loss_definition *loss)
{
    fm_fit *fit = linear_fit->fit;
    const bool has_sparse_features = fm_linear_has_sparse_features(linear_fit);
    if (fm_option_is_specified(fit->options, "alpha") || !fit->data || fit->data->remote ||
        !(has_sparse_features || is_too_wide(linear_fit, loss->type)))
        return false;

    const bool uses_solution =
        linear_fit->method == FM_SOLVER_AUTO && linear_fit->fit_intercept && loss->is_smooth;
    const bool is_solved = uses_solution && !should_refine(linear_fit);
    fm_context *ctx = fm_context_create_child(linear_fit->ctx);
    /* A calibrated solution has a low loss at a larger penalty, which needs fewer epochs. */
    fm_ridge_problem *problem = fm_create_ridge_problem(
        ctx, fit->data,
        &(fm_ridge_config){.loss = loss->type, .calibrates = is_solved, .seed = fit->config->seed});
    const fm_ridge_validation validation = fm_choose_ridge_penalty(ctx, problem);
    linear_fit->alpha = validation.alpha;
    if (!loss->is_smooth)
        linear_fit->alpha *= estimate_nonsmooth_hessian(&linear_fit->objective.loss);
    if (uses_solution) {
        const fm_ridge_solution solution = fm_solve_ridge_problem(ctx, problem, false);
        convert_solution(linear_fit, &solution, linear_fit->weights);
        if (is_solved)
            add_base_scores(linear_fit, solution.base_scores);
        linear_fit->has_approximate_weights = true;
        set_refinement_tolerance(linear_fit, validation);
    }
    fm_free(linear_fit->ctx, ctx);

    fm_put_number(fit->out, "info.alpha", linear_fit->alpha);
    fm_put_number(fit->out, "option.alpha", linear_fit->alpha);
    if (!has_sparse_features)
        fit->notice =
            fm_format(linear_fit->ctx,
                      "%zu coefficients are too many for %zu rows, so cross-validation chose "
                      "\"alpha\" %.3g; set it to 0 for an unpenalized fit",
                      count_unpenalized_coefficients(linear_fit), fit->n_rows, linear_fit->alpha);
    return is_solved;
}
