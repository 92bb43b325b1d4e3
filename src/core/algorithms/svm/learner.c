/* The svm learner: declares its options, resolves them for the data, and selects the solver. */
#include <math.h>

#include "core/algorithms/linear/train/linear_svm.h"
#include "core/algorithms/svm/kernel_svm.h"
#include "core/algorithms/svm/learner.h"

/* Above this |s x|^2, the rounding error of a product reaches 1e-9 of an rbf value. */
#define MAX_PRODUCT_SQUARED_NORM 1e7
/*
 * In float32, a kernel value has an error of about 1e-7 |s x|^2. These limits keep it below `tol`.
 */
#define MAX_FLOAT_SQUARED_NORM 100
#define MAX_FLOAT_COST 1e5  /* of c * weight / tol */
#define MIN_FLOAT_ROWS 2000 /* fewer rows train fast enough in float64 */
#define LARGE_TARGET_SD 10  /* above this, the default `c` underfits */

static const fm_option svm_options[] = {
    {.name = "kernel",
     .types = FM_OPTION_CHOICE,
     .default_value = FM_DEFAULT_TEXT("linear"),
     .choices = "linear poly rbf sigmoid",
     .help = "Kernel function."},
    {.name = "c",
     .types = FM_OPTION_NUMBER,
     .default_value = FM_DEFAULT_NUMBER(1),
     .max = INFINITY,
     .min_exclusive = true,
     .help = "Penalty on the training loss; a larger value means weaker regularization."},
    {.name = "nu",
     .types = FM_OPTION_NUMBER,
     .max = 1,
     .min_exclusive = true,
     .help = "Upper bound on the fraction of margin errors; replaces c in classification, and "
             "epsilon in regression."},
    {.name = "gamma",
     .types = FM_OPTION_NUMBER | FM_OPTION_CHOICE,
     .default_value = FM_DEFAULT_TEXT("scale"),
     .max = INFINITY,
     .min_exclusive = true,
     .choices = "scale auto",
     .help = "Kernel coefficient; scale is 1 / (terms x their variance), and auto is 1 / terms."},
    {.name = "degree",
     .types = FM_OPTION_INTEGER,
     .default_value = FM_DEFAULT_NUMBER(3),
     .min = 1,
     .max = FM_SVM_MAX_DEGREE,
     .help = "Degree of the poly kernel."},
    {.name = "coef0",
     .types = FM_OPTION_NUMBER,
     .default_value = FM_DEFAULT_NUMBER(0),
     .min = -INFINITY,
     .max = INFINITY,
     .help = "Independent term of the poly and sigmoid kernels."},
    {.name = "epsilon",
     .types = FM_OPTION_NUMBER,
     .default_value = FM_DEFAULT_NUMBER(0.1),
     .max = INFINITY,
     .help = "Half-width of the epsilon-insensitive tube in regression, in the target's units."},
    {.name = "loss",
     .types = FM_OPTION_CHOICE,
     .default_value = FM_DEFAULT_TEXT("hinge"),
     .choices = "hinge squared_hinge",
     .help = "Whether a violation of the margin or of the epsilon tube is penalized linearly or "
             "quadratically."},
    {.name = "max_iter",
     .types = FM_OPTION_INTEGER,
     .min = 1,
     .max = INT32_MAX,
     .help = "Maximum number of iterations; with a nonlinear kernel or nu, of SMO iterations per "
             "decision function."},
    {.name = "tol",
     .types = FM_OPTION_NUMBER,
     .max = 1,
     .min_exclusive = true,
     .help = "Stopping tolerance; with a nonlinear kernel or nu, the default is 0.001."},
    {0},
};

static fm_svm_kernel_type get_kernel_type(const fm_options *options)
{
    fm_svm_kernel_type type = FM_SVM_KERNEL_SIGMOID;
    while (type > FM_SVM_KERNEL_LINEAR &&
           !fm_option_equals(options, "kernel", fm_svm_kernel_names[type]))
        type--;
    return type;
}

static bool is_linear_model(const fm_options *options)
{
    return get_kernel_type(options) == FM_SVM_KERNEL_LINEAR &&
           !fm_option_is_specified(options, "nu");
}

