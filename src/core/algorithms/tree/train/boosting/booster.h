/*
 * Runs rounds of gradient boosting, for several models of one table at once. All state lasts for
 * one fit.
 */
#ifndef FM_TREE_TRAIN_BOOSTER_H
#define FM_TREE_TRAIN_BOOSTER_H

#include "core/algorithms/tree/train/objective.h"
#include "core/data/split/splitter.h"

/* The state that the boosters of a fit have in common. */
typedef struct fm_boosting_state {
    fm_tree_objective objective;
    fm_grower_config grower_config;
    double learning_rate, subsample, min_impurity_decrease;
    uint64_t seed;
    fm_grower *shared_grower;   /* grows one tree at a time on all threads */
    fm_grower **thread_growers; /* per thread, to grow trees concurrently */
} fm_boosting_state;

/* One model. */
typedef struct fm_booster {
    fm_gradient_state gradient_state;
    const bool *is_training;    /* per row; NULL if all are. A row may be in neither set */
    fm_ensemble_writer *writer; /* NULL if its trees are not kept */
    int32_t n_rounds;
    /* Weighted sums over all rows and over the validation rows, in the target's original units. */
    double loss, validation_loss;
    /* See fm_compute_pinball_loss(). `loss` includes base_loss, but `validation_loss` does not. */
    double base_loss, validation_base_loss;
    fm_gradient_sums *sums; /* per chunk of rows and score; the first chunk gets the totals */
    double *chunk_losses;
    uint64_t seed;
} fm_booster;

/* A booster's memory per row and score. */
#define FM_BOOSTER_CELL_BYTES (sizeof(double) + sizeof(fm_gradient))

/*
 * Creates a booster with no trees, and computes its initial gradients and losses. `split` is NULL
 * to train on all rows. `initial_scores` has a value per score, to which objective.score_offsets
 * are added. The base losses are those of objective.base, whatever the initial scores.
 */
fm_booster fm_booster_new(fm_context *ctx, const fm_boosting_state *boosting,
                          const fm_train_test_split *split, const double *initial_scores,
                          uint64_t seed);
/* Adds a tree per score to each booster, and updates its gradients and losses. */
void fm_run_boosting_round(fm_context *ctx, fm_boosting_state *boosting, fm_booster *boosters,
                           size_t n_boosters);

#endif
