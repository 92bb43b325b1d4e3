/* Loading, scoring and summarizing a pipeline. It has no fields besides its stages and child. */
#include "core/algorithms/composite/pipeline.h"

#define STACK_BUFFER_DOUBLES ((size_t)2048)
#define MAX_BUFFER_DOUBLES ((size_t)1 << 17) /* unless MIN_BATCH_ROWS rows need more */
#define MIN_BATCH_ROWS ((size_t)16)
#define MAX_BATCH_ROWS ((size_t)1024)

static void load_pipeline(fm_context *ctx, fm_model *model)
{
    (void)ctx;
    fm_check_field(&model->fields, model->n_stages > 0, "stages");
    model->n_responses = model->estimator->n_responses;
    model->decision_is_probability = model->estimator->decision_is_probability;
    model->row_cost = model->estimator->row_cost;
    model->has_link = model->estimator->has_link;
    model->link = model->estimator->link;
    for (size_t i = 0; i < model->n_stages; i++) {
        model->row_cost += model->stages[i].row_cost;
        fm_check_field(&model->fields, model->has_link || !model->stages[i].adjusts_scores,
                       "stages");
    }
}

static void adjust_scores(const fm_stage *stage, const double *input, size_t stride,
                          const double *output, size_t n_rows, double *scores)
{
    const size_t width = (size_t)stage->output.schema.n_features;
    const size_t n_scores = (size_t)fm_get_score_count(stage->input);
    for (size_t row = 0; row < n_rows; row++)
        stage->transformer->adjust_scores(stage, input + row * stride, output + row * width,
                                          scores + row * n_scores);
}

/* `buffer` takes the output rows of all stages, one stage after another. */
static void score_batch(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                        size_t n_rows, fm_output output, double *buffer, double *out)
{
    const double *rows = x;
    size_t width = stride;
    bool adjusts_scores = false;
    for (size_t i = 0; i < model->n_stages; i++) {
        const fm_stage *stage = &model->stages[i];
        stage->transformer->apply(ctx, stage, rows, width, n_rows, buffer);
        adjusts_scores |= stage->adjusts_scores;
        rows = buffer;
        width = (size_t)stage->output.schema.n_features;
        buffer += n_rows * width;
    }
    model->estimator->kind->score(ctx, model->estimator, rows, width, n_rows,
                                  adjusts_scores ? FM_DECISION : output, out);
    if (!adjusts_scores)
        return;
    for (size_t i = model->n_stages; i-- > 0;) {
        const fm_stage *stage = &model->stages[i];
        const size_t input_stride = i > 0 ? (size_t)stage->input->n_features : stride;
        const double *input = i > 0 ? rows - n_rows * input_stride : x;
        if (stage->adjusts_scores)
            adjust_scores(stage, input, input_stride, rows, n_rows, out);
        rows = input;
    }
    if (output == FM_RESPONSE)
        fm_apply_inverse_link(model->link, model->schema.n_classes, n_rows, out);
}

static void score_pipeline(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                           size_t n_rows, fm_output output, double *out)
{
    size_t total_width = 0, batch_rows = FM_MIN(n_rows, MAX_BATCH_ROWS);
    for (size_t i = 0; i < model->n_stages; i++)
        total_width += (size_t)model->stages[i].output.schema.n_features;
    while (batch_rows > MIN_BATCH_ROWS && batch_rows * total_width > MAX_BUFFER_DOUBLES)
        batch_rows /= 2;

    double stack_buffer[STACK_BUFFER_DOUBLES + FM_ROW_PADDING_DOUBLES];
    double *buffer = batch_rows * total_width <= STACK_BUFFER_DOUBLES
                         ? stack_buffer
                         : fm_allocate_rows(ctx, batch_rows, total_width);
    const size_t output_width = (size_t)fm_get_output_width(model, output);
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t first = 0; first < n_rows; first += batch_rows) {
        score_batch(ctx, model, x + first * stride, stride, FM_MIN(batch_rows, n_rows - first),
                    output, buffer, out + first * output_width);
        if (fm_get_mark(ctx) != mark)
            fm_release_to_mark(ctx, mark);
    }
}

static void summarize_pipeline(const fm_model *model, fm_text *out)
{
    const fm_model *estimator = model->estimator;
    const char *output_noun = NULL;
    for (size_t i = 0; i < model->n_stages; i++) {
        const fm_transformer *transformer = model->stages[i].transformer;
        if (transformer->summarize) {
            transformer->summarize(&model->stages[i], out);
            output_noun = transformer->output_noun;
        }
    }
    if (!estimator->kind->summarize)
        return;
    if (output_noun)
        fm_text_printf(out, "\nThe model of these %s:\n\n", output_noun);
    estimator->kind->summarize(estimator, out);
}

const fm_model_kind fm_pipeline_kind = {.name = "pipeline",
                                        .is_composite = true,
                                        .load = load_pipeline,
                                        .score = score_pipeline,
                                        .summarize = summarize_pipeline};
