/* Writes the values of documents to the features of their paths. */
#include "core/ingest/document_paths.h"

#include <math.h>
#include <string.h>

#include "core/data/category_matcher.h"

#define BATCH_DOUBLES 16384
#define MAX_BOOLEAN_LENGTH 63

static int32_t find_level(const fm_path *path, fm_bytes label)
{
    const int32_t code = fm_levels_find(&path->labels, label.data, label.size);
    FM_ASSERT(code >= 0);
    return path->level_indexes[code];
}

static double convert_to_boolean(fm_bytes label)
{
    char text[MAX_BOOLEAN_LENGTH + 1];
    if (label.size > MAX_BOOLEAN_LENGTH)
        return NAN;
    fm_normalize_category(label.data, label.size, text);
    const char *canonical = fm_canonicalize_label(FM_SOURCE_BOOLEAN, text, NULL);
    return canonical == text ? (double)NAN : strcmp(canonical, "true") == 0;
}

/* Ignores the `index` -1, of a label that is not a level. */
static void add_element(fm_context *ctx, fm_path *path, int32_t index, float value)
{
    if (index < 0)
        return;
    if (path->n_elements == path->element_capacity) {
        path->element_capacity = FM_MAX(16, 2 * path->element_capacity);
        path->elements =
            fm_realloc(ctx, path->elements, path->element_capacity, sizeof *path->elements);
    }
    path->elements[path->n_elements++] = (fm_sparse_entry){index, value};
}

static void add_vector_elements(fm_context *ctx, fm_path *path, const fm_document_entry *entry)
{
    char buffer[FM_NUMBER_BUFFER_SIZE];
    for (size_t i = 0; i < fm_count_vector_elements(entry); i++) {
        const fm_sparse_entry element = fm_get_vector_element(entry, i);
        add_element(ctx, path,
                    path->level_indexes
                        ? find_level(path, fm_format_number_label(element.index + 1, buffer))
                        : element.index,
                    element.value);
    }
}

/* A sparse cell becomes 0, to show that it is not NULL. `path` may be NULL. */
static void write_entry(fm_context *ctx, fm_path *path, const fm_document_entry *entry, double *row)
{
    if (!path || path->kind == FM_PATH_OMITTED)
        return;
    char buffer[FM_NUMBER_BUFFER_SIZE];
    double *cells = row + path->first_feature;
    if (path->kind == FM_PATH_TAGS) {
        *cells = 0;
        add_element(ctx, path, find_level(path, fm_get_entry_label(entry, buffer)), 1);
    } else if (path->kind == FM_PATH_VECTOR) {
        *cells = 0;
        add_vector_elements(ctx, path, entry);
    } else if (path->kind == FM_PATH_ELEMENTS) {
        if (entry->array_index >= 0)
            cells[entry->array_index] = fm_get_entry_number(entry);
    } else if (entry->array_index == FM_OUTSIDE_ARRAY) {
        *cells = path->kind == FM_PATH_NUMBER ? fm_get_entry_number(entry)
                 : path->kind == FM_PATH_BOOLEAN
                     ? convert_to_boolean(fm_get_entry_label(entry, buffer))
                     : find_level(path, fm_get_entry_label(entry, buffer));
    }
}

/* An empty list is a vector without elements. In JSON, a path without tags is NULL. */
static void write_document(fm_context *ctx, fm_heap *heap, const fm_document_column *column,
                           double cell, double *out)
{
    for (int32_t i = 0; i < column->n_features; i++)
        out[column->first_feature + i] = NAN;
    if (isnan(cell))
        return;
    fm_check_interrupts(ctx);
    for (fm_entry_iterator iterator = {column, fm_get_cell_bytes(cell)};
         fm_advance_entry(&iterator);) {
        if (!iterator.path)
            continue;
        fm_document_entry alias = iterator.entry;
        write_entry(ctx, iterator.path, &iterator.entry, out);
        write_entry(ctx, fm_convert_to_alias(iterator.path, &alias), &alias, out);
    }
    for (int32_t i = 0; i < column->n_sparse_paths; i++) {
        fm_path *path = column->sparse_paths[i];
        if (isnan(out[path->first_feature]) && column->feature->encoding == FM_ENCODE_JSON)
            continue;
        const size_t count = fm_sort_sparse_entries(path->elements, path->n_elements);
        out[path->first_feature] =
            fm_heap_add_value(heap, (fm_bytes){path->elements, count * sizeof *path->elements});
        path->n_elements = 0;
    }
}

static void write_row(fm_context *ctx, fm_heap *heap, const fm_dataset *data,
                      const fm_document_column *column, const double *row, double *out)
{
    const fm_schema *schema = &data->schema;
    double *next = out;
    for (int32_t f = 0; f < schema->n_features + fm_count_keys(data->keys); f++) {
        if (f < schema->n_features && schema->features[f].role == FM_DOCUMENT) {
            write_document(ctx, heap, column, row[f], out);
            next += column++->n_features;
        } else {
            *next++ = row[f];
        }
    }
}

void fm_append_expanded_rows(fm_context *ctx, const fm_dataset *data,
                             const fm_document_column *columns, fm_dataset *expanded)
{
    const size_t stride = (size_t)expanded->schema.n_features + (size_t)fm_count_keys(data->keys);
    const size_t batch_rows = FM_MIN(1 + BATCH_DOUBLES / (stride + 1), data->n_rows);
    double *x = fm_allocate_rows(ctx, batch_rows, stride);
    fm_context *block_ctx = fm_context_create_child(ctx);
    for (size_t index = 0; index < data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(block_ctx, data, index);
        fm_heap heap = {block_ctx};
        for (size_t first = 0; first < block.n_rows; first += batch_rows) {
            fm_block batch =
                fm_slice_block(&block, first, FM_MIN(batch_rows, block.n_rows - first));
            for (size_t i = 0; i < batch.n_rows; i++)
                write_row(ctx, &heap, data, columns, batch.x + i * batch.stride, x + i * stride);
            batch.x = x;
            batch.stride = stride;
            fm_dataset_append(expanded, &batch);
        }
        fm_release_to_mark(block_ctx, 0);
    }
    fm_free(ctx, block_ctx);
    fm_free(ctx, x);
}
