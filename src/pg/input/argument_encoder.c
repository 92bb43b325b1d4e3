/* Chooses how to read the argument x by its type: as a row, as JSON, or by position. */
#include "pg/input/encoder_state.h"

#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "pg/input/documents.h"
#include "pg/input/tuples.h"

static void choose_input_form(fmpg_encoder *encoder, Oid type)
{
    const Oid base = getBaseType(type);
    if (type_is_rowtype(base)) {
        encoder->form = INPUT_ROW;
        encoder->type = type;
        return;
    }
    const Oid element = get_element_type(base);
    encoder->element_binding = fmpg_bind_column(element ? element : base);
    encoder->x_binding = fmpg_bind_column(base);
    encoder->form = !element && fmpg_is_json_source(&encoder->x_binding) ? INPUT_JSON
                    : element                                            ? INPUT_ARRAY
                    : encoder->x_binding.is_array                        ? INPUT_VECTOR
                                                                         : INPUT_SCALAR;
    if (encoder->form >= INPUT_ARRAY && !encoder->x_binding.is_supported)
        ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                errmsg("cannot score a value of type %s", format_type_be(type)),
                errhint("Pass the alias of a table or subquery, a JSON object or an array."));
    encoder->type = type;
}

static fmpg_deformed_row deform_row(fmpg_encoder *encoder, Datum record)
{
    HeapTupleData tuple = fmpg_get_record_tuple(record);
    Oid type = HeapTupleHeaderGetTypeId(tuple.t_data);
    int32 typmod = HeapTupleHeaderGetTypMod(tuple.t_data);
    /* A named type may be altered while a PL/pgSQL expression keeps this encoder. */
    uint64 version =
        type == RECORDOID ? (uint64)typmod : assign_record_type_identifier(type, typmod);
    if (!encoder->tuple_desc || encoder->tuple_desc->tdtypeid != type ||
        encoder->row_version != version) {
        TupleDesc tuple_desc = lookup_rowtype_tupdesc(type, typmod);
        fmpg_encoder_set_row_type(encoder, tuple_desc);
        ReleaseTupleDesc(tuple_desc);
        encoder->row_version = version;
    }
    heap_deform_tuple(&tuple, encoder->tuple_desc, encoder->values, encoder->nulls);
    return fmpg_encoder_make_row(encoder, encoder->values, encoder->nulls);
}

/*
 * Whether x is the value of the model's only feature: its tags, its sparse vector, or prose that
 * does not start like a JSON object.
 */
static bool is_only_feature(const fmpg_encoder *encoder, Datum value)
{
    const fm_schema *schema = encoder->input_schema->schema;
    if (schema->n_features > 1 || schema->features->is_json)
        return false;
    if (encoder->form != INPUT_JSON)
        return schema->features->role == FM_SPARSE;
    if (schema->features->role != FM_STRING || encoder->x_binding.container)
        return false;
    const fm_bytes string = fmpg_convert_to_server_label(&encoder->x_binding, value);
    char quote[2];
    return sscanf(pnstrdup(string.data, string.size), " { %1[\"]", quote) != 1;
}

static void encode_by_position(const fmpg_encoder *encoder, fm_heap *heap, Datum value, double *x)
{
    const fmpg_input_schema *input_schema = encoder->input_schema;
    const fm_schema *schema = input_schema->schema;
    const fmpg_column_binding *binding = &encoder->element_binding;
    Datum *values = &value;
    bool *nulls = NULL;
    int count = 1;
    if (encoder->x_binding.is_array && encoder->is_all_numeric && !encoder->has_time_features &&
        fmpg_is_unitless_number(binding)) {
        count = fmpg_convert_array(&encoder->x_binding, value, x, schema->n_features);
        values = NULL;
    } else if (encoder->form == INPUT_VECTOR) {
        fmpg_fail_type_mismatch(encoder->ctx, schema->features->column, binding);
    } else if (encoder->form == INPUT_ARRAY) {
        ArrayType *array = DatumGetArrayTypeP(value);
        deconstruct_array(array, ARR_ELEMTYPE(array), binding->length, binding->by_value,
                          binding->align, &values, &nulls, &count);
    }
    if (count != input_schema->n_positions)
        fmpg_fail_value_count(encoder->ctx, schema, "x", count, input_schema->n_positions);
    for (int32 i = 0, f = 0, width; values && i < count; i++, f += width) {
        const fm_feature *feature = &schema->features[f];
        width = feature->is_json ? input_schema->column_widths[f] : 1;
        if (nulls && nulls[i]) {
            fmpg_set_null_features(x + f, width);
        } else if (feature->is_json) {
            fmpg_encode_json_datum(heap, input_schema, f, binding, values[i], x);
        } else {
            x[f] = fmpg_encode_datum(heap, input_schema, f, binding, values[i]);
            if (x[f] == FM_UNSEEN && feature->source_type >= FM_SOURCE_TEXT &&
                fmpg_is_number(binding))
                fm_fail(encoder->ctx, FM_DATATYPE_MISMATCH,
                        "Pass a row or a JSON object, which can hold labels.",
                        "column \"%s\" is categorical, but x has only numbers", feature->name);
        }
    }
}

bool fmpg_encode_input(fmpg_encoder *encoder, Oid type, Datum value, double *x, double *y)
{
    if (type != encoder->type)
        choose_input_form(encoder, type);
    if (encoder->form == INPUT_ROW) {
        fmpg_deformed_row row = deform_row(encoder, value);
        fmpg_encode_features(encoder, row, x);
        if (y)
            *y = fmpg_encode_target(encoder, row);
        return true;
    }
    fm_heap heap = {encoder->ctx};
    const bool is_feature_value = is_only_feature(encoder, value);
    if (y && (is_feature_value || encoder->form != INPUT_JSON))
        fmpg_fail_missing_column(encoder->ctx, encoder->input_schema->schema,
                                 encoder->input_schema->schema->target, NULL, 0);
    if (is_feature_value) {
        *x = fmpg_encode_datum(&heap, encoder->input_schema, 0, &encoder->x_binding, value);
    } else if (encoder->form != INPUT_JSON) {
        encode_by_position(encoder, &heap, value, x);
    } else {
        const JsonbValue row = fmpg_convert_to_json_value(&encoder->x_binding, value);
        if (row.type == jbvNull)
            return false;
        fmpg_encode_json_row(&heap, encoder->input_schema, &row, x, y);
    }
    fmpg_reject_infinite_features(encoder, x);
    if (y)
        fmpg_require_finite_target(encoder, *y);
    return true;
}
