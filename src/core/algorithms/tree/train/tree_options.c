/* Declares the tree learners' common options, resolves them, and validates the training data. */
#include "core/algorithms/tree/train/tree_options.h"

#include <math.h>

#include "core/algorithms/tree/train/learners.h"

#define DEFAULT_P_VALUE 0.05
/* Memory reserved per feature for histograms and thread workspaces. */
#define FEATURE_WORK_BYTES ((size_t)512 << 10)
#define MAX_FEATURE_WORK_BYTES ((size_t)64 << 20)
/* Within these limits, a squared target times a sum of weights stays in the range of a double. */
#define MAX_MAGNITUDE 1e100
#define MIN_TOTAL_WEIGHT 1e-100
/* The maximum fraction of rows whose weight is too small for the fixed-point sums. */
#define MAX_NEGLIGIBLE_FRACTION 0.99

const fm_option fm_tree_size_options[] = {
    {"max_depth", FM_OPTION_INTEGER, .min = 1, .max = INT32_MAX,
     .help = "Maximum depth of a tree, in splits from the root to a leaf."},
    {"max_leaf_nodes", FM_OPTION_INTEGER, .min = 2, .max = INT32_MAX,
     .help = "Maximum number of leaves in a tree; splits with the highest gain are made first."},
    {"min_samples_split", FM_OPTION_INTEGER, FM_DEFAULT_NUMBER(2), .min = 2, .max = INT32_MAX,
     .help = "Minimum number of rows required to split a node."},
    {"min_samples_leaf", FM_OPTION_INTEGER, .min = 1, .max = INT32_MAX,
     .help =
         "Minimum number of rows in a leaf; the default depends on the number of training rows."},
    {"min_impurity_decrease", FM_OPTION_NUMBER, FM_DEFAULT_NUMBER(0), .max = INFINITY,
     .help = "Minimum decrease in the tree's weighted mean impurity required for a split."},
    {"max_bins", FM_OPTION_INTEGER, .min = 2, .max = FM_MAX_BINS,
     .help = "Maximum number of bins per numeric column; by default 255, but a single tree on up "
             "to 50,000 rows tries every distinct value."},
    {0}};

const fm_option fm_tree_criterion_options[] = {
    {"criterion", FM_OPTION_CHOICE,
     .choices = "squared_error gini entropy misclassification chi_square",
     .help =
         "Split criterion; by default gini for classification and squared_error for regression."},
    {"max_p_value", FM_OPTION_NUMBER, .min_exclusive = true, .max = 1,
     .help = "Maximum p-value at which the chi_square criterion splits a node; by default 0.05."},
    {0}};

const fm_option fm_tree_feature_options[] = {
    {"max_features", FM_OPTION_INTEGER | FM_OPTION_NUMBER | FM_OPTION_CHOICE, .min_exclusive = true,
     .max = INFINITY, .choices = "sqrt log2 all",
     .help = "Number of features sampled for each split: a count, or a fraction up to 1.0. So 1 is "
             "one feature, and 1.0 is all."},
    {0}};

/* In the order of fm_criterion. */
static const char *const criterion_names[] = {"squared_error", "gini", "entropy",
                                              "misclassification", "chi_square"};

static fm_criterion get_criterion_option(const fm_options *options, fm_criterion default_value)
{
    for (size_t i = 0; i < FM_LENGTH(criterion_names); i++)
        if (fm_option_equals(options, "criterion", criterion_names[i]))
            return (fm_criterion)i;
    return fm_option_is_specified(options, "max_p_value") ? FM_CHI_SQUARE : default_value;
}

void fm_prepare_criterion(fm_context *ctx, fm_train_config *config)
{
    const fm_options *options = &config->options;
    if (get_criterion_option(options, FM_CHI_SQUARE) != FM_CHI_SQUARE)
        fm_option_forbid(ctx, options, "max_p_value", "to a criterion other than chi_square");
    if (get_criterion_option(options, FM_SQUARED_ERROR) != FM_SQUARED_ERROR)
        config->tasks &= FM_SUPPORTS_CLASSIFICATION;
    else if (fm_option_is_specified(options, "criterion"))
        config->tasks &= FM_SUPPORTS_REGRESSION;
}

static int32_t resolve_max_features(const fm_fit *fit, int32_t default_value)
{
    double n_features = fit->schema->n_features, count = default_value;
    double value = fm_option_get_number(fit->options, "max_features", NAN);
    if (value > 1 && value != floor(value))
        fm_fail(fit->ctx, FM_INVALID_PARAMETER,
                "Specify a fraction up to 1.0, or an integer number of features.",
                "option \"max_features\" cannot be %g", value);
    if (value < 1 ||
        (value == 1 && fm_option_get_value(fit->options, "max_features")->has_decimal_point))
        count = value * n_features + 1e-9;
    else if (value >= 1)
        count = value;
    else if (fm_option_equals(fit->options, "max_features", "sqrt"))
        count = sqrt(n_features);
    else if (fm_option_equals(fit->options, "max_features", "log2"))
        count = log2(n_features);
    else if (fm_option_equals(fit->options, "max_features", "all"))
        count = n_features;
    return (int32_t)FM_MAX(FM_MIN(count, n_features), 1);
}

