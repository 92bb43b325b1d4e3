/* The decision tree, random forest and gradient boosting learners. */
#ifndef FM_TREE_TRAIN_LEARNERS_H
#define FM_TREE_TRAIN_LEARNERS_H

#include "core/train/learner.h"

extern const fm_learner fm_tree_learner, fm_forest_learner, fm_boosting_learner;

#endif
