/*
 * Logistic and Poisson regression: maximum likelihood, its statistics, and handling of separation.
 */
#include <math.h>
#include <string.h>

#include "core/algorithms/linear/train/fit.h"
#include "core/algorithms/linear/train/separation.h"
#include "core/algorithms/linear/train/target.h"
#include "core/math/cholesky.h"

/* At a minimum at infinity, the steps of the converged estimates are far below this. */
#define MIN_DIVERGING_STEP 1e-5
#define MAX_REPORTED_TERMS 10
#define MAX_HALVINGS 30

/*
 * Penalizes all coefficients of `score`, which diverge if its class or the reference class has no
 * rows.
 */
static void penalize_score(fm_linear_fit *linear_fit, size_t score)
{
    FM_ASSERT(score < linear_fit->problem.n_scores);

    for (size_t i = score; i < fm_count_coefficients(&linear_fit->problem);
         i += linear_fit->problem.n_scores) {
        if (linear_fit->problem.l1[i] + linear_fit->problem.l2[i] > 0)
            continue;
        linear_fit->problem.l2[i] = fm_linear_get_separation_l2(linear_fit);
        linear_fit->status[fm_linear_get_weight_index(linear_fit, i)] = FM_SEPARATED;
    }
}

/*
 * Adds the weak penalty to the coefficients that `step` moves, or with is_complete (separation) to
 * all of them. The intercept is only marked, as it needs no penalty. Returns false if it added
 * none.
 */
static bool penalize_diverging_coefficients(fm_linear_fit *linear_fit, const double *step,
                                            bool is_complete)
{
    fm_problem *problem = &linear_fit->problem;
    size_t n = fm_count_coefficients(problem),
           n_intercepts = linear_fit->fit_intercept ? problem->n_scores : 0;
    double *diverging_steps =
        FM_ZEROS(linear_fit->ctx, double, fm_linear_count_weights(&linear_fit->model));
    bool has_penalized = false;
    for (size_t i = 0; i < n; i++) {
        if (!is_complete && fabs(step[i]) <= MIN_DIVERGING_STEP)
            continue;
        diverging_steps[fm_linear_get_weight_index(linear_fit, i)] = step[i];
        if (i >= n_intercepts && problem->l2[i] == 0) {
            problem->l2[i] = fm_linear_get_separation_l2(linear_fit);
            linear_fit->status[fm_linear_get_weight_index(linear_fit, i)] = FM_SEPARATED;
            has_penalized = true;
        }
    }
    fm_linear_unscale_weights(&linear_fit->model, diverging_steps);
    for (size_t i = 0; i < n_intercepts; i++)
        if (is_complete || fabs(diverging_steps[fm_linear_get_weight_index(linear_fit, i)]) >
                               100 * MIN_DIVERGING_STEP)
            linear_fit->status[fm_linear_get_weight_index(linear_fit, i)] = FM_SEPARATED;
    fm_free(linear_fit->ctx, diverging_steps);
    return has_penalized;
}

/*
 * A long step may end where the loss is flat to rounding, which satisfies the convergence test. The
 * Hessian is then singular in directions in which the Gram matrix is not. Returns whether there are
 * any, and sets separation_direction to a combination of them.
 */
static bool has_singular_hessian(const fm_linear_fit *linear_fit, fm_hessian_state *hessian_state)
{
    const fm_problem *problem = &linear_fit->problem;
    size_t n = fm_count_coefficients(problem);
    double *gram_factor = NULL;
    bool is_singular = false;
    for (size_t i = 0; i < n; i++) {
        double pivot = hessian_state->matrix[i * n + i];
        hessian_state->separation_direction[i] = 0;
        if (pivot * pivot > 1e-12 * problem->mean_square[i])
            continue;
        gram_factor = gram_factor ? gram_factor : fm_linear_factorize_gram_matrix(linear_fit);
        if (pivot < 1e-4 * gram_factor[i / problem->n_scores * (problem->n_columns + 1)]) {
            hessian_state->separation_direction[i] =
                pivot * log((double)i + 3); /* unequal, so none cancel */
            is_singular = true;
        }
    }
    fm_free(linear_fit->ctx, gram_factor);
    if (is_singular)
        fm_solve_upper(linear_fit->ctx, n, hessian_state->matrix, n,
                       hessian_state->separation_direction);
    return is_singular;
}

