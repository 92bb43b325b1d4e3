/* Chooses and bins the sparse features of a mostly-zero dataset, at the cost of its non-zeros. */
#ifndef FM_FEATURES_BINNING_SPARSE_H
#define FM_FEATURES_BINNING_SPARSE_H

#include "core/features/binning.h"

/*
 * Returns the sparse features, with only `feature` set and with `n_entries` as an upper bound, or
 * NULL if `data` is not mostly zero. The result is allocated on `owner_ctx`.
 */
fm_sparse_bins *fm_choose_sparse_features(fm_context *ctx, fm_context *owner_ctx,
                                          const fm_dataset *data);

/*
 * Completes `sparse`, and sets its elements of table->features. Row i of `data` is row
 * row_positions[i] of `table`. Keeps `work_bytes` of the budget free, as fm_bin_dataset() does.
 */
void fm_bin_sparse_features(fm_context *ctx, fm_context *owner_ctx, const fm_dataset *data,
                            const uint32_t *row_positions, size_t work_bytes,
                            fm_binned_table *table, fm_sparse_bins *sparse);

/* A dataset of the other features, with the targets and weights. It is allocated on `ctx`. */
const fm_dataset *fm_copy_dense_features(fm_context *ctx, const fm_dataset *data,
                                         const fm_binned_table *table);

#endif
