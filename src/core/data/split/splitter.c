/*
 * Assigning rows to folds. A unit is a set of rows with one split key: a group, the replicas of a
 * row, or a single row. Units are divided into partitions, and times into periods.
 */
#include "core/data/split/splitter.h"

#include <math.h>

#include "core/base/random.h"
#include "core/base/sort.h"
#include "core/data/split/split_keys.h"

#define FOLD_BYTES_PER_ROW 40
#define MIN_NOTICE_DISTINCT_ROWS 50
/* An inner fold needs this fraction of its nominal training rows and test rows. */
#define MIN_FOLD_SIZE_FRACTION 0.2
#define SUFFICIENT_TEST_ROWS 30 /* whatever the nominal size */
/* An inner fold may lack a rarer class, or else many rare classes would leave no fold. */
#define MIN_REQUIRED_CLASS_FRACTION 0.01

/* Random streams of one seed that are unrelated to the folds. */
enum {
    SAMPLE_STREAM = 1,
    ORDER_STREAM
};

typedef struct fold_builder {
    const fm_dataset *data;
    fm_split_config config;
    unsigned keys; /* those of data->keys that apply */
    bool allows_null_times;
    fm_folds folds;
    size_t n_units, n_times; /* counted for more than one fold */
} fold_builder;

/* Fills `keys` so that two rows have equal keys only if they are replicas. */
static fm_duplicates compute_row_keys(fm_context *ctx, const fm_dataset *data, uint64_t seed,
                                      uint64_t *keys)
{
    fm_duplicates duplicates = fm_analyze_duplicates(ctx, data, keys);

    fm_compute_independent_keys(ctx, data, seed, duplicates.count > 0, keys);
    if (duplicates.are_replicas)
        fm_merge_duplicate_keys(ctx, data, seed, keys);
    return duplicates;
}

/* A group's stratum is the rarest of its classes. Rows with a NULL group count as ungrouped. */
static uint64_t *compute_unit_keys(fm_context *ctx, fold_builder *builder)
{
    const fm_dataset *data = builder->data;
    uint64_t seed = builder->config.seed, *keys = fm_allocate_split_keys(ctx, data);

    if (!(builder->keys & FM_KEY_GROUP)) {
        builder->folds.duplicates = compute_row_keys(ctx, data, seed, keys);
        return keys;
    }
    if (fm_hash_rows(ctx, data, FM_HASH_GROUP, seed, keys)) {
        compute_row_keys(ctx, data, seed, keys);
        fm_hash_rows(ctx, data, FM_HASH_GROUP, seed, keys);
    }
    fm_assign_rarest_stratum(ctx, keys, data->n_rows, fm_count_strata(&data->schema));
    return keys;
}

static uint64_t *compute_time_keys(fm_context *ctx, const fold_builder *builder)
{
    const fm_dataset *data = builder->data;

    fm_dataset_reserve_memory(ctx, data, data->n_rows * (sizeof(double) + sizeof(bool)));
    double *times = fm_dataset_copy_column(ctx, data, fm_get_key_column(data, FM_KEY_TIME));

    for (size_t row = 0; row < data->n_rows; row++) {
        fm_check_interrupts_at_row(ctx, row);
        if (isnan(times[row]) && !builder->allows_null_times)
            fm_fail(ctx, FM_DATA_EXCEPTION,
                    "Filter those rows out with a view, or order by another column.",
                    "the order_by column is NULL in some rows");
        uint64_t key = fm_encode_sort_key(isnan(times[row]) ? -INFINITY : times[row]);
        memcpy(&times[row], &key, sizeof key);
    }
    return (void *)times;
}

