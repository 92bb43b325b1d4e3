/* A reader's internal state: how it locates and converts each column. It is computed once. */
#ifndef FMPG_INPUT_READER_SETUP_H
#define FMPG_INPUT_READER_SETUP_H

#include "pg/input/reader.h"
#include "pg/input/time_zone.h"

/* Consecutive float8 columns that are consecutive inputs, so that one memcpy() copies them. */
typedef struct float8_run {
    int32 first_input;
    int32 n_inputs;
} float8_run;

struct fmpg_reader {
    const fm_layout *layout;
    fmpg_column_binding *bindings; /* per layout column, as are the next three arrays */
    int *attributes;               /* index in tuple_desc */
    int *offsets; /* in a tuple without NULLs; -1 from the first variable-width column on */
    fmpg_level_cache **level_caches;
    TupleDesc tuple_desc;
    Datum *values; /* buffer for one row of tuple_desc */
    bool *nulls;
    int n_needed_columns; /* index of the last used column, plus 1 */

    int n_runs;
    float8_run *runs;
    int n_number_inputs, n_label_inputs;
    int32 *number_inputs; /* numeric, array and by-reference inputs that are not in a run */
    int32 *label_inputs;  /* categorical and ordinal inputs */
    int n_non_run_columns;
    int *non_run_columns; /* used columns that are not in a run */
    bool has_fixed_offsets;
    const pg_tz *time_zone; /* NULL without the option "timezone" */

    const fm_collector *collector; /* the one whose codes are in level_caches */
    uint64 cache_generation;

    fmpg_column_binding array_binding; /* only for fmpg_array_reader_new() */
    int array_length;
};

#endif
