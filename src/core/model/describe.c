/* The description, summary, importance and loss history of a model of any kind. */
#include <math.h>
#include <string.h>

#include "core/base/sort.h"
#include "core/model/model.h"

static const char *const task_names[] = {"regression", "classification", "transformation"};

/* Sets a key for each field whose name starts with `prefix`. */
static void add_fields(fm_context *ctx, const fm_reader *in, const char *prefix, fm_json *object)
{
    size_t length = strlen(prefix);
    for (size_t i = 0; i < in->n_fields; i++) {
        const fm_field *field = &in->fields[i];
        if (strncmp(field->name, prefix, length) != 0)
            continue;
        /* This field is reported as an array even if it has one element. */
        bool unwrap = strcmp(field->name, "info.explained_variance_ratio") != 0;
        fm_json_set(ctx, object, field->name + length, fm_field_to_json(ctx, field, unwrap));
    }
}

static const char **list_displayed_classes(fm_context *ctx, const fm_schema *schema)
{
    const char **classes = FM_NEW(ctx, const char *, schema->n_classes);
    for (int32_t position = 0; position < schema->n_classes; position++)
        classes[position] = schema->classes[fm_get_displayed_class(schema, position)];
    return classes;
}

fm_json fm_model_list_classes(fm_context *ctx, const fm_model *model)
{
    return fm_json_make_text_array(ctx, list_displayed_classes(ctx, &model->schema),
                                   model->schema.n_classes);
}

fm_json fm_model_describe(fm_context *ctx, const fm_model *model, fm_json_parser *parse)
{
    const fm_schema *schema = &model->schema;
    fm_json description = FM_OBJECT, features = FM_ARRAY;
    fm_json options = parse(ctx, fm_get_text(&model->fields, "options"));
    fm_check_field(&model->fields, options.type == FM_JSON_OBJECT, "options");
    for (size_t i = 0; i < model->n_stages; i++)
        add_fields(ctx, &model->stages[i].fields, "info.", &description);
    add_fields(ctx, &model->fields, "info.", &description);
    add_fields(ctx, &model->fields, "option.", &options);
    if (model->estimator != model) {
        add_fields(ctx, &model->estimator->fields, "info.", &description);
        add_fields(ctx, &model->estimator->fields, "option.", &options);
    }
    for (int32_t f = 0; f < schema->n_features; f++)
        fm_json_push(ctx, &features, fm_json_make_text(schema->features[f].name));
    fm_json_set(ctx, &description, "algorithm", fm_json_make_text(model->algorithm));
    fm_json_set(ctx, &description, "task", fm_json_make_text(task_names[schema->task]));
    fm_json_set(ctx, &description, "target",
                fm_json_make_text(schema->task == FM_TRANSFORMATION ? NULL : schema->target));
    fm_json_set(ctx, &description, "features", features);
    fm_json_set(ctx, &description, "classes",
                schema->n_classes ? fm_model_list_classes(ctx, model) : FM_NULL);
    fm_json_set(ctx, &description, "positive",
                fm_json_make_text(schema->n_classes == 2 ? schema->classes[1] : NULL));
    fm_json_set(ctx, &description, "options", options);
    return description;
}