/* The index at which each run of equal keys starts, followed by `n_keys`. */
static uint32_t *find_runs(fm_context *ctx, const uint64_t *sorted, size_t n_keys, size_t *n_runs)
{
    uint32_t *starts = FM_NEW(ctx, uint32_t, n_keys + 1);

    *n_runs = 0;
    for (size_t i = 0; i < n_keys; i++) {
        fm_check_interrupts_at_row(ctx, i);
        FM_ASSERT(i == 0 || sorted[i] >= sorted[i - 1]);
        if (i == 0 || sorted[i] != sorted[i - 1])
            starts[(*n_runs)++] = (uint32_t)i;
    }
    starts[*n_runs] = (uint32_t)n_keys;
    return starts;
}

/*
 * Within each stratum, the units go in descending size to the partition with the fewest rows of
 * that stratum. Lowers folds.count to the number of units.
 */
static void assign_partitions(fm_context *ctx, fold_builder *builder)
{
    fm_folds *folds = &builder->folds;
    uint64_t *keys = compute_unit_keys(ctx, builder);
    const uint32_t *rows = fm_argsort_keys(ctx, keys, folds->n_rows);
    const uint32_t *starts = find_runs(ctx, keys, folds->n_rows, &builder->n_units);

    folds->count = (int32_t)FM_MIN((size_t)folds->count, builder->n_units);
    for (size_t unit = 0; unit < builder->n_units; unit++) {
        fm_check_interrupts_at_row(ctx, unit);
        keys[unit] = fm_set_stratum(UINT32_MAX - (starts[unit + 1] - starts[unit]),
                                    fm_get_stratum(keys[starts[unit]]));
    }
    const uint32_t *units = fm_argsort_keys(ctx, keys, builder->n_units);
    /* Per partition: its rows of the current stratum << 32 | all its rows. */
    uint64_t *sizes = FM_ZEROS(ctx, uint64_t, (size_t)folds->count);

    for (size_t i = 0; i < builder->n_units; i++) {
        uint32_t start = starts[units[i]], end = starts[units[i] + 1];
        bool starts_stratum = i > 0 && fm_get_stratum(keys[i]) != fm_get_stratum(keys[i - 1]);
        int32_t smallest = 0;

        fm_check_interrupts(ctx);
        for (int32_t partition = 0; partition < folds->count; partition++) {
            if (starts_stratum)
                sizes[partition] &= UINT32_MAX;
            if (sizes[partition] < sizes[smallest])
                smallest = partition;
        }
        sizes[smallest] += (uint64_t)(end - start) << 32 | (end - start);
        for (uint32_t j = start; j < end; j++)
            folds->partition[rows[j]] = (uint16_t)smallest;
    }
}

/*
 * folds.count + 1 periods, as equal in size as tied times allow; the first takes the remainder.
 * Lowers folds.count to below the number of distinct times.
 */
static void assign_periods(fm_context *ctx, fold_builder *builder)
{
    fm_folds *folds = &builder->folds;
    uint64_t *keys = compute_time_keys(ctx, builder);
    const uint32_t *rows = fm_argsort_keys(ctx, keys, folds->n_rows);
    const uint32_t *starts = find_runs(ctx, keys, folds->n_rows, &builder->n_times);

    folds->count = (int32_t)FM_MIN((size_t)folds->count, builder->n_times - 1);
    size_t run = 0, period_rows = folds->n_rows / (size_t)(folds->count + 1);
    for (int32_t period = 0; period <= folds->count; period++) {
        size_t n_later_periods = (size_t)(folds->count - period);
        size_t end = folds->n_rows - n_later_periods * period_rows;

        do {
            for (uint32_t i = starts[run]; i < starts[run + 1]; i++) {
                fm_check_interrupts_at_row(ctx, i);
                folds->period[rows[i]] = (uint16_t)period;
            }
            run++;
        } while (run + n_later_periods < builder->n_times &&
                 (size_t)starts[run] + starts[run + 1] <= 2 * end);
    }
    FM_ASSERT(run == builder->n_times);
}

