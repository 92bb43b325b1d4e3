/*
 * The state of a store, for its own files only. A block holds x, then y, then w. Blocks are
 * allocated from slabs that double in size up to 16 MB, so that a small group needs little memory
 * and a large table gets huge pages. A block that is packed, or whose rows have by-reference
 * values, has a slab to itself.
 */
#ifndef FM_DATA_STORE_LAYOUT_H
#define FM_DATA_STORE_LAYOUT_H

#include "core/data/block_packing.h"
#include "core/data/store.h"

#define BLOCK_BYTES ((size_t)512 << 10)

typedef struct stored_block {
    double *values;          /* NULL once packed or spilled */
    fm_packed_block *packed; /* NULL unless packed and in memory */
    fm_context *heap_ctx;    /* holds the by-reference values; NULL once spilled */
    bool is_csr;             /* packed as FM_PACKED_CSR, in memory or in the file */
    bool starts_slab;
    bool needs_renumbering; /* spilled before the renumbering */
    /* In the file: the block, which is packed unless packed_bytes is 0, then its references. */
    uint64_t offset;
    size_t packed_bytes, reference_bytes;
} stored_block;

typedef struct fm_store {
    fm_context *parent_ctx;
    fm_context *ctx; /* reparented to the context of each caller that modifies the store */
    size_t stride;
    bool has_y;
    bool has_w;
    bool is_last_use;
    bool has_spilled;
    size_t capacity; /* rows in a block: block_rows, once the first block has grown to that */
    stored_block *blocks;
    size_t n_free_slab_blocks;
    void *file;
    bool *has_null;
    const fm_renumbering *renumbering;
    fm_reference_list references;
    fm_heap heap;           /* of the last block */
    size_t reference_bytes; /* of all blocks */
    bool has_packed;
    size_t max_spilled_bytes; /* the largest packed_bytes + reference_bytes, with padding */
} fm_store;

typedef struct block_arrays {
    double *x, *y, *w;
} block_arrays;

static inline size_t count_block_doubles(const fm_store *store, size_t capacity)
{
    return capacity * (store->stride + store->has_y + store->has_w) + FM_ROW_PADDING_DOUBLES;
}

static inline block_arrays get_block_arrays(const fm_store *store, double *values, size_t capacity)
{
    double *y = values + capacity * store->stride;
    return (block_arrays){values, store->has_y ? y : NULL,
                          store->has_w ? y + capacity * store->has_y : NULL};
}

static inline size_t count_block_rows(const fm_dataset *data, size_t index)
{
    return FM_MIN(data->block_rows, data->n_rows - index * data->block_rows);
}

static inline bool is_resident(const stored_block *block)
{
    return block->values || block->packed;
}

static inline size_t count_doubles(size_t bytes)
{
    return (bytes + sizeof(double) - 1) / sizeof(double);
}

/* The y and w of a packed block. `x` is NULL. */
static inline block_arrays get_packed_arrays(const fm_store *store, fm_packed_block *packed)
{
    double *y = packed->data;
    return (block_arrays){NULL, store->has_y ? y : NULL,
                          store->has_w ? y + store->capacity * store->has_y : NULL};
}

static inline block_arrays get_resident_arrays(const fm_store *store, const stored_block *block)
{
    return block->values ? get_block_arrays(store, block->values, store->capacity)
                         : get_packed_arrays(store, block->packed);
}

void fm_store_spill_block(fm_store *store, stored_block *block, size_t n_rows);
void fm_store_read_file(fm_context *ctx, const fm_store *store, uint64_t offset, void *out,
                        size_t bytes);
void fm_store_read_spilled_block(fm_context *ctx, const fm_store *store, const stored_block *block,
                                 size_t n_rows, double *buffer);
void fm_store_unpack_block(const fm_context *ctx, const fm_packed_block *packed, double *values);
fm_packed_block *fm_store_pack_block(fm_store *store, fm_packing packing, const double *values);

#endif
