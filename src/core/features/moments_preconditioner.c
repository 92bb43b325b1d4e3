/*
 * Preconditioning lets least squares accumulate cross products in doubles, at a tenth of the cost
 * of double-doubles, and remain as accurate as QR.
 *
 * The rounding error of a product is about 1e-16 times its columns' norms. That is harmless if no
 * column's norm is much larger than its Cholesky pivot, which is the norm of its residual on the
 * preceding columns. So the products accumulated so far are factorized, and each nearly collinear
 * column, whose pivot is small, is replaced by that residual. The products stay in this basis until
 * preconditioning ends.
 *
 * Later rows may have a different distribution. Each column has a budget for its added sum of
 * squares, proportional to its squared pivot, which further rows can only increase. Rows that would
 * exceed the budget end preconditioning, and are added exactly or with a new preconditioner.
 */
#include <string.h>

#include "core/features/moments_sums.h"

/* Sums of squares as multiples of the squared pivot: the collinearity threshold and the budget. */
#define COLLINEARITY_RATIO 256
#define BUDGET_RATIO 1024

#define MIN_ROWS 256

/* The indicators of one feature are mutually orthogonal, so they are cheap to factorize. */
static size_t count_widest_feature_columns(const fm_moment_sums *sums)
{
    return sums->features ? (size_t)sums->features[sums->widest_feature].n_columns : 0;
}

/*
 * True once the rows since the last preconditioner suffice to estimate the pivots, and their exact
 * products have cost as much as a factorization.
 */
bool fm_should_precondition(const fm_moment_sums *sums)
{
    const double n = (double)sums->n_columns, n_dense = (double)sums->layout->n_dense;
    const double n_remaining = n - (double)count_widest_feature_columns(sums);
    const double n_new_rows = (double)(sums->n_rows - sums->preconditioner.n_rows_at_creation);
    return n_new_rows >= MIN_ROWS && n_new_rows >= 1.5 * n &&
           n_new_rows * n_dense * n_dense >= n * (n_remaining * n_remaining + 8 * n);
}

/*
 * Returns the factor's column order: first the indicators and the ones column, whose products are
 * exact, and then the other dense columns.
 */
static size_t *order_columns(fm_context *ctx, const fm_moment_sums *sums)
{
    const size_t n_dense = sums->layout->n_dense;
    size_t *order = FM_NEW(ctx, size_t, sums->n_columns), next_widest_position = 0,
           next_position = count_widest_feature_columns(sums);
    for (size_t j = n_dense; j < sums->n_columns; j++)
        order[sums->indicators[j - n_dense].feature == sums->widest_feature ? next_widest_position++
                                                                            : next_position++] = j;
    order[next_position++] = sums->layout->ones_column;
    for (size_t j = 0; j < sums->layout->ones_column; j++)
        order[next_position++] = j;
    FM_ASSERT(next_position == sums->n_columns);
    return order;
}

static fm_dd_array factorize_products(fm_context *ctx, const fm_moment_sums *sums,
                                      const size_t *order, fm_column_norm *norms)
{
    const size_t n = sums->n_columns;
    const fm_dd_array factor = fm_dd_array_new(ctx, fm_get_triangle_size(n));
    for (size_t i = 0; i < n; i++) {
        const size_t column = order[i];
        for (size_t j = i < count_widest_feature_columns(sums) ? i : 0; j <= i; j++)
            fm_dd_array_set(factor, fm_get_triangle_index(i, j),
                            fm_moment_sums_get_product(sums, column, order[j]));
        const double norm = sqrt(fmax(0, fm_moment_sums_get_product(sums, column, column).high));
        const double origin = column < sums->layout->ones_column ? sums->origin[column] : 0;
        norms[i] = fm_make_column_norm(norm, norm + fabs(origin) *
                                                        sqrt(fm_moment_sums_get_weight(sums).high));
        fm_check_interrupts(ctx);
    }
    fm_dd_cholesky(ctx, n, factor, norms, n);
    return factor;
}