static double evaluate_penalized_loss(const fm_linear_fit *linear_fit, const double *beta)
{
    const fm_problem *problem = &linear_fit->problem;
    double *gradient = FM_NEW(linear_fit->ctx, double, fm_count_coefficients(problem));
    double loss = problem->evaluate(linear_fit->ctx, problem, beta, gradient, NULL);
    fm_free(linear_fit->ctx, gradient);
    return loss + fm_compute_penalty(problem, beta);
}

/* With the weak penalty, a β that has diverged far is a worse starting point than `start`. */
static bool is_better_start(const fm_linear_fit *linear_fit, const double *start)
{
    return evaluate_penalized_loss(linear_fit, start) <
           linear_fit->solver.loss + fm_compute_penalty(&linear_fit->problem, linear_fit->beta);
}

/*
 * Halves a separating β while that lowers the penalized loss, as a warm start. It never enlarges β,
 * because Newton's method is slow where the loss is flat.
 */
static void shrink_separating_coefficients(fm_linear_fit *linear_fit)
{
    size_t n = fm_count_coefficients(&linear_fit->problem);
    double *halved = FM_NEW(linear_fit->ctx, double, n);
    double value =
        linear_fit->solver.loss + fm_compute_penalty(&linear_fit->problem, linear_fit->beta);
    for (int attempt = 0; attempt < MAX_HALVINGS; attempt++) {
        for (size_t i = 0; i < n; i++)
            halved[i] = linear_fit->beta[i] / 2;
        double halved_value = evaluate_penalized_loss(linear_fit, halved);
        if (!(halved_value < value))
            break;
        memcpy(linear_fit->beta, halved, n * sizeof *halved);
        value = halved_value;
    }
    fm_free(linear_fit->ctx, halved);
}

/* Runs Newton's method, and repeats it each time that it penalizes more diverging coefficients. */
static bool solve_with_separation(fm_linear_fit *linear_fit, fm_hessian_state *hessian_state,
                                  const double *start)
{
    FM_ASSERT(hessian_state->matrix != NULL && linear_fit->alpha == 0);

    size_t n = fm_count_coefficients(&linear_fit->problem);
    hessian_state->needs_exact = true;
    hessian_state->separation_direction = FM_ZEROS(linear_fit->ctx, double, n);
    bool is_classification = linear_fit->fit->schema->task == FM_CLASSIFICATION;
    hessian_state->proves_separation = is_classification ? fm_proves_separation : NULL;
    for (;;) {
        bool converged = fm_linear_solve_smooth(linear_fit, hessian_state);
        bool is_singular = converged && hessian_state->is_exact &&
                           hessian_state->separation_direction &&
                           has_singular_hessian(linear_fit, hessian_state);
        if (!is_singular && !hessian_state->has_diverged && !hessian_state->is_separated)
            return converged;
        bool is_complete =
            hessian_state->is_separated || (is_classification && linear_fit->solver.loss < 1e-10);
        if (!penalize_diverging_coefficients(linear_fit, hessian_state->separation_direction,
                                             is_complete)) {
            hessian_state->separation_direction = NULL;
            hessian_state->proves_separation = NULL;
        }
        if (is_complete) {
            /* Every term is penalized, so no standard error needs the exact Hessian. */
            linear_fit->objective.hessian_tolerance = fm_linear_get_separation_l2(linear_fit) / 10;
            hessian_state->proves_separation = NULL;
        }
        if (hessian_state->is_separated)
            shrink_separating_coefficients(linear_fit);
        else if (is_complete || is_singular || is_better_start(linear_fit, start))
            memcpy(linear_fit->beta, start, n * sizeof *start);
        hessian_state->is_valid = false;
        linear_fit->solver.n_iterations = 0;
    }
}

