/* Looks up a model's JSON paths in a value, and builds the cells of its sparse features. */
#include "pg/input/document_encoder.h"

#include <math.h>

#include "miscadmin.h"
#include "utils/builtins.h"

#include "core/ingest/document.h"
#include "pg/input/documents.h"
#include "pg/input/vectors.h"

/* The elements of one sparse feature that have been found, in any order and with duplicates. */
typedef struct element_list {
    fm_heap *heap;
    const fmpg_input_schema *input_schema;
    int32 feature;
    fm_sparse_entry *entries;
    size_t count, capacity;
    bool is_present; /* a tag was found, which the model may lack */
} element_list;

/* Ignores the `index` -1, of an element that the model lacks. */
static void add_element(element_list *list, int32 index, float value)
{
    if (index < 0)
        return;
    if (list->count == list->capacity) {
        list->capacity = Max(16, 2 * list->capacity);
        const size_t bytes = list->capacity * sizeof *list->entries;
        list->entries = list->entries ? repalloc(list->entries, bytes) : palloc(bytes);
    }
    list->entries[list->count++] = (fm_sparse_entry){index, value};
}

static double finish_elements(element_list *list)
{
    const size_t count = fm_sort_sparse_entries(list->entries, list->count);
    return fm_heap_add_value(list->heap, (fm_bytes){list->entries, count * sizeof *list->entries});
}

/* As in training, an integer array whose elements are all NULL is NULL. */
static double finish_array(element_list *list, bool is_empty)
{
    const fm_feature *feature = &list->input_schema->schema->features[list->feature];
    return list->is_present || is_empty || feature->source_type != FM_SOURCE_INTEGER
               ? finish_elements(list)
               : NAN;
}

static void add_tag(element_list *list, const fmpg_column_binding *binding, Datum tag)
{
    list->is_present = true;
    add_element(
        list, fmpg_find_level(list->heap->ctx, list->input_schema, list->feature, binding, tag), 1);
}

static bool find_member(JsonbContainer *object, const char *utf8_key, JsonbValue *member)
{
    const char *key = fmpg_convert_from_utf8(utf8_key);
    return getKeyJsonValueFromContainer(object, key, (int)strlen(key), member) != NULL;
}

/* Adds every scalar at the feature's path from key `depth` on, looking into arrays on the way. */
static void add_json_tags(element_list *list, const JsonbValue *value, int32 depth)
{
    const fm_feature *feature = &list->input_schema->schema->features[list->feature];
    const bool is_at_path = depth == feature->path_length;
    JsonbValue item;
    check_stack_depth();
    if (value->type != jbvBinary) {
        if (is_at_path && value->type != jbvNull) {
            Datum datum;
            const fmpg_column_binding *binding = fmpg_bind_json_scalar(value, &datum);
            add_tag(list, binding, datum);
        }
    } else if (JsonContainerIsArray(value->val.binary.data)) {
        JsonbIterator *iterator = JsonbIteratorInit(value->val.binary.data);
        for (JsonbIteratorToken token; (token = JsonbIteratorNext(&iterator, &item, true));) {
            CHECK_FOR_INTERRUPTS();
            if (token == WJB_ELEM)
                add_json_tags(list, &item, depth);
        }
    } else if (!is_at_path && find_member(value->val.binary.data, feature->path[depth], &item)) {
        add_json_tags(list, &item, depth + 1);
    }
}

static bool is_sparse_vector(const fm_feature *feature)
{
    return !feature->levels || (feature->source_type == FM_SOURCE_FLOAT && !feature->is_json);
}

/* If the feature has levels, they are the 1-based indexes of the elements that it keeps. */
static double encode_sparse_value(fm_heap *heap, const fmpg_input_schema *input_schema, int32 index,
                                  fmpg_sparse_value value)
{
    const fm_feature *feature = &input_schema->schema->features[index];
    const fm_sparse_vector vector = value.non_zeros;
    if (!feature->levels) {
        if (value.dimension != feature->n_levels)
            fmpg_fail_value_count(heap->ctx, input_schema->schema,
                                  psprintf("vector \"%s\"", feature->name), value.dimension,
                                  feature->n_levels);
        return fm_heap_add_value(heap,
                                 (fm_bytes){vector.entries, vector.count * sizeof *vector.entries});
    }
    element_list list = {heap};
    for (size_t i = 0; i < vector.count; i++) {
        char digits[FM_NUMBER_BUFFER_SIZE];
        const int length = pg_ltoa(vector.entries[i].index + 1, digits);
        add_element(&list, fm_levels_find(&input_schema->levels[index], digits, length),
                    vector.entries[i].value);
    }
    return finish_elements(&list);
}

