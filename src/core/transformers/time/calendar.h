/*
 * The calendar transformer, which adds calendar fields after each timestamp. The body of a loaded
 * stage is an immutable fm_calendar.
 */
#ifndef FM_TRANSFORMERS_CALENDAR_H
#define FM_TRANSFORMERS_CALENDAR_H

#include "core/model/transformer.h"
#include "core/transformers/time/calendar_fields.h"

/* The outputs of one field. These values are stored. */
typedef enum fm_calendar_form {
    FM_CALENDAR_NUMBERS,   /* its value; the hour is rounded down to a multiple of 0.25 */
    FM_CALENDAR_CYCLIC,    /* the sine and cosine of 2π × that number / the field's period */
    FM_CALENDAR_CATEGORIES /* a category of its values in training; never the day of year */
} fm_calendar_form;

/* The outputs of a timestamp are the time, and then its fields in ascending order. */
typedef struct fm_calendar_column {
    int32_t feature;
    uint32_t fields;    /* bits of fm_calendar_field */
    double first, last; /* the training range, to which FM_CALENDAR_CYCLIC clamps the time */
    uint32_t seen_values[FM_DAY_OF_YEAR]; /* per field: bit v is set if training had the value v */
} fm_calendar_column;

typedef struct fm_calendar {
    fm_calendar_form form;
    size_t n_columns;
    const fm_calendar_column *columns; /* in ascending order of `feature` */
} fm_calendar;

typedef struct fm_calendar_field_info {
    const char *name;        /* in the names of outputs */
    const char *description; /* in ml_features() */
    double period;           /* in the field's units */
    int32_t unit_seconds;    /* the longest that a value lasts */
} fm_calendar_field_info;

extern const fm_calendar_field_info fm_calendar_fields[FM_N_CALENDAR_FIELDS];
extern const fm_transformer fm_calendar_transformer;

static inline bool fm_has_calendar_field(const fm_calendar_column *column, fm_calendar_field field)
{
    return (column->fields >> field & 1) != 0;
}

/* The encoded category of a field's `value`. */
static inline double fm_find_calendar_level(uint32_t seen_values, int32_t value)
{
    return seen_values >> value & 1 ? __builtin_popcount(seen_values & ((1u << value) - 1))
                                    : FM_UNSEEN;
}

/* Puts the fields "calendar.*". */
void fm_calendar_write(fm_writer *out, const fm_calendar *calendar);
/* The member of fm_calendar_transformer that is in calendar_fit.c. */
void fm_calendar_fit_stage(fm_stage_fit *fit);

/* calendar_sql.c */
void fm_calendar_define_sql_outputs(fm_sql_query *query, const fm_stage *stage, const char **names);

#endif
