/* The model kind of naive Bayes, LDA and QDA: loading, scoring, Shapley values and SQL export. */
#include "core/algorithms/bayes/model.h"

#include <math.h>
#include <string.h>

#include "core/math/links.h"
#include "core/math/matrix.h"
#include "core/model/sql_arithmetic.h"

#define STACK_DOUBLES ((size_t)4096)
#define BLOCK_ROWS ((size_t)32)
/* Scores are clamped to this, so that their differences are finite. */
#define MAX_SCORE 1e300

static fm_effect load_naive_effect(const fm_reader *in, const fm_bayes_model *bayes, size_t k,
                                   size_t t)
{
    const double mean = bayes->means[k * bayes->n_terms + t];
    const double variance = bayes->variances[k * bayes->n_terms + t];
    if (fm_design_get_term_type(bayes->design, (int32_t)t) != FM_TERM_VALUE) {
        fm_check_field(in, mean > 0 && mean <= 1, "means");
        return (fm_effect){.slope = log(mean)};
    }
    fm_check_field(in, variance >= 0, "variances");
    return (fm_effect){.center = mean, .quadratic = variance > 0 ? 0.5 / variance : 0};
}

static void load_effects(fm_context *ctx, const fm_reader *in, fm_bayes_model *bayes)
{
    const fm_design *design = bayes->design;
    const size_t n = bayes->n_terms, n_classes = bayes->n_classes;
    const double *coefficients = NULL;
    if (bayes->covariance == FM_COVARIANCE_NAIVE) {
        bayes->variances = fm_get_finite_array(in, "variances", n_classes * n);
    } else {
        coefficients = fm_get_finite_array(in, "coefficients", n_classes * n);
        bayes->overall_variances = fm_get_finite_array(in, "overall_variances", n);
    }
    bayes->effects = FM_NEW(ctx, fm_effect, n * n_classes);
    bayes->unknown_level_scores = FM_ZEROS_2D(ctx, double, design->n_features, n_classes);
    for (size_t t = 0; t < n; t++) {
        for (size_t k = 0; k < n_classes; k++) {
            fm_effect *effect = &bayes->effects[t * n_classes + k];
            *effect = coefficients ? (fm_effect){.slope = coefficients[k * n + t]}
                                   : load_naive_effect(in, bayes, k, t);
            bayes->unknown_level_scores[(size_t)design->term_feature[t] * n_classes + k] +=
                design->mean[t] * effect->slope;
        }
        fm_check_interrupts(ctx);
    }
}

static void load_bayes_model(fm_context *ctx, fm_model *model)
{
    const fm_reader *in = &model->fields;
    fm_check_field(in, model->schema.task == FM_CLASSIFICATION, "task");
    fm_bayes_model *bayes = FM_ZEROS(ctx, fm_bayes_model, 1);
    const char *covariance = fm_get_text(in, "covariance");
    if (strcmp(covariance, "shared") == 0)
        bayes->covariance = FM_COVARIANCE_SHARED;
    else if (strcmp(covariance, "separate") == 0)
        bayes->covariance = FM_COVARIANCE_SEPARATE;
    else
        fm_check_field(in, strcmp(covariance, "naive") == 0, "covariance");
    bayes->design = fm_design_read(in, &model->schema);
    const size_t n = bayes->n_terms = (size_t)bayes->design->n_terms;
    const size_t n_classes = bayes->n_classes = (size_t)model->schema.n_classes;
    bayes->priors = fm_get_finite_array(in, "priors", n_classes);
    bayes->multinomials = fm_read_multinomials(in, &model->schema, bayes->priors);
    fm_check_field(in, !bayes->multinomials || bayes->covariance == FM_COVARIANCE_NAIVE,
                   "covariance");
    fm_check_field(in, n > 0 || bayes->multinomials, "design.mean");
    bayes->offsets = fm_get_finite_array(in, "offsets", n_classes);
    bayes->means = fm_get_finite_array(in, "means", n_classes * n);
    if (bayes->covariance == FM_COVARIANCE_SEPARATE) {
        bayes->whiteners = fm_get_finite_array(in, "whiteners", n_classes * n * n);
        model->row_cost += (double)(n_classes * n) * (1 + (double)n / 8);
    } else {
        load_effects(ctx, in, bayes);
        model->row_cost +=
            (double)n_classes * (model->schema.n_features + (bayes->multinomials ? 20 : 0));
    }
    model->body = bayes;
}

