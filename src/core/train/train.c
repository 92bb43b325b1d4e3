/* Runs a fit on a dataset or an accumulator state: class weights, stages, then the learner. */
#include "core/data/class_totals.h"
#include "core/data/pass.h"
#include "core/model/encodings.h"
#include "core/train/learner.h"
#include "core/train/stages.h"

#define MAX_STAGES 16 /* at least the number of transformers */

static void add_class_totals(fm_context *ctx, const void *request, const fm_block *rows,
                             double *sums)
{
    (void)ctx, (void)request;
    for (size_t i = 0; i < rows->n_rows; i++)
        sums[(int32_t)rows->y[i]] += rows->w ? rows->w[i] : 1;
}

static void write_class_totals_request(fm_writer *out, const void *request)
{
    (void)out, (void)request;
}

static const void *read_class_totals_request(fm_context *ctx, const fm_reader *in,
                                             const fm_schema *schema, size_t *n_sums)
{
    (void)ctx;
    fm_check_field(in, schema->n_classes > 0, "classes");
    *n_sums = schema->n_classes;
    return NULL;
}

const fm_pass fm_class_totals_pass = {"class_totals", add_class_totals, write_class_totals_request,
                                      read_class_totals_request};

/* scikit-learn's rule: total / (classes present × the class's total). */
static double *compute_balanced_weights(fm_context *ctx, const fm_dataset *data)
{
    int32_t n_classes = data->schema.n_classes;
    double *weights = FM_NEW(ctx, double, n_classes);
    /*
     * These weights enter fm_dataset_compute_shuffle(), so their last bits matter. Unweighted
     * totals are integers and thus exact, and no learner shuffles a remote dataset.
     */
    if (data->weighted && !data->remote)
        fm_sum_class_weights_exactly(ctx, data, weights);
    else
        fm_dataset_sum(ctx, data, &fm_class_totals_pass, NULL, weights, n_classes);
    double total = 0, n_present = 0;
    for (int32_t k = 0; k < n_classes; k++) {
        total += weights[k];
        n_present += weights[k] > 0;
    }
    for (int32_t k = 0; k < n_classes; k++)
        weights[k] = weights[k] > 0 ? total / (n_present * weights[k]) : 1;
    return weights;
}

/* Removes the rows of the classes whose weight is 0, and counts them as skipped. */
static const fm_dataset *drop_zero_weight_classes(fm_context *ctx, const fm_dataset *data,
                                                  const double *weights)
{
    const double *y = fm_dataset_copy_targets(ctx, data);
    bool *keep = FM_NEW(ctx, bool, data->n_rows);
    for (size_t i = 0; i < data->n_rows; i++)
        keep[i] = weights[(int32_t)y[i]] > 0;
    fm_dataset *subset = fm_dataset_copy_subset(ctx, data, keep, NULL, true);
    if (!subset->n_rows)
        fm_fail(ctx, FM_DATA_EXCEPTION, "Give some class a weight above 0.",
                "option \"class_weight\" leaves no rows");
    subset->n_skipped_rows = data->n_skipped_rows + data->n_rows - subset->n_rows;
    return subset;
}

static const fm_dataset *apply_class_weights(fm_context *ctx, const fm_dataset *data,
                                             const fm_json *option)
{
    FM_ASSERT(data->schema.n_classes > 0);
    double *weights;
    if (option->type == FM_JSON_TEXT) {
        weights = compute_balanced_weights(ctx, data);
    } else {
        bool has_zero_weight = false;
        weights = FM_NEW(ctx, double, data->schema.n_classes);
        for (int32_t k = 0; k < data->schema.n_classes; k++)
            weights[k] = 1;
        for (const fm_json *item = option->items; item < option->items + option->count; item++) {
            weights[fm_schema_find_training_class(ctx, &data->schema, item->key)] = item->number;
            has_zero_weight |= item->number == 0;
        }
        if (has_zero_weight)
            data = drop_zero_weight_classes(ctx, data, weights);
    }
    fm_dataset *weighted = fm_memdup(ctx, data, 1, sizeof *data);
    weighted->class_weights = weights;
    weighted->weighted = true;
    return weighted;
}

