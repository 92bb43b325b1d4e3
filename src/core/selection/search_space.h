/*
 * The learners that ml_compare evaluates on a table, and the options that it varies for each. The
 * JSON values belong to the context that is passed to fm_build_search_spaces().
 */
#ifndef FM_SELECTION_SEARCH_SPACE_H
#define FM_SELECTION_SEARCH_SPACE_H

#include "core/train/learner.h"

#define FM_MAX_SEARCH_SPACES 8

typedef struct fm_search_space {
    const fm_learner *learner;
    fm_json initial_options; /* an object */
    /* Each step is an array of objects. Each object overrides some of the best options so far. */
    fm_json steps;
} fm_search_space;

typedef struct fm_search_config {
    const fm_dataset *data;              /* the rows that are searched */
    size_t table_rows;                   /* on which the selected learner will be trained */
    const fm_train_config *train_config; /* has the options that apply to every learner */
    int32_t n_folds, n_tuning_folds;
} fm_search_config;

/*
 * Fills `out`, simplest learner first, and returns the number of learners that apply to the table.
 */
size_t fm_build_search_spaces(fm_context *ctx, const fm_search_config *config,
                              fm_search_space *out);

#endif
