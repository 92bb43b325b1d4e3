/*
 * The split search of sparse features. The sums of a feature's zero bin are the node's total minus
 * those of its other bins, so a search costs only entries and slots. Its state belongs to a grower.
 *
 * A node with many entries keeps a pooled histogram, with one sum per slot, and passes it on to its
 * larger child. Other nodes, and all with over two classes, are searched directly from their
 * entries. The results are identical.
 */
#ifndef FM_TREE_TRAIN_SPARSE_SEARCH_H
#define FM_TREE_TRAIN_SPARSE_SEARCH_H

#include "core/algorithms/tree/train/workspace.h"

typedef struct fm_sparse_workspace {
    /*
     * A split needs min_samples_leaf entries, so only a prefix of the columns can be split. These
     * are the totals of that prefix, and where it ends in each row.
     */
    size_t n_columns, n_slots, n_entries;
    const uint32_t *row_ends;
    fm_histogram_pool pool;
    size_t min_histogram_rows;
    uint32_t *sampled_columns;

    /* The direct search. The first two are zero between uses. */
    fm_sum_pair *row_sums;    /* per row of the table; zero unless it is in the node */
    uint32_t *column_cursors; /* per column: its entry count in the node, then a buffer index */
    size_t buffer_capacity;   /* of the next two: the node's entries, by column */
    uint32_t *buffer_rows;
    uint16_t *buffer_bins;

    uint8_t *row_flags; /* for the partition: per row of the table, zero between uses */
} fm_sparse_workspace;

/* sparse_histogram.c */

/* Sets grower->workspace->sparse, and the sparse buffers of the threads. */
void fm_init_sparse_workspace(fm_context *ctx, const fm_grower *grower);
/* Gives the histogram of `parent`, if it has one, to its child `larger`, less `smaller`. */
void fm_subtract_sparse_histogram(fm_context *ctx, const fm_grower *grower, int32_t parent,
                                  int32_t smaller, int32_t larger);
/* Searches the sparse features in the rank range of `search`, and updates the `best_splits`. */
void fm_find_sparse_splits(fm_context *ctx, const fm_grower *grower, const fm_split_search *search);

/* sparse_columns.c */

/* Sets sampled_columns to those in the rank range of `search`, and returns their count. */
size_t fm_list_sampled_columns(const fm_grower *grower, const fm_split_search *search);
/* fm_find_sparse_splits() for a node without a histogram. */
void fm_find_splits_from_entries(fm_context *ctx, const fm_grower *grower,
                                 const fm_split_search *search);

#endif