static void build_k_folds(fm_context *ctx, fold_builder *builder)
{
    fm_folds *folds = &builder->folds;

    fm_dataset_reserve_memory(ctx, builder->data, folds->n_rows * FOLD_BYTES_PER_ROW);
    if (builder->keys != FM_KEY_TIME)
        folds->partition = FM_NEW(ctx, uint16_t, folds->n_rows);
    if (builder->keys & FM_KEY_TIME)
        folds->period = FM_NEW(ctx, uint16_t, folds->n_rows);
    fm_mark mark = fm_get_mark(ctx);
    if (folds->partition)
        assign_partitions(ctx, builder);
    fm_release_to_mark(ctx, mark);
    if (folds->period)
        assign_periods(ctx, builder);
    fm_release_to_mark(ctx, mark);
}

/* `top_label` for the rows with the top keys, and !top_label for the other rows. Frees `keys`. */
static uint16_t *label_top_keys(fm_context *ctx, const fold_builder *builder, uint64_t *keys,
                                int32_t n_strata, uint16_t top_label)
{
    size_t n_rows = builder->folds.n_rows;
    bool *is_top = FM_NEW(ctx, bool, n_rows);

    fm_select_top_keys(ctx, keys, n_rows, n_strata, builder->config.test_fraction, is_top);
    fm_free(ctx, keys);
    uint16_t *labels = FM_NEW(ctx, uint16_t, n_rows);
    for (size_t row = 0; row < n_rows; row++) {
        fm_check_interrupts_at_row(ctx, row);
        labels[row] = is_top[row] ? top_label : !top_label;
    }
    fm_free(ctx, is_top);
    return labels;
}

static void build_holdout(fm_context *ctx, fold_builder *builder)
{
    const fm_dataset *data = builder->data;

    if (builder->keys != FM_KEY_TIME)
        builder->folds.partition = label_top_keys(ctx, builder, compute_unit_keys(ctx, builder),
                                                  fm_count_strata(&data->schema), 0);
    if (builder->keys & FM_KEY_TIME)
        builder->folds.period = label_top_keys(ctx, builder, compute_time_keys(ctx, builder), 1, 1);
}

/* For each row, the first or the last period of its group. */
static uint16_t *find_group_periods(fm_context *ctx, fold_builder *builder, bool is_last)
{
    const fm_folds *folds = &builder->folds;
    uint32_t complement = is_last ? FM_MAX_STRATA - 1 : 0; /* turns the minimum into the maximum */
    uint16_t *periods = FM_NEW(ctx, uint16_t, folds->n_rows);
    uint64_t *keys = compute_unit_keys(ctx, builder);

    for (size_t row = 0; row < folds->n_rows; row++) {
        fm_check_interrupts_at_row(ctx, row);
        keys[row] = fm_set_stratum(keys[row], folds->period[row] ^ complement);
    }
    fm_assign_min_stratum(ctx, keys, folds->n_rows);
    for (size_t row = 0; row < folds->n_rows; row++) {
        fm_check_interrupts_at_row(ctx, row);
        periods[row] = (uint16_t)(fm_get_stratum(keys[row]) ^ complement);
    }
    fm_free(ctx, keys);
    return periods;
}

static fold_builder build_folds(fm_context *ctx, const fm_dataset *data, fm_split_config config,
                                unsigned keys, bool allows_null_times)
{
    fold_builder builder = {
        data, config, keys, allows_null_times, {.count = config.n_folds, .n_rows = data->n_rows}};

    FM_ASSERT(config.n_folds >= 1 && config.n_folds <= FM_MAX_FOLDS);
    FM_ASSERT(data->n_rows > 0 && !data->remote && (keys & ~data->keys) == 0);
    if (config.n_folds == 1)
        build_holdout(ctx, &builder);
    else
        build_k_folds(ctx, &builder);
    if (builder.folds.partition && builder.folds.period) {
        builder.folds.first_period = find_group_periods(ctx, &builder, false);
        builder.folds.last_period = find_group_periods(ctx, &builder, true);
    }
    return builder;
}

