/* The boosting learner: its options, its data-dependent defaults, and the final run of rounds. */
#include <math.h>
#include <string.h>

#include "core/algorithms/tree/ensemble.h"
#include "core/algorithms/tree/train/boosting/early_stopping.h"
#include "core/algorithms/tree/train/learners.h"
#include "core/algorithms/tree/train/tree_options.h"
#include "core/base/random.h"

#define MAX_ROUNDS 100000
#define MIN_SUM_HESSIAN_IN_LEAF 1e-3
#define MULTICLASS_L2 0.01 /* each class has only a small part of the Hessian sum */
#define MIN_IMPORTANCE_LEARNING_RATE 0.01
#define MIN_LEVEL_ROWS 10
#define MAX_UNSKEWED_WEIGHT_RATIO 64 /* the maximum weight over the minimum */

static const fm_option boosting_options[] = {
    {"loss", FM_OPTION_CHOICE, .choices = FM_REGRESSION_LOSS_NAMES,
     .help = "The loss of a regression; by default squared. Classification uses the log loss."},
    {"quantile", FM_OPTION_NUMBER, .min_exclusive = true, .max = 1, .max_exclusive = true,
     .help = "With the quantile loss, which quantile to predict; by default 0.5."},
    {"n_estimators", FM_OPTION_INTEGER, .min = 1, .max = MAX_ROUNDS,
     .help = "Number of boosting rounds, or their maximum with early_stopping (the default)."},
    {"learning_rate", FM_OPTION_NUMBER, .min_exclusive = true, .max = 1,
     .help = "Shrinkage factor for each tree's leaf values; by default 0.05 or 0.1."},
    {"subsample", FM_OPTION_NUMBER, .min = 0.001, .max = 1,
     .help = "The fraction of the rows that each tree is fitted to; by default 1."},
    {"l2", FM_OPTION_NUMBER, .max = 1e30,
     .help = "L2 regularization of leaf values, added to the Hessian sum; by default 1, or 0.01 "
             "for over two classes, or 0 for the absolute and quantile losses."},
    {"early_stopping", FM_OPTION_BOOL,
     .help = "Whether the validation loss chooses the number of rounds; by default unless "
             "n_estimators is "
             "given."},
    {"monotone", FM_OPTION_OBJECT,
     .help = "Monotone constraints per column: increasing (1) or decreasing (-1)."},
    {0}};

static void prepare_boosting(fm_context *ctx, fm_train_config *config)
{
    fm_check_loss_options(ctx, &config->options);
    config->accepts_initial_scores = true;
    if (fm_option_is_specified(&config->options, "loss"))
        config->tasks &= FM_SUPPORTS_REGRESSION;
}

static int8_t parse_monotone_direction(fm_context *ctx, const fm_json *item)
{
    if (item->type != FM_JSON_NUMBER || (fabs(item->number) != 1 && item->number != 0))
        fm_fail(ctx, FM_INVALID_PARAMETER,
                "Use 1 for increasing, -1 for decreasing or 0 for unconstrained.",
                "option \"monotone\" has an invalid direction for \"%s\"", item->key);
    return (int8_t)item->number;
}

/* Returns each feature's direction from option "monotone", or NULL if none is constrained. */
static const int8_t *parse_monotone_constraints(const fm_fit *fit)
{
    const fm_json *option = fm_option_get_value(fit->options, "monotone");
    int8_t *directions = NULL;
    for (size_t i = 0; option && i < option->count; i++) {
        const fm_json *item = &option->items[i];
        int32_t feature =
            fm_schema_find_feature(fit->ctx, fit->schema, item->key, "option \"monotone\"");
        if (!parse_monotone_direction(fit->ctx, item))
            continue;
        if (fit->schema->features[feature].role == FM_CATEGORY)
            fm_fail(fit->ctx, FM_INVALID_PARAMETER,
                    "List it under \"ordinal\" to give it an order.",
                    "option \"monotone\" does not apply to the category \"%s\"", item->key);
        if (fit->schema->n_classes > 2)
            fm_option_forbid(fit->ctx, fit->options, "monotone", "to more than two classes");
        if (!directions)
            directions = FM_ZEROS(fit->ctx, int8_t, fit->schema->n_features);
        directions[feature] = parse_monotone_direction(fit->ctx, item);
    }
    return directions;
}

static double resolve_option(const fm_fit *fit, const char *field, double default_value)
{
    double value = fm_option_get_number(fit->options, field + strlen("option."), default_value);
    fm_put_number(fit->out, field, value);
    return value;
}