/* Replaces collinear column `k` by its residual, or reverses that if `sign` is -1. */
static void transform_column(fm_context *ctx, fm_moment_sums *sums, size_t k, double sign)
{
    FM_ASSERT(k < sums->preconditioner.n_collinear);
    const fm_preconditioner *preconditioner = &sums->preconditioner;
    double *multipliers = FM_ZEROS(ctx, double, sums->n_columns);
    for (size_t i = 0; i < preconditioner->n_columns; i++)
        multipliers[i] =
            sign * preconditioner->coefficients[i * preconditioner->coefficient_stride + k];
    multipliers[preconditioner->collinear_columns[k]] = 0;
    fm_dd_combine_columns(ctx, sums->n_columns, sums->products,
                          preconditioner->collinear_columns[k], multipliers);
    fm_free(ctx, multipliers);
}

void fm_begin_preconditioning(fm_context *ctx, fm_moment_sums *sums)
{
    FM_ASSERT(sums->layout->form == FM_EXACT_PRODUCTS);
    FM_ASSERT(!sums->preconditioner.is_active && sums->n_pending_rows == 0);
    fm_preconditioner *preconditioner = &sums->preconditioner;
    const size_t n = sums->n_columns, ones_column = sums->layout->ones_column,
                 first_position = n - ones_column;
    fm_moment_sums_center_columns(ctx, sums);
    fm_column_norm *norms = FM_NEW(ctx, fm_column_norm, n);
    size_t *order = order_columns(ctx, sums);
    const fm_dd_array factor = factorize_products(ctx, sums, order, norms),
                      solution = fm_dd_array_new(ctx, n);

    preconditioner->collinear_columns =
        fm_realloc(ctx, preconditioner->collinear_columns, ones_column,
                   sizeof *preconditioner->collinear_columns);
    preconditioner->sum_squares_budget =
        fm_realloc(ctx, preconditioner->sum_squares_budget, ones_column, sizeof(double));
    preconditioner->n_collinear = 0;
    for (size_t j = 0; j < ones_column; j++) {
        const size_t position = first_position + j;
        const double pivot = factor.high[fm_get_triangle_index(position, position)],
                     norm = norms[position].norm;
        preconditioner->sum_squares_budget[j] = BUDGET_RATIO * pivot * pivot;
        if (norm * norm > COLLINEARITY_RATIO * pivot * pivot)
            preconditioner->collinear_columns[preconditioner->n_collinear++] = j;
    }

    const size_t stride = preconditioner->coefficient_stride =
        (preconditioner->n_collinear + 3) / 4 * 4;
    double *coefficients = preconditioner->coefficients =
        fm_realloc(ctx, preconditioner->coefficients, n * stride + 1, sizeof(double));
    memset(coefficients, 0, n * stride * sizeof(double));
    for (size_t k = 0; k < preconditioner->n_collinear; k++) {
        const size_t column = preconditioner->collinear_columns[k],
                     position = first_position + column;
        fm_dd_regress_column(ctx, factor, position, solution);
        coefficients[column * stride + k] = 1;
        double rounding_error = norms[position].rounding_error;
        for (size_t i = 0; i < position; i++) {
            coefficients[order[i] * stride + k] = -solution.high[i];
            rounding_error += fabs(solution.high[i]) * norms[i].rounding_error;
        }
        /* An aliased column has a zero pivot, so its budget must cover the rounding error. */
        preconditioner->sum_squares_budget[column] +=
            BUDGET_RATIO * rounding_error * rounding_error;
    }
    fm_free(ctx, solution.high);
    fm_free(ctx, factor.high);
    fm_free(ctx, order);
    fm_free(ctx, norms);

    preconditioner->n_columns = n;
    preconditioner->n_rows_at_creation = sums->n_rows;
    preconditioner->is_active = true;
    for (size_t k = preconditioner->n_collinear; k-- > 0;)
        transform_column(ctx, sums, k, 1);
}

void fm_end_preconditioning(fm_context *ctx, fm_moment_sums *sums)
{
    FM_ASSERT(sums->preconditioner.is_active && sums->n_pending_rows == 0);
    for (size_t k = 0; k < sums->preconditioner.n_collinear; k++)
        transform_column(ctx, sums, k, -1);
    sums->preconditioner.is_active = false;
}