typedef struct accumulation_job {
    const fm_accumulator *accumulator;
    const fm_schema *schema;
    fm_context *contexts[2];
    void *states[2];
} accumulation_job;

static void accumulate_block(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    const accumulation_job *job = arg;
    fm_context_set_parent(job->contexts[part], ctx);
    job->accumulator->accumulate(job->contexts[part], job->states[part], job->schema, block);
}

static const int32_t *make_identity_map(fm_context *ctx, int32_t count)
{
    int32_t *codes = FM_NEW(ctx, int32_t, count);
    for (int32_t i = 0; i < count; i++)
        codes[i] = i;
    return codes;
}

const void *fm_accumulate_dataset(fm_context *ctx, const fm_accumulator *accumulator,
                                  const fm_options *options, const fm_dataset *data)
{
    const fm_schema *schema = &data->schema;
    accumulation_job job = {.accumulator = accumulator, .schema = schema};
    size_t n_parts = data->n_blocks > 3 ? 2 : 1;
    for (size_t part = 0; part < n_parts; part++) {
        job.contexts[part] = fm_context_create_child(ctx);
        job.states[part] = job.accumulator->create(job.contexts[part], options, schema);
    }
    fm_dataset_scan(ctx, data, n_parts, accumulate_block, &job);
    fm_context_set_parent(job.contexts[0], ctx);
    if (n_parts == 2) {
        const int32_t **levels = FM_ZEROS(ctx, const int32_t *, schema->n_features);
        for (int32_t f = 0; f < schema->n_features; f++)
            if (schema->features[f].role == FM_CATEGORY)
                levels[f] = make_identity_map(ctx, schema->features[f].n_levels);
        fm_code_maps maps = {levels,
                             schema->n_classes ? make_identity_map(ctx, schema->n_classes) : NULL};
        job.accumulator->merge(job.contexts[0], job.states[0], schema, job.states[1], &maps);
        fm_free(ctx, job.contexts[1]);
    }
    return job.states[0];
}

/* Starts the model's bytes on `ctx`. A child does not store its schema. */
static fm_writer *begin_model(fm_context *ctx, const fm_fit *fit, size_t n_skipped_rows,
                              bool is_child)
{
    const fm_model_header header = {fit->config->learner->name, is_child ? NULL : fit->schema,
                                    fit->config->options_json, (int64_t)fit->n_rows,
                                    (int64_t)n_skipped_rows};
    return fm_model_begin(ctx, &header);
}

/* Calls the learner, after reducing the rows to its accumulator's state if it uses one. */
static void fit_estimator(fm_fit *fit)
{
    const fm_train_config *config = fit->config;
    FM_ASSERT(!fit->data != !fit->accumulator_state);
    fit->options = &config->options;
    fit->converged = true;
    if (fit->data && fm_uses_accumulator(config, fit->schema->n_features) &&
        fm_is_estimator_input(fit->schema, false)) {
        fit->accumulator_state =
            fm_accumulate_dataset(fit->ctx, config->accumulator, fit->options, fit->data);
        fit->data = NULL;
    }
    FM_ASSERT(fm_is_estimator_input(fit->schema, config->accepts_sparse));
    config->learner->fit(fit);
    FM_ASSERT(fit->kind);
}

/*
 * Fits the stages that are needed, each on the output of the previous one, and points `fit` at the
 * last output. Returns their number.
 */
static size_t fit_stages(fm_fit *fit, fm_stage *stages, fm_bytes *stage_bytes)
{
    size_t n_stages = 0;
    for (const fm_transformer *const *entry = fit->config->registry->transformers; *entry;
         entry++) {
        if (!fm_needs_stage(fit->config, *entry, fit->schema))
            continue;
        const fm_fitted_stage *fitted = fm_fit_stage(fit, *entry);
        fit->cache = fitted->cache;
        if (!fitted->bytes.size)
            continue;
        FM_ASSERT(n_stages < MAX_STAGES);
        stages[n_stages] = fitted->stage;
        stage_bytes[n_stages++] = fitted->bytes;
        fit->data = fitted->data;
        fit->schema = &fitted->data->schema;
        fit->input_stage = &fitted->stage;
        if (!fit->source_order)
            fit->source_order = fitted->source_order;
        if ((*entry)->derive_config)
            fit->config = (*entry)->derive_config(fit->ctx, fit->config);
    }
    return n_stages;
}

