/* Operations on a model of any kind: writing its header, scoring, and traversing its stages. */
#include "core/model/model.h"

#include "core/model/row_tasks.h"

fm_writer *fm_model_begin(fm_context *ctx, const fm_model_header *header)
{
    fm_writer *out = fm_writer_new(ctx, FM_MODEL);
    fm_put_text(out, "algorithm", header->algorithm);
    if (header->schema)
        fm_schema_write(out, header->schema);
    fm_put_text(out, "options", header->options);
    fm_put_integer(out, "info.rows", header->n_rows);
    fm_put_integer(out, "info.rows_skipped", header->n_skipped_rows);
    return out;
}

fm_bytes fm_model_finish(fm_writer *out, const fm_model_kind *kind, bool converged)
{
    fm_put_bool(out, "info.converged", converged);
    fm_put_text(out, "kind", kind->name);
    return fm_writer_finish(out);
}

typedef struct scoring_job {
    const fm_model *model;
    const double *x;
    size_t stride;
    fm_output output;
    double *out;
} scoring_job;

static void score_range(fm_context *ctx, const void *arg, size_t first, size_t n_rows)
{
    const scoring_job *job = arg;
    const fm_model *model = job->model;
    model->kind->score(ctx, model, job->x + first * job->stride, job->stride, n_rows, job->output,
                       job->out + first * fm_get_output_width(model, job->output));
}

void fm_model_score(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                    size_t n_rows, fm_output output, double *out)
{
    FM_ASSERT(n_rows <= 1 || stride >= (size_t)model->schema.n_features);
    fm_run_row_tasks(ctx, n_rows, model->row_cost, score_range,
                     &(scoring_job){model, x, stride, output, out});
}

typedef struct dataset_scoring_job {
    const fm_model *model;
    const fm_recoder *recoder;
    double *out;
} dataset_scoring_job;

static void score_block(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    (void)part;
    const dataset_scoring_job *job = arg;
    size_t stride = job->model->schema.n_features;
    double *x = fm_allocate_rows(ctx, block->n_rows, stride);
    fm_recode_rows(job->recoder, block, x);
    fm_model_score(ctx, job->model, x, stride, block->n_rows, FM_RESPONSE,
                   job->out + block->first * job->model->n_responses);
}

double *fm_model_score_dataset(fm_context *ctx, const fm_model *model, const fm_dataset *data)
{
    double *out = FM_NEW_2D(ctx, double, data->n_rows, model->n_responses);
    fm_mark mark = fm_get_mark(ctx);
    dataset_scoring_job job = {model, fm_recoder_new(ctx, &data->schema, &model->schema), out};
    if (data->n_blocks >= 2 * (size_t)ctx->n_threads) {
        fm_dataset_scan(ctx, data, FM_MAX_PARTS, score_block, &job);
    } else {
        /* There are too few blocks for the threads, so parallelize within each block. */
        for (size_t index = 0; index < data->n_blocks; index++) {
            fm_block block = fm_dataset_get_block(ctx, data, index);
            score_block(ctx, &job, &block, 0);
        }
    }
    fm_release_to_mark(ctx, mark);
    return out;
}

int32_t fm_find_most_probable_class(const fm_schema *schema, const double *probabilities)
{
    int32_t best = fm_get_displayed_class(schema, 0);
    for (int32_t position = 1; position < schema->n_classes; position++)
        if (probabilities[fm_get_displayed_class(schema, position)] > probabilities[best])
            best = fm_get_displayed_class(schema, position);
    return best;
}

const fm_model *fm_model_require_estimator(fm_context *ctx, const fm_model *model,
                                           const fm_model_kind *kind, const char *function,
                                           const char *hint)
{
    if (model->estimator->kind != kind)
        fm_fail(ctx, FM_UNSUPPORTED, hint, "%s does not apply to a %s model", function,
                model->algorithm);
    return model->estimator;
}

const fm_field *fm_model_find_field(const fm_model *model, const char *name)
{
    const fm_field *field = fm_find_field(&model->estimator->fields, name);
    for (size_t i = 0; !field && i < model->n_stages; i++)
        field = fm_find_field(&model->stages[i].fields, name);
    return field;
}

const double *const *fm_model_trace_row(fm_context *ctx, const fm_model *model, const double *x)
{
    const double **rows = FM_NEW(ctx, const double *, model->n_stages + 1);
    rows[0] = x;
    for (size_t i = 0; i < model->n_stages; i++) {
        const fm_stage *stage = &model->stages[i];
        double *out = fm_allocate_rows(ctx, 1, (size_t)stage->output.schema.n_features);
        fm_stage_apply(ctx, stage, rows[i], (size_t)stage->input->n_features, 1, out);
        rows[i + 1] = out;
    }
    return rows;
}

const double *fm_model_transform_row(fm_context *ctx, const fm_model *model, const double *x)
{
    return model->n_stages ? fm_model_trace_row(ctx, model, x)[model->n_stages] : x;
}

const fm_stage *fm_model_find_opaque_stage(const fm_model *model)
{
    for (const fm_stage *stage = model->stages; stage < model->stages + model->n_stages; stage++)
        if (!stage->transformer->attribute &&
            (fm_stage_mixes_features(stage) || stage->adjusts_scores))
            return stage;
    return NULL;
}
