/* Chooses the bin upper bounds of numerical features: quantiles of a systematic row sample. */
#include "core/features/bin_edges.h"

#include <math.h>

#include "core/base/assert.h"
#include "core/base/float32.h"
#include "core/base/sort.h"
#include "core/base/threads.h"
#include "core/features/binning_kernels.h"

#define SAMPLE_ROWS 65536
#define SAMPLE_ROWS_PER_BIN 16
#define MAX_SAMPLE_BYTES ((size_t)128 << 20)
#define SORT_SCRATCH_COLUMNS 4
#define MIN_PARALLEL_VALUES 8192

/* The sampled values of `n_features` features, from `first_feature`, during one dataset scan. */
typedef struct bin_sample {
    const uint32_t *row_positions;
    uint32_t row_step; /* the sample holds every row_step-th row of the binned table */
    size_t n_rows;
    int32_t first_feature, n_features;
    double *values; /* column-major: n_rows per feature */
    /*
     * Per scan part and feature. They cover all rows, so that sampling cannot miss a rare extreme.
     */
    double *min_values, *max_values;
    size_t n_parts;
    const fm_feature *features; /* of the dataset's schema */
    fm_binned_table *table;
    fm_context *owner_ctx;
} bin_sample;

/* The result is in [low, high), even if they are adjacent doubles or their sum overflows. */
static double compute_midpoint(const fm_binned_feature *feature, double low, double high)
{
    double middle = low / 2 + high / 2;
    if (!(middle >= low && middle < high))
        middle = low;
    return feature->is_float32 ? fm_adjust_float32_threshold(middle) : middle;
}

double fm_compute_bin_threshold(const fm_binned_feature *feature, int32_t left_bin,
                                int32_t right_bin, int32_t *threshold_bin)
{
    FM_ASSERT(!feature->is_categorical);
    FM_ASSERT(left_bin < right_bin && right_bin < feature->n_bins);
    if (!feature->has_exact_bins) {
        *threshold_bin = (left_bin + right_bin - 1) / 2;
        return feature->bin_upper_bounds[*threshold_bin];
    }
    double threshold = compute_midpoint(feature, feature->bin_upper_bounds[left_bin],
                                        feature->bin_upper_bounds[right_bin]);
    while (right_bin - left_bin > 1) {
        int32_t middle = (left_bin + right_bin) / 2;
        bool is_left = feature->bin_upper_bounds[middle] <= threshold;
        left_bin = is_left ? middle : left_bin;
        right_bin = is_left ? right_bin : middle;
    }
    *threshold_bin = left_bin;
    return threshold;
}

/* If row_step is 1, rows are stored in input order, which makes the writes sequential. */
static void sample_block(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    const bin_sample *sample = arg;
    size_t n_features = (size_t)sample->n_features;
    for (size_t row = 0; row < block->n_rows; row++) {
        const double *x = block->x + row * block->stride + sample->first_feature;
        size_t position =
            sample->row_step > 1 ? sample->row_positions[block->first + row] : block->first + row;
        if ((uint32_t)position % sample->row_step == 0)
            for (size_t j = 0, sample_row = (uint32_t)position / sample->row_step; j < n_features;
                 j++)
                sample->values[j * sample->n_rows + sample_row] = x[j];
    }
    if (sample->row_step > 1)
        FM_KERNELS(ctx, fm_binning)
            ->update_min_max(block->x + sample->first_feature, block->stride, block->n_rows,
                             n_features, sample->min_values + part * n_features,
                             sample->max_values + part * n_features);
}

/*
 * Returns the sorted keys of one feature's non-NULL sample values, and of its minimum and maximum.
 */
static uint64_t *sort_sample_keys(fm_context *ctx, const bin_sample *sample, size_t column,
                                  size_t *n_keys)
{
    const double *values = sample->values + column * sample->n_rows;
    uint64_t *keys = FM_NEW(ctx, uint64_t, sample->n_rows + 2);
    size_t n = 0;
    for (size_t i = 0; i < sample->n_rows; i++)
        if (!isnan(values[i]))
            keys[n++] = fm_encode_sort_key(values[i]);

    double min_value = INFINITY, max_value = -INFINITY;
    for (size_t part = 0; part < sample->n_parts; part++) {
        min_value =
            FM_MIN(min_value, sample->min_values[part * (size_t)sample->n_features + column]);
        max_value =
            FM_MAX(max_value, sample->max_values[part * (size_t)sample->n_features + column]);
    }
    if (sample->row_step > 1 && min_value <= max_value) {
        keys[n++] = fm_encode_sort_key(min_value);
        keys[n++] = fm_encode_sort_key(max_value);
    }
    fm_sort(ctx, keys, NULL, n);
    *n_keys = n;
    return keys;
}