fm_folds fm_create_outer_folds(fm_context *ctx, const fm_dataset *data, fm_split_config config)
{
    int32_t n_folds = config.n_folds;

    if (data->n_rows < (size_t)n_folds)
        fm_fail(ctx, FM_DATA_EXCEPTION, "Use fewer folds.",
                "%d folds need at least %d rows, but there are %zu", n_folds, n_folds,
                data->n_rows);
    fold_builder builder = build_folds(ctx, data, config, data->keys, false);
    if (builder.folds.count == n_folds)
        return builder.folds;
    if (!builder.folds.partition || builder.n_units >= (size_t)n_folds)
        fm_fail(ctx, FM_DATA_EXCEPTION, "Use fewer folds, or order by a finer column.",
                "%d folds need at least %d distinct values of order_by, but there are %zu", n_folds,
                n_folds + 1, builder.n_times);
    if (data->keys & FM_KEY_GROUP)
        fm_fail(ctx, FM_DATA_EXCEPTION, "Use fewer folds, or group by a finer column.",
                "%d folds need at least %d groups, but group_by gives %zu", n_folds, n_folds,
                builder.n_units);
    fm_fail(ctx, FM_DATA_EXCEPTION, "Use fewer folds.",
            "%d folds need at least %d distinct rows, but there are %zu", n_folds, n_folds,
            builder.n_units);
}

static bool has_enough_rows(const fm_train_test_split *split, fm_split_config config, size_t n_rows)
{
    double test_fraction = config.n_folds == 1 ? config.test_fraction : 1.0 / config.n_folds;
    double min_rows = MIN_FOLD_SIZE_FRACTION * (double)n_rows;

    return fm_has_train_and_test_rows(split) &&
           (double)split->n_train >= min_rows * (1 - test_fraction) &&
           (double)split->n_test >= FM_MIN(min_rows * test_fraction, SUFFICIENT_TEST_ROWS);
}

/*
 * Whether each set has two classes, and the training set has every class that is not rare. The
 * stratum of row_keys[row] is the row's class.
 */
static bool has_enough_classes(fm_context *ctx, const fm_train_test_split *split,
                               const fm_dataset *data, const uint64_t *row_keys)
{
    size_t class_sizes[FM_MAX_STRATA] = {0};
    bool is_trained[FM_MAX_STRATA] = {0}, is_tested[FM_MAX_STRATA] = {0};
    int32_t n_trained = 0, n_tested = 0;

    for (size_t row = 0; row < data->n_rows; row++) {
        uint32_t label = fm_get_stratum(row_keys[row]);

        fm_check_interrupts_at_row(ctx, row);
        class_sizes[label]++;
        is_trained[label] |= split->train[row];
        is_tested[label] |= split->test[row];
    }
    for (int32_t label = 0; label < data->schema.n_classes; label++) {
        if (!is_trained[label] &&
            (double)class_sizes[label] >= MIN_REQUIRED_CLASS_FRACTION * (double)data->n_rows)
            return false;
        n_trained += is_trained[label];
        n_tested += is_tested[label];
    }
    return n_trained >= 2 && n_tested >= 2;
}

/* Sets folds.is_skipped. Returns the number of folds that remain. */
static int32_t skip_unusable_folds(fm_context *ctx, fold_builder *builder)
{
    const fm_dataset *data = builder->data;
    fm_folds *folds = &builder->folds;
    uint64_t *row_keys = NULL;
    int32_t n_usable = 0;

    folds->is_skipped = FM_ZEROS(ctx, bool, (size_t)builder->config.n_folds);
    if (data->schema.n_classes > 0) {
        row_keys = fm_allocate_split_keys(ctx, data);
        fm_hash_rows(ctx, data, FM_HASH_OBSERVATION, 0, row_keys);
    }
    for (int32_t fold = 0; fold < folds->count; fold++) {
        fm_mark mark = fm_get_mark(ctx);
        fm_train_test_split split = fm_get_fold_split(ctx, folds, fold);
        bool is_usable = has_enough_rows(&split, builder->config, data->n_rows) &&
                         (!row_keys || has_enough_classes(ctx, &split, data, row_keys));

        folds->is_skipped[fold] = !is_usable;
        n_usable += is_usable;
        fm_release_to_mark(ctx, mark);
    }
    if (row_keys)
        fm_free(ctx, row_keys);
    return n_usable;
}

