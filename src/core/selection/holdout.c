/* Evaluates a config on a holdout, resolves `auto`, and trains the final model. */
#include "core/selection/holdout.h"

#include "core/data/store.h"
#include "core/registry/learners.h"
#include "core/registry/models.h"
#include "core/selection/selection.h"
#include "core/train/predictions.h"

#define AUTO_FOLDS 5

const fm_learner fm_auto_learner = {
    .name = "auto",
    .description = "the best learner by cross-validation",
    .tasks = FM_SUPPORTS_REGRESSION | FM_SUPPORTS_CLASSIFICATION,
    .capabilities = FM_HAS_TARGET | FM_STANDARDIZES | FM_SELECTS_LEARNER,
};

typedef struct holdout_evaluation {
    const fm_dataset *data;
    fm_train_test_split split;
    const fm_train_config *config;
    fm_json metrics;
    const char *duplicates_notice;
} holdout_evaluation;

static const fm_train_config *resolve_learner(fm_context *ctx, const fm_train_config *config,
                                              const fm_dataset *data)
{
    fm_selection selection = {.data = data, .config = config, .n_folds = AUTO_FOLDS};

    return fm_learner_has_capability(config->learner, FM_SELECTS_LEARNER)
               ? fm_select_best_config(ctx, &selection)
               : config;
}

/*
 * Training and testing have separate contexts, so that each releases its memory and temporary file.
 */
static void evaluate_holdout(fm_context *ctx, void *arg)
{
    holdout_evaluation *evaluation = arg;
    fm_context *train_ctx = fm_context_create_child(ctx), *test_ctx = fm_context_create_child(ctx);
    const fm_dataset *train =
        fm_copy_training_rows(train_ctx, evaluation->data, evaluation->split.train, NULL);
    const fm_train_config *config = resolve_learner(train_ctx, evaluation->config, train);
    const fm_model *model;

    fm_store_mark_last_use(train);
    model = fm_model_load(test_ctx, fm_train(train_ctx, config, train, NULL).model);
    if (config != evaluation->config) {
        fm_json *options = FM_NEW(ctx, fm_json, 1);

        *options = fm_json_copy(ctx, &config->options.specified);
        config = fm_train_config_new(ctx, config->learner, options);
    }
    fm_free(ctx, train_ctx);
    fm_dataset_reserve_memory(test_ctx, evaluation->data,
                              evaluation->split.n_test * sizeof(double) *
                                  (size_t)(model->n_responses + 6));
    evaluation->metrics = fm_evaluate_predictions(
        test_ctx, fm_predict_rows(test_ctx, &model, 1, evaluation->data, evaluation->split.test,
                                  evaluation->split.n_test));
    evaluation->metrics = fm_json_copy(ctx, &evaluation->metrics);
    fm_free(ctx, test_ctx);
    fm_json_set(ctx, &evaluation->metrics, "train_rows",
                fm_json_make_number((double)evaluation->split.n_train));
    fm_json_set(ctx, &evaluation->metrics, "test_rows",
                fm_json_make_number((double)evaluation->split.n_test));
    evaluation->config = config;
}

/* Returns the reason why there are no metrics, or NULL. */
static const char *try_evaluate_holdout(fm_context *ctx, holdout_evaluation *evaluation,
                                        double test_fraction)
{
    fm_context *split_ctx;
    fm_folds folds;
    fm_error error;
    const char *reason = NULL;

    if (evaluation->data->n_rows < FM_MIN_ROWS_FOR_HOLDOUT)
        return fm_format(ctx, "the table has fewer than %d rows", FM_MIN_ROWS_FOR_HOLDOUT);
    split_ctx = fm_context_create_child(ctx);
    folds = fm_create_outer_folds(split_ctx, evaluation->data,
                                  (fm_split_config){1, test_fraction, evaluation->config->seed});
    evaluation->split = fm_get_fold_split(ctx, &folds, 0);
    evaluation->duplicates_notice = fm_format_duplicates_notice(ctx, &folds);
    fm_free(ctx, split_ctx);
    if (!fm_has_train_and_test_rows(&evaluation->split)) {
        reason = evaluation->data->keys
                     ? "group_by or order_by has too few distinct values to divide the rows"
                     : "no class has two rows";
    } else if (!fm_try(ctx, evaluate_holdout, evaluation, &error)) {
        if (error.code != FM_DATA_EXCEPTION)
            fm_raise_error(ctx, &error);
        reason = fm_format(ctx, "without the held-out rows, %s", error.message);
    }
    fm_free(ctx, evaluation->split.train);
    fm_free(ctx, evaluation->split.test);
    return reason;
}

fm_fit_result fm_train_with_holdout(fm_context *ctx, const fm_train_config *config,
                                    const fm_dataset *data, double test_fraction)
{
    holdout_evaluation evaluation = {.data = data, .config = config, .metrics = FM_OBJECT};
    fm_fit_result result = {0};
    FM_ASSERT(test_fraction >= 0 && test_fraction < 1);
    const char *reason =
        test_fraction > 0 ? try_evaluate_holdout(ctx, &evaluation, test_fraction) : NULL;

    result.notice = reason ? fm_format(ctx, "the model was not evaluated: %s", reason)
                           : evaluation.duplicates_notice;
    result.config = resolve_learner(ctx, evaluation.config, data);
    result.trained = fm_train(ctx, result.config, data, NULL);
    result.metrics = evaluation.metrics;
    if (fm_learner_has_capability(config->learner, FM_SELECTS_LEARNER))
        fm_json_set(ctx, &result.metrics, "options", result.config->options.specified);
    return result;
}