static fm_tree_defaults get_tree_defaults(const fm_fit *fit, const fm_stopping_config *stopping)
{
    double n_rows = (double)fit->n_rows, n_features = fit->schema->n_features;
    double max_leaves = !stopping->stops_early ? 31
                        : stopping->uses_cv    ? FM_MIN(FM_MAX(n_rows / 100, 6), 31)
                                               : 63;
    return (fm_tree_defaults){
        .max_leaves =
            fm_option_is_specified(fit->options, "max_depth") ? INT32_MAX : (int32_t)max_leaves,
        .min_samples_leaf = (int32_t)FM_MIN(FM_MAX(n_rows / 50, 1), 20),
        .max_features = (int32_t)(stopping->stops_early ? ceil(n_features / 2) : n_features),
        .max_bins = FM_MAX_NARROW_BINS};
}

static fm_boosting_state create_boosting_state(const fm_fit *fit, fm_stopping_config *stopping)
{
    fm_tree_defaults defaults = get_tree_defaults(fit, stopping);
    fm_boosting_state boosting = {
        .grower_config = fm_resolve_grower_config(fit, &defaults),
        .learning_rate =
            resolve_option(fit, "option.learning_rate",
                           stopping->uses_cv && fit->schema->n_classes <= 2 ? 0.05 : 0.1),
        .subsample = resolve_option(fit, "option.subsample", 1),
        .min_impurity_decrease = fm_option_get_number(fit->options, "min_impurity_decrease", 0),
        .seed = fit->config->seed};
    boosting.grower_config.monotone_constraints = parse_monotone_constraints(fit);
    boosting.grower_config.min_samples_level =
        FM_MIN(MIN_LEVEL_ROWS, boosting.grower_config.min_samples_leaf);
    stopping->early_stopping_rounds = (int32_t)FM_MIN(FM_MAX(2 / boosting.learning_rate, 10), 200);
    stopping->min_stopping_rounds = stopping->early_stopping_rounds;
    if (fm_find_initial_score(fit->schema) >= 0)
        stopping->min_stopping_rounds =
            FM_MAX(stopping->early_stopping_rounds / fm_get_score_count(fit->schema), 1);

    size_t cells = (size_t)fm_get_score_count(fit->schema) * FM_MAX(stopping->n_folds, 1);
    size_t row_bytes =
        stopping->max_rounds ? cells * FM_BOOSTER_CELL_BYTES + FM_GROWER_ROW_BYTES + 2 : 0;
    const double *score_offsets = stopping->max_rounds ? fm_copy_score_offsets(fit) : NULL;
    boosting.objective = fm_make_tree_objective(
        fit, fm_prepare_binned_table(fit, &defaults, fit->n_rows * row_bytes), score_offsets);

    /* Scales l2 and the minimum Hessian sum down if the mean weight is below 1. */
    double weight_factor = FM_MIN(boosting.objective.total_weight / (double)fit->n_rows, 1);
    double l2 = fit->schema->n_classes > 2            ? weight_factor * MULTICLASS_L2
                : !boosting.objective.loss->is_smooth ? 0
                                                      : weight_factor;
    boosting.grower_config.dominant_weight = boosting.objective.dominant_weight;
    boosting.grower_config.has_skewed_weights =
        boosting.objective.max_weight > MAX_UNSKEWED_WEIGHT_RATIO * boosting.objective.min_weight;
    boosting.grower_config.l2 =
        resolve_option(fit, "option.l2", l2) * boosting.objective.weight_scale;
    boosting.grower_config.min_sum_hessian_in_leaf =
        MIN_SUM_HESSIAN_IN_LEAF * weight_factor * boosting.objective.weight_scale;
    return boosting;
}

static void add_round(const fm_fit *fit, fm_boosting_state *boosting, fm_booster *booster,
                      int32_t n_rounds, double *history)
{
    fm_run_boosting_round(fit->ctx, boosting, booster, 1);
    double loss = history[booster->n_rounds - 1] = booster->loss / boosting->objective.total_weight;
    fm_report_progress(fit->ctx, "boosting", (double)booster->n_rounds / n_rounds, loss);
}

/*
 * Per feature, the split gains with which trees would have reduced the loss as the initial scores
 * do, or NULL without them. A Newton step of size r reduces the deviance by r (2 - r) times the
 * gain.
 */
static const double *compute_initial_gains(const fm_fit *fit, const fm_boosting_state *boosting)
{
    const fm_tree_objective *objective = &boosting->objective;
    if (!objective->score_offsets)
        return NULL;
    double *gains = FM_ZEROS(fit->ctx, double, fit->schema->n_features);
    const fm_mark mark = fm_get_mark(fit->ctx);
    double reduction = fm_create_null_booster(fit->ctx, boosting, NULL, objective->base).loss;
    fm_release_to_mark(fit->ctx, mark);
    reduction -= fm_booster_new(fit->ctx, boosting, NULL, objective->base, 0).loss;
    fm_release_to_mark(fit->ctx, mark);
    const double deviance = FM_MAX(reduction, 0) * (fit->schema->n_classes ? 2 : 1);
    const double rate = FM_MAX(boosting->learning_rate, MIN_IMPORTANCE_LEARNING_RATE);
    for (size_t k = 0; k < objective->n_scores; k++)
        gains[(size_t)fm_find_initial_score(fit->schema) + k] =
            deviance / (rate * (2 - rate)) / (double)objective->n_scores;
    return gains;
}

