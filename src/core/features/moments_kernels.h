/* The interface of the SIMD loops that prepare dense columns for fm_moment_sums. They are
 * stateless. */
#ifndef FM_FEATURES_MOMENTS_KERNELS_H
#define FM_FEATURES_MOMENTS_KERNELS_H

#include "core/features/moments_sums.h"

/* The dense columns of the rows of `block` at `indexes`. Lives for one fm_moment_sums_add_rows()
 * call. */
typedef struct fm_dense_rows {
    const fm_block *block;
    const uint32_t *indexes;
    fm_dd_rows shifted;
    /*
     * Per column: the weighted sum and sum of squares, and whether a value was NULL or > max_abs.
     */
    double *sums, *squares;
    int64_t *out_of_range;
} fm_dense_rows;

typedef struct fm_moments_kernels {
    /*
     * Fills rows->shifted with scaled and shifted values, and 0 for those that are out of range.
     * With `exact`, it stores the rounding errors in values.low instead of computing `sums` and
     * `squares`.
     */
    void (*shift_rows)(const fm_moment_sums *sums, const fm_dense_rows *rows, bool exact);
    /* Replaces the collinear columns and their `squares` by the residuals in shifted.values.low. */
    void (*store_residuals)(const fm_preconditioner *preconditioner, const fm_dense_rows *rows);
    /* Adds weight * x, rounded to doubles, to `to`. */
    void (*add_row)(size_t n, double weight, const double *x, fm_dd_array to);
    double (*sum_logs)(size_t n, const double *x);
} fm_moments_kernels;

FM_DECLARE_KERNELS(fm_moments);

#endif
