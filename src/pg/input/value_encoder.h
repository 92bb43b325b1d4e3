/*
 * Encoding one SQL or JSON value as one feature of a trained model. These functions keep no state,
 * and create by-reference values in `heap`.
 */
#ifndef FMPG_INPUT_VALUE_ENCODER_H
#define FMPG_INPUT_VALUE_ENCODER_H

#include "pg/input/encoder.h"

#include <math.h>

#include "utils/jsonb.h"

/* Passed as a feature index to select the target. */
#define FMPG_TARGET (-1)

static inline void fmpg_set_null_features(double *x, int32 count)
{
    for (int32 i = 0; i < count; i++)
        x[i] = NAN;
}

/*
 * Fails if reading a value of `binding` for `feature` would confuse dates, durations and unitless
 * numbers.
 */
void fmpg_check_time_type(fm_context *ctx, const fm_feature *feature,
                          const fmpg_column_binding *binding);

/* Whether fmpg_encode_datum() equals fmpg_convert_to_number() for every value of `binding`. */
bool fmpg_is_direct_number(const fm_feature *feature, const fmpg_column_binding *binding);

/* The index of the level, tag or class that the scalar `value` matches, or -1. */
int32 fmpg_find_level(fm_context *ctx, const fmpg_input_schema *input_schema, int32 index,
                      const fmpg_column_binding *binding, Datum value);

/*
 * Return the cell of feature `index`. An unknown label gives FM_UNSEEN, or NaN for an ordinal,
 * unless the schema rejects it. The caller must reject infinity. For a feature of a JSON column,
 * `value` is the scalar at its path.
 */
double fmpg_encode_datum(fm_heap *heap, const fmpg_input_schema *input_schema, int32 index,
                         const fmpg_column_binding *binding, Datum value);
double fmpg_encode_json_value(fm_heap *heap, const fmpg_input_schema *input_schema, int32 index,
                              const JsonbValue *value);

/*
 * Encodes a JSON object by key, or another JSON value but null by position, into `x`. Encodes the
 * target into *y unless `y` is NULL. Defined in json_row.c.
 */
void fmpg_encode_json_row(fm_heap *heap, const fmpg_input_schema *input_schema,
                          const JsonbValue *row, double *x, double *y);

_Noreturn void fmpg_fail_type_mismatch(fm_context *ctx, const char *column,
                                       const fmpg_column_binding *binding);
_Noreturn void fmpg_fail_missing_column(fm_context *ctx, const fm_schema *schema,
                                        const char *column, const char *const *row_columns,
                                        size_t count);
/* Fails because `value_description` has `actual_count` values instead of `expected_count`. */
_Noreturn void fmpg_fail_value_count(fm_context *ctx, const fm_schema *schema,
                                     const char *value_description, int actual_count,
                                     int expected_count);

#endif
