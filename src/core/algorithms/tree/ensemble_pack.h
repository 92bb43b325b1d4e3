/*
 * The writer's state and its packed trees, from fm_ensemble_set_tree() until fm_ensemble_write().
 */
#ifndef FM_TREE_ENSEMBLE_PACK_H
#define FM_TREE_ENSEMBLE_PACK_H

#include "core/algorithms/tree/ensemble_layout.h"

typedef struct fm_packed_split {
    union {
        double threshold;
        struct {
            int32_t first, count;
        } set;
    };
    int32_t n_left_splits;
    uint32_t feature : 31;
    uint32_t default_left : 1;
} fm_packed_split;

/* One tree in stored order. Its arrays follow it in one allocation. */
typedef struct fm_packed_tree {
    int32_t n_splits, n_levels, n_distributions, n_probabilities, depth;
    bool covers_fit_floats;
    fm_packed_split *splits;
    int32_t *levels;
    double *covers, *values;
    int32_t *leaf_distributions, *distribution_sizes, *distribution_classes;
    double *distribution_probabilities;
    double *rows, *impurities, *gains;
    double *importance;
} fm_packed_tree;

struct fm_ensemble_writer {
    fm_context *ctx;
    fm_context *tree_ctx; /* owns packed trees, so that releasing a mark on `ctx` keeps them */
    fm_ensemble_spec spec;
    bool has_distributions;
    fm_packed_tree **trees;
};

static inline bool fm_is_categorical_feature(const fm_ensemble_writer *writer, int32_t feature)
{
    return writer->spec.schema->features[feature].role == FM_CATEGORY;
}

#endif
