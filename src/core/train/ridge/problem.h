/*
 * The ridge solver's internal state. Rows are indexed in the order of fm_dataset_compute_shuffle().
 *
 * A column of the matrix has `width` coefficients. With one score they are the lanes: lane k is the
 * model of fold k, and the last lane that of all rows. With several scores they are the classes of
 * one model, padded to a multiple of FM_RIDGE_LANES.
 */
#ifndef FM_TRAIN_RIDGE_PROBLEM_H
#define FM_TRAIN_RIDGE_PROBLEM_H

#include "core/train/ridge/ridge.h"

#define FM_RIDGE_LANES 16
/* The fold that trains on all rows and tests none. */
#define FM_RIDGE_FULL_FOLD (FM_RIDGE_LANES - 1)

/* The entries of one row, whose indexes are columns. */
typedef struct fm_entry_span {
    size_t first;
    uint32_t count;
    float squared_norm; /* of the whole row, with its dense columns */
} fm_entry_span;

/* Column 0 is the constant 1. The other dense columns follow it, and then the sparse ones. */
typedef struct fm_ridge_matrix {
    fm_ridge_design design;
    size_t n_columns, n_dense;
    float *dense; /* n_rows x n_dense */
    fm_sparse_entry *entries;
    fm_entry_span *spans;
    int32_t *term_columns;    /* per term of the design; 0 if it is too rare to have a column */
    int32_t *column_features; /* per column */
    float *factors;           /* per feature: a column is its term times this */
    double mean_squared_norm; /* of the rows, without the constant */
} fm_ridge_matrix;

/* One run of the solver: of one fold with several scores, and of all folds with one score. */
typedef struct fm_ridge_run {
    int32_t fold;  /* with several scores */
    double lambda; /* alpha times the number of rows */
    /* Results. */
    float *base;         /* `width` values: the best constant scores of the training rows */
    float *coefficients; /* n_columns x n_scores, if the run includes FM_RIDGE_FULL_FOLD */
    size_t n_test_rows;
    uint32_t *test_rows; /* ascending */
    float *test_scores;  /* n_test_rows x n_scores, without `base` */
} fm_ridge_run;

/* The runs that validate one penalty. */
typedef struct fm_ridge_candidate {
    double lambda;
    fm_ridge_run *runs;
    size_t n_runs;
    double slope;
    fm_ridge_validation validation;
} fm_ridge_candidate;

struct fm_ridge_problem {
    fm_ridge_config config;
    size_t n_rows, n_scores, width;
    const uint32_t *shuffled_indexes; /* per row of the dataset */
    fm_ridge_matrix matrix;
    float *y; /* a class, or the target with a mean (Poisson) or SD (squared loss) near 1 */
    float *w; /* with a mean of 1 */
    double target_center;
    double score_scale, loss_scale; /* convert a score and a Poisson loss to the target's units */
    /* The lambda at which the prior variance of a score equals the variance of the noise. */
    double unit_lambda;

    uint16_t *training_folds; /* per row: bit k is set if fold k trains on it */
    uint8_t *test_folds;      /* per row: the fold that tests it, or else FM_RIDGE_FULL_FOLD */
    size_t n_folds;           /* those with training and test rows; may be 0 */
    int32_t folds[FM_RIDGE_LANES];
    fm_ridge_candidate best;
};

/* matrix.c */
fm_ridge_matrix fm_build_ridge_matrix(fm_context *ctx, const fm_dataset *data,
                                      const fm_ridge_problem *problem);

/* sdca.c. Fills the results of each run, in parallel. */
void fm_execute_ridge_runs(fm_context *ctx, const fm_ridge_problem *problem, fm_ridge_run *runs,
                           size_t n_runs);
void fm_free_ridge_run(fm_context *ctx, const fm_ridge_run *run);

#endif
