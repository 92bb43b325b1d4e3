/*
 * Double-double arithmetic: a value is the unevaluated sum of two doubles, and has about 32 digits.
 * The Cholesky factor of a Gram matrix in this precision is as accurate as QR in double precision.
 * Arrays belong to the context that allocated them.
 */
#ifndef FM_MATH_DOUBLE_DOUBLE_H
#define FM_MATH_DOUBLE_DOUBLE_H

#include <math.h>

#include "core/math/isa.h"

typedef struct fm_dd {
    double high, low;
} fm_dd;

static inline fm_dd fm_dd_from_double(double value)
{
    return (fm_dd){value, 0};
}

/* a + b exactly (Knuth). */
static inline fm_dd fm_dd_two_sum(double a, double b)
{
    const double sum = a + b, b_part = sum - a;
    return (fm_dd){sum, (a - (sum - b_part)) + (b - b_part)};
}

/*
 * The error is small relative to the operands, not to the result, which suffices for dot products.
 */
static inline fm_dd fm_dd_add(fm_dd a, fm_dd b)
{
    const fm_dd sum = fm_dd_two_sum(a.high, b.high);
    return fm_dd_two_sum(sum.high, sum.low + (a.low + b.low));
}

static inline fm_dd fm_dd_negate(fm_dd a)
{
    return (fm_dd){-a.high, -a.low};
}

static inline fm_dd fm_dd_subtract(fm_dd a, fm_dd b)
{
    return fm_dd_add(a, fm_dd_negate(b));
}

static inline fm_dd fm_dd_multiply(fm_dd a, fm_dd b)
{
    const double product = a.high * b.high;
    const double remainder = fma(a.high, b.high, -product) + (a.high * b.low + a.low * b.high);
    const double high = product + remainder;
    return (fm_dd){high, remainder - (high - product)};
}

/* `power` is a power of two. */
static inline fm_dd fm_dd_scale(fm_dd a, double power)
{
    return (fm_dd){a.high * power, a.low * power};
}

static inline fm_dd fm_dd_divide(fm_dd a, fm_dd b)
{
    const double first = a.high / b.high;
    const fm_dd remainder = fm_dd_subtract(a, fm_dd_multiply(b, fm_dd_from_double(first)));
    return fm_dd_two_sum(first, remainder.high / b.high);
}

/* An array of fm_dd, stored as two arrays so that SIMD code can load them. */
typedef struct fm_dd_array {
    double *high, *low;
} fm_dd_array;

/* Allocates `count` zeros. Free them with fm_free(ctx, array.high). */
fm_dd_array fm_dd_array_new(fm_context *ctx, size_t count);

static inline fm_dd_array fm_dd_array_slice(fm_dd_array array, size_t first)
{
    return (fm_dd_array){array.high + first, array.low + first};
}

static inline fm_dd fm_dd_array_get(fm_dd_array array, size_t i)
{
    return (fm_dd){array.high[i], array.low[i]};
}

static inline void fm_dd_array_set(fm_dd_array array, size_t i, fm_dd value)
{
    array.high[i] = value.high;
    array.low[i] = value.low;
}

static inline void fm_dd_array_add(fm_dd_array array, size_t i, fm_dd value)
{
    fm_dd_array_set(array, i, fm_dd_add(fm_dd_array_get(array, i), value));
}

/* A triangle is a lower triangular matrix in packed row-major order, so it grows by appending. */
static inline size_t fm_get_triangle_size(size_t n)
{
    return n * (n + 1) / 2;
}

static inline size_t fm_get_triangle_index(size_t i, size_t j)
{
    return fm_get_triangle_size(FM_MAX(i, j)) + FM_MIN(i, j);
}

static inline fm_dd_array fm_get_triangle_row(fm_dd_array triangle, size_t i)
{
    return fm_dd_array_slice(triangle, fm_get_triangle_size(i));
}

/* The maximum fm_dd_rows.count. */
#define FM_DD_MAX_ROWS ((size_t)128)

/* A row-major block of rows. `stride` is a multiple of 8. */
typedef struct fm_dd_rows {
    size_t count, stride;
    fm_dd_array values;
    const double *weights; /* NULL for unit weights */
} fm_dd_rows;

/* Adds the weighted Gram matrix of the first n columns of `rows` to `triangle`. */
void fm_dd_add_gram(fm_context *ctx, const fm_dd_rows *rows, size_t n, fm_dd_array triangle);

/*
 * Updates the Gram matrix `triangle` as if each column i, times multipliers[i], were added to
 * column j.
 */
void fm_dd_combine_columns(fm_context *ctx, size_t n, fm_dd_array triangle, size_t j,
                           const double *multipliers);

/* A column's centered norm, and a bound on the norm of its rounding error. */
typedef struct fm_column_norm {
    double norm, rounding_error;
} fm_column_norm;

/* `norm` is that of the centered column, and uncentered_norm that of the original one. */
fm_column_norm fm_make_column_norm(double norm, double uncentered_norm);

/*
 * Replaces the Gram matrix `triangle` by its Cholesky factor L. A column is aliased, and zero in L,
 * if the norm of its residual on the preceding columns is within their combined rounding error.
 * Columns from n_tested on are aliased only if that residual is 0.
 */
void fm_dd_cholesky(fm_context *ctx, size_t n, fm_dd_array triangle, const fm_column_norm *norms,
                    size_t n_tested);
/*
 * The coefficients of column j regressed on the j preceding columns, from L; 0 for aliased columns.
 */
void fm_dd_regress_column(fm_context *ctx, fm_dd_array factor, size_t j, fm_dd_array coefficients);

typedef struct fm_double_double_kernels {
    fm_dd (*dot)(size_t n, fm_dd_array x, fm_dd_array y);
    void (*axpy)(size_t n, fm_dd alpha, fm_dd_array x, fm_dd_array y);
    /* Rows [first, first + count) of fm_dd_add_gram(), where count <= FM_GRAM_BLOCK_ROWS. */
    void (*add_gram_block)(const fm_dd_rows *rows, size_t first, size_t count,
                           fm_dd_array triangle);
} fm_double_double_kernels;

#define FM_GRAM_BLOCK_ROWS ((size_t)8)

FM_DECLARE_KERNELS(fm_double_double);

#endif
