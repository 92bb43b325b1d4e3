/* Loading and applying a stage of any transformer, and building its output schema. */
#include "core/model/transformer.h"

#include "core/base/threads.h"
#include "core/model/row_tasks.h"

#define REFERENCE_TASK_ROWS 64

static void find_passthrough_runs(fm_context *ctx, fm_stage *stage)
{
    fm_stage_outputs *output = &stage->output;
    fm_passthrough_run *runs = FM_NEW(ctx, fm_passthrough_run, stage->input->n_features / 2 + 1);
    output->n_runs = 0;
    for (int32_t f = 0; f < stage->input->n_features; f++) {
        if (!output->is_passthrough[f])
            continue;
        if (f == 0 || !output->is_passthrough[f - 1])
            runs[output->n_runs++] = (fm_passthrough_run){f, output->first_output[f], 0};
        runs[output->n_runs - 1].count++;
    }
    output->runs = runs;
}

bool fm_is_estimator_input(const fm_schema *schema, bool accepts_sparse)
{
    for (int32_t f = 0; f < schema->n_features; f++) {
        const fm_feature *feature = &schema->features[f];
        if (feature->role == FM_SPARSE
                ? !accepts_sparse
                : fm_is_reference_role(feature->role) || feature->n_levels > FM_MAX_LEVELS)
            return false;
    }
    return true;
}

void fm_stage_load(fm_context *ctx, fm_stage *stage, const fm_transformer *transformer,
                   const fm_reader *fields, const fm_schema *input)
{
    *stage = (fm_stage){.transformer = transformer,
                        .fields = *fields,
                        .input = input,
                        .row_cost = 10 + input->n_features,
                        .adjusts_scores = transformer->adjust_scores != NULL};
    fm_check_field(fields,
                   !transformer->check_options ||
                       fm_is_estimator_input(input, transformer->passes_sparse_through),
                   "stages");
    transformer->load(ctx, stage);
    stage->output = transformer->build_output_schema(ctx, stage);

    const int32_t n_outputs = stage->output.schema.n_features;
    fm_check_field(fields, n_outputs > 0 && n_outputs <= FM_MAX_STAGE_OUTPUTS, "stages");
    FM_ASSERT(stage->output.first_output[0] == 0);
    FM_ASSERT(stage->output.first_output[input->n_features] <= n_outputs);
    FM_ASSERT(stage->output.schema.n_classes == input->n_classes);
    find_passthrough_runs(ctx, stage);
    stage->output.references = fm_list_references(ctx, &stage->output.schema);
}

typedef struct apply_job {
    const fm_stage *stage;
    const double *x;
    size_t stride, n_rows;
    double *out;
} apply_job;

static void apply_to_range(fm_context *ctx, const void *arg, size_t first, size_t n_rows)
{
    const apply_job *job = arg;
    const fm_stage *stage = job->stage;
    stage->transformer->apply(ctx, stage, job->x + first * job->stride, job->stride, n_rows,
                              job->out + first * (size_t)stage->output.schema.n_features);
}

/* A task's memory ends with it, so this moves the by-reference outputs to the caller's context. */
static void apply_and_keep_references(fm_context *ctx, void *arg, size_t task)
{
    const apply_job *job = arg;
    const fm_reference_list references = job->stage->output.references;
    const size_t width = (size_t)job->stage->output.schema.n_features;
    const size_t first = task * REFERENCE_TASK_ROWS;
    const size_t n_rows = FM_MIN(REFERENCE_TASK_ROWS, job->n_rows - first);
    double *out = job->out + first * width;
    apply_to_range(ctx, job, first, n_rows);
    void *values =
        fm_alloc_for_caller(ctx, fm_measure_references(references, out, width, n_rows), 1);
    fm_copy_references(references, out, width, n_rows, values);
    fm_relocate_references(references, out, width, n_rows, values);
}

void fm_stage_apply(fm_context *ctx, const fm_stage *stage, const double *x, size_t stride,
                    size_t n_rows, double *out)
{
    apply_job job = {stage, x, stride, n_rows, out};
    if (!stage->output.references.count)
        fm_run_row_tasks(ctx, n_rows, stage->row_cost, apply_to_range, &job);
    else if (n_rows <= REFERENCE_TASK_ROWS)
        apply_to_range(ctx, &job, 0, n_rows);
    else
        fm_parallel_for(ctx, (n_rows - 1) / REFERENCE_TASK_ROWS + 1, apply_and_keep_references,
                        &job);
}

int32_t fm_stage_find_source(const fm_stage *stage, int32_t output)
{
    FM_ASSERT(output >= 0 && output < stage->output.schema.n_features);
    int32_t low = 0, high = stage->input->n_features;
    while (low < high) {
        const int32_t middle = low + (high - low) / 2;
        if (output < stage->output.first_output[middle + 1])
            high = middle;
        else
            low = middle + 1;
    }
    return low < stage->input->n_features ? low : FM_MIXED;
}

void fm_stage_attribute_to_source(const fm_stage *stage, fm_contribution contribution,
                                  fm_attribution *to)
{
    const int32_t source = fm_stage_find_source(stage, contribution.feature);
    FM_ASSERT(source != FM_MIXED);
    if (!contribution.term && !stage->output.is_passthrough[source])
        contribution.term = stage->output.schema.features[contribution.feature].name;
    contribution.feature = source;
    fm_add_contribution(to, contribution);
}

fm_output_builder fm_begin_outputs(fm_context *ctx, const fm_stage *stage)
{
    const int32_t n_inputs = stage->input->n_features;
    fm_output_builder builder = {.ctx = ctx,
                                 .stage = stage,
                                 .schema = *stage->input,
                                 .capacity = n_inputs,
                                 .first_output = FM_NEW(ctx, int32_t, (size_t)n_inputs + 1),
                                 .is_passthrough = FM_ZEROS(ctx, bool, n_inputs)};
    builder.schema.n_features = 0;
    builder.schema.features = FM_NEW(ctx, fm_feature, n_inputs);
    return builder;
}

static void start_source(fm_output_builder *builder, int32_t source)
{
    const int32_t index = source == FM_MIXED ? builder->stage->input->n_features : source;
    FM_ASSERT(index + 1 >= builder->n_started_inputs);
    while (builder->n_started_inputs <= index)
        builder->first_output[builder->n_started_inputs++] = builder->schema.n_features;
}

static void append_output(fm_output_builder *builder, int32_t source, const fm_feature *feature)
{
    fm_schema *schema = &builder->schema;
    start_source(builder, source);
    fm_check_interrupts(builder->ctx);
    fm_check_field(&builder->stage->fields, schema->n_features < FM_MAX_STAGE_OUTPUTS, "stages");
    if (schema->n_features == builder->capacity) {
        builder->capacity *= 2;
        schema->features =
            fm_realloc(builder->ctx, schema->features, (size_t)builder->capacity, sizeof *feature);
    }
    schema->features[schema->n_features++] = *feature;
}

void fm_add_passthrough_output(fm_output_builder *builder, int32_t input)
{
    append_output(builder, input, &builder->stage->input->features[input]);
    builder->is_passthrough[input] = true;
}

void fm_add_derived_output(fm_output_builder *builder, int32_t source, fm_feature feature)
{
    if (!feature.column)
        feature.column = feature.name;
    append_output(builder, source, &feature);
}

fm_stage_outputs fm_finish_outputs(fm_output_builder *builder)
{
    start_source(builder, FM_MIXED);
    return (fm_stage_outputs){builder->schema, builder->first_output, builder->is_passthrough};
}
