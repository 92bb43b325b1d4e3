/*
 * The grower's private state. It is allocated by fm_grower_new(), lives as long as the grower, and
 * is reused for every tree.
 */
#ifndef FM_TREE_TRAIN_WORKSPACE_H
#define FM_TREE_TRAIN_WORKSPACE_H

#include "core/algorithms/tree/train/histogram_pool.h"
#include "core/algorithms/tree/train/partition_kernels.h"
#include "core/algorithms/tree/train/split_kernels.h"
#include "core/base/threads.h"

/* A node with at most this many rows has its row sums gathered once, for all features. */
#define FM_MAX_ORDERED_ROWS 65536u
/* A table needs this many rows for packed histogram construction. See histogram_kernels.h. */
#define FM_MIN_PACKING_ROWS 8192
#define FM_NOT_SAMPLED (-1)
#define FM_N_RANKS (UINT32_C(1) << 31)

/* The best split found so far, like LightGBM's SplitInfo. */
typedef struct fm_split_info {
    double score; /* -INFINITY until a valid split is found */
    int32_t feature;
    int32_t rank; /* the feature's index in the node's feature sample; the lower rank wins a tie */
    fm_sum_pair left_total;
    bool has_null;     /* whether any row of the node is NULL in `feature` */
    bool default_left; /* whether those rows go left */
    /*
     * Numerical split: the non-empty bins on each side of the threshold. right_bin is FM_NULL_BIN
     * if only NULL goes right.
     */
    int32_t left_bin, right_bin;
    /* Categorical split: the node's n_bins non-empty bins, of which the first n_left go left. */
    uint16_t *bins;
    size_t n_bins, n_left;
} fm_split_info;

/* The state of one node's split search. There are two, for the smaller and the larger child. */
typedef struct fm_split_search {
    int slot; /* the index of this search in `searches` and in each thread's `best_splits` */
    int32_t node;
    fm_split_evaluator evaluator;
    double *totals;         /* the storage of evaluator.totals */
    int32_t *class_indexes; /* per class, its index among the classes present in the node */
    double dispersion;      /* in fixed-point units: sum_gradients^2 / sum_hessians */
    double level_penalty;   /* per level of a categorical split, in score units */
    int32_t *features;      /* a permutation of the features; the first n_sampled are searched */
    int32_t *swap_indexes;  /* the swaps of the partial shuffle, so that it can be undone */
    int32_t *feature_ranks; /* per feature, its index in `features`, or FM_NOT_SAMPLED */
    int32_t n_sampled;
    /*
     * A table with sparse features has too many to shuffle. Its sample is the features whose
     * fm_compute_feature_rank() is in this range, and `features` lists only the dense ones.
     */
    uint32_t first_rank, end_rank;
    bool has_random_ranks;
    uint32_t rank_seed;
} fm_split_search;

/* A bijection on [0, FM_N_RANKS), so no two features tie. */
static inline int32_t fm_compute_feature_rank(const fm_split_search *search, int32_t feature)
{
    uint32_t rank = ((uint32_t)feature ^ search->rank_seed) * 0x9E3779B1u % FM_N_RANKS;
    rank = (rank ^ rank >> 15) * 0x85EBCA6Bu % FM_N_RANKS;
    return search->has_random_ranks ? (int32_t)rank : feature;
}

static inline bool fm_is_feature_sampled(const fm_split_search *search, int32_t feature)
{
    return (uint32_t)fm_compute_feature_rank(search, feature) - search->first_rank <
           search->end_rank - search->first_rank;
}

/* One thread's scratch buffers and partial results. */
typedef struct fm_thread_workspace {
    _Alignas(64) fm_split_info best_splits[2]; /* per search slot */
    /* Row sums in the order of a node's rows, like LightGBM's ordered_gradients. */
    fm_sum_pair *ordered_sums;
    int32_t ordered_node; /* the node whose rows are all in ordered_sums, or FM_LEAF */
    /* Per-bin accumulators, and the bitmap of non-empty wide bins. All are zero between uses. */
    fm_sum_pair *bin_sums, *wide_bin_sums;
    uint64_t *packed_bin_sums, *bitmap;
    fm_bin_offsets *offsets;
    fm_sum_pair total; /* this thread's part of fm_compute_node_total() */
    fm_compact_histogram histogram;
    fm_compact_histogram sorted_histogram; /* of a categorical feature, ordered by mean gradient */
    double *scores;
    uint64_t *sort_keys;
    uint16_t *bin_to_entry;
    /* For sparse histograms: a partial one that is zero between uses, and a batch of thresholds. */
    fm_sum_pair *slot_sums;
    fm_compact_histogram candidates;
    double *candidate_scores;
} fm_thread_workspace;

typedef struct fm_grower_workspace {
    /* Owns the arrays that grow. fm_grow_tree() reparents it to the context of the calling task. */
    fm_context *ctx;
    const fm_histogram_kernels *histogram_kernels;
    const fm_compaction_kernels *compaction_kernels;
    const fm_split_kernels *split_kernels;
    const fm_partition_kernels *partition_kernels;
    int n_threads;
    fm_thread_workspace *threads;
    fm_split_search searches[2];

    size_t n_narrow, n_wide;
    int32_t *narrow_features, *wide_features;
    fm_histogram_pool histogram_pool;
    size_t min_histogram_rows; /* smaller nodes are searched directly from their rows */
    /* Whether threads may divide a node's rows, each with bin_sums for all narrow features. */
    bool is_row_wise;
    bool has_categorical;
    struct fm_sparse_workspace *sparse; /* NULL if no feature is sparse */

    uint32_t *partition_buffer;
    size_t *chunk_left_offsets;
    uint8_t *bin_flags; /* scratch: one flag per bin of a categorical feature */

    size_t node_capacity;
    /* Nodes with a pending split: a stack, or for leaf-wise growth a max-heap by gain. */
    int32_t *queue;
    size_t n_queued;
    int32_t *levels; /* the level lists of the tree's categorical splits, concatenated */
    size_t n_levels, level_capacity;
} fm_grower_workspace;

/* Ensures capacity for two more nodes. Invalidates pointers to nodes and node states. */
void fm_reserve_nodes(fm_grower *grower);
/* Ensures capacity for `count` more levels. */
void fm_reserve_levels(fm_grower_workspace *workspace, size_t count);

fm_compact_histogram fm_allocate_compact_histogram(fm_context *ctx, size_t n_entries,
                                                   size_t n_sums);
/* Returns the histograms of `state`, if it has any, to their pools. */
void fm_release_node_histograms(fm_grower_workspace *workspace, fm_node_state *state);

typedef void fm_grower_task(fm_context *ctx, fm_thread_workspace *thread, void *arg, size_t index);

/*
 * Runs `n_tasks` tasks, in parallel if their estimated total time `cost_ns` justifies it. The tasks
 * must not allocate.
 */
void fm_run_grower_tasks(fm_context *ctx, const fm_grower_workspace *workspace, size_t cost_ns,
                         size_t n_tasks, fm_grower_task *task, void *arg);

static inline int64_t fm_get_sum_hessians(const fm_grower *grower, fm_sum_pair sums)
{
    return sums[FM_HESSIAN_COUNT] >> grower->count_bits;
}

static inline uint32_t fm_get_row_count(const fm_grower *grower, fm_sum_pair sums)
{
    return (uint32_t)(sums[FM_HESSIAN_COUNT] & ((INT64_C(1) << grower->count_bits) - 1));
}

#endif
