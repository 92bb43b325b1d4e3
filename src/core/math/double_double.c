/* Gram matrices and their Cholesky factors, in double-double arithmetic. */
#include "core/math/double_double.h"

#include <string.h>

#include "core/base/threads.h"

#define MIN_PARALLEL_ORDER 128
/* Rows that are factored together, and then stay in cache while they update the later rows. */
#define FACTOR_BLOCK_ROWS ((size_t)16)

/*
 * Bounds on the norm of a column's residual, relative to the column's norm. At or below the first
 * the column is aliased, and above the second it is not, regardless of the other columns' rounding
 * errors.
 */
#define ALIASED_THRESHOLD 1e-11
#define INDEPENDENT_THRESHOLD 1e-4

fm_dd_array fm_dd_array_new(fm_context *ctx, size_t count)
{
    double *values = fm_alloc_zero(ctx, count, 2 * sizeof(double));
    return (fm_dd_array){values, values + count};
}

static void run_tasks(fm_context *ctx, size_t order, size_t count, fm_task *task, void *arg)
{
    if (order >= MIN_PARALLEL_ORDER)
        fm_parallel_for(ctx, count, task, arg);
    else
        for (size_t index = 0; index < count; index++)
            task(ctx, arg, index);
}

typedef struct gram_job {
    const fm_dd_rows *rows;
    size_t n;
    fm_dd_array triangle;
} gram_job;

static void add_gram_block(fm_context *ctx, void *arg, size_t index)
{
    const gram_job *job = arg;
    const size_t first = index * FM_GRAM_BLOCK_ROWS;
    FM_KERNELS(ctx, fm_double_double)
        ->add_gram_block(job->rows, first, FM_MIN(FM_GRAM_BLOCK_ROWS, job->n - first),
                         job->triangle);
}

void fm_dd_add_gram(fm_context *ctx, const fm_dd_rows *rows, size_t n, fm_dd_array triangle)
{
    FM_ASSERT(rows->count <= FM_DD_MAX_ROWS);
    FM_ASSERT(n <= rows->stride && rows->stride % 8 == 0);

    gram_job job = {rows, n, triangle};
    run_tasks(ctx, n, (n + FM_GRAM_BLOCK_ROWS - 1) / FM_GRAM_BLOCK_ROWS, add_gram_block, &job);
}

/* With c = `multipliers` and v = G c, column j increases by v, and G[j][j] by 2 v[j] + c'v. */
void fm_dd_combine_columns(fm_context *ctx, size_t n, fm_dd_array triangle, size_t j,
                           const double *multipliers)
{
    FM_ASSERT(j < n);

    const fm_double_double_kernels *kernels = FM_KERNELS(ctx, fm_double_double);
    const fm_dd_array c = fm_dd_array_new(ctx, 2 * n), v = fm_dd_array_slice(c, n);
    memcpy(c.high, multipliers, n * sizeof *multipliers);
    for (size_t i = 0; i < n; i++) {
        const fm_dd_array row = fm_get_triangle_row(triangle, i);
        fm_dd_array_set(v, i, kernels->dot(i + 1, row, c));
        if (multipliers[i] != 0)
            kernels->axpy(i, fm_dd_from_double(multipliers[i]), row, v);
        fm_check_interrupts(ctx);
    }
    for (size_t i = 0; i < n; i++)
        fm_dd_array_add(triangle, fm_get_triangle_index(i, j), fm_dd_array_get(v, i));
    fm_dd_array_add(triangle, fm_get_triangle_index(j, j),
                    fm_dd_add(fm_dd_array_get(v, j), kernels->dot(n, c, v)));
    fm_free(ctx, c.high);
}

fm_column_norm fm_make_column_norm(double norm, double uncentered_norm)
{
    return (fm_column_norm){norm, 1e-13 * norm + 1e-15 * uncentered_norm};
}

void fm_dd_regress_column(fm_context *ctx, fm_dd_array factor, size_t j, fm_dd_array coefficients)
{
    const fm_double_double_kernels *kernels = FM_KERNELS(ctx, fm_double_double);
    const fm_dd_array last = fm_get_triangle_row(factor, j);
    memcpy(coefficients.high, last.high, j * sizeof(double));
    memcpy(coefficients.low, last.low, j * sizeof(double));
    for (size_t i = j; i-- > 0;) {
        const fm_dd_array row = fm_get_triangle_row(factor, i);
        if (row.high[i] == 0)
            continue;
        const fm_dd coefficient =
            fm_dd_divide(fm_dd_array_get(coefficients, i), fm_dd_array_get(row, i));
        fm_dd_array_set(coefficients, i, coefficient);
        kernels->axpy(i, fm_dd_negate(coefficient), row, coefficients);
        fm_check_interrupts(ctx);
    }
}

