/*
 * Factorizations of row-major matrices of finite values. A triangular factor R is upper triangular,
 * with A = R'R. If a column is aliased (a linear combination of the preceding columns), its row of
 * R is zero and the solves return 0 for it, as if the column were absent.
 *
 * All functions check for interrupts and free their temporary memory before they return.
 */
#ifndef FM_MATH_CHOLESKY_H
#define FM_MATH_CHOLESKY_H

#include "core/base/context.h"

/*
 * Replaces a positive semidefinite A by R, with zeros below the diagonal. Reads only the upper
 * triangle. Column j is aliased if its squared pivot is at most `tolerance` times A[j][j]; rounding
 * makes about 1e-12 the minimum useful `tolerance`. Returns the rank.
 */
size_t fm_cholesky(fm_context *ctx, size_t n, double *a, size_t stride, double tolerance);

/* These replace `b` by the solution x of R x = b, R'x = b and R'R x = b, respectively. */
void fm_solve_upper(fm_context *ctx, size_t n, const double *r, size_t stride, double *b);
void fm_solve_transposed(fm_context *ctx, size_t n, const double *r, size_t stride, double *b);
void fm_solve_cholesky(fm_context *ctx, size_t n, const double *r, size_t stride, double *b);

/* Replaces R by its inverse, in which an aliased row and column are zero. A^-1 is R^-1 R^-1'. */
void fm_invert_upper(fm_context *ctx, size_t n, double *r, size_t stride);

/*
 * Sets `values` to all n eigenvalues of the symmetric matrix A in descending order, and the rows of
 * `vectors` (n_vectors x n) to the unit eigenvectors of the first n_vectors. Reads and overwrites
 * the upper triangle of A.
 */
void fm_compute_eigenpairs(fm_context *ctx, size_t n, double *a, double *values, size_t n_vectors,
                           double *vectors);

#endif
