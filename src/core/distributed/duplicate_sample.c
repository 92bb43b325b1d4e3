/*
 * Samples rows by hash, so that a sampled row comes with all its duplicates and with the rows that
 * differ only in the target. fm_analyze_duplicates() then runs on the sample.
 */
#include "core/distributed/duplicate_sample.h"

#include "core/data/split/split_keys.h"

#define TARGET_MASK UINT64_C(0xffff)
#define MAX_KEY_COUNT 64
#define MAX_BUCKET_FRACTION 0.1 /* above it, one row is too frequent to stay on one side */
#define MAX_MEAN_COUNT 10       /* above it, a sample that is not full may be a lookup table */
#define MAX_CONFLICT_FRACTION 0.1
/* FM_UNIT_OBSERVATION makes the whole holdout depend on the features, so it needs more evidence. */
#define MIN_OBSERVATION_RATE 0.2
#define MIN_OBSERVATION_DUPLICATES 8
#define N_UNIQUE_FEATURES 4

/* The index of the first key that is not below `key`. */
static size_t find_lower_bound(const fm_key_sample *sample, uint64_t key)
{
    size_t low = 0, high = sample->n_keys;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (sample->keys[middle] < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void insert_key(fm_key_sample *sample, uint64_t key, unsigned count)
{
    if (sample->n_keys == FM_SAMPLE_CAPACITY && key > sample->keys[FM_SAMPLE_CAPACITY - 1])
        return;
    uint16_t *cached =
        &sample->index_cache[key % FM_SAMPLE_CACHE_SIZE ^ (key >> 16) % FM_SAMPLE_CACHE_SIZE];
    if (*cached >= sample->n_keys || sample->keys[*cached] != key)
        *cached = (uint16_t)find_lower_bound(sample, key);
    size_t index = *cached;

    FM_ASSERT(index < FM_SAMPLE_CAPACITY);
    if (index == sample->n_keys || sample->keys[index] != key) {
        sample->n_keys += sample->n_keys < FM_SAMPLE_CAPACITY;
        size_t n_moved = sample->n_keys - 1 - index;
        memmove(sample->keys + index + 1, sample->keys + index, n_moved * sizeof *sample->keys);
        memmove(sample->counts + index + 1, sample->counts + index, n_moved);
        sample->keys[index] = key;
        sample->counts[index] = 0;
    }
    sample->counts[index] = (uint8_t)FM_MIN(sample->counts[index] + count, MAX_KEY_COUNT);
}

static void add_row(fm_key_sample *sample, uint64_t column_hash, uint64_t target_hash)
{
    sample->bucket_rows[(column_hash + target_hash) % FM_SAMPLE_BUCKETS]++;
    insert_key(sample, (column_hash & ~TARGET_MASK) | (target_hash & TARGET_MASK), 1);
}

void fm_duplicate_sample_add(fm_duplicate_sample *sample, const fm_streamed_row *row)
{
    add_row(&sample->by_identity, row->identity_hash, row->target_hash);
    add_row(&sample->by_features, row->feature_hash, row->target_hash);
}

typedef struct field_names {
    const char *keys, *counts, *bucket_rows;
} field_names;

static const field_names identity_fields = {"identity.keys", "identity.counts", "identity.buckets"};
static const field_names feature_fields = {"feature.keys", "feature.counts", "feature.buckets"};

static void write_keys(fm_writer *out, const field_names *names, const fm_key_sample *sample)
{
    fm_put_array(out, names->keys, FM_I64, sample->keys, sample->n_keys);
    fm_put_array(out, names->counts, FM_U8, sample->counts, sample->n_keys);
    fm_put_array(out, names->bucket_rows, FM_I64, sample->bucket_rows, FM_SAMPLE_BUCKETS);
}

void fm_duplicate_sample_write(fm_writer *out, const fm_duplicate_sample *sample)
{
    write_keys(out, &identity_fields, &sample->by_identity);
    write_keys(out, &feature_fields, &sample->by_features);
}

static void merge_keys(fm_key_sample *sample, const field_names *names, const fm_reader *in)
{
    size_t n_keys;
    const uint64_t *keys = fm_get_array_and_count(in, names->keys, FM_I64, &n_keys);
    const uint8_t *counts = fm_get_array(in, names->counts, FM_U8, n_keys);
    const uint64_t *bucket_rows = fm_get_array(in, names->bucket_rows, FM_I64, FM_SAMPLE_BUCKETS);

    fm_check_field(in, n_keys <= FM_SAMPLE_CAPACITY && !memchr(counts, 0, n_keys), names->counts);
    for (size_t i = 0; i < n_keys; i++)
        insert_key(sample, keys[i], counts[i]);
    for (size_t bucket = 0; bucket < FM_SAMPLE_BUCKETS; bucket++)
        sample->bucket_rows[bucket] += bucket_rows[bucket];
}

void fm_duplicate_sample_merge_serialized(fm_duplicate_sample *sample, const fm_reader *in)
{
    merge_keys(&sample->by_identity, &identity_fields, in);
    merge_keys(&sample->by_features, &feature_fields, in);
}

static bool has_dominant_row(const fm_key_sample *sample)
{
    double n_rows = 0, max_rows = 0;

    for (size_t bucket = 0; bucket < FM_SAMPLE_BUCKETS; bucket++) {
        n_rows += (double)sample->bucket_rows[bucket];
        max_rows = fmax(max_rows, (double)sample->bucket_rows[bucket]);
    }
    return max_rows > MAX_BUCKET_FRACTION * n_rows;
}

/* Whether the columns often repeat with different targets, as coded columns do. */
static bool has_many_conflicts(const fm_key_sample *sample)
{
    double n_conflicts = 0;

    for (size_t i = 1; i < sample->n_keys; i++)
        n_conflicts += (sample->keys[i] ^ sample->keys[i - 1]) <= TARGET_MASK;
    return n_conflicts > MAX_CONFLICT_FRACTION * (double)sample->n_keys;
}

/*
 * The sample lacks the columns' distributions, so the dataset's features decide the chance test of
 * fm_analyze_duplicates(). Several independent hashes of the key always pass it. A single one
 * passes only if the majority class seldom repeats, which `needs_unique_majority` asks for.
 */
static fm_duplicates analyze_sample(fm_context *ctx, const fm_key_sample *sample,
                                    bool is_classification, bool needs_unique_majority)
{
    size_t n_rows = 0;

    for (size_t i = 0; i < sample->n_keys; i++)
        n_rows += sample->counts[i];
    if (n_rows == sample->n_keys)
        return (fm_duplicates){0};
    needs_unique_majority |=
        sample->n_keys < FM_SAMPLE_CAPACITY && n_rows > MAX_MEAN_COUNT * sample->n_keys;

    fm_context *scratch = fm_context_create_child(ctx);
    fm_schema schema =
        fm_make_numeric_schema(scratch, needs_unique_majority ? 1 : N_UNIQUE_FEATURES, "hash");
    schema.task = is_classification ? FM_CLASSIFICATION : FM_REGRESSION;
    schema.n_classes = is_classification ? FM_MAX_STRATA - 1 : 0;
    fm_dataset *data = fm_dataset_new(scratch, &schema, 0, false);
    double *x = fm_allocate_rows(scratch, 1, (size_t)schema.n_features);

    for (size_t i = 0; i < sample->n_keys; i++) {
        uint64_t target = sample->keys[i] & TARGET_MASK;
        double y = (double)(is_classification ? target % (uint64_t)schema.n_classes : target);

        for (int32_t j = 0; j < schema.n_features; j++)
            x[j] = fm_random_to_uniform(fm_random(sample->keys[i] - target, (uint64_t)j));
        for (unsigned k = 0; k < sample->counts[i]; k++)
            fm_dataset_append(
                data,
                &(fm_block){.n_rows = 1, .stride = (size_t)schema.n_features, .x = x, .y = &y});
    }
    fm_duplicates duplicates =
        fm_analyze_duplicates(scratch, data, fm_allocate_split_keys(scratch, data));
    duplicates.are_replicas &= !has_dominant_row(sample);
    fm_free(ctx, scratch);
    return duplicates;
}

fm_stream_unit fm_choose_stream_unit(fm_context *ctx, const fm_duplicate_sample *sample,
                                     bool is_classification, bool has_other_features)
{
    const fm_key_sample *identities = &sample->by_identity;
    fm_duplicates by_identity = analyze_sample(ctx, identities, is_classification, false);
    /* If the sample has no duplicate, any that it missed are rare and may stay together. */
    bool repeats_by_chance =
        !by_identity.are_replicas &&
        (by_identity.count > 0 || has_many_conflicts(identities) || has_dominant_row(identities));
    fm_duplicates by_features = analyze_sample(ctx, &sample->by_features, is_classification,
                                               !(repeats_by_chance && has_other_features));

    if (by_features.are_replicas && by_features.rate >= MIN_OBSERVATION_RATE &&
        by_features.count >= MIN_OBSERVATION_DUPLICATES &&
        !(by_identity.are_replicas && 2 * by_identity.rate >= by_features.rate))
        return FM_UNIT_OBSERVATION;
    return repeats_by_chance ? FM_UNIT_ROW : FM_UNIT_IDENTITY;
}
