/*
 * Detects columns that are exact or near linear combinations of the preceding ones, for fits that
 * use Newton's method.
 *
 * A Gram matrix in double precision cannot distinguish the two cases: for a few calendar years x,
 * the residual of x³ has only 1e-12 of its squared norm. A nearly collinear column is therefore
 * replaced by its residual, computed row by row, and the Gram matrix is recomputed. The column is
 * aliased only if that residual is within rounding error.
 */
#include <math.h>
#include <string.h>

#include "core/algorithms/linear/train/fit.h"
#include "core/math/cholesky.h"
#include "core/math/double_double.h"
#include "core/math/matrix.h"

/* Thresholds on the squared norm of a column's residual, relative to that of the column. */
#define COLLINEAR_THRESHOLD 1e-7
#define LEVEL_ALIASED_THRESHOLD 1e-11 /* limited by the rounding of the factorization */
#define ALIASED_THRESHOLD 1e-22       /* as in least squares */
/*
 * Each round reduces a collinear column's norm by a factor of 3,000, so three or four rounds reach
 * its rounding error.
 */
#define MAX_ROUNDS 8

/* Sets `r` to the Cholesky factor of the mean Gram matrix. Returns whether it has full rank. */
static bool factorize_gram_matrix(const fm_linear_fit *linear_fit, size_t sample_stride,
                                  double tolerance, double *r)
{
    size_t n = linear_fit->problem.n_columns;
    double *zeros = FM_ZEROS(linear_fit->ctx, double, n);
    /* This loss has a Hessian of 1 at a score of 0, and shards can evaluate it. */
    fm_linear_evaluate_loss(linear_fit, (fm_loss){FM_LOSS_POISSON, .scale = 1}, sample_stride,
                            zeros, r);
    fm_free(linear_fit->ctx, zeros);
    return fm_cholesky(linear_fit->ctx, n, r, n, tolerance) == n;
}

double *fm_linear_factorize_gram_matrix(const fm_linear_fit *linear_fit)
{
    double *r = FM_NEW_2D(linear_fit->ctx, double, linear_fit->problem.n_columns,
                          linear_fit->problem.n_columns);
    factorize_gram_matrix(linear_fit, 1, LEVEL_ALIASED_THRESHOLD, r);
    return r;
}

static double get_column_norm(const fm_linear_fit *linear_fit, size_t j)
{
    return sqrt(linear_fit->problem.mean_square[j * linear_fit->problem.n_scores]);
}

/* The norm of column j according to `r`. For a collinear column it omits the small residual. */
static double compute_factored_norm(size_t n, const double *r, size_t j)
{
    double squares = 0;
    for (size_t i = 0; i <= j; i++)
        squares += r[i * n + j] * r[i * n + j];
    return sqrt(squares);
}

/*
 * Whether all rows satisfy the linear dependencies in `r`, up to a relative squared norm of
 * `tolerance`. It tests one combination of them with unequal coefficients, which needs no Gram
 * matrix.
 */
static bool verify_dependencies(const fm_linear_fit *linear_fit, const double *r, double tolerance)
{
    size_t n = linear_fit->problem.n_columns;
    double *combination = FM_ZEROS(linear_fit->ctx, double, 2 * n), *projection = combination + n;
    bool are_all_nonzero = true;
    for (size_t j = 0; j < n; j++) {
        if (r[j * n + j] > 0)
            continue;
        combination[j] = log((double)j + 3) / get_column_norm(linear_fit, j);
        for (size_t i = 0; i < j; i++)
            projection[i] += r[i * n + j] * combination[j];
        are_all_nonzero &= compute_factored_norm(n, r, j) > 0;
    }
    fm_solve_upper(linear_fit->ctx, n, r, n, projection);
    fm_axpy(linear_fit->ctx, n, -1, projection, combination);
    bool is_verified =
        are_all_nonzero && fm_linear_evaluate_loss(linear_fit, fm_squared_score_loss, 1,
                                                   combination, NULL) <= tolerance;
    fm_free(linear_fit->ctx, combination);
    return is_verified;
}

