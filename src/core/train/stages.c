/*
 * Fits a stage, and builds the transformed dataset. The rows are transformed by the stage as loaded
 * from its bytes, so training and scoring run the same code.
 */
#include "core/train/stages.h"

#include <string.h>

#include "core/data/store.h"

#define BATCH_BYTES ((size_t)512 << 10) /* of transformed rows, unless MIN_BATCH_ROWS need more */
#define MIN_BATCH_ROWS ((size_t)256)

static fm_context *create_stage_context(fm_context *parent, bool is_reproducible)
{
    fm_context *ctx = fm_context_create_child(parent);
    if (is_reproducible)
        ctx->isa = FM_ISA_BASELINE;
    return ctx;
}

/*
 * Increases the row stride of `out` by n_keys in place, last row first, and appends each row's
 * keys.
 */
static void append_keys(const fm_stage *stage, const fm_block *input, size_t n_keys, double *out)
{
    const size_t n_inputs = (size_t)stage->input->n_features;
    const size_t n_outputs = (size_t)stage->output.schema.n_features;
    FM_ASSERT(input->stride >= n_inputs + n_keys);
    for (size_t row = input->n_rows; row-- > 0;) {
        double *to = out + row * (n_outputs + n_keys);
        memmove(to, out + row * n_outputs, n_outputs * sizeof *out);
        memcpy(to + n_outputs, input->x + row * input->stride + n_inputs, n_keys * sizeof *out);
    }
}

static void adjust_targets(const fm_stage_fit *fit, const fm_stage *stage, fm_block *rows)
{
    double *y = fm_memdup(fit->ctx, rows->y, rows->n_rows, sizeof *y);
    double *w = rows->w || fit->adds_weights ? FM_NEW(fit->ctx, double, rows->n_rows) : NULL;
    for (size_t row = 0; w && row < rows->n_rows; row++)
        w[row] = rows->w ? rows->w[row] : 1;
    stage->transformer->adjust_training_targets(fit, stage, rows, y, w);
    rows->y = y;
    rows->w = w;
}

static void append_csr_blocks(const fm_stage_fit *fit, const fm_stage *stage, fm_dataset *output)
{
    const fm_mark mark = fm_get_mark(fit->ctx);
    for (size_t index = 0; index < fit->data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(fit->ctx, fit->data, index);
        const fm_mark batch_mark = fm_get_mark(fit->ctx);
        for (size_t first = 0; first < block.n_rows; first += output->block_rows) {
            const fm_block batch =
                fm_slice_block(&block, first, FM_MIN(output->block_rows, block.n_rows - first));
            fm_csr_block rows =
                fit->apply_as_csr(fit->ctx, stage, &batch, (size_t)fm_count_keys(output->keys));
            rows.y = batch.y;
            rows.w = batch.w;
            fm_store_append_csr_block(output, &rows);
            fm_release_to_mark(fit->ctx, batch_mark);
            fm_check_interrupts(fit->ctx);
        }
        fm_release_to_mark(fit->ctx, mark);
    }
}

/* The result is allocated on `result_ctx`. */
static fm_dataset *transform_dataset(fm_context *result_ctx, const fm_stage_fit *fit,
                                     const fm_stage *stage)
{
    fm_context *ctx = fit->ctx;
    const fm_dataset *input = fit->data;
    fm_dataset *output = fm_dataset_new(result_ctx, &stage->output.schema, input->keys,
                                        input->weighted || fit->adds_weights);
    output->n_skipped_rows = input->n_skipped_rows;
    output->row_ids = input->row_ids;
    output->row_labels = input->row_labels;
    if (fit->apply_as_csr && output->block_rows <= input->block_rows) {
        append_csr_blocks(fit, stage, output);
        return output;
    }

    const size_t n_keys = (size_t)fm_count_keys(input->keys);
    const size_t stride = (size_t)output->schema.n_features + n_keys;
    const size_t batch_rows = FM_MIN(FM_MIN(input->block_rows, input->n_rows),
                                     FM_MAX(BATCH_BYTES / sizeof(double) / stride, MIN_BATCH_ROWS));
    double *buffer = fm_allocate_rows(ctx, batch_rows, stride);
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; index < input->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(ctx, input, index);
        for (size_t first = 0; first < block.n_rows; first += batch_rows) {
            fm_block batch =
                fm_slice_block(&block, first, FM_MIN(batch_rows, block.n_rows - first));
            fm_check_interrupts(ctx);
            fm_stage_apply(ctx, stage, batch.x, batch.stride, batch.n_rows, buffer);
            if (stage->transformer->adjust_training_rows)
                stage->transformer->adjust_training_rows(fit, stage, &batch, buffer);
            if (stage->transformer->adjust_training_targets)
                adjust_targets(fit, stage, &batch);
            if (n_keys > 0)
                append_keys(stage, &batch, n_keys, buffer);
            batch.x = buffer;
            batch.stride = stride;
            fm_dataset_append(output, &batch);
        }
        fm_release_to_mark(ctx, mark);
    }
    FM_ASSERT(output->n_rows == input->n_rows);
    return output;
}