static void prepare_svm(fm_context *ctx, fm_train_config *config)
{
    const fm_options *options = &config->options;
    fm_svm_kernel_type type = get_kernel_type(options);
    config->accepts_sparse = is_linear_model(options);
    const char *to_kernel = fm_format(ctx, "to the %s kernel", fm_svm_kernel_names[type]);
    if (type == FM_SVM_KERNEL_LINEAR)
        fm_option_forbid(ctx, options, "gamma", to_kernel);
    if (type != FM_SVM_KERNEL_POLY)
        fm_option_forbid(ctx, options, "degree", to_kernel);
    if (type == FM_SVM_KERNEL_LINEAR || type == FM_SVM_KERNEL_RBF)
        fm_option_forbid(ctx, options, "coef0", to_kernel);
    if (fm_option_is_specified(options, "nu"))
        fm_option_forbid(ctx, options, "epsilon", "with \"nu\", which determines it");
    if (fm_option_equals(options, "loss", "squared_hinge")) {
        fm_option_forbid(ctx, options, "nu", "to the squared_hinge loss");
        if (type == FM_SVM_KERNEL_SIGMOID) /* not positive definite, so the dual is unbounded */
            fm_option_forbid(ctx, options, "loss", to_kernel);
    }
}

/* Returns scikit-learn's gamma="scale": 1 / (n_terms * variance of all design matrix elements). */
static double compute_scale_gamma(const fm_design *design, const fm_profile *profile,
                                  bool standardize)
{
    double within = 0, between = 0, grand_mean = 0;
    for (int32_t t = 0; t < design->n_terms; t++) {
        double mean = design->mean[t];
        if (fm_design_get_term_type(design, t) == FM_TERM_VALUE) {
            double sd = profile->columns[design->term_feature[t]].sd / design->scale[t];
            within += sd * sd;
            mean = standardize ? 0 : mean;
        } else {
            within += mean * (1 - mean);
        }
        double deviation = mean - grand_mean;
        grand_mean += deviation / (t + 1);
        between += deviation * (mean - grand_mean);
    }
    return within + between == 0 ? 1 : 1 / (within + between);
}

static fm_svm_kernel create_svm_kernel(const fm_fit *fit, const fm_block *rows)
{
    const fm_options *options = fit->options;
    fm_svm_kernel svm_kernel = {.type = get_kernel_type(options),
                                .gamma = fm_option_get_number(options, "gamma", 1),
                                .coef0 = fm_option_get_number(options, "coef0", 0),
                                .degree = (int)fm_option_get_number(options, "degree", 1)};
    bool standardize = fm_option_get_bool(options, "standardize");
    /* Linear and rbf fits are translation-invariant, and centering avoids large offsets. */
    bool center = standardize || svm_kernel.type == FM_SVM_KERNEL_LINEAR ||
                  svm_kernel.type == FM_SVM_KERNEL_RBF;
    fm_profile profile = fm_profile_block(fit->ctx, fit->schema, rows);
    svm_kernel.design =
        fm_design_new(fit->ctx, fit->schema, &profile,
                      (center ? FM_DESIGN_CENTER : 0) | (standardize ? FM_DESIGN_SCALE : 0));
    if (svm_kernel.type == FM_SVM_KERNEL_LINEAR)
        return svm_kernel;
    if (fm_option_equals(options, "gamma", "scale"))
        svm_kernel.gamma = compute_scale_gamma(svm_kernel.design, &profile, standardize);
    else if (fm_option_equals(options, "gamma", "auto"))
        svm_kernel.gamma = 1.0 / FM_MAX(svm_kernel.design->n_terms, 1);
    fm_put_number(fit->out, "option.gamma", svm_kernel.gamma);
    return svm_kernel;
}

static fm_svm_kernel_method choose_rbf_method(const fm_svm_settings *settings, const fm_block *rows,
                                              double max_squared_norm)
{
    if (max_squared_norm > MAX_PRODUCT_SQUARED_NORM)
        return FM_SVM_DIFFERENCES;
    /* Only the hinge loss with `c` has a bound on the coefficients that is known in advance. */
    if (max_squared_norm > MAX_FLOAT_SQUARED_NORM || rows->n_rows < MIN_FLOAT_ROWS ||
        settings->nu > 0 || settings->squared_loss)
        return FM_SVM_DOUBLE_PRODUCT;
    double max_weight = 0, target_range = 0;
    for (size_t i = 0; i < rows->n_rows; i++) {
        max_weight = fmax(max_weight, rows->w[i]);
        target_range = fmax(target_range, fabs(rows->y[i] - rows->y[0]));
    }
    bool float_suffices =
        settings->c * max_weight <= MAX_FLOAT_COST * settings->tol * fmin(target_range, 1);
    return float_suffices ? FM_SVM_FLOAT_PRODUCT : FM_SVM_DOUBLE_PRODUCT;
}

