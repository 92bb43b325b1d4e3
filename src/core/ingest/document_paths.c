/* Finds the frequent paths of a document feature, and chooses how to read each one. */
#include "core/ingest/document_paths.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/random.h"
#include "core/ingest/encode_option.h"
#include "core/ingest/text_syntax.h"

#define MAX_KEPT_PATHS 1000
/* A feature takes a cell in every row, so beyond this many paths each must fill 5% of its cells. */
#define MAX_MOSTLY_NULL_PATHS 200
#define MIN_DENSE_PATH_FRACTION 0.05
#define MAX_ARRAY_LENGTH 4096 /* of an array whose elements become features */
#define MAX_NAMED_RARE_PATHS 10
/* A path is frequent if it is in MIN_PATH_ROWS rows, and in one of MAX_ROWS_PER_OCCURRENCE. */
#define MIN_PATH_ROWS 5
#define MAX_ROWS_PER_OCCURRENCE 200
/* With more distinct paths, hashed counters preselect those that can be frequent. */
#define MAX_UNFILTERED_PATHS 4096
#define MAX_COUNTERS ((size_t)1 << 20)

typedef struct path_scan {
    fm_context *ctx;
    fm_document_column *column;
    const fm_json *encode;
    size_t n_documents;
    bool has_uncounted_paths;
    /* Per hash of a path, at least the number of rows that have it. NULL in the first scan. */
    uint32_t *counters;
    size_t n_counters;
    size_t min_rows; /* of a frequent path */
} path_scan;

void fm_scan_documents(fm_context *ctx, const fm_dataset *data, const fm_document_column *column,
                       fm_document_visitor *visit, void *arg)
{
    fm_context *block_ctx = fm_context_create_child(ctx);
    for (size_t index = 0; index < data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(block_ctx, data, index);
        for (size_t row = 0; row < block.n_rows; row++) {
            const double cell = block.x[row * block.stride + (size_t)column->feature_index];
            fm_check_interrupts(ctx);
            if (!isnan(cell))
                visit(block_ctx, arg, fm_get_cell_bytes(cell));
        }
        fm_release_to_mark(block_ctx, 0);
    }
    fm_free(ctx, block_ctx);
}

/* A stored state may have any entry in any column. */
static bool belongs_in_column(const fm_document_entry *entry, fm_encoding encoding)
{
    return (entry->type == FM_ENTRY_VECTOR) == (encoding == FM_ENCODE_NUMBER) &&
           (!entry->path.size || encoding == FM_ENCODE_JSON);
}

bool fm_advance_entry(fm_entry_iterator *iterator)
{
    const fm_document_column *column = iterator->column;
    const fm_bytes previous = iterator->entry.path;
    do {
        if (!fm_take_document_entry(&iterator->unread, &iterator->entry))
            return false;
    } while (!belongs_in_column(&iterator->entry, column->feature->encoding));
    const fm_bytes path = iterator->entry.path;
    iterator->has_same_path = previous.data && previous.size == path.size &&
                              memcmp(previous.data, path.data, path.size) == 0;
    if (!iterator->has_same_path) {
        const int32_t code = fm_levels_find(&column->path_codes, path.data, path.size);
        iterator->path = code < 0 ? NULL : &column->paths[code];
    }
    return true;
}

fm_path *fm_convert_to_alias(const fm_path *path, fm_document_entry *entry)
{
    if (entry->array_index == FM_OUTSIDE_ARRAY) {
        entry->array_index = path->array_index;
        return path->array_path && path->array_path->kind == FM_PATH_ELEMENTS ? path->array_path
                                                                              : NULL;
    }
    if (!path->key_paths || entry->array_index < 0 ||
        entry->array_index >= path->statistics.max_length)
        return NULL;
    fm_path *key_path = path->key_paths[entry->array_index];
    entry->array_index = FM_OUTSIDE_ARRAY;
    return key_path && fm_is_scalar_path(key_path) ? key_path : NULL;
}

/* `keys` has at least one. */
static const char *get_last_key(fm_bytes keys)
{
    const char *first_key = keys.data, *last_key = first_key + keys.size - 1;
    while (last_key > first_key && last_key[-1])
        last_key--;
    return last_key;
}

static int32_t count_keys(fm_bytes path)
{
    int32_t count = 0;
    for (size_t i = 0; i < path.size; i++)
        count += !((const char *)path.data)[i];
    return count;
}

