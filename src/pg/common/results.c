/* Converts the core's result rows to tuples, using the SQL function's declared result types. */
#include "pg/common/results.h"

#include <math.h>

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "pg/common/convert.h"

static Datum convert_to_text(const fm_json *field)
{
    char digits[FM_NUMBER_BUFFER_SIZE];
    if (field->type == FM_JSON_NUMBER)
        fm_print_number(digits, field->number);
    return fmpg_make_text(field->type == FM_JSON_NUMBER ? digits
                          : field->type == FM_JSON_TEXT ? field->text
                          : field->boolean              ? "true"
                                                        : "false");
}

Datum fmpg_convert_result_field(const fm_json *field, Oid type, bool *is_null)
{
    *is_null =
        field->type == FM_JSON_NULL || (field->type == FM_JSON_NUMBER && isnan(field->number));
    if (*is_null)
        return 0;
    switch (type) {
    case BOOLOID:
        return BoolGetDatum(field->boolean);
    case INT4OID:
        return Int32GetDatum((int32)field->number);
    case INT8OID:
        return Int64GetDatum((int64)field->number);
    case FLOAT8OID:
        return Float8GetDatum(field->number);
    case TEXTOID:
        return convert_to_text(field);
    case JSONBOID:
        return fmpg_make_jsonb(field);
    default:
        break;
    }
    Oid element_type = get_element_type(type);
    if (!element_type)
        elog(ERROR, "cannot return type %u", type);
    ArrayBuildState *array = initArrayResult(element_type, CurrentMemoryContext, false);
    for (uint32 i = 0; i < field->count; i++) {
        bool item_is_null;
        Datum item = fmpg_convert_result_field(&field->items[i], element_type, &item_is_null);
        accumArrayResult(array, item, item_is_null, element_type, CurrentMemoryContext);
    }
    return makeArrayResult(array, CurrentMemoryContext);
}

static HeapTuple form_result_tuple(TupleDesc tuple_desc, const fm_json *row)
{
    Datum values[24];
    bool nulls[lengthof(values)];
    if (row->count != (uint32)tuple_desc->natts || row->count > lengthof(values))
        elog(ERROR, "result row has %u fields, but the function returns %d columns", row->count,
             tuple_desc->natts);
    for (int i = 0; i < tuple_desc->natts; i++)
        values[i] = fmpg_convert_result_field(&row->items[i],
                                              TupleDescAttr(tuple_desc, i)->atttypid, &nulls[i]);
    return heap_form_tuple(tuple_desc, values, nulls);
}

Datum fmpg_return_rows(FunctionCallInfo fcinfo, const fm_json *rows)
{
    ReturnSetInfo *result_info = (ReturnSetInfo *)fcinfo->resultinfo;
    if (!result_info || !result_info->setResult)
        InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
    MemoryContext scratch =
        AllocSetContextCreate(CurrentMemoryContext, "fitmodel rows", ALLOCSET_DEFAULT_SIZES);
    MemoryContext old_context = MemoryContextSwitchTo(scratch);
    for (uint32 i = 0; i < rows->count; i++) {
        CHECK_FOR_INTERRUPTS();
        tuplestore_puttuple(result_info->setResult,
                            form_result_tuple(result_info->setDesc, &rows->items[i]));
        if (i % 64 == 63)
            MemoryContextReset(scratch);
    }
    MemoryContextSwitchTo(old_context);
    MemoryContextDelete(scratch);
    return 0;
}

Datum fmpg_return_row(FunctionCallInfo fcinfo, const fm_json *row)
{
    /* Building the row type is slower than scoring. A blessed type lasts for the session. */
    static Oid cached_function;
    static int32 cached_typmod;
    TupleDesc tuple_desc;
    if (cached_function != fcinfo->flinfo->fn_oid) {
        if (get_call_result_type(fcinfo, NULL, &tuple_desc) != TYPEFUNC_COMPOSITE ||
            tuple_desc->tdtypeid != RECORDOID)
            elog(ERROR, "the function does not return a record");
        cached_typmod = BlessTupleDesc(tuple_desc)->tdtypmod;
        cached_function = fcinfo->flinfo->fn_oid;
    }
    tuple_desc = lookup_rowtype_tupdesc(RECORDOID, cached_typmod);
    Datum result = HeapTupleGetDatum(form_result_tuple(tuple_desc, row));
    ReleaseTupleDesc(tuple_desc);
    return result;
}

Datum fmpg_return_row_array(FunctionCallInfo fcinfo, const fm_json *rows)
{
    Oid row_type = get_element_type(get_func_rettype(fcinfo->flinfo->fn_oid));
    TupleDesc tuple_desc = lookup_rowtype_tupdesc_copy(row_type, -1);
    Datum *values = palloc(rows->count * sizeof(Datum));
    for (uint32 i = 0; i < rows->count; i++) {
        CHECK_FOR_INTERRUPTS();
        values[i] = HeapTupleGetDatum(form_result_tuple(tuple_desc, &rows->items[i]));
    }
    return PointerGetDatum(
        construct_array(values, (int)rows->count, row_type, -1, false, TYPALIGN_DOUBLE));
}
