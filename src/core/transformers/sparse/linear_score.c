/* Loading, applying and describing a linear_score stage. */
#include "core/transformers/sparse/linear_score.h"

#include <math.h>

#include "core/base/text.h"
#include "core/transformers/sparse/linear_score_kernels.h"

#define TYPICAL_SPARSE_ENTRIES 50 /* for the row cost */

static fm_ridge_design read_design(const fm_reader *in, const fm_schema *schema)
{
    const size_t n_inputs = (size_t)schema->n_features;
    const fm_ridge_design design = {
        .schema = schema,
        .centers = fm_get_finite_array(in, "centers", n_inputs),
        .scales = fm_get_finite_array(in, "scales", n_inputs),
        .first_term = fm_get_indexes(in, "first_term", n_inputs + 1, 0, FM_MAX_RIDGE_TERMS),
        .max_value = FM_RIDGE_CLIPPING_LIMIT};
    for (size_t f = 0; f < n_inputs; f++) {
        const int32_t count = design.first_term[f + 1] - design.first_term[f];
        fm_check_field(in,
                       count == 0 ? design.scales[f] == 0
                                  : count == fm_count_ridge_terms(&schema->features[f]),
                       "first_term");
    }
    return design;
}

static const float *read_bounded_floats(const fm_reader *in, const char *name, size_t count)
{
    const float *values = fm_get_array(in, name, FM_F32, count);
    for (size_t i = 0; i < count; i++)
        fm_check_field(in, fabsf(values[i]) <= FM_MAX_LINEAR_SCORE_COEFFICIENT, name);
    return values;
}

static void read_coefficients(fm_context *ctx, const fm_reader *in, fm_linear_score *model)
{
    const int32_t n_terms = model->design.first_term[model->design.schema->n_features];
    fm_get_array_and_count(in, "terms", FM_I32, &model->n_stored_terms);
    fm_check_field(in, model->n_stored_terms <= (size_t)n_terms, "terms");
    const int32_t *terms = fm_get_indexes(in, "terms", model->n_stored_terms, 0, n_terms - 1);
    int32_t *term_rows = FM_NEW(ctx, int32_t, n_terms);
    for (int32_t term = 0; term < n_terms; term++) {
        term_rows[term] = FM_NO_COEFFICIENTS;
        fm_check_interrupts_at_row(ctx, (size_t)term);
    }
    for (size_t row = 0; row < model->n_stored_terms; row++)
        term_rows[terms[row]] = (int32_t)row;
    model->term_rows = term_rows;
    model->steps = read_bounded_floats(in, "steps", model->n_stored_terms);
    model->coefficients =
        fm_get_array(in, "quantized_coefficients", FM_U8, model->n_stored_terms * model->n_scores);
    model->intercepts = read_bounded_floats(in, "score_intercepts", model->n_scores);
}

static void load_linear_score(fm_context *ctx, fm_stage *stage)
{
    const fm_reader *in = &stage->fields;
    const size_t n_inputs = (size_t)stage->input->n_features;
    fm_linear_score *model = FM_NEW(ctx, fm_linear_score, 1);
    fm_check_field(in, stage->input->task != FM_TRANSFORMATION, "stages");
    *model = (fm_linear_score){.design = read_design(in, stage->input),
                               .n_scores = (size_t)fm_get_score_count(stage->input),
                               .score_scale = *fm_get_finite_array(in, "score_scale", 1),
                               .is_passthrough = fm_get_array(in, "passthrough", FM_BOOL, n_inputs),
                               .importance = fm_get_finite_array(in, "input_importance", n_inputs)};
    FM_ASSERT(model->n_scores <= FM_MAX_CLASSES);
    read_coefficients(ctx, in, model);
    for (size_t f = 0; f < n_inputs; f++) {
        fm_check_field(in, model->importance[f] >= 0 && model->importance[f] <= 1,
                       "input_importance");
        if (model->design.scales[f] != 0)
            stage->row_cost +=
                (3 + (double)model->n_scores / 4) *
                (stage->input->features[f].role == FM_SPARSE ? TYPICAL_SPARSE_ENTRIES : 1);
    }
    stage->adjusts_scores = fm_get_bool(in, "is_initial_score");
    stage->body = model;
}

