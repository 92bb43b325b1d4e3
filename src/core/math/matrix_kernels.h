/* The SIMD kernels of matrix.c and eigen.c. The structs describe a single call. */
#ifndef FM_MATH_MATRIX_KERNELS_H
#define FM_MATH_MATRIX_KERNELS_H

#include "core/math/isa.h"
#include "core/math/matrix.h"

/* A product sums along k in chunks of this length, which determines its rounding. */
#define FM_PRODUCT_DEPTH ((size_t)256)
/* A multiple of every kernel's panel width. */
#define FM_PANEL_MULTIPLE ((size_t)48)
/* A strip is a row-major matrix with this many columns, each an eigenvector. */
#define FM_STRIP_WIDTH ((size_t)16)

/* C = alpha A diag(weights) B + beta C, in either precision. */
typedef struct fm_product_job {
    size_t m, n, k;
    double alpha, beta;
    fm_matrix_view a, b;
    const void *weights; /* optional */
    void *c;
    size_t c_stride;
    bool is_upper_only; /* elements below the diagonal may be skipped */
} fm_product_job;

typedef struct fm_span {
    size_t begin, end;
} fm_span;

typedef struct fm_product_kernels {
    size_t element_size;
    size_t panel_width;
    /* Computes one block of C. columns.begin is a multiple of FM_PANEL_MULTIPLE. */
    void (*multiply)(fm_context *ctx, const fm_product_job *job, fm_span rows, fm_span columns);
    /* Copies k rows of panel_width elements from column `first` of B, with zeros past column n. */
    void (*pack)(const fm_product_job *job, size_t first, void *panel);
} fm_product_kernels;

typedef struct fm_rotation {
    double cosine, sine;
} fm_rotation;

/* One Householder step of the tridiagonalization, on the upper triangle of A (n x n). */
typedef struct fm_reduction_step {
    size_t n;
    double *a;
    const double *v, *w, *next_v;
} fm_reduction_step;

typedef struct fm_matrix_kernels {
    const fm_product_kernels *doubles, *floats;
    double (*dot)(size_t n, const double *x, const double *y);
    void (*axpy)(size_t n, double alpha, const double *x, double *y);
    /* Subtracts v w' + w v' from `rows`, and adds their part of A next_v to `product`. */
    void (*update_rows)(const fm_reduction_step *step, fm_span rows, double *product);
    /* Applies rotations[i] to rows i and i + 1 of `strip`, for i from n - 1 down to 0. */
    void (*rotate_strip)(size_t n, const fm_rotation *rotations, double *strip);
    /*
     * Multiplies a strip by I - v v', where v is row k of A right of the diagonal. `dots` holds
     * v' strip, and is replaced by the same for row k - 1.
     */
    void (*reflect_strip)(size_t n, const double *a, size_t k, double *dots, double *strip);
} fm_matrix_kernels;

FM_DECLARE_KERNELS(fm_matrix);

#endif
