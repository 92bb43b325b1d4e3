/*
 * A mergeable summary of predictions, for evaluating a model on shards. Its size depends only on
 * the model's schema. All metrics are exact except AUC and average precision, which treat log-odds
 * within about 0.01 as tied. A digest lives as long as the context it was created on.
 */
#ifndef FM_METRICS_DIGEST_H
#define FM_METRICS_DIGEST_H

#include "core/metrics/metrics.h"

typedef struct fm_digest fm_digest;

/* `schema` is the model's, and must outlive the digest. No later call allocates on `ctx`. */
fm_digest *fm_digest_new(fm_context *ctx, const fm_schema *schema);
void fm_digest_add(fm_digest *digest, const fm_predictions *predictions);
void fm_digest_write(fm_writer *out, const fm_digest *digest);
/* Merges a digest that was written for the same schema. `in` is untrusted. */
void fm_digest_merge_serialized(fm_digest *digest, const fm_reader *in);
/* Returns the same object as fm_evaluate_predictions(). */
fm_json fm_digest_compute_metrics(fm_context *ctx, const fm_digest *digest);

#endif