/*
 * Removes the columns without `keep`. The column transform refers to the old indexes, so it is
 * reset.
 */
static void drop_columns(fm_linear_fit *linear_fit, const bool *keep)
{
    FM_ASSERT(linear_fit->alpha == 0);

    size_t n_scores = linear_fit->problem.n_scores;
    for (size_t i = 0; i < fm_count_coefficients(&linear_fit->problem); i++)
        if (!keep[i / n_scores])
            linear_fit->status[fm_linear_get_weight_index(linear_fit, i)] = FM_ALIASED;
    linear_fit->problem = fm_select_columns(linear_fit->ctx, &linear_fit->problem, keep);
    linear_fit->objective.transform.count = 0;
}

static void drop_zero_pivots(fm_linear_fit *linear_fit, const double *r)
{
    size_t n = linear_fit->problem.n_columns;
    bool *keep = FM_NEW(linear_fit->ctx, bool, n);
    for (size_t j = 0; j < n; j++)
        keep[j] = r[j * n + j] > 0;
    drop_columns(linear_fit, keep);
    fm_free(linear_fit->ctx, keep);
}

/* A bound on the rounding error of each value of column j. */
static double estimate_rounding_error(const fm_linear_fit *linear_fit, size_t j)
{
    const fm_design *design = linear_fit->model.design;
    int32_t term = linear_fit->problem.columns[j] - 1;
    bool is_value = term >= 0 && fm_design_get_term_type(design, term) == FM_TERM_VALUE;
    double offset = is_value ? fabs(design->center[term] / design->scale[term]) : 0;
    return fm_make_column_norm(get_column_norm(linear_fit, j),
                               get_column_norm(linear_fit, j) + offset)
        .rounding_error;
}

/*
 * Drops the residuals within the rounding error of their source columns. Returns whether it dropped
 * any.
 */
static bool drop_negligible_residuals(fm_linear_fit *linear_fit, const double *r)
{
    const fm_column_transform *transform = &linear_fit->objective.transform;
    size_t n = linear_fit->problem.n_columns;
    bool *keep = FM_NEW(linear_fit->ctx, bool, n), keeps_all = true;
    memset(keep, true, n);
    for (size_t m = 0; m < transform->count; m++) {
        size_t j = (size_t)transform->replaced[m];
        double rounding_error = 0;
        for (size_t i = 0; i <= j; i++)
            rounding_error +=
                fabs(transform->coefficients[m * n + i]) * estimate_rounding_error(linear_fit, i);
        double max_residual_norm = r[j * n + j] > 0
                                       ? r[j * n + j]
                                       : sqrt(COLLINEAR_THRESHOLD) * compute_factored_norm(n, r, j);
        keeps_all &= keep[j] =
            max_residual_norm >
            fmax(rounding_error, sqrt(ALIASED_THRESHOLD) * get_column_norm(linear_fit, j));
        fm_check_interrupts(linear_fit->ctx);
    }
    if (!keeps_all)
        drop_columns(linear_fit, keep);
    fm_free(linear_fit->ctx, keep);
    return !keeps_all;
}

/*
 * Replaces each collinear column by its residual on the preceding columns, except for indicators of
 * levels. Returns whether it replaced any.
 */
static bool replace_by_residuals(fm_linear_fit *linear_fit, const double *r)
{
    fm_context *ctx = linear_fit->ctx;
    const fm_column_transform previous = linear_fit->objective.transform;
    size_t n = linear_fit->problem.n_columns, capacity = previous.count;
    for (size_t j = 0; j < n; j++)
        capacity += r[j * n + j] == 0;
    int32_t *replaced = FM_NEW(ctx, int32_t, capacity);
    double *coefficients = FM_ZEROS_2D(ctx, double, capacity, n);
    size_t count = 0, n_previous = 0;
    bool has_replaced = false;
    for (size_t j = 0; j < n; j++) {
        bool is_collinear =
            r[j * n + j] == 0 &&
            !fm_column_is_level(linear_fit->model.design, linear_fit->problem.columns[j]);
        bool was_replaced =
            n_previous < previous.count && (size_t)previous.replaced[n_previous] == j;
        if (!is_collinear && !was_replaced)
            continue;
        double *residual = coefficients + count * n;
        for (size_t i = 0; is_collinear && i < j; i++)
            residual[i] = -r[i * n + j];
        fm_solve_upper(ctx, j, r, n, residual);
        residual[j] = 1;
        fm_untransform_coefficients(ctx, &previous, n, 1, residual);
        replaced[count++] = (int32_t)j;
        n_previous += was_replaced;
        has_replaced |= is_collinear;
    }
    linear_fit->objective.transform = (fm_column_transform){count, replaced, coefficients};
    return has_replaced;
}

