/*
 * Linear and quadratic discriminant analysis (Hastie, Tibshirani and Friedman, section 4.3).
 *
 * Terms that are collinear with others over all rows are dropped. A within-class covariance matrix
 * is regularized only if it is still singular after that.
 */
#include <math.h>

#include "core/algorithms/bayes/learner.h"
#include "core/math/cholesky.h"
#include "core/math/matrix.h"

/*
 * A term is aliased if its residual on the preceding terms has less than this fraction of its
 * variance.
 */
#define ALIASED_VARIANCE 1e-11

typedef struct discriminant_fit {
    fm_context *ctx;
    fm_bayes_fit *bayes;
    size_t n_terms;
    size_t n_nonempty_classes; /* classes that have rows */
    double *mean;              /* per term, over all rows */
    double *variance;          /* per term, over all rows; 0 for an inactive (dropped) term */
    size_t n_active_terms;
    double *pooled;
} discriminant_fit;

static void add_matrix(const discriminant_fit *state, double factor, const double *from, double *to)
{
    for (size_t i = 0; i < state->n_terms; i++) {
        fm_axpy(state->ctx, state->n_terms, factor, from + i * state->n_terms,
                to + i * state->n_terms);
        fm_check_interrupts(state->ctx);
    }
}

/* Sets the pooled covariance and the overall moments, and returns the overall covariance. */
static double *compute_pooled_moments(discriminant_fit *state)
{
    const fm_bayes_fit *bayes = state->bayes;
    const size_t n = state->n_terms;
    state->mean = FM_ZEROS(state->ctx, double, n);
    state->variance = FM_ZEROS(state->ctx, double, n);
    state->pooled = FM_ZEROS_2D(state->ctx, double, n, n);
    for (size_t k = 0; k < bayes->n_classes; k++) {
        state->n_nonempty_classes += bayes->priors[k] > 0;
        fm_axpy(state->ctx, n, bayes->priors[k], bayes->classes[k].mean, state->mean);
    }
    double *centered_means =
        fm_memdup(state->ctx, bayes->means, bayes->n_classes * n, sizeof(double));
    for (size_t k = 0; k < bayes->n_classes; k++) {
        add_matrix(state, bayes->priors[k], bayes->classes[k].covariance, state->pooled);
        fm_axpy(state->ctx, n, -1, state->mean, centered_means + k * n);
    }
    double *overall = fm_memdup(state->ctx, state->pooled, n * n, sizeof(double));
    fm_add_gram(state->ctx, bayes->n_classes, n, centered_means, n, bayes->priors, overall, n);
    /* Rounding can make a constant term's overall mean differ from its class means. */
    for (size_t t = 0; t < n; t++)
        if (overall[t * n + t] > 1e-26 * state->mean[t] * state->mean[t] &&
            (fm_design_get_term_type(bayes->design, (int32_t)t) != FM_TERM_VALUE ||
             bayes->profile.columns[bayes->design->term_feature[t]].sd > 0)) {
            state->variance[t] = overall[t * n + t];
            state->n_active_terms++;
        }
    return overall;
}

static void clear_inactive_terms(const discriminant_fit *state, double *matrix)
{
    for (size_t i = 0; i < state->n_terms; i++) {
        for (size_t j = 0; j < state->n_terms; j++)
            if (state->variance[i] == 0 || state->variance[j] == 0)
                matrix[i * state->n_terms + j] = 0;
        fm_check_interrupts(state->ctx);
    }
}

static double compute_trace(const discriminant_fit *state, const double *matrix)
{
    double trace = 0;
    for (size_t t = 0; t < state->n_terms; t++)
        trace += matrix[t * state->n_terms + t];
    return trace;
}

/* The oracle approximating shrinkage (OAS) of Chen, Wiesel, Eldar and Hero, for many terms. */
static double estimate_shrinkage(const discriminant_fit *state, double n_rows)
{
    const double trace = compute_trace(state, state->pooled);
    const double squares =
        fm_dot(state->ctx, state->n_terms * state->n_terms, state->pooled, state->pooled);
    const double excess = squares - trace * trace / (double)state->n_active_terms;
    return excess > 0 ? fmin(1, (squares + trace * trace) / ((n_rows + 1) * excess)) : 1;
}

/*
 * Whether an encoding stage produced the features. Its scores of all classes are collinear up to a
 * rounding error that differs between training and scoring, which an exact inverse would amplify.
 */
static bool has_encoded_features(const fm_fit *fit)
{
    return fit->input_stage && fit->input_stage->transformer->is_needed;
}

/*
 * With shrinkage, every nonconstant term stays active, so the result is independent of term order.
 */