/*
 * Deduplicates the sorted `keys` in place and fills `counts`. Returns the number of distinct keys.
 */
static size_t count_distinct_keys(uint64_t *keys, size_t n, uint32_t *counts)
{
    size_t n_distinct = 0;
    for (size_t i = 0; i < n; i++) {
        if (n_distinct == 0 || keys[i] != keys[n_distinct - 1]) {
            keys[n_distinct] = keys[i];
            counts[n_distinct++] = 0;
        }
        counts[n_distinct - 1]++;
    }
    return n_distinct;
}

/*
 * Fills upper_bounds[1 ..] and returns the number of bins, including the NULL bin. As in LightGBM's
 * GreedyFindBin, a value that is frequent enough to fill a bin gets a separate bin, and the other
 * values are divided evenly among the remaining bins.
 */
static int32_t find_equal_frequency_bins(const fm_binned_feature *feature, const uint64_t *keys,
                                         const uint32_t *counts, size_t n_distinct, size_t n_values,
                                         int32_t max_bins, double *upper_bounds)
{
    size_t min_frequent_count =
        n_distinct <= (size_t)max_bins ? 1 : n_values / (size_t)max_bins + 1;
    int64_t remaining_values = 0, remaining_bins = max_bins, bin_size = 0;
    for (size_t i = 0; i < n_distinct; i++) {
        remaining_values += counts[i] < min_frequent_count ? counts[i] : 0;
        remaining_bins -= counts[i] >= min_frequent_count;
    }

    int32_t bin = 1;
    for (size_t i = 0; i + 1 < n_distinct && bin < max_bins; i++) {
        if (counts[i] < min_frequent_count) {
            bin_size += counts[i];
            if (counts[i + 1] < min_frequent_count &&
                (2 * bin_size + counts[i + 1]) * remaining_bins < 2 * remaining_values)
                continue;
            remaining_values -= bin_size;
            remaining_bins--;
            bin_size = 0;
        }
        upper_bounds[bin++] =
            compute_midpoint(feature, fm_decode_sort_key(keys[i]), fm_decode_sort_key(keys[i + 1]));
    }
    upper_bounds[bin] = INFINITY;
    return bin + 1;
}

static bool are_all_float32(const uint64_t *keys, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!fm_is_float32(fm_decode_sort_key(keys[i])))
            return false;
    return true;
}

void fm_find_feature_bins(fm_context *ctx, fm_context *owner_ctx, const fm_value_sample *sample,
                          int32_t max_bins, fm_binned_feature *feature)
{
    const uint64_t *keys = sample->keys;
    uint32_t *counts = FM_NEW(ctx, uint32_t, sample->n_keys);
    size_t n_distinct = count_distinct_keys(sample->keys, sample->n_keys, counts),
           capacity = FM_MIN(n_distinct, (size_t)max_bins) + 2;
    for (size_t i = 0; sample->n_omitted_zeros && i < n_distinct; i++)
        counts[i] += keys[i] == fm_encode_sort_key(0) ? (uint32_t)sample->n_omitted_zeros : 0;
    double *upper_bounds = owner_ctx ? FM_NEW(owner_ctx, double, capacity)
                                     : fm_alloc_for_caller(ctx, capacity, sizeof *upper_bounds);
    upper_bounds[FM_NULL_BIN] = -INFINITY;
    feature->bin_upper_bounds = upper_bounds;
    feature->is_float32 =
        sample->source_type == FM_SOURCE_FLOAT && are_all_float32(keys, n_distinct);
    feature->has_exact_bins = sample->is_complete && n_distinct <= (size_t)max_bins;
    if (feature->has_exact_bins) {
        for (size_t i = 0; i < n_distinct; i++)
            upper_bounds[i + 1] = fm_decode_sort_key(keys[i]);
        feature->n_bins = (int32_t)n_distinct + 1;
    } else {
        feature->n_bins = find_equal_frequency_bins(feature, keys, counts, n_distinct,
                                                    sample->n_keys + sample->n_omitted_zeros,
                                                    max_bins, upper_bounds);
    }
    FM_ASSERT((size_t)feature->n_bins <= capacity);
    fm_free(ctx, counts);
}

