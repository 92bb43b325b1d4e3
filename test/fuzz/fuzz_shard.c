/* Fuzzes the shard's side of distributed training, whose requests are untrusted. */
#include "fuzz.h"

#include <math.h>

#include "core/base/random.h"
#include "core/distributed/protocol.h"

#define N_ROWS 60
#define SEEDS_PER_FIT 6

static fm_bytes handle_request(fm_context *ctx, fm_bytes request)
{
    fm_shard_job *job = fm_shard_job_open(ctx, request, fuzz_parse_json);
    for (int i = 0; i < N_ROWS; i++) {
        fm_streamed_row row = {fm_random(0, i % 55), fm_random(1, i), fm_random(2, i % 5), 0,
                               i % 4 ? NAN : (double)i};
        fm_collector *collector = fm_shard_job_route_row(job, &row);
        if (collector)
            fuzz_collect_row(collector, i);
    }
    return fm_shard_job_write_response(job);
}

void fuzz_run_input(fm_context *ctx, fm_bytes input)
{
    handle_request(ctx, fuzz_fix_header(ctx, input));
}

/* Adds a fit's first requests, and the one that contains a model, as seeds. */
static fm_bytes record_and_handle_request(fm_context *ctx, void *n_requests, fm_bytes request)
{
    fm_reader in = fm_reader_open(ctx, FM_STATE, request);
    if (++*(int *)n_requests <= SEEDS_PER_FIT || fm_find_field(&in, "model"))
        fuzz_add_seed(request);
    return handle_request(ctx, request);
}

void fuzz_make_seeds(fm_context *ctx)
{
    for (const test_config *config = test_configs; config < test_configs + n_test_configs;
         config++) {
        const fm_layout *layout = fuzz_build_layout(ctx, config, FM_STORE_ROWS);
        int n_requests = 0;
        fm_shards shards = {record_and_handle_request, &n_requests,
                            FM_ZEROS(ctx, bool, layout->table.n_columns)};
        fm_sharded_fit result;
        if (!fm_get_row_transfer_reason(ctx, layout))
            fm_train_on_shards(ctx, layout, &shards, config->n_classes < 0 ? 0 : 0.3, &result);
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    return fuzz_mutate_fields(data, size, max_size, seed);
}
