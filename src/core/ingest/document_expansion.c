/* Builds the features of documents' paths. */
#include "core/ingest/document_paths.h"

#include <math.h>
#include <string.h>

/* A vector with more dimensions keeps only the elements that are in use, named by their index. */
#define MAX_UNNAMED_DIMENSION (1 << 16)
/* With more distinct tags, those that occur once are left out. */
#define MAX_UNFILTERED_TAGS 10000

typedef struct expansion {
    fm_context *ctx; /* of the result */
    fm_schema schema;
    size_t feature_capacity;
    fm_omitted_column *omitted; /* the mutable form of schema.omitted */
} expansion;

static bool is_sparse_path(const fm_path *path)
{
    return path->kind == FM_PATH_TAGS || path->kind == FM_PATH_VECTOR;
}

static bool has_labels(const fm_path *path)
{
    return path->kind == FM_PATH_CATEGORY || path->kind == FM_PATH_TAGS ||
           (path->kind == FM_PATH_VECTOR && path->statistics.max_length > MAX_UNNAMED_DIMENSION);
}

/* A label's rank counts its occurrences until the levels are chosen. */
static void count_label(fm_context *ctx, fm_path *path, fm_bytes label)
{
    const int32_t code = fm_levels_find(&path->labels, label.data, label.size);
    if (code < 0)
        fm_levels_add(ctx, &path->labels, label.data, label.size, 1);
    else
        path->labels.items[code].rank++;
}

typedef struct label_scan {
    fm_context *ctx;
    const fm_document_column *column;
} label_scan;

static void count_entry_labels(fm_context *ctx, fm_path *path, const fm_document_entry *entry)
{
    char buffer[FM_NUMBER_BUFFER_SIZE];
    if (!path || !has_labels(path))
        return;
    if (path->kind == FM_PATH_VECTOR)
        for (size_t i = 0; i < fm_count_vector_elements(entry); i++)
            count_label(ctx, path,
                        fm_format_number_label(fm_get_vector_element(entry, i).index + 1, buffer));
    else if (path->kind == FM_PATH_TAGS || entry->array_index == FM_OUTSIDE_ARRAY)
        count_label(ctx, path, fm_get_entry_label(entry, buffer));
}

static void count_labels(fm_context *block_ctx, void *arg, fm_bytes document)
{
    const label_scan *scan = arg;
    for (fm_entry_iterator iterator = {scan->column, document}; fm_advance_entry(&iterator);) {
        if (!iterator.path)
            continue;
        fm_document_entry alias = iterator.entry;
        count_entry_labels(scan->ctx, iterator.path, &iterator.entry);
        count_entry_labels(scan->ctx, fm_convert_to_alias(iterator.path, &alias), &alias);
    }
}

static int32_t count_frequent_labels(const fm_levels *labels, double min_count)
{
    int32_t count = 0;
    for (int32_t code = 0; code < labels->count; code++)
        count += labels->items[code].rank >= min_count;
    return count;
}

static void choose_levels(fm_context *ctx, fm_path *path, fm_feature *feature)
{
    fm_levels *labels = &path->labels;
    const bool is_sparse = feature->role == FM_SPARSE;
    double min_count = is_sparse && labels->count > MAX_UNFILTERED_TAGS ? 2 : 1;
    while (is_sparse && count_frequent_labels(labels, min_count) > FM_MAX_ENCODED_LEVELS)
        min_count = ceil(1.25 * min_count);
    feature->n_levels = count_frequent_labels(labels, min_count);
    for (int32_t code = 0; code < labels->count; code++)
        labels->items[code].rank = labels->items[code].rank < min_count;
    int32_t *order = fm_levels_sort_codes(ctx, labels);
    const char **levels = FM_NEW(ctx, const char *, feature->n_levels);
    path->level_indexes = FM_NEW(ctx, int32_t, labels->count);
    for (int32_t i = 0; i < labels->count; i++) {
        path->level_indexes[order[i]] = i < feature->n_levels ? i : -1;
        if (i < feature->n_levels)
            levels[i] = labels->items[order[i]].bytes;
    }
    feature->levels = levels;
    fm_free(ctx, order);
}

static void add_feature(expansion *state, fm_feature feature)
{
    fm_schema *schema = &state->schema;
    fm_check_interrupts(state->ctx);
    if (schema->n_features == FM_MAX_FEATURES)
        fm_fail(state->ctx, FM_LIMIT_EXCEEDED, "Leave JSON columns out with option \"exclude\".",
                "the columns and their JSON paths give more than %d features", FM_MAX_FEATURES);
    if ((size_t)schema->n_features == state->feature_capacity) {
        state->feature_capacity *= 2;
        schema->features =
            fm_realloc(state->ctx, schema->features, state->feature_capacity, sizeof feature);
    }
    schema->features[schema->n_features++] = feature;
}

static void add_omission(expansion *state, const char *name, const char *reason)
{
    const size_t count = (size_t)state->schema.n_omitted;
    if (count == FM_MAX_FEATURES)
        return;
    state->omitted = fm_realloc(state->ctx, state->omitted, count + 1, sizeof *state->omitted);
    state->omitted[state->schema.n_omitted++] = (fm_omitted_column){name, reason};
    state->schema.omitted = state->omitted;
}