/* Adds the effect of one feature's encoded value `x` to each class's score. */
static inline void add_feature_scores(const fm_bayes_model *bayes, int32_t feature, double x,
                                      double *scores)
{
    FM_ASSERT(bayes->covariance != FM_COVARIANCE_SEPARATE);
    const fm_design *design = bayes->design;
    const size_t n_classes = bayes->n_classes;
    if (design->features[feature].role == FM_SPARSE) {
        fm_multinomial_add_scores(&bayes->multinomials[feature], fm_get_sparse_vector(x), scores);
        return;
    }
    if (design->features[feature].role != FM_CATEGORY) {
        const int32_t term = design->first_term[feature];
        const fm_effect *effects = bayes->effects + (size_t)term * n_classes;
        const double z = FM_MIN(FM_MAX(fm_design_transform_value(design, term, x), -1e300), 1e300);
        for (size_t k = 0; k < n_classes; k++)
            scores[k] += fm_effect_evaluate(&effects[k], z);
        return;
    }
    const int32_t term = fm_design_find_level_term(design, feature, x);
    for (size_t k = 0; k < n_classes; k++)
        scores[k] += term < 0 ? bayes->unknown_level_scores[(size_t)feature * n_classes + k]
                              : bayes->effects[(size_t)term * n_classes + k].slope;
}

/*
 * Writes (terms - class k's mean) times its whitener. `centered` is scratch of the size of `terms`.
 */
static void whiten_rows(fm_context *ctx, const fm_bayes_model *bayes, size_t k, size_t n_rows,
                        const double *terms, double *centered, double *whitened)
{
    FM_ASSERT(bayes->covariance == FM_COVARIANCE_SEPARATE && k < bayes->n_classes);
    const size_t n = bayes->n_terms;
    for (size_t r = 0; r < n_rows; r++)
        for (size_t t = 0; t < n; t++)
            centered[r * n + t] = terms[r * n + t] - bayes->means[k * n + t];
    fm_multiply_matrices(ctx, n_rows, n, n, 1, fm_view_rows(centered, n),
                         fm_view_rows(bayes->whiteners + k * n * n, n), 0, whitened, n);
}

/* `scratch` has 3 * n_terms doubles per row. */
static void score_classes(fm_context *ctx, const fm_bayes_model *bayes, const double *x,
                          size_t stride, size_t n_rows, double *scratch, double *scores)
{
    const size_t n = bayes->n_terms, n_classes = bayes->n_classes;
    for (size_t r = 0; r < n_rows; r++)
        memcpy(scores + r * n_classes, bayes->offsets, n_classes * sizeof *scores);
    if (bayes->covariance != FM_COVARIANCE_SEPARATE) {
        for (size_t r = 0; r < n_rows; r++)
            for (int32_t f = 0; f < bayes->design->n_features; f++)
                add_feature_scores(bayes, f, x[r * stride + (size_t)f], scores + r * n_classes);
        return;
    }
    double *whitened = scratch + 2 * n_rows * n;
    fm_design_expand(ctx, bayes->design, x, stride, n_rows, scratch, n);
    for (size_t k = 0; k < n_classes; k++) {
        whiten_rows(ctx, bayes, k, n_rows, scratch, scratch + n_rows * n, whitened);
        for (size_t r = 0; r < n_rows; r++)
            scores[r * n_classes + k] -= fm_dot(ctx, n, whitened + r * n, whitened + r * n) / 2;
    }
}

