/* Encodes a JSON object or array as a row to score. */
#include "pg/input/document_encoder.h"

#include "miscadmin.h"

#include "pg/input/documents.h"
#include "pg/input/vectors.h"

static JsonbValue get_required_member(fm_context *ctx, const fm_schema *schema,
                                      const JsonbValue *object, const char *name)
{
    const char *key = fmpg_convert_from_utf8(name);
    JsonbValue value;
    if (getKeyJsonValueFromContainer(object->val.binary.data, key, (int)strlen(key), &value))
        return value;
    const char **keys = FM_NEW(ctx, const char *, JsonContainerSize(object->val.binary.data));
    size_t n_keys = 0;
    JsonbIterator *iterator = JsonbIteratorInit(object->val.binary.data);
    for (JsonbIteratorToken token; (token = JsonbIteratorNext(&iterator, &value, true));)
        if (token == WJB_KEY)
            keys[n_keys++] =
                fmpg_convert_to_utf8(pnstrdup(value.val.string.val, value.val.string.len));
    fmpg_fail_missing_column(ctx, schema, name, keys, n_keys);
}

/* Encodes one JSON column or one other feature, and returns the number of features. */
static int32 encode_item(fm_heap *heap, const fmpg_input_schema *input_schema, int32 first,
                         const JsonbValue *value, double *x)
{
    if (input_schema->schema->features[first].is_json)
        return fmpg_encode_json_column(heap, input_schema, first, value, x);
    x[first] = fmpg_encode_json_value(heap, input_schema, first, value);
    return 1;
}

static void encode_by_position(fm_heap *heap, const fmpg_input_schema *input_schema,
                               const JsonbValue *row, double *x)
{
    const int n_elements =
        fmpg_is_json_array(row) ? (int)JsonContainerSize(row->val.binary.data) : 1;
    if (n_elements != input_schema->n_positions)
        fmpg_fail_value_count(heap->ctx, input_schema->schema, "x", n_elements,
                              input_schema->n_positions);
    if (!fmpg_is_json_array(row)) {
        encode_item(heap, input_schema, 0, row, x);
        return;
    }
    JsonbIterator *iterator = JsonbIteratorInit(row->val.binary.data);
    JsonbValue element;
    int32 feature = 0;
    for (JsonbIteratorToken token; (token = JsonbIteratorNext(&iterator, &element, true));)
        if (token == WJB_ELEM)
            feature += encode_item(heap, input_schema, feature, &element, x);
}

/*
 * Encodes the elements of an array of any dimension into the features from `next` up to `end`.
 * Returns `next` plus the number of elements, which may exceed `end`.
 */
static int32 encode_elements(fm_heap *heap, const fmpg_input_schema *input_schema,
                             const JsonbValue *array, int32 next, int32 end, double *x)
{
    JsonbIterator *iterator = JsonbIteratorInit(array->val.binary.data);
    JsonbValue element;
    check_stack_depth();
    for (JsonbIteratorToken token; (token = JsonbIteratorNext(&iterator, &element, true));) {
        CHECK_FOR_INTERRUPTS();
        if (token != WJB_ELEM)
            continue;
        if (fmpg_is_json_array(&element))
            next = encode_elements(heap, input_schema, &element, next, end, x);
        else
            next += next < end ? encode_item(heap, input_schema, next, &element, x) : 1;
    }
    return next;
}

/* to_jsonb() writes a vector as a string. */
static void encode_array_column(fm_heap *heap, const fmpg_input_schema *input_schema, int32 first,
                                const JsonbValue *value, double *x)
{
    const fm_schema *schema = input_schema->schema;
    const int32 width = input_schema->column_widths[first];
    if (value->type == jbvNull) {
        fmpg_set_null_features(x + first, width);
        return;
    }
    const char *column = schema->features[first].column;
    int n_elements = -1;
    if (fmpg_is_json_array(value))
        n_elements = encode_elements(heap, input_schema, value, first, first + width, x) - first;
    else if (value->type == jbvString && !fm_is_time_type(schema->features[first].source_type))
        n_elements = fmpg_parse_vector(pnstrdup(value->val.string.val, value->val.string.len),
                                       x + first, width);
    if (n_elements != width)
        fmpg_fail_value_count(heap->ctx, schema, psprintf("array \"%s\"", column),
                              n_elements < 0 ? 1 : n_elements, width);
}

void fmpg_encode_json_row(fm_heap *heap, const fmpg_input_schema *input_schema,
                          const JsonbValue *row, double *x, double *y)
{
    const fm_schema *schema = input_schema->schema;
    if (row->type != jbvBinary || !JsonContainerIsObject(row->val.binary.data)) {
        if (y)
            fmpg_fail_missing_column(heap->ctx, schema, schema->target, NULL, 0);
        encode_by_position(heap, input_schema, row, x);
        return;
    }
    for (int32 f = 0; f < schema->n_features; f += input_schema->column_widths[f]) {
        JsonbValue value = get_required_member(heap->ctx, schema, row, schema->features[f].column);
        if (schema->features[f].element)
            encode_array_column(heap, input_schema, f, &value, x);
        else
            encode_item(heap, input_schema, f, &value, x);
    }
    if (y) {
        JsonbValue value = get_required_member(heap->ctx, schema, row, schema->target);
        *y = fmpg_encode_json_value(heap, input_schema, FMPG_TARGET, &value);
    }
}