static void select_terms(discriminant_fit *state, double *overall)
{
    fm_bayes_fit *bayes = state->bayes;
    if (bayes->shrinkage > 0)
        return;
    clear_inactive_terms(state, overall);
    const size_t rank =
        fm_cholesky(state->ctx, state->n_terms, overall, state->n_terms, ALIASED_VARIANCE);
    const size_t n_rows = bayes->fit->n_rows;
    if ((rank + state->n_nonempty_classes > n_rows || has_encoded_features(bayes->fit)) &&
        rank > 0 && !fm_option_is_specified(bayes->fit->options, "shrinkage")) {
        bayes->shrinkage = estimate_shrinkage(state, (double)n_rows);
        return;
    }
    state->n_active_terms = rank;
    for (size_t t = 0; t < state->n_terms; t++)
        if (overall[t * state->n_terms + t] == 0)
            state->variance[t] = 0;
}

/*
 * Writes to `r` the Cholesky factor of class_fraction * covariance + pooled_fraction * pooled,
 * after shrinkage and with floor_fraction of the overall variances added. Returns whether it has
 * full rank.
 */
static bool factorize_covariance(const discriminant_fit *state, const double *covariance,
                                 double class_fraction, double pooled_fraction,
                                 double floor_fraction, double *r)
{
    FM_ASSERT(state->n_active_terms <= state->n_terms);
    const size_t n = state->n_terms;
    const double shrinkage = state->bayes->shrinkage;
    fm_copy_or_zero(state->ctx, r, NULL, n * n * sizeof *r);
    add_matrix(state, class_fraction, covariance, r);
    add_matrix(state, pooled_fraction, state->pooled, r);
    clear_inactive_terms(state, r);
    const double trace = compute_trace(state, r);
    for (size_t i = 0; i < n; i++) {
        for (size_t j = i; j < n; j++)
            r[i * n + j] *= 1 - shrinkage;
        if (state->variance[i] > 0)
            r[i * n + i] += shrinkage * trace / (double)state->n_active_terms +
                            floor_fraction * state->variance[i];
        fm_check_interrupts(state->ctx);
    }
    return fm_cholesky(state->ctx, n, r, n, ALIASED_VARIANCE) == state->n_active_terms;
}

static void factorize_with_floor(const discriminant_fit *state, const double *covariance,
                                 double class_fraction, double pooled_fraction, double *r)
{
    if (!factorize_covariance(state, covariance, class_fraction, pooled_fraction, 0, r))
        factorize_covariance(state, covariance, class_fraction, pooled_fraction, FM_VARIANCE_FLOOR,
                             r);
}

/*
 * With d = the class mean minus the overall mean m, the class's score is d' S^-1 (z - m - d / 2).
 */
static void fit_lda(const discriminant_fit *state, double *r)
{
    const fm_bayes_fit *bayes = state->bayes;
    const size_t n = state->n_terms;
    factorize_with_floor(state, state->pooled, 0, 1, r);
    fm_put_array(bayes->fit->out, "overall_variances", FM_F64, state->variance, n);
    double *row = fm_put_zeros(bayes->fit->out, "coefficients", FM_F64, bayes->n_classes * n);
    for (size_t k = 0; k < bayes->n_classes; k++, row += n) {
        for (size_t t = 0; t < n; t++)
            row[t] = bayes->classes[k].mean[t] - state->mean[t];
        fm_solve_transposed(state->ctx, n, r, n, row);
        bayes->offsets[k] -= fm_dot(state->ctx, n, row, row) / 2;
        fm_solve_upper(state->ctx, n, r, n, row);
        bayes->offsets[k] -= fm_dot(state->ctx, n, row, state->mean);
        fm_check_interrupts(state->ctx);
    }
}

/* Maps each continuous term to its residual from a within-class regression on the binary terms. */
typedef struct residual_transform {
    size_t count;
    int32_t *terms;
    double *rows; /* count x n, or NULL if no term is binary */
} residual_transform;

