/*
 * Training on rows that remain on their shards. The coordinator sends every shard the same request,
 * and receives a response whose size does not depend on the row count. Both use the stored format.
 * A shard keeps no state between requests.
 *
 * FM_REQUEST_COLLECT_SCHEMA returns one collector state for the training rows and one for the test
 * rows, and on request a duplicate sample. FM_REQUEST_SUM returns the sums of one pass
 * (core/data/pass.h). FM_REQUEST_EVALUATE returns a digest of a model's metrics on the test rows.
 */
#ifndef FM_DISTRIBUTED_PROTOCOL_H
#define FM_DISTRIBUTED_PROTOCOL_H

#include "core/data/pass.h"
#include "core/distributed/duplicate_sample.h"
#include "core/ingest/state.h"
#include "core/selection/holdout.h"

typedef enum fm_request_type {
    FM_REQUEST_COLLECT_SCHEMA,
    FM_REQUEST_SUM,
    FM_REQUEST_EVALUATE
} fm_request_type;

enum {
    FM_TRAINING_SUBSET = 1 << 0,
    FM_TEST_SUBSET = 1 << 1
};

/* The shard's side: worker.c. A job lasts for one request. */
typedef struct fm_shard_job fm_shard_job;

fm_shard_job *fm_shard_job_open(fm_context *ctx, fm_bytes request, fm_json_parser *parse);
const fm_layout *fm_shard_job_get_layout(const fm_shard_job *job);
/* For each column of the layout, whether it is an identity column. */
const bool *fm_shard_job_get_identity_flags(const fm_shard_job *job);
/* Returns the collector for a row, or NULL if this job skips the row. */
fm_collector *fm_shard_job_route_row(fm_shard_job *job, const fm_streamed_row *row);
fm_bytes fm_shard_job_write_response(fm_shard_job *job);

/* The coordinator's side: coordinator.c. */
typedef struct fm_shards {
    /* Returns the shards' concatenated responses, allocated on `ctx`. */
    fm_bytes (*broadcast)(fm_context *ctx, void *arg, fm_bytes request);
    void *arg;
    const bool *is_identity; /* per column of the layout: the holdout hashes it */
} fm_shards;

/* The reason why this fit must transfer the rows to the coordinator, or NULL. */
const char *fm_get_row_transfer_reason(fm_context *ctx, const fm_layout *layout);

typedef struct fm_sharded_fit {
    fm_fit_result fit_result;
    size_t n_rows; /* if 0, nothing else is set */
    const char *positive_class_notice;
    const char *transfer_reason; /* set if fm_train_on_shards() returns false */
} fm_sharded_fit;

/* As fm_train_with_holdout(). Returns false if the rows must be transferred after all. */
bool fm_train_on_shards(fm_context *ctx, const fm_layout *layout, const fm_shards *shards,
                        double test_fraction, fm_sharded_fit *result);

/* cutoff.c: returns the order_by value that about `test_fraction` of the rows reach or exceed. */
double fm_find_time_cutoff(fm_context *ctx, const fm_dataset *data, double test_fraction);
extern const fm_pass fm_order_key_pass;

#endif