typedef struct cholesky_job {
    size_t n;
    fm_dd_array factor;
    fm_dd_array reciprocals; /* of the diagonal; 0 where aliased */
    fm_dd_array coefficients;
    const fm_column_norm *norms;
    size_t *first_nonzero;         /* per row: the number of leading zeros, which L preserves */
    size_t block_start, block_end; /* the current block of rows */
} cholesky_job;

/* Computes the columns [job->block_start, end) of row i of L. */
static void eliminate_row(const fm_context *ctx, const cholesky_job *job, size_t i, size_t end)
{
    FM_ASSERT(end <= i && i < job->n);

    const fm_double_double_kernels *kernels = FM_KERNELS(ctx, fm_double_double);
    const fm_dd_array row = fm_get_triangle_row(job->factor, i);
    for (size_t j = FM_MAX(job->block_start, job->first_nonzero[i]); j < end; j++) {
        fm_dd value = fm_dd_array_get(job->reciprocals, j);
        if (value.high != 0) {
            const size_t start = FM_MAX(job->first_nonzero[i], job->first_nonzero[j]);
            const fm_dd dot_product =
                kernels->dot(j - start, fm_dd_array_slice(row, start),
                             fm_dd_array_slice(fm_get_triangle_row(job->factor, j), start));
            value = fm_dd_multiply(value, fm_dd_subtract(fm_dd_array_get(row, j), dot_product));
        }
        fm_dd_array_set(row, j, value);
    }
}

static void eliminate_later_block(fm_context *ctx, void *arg, size_t index)
{
    const cholesky_job *job = arg;
    const size_t first = job->block_end + index * FACTOR_BLOCK_ROWS;
    for (size_t i = first; i < FM_MIN(job->n, first + FACTOR_BLOCK_ROWS); i++)
        eliminate_row(ctx, job, i, job->block_end);
}

/*
 * A linear combination has the rounding error of all its columns. For example, a duration is no
 * more precise than its two timestamps.
 */
static bool is_within_rounding_error(fm_context *ctx, const cholesky_job *job, size_t j,
                                     double residual_norm)
{
    const fm_column_norm *norms = job->norms;
    if (residual_norm <= FM_MAX(norms[j].rounding_error, ALIASED_THRESHOLD * norms[j].norm))
        return true;
    if (residual_norm > INDEPENDENT_THRESHOLD * norms[j].norm)
        return false;
    fm_dd_regress_column(ctx, job->factor, j, job->coefficients);
    double rounding_error = norms[j].rounding_error;
    for (size_t i = 0; i < j; i++)
        rounding_error += fabs(job->coefficients.high[i]) * norms[i].rounding_error;
    return residual_norm <= rounding_error;
}

static void factor_row(fm_context *ctx, const cholesky_job *job, size_t j, bool is_tested)
{
    eliminate_row(ctx, job, j, j);
    const fm_dd_array row = fm_get_triangle_row(job->factor, j);
    const fm_dd square = fm_dd_subtract(fm_dd_array_get(row, j),
                                        FM_KERNELS(ctx, fm_double_double)->dot(j, row, row));
    const double residual_norm = square.high > 0 ? sqrt(square.high) : 0;
    if (residual_norm == 0 || (is_tested && is_within_rounding_error(ctx, job, j, residual_norm))) {
        fm_dd_array_set(row, j, fm_dd_from_double(0));
        return;
    }
    const fm_dd excess = fm_dd_subtract(
        square, fm_dd_multiply(fm_dd_from_double(residual_norm), fm_dd_from_double(residual_norm)));
    const fm_dd root = fm_dd_two_sum(residual_norm, excess.high / (2 * residual_norm));
    fm_dd_array_set(row, j, root);
    fm_dd_array_set(job->reciprocals, j, fm_dd_divide(fm_dd_from_double(1), root));
}

void fm_dd_cholesky(fm_context *ctx, size_t n, fm_dd_array triangle, const fm_column_norm *norms,
                    size_t n_tested)
{
    cholesky_job job = {.n = n, .factor = triangle, .norms = norms};
    job.reciprocals = fm_dd_array_new(ctx, 2 * n);
    job.coefficients = fm_dd_array_slice(job.reciprocals, n);
    job.first_nonzero = FM_ZEROS(ctx, size_t, n);
    for (size_t i = 0; i < n; i++)
        while (job.first_nonzero[i] < i &&
               triangle.high[fm_get_triangle_index(i, job.first_nonzero[i])] == 0)
            job.first_nonzero[i]++;
    for (; job.block_start < n; job.block_start = job.block_end) {
        job.block_end = FM_MIN(n, job.block_start + FACTOR_BLOCK_ROWS);
        for (size_t j = job.block_start; j < job.block_end; j++)
            factor_row(ctx, &job, j, j < n_tested);
        const size_t n_blocks = (n - job.block_end + FACTOR_BLOCK_ROWS - 1) / FACTOR_BLOCK_ROWS;
        run_tasks(ctx, n, n_blocks, eliminate_later_block, &job);
    }
    fm_free(ctx, job.first_nonzero);
    fm_free(ctx, job.reciprocals.high);
}
