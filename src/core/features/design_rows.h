/*
 * Training rows for the learners that store them in their models: kNN and the kernel SVM. Results
 * live as long as the context, or as the reader's bytes.
 */
#ifndef FM_FEATURES_DESIGN_ROWS_H
#define FM_FEATURES_DESIGN_ROWS_H

#include "core/features/design.h"

/*
 * Copies all rows into one block, in a shuffled order that is independent of the input order. Calls
 * fm_dataset_release_rows(), so the caller must not read the rows of `data` afterwards.
 */
fm_block fm_copy_shuffled_rows(fm_context *ctx, const fm_dataset *data, uint64_t seed);

/* Writes the encoded rows at `row_indexes`, or the first `n_rows` if it is NULL, as one field. */
void fm_put_rows(fm_writer *out, const char *name, const fm_design *design, const fm_block *rows,
                 const uint32_t *row_indexes, size_t n_rows);
/* Reads that field, validated as input for fm_design_expand(). The row stride is n_features. */
const double *fm_get_rows(const fm_reader *in, const char *name, const fm_design *design,
                          size_t n_rows);

/* Returns how many rows of `width` doubles fit in a model, reserving 1 MB for its other fields. */
static inline size_t fm_get_max_stored_rows(size_t width)
{
    return (FM_MAX_MODEL_BYTES - ((size_t)1 << 20)) / (width * sizeof(double));
}

/* Returns how many rows of `width` doubles make a batch that stays in the CPU cache. */
static inline size_t fm_get_rows_per_batch(size_t width)
{
    return FM_MAX(1, FM_MIN(256, 32768 / FM_MAX(width, 1)));
}

#endif
