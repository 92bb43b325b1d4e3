/* Matches a row's columns to a model's, and encodes them. */
#include "pg/input/encoder_state.h"

#include <math.h>

#include "common/hashfn.h"
#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "core/data/store_kernels.h"
#include "pg/common/citus.h"

fmpg_encoder *fmpg_encoder_new(MemoryContext context, fm_context *ctx)
{
    fmpg_encoder *encoder = MemoryContextAllocZero(context, sizeof(fmpg_encoder));
    encoder->ctx = ctx;
    encoder->row_context =
        AllocSetContextCreate(context, "fitmodel row type", ALLOCSET_SMALL_SIZES);
    encoder->match_context =
        AllocSetContextCreate(context, "fitmodel columns", ALLOCSET_SMALL_SIZES);
    return encoder;
}

void fmpg_encoder_set_schema(fmpg_encoder *encoder, const fmpg_input_schema *input_schema)
{
    fm_bytes signature = input_schema->signature;
    encoder->input_schema = input_schema;
    if (signature.size == encoder->signature.size &&
        memcmp(signature.data, encoder->signature.data, signature.size) == 0)
        return;
    encoder->is_matched = false;
    encoder->target_column = -1;
    encoder->signature.size = 0;
    MemoryContextReset(encoder->match_context);
    encoder->signature.data = memcpy(MemoryContextAlloc(encoder->match_context, signature.size),
                                     signature.data, signature.size);
    encoder->signature.size = signature.size;
    size_t bytes = input_schema->schema->n_features * sizeof(column_mapping);
    encoder->float8_mappings = MemoryContextAlloc(encoder->match_context, 2 * bytes);
    encoder->other_mappings = encoder->float8_mappings + input_schema->schema->n_features;
    encoder->is_all_numeric = true;
    encoder->has_time_features = false;
    for (int32 f = 0; f < input_schema->schema->n_features; f++) {
        encoder->is_all_numeric &= input_schema->schema->features[f].role == FM_NUMBER &&
                                   !input_schema->schema->features[f].is_json;
        encoder->has_time_features |=
            fm_is_time_type(input_schema->schema->features[f].source_type);
    }
}

static uint32 hash_name(const char *name)
{
    return hash_bytes((const unsigned char *)name, (int)strlen(name));
}

void fmpg_encoder_begin_row_type(fmpg_encoder *encoder, int n_columns, bool has_declared_names)
{
    encoder->tuple_desc = NULL;
    encoder->is_matched = false;
    encoder->target_column = -1;
    encoder->n_columns = n_columns;
    encoder->has_declared_names = has_declared_names;
    MemoryContextReset(encoder->row_context);
    encoder->bindings =
        MemoryContextAllocZero(encoder->row_context, n_columns * sizeof *encoder->bindings);
    encoder->names = MemoryContextAllocZero(encoder->row_context, n_columns * sizeof(const char *));
    encoder->slot_mask = pg_nextpower2_32(4 * n_columns + 1) - 1;
    encoder->slots = MemoryContextAllocZero(encoder->row_context,
                                            (encoder->slot_mask + 1) * sizeof *encoder->slots);
}

void fmpg_encoder_set_column(fmpg_encoder *encoder, int column, const char *name, Oid type)
{
    FM_ASSERT(column >= 0 && column < encoder->n_columns && !encoder->names[column]);
    encoder->bindings[column] = fmpg_bind_column(type);
    encoder->names[column] = MemoryContextStrdup(encoder->row_context, fmpg_convert_to_utf8(name));
    uint32 slot = hash_name(encoder->names[column]);
    while (encoder->slots[slot & encoder->slot_mask])
        slot++;
    encoder->slots[slot & encoder->slot_mask] = (int16)(column + 1);
}

void fmpg_encoder_set_row_type(fmpg_encoder *encoder, TupleDesc tuple_desc)
{
    fmpg_encoder_begin_row_type(encoder, tuple_desc->natts, tuple_desc->tdtypeid != RECORDOID);
    MemoryContext old_context = MemoryContextSwitchTo(encoder->row_context);
    encoder->values = palloc(tuple_desc->natts * sizeof *encoder->values);
    encoder->nulls = palloc(tuple_desc->natts * sizeof *encoder->nulls);
    encoder->row = palloc(tuple_desc->natts * sizeof *encoder->row);
    /* The constraints include the defaults of columns that were added after a tuple was stored. */
    TupleDesc copy = CreateTupleDescCopyConstr(tuple_desc);
    MemoryContextSwitchTo(old_context);
    fmpg_name_unnamed_columns(copy);
    for (int i = 0; i < copy->natts; i++) {
        Form_pg_attribute attribute = TupleDescAttr(copy, i);
        if (!attribute->attisdropped)
            fmpg_encoder_set_column(encoder, i, NameStr(attribute->attname), attribute->atttypid);
    }
    encoder->tuple_desc = copy;
}