/* Converts one score per class to the values of FM_DECISION, written `stride` apart. */
static void write_decisions(size_t n_classes, const double *scores, double *out, size_t stride)
{
    if (n_classes == 2)
        *out = scores[1] - scores[0];
    else
        for (size_t k = 0; k < n_classes; k++)
            out[k * stride] = scores[k];
}

static void write_output(size_t n_classes, double *scores, fm_output output, double *out)
{
    for (size_t k = 0; k < n_classes; k++)
        scores[k] = scores[k] > -MAX_SCORE ? FM_MIN(scores[k], MAX_SCORE) : -MAX_SCORE;
    if (output == FM_DECISION)
        write_decisions(n_classes, scores, out, 1);
    else
        fm_compute_softmax(scores, n_classes, out);
}

static void score_rows(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                       size_t n_rows, fm_output output, double *out)
{
    const fm_bayes_model *bayes = model->body;
    const size_t n_classes = bayes->n_classes, block_rows = FM_MIN(n_rows, BLOCK_ROWS);
    const size_t width = (size_t)fm_get_output_width(model, output);
    const size_t size = block_rows * (n_classes + (bayes->whiteners ? 3 * bayes->n_terms : 0));
    double stack[STACK_DOUBLES];
    double *scores = size <= STACK_DOUBLES ? stack : FM_NEW(ctx, double, size);
    for (size_t first = 0; first < n_rows; first += block_rows) {
        const size_t count = FM_MIN(block_rows, n_rows - first);
        if (first > 0)
            fm_check_interrupts(ctx);
        score_classes(ctx, bayes, x + first * stride, stride, count,
                      scores + block_rows * n_classes, scores);
        for (size_t r = 0; r < count; r++)
            write_output(n_classes, scores + r * n_classes, output, out + (first + r) * width);
    }
}

/*
 * In a quadratic score, a term's Shapley value is its change from `baseline` to `x` times the
 * score's gradient at the midpoint. `contributions` is n_features x n_classes.
 */
static void explain_quadratic(fm_context *ctx, const fm_bayes_model *bayes, const double *x,
                              const double *baseline, double *scratch, double *contributions)
{
    const size_t n = bayes->n_terms;
    double *delta = scratch, *midpoint = delta + n, *centered = midpoint + n,
           *whitened = centered + n;
    fm_design_expand(ctx, bayes->design, x, 0, 1, delta, n);
    fm_design_expand(ctx, bayes->design, baseline, 0, 1, midpoint, n);
    for (size_t t = 0; t < n; t++) {
        delta[t] -= midpoint[t];
        midpoint[t] += delta[t] / 2;
    }
    for (size_t k = 0; k < bayes->n_classes; k++) {
        whiten_rows(ctx, bayes, k, 1, midpoint, centered, whitened);
        for (size_t t = 0; t < n; t++)
            contributions[(size_t)bayes->design->term_feature[t] * bayes->n_classes + k] -=
                delta[t] * fm_dot(ctx, n, bayes->whiteners + (k * n + t) * n, whitened);
    }
}

static void explain_rows(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                         size_t n_rows, double *out)
{
    const fm_bayes_model *bayes = model->body;
    const size_t n_classes = bayes->n_classes, n_features = (size_t)model->schema.n_features;
    double *baseline = fm_allocate_rows(ctx, 1, n_features);
    double *scratch = FM_NEW(ctx, double, 4 * bayes->n_terms);
    double *contributions = FM_NEW(ctx, double, (n_features + 1) * n_classes);
    for (size_t f = 0; f < n_features; f++)
        baseline[f] = model->schema.features[f].role == FM_CATEGORY ? FM_UNSEEN : NAN;
    score_classes(ctx, bayes, baseline, 0, 1, scratch, contributions + n_features * n_classes);

    for (size_t r = 0; r < n_rows; r++, x += stride) {
        memset(contributions, 0, n_features * n_classes * sizeof *contributions);
        if (bayes->covariance == FM_COVARIANCE_SEPARATE)
            explain_quadratic(ctx, bayes, x, baseline, scratch, contributions);
        for (size_t f = 0; bayes->effects && f < n_features; f++) {
            double *contribution = contributions + f * n_classes;
            add_feature_scores(bayes, (int32_t)f, baseline[f], contribution);
            for (size_t k = 0; k < n_classes; k++)
                contribution[k] = -contribution[k];
            add_feature_scores(bayes, (int32_t)f, x[f], contribution);
        }
        for (size_t f = 0; f <= n_features; f++)
            write_decisions(n_classes, contributions + f * n_classes, out + f, n_features + 1);
        out += (size_t)fm_get_score_count(&model->schema) * (n_features + 1);
        fm_check_interrupts(ctx);
    }
}

