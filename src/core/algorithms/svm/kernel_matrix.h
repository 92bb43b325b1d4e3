/*
 * The SVM kernel matrix of a set of points, which is never materialized. Rows are computed in
 * batches by a matrix product, only for the columns of the active points, and are cached where that
 * is faster. Results are independent of the cache size and the thread count.
 *
 * A matrix references its constructor's arguments, and allocates on that context for its whole
 * life.
 */
#ifndef FM_SVM_KERNEL_MATRIX_H
#define FM_SVM_KERNEL_MATRIX_H

#include "core/algorithms/svm/kernel_function.h"

typedef struct fm_kernel_matrix fm_kernel_matrix;

/* Point p is the encoded row `rows[p]` of `x`. No points are active initially. */
fm_kernel_matrix *fm_kernel_matrix_new(fm_context *ctx, const fm_svm_kernel *svm_kernel,
                                       const double *x, const uint32_t *rows, size_t n_points,
                                       size_t cache_bytes);
/* Returns the bytes that a matrix needs, excluding its cache. */
size_t fm_kernel_matrix_estimate_memory(const fm_svm_kernel *svm_kernel, size_t n_points);

/*
 * Returns true if rows are so expensive and so few that keeping the cache is faster than shrinking.
 */
bool fm_kernel_matrix_should_skip_shrinking(const fm_kernel_matrix *matrix);
/* Selects the columns to compute. A change invalidates the cache. */
void fm_kernel_matrix_set_active_points(fm_kernel_matrix *matrix, const uint32_t *points,
                                        size_t count);

/*
 * For each active point p: f[p] += the sum of deltas[i] * K(points[i], p). `points` are distinct.
 */
void fm_kernel_matrix_add_rows(fm_kernel_matrix *matrix, const uint32_t *points,
                               const double *deltas, size_t count, double *f);

/* Writes the count x count submatrix of any `points`. `count` is a multiple of 8. */
void fm_kernel_matrix_compute_submatrix(fm_kernel_matrix *matrix, const uint32_t *points,
                                        size_t count, double *out);

#endif
