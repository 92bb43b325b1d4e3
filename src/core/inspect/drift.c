/*
 * Computes the population stability index (PSI) of a column in one pass over each table.
 *
 * Reference values are counted in hash buckets. A bucket's key is the value's sort key or hash
 * without its lowest `shift` bits. `shift` is the minimum that keeps the bucket count within its
 * limit, so it does not depend on row order. The buckets are then merged into bins, in which the
 * recent values are counted.
 */
#include "core/inspect/drift.h"

#include <math.h>

#include "core/base/assert.h"
#include "core/base/random.h"
#include "core/base/sort.h"
#include "core/data/key_hash.h"

#define MAX_NUMBER_BUCKETS 4096
#define MAX_LEVEL_BUCKETS 65536
#define QUANTILE_BINS 10
#define LEVEL_BINS 50
#define MIN_LEVEL_ROWS 10 /* for a separate bin, if there are over LEVEL_BINS levels */
#define MIN_FRACTION 1e-4 /* replaces a fraction of 0, whose logarithm is infinite */

enum {
    OTHER_BIN = LEVEL_BINS, /* rare levels */
    UNSEEN_BIN,
    NULL_BIN,
    N_BINS
};

typedef struct bucket {
    uint64_t key;
    uint64_t value; /* row count, or bin + 1 after binning; 0 in an empty slot */
} bucket;

struct fm_drift {
    fm_context *ctx;
    bool is_numeric, is_binned;
    int shift;
    bucket *buckets;
    size_t n_buckets, capacity;
    uint64_t edges[QUANTILE_BINS - 1]; /* the maximum key of each quantile bin */
    uint64_t counts[2][N_BINS];
    uint64_t n_singletons; /* levels in OTHER_BIN with exactly one reference row */
};

fm_drift *fm_drift_new(fm_context *ctx, bool is_numeric)
{
    fm_drift *drift = FM_NEW(ctx, fm_drift, 1);

    *drift = (fm_drift){ctx, is_numeric, .buckets = FM_ZEROS(ctx, bucket, 16), .capacity = 16};
    return drift;
}

static bucket *find_bucket(const fm_drift *drift, uint64_t key)
{
    FM_ASSERT(drift->n_buckets < drift->capacity);
    size_t slot = fm_random_to_index(key * UINT64_C(0x9E3779B97F4A7C15), drift->capacity);

    while (drift->buckets[slot].value != 0 && drift->buckets[slot].key != key)
        slot = (slot + 1) & (drift->capacity - 1);
    return &drift->buckets[slot];
}

static void add_to_bucket(fm_drift *drift, uint64_t key, uint64_t n_rows)
{
    bucket *found = find_bucket(drift, key);

    drift->n_buckets += found->value == 0;
    *found = (bucket){key, found->value + n_rows};
}

/* Doubles the hash table's capacity or, at the maximum capacity, the width of the buckets. */
static void rehash_buckets(fm_drift *drift)
{
    bucket *old_buckets = drift->buckets;
    size_t old_capacity = drift->capacity;
    int extra_shift =
        old_capacity == 2 * (size_t)(drift->is_numeric ? MAX_NUMBER_BUCKETS : MAX_LEVEL_BUCKETS);

    fm_check_interrupts(drift->ctx);
    drift->capacity <<= !extra_shift;
    drift->shift += extra_shift;
    drift->buckets = FM_ZEROS(drift->ctx, bucket, drift->capacity);
    drift->n_buckets = 0;
    for (size_t i = 0; i < old_capacity; i++)
        if (old_buckets[i].value != 0)
            add_to_bucket(drift, old_buckets[i].key >> extra_shift, old_buckets[i].value);
    fm_free(drift->ctx, old_buckets);
}

/* Each bin ends at the first bucket that reaches the next decile. `keys` is sorted. */
static void bin_numbers(fm_drift *drift, const uint64_t *keys)
{
    uint64_t total_rows = 0, cumulative_rows = 0;
    size_t bin = 0;

    for (size_t i = 0; i < drift->n_buckets; i++)
        total_rows += find_bucket(drift, keys[i])->value;
    memset(drift->edges, 0xff, sizeof drift->edges);
    for (size_t i = 0; i < drift->n_buckets; i++) {
        uint64_t n_rows = find_bucket(drift, keys[i])->value;
        bool is_bin_end = (cumulative_rows + n_rows) * QUANTILE_BINS / total_rows >
                          cumulative_rows * QUANTILE_BINS / total_rows;

        FM_ASSERT(bin < QUANTILE_BINS);
        drift->counts[FM_REFERENCE][bin] += n_rows;
        cumulative_rows += n_rows;
        if (is_bin_end && cumulative_rows < total_rows)
            drift->edges[bin++] = keys[i];
    }
}

static void bin_levels(fm_drift *drift, const uint64_t *keys)
{
    double *negated_counts = FM_NEW(drift->ctx, double, drift->n_buckets);
    const uint32_t *frequency_order;

    for (size_t i = 0; i < drift->n_buckets; i++)
        negated_counts[i] = -(double)find_bucket(drift, keys[i])->value;
    frequency_order = fm_argsort(drift->ctx, negated_counts, drift->n_buckets);
    for (size_t rank = 0; rank < drift->n_buckets; rank++) {
        bucket *level = find_bucket(drift, keys[frequency_order[rank]]);
        bool has_separate_bin =
            drift->n_buckets <= LEVEL_BINS || (rank < LEVEL_BINS && level->value >= MIN_LEVEL_ROWS);
        size_t bin = has_separate_bin ? rank : OTHER_BIN;

        drift->counts[FM_REFERENCE][bin] += level->value;
        drift->n_singletons += !has_separate_bin && level->value == 1;
        level->value = bin + 1;
    }
}

