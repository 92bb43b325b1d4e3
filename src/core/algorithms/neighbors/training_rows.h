/* Copying the rows that a kNN model stores, in an order that depends only on their contents. */
#ifndef FM_NEIGHBORS_TRAINING_ROWS_H
#define FM_NEIGHBORS_TRAINING_ROWS_H

#include "core/data/dataset.h"

/*
 * Like fm_copy_shuffled_rows(), but also copies the sparse vectors to `ctx`. Sets `*keys` to
 * data->row_labels in the order of the result, or to NULL if there are none.
 */
fm_block fm_neighbors_copy_rows(fm_context *ctx, const fm_dataset *data, uint64_t seed,
                                const char ***keys);

#endif
