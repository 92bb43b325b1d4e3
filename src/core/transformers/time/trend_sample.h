/*
 * The rows from which a trend is estimated, as a list of factors. The sample and its order do not
 * depend on the order of the training rows. It lives as long as the context that created it.
 */
#ifndef FM_TRANSFORMERS_TREND_SAMPLE_H
#define FM_TRANSFORMERS_TREND_SAMPLE_H

#include "core/data/dataset.h"

#define FM_MAX_TREND_COVARIATES 24

/* A partition of the rows: by a category, or by intervals of a number. */
typedef struct fm_factor {
    int32_t feature;  /* of a category, whose last level here is NULL or unseen; otherwise -1 */
    size_t n_levels;  /* 0 if the factor is not usable */
    uint32_t *levels; /* per row */
} fm_factor;

typedef struct fm_trend_sample {
    size_t n_rows; /* 0 if the times are too few */
    double first, last;
    double *times; /* in seconds, from `first` to `last` */
    double *y, *w; /* the maximum weight is 1 */
    fm_factor time_bins;
    fm_factor months; /* not usable unless the times span FM_MIN_SEASONAL_SECONDS */
    /* Those that are not proxies for the time. The categories come first, by ascending feature. */
    size_t n_covariates, n_categories;
    fm_factor covariates[FM_MAX_TREND_COVARIATES + 2];
} fm_trend_sample;

/* `indexes` is the result of fm_compute_shuffled_indexes(). */
fm_trend_sample fm_create_trend_sample(fm_context *ctx, const fm_dataset *data,
                                       const uint32_t *indexes, int32_t time_feature);

#endif
