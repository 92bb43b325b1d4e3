/* Executes one request on a shard. The request is untrusted. */
#include <math.h>
#include <string.h>

#include "core/algorithms/linear/train/objective.h"
#include "core/algorithms/linear/train/target.h"
#include "core/base/random.h"
#include "core/distributed/protocol.h"
#include "core/features/design.h"
#include "core/metrics/digest.h"
#include "core/registry/models.h"

static const fm_pass *const passes[] = {&fm_class_totals_pass, &fm_order_key_pass, &fm_profile_pass,
                                        &fm_objective_pass, &fm_poisson_target_pass};

struct fm_shard_job {
    fm_context *ctx;
    const fm_layout *layout;
    fm_request_type request_type;
    fm_stream_splitter splitter;
    const bool *is_identity;
    fm_duplicate_sample *sample; /* NULL unless requested */
    uint64_t checksum;
    fm_collector *collectors[2]; /* training and test; NULL skips that subset */

    fm_schema schema; /* this and the following fields are unset for FM_REQUEST_COLLECT_SCHEMA */
    const fm_pass *pass;
    const void *request;
    const double *class_weights;
    double *sums;
    size_t n_sums;
    const fm_model *model;
    const fm_recoder *recoder;
    fm_digest *digest;
};

static void add_to_sums(fm_context *ctx, const fm_shard_job *job, fm_block rows)
{
    if (job->class_weights) {
        double *w = FM_NEW(ctx, double, rows.n_rows);
        fm_apply_class_weights(ctx, job->class_weights, rows.n_rows, rows.y, rows.w, w);
        rows.w = w;
    }
    job->pass->add(ctx, job->request, &rows, job->sums);
}

static void add_to_digest(fm_context *ctx, const fm_shard_job *job, const fm_block *rows)
{
    const fm_model *model = job->model;
    size_t stride = model->schema.n_features;
    double *x = fm_allocate_rows(ctx, rows->n_rows, stride);
    double *response = FM_NEW(ctx, double, rows->n_rows * model->n_responses);
    fm_recode_rows(job->recoder, rows, x);
    fm_model_score(ctx, model, x, stride, rows->n_rows, FM_RESPONSE, response);
    fm_digest_add(job->digest,
                  &(fm_predictions){&model->schema, rows->n_rows, rows->y, rows->w, response});
}

/* False once a row has a level or an array length that the coordinator's schema lacks. */
static bool matches_schema(fm_collector *collector, const fm_schema *schema)
{
    const fm_schema *actual = fm_collector_update_schema(collector);
    bool matches = actual->n_features == schema->n_features && actual->task == schema->task &&
                   actual->n_classes == schema->n_classes && !collector->has_unknown_width;
    for (int32_t f = 0; matches && f < actual->n_features; f++)
        matches = actual->features[f].role == schema->features[f].role &&
                  actual->features[f].n_levels == schema->features[f].n_levels;
    return matches;
}

static void consume_block(fm_collector *collector, const fm_block *rows)
{
    const fm_shard_job *job = collector->sink_arg;
    if (!matches_schema(collector, &job->schema))
        return; /* the coordinator detects the change by the checksum */
    fm_context *scratch = fm_context_create_child(job->ctx);
    if (job->request_type == FM_REQUEST_SUM)
        add_to_sums(scratch, job, *rows);
    else
        add_to_digest(scratch, job, rows);
    fm_free(job->ctx, scratch);
}

/* A collector that is preloaded with the schema's levels and classes, so it assigns their codes. */
static fm_collector *create_preloaded_collector(fm_shard_job *job, const fm_reader *in)
{
    const fm_layout *layout = job->layout;
    const fm_schema *schema = &job->schema;
    fm_collector *collector = fm_collector_new(job->ctx, layout);
    fm_check_field(in, layout->table.storage_mode == FM_STORE_LEVELS, "layout");
    for (int32_t i = 0, f = 0; i < layout->n_inputs; f += collector->inputs[i++].width) {
        fm_check_field(in, f < schema->n_features, "features");
        if (!collector->inputs[i].width)
            fm_collector_set_input_width(collector, i, fm_schema_get_column_width(schema, f));
        const fm_feature *feature = &schema->features[f];
        for (int32_t k = 0; layout->inputs[i].role == FM_CATEGORY && k < feature->n_levels; k++)
            fm_collector_encode_level(collector, i,
                                      (fm_bytes){feature->levels[k], strlen(feature->levels[k])});
    }
    for (int32_t k = 0; layout->task == FM_CLASSIFICATION && k < schema->n_classes; k++)
        fm_collector_encode_class(collector,
                                  (fm_bytes){schema->classes[k], strlen(schema->classes[k])});
    fm_check_field(in, matches_schema(collector, schema) && schema->task != FM_TRANSFORMATION,
                   "features");
    collector->sink = consume_block;
    collector->sink_arg = job;
    return collector;
}

