/*
 * The interface for writing and inspecting tree ensembles. One model kind, fm_ensemble_kind, stores
 * a decision tree, a forest or a boosted model; docs/methods/ensembles.md lists its fields. A
 * writer and an unpacked tree live as long as the context that they were created on.
 */
#ifndef FM_TREE_ENSEMBLE_H
#define FM_TREE_ENSEMBLE_H

#include "core/math/links.h"
#include "core/model/model.h"

#define FM_LEAF (-1)

typedef struct fm_node {
    int32_t feature;              /* FM_LEAF for a leaf */
    int32_t left, right;          /* indexes into the tree's nodes */
    const struct fm_node *parent; /* set only in unpacked trees; NULL at the root */
    bool default_left;            /* the branch of NULL, and of levels not seen in training */
    /* A numerical or ordinal value goes left if <= threshold. INFINITY separates only NULL. */
    double threshold;
    /*
     * Categorical split: the ascending levels that take the non-default branch. An imported split
     * may list FM_UNSEEN first.
     */
    const int32_t *levels;
    int32_t n_levels;

    double cover;    /* the total weight of the training rows that reach the node */
    double n_rows;   /* the number of those rows */
    double impurity; /* NaN if not applicable */
    double gain;     /* the decrease in cover * impurity or, in boosting, in the loss */
} fm_node;

/*
 * The root is node 0. A writer accepts the other nodes in any order, and ignores unreachable ones.
 */
typedef struct fm_tree {
    int32_t n_nodes;
    const fm_node *nodes;
    /*
     * `width` values per node: n_classes probabilities for averaged trees with over two classes,
     * and otherwise 1. For two classes, an averaged tree holds the probability of class 1. A writer
     * reads only the leaves' values. In an unpacked tree, a split holds the cover-weighted mean of
     * its leaves.
     */
    int32_t width;
    const double *values;
} fm_tree;

typedef struct fm_ensemble_spec {
    const fm_schema *schema;
    /*
     * If true, the score is the mean of the trees, and the link is the identity. If false, tree t
     * adds to score t % fm_get_score_count(), starting from `base`, and its leaf values include the
     * learning rate.
     */
    bool averaged;
    fm_link link;
    const double *base;   /* fm_get_score_count() values; NULL for zeros */
    bool omit_node_stats; /* for forests: do not store rows, impurity and gain per node */
    /* Optional, per feature: whether training saw a NULL. Rules mention NULL only if it did. */
    const bool *has_null;
    const double *initial_gains; /* optional, per feature: added to the gains of its splits */
} fm_ensemble_spec;

typedef struct fm_ensemble_writer fm_ensemble_writer;

/* Copies `spec`. Marks taken on `ctx` after this call may be released while trees are added. */
fm_ensemble_writer *fm_ensemble_begin(fm_context *ctx, const fm_ensemble_spec *spec,
                                      int32_t max_trees);
/*
 * Packs a copy of `tree`, at about 32 bytes per leaf without node statistics. `ctx` is the context
 * of fm_ensemble_begin(), or of one of its tasks: tasks may set different trees concurrently.
 * Returns the tree's approximate size in the model, assuming that its threshold tests also occur in
 * other trees.
 */
size_t fm_ensemble_set_tree(fm_context *ctx, fm_ensemble_writer *writer, int32_t index,
                            const fm_tree *tree);
/*
 * Writes trees 0 .. n_trees - 1, the feature importances, "info.trees", "info.leaves" (the total)
 * and "info.depth" (the maximum). `n_trees` may be 0 unless the trees are averaged.
 */
void fm_ensemble_write(fm_ensemble_writer *writer, int32_t n_trees, fm_writer *out);

/* Below, `model` is of fm_ensemble_kind. */

int32_t fm_ensemble_get_tree_count(const fm_model *model);
bool fm_ensemble_is_averaged(const fm_model *model);
/*
 * Unpacks tree `index` (0-based) in breadth-first order: a parent precedes its children, and right
 * is left + 1. Without node statistics, rows, impurity and gain are NaN. Thresholds are in the
 * units of the encoded row. Level lists point into `model`.
 */
fm_tree fm_ensemble_unpack_tree(fm_context *ctx, const fm_model *model, int32_t index);

extern const fm_model_kind fm_ensemble_kind;

#endif