/* Gives the residuals a mean square of 1, like the other columns, for the solvers' tolerances. */
static void scale_residuals(fm_linear_fit *linear_fit, const double *r)
{
    fm_column_transform *transform = &linear_fit->objective.transform;
    size_t n = linear_fit->problem.n_columns, n_scores = linear_fit->problem.n_scores;
    double *coefficients = FM_NEW_2D(linear_fit->ctx, double, transform->count, n);
    for (size_t m = 0; m < transform->count; m++) {
        size_t j = (size_t)transform->replaced[m];
        double norm = compute_factored_norm(n, r, j);
        for (size_t i = 0; i < n; i++)
            coefficients[m * n + i] = transform->coefficients[m * n + i] / norm;
        for (size_t k = 0; k < n_scores; k++)
            linear_fit->problem.mean_square[j * n_scores + k] = 1;
    }
    transform->coefficients = coefficients;
}

/*
 * `r` has collinear columns. Returns false if it dropped some, and the caller must then start
 * again.
 */
static bool resolve_collinear_columns(fm_linear_fit *linear_fit, double *r)
{
    bool is_full_rank = false;
    for (int round = 0; !is_full_rank && round < MAX_ROUNDS && replace_by_residuals(linear_fit, r);
         round++) {
        is_full_rank = factorize_gram_matrix(linear_fit, 1, COLLINEAR_THRESHOLD, r);
        if (drop_negligible_residuals(linear_fit, r))
            return false;
    }
    /*
     * Test level indicators on the rows first, since the factor's rounding can exceed their
     * tolerance.
     */
    if (!is_full_rank && (verify_dependencies(linear_fit, r, LEVEL_ALIASED_THRESHOLD) ||
                          !factorize_gram_matrix(linear_fit, 1, LEVEL_ALIASED_THRESHOLD, r))) {
        drop_zero_pivots(linear_fit, r);
        return false;
    }
    scale_residuals(linear_fit, r);
    return true;
}

/*
 * Handles the usual cases: no column is nearly collinear, or all such columns are exact
 * combinations. Returns whether one of them applied.
 */
static bool resolve_exact_aliases(fm_linear_fit *linear_fit, size_t sample_stride, double *r)
{
    /* Columns that are independent in a sample are also independent in all rows. */
    if (factorize_gram_matrix(linear_fit, sample_stride, COLLINEAR_THRESHOLD, r))
        return true;
    if (!verify_dependencies(linear_fit, r, ALIASED_THRESHOLD))
        return false;
    drop_zero_pivots(linear_fit, r);
    return true;
}

void fm_linear_drop_aliased_columns(fm_linear_fit *linear_fit)
{
    if (linear_fit->alpha > 0 || !isfinite(fm_estimate_hessian_cost(&linear_fit->problem)))
        return;
    size_t sample_stride = fm_linear_choose_sample_stride(linear_fit, FM_MAX_SAMPLE_STRIDE);
    double *r = FM_NEW_2D(linear_fit->ctx, double, linear_fit->problem.n_columns,
                          linear_fit->problem.n_columns);
    bool is_resolved = sample_stride > 1 && resolve_exact_aliases(linear_fit, sample_stride, r);
    while (!is_resolved)
        is_resolved =
            resolve_exact_aliases(linear_fit, 1, r) || resolve_collinear_columns(linear_fit, r);
    fm_free(linear_fit->ctx, r);
}