static void read_sum_request(fm_shard_job *job, const fm_reader *in)
{
    const char *name = fm_get_text(in, "pass");
    for (size_t i = 0; i < FM_LENGTH(passes); i++)
        if (strcmp(passes[i]->name, name) == 0)
            job->pass = passes[i];
    fm_check_field(in, job->pass != NULL, "pass");
    job->request = job->pass->read(job->ctx, in, &job->schema, &job->n_sums);
    job->sums = FM_ZEROS(job->ctx, double, job->n_sums);
    if (job->schema.n_classes && fm_find_field(in, "class_weights"))
        job->class_weights = fm_get_finite_array(in, "class_weights", job->schema.n_classes);
}

static void read_evaluation_request(fm_shard_job *job, const fm_reader *in)
{
    job->model = fm_model_load(job->ctx, fm_get_bytes(in, "model"));
    const fm_schema *model_schema = &job->model->schema;
    fm_check_field(in,
                   model_schema->task == job->schema.task &&
                       model_schema->n_classes == job->schema.n_classes,
                   "model");
    job->recoder = fm_recoder_new(job->ctx, &job->schema, model_schema);
    job->digest = fm_digest_new(job->ctx, model_schema);
}

fm_shard_job *fm_shard_job_open(fm_context *ctx, fm_bytes request, fm_json_parser *parse)
{
    request.data = fm_memdup(ctx, request.data, request.size, 1);
    fm_reader in = fm_reader_open(ctx, FM_STATE, request);
    fm_shard_job *job = FM_NEW(ctx, fm_shard_job, 1);
    *job = (fm_shard_job){.ctx = ctx,
                          .layout = fm_layout_read(ctx, fm_state_get_layout(&in), parse),
                          .request_type = (fm_request_type)fm_get_integer(&in, "request_type", 0,
                                                                          FM_REQUEST_EVALUATE)};
    const fm_table *table = &job->layout->table;
    job->splitter = fm_create_stream_splitter(
        ctx, (fm_split_config){1, fm_get_number(&in, "test_fraction"), job->layout->config->seed},
        table->order_by   ? FM_KEY_TIME
        : table->group_by ? FM_KEY_GROUP
                          : 0u,
        fm_get_number(&in, "cutoff"),
        (fm_stream_unit)fm_get_integer(&in, "stream_unit", 0, FM_UNIT_ROW));
    job->is_identity = fm_get_array(&in, "is_identity", FM_BOOL, (size_t)table->n_columns);
    if (fm_find_field(&in, "sample_duplicates"))
        job->sample = FM_ZEROS(ctx, fm_duplicate_sample, 1);
    if (job->request_type == FM_REQUEST_COLLECT_SCHEMA) {
        job->collectors[0] = fm_collector_new_undeferred(ctx, job->layout);
        job->collectors[1] = fm_collector_new_undeferred(ctx, job->layout);
        return job;
    }
    job->schema = fm_schema_read(&in);
    fm_collector *collector = create_preloaded_collector(job, &in);
    int64_t subsets = fm_get_integer(&in, "sides", 1, FM_TRAINING_SUBSET | FM_TEST_SUBSET);
    job->collectors[0] = subsets & FM_TRAINING_SUBSET ? collector : NULL;
    job->collectors[1] = subsets & FM_TEST_SUBSET ? collector : NULL;
    if (job->request_type == FM_REQUEST_SUM)
        read_sum_request(job, &in);
    else
        read_evaluation_request(job, &in);
    return job;
}

const fm_layout *fm_shard_job_get_layout(const fm_shard_job *job)
{
    return job->layout;
}

const bool *fm_shard_job_get_identity_flags(const fm_shard_job *job)
{
    return job->is_identity;
}

fm_collector *fm_shard_job_route_row(fm_shard_job *job, const fm_streamed_row *row)
{
    bool is_test = fm_assign_streamed_row(&job->splitter, row);
    job->checksum += fm_random(row->identity_hash + row->target_hash + row->other_hash, is_test);
    /* A row with a key goes by that key, and one without a target is skipped. */
    if (job->sample && isnan(row->key) && row->target_hash)
        fm_duplicate_sample_add(job->sample, row);
    return job->collectors[is_test];
}

fm_bytes fm_shard_job_write_response(fm_shard_job *job)
{
    fm_context *ctx = job->ctx;
    for (int subset = 0; subset < 2; subset++)
        if (job->collectors[subset])
            fm_collector_flush(job->collectors[subset]);
    fm_writer *out = fm_writer_new(ctx, FM_STATE);
    fm_put_integer(out, "checksum", (int64_t)job->checksum);
    for (int subset = 0; job->request_type == FM_REQUEST_COLLECT_SCHEMA && subset < 2; subset++) {
        fm_bytes state = fm_state_write(ctx, job->collectors[subset], (fm_bytes){"", 0});
        fm_put_bytes(out, subset ? "held_out" : "training", state);
    }
    if (job->sample)
        fm_duplicate_sample_write(out, job->sample);
    if (job->request_type == FM_REQUEST_SUM)
        fm_put_array(out, "sums", FM_F64, job->sums, job->n_sums);
    if (job->request_type == FM_REQUEST_EVALUATE)
        fm_digest_write(out, job->digest);
    return fm_writer_finish(out);
}