static residual_transform compute_residual_transform(const discriminant_fit *state)
{
    const size_t n = state->n_terms;
    const fm_design *design = state->bayes->design;
    residual_transform transform = {.terms = FM_NEW(state->ctx, int32_t, n)};
    bool *is_regressor = FM_NEW(state->ctx, bool, n);
    for (int32_t t = 0; t < design->n_terms; t++) {
        const bool is_continuous = !fm_bayes_is_binary_term(state->bayes, t);
        if (is_continuous)
            transform.terms[transform.count++] = t;
        is_regressor[t] =
            !is_continuous && state->variance[t] > 0 &&
            state->pooled[(size_t)t * (n + 1)] > ALIASED_VARIANCE * state->variance[t];
    }
    if (transform.count == n)
        return transform;

    transform.rows = FM_NEW_2D(state->ctx, double, transform.count, n);
    double *r = FM_NEW_2D(state->ctx, double, n, n);
    for (size_t i = 0; i < n; i++) {
        for (size_t j = 0; j < n; j++)
            r[i * n + j] = is_regressor[i] && is_regressor[j] ? state->pooled[i * n + j] : 0;
        fm_check_interrupts(state->ctx);
    }
    fm_cholesky(state->ctx, n, r, n, ALIASED_VARIANCE);
    for (size_t i = 0; i < transform.count; i++) {
        double *row = transform.rows + i * n;
        fm_copy_or_zero(state->ctx, row, NULL, n * sizeof *row);
        fm_axpy(state->ctx, n, -1, state->pooled + (size_t)transform.terms[i] * n, row);
        fm_solve_cholesky(state->ctx, n, r, n, row);
        row[transform.terms[i]] = 1;
    }
    fm_free(state->ctx, r);
    return transform;
}

/*
 * Only the covariance of the continuous terms' residuals is per class. All other elements are those
 * of the pooled covariance.
 */
static const double *compute_class_covariance(const discriminant_fit *state,
                                              const residual_transform *transform, size_t k)
{
    FM_ASSERT(k < state->bayes->n_classes && transform->count <= state->n_terms);
    const size_t n = state->n_terms, m = transform->count;
    if (!transform->rows)
        return state->bayes->classes[k].covariance;
    double *result =
        fm_memdup(state->ctx, state->bayes->classes[k].covariance, n * n, sizeof(double));
    double *left_product = FM_NEW_2D(state->ctx, double, m, n + m), *excess = left_product + m * n;
    add_matrix(state, -1, state->pooled, result);
    fm_multiply_matrices(state->ctx, m, n, n, 1, fm_view_rows(transform->rows, n),
                         fm_view_rows(result, n), 0, left_product, n);
    fm_multiply_matrices(state->ctx, m, m, n, 1, fm_view_rows(left_product, n),
                         fm_view_transposed(transform->rows, n), 0, excess, m);
    fm_copy_or_zero(state->ctx, result, state->pooled, n * n * sizeof *result);
    for (size_t i = 0; i < m; i++) {
        for (size_t j = 0; j < m; j++)
            result[(size_t)transform->terms[i] * n + (size_t)transform->terms[j]] +=
                excess[i * m + j];
        fm_check_interrupts(state->ctx);
    }
    return result;
}

/* A singular class covariance is averaged with the pooled one, weighted as n_active_terms rows. */
static void fit_qda(const discriminant_fit *state)
{
    const fm_bayes_fit *bayes = state->bayes;
    const size_t n = state->n_terms;
    const char **singular = FM_NEW(state->ctx, const char *, bayes->n_classes);
    size_t n_singular = 0;
    const residual_transform transform = compute_residual_transform(state);
    double *r = fm_put_zeros(bayes->fit->out, "whiteners", FM_F64, bayes->n_classes * n * n);
    for (size_t k = 0; k < bayes->n_classes; k++, r += n * n) {
        const fm_mark mark = fm_get_mark(state->ctx);
        const double *covariance = compute_class_covariance(state, &transform, k);
        if (!factorize_covariance(state, covariance, 1, 0, 0, r)) {
            const double weight = bayes->classes[k].weight,
                         total_weight = weight + (double)state->n_active_terms;
            factorize_with_floor(state, covariance, weight / total_weight,
                                 (double)state->n_active_terms / total_weight, r);
            if (bayes->priors[k] > 0)
                singular[n_singular++] = bayes->fit->schema->classes[k];
        }
        fm_release_to_mark(state->ctx, mark);
        for (size_t t = 0; t < n; t++)
            if (r[t * n + t] > 0)
                bayes->offsets[k] -= log(r[t * n + t]) + log(bayes->design->scale[t]);
        fm_invert_upper(state->ctx, n, r, n);
    }
    if (n_singular > 0)
        bayes->fit->notice = fm_format(
            state->ctx,
            "the covariance of %s %s is singular, so it is regularized with the pooled covariance",
            n_singular > 1 ? "classes" : "class",
            fm_join_names(state->ctx, singular, n_singular, 5));
}

void fm_fit_discriminant(fm_bayes_fit *bayes, bool separate)
{
    discriminant_fit state = {.ctx = bayes->fit->ctx, .bayes = bayes, .n_terms = bayes->n_terms};
    double *overall = compute_pooled_moments(&state);
    select_terms(&state, overall);
    if (separate)
        fit_qda(&state);
    else
        fit_lda(&state, overall);
    fm_put_integer(bayes->fit->out, "info.rank", (int64_t)state.n_active_terms);
}