fmpg_deformed_row fmpg_encoder_make_row(fmpg_encoder *encoder, const Datum *values,
                                        const bool *nulls)
{
    FM_ASSERT(encoder->tuple_desc);
    for (int i = 0; i < encoder->n_columns; i++)
        encoder->row[i] = (NullableDatum){values[i], nulls[i]};
    return encoder->row;
}

/* The index of the column called `name`, or -1. Fails if the name is ambiguous. */
static int find_column(const fmpg_encoder *encoder, const char *name)
{
    int found = -1;
    for (uint32 slot = hash_name(name); encoder->slots[slot & encoder->slot_mask]; slot++) {
        int i = encoder->slots[slot & encoder->slot_mask] - 1;
        if (strcmp(encoder->names[i], name) != 0)
            continue;
        if (found >= 0)
            fm_fail(encoder->ctx, FM_INVALID_PARAMETER, "Give the columns different names with AS.",
                    "more than one column is named \"%s\"", name);
        found = i;
    }
    return found;
}

static int get_required_column(const fmpg_encoder *encoder, const char *name)
{
    int column = find_column(encoder, name);
    if (column >= 0)
        return column;
    const char **row_columns = FM_NEW(encoder->ctx, const char *, encoder->n_columns);
    size_t count = 0;
    for (int i = 0; i < encoder->n_columns; i++)
        if (encoder->names[i])
            row_columns[count++] = encoder->names[i];
    fmpg_fail_missing_column(encoder->ctx, encoder->input_schema->schema, name, row_columns, count);
}

/*
 * ROW(...) names its columns f1, f2, ... These match by position, unless the model has columns with
 * such names.
 */
static bool is_positional(const fmpg_encoder *encoder)
{
    const fm_schema *schema = encoder->input_schema->schema;
    int count = encoder->n_columns, n_model_columns = 0, n_named = 0, n_same_position = 0;
    for (int i = 0; i < count; i++) {
        char anonymous[16];
        snprintf(anonymous, sizeof anonymous, "f%d", i + 1);
        if (encoder->has_declared_names || !encoder->names[i] ||
            strcmp(encoder->names[i], anonymous) != 0)
            return false;
    }
    for (int32 f = 0; f < schema->n_features;
         f += fm_schema_get_column_width(schema, f), n_model_columns++) {
        int column = find_column(encoder, schema->features[f].column);
        n_named += column >= 0;
        n_same_position += column == n_model_columns;
    }
    if (n_named == count && n_model_columns == count && n_same_position < count)
        fm_fail(encoder->ctx, FM_INVALID_PARAMETER,
                "To match by name, pass a table row or a JSON object. To match by position, pass "
                "an array.",
                "the columns f1 to f%d match the model's both by name and by position", count);
    if (!n_named && n_model_columns != count)
        fmpg_fail_value_count(encoder->ctx, schema, "ROW(...)", count, n_model_columns);
    return !n_named;
}

/*
 * The index of the row's array column `x`, if it supplies the features x1, x2, ... of a model that
 * was trained on arrays. Otherwise -1.
 */
static int find_feature_array_column(const fmpg_encoder *encoder)
{
    const fm_schema *schema = encoder->input_schema->schema;
    int column =
        encoder->is_all_numeric && find_column(encoder, "x1") < 0 ? find_column(encoder, "x") : -1;
    for (int32 f = 0; column >= 0 && f < schema->n_features; f++) {
        char name[16];
        snprintf(name, sizeof name, "x%d", f + 1);
        if (!encoder->bindings[column].is_array || strcmp(schema->features[f].name, name) != 0)
            return -1;
    }
    return column;
}

static void match_columns(fmpg_encoder *encoder)
{
    const fm_schema *schema = encoder->input_schema->schema;
    bool positional = is_positional(encoder);
    int array_column = find_feature_array_column(encoder);
    encoder->n_float8_mappings = encoder->n_other_mappings = 0;
    if (array_column >= 0)
        encoder->other_mappings[encoder->n_other_mappings++] =
            (column_mapping){array_column, 0, schema->n_features};
    for (int32 f = 0, width; array_column < 0 && f < schema->n_features; f += width) {
        const fm_feature *feature = &schema->features[f];
        int column = positional ? encoder->n_float8_mappings + encoder->n_other_mappings
                                : get_required_column(encoder, feature->column);
        FM_ASSERT(column >= 0 && column < encoder->n_columns);
        const fmpg_column_binding *binding = &encoder->bindings[column];
        width = fm_schema_get_column_width(schema, f);
        bool is_direct_number = fmpg_is_direct_number(feature, binding);
        if (is_direct_number && fmpg_is_float8(binding))
            encoder->float8_mappings[encoder->n_float8_mappings++] = (column_mapping){column, f, 0};
        else
            encoder->other_mappings[encoder->n_other_mappings++] = (column_mapping){
                column, f, feature->element || feature->is_json ? width : 0, is_direct_number};
    }
    encoder->is_matched = true;
}

