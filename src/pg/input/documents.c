/* Flattens a JSON value, a list or a sparse vector to the core's document entries. */
#include "pg/input/documents.h"

#include <math.h>

#include "miscadmin.h"
#include "utils/builtins.h"

#include "core/ingest/document.h"
#include "pg/input/strings.h"
#include "pg/input/value_parser.h"
#include "pg/input/vectors.h"

#define LIMIT_HINT "Leave the column out with option \"exclude\", or select a part of it in a view."

typedef struct document_builder {
    fm_context *ctx; /* this and the next are for errors */
    const char *column_name;
    StringInfoData entries;
    int n_entries;
    StringInfoData path; /* of the value that is being added */
    int path_length;
} document_builder;

static void add_entry(document_builder *builder, fm_entry_type type, int32 array_index,
                      fm_bytes value)
{
    const fm_document_entry entry = {
        type, array_index, {builder->path.data, builder->path.len}, value};
    const size_t size = fm_measure_document_entry(&entry);
    if (++builder->n_entries > FM_MAX_DOCUMENT_ENTRIES)
        fm_fail(builder->ctx, FM_LIMIT_EXCEEDED, LIMIT_HINT,
                "column \"%s\" has a value with more than %d elements", builder->column_name,
                FM_MAX_DOCUMENT_ENTRIES);
    if (builder->entries.len + size > FM_MAX_DOCUMENT_BYTES)
        fm_fail(builder->ctx, FM_LIMIT_EXCEEDED, LIMIT_HINT,
                "column \"%s\" has a value whose paths and elements exceed %zu MB",
                builder->column_name, FM_MAX_DOCUMENT_BYTES >> 20);
    enlargeStringInfo(&builder->entries, (int)size);
    fm_write_document_entry(&entry, builder->entries.data + builder->entries.len);
    builder->entries.len += (int)size;
}

/* A number that a double may not hold exactly is added as its digits. */
static void add_scalar(document_builder *builder, int32 array_index,
                       const fmpg_column_binding *binding, Datum value)
{
    const bool is_boolean = binding->source_type == FM_SOURCE_BOOLEAN;
    const double number =
        fmpg_is_number(binding) && !is_boolean ? fmpg_convert_to_number(binding, value) : NAN;
    if (fabs(number) < 0x1p53)
        add_entry(builder, FM_ENTRY_NUMBER, array_index, (fm_bytes){&number, sizeof number});
    else
        add_entry(builder, is_boolean ? FM_ENTRY_BOOLEAN : FM_ENTRY_STRING, array_index,
                  fmpg_normalize_unicode(fmpg_convert_to_label(binding, value)));
}

static void add_json_value(document_builder *builder, const JsonbValue *value, int32 array_index);

static void add_json_member(document_builder *builder, const JsonbValue *key,
                            const JsonbValue *value, int32 array_index)
{
    if (builder->path_length == FM_MAX_JSON_DEPTH)
        fm_fail(builder->ctx, FM_LIMIT_EXCEEDED, LIMIT_HINT,
                "column \"%s\" has JSON objects nested more than %d levels deep",
                builder->column_name, FM_MAX_JSON_DEPTH);
    const int parent_size = builder->path.len;
    const fm_bytes utf8 =
        fmpg_convert_bytes_to_utf8((fm_bytes){key->val.string.val, key->val.string.len});
    appendBinaryStringInfo(&builder->path, utf8.data, (int)utf8.size);
    appendStringInfoChar(&builder->path, '\0');
    builder->path_length++;
    add_json_value(builder, value, array_index);
    builder->path_length--;
    builder->path.len = parent_size;
}

static void add_json_value(document_builder *builder, const JsonbValue *value, int32 array_index)
{
    if (value->type == jbvNull)
        return;
    if (value->type != jbvBinary) {
        Datum datum;
        const fmpg_column_binding *binding = fmpg_bind_json_scalar(value, &datum);
        add_scalar(builder, array_index, binding, datum);
        return;
    }
    check_stack_depth();
    const bool is_nested = array_index != FM_OUTSIDE_ARRAY;
    JsonbIterator *iterator = JsonbIteratorInit(value->val.binary.data);
    JsonbValue item, key = {0};
    int32 n_elements = 0;
    for (JsonbIteratorToken token; (token = JsonbIteratorNext(&iterator, &item, true));) {
        CHECK_FOR_INTERRUPTS();
        if (token == WJB_KEY)
            key = item;
        else if (token == WJB_VALUE)
            add_json_member(builder, &key, &item,
                            is_nested ? FM_NESTED_IN_ARRAY : FM_OUTSIDE_ARRAY);
        else if (token == WJB_ELEM)
            add_json_value(builder, &item, is_nested ? FM_NESTED_IN_ARRAY : n_elements++);
    }
}

