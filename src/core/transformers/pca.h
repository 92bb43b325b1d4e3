/*
 * The transformer that projects rows on their principal components. It serves the option `pca` and
 * the model kind of the same name. An fm_pca is the immutable body of a loaded stage.
 */
#ifndef FM_TRANSFORMERS_PCA_H
#define FM_TRANSFORMERS_PCA_H

#include "core/math/matrix.h"
#include "core/model/transformer.h"

typedef struct fm_pca {
    const fm_design *design;
    size_t n_terms, n_components;
    const double *components; /* n_components x n_terms */
    const double *variances, *variance_ratios;
    bool whiten;

    /* Derived at load. */
    fm_matrix_view packed; /* the components as columns */
    double *offsets; /* each component's value at the mean, since level terms are not centered */
    double *factors; /* 1, or with `whiten` 1 / SD */
} fm_pca;

extern const fm_transformer fm_pca_transformer;

/* Maps n_components values back to the design's n_terms terms, in the columns' original units. */
double *fm_pca_inverse_transform(fm_context *ctx, const fm_pca *pca, const double *components);
/* Rows (component, term, loading, variance, variance_ratio). */
fm_json fm_pca_list_loadings(fm_context *ctx, const fm_pca *pca);

#endif
