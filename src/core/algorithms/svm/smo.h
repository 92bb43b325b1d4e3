/*
 * The dual problem of every kernel SVM, in signed variables b (`beta`; y * alpha in LIBSVM):
 *
 *     maximize    target' b - b' K b / 2 - sum(ridge * b^2) / 2
 *     subject to  lower_bound <= b <= upper_bound, and sum(b) equal to its initial value
 *
 * A point has one or two variables; variable v belongs to point v % n_points. With f = K b, a
 * variable's gradient is target - f - ridge * b. As in LIBSVM, I_up is the set of variables that
 * can increase and I_low of those that can decrease. The gap is the maximum gradient in I_up minus
 * the minimum in I_low. An fm_dual lives as long as its context.
 */
#ifndef FM_SVM_SMO_H
#define FM_SVM_SMO_H

#include "core/algorithms/svm/kernel_matrix.h"

typedef struct fm_dual {
    fm_kernel_matrix *matrix;
    size_t n_points, n_variables;
    /*
     * For nu-SVC and nu-SVR: variables with upper_bound > 0 form group 1, the others group 0, and
     * each group has an equality constraint.
     */
    bool has_two_constraints;
    double *target, *lower_bound, *upper_bound, *ridge, *beta; /* per variable */
    double *f;                                                 /* per point */
} fm_dual;

/* Returns a problem whose arrays are zeroed. */
fm_dual fm_dual_new(fm_context *ctx, fm_kernel_matrix *matrix, size_t n_points, size_t n_variables);
/* Returns the bytes that fm_dual_new() and fm_dual_solve() need. */
size_t fm_dual_estimate_memory(size_t n_variables);
/* Returns the sum of the point's variables in `beta`. */
double fm_dual_get_coefficient(const fm_dual *dual, const double *beta, size_t point);
/* Copies `beta` into the variables, and updates f. */
void fm_dual_set_variables(fm_context *ctx, fm_dual *dual, const double *beta);

/*
 * Reduces the gap below `tol`, decrementing `remaining_iterations`. Returns whether it converged.
 */
bool fm_dual_solve(fm_context *ctx, fm_dual *dual, double tol, int64_t *remaining_iterations);
/*
 * Returns the Lagrange multiplier of the group's equality constraint (LIBSVM's -rho). At the
 * optimum, it is the gradient of each free variable of the group.
 */
double fm_dual_compute_multiplier(const fm_dual *dual, size_t group);

#endif