static void add_list(document_builder *builder, const fmpg_column_binding *binding, Datum list)
{
    fmpg_list_iterator iterator = fmpg_begin_list(binding, list);
    Datum element;
    for (int32 index = 0; fmpg_get_next_element(&iterator, &element); index++)
        add_scalar(builder, index, &iterator.element_binding, element);
}

static void add_sparsevec(document_builder *builder, Datum sparsevec)
{
    const fmpg_sparse_value vector = fmpg_convert_sparsevec(sparsevec);
    const size_t size = vector.non_zeros.count * sizeof(fm_sparse_entry);
    char *bytes = palloc(sizeof vector.dimension + size);
    memcpy(bytes, &vector.dimension, sizeof vector.dimension);
    memcpy(bytes + sizeof vector.dimension, vector.non_zeros.entries, size);
    add_entry(builder, FM_ENTRY_VECTOR, FM_OUTSIDE_ARRAY,
              (fm_bytes){bytes, sizeof vector.dimension + size});
}

double fmpg_convert_to_document(fm_heap *heap, const char *column_name,
                                const fmpg_column_binding *binding, Datum value)
{
    document_builder builder = {heap->ctx, column_name};
    initStringInfo(&builder.entries);
    if (binding->container == FM_CONTAINER_JSON) {
        const JsonbValue root = fmpg_convert_json_column(column_name, binding, value);
        if (root.type == jbvNull)
            return NAN;
        initStringInfo(&builder.path);
        add_json_value(&builder, &root, FM_OUTSIDE_ARRAY);
    } else if (binding->container == FM_CONTAINER_SPARSE) {
        add_sparsevec(&builder, value);
    } else {
        add_list(&builder, binding, value);
        /* Before an integer array became tags, NULL elements were stored like a NULL array. */
        if (!builder.n_entries && binding->is_array && fmpg_count_array_elements(binding, value))
            return NAN;
    }
    return fm_heap_add_value(heap, (fm_bytes){builder.entries.data, builder.entries.len});
}

JsonbValue fmpg_convert_to_json_value(const fmpg_column_binding *binding, Datum value)
{
    if (binding->base_type != JSONBOID)
        value = DirectFunctionCall1(jsonb_in, binding->base_type == UNKNOWNOID
                                                  ? value
                                                  : CStringGetDatum(TextDatumGetCString(value)));
    Jsonb *json = DatumGetJsonbP(value);
    JsonbValue root = {.type = jbvBinary,
                       .val.binary = {(int)(VARSIZE(json) - VARHDRSZ), &json->root}};
    if (JB_ROOT_IS_SCALAR(json))
        JsonbExtractScalar(&json->root, &root);
    return root;
}

JsonbValue fmpg_convert_json_column(const char *column_name, const fmpg_column_binding *binding,
                                    Datum value)
{
    if (binding->base_type == JSONBOID)
        return fmpg_convert_to_json_value(binding, value);
    ErrorContextCallback context;
    fmpg_push_column_context(&context, column_name);
    const JsonbValue root = fmpg_convert_to_json_value(binding, value);
    error_context_stack = context.previous;
    return root;
}

fmpg_list_iterator fmpg_begin_list(const fmpg_column_binding *binding, Datum list)
{
    FM_ASSERT(fmpg_is_sql_array(binding));
    ArrayMetaState element_type = {
        .typlen = binding->length, .typbyval = binding->by_value, .typalign = binding->align};
    ArrayType *array = DatumGetArrayTypeP(list);
    element_type.element_type = ARR_ELEMTYPE(array);
    fmpg_list_iterator iterator = {*binding, array_create_iterator(array, 0, &element_type)};
    iterator.element_binding.is_array = false;
    iterator.element_binding.container = FM_NO_CONTAINER;
    return iterator;
}

bool fmpg_get_next_element(fmpg_list_iterator *iterator, Datum *element)
{
    for (bool is_null; array_iterate(iterator->elements, element, &is_null);) {
        CHECK_FOR_INTERRUPTS();
        if (!is_null)
            return true;
    }
    return false;
}
