/* Partitions a matrix product into blocks of C, and distributes them among the threads. */
#include "core/math/matrix.h"

#include <math.h>

#include "core/base/threads.h"
#include "core/math/matrix_kernels.h"

/* FM_PRODUCT_DEPTH columns of this many rows of A fit in the L2 cache. */
#define BLOCK_ROWS ((size_t)128)
#define MAX_BLOCK_COLUMNS (20 * FM_PANEL_MULTIPLE)
/* In multiply-adds: about 100 microseconds. */
#define MIN_PARALLEL_WORK 2e6

typedef struct blocked_product {
    const fm_product_kernels *kernels;
    const fm_product_job *job;
    size_t block_columns;
    size_t n_column_blocks;
} blocked_product;

static size_t divide_round_up(size_t count, size_t size)
{
    return (count + size - 1) / size;
}

static void multiply_block(fm_context *ctx, void *arg, size_t index)
{
    const blocked_product *product = arg;
    const fm_product_job *job = product->job;
    const size_t row = index / product->n_column_blocks * BLOCK_ROWS;
    const size_t column = index % product->n_column_blocks * product->block_columns;
    const fm_span rows = {row, FM_MIN(job->m, row + BLOCK_ROWS)};
    const fm_span columns = {column, FM_MIN(job->n, column + product->block_columns)};
    if (!job->is_upper_only || columns.end > rows.begin)
        product->kernels->multiply(ctx, job, rows, columns);
}

static void run_product_job(fm_context *ctx, const fm_product_kernels *kernels,
                            const fm_product_job *job)
{
    FM_ASSERT(!job->a.is_packed);
    FM_ASSERT(job->m <= 1 || job->c_stride >= job->n);

    if (job->m == 0 || job->n == 0)
        return;
    const bool is_parallel =
        ctx->n_threads > 1 && (double)job->m * (double)job->n * (double)job->k > MIN_PARALLEL_WORK;
    if (!is_parallel && job->m <= BLOCK_ROWS && job->n <= MAX_BLOCK_COLUMNS) {
        kernels->multiply(ctx, job, (fm_span){0, job->m}, (fm_span){0, job->n});
        return;
    }

    const size_t n_row_blocks = divide_round_up(job->m, BLOCK_ROWS);
    size_t min_column_blocks = divide_round_up(job->n, MAX_BLOCK_COLUMNS);
    if (is_parallel)
        min_column_blocks =
            FM_MAX(min_column_blocks, divide_round_up(3 * (size_t)ctx->n_threads, n_row_blocks));
    blocked_product product = {.kernels = kernels, .job = job};
    product.block_columns =
        divide_round_up(job->n, min_column_blocks * FM_PANEL_MULTIPLE) * FM_PANEL_MULTIPLE;
    product.n_column_blocks = divide_round_up(job->n, product.block_columns);

    const size_t n_blocks = n_row_blocks * product.n_column_blocks;
    if (is_parallel && n_blocks > 1)
        fm_parallel_for(ctx, n_blocks, multiply_block, &product);
    else
        for (size_t block = 0; block < n_blocks; block++)
            multiply_block(ctx, &product, block);
}

static const fm_matrix_kernels *select_kernels(const fm_context *ctx, const fm_matrix_view *b)
{
    return b->is_packed ? FM_KERNELS(b, fm_matrix) : FM_KERNELS(ctx, fm_matrix);
}

void fm_multiply_matrices(fm_context *ctx, size_t m, size_t n, size_t k, double alpha,
                          fm_matrix_view a, fm_matrix_view b, double beta, double *c,
                          size_t c_stride)
{
    const fm_product_job job = {m, n, k, alpha, beta, a, b, .c = c, .c_stride = c_stride};
    run_product_job(ctx, select_kernels(ctx, &b)->doubles, &job);
}

void fm_multiply_matricesf(fm_context *ctx, size_t m, size_t n, size_t k, float alpha,
                           fm_matrix_view a, fm_matrix_view b, float beta, float *c,
                           size_t c_stride)
{
    const fm_product_job job = {m, n, k, alpha, beta, a, b, .c = c, .c_stride = c_stride};
    run_product_job(ctx, select_kernels(ctx, &b)->floats, &job);
}

static fm_matrix_view pack_panels(fm_context *ctx, const fm_product_kernels *kernels, size_t k,
                                  size_t n, fm_matrix_view b, const void *weights)
{
    FM_ASSERT(!b.is_packed);

    const fm_product_job job = {.n = n, .k = k, .b = b, .weights = weights};
    const size_t width = kernels->panel_width, column_bytes = k * kernels->element_size;
    char *panels = fm_alloc(ctx, divide_round_up(n, width) * width, column_bytes);
    for (size_t first = 0; first < n; first += width) {
        kernels->pack(&job, first, panels + first * column_bytes);
        fm_check_interrupts(ctx);
    }
    return (fm_matrix_view){.data = panels, .is_packed = true, .isa = ctx->isa};
}

fm_matrix_view fm_pack_matrix(fm_context *ctx, size_t k, size_t n, fm_matrix_view b)
{
    return pack_panels(ctx, FM_KERNELS(ctx, fm_matrix)->doubles, k, n, b, NULL);
}

fm_matrix_view fm_pack_matrixf(fm_context *ctx, size_t k, size_t n, fm_matrix_view b)
{
    return pack_panels(ctx, FM_KERNELS(ctx, fm_matrix)->floats, k, n, b, NULL);
}

void fm_add_gram(fm_context *ctx, size_t n_rows, size_t n, const double *x, size_t x_stride,
                 const double *w, double *g, size_t g_stride)
{
    const fm_product_kernels *kernels = FM_KERNELS(ctx, fm_matrix)->doubles;
    fm_product_job job = {.m = n,
                          .n = n,
                          .k = n_rows,
                          .alpha = 1,
                          .beta = 1,
                          .a = fm_view_transposed(x, x_stride),
                          .b = fm_view_rows(x, x_stride),
                          .weights = w,
                          .c = g,
                          .c_stride = g_stride,
                          .is_upper_only = true};
    /* Otherwise each block of G's rows would pack the columns again. */
    if (n > 2 * BLOCK_ROWS && n_rows <= FM_PRODUCT_DEPTH)
        job.b = pack_panels(ctx, kernels, n_rows, n, job.b, w);
    run_product_job(ctx, kernels, &job);
    if (job.b.is_packed)
        fm_free(ctx, (void *)job.b.data);
}

double fm_dot(const fm_context *ctx, size_t n, const double *x, const double *y)
{
    return FM_KERNELS(ctx, fm_matrix)->dot(n, x, y);
}

void fm_axpy(const fm_context *ctx, size_t n, double alpha, const double *x, double *y)
{
    FM_KERNELS(ctx, fm_matrix)->axpy(n, alpha, x, y);
}

double fm_norm(const fm_context *ctx, size_t n, const double *x)
{
    double squares = fm_dot(ctx, n, x, x);
    if (isnan(squares) || (squares > 0x1p-900 && squares < INFINITY))
        return sqrt(squares);
    const double scale = squares < 1 ? 0x1p600 : 0x1p-600;
    squares = 0;
    for (size_t i = 0; i < n; i++)
        squares += (x[i] * scale) * (x[i] * scale);
    return sqrt(squares) / scale;
}
