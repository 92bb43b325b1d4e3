/* Assembles the SQL expression of a model from those of its inputs, stages and estimator. */
#include "core/interchange/export.h"

#include "core/model/sql_arithmetic.h"
#include "core/model/sql_inputs.h"
#include "core/registry/models.h"

/* The class with the highest score has the highest probability. Ties go to the first class. */
static void add_predicted_label(const fm_model *model, fm_text *out)
{
    fm_text_append(out, "(SELECT label FROM (VALUES");
    for (int32_t k = 0; k < model->schema.n_classes; k++) {
        fm_text_printf(out, "%s\n(%d, ", k == 0 ? "" : ",", k + 1);
        fm_sql_append_string(out, model->schema.classes[k]);
        fm_text_append(out, ", ");
        model->kind->write_sql(model, FM_DECISION, k, out);
        fm_text_append(out, ")");
    }
    fm_text_append(out, "\n) AS classes (place, label, score) ORDER BY score DESC, place LIMIT 1)");
}

static void add_components(const fm_model *model, fm_text *out)
{
    for (int32_t k = 0; k < model->n_responses; k++) {
        fm_text_append(out, k == 0 ? "ARRAY[" : ",\n");
        model->kind->write_sql(model, FM_RESPONSE, k, out);
    }
    fm_text_append(out, "]");
}

/* Whether the estimator's SQL includes that of the stage at `index`. It can inline only the last.
 */
static bool is_stage_inlined(const fm_model *model, size_t index)
{
    const fm_stage *stage = &model->stages[index];

    return index + 1 == model->n_stages && model->estimator->kind->inlines_stage_sql &&
           stage->transformer->write_sql && !fm_stage_mixes_features(stage);
}

static void check_model_has_sql(fm_context *ctx, const fm_model *model)
{
    const char *option = NULL;

    for (size_t i = model->n_stages; i-- > 0;) {
        const fm_transformer *transformer = model->stages[i].transformer;

        if (!transformer->define_sql_outputs && !transformer->adjust_sql_scores &&
            !is_stage_inlined(model, i))
            option = transformer->name;
    }
    if (option || !model->estimator->kind->write_sql)
        fm_fail(ctx, FM_UNSUPPORTED,
                "Linear, logistic, linear SVM, Bayes, PCA, tree, forest and boosting models can be "
                "exported as SQL, unless they have the pca option.",
                "the format sql does not apply to a %s model%s", model->estimator->algorithm,
                option ? fm_format(ctx, " with the %s option", option) : "");
}

static void bind_stage_outputs(fm_sql_query *query, const fm_stage *stage)
{
    const fm_stage_outputs *output = &stage->output;
    const char **names = FM_ZEROS(query->ctx, const char *, output->schema.n_features);

    if (stage->transformer->define_sql_outputs)
        stage->transformer->define_sql_outputs(query, stage, names);
    for (int32_t f = 0; f < output->schema.n_features; f++)
        if (names[f])
            fm_sql_bind_feature(&output->schema.features[f], names[f]);
    for (int32_t f = 0; f < stage->input->n_features; f++)
        if (output->is_passthrough[f])
            output->schema.features[output->first_output[f]] = stage->input->features[f];
}

static void append_score_name(const fm_model *model, int32_t index, fm_text *out)
{
    fm_text_append(out, ((const char *const *)model->body)[index]);
}

static void write_adjusted_output(const fm_model *model, fm_output output, int32_t index,
                                  fm_text *out)
{
    fm_sql_append_output(out, model, model->link, output, index, append_score_name);
}

/* Returns a model whose write_sql gives the outputs of `model`, after its stages adjust them. */
static fm_model define_adjusted_scores(fm_sql_query *query, const fm_model *model)
{
    static const fm_model_kind adjusted_kind = {.write_sql = write_adjusted_output};
    const int32_t n_scores = fm_get_score_count(&model->schema);
    const char **scores = NULL;

    for (size_t i = model->n_stages; i-- > 0;) {
        if (!model->stages[i].adjusts_scores)
            continue;
        if (!scores) {
            scores = FM_NEW(query->ctx, const char *, n_scores);
            for (int32_t k = 0; k < n_scores; k++) {
                model->estimator->kind->write_sql(model->estimator, FM_DECISION, k, &query->text);
                scores[k] = fm_sql_finish_definition(query);
            }
        }
        model->stages[i].transformer->adjust_sql_scores(query, &model->stages[i], scores);
    }

    fm_model adjusted = *model->estimator;
    if (scores) {
        adjusted.kind = &adjusted_kind;
        adjusted.body = (const void *)scores;
    }
    return adjusted;
}

static void add_result(const fm_model *model, const fm_json *label, fm_text *out)
{
    fm_context *ctx = out->ctx;
    const fm_schema *schema = &model->schema;

    if (label)
        model->kind->write_sql(model, FM_RESPONSE,
                               fm_schema_find_class(ctx, schema, fm_json_format_label(ctx, label)),
                               out);
    else if (schema->n_classes > 2)
        add_predicted_label(model, out);
    else if (schema->task == FM_TRANSFORMATION)
        add_components(model, out);
    else
        model->kind->write_sql(model, FM_RESPONSE, model->n_responses - 1, out);
}

void fm_model_to_sql(const fm_model *model, const fm_options *options, fm_text *out)
{
    fm_context *ctx = out->ctx;

    /* Binding modifies the features, and the caller's model may be shared. */
    model = fm_model_load(ctx, model->bytes);
    fm_schema schema = model->schema;
    fm_sql_query query = fm_sql_query_new(ctx, &schema);
    const char *unseen_check =
        fm_sql_define_inputs(&query, &schema, model->n_stages > 0 && !is_stage_inlined(model, 0));

    check_model_has_sql(ctx, model);
    if (schema.n_classes == 0)
        fm_option_forbid(ctx, options, "class", "to a model without classes");
    for (size_t i = 0; i < model->n_stages; i++)
        bind_stage_outputs(&query, &model->stages[i]);

    const fm_model adjusted = define_adjusted_scores(&query, model);
    fm_text result = fm_text_new(ctx);
    if (unseen_check)
        fm_text_printf(&result, "CASE WHEN %s IS NULL THEN ", unseen_check);
    add_result(&adjusted, fm_option_get_value(options, "class"), &result);
    fm_text_append(&result, unseen_check ? " END" : "");
    fm_sql_append_query(out, &query, result.chars);
}
