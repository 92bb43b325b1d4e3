/*
 * A fixed-size summary of the shards' duplicates, from which the coordinator chooses the holdout's
 * fm_stream_unit. It holds only hashes and counts, and depends neither on the row order nor on how
 * the rows are divided among shards. A zeroed struct is empty, and owns no other memory.
 */
#ifndef FM_DISTRIBUTED_DUPLICATE_SAMPLE_H
#define FM_DISTRIBUTED_DUPLICATE_SAMPLE_H

#include "core/base/serialization.h"
#include "core/data/split/splitter.h"

#define FM_SAMPLE_CAPACITY 512
#define FM_SAMPLE_BUCKETS 64
#define FM_SAMPLE_CACHE_SIZE 4096

/* A bottom-k sketch: the smallest distinct keys, each with its row count. */
typedef struct fm_key_sample {
    size_t n_keys;
    uint64_t
        keys[FM_SAMPLE_CAPACITY]; /* ascending: a hash of the columns, then one of the target */
    uint8_t counts[FM_SAMPLE_CAPACITY];         /* saturating */
    uint64_t bucket_rows[FM_SAMPLE_BUCKETS];    /* of all rows, sampled or not */
    uint16_t index_cache[FM_SAMPLE_CACHE_SIZE]; /* where a key was last found; may be stale */
} fm_key_sample;

typedef struct fm_duplicate_sample {
    fm_key_sample by_identity, by_features;
} fm_duplicate_sample;

void fm_duplicate_sample_add(fm_duplicate_sample *sample, const fm_streamed_row *row);
void fm_duplicate_sample_write(fm_writer *out, const fm_duplicate_sample *sample);
void fm_duplicate_sample_merge_serialized(fm_duplicate_sample *sample, const fm_reader *in);

/* `has_other_features`: some feature is not an identity column. */
fm_stream_unit fm_choose_stream_unit(fm_context *ctx, const fm_duplicate_sample *sample,
                                     bool is_classification, bool has_other_features);

#endif
