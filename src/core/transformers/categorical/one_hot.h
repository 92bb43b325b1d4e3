/*
 * The transformer that encodes a large category as a sparse vector with one entry. An fm_one_hot is
 * the immutable body of a loaded stage.
 */
#ifndef FM_TRANSFORMERS_CATEGORICAL_ONE_HOT_H
#define FM_TRANSFORMERS_CATEGORICAL_ONE_HOT_H

#include "core/train/learner.h"

/* The terms are the frequent levels in order, then one for all other values, then one for NULL. */
typedef struct fm_one_hot_column {
    int32_t input;
    int32_t n_frequent_levels;
    const int32_t *level_terms; /* per level */
} fm_one_hot_column;

typedef struct fm_one_hot {
    size_t n_columns;
    const fm_one_hot_column *columns; /* in ascending order of `input` */
} fm_one_hot;

extern const fm_transformer fm_one_hot_transformer;

/* Whether `feature` is a category with more levels than the option "max_categories". */
bool fm_exceeds_max_categories(const fm_train_config *config, const fm_feature *feature);

/* one_hot_sql.c */
void fm_define_one_hot_sql_outputs(fm_sql_query *query, const fm_stage *stage, const char **names);

#endif
