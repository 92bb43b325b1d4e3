/* The learner behind ml_train_pca(). */
#ifndef FM_PCA_LEARNER_H
#define FM_PCA_LEARNER_H

#include "core/train/learner.h"

extern const fm_learner fm_pca_learner;

#endif