static fm_ensemble_writer *begin_ensemble(const fm_fit *fit, const fm_tree_objective *objective,
                                          int32_t max_rounds, const double *initial_gains)
{
    fm_ensemble_spec spec = {.schema = fit->schema,
                             .link = objective->loss->link,
                             .base = objective->base,
                             .has_null = fit->data->has_null,
                             .initial_gains = initial_gains};
    return fm_ensemble_begin(fit->ctx, &spec, max_rounds * (int32_t)objective->n_scores);
}

static void finish_ensemble(fm_fit *fit, fm_ensemble_writer *writer, int32_t n_rounds,
                            const double *history)
{
    fm_put_integer(fit->out, "info.rounds", n_rounds);
    fm_put_array(fit->out, "history", FM_F64, history, (size_t)n_rounds);
    fm_ensemble_write(writer, n_rounds * fm_get_score_count(fit->schema), fit->out);
    fit->kind = &fm_ensemble_kind;
}

/* For fm_has_only_initial_scores(), which needs no gradients. All features are equally important.
 */
static void write_empty_ensemble(fm_fit *fit, const fm_tree_objective *objective)
{
    double *gains = FM_NEW(fit->ctx, double, fit->schema->n_features);
    for (int32_t f = 0; f < fit->schema->n_features; f++)
        gains[f] = 1;
    finish_ensemble(fit, begin_ensemble(fit, objective, 0, gains), 0, FM_NEW(fit->ctx, double, 0));
}

static void fit_boosting(fm_fit *fit)
{
    fm_context *ctx = fit->ctx;
    if (fit->schema->task == FM_CLASSIFICATION)
        fm_option_forbid(ctx, fit->options, "loss", "to classification");
    else if (!fm_option_is_specified(fit->options, "loss"))
        fm_put_text(fit->out, "option.loss", "squared");
    fm_stopping_config stopping = fm_resolve_stopping_config(fit);
    fm_folds folds = fm_create_validation_folds(fit, &stopping, fit->data->keys);
    fm_folds fallback =
        fit->data->keys ? fm_create_validation_folds(fit, &stopping, 0) : (fm_folds){0};
    fm_boosting_state boosting = create_boosting_state(fit, &stopping);
    const fm_tree_objective *objective = &boosting.objective;
    if (fm_has_only_initial_scores(fit->schema)) {
        write_empty_ensemble(fit, objective);
        return;
    }
    int32_t n_rounds = stopping.n_folds
                           ? fm_choose_round_count(fit, &boosting, &stopping, &folds, &fallback)
                           : stopping.max_rounds;

    const double *initial_gains = compute_initial_gains(fit, &boosting);

    bool has_holdout = stopping.stops_early && !stopping.n_folds;
    fm_train_test_split split =
        has_holdout ? fm_get_fold_split(ctx, &folds, 0) : (fm_train_test_split){0};
    double test_weight = has_holdout ? fm_retain_dominant_rows(ctx, objective, &split) : 0;
    fm_booster booster = fm_booster_new(ctx, &boosting, has_holdout ? &split : NULL,
                                        objective->base, fm_random(boosting.seed, 1));
    booster.writer = begin_ensemble(fit, objective, n_rounds, initial_gains);
    double *history = FM_NEW(ctx, double, n_rounds);
    if (has_holdout) {
        fm_best_round best = {0};
        while (fm_should_continue_boosting(&best, &stopping, booster.n_rounds,
                                           booster.validation_loss / test_weight) &&
               fm_add_extra_rounds(&stopping, booster.n_rounds + 1) < n_rounds)
            add_round(fit, &boosting, &booster, n_rounds, history);
        fm_put_number(fit->out, "info.validation_loss",
                      best.min_loss + booster.validation_base_loss / test_weight);
        booster.gradient_state.is_validation = NULL;
        booster.is_training = NULL;
        n_rounds = fm_add_extra_rounds(&stopping, FM_MAX(booster.n_rounds, 1));
    }
    while (booster.n_rounds < n_rounds)
        add_round(fit, &boosting, &booster, n_rounds, history);
    finish_ensemble(fit, booster.writer, n_rounds, history);
}

const fm_learner fm_boosting_learner = {
    .name = "boosting",
    .description = "gradient-boosted trees",
    .tasks = FM_SUPPORTS_REGRESSION | FM_SUPPORTS_CLASSIFICATION,
    .capabilities = FM_HAS_TARGET | FM_BUILDS_TREES,
    .options = (const fm_option *const[]){boosting_options, fm_tree_feature_options,
                                          fm_tree_size_options, NULL},
    .prepare = prepare_boosting,
    .fit = fit_boosting,
};
