/* The state of an encoder, which encoder.c and argument_encoder.c share. */
#ifndef FMPG_INPUT_ENCODER_STATE_H
#define FMPG_INPUT_ENCODER_STATE_H

#include "pg/input/document_encoder.h"

typedef enum input_form {
    INPUT_ROW,
    INPUT_JSON,
    INPUT_ARRAY, /* this and the next two are read by position */
    INPUT_VECTOR,
    INPUT_SCALAR
} input_form;

/* Maps a column of the row to the model's features, starting at `feature`. */
typedef struct column_mapping {
    int column;
    int32 feature;
    int32 width;           /* feature count of an array or JSON column, otherwise 0 */
    bool is_direct_number; /* see fmpg_is_direct_number() */
} column_mapping;

struct fmpg_encoder {
    fm_context *ctx;
    const fmpg_input_schema *input_schema;
    bool is_all_numeric;
    bool has_time_features;

    Oid type; /* of x */
    input_form form;
    fmpg_column_binding x_binding;
    fmpg_column_binding element_binding; /* of the array's elements, or of a scalar x */

    MemoryContext row_context; /* for the next fields; reset when the row type changes */
    int n_columns;
    bool has_declared_names; /* false if the names may be the f1, f2, ... of ROW(...) */
    int16 *slots;            /* hash table of column index + 1 by name; open addressing */
    uint32 slot_mask;
    TupleDesc tuple_desc; /* NULL if the columns were declared individually */
    uint64 row_version;
    fmpg_column_binding *bindings;
    const char **names; /* UTF-8; NULL for a dropped column */
    Datum *values;
    bool *nulls;
    NullableDatum *row;

    MemoryContext match_context; /* for the next fields; reset when the signature changes */
    fm_bytes signature;
    bool is_matched;
    int n_float8_mappings, n_other_mappings;
    column_mapping *float8_mappings; /* float8 columns for number features */
    column_mapping *other_mappings;
    int target_column; /* -1 until it is needed */
};

void fmpg_reject_infinite_features(const fmpg_encoder *encoder, const double *x);
/* Returns `y`. */
double fmpg_require_finite_target(const fmpg_encoder *encoder, double y);

#endif