static fm_stage_outputs build_output_schema(fm_context *ctx, const fm_stage *stage)
{
    const fm_linear_score *model = stage->body;
    fm_output_builder builder = fm_begin_outputs(ctx, stage);
    for (int32_t f = 0; f < stage->input->n_features; f++)
        if (model->is_passthrough[f])
            fm_add_passthrough_output(&builder, f);
    for (size_t k = 0; k < model->n_scores; k++) {
        const char *name = model->n_scores > 1
                               ? fm_format(ctx, "linear_score(%s)", stage->input->classes[k])
                               : "linear_score()";
        fm_add_derived_output(&builder, FM_MIXED,
                              (fm_feature){.name = name,
                                           .role = FM_NUMBER,
                                           .is_initial_score = stage->adjusts_scores});
    }
    return fm_finish_outputs(&builder);
}

static void score_rows(fm_context *ctx, const fm_stage *stage, const double *x, size_t stride,
                       size_t n_rows, double *out)
{
    const fm_linear_score *model = stage->body;
    fm_term_list terms = {.ctx = ctx};
    for (size_t row = 0; row < n_rows; row++, x += stride, out += stage->output.schema.n_features) {
        fm_stage_copy_passthrough(stage, x, out);
        fm_expand_ridge_terms(&model->design, x, &terms);
        FM_KERNELS(ctx, fm_linear_score)
            ->score_terms(model, &terms, out + fm_get_first_score_output(stage));
        fm_check_interrupts(ctx);
    }
    fm_free(ctx, terms.entries);
}

static void add_initial_scores(const fm_stage *stage, const double *input, const double *output,
                               double *scores)
{
    const fm_linear_score *model = stage->body;
    (void)input;
    for (size_t k = 0; k < model->n_scores; k++)
        scores[k] += output[(size_t)fm_get_first_score_output(stage) + k];
}

static void distribute_importance(const fm_stage *stage, const double *output_importance,
                                  double *input_importance)
{
    const fm_linear_score *model = stage->body;
    double total = 0;
    for (size_t k = 0; k < model->n_scores; k++)
        total += output_importance[(size_t)fm_get_first_score_output(stage) + k];
    for (int32_t f = 0; f < stage->input->n_features; f++)
        input_importance[f] += total * model->importance[f];
}

static fm_encoding_description describe_input(fm_context *ctx, const fm_stage *stage, int32_t input)
{
    const fm_linear_score *model = stage->body;
    (void)ctx;
    return (fm_encoding_description){FM_ENCODE_AUTO,
                                     model->design.scales[input] != 0 ? "linear score" : NULL};
}

static void summarize_linear_score(const fm_stage *stage, fm_text *out)
{
    const fm_linear_score *model = stage->body;
    fm_text_printf(out, "%s: a ridge model of %zu terms.\n",
                   stage->adjusts_scores ? "Initial score" : "Feature linear_score",
                   model->n_stored_terms);
}

const fm_transformer fm_linear_score_transformer = {
    .name = "linear_score",
    .is_needed = fm_needs_linear_score,
    .fit = fm_fit_linear_score,
    .load = load_linear_score,
    .build_output_schema = build_output_schema,
    .apply = score_rows,
    .cache_options = (const char *const[]){"seed", "loss", "monotone", "n_estimators",
                                           "early_stopping", "pca", "basis", NULL},
    .adjust_training_rows = fm_write_out_of_fold_scores,
    .adjust_scores = add_initial_scores,
    .attribute = fm_attribute_linear_score,
    .distribute_importance = distribute_importance,
    .describe_input = describe_input,
    .define_sql_outputs = fm_define_linear_score_sql_outputs,
    .adjust_sql_scores = fm_add_initial_sql_scores,
    .summarize = summarize_linear_score};
