/*
 * The splitter: every division of rows into training and test sets. It stratifies by class, keeps
 * a group and the replicas of a row (duplicates.h) on one side, and tests only on later times. No
 * result depends on the row order. Results belong to the given context and do not refer to the
 * dataset.
 *
 * Outer folds measure a model, and hash data->row_ids where present. Inner folds tune a model
 * during its fit. They ignore the ids, so that ml_fit and an aggregate fit the same model.
 */
#ifndef FM_DATA_SPLIT_SPLITTER_H
#define FM_DATA_SPLIT_SPLITTER_H

#include "core/data/split/duplicates.h"

#define FM_MAX_FOLDS 1000
/* With fewer rows than this, ml_fit uses no holdout. */
#define FM_MIN_ROWS_FOR_HOLDOUT 30
#define FM_MAX_UNSHIFTED_LOSS_RATIO 1.5

typedef struct fm_split_config {
    int32_t n_folds;      /* 1 for a holdout */
    double test_fraction; /* of a holdout */
    uint64_t seed;
} fm_split_config;

/* Each array has an element per row, and is NULL where it does not apply. */
typedef struct fm_folds {
    int32_t count;
    size_t n_rows;
    uint16_t *partition; /* fold k tests partition k, and trains on the others */
    uint16_t *period;    /* fold k tests period k + 1, and trains on the earlier ones */
    /*
     * With FM_KEY_GROUP and FM_KEY_TIME: the range of periods of the row's group. `partition` then
     * applies only to the groups that have rows on both sides of a fold's cutoff.
     */
    uint16_t *first_period, *last_period;
    bool *is_skipped;         /* per fold, not per row: the inner folds that get no test rows */
    fm_duplicates duplicates; /* zero if the keys alone decide the folds */
} fm_folds;

/* A row may be in neither set. */
typedef struct fm_train_test_split {
    bool *train, *test;
    size_t n_train, n_test;
} fm_train_test_split;

/*
 * Fails if the rows, groups or times are too few for config.n_folds > 1. The peak memory is about
 * 11 bytes per row for a holdout, and 40 for more folds.
 */
fm_folds fm_create_outer_folds(fm_context *ctx, const fm_dataset *data, fm_split_config config);
/*
 * The arrays are in the order of fm_dataset_compute_shuffle() with `shuffle_seed`. `keys` are those
 * of data->keys to apply. Few rows, groups or times give fewer folds, and a NULL time counts as the
 * earliest. A fold to which the keys leave too few rows or classes is skipped. A key that leaves no
 * fold is ignored, the time first.
 */
fm_folds fm_create_inner_folds(fm_context *ctx, const fm_dataset *data, fm_split_config config,
                               unsigned keys, uint64_t shuffle_seed);
/* Either set may be empty for a holdout, for inner folds, or with both group_by and order_by. */
fm_train_test_split fm_get_fold_split(fm_context *ctx, const fm_folds *folds, int32_t fold);

static inline bool fm_has_train_and_test_rows(const fm_train_test_split *split)
{
    return split->n_train > 0 && split->n_test > 0;
}

/*
 * Whether the test rows of inner folds with keys differ so much from their training rows that the
 * validation loss cannot select a model's size. The arguments are mean losses: of the best model on
 * the test rows, and of the best constant on the training rows.
 */
static inline bool fm_has_distribution_shift(double min_validation_loss, double null_training_loss)
{
    return min_validation_loss > FM_MAX_UNSHIFTED_LOSS_RATIO * null_training_loss;
}

/*
 * For a bootstrap: whether each row, in the order of fm_dataset_compute_shuffle() with
 * `shuffle_seed`, is a replica of the previous one. NULL if the replicas' rate is below `min_rate`.
 */
const bool *fm_find_replicas(fm_context *ctx, const fm_dataset *data, double min_rate,
                             uint64_t shuffle_seed);

/* `data` if it has no replicas, else a copy with one row of each observation. */
const fm_dataset *fm_drop_replicas(fm_context *ctx, const fm_dataset *data);

/* A notice on how many rows are duplicates and how the folds treat them; NULL if few are. */
const char *fm_format_duplicates_notice(fm_context *ctx, const fm_folds *folds);
#define FM_DUPLICATES_HINT "If they are records of one entity, name it in group_by."

/* `data` if it has at most `max_rows` rows, else a stratified sample of about that many. */
const fm_dataset *fm_sample_rows(fm_context *ctx, const fm_dataset *data, size_t max_rows,
                                 uint64_t seed);
/* The row indexes in an order of which every prefix is a stratified sample. */
uint32_t *fm_compute_stratified_order(fm_context *ctx, const fm_dataset *data, uint64_t seed);

/*
 * splitter_stream.c: a holdout that is decided one row at a time, for a shard that sees only its
 * part of the table. It compares a hash with a threshold, so it is not stratified.
 */
typedef struct fm_streamed_row {
    uint64_t identity_hash; /* of the identity columns other than the target */
    uint64_t feature_hash;
    uint64_t target_hash; /* 0 for NULL */
    uint64_t other_hash; /* of the non-identity columns that the fit reads, other than the target */
    double key;          /* a hash of the group_by value, or the order_by value; NaN for NULL */
} fm_streamed_row;

/* Which rows stay on one side, where no key decides. */
typedef enum fm_stream_unit {
    FM_UNIT_IDENTITY,    /* those with equal identity columns and target */
    FM_UNIT_OBSERVATION, /* those with equal features and target */
    FM_UNIT_ROW          /* none: duplicates are independent */
} fm_stream_unit;

typedef struct fm_stream_splitter {
    fm_split_config config;
    unsigned keys;      /* at most one fm_key bit */
    double time_cutoff; /* with FM_KEY_TIME, the earliest test time */
    fm_stream_unit unit;
    struct fm_row_counter *counters; /* for FM_UNIT_ROW */
} fm_stream_splitter;

fm_stream_splitter fm_create_stream_splitter(fm_context *ctx, fm_split_config config, unsigned keys,
                                             double time_cutoff, fm_stream_unit unit);
/* Whether the next row is a test row. */
bool fm_assign_streamed_row(fm_stream_splitter *splitter, const fm_streamed_row *row);

#endif
