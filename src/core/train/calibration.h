/*
 * Probabilities from an SVM's scores: sigmoid(slope * f) for two classes, and softmax(slope * f)
 * for more. The slope is positive and there is no offset, so the most probable class is always the
 * one that the scores choose.
 */
#ifndef FM_TRAIN_CALIBRATION_H
#define FM_TRAIN_CALIBRATION_H

#include "core/base/context.h"

/*
 * The maximum-likelihood slope, with Platt's smoothed targets so that it is finite on separable
 * rows. A row of `scores` is one margin of class 1, or with more than two classes a finite score
 * for each. `y` holds class indexes, and `w` may be NULL. No state outlives the call.
 */
double fm_fit_calibration_slope(fm_context *ctx, const double *scores, const double *y,
                                const double *w, size_t n_rows, int32_t n_classes);

#endif
