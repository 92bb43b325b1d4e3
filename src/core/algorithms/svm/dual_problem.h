/*
 * Fits one decision function: a regression, or the binary classifier of one pair of classes. The
 * caller owns the settings, the problem and its arrays.
 */
#ifndef FM_SVM_DUAL_PROBLEM_H
#define FM_SVM_DUAL_PROBLEM_H

#include "core/algorithms/svm/kernel_function.h"

typedef struct fm_svm_settings {
    fm_svm_kernel svm_kernel;
    double max_kernel_value; /* upper bound on |K| between training rows */
    double c;
    double nu; /* 0 for C-SVC and epsilon-SVR */
    double epsilon;
    bool squared_loss; /* squared hinge or squared epsilon-insensitive */
    double tol;
    int64_t max_iterations;
    size_t cache_bytes;
    int32_t n_folds;                   /* for out-of-fold margins; may be 0 */
    const double *const *fold_weights; /* per fold and row, the training weight */
    const int32_t *test_folds;         /* per row, the fold that gives its margin, or -1 */
} fm_svm_settings;

typedef struct fm_svm_problem {
    size_t n_points;
    const uint32_t *rows; /* the row index of each point, ascending */

    /* Outputs. The arrays have one element per point. */
    double *coefficients;
    double *margins; /* classification: f(x), out-of-fold for a test row */
    double bias;
    double epsilon; /* regression: the given value, or the one that nu implies */
    int64_t n_iterations;
    bool converged;
} fm_svm_problem;

/* `rows->w` must not be NULL. The caller releases the memory that these allocate on `ctx`. */
void fm_svm_solve_classification(fm_context *ctx, const fm_svm_settings *settings,
                                 const fm_block *rows, double positive_class,
                                 fm_svm_problem *problem);
void fm_svm_solve_regression(fm_context *ctx, const fm_svm_settings *settings, const fm_block *rows,
                             fm_svm_problem *problem);

/* Returns the approximate bytes that either function needs, excluding the kernel cache. */
size_t fm_svm_estimate_memory(const fm_svm_kernel *svm_kernel, size_t n_points);

#endif
