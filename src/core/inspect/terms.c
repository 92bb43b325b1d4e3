/* Passes the estimator's contributions backwards through the stages, and sums them by term. */
#include "core/inspect/terms.h"

#include <string.h>

#include "core/inspect/contributions.h"

bool fm_has_exact_attribution(const fm_model *model)
{
    return model->estimator->kind->explain && !fm_model_find_opaque_stage(model);
}

static const char *get_element_name(fm_context *ctx, const fm_feature *feature, int32_t index)
{
    return feature->levels ? feature->levels[index]
                           : fm_format(ctx, "%s[%d]", feature->name, index + 1);
}

/* `by_feature` is the result of the kind's `explain` for one score. */
static fm_attribution list_estimator_terms(fm_context *ctx, const fm_model *estimator,
                                           const double *x, int32_t score, const double *by_feature)
{
    const fm_schema *schema = &estimator->schema;
    fm_attribution attribution = {ctx, .baseline = by_feature[schema->n_features]};
    for (int32_t f = 0; f < schema->n_features; f++) {
        const fm_feature *feature = &schema->features[f];
        if (feature->role != FM_SPARSE || !estimator->kind->explain_entry || x[f] != x[f]) {
            fm_add_contribution(&attribution, (fm_contribution){f, NULL, by_feature[f]});
            continue;
        }
        const fm_sparse_vector vector = fm_get_sparse_vector(x[f]);
        for (size_t i = 0; i < vector.count; i++)
            fm_add_contribution(
                &attribution,
                (fm_contribution){
                    f, get_element_name(ctx, feature, vector.entries[i].index),
                    estimator->kind->explain_entry(estimator, f, vector.entries[i], score)});
    }
    return attribution;
}

static fm_attribution attribute_to_inputs(const fm_stage *stage, const double *input,
                                          const double *output, int32_t score,
                                          const fm_attribution *from)
{
    fm_attribution to = {from->ctx, .baseline = from->baseline};
    if (stage->transformer->attribute)
        stage->transformer->attribute(stage, input, output, score, from, &to);
    else
        for (size_t i = 0; i < from->count; i++)
            fm_stage_attribute_to_source(stage, from->items[i], &to);
    fm_free(from->ctx, from->items);
    return to;
}

const fm_attribution *fm_attribute_row(fm_context *ctx, const fm_model *model, const double *x)
{
    FM_ASSERT(fm_has_exact_attribution(model));
    const fm_model *estimator = model->estimator;
    const double *const *rows = fm_model_trace_row(ctx, model, x);
    const size_t width = (size_t)estimator->schema.n_features;
    const int32_t n_scores = fm_get_score_count(&model->schema);
    double *by_feature = FM_ZEROS_2D(ctx, double, n_scores, width + 1);
    estimator->kind->explain(ctx, estimator, rows[model->n_stages], width, 1, by_feature);

    fm_attribution *attributions = FM_NEW(ctx, fm_attribution, n_scores);
    for (int32_t score = 0; score < n_scores; score++) {
        fm_attribution attribution = list_estimator_terms(ctx, estimator, rows[model->n_stages],
                                                          score, by_feature + score * (width + 1));
        for (size_t i = model->n_stages; i-- > 0;) {
            fm_check_interrupts(ctx);
            attribution =
                attribute_to_inputs(&model->stages[i], rows[i], rows[i + 1], score, &attribution);
        }
        attributions[score] = attribution;
    }
    return attributions;
}

/* Within its column, a term must also identify the array element or the JSON path. */
static const char *qualify_term(fm_context *ctx, const fm_feature *feature, const char *term)
{
    if (!feature->element && !feature->path_length)
        return term;
    if (!term)
        return feature->name;
    return strstr(term, feature->name) ? term : fm_format(ctx, "%s=%s", feature->name, term);
}

static int32_t *map_features_to_columns(fm_context *ctx, const fm_schema *schema)
{
    int32_t *first_features = FM_NEW(ctx, int32_t, schema->n_features);
    for (int32_t first = 0, f = 0; first < schema->n_features; first = f)
        for (int32_t end = first + fm_schema_get_column_width(schema, first); f < end; f++)
            first_features[f] = first;
    return first_features;
}

fm_attribution fm_rank_terms(fm_context *ctx, const fm_schema *schema,
                             const fm_attribution *attribution)
{
    const int32_t *first_features = map_features_to_columns(ctx, schema);
    fm_contribution *terms = FM_NEW(ctx, fm_contribution, attribution->count);
    double *sums = FM_ZEROS(ctx, double, attribution->count);
    fm_levels keys = {0};
    fm_text key = fm_text_new(ctx);
    for (size_t i = 0; i < attribution->count; i++) {
        const fm_contribution item = attribution->items[i];
        if (item.value == 0)
            continue;
        fm_check_interrupts_at_row(ctx, i);
        const char *term = qualify_term(ctx, &schema->features[item.feature], item.term);
        key.length = 0;
        fm_text_append_bytes(&key, (const char *)&first_features[item.feature], sizeof(int32_t));
        if (term)
            fm_text_append_bytes(&key, term, strlen(term) + 1);
        int32_t code = fm_levels_find(&keys, key.chars, key.length);
        if (code < 0)
            code = fm_levels_add(ctx, &keys, key.chars, key.length, 0);
        terms[code] = (fm_contribution){first_features[item.feature], term};
        sums[code] += item.value;
    }
    const uint32_t *ranking = fm_rank_contributions(ctx, sums, (size_t)keys.count);
    fm_attribution ranked = {ctx, .baseline = attribution->baseline};
    for (int32_t i = 0; i < keys.count && sums[ranking[i]] != 0; i++) {
        terms[ranking[i]].value = sums[ranking[i]];
        fm_add_contribution(&ranked, terms[ranking[i]]);
    }
    return ranked;
}
