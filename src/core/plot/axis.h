/* Axis limits, tick locations and tick labels. An axis lives in the caller's context. */
#ifndef FM_PLOT_AXIS_H
#define FM_PLOT_AXIS_H

#include "core/base/text.h"

typedef struct fm_tick {
    double position;
    const char *label;
} fm_tick;

typedef struct fm_axis {
    const char *title;   /* may be NULL */
    double low, high;    /* `low` is at the left or bottom; an inverted axis has low > high */
    bool is_categorical; /* the ticks are category labels, without grid lines */
    int32_t n_ticks;
    fm_tick *ticks;
} fm_axis;

/* Data limits. The zero value is empty. fm_range_extend() ignores values that are not plottable. */
typedef struct fm_range {
    bool has_values;
    double low, high;
} fm_range;

/* False for NaN, and for magnitudes at which the width of a range could overflow. */
bool fm_is_plottable(double value);
void fm_range_extend(fm_range *range, double value);

typedef enum fm_tick_format {
    FM_TICKS_DECIMAL,
    FM_TICKS_INTEGER,
    FM_TICKS_PERCENT, /* fractions, labeled as percentages */
    FM_TICKS_DATE     /* seconds since 1970 */
} fm_tick_format;

/* The limits are those of `range`, and the ticks are at round values. */
fm_axis fm_make_tight_axis(fm_context *ctx, const char *title, fm_range range,
                           fm_tick_format tick_format);
/* The limits are widened to round values, which are also ticks except on a date axis. */
fm_axis fm_make_rounded_axis(fm_context *ctx, const char *title, fm_range range,
                             fm_tick_format tick_format);
/* The limits are 0 and 1. */
fm_axis fm_make_unit_axis(fm_context *ctx, const char *title, fm_tick_format tick_format);
/* labels[i] is at position i. With more than `max_ticks` labels, only every nth has a tick. */
fm_axis fm_make_categorical_axis(fm_context *ctx, const char *title, const char *const *labels,
                                 int32_t n_labels, int32_t max_ticks);
/* A categorical y axis that runs from the top down, with a tick for every label. */
fm_axis fm_make_inverted_categorical_axis(fm_context *ctx, const char *title,
                                          const char *const *labels, int32_t n_labels);

#endif
