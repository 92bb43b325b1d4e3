/*
 * The trend transformer. It passes all features through, removes a trend in time from the training
 * targets, and restores it in the scores. The body of a loaded stage is an immutable fm_trend.
 */
#ifndef FM_TRANSFORMERS_TREND_H
#define FM_TRANSFORMERS_TREND_H

#include "core/model/transformer.h"

#define FM_MAX_TREND_SLOPE 1e200
#define FM_MAX_TREND_EXPONENT 30

/* These values are stored. */
typedef enum fm_trend_form {
    FM_TREND_ADDITIVE,       /* score + trend */
    FM_TREND_MULTIPLICATIVE, /* score × trend */
    FM_TREND_LOG_OFFSET      /* score + log(trend): the multiplicative form under a log link */
} fm_trend_form;

/* Changes over the length of the training range: of the target, or else of its logarithm. */
typedef struct fm_trend_slopes {
    double training; /* within the training range */
    double forecast; /* after it */
} fm_trend_slopes;

/* A categorical feature whose levels add to the common slopes. NULL and unseen values add 0. */
typedef struct fm_trend_series {
    int32_t feature;
    const fm_trend_slopes *slopes; /* per level */
} fm_trend_series;

/*
 * With u = (time - first) / (last - first), the trend has two terms:
 *
 *     a = slopes.training × (clamp(u, 0, 1) - 0.5)
 *     b = slopes.forecast × clamp(u - 1, 0, 1)
 *
 * Both are 0 for a NULL time. An additive trend is a + b. A multiplicative one is
 * exp(clamp(a + min(b, 0), ±FM_MAX_TREND_EXPONENT)) × (1 + max(b, 0)), so growth continues
 * linearly.
 */
typedef struct fm_trend {
    int32_t feature; /* the timestamp */
    fm_trend_form form;
    double first, last;
    fm_trend_slopes slopes;
    size_t n_series;
    const fm_trend_series *series; /* in ascending order of `feature` */
    double min_score;              /* the result is clamped to [min_score, DBL_MAX] */
    double variance_fraction;      /* of the target, that is due to the trend */
} fm_trend;

extern const fm_transformer fm_trend_transformer;

/* The trend's addend or factor at `time`, for the sum of a row's slopes. */
double fm_evaluate_trend(const fm_trend *trend, fm_trend_slopes slopes, double time);
/* Puts the fields "trend.*". */
void fm_trend_write(fm_writer *out, const fm_trend *trend, const fm_schema *schema);
/* The member of fm_trend_transformer that is in trend_fit.c. */
void fm_trend_fit_stage(fm_stage_fit *fit);

/* trend_sql.c */
void fm_trend_adjust_sql_scores(fm_sql_query *query, const fm_stage *stage, const char **scores);

#endif