static fm_fitted_stage *fit_and_transform(fm_context *result_ctx, const fm_fit *fit,
                                          const fm_transformer *transformer, bool is_reproducible)
{
    fm_fitted_stage *fitted = FM_ZEROS(result_ctx, fm_fitted_stage, 1);
    fitted->is_reproducible = is_reproducible;
    fm_stage_fit stage_fit = {.config = fit->config,
                              .data = fit->data,
                              .is_reproducible = is_reproducible,
                              .out = fm_writer_new(result_ctx, FM_MODEL)};
    stage_fit.ctx = create_stage_context(fit->ctx, is_reproducible);
    fm_put_text(stage_fit.out, "kind", transformer->name);
    transformer->fit(&stage_fit);
    if (stage_fit.is_skipped) {
        fm_free(fit->ctx, stage_fit.ctx);
        fitted->data = fit->data;
        return fitted;
    }
    fitted->bytes = fm_writer_finish(stage_fit.out);

    /* A loaded stage may hold data that is laid out for its context's instruction set. */
    fm_context *load_ctx = create_stage_context(result_ctx, is_reproducible);
    const fm_reader fields = fm_reader_open(load_ctx, FM_MODEL, fitted->bytes);
    fm_stage_load(load_ctx, &fitted->stage, transformer, &fields,
                  fm_memdup(result_ctx, fit->schema, 1, sizeof *fit->schema));
    fitted->data = transform_dataset(result_ctx, &stage_fit, &fitted->stage);
    fm_free(fit->ctx, stage_fit.ctx);

    if (stage_fit.needs_source_order)
        fitted->source_order = fm_dataset_compute_shuffle(result_ctx, fit->data, fit->config->seed);
    fm_dataset_release_rows(fit->data);
    return fitted;
}

bool fm_has_monotone_constraint(const fm_options *options, const fm_feature *feature)
{
    const fm_json *direction = fm_json_get(fm_option_get_value(options, "monotone"), feature->name);
    return direction && direction->type == FM_JSON_NUMBER && direction->number != 0;
}

bool fm_needs_stage(const fm_train_config *config, const fm_transformer *transformer,
                    const fm_schema *input)
{
    return transformer->is_needed ? transformer->is_needed(config, input)
                                  : fm_option_is_specified(&config->options, transformer->name);
}

bool fm_needs_any_stage(const fm_train_config *config, const fm_schema *input)
{
    for (const fm_transformer *const *entry = config->registry->transformers; *entry; entry++)
        if (fm_needs_stage(config, *entry, input))
            return true;
    return false;
}

/* Equal for two fits on one dataset that can share the stage. */
static const char *format_cache_key(const fm_fit *fit, const fm_transformer *transformer)
{
    const fm_train_config *config = fit->config;
    fm_text key = fm_text_new(fit->ctx);
    fm_text_printf(&key, "%s %s %d %d", transformer->name, config->learner->name,
                   config->accepts_sparse, config->accepts_initial_scores);
    for (const char *const *name = transformer->cache_options; *name; name++) {
        const fm_json *value = fm_option_get_value(&config->options, *name);
        fm_text_printf(&key, " %s", value ? fm_json_format(fit->ctx, value) : "null");
    }
    return key.chars;
}

const fm_fitted_stage *fm_fit_stage(const fm_fit *fit, const fm_transformer *transformer)
{
    FM_ASSERT(fit->data && !fit->data->remote);
    const bool is_reproducible = !fit->config->accumulator && !fit->config->is_continuous;
    fm_fit_cache *cache = transformer->cache_options ? fit->cache : NULL;
    const char *cache_key = cache ? format_cache_key(fit, transformer) : NULL;
    fm_fitted_stage *fitted = cache ? cache->stage : NULL;
    if (fitted && strcmp(fitted->cache_key, cache_key) == 0 &&
        (fitted->is_reproducible || !is_reproducible))
        return fitted;
    if (cache) {
        fm_free(cache->ctx, cache->stage_ctx);
        cache->stage = cache->stage_ctx = NULL;
        cache->stage_ctx = fm_context_create_child(cache->ctx);
    }
    fitted =
        fit_and_transform(cache ? cache->stage_ctx : fit->ctx, fit, transformer, is_reproducible);
    if (cache) {
        fitted->cache_key = fm_strdup(cache->stage_ctx, cache_key);
        fitted->cache = FM_ZEROS(cache->stage_ctx, fm_fit_cache, 1);
        fitted->cache->ctx = cache->stage_ctx;
        cache->stage = fitted;
    } else if (fitted->bytes.size) {
        fm_store_mark_last_use(fitted->data);
    }
    return fitted;
}