fm_feature fm_make_path_feature(fm_context *ctx, const fm_feature *document, fm_bytes path,
                                const char *last_key)
{
    fm_feature feature = {.column = document->column,
                          .is_json = document->encoding == FM_ENCODE_JSON};
    const char **keys = FM_NEW(ctx, const char *, count_keys(path) + 1);
    const char *copy = fm_memdup(ctx, path.data, path.size, 1);
    for (const char *key = copy; key < copy + path.size; key += strlen(key) + 1)
        keys[feature.path_length++] = key;
    if (last_key)
        keys[feature.path_length++] = last_key;
    feature.path = keys;
    feature.name = fm_format_feature_name(ctx, &feature);
    return feature;
}

/* Whether the option "encode" names `path`. If so, sets *encoding. */
static bool find_path_encoding(fm_context *ctx, const path_scan *scan, fm_bytes path,
                               fm_encoding *encoding)
{
    if (!scan->encode || !path.size)
        return false;
    const fm_mark mark = fm_get_mark(ctx);
    const fm_json *value = fm_json_get(
        scan->encode, fm_make_path_feature(ctx, scan->column->feature, path, NULL).name);
    fm_release_to_mark(ctx, mark);
    *encoding = fm_parse_encoding(ctx, value);
    return value != NULL;
}

static uint32_t *get_counter(const path_scan *scan, fm_bytes path)
{
    uint64_t hash = path.size;
    for (size_t offset = 0; offset < path.size; offset += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, (const char *)path.data + offset, FM_MIN(sizeof word, path.size - offset));
        hash = fm_random(hash, word);
    }
    return &scan->counters[hash % scan->n_counters];
}

static void increment_counters(fm_context *ctx, void *arg, fm_bytes document)
{
    const path_scan *scan = arg;
    for (fm_entry_iterator iterator = {scan->column, document}; fm_advance_entry(&iterator);) {
        uint32_t *counter = iterator.has_same_path ? NULL : get_counter(scan, iterator.entry.path);
        if (counter && *counter < scan->min_rows)
            ++*counter;
    }
}

/* NULL if the path is not to be counted. */
static fm_path *add_path(fm_context *block_ctx, path_scan *scan, fm_bytes keys)
{
    fm_document_column *column = scan->column;
    const size_t count = (size_t)column->path_codes.count;
    if (!scan->counters && count == MAX_UNFILTERED_PATHS) {
        scan->has_uncounted_paths = true;
        return NULL;
    }
    fm_path path = {0};
    path.is_named = find_path_encoding(block_ctx, scan, keys, &path.encoding);
    if (scan->counters && !path.is_named && *get_counter(scan, keys) < scan->min_rows)
        return NULL;
    if ((count & (count - 1)) == 0)
        column->paths = fm_realloc(scan->ctx, column->paths, FM_MAX(1, 2 * count), sizeof path);
    fm_levels_add(scan->ctx, &column->path_codes, keys.data, keys.size, 0);
    path.keys = (fm_bytes){column->path_codes.items[count].bytes, keys.size};
    column->paths[count] = path;
    return &column->paths[count];
}

static void count_dimension(const path_scan *scan, fm_path_statistics *statistics, fm_bytes vector)
{
    int32_t dimension;
    memcpy(&dimension, vector.data, sizeof dimension);
    if (statistics->max_length && dimension != statistics->max_length)
        fm_fail(scan->ctx, FM_DATA_EXCEPTION, "Give every row a vector of the same dimension.",
                "sparse vectors in column \"%s\" have both %d and %d dimensions",
                scan->column->feature->column, FM_MIN(dimension, statistics->max_length),
                FM_MAX(dimension, statistics->max_length));
    statistics->max_length = dimension;
}

static void count_element(fm_path_statistics *statistics, const fm_document_entry *entry,
                          size_t row)
{
    statistics->n_array_rows += statistics->last_array_row != row;
    statistics->last_array_row = row;
    statistics->n_elements++;
    statistics->n_numeric_elements += entry->type == FM_ENTRY_NUMBER;
    statistics->has_nested_elements |= entry->array_index == FM_NESTED_IN_ARRAY;
    const int32_t length = FM_MIN(entry->array_index, MAX_ARRAY_LENGTH) + 1;
    if (length > statistics->max_length) {
        statistics->max_length = length;
        statistics->n_longest_arrays = 0;
    }
    statistics->n_longest_arrays += length == statistics->max_length;
}