static uint32_t *shuffle_rows(fm_context *ctx, const fm_dataset *data, uint64_t shuffle_seed)
{
    fm_dataset_reserve_memory(ctx, data, data->n_rows * FM_SHUFFLE_ROW_BYTES);
    return fm_dataset_compute_shuffle(ctx, data, shuffle_seed);
}

static void permute_folds(fm_context *ctx, const fm_folds *folds, const uint32_t *order)
{
    uint16_t *arrays[] = {folds->partition, folds->period, folds->first_period, folds->last_period};

    for (size_t a = 0; a < FM_LENGTH(arrays); a++) {
        if (!arrays[a])
            continue;
        uint16_t *original = fm_memdup(ctx, arrays[a], folds->n_rows, sizeof *original);
        for (size_t i = 0; i < folds->n_rows; i++) {
            fm_check_interrupts_at_row(ctx, i);
            arrays[a][i] = original[order[i]];
        }
        fm_free(ctx, original);
    }
}

fm_folds fm_create_inner_folds(fm_context *ctx, const fm_dataset *data, fm_split_config config,
                               unsigned keys, uint64_t shuffle_seed)
{
    fm_dataset without_ids = *data;
    fm_mark mark = fm_get_mark(ctx);

    without_ids.row_ids = NULL;
    fold_builder builder = build_folds(ctx, &without_ids, config, keys, true);
    while (keys && skip_unusable_folds(ctx, &builder) == 0) {
        fm_release_to_mark(ctx, mark);
        keys = keys & FM_KEY_TIME ? keys & FM_KEY_GROUP : 0;
        builder = build_folds(ctx, &without_ids, config, keys, true);
    }
    uint32_t *order = shuffle_rows(ctx, data, shuffle_seed);
    permute_folds(ctx, &builder.folds, order);
    fm_free(ctx, order);
    return builder.folds;
}

fm_train_test_split fm_get_fold_split(fm_context *ctx, const fm_folds *folds, int32_t fold)
{
    fm_train_test_split split = {FM_NEW(ctx, bool, folds->n_rows), FM_NEW(ctx, bool, folds->n_rows),
                                 0, 0};

    FM_ASSERT(fold >= 0 && fold < folds->count);
    bool is_skipped = folds->is_skipped && folds->is_skipped[fold];
    for (size_t row = 0; row < folds->n_rows; row++) {
        bool may_test = !folds->partition || folds->partition[row] == fold;
        bool may_train = !folds->partition || folds->partition[row] != fold;

        fm_check_interrupts_at_row(ctx, row);
        if (folds->first_period) {
            may_test |= folds->first_period[row] > fold;
            may_train |= folds->last_period[row] <= fold;
        }
        split.train[row] = may_train && (!folds->period || folds->period[row] <= fold);
        split.test[row] =
            !is_skipped && may_test && (!folds->period || folds->period[row] == fold + 1);
        split.n_train += split.train[row];
        split.n_test += split.test[row];
    }
    return split;
}

