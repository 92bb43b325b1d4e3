/*
 * The in-memory form of a loaded ensemble, private to the ensemble model kind. It lives as long as
 * its fm_model, and most arrays point into the model's bytes. Only the scoring tables change after
 * loading.
 *
 * A tree is stored as its splits in preorder, each with the number of splits in its left subtree,
 * and its leaves from left to right. This encoding cannot express a cycle, and is traversed without
 * decoding.
 */
#ifndef FM_TREE_ENSEMBLE_LAYOUT_H
#define FM_TREE_ENSEMBLE_LAYOUT_H

#include <math.h>

#include "core/algorithms/tree/ensemble.h"

/*
 * Every scorer adds a score's trees in groups of four, as sum + ((a + b) + (c + d)), so that the
 * results are bit-identical. Each score's trees are padded to a multiple of four with single-leaf
 * trees of value 0.
 */
#define FM_TREE_GROUP_SIZE 4

/* A categorical feature with fewer levels than this uses a 64-bit bitset per test. */
#define FM_BITSET_LEVEL_LIMIT 63

/* The values of the stored field "link", which differ from those of fm_link. */
typedef enum fm_stored_link {
    FM_STORED_IDENTITY,
    FM_STORED_SIGMOID,
    FM_STORED_SOFTMAX,
    FM_STORED_EXP
} fm_stored_link;

static inline fm_stored_link fm_encode_link(fm_link link, int32_t n_classes)
{
    if (link == FM_LINK_LOGIT)
        return n_classes == 2 ? FM_STORED_SIGMOID : FM_STORED_SOFTMAX;
    return link == FM_LINK_LOG ? FM_STORED_EXP : FM_STORED_IDENTITY;
}

typedef struct fm_split {
    int32_t test;
    int32_t n_left_splits;
} fm_split;

typedef enum fm_test_type {
    FM_TEST_THRESHOLD,
    FM_TEST_BITSET,
    FM_TEST_LEVEL_LIST
} fm_test_type;

/* A split condition. Equal conditions are stored once, and splits refer to them by index. */
typedef struct fm_test {
    union {
        double threshold;
        uint64_t right_bits; /* bit fm_get_level_bin(value) is set if the value goes right */
        struct {
            int32_t first, count; /* in set_levels */
        } list;
    };
    int32_t feature;
    uint8_t type;
    bool default_right;
} fm_test;

typedef struct fm_stored_tree {
    const double *values; /* per leaf; NULL if the leaves hold class distributions */
    int32_t first_split;
    int32_t first_leaf;
    int32_t n_splits;
    int32_t depth;
} fm_stored_tree;

typedef struct fm_ensemble {
    bool averaged;
    fm_link link;
    int32_t n_scores;
    const double *base;

    int32_t n_trees;
    int32_t n_splits;
    int32_t max_tree_splits; /* in one tree */
    int32_t max_depth;
    const fm_stored_tree *trees;
    const fm_split *splits;
    /* The trees in summation order, grouped by score. NULL if the leaves hold distributions. */
    const fm_stored_tree *padded_trees;
    int32_t padded_trees_per_score;

    int32_t n_tests;
    const fm_test *tests;
    bool has_level_lists;          /* whether any test is FM_TEST_LEVEL_LIST */
    const double *test_thresholds; /* for a categorical test, the index of its level set */
    const int32_t *set_starts;
    const int32_t *set_levels;

    /* Per leaf: the class of a pure leaf, or n_classes + the index of its class distribution. */
    const int32_t *leaf_distributions;
    const int32_t *distribution_starts;
    const int32_t *distribution_classes;
    const double *distribution_probabilities;

    const fm_field *leaf_covers; /* FM_F32 if that is lossless, else FM_F64 */
    const double *importance;
    const uint8_t *has_null; /* per feature; NULL if unknown */
    /* NULL without node statistics. The node arrays cover splits and leaves, in preorder. */
    const double *node_rows;
    const double *node_impurities;
    const double *split_gains;

    struct fm_scoring_tables *tables; /* see scoring_tables.h; NULL if only traversal is used */
} fm_ensemble;

/*
 * A subtree: the splits [split, end), and its first leaf's index in the tree. A leaf has no splits.
 */
typedef struct fm_subtree {
    int32_t split, end, leaf;
} fm_subtree;

