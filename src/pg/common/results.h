/*
 * Returning the core's result rows (see FM_ADD_ROW) from SQL functions. Each field is converted to
 * its declared type: boolean, integer, bigint, float8, text, jsonb, or an array of one of these.
 */
#ifndef FMPG_COMMON_RESULTS_H
#define FMPG_COMMON_RESULTS_H

#include "pg/common/prelude.h"

/* Appends `rows` to the function's result set. It may be called repeatedly. */
Datum fmpg_return_rows(FunctionCallInfo fcinfo, const fm_json *rows);
/* For a function that returns a record. */
Datum fmpg_return_row(FunctionCallInfo fcinfo, const fm_json *row);
/* For a function that returns an array of a composite type. */
Datum fmpg_return_row_array(FunctionCallInfo fcinfo, const fm_json *rows);
/* Converts one field to `type`. JSON null and NaN become NULL. */
Datum fmpg_convert_result_field(const fm_json *field, Oid type, bool *is_null);

#endif
