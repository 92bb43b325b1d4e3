/*
 * Chooses the number of boosting rounds.
 *
 * The final model is trained on all rows. For a small table, cross-validation chooses the number of
 * rounds. A large table holds out some rows until their loss stops improving, and then includes
 * them in the last rounds. With group_by or order_by it is refitted instead, since the last rounds
 * are too few to learn the held-out groups or times.
 */
#ifndef FM_TREE_BOOSTING_EARLY_STOPPING_H
#define FM_TREE_BOOSTING_EARLY_STOPPING_H

#include "core/algorithms/tree/train/boosting/booster.h"

/* How the number of rounds is chosen. */
typedef struct fm_stopping_config {
    bool stops_early;
    int32_t min_rounds, max_rounds, early_stopping_rounds;
    int32_t min_stopping_rounds; /* see fm_should_continue_boosting() */
    double min_improvement;
    bool uses_cv;   /* else early stopping uses a holdout */
    size_t n_folds; /* the folds to fit before the model, which may be the holdout */
} fm_stopping_config;

/* The round with the minimum validation loss so far. */
typedef struct fm_best_round {
    double initial_loss, min_loss;
    int32_t n_rounds;
} fm_best_round;

/* Whether the features are just the initial scores, so that no tree could add to them. */
bool fm_has_only_initial_scores(const fm_schema *schema);
fm_stopping_config fm_resolve_stopping_config(const fm_fit *fit);
/* Creates folds in the row order of the binned table, or no folds without early stopping. */
fm_folds fm_create_validation_folds(const fm_fit *fit, const fm_stopping_config *stopping,
                                    unsigned keys);
/* Moves the rows of dominant weight from the test set to training. Returns the test weight. */
double fm_retain_dominant_rows(fm_context *ctx, const fm_tree_objective *objective,
                               const fm_train_test_split *split);
/*
 * Updates `best`. Returns false after as many rounds without improvement as the best model has, but
 * from min_stopping_rounds to early_stopping_rounds. These differ only with initial scores of
 * several classes, to which a round of many trees often adds nothing.
 */
bool fm_should_continue_boosting(fm_best_round *best, const fm_stopping_config *stopping,
                                 int32_t rounds, double loss);
int32_t fm_add_extra_rounds(const fm_stopping_config *stopping, int32_t rounds);
/* A booster of constant scores, without the offsets. */
fm_booster fm_create_null_booster(fm_context *ctx, const fm_boosting_state *boosting,
                                  const fm_train_test_split *split, const double *scores);
/* If `folds` have a distribution shift, `fallback`, which ignores the keys, may add rounds. */
int32_t fm_choose_round_count(const fm_fit *fit, fm_boosting_state *boosting,
                              const fm_stopping_config *stopping, const fm_folds *folds,
                              const fm_folds *fallback);

#endif
