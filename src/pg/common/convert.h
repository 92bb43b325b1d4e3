/*
 * Conversion of values between PostgreSQL and the core, whose text is always UTF-8. Results are
 * allocated on `ctx` if there is one, and otherwise in the current memory context.
 */
#ifndef FMPG_COMMON_CONVERT_H
#define FMPG_COMMON_CONVERT_H

#include "pg/common/prelude.h"

/* Between the database encoding and UTF-8. These return `string` itself if it needs no change. */
const char *fmpg_convert_to_utf8(const char *string);
const char *fmpg_convert_from_utf8(const char *string);

/* Fails if `jsonb` is nested deeper than FM_JSON_MAX_DEPTH. */
fm_json fmpg_convert_from_jsonb(fm_context *ctx, Datum jsonb);

Datum fmpg_make_text(const char *utf8);
Datum fmpg_make_jsonb(const fm_json *value);
Datum fmpg_make_bytea(fm_bytes bytes);
Datum fmpg_make_float8_array(const double *values, int count);

#endif
