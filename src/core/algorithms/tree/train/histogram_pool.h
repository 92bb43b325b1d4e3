/*
 * A bounded pool of node histograms, like LightGBM's HistogramPool but without eviction: a node
 * that gets no histograms is searched directly from its rows. The pool lives as long as its grower,
 * and is not thread-safe.
 */
#ifndef FM_TREE_TRAIN_HISTOGRAM_POOL_H
#define FM_TREE_TRAIN_HISTOGRAM_POOL_H

#include "core/algorithms/tree/train/histogram_kernels.h"

/* Each item holds one node's narrow or sparse histograms. A zeroed pool is valid and has capacity
 * 0. */
typedef struct fm_histogram_pool {
    fm_context *ctx; /* owns the items, which are allocated on first use */
    size_t item_bytes;
    size_t capacity, n_allocated, n_free;
    void **free_list;
} fm_histogram_pool;

/* Allocates the free list on `ctx`. Items are later allocated on `item_ctx`. */
fm_histogram_pool fm_histogram_pool_new(fm_context *ctx, fm_context *item_ctx, size_t item_bytes);
/* Returns uninitialized histograms, or NULL if the pool or the memory budget is exhausted. */
void *fm_acquire_histograms(fm_histogram_pool *pool);
/* Returns `item`, which may be NULL, to the pool. */
void fm_release_histograms(fm_histogram_pool *pool, void *item);

#endif
