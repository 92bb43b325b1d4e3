/*
 * Documents: the flattened form in which a JSON value, a list of tags or a sparse vector is
 * collected, and their expansion into features. A document is the value of an FM_DOCUMENT cell: a
 * sequence of unaligned entries, one per scalar.
 */
#ifndef FM_INGEST_DOCUMENT_H
#define FM_INGEST_DOCUMENT_H

#include "core/base/json.h"
#include "core/data/dataset.h"

#define FM_MAX_DOCUMENT_ENTRIES 100000 /* scalars or tags in one value */
#define FM_MAX_DOCUMENT_BYTES ((size_t)64 << 20)

/* These values are stored in states. */
typedef enum fm_entry_type {
    FM_ENTRY_NUMBER,  /* a finite double */
    FM_ENTRY_BOOLEAN, /* `true` or `false` */
    FM_ENTRY_STRING,  /* UTF-8 */
    FM_ENTRY_VECTOR   /* an int32_t dimension, then the fm_sparse_entry of each non-zero */
} fm_entry_type;

/* The values of array_index that are not an index. */
#define FM_OUTSIDE_ARRAY (-1)
#define FM_NESTED_IN_ARRAY (-2) /* inside an object or array that is an array's element */

typedef struct fm_document_entry {
    fm_entry_type type;
    int32_t array_index;
    fm_bytes path; /* the object keys, outermost first, each followed by a NUL */
    fm_bytes value;
} fm_document_entry;

size_t fm_measure_document_entry(const fm_document_entry *entry);
/* `out` has fm_measure_document_entry() bytes. */
void fm_write_document_entry(const fm_document_entry *entry, char *out);
/* Removes the first entry of `document`. False if it does not start with a whole entry. */
bool fm_take_document_entry(fm_bytes *document, fm_document_entry *entry);

/* An entry's finite number, also if it is written as a string. Otherwise NaN. */
double fm_get_entry_number(const fm_document_entry *entry);
/* `buffer` has FM_NUMBER_BUFFER_SIZE bytes, here and in the next function. */
fm_bytes fm_get_entry_label(const fm_document_entry *entry, char *buffer);
static inline fm_bytes fm_format_number_label(double number, char *buffer)
{
    return (fm_bytes){buffer, (size_t)fm_print_number(buffer, number)};
}

/* As for the operator #>, a key of digits also selects an array's element. -1 for another key. */
int32_t fm_parse_index_key(const char *key);

/* The non-zeros of an FM_ENTRY_VECTOR. */
static inline size_t fm_count_vector_elements(const fm_document_entry *entry)
{
    return entry->value.size / sizeof(fm_sparse_entry);
}
fm_sparse_entry fm_get_vector_element(const fm_document_entry *entry, size_t index);

/* Sorts `entries` by index and removes those that repeat one. Returns the new count. */
size_t fm_sort_sparse_entries(fm_sparse_entry *entries, size_t count);
/* Whether stored bytes are safe to expand. */
bool fm_is_valid_document(fm_bytes document);

/*
 * Returns a dataset in which each FM_DOCUMENT feature is replaced by the features of its values, or
 * `data` itself if it has none. Rows, keys, row ids and other features are copied, and what is left
 * out is appended to the schema's `omitted`. The result may have no feature. It is safe on a worker
 * thread. A document feature's `encoding` says what it holds:
 *
 * - FM_ENCODE_TAGS, a list: gives one FM_SPARSE feature with sorted levels.
 * - FM_ENCODE_NUMBER, a sparse vector: gives one FM_SPARSE feature of FM_SOURCE_FLOAT.
 * - FM_ENCODE_JSON: gives an is_json feature per frequent path. It is a number, a boolean, tags, or
 *   a text category with all its levels, which may be more than FM_MAX_ENCODED_LEVELS.
 *
 * `encode` is the option "encode", or NULL. A path that it names is kept however rare it is, and
 * has that `encoding`. It is a text category unless it is to be tags, or to be a number and is one.
 */
fm_dataset *fm_expand_documents(fm_context *ctx, fm_dataset *data, const fm_json *encode);

#endif
