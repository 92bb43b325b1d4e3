/* The coordinator: it fits a dataset whose passes are requests to the shards. */
#include "core/distributed/protocol.h"
#include "core/metrics/digest.h"

typedef struct coordinator {
    const fm_shards *shards;
    const fm_layout *layout;
    fm_bytes schema_layout, pass_layout;
    double test_fraction, cutoff;
    fm_stream_unit unit;
    uint64_t checksum; /* of the rows and their subsets at the last collect_schema() */
    bool is_abandoned; /* the error's message is the reason to transfer the rows */
    fm_collector *train_collector, *full_collector;
    fm_sharded_fit *result;
} coordinator;

typedef struct remote_rows {
    struct fm_remote_rows remote;
    coordinator *coordinator;
    unsigned subsets;
} remote_rows;

static const char *format_requirement(fm_context *ctx, fm_row_requirement requirement)
{
    return fm_format(ctx, "column \"%s\" needs all rows on the coordinator, as %s",
                     requirement.column, requirement.reason);
}

const char *fm_get_row_transfer_reason(fm_context *ctx, const fm_layout *layout)
{
    const fm_train_config *config = layout->config;
    const fm_json *class_weight = fm_option_get_value(&config->options, "class_weight");
    bool drops_class = false;
    for (uint32_t i = 0; class_weight && i < class_weight->count; i++)
        drops_class |= class_weight->items[i].number == 0;
    if (layout->n_keys > 1)
        return "group_by and order_by together need all rows on the coordinator";
    if (fm_is_single_pass(config) || (config->supports_remote_dataset && !drops_class))
        return layout->row_requirement.column ? format_requirement(ctx, layout->row_requirement)
                                              : NULL;
    return fm_format(ctx, "%s%s needs all rows on the coordinator", config->learner->name,
                     config->options.specified.count ? " with these options" : "");
}

static _Noreturn void abandon_fit(fm_context *ctx, coordinator *state, const char *reason)
{
    state->is_abandoned = true;
    fm_fail(ctx, FM_UNSUPPORTED, NULL, "%s", reason);
}

static fm_writer *begin_request(fm_context *ctx, const coordinator *state, fm_request_type type)
{
    fm_bytes layout = type == FM_REQUEST_COLLECT_SCHEMA ? state->schema_layout : state->pass_layout;
    fm_writer *out = fm_writer_new(ctx, FM_STATE);
    fm_put_bytes(out, "layout", layout);
    fm_put_integer(out, "request_type", type);
    fm_put_number(out, "test_fraction", state->test_fraction);
    fm_put_number(out, "cutoff", state->cutoff);
    fm_put_integer(out, "stream_unit", state->unit);
    fm_put_array(out, "is_identity", FM_BOOL, state->shards->is_identity,
                 (size_t)state->layout->table.n_columns);
    return out;
}

typedef struct shard_responses {
    fm_reader *readers;
    size_t count;
    uint64_t checksum;
} shard_responses;

static shard_responses broadcast_request(fm_context *ctx, const coordinator *state,
                                         fm_writer *request)
{
    fm_bytes remaining =
        state->shards->broadcast(ctx, state->shards->arg, fm_writer_finish(request));
    shard_responses responses = {0};
    for (; remaining.size; responses.count++) {
        fm_bytes response = fm_take_stored_value(&remaining);
        responses.readers =
            fm_realloc(ctx, responses.readers, responses.count + 1, sizeof *responses.readers);
        responses.readers[responses.count] = fm_reader_open(ctx, FM_STATE, response);
        responses.checksum += (uint64_t)fm_get_integer(&responses.readers[responses.count],
                                                       "checksum", INT64_MIN, INT64_MAX);
    }
    return responses;
}

/* Citus takes a snapshot per statement, so each pass verifies that it saw the same rows. */
static shard_responses broadcast_and_verify(fm_context *ctx, coordinator *state, fm_writer *request)
{
    shard_responses responses = broadcast_request(ctx, state, request);
    if (responses.checksum != state->checksum)
        abandon_fit(ctx, state, "they changed between two passes");
    return responses;
}

static void merge_response(fm_context *ctx, fm_collector *into, const fm_reader *response,
                           const char *field_name)
{
    fm_context *scratch = fm_context_create_child(ctx);
    fm_reader in = fm_reader_open(scratch, FM_STATE, fm_get_bytes(response, field_name));
    fm_collector_merge(into, fm_state_read(scratch, &in, into->layout));
    fm_free(ctx, scratch);
}

