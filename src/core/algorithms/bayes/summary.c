/* The summary of a Bayes classifier, and the importance of its features. */
#include <math.h>

#include "core/algorithms/bayes/model.h"
#include "core/base/sort.h"

#define MAX_SUMMARY_CLASSES ((size_t)8)
#define MAX_SUMMARY_TERMS ((size_t)40)
#define MAX_SUMMARY_ELEMENTS 8 /* per class and sparse feature */

/*
 * Formats class k's mean of term t in the column's original units, with its SD if the model has
 * one.
 */
static const char *format_mean(fm_context *ctx, const fm_bayes_model *bayes, size_t k, size_t t)
{
    const fm_design *design = bayes->design;
    const size_t index = k * bayes->n_terms + t;
    if (!(bayes->priors[k] > 0))
        return "";
    if (fm_design_get_term_type(design, (int32_t)t) != FM_TERM_VALUE)
        return fm_format(ctx, "%.4f", bayes->means[index]);
    const double mean = design->center[t] + bayes->means[index] * design->scale[t];
    if (!bayes->variances)
        return fm_format(ctx, "%.5g", mean);
    return fm_format(ctx, "%.5g (%.3g)", mean, sqrt(bayes->variances[index]) * design->scale[t]);
}

/* Lists the elements that add most to class k's score in its own average row. */
static void write_typical_elements(fm_text *out, const fm_feature *feature,
                                   const fm_multinomial *multinomial, size_t k)
{
    fm_context *ctx = out->ctx;
    const fm_mark mark = fm_get_mark(ctx);
    double *costs = FM_NEW(ctx, double, multinomial->n_elements);
    for (int32_t element = 0; element < multinomial->n_elements; element++) {
        const double log_ratio = fm_multinomial_get_log_ratio(multinomial, element, k);
        costs[element] = -log_ratio * exp(log_ratio + multinomial->element_offsets[element]);
        fm_check_interrupts(ctx);
    }
    const uint32_t *order = fm_argsort(ctx, costs, (size_t)multinomial->n_elements);
    for (int32_t i = 0;
         i < FM_MIN(multinomial->n_elements, MAX_SUMMARY_ELEMENTS) && costs[order[i]] < 0; i++) {
        fm_text_append(out, i ? ", " : " ");
        if (feature->levels)
            fm_text_append(out, feature->levels[order[i]]);
        else
            fm_text_printf(out, "[%u]", order[i] + 1);
    }
    fm_release_to_mark(ctx, mark);
}

static void write_multinomials(const fm_model *model, size_t n_classes, fm_text *out)
{
    const fm_bayes_model *bayes = model->body;
    for (int32_t f = 0; f < model->schema.n_features; f++) {
        const fm_feature *feature = &model->schema.features[f];
        if (feature->role != FM_SPARSE)
            continue;
        fm_text_printf(out, "\n%s is multinomial over %d terms. The most typical of each class:\n",
                       feature->name, feature->n_levels);
        for (int32_t position = 0; position < (int32_t)n_classes; position++) {
            const int32_t k = fm_get_displayed_class(&model->schema, position);
            fm_text_printf(out, "  %s:", model->schema.classes[k]);
            if (bayes->priors[k] > 0)
                write_typical_elements(out, feature, &bayes->multinomials[f], (size_t)k);
            fm_text_append(out, "\n");
        }
    }
}

