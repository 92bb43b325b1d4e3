/* The splitter's hash-threshold holdout, for rows that are seen one at a time. */
#include <math.h>

#include "core/base/random.h"
#include "core/data/split/splitter.h"

#define N_COUNTERS 65536
#define MAX_PROBES 4

typedef struct fm_row_counter {
    uint64_t row_hash;
    uint64_t count;
} fm_row_counter;

fm_stream_splitter fm_create_stream_splitter(fm_context *ctx, fm_split_config config, unsigned keys,
                                             double time_cutoff, fm_stream_unit unit)
{
    FM_ASSERT(config.n_folds == 1 && fm_count_keys(keys) <= 1);
    return (fm_stream_splitter){
        config, keys, time_cutoff, unit,
        unit == FM_UNIT_ROW ? FM_ZEROS(ctx, fm_row_counter, N_COUNTERS + MAX_PROBES) : NULL};
}

/*
 * How often the row has occurred before, so that its duplicates are assigned independently. Only
 * the first distinct rows get a counter, which suffices: duplicates matter when few rows are
 * distinct.
 */
static uint64_t count_occurrence(fm_stream_splitter *splitter, uint64_t row_hash)
{
    fm_row_counter *counter = &splitter->counters[row_hash % N_COUNTERS];

    for (int probe = 0; probe < MAX_PROBES; probe++, counter++) {
        if (!counter->count || counter->row_hash == row_hash) {
            counter->row_hash = row_hash;
            return counter->count++;
        }
    }
    return 0;
}

static uint64_t hash_unit(fm_stream_splitter *splitter, const fm_streamed_row *row)
{
    if (splitter->unit == FM_UNIT_OBSERVATION)
        return row->feature_hash + row->target_hash;
    if (splitter->unit == FM_UNIT_IDENTITY)
        return fm_random(row->identity_hash + row->target_hash, 0);
    /* Rows with one counter must be interchangeable, or the result would depend on their order. */
    uint64_t row_hash = row->identity_hash + row->target_hash + row->other_hash;
    return fm_random(row_hash, count_occurrence(splitter, row_hash));
}

bool fm_assign_streamed_row(fm_stream_splitter *splitter, const fm_streamed_row *row)
{
    const fm_split_config *config = &splitter->config;

    if (!(config->test_fraction > 0))
        return false;
    if (splitter->keys & FM_KEY_TIME)
        return row->key >= splitter->time_cutoff;
    uint64_t hash = (splitter->keys & FM_KEY_GROUP) && !isnan(row->key) ? (uint64_t)row->key
                                                                        : hash_unit(splitter, row);
    return fm_random_to_uniform(fm_random(hash, config->seed)) < config->test_fraction;
}
