/*
 * A pass computes sums over all rows, given a request such as the current coefficients. The same
 * code runs on rows in memory, in a temporary file, or on shards, to which only the request and the
 * sums are transferred. A pass is a constant and has no state.
 */
#ifndef FM_DATA_PASS_H
#define FM_DATA_PASS_H

#include "core/data/dataset.h"

typedef struct fm_pass {
    const char *name;
    /* Adds a block's contribution to `sums`. Runs as a task. */
    void (*add)(fm_context *ctx, const void *request, const fm_block *rows, double *sums);
    /* Serialization of the request for a shard, which must not trust its bytes. */
    void (*write)(fm_writer *out, const void *request);
    const void *(*read)(fm_context *ctx, const fm_reader *in, const fm_schema *schema,
                        size_t *n_sums);
} fm_pass;

/* The interface to rows that remain on their shards. */
struct fm_remote_rows {
    void (*sum)(fm_context *ctx, const fm_dataset *data, const fm_pass *pass, const void *request,
                double *sums, size_t n_sums);
};

/* Sets `sums`. The result does not depend on the thread count. */
void fm_dataset_sum(fm_context *ctx, const fm_dataset *data, const fm_pass *pass,
                    const void *request, double *sums, size_t n_sums);

#endif
