/*
 * For independent features the collision rate is n_distinct times the product of the features'
 * collision probabilities. That is far too low for dependent features, so the product is built one
 * feature at a time while a sample of the distinct rows is partitioned by the same features:
 *
 * - A feature that splits no part is a function of the earlier ones, and adds no factor.
 * - The rate never falls below the number of other rows that a row's part is observed to have.
 */
#include "core/data/split/collision_rate.h"

#include "core/data/split/key_table.h"

#define MAX_FEATURES 256 /* later ones are ignored, which can only raise the rate */
#define MIN_SAMPLE_ROWS 2048
/* A sample of this many times sqrt(n_distinct) rows has 128 equal pairs at a rate of 1. */
#define SAMPLE_FACTOR 16

typedef struct sampled_feature {
    uint32_t *hashes;   /* of its value in each sampled row */
    double probability; /* that two distinct rows have the same value */
} sampled_feature;

typedef struct row_sample {
    const uint64_t *keys;
    const bool *is_distinct;
    double n_distinct;
    uint32_t max_key; /* for the low 32 bits of a sampled row's key */
    size_t n_rows;
    int32_t n_features;
    sampled_feature features[MAX_FEATURES];
    uint64_t *parts; /* per sampled row: a hash of the features that partition it so far */
} row_sample;

static bool is_sampled(const row_sample *sample, size_t row)
{
    return sample->is_distinct[row] && (uint32_t)sample->keys[row] <= sample->max_key;
}

static void append_sampled_rows(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    row_sample *sample = arg;

    (void)ctx, (void)part;
    for (size_t row = 0; row < block->n_rows; row++) {
        if (!is_sampled(sample, block->first + row))
            continue;
        const double *x = block->x + row * block->stride;
        for (int32_t j = 0; j < sample->n_features; j++)
            sample->features[j].hashes[sample->n_rows] = (uint32_t)fm_hash_number(x[j]);
        for (int32_t i = 0; i < block->references.count; i++) {
            const int32_t j = block->references.features[i];
            if (j < sample->n_features && !isnan(x[j]))
                sample->features[j].hashes[sample->n_rows] =
                    (uint32_t)(fm_decode_reference(x[j])->hash >> 32);
        }
        sample->n_rows++;
    }
}

static void collect_sample(fm_context *ctx, const fm_dataset *data, row_sample *sample)
{
    double size = fmax(MIN_SAMPLE_ROWS, SAMPLE_FACTOR * sqrt(sample->n_distinct));
    size_t capacity = 0;

    sample->max_key = (uint32_t)(fmin(size / sample->n_distinct, 1) * UINT32_MAX);
    for (size_t row = 0; row < data->n_rows; row++) {
        fm_check_interrupts_at_row(ctx, row);
        capacity += is_sampled(sample, row);
    }
    sample->n_features = FM_MIN(data->schema.n_features, MAX_FEATURES);
    for (int32_t j = 0; j < sample->n_features; j++)
        sample->features[j].hashes = FM_NEW(ctx, uint32_t, capacity);
    sample->parts = FM_NEW(ctx, uint64_t, capacity);
    fm_dataset_scan(ctx, data, 1, append_sampled_rows, sample);
    FM_ASSERT(sample->n_rows == capacity);
}

static void count_equal_pairs(void *n_pairs, size_t row, int round, fm_key_entry *entry)
{
    (void)row, (void)round;
    *(uint64_t *)n_pairs += entry->count++;
}

static void reset_partition(row_sample *sample)
{
    memset(sample->parts, 0, sample->n_rows * sizeof *sample->parts);
}

/* Splits the parts by `feature`. Returns the probability that two rows are then in one part. */
static double refine_partition(fm_context *ctx, row_sample *sample, const sampled_feature *feature)
{
    double n_rows = (double)sample->n_rows;
    uint64_t n_pairs = 0;

    for (size_t row = 0; row < sample->n_rows; row++)
        sample->parts[row] = fm_random(sample->parts[row], feature->hashes[row]);
    fm_visit_equal_keys(ctx, sample->parts, sample->n_rows, 1, count_equal_pairs, &n_pairs);
    return n_pairs ? 2 * (double)n_pairs / (n_rows * (n_rows - 1)) : 0;
}

/* Sets the probabilities, and sorts the features by them in descending order. */
static void rank_features(fm_context *ctx, row_sample *sample)
{
    for (int32_t j = 0; j < sample->n_features; j++) {
        sampled_feature feature = sample->features[j];
        int32_t index = j;

        reset_partition(sample);
        feature.probability =
            fmin(refine_partition(ctx, sample, &feature) + 1 / sample->n_distinct, 1);
        for (; index > 0 && sample->features[index - 1].probability < feature.probability; index--)
            sample->features[index] = sample->features[index - 1];
        sample->features[index] = feature;
    }
}

/*
 * Nearly unique features come last, since they determine all others. They all count as factors,
 * unless the repeating features determine them. `is_reversed` reverses the order of the latter.
 */
static double estimate_rate_in_order(fm_context *ctx, row_sample *sample, bool is_reversed)
{
    const sampled_feature *features = sample->features;
    double rate = sample->n_distinct, joint_probability = 1, unique_factor = 1;
    int32_t n_repeating = 0;
    bool are_determined = true;

    while (n_repeating < sample->n_features &&
           features[n_repeating].probability * sample->n_distinct >= 2)
        n_repeating++;
    reset_partition(sample);
    for (int32_t j = 0; j < n_repeating && joint_probability > 0; j++) {
        const sampled_feature *feature = &features[is_reversed ? n_repeating - 1 - j : j];
        double refined_probability = refine_partition(ctx, sample, feature);

        if (refined_probability < joint_probability)
            rate = fmax(rate * feature->probability, refined_probability * sample->n_distinct);
        joint_probability = refined_probability;
    }
    for (int32_t j = n_repeating; j < sample->n_features && joint_probability > 0; j++) {
        are_determined =
            are_determined && refine_partition(ctx, sample, &features[j]) == joint_probability;
        unique_factor *= features[j].probability;
    }
    return are_determined ? rate : rate * unique_factor;
}

double fm_estimate_collision_rate(fm_context *ctx, const fm_dataset *data, const uint64_t *keys,
                                  const bool *is_distinct, double n_distinct)
{
    fm_context *scratch = fm_context_create_child(ctx);
    row_sample sample = {keys, is_distinct, n_distinct};

    collect_sample(scratch, data, &sample);
    rank_features(scratch, &sample);
    /* A dependent feature is dropped only if it follows those that determine it. */
    double rate = fmax(estimate_rate_in_order(scratch, &sample, false),
                       estimate_rate_in_order(scratch, &sample, true));
    fm_free(ctx, scratch);
    return rate;
}
