/*
 * The training rows of a target stage: their scaled targets, weights and folds, in an order that
 * does not depend on the dataset's. Everything lives as long as the context of the fit.
 */
#ifndef FM_TRANSFORMERS_CATEGORICAL_TARGET_ROWS_H
#define FM_TRANSFORMERS_CATEGORICAL_TARGET_ROWS_H

#include "core/train/stages.h"

#define FM_TARGET_PARTITIONS 5
#define FM_TARGET_PERIODS 32

typedef struct fm_target_row {
    uint32_t index; /* in the dataset */
    float weight;   /* the mean is 1 in each class */
    float value;    /* in [0, 1]: the scaled target, or 1 with more than two classes */
    uint16_t score; /* the class if there are more than two, else 0 */
    uint8_t partition, period;
} fm_target_row;

/*
 * A row's statistics come from the rows that are visible to it: with n_partitions > 1 only those of
 * other partitions, and with is_forward only those of earlier periods.
 */
typedef struct fm_target_rows {
    size_t n_rows;
    fm_target_row *rows; /* in ascending order of period */
    int32_t n_scores;
    double *priors;   /* per score: the weighted mean of all rows */
    double low, high; /* the targets that the values 0 and 1 stand for */
    int32_t n_partitions;
    bool is_forward;
    uint32_t n_visible_rows[FM_TARGET_PERIODS][FM_TARGET_PARTITIONS];
} fm_target_rows;

const fm_target_rows *fm_prepare_target_rows(const fm_stage_fit *fit);

#endif
