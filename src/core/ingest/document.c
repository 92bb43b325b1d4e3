/* Writing, reading and validating the entries of a document. */
#include "core/ingest/document.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_INDEX_DIGITS 9
#define MAX_NUMBER_LENGTH 511 /* of a string that is parsed as a number */

/* The path and then the value follow it. */
typedef struct entry_header {
    uint32_t type;
    int32_t array_index;
    uint32_t path_size, value_size;
} entry_header;

size_t fm_measure_document_entry(const fm_document_entry *entry)
{
    return sizeof(entry_header) + entry->path.size + entry->value.size;
}

void fm_write_document_entry(const fm_document_entry *entry, char *out)
{
    const entry_header header = {entry->type, entry->array_index, (uint32_t)entry->path.size,
                                 (uint32_t)entry->value.size};
    memcpy(out, &header, sizeof header);
    if (entry->path.size)
        memcpy(out + sizeof header, entry->path.data, entry->path.size);
    memcpy(out + sizeof header + entry->path.size, entry->value.data, entry->value.size);
}

bool fm_take_document_entry(fm_bytes *document, fm_document_entry *entry)
{
    entry_header header;
    if (document->size < sizeof header)
        return false;
    memcpy(&header, document->data, sizeof header);
    const size_t size = sizeof header + header.path_size + header.value_size;
    if (size > document->size || header.type > FM_ENTRY_VECTOR)
        return false;
    const char *path = (const char *)document->data + sizeof header;
    *entry = (fm_document_entry){(fm_entry_type)header.type,
                                 header.array_index,
                                 {path, header.path_size},
                                 {path + header.path_size, header.value_size}};
    *document = (fm_bytes){(const char *)document->data + size, document->size - size};
    return true;
}

double fm_get_entry_number(const fm_document_entry *entry)
{
    double number;
    if (entry->type == FM_ENTRY_NUMBER) {
        memcpy(&number, entry->value.data, sizeof number);
        return number;
    }
    const char *bytes = entry->value.data;
    if (entry->type != FM_ENTRY_STRING || !entry->value.size ||
        entry->value.size > MAX_NUMBER_LENGTH || bytes[0] > '9')
        return NAN;
    char text[MAX_NUMBER_LENGTH + 1], *end;
    memcpy(text, bytes, entry->value.size);
    text[entry->value.size] = '\0';
    number = strtod(text, &end);
    return end != text && !end[strspn(end, " ")] && isfinite(number) ? number : NAN;
}

fm_bytes fm_get_entry_label(const fm_document_entry *entry, char *buffer)
{
    return entry->type == FM_ENTRY_NUMBER
               ? fm_format_number_label(fm_get_entry_number(entry), buffer)
               : entry->value;
}

int32_t fm_parse_index_key(const char *key)
{
    const size_t n_digits = strspn(key, "0123456789");
    const bool has_leading_zero = n_digits > 1 && key[0] == '0';
    return n_digits && n_digits <= MAX_INDEX_DIGITS && !key[n_digits] && !has_leading_zero
               ? (int32_t)strtol(key, NULL, 10)
               : -1;
}

fm_sparse_entry fm_get_vector_element(const fm_document_entry *entry, size_t index)
{
    fm_sparse_entry element;
    memcpy(&element, (const char *)entry->value.data + sizeof(int32_t) + index * sizeof element,
           sizeof element);
    return element;
}

static int compare_sparse_entries(const void *left, const void *right)
{
    return ((const fm_sparse_entry *)left)->index - ((const fm_sparse_entry *)right)->index;
}

size_t fm_sort_sparse_entries(fm_sparse_entry *entries, size_t count)
{
    if (count < 2)
        return count;
    qsort(entries, count, sizeof *entries, compare_sparse_entries);
    size_t n_distinct = 1;
    for (size_t i = 1; i < count; i++)
        if (entries[i].index != entries[n_distinct - 1].index)
            entries[n_distinct++] = entries[i];
    return n_distinct;
}

static bool is_valid_path(fm_bytes path)
{
    const char *key = path.data, *const end = key + path.size;
    for (int depth = 1; key < end; depth++) {
        const size_t length = strnlen(key, (size_t)(end - key));
        if (key + length == end || depth > FM_MAX_JSON_DEPTH || !fm_is_utf8(key, length))
            return false;
        key += length + 1;
    }
    return true;
}

static bool is_valid_vector(const fm_document_entry *entry)
{
    int32_t dimension, previous_index = -1;
    if (entry->value.size % sizeof(fm_sparse_entry) != sizeof dimension)
        return false;
    memcpy(&dimension, entry->value.data, sizeof dimension);
    for (size_t i = 0; i < fm_count_vector_elements(entry); i++) {
        const fm_sparse_entry element = fm_get_vector_element(entry, i);
        if (element.index <= previous_index || !isfinite(element.value) || element.value == 0)
            return false;
        previous_index = element.index;
    }
    return dimension > 0 && previous_index < dimension;
}

static bool is_valid_value(const fm_document_entry *entry)
{
    double number;
    switch (entry->type) {
    case FM_ENTRY_NUMBER:
        if (entry->value.size != sizeof number)
            return false;
        memcpy(&number, entry->value.data, sizeof number);
        return isfinite(number);
    case FM_ENTRY_VECTOR:
        return is_valid_vector(entry);
    default:
        return fm_is_utf8(entry->value.data, entry->value.size);
    }
}

bool fm_is_valid_document(fm_bytes document)
{
    if (document.size > FM_MAX_DOCUMENT_BYTES)
        return false;
    fm_document_entry entry;
    for (size_t n_entries = 1; fm_take_document_entry(&document, &entry); n_entries++)
        if (n_entries > FM_MAX_DOCUMENT_ENTRIES || entry.array_index < FM_NESTED_IN_ARRAY ||
            !is_valid_path(entry.path) || !is_valid_value(&entry))
            return false;
    return !document.size;
}
