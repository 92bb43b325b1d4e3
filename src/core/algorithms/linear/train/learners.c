/* The linear and logistic learners: their options, and the dispatch on the loss. */
#include <math.h>

#include "core/algorithms/linear/train/fit.h"
#include "core/algorithms/linear/train/learners.h"

static const fm_option loss_options[] = {
    {"loss", FM_OPTION_CHOICE, FM_DEFAULT_TEXT("squared"), .choices = FM_REGRESSION_LOSS_NAMES,
     .help =
         "Loss to minimize: absolute and huber are robust to outliers, and poisson fits counts."},
    {"quantile", FM_OPTION_NUMBER, FM_DEFAULT_NUMBER(0.5), .min = 0, .max = 1,
     .min_exclusive = true, .max_exclusive = true,
     .help = "The quantile of the target that the quantile loss predicts."},
    {0}};

static const fm_option model_options[] = {
    {"alpha", FM_OPTION_NUMBER, FM_DEFAULT_NUMBER(0), .min = 0, .max = INFINITY,
     .help = "Regularization strength: the factor on the penalty that is added to the mean loss; "
             "cross-validated by default with sparse terms or too many coefficients for the rows."},
    {"l1_ratio", FM_OPTION_NUMBER, FM_DEFAULT_NUMBER(0), .min = 0, .max = 1,
     .help = "Fraction of the penalty that is L1: 0 is ridge, 1 is the lasso."},
    {"fit_intercept", FM_OPTION_BOOL, FM_DEFAULT_BOOL(true),
     .help = "Whether the model has a constant term."},
    {"basis", FM_OPTION_OBJECT,
     .help = "Columns to expand into polynomials or splines, as {\"age\": \"poly:3\", \"income\": "
             "\"spline:5\"}."},
    {"solver", FM_OPTION_CHOICE, FM_DEFAULT_TEXT("auto"), .choices = "auto gd minibatch sgd",
     .help = "Solver: auto is exact; gd, minibatch and sgd are variants of gradient descent."},
    {"learning_rate", FM_OPTION_NUMBER, .min = 0, .max = INFINITY, .min_exclusive = true,
     .help = "Fixed step size for gradient descent, on scaled columns; adaptive by default."},
    {"batch_size", FM_OPTION_INTEGER, .min = 1, .max = INT32_MAX,
     .help = "Number of rows in each step of the minibatch solver; 32 by default."},
    {"max_iter", FM_OPTION_INTEGER, .min = 1, .max = 1e6,
     .help = "Maximum number of iterations; 2000 by default, 10000 in gradient descent, or 500 "
             "epochs on over 2000 rows."},
    {"tol", FM_OPTION_NUMBER, .min = 0, .max = INFINITY,
     .help = "Convergence tolerance on the change of each scaled coefficient (1e-8 by default), or "
             "in gradient descent on the gradient (1e-7, or 1e-4 for epochs on over 2000 rows)."},
    {0}};

static void check_model_options(fm_context *ctx, const fm_options *options)
{
    if (fm_option_equals(options, "solver", "auto"))
        fm_option_forbid(ctx, options, "learning_rate",
                         "unless \"solver\" is gd, minibatch or sgd");
    if (!fm_option_equals(options, "solver", "minibatch"))
        fm_option_forbid(ctx, options, "batch_size", "unless \"solver\" is minibatch");
    if (!fm_option_is_specified(options, "alpha") &&
        fm_option_get_number(options, "l1_ratio", 0) > 0)
        fm_option_forbid(ctx, options, "l1_ratio", "without \"alpha\"");
}

/* With `basis`, importance needs a pass over the rows after the fit. */
static bool can_fit_from_sums(const fm_options *options)
{
    return fm_option_equals(options, "solver", "auto") && !fm_option_is_specified(options, "basis");
}

static bool uses_full_batches(const fm_options *options)
{
    return fm_option_equals(options, "solver", "auto") || fm_option_equals(options, "solver", "gd");
}

static void prepare_linear(fm_context *ctx, fm_train_config *config)
{
    const fm_options *options = &config->options;
    check_model_options(ctx, options);
    fm_check_loss_options(ctx, options);
    config->accepts_sparse = true;
    config->is_continuous = uses_full_batches(options);
    config->supports_remote_dataset =
        fm_is_likelihood_loss(fm_get_loss_definition(options, 0)->type) &&
        can_fit_from_sums(options);
    if (fm_option_equals(options, "loss", "squared") && can_fit_from_sums(options)) {
        bool is_penalized = fm_option_get_number(options, "alpha", 0) > 0;
        config->accumulator = is_penalized ? &fm_covariance_accumulator : &fm_moments_accumulator;
        config->max_accumulated_features =
            is_penalized ? FM_MAX_PENALIZED_LEAST_SQUARES_TERMS : FM_MAX_LEAST_SQUARES_TERMS;
    }
}

static void fit_linear(fm_fit *fit)
{
    const fm_loss_definition *loss = fm_get_loss_definition(fit->options, 0);
    if (loss->link == FM_LINK_LOG)
        fm_fit_poisson(fit);
    else if (!loss->is_smooth)
        fm_fit_quantile(fit);
    else if (loss->has_threshold)
        fm_fit_huber(fit);
    else
        fm_fit_least_squares(fit);
}

static void prepare_logistic(fm_context *ctx, fm_train_config *config)
{
    check_model_options(ctx, &config->options);
    config->accepts_sparse = true;
    config->is_continuous = uses_full_batches(&config->options);
    config->supports_remote_dataset = can_fit_from_sums(&config->options);
}

const fm_learner fm_linear_learner = {
    .name = "linear",
    .description = "linear regression",
    .tasks = FM_SUPPORTS_REGRESSION,
    .capabilities = FM_HAS_TARGET | FM_MERGEABLE | FM_SUPPORTS_WINDOW | FM_STANDARDIZES |
                    FM_USES_CLASSICAL_DESIGN,
    .options = (const fm_option *const[]){loss_options, model_options, NULL},
    .prepare = prepare_linear,
    .fit = fit_linear,
};

const fm_learner fm_logistic_learner = {
    .name = "logistic",
    .description = "logistic regression",
    .tasks = FM_SUPPORTS_CLASSIFICATION,
    .capabilities = FM_HAS_TARGET | FM_STANDARDIZES | FM_USES_CLASSICAL_DESIGN,
    .options = (const fm_option *const[]){model_options, NULL},
    .prepare = prepare_logistic,
    .fit = fm_fit_logistic,
};
