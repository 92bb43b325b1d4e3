/*
 * The storage of a dataset's blocks, for code that builds datasets. It lasts as long as its
 * dataset.
 */
#ifndef FM_DATA_STORE_H
#define FM_DATA_STORE_H

#include "core/data/dataset.h"

/* New codes for the levels and classes of rows that were stored with codes in arrival order. */
typedef struct fm_renumbering {
    int32_t **levels; /* per feature, or NULL for no change */
    int32_t *classes; /* or NULL */
    bool by_sign;     /* the class is first taken as 1 for a positive target, else 0 */
} fm_renumbering;

/* Renumbers the rows in memory now, and spilled rows whenever they are read. Keeps the pointer. */
void fm_store_renumber(fm_context *ctx, fm_dataset *data, const fm_renumbering *renumbering);
/* Lets fm_dataset_release_rows() free the rows. */
void fm_store_mark_last_use(const fm_dataset *data);

/* fm_dataset_get_block(), with a reusable buffer of fm_store_count_buffer_doubles() elements. */
size_t fm_store_count_buffer_doubles(const fm_dataset *data);
fm_block fm_store_read(fm_context *ctx, const fm_dataset *data, size_t index, double *buffer);
/* fm_dataset_get_block() for a caller that reads only y and w, so that `x` may be NULL. */
fm_block fm_store_read_targets(fm_context *ctx, const fm_dataset *data, size_t index);

/* Replaces the references of the row `x` by references to copies in `heap`. */
void fm_retain_references(fm_heap *heap, fm_reference_list references, double *x);
/* The size of the rows as they are stored, whether in memory or spilled. */
size_t fm_store_count_bytes(const fm_dataset *data);
/* The block if it is in memory and packed (block_packing.h), or else NULL. */
const struct fm_packed_block *fm_store_get_packed_block(const fm_dataset *data, size_t index);

/* Sets has_null[f] for each feature with a NaN. Returns a feature that is infinite, or -1. */
int32_t fm_find_nulls(fm_context *ctx, const fm_block *rows, int32_t n_features, bool *has_null);
/* fm_dataset_append(), for rows whose NULLs the caller has already set in
 * fm_store_get_null_flags(). */
void fm_store_append(fm_context *ctx, fm_dataset *data, const fm_block *rows);
/*
 * Appends one block at the cost of its non-zeros. All rows of `data` must be appended this way,
 * block_rows at a time except for the last. The schema must have no by-reference feature.
 */
void fm_store_append_csr_block(fm_dataset *data, const fm_csr_block *rows);
/* Whether fm_dataset_get_csr_block() costs only the non-zeros, for most of the blocks. */
bool fm_store_is_mostly_csr(const fm_dataset *data);
/* Whether the next rows might go to the temporary file, which only the main thread can write. */
bool fm_store_may_spill(const fm_context *ctx);
bool *fm_store_get_null_flags(fm_dataset *data);

#endif
