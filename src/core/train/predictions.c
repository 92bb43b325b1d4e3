/* Re-encodes the selected rows of a dataset in batches, and scores them with several models. */
#include "core/train/predictions.h"

#include "core/base/threads.h"
#include "core/data/store.h"

#define BATCH_CELLS 262144
#define CHUNK_ROWS 512 /* per call of score_models */

/* Rows encoded for the models, and where their responses go. */
typedef struct scoring_batch {
    const fm_model *const *models;
    size_t n_models;
    double *x;
    size_t first, n_rows;
    double **responses; /* per model */
    fm_heap heap;       /* for the by-reference values of spilled blocks */
} scoring_batch;

static void score_chunk(fm_context *ctx, void *arg, size_t chunk)
{
    const scoring_batch *batch = arg;
    const fm_model *model = batch->models[0];
    size_t stride = (size_t)model->schema.n_features, chunk_start = chunk * CHUNK_ROWS;
    size_t count = FM_MIN(CHUNK_ROWS, batch->n_rows - chunk_start);
    const double *x = batch->x + chunk_start * stride;
    double **out = FM_NEW(ctx, double *, batch->n_models);

    for (size_t m = 0; m < batch->n_models; m++)
        out[m] = batch->responses[m] + (batch->first + chunk_start) * (size_t)model->n_responses;
    if (model->kind->score_models(ctx, batch->models, batch->n_models, x, stride, count, out))
        return;
    for (size_t m = 0; m < batch->n_models; m++)
        fm_model_score(ctx, batch->models[m], x, stride, count, FM_RESPONSE, out[m]);
}

static void score_batch(fm_context *ctx, scoring_batch *batch)
{
    const fm_model *model = batch->models[0];

    if (batch->n_models > 1)
        fm_parallel_for(ctx, (batch->n_rows + CHUNK_ROWS - 1) / CHUNK_ROWS, score_chunk, batch);
    else
        fm_model_score(ctx, model, batch->x, (size_t)model->schema.n_features, batch->n_rows,
                       FM_RESPONSE,
                       batch->responses[0] + batch->first * (size_t)model->n_responses);
    batch->first += batch->n_rows;
    batch->n_rows = 0;
    fm_release_to_mark(batch->heap.ctx, 0);
    batch->heap = (fm_heap){batch->heap.ctx};
}

fm_predictions *fm_predict_rows(fm_context *ctx, const fm_model *const *models, size_t n_models,
                                const fm_dataset *data, const bool *is_selected, size_t n_rows)
{
    const fm_schema *schema = &models[0]->schema;
    size_t width = (size_t)schema->n_features;
    size_t capacity = FM_MIN(n_rows, BATCH_CELLS / FM_MAX(width, 1) + 1);
    scoring_batch batch = {models, n_models, .responses = FM_NEW(ctx, double *, n_models)};
    fm_predictions *predictions = FM_NEW(ctx, fm_predictions, n_models);
    double *y = FM_NEW(ctx, double, n_rows);
    double *w = data->weighted ? FM_NEW(ctx, double, n_rows) : NULL;
    const fm_recoder *recoder;
    fm_mark mark;

    for (size_t m = 0; m < n_models; m++) {
        batch.responses[m] = FM_NEW_2D(ctx, double, n_rows, models[m]->n_responses);
        predictions[m] = (fm_predictions){&data->schema, n_rows, y, w, batch.responses[m]};
    }
    mark = fm_get_mark(ctx);
    recoder = fm_recoder_new(ctx, &data->schema, schema);
    batch.x = fm_allocate_rows(ctx, capacity, width);
    batch.heap.ctx = fm_context_create_child(ctx);
    const fm_reference_list transient_references =
        fm_dataset_is_in_memory(data) ? (fm_reference_list){0} : fm_list_references(ctx, schema);
    if (transient_references.count)
        capacity = FM_MIN(capacity, data->block_rows);
    for (size_t b = 0; b < data->n_blocks; b++) {
        fm_mark block_mark = fm_get_mark(ctx);
        fm_block block = fm_dataset_get_block(ctx, data, b);

        fm_check_interrupts(ctx);
        for (size_t row = 0; row < block.n_rows; row++) {
            size_t index = batch.first + batch.n_rows;

            if (!is_selected[block.first + row])
                continue;
            fm_recode_rows(recoder,
                           &(fm_block){.n_rows = 1, block.stride, block.x + row * block.stride},
                           batch.x + batch.n_rows * width);
            fm_retain_references(&batch.heap, transient_references, batch.x + batch.n_rows * width);
            y[index] = block.y[row];
            if (w)
                w[index] = block.w ? block.w[row] : 1;
            if (++batch.n_rows == capacity || index + 1 == n_rows)
                score_batch(ctx, &batch);
        }
        fm_release_to_mark(ctx, block_mark);
    }
    FM_ASSERT(batch.first == n_rows && batch.n_rows == 0);
    fm_release_to_mark(ctx, mark);
    return predictions;
}