const bool *fm_find_replicas(fm_context *ctx, const fm_dataset *data, double min_rate,
                             uint64_t shuffle_seed)
{
    fm_dataset without_ids = *data;
    uint64_t *keys = fm_allocate_split_keys(ctx, data);
    bool *is_replica = NULL;

    without_ids.row_ids = NULL;
    fm_duplicates duplicates = fm_analyze_duplicates(ctx, data, keys);
    if (duplicates.are_replicas && duplicates.rate >= min_rate) {
        fm_compute_independent_keys(ctx, &without_ids, 0, true, keys);
        fm_merge_duplicate_keys(ctx, &without_ids, 0, keys);
        /* The shuffle makes rows with equal features and target adjacent. */
        uint32_t *order = shuffle_rows(ctx, data, shuffle_seed);
        is_replica = FM_NEW(ctx, bool, data->n_rows);
        for (size_t i = 0; i < data->n_rows; i++) {
            fm_check_interrupts_at_row(ctx, i);
            is_replica[i] = i > 0 && keys[order[i]] == keys[order[i - 1]];
        }
        fm_free(ctx, order);
    }
    fm_free(ctx, keys);
    return is_replica;
}

const fm_dataset *fm_drop_replicas(fm_context *ctx, const fm_dataset *data)
{
    const bool *is_replica = fm_find_replicas(ctx, data, 0, 0);

    if (!is_replica)
        return data;
    const uint32_t *order = shuffle_rows(ctx, data, 0);
    bool *is_kept = FM_NEW(ctx, bool, data->n_rows);
    for (size_t i = 0; i < data->n_rows; i++) {
        fm_check_interrupts_at_row(ctx, i);
        is_kept[order[i]] = !is_replica[i];
    }
    return fm_dataset_copy_subset(ctx, data, is_kept, NULL, false);
}

const char *fm_format_duplicates_notice(fm_context *ctx, const fm_folds *folds)
{
    size_t n_duplicates = folds->duplicates.count;

    /* A table of a few flags has few distinct rows, and duplicates are normal there. */
    if (n_duplicates < folds->n_rows / 4 || folds->n_rows - n_duplicates < MIN_NOTICE_DISTINCT_ROWS)
        return NULL;
    return fm_format(ctx, "%zu of the %zu rows are exact duplicates of others, and %s",
                     n_duplicates, folds->n_rows,
                     folds->duplicates.are_replicas ? "are held out together with them"
                                                    : "count as independent observations");
}

const fm_dataset *fm_sample_rows(fm_context *ctx, const fm_dataset *data, size_t max_rows,
                                 uint64_t seed)
{
    if (data->n_rows <= max_rows)
        return data;
    uint64_t *keys = fm_allocate_split_keys(ctx, data);
    fm_compute_independent_keys(ctx, data, fm_random(seed, SAMPLE_STREAM), true, keys);
    bool *is_sampled = FM_NEW(ctx, bool, data->n_rows);
    fm_select_top_keys(ctx, keys, data->n_rows, fm_count_strata(&data->schema),
                       (double)max_rows / (double)data->n_rows, is_sampled);
    fm_free(ctx, keys);
    const fm_dataset *sample = fm_dataset_copy_subset(ctx, data, is_sampled, NULL, false);
    fm_free(ctx, is_sampled);
    return sample;
}

uint32_t *fm_compute_stratified_order(fm_context *ctx, const fm_dataset *data, uint64_t seed)
{
    uint64_t *keys = fm_allocate_split_keys(ctx, data);

    fm_compute_independent_keys(ctx, data, fm_random(seed, ORDER_STREAM), true, keys);
    uint32_t *rows = fm_argsort_keys(ctx, keys, data->n_rows);
    /* Each key becomes the fraction of its stratum that precedes it. */
    for (size_t start = 0, end = 0; start < data->n_rows; start = end) {
        while (end < data->n_rows && fm_get_stratum(keys[end]) == fm_get_stratum(keys[start]))
            fm_check_interrupts_at_row(ctx, end++);
        for (size_t i = start; i < end; i++) {
            fm_check_interrupts_at_row(ctx, i);
            keys[i] = ((uint64_t)(i - start) << 32) / (end - start);
        }
    }
    fm_sort(ctx, keys, rows, data->n_rows);
    fm_free(ctx, keys);
    return rows;
}
