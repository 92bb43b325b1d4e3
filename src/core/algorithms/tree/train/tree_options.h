/* The tree learners' common options, and the grower configuration and binned table they define. */
#ifndef FM_TREE_TRAIN_TREE_OPTIONS_H
#define FM_TREE_TRAIN_TREE_OPTIONS_H

#include "core/algorithms/tree/train/grower.h"
#include "core/train/learner.h"

extern const fm_option fm_tree_size_options[];      /* tree, forest and boosting */
extern const fm_option fm_tree_criterion_options[]; /* tree and forest */
extern const fm_option fm_tree_feature_options[];   /* forest and boosting */

/* A learner's data-dependent defaults for the options that the user did not set. */
typedef struct fm_tree_defaults {
    int32_t max_leaves, min_samples_leaf, max_features, max_bins;
} fm_tree_defaults;

/* Validates "criterion" against the other options, and restricts config->tasks to match it. */
void fm_prepare_criterion(fm_context *ctx, fm_train_config *config);
/* Resolves the size limits and stores them as "option.*" fields. The criterion is squared error. */
fm_grower_config fm_resolve_grower_config(const fm_fit *fit, const fm_tree_defaults *defaults);
/*
 * Calls fm_resolve_grower_config(), and also resolves the criterion and n_classes of a decision
 * tree or forest.
 */
fm_grower_config fm_resolve_cart_config(const fm_fit *fit, const fm_tree_defaults *defaults);

/* Bins and validates the training rows, and releases the rows of fit->data. */
const fm_binned_table *fm_prepare_binned_table(const fm_fit *fit, const fm_tree_defaults *defaults,
                                               size_t work_bytes);

#endif
