/*
 * The bayes learner: its options, the class moments and naive Bayes. discriminant.c has LDA and
 * QDA.
 */
#include "core/algorithms/bayes/learner.h"

#include <math.h>

#include "core/algorithms/bayes/model.h"

/* Laplace smoothing: added to each level's count. */
#define PSEUDO_COUNT 1.0
/* The prior of a class without rows, relative to that of the class whose moments it copies. */
#define EMPTY_CLASS_PRIOR 1e-15

/* Among values in [0, 1], only a column of 0s and 1s has the variance mean * (1 - mean). */
bool fm_bayes_is_binary_term(const fm_bayes_fit *bayes, int32_t term)
{
    if (fm_design_get_term_type(bayes->design, term) != FM_TERM_VALUE)
        return true;
    const fm_column_profile *column = &bayes->profile.columns[bayes->design->term_feature[term]];
    const double bernoulli_variance =
        column->mean * (1 - column->mean) * (1 - column->null_fraction);
    return fabs(column->sd * column->sd - bernoulli_variance) < 1e-10 * bernoulli_variance;
}

/* Replaces each class's variance of a binary term by the pooled variance. */
static void pool_binary_variances(const fm_bayes_fit *bayes)
{
    for (int32_t t = 0; t < bayes->design->n_terms; t++) {
        if (!fm_bayes_is_binary_term(bayes, t))
            continue;
        double pooled = 0;
        for (size_t k = 0; k < bayes->n_classes; k++)
            pooled += bayes->priors[k] * bayes->classes[k].covariance[t];
        for (size_t k = 0; k < bayes->n_classes; k++)
            bayes->classes[k].covariance[t] = pooled;
        fm_check_interrupts(bayes->fit->ctx);
    }
}

/*
 * A numeric term gets a mean and a variance. A level gets a smoothed probability, stored in
 * `means`.
 */
static void fit_naive_class(const fm_bayes_fit *bayes, size_t k, double *variances)
{
    const fm_design *design = bayes->design;
    const fm_term_moments *moments = &bayes->classes[k];
    double *means = bayes->means + k * bayes->n_terms;
    double total_variance = 0, n_varying = 0;
    for (int32_t f = 0; f < design->n_features; f++)
        if (bayes->profile.columns[f].sd > 0) {
            total_variance += moments->covariance[design->first_term[f]];
            n_varying++;
        }

    for (int32_t f = 0; f < design->n_features; f++) {
        const int32_t first = design->first_term[f], end = design->first_term[f + 1];
        const double sd = bayes->profile.columns[f].sd;
        if (design->features[f].role == FM_CATEGORY) {
            for (int32_t t = first; t < end; t++)
                means[t] = (moments->mean[t] * moments->weight + PSEUDO_COUNT) /
                           (moments->weight + PSEUDO_COUNT * (end - first));
        } else if (sd > 0) {
            const double scaled_sd = sd / design->scale[first];
            variances[first] = (1 - bayes->shrinkage) * moments->covariance[first] +
                               bayes->shrinkage * total_variance / n_varying +
                               fmax(FM_VARIANCE_FLOOR * scaled_sd * scaled_sd, 1e-300);
            bayes->offsets[k] -= log(2 * M_PI * variances[first]) / 2 + log(design->scale[first]);
        }
    }
}

static void fit_naive_bayes(const fm_bayes_fit *bayes)
{
    pool_binary_variances(bayes);
    double *variances =
        fm_put_zeros(bayes->fit->out, "variances", FM_F64, bayes->n_classes * bayes->n_terms);
    for (size_t k = 0; k < bayes->n_classes; k++) {
        fit_naive_class(bayes, k, variances + k * bayes->n_terms);
        fm_check_interrupts(bayes->fit->ctx);
    }
}

static void check_model_size(fm_context *ctx, const fm_bayes_fit *bayes, bool separate)
{
    const double n = (double)bayes->n_terms;
    if ((double)bayes->n_classes * n * (separate ? n + 1 : 2) * sizeof(double) > FM_MAX_MODEL_BYTES)
        fm_fail(ctx, FM_LIMIT_EXCEEDED,
                separate ? "Set \"covariance\" to \"shared\", or reduce the features with \"pca\"."
                         : "Exclude the categorical columns that have the most categories.",
                "a bayes model of %zu classes and %zu terms would exceed the size limit of %zu MB",
                bayes->n_classes, bayes->n_terms, FM_MAX_MODEL_BYTES >> 20);
}