const char *fm_model_summarize(fm_context *ctx, const fm_model *model)
{
    const fm_schema *schema = &model->schema;
    const fm_reader *in = &model->fields;
    long long rows = fm_get_integer(in, "info.rows", 0, INT64_MAX);
    long long n_skipped = fm_get_integer(in, "info.rows_skipped", 0, INT64_MAX);

    fm_text out = fm_text_new(ctx);
    fm_text_printf(&out, "%s model", model->algorithm);
    if (schema->task != FM_TRANSFORMATION)
        fm_text_printf(&out, " of %s", schema->target);
    if (schema->n_classes == 2)
        fm_text_printf(&out, " (%s against %s)", schema->classes[1], schema->classes[0]);
    else if (schema->n_classes)
        fm_text_printf(&out, " (%d classes)", schema->n_classes);
    fm_text_printf(&out, ": %d feature%s", schema->n_features, schema->n_features > 1 ? "s" : "");
    if (rows)
        fm_text_printf(&out, ", %lld row%s", rows, rows > 1 ? "s" : "");
    if (n_skipped)
        fm_text_printf(&out, ", %lld skipped", n_skipped);
    if (!fm_get_bool(in, "info.converged"))
        fm_text_append(&out, "\nThe fit did not converge.");
    fm_text_append(&out, "\n\n");
    if (model->kind->summarize)
        model->kind->summarize(model, &out);
    while (out.length && out.chars[out.length - 1] == '\n')
        out.chars[--out.length] = '\0';
    return out.chars;
}

static const double *compute_input_importance(fm_context *ctx, const fm_stage *stage,
                                              const double *of_outputs)
{
    const int32_t *first_output = stage->output.first_output;
    double *of_inputs = FM_ZEROS(ctx, double, stage->input->n_features);
    for (int32_t f = 0; f < stage->input->n_features; f++)
        for (int32_t output = first_output[f]; output < first_output[f + 1]; output++)
            of_inputs[f] += of_outputs[output];
    if (stage->transformer->distribute_importance)
        stage->transformer->distribute_importance(stage, of_outputs, of_inputs);
    return of_inputs;
}

static const double *compute_feature_importance(fm_context *ctx, const fm_model *model)
{
    const fm_model *estimator = model->estimator;
    const fm_stage *opaque_stage = fm_model_find_opaque_stage(model);
    if (opaque_stage || !estimator->kind->compute_importance)
        fm_fail(ctx, FM_UNSUPPORTED, "ml_permutation_importance() works for every model.",
                "a %s model%s has no built-in feature importance", model->algorithm,
                opaque_stage
                    ? fm_format(ctx, " with the %s option", opaque_stage->transformer->name)
                    : "");
    double *of_estimator = FM_ZEROS(ctx, double, estimator->schema.n_features);
    estimator->kind->compute_importance(ctx, estimator, of_estimator);
    const double *importance = of_estimator;
    for (size_t i = model->n_stages; i-- > 0;)
        importance = compute_input_importance(ctx, &model->stages[i], importance);
    return importance;
}

fm_json fm_model_compute_importance(fm_context *ctx, const fm_model *model)
{
    const fm_schema *schema = &model->schema;
    const double *feature_importances = compute_feature_importance(ctx, model);
    const char **columns = FM_NEW(ctx, const char *, schema->n_features);
    double *negated_importances = FM_ZEROS(ctx, double, schema->n_features);
    double total = 0;
    size_t n_columns = 0;
    for (int32_t f = 0; f < schema->n_features; n_columns++) {
        columns[n_columns] = schema->features[f].column;
        for (int32_t end = f + fm_schema_get_column_width(schema, f); f < end; f++) {
            negated_importances[n_columns] -= feature_importances[f];
            total += feature_importances[f];
        }
    }
    const uint32_t *order = fm_argsort(ctx, negated_importances, n_columns);
    fm_json rows = FM_ARRAY;
    for (size_t i = 0; i < n_columns; i++)
        FM_ADD_ROW(
            ctx, &rows, fm_json_make_text(columns[order[i]]),
            fm_json_make_number(total > 0 ? fabs(negated_importances[order[i]]) / total : 0));
    return rows;
}

fm_json fm_model_list_history(fm_context *ctx, const fm_model *model)
{
    const fm_field *history = fm_model_find_field(model, "history");
    fm_json rows = FM_ARRAY;
    for (size_t i = 0; history && history->type == FM_F64 && i < history->count; i++) {
        fm_check_interrupts(ctx);
        FM_ADD_ROW(ctx, &rows, fm_json_make_number((double)i + 1),
                   fm_json_make_number(((const double *)history->data)[i]));
    }
    return rows;
}
