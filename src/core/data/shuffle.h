/* Copying rows in the order of fm_dataset_compute_shuffle(), whether they are in memory or spilled.
 */
#ifndef FM_DATA_SHUFFLE_H
#define FM_DATA_SHUFFLE_H

#include "core/data/dataset.h"

/* The inverse of fm_dataset_compute_shuffle(): each row's index in that order. */
uint32_t *fm_compute_shuffled_indexes(fm_context *ctx, const fm_dataset *data, uint64_t seed);

/* Space for rows without their keys: n_features doubles apart. */
typedef struct fm_row_buffer {
    double *x, *y;
    double *w; /* NULL if the dataset is not weighted */
} fm_row_buffer;

fm_row_buffer fm_allocate_row_buffer(fm_context *ctx, const fm_dataset *data, size_t capacity);

/*
 * Copies the rows whose shuffled indexes are first .. first + count - 1 to `buffer`, in one scan,
 * and returns them as a block. The dataset must have a target.
 */
fm_block fm_copy_shuffled_range(fm_context *ctx, const fm_dataset *data,
                                const uint32_t *shuffled_indexes, size_t first, size_t count,
                                fm_row_buffer buffer);

#endif
