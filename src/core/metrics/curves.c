/* The ROC, precision-recall, calibration, lift and residual curves. */
#include "core/metrics/curves.h"

/* A longer curve is split into MAX_CURVE_POINTS / 2 segments, of at most two points each. */
#define MAX_CURVE_POINTS 1000
#define N_CALIBRATION_BINS 10
#define N_LIFT_POINTS 100
#define MAX_RESIDUAL_POINTS 1000

typedef void point_writer(fm_json *rows, const fm_score_iterator *iterator, fm_score_bucket total);

static void add_roc_point(fm_json *rows, const fm_score_iterator *iterator, fm_score_bucket total)
{
    FM_ADD_ROW(iterator->ctx, rows, fm_json_make_number(fm_decode_sort_key(iterator->key)),
               fm_json_make_number(iterator->cumulative.negative / total.negative),
               fm_json_make_number(iterator->cumulative.positive / total.positive),
               fm_json_make_number(iterator->cumulative.concordant /
                                   fm_get_bucket_pair_weight(iterator->ctx, total)));
}

static void add_pr_point(fm_json *rows, const fm_score_iterator *iterator, fm_score_bucket total)
{
    FM_ADD_ROW(iterator->ctx, rows, fm_json_make_number(fm_decode_sort_key(iterator->key)),
               fm_json_make_number(iterator->cumulative.positive / total.positive),
               fm_json_make_number(fm_get_bucket_precision(iterator->cumulative)),
               fm_json_make_number(iterator->precision_sum / total.positive));
}

static bool fits_max_points(fm_score_iterator iterator)
{
    for (int n_points = 0; n_points < MAX_CURVE_POINTS; n_points++)
        if (!fm_score_iterator_next(&iterator))
            return true;
    return false;
}

/* The index of the iterator's segment of the ROC curve. Segments have equal L1 length. */
static int get_curve_segment(const fm_score_iterator *iterator, fm_score_bucket total)
{
    double tpr = iterator->cumulative.positive / total.positive;
    double fpr = total.negative > 0 ? iterator->cumulative.negative / total.negative : tpr;
    return (int)fmin((tpr + fpr) / 2 * (MAX_CURVE_POINTS / 2.0 - 1), MAX_CURVE_POINTS);
}

/* Keeps the first point of each segment, and both ends of a step that skips a segment. */
static void add_curve_points(fm_context *ctx, fm_ranking *ranking, fm_score_bucket total,
                             point_writer *add_point, fm_json *rows)
{
    fm_score_iterator iterator = fm_score_iterator_start(ctx, ranking), previous = iterator;
    bool keep_all = fits_max_points(iterator), is_previous_kept = true;
    int previous_segment = -1;
    while (fm_score_iterator_next(&iterator)) {
        int segment = get_curve_segment(&iterator, total);
        if (!is_previous_kept && segment > previous_segment + 1)
            add_point(rows, &previous, total);
        is_previous_kept = keep_all || segment > previous_segment;
        if (is_previous_kept)
            add_point(rows, &iterator, total);
        previous = iterator;
        previous_segment = segment;
    }
    if (!is_previous_kept)
        add_point(rows, &previous, total);
}

fm_json fm_build_roc_rows(fm_context *ctx, fm_ranking *ranking)
{
    fm_json rows = FM_ARRAY;
    fm_score_bucket total = fm_ranking_get_total(ctx, ranking);
    if (total.positive > 0 && total.negative > 0) {
        add_roc_point(&rows, &(fm_score_iterator){.ctx = ctx, .key = fm_encode_sort_key(INFINITY)},
                      total);
        add_curve_points(ctx, ranking, total, add_roc_point, &rows);
    }
    return rows;
}

fm_json fm_build_pr_rows(fm_context *ctx, fm_ranking *ranking)
{
    fm_json rows = FM_ARRAY;
    fm_score_bucket total = fm_ranking_get_total(ctx, ranking);
    if (total.positive > 0)
        add_curve_points(ctx, ranking, total, add_pr_point, &rows);
    return rows;
}

fm_json fm_build_calibration_rows(fm_context *ctx, fm_ranking *ranking)
{
    struct {
        fm_score_bucket bucket;
        double score_sum;
    } bins[N_CALIBRATION_BINS] = {0};
    int bin = N_CALIBRATION_BINS - 1;
    for (fm_score_iterator iterator = fm_score_iterator_start(ctx, ranking);
         fm_score_iterator_next(&iterator);) {
        double score = fm_decode_sort_key(iterator.key);
        while (bin > 0 && score <= (double)bin / N_CALIBRATION_BINS)
            bin--;
        bins[bin].bucket = fm_merge_buckets(bins[bin].bucket, iterator.tied);
        bins[bin].score_sum += score * fm_get_bucket_weight(iterator.tied);
    }

    fm_json rows = FM_ARRAY;
    for (bin = 0; bin < N_CALIBRATION_BINS; bin++) {
        double weight = fm_get_bucket_weight(bins[bin].bucket);
        if (weight > 0)
            FM_ADD_ROW(ctx, &rows, fm_json_make_number((double)bin / N_CALIBRATION_BINS),
                       fm_json_make_number((bin + 1.0) / N_CALIBRATION_BINS),
                       fm_json_make_number(bins[bin].score_sum / weight),
                       fm_json_make_number(fm_get_bucket_precision(bins[bin].bucket)),
                       fm_json_make_number(weight));
    }
    return rows;
}

