/*
 * Sequential minimal optimization (SMO) on a working set whose kernel matrix is precomputed. See
 * smo.h for the problem. The caller owns all arrays.
 */
#ifndef FM_SVM_SMO_KERNELS_H
#define FM_SVM_SMO_KERNELS_H

#include "core/math/isa.h"

/*
 * Variables before `group_boundary` have one equality constraint, and the rest have another. Both
 * counts are multiples of 8.
 */
typedef struct fm_smo_working_set {
    size_t size, group_boundary;
    double *matrix; /* size x size, with the ridge on its diagonal */
    double *beta, *lower_bound, *upper_bound, *gradient;
    double *scratch; /* 4 x size */
} fm_smo_working_set;

typedef struct fm_smo_kernels {
    /* Iterates until the gap is below `tol` or no progress is made. Returns the iteration count. */
    int64_t (*solve_working_set)(fm_context *ctx, const fm_smo_working_set *working_set, double tol,
                                 int64_t max_iterations);
} fm_smo_kernels;

FM_DECLARE_KERNELS(fm_smo);

#endif