static double explain_entry(const fm_model *model, int32_t feature, fm_sparse_entry entry,
                            int32_t score)
{
    const fm_multinomial *multinomial =
        &((const fm_bayes_model *)model->body)->multinomials[feature];
    if (multinomial->n_classes > 2)
        return entry.value * fm_multinomial_get_log_ratio(multinomial, entry.index, (size_t)score);
    return entry.value * (fm_multinomial_get_log_ratio(multinomial, entry.index, 1) -
                          fm_multinomial_get_log_ratio(multinomial, entry.index, 0));
}

static void write_class_sql(const fm_bayes_model *bayes, size_t k, fm_text *out)
{
    FM_ASSERT(k < bayes->n_classes);
    const int32_t n_features = bayes->design->n_features;
    double **log_ratios = FM_ZEROS(out->ctx, double *, n_features);
    for (int32_t f = 0; f < n_features; f++) {
        if (bayes->design->features[f].role != FM_SPARSE)
            continue;
        const fm_multinomial *multinomial = &bayes->multinomials[f];
        log_ratios[f] = FM_NEW(out->ctx, double, multinomial->n_elements);
        for (int32_t element = 0; element < multinomial->n_elements; element++)
            log_ratios[f][element] = fm_multinomial_get_log_ratio(multinomial, element, k);
    }
    fm_effects_write_sql(bayes->design, bayes->offsets[k], bayes->effects + k, bayes->n_classes,
                         MAX_SCORE, (const double *const *)log_ratios, out);
    for (int32_t f = 0; f < n_features; f++)
        fm_free(out->ctx, log_ratios[f]);
    fm_free(out->ctx, (void *)log_ratios);
}

static void write_score_sql(const fm_model *model, int32_t index, fm_text *out)
{
    const fm_bayes_model *bayes = model->body;
    if (bayes->n_classes > 2) {
        write_class_sql(bayes, (size_t)index, out);
        return;
    }
    fm_text_append(out, "(");
    write_class_sql(bayes, 1, out);
    fm_text_append(out, " - ");
    write_class_sql(bayes, 0, out);
    fm_text_append(out, ")");
}

static void write_sql(const fm_model *model, fm_output output, int32_t index, fm_text *out)
{
    const fm_bayes_model *bayes = model->body;
    if (bayes->covariance == FM_COVARIANCE_SEPARATE)
        fm_fail(out->ctx, FM_UNSUPPORTED, "Set \"covariance\" to \"naive\" or \"shared\".",
                "the format sql does not apply to a bayes model with separate covariances");
    if (output == FM_RESPONSE)
        fm_sql_append_probability(out, model, index, 1, write_score_sql);
    else
        write_score_sql(model, index, out);
}

const fm_model_kind fm_bayes_kind = {.name = "bayes",
                                     .accepts_sparse = true,
                                     .load = load_bayes_model,
                                     .score = score_rows,
                                     .summarize = fm_bayes_write_summary,
                                     .compute_importance = fm_bayes_compute_importance,
                                     .explain = explain_rows,
                                     .explain_entry = explain_entry,
                                     .write_sql = write_sql};