/* Also fills `sample`, unless it is NULL. */
static void collect_schema(fm_context *ctx, coordinator *state, fm_duplicate_sample *sample)
{
    state->train_collector =
        fm_collector_new_undeferred(fm_context_create_child(ctx), state->layout);
    state->full_collector =
        fm_collector_new_undeferred(fm_context_create_child(ctx), state->layout);
    fm_mark mark = fm_get_mark(ctx);
    fm_writer *request = begin_request(ctx, state, FM_REQUEST_COLLECT_SCHEMA);
    if (sample)
        fm_put_integer(request, "sample_duplicates", 1);
    shard_responses responses = broadcast_request(ctx, state, request);
    state->checksum = responses.checksum;
    for (size_t i = 0; i < responses.count; i++) {
        merge_response(ctx, state->train_collector, &responses.readers[i], "training");
        merge_response(ctx, state->full_collector, &responses.readers[i], "held_out");
        if (sample)
            fm_duplicate_sample_merge_serialized(sample, &responses.readers[i]);
    }
    fm_release_to_mark(ctx, mark);
    fm_collector_merge(state->full_collector, state->train_collector);
    fm_collector_flush(state->full_collector);
    const fm_row_requirement requirement =
        fm_collector_find_row_requirement(ctx, state->full_collector);
    if (requirement.column)
        abandon_fit(ctx, state, format_requirement(ctx, requirement));
    if (state->full_collector->has_unknown_width && state->full_collector->n_rows)
        abandon_fit(ctx, state, "an array column is NULL in every row");
    /*
     * Add every class to train_collector, so that the holdout model and the final model have the
     * same classes.
     */
    const fm_levels *classes = &state->full_collector->classes.levels;
    for (int32_t k = 0; k < classes->count; k++)
        fm_collector_encode_class(state->train_collector,
                                  (fm_bytes){classes->items[k].bytes, classes->items[k].length});
}

static void sum_on_shards(fm_context *ctx, const fm_dataset *data, const fm_pass *pass,
                          const void *request, double *sums, size_t n_sums)
{
    const remote_rows *rows = (const remote_rows *)data->remote;
    fm_writer *out = begin_request(ctx, rows->coordinator, FM_REQUEST_SUM);
    fm_schema_write(out, &data->schema);
    fm_put_integer(out, "sides", rows->subsets);
    fm_put_text(out, "pass", pass->name);
    if (data->class_weights)
        fm_put_array(out, "class_weights", FM_F64, data->class_weights, data->schema.n_classes);
    pass->write(out, request);
    shard_responses responses = broadcast_and_verify(ctx, rows->coordinator, out);
    for (size_t i = 0; i < responses.count; i++) {
        const double *part = fm_get_array(&responses.readers[i], "sums", FM_F64, n_sums);
        for (size_t j = 0; j < n_sums; j++)
            sums[j] += part[j];
    }
}

static fm_dataset *create_remote_dataset(fm_context *ctx, coordinator *state,
                                         const fm_schema *schema, const fm_collector *collector,
                                         unsigned subsets)
{
    remote_rows rows = {{sum_on_shards}, state, subsets};
    fm_dataset *data = fm_dataset_new(ctx, schema, 0, state->layout->weight >= 0);
    data->remote = fm_memdup(ctx, &rows, 1, sizeof rows);
    data->n_rows = collector->n_rows;
    data->n_skipped_rows = collector->n_skipped_rows;
    data->has_null = collector->has_null;
    return data;
}

static fm_trained_model train_model(fm_context *ctx, coordinator *state,
                                    const fm_collector *collector, const fm_collector_result *rows,
                                    unsigned subsets)
{
    const fm_train_config *config = state->layout->config;
    if (rows->accumulator_state)
        return fm_train_from_accumulator(ctx, config, rows->schema, rows->accumulator_state,
                                         collector->n_rows, collector->n_skipped_rows);
    /* Rows that are too wide for the accumulator were transferred by collect_schema(). */
    return fm_train(ctx, config,
                    rows->data
                        ? rows->data
                        : create_remote_dataset(ctx, state, rows->schema, collector, subsets),
                    NULL);
}

typedef struct holdout_evaluation {
    coordinator *coordinator;
    const fm_schema *schema; /* of all rows */
} holdout_evaluation;

static void evaluate_holdout(fm_context *ctx, void *arg)
{
    const holdout_evaluation *evaluation = arg;
    coordinator *state = evaluation->coordinator;
    fm_collector_result rows = fm_collector_finish(ctx, state->train_collector);
    fm_bytes model =
        train_model(ctx, state, state->train_collector, &rows, FM_TRAINING_SUBSET).model;

    fm_writer *out = begin_request(ctx, state, FM_REQUEST_EVALUATE);
    fm_schema_write(out, evaluation->schema);
    fm_put_integer(out, "sides", FM_TEST_SUBSET);
    fm_put_bytes(out, "model", model);
    shard_responses responses = broadcast_and_verify(ctx, state, out);
    fm_digest *digest = fm_digest_new(ctx, rows.schema);
    for (size_t i = 0; i < responses.count; i++)
        fm_digest_merge_serialized(digest, &responses.readers[i]);
    fm_json metrics = fm_digest_compute_metrics(ctx, digest);
    size_t n_train = state->train_collector->n_rows;
    fm_json_set(ctx, &metrics, "train_rows", fm_json_make_number((double)n_train));
    fm_json_set(ctx, &metrics, "test_rows",
                fm_json_make_number((double)(state->full_collector->n_rows - n_train)));
    state->result->fit_result.metrics = metrics;
}