static void encode_array_column(const fmpg_encoder *encoder, const column_mapping *mapping,
                                Datum value, double *x)
{
    const fm_schema *schema = encoder->input_schema->schema;
    const char *name = encoder->names[mapping->column];
    if (!encoder->bindings[mapping->column].is_array)
        fm_fail(encoder->ctx, FM_DATATYPE_MISMATCH,
                "Cast the column to the type that it had in training.",
                "column \"%s\" must be an array of numbers", name);
    fmpg_check_time_type(encoder->ctx, &schema->features[mapping->feature],
                         &encoder->bindings[mapping->column]);
    int n_elements = fmpg_convert_array(&encoder->bindings[mapping->column], value,
                                        x + mapping->feature, mapping->width);
    if (n_elements != mapping->width)
        fmpg_fail_value_count(encoder->ctx, schema, psprintf("array \"%s\"", name), n_elements,
                              mapping->width);
    if (schema->features[mapping->feature].is_localized &&
        fmpg_has_time_zone(&encoder->bindings[mapping->column]))
        for (int32 f = mapping->feature; f < mapping->feature + mapping->width; f++)
            x[f] = fmpg_localize_time(encoder->input_schema->time_zone, x[f]);
}

static _Noreturn void fail_infinite(const fmpg_encoder *encoder, const char *name)
{
    fm_fail(encoder->ctx, FM_DATA_EXCEPTION,
            "Turn the value into NULL with NULLIF, or filter the row out.",
            "column \"%s\" has an infinite value", name);
}

void fmpg_reject_infinite_features(const fmpg_encoder *encoder, const double *x)
{
    const fm_schema *schema = encoder->input_schema->schema;
    if (FM_KERNELS(encoder->ctx, fm_store)->are_all_finite(x, schema->n_features))
        return;
    for (int32 f = 0; f < schema->n_features; f++)
        if (isinf(x[f]))
            fail_infinite(encoder, schema->features[f].column);
}

void fmpg_encode_features(fmpg_encoder *encoder, fmpg_deformed_row row, double *x)
{
    FM_ASSERT(encoder->input_schema && encoder->bindings);
    if (!encoder->is_matched)
        match_columns(encoder);
    for (const column_mapping *mapping = encoder->float8_mappings;
         mapping < encoder->float8_mappings + encoder->n_float8_mappings; mapping++)
        x[mapping->feature] =
            row[mapping->column].isnull ? NAN : DatumGetFloat8(row[mapping->column].value);
    fm_heap heap = {encoder->ctx};
    for (const column_mapping *mapping = encoder->other_mappings;
         mapping < encoder->other_mappings + encoder->n_other_mappings; mapping++) {
        if (row[mapping->column].isnull)
            fmpg_set_null_features(x + mapping->feature, Max(mapping->width, 1));
        else if (mapping->is_direct_number)
            x[mapping->feature] = fmpg_convert_to_number(&encoder->bindings[mapping->column],
                                                         row[mapping->column].value);
        else if (!mapping->width)
            x[mapping->feature] =
                fmpg_encode_datum(&heap, encoder->input_schema, mapping->feature,
                                  &encoder->bindings[mapping->column], row[mapping->column].value);
        else if (encoder->input_schema->schema->features[mapping->feature].is_json)
            fmpg_encode_json_datum(&heap, encoder->input_schema, mapping->feature,
                                   &encoder->bindings[mapping->column], row[mapping->column].value,
                                   x);
        else
            encode_array_column(encoder, mapping, row[mapping->column].value, x);
    }
    fmpg_reject_infinite_features(encoder, x);
}

static int get_target_column(fmpg_encoder *encoder)
{
    if (encoder->target_column < 0)
        encoder->target_column =
            get_required_column(encoder, encoder->input_schema->schema->target);
    return encoder->target_column;
}

double fmpg_require_finite_target(const fmpg_encoder *encoder, double y)
{
    if (isinf(y))
        fail_infinite(encoder, encoder->input_schema->schema->target);
    return y;
}

double fmpg_encode_target(fmpg_encoder *encoder, fmpg_deformed_row row)
{
    int column = get_target_column(encoder);
    return row[column].isnull
               ? NAN
               : fmpg_require_finite_target(
                     encoder,
                     fmpg_encode_datum(&(fm_heap){encoder->ctx}, encoder->input_schema, FMPG_TARGET,
                                       &encoder->bindings[column], row[column].value));
}

const bool *fmpg_encoder_find_used_columns(fmpg_encoder *encoder, bool with_target)
{
    bool *used = palloc0(encoder->n_columns * sizeof(bool));
    match_columns(encoder);
    for (int i = 0; i < encoder->n_float8_mappings; i++)
        used[encoder->float8_mappings[i].column] = true;
    for (int i = 0; i < encoder->n_other_mappings; i++)
        used[encoder->other_mappings[i].column] = true;
    if (with_target)
        used[get_target_column(encoder)] = true;
    return used;
}