/* An object's key `0` and an array's index 0 would give two features of one name. */
static bool has_key_for_index(const fm_path *path)
{
    for (int32_t index = 0; path->key_paths && index < path->statistics.max_length; index++)
        if (path->key_paths[index] && path->key_paths[index]->kind != FM_PATH_OMITTED)
            return true;
    return false;
}

static fm_source_type get_source_type(const fm_document_column *column, const fm_path *path)
{
    switch (path->kind) {
    case FM_PATH_NUMBER:
    case FM_PATH_ELEMENTS:
        return path->statistics.has_fractions ? FM_SOURCE_FLOAT : FM_SOURCE_INTEGER;
    case FM_PATH_BOOLEAN:
        return FM_SOURCE_BOOLEAN;
    case FM_PATH_VECTOR:
        return FM_SOURCE_FLOAT;
    default:
        return column->feature->source_type == FM_SOURCE_INTEGER ? FM_SOURCE_INTEGER
                                                                 : FM_SOURCE_TEXT;
    }
}

static void omit_path(fm_path *path, const char *reason)
{
    path->kind = FM_PATH_OMITTED;
    path->omission_reason = reason;
}

static void add_path_features(expansion *state, const fm_document_column *column, fm_path *path)
{
    fm_context *ctx = state->ctx;
    const bool is_read_as_element = path->array_path && path->array_path->kind == FM_PATH_ELEMENTS;
    if (path->kind == FM_PATH_OMITTED && (!path->omission_reason || is_read_as_element))
        return;
    fm_feature feature = fm_make_path_feature(ctx, column->feature, path->keys, NULL);
    feature.source_type = get_source_type(column, path);
    feature.encoding = path->kind == FM_PATH_TAGS ? FM_ENCODE_TAGS : path->encoding;
    feature.role = is_sparse_path(path)             ? FM_SPARSE
                   : path->kind == FM_PATH_CATEGORY ? FM_CATEGORY
                                                    : FM_NUMBER;
    if (has_labels(path))
        choose_levels(ctx, path, &feature);
    else if (path->kind == FM_PATH_VECTOR)
        feature.n_levels = path->statistics.max_length;
    if (feature.role == FM_SPARSE && !feature.n_levels)
        omit_path(path, path->labels.count ? "its elements all differ" : "its values are all zero");
    else if (path->kind == FM_PATH_ELEMENTS && has_key_for_index(path))
        omit_path(path, "its array indexes are also object keys");

    path->first_feature = state->schema.n_features;
    if (path->kind == FM_PATH_OMITTED)
        add_omission(state, feature.name, path->omission_reason);
    else if (path->kind != FM_PATH_ELEMENTS)
        add_feature(state, feature);
    for (int32_t i = 0; path->kind == FM_PATH_ELEMENTS && i < path->statistics.max_length; i++) {
        fm_feature element =
            fm_make_path_feature(ctx, column->feature, path->keys, fm_format_number(ctx, i));
        element.source_type = feature.source_type;
        add_feature(state, element);
    }
}

static void add_column_features(expansion *state, const fm_dataset *data,
                                fm_document_column *column)
{
    const char *name = column->feature->column;
    bool needs_labels = false;
    for (int32_t i = 0; i < column->path_codes.count; i++)
        needs_labels |= has_labels(&column->paths[i]);
    if (needs_labels)
        fm_scan_documents(state->ctx, data, column, count_labels,
                          &(label_scan){state->ctx, column});
    column->first_feature = state->schema.n_features;
    column->sparse_paths = FM_NEW(state->ctx, fm_path *, column->path_codes.count);
    for (int32_t i = 0; i < column->path_codes.count; i++) {
        fm_path *path = column->sorted_paths[i];
        add_path_features(state, column, path);
        if (is_sparse_path(path))
            column->sparse_paths[column->n_sparse_paths++] = path;
    }
    column->n_features = state->schema.n_features - column->first_feature;
    if (column->rare_paths_reason)
        add_omission(state, fm_format(state->ctx, "%s.*", name), column->rare_paths_reason);
    else if (!column->path_codes.count)
        add_omission(state, name, "its values are all empty or NULL");
}

fm_dataset *fm_expand_documents(fm_context *ctx, fm_dataset *data, const fm_json *encode)
{
    const fm_schema *schema = &data->schema;
    size_t n_columns = 0;
    for (int32_t f = 0; f < schema->n_features; f++)
        n_columns += schema->features[f].role == FM_DOCUMENT;
    if (!n_columns)
        return data;
    expansion state = {
        ctx, *schema, (size_t)schema->n_features,
        fm_memdup(ctx, schema->omitted, (size_t)schema->n_omitted, sizeof *schema->omitted)};
    state.schema.n_features = 0;
    state.schema.features = FM_NEW(ctx, fm_feature, state.feature_capacity);
    fm_document_column *columns = FM_NEW(ctx, fm_document_column, n_columns), *column = columns;
    for (int32_t f = 0; f < schema->n_features; f++) {
        if (schema->features[f].role != FM_DOCUMENT) {
            add_feature(&state, schema->features[f]);
            continue;
        }
        *column = fm_analyze_document_column(ctx, data, f, encode);
        add_column_features(&state, data, column++);
    }
    fm_dataset *expanded = fm_dataset_new(ctx, &state.schema, data->keys, data->weighted);
    fm_append_expanded_rows(ctx, data, columns, expanded);
    expanded->n_skipped_rows = data->n_skipped_rows;
    expanded->row_ids = data->row_ids;
    return expanded;
}
