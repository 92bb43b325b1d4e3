/* Blocked Cholesky factorization, triangular solves and triangular inversion. */
#include "core/math/cholesky.h"

#include <math.h>
#include <string.h>

#include "core/math/matrix.h"

/* Rows that are factored one at a time, after one matrix product has updated them all. */
#define INNER_BLOCK_ROWS ((size_t)32)
/* Rows that fm_cholesky() updates together, so that it reads the factored rows less often. */
#define OUTER_BLOCK_ROWS (4 * INNER_BLOCK_ROWS)

static void scale_vector(size_t n, double factor, double *x)
{
    for (size_t i = 0; i < n; i++)
        x[i] *= factor;
}

/*
 * Subtracts the contribution of the factored rows [first_factored_row, block_start) from the rows
 * [block_start, block_end).
 */
static void subtract_rows(fm_context *ctx, size_t n, double *a, size_t stride,
                          size_t first_factored_row, size_t block_start, size_t block_end)
{
    FM_ASSERT(first_factored_row <= block_start && block_start <= block_end && block_end <= n);

    const double *factored = a + first_factored_row * stride + block_start;
    if (first_factored_row < block_start)
        fm_multiply_matrices(ctx, block_end - block_start, n - block_start,
                             block_start - first_factored_row, -1,
                             fm_view_transposed(factored, stride), fm_view_rows(factored, stride),
                             1, a + block_start * stride + block_start, stride);
}

/*
 * Factors row j, which is already updated by the rows before `block_start`. Returns whether its
 * squared pivot exceeds min_pivot; otherwise the row is set to zero.
 */
static bool factor_row(const fm_context *ctx, size_t n, double *a, size_t stride,
                       size_t block_start, size_t j, double min_pivot)
{
    double *row = a + j * stride;
    for (size_t i = block_start; i < j; i++)
        fm_axpy(ctx, n - j, -a[i * stride + j], a + i * stride + j, row + j);
    const bool has_pivot = row[j] > min_pivot;
    memset(row, 0, (has_pivot ? j : n) * sizeof *a);
    if (has_pivot) {
        row[j] = sqrt(row[j]);
        scale_vector(n - j - 1, 1 / row[j], row + j + 1);
    }
    return has_pivot;
}

size_t fm_cholesky(fm_context *ctx, size_t n, double *a, size_t stride, double tolerance)
{
    FM_ASSERT(stride >= n);

    size_t rank = 0;
    for (size_t first = 0; first < n; first += OUTER_BLOCK_ROWS) {
        const size_t end = FM_MIN(n, first + OUTER_BLOCK_ROWS);
        double min_pivots[OUTER_BLOCK_ROWS];
        for (size_t j = first; j < end; j++) {
            memset(a + j * stride + first, 0, (j - first) * sizeof *a);
            min_pivots[j - first] = FM_MAX(0, tolerance * a[j * stride + j]);
        }
        subtract_rows(ctx, n, a, stride, 0, first, end);
        for (size_t block_start = first; block_start < end; block_start += INNER_BLOCK_ROWS) {
            const size_t block_end = FM_MIN(end, block_start + INNER_BLOCK_ROWS);
            subtract_rows(ctx, n, a, stride, first, block_start, block_end);
            for (size_t j = block_start; j < block_end; j++)
                rank += factor_row(ctx, n, a, stride, block_start, j, min_pivots[j - first]);
            fm_check_interrupts(ctx);
        }
    }
    return rank;
}

void fm_solve_upper(fm_context *ctx, size_t n, const double *r, size_t stride, double *b)
{
    FM_ASSERT(stride >= n);

    for (size_t i = n; i-- > 0;) {
        const double *row = r + i * stride + i;
        b[i] = row[0] == 0 ? 0 : (b[i] - fm_dot(ctx, n - i - 1, row + 1, b + i + 1)) / row[0];
        if (i % INNER_BLOCK_ROWS == INNER_BLOCK_ROWS - 1)
            fm_check_interrupts(ctx);
    }
}

void fm_solve_transposed(fm_context *ctx, size_t n, const double *r, size_t stride, double *b)
{
    FM_ASSERT(stride >= n);

    for (size_t i = 0; i < n; i++) {
        const double *row = r + i * stride + i;
        b[i] = row[0] == 0 ? 0 : b[i] / row[0];
        fm_axpy(ctx, n - i - 1, -b[i], row + 1, b + i + 1);
        if (i % INNER_BLOCK_ROWS == INNER_BLOCK_ROWS - 1)
            fm_check_interrupts(ctx);
    }
}

void fm_solve_cholesky(fm_context *ctx, size_t n, const double *r, size_t stride, double *b)
{
    fm_solve_transposed(ctx, n, r, stride, b);
    fm_solve_upper(ctx, n, r, stride, b);
}

/* From the last row to the first: row i of the inverse X is (e_i - Σ R[i][k] X[k]) / R[i][i]. */
void fm_invert_upper(fm_context *ctx, size_t n, double *r, size_t stride)
{
    FM_ASSERT(stride >= n);

    const size_t chunk_columns = 12 * INNER_BLOCK_ROWS; /* per product, to skip most zeros of X */
    double *saved_rows = FM_NEW(ctx, double, FM_MIN(n, INNER_BLOCK_ROWS) * n);
    for (size_t block_end = n, block_start; block_end > 0; block_end = block_start) {
        block_start = block_end - FM_MIN(block_end, INNER_BLOCK_ROWS);
        for (size_t i = block_start; i < block_end; i++) {
            memcpy(saved_rows + (i - block_start) * n + i, r + i * stride + i, (n - i) * sizeof *r);
            memset(r + i * stride, 0, block_end * sizeof *r);
        }
        for (size_t first_column = block_end; first_column < n; first_column += chunk_columns) {
            const size_t end_column = FM_MIN(n, first_column + chunk_columns);
            fm_multiply_matrices(ctx, block_end - block_start, end_column - first_column,
                                 end_column - block_end, -1,
                                 fm_view_rows(saved_rows + block_end, n),
                                 fm_view_rows(r + block_end * stride + first_column, stride), 0,
                                 r + block_start * stride + first_column, stride);
        }
        for (size_t i = block_end; i-- > block_start;) {
            const double *original = saved_rows + (i - block_start) * n;
            double *row = r + i * stride;
            row[i] = 1;
            for (size_t k = i + 1; k < block_end; k++)
                fm_axpy(ctx, n - k, -original[k], r + k * stride + k, row + k);
            scale_vector(n - i, original[i] == 0 ? 0 : 1 / original[i], row + i);
        }
        fm_check_interrupts(ctx);
    }
    fm_free(ctx, saved_rows);
}
