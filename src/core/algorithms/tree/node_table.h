/* Result rows that describe the trees of an ensemble model. They are allocated on `ctx`. */
#ifndef FM_TREE_NODE_TABLE_H
#define FM_TREE_NODE_TABLE_H

#include "core/algorithms/tree/ensemble.h"

/* Converts the user's 1-based tree `number` to an index. Fails if it is out of range. */
int32_t fm_resolve_tree_index(fm_context *ctx, const fm_model *model, int32_t number);
/* The rows of ml_tree_nodes() for one tree. */
fm_json fm_build_tree_node_rows(fm_context *ctx, const fm_model *model, int32_t index);
/* Rows (alpha, leaves, error). Fails unless the model is a single tree. */
fm_json fm_build_pruning_rows(fm_context *ctx, const fm_model *model);

#endif
