/*
 * A node's feature sample. It has max_features features or, in a table with sparse features, each
 * feature with probability max_features / n_features.
 */
#ifndef FM_TREE_TRAIN_FEATURE_SAMPLE_H
#define FM_TREE_TRAIN_FEATURE_SAMPLE_H

#include "core/algorithms/tree/train/workspace.h"

void fm_sample_features(const fm_grower *grower, fm_split_search *search);
/* Adds a feature, or with sparse features doubles the sample. False if it has all features. */
bool fm_extend_feature_sample(const fm_grower *grower, fm_split_search *search);
/* Must be called before the next node's sample. */
void fm_reset_feature_sample(const fm_grower *grower, fm_split_search *search);

#endif