static void maximize_likelihood(fm_linear_fit *linear_fit)
{
    fm_problem *problem = &linear_fit->problem;
    size_t n = fm_count_coefficients(problem);
    fm_hessian_state hessian_state = fm_hessian_state_new(linear_fit->ctx, problem);
    if (!hessian_state.matrix) {
        for (size_t i = linear_fit->fit_intercept ? problem->n_scores : 0; i < n; i++)
            problem->l2[i] = fm_linear_get_separation_l2(linear_fit);
        linear_fit->fit->notice =
            fm_format(linear_fit->ctx,
                      "%zu coefficients are too many for standard errors; a weak L2 penalty "
                      "keeps them finite unless option \"alpha\" is set",
                      n);
        linear_fit->fit->converged = fm_linear_solve_smooth(linear_fit, &hessian_state);
        return;
    }
    double *start = fm_memdup(linear_fit->ctx, linear_fit->beta, n, sizeof(double));
    fm_solver_method method = linear_fit->method;
    fm_solver requested_solver = linear_fit->solver;
    /* Gradient descent cannot detect separation, so Newton's method runs first. */
    if (method != FM_SOLVER_AUTO)
        linear_fit->solver =
            (fm_solver){.max_iter = FM_NEWTON_MAX_ITERATIONS, .tol = FM_NEWTON_TOL};
    linear_fit->method = FM_SOLVER_AUTO;
    linear_fit->fit->converged = solve_with_separation(linear_fit, &hessian_state, start);
    if (method != FM_SOLVER_AUTO) {
        linear_fit->method = method;
        linear_fit->solver = requested_solver;
        linear_fit->beta = start;
        linear_fit->fit->converged = fm_linear_solve_smooth(linear_fit, NULL);
    }
    if (linear_fit->fit->converged && hessian_state.is_exact)
        fm_linear_compute_std_errors(
            linear_fit, hessian_state.matrix, n,
            1 / sqrt(linear_fit->profile.weight * linear_fit->solver.loss_scale), INFINITY);
}

static void report_separation(fm_linear_fit *linear_fit)
{
    const char **names = FM_NEW(linear_fit->ctx, const char *, MAX_REPORTED_TERMS);
    size_t n_scores = linear_fit->model.n_scores, count = 0;
    for (int32_t column = 0; column <= linear_fit->model.design->n_terms; column++) {
        if (!memchr(linear_fit->status + (size_t)column * n_scores, FM_SEPARATED, n_scores))
            continue;
        if (count < MAX_REPORTED_TERMS)
            names[count] = fm_linear_format_term_name(linear_fit->ctx, &linear_fit->model, column);
        count++;
    }
    fm_put_bool(linear_fit->fit->out, "info.separation", count > 0);
    if (count > 0)
        linear_fit->fit->notice =
            fm_format(linear_fit->ctx,
                      "separation: a weak L2 penalty keeps these diverging estimates finite: %s",
                      fm_join_names(linear_fit->ctx, names, count, MAX_REPORTED_TERMS));
}

/*
 * null_loss is the mean loss without features. saturated_loss is the mean negative log-likelihood
 * of a perfect fit.
 */
static void fit_and_write_statistics(fm_linear_fit *linear_fit, double null_loss,
                                     double saturated_loss)
{
    fm_writer *out = linear_fit->fit->out;
    if (linear_fit->alpha == 0)
        maximize_likelihood(linear_fit);
    else
        linear_fit->fit->converged = fm_linear_solve_smooth(linear_fit, NULL);
    double loss = linear_fit->solver.loss * linear_fit->solver.loss_scale,
           deviance_factor = 2 * linear_fit->profile.weight;
    report_separation(linear_fit);
    fm_put_number(out, "info.deviance", deviance_factor * fmax(loss, 0));
    fm_put_number(out, "info.null_deviance", deviance_factor * fmax(null_loss, 0));
    if (!linear_fit->model.std_errors)
        return;
    int64_t rank = (int64_t)fm_count_coefficients(&linear_fit->problem);
    int64_t n_scores = (int64_t)linear_fit->problem.n_scores,
            df = (int64_t)linear_fit->fit->n_rows * n_scores;
    fm_put_integer(out, "info.rank", rank);
    fm_put_integer(out, "info.residual_df", df - rank);
    fm_put_integer(out, "info.null_df", df - (linear_fit->fit_intercept ? n_scores : 0));
    fm_put_number(out, "info.aic", deviance_factor * (loss + saturated_loss) + 2 * (double)rank);
}