static inline fm_subtree fm_get_root(const fm_stored_tree *tree)
{
    return (fm_subtree){tree->first_split, tree->first_split + tree->n_splits, 0};
}

static inline bool fm_is_leaf(fm_subtree subtree)
{
    return subtree.split == subtree.end;
}

/* Branch-free, because the direction of a row is unpredictable. */
static inline fm_subtree fm_get_child(const fm_split *splits, fm_subtree subtree, bool right)
{
    int32_t n_left_splits = splits[subtree.split].n_left_splits;
    int32_t middle = subtree.split + 1 + n_left_splits;
    int32_t right_mask = -(int32_t)right;

    return (fm_subtree){subtree.split + 1 + (n_left_splits & right_mask),
                        middle + ((subtree.end - middle) & right_mask),
                        subtree.leaf + ((n_left_splits + 1) & right_mask)};
}

/* Binary search of the ascending `list`. */
static inline bool fm_list_contains_level(const int32_t *list, int32_t count, int32_t level)
{
    for (; count > 1; count -= count / 2)
        list += list[count / 2] <= level ? count / 2 : 0;
    return count == 1 && *list == level;
}

static inline bool fm_list_contains_unseen(const int32_t *list, int32_t count)
{
    return count > 0 && list[0] == FM_UNSEEN;
}

/* The bin of a categorical value: 0 for NULL, 1 for FM_UNSEEN, and 2 + level otherwise. */
#define FM_FIRST_LEVEL_BIN 2
static inline int32_t fm_get_level_bin(double value)
{
    return (int32_t)(value > -FM_FIRST_LEVEL_BIN ? value : -FM_FIRST_LEVEL_BIN) +
           FM_FIRST_LEVEL_BIN;
}

/* Returns true if `value` goes right. */
static inline bool fm_evaluate_test(const fm_ensemble *ensemble, const fm_test *test, double value)
{
    if (__builtin_expect(test->type == FM_TEST_THRESHOLD, 1))
        return (value > test->threshold) | ((isnan(value) != 0) & test->default_right);
    if (test->type == FM_TEST_BITSET)
        return test->right_bits >> fm_get_level_bin(value) & 1;
    return test->default_right !=
           fm_list_contains_level(ensemble->set_levels + test->list.first, test->list.count,
                                  fm_get_level_bin(value) - FM_FIRST_LEVEL_BIN);
}

/* Here and below, `leaf` is an index over the leaves of all trees. */
static inline double fm_get_leaf_cover(const fm_ensemble *ensemble, int32_t leaf)
{
    const fm_field *covers = ensemble->leaf_covers;

    return covers->type == FM_F32 ? ((const float *)covers->data)[leaf]
                                  : ((const double *)covers->data)[leaf];
}

/* An imported tree may have nodes of zero cover, whose children get one half each. */
static inline double fm_compute_cover_fraction(double child_cover, double parent_cover)
{
    return parent_cover > 0 ? child_cover / parent_cover : 0.5;
}

/* The classes with a nonzero probability in a leaf. */
typedef struct fm_class_distribution {
    int32_t count;
    const int32_t *classes;
    const double *probabilities;
} fm_class_distribution;

static inline fm_class_distribution fm_get_leaf_distribution(const fm_ensemble *ensemble,
                                                             int32_t leaf)
{
    static const double one = 1;
    int32_t distribution = ensemble->leaf_distributions[leaf] - ensemble->n_scores;

    if (distribution < 0)
        return (fm_class_distribution){1, &ensemble->leaf_distributions[leaf], &one};

    int32_t first = ensemble->distribution_starts[distribution];
    return (fm_class_distribution){ensemble->distribution_starts[distribution + 1] - first,
                                   ensemble->distribution_classes + first,
                                   ensemble->distribution_probabilities + first};
}

static inline bool fm_has_class_distributions(const fm_schema *schema, bool averaged)
{
    return averaged && schema->n_classes > 2;
}

/* Validates and loads everything but the scoring tables. */
fm_ensemble *fm_ensemble_load(fm_context *ctx, const fm_model *model);

/* Adds the outputs of all trees to `sums`, which holds n_scores values per row. */
typedef void fm_ensemble_scorer(fm_context *ctx, const fm_ensemble *ensemble, const double *x,
                                size_t stride, size_t n_rows, double *sums);

#endif
