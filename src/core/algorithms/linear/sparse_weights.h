/*
 * The weights of a linear model's sparse features, which have no terms in its design. Their
 * elements are numbered consecutively in feature order, and are neither centered nor scaled.
 * Everything here is immutable, and lives as long as the context that created or read it.
 */
#ifndef FM_LINEAR_SPARSE_WEIGHTS_H
#define FM_LINEAR_SPARSE_WEIGHTS_H

#include "core/data/schema.h"

#define FM_MAX_SPARSE_ELEMENTS 10000000 /* over all features of a model */

typedef struct fm_sparse_layout {
    int32_t n_features;      /* 0 if the schema has no sparse feature */
    const int32_t *features; /* ascending */
    int32_t n_elements;
    const int32_t *first_element; /* per feature of the schema, and then n_elements */
} fm_sparse_layout;

fm_sparse_layout fm_sparse_layout_new(fm_context *ctx, const fm_schema *schema);

/* An element with a nonzero weight has a row, which is a scale times one int16 per score. */
typedef struct fm_sparse_weights {
    fm_sparse_layout layout;
    size_t n_scores, n_rows;
    const int32_t *elements;     /* per row, ascending */
    const double *scales;        /* per row */
    const int16_t *values;       /* n_rows x n_scores */
    const int32_t *element_rows; /* per element: its row, or -1 */
    /* Per feature of the layout: the SD of its contribution over the training rows. */
    const double *contribution_sds;
} fm_sparse_weights;

/* `weights` has n_scores finite values per element. The caller sets contribution_sds. */
fm_sparse_weights fm_quantize_sparse_weights(fm_context *ctx, const fm_sparse_layout *layout,
                                             size_t n_scores, const double *weights);
/* Serialize the fields "linear.sparse_*", which exist only if the schema has a sparse feature. */
void fm_sparse_weights_write(fm_writer *out, const fm_sparse_weights *sparse);
fm_sparse_weights fm_sparse_weights_read(const fm_reader *in, const fm_schema *schema);

static inline double fm_get_sparse_weight(const fm_sparse_weights *sparse, size_t row, size_t score)
{
    return sparse->scales[row] * sparse->values[row * sparse->n_scores + score];
}

/* Adds to `scores` the contribution of the sparse `feature` with the encoded value `cell`. */
void fm_add_sparse_contribution(const fm_sparse_weights *sparse, int32_t feature, double cell,
                                double *scores);
/* `body=refund`, or `vector[3]` if the elements have no names. */
const char *fm_format_sparse_term_name(fm_context *ctx, const fm_sparse_layout *layout,
                                       const fm_schema *schema, int32_t element);

#endif
