/* The options that are common to learners, and the parsing of a training configuration. */
#include "core/train/learner.h"

#include <math.h>
#include <string.h>

static const fm_option common_options[] = {
    {"features", FM_OPTION_COLUMNS,
     .help = "The columns to use, in order; by default all but the target and the weight."},
    {"exclude", FM_OPTION_COLUMNS, .help = "Columns to exclude from the features."},
    {"categorical", FM_OPTION_COLUMNS, .help = "Numeric columns to treat as categorical."},
    {"ordinal", FM_OPTION_COLUMNS | FM_OPTION_OBJECT,
     .help = "Enum columns to treat as ranks, or each text column with its levels in order, as in "
             "{\"size\": [\"S\", \"M\", \"L\"]}."},
    {"encode", FM_OPTION_OBJECT,
     .help = "The encoding of each named column or JSON path: number, category, calendar, target, "
             "text, tags or json, as in {\"body\": \"text\"}."},
    {"timezone", FM_OPTION_TEXT,
     .help = "The time zone in which a timestamptz is read, such as Europe/Paris; by default UTC."},
    {"unseen", FM_OPTION_CHOICE, .choices = "average error",
     .help = "With \"error\", scoring refuses a category that training never saw."},
    {"weight", FM_OPTION_COLUMN, .help = "A column of row weights."},
    {"missing", FM_OPTION_CHOICE, FM_DEFAULT_TEXT("impute"), .choices = "impute skip error",
     .help = "What to do with a training row that has a NULL or NaN feature."},
    {"max_categories", FM_OPTION_INTEGER, FM_DEFAULT_NUMBER(1000), 1, FM_MAX_LEVELS,
     .help = "Maximum number of levels that a categorical column has without being encoded."},
    {"seed", FM_OPTION_INTEGER, FM_DEFAULT_NUMBER(0), -INFINITY, INFINITY,
     .help = "Seed for all random number generation."},
    {"on_error", FM_OPTION_CHOICE, FM_DEFAULT_TEXT("error"), .choices = "error null",
     .help = "With \"null\", a group whose data cannot be fitted returns NULL instead of raising "
             "an error."},
    {0},
};

static const fm_option supervised_options[] = {
    {"task", FM_OPTION_CHOICE, .choices = "classification regression",
     .help = "Whether to fit a classifier or a regressor; by default inferred from the target's "
             "type and values."},
    {"pca", FM_OPTION_NUMBER, .min = 0, .max = FM_MAX_FEATURES, .min_exclusive = true,
     .help = "First project the features on this many principal components, or if below 1 on "
             "enough to explain this fraction of the variance."},
    {0},
};

static const fm_option class_options[] = {
    {"class_weight", FM_OPTION_CHOICE | FM_OPTION_OBJECT, .choices = "balanced",
     .help = "A weight per label, or \"balanced\" to give every class the same total weight."},
    {"positive", FM_OPTION_LABEL,
     .help = "The positive class of a binary target; by default true, 1 or yes, or else the last "
             "label."},
    {"classes", FM_OPTION_LABELS,
     .help = "The full list of labels, so that every group's model has the same ones."},
    {0},
};

static const fm_option standardize_options[] = {
    {"standardize", FM_OPTION_BOOL, FM_DEFAULT_BOOL(true),
     .help = "Scale numeric columns by their standard deviation for penalties, distances and "
             "components."},
    {0},
};

void fm_list_option_tables(const fm_learner *learner, const fm_option **tables)
{
    const fm_option **const first = tables;
    for (const fm_option *const *table = learner->options; table && *table; table++)
        *tables++ = *table;
    if (fm_learner_has_capability(learner, FM_STANDARDIZES))
        *tables++ = standardize_options;
    if (learner->tasks & FM_SUPPORTS_CLASSIFICATION)
        *tables++ = class_options;
    if (fm_learner_has_capability(learner, FM_HAS_TARGET))
        *tables++ = supervised_options;
    *tables++ = common_options;
    *tables = NULL;
    FM_ASSERT(tables - first < FM_MAX_OPTION_TABLES);
}

/* Restricts config->tasks by the option `task` and by the options that imply classification. */
static void restrict_tasks(fm_context *ctx, fm_train_config *config)
{
    const fm_options *options = &config->options;
    const char *task = fm_option_get_text(options, "task");
    if (task) {
        config->tasks &=
            strcmp(task, "regression") == 0 ? FM_SUPPORTS_REGRESSION : FM_SUPPORTS_CLASSIFICATION;
        if (!config->tasks)
            fm_fail(ctx, FM_INVALID_PARAMETER, "Remove the option, or choose another algorithm.",
                    "option \"task\" cannot be \"%s\" for %s", task, config->learner->name);
    }
    for (const fm_option *option = class_options; option->name; option++) {
        if (!(config->tasks & FM_SUPPORTS_CLASSIFICATION))
            fm_option_forbid(ctx, options, option->name, "to regression");
        if (fm_option_is_specified(options, option->name))
            config->tasks = FM_SUPPORTS_CLASSIFICATION;
    }
}

static void check_class_weights(fm_context *ctx, const fm_options *options)
{
    const fm_json *weights = fm_option_get_value(options, "class_weight");
    for (uint32_t i = 0; weights && i < weights->count; i++) {
        const fm_json *weight = &weights->items[i];
        if (weight->type != FM_JSON_NUMBER || !(weight->number >= 0) || isinf(weight->number))
            fm_fail(ctx, FM_INVALID_PARAMETER, "Each weight must be a number of at least 0.",
                    "invalid value for option \"class_weight\": label \"%s\" has the weight %s",
                    weight->key, fm_json_format(ctx, weight));
    }
}

static void check_stage_options(fm_context *ctx, fm_train_config *config)
{
    for (const fm_transformer *const *entry = config->registry->transformers; *entry; entry++) {
        if ((*entry)->check_options && fm_option_is_specified(&config->options, (*entry)->name)) {
            (*entry)->check_options(ctx, &config->options);
            config->has_stage_options = true;
        }
    }
}

const fm_train_config *fm_train_config_parse(fm_context *ctx, const fm_model_registry *registry,
                                             const fm_learner *learner, const fm_json *options)
{
    const fm_option *tables[FM_MAX_OPTION_TABLES];
    fm_list_option_tables(learner, tables);
    fm_train_config *config = FM_NEW(ctx, fm_train_config, 1);
    *config = (fm_train_config){.learner = learner,
                                .registry = registry,
                                .options = fm_options_parse(ctx, learner->name, tables, options),
                                .tasks = learner->tasks};
    config->seed = (uint64_t)(int64_t)fm_option_get_number(&config->options, "seed", 0);
    check_class_weights(ctx, &config->options);
    check_stage_options(ctx, config);
    restrict_tasks(ctx, config);
    if (learner->prepare)
        learner->prepare(ctx, config);
    config->supports_remote_dataset &= !config->has_stage_options;
    if (fm_option_is_specified(&config->options, "pca"))
        config->accepts_sparse = config->accepts_initial_scores = false;
    if (!config->tasks)
        fm_fail(ctx, FM_INVALID_PARAMETER, "Remove the options that do not apply to the target.",
                "some options are for classification and others for regression");
    FM_ASSERT((config->tasks & ~learner->tasks) == 0);
    config->options_json = fm_json_format(ctx, &config->options.values);
    return config;
}

bool fm_is_single_pass(const fm_train_config *config)
{
    return config->accumulator && !config->has_stage_options &&
           !fm_option_is_specified(&config->options, "class_weight");
}
