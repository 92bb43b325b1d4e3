/* Presents a PCA stage as a model whose responses are the components. */
#include "core/algorithms/pca/model.h"

#include <math.h>

#include "core/model/effects.h"

static void load_pca_model(fm_context *ctx, fm_model *model)
{
    fm_stage *stage = FM_NEW(ctx, fm_stage, 1);
    fm_stage_load(ctx, stage, &fm_pca_transformer, &model->fields, &model->schema);
    model->body = stage;
    model->n_responses = stage->output.schema.n_features;
    model->row_cost = stage->row_cost;
}

static void score_pca_model(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                            size_t n_rows, fm_output output, double *out)
{
    if (output == FM_DECISION)
        fm_fail(ctx, FM_UNSUPPORTED, "Use ml_transform().",
                "a pca model does not make predictions");
    fm_pca_transformer.apply(ctx, model->body, x, stride, n_rows, out);
}

static void summarize_pca_model(const fm_model *model, fm_text *out)
{
    fm_pca_transformer.summarize(model->body, out);
}

static void write_component_sql(const fm_model *model, fm_output output, int32_t index,
                                fm_text *out)
{
    (void)output;
    const fm_stage *stage = model->body;
    const fm_pca *pca = stage->body;
    FM_ASSERT(index >= 0 && (size_t)index < pca->n_components);
    const double factor = pca->factors[index];
    fm_effect *effects = FM_ZEROS(out->ctx, fm_effect, pca->n_terms);
    for (size_t t = 0; t < pca->n_terms; t++)
        effects[t].slope = factor * pca->components[(size_t)index * pca->n_terms + t];
    fm_effects_write_sql(pca->design, -factor * pca->offsets[index], effects, 1, INFINITY, NULL,
                         out);
    fm_free(out->ctx, effects);
}

const fm_model_kind fm_pca_kind = {.name = "pca",
                                   .is_unsupervised = true,
                                   .load = load_pca_model,
                                   .score = score_pca_model,
                                   .summarize = summarize_pca_model,
                                   .write_sql = write_component_sql};

const fm_stage *fm_get_pca_stage(fm_context *ctx, const fm_model *model, const char *function)
{
    for (size_t i = 0; i < model->n_stages; i++)
        if (model->stages[i].transformer == &fm_pca_transformer)
            return &model->stages[i];
    return fm_model_require_estimator(
               ctx, model, &fm_pca_kind, function,
               "It needs a model from ml_train_pca(), or one with the \"pca\" option.")
        ->body;
}

void fm_compute_components(fm_context *ctx, const fm_model *model, const fm_stage *pca_stage,
                           const double *x, double *out)
{
    for (size_t i = 0; i < model->n_stages && &model->stages[i] != pca_stage; i++) {
        const fm_stage *stage = &model->stages[i];
        double *row = fm_allocate_rows(ctx, 1, (size_t)stage->output.schema.n_features);
        fm_stage_apply(ctx, stage, x, (size_t)stage->input->n_features, 1, row);
        x = row;
    }
    fm_stage_apply(ctx, pca_stage, x, (size_t)pca_stage->input->n_features, 1, out);
}
