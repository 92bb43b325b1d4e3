/* Hashes all rows of a dataset, at the cost of the non-zeros if its blocks are mostly zero. */
#ifndef FM_DATA_ROW_HASH_H
#define FM_DATA_ROW_HASH_H

#include "core/data/dataset.h"

typedef struct fm_row_hash_config {
    int32_t n_columns; /* the features, and possibly the keys */
    bool omits_target;
    uint64_t seed;
} fm_row_hash_config;

/*
 * Like fm_dataset_scan(), but first sets the elements of `hashes` for a block's rows to their
 * fm_hash_row(). `visit` must not read the block's `x`, and its `part` has no meaning.
 */
void fm_dataset_scan_hashes(fm_context *ctx, const fm_dataset *data, fm_row_hash_config config,
                            uint64_t *hashes, fm_block_visitor *visit, void *arg);

#endif
