/* The best split of one feature in one node. */
#ifndef FM_TREE_TRAIN_FEATURE_SPLIT_H
#define FM_TREE_TRAIN_FEATURE_SPLIT_H

#include "core/algorithms/tree/train/workspace.h"

/*
 * Updates thread->best_splits[search->slot] if `feature` has a better split. May overwrite
 * `histogram`, which must be &thread->histogram for a categorical feature or over two classes.
 * The caller builds the class histograms of a sparse feature.
 */
void fm_find_feature_split(fm_context *ctx, const fm_grower *grower, fm_thread_workspace *thread,
                           const fm_split_search *search, int32_t feature,
                           fm_compact_histogram *histogram);

/*
 * For over two classes. The first zeroes and returns thread->histogram.sum_gradients, as one array
 * of n_entries weights per class, and sets bin_to_entry. The second makes the weights cumulative.
 */
int64_t *fm_begin_class_histograms(fm_thread_workspace *thread, const fm_split_search *search);
void fm_finish_class_histograms(fm_context *ctx, fm_thread_workspace *thread,
                                const fm_split_search *search);

#endif
