/* The stopping rule, and its cross-validation. */
#include "core/algorithms/tree/train/boosting/early_stopping.h"

#include <math.h>

#include "core/base/random.h"

#define DEFAULT_FIXED_ROUNDS 100 /* without early stopping */
#define MIN_EARLY_STOPPING_ROWS 50
#define MIN_HOLDOUT_TABLE_ROWS 100000
#define MAX_HOLDOUT_ROWS 50000 /* and at most a tenth of the table */
#define N_FOLDS 5
#define N_TIME_FOLDS 9 /* so that the last four train on over half of the rows */
#define MAX_FITTED_FOLDS 4
#define MIN_VALIDATION_ROWS 4000
#define MAX_CHEAP_ROUND_TREES 16 /* with initial scores of more classes, fewer folds are fitted */
/* The final model trains for this fraction more rounds than validation selected. */
#define EXTRA_ROUNDS_AFTER_CV 0.25
#define EXTRA_ROUNDS_AFTER_HOLDOUT 0.1
/*
 * The maximum of rounds x learning_rate that folds without the keys may select, since they may
 * leak. Shrinkage then leaves e^-5 of an effect that only the validation rows have.
 */
#define MAX_FALLBACK_TOTAL_STEP 5
/* Relative to the loss reduction so far. It is scaled up for rounds of several trees. */
#define MIN_RELATIVE_IMPROVEMENT 1e-4
#define MAX_DEFAULT_TREES 10000

bool fm_has_only_initial_scores(const fm_schema *schema)
{
    return fm_find_initial_score(schema) == 0 && schema->n_features == fm_get_score_count(schema);
}

fm_stopping_config fm_resolve_stopping_config(const fm_fit *fit)
{
    const fm_options *options = fit->options;
    bool is_requested = fm_option_is_specified(options, "early_stopping")
                            ? fm_option_get_bool(options, "early_stopping")
                            : !fm_option_is_specified(options, "n_estimators");
    fm_stopping_config stopping = {.stops_early =
                                       is_requested && fit->n_rows >= MIN_EARLY_STOPPING_ROWS};
    double default_max_rounds = !stopping.stops_early                  ? DEFAULT_FIXED_ROUNDS
                                : fit->n_rows < MIN_HOLDOUT_TABLE_ROWS ? 1000
                                                                       : 500;
    double n_scores = fm_get_score_count(fit->schema);
    default_max_rounds =
        FM_MAX(FM_MIN(default_max_rounds, MAX_DEFAULT_TREES / n_scores), DEFAULT_FIXED_ROUNDS);
    stopping.min_improvement = MIN_RELATIVE_IMPROVEMENT * sqrt(n_scores);
    stopping.max_rounds =
        (int32_t)fm_option_get_number(options, "n_estimators", default_max_rounds);
    stopping.uses_cv = stopping.stops_early && fit->n_rows < MIN_HOLDOUT_TABLE_ROWS;
    size_t min_validation_rows = MIN_VALIDATION_ROWS;
    if (fm_find_initial_score(fit->schema) >= 0 && n_scores > MAX_CHEAP_ROUND_TREES)
        min_validation_rows /= MAX_FITTED_FOLDS;
    if (stopping.uses_cv)
        stopping.n_folds =
            FM_MIN(min_validation_rows * N_FOLDS / fit->n_rows + 1, MAX_FITTED_FOLDS);
    else if (stopping.stops_early && fit->data->keys)
        stopping.n_folds = 1;
    fm_put_bool(fit->out, "option.early_stopping", stopping.stops_early);
    fm_put_integer(fit->out, "option.n_estimators", stopping.max_rounds);
    if (fm_has_only_initial_scores(fit->schema))
        return (fm_stopping_config){0};
    stopping.min_rounds = fm_find_initial_score(fit->schema) < 0;
    return stopping;
}

fm_folds fm_create_validation_folds(const fm_fit *fit, const fm_stopping_config *stopping,
                                    unsigned keys)
{
    if (!stopping->stops_early)
        return (fm_folds){0};
    fm_split_config config = {.n_folds = !stopping->uses_cv   ? 1
                                         : keys & FM_KEY_TIME ? N_TIME_FOLDS
                                                              : N_FOLDS,
                              .test_fraction = FM_MIN(MAX_HOLDOUT_ROWS / (double)fit->n_rows, 0.1),
                              .seed = fit->config->seed};
    return fm_create_inner_folds(fit->ctx, fit->data, config, keys, FM_BINNING_SHUFFLE_SEED);
}

double fm_retain_dominant_rows(fm_context *ctx, const fm_tree_objective *objective,
                               const fm_train_test_split *split)
{
    const fm_binned_table *table = objective->table;
    double test_weight = 0;
    FM_ASSERT(split->n_train + split->n_test <= table->n_rows);
    for (size_t row = 0; row < table->n_rows; row++) {
        double weight = table->w ? table->w[row] : 1;
        if (split->test[row] && weight >= objective->dominant_weight) {
            split->test[row] = false;
            split->train[row] = true;
        }
        test_weight += split->test[row] * weight;
        fm_check_interrupts_at_row(ctx, row);
    }
    return test_weight;
}

bool fm_should_continue_boosting(fm_best_round *best, const fm_stopping_config *stopping,
                                 int32_t rounds, double loss)
{
    if (rounds == 0)
        *best = (fm_best_round){.initial_loss = loss, .min_loss = loss};
    if (loss < best->min_loss - stopping->min_improvement * (best->initial_loss - best->min_loss))
        *best = (fm_best_round){best->initial_loss, loss, rounds};
    return rounds - best->n_rounds < FM_MIN(FM_MAX(best->n_rounds, stopping->min_stopping_rounds),
                                            stopping->early_stopping_rounds);
}

