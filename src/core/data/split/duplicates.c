/*
 * Duplicates count as replicas if they are far more frequent than chance explains. Two estimates of
 * the chance that independent rows have equal features must both be well below the duplicate rate:
 *
 * - The conflict rate: how often equal features come with different targets. Replication adds no
 *   conflict. This estimate allows for correlated features, but is 0 for a noise-free target.
 * - The collision rate that the features' distribution implies (collision_rate.h).
 */
#include "core/data/split/duplicates.h"

#include "core/data/split/collision_rate.h"
#include "core/data/split/key_table.h"

#define MIN_DISTINCT_ROWS 50 /* with fewer, duplicates are never replicas */
#define MIN_DUPLICATE_RATE 0.01
#define MIN_RATE_OVER_CHANCE 3
/*
 * The minimum ratio of the duplicate rate to the conflict rate, which is low for an almost
 * noise-free target. MIN_RATE_OVER_CHANCE applies instead if the majority class has less than half
 * the duplicate rate.
 */
#define MIN_RATE_OVER_CONFLICTS 15
#define MIN_LOOKUP_MULTIPLICITY 5 /* mean rows per distinct row */
#define MIN_LOOKUP_DISPERSION 0.5 /* their variance over their mean; 1 for a Poisson count */

/* Rows and distinct rows per target. A regression's targets are hashed into the strata. */
typedef struct duplicate_stats {
    uint64_t *keys;
    bool *is_first; /* per row: no earlier row has its features and target */
    uint32_t n_rows[FM_MAX_STRATA], n_distinct[FM_MAX_STRATA];
    uint32_t majority;  /* the stratum with the most distinct rows */
    size_t n_conflicts; /* distinct rows outside it that have the features of another */
    uint64_t n_equal_pairs;
} duplicate_stats;

static void stratify_by_target(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    uint64_t *keys = (uint64_t *)arg + block->first;

    (void)ctx, (void)part;
    for (size_t row = 0; block->y && row < block->n_rows; row++)
        keys[row] = fm_set_stratum(keys[row], fm_get_stratum(fm_hash_number(block->y[row])));
}

static void hash_with_target_strata(fm_context *ctx, const fm_dataset *data, fm_hash_input input,
                                    uint64_t *keys)
{
    fm_hash_rows(ctx, data, input, 0, keys);
    if (data->schema.n_classes == 0)
        fm_dataset_scan(ctx, data, fm_dataset_choose_part_count(data, 1), stratify_by_target, keys);
}

static void count_distinct_row(void *arg, size_t row, int round, fm_key_entry *entry)
{
    duplicate_stats *stats = arg;
    uint32_t stratum = fm_get_stratum(stats->keys[row]);

    (void)round;
    stats->n_equal_pairs += entry->count;
    stats->is_first[row] = entry->count++ == 0;
    stats->n_rows[stratum]++;
    stats->n_distinct[stratum] += stats->is_first[row];
}

static void count_conflict(void *arg, size_t row, int round, fm_key_entry *entry)
{
    duplicate_stats *stats = arg;

    if (round == 0)
        entry->count += stats->is_first[row];
    else if (stats->is_first[row] && fm_get_stratum(stats->keys[row]) != stats->majority)
        stats->n_conflicts += entry->count > 1;
}

/*
 * Whether the rows look like draws from a lookup table: a category nearly identifies the distinct
 * rows, or these recur many times and as unevenly as in random sampling. The other features may
 * then be attributes of the drawn entry, whose values say nothing about chance. A key does not
 * count as such a category, since equal rows of one entity are the usual result of a join.
 */
static bool is_lookup_table(const fm_dataset *data, const duplicate_stats *stats, double n_distinct)
{
    for (int32_t j = 0; j < data->schema.n_features; j++)
        if (data->schema.features[j].role == FM_CATEGORY && !data->schema.features[j].is_key &&
            2.0 * data->schema.features[j].n_levels >= n_distinct)
            return true;
    double mean = (double)data->n_rows / n_distinct;
    double variance = 2 * (double)stats->n_equal_pairs / n_distinct + mean - mean * mean;
    return mean >= MIN_LOOKUP_MULTIPLICITY && variance >= MIN_LOOKUP_DISPERSION * mean;
}

static double compute_duplicate_rate(double n_rows, double n_distinct)
{
    return n_rows > 0 ? 1 - n_distinct / n_rows : 0;
}

/*
 * Oversampling multiplies the minority targets, and only they can show a high conflict rate when
 * one target dominates. So both rates are taken without the majority target.
 */
static fm_duplicates classify_duplicates(fm_context *ctx, const fm_dataset *data,
                                         duplicate_stats *stats, double n_distinct)
{
    for (uint32_t stratum = 1; stratum < FM_MAX_STRATA; stratum++)
        if (stats->n_distinct[stratum] > stats->n_distinct[stats->majority])
            stats->majority = stratum;
    double n_rows = (double)data->n_rows, n_majority_rows = stats->n_rows[stats->majority];
    double n_minority_distinct = n_distinct - stats->n_distinct[stats->majority];
    double rate = fmax(compute_duplicate_rate(n_rows, n_distinct),
                       compute_duplicate_rate(n_rows - n_majority_rows, n_minority_distinct));
    double max_chance_rate = rate / MIN_RATE_OVER_CHANCE;
    fm_duplicates duplicates = {(size_t)(n_rows - n_distinct), rate, false};

    if (rate < MIN_DUPLICATE_RATE || n_distinct < MIN_DISTINCT_ROWS)
        return duplicates;
    hash_with_target_strata(ctx, data, FM_HASH_FEATURES, stats->keys);
    fm_visit_equal_keys(ctx, stats->keys, data->n_rows, 2, count_conflict, stats);
    double majority_rate =
        data->schema.n_classes > 0
            ? compute_duplicate_rate(n_majority_rows, stats->n_distinct[stats->majority])
            : rate;
    double max_conflict_rate =
        2 * majority_rate < rate ? max_chance_rate : rate / MIN_RATE_OVER_CONFLICTS;
    if ((double)stats->n_conflicts > max_conflict_rate * n_minority_distinct)
        return duplicates;
    /* A majority class that seldom repeats also shows that chance collisions are rare. */
    duplicates.are_replicas = 2 * majority_rate < max_chance_rate ||
                              (!is_lookup_table(data, stats, n_distinct) &&
                               fm_estimate_collision_rate(ctx, data, stats->keys, stats->is_first,
                                                          n_distinct) < max_chance_rate);
    return duplicates;
}

fm_duplicates fm_analyze_duplicates(fm_context *ctx, const fm_dataset *data, uint64_t *scratch)
{
    duplicate_stats stats = {.keys = scratch, .is_first = FM_NEW(ctx, bool, data->n_rows)};
    size_t n_distinct = 0;

    hash_with_target_strata(ctx, data, FM_HASH_OBSERVATION, stats.keys);
    fm_visit_equal_keys(ctx, stats.keys, data->n_rows, 1, count_distinct_row, &stats);
    for (uint32_t stratum = 0; stratum < FM_MAX_STRATA; stratum++)
        n_distinct += stats.n_distinct[stratum];
    FM_ASSERT(n_distinct <= data->n_rows);
    fm_duplicates duplicates = classify_duplicates(ctx, data, &stats, (double)n_distinct);
    fm_free(ctx, stats.is_first);
    return duplicates;
}