/* Sets max_kernel_value and the evaluation method from the maximum norm of the points. */
static void analyze_kernel_range(fm_context *ctx, const fm_block *rows, fm_svm_settings *settings)
{
    fm_svm_kernel *svm_kernel = &settings->svm_kernel;
    double *point = FM_NEW(ctx, double, fm_svm_get_point_width(svm_kernel));
    double max_squared_norm = 0;
    for (size_t i = 0; i < rows->n_rows; i++) {
        max_squared_norm =
            fmax(max_squared_norm,
                 fm_svm_write_left_point(ctx, svm_kernel, rows->x + i * rows->stride, point));
        fm_check_interrupts(ctx);
    }
    if (svm_kernel->type == FM_SVM_KERNEL_RBF)
        svm_kernel->method = choose_rbf_method(settings, rows, max_squared_norm);
    settings->max_kernel_value =
        svm_kernel->type == FM_SVM_KERNEL_LINEAR ? max_squared_norm
        : svm_kernel->type == FM_SVM_KERNEL_POLY
            ? pow(max_squared_norm + fabs(svm_kernel->coef0), svm_kernel->degree)
            : 1;
    if (!(svm_kernel->gamma > 0 && isfinite(svm_kernel->gamma) &&
          max_squared_norm < FM_SVM_MAX_KERNEL_VALUE &&
          settings->max_kernel_value < FM_SVM_MAX_KERNEL_VALUE))
        fm_fail(ctx, FM_DATA_EXCEPTION,
                "Leave \"standardize\" true, or lower \"gamma\", \"degree\" or \"coef0\".",
                "the %s kernel is out of range on these features",
                fm_svm_kernel_names[svm_kernel->type]);
}

fm_svm_settings fm_resolve_svm_settings(fm_fit *fit, const fm_block *rows)
{
    const fm_options *options = fit->options;
    double default_max_iterations = fmax(1e7, 100 * (double)rows->n_rows);
    fm_svm_settings settings = {.svm_kernel = create_svm_kernel(fit, rows),
                                .c = fm_option_get_number(options, "c", 1),
                                .nu = fm_option_get_number(options, "nu", 0),
                                .epsilon = fm_option_get_number(options, "epsilon", 0),
                                .squared_loss = fm_option_equals(options, "loss", "squared_hinge"),
                                .tol = fm_option_get_number(options, "tol", 1e-3),
                                .max_iterations = (int64_t)fm_option_get_number(
                                    options, "max_iter", default_max_iterations)};
    analyze_kernel_range(fit->ctx, rows, &settings);
    fm_put_number(fit->out, "option.tol", settings.tol);
    fm_put_integer(fit->out, "option.max_iter", settings.max_iterations);
    return settings;
}

static void accumulate_target_moments(fm_context *ctx, const void *shift, const fm_block *rows,
                                      double *sums)
{
    (void)ctx;
    for (size_t i = 0; i < rows->n_rows; i++) {
        double deviation = rows->y[i] - *(const double *)shift;
        sums[0] += deviation;
        sums[1] += deviation * deviation;
    }
}

static bool has_large_target_sd(fm_context *ctx, const fm_dataset *data)
{
    static const fm_pass pass = {.name = "svm target", .add = accumulate_target_moments};
    fm_mark mark = fm_get_mark(ctx);
    double shift = fm_dataset_get_block(ctx, data, 0).y[0], sums[2], n_rows = (double)data->n_rows;
    fm_release_to_mark(ctx, mark);
    fm_dataset_sum(ctx, data, &pass, &shift, sums, 2);
    double mean = sums[0] / n_rows;
    return !(sums[1] / n_rows - mean * mean <= LARGE_TARGET_SD * LARGE_TARGET_SD);
}

static void fit_svm(fm_fit *fit)
{
    bool has_nu = fm_option_is_specified(fit->options, "nu");
    if (fit->schema->task == FM_CLASSIFICATION) {
        fm_option_forbid(fit->ctx, fit->options, "epsilon", "to classification");
        if (has_nu)
            fm_option_forbid(fit->ctx, fit->options, "c", "to classification with \"nu\"");
    } else if (!fm_option_is_specified(fit->options, "c") &&
               !fm_option_equals(fit->options, "loss", "squared_hinge") &&
               has_large_target_sd(fit->ctx, fit->data)) {
        fit->notice =
            "the default \"c\" of 1 is small relative to the target's standard deviation, so "
            "predictions may be nearly constant; set \"c\" near that standard deviation";
    }
    if (is_linear_model(fit->options)) {
        fm_fit_linear_svm(fit);
        return;
    }
    double midrange;
    if (fit->schema->task == FM_REGRESSION && !has_nu)
        fm_check_constant_svm_fit(fit, fit->data, &midrange);
    fm_fit_kernel_svm(fit);
}

const fm_learner fm_svm_learner = {
    .name = "svm",
    .description = "a support vector machine",
    .tasks = FM_SUPPORTS_REGRESSION | FM_SUPPORTS_CLASSIFICATION,
    .capabilities = FM_HAS_TARGET | FM_STANDARDIZES,
    .options = (const fm_option *const[]){svm_options, NULL},
    .prepare = prepare_svm,
    .fit = fit_svm,
};