static void count_entry(const path_scan *scan, fm_path_statistics *statistics,
                        const fm_document_entry *entry)
{
    statistics->n_rows += statistics->last_row != scan->n_documents;
    statistics->last_row = scan->n_documents;
    if (entry->type == FM_ENTRY_VECTOR) {
        count_dimension(scan, statistics, entry->value);
        return;
    }
    const double number = fm_get_entry_number(entry);
    statistics->has_fractions |= !isnan(number) && number != floor(number);
    if (entry->array_index != FM_OUTSIDE_ARRAY) {
        count_element(statistics, entry, scan->n_documents);
        return;
    }
    statistics->n_scalars++;
    statistics->n_numbers += entry->type == FM_ENTRY_NUMBER;
    statistics->n_numeric_strings += entry->type == FM_ENTRY_STRING && !isnan(number);
    statistics->n_booleans += entry->type == FM_ENTRY_BOOLEAN;
}

static void count_paths(fm_context *block_ctx, void *arg, fm_bytes document)
{
    path_scan *scan = arg;
    scan->n_documents++;
    for (fm_entry_iterator iterator = {scan->column, document}; fm_advance_entry(&iterator);) {
        if (!iterator.path && !iterator.has_same_path)
            iterator.path = add_path(block_ctx, scan, iterator.entry.path);
        if (iterator.path)
            count_entry(scan, &iterator.path->statistics, &iterator.entry);
    }
}

/* Counts again, without the paths that the counters prove to be rare. */
static void count_frequent_paths(path_scan *scan, const fm_dataset *data)
{
    scan->column->path_codes = (fm_levels){0};
    scan->n_counters = FM_MIN(256 * scan->n_documents, MAX_COUNTERS);
    scan->counters = FM_ZEROS(scan->ctx, uint32_t, scan->n_counters);
    fm_scan_documents(scan->ctx, data, scan->column, increment_counters, scan);
    scan->n_documents = 0;
    fm_scan_documents(scan->ctx, data, scan->column, count_paths, scan);
    fm_free(scan->ctx, scan->counters);
}

static fm_path_kind choose_array_kind(fm_context *ctx, fm_path *path)
{
    const fm_path_statistics *statistics = &path->statistics;
    const bool has_one_length = !statistics->has_nested_elements &&
                                statistics->n_longest_arrays == statistics->n_array_rows;
    if (2 * statistics->n_numeric_elements <= statistics->n_elements ||
        (!statistics->has_fractions && !has_one_length))
        return FM_PATH_TAGS;
    if (statistics->has_nested_elements || count_keys(path->keys) == FM_MAX_JSON_DEPTH)
        path->omission_reason = "its numbers are in nested arrays or in arrays of objects";
    else if (statistics->max_length > MAX_ARRAY_LENGTH)
        path->omission_reason =
            fm_format(ctx, "its arrays have more than %d numbers", MAX_ARRAY_LENGTH);
    return path->omission_reason ? FM_PATH_OMITTED : FM_PATH_ELEMENTS;
}

/* Integers under a key such as `customer_id` are labels, as in a column of that name. */
static bool holds_identifiers(const fm_path *path)
{
    return path->keys.size && !path->statistics.has_fractions && path->encoding == FM_ENCODE_AUTO &&
           fm_is_key_name(get_last_key(path->keys));
}

/* The type of most values decides, except that strings mixed with some arrays are tags. */
static fm_path_kind choose_path_kind(fm_context *ctx, fm_path *path)
{
    const fm_path_statistics *statistics = &path->statistics;
    if (path->encoding == FM_ENCODE_TAGS)
        return FM_PATH_TAGS;
    if (path->encoding != FM_ENCODE_AUTO && path->encoding != FM_ENCODE_NUMBER)
        return FM_PATH_CATEGORY;
    if (statistics->n_array_rows > statistics->n_scalars)
        return choose_array_kind(ctx, path);
    if (2 * statistics->n_booleans >= statistics->n_scalars)
        return FM_PATH_BOOLEAN;
    const size_t n_numeric = statistics->n_numbers + statistics->n_numeric_strings;
    if (statistics->n_numbers && !holds_identifiers(path) &&
        (2 * n_numeric >= statistics->n_scalars || path->encoding == FM_ENCODE_NUMBER))
        return FM_PATH_NUMBER;
    return 10 * statistics->n_array_rows >= statistics->n_rows && path->encoding == FM_ENCODE_AUTO
               ? FM_PATH_TAGS
               : FM_PATH_CATEGORY;
}