int32_t fm_add_extra_rounds(const fm_stopping_config *stopping, int32_t rounds)
{
    double extra_fraction = stopping->uses_cv ? EXTRA_ROUNDS_AFTER_CV : EXTRA_ROUNDS_AFTER_HOLDOUT;
    return FM_MIN(rounds + (int32_t)ceil(extra_fraction * rounds), stopping->max_rounds);
}

fm_booster fm_create_null_booster(fm_context *ctx, const fm_boosting_state *boosting,
                                  const fm_train_test_split *split, const double *scores)
{
    fm_boosting_state *constant = fm_memdup(ctx, boosting, 1, sizeof *boosting);
    constant->objective.score_offsets = NULL;
    return fm_booster_new(ctx, constant, split, scores, 0);
}

/* The mean loss of `initial_scores` on the training rows of `split`, without dominant rows. */
static double compute_null_loss(fm_context *ctx, const fm_boosting_state *boosting,
                                const fm_train_test_split *split, const double *initial_scores)
{
    fm_mark mark = fm_get_mark(ctx);
    fm_train_test_split resubstitution = {
        .train = split->train,
        .test = fm_memdup(ctx, split->train, boosting->objective.table->n_rows, sizeof(bool))};
    double weight = fm_retain_dominant_rows(ctx, &boosting->objective, &resubstitution);
    fm_booster booster = fm_create_null_booster(ctx, boosting, &resubstitution, initial_scores);
    fm_release_to_mark(ctx, mark);
    return (booster.validation_loss + booster.validation_base_loss) / weight;
}

typedef struct validation_result {
    int32_t n_rounds;
    double loss;
    bool has_shift; /* see fm_has_distribution_shift(); false without keys */
} validation_result;

/* Uses the last folds, which have the most training rows in a time-series split. */
static validation_result cross_validate_rounds(const fm_fit *fit, fm_boosting_state *boosting,
                                               const fm_stopping_config *stopping,
                                               const fm_folds *folds)
{
    fm_context *ctx = fit->ctx;
    fm_mark mark = fm_get_mark(ctx);
    fm_booster boosters[MAX_FITTED_FOLDS];
    size_t n_boosters = 0;
    double test_weight = 0, null_loss = 0;
    for (int32_t fold = folds->count; fold-- > 0 && n_boosters < stopping->n_folds;) {
        fm_train_test_split split = fm_get_fold_split(ctx, folds, fold);
        if (!fm_has_train_and_test_rows(&split)) {
            fm_free(ctx, split.train);
            fm_free(ctx, split.test);
            continue;
        }
        double fold_weight = fm_retain_dominant_rows(ctx, &boosting->objective, &split);
        const double *initial_scores = boosting->objective.base;
        /* With keys, the scores of all rows would leak the test rows' level into round 0. */
        if (fit->data->keys) {
            initial_scores = fm_compute_initial_scores(ctx, &boosting->objective, split.train);
            null_loss += fold_weight * compute_null_loss(ctx, boosting, &split, initial_scores);
        }
        test_weight += fold_weight;
        boosters[n_boosters] = fm_booster_new(ctx, boosting, &split, initial_scores,
                                              fm_random(boosting->seed, 2 + n_boosters));
        n_boosters++;
    }
    FM_ASSERT(n_boosters > 0);
    fm_best_round best = {0};
    for (int32_t rounds = 0;; rounds++) {
        double loss = 0;
        for (size_t i = 0; i < n_boosters; i++)
            loss += boosters[i].validation_loss / test_weight;
        if (!fm_should_continue_boosting(&best, stopping, rounds, loss) ||
            rounds == stopping->max_rounds)
            break;
        fm_report_progress(ctx, "choosing the number of rounds",
                           (double)rounds / stopping->max_rounds, loss);
        fm_run_boosting_round(ctx, boosting, boosters, n_boosters);
    }
    for (size_t i = 0; i < n_boosters; i++)
        best.min_loss += boosters[i].validation_base_loss / test_weight;
    fm_release_to_mark(ctx, mark);
    boosting->shared_grower = NULL;
    boosting->thread_growers = NULL;
    return (validation_result){
        best.n_rounds, best.min_loss,
        fit->data->keys && fm_has_distribution_shift(best.min_loss, null_loss / test_weight)};
}

int32_t fm_choose_round_count(const fm_fit *fit, fm_boosting_state *boosting,
                              const fm_stopping_config *stopping, const fm_folds *folds,
                              const fm_folds *fallback)
{
    validation_result result = cross_validate_rounds(fit, boosting, stopping, folds);
    fm_stopping_config capped = *stopping;
    capped.max_rounds = (int32_t)FM_MIN(ceil(MAX_FALLBACK_TOTAL_STEP / boosting->learning_rate),
                                        stopping->max_rounds);
    int32_t min_rounds = result.has_shift && result.n_rounds < capped.max_rounds
                             ? cross_validate_rounds(fit, boosting, &capped, fallback).n_rounds
                             : 0;
    fm_put_number(fit->out, "info.validation_loss", result.loss);
    return fm_add_extra_rounds(stopping,
                               FM_MAX(FM_MAX(result.n_rounds, min_rounds), stopping->min_rounds));
}