static int32_t get_integer_option(const fm_fit *fit, const char *name, int32_t default_value)
{
    return (int32_t)fm_option_get_number(fit->options, name, default_value);
}

fm_grower_config fm_resolve_grower_config(const fm_fit *fit, const fm_tree_defaults *defaults)
{
    fm_grower_config config = {
        .max_depth = get_integer_option(fit, "max_depth", INT32_MAX),
        .max_leaves = get_integer_option(fit, "max_leaf_nodes", defaults->max_leaves),
        .min_samples_split = get_integer_option(fit, "min_samples_split", 2),
        .min_samples_leaf = get_integer_option(fit, "min_samples_leaf", defaults->min_samples_leaf),
        .max_features = resolve_max_features(fit, defaults->max_features)};
    if (config.max_leaves < INT32_MAX)
        fm_put_integer(fit->out, "option.max_leaf_nodes", config.max_leaves);
    fm_put_integer(fit->out, "option.min_samples_leaf", config.min_samples_leaf);
    if (fit->config->learner != &fm_tree_learner &&
        !fm_option_is_specified(fit->options, "max_features"))
        fm_put_integer(fit->out, "option.max_features", config.max_features);
    return config;
}

fm_grower_config fm_resolve_cart_config(const fm_fit *fit, const fm_tree_defaults *defaults)
{
    bool is_classification = fit->schema->task == FM_CLASSIFICATION;
    fm_grower_config config = fm_resolve_grower_config(fit, defaults);
    config.n_classes = is_classification ? FM_MAX(fit->schema->n_classes, 2) : 0;
    config.criterion =
        get_criterion_option(fit->options, is_classification ? FM_GINI : FM_SQUARED_ERROR);
    if (is_classification == (config.criterion == FM_SQUARED_ERROR))
        fm_fail(fit->ctx, FM_INVALID_PARAMETER, "Omit \"criterion\", or change \"task\".",
                "criterion \"%s\" does not apply to %s", criterion_names[config.criterion],
                is_classification ? "classification" : "regression");
    config.max_p_value = fm_option_get_number(fit->options, "max_p_value", DEFAULT_P_VALUE);
    fm_put_text(fit->out, "option.criterion", criterion_names[config.criterion]);
    if (config.criterion == FM_CHI_SQUARE)
        fm_put_number(fit->out, "option.max_p_value", config.max_p_value);
    return config;
}

static void check_targets(const fm_fit *fit, const fm_binned_table *table)
{
    for (size_t row = 0; row < table->n_rows; row++) {
        if (fabs(table->y[row]) > MAX_MAGNITUDE)
            fm_fail(
                fit->ctx, FM_DATA_EXCEPTION,
                "Divide the target by a constant, or take its logarithm.",
                "target \"%s\" has the value %g, exceeding the maximum magnitude of %g for trees",
                fit->schema->target, table->y[row], MAX_MAGNITUDE);
        fm_check_interrupts_at_row(fit->ctx, row);
    }
}

static void check_weights(const fm_fit *fit, const fm_binned_table *table)
{
    double total_weight = 0, max_weight = 0;
    for (size_t row = 0; row < table->n_rows; row++) {
        total_weight += table->w[row];
        max_weight = FM_MAX(max_weight, table->w[row]);
        fm_check_interrupts_at_row(fit->ctx, row);
    }
    if (total_weight > MAX_MAGNITUDE || total_weight < MIN_TOTAL_WEIGHT)
        fm_fail(fit->ctx, FM_DATA_EXCEPTION, "Multiply the weights by a constant.",
                "the weights sum to %g, outside the range %g to %g that trees support",
                total_weight, MIN_TOTAL_WEIGHT, MAX_MAGNITUDE);

    size_t n_negligible = 0;
    for (size_t row = 0; row < table->n_rows; row++) {
        n_negligible += table->w[row] < FM_MIN_WEIGHT_FRACTION * total_weight;
        fm_check_interrupts_at_row(fit->ctx, row);
    }
    if ((double)n_negligible > MAX_NEGLIGIBLE_FRACTION * (double)table->n_rows) {
        const char *column = fm_option_get_text(fit->options, "weight");
        fm_fail(fit->ctx, FM_DATA_EXCEPTION,
                "Cap the weights with least(), or exclude the rows with negligible weights.",
                "the weights%s are too uneven for trees: the maximum is %g, and %zu of %zu rows "
                "have less than %g of the total weight",
                column ? fm_format(fit->ctx, " in \"%s\"", column) : "", max_weight, n_negligible,
                table->n_rows, FM_MIN_WEIGHT_FRACTION);
    }
}

const fm_binned_table *fm_prepare_binned_table(const fm_fit *fit, const fm_tree_defaults *defaults,
                                               size_t work_bytes)
{
    int32_t max_bins = get_integer_option(fit, "max_bins", defaults->max_bins);
    fm_put_integer(fit->out, "option.max_bins", max_bins);
    work_bytes +=
        FM_MIN((size_t)fit->schema->n_features * FEATURE_WORK_BYTES, MAX_FEATURE_WORK_BYTES);
    const fm_binned_table *table =
        fm_bin_dataset(fit->ctx, fit->data, fit->cache, max_bins, work_bytes);
    fm_dataset_release_rows(fit->data);
    check_targets(fit, table);
    if (table->w)
        check_weights(fit, table);
    return table;
}