/* A class without rows copies the moments of the first nonempty class, with EMPTY_CLASS_PRIOR. */
static void compute_class_moments(fm_context *ctx, fm_bayes_fit *bayes)
{
    const size_t n = bayes->n_terms;
    bayes->classes = FM_NEW(ctx, fm_term_moments, bayes->n_classes);
    bayes->priors = FM_NEW_2D(ctx, double, bayes->n_classes, n + 2);
    bayes->offsets = bayes->priors + bayes->n_classes;
    bayes->means = bayes->offsets + bayes->n_classes;
    size_t first_nonempty = 0;
    for (size_t k = bayes->n_classes; k-- > 0;) {
        bayes->classes[k] = fm_moments_compute_term_moments(ctx, bayes->fit->accumulator_state,
                                                            bayes->design, (int32_t)k);
        bayes->priors[k] = bayes->classes[k].weight / bayes->profile.weight;
        if (bayes->priors[k] > 0)
            first_nonempty = k;
    }
    for (size_t k = 0; k < bayes->n_classes; k++) {
        const bool is_empty = !(bayes->priors[k] > 0);
        if (is_empty)
            bayes->classes[k] = bayes->classes[first_nonempty];
        bayes->offsets[k] = is_empty ? log(bayes->priors[first_nonempty]) + log(EMPTY_CLASS_PRIOR)
                                     : log(bayes->priors[k]);
        fm_copy_or_zero(ctx, bayes->means + k * n, bayes->classes[k].mean, n * sizeof(double));
    }
}

static void fit_bayes(fm_fit *fit)
{
    FM_ASSERT(fit->schema->task == FM_CLASSIFICATION);
    fm_context *ctx = fit->ctx;
    /* The rows are not reduced to moments beforehand if they have sparse features. */
    if (fit->data)
        fit->accumulator_state =
            fm_accumulate_dataset(ctx, fit->config->accumulator, fit->options, fit->data);
    const bool separate = fm_option_equals(fit->options, "covariance", "separate");
    fm_bayes_fit bayes = {.fit = fit,
                          .profile =
                              fm_moments_compute_profile(ctx, fit->accumulator_state, fit->schema),
                          .n_classes = (size_t)fit->schema->n_classes,
                          .shrinkage = fm_option_get_number(fit->options, "shrinkage", 0)};
    for (int32_t f = 0; f < fit->schema->n_features; f++)
        if (fit->schema->features[f].role == FM_SPARSE)
            bayes.profile.columns[f] = (fm_column_profile){0}; /* these were moments of addresses */
    /* Scaling affects the result only through shrinkage, and it prevents overflow. */
    const bool scaled = bayes.shrinkage == 0 || fm_option_get_bool(fit->options, "standardize");
    bayes.design = fm_design_new(ctx, fit->schema, &bayes.profile,
                                 FM_DESIGN_CENTER | (scaled ? FM_DESIGN_SCALE : 0));
    bayes.n_terms = (size_t)bayes.design->n_terms;
    check_model_size(ctx, &bayes, separate);
    compute_class_moments(ctx, &bayes);

    if (fm_option_equals(fit->options, "covariance", "naive"))
        fit_naive_bayes(&bayes);
    else
        fm_fit_discriminant(&bayes, separate);
    if (fit->data)
        fm_fit_multinomials(ctx, fit->out, fit->data, bayes.profile.weight);
    fm_design_write(fit->out, bayes.design);
    fm_put_text(fit->out, "covariance", fm_option_get_text(fit->options, "covariance"));
    fm_put_array(fit->out, "priors", FM_F64, bayes.priors, bayes.n_classes);
    fm_put_array(fit->out, "offsets", FM_F64, bayes.offsets, bayes.n_classes);
    fm_put_array(fit->out, "means", FM_F64, bayes.means, bayes.n_classes * bayes.n_terms);
    fm_put_number(fit->out, "option.shrinkage", bayes.shrinkage);
    fit->kind = &fm_bayes_kind;
}

static const fm_option bayes_options[] = {
    {"covariance", FM_OPTION_CHOICE, FM_DEFAULT_TEXT("naive"), .choices = "naive shared separate",
     .help = "Covariance structure: diagonal (naive Bayes), one matrix for all classes (LDA), or "
             "one per class (QDA)."},
    {"shrinkage", FM_OPTION_NUMBER, .min = 0, .max = 1,
     .help = "Shrinkage of each covariance matrix towards a multiple of the identity; the default "
             "is 0, or an estimate if there are too few rows."},
    {0},
};

static void select_accumulator(fm_context *ctx, fm_train_config *config)
{
    (void)ctx;
    const bool is_naive = fm_option_equals(&config->options, "covariance", "naive");
    config->accumulator = is_naive ? &fm_diagonal_accumulator : &fm_covariance_accumulator;
    config->accepts_sparse = is_naive;
}

const fm_learner fm_bayes_learner = {
    .name = "bayes",
    .description = "naive Bayes, LDA or QDA",
    .tasks = FM_SUPPORTS_CLASSIFICATION,
    .capabilities = FM_HAS_TARGET | FM_MERGEABLE | FM_STANDARDIZES | FM_USES_CLASSICAL_DESIGN,
    .options = (const fm_option *const[]){bayes_options, NULL},
    .prepare = select_accumulator,
    .fit = fit_bayes,
};