/* Fits the learner as the only child of a pipeline. `child` has the last stage's output. */
static void fit_pipeline(fm_fit *fit, fm_fit child, const fm_bytes *stages, size_t n_stages)
{
    child.out = begin_model(fit->ctx, &child, child.data->n_skipped_rows, true);
    child.ctx = fm_context_create_child(fit->ctx);
    fit_estimator(&child);
    const fm_bytes estimator = fm_model_finish(child.out, child.kind, child.converged);
    fit->converged = child.converged;
    fit->notice = child.notice ? fm_strdup(fit->ctx, child.notice) : NULL;
    fm_free(fit->ctx, child.ctx);

    fm_put_nested(fit->out, "stages", stages, n_stages);
    fm_put_nested(fit->out, "children", &estimator, 1);
    fit->kind = fit->config->registry->pipeline_kind;
}

/* Runs `fit` and closes fit->ctx, a child of `ctx`. Only the result is allocated on `ctx`. */
static fm_trained_model run_fit(fm_context *ctx, fm_fit *fit, size_t n_skipped_rows)
{
    fit->out = begin_model(ctx, fit, n_skipped_rows, false);
    fm_fit transformed = *fit;
    fm_stage stages[MAX_STAGES];
    fm_bytes stage_bytes[MAX_STAGES];
    const size_t n_stages =
        fit->data && !fit->data->remote ? fit_stages(&transformed, stages, stage_bytes) : 0;
    const char *notice =
        fm_format_encoding_notice(fit->ctx, (fm_stage_list){fit->schema, stages, n_stages});
    if (n_stages > 0) {
        fit_pipeline(fit, transformed, stage_bytes, n_stages);
    } else {
        fit->cache = transformed.cache;
        fit_estimator(fit);
    }
    if (fit->notice)
        notice = notice ? fm_format(fit->ctx, "%s; %s", notice, fit->notice) : fit->notice;
    fm_trained_model trained = {fm_model_finish(fit->out, fit->kind, fit->converged),
                                fit->converged, notice ? fm_strdup(ctx, notice) : NULL};
    fm_free(ctx, fit->ctx);
    return trained;
}

static void check_task(fm_context *ctx, const fm_train_config *config, const fm_schema *schema)
{
    if (!(config->tasks & (1u << schema->task)))
        fm_fail(ctx, FM_INVALID_PARAMETER, "Choose another algorithm or options, or set \"task\".",
                "%s with these options does not support %s", config->learner->name,
                schema->task == FM_CLASSIFICATION ? "classification" : "regression");
}

fm_trained_model fm_train(fm_context *ctx, const fm_train_config *config, const fm_dataset *data,
                          fm_fit_cache *cache)
{
    check_task(ctx, config, &data->schema);
    if (!data->n_rows)
        fm_fail(ctx, FM_DATA_EXCEPTION, "Train on more rows.", "there are no rows to train on");
    fm_context *fit_ctx = fm_context_create_child(ctx);
    const fm_json *class_weight = fm_option_get_value(&config->options, "class_weight");
    if (class_weight)
        data = apply_class_weights(fit_ctx, data, class_weight);
    fm_fit fit = {.ctx = fit_ctx,
                  .config = config,
                  .schema = &data->schema,
                  .data = data,
                  .n_rows = data->n_rows,
                  .cache = class_weight ? NULL : cache};
    return run_fit(ctx, &fit, data->n_skipped_rows);
}

fm_trained_model fm_train_from_accumulator(fm_context *ctx, const fm_train_config *config,
                                           const fm_schema *schema, const void *accumulator_state,
                                           size_t n_rows, size_t n_skipped_rows)
{
    FM_ASSERT(config->accumulator && !config->has_stage_options);
    fm_fit fit = {.ctx = fm_context_create_child(ctx),
                  .config = config,
                  .schema = schema,
                  .accumulator_state = accumulator_state,
                  .n_rows = n_rows};
    return run_fit(ctx, &fit, n_skipped_rows);
}
