/*
 * Selects a weighted quantile by repeated scans. Each scan builds a histogram of the sort keys in
 * the bin that the previous scan selected, until that bin has a single value.
 */
#include "core/features/quantiles.h"

#include <math.h>

#include "core/base/sort.h"

#define TIE_TOLERANCE 1e-11 /* rounding error of the total weight, relative to it */

typedef struct histogram_bin {
    double weight;
    uint64_t min_key, max_key;
} histogram_bin;

typedef struct quantile_search {
    const fm_row_values *values;
    size_t n_parts, n_bins;
    histogram_bin *bins; /* for each part */
    uint64_t min_key, max_key;
    int shift;
    double total_weight, weight_below; /* the weight of all values, and of those below min_key */
    double next_value;                 /* the smallest value above max_key, or NaN */
} quantile_search;

static void merge_bins(histogram_bin *to, histogram_bin from)
{
    to->weight += from.weight;
    to->min_key = FM_MIN(to->min_key, from.min_key);
    to->max_key = FM_MAX(to->max_key, from.max_key);
}

static void add_block_to_histogram(fm_context *ctx, void *arg, const fm_block *rows, size_t part)
{
    const quantile_search *search = arg;
    histogram_bin *bins = search->bins + part * search->n_bins;
    double *values = FM_NEW(ctx, double, rows->n_rows);
    search->values->compute(ctx, search->values->arg, rows, values);
    for (size_t r = 0; r < rows->n_rows; r++) {
        uint64_t key = fm_encode_sort_key(values[r]);
        if (key - search->min_key <= search->max_key - search->min_key && !isnan(values[r]))
            merge_bins(&bins[(key - search->min_key) >> search->shift],
                       (histogram_bin){rows->w ? rows->w[r] : 1, key, key});
    }
}

static void build_histogram(fm_context *ctx, quantile_search *search)
{
    FM_ASSERT(search->min_key <= search->max_key);
    for (search->shift = 0; (search->max_key - search->min_key) >> search->shift >= search->n_bins;)
        search->shift++;
    for (size_t i = 0; i < search->n_parts * search->n_bins; i++)
        search->bins[i] = (histogram_bin){0, UINT64_MAX, 0};
    fm_dataset_scan(ctx, search->values->data, search->n_parts, add_block_to_histogram, search);
    for (size_t part = 1; part < search->n_parts; part++)
        for (size_t i = 0; i < search->n_bins; i++)
            merge_bins(&search->bins[i], search->bins[part * search->n_bins + i]);
}

static quantile_search begin_search(fm_context *ctx, const fm_row_values *values)
{
    quantile_search search = {.values = values, .max_key = UINT64_MAX, .next_value = NAN};
    search.n_bins = FM_MIN(FM_MAX(values->data->n_rows, 32), 8192);
    search.n_parts =
        fm_dataset_choose_part_count(values->data, 8 * search.n_bins * sizeof(histogram_bin));
    search.bins = FM_NEW(ctx, histogram_bin, search.n_parts * search.n_bins);
    build_histogram(ctx, &search);
    for (size_t i = 0; i < search.n_bins; i++)
        search.total_weight += search.bins[i].weight;
    return search;
}

/*
 * Narrows the key range to the first value whose cumulative weight exceeds `position`, and returns
 * that cumulative weight.
 */
static double narrow_search(fm_context *ctx, quantile_search *search, double position)
{
    for (;; build_histogram(ctx, search)) {
        const histogram_bin *selected = NULL;
        for (const histogram_bin *next = search->bins; next < search->bins + search->n_bins;
             next++) {
            if (next->min_key > next->max_key)
                continue;
            if (selected && search->weight_below + selected->weight > position) {
                search->next_value = fm_decode_sort_key(next->min_key);
                break;
            }
            search->weight_below += selected ? selected->weight : 0;
            selected = next;
        }
        if (!selected)
            return NAN;
        search->min_key = selected->min_key;
        search->max_key = selected->max_key;
        if (selected->min_key == selected->max_key)
            return search->weight_below + selected->weight;
    }
}

/* Returns the selected value, interpolated by `fraction` toward the next one. */
static double finish_search(fm_context *ctx, quantile_search *search, double fraction)
{
    fm_free(ctx, search->bins);
    if (search->total_weight == 0)
        return NAN;
    double value = fm_decode_sort_key(search->min_key);
    return fraction > 0 && !isnan(search->next_value)
               ? (1 - fraction) * value + fraction * search->next_value
               : value;
}

double fm_compute_quantile(fm_context *ctx, const fm_row_values *values, double probability)
{
    quantile_search search = begin_search(ctx, values);
    double position = probability * search.total_weight,
           tolerance = probability > 0 && probability < 1 ? TIE_TOLERANCE * search.total_weight : 0;
    double cumulative_weight =
        narrow_search(ctx, &search, probability < 1 ? position - tolerance : INFINITY);
    return finish_search(ctx, &search, cumulative_weight <= position + tolerance ? 0.5 : 0);
}

double fm_compute_interpolated_quantile(fm_context *ctx, const fm_row_values *values,
                                        double probability)
{
    quantile_search search = begin_search(ctx, values);
    double unit_weight = 1;
    if (values->data->weighted)
        unit_weight = fmin(1, search.total_weight / (double)values->data->n_rows);
    double position = probability * (search.total_weight - unit_weight);
    double cumulative_weight = narrow_search(ctx, &search, position);
    return finish_search(ctx, &search, (position + unit_weight - cumulative_weight) / unit_weight);
}
