/* The support vector machine with a linear kernel function, fitted as a linear model. */
#ifndef FM_LINEAR_TRAIN_LINEAR_SVM_H
#define FM_LINEAR_TRAIN_LINEAR_SVM_H

#include "core/train/learner.h"

/*
 * Reads the options c, loss, epsilon, max_iter, tol and standardize, and fills all of `fit`'s
 * results. Three or more classes are fitted one against the rest.
 */
void fm_fit_linear_svm(fm_fit *fit);
/*
 * Sets `midrange` and returns whether all targets are within "epsilon" of it. If so, and they are
 * not constant, it sets fit->notice.
 */
bool fm_check_constant_svm_fit(fm_fit *fit, const fm_dataset *data, double *midrange);

#endif