static void find_column_bins(fm_context *ctx, void *arg, size_t column)
{
    const bin_sample *sample = arg;
    size_t index = (size_t)sample->first_feature + column;
    fm_binned_feature *feature = &sample->table->features[index];
    if (feature->is_categorical)
        return;
    fm_value_sample values = {.is_complete = sample->row_step == 1,
                              .source_type = sample->features[index].source_type};
    values.keys = sort_sample_keys(ctx, sample, column, &values.n_keys);
    fm_find_feature_bins(ctx, ctx == sample->owner_ctx ? ctx : NULL, &values,
                         sample->table->max_bins, feature);
    fm_free(ctx, values.keys);
}

static void find_sampled_feature_bins(fm_context *ctx, const fm_dataset *data, bin_sample *sample)
{
    size_t n_features = (size_t)sample->n_features;
    for (size_t i = 0; i < sample->n_parts * n_features; i++) {
        sample->min_values[i] = INFINITY;
        sample->max_values[i] = -INFINITY;
    }
    fm_dataset_scan(ctx, data, sample->n_parts, sample_block, sample);
    if (n_features * sample->n_rows >= MIN_PARALLEL_VALUES)
        fm_parallel_for(ctx, n_features, find_column_bins, sample);
    else
        for (size_t column = 0; column < n_features; column++)
            find_column_bins(ctx, sample, column);
}

void fm_find_bins(fm_context *ctx, const fm_dataset *data, const uint32_t *row_positions,
                  fm_binned_table *table)
{
    for (int32_t j = 0; j < table->n_features; j++) {
        const fm_feature *feature = &data->schema.features[j];
        if (feature->role == FM_CATEGORY)
            table->features[j] =
                (fm_binned_feature){.is_categorical = true, .n_bins = feature->n_levels + 1};
    }

    size_t max_sample_rows = FM_MAX(SAMPLE_ROWS, (size_t)table->max_bins * SAMPLE_ROWS_PER_BIN);
    bin_sample sample = {.row_positions = row_positions,
                         .features = data->schema.features,
                         .table = table,
                         .owner_ctx = ctx};
    sample.row_step = (uint32_t)((data->n_rows + max_sample_rows - 1) / max_sample_rows);
    sample.n_rows = (data->n_rows + sample.row_step - 1) / sample.row_step;
    size_t features_per_pass =
        FM_MIN((size_t)table->n_features, MAX_SAMPLE_BYTES / sizeof(double) / sample.n_rows);
    /* Reserve scratch for the sorts too. A smaller budget only increases the number of passes. */
    size_t column_bytes = sample.n_rows * sizeof(double),
           scratch_columns = SORT_SCRATCH_COLUMNS * (size_t)ctx->n_threads;
    fm_dataset_reserve_memory(ctx, data, (2 * features_per_pass + scratch_columns) * column_bytes);
    features_per_pass =
        FM_MIN(features_per_pass,
               FM_MAX(fm_get_available_memory(ctx) / column_bytes, scratch_columns + 2) / 2 -
                   scratch_columns / 2);
    sample.n_parts = fm_dataset_choose_part_count(data, 2 * features_per_pass * sizeof(double));
    sample.values = FM_NEW_2D(ctx, double, features_per_pass, sample.n_rows);
    sample.min_values = FM_NEW_2D(ctx, double, features_per_pass, sample.n_parts);
    sample.max_values = FM_NEW_2D(ctx, double, features_per_pass, sample.n_parts);
    for (sample.first_feature = 0; sample.first_feature < table->n_features;
         sample.first_feature += sample.n_features) {
        sample.n_features =
            FM_MIN((int32_t)features_per_pass, table->n_features - sample.first_feature);
        find_sampled_feature_bins(ctx, data, &sample);
    }
    fm_free(ctx, sample.max_values);
    fm_free(ctx, sample.min_values);
    fm_free(ctx, sample.values);
}
