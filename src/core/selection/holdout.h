/*
 * The core of ml_fit: evaluates on held-out rows, then trains on all rows. The result belongs to
 * the given context.
 */
#ifndef FM_SELECTION_HOLDOUT_H
#define FM_SELECTION_HOLDOUT_H

#include "core/data/split/splitter.h"
#include "core/train/learner.h"

/*
 * The pseudo-learner of `auto` and ml_compare. It is not registered and cannot be passed to
 * fm_train(). Its config has only the shared options, and determines how the source is read.
 */
extern const fm_learner fm_auto_learner;

typedef struct fm_fit_result {
    fm_trained_model trained;      /* on all rows */
    const fm_train_config *config; /* for `auto`, that of the selected learner */
    /*
     * ml_evaluate's keys, with "train_rows" and "test_rows"; for `auto`, also "options". With no
     * rows held out, only those "options".
     */
    fm_json metrics;
    const char *notice; /* why there are no metrics, or about duplicate rows; or NULL */
} fm_fit_result;

/* `test_fraction` is in [0, 1). `data` may be spilled. */
fm_fit_result fm_train_with_holdout(fm_context *ctx, const fm_train_config *config,
                                    const fm_dataset *data, double test_fraction);

#endif
