/*
 * Trains an SVM in the dual, for any kernel function and for nu-SVC and nu-SVR. All state lasts for
 * one fit.
 */
#ifndef FM_SVM_KERNEL_SVM_H
#define FM_SVM_KERNEL_SVM_H

#include "core/algorithms/svm/dual_problem.h"
#include "core/train/learner.h"

/*
 * Reads the options and scales the kernel function to `rows`. Leaves the folds and the cache unset.
 */
fm_svm_settings fm_resolve_svm_settings(fm_fit *fit, const fm_block *rows);

/* Fills all of `fit`'s results. Three or more classes are fitted in pairs. */
void fm_fit_kernel_svm(fm_fit *fit);

#endif