void fm_bayes_write_summary(const fm_model *model, fm_text *out)
{
    static const char *const headings[] = {
        [FM_COVARIANCE_NAIVE] = "Naive Bayes: each class's means (SD) and level probabilities",
        [FM_COVARIANCE_SHARED] = "Linear discriminant analysis: each class's means",
        [FM_COVARIANCE_SEPARATE] = "Quadratic discriminant analysis: each class's means"};
    const fm_bayes_model *bayes = model->body;
    fm_context *ctx = out->ctx;
    const size_t n_classes = FM_MIN(bayes->n_classes, MAX_SUMMARY_CLASSES);
    const size_t n_terms = FM_MIN(bayes->n_terms, MAX_SUMMARY_TERMS);

    const char *cells[MAX_SUMMARY_TERMS + 2][MAX_SUMMARY_CLASSES + 1] = {{""}, {"(prior)"}};
    for (size_t t = 0; t < n_terms; t++)
        cells[t + 2][0] = fm_design_get_term_name(ctx, bayes->design, (int32_t)t);
    for (size_t position = 0; position < n_classes; position++) {
        const size_t k = (size_t)fm_get_displayed_class(&model->schema, (int32_t)position);
        cells[0][position + 1] = model->schema.classes[k];
        cells[1][position + 1] = fm_format(ctx, "%.4f", bayes->priors[k]);
        for (size_t t = 0; t < n_terms; t++)
            cells[t + 2][position + 1] = format_mean(ctx, bayes, k, t);
    }
    int widths[MAX_SUMMARY_CLASSES + 1] = {0};
    for (size_t row = 0; row < n_terms + 2; row++)
        for (size_t column = 0; column <= n_classes; column++)
            widths[column] = FM_MAX(widths[column], fm_compute_display_width(cells[row][column]));

    fm_text_printf(out, "%s\n\n", headings[bayes->covariance]);
    for (size_t row = 0; row < n_terms + 2; row++) {
        for (size_t column = 0; column <= n_classes; column++)
            fm_text_append_padded(out, cells[row][column],
                                  column ? widths[column] + 2 : -widths[0]);
        fm_text_append(out, "\n");
    }
    if (n_terms < bayes->n_terms || n_classes < bayes->n_classes)
        fm_text_printf(out, "These are %zu of %zu terms, for %zu of %zu classes.\n", n_terms,
                       bayes->n_terms, n_classes, bayes->n_classes);
    write_multinomials(model, n_classes, out);
}

/* Returns term t's part of the Kullback-Leibler divergence KL(class k || class l). */
static double compute_kl_divergence(const fm_bayes_model *bayes, size_t t, size_t k, size_t l)
{
    FM_ASSERT(bayes->covariance == FM_COVARIANCE_NAIVE);
    const fm_effect *a = &bayes->effects[t * bayes->n_classes + k];
    const fm_effect *b = &bayes->effects[t * bayes->n_classes + l];
    const size_t index = k * bayes->n_terms + t;
    if (fm_design_get_term_type(bayes->design, (int32_t)t) != FM_TERM_VALUE)
        return bayes->means[index] * (a->slope - b->slope);
    /* The logs of the variances cancel between (k, l) and (l, k). */
    const double mean_difference = a->center - b->center;
    return b->quadratic * mean_difference * mean_difference +
           (b->quadratic - a->quadratic) * bayes->variances[index];
}

/*
 * Returns term t's part of the training-set variance of its feature's effect on score k - score l.
 */
static double compute_effect_variance(const fm_bayes_model *bayes, size_t t, size_t k, size_t l)
{
    FM_ASSERT(bayes->covariance == FM_COVARIANCE_SHARED);
    const size_t n_classes = bayes->n_classes, feature = (size_t)bayes->design->term_feature[t];
    const fm_effect *effects = bayes->effects + t * n_classes;
    double effect = effects[k].slope - effects[l].slope;
    if (fm_design_get_term_type(bayes->design, (int32_t)t) == FM_TERM_VALUE)
        return effect * effect * bayes->overall_variances[t];
    effect -= bayes->unknown_level_scores[feature * n_classes + k] -
              bayes->unknown_level_scores[feature * n_classes + l];
    return effect * effect * bayes->design->mean[t];
}

/*
 * The square root of the KL divergence (naive Bayes) or effect variance (LDA), averaged over pairs
 * of classes with their priors as weights.
 */
void fm_bayes_compute_importance(fm_context *ctx, const fm_model *model, double *out)
{
    const fm_bayes_model *bayes = model->body;
    if (bayes->covariance == FM_COVARIANCE_SEPARATE)
        fm_fail(ctx, FM_UNSUPPORTED, "ml_permutation_importance() works for every model.",
                "a bayes model with separate covariances has no built-in feature importance");
    for (size_t t = 0; t < bayes->n_terms; t++)
        for (size_t k = 0; k < bayes->n_classes; k++) {
            for (size_t l = 0; l < bayes->n_classes; l++)
                out[bayes->design->term_feature[t]] +=
                    bayes->priors[k] * bayes->priors[l] *
                    (bayes->covariance == FM_COVARIANCE_NAIVE
                         ? compute_kl_divergence(bayes, t, k, l)
                         : compute_effect_variance(bayes, t, k, l));
            fm_check_interrupts(ctx);
        }
    for (int32_t f = 0; f < model->schema.n_features; f++) {
        if (model->schema.features[f].role == FM_SPARSE)
            out[f] = fm_multinomial_compute_divergence(ctx, &bayes->multinomials[f], bayes->priors);
        out[f] = out[f] > 0 ? sqrt(out[f]) : 0;
    }
}
