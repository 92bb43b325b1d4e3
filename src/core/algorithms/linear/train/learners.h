/* The linear and logistic regression learners. */
#ifndef FM_LINEAR_TRAIN_LEARNERS_H
#define FM_LINEAR_TRAIN_LEARNERS_H

#include "core/train/learner.h"

extern const fm_learner fm_linear_learner, fm_logistic_learner;

#endif
