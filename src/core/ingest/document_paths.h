/* The paths of one document feature, and the features that each of them becomes. */
#ifndef FM_INGEST_DOCUMENT_PATHS_H
#define FM_INGEST_DOCUMENT_PATHS_H

#include "core/ingest/document.h"

typedef enum fm_path_kind {
    FM_PATH_OMITTED,
    FM_PATH_NUMBER,
    FM_PATH_BOOLEAN,
    FM_PATH_CATEGORY,
    FM_PATH_TAGS,
    FM_PATH_ELEMENTS, /* an array of numbers, as one feature per index */
    FM_PATH_VECTOR    /* a sparse vector */
} fm_path_kind;

/* No count depends on the row order. */
typedef struct fm_path_statistics {
    size_t n_rows;
    size_t n_scalars, n_numbers, n_numeric_strings, n_booleans; /* outside arrays */
    size_t n_array_rows, n_elements, n_numeric_elements;
    size_t n_longest_arrays; /* arrays whose last non-null element has the index max_length - 1 */
    int32_t max_length;      /* for a sparse vector, its dimension */
    bool has_fractions, has_nested_elements;
    size_t last_row, last_array_row; /* 1-based; they count each row once */
} fm_path_statistics;

typedef struct fm_path {
    fm_bytes keys; /* as in fm_document_entry */
    fm_path_statistics statistics;
    fm_encoding encoding; /* what the option "encode" requires */
    bool is_named;        /* by that option */
    fm_path_kind kind;
    const char *omission_reason;
    /*
     * Scoring reads the key "0" and the index 0 alike, so training must. For a path that ends in
     * such a key, `array_path` is its parent, if that has the index `array_index` in some row.
     */
    struct fm_path *array_path;
    int32_t array_index;
    struct fm_path **key_paths; /* the inverse, per index below max_length; NULL if there is none */

    /* Set by the expansion. */
    int32_t first_feature;
    fm_levels labels;
    int32_t
        *level_indexes; /* per label, or -1 if it is too rare to be a level; NULL without labels */
    fm_sparse_entry *elements; /* of the row that is being written */
    size_t n_elements, element_capacity;
} fm_path;

static inline bool fm_is_scalar_path(const fm_path *path)
{
    return path->kind == FM_PATH_NUMBER || path->kind == FM_PATH_BOOLEAN ||
           path->kind == FM_PATH_CATEGORY;
}

typedef struct fm_document_column {
    const fm_feature *feature;
    int32_t feature_index;
    fm_levels path_codes; /* from an entry's path to its index in `paths` */
    fm_path *paths;
    fm_path **sorted_paths;
    const char *rare_paths_reason; /* set if the rare paths are too many to name */

    /* Set by the expansion. */
    int32_t first_feature, n_features;
    fm_path **sparse_paths;
    int32_t n_sparse_paths;
} fm_document_column;

/* Scans the document feature `feature_index`, and chooses each path's kind. */
fm_document_column fm_analyze_document_column(fm_context *ctx, const fm_dataset *data,
                                              int32_t feature_index, const fm_json *encode);

/* A number feature with the name and the keys of `path`, followed by `last_key` unless NULL. */
fm_feature fm_make_path_feature(fm_context *ctx, const fm_feature *document, fm_bytes path,
                                const char *last_key);

/* Calls `visit` on each document of `column` that is not NULL. `ctx` lasts for one block. */
typedef void fm_document_visitor(fm_context *ctx, void *arg, fm_bytes document);
void fm_scan_documents(fm_context *ctx, const fm_dataset *data, const fm_document_column *column,
                       fm_document_visitor *visit, void *arg);

/* Iterates over the entries of a document. Initialize it as {column, document}. */
typedef struct fm_entry_iterator {
    const fm_document_column *column;
    fm_bytes unread;
    fm_document_entry entry;
    bool has_same_path; /* as the previous entry */
    fm_path *path;      /* NULL if `column` lacks it */
} fm_entry_iterator;

bool fm_advance_entry(fm_entry_iterator *iterator);
/*
 * Rewrites an array's element as the value of its index key, or the reverse. Returns the path of
 * the rewritten entry, or NULL if no feature reads it.
 */
fm_path *fm_convert_to_alias(const fm_path *path, fm_document_entry *entry);

/*
 * Appends the rows of `data` to `expanded`, whose schema has the features of `columns` in place of
 * the document features. Defined in document_rows.c.
 */
void fm_append_expanded_rows(fm_context *ctx, const fm_dataset *data,
                             const fm_document_column *columns, fm_dataset *expanded);

#endif