/* Sets the intercepts to the classes' log-odds. Returns the mean loss without features. */
static double init_class_intercepts(fm_linear_fit *linear_fit, size_t first_score)
{
    size_t n_classes = (size_t)linear_fit->fit->schema->n_classes;
    double *totals = FM_NEW(linear_fit->ctx, double, n_classes);
    fm_dataset_sum(linear_fit->ctx, linear_fit->objective.data, &fm_class_totals_pass, NULL, totals,
                   n_classes);
    double entropy = 0,
           min_total = 1e-3 * linear_fit->profile.weight / (double)linear_fit->fit->n_rows;
    for (size_t k = 0; k < n_classes; k++) {
        double frequency = totals[k] / linear_fit->profile.weight;
        entropy -= frequency > 0 ? frequency * log(frequency) : 0;
        if (k < first_score)
            continue;
        if (linear_fit->fit_intercept)
            linear_fit->beta[k - first_score] =
                log(fmax(totals[k], min_total) / fmax(totals[0], min_total));
        if (totals[k] == 0 || (first_score == 1 && totals[0] == 0))
            penalize_score(linear_fit, k - first_score);
    }
    /*
     * Without a reference class the intercepts are unique only up to a shift. Penalizing one fixes
     * it.
     */
    if (linear_fit->fit_intercept && first_score == 0) {
        size_t largest_class = 0;
        for (size_t k = 0; k < n_classes; k++)
            largest_class = totals[k] > totals[largest_class] ? k : largest_class;
        linear_fit->problem.l2[largest_class] = 0.25;
        for (size_t k = 0; k < n_classes; k++)
            linear_fit->beta[k] = log(fmax(totals[k], min_total) / totals[largest_class]);
    }
    return linear_fit->fit_intercept ? entropy : log((double)n_classes);
}

/*
 * Without a penalty the first class is the reference. With a penalty every class has coefficients.
 */
void fm_fit_logistic(fm_fit *fit)
{
    fm_linear_fit linear_fit;
    fm_linear_begin_fit(&linear_fit, fit);
    size_t n_classes = (size_t)fit->schema->n_classes;
    const fm_loss_definition *definition =
        fm_get_loss_definition(fit->options, fit->schema->n_classes);
    if (fm_linear_choose_default_penalty(&linear_fit, definition)) {
        fm_linear_finish_fit(&linear_fit, definition->link);
        return;
    }
    size_t first_score = n_classes == 2 || linear_fit.alpha == 0;
    linear_fit.objective.loss.type = definition->type;
    linear_fit.objective.loss.has_reference = first_score == 1;
    fm_linear_build_problem(&linear_fit, n_classes - first_score, 1, 1);
    for (size_t i = 0;
         n_classes > 2 && first_score && i < fm_linear_count_weights(&linear_fit.model);
         i += n_classes)
        linear_fit.status[i] = FM_ABSENT;
    fm_linear_drop_aliased_columns(&linear_fit);
    fit_and_write_statistics(&linear_fit, init_class_intercepts(&linear_fit, first_score), 0);

    double mean_intercept = 0;
    for (size_t k = 0; first_score == 0 && linear_fit.fit_intercept && k < n_classes; k++)
        mean_intercept += linear_fit.beta[k] / (double)n_classes;
    fm_linear_store_solution(&linear_fit, n_classes == 2 ? 0 : first_score, -mean_intercept);
    fm_linear_finish_fit(&linear_fit, definition->link);
}

void fm_fit_poisson(fm_fit *fit)
{
    const fm_loss_definition *definition = fm_get_loss_definition(fit->options, 0);
    FM_ASSERT(definition->type == FM_LOSS_POISSON);
    fm_poisson_statistics statistics = fm_compute_poisson_statistics(fit->ctx, fit->data);
    fm_check_target_domain(fit->ctx, definition, fit->schema->target, statistics.n_negative);
    fm_linear_fit linear_fit;
    fm_linear_begin_fit(&linear_fit, fit);
    fm_linear_choose_default_penalty(&linear_fit, definition);
    /* The intercept absorbs the target's scale, so that the problem's rates are near 1. */
    double unit = linear_fit.fit_intercept && statistics.mean > 0 ? statistics.mean : 1;
    linear_fit.objective.loss.type = definition->type;
    linear_fit.objective.loss.scale = unit;
    fm_linear_build_problem(&linear_fit, 1, 1, pow(unit, definition->scale_exponent));
    fm_linear_drop_aliased_columns(&linear_fit);
    if (statistics.mean == 0)
        penalize_score(&linear_fit, 0);
    double null_loss = linear_fit.fit_intercept ? statistics.y_log_y - statistics.mean * log(unit)
                                                : statistics.y_log_y - statistics.mean + 1;
    fit_and_write_statistics(&linear_fit, null_loss,
                             statistics.log_factorial + statistics.mean - statistics.y_log_y);
    fm_linear_store_solution(&linear_fit, 0, fm_apply_link(definition->link, unit));
    fm_linear_finish_fit(&linear_fit, definition->link);
}
