/* Writes the outputs of a calendar stage as SQL definitions. */
#include <math.h>

#include "core/model/sql_arithmetic.h"
#include "core/model/sql_inputs.h"
#include "core/transformers/time/calendar.h"

#define N_CATEGORY_VALUES 32

/* The calendar repeats every 400 years, so the remainder is a timestamp with the same fields. */
static const char *define_timestamp(fm_sql_query *query, const char *seconds)
{
    return FM_SQL_DEFINE(query,
                         "timestamp 'epoch' + pg_catalog.make_interval("
                         "secs => (pg_catalog.floor(%s)::bigint %% 12622780800)::float)",
                         seconds);
}

static const char *define_field(fm_sql_query *query, const char *timestamp, fm_calendar_field field)
{
    static const char *const units[] = {"hour", "isodow", "day", "month", "doy"};
    fm_text_printf(&query->text, "pg_catalog.date_part('%s', %s)", units[field], timestamp);
    if (field == FM_HOUR)
        fm_text_printf(&query->text,
                       " + (pg_catalog.date_part('minute', %s)::int / 15)::float / 4::float",
                       timestamp);
    return fm_sql_finish_definition(query);
}

static const char *define_level(fm_sql_query *query, const char *value, uint32_t seen_values)
{
    double levels[N_CATEGORY_VALUES];
    for (int32_t i = 0; i < N_CATEGORY_VALUES; i++)
        levels[i] = fm_find_calendar_level(seen_values, i);
    fm_sql_append_array(&query->text, "int", levels, N_CATEGORY_VALUES);
    return FM_SQL_DEFINE(query, "[pg_catalog.floor(%s)::int + 1]", value);
}

static const char *define_cyclic_output(fm_sql_query *query, const char *function,
                                        const char *value, fm_calendar_field field)
{
    return FM_SQL_DEFINE(query,
                         "pg_catalog.round(pg_catalog.%s(%s * %s / %g::float) * 4294967296::float)"
                         " / 4294967296::float",
                         function, fm_sql_format_number(query->ctx, 2 * M_PI), value,
                         fm_calendar_fields[field].period);
}

static const char *define_clamped_time(fm_sql_query *query, const fm_calendar_column *column,
                                       const char *time)
{
    fm_text_printf(&query->text, "CASE WHEN %s IS NOT NULL THEN ", time);
    fm_sql_operand clamped = fm_sql_begin_operand(&query->text);
    fm_text_append(&query->text, time);
    fm_sql_clamp(&clamped, column->first, column->last);
    return FM_SQL_DEFINE(query, " END");
}

void fm_calendar_define_sql_outputs(fm_sql_query *query, const fm_stage *stage, const char **names)
{
    const fm_calendar *calendar = stage->body;
    for (size_t i = 0; i < calendar->n_columns; i++) {
        const fm_calendar_column *column = &calendar->columns[i];
        const char *time = fm_sql_define_value(query, &stage->input->features[column->feature]);
        const char *timestamp = define_timestamp(query, time);
        const char **name = names + stage->output.first_output[column->feature];
        *name++ =
            calendar->form == FM_CALENDAR_CYCLIC ? define_clamped_time(query, column, time) : time;
        for (fm_calendar_field field = 0; field < FM_N_CALENDAR_FIELDS; field++) {
            if (!fm_has_calendar_field(column, field))
                continue;
            const char *value = define_field(query, timestamp, field);
            if (calendar->form == FM_CALENDAR_NUMBERS) {
                *name++ = value;
            } else if (calendar->form == FM_CALENDAR_CATEGORIES) {
                *name++ = define_level(query, value, column->seen_values[field]);
            } else {
                *name++ = define_cyclic_output(query, "sin", value, field);
                *name++ = define_cyclic_output(query, "cos", value, field);
            }
        }
    }
}