static fmpg_sparse_value parse_sparse_value(fm_context *ctx, const fm_feature *feature,
                                            fm_bytes label)
{
    const char *text = pnstrdup(label.data, label.size);
    fmpg_sparse_value value;
    if (!fmpg_parse_sparsevec(text, &value))
        fm_fail(ctx, FM_DATATYPE_MISMATCH, "Write it with ascending indexes, as in {1:0.5,7:2}/10.",
                "column \"%s\" must be a sparse vector, not \"%s\"", feature->name, text);
    return value;
}

double fmpg_encode_sparse_datum(fm_heap *heap, const fmpg_input_schema *input_schema, int32 index,
                                const fmpg_column_binding *binding, Datum value)
{
    const fm_feature *feature = &input_schema->schema->features[index];
    if (is_sparse_vector(feature)) {
        if (binding->container != FM_CONTAINER_SPARSE && !fmpg_is_scalar(binding))
            fmpg_fail_type_mismatch(heap->ctx, feature->name, binding);
        return encode_sparse_value(
            heap, input_schema, index,
            binding->container
                ? fmpg_convert_sparsevec(value)
                : parse_sparse_value(heap->ctx, feature, fmpg_convert_to_label(binding, value)));
    }
    if (binding->container == FM_CONTAINER_JSON) {
        const JsonbValue root = fmpg_convert_to_json_value(binding, value);
        return fmpg_encode_json_value(heap, input_schema, index, &root);
    }
    if (!fmpg_is_sql_array(binding))
        fmpg_fail_type_mismatch(heap->ctx, feature->name, binding);
    element_list list = {heap, input_schema, index};
    ArrayType *array = DatumGetArrayTypeP(value);
    fmpg_list_iterator iterator = fmpg_begin_list(binding, PointerGetDatum(array));
    for (Datum tag; fmpg_get_next_element(&iterator, &tag);)
        add_tag(&list, &iterator.element_binding, tag);
    return finish_array(&list, ARR_NDIM(array) == 0);
}

double fmpg_encode_sparse_json(fm_heap *heap, const fmpg_input_schema *input_schema, int32 index,
                               const JsonbValue *value)
{
    if (fmpg_is_json_array(value) && !is_sparse_vector(&input_schema->schema->features[index])) {
        element_list list = {heap, input_schema, index};
        add_json_tags(&list, value, 0);
        return finish_array(&list, JsonContainerSize(value->val.binary.data) == 0);
    }
    Datum datum;
    const fmpg_column_binding *binding = fmpg_bind_json_scalar(value, &datum);
    return fmpg_encode_sparse_datum(heap, input_schema, index, binding, datum);
}

static bool find_element(JsonbContainer *array, const char *key, JsonbValue *element)
{
    const int32 index = fm_parse_index_key(key);
    const JsonbValue *found = index >= 0 ? getIthJsonbValueFromContainer(array, index) : NULL;
    if (found)
        *element = *found;
    return found != NULL;
}

static double encode_json_scalar_path(fm_heap *heap, const fmpg_input_schema *input_schema,
                                      int32 index, JsonbValue value)
{
    const fm_feature *feature = &input_schema->schema->features[index];
    for (int32 depth = 0; depth < feature->path_length; depth++) {
        if (value.type != jbvBinary)
            return NAN;
        JsonbContainer *container = value.val.binary.data;
        const char *key = feature->path[depth];
        if (JsonContainerIsObject(container)
                ? !find_member(container, key, &value)
                : depth + 1 < feature->path_length || !find_element(container, key, &value))
            return NAN;
    }
    return value.type == jbvBinary ? NAN
                                   : fmpg_encode_json_value(heap, input_schema, index, &value);
}

int32 fmpg_encode_json_column(fm_heap *heap, const fmpg_input_schema *input_schema, int32 first,
                              const JsonbValue *root, double *x)
{
    const int32 width = input_schema->column_widths[first];
    for (int32 f = first; f < first + width; f++) {
        const fm_feature *feature = &input_schema->schema->features[f];
        if (feature->role != FM_SPARSE) {
            x[f] = encode_json_scalar_path(heap, input_schema, f, *root);
            continue;
        }
        element_list list = {heap, input_schema, f};
        add_json_tags(&list, root, 0);
        x[f] = list.is_present ? finish_elements(&list) : NAN;
    }
    return width;
}

void fmpg_encode_json_datum(fm_heap *heap, const fmpg_input_schema *input_schema, int32 first,
                            const fmpg_column_binding *binding, Datum value, double *x)
{
    const char *column_name = input_schema->schema->features[first].column;
    if (!fmpg_is_json_source(binding))
        fmpg_fail_type_mismatch(heap->ctx, column_name, binding);
    const JsonbValue root = fmpg_convert_json_column(column_name, binding, value);
    fmpg_encode_json_column(heap, input_schema, first, &root, x);
}
