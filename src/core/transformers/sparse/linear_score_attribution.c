/*
 * Attributes a linear_score stage's outputs to the terms of its inputs.
 *
 * An initial score is attributed exactly. What the estimator attributes to a score, A, is divided
 * among the score's term contributions c, whose sum is S. Dividing in proportion to c / S would
 * diverge where they cancel. So each term gets slope * c, with slope = A S / (S² + Σ c²), and the
 * remainder is divided in proportion to |c|.
 */
#include <math.h>

#include "core/base/text.h"
#include "core/transformers/sparse/linear_score.h"

typedef struct term_attribution {
    const fm_linear_score *model;
    fm_term_list terms;
    double *values; /* per element of `terms` */
} term_attribution;

/* In units of score_scale. */
static double get_term_contribution(const fm_linear_score *model, fm_sparse_entry term,
                                    size_t score)
{
    const int32_t row = model->term_rows[term.index];
    if (row == FM_NO_COEFFICIENTS)
        return 0;
    return (double)term.value * model->steps[row] *
           model->coefficients[(size_t)row * model->n_scores + score];
}

/* Returns false if no term contributes to the score. */
static bool divide_among_terms(term_attribution *attribution, size_t score, double amount)
{
    const fm_term_list *terms = &attribution->terms;
    double sum = 0, sum_squares = 0, sum_magnitudes = 0;
    for (size_t i = 0; i < terms->count; i++) {
        const double value = get_term_contribution(attribution->model, terms->entries[i], score);
        sum += value;
        sum_squares += value * value;
        sum_magnitudes += fabs(value);
    }
    if (sum_squares == 0)
        return false;
    const double slope = sum / (sum * sum + sum_squares);
    for (size_t i = 0; i < terms->count; i++) {
        const double value = get_term_contribution(attribution->model, terms->entries[i], score);
        attribution->values[i] +=
            amount * (slope * value + (1 - slope * sum) * fabs(value) / sum_magnitudes);
    }
    return true;
}

static const char *get_term_name(fm_context *ctx, const fm_feature *feature, int32_t index)
{
    if (feature->role == FM_SPARSE && !feature->levels)
        return fm_format(ctx, "%s[%d]", feature->name, index + 1);
    if (feature->role == FM_SPARSE || feature->role == FM_CATEGORY)
        return index < feature->n_levels ? feature->levels[index] : NULL;
    return NULL;
}

static void add_term_contributions(const term_attribution *attribution, fm_attribution *to)
{
    const fm_ridge_design *design = &attribution->model->design;
    int32_t f = 0;
    for (size_t i = 0; i < attribution->terms.count; i++) {
        const int32_t term = attribution->terms.entries[i].index;
        while (term >= design->first_term[f + 1])
            f++;
        if (attribution->values[i] == 0)
            continue;
        const char *name =
            get_term_name(to->ctx, &design->schema->features[f], term - design->first_term[f]);
        fm_add_contribution(to, (fm_contribution){f, name, attribution->values[i]});
    }
}

/* For a row without terms: their absence is attributed to the inputs by importance. */
static void divide_among_inputs(const fm_stage *stage, double amount, fm_attribution *to)
{
    const fm_linear_score *model = stage->body;
    double total = 0;
    for (int32_t f = 0; f < stage->input->n_features; f++)
        total += model->importance[f];
    if (total == 0)
        to->baseline += amount;
    for (int32_t f = 0; f < stage->input->n_features; f++)
        if (model->importance[f] > 0)
            fm_add_contribution(
                to, (fm_contribution){f, NULL, amount * (model->importance[f] / total)});
}

void fm_attribute_linear_score(const fm_stage *stage, const double *input, const double *output,
                               int32_t score, const fm_attribution *from, fm_attribution *to)
{
    const fm_linear_score *model = stage->body;
    const int32_t first_output = fm_get_first_score_output(stage);
    term_attribution attribution = {.model = model, .terms = {.ctx = to->ctx}};
    fm_expand_ridge_terms(&model->design, input, &attribution.terms);
    attribution.values = FM_ZEROS(to->ctx, double, attribution.terms.count);
    if (stage->adjusts_scores) {
        const double intercept = fm_scale_linear_score(model, model->intercepts[score]);
        double rounding_error = output[first_output + score] - intercept;
        for (size_t i = 0; i < attribution.terms.count; i++) {
            attribution.values[i] =
                model->score_scale *
                get_term_contribution(model, attribution.terms.entries[i], (size_t)score);
            rounding_error -= attribution.values[i];
        }
        to->baseline += intercept;
        divide_among_terms(&attribution, (size_t)score, rounding_error);
    }
    double remainder = 0;
    for (size_t i = 0; i < from->count; i++) {
        const fm_contribution *item = &from->items[i];
        if (item->feature < first_output)
            fm_stage_attribute_to_source(stage, *item, to);
        else if (item->value != 0 &&
                 !divide_among_terms(&attribution, (size_t)(item->feature - first_output),
                                     item->value))
            remainder += item->value;
        fm_check_interrupts(to->ctx);
    }
    add_term_contributions(&attribution, to);
    if (remainder != 0)
        divide_among_inputs(stage, remainder, to);
    fm_free(to->ctx, attribution.terms.entries);
    fm_free(to->ctx, attribution.values);
}
