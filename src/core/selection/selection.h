/*
 * Model selection by cross-validation. Each function returns the result rows of its SQL function.
 * All state lasts for that one call.
 */
#ifndef FM_SELECTION_SELECTION_H
#define FM_SELECTION_SELECTION_H

#include "core/train/cross_validation.h"

#define FM_MAX_CANDIDATES 10000

typedef struct fm_selection {
    const fm_dataset *data;
    const fm_train_config *config; /* the config with which `data` was read */
    int32_t n_folds;
    const char *metric; /* NULL for the task's default */

    /* Outputs, for warnings and notices. */
    bool has_unconverged_fit;      /* a fit with a reported score did not converge */
    const char *duplicates_notice; /* see fm_format_duplicates_notice() */
} fm_selection;

/* Creates the folds of `selection`, and sets its duplicates_notice. */
fm_cross_validator fm_selection_create_cv_context(fm_context *ctx, fm_selection *selection,
                                                  const char *progress_label);

/* (fold, train_rows, test_rows, metrics) */
fm_json fm_cross_validate(fm_context *ctx, fm_selection *selection);
/* (train_rows, train_score, test_score), for `n_points` equal steps up to all training rows. */
fm_json fm_compute_learning_curve(fm_context *ctx, fm_selection *selection, int32_t n_points);
/* (step, feature, score, selected). At most `max_columns` columns are selected. */
fm_json fm_select_features(fm_context *ctx, fm_selection *selection, bool forward,
                           int32_t max_columns);
/* (rank, algorithm, options, score, score_sd, train_score, error) */
fm_json fm_compare_learners(fm_context *ctx, fm_selection *selection);
/* The config that fm_compare_learners() would rank first. */
const fm_train_config *fm_select_best_config(fm_context *ctx, fm_selection *selection);

/*
 * Whether the learner's candidates should be fitted in long batches: one neighbor search serves a
 * whole batch, and a linear fit is cheap relative to copying the rows. Other learners gain more
 * from parallel tasks.
 */
bool fm_prefers_long_batches(const fm_learner *learner);

/* The points of a grid, checked before any row is read. */
typedef struct fm_grid {
    struct fm_grid_point *points;
    size_t count;
    double n_total_points;         /* before a random subset was taken */
    const fm_train_config *config; /* of the first valid point; the source is read with it */
} fm_grid;

fm_grid fm_grid_new(fm_context *ctx, const fm_learner *learner, const fm_json *options,
                    const fm_json *grid, size_t max_points);
/* (rank, options, score, score_sd, train_score, error) */
fm_json fm_run_grid_search(fm_context *ctx, fm_selection *selection, const fm_grid *grid);

#endif
