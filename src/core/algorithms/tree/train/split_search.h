/* The best split of a node over all its sampled features. */
#ifndef FM_TREE_TRAIN_SPLIT_SEARCH_H
#define FM_TREE_TRAIN_SPLIT_SEARCH_H

#include "core/algorithms/tree/train/grower.h"

/*
 * These search the root, or both children of `parent`. A split that is found is recorded in the
 * node's state and in its fm_node, but the node stays a leaf until the grower applies the split.
 */
void fm_find_root_split(fm_context *ctx, fm_grower *grower);
void fm_find_child_splits(fm_context *ctx, fm_grower *grower, int32_t parent);

/* sum_gradients / (sum_hessians + l2) in fixed-point units, clamped to the node's output bounds. */
double fm_compute_scaled_output(const fm_grower *grower, const fm_node_state *state);

#endif
