/* Estimates the slope of one short series, and validates it forward in time. */
#ifndef FM_TRANSFORMERS_TREND_SLOPE_H
#define FM_TRANSFORMERS_TREND_SLOPE_H

#include "core/transformers/time/calendar_fields.h"
#include "core/transformers/time/trend.h"

#define FM_MIN_TREND_POINTS 8
#define FM_MAX_TREND_POINTS 256
/* In a shorter series, a yearly season cannot be told from a trend. */
#define FM_MIN_SEASONAL_SECONDS (1.25 * FM_YEAR_SECONDS)

typedef struct fm_time_series {
    size_t count;
    double unit_seconds;               /* of `times` */
    double times[FM_MAX_TREND_POINTS]; /* strictly ascending */
    double values[FM_MAX_TREND_POINTS];
    double weights[FM_MAX_TREND_POINTS]; /* positive */
} fm_time_series;

/* Both slopes are 0 unless validation supports a trend. Overwrites series->values. */
fm_trend_slopes fm_estimate_slopes(fm_time_series *series);

#endif