fm_json fm_build_lift_rows(fm_context *ctx, fm_ranking *ranking)
{
    fm_json rows = FM_ARRAY;
    fm_score_bucket total = fm_ranking_get_total(ctx, ranking);
    if (total.positive == 0)
        return rows;
    fm_score_iterator iterator = fm_score_iterator_start(ctx, ranking);
    fm_score_iterator_next(&iterator);
    for (int point = 1; point <= N_LIFT_POINTS; point++) {
        double fraction = (double)point / N_LIFT_POINTS;
        double cutoff_weight = fm_get_bucket_weight(total) * point / N_LIFT_POINTS;
        while (fm_get_bucket_weight(iterator.cumulative) < cutoff_weight &&
               fm_score_iterator_next(&iterator))
            continue;
        /* A cutoff within tied rows takes their positives pro rata, like random tie-breaking. */
        double excess_weight = FM_MAX(fm_get_bucket_weight(iterator.cumulative) - cutoff_weight, 0);
        double gain = (iterator.cumulative.positive -
                       excess_weight * fm_get_bucket_precision(iterator.tied)) /
                      total.positive;
        FM_ADD_ROW(ctx, &rows, fm_json_make_number(fraction),
                   fm_json_make_number(fm_decode_sort_key(iterator.key)), fm_json_make_number(gain),
                   fm_json_make_number(gain / fraction));
    }
    return rows;
}

void fm_residuals_add(fm_context *ctx, fm_residuals *residuals, double actual, double predicted,
                      double weight)
{
    fm_key_array_push(ctx, &residuals->actual, actual);
    fm_key_array_push(ctx, &residuals->predicted, predicted);
    fm_key_array_push(ctx, &residuals->weights, weight);
}

static double get_value(const fm_key_array *keys, size_t row)
{
    FM_ASSERT(row < keys->count);
    return fm_decode_sort_key(keys->items[row]);
}

/* A stable sort of `order` by `column`, with `keys` as scratch space. */
static void sort_by_column(fm_context *ctx, const fm_key_array *column, uint64_t *keys,
                           uint32_t *order)
{
    for (size_t i = 0; i < column->count; i++) {
        fm_check_interrupts_at_row(ctx, i);
        keys[i] = column->items[order[i]];
    }
    fm_sort(ctx, keys, order, column->count);
}

/*
 * Orders by residual, then prediction, actual value and weight, so that the result does not depend
 * on the input order.
 */
static uint32_t *sort_residuals(fm_context *ctx, const fm_residuals *residuals)
{
    FM_ASSERT(residuals->predicted.count == residuals->actual.count);
    FM_ASSERT(residuals->weights.count == residuals->actual.count);
    size_t n_rows = residuals->actual.count;
    uint64_t *keys = fm_memdup(ctx, residuals->weights.items, n_rows, sizeof *keys);
    uint32_t *order = fm_argsort_keys(ctx, keys, n_rows);
    sort_by_column(ctx, &residuals->actual, keys, order);
    sort_by_column(ctx, &residuals->predicted, keys, order);
    for (size_t i = 0; i < n_rows; i++) {
        fm_check_interrupts(ctx);
        keys[i] = fm_encode_sort_key(get_value(&residuals->actual, order[i]) -
                                     get_value(&residuals->predicted, order[i]));
    }
    fm_sort(ctx, keys, order, n_rows);
    fm_free(ctx, keys);
    return order;
}

fm_json fm_build_residual_rows(fm_context *ctx, const fm_residuals *residuals)
{
    fm_json rows = FM_ARRAY;
    size_t n_rows = residuals->actual.count;
    if (n_rows == 0)
        return rows;
    const uint32_t *order = sort_residuals(ctx, residuals);
    double total_weight = 0, cumulative_weight = 0, previous_quantile = -1;
    for (size_t i = 0; i < n_rows; i++)
        total_weight += get_value(&residuals->weights, order[i]);
    for (size_t i = 0; i < n_rows; i++) {
        fm_check_interrupts(ctx);
        cumulative_weight += get_value(&residuals->weights, order[i]);
        double quantile = floor(cumulative_weight / total_weight * (MAX_RESIDUAL_POINTS - 2));
        if (n_rows > MAX_RESIDUAL_POINTS && quantile == previous_quantile && i + 1 < n_rows)
            continue;
        previous_quantile = quantile;
        double actual = get_value(&residuals->actual, order[i]);
        double predicted = get_value(&residuals->predicted, order[i]);
        FM_ADD_ROW(ctx, &rows, fm_json_make_number(predicted), fm_json_make_number(actual),
                   fm_json_make_number(actual - predicted));
    }
    return rows;
}
