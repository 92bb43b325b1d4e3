/* The k-nearest-neighbors learner. Its descriptor is a constant. */
#ifndef FM_NEIGHBORS_LEARNER_H
#define FM_NEIGHBORS_LEARNER_H

#include "core/train/learner.h"

extern const fm_learner fm_knn_learner;

#endif
