/* The support vector machine learner. Its descriptor is a constant. */
#ifndef FM_SVM_LEARNER_H
#define FM_SVM_LEARNER_H

#include "core/train/learner.h"

extern const fm_learner fm_svm_learner;

#endif
