/*
 * Fits one stage and transforms the training rows with it. The result lives as long as the context
 * of the fit or, if it is cached, of the fit cache.
 */
#ifndef FM_TRAIN_STAGES_H
#define FM_TRAIN_STAGES_H

#include "core/train/learner.h"

/* The arguments of fm_transformer.fit. */
struct fm_stage_fit {
    fm_context *ctx; /* freed once the training rows are transformed */
    const fm_train_config *config;
    const fm_dataset *data;
    /*
     * The learner hashes rows or compares them with thresholds, so a change in the last bit of a
     * feature can give another model. `ctx` then uses the baseline instruction set, because wider
     * kernels fuse multiply-adds and sum more lanes. The transformer must not let the row order
     * affect its output either, or else it must set needs_source_order.
     */
    bool is_reproducible;

    /* Set by the transformer. */
    fm_writer *out;
    bool needs_source_order; /* the learner must shuffle by the hashes of the input rows */
    bool is_skipped;         /* the rows do not call for the stage, so the model omits it */
    bool adds_weights;       /* adjust_training_targets needs `w` even if `data` has no weights */
    /*
     * Optional, for mostly-zero outputs without references: replaces `apply` and the
     * adjust_training_* members. Returns the transformed `rows`, with their `n_keys` key columns,
     * on `ctx`. The caller sets `y` and `w`.
     */
    fm_csr_block (*apply_as_csr)(fm_context *ctx, const fm_stage *stage, const fm_block *rows,
                                 size_t n_keys);
    void *state; /* on `ctx`, for the adjust_training_* members */
};

typedef struct fm_fitted_stage {
    fm_bytes bytes; /* empty if the stage was skipped; `data` is then its input */
    fm_stage stage;
    const fm_dataset *data; /* the transformed rows, with the input's key columns */
    const uint32_t
        *source_order;   /* with needs_source_order: fm_dataset_compute_shuffle() of the input */
    fm_fit_cache *cache; /* for fits on `data`; NULL if `data` is not cached */
    bool is_reproducible;
    const char *cache_key;
} fm_fitted_stage;

/* Whether the option "monotone" constrains `feature`, which a stage must then leave unchanged. */
bool fm_has_monotone_constraint(const fm_options *options, const fm_feature *feature);

/* Whether `config` calls for a stage of `transformer` on rows of the schema `input`. */
bool fm_needs_stage(const fm_train_config *config, const fm_transformer *transformer,
                    const fm_schema *input);
/* Whether it calls for any stage, so that the rows must be stored locally. */
bool fm_needs_any_stage(const fm_train_config *config, const fm_schema *input);

/*
 * Fits `transformer` on fit->data, or returns the result of an earlier call with fit->cache.
 * Releases the rows of fit->data if this is their last use.
 */
const fm_fitted_stage *fm_fit_stage(const fm_fit *fit, const fm_transformer *transformer);

#endif