static void build_bins(fm_drift *drift)
{
    fm_mark mark = fm_get_mark(drift->ctx);
    uint64_t *keys = FM_NEW(drift->ctx, uint64_t, drift->n_buckets);
    size_t count = 0;

    for (size_t i = 0; i < drift->capacity; i++)
        if (drift->buckets[i].value != 0)
            keys[count++] = drift->buckets[i].key;
    FM_ASSERT(count == drift->n_buckets);
    fm_sort(drift->ctx, keys, NULL, count);
    /* Treat a column with few distinct numbers as categorical: a decile would hide a rare value. */
    drift->is_numeric &= count > QUANTILE_BINS;
    if (drift->is_numeric)
        bin_numbers(drift, keys);
    else
        bin_levels(drift, keys);
    drift->is_binned = true;
    fm_release_to_mark(drift->ctx, mark);
}

static void add_key(fm_drift *drift, fm_drift_sample sample, uint64_t key)
{
    size_t bin = 0;

    key >>= drift->shift;
    if (sample == FM_REFERENCE) {
        FM_ASSERT(!drift->is_binned);
        add_to_bucket(drift, key, 1);
        while (2 * drift->n_buckets > drift->capacity)
            rehash_buckets(drift);
        return;
    }
    if (!drift->is_binned)
        build_bins(drift);
    if (drift->is_numeric) {
        for (size_t i = 0; i < QUANTILE_BINS - 1; i++)
            bin += key > drift->edges[i];
    } else {
        bin = find_bucket(drift, key)->value;
        bin = bin > 0 ? bin - 1 : UNSEEN_BIN;
    }
    FM_ASSERT(bin < NULL_BIN);
    drift->counts[FM_RECENT][bin]++;
}

void fm_drift_add_number(fm_drift *drift, fm_drift_sample sample, double value)
{
    if (isnan(value))
        drift->counts[sample][NULL_BIN]++;
    else
        add_key(drift, sample, fm_encode_sort_key(value));
}

void fm_drift_add_label(fm_drift *drift, fm_drift_sample sample, const void *bytes, size_t length)
{
    add_key(drift, sample, fm_hash_bytes(bytes, length));
}

/* NaN if either table had no rows. */
static double compute_psi(fm_drift *drift)
{
    double totals[2] = {0, 0}, psi = 0, expected_unseen_fraction;

    if (!drift->is_binned)
        build_bins(drift);
    for (size_t bin = 0; bin < N_BINS; bin++) {
        totals[FM_REFERENCE] += (double)drift->counts[FM_REFERENCE][bin];
        totals[FM_RECENT] += (double)drift->counts[FM_RECENT][bin];
    }
    if (totals[FM_REFERENCE] == 0 || totals[FM_RECENT] == 0)
        return NAN;
    /* Unseen levels are expected at the rate of singletons (Good-Turing), which is not drift. */
    expected_unseen_fraction =
        FM_MIN((double)drift->n_singletons / totals[FM_REFERENCE],
               (double)drift->counts[FM_RECENT][UNSEEN_BIN] / totals[FM_RECENT]);
    for (size_t bin = 0; bin < N_BINS; bin++) {
        double reference_fraction = (double)drift->counts[FM_REFERENCE][bin] / totals[FM_REFERENCE];
        double recent_fraction = (double)drift->counts[FM_RECENT][bin] / totals[FM_RECENT];

        reference_fraction += bin == UNSEEN_BIN  ? expected_unseen_fraction
                              : bin == OTHER_BIN ? -expected_unseen_fraction
                                                 : 0;
        reference_fraction = FM_MAX(reference_fraction, MIN_FRACTION);
        recent_fraction = FM_MAX(recent_fraction, MIN_FRACTION);
        psi += (recent_fraction - reference_fraction) * log(recent_fraction / reference_fraction);
    }
    return psi;
}

fm_json fm_rank_columns_by_drift(fm_context *ctx, const fm_drift_column *columns, size_t n_columns)
{
    double *negated_psi = FM_NEW(ctx, double, n_columns);
    fm_json rows = FM_ARRAY;

    for (size_t i = 0; i < n_columns; i++) {
        fm_check_interrupts(ctx);
        negated_psi[i] = columns[i].drift ? -compute_psi(columns[i].drift) : NAN;
    }
    const uint32_t *ranking = fm_argsort(ctx, negated_psi, n_columns);
    for (size_t rank = 0; rank < n_columns; rank++) {
        const fm_drift_column *column = &columns[ranking[rank]];
        double psi = -negated_psi[ranking[rank]];
        const char *note =
            column->drift && isnan(psi) ? "one of the tables has no rows" : column->note;

        FM_ADD_ROW(ctx, &rows, fm_json_make_text(column->name), fm_json_make_number(psi),
                   fm_json_make_text(note));
    }
    return rows;
}
