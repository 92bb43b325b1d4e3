/*
 * Access to the rows of an in-memory dataset in a random order that is independent of their stored
 * order. The state belongs to `ctx`, and must not outlive the dataset.
 */
#ifndef FM_LINEAR_TRAIN_SHUFFLED_H
#define FM_LINEAR_TRAIN_SHUFFLED_H

#include "core/data/dataset.h"

typedef struct fm_shuffled_rows {
    const fm_dataset *data;
    fm_block *blocks;
    uint32_t *order;
    double *x, *y, *w; /* buffers for fm_gather_shuffled_rows() */
} fm_shuffled_rows;

/* `order` is from fm_dataset_compute_shuffle(), and is permuted in place. */
fm_shuffled_rows fm_shuffled_rows_new(fm_context *ctx, const fm_dataset *data, size_t capacity,
                                      uint32_t *order);
/* Permutes the first `count` entries of rows->order. */
void fm_reshuffle_rows(fm_context *ctx, fm_shuffled_rows *rows, size_t count, uint64_t key);
/* Copies the rows order[first .. first + count). The result is valid until the next call. */
fm_block fm_gather_shuffled_rows(fm_shuffled_rows *rows, size_t first, size_t count);

#endif
