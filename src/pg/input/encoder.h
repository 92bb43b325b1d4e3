/* Encoding rows, JSON values and arrays as a trained model's features. */
#ifndef FMPG_INPUT_ENCODER_H
#define FMPG_INPUT_ENCODER_H

#include "pg/input/column_binding.h"

#include "access/tupdesc.h"

#include "core/data/category_matcher.h"
#include "core/model/model.h"
#include "pg/input/time_zone.h"

/* A model's schema, with lookup tables for its labels. Immutable, and as long-lived as `ctx`. */
typedef struct fmpg_input_schema {
    const fm_schema *schema;
    fm_levels *levels; /* per feature; contiguous, since exact matches are the hot path */
    const fm_category_matcher **matchers; /* per feature; NULL unless it has levels */
    fm_category_matcher classes;
    fm_bytes signature; /* equal for models that match a row's columns identically */
    bool is_imported;
    int32 *column_widths; /* at each column's first feature, its number of features */
    int32 n_positions; /* values that it takes by position: one per JSON column or other feature */
    const pg_tz *time_zone;
} fmpg_input_schema;

const fmpg_input_schema *fmpg_input_schema_new(fm_context *ctx, const fm_model *model);

/*
 * An encoder caches the mapping from the last row type to the last model's columns. It lives in
 * `context`. It uses `ctx` for errors, scratch memory and the strings and sparse vectors that an
 * encoded row refers to, so `ctx` may be reset once the encoded rows are no longer needed.
 */
typedef struct fmpg_encoder fmpg_encoder;
fmpg_encoder *fmpg_encoder_new(MemoryContext context, fm_context *ctx);
void fmpg_encoder_set_schema(fmpg_encoder *encoder, const fmpg_input_schema *input_schema);

/*
 * Encodes a row, JSON value, array or scalar of the SQL type `type` into `x`. Returns false for a
 * JSON null. Unless `y` is NULL, *y receives the target: a number, a class index, FM_UNSEEN, or NaN
 * for NULL.
 */
bool fmpg_encode_input(fmpg_encoder *encoder, Oid type, Datum value, double *x, double *y);

/* A deformed row: one element per column of the encoder's current row type. */
typedef const NullableDatum *fmpg_deformed_row;
/* Interleaves the arrays of a slot or deformed tuple. The result is valid until the next call. */
fmpg_deformed_row fmpg_encoder_make_row(fmpg_encoder *encoder, const Datum *values,
                                        const bool *nulls);
void fmpg_encoder_set_row_type(fmpg_encoder *encoder, TupleDesc tuple_desc);
/* Sets the row type without a TupleDesc: declare the column count, and then each column. */
void fmpg_encoder_begin_row_type(fmpg_encoder *encoder, int n_columns, bool has_declared_names);
void fmpg_encoder_set_column(fmpg_encoder *encoder, int column, const char *name, Oid type);
/* Returns a palloc'd array that says for each column whether encoding reads it. */
const bool *fmpg_encoder_find_used_columns(fmpg_encoder *encoder, bool with_target);
void fmpg_encode_features(fmpg_encoder *encoder, fmpg_deformed_row row, double *x);
double fmpg_encode_target(fmpg_encoder *encoder, fmpg_deformed_row row);

#endif
