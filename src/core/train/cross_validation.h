/*
 * Evaluates candidate configurations on folds, for cross-validation and for every search. It
 * depends on no particular learner. The results belong to the context that is passed to
 * fm_cv_run().
 */
#ifndef FM_TRAIN_CROSS_VALIDATION_H
#define FM_TRAIN_CROSS_VALIDATION_H

#include "core/data/split/splitter.h"
#include "core/metrics/metrics.h"
#include "core/train/learner.h"

/* A training score comes from at most this many of the training rows. */
#define FM_MAX_TRAIN_SCORE_ROWS 2000

/* Copies some rows and features (NULL for all), as if no others had been read. */
const fm_dataset *fm_copy_training_rows(fm_context *ctx, const fm_dataset *data, const bool *rows,
                                        const bool *features);

/*
 * fm_try() for work whose failure is recorded as a candidate's error. FM_OUT_OF_MEMORY depends on
 * the settings and not on the candidate, so it is raised instead.
 */
bool fm_try_candidate(fm_context *ctx, void (*body)(fm_context *ctx, void *arg), void *arg,
                      fm_error *error);

typedef struct fm_cross_validator {
    const fm_dataset *data;
    fm_folds folds;
    const uint32_t *order; /* fm_compute_stratified_order() */
    const fm_metric *metric;
    bool computes_train_scores; /* otherwise they are NaN */
    bool computes_all_metrics;  /* otherwise fm_fold_result.metrics is null */
    bool keeps_predictions;     /* otherwise a candidate's `out_of_fold` is NULL */
    const char *progress_label; /* for progress reports */
    int32_t progress_step,
        n_progress_steps; /* for progress, if a search calls fm_cv_run() repeatedly */
} fm_cross_validator;

/* `metric` may be NULL for the task's default. */
fm_cross_validator fm_cross_validator_new(fm_context *ctx, const fm_dataset *data, int32_t n_folds,
                                          const char *metric, uint64_t seed);

/* The result of one candidate on one fold. */
typedef struct fm_fold_result {
    bool is_evaluated;
    bool converged;
    size_t n_train_rows, n_test_rows;
    double score, train_score; /* NaN where the metric is undefined */
    fm_json metrics;
    const fm_error *error; /* NULL if it was fitted; never FM_OUT_OF_MEMORY */
} fm_fold_result;

typedef struct fm_candidate {
    const fm_train_config *config;
    const bool *features;  /* NULL for all */
    double train_fraction; /* of each fold's training rows; 0 for all */
    /*
     * Whether it is fitted directly after the previous candidate, on the same subset and with the
     * same fm_fit_cache. The two must differ only in learner-specific options.
     */
    bool continues_batch;
    fm_fold_result *fold_results; /* per fold; NULL until the first fm_cv_run() */
    /*
     * For each row of the dataset, the FM_RESPONSE values of the model of the fold that tested it.
     * NaN for a row that no fitted fold has tested, as in the first period of order_by.
     */
    double *out_of_fold;
} fm_candidate;

/*
 * Evaluates the candidates on the last `n_folds` folds, which with order_by have the most training
 * rows. Skips the folds on which a candidate is already evaluated.
 */
void fm_cv_run(fm_context *ctx, const fm_cross_validator *cv, fm_candidate *candidates,
               size_t count, int32_t n_folds);

/* A candidate's summary over the folds on which it was evaluated. */
typedef struct fm_cv_result {
    double score, score_sd, train_score; /* over the folds where the metric is defined */
    int32_t n_scores;
    double signed_score; /* higher is better; -INFINITY after an error */
    bool converged;
    const fm_error *error; /* from the first fold that failed, or for a score that is undefined */
} fm_cv_result;

fm_cv_result fm_cv_summarize(fm_context *ctx, const fm_cross_validator *cv,
                             const fm_candidate *candidate);

#endif
