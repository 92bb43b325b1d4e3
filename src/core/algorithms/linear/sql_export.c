/* Writes a linear model as an SQL expression. */
#include <math.h>

#include "core/algorithms/linear/model.h"
#include "core/model/sql_arithmetic.h"
#include "core/model/sql_columns.h"

typedef struct score_expression {
    const fm_model *model;
    size_t score;
    int32_t *inputs; /* those with a nonzero weight */
    double *scores;  /* scratch space for n_scores values */
} score_expression;

static double get_weight(const score_expression *expression, int32_t term)
{
    const fm_linear *linear = expression->model->body;
    return linear->weights[(size_t)(1 + term) * linear->n_scores + expression->score];
}

/* The contribution of `input` if all features that derive from it have the encoded value `x`. */
static double compute_contribution(const score_expression *expression, int32_t input, double x)
{
    expression->scores[expression->score] = 0;
    const fm_linear *linear = expression->model->body;
    const int32_t end = fm_linear_get_first_feature(linear, input + 1);
    for (int32_t feature = fm_linear_get_first_feature(linear, input); feature < end; feature++)
        fm_linear_add_contribution(linear, feature, x, expression->scores);
    return expression->scores[expression->score];
}

/* Appends the part of the score that comes from the stage's outputs for feature `input`. */
static void add_stage_terms(fm_text *out, const score_expression *expression, int32_t input)
{
    const fm_linear *linear = expression->model->body;
    const fm_design *design = linear->design;
    const int32_t first = fm_linear_get_first_feature(linear, input);
    const int32_t count = fm_linear_get_first_feature(linear, input + 1) - first;
    double *slopes = FM_NEW_2D(out->ctx, double, 2, count), *centers = slopes + count;
    for (int32_t j = 0; j < count; j++) {
        const int32_t term = design->first_term[first + j];
        slopes[j] = get_weight(expression, term) / design->scale[term];
        centers[j] = design->center[term];
    }
    linear->stage->transformer->write_sql(linear->stage, input, slopes, centers, out);
    fm_free(out->ctx, slopes);
}

static void add_sparse_terms(fm_text *out, const score_expression *expression, int32_t feature)
{
    const fm_model *model = expression->model;
    const int32_t n_elements = model->schema.features[feature].n_levels;
    double *weights = FM_NEW(out->ctx, double, n_elements);
    for (int32_t element = 0; element < n_elements; element++)
        weights[element] = model->kind->explain_entry(model, feature, (fm_sparse_entry){element, 1},
                                                      (int32_t)expression->score);
    fm_sql_append_element_sum(out, &model->schema.features[feature], weights);
    fm_free(out->ctx, weights);
}

static void add_operand(fm_text *out, const void *arg, size_t index)
{
    const score_expression *expression = arg;
    const fm_linear *linear = expression->model->body;
    if (index == 0) {
        fm_sql_append_number(out, get_weight(expression, -1));
        return;
    }
    int32_t input = expression->inputs[index - 1];
    const fm_feature *feature =
        &expression->model->schema.features[fm_linear_get_first_feature(linear, input)];
    int32_t term = linear->design->first_term[fm_linear_get_first_feature(linear, input)];
    if (feature->role == FM_SPARSE) {
        add_sparse_terms(out, expression, fm_linear_get_first_feature(linear, input));
        return;
    }
    if (feature->role == FM_CATEGORY) {
        double *by_level = FM_NEW(out->ctx, double, feature->n_levels);
        for (int32_t level = 0; level < feature->n_levels; level++)
            by_level[level] = get_weight(expression, term + level);
        fm_sql_append_level_lookup(out, feature, by_level,
                                   compute_contribution(expression, input, NAN),
                                   compute_contribution(expression, input, FM_UNSEEN));
        fm_free(out->ctx, by_level);
        return;
    }
    fm_text_append(out, "COALESCE(");
    if (fm_linear_is_expanded(linear, input)) {
        add_stage_terms(out, expression, input);
    } else {
        fm_sql_operand value = fm_sql_read_feature(out, feature);
        fm_sql_standardize(&value, linear->design->center[term], linear->design->scale[term],
                           get_weight(expression, term), INFINITY);
    }
    fm_text_append(out, ", ");
    fm_sql_append_number(out, compute_contribution(expression, input, NAN));
    fm_text_append(out, ")");
}

static void add_score(const fm_model *model, int32_t index, fm_text *out)
{
    const fm_linear *linear = model->body;
    FM_ASSERT(index >= 0 && (size_t)index < linear->n_scores);
    const int32_t *first_term = linear->design->first_term;
    score_expression expression = {model, (size_t)index,
                                   FM_NEW(out->ctx, int32_t, fm_linear_count_inputs(linear)),
                                   FM_ZEROS(out->ctx, double, linear->n_scores)};
    size_t count = 0;
    for (int32_t input = 0; input < fm_linear_count_inputs(linear); input++) {
        const int32_t first = fm_linear_get_first_feature(linear, input);
        bool has_weight = model->schema.features[first].role == FM_SPARSE;
        int32_t end = first_term[fm_linear_get_first_feature(linear, input + 1)];
        for (int32_t t = first_term[first]; t < end; t++)
            has_weight |= get_weight(&expression, t) != 0;
        if (has_weight)
            expression.inputs[count++] = input;
    }
    fm_sql_append_sum(out, 1 + count, add_operand, &expression);
    fm_free(out->ctx, expression.inputs);
    fm_free(out->ctx, expression.scores);
}

void fm_linear_write_sql(const fm_model *model, fm_output output, int32_t index, fm_text *out)
{
    const fm_linear *linear = model->body;
    if (output == FM_RESPONSE && linear->link == FM_LINK_LOGIT) {
        fm_sql_append_probability(out, model, index, linear->calibration_slope, add_score);
        return;
    }
    fm_sql_operand score = fm_sql_begin_operand(out);
    add_score(model, index, out);
    if (output == FM_RESPONSE && linear->link != FM_LINK_IDENTITY)
        fm_sql_exponentiate(&score);
}
