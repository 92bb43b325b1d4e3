/*
 * Values of variable length: strings and sparse vectors. Like a Datum of a by-reference type, the
 * cell of such a feature in an encoded row holds an address, so code that only moves rows need not
 * know about them. NULL is NaN, as in any cell.
 *
 * A value is immutable, and lives as long as the context of the heap that it was created in. A
 * dataset copies the values of the rows that are appended to it.
 */
#ifndef FM_DATA_REFERENCES_H
#define FM_DATA_REFERENCES_H

#include "core/base/serialization.h"

/* The header of a value. Its bytes follow, then 1 to 8 zeros up to a multiple of 8. */
typedef struct fm_varlena {
    uint64_t size;
    uint64_t hash; /* of the bytes; 0 until a dataset stores the value */
} fm_varlena;

/* One non-zero element of a sparse vector. `value` is finite. */
typedef struct fm_sparse_entry {
    int32_t index;
    float value;
} fm_sparse_entry;

/* The indexes ascend strictly, and are below the feature's n_levels. */
typedef struct fm_sparse_vector {
    const fm_sparse_entry *entries;
    size_t count;
} fm_sparse_vector;

/* User-space addresses are below 2^53, so a double holds them exactly. */
static inline double fm_encode_reference(const fm_varlena *value)
{
    return (double)(intptr_t)value;
}

/* `cell` is not NaN. */
static inline const fm_varlena *fm_decode_reference(double cell)
{
    return (const fm_varlena *)(intptr_t)cell; // NOLINT(performance-no-int-to-ptr)
}

/* The bytes that a value of `size` bytes occupies, with its header and padding. */
static inline size_t fm_get_varlena_footprint(size_t size)
{
    return sizeof(fm_varlena) + (size + 8) / 8 * 8;
}

/* The bytes of a cell, which are followed by a NUL. NULL gives "". */
static inline fm_bytes fm_get_cell_bytes(double cell)
{
    if (cell != cell)
        return (fm_bytes){"", 0};
    const fm_varlena *value = fm_decode_reference(cell);
    return (fm_bytes){value + 1, value->size};
}

/* NULL gives a vector without entries. */
static inline fm_sparse_vector fm_get_sparse_vector(double cell)
{
    if (cell != cell)
        return (fm_sparse_vector){NULL, 0};
    const fm_varlena *value = fm_decode_reference(cell);
    return (fm_sparse_vector){(const fm_sparse_entry *)(value + 1),
                              value->size / sizeof(fm_sparse_entry)};
}

/*
 * A bump allocator of values. Initialize it as {ctx}, and again after releasing its memory. It
 * allocates nothing before its first value.
 */
typedef struct fm_heap {
    fm_context *ctx;
    char *next, *end;
    size_t chunk_bytes; /* of the last chunk */
} fm_heap;

/* Returns an 8-byte aligned buffer of `max_size` bytes for the next value. */
void *fm_heap_begin_value(fm_heap *heap, size_t max_size);
/* Completes that value with its first `size` bytes, and returns its cell. */
double fm_heap_end_value(fm_heap *heap, size_t size);
/* Copies `bytes` as a new value, and returns its cell. */
double fm_heap_add_value(fm_heap *heap, fm_bytes bytes);
/* Copies the value of a cell that is not NaN, and sets the copy's hash. */
double fm_heap_store_value(fm_heap *heap, double cell);

/* The by-reference features of a schema, in ascending order. */
typedef struct fm_reference_list {
    int32_t count;
    const int32_t *features;
} fm_reference_list;

/* The total footprint of the values that `n_rows` rows refer to. */
size_t fm_measure_references(fm_reference_list references, const double *x, size_t stride,
                             size_t n_rows);
/* Copies those values to `out`, in row order. */
void fm_copy_references(fm_reference_list references, const double *x, size_t stride, size_t n_rows,
                        void *out);
/* Points the rows' cells at `values`, which fm_copy_references() wrote for them. */
void fm_relocate_references(fm_reference_list references, double *x, size_t stride, size_t n_rows,
                            const void *values);

#endif