static int compare_keys(const void *left, const void *right)
{
    const fm_bytes a = (*(fm_path *const *)left)->keys, b = (*(fm_path *const *)right)->keys;
    const int order = memcmp(a.data, b.data, FM_MIN(a.size, b.size));
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static int compare_frequencies(const void *left, const void *right)
{
    const size_t a = (*(fm_path *const *)left)->statistics.n_rows;
    const size_t b = (*(fm_path *const *)right)->statistics.n_rows;
    return a == b ? compare_keys(left, right) : a > b ? -1 : 1;
}

static void link_index_key(fm_context *ctx, const fm_document_column *column, fm_path *path)
{
    const char *last_key = get_last_key(path->keys);
    const int32_t index = fm_parse_index_key(last_key);
    const int32_t code = fm_levels_find(&column->path_codes, path->keys.data,
                                        (size_t)(last_key - (const char *)path->keys.data));
    if (index < 0 || code < 0 || index >= column->paths[code].statistics.max_length)
        return;
    fm_path *array_path = &column->paths[code];
    if (!array_path->key_paths)
        array_path->key_paths = FM_ZEROS(ctx, fm_path *, array_path->statistics.max_length);
    array_path->key_paths[index] = path;
    path->array_path = array_path;
    path->array_index = index;
}

static void choose_json_paths(const path_scan *scan)
{
    fm_document_column *column = scan->column;
    const size_t n_paths = (size_t)column->path_codes.count;
    qsort(column->sorted_paths, n_paths, sizeof(fm_path *), compare_frequencies);
    size_t n_frequent = 0, n_dense = 0;
    for (size_t i = 0; i < n_paths; i++) {
        const size_t n_rows = column->paths[i].statistics.n_rows;
        n_frequent += n_rows >= scan->min_rows;
        n_dense += (double)n_rows >= MIN_DENSE_PATH_FRACTION * (double)scan->n_documents;
    }
    const size_t max_kept = FM_MIN(FM_MAX(n_dense, MAX_MOSTLY_NULL_PATHS), MAX_KEPT_PATHS);
    const size_t n_kept = FM_MIN(n_frequent, max_kept);
    if (n_frequent > n_kept)
        column->rare_paths_reason =
            fm_format(scan->ctx, "these paths are not among the %zu most frequent", n_kept);
    else if (scan->has_uncounted_paths || n_paths - n_kept > MAX_NAMED_RARE_PATHS)
        column->rare_paths_reason =
            fm_format(scan->ctx, "these paths are each in fewer than %zu rows", scan->min_rows);
    for (size_t i = 0; i < n_paths; i++) {
        fm_path *path = column->sorted_paths[i];
        if (path->keys.size)
            link_index_key(scan->ctx, column, path);
        if (i < n_kept || path->is_named)
            path->kind = choose_path_kind(scan->ctx, path);
        else if (!column->rare_paths_reason)
            path->omission_reason =
                fm_format(scan->ctx, "it is in fewer than %zu rows", scan->min_rows);
    }
    qsort(column->sorted_paths, n_paths, sizeof(fm_path *), compare_keys);
}

fm_document_column fm_analyze_document_column(fm_context *ctx, const fm_dataset *data,
                                              int32_t feature_index, const fm_json *encode)
{
    fm_document_column column = {&data->schema.features[feature_index], feature_index};
    path_scan scan = {ctx, &column, encode};
    fm_scan_documents(ctx, data, &column, count_paths, &scan);
    scan.min_rows = FM_MAX(scan.n_documents / MAX_ROWS_PER_OCCURRENCE,
                           FM_MIN(MIN_PATH_ROWS, (scan.n_documents + 1) / 2));
    if (scan.has_uncounted_paths)
        count_frequent_paths(&scan, data);
    column.sorted_paths = FM_NEW(ctx, fm_path *, column.path_codes.count);
    for (int32_t i = 0; i < column.path_codes.count; i++)
        column.sorted_paths[i] = &column.paths[i];
    if (column.feature->encoding == FM_ENCODE_JSON)
        choose_json_paths(&scan);
    else if (column.path_codes.count)
        column.paths->kind =
            column.feature->encoding == FM_ENCODE_NUMBER ? FM_PATH_VECTOR : FM_PATH_TAGS;
    return column;
}
