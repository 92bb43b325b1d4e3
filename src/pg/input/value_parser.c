/* Parses numbers, booleans, money and times. */
#include "pg/input/value_parser.h"

#include <math.h>

#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "pg/input/column_binding.h"

/* Parses ISO 8601 into seconds since 1970. NaN on invalid syntax. */
static double parse_timestamp(const char *text, const pg_tz *local_zone)
{
    char work[MAXDATELEN + MAXDATEFIELDS], *fields[MAXDATEFIELDS];
    int types[MAXDATEFIELDS], n_fields, kind, zone;
    struct pg_tm parts;
    fsec_t microseconds;
    if (strspn(text, "0123456789") < 4 ||
        ParseDateTime(text, work, sizeof work, fields, types, MAXDATEFIELDS, &n_fields))
        return NAN;
    bool has_zone = types[n_fields - 1] == DTK_TZ || strcmp(fields[n_fields - 1], "z") == 0;
#if PG_VERSION_NUM >= 160000
    DateTimeErrorExtra extra;
    int status = DecodeDateTime(fields, types, n_fields, &kind, &parts, &microseconds,
                                has_zone ? &zone : NULL, &extra);
#else
    int status = DecodeDateTime(fields, types, n_fields, &kind, &parts, &microseconds,
                                has_zone ? &zone : NULL);
#endif
    Timestamp time;
    if (status || kind != DTK_DATE ||
        tm2timestamp(&parts, microseconds, has_zone ? &zone : NULL, &time))
        return NAN;
    return fmpg_localize_time(has_zone ? local_zone : NULL,
                              fmpg_decode_number(FMPG_DECODE_TIMESTAMP, TimestampGetDatum(time)));
}

static double parse_with_input_function(PGFunction input, fmpg_decoder decoder, const char *text)
{
    return fmpg_decode_number(
        decoder, DirectFunctionCall3(input, CStringGetDatum(fmpg_convert_from_utf8(text)),
                                     ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1)));
}

static void add_column_context(void *name)
{
    errcontext("column \"%s\"", (const char *)name);
}

void fmpg_push_column_context(ErrorContextCallback *context, const char *column_name)
{
    *context = (ErrorContextCallback){error_context_stack, add_column_context,
                                      (void *)fmpg_convert_from_utf8(column_name)};
    error_context_stack = context;
}

bool fmpg_parse_number(fm_source_type source_type, const char *column_name, const char *text,
                       const pg_tz *zone, double *number)
{
    char buffer[FM_NUMBER_BUFFER_SIZE], *end;
    if (source_type == FM_SOURCE_BOOLEAN) {
        text = fm_canonicalize_label(FM_SOURCE_BOOLEAN, text, buffer);
        *number = strcmp(text, "true") == 0;
        return *number == 1 || strcmp(text, "false") == 0;
    }
    if (source_type == FM_SOURCE_TIMESTAMP)
        return !isnan(*number = parse_timestamp(text, zone));
    *number = strtod(text, &end);
    if (end != text && !*end)
        return true;
    if (source_type < FM_SOURCE_MONEY)
        return false;
    ErrorContextCallback context;
    fmpg_push_column_context(&context, column_name);
    *number =
        source_type == FM_SOURCE_MONEY ? parse_with_input_function(cash_in, FMPG_DECODE_MONEY, text)
        : source_type == FM_SOURCE_INTERVAL
            ? parse_with_input_function(interval_in, FMPG_DECODE_INTERVAL, text)
        : strpbrk(text, "+-Z") ? parse_with_input_function(timetz_in, FMPG_DECODE_TIMETZ, text)
                               : parse_with_input_function(time_in, FMPG_DECODE_TIME, text);
    error_context_stack = context.previous;
    return true;
}
