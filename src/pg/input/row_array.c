/* Converts an array of composite values to the core's rows. */
#include "pg/input/row_array.h"

#include "miscadmin.h"
#include "utils/array.h"
#include "utils/typcache.h"

#include "pg/input/column_binding.h"
#include "pg/input/tuples.h"

static fm_json convert_field(fm_context *ctx, const fmpg_column_binding *binding, Datum value)
{
    if (binding->source_type == FM_SOURCE_BOOLEAN)
        return fm_json_make_bool(DatumGetBool(value));
    if (fmpg_is_number(binding))
        return fm_json_make_number(fmpg_convert_to_number(binding, value));
    fm_bytes label = fmpg_convert_to_label(binding, value);
    return fm_json_make_text(fm_format(ctx, "%.*s", (int)label.size, (const char *)label.data));
}

fm_json fmpg_get_row_array_arg(fm_context *ctx, FunctionCallInfo fcinfo, int arg)
{
    ArrayType *array = PG_GETARG_ARRAYTYPE_P(arg);
    TupleDesc tuple_desc = lookup_rowtype_tupdesc_copy(ARR_ELEMTYPE(array), -1);
    fmpg_column_binding *bindings = palloc(tuple_desc->natts * sizeof(fmpg_column_binding));
    for (int i = 0; i < tuple_desc->natts; i++)
        bindings[i] = fmpg_bind_column(TupleDescAttr(tuple_desc, i)->atttypid);

    fm_json rows = FM_ARRAY;
    ArrayIterator iterator = array_create_iterator(array, 0, NULL);
    Datum record;
    for (bool is_null; array_iterate(iterator, &record, &is_null);) {
        CHECK_FOR_INTERRUPTS();
        if (is_null)
            continue;
        HeapTupleData tuple = fmpg_get_record_tuple(record);
        fm_json row = FM_ARRAY;
        for (int i = 0; i < tuple_desc->natts; i++) {
            Datum value = heap_getattr(&tuple, i + 1, tuple_desc, &is_null);
            is_null |= !fmpg_is_scalar(&bindings[i]);
            fm_json_push(ctx, &row, is_null ? FM_NULL : convert_field(ctx, &bindings[i], value));
        }
        fm_json_push(ctx, &rows, row);
    }
    return rows;
}
