/*
 * One row's arguments of a metric aggregate, and the rules for their types and values. The checks
 * are inline because they run for every row; they use `ctx` only to fail, with FM_DATA_EXCEPTION.
 */
#ifndef FM_METRICS_OBSERVATION_H
#define FM_METRICS_OBSERVATION_H

#include <math.h>

#include "core/data/schema.h"

/* What a metric takes as (actual, predicted). A binary label is 0 or 1. */
typedef enum fm_metric_input {
    FM_INPUT_VALUES,        /* two numbers */
    FM_INPUT_SCORES,        /* a binary label and a number */
    FM_INPUT_PROBABILITIES, /* a binary label and a number in [0, 1] */
    FM_INPUT_BINARY_LABELS, /* two binary labels */
    FM_INPUT_LABELS         /* any two labels: see fm_label_pair */
} fm_metric_input;

typedef enum fm_metric_argument {
    FM_ACTUAL,
    FM_PREDICTED
} fm_metric_argument;

typedef struct fm_observation {
    double actual, predicted, weight;
} fm_observation;

const char *fm_get_metric_argument_name(fm_metric_argument argument);

/* Whether labels of this type are compared by numeric value rather than as text. */
static inline bool fm_is_numeric_label_type(fm_source_type type)
{
    return type <= FM_SOURCE_BOOLEAN;
}

/* NULL if `argument` may have this type, else an error hint. `type` matters only if `is_scalar`. */
const char *fm_get_argument_type_hint(fm_metric_input input, fm_metric_argument argument,
                                      bool is_scalar, fm_source_type type);

typedef enum fm_value_error {
    FM_VALUE_NOT_FINITE,
    FM_VALUE_NOT_BINARY,
    FM_VALUE_NOT_PROBABILITY,
    FM_VALUE_NOT_INTEGRAL,
    FM_VALUE_TOO_LARGE
} fm_value_error;

_Noreturn void fm_fail_metric_value(fm_context *ctx, fm_metric_argument argument, double value,
                                    fm_value_error error);
_Noreturn void fm_fail_metric_weight(fm_context *ctx, double weight, bool is_null);

static inline void fm_check_metric_weight(fm_context *ctx, double weight, bool is_null)
{
    if (is_null || !(weight >= 0 && isfinite(weight)))
        fm_fail_metric_weight(ctx, weight, is_null);
}

/* NaN passes: it marks a row to skip. */
static inline void fm_check_metric_number(fm_context *ctx, fm_metric_argument argument,
                                          double value)
{
    if (isinf(value))
        fm_fail_metric_value(ctx, argument, value, FM_VALUE_NOT_FINITE);
}

/*
 * A numeric prediction with a fraction is probably a probability passed by mistake. So if
 * `is_predicted_numeric`, both labels must be integers.
 */
static inline void fm_check_numeric_label(fm_context *ctx, fm_metric_argument argument,
                                          double label, bool is_predicted_numeric)
{
    if (is_predicted_numeric && label > floor(label))
        fm_fail_metric_value(ctx, argument, label, FM_VALUE_NOT_INTEGRAL);
    if (fabs(label) >= 0x1p53)
        fm_fail_metric_value(ctx, argument, label, FM_VALUE_TOO_LARGE);
}

static inline void fm_check_binary_label(fm_context *ctx, fm_metric_argument argument, double label)
{
    /* Only 0 and 1 give 0. Comparing with each would be an unpredictable branch. */
    if (label * (label - 1) != 0)
        fm_fail_metric_value(ctx, argument, label, FM_VALUE_NOT_BINARY);
}

/* Returns false if the row is to be skipped because a value is NaN. */
static inline bool fm_check_observation(fm_context *ctx, fm_metric_input input,
                                        const fm_observation *row)
{
    FM_ASSERT(input != FM_INPUT_LABELS);
    if (isnan(row->actual) || isnan(row->predicted))
        return false;
    if (input != FM_INPUT_VALUES)
        fm_check_binary_label(ctx, FM_ACTUAL, row->actual);
    if (input == FM_INPUT_BINARY_LABELS)
        fm_check_binary_label(ctx, FM_PREDICTED, row->predicted);
    if (input == FM_INPUT_PROBABILITIES && (row->predicted < 0 || row->predicted > 1))
        fm_fail_metric_value(ctx, FM_PREDICTED, row->predicted, FM_VALUE_NOT_PROBABILITY);
    return true;
}

#endif
