/*
 * Histogram construction. The fm_find_splits_* functions pass each feature's histogram to
 * fm_find_feature_split(), which leaves the results in the threads' `best_splits`.
 */
#ifndef FM_TREE_TRAIN_HISTOGRAM_H
#define FM_TREE_TRAIN_HISTOGRAM_H

#include "core/algorithms/tree/train/workspace.h"

/*
 * The fixed-point sums of up to FM_BLOCK_ROWS rows of `node`, starting at its row `first`. They are
 * valid until `thread` gathers other rows.
 */
const fm_sum_pair *fm_get_ordered_sums(const fm_grower *grower, fm_thread_workspace *thread,
                                       int32_t node, size_t first);
fm_sum_pair fm_compute_node_total(fm_context *ctx, const fm_grower *grower, int32_t node);

/* Searches the sampled features from `first_rank` on, without pooled histograms. */
void fm_find_splits_from_rows(fm_context *ctx, const fm_grower *grower,
                              const fm_split_search *search, int32_t first_rank);
/*
 * Builds the pooled histograms of `node`. Unless `sibling` is FM_LEAF, subtracts them from those of
 * `sibling`, which hold the parent's on entry. Then searches the sampled features of each non-NULL
 * element of `searches`.
 */
void fm_find_splits_from_histograms(fm_context *ctx, const fm_grower *grower, int32_t node,
                                    int32_t sibling, const fm_split_search *const searches[2]);

#endif
