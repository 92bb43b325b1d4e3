/*
 * Matrix products and vector operations. Matrices are row-major. Products check for interrupts, run
 * in parallel when they are large, and free their temporary memory before they return.
 *
 * Each element of a product is summed in order along k. It therefore does not depend on the other
 * rows or columns, on packing or on the thread count, and is the same on every instruction set that
 * has a fused multiply-add.
 */
#ifndef FM_MATH_MATRIX_H
#define FM_MATH_MATRIX_H

#include "core/base/context.h"

/* Element (i, j) is data[i * row_step + j * column_step]. */
typedef struct fm_matrix_view {
    const void *data; /* double, or float for the functions that end in `f` */
    size_t row_step;
    size_t column_step;
    bool is_packed; /* only from fm_pack_matrix() */
    fm_isa isa;     /* if packed: the instruction set whose panel layout it has */
} fm_matrix_view;

static inline fm_matrix_view fm_view_rows(const void *data, size_t stride)
{
    return (fm_matrix_view){.data = data, .row_step = stride, .column_step = 1};
}

static inline fm_matrix_view fm_view_transposed(const void *data, size_t stride)
{
    return (fm_matrix_view){.data = data, .row_step = 1, .column_step = stride};
}

/* C (m x n) = alpha A (m x k) B (k x n) + beta C. With beta 0, C is not read. */
void fm_multiply_matrices(fm_context *ctx, size_t m, size_t n, size_t k, double alpha,
                          fm_matrix_view a, fm_matrix_view b, double beta, double *c,
                          size_t c_stride);
void fm_multiply_matricesf(fm_context *ctx, size_t m, size_t n, size_t k, float alpha,
                           fm_matrix_view a, fm_matrix_view b, float beta, float *c,
                           size_t c_stride);

/*
 * Copies B (k x n) into the layout that products read, for a B that is used many times. The copy
 * belongs to `ctx`, and is valid only as `b`, with the same k and at most this n. Products with it
 * use the instruction set of `ctx`.
 */
fm_matrix_view fm_pack_matrix(fm_context *ctx, size_t k, size_t n, fm_matrix_view b);
fm_matrix_view fm_pack_matrixf(fm_context *ctx, size_t k, size_t n, fm_matrix_view b);

/*
 * G (n x n) += X' diag(w) X, for n_rows rows of X. `w` may be negative, or NULL for unit weights.
 * Only the upper triangle is valid, and some elements below it are overwritten.
 */
void fm_add_gram(fm_context *ctx, size_t n_rows, size_t n, const double *x, size_t x_stride,
                 const double *w, double *g, size_t g_stride);

/* The vector operations do not check for interrupts. */
double fm_dot(const fm_context *ctx, size_t n, const double *x, const double *y);
/* y += alpha x */
void fm_axpy(const fm_context *ctx, size_t n, double alpha, const double *x, double *y);
/* The Euclidean norm, without intermediate overflow or underflow. */
double fm_norm(const fm_context *ctx, size_t n, const double *x);

#endif
