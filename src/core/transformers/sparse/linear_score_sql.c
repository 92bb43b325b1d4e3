/*
 * Writes the outputs of a linear_score stage as SQL definitions. Trees compare them with
 * thresholds, so the SQL repeats the float32 operations of scoring in their order. A NULL term adds
 * nothing.
 */
#include <float.h>
#include <math.h>

#include "core/model/sql_arithmetic.h"
#include "core/model/sql_inputs.h"
#include "core/transformers/sparse/linear_score.h"

/* A number's term is omitted if its value or step is smaller, since their product may underflow. */
#define MIN_FACTOR 1e-22

/* The clipped real value of a number's term. The first clamp only prevents overflow. */
static const char *define_term_value(fm_sql_query *query, const fm_ridge_design *design, int32_t f)
{
    fm_text *out = &query->text;
    const double center = design->centers[f], scale = design->scales[f];
    const double radius = 2 * design->max_value / fabs(scale) + fabs(center) * DBL_EPSILON;
    fm_sql_operand operand = fm_sql_read_feature(out, &design->schema->features[f]);
    fm_sql_replace_null(&operand, center);
    fm_sql_clamp(&operand, center - radius, center + radius);
    fm_sql_subtract(&operand, center);
    const char *centered = fm_sql_finish_definition(query);

    fm_text_printf(out, "CASE WHEN pg_catalog.abs(%s) > %s THEN ", centered,
                   fm_sql_format_number(query->ctx, MIN_FACTOR / fabs(scale)));
    operand = fm_sql_begin_operand(out);
    fm_text_printf(out, "%s * %s", centered, fm_sql_format_number(query->ctx, scale));
    fm_sql_clamp(&operand, -design->max_value, design->max_value);
    return FM_SQL_DEFINE(query, "::real END");
}

/* Appends a real[] of what each term of feature `f` adds to score `k` if its value is `value`. */
static void append_addends(fm_text *out, const fm_linear_score *model, int32_t f, size_t k,
                           float value)
{
    const int32_t *rows = model->term_rows + model->design.first_term[f];
    const size_t count = (size_t)(model->design.first_term[f + 1] - model->design.first_term[f]);
    double *addends = FM_ZEROS(out->ctx, double, count);
    for (size_t t = 0; t < count; t++)
        if (rows[t] != FM_NO_COEFFICIENTS)
            addends[t] = (float)(value * model->steps[rows[t]] *
                                 (float)model->coefficients[(size_t)rows[t] * model->n_scores + k]);
    fm_sql_append_array(out, "real", addends, count);
    fm_free(out->ctx, addends);
}

/* Continues an open ARRAY[ constructor with the addends of feature `f`. */
static void append_feature(fm_text *out, const fm_linear_score *model, int32_t f, size_t k,
                           const char *term_value)
{
    const fm_ridge_design *design = &model->design;
    const fm_feature *feature = &design->schema->features[f];
    if (feature->role == FM_SPARSE) {
        fm_text_append(out, "]\n OPERATOR(pg_catalog.||) ARRAY(SELECT ");
        append_addends(out, model, f, k,
                       (float)fmax(fmin(design->scales[f], design->max_value), -design->max_value));
        fm_text_printf(out,
                       "[element + 1] FROM pg_catalog.unnest(%s) AS element)"
                       " OPERATOR(pg_catalog.||) ARRAY[NULL::real",
                       feature->column);
    } else if (feature->role == FM_CATEGORY) {
        fm_text_append(out, ",\n");
        append_addends(out, model, f, k, 1);
        fm_text_printf(out, "[COALESCE(%s, %d) + 1]", feature->column, feature->n_levels);
    } else {
        const int32_t row = model->term_rows[design->first_term[f]];
        if (row != FM_NO_COEFFICIENTS && fabsf(model->steps[row]) >= MIN_FACTOR)
            fm_text_printf(out, ",\n%s * '%.9g'::real * '%d'::real", term_value,
                           (double)model->steps[row],
                           model->coefficients[(size_t)row * model->n_scores + k]);
    }
    fm_sql_check_size(out);
}

void fm_define_linear_score_sql_outputs(fm_sql_query *query, const fm_stage *stage,
                                        const char **names)
{
    const fm_linear_score *model = stage->body;
    const fm_schema *input = stage->input;
    fm_text *out = &query->text;
    const char **term_values = FM_ZEROS(query->ctx, const char *, input->n_features);
    for (int32_t f = 0; f < input->n_features; f++)
        if (model->design.scales[f] != 0 && input->features[f].role != FM_SPARSE &&
            input->features[f].role != FM_CATEGORY)
            term_values[f] = define_term_value(query, &model->design, f);

    for (size_t k = 0; k < model->n_scores; k++) {
        fm_sql_operand score = fm_sql_begin_operand(out);
        score.min_magnitude = FLT_TRUE_MIN;
        fm_text_printf(out,
                       "(SELECT pg_catalog.sum(addend) FROM pg_catalog.unnest(ARRAY['%.9g'::real",
                       (double)model->intercepts[k]);
        for (int32_t f = 0; f < input->n_features; f++)
            if (model->design.scales[f] != 0)
                append_feature(out, model, f, k, term_values[f]);
        fm_text_append(out, "]) AS addend)::float");
        const double limit = 1e300 / fabs(model->score_scale);
        if (limit < FLT_MAX)
            fm_sql_clamp(&score, -limit, limit);
        fm_sql_multiply(&score, model->score_scale);
        names[(size_t)fm_get_first_score_output(stage) + k] = fm_sql_finish_definition(query);
    }
}

void fm_add_initial_sql_scores(fm_sql_query *query, const fm_stage *stage, const char **scores)
{
    const fm_feature *outputs = stage->output.schema.features + fm_get_first_score_output(stage);
    for (int32_t k = 0; k < fm_get_score_count(stage->input); k++)
        scores[k] = FM_SQL_DEFINE(query, "%s + %s", scores[k], outputs[k].column);
}
