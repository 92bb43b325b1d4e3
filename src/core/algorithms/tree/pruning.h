/* Cost-complexity pruning (Breiman, Friedman, Olshen and Stone, 1984, chapter 10). */
#ifndef FM_TREE_PRUNING_H
#define FM_TREE_PRUNING_H

#include "core/algorithms/tree/ensemble.h"

typedef struct fm_pruning_step {
    double alpha; /* the smallest cost per leaf at which this subtree is optimal */
    int32_t n_leaves;
    double error; /* the cover-weighted mean impurity of the leaves */
} fm_pruning_step;

typedef struct fm_pruning_path {
    int32_t n_steps;
    fm_pruning_step *steps; /* from the full tree, at alpha 0, to the root alone */
    double *node_alphas;    /* per node, the alpha at which its split is pruned */
} fm_pruning_path;

/*
 * Returns the weakest-link sequence, allocated on `ctx`. Reads each split's gain, and the root's
 * cover and impurity. A parent must precede its children, and every node must be reachable.
 */
fm_pruning_path fm_compute_pruning_path(fm_context *ctx, const fm_tree *tree);

#endif