/* Returns the reason why there are no metrics, or NULL. */
static const char *try_evaluate_holdout(fm_context *ctx, coordinator *state,
                                        const fm_schema *schema)
{
    fm_error error;
    if (state->full_collector->n_rows < FM_MIN_ROWS_FOR_HOLDOUT)
        return fm_format(ctx, "the table has fewer than %d rows", FM_MIN_ROWS_FOR_HOLDOUT);
    if (!state->train_collector->n_rows ||
        state->train_collector->n_rows == state->full_collector->n_rows)
        return "the training set or the test set is empty";
    if (fm_try(ctx, evaluate_holdout, &(holdout_evaluation){state, schema}, &error))
        return NULL;
    if (error.code != FM_DATA_EXCEPTION)
        fm_raise_error(ctx, &error);
    return fm_format(ctx, "without the held-out rows, %s", error.message);
}

/* Collects with FM_UNIT_IDENTITY, and again if the duplicates call for another unit. */
static void collect_schema_and_choose_unit(fm_context *ctx, coordinator *state)
{
    const fm_layout *layout = state->layout;
    fm_duplicate_sample *sample = FM_ZEROS(ctx, fm_duplicate_sample, 1);
    bool has_other_features = false;
    for (int32_t i = 0; i < layout->n_inputs; i++)
        has_other_features |= !state->shards->is_identity[layout->inputs[i].column];
    collect_schema(ctx, state, sample);
    state->unit =
        fm_choose_stream_unit(ctx, sample, layout->task == FM_CLASSIFICATION, has_other_features);
    if (state->unit != FM_UNIT_IDENTITY)
        collect_schema(ctx, state, NULL);
}

static void run_distributed_fit(fm_context *ctx, void *arg)
{
    const unsigned both_subsets = FM_TRAINING_SUBSET | FM_TEST_SUBSET;
    coordinator *state = arg;
    double test_fraction = state->test_fraction;
    bool needs_cutoff = test_fraction > 0 && state->layout->table.order_by;
    state->test_fraction = needs_cutoff ? 0 : test_fraction;
    if (state->test_fraction > 0)
        collect_schema_and_choose_unit(ctx, state);
    else
        collect_schema(ctx, state, NULL);
    if (needs_cutoff && state->full_collector->n_rows) {
        const fm_schema *schema = fm_collector_finish(ctx, state->full_collector).schema;
        state->cutoff = fm_find_time_cutoff(
            ctx, create_remote_dataset(ctx, state, schema, state->full_collector, both_subsets),
            test_fraction);
        state->test_fraction = test_fraction;
        collect_schema(ctx, state, NULL);
    }
    fm_sharded_fit *result = state->result;
    result->n_rows = state->full_collector->n_rows;
    if (!result->n_rows)
        return;
    fm_collector_result rows = fm_collector_finish(ctx, state->full_collector);
    const char *skip_reason =
        test_fraction > 0 ? try_evaluate_holdout(ctx, state, rows.schema) : NULL;
    if (skip_reason)
        result->fit_result.notice = fm_format(ctx, "the model was not evaluated: %s", skip_reason);
    result->fit_result.trained =
        train_model(ctx, state, state->full_collector, &rows, both_subsets);
    result->positive_class_notice = rows.positive_class_notice;
}

bool fm_train_on_shards(fm_context *ctx, const fm_layout *layout, const fm_shards *shards,
                        double test_fraction, fm_sharded_fit *result)
{
    fm_layout pass_layout = *layout, schema_layout = *layout;
    pass_layout.table.storage_mode = FM_STORE_LEVELS;
    schema_layout.table.storage_mode =
        fm_is_single_pass(layout->config) ? FM_STORE_ACCUMULATOR : FM_STORE_LEVELS;
    coordinator state = {.shards = shards,
                         .layout = &schema_layout,
                         .schema_layout = fm_layout_write(ctx, &schema_layout),
                         .pass_layout = fm_layout_write(ctx, &pass_layout),
                         .test_fraction = test_fraction,
                         .result = result};
    *result = (fm_sharded_fit){.fit_result = {.config = layout->config, .metrics = FM_OBJECT}};
    fm_error error;
    if (fm_try(ctx, run_distributed_fit, &state, &error))
        return true;
    if (!state.is_abandoned)
        fm_raise_error(ctx, &error);
    result->transfer_reason = fm_strdup(ctx, error.message);
    return false;
}
