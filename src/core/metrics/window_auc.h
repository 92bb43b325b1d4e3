/*
 * AUC and average precision over a window frame, in logarithmic time per added or removed row. A
 * tree lives as long as the context it was created on.
 */
#ifndef FM_METRICS_WINDOW_AUC_H
#define FM_METRICS_WINDOW_AUC_H

#include "core/metrics/ranking.h"

typedef struct fm_auc_tree fm_auc_tree;

/* Every later call may allocate on `ctx`. A key is the fm_encode_sort_key() of a score. */
fm_auc_tree *fm_auc_tree_new(fm_context *ctx);
void fm_auc_tree_add(fm_auc_tree *tree, bool positive, uint64_t key, double weight);
/* Returns false if the tree must be rebuilt: see fm_ranking_remove(). */
bool fm_auc_tree_remove(fm_auc_tree *tree, bool positive, uint64_t key, double weight);

fm_score_bucket fm_auc_tree_get_total(const fm_auc_tree *tree);
/* The sum, over the positive rows, of their weight times the precision at their score. */
double fm_auc_tree_compute_precision_sum(fm_auc_tree *tree);

#endif
