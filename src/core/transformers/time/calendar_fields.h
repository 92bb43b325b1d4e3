/* Splits a timestamp into fields of the proleptic Gregorian calendar, as PostgreSQL's extract(). */
#ifndef FM_TRANSFORMERS_CALENDAR_FIELDS_H
#define FM_TRANSFORMERS_CALENDAR_FIELDS_H

#include "core/base/context.h"

#define FM_DAY_SECONDS 86400
#define FM_YEAR_SECONDS (365.2425 * FM_DAY_SECONDS)

/* These values are stored, as bit positions. */
typedef enum fm_calendar_field {
    FM_HOUR,         /* 0 to 23 */
    FM_DAY_OF_WEEK,  /* 1 for Monday to 7, as isodow */
    FM_DAY_OF_MONTH, /* 1 to 31 */
    FM_MONTH,        /* 1 to 12 */
    FM_DAY_OF_YEAR,  /* 1 to 366 */
    FM_N_CALENDAR_FIELDS
} fm_calendar_field;

typedef struct fm_calendar_time {
    int32_t fields[FM_N_CALENDAR_FIELDS];
    int32_t quarter_hour; /* within the hour: 0 to 3 */
} fm_calendar_time;

/*
 * `seconds` counts from 1970 and is not NaN. It is clamped to 30 million years either way, beyond
 * the range of every SQL type. The date arithmetic is Howard Hinnant's civil_from_days.
 */
static inline fm_calendar_time fm_split_timestamp(double seconds)
{
    const double max_seconds = 1e15;
    const int64_t era_days = 146097; /* 400 years, and a whole number of weeks */
    /* Days to 1970 from March 1 of a year that is a multiple of 400 and precedes every input. */
    const int64_t origin_days = 719468 + 100000 * era_days;

    seconds = FM_MIN(FM_MAX(seconds, -max_seconds), max_seconds);
    int64_t whole_seconds = (int64_t)seconds;
    whole_seconds -= (double)whole_seconds > seconds;
    const uint64_t elapsed = (uint64_t)(whole_seconds + origin_days * FM_DAY_SECONDS);
    const uint32_t quarter_hours = (uint32_t)(elapsed % FM_DAY_SECONDS) / 900;
    const uint32_t day_of_era = (uint32_t)(elapsed / FM_DAY_SECONDS % (uint64_t)era_days);
    const uint32_t year =
        (day_of_era - day_of_era / 1460 + day_of_era / 36524 - day_of_era / 146096) / 365;
    const uint32_t days_since_march = day_of_era - (365 * year + year / 4 - year / 100);
    const uint32_t months_since_march = (5 * days_since_march + 2) / 153;
    const bool is_leap_year = (year % 4 == 0) & ((year % 100 != 0) | (year == 0));
    const bool is_before_march = months_since_march >= 10;
    return (fm_calendar_time){
        {[FM_HOUR] = (int32_t)(quarter_hours / 4),
         [FM_DAY_OF_WEEK] = (int32_t)((day_of_era + 2) % 7 + 1),
         [FM_DAY_OF_MONTH] = (int32_t)(days_since_march - (153 * months_since_march + 2) / 5 + 1),
         [FM_MONTH] = (int32_t)months_since_march + (is_before_march ? -9 : 3),
         [FM_DAY_OF_YEAR] =
             (int32_t)days_since_march + (is_before_march ? -305 : 60 + is_leap_year)},
        (int32_t)(quarter_hours % 4)};
}

#endif
