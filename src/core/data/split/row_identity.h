/*
 * Row ids. Holdouts and outer folds hash them instead of the features, so that fits of one source
 * with different feature lists test on the same rows. Nothing here keeps state.
 */
#ifndef FM_DATA_SPLIT_ROW_IDENTITY_H
#define FM_DATA_SPLIT_ROW_IDENTITY_H

#include "core/data/dataset.h"

#define FM_MAX_IDENTITY_COLUMNS 32
/* A longer text is identified by its length, so it need not be fetched. */
#define FM_MAX_IDENTITY_TEXT_BYTES 1024
#define FM_IDENTITY_TARGET (-1)

/* A column of the source. Its values must not depend on which dataset holds it. */
typedef struct fm_identity_column {
    const fm_dataset *data; /* the training rows, or other columns of the same rows */
    int32_t feature;        /* in `data`, or FM_IDENTITY_TARGET */
    bool is_float;          /* ranks after a column of another type that is as distinctive */
} fm_identity_column;

/*
 * Encodes a text as a double: its hash, or its length if it is too long. `bytes` is not read past
 * FM_MAX_IDENTITY_TEXT_BYTES.
 */
double fm_encode_identity_text(const void *bytes, size_t length);

/*
 * An id per row of `data`, on `ctx`. A column has no effect on the ids if it is a function of
 * the columns that rank as more distinctive, as it is if those distinguish all rows.
 */
uint32_t *fm_compute_row_ids(fm_context *ctx, const fm_dataset *data,
                             const fm_identity_column *columns, int32_t n_columns);

#endif
