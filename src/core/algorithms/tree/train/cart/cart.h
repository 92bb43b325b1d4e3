/*
 * CART trees, whose leaves hold a mean or class probabilities: the single tree, and each tree of a
 * forest. An fm_cart lasts for one fit and grows one tree at a time.
 */
#ifndef FM_TREE_TRAIN_CART_H
#define FM_TREE_TRAIN_CART_H

#include "core/algorithms/tree/train/grower.h"
#include "core/train/learner.h"

typedef struct fm_cart {
    fm_grower *grower;
    /* Set by the caller: the number of times that each row is drawn for the next tree. */
    uint8_t *draw_counts;
    const bool *is_replica; /* optional, from fm_find_replicas(); such a row gets the previous row's
                               draws */
    /* A power of two. Undrawn rows at its multiples are partitioned as out-of-bag rows. */
    size_t out_of_bag_stride;
    double min_impurity_decrease;
    int64_t *hessian_counts;
} fm_cart;

#define FM_CART_ROW_BYTES (FM_GROWER_ROW_BYTES + sizeof(uint8_t) + sizeof(int64_t))

fm_cart fm_cart_new(const fm_fit *fit, const fm_binned_table *table, const fm_grower_config *config,
                    int n_threads);

/*
 * The nodes belong to the grower until its next tree; the values are allocated on `ctx`. Without
 * `with_node_stats`, only the leaves get a value and a cover, and no node gets an impurity.
 */
fm_tree fm_cart_grow(fm_context *ctx, fm_cart *cart, uint64_t seed, bool with_node_stats);

#endif
