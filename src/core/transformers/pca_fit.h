/*
 * Fitting principal components, for the PCA transformer and the PCA learner. An fm_pca_state lives
 * as long as the context that the accumulator created it on.
 */
#ifndef FM_TRANSFORMERS_PCA_FIT_H
#define FM_TRANSFORMERS_PCA_FIT_H

#include "core/features/moments.h"
#include "core/train/stages.h"

/*
 * While there are fewer rows than features, the rows are smaller than their moments and faster to
 * decompose, so the state buffers them instead.
 */
typedef struct fm_pca_state {
    fm_moments *moments; /* NULL while the rows are buffered */
    size_t n_features;
    size_t n_rows, capacity;
    double *x, *w;
} fm_pca_state;

/* pca_accumulator.c. Ignores the target, if the schema has one. */
extern const fm_accumulator fm_pca_accumulator;

static inline fm_block fm_pca_get_buffered_rows(const fm_pca_state *state)
{
    return (fm_block){
        .n_rows = state->n_rows, .stride = state->n_features, .x = state->x, .w = state->w};
}

/* The leading eigenvalues of a design's covariance matrix, and their eigenvectors as rows. */
typedef struct fm_spectrum {
    size_t n_terms, n_components;
    double *values, *vectors;
    double *term_variances;
    double total_variance;
} fm_spectrum;

/*
 * pca_decomposition.c. Each vector's largest loading is positive, and an eigenvalue within rounding
 * error of 0 is 0.
 */
fm_spectrum fm_pca_compute_spectrum(fm_context *ctx, const fm_pca_state *state,
                                    const fm_design *design, size_t n_components);

typedef struct fm_pca_params {
    const char *option_name; /* the source of n_components, for messages */
    double n_components;     /* a count, a fraction of the variance if below 1, or 0 for all */
    bool standardize, whiten;
    bool drop_constant; /* omit the components that have no variance */
    size_t n_rows;
} fm_pca_params;

/* Fails unless the option `name` is absent, an integer, or a fraction below 1. */
void fm_pca_check_component_option(fm_context *ctx, const fm_options *options, const char *name);
/* Decomposes `state`, puts the fields of a PCA stage, and returns the number of components. */
size_t fm_pca_write_components(fm_context *ctx, const fm_pca_params *params,
                               const fm_schema *schema, const fm_pca_state *state, fm_writer *out);

/* The training members of fm_pca_transformer. */
void fm_pca_check_options(fm_context *ctx, const fm_options *options);
void fm_pca_fit_stage(fm_stage_fit *fit);
void fm_pca_quantize_components(const fm_stage_fit *fit, const fm_stage *stage,
                                const fm_block *rows, double *components);
const fm_train_config *fm_pca_derive_config(fm_context *ctx, const fm_train_config *config);

#endif
