/*
 * Lossless compression of a full block of wide rows, so that mostly-zero rows cost their non-zeros
 * and single-precision elements cost four bytes. A packed block is one allocation without
 * pointers, so it can be copied to a file.
 */
#ifndef FM_DATA_BLOCK_PACKING_H
#define FM_DATA_BLOCK_PACKING_H

#include "core/data/dataset.h"

typedef enum fm_packing_type {
    FM_NOT_PACKED,
    FM_PACKED_CSR,
    FM_PACKED_FLOAT32 /* a range of columns as floats, and the others as doubles */
} fm_packing_type;

typedef struct fm_packing {
    fm_packing_type type;
    size_t n_rows, stride;
    size_t n_entries;             /* FM_PACKED_CSR */
    size_t first_float, n_floats; /* FM_PACKED_FLOAT32: the range of columns */
} fm_packing;

typedef struct fm_packed_block {
    fm_packing packing;
    size_t size;      /* of the allocation, in bytes */
    size_t n_targets; /* doubles at the start of `data`: the block's y, then its w */
    double data[];
} fm_packed_block;

/* Whether rows of `stride` cells, of which `n_entries` in all are not zero, are packed as CSR. */
bool fm_is_mostly_zero(size_t n_rows, size_t stride, size_t n_entries);
/* FM_NOT_PACKED unless packing saves much memory. */
fm_packing fm_choose_packing(fm_context *ctx, const double *x, size_t stride, size_t n_rows,
                             bool allow_float32);
/* `x` is followed by `n_targets` doubles, which are copied as they are. */
fm_packed_block *fm_pack_block(fm_context *ctx, fm_packing packing, const double *x,
                               size_t n_targets);
/*
 * Packs `rows` as the first of `capacity` rows of `stride` cells. The others are zero. The caller
 * fills the `n_targets` doubles.
 */
fm_packed_block *fm_pack_csr_block(fm_context *ctx, const fm_csr_block *rows, size_t capacity,
                                   size_t stride, size_t n_targets);
/* Restores the rows, and not the targets. */
void fm_unpack_rows(const fm_context *ctx, const fm_packed_block *block, double *x);

/* Of an FM_PACKED_CSR block, without `first`, `y` and `w`. The result points into `block`. */
fm_csr_block fm_get_packed_csr(const fm_packed_block *block);
/* Of an FM_PACKED_FLOAT32 block: its n_rows x n_floats floats. */
const float *fm_get_packed_floats(const fm_packed_block *block);
/* The result is allocated on `ctx`, and shares the y and w of `block`. */
fm_csr_block fm_convert_to_csr(fm_context *ctx, const fm_block *block);

#endif
