/*
 * Estimates a trend. The target, adjusted for the other features, is averaged in bins of time: for
 * all rows, and for each level of a category. Each such series gives slopes if validation supports
 * them. The time column and the form with the least error are kept.
 */
#include <float.h>
#include <math.h>

#include "core/base/sort.h"
#include "core/data/shuffle.h"
#include "core/math/losses.h"
#include "core/train/stages.h"
#include "core/transformers/time/time_columns.h"
#include "core/transformers/time/trend_backfit.h"
#include "core/transformers/time/trend_slope.h"

#define MAX_CANDIDATE_COLUMNS 4
/* Outside these bounds on the largest target, sums of squares could overflow or underflow. */
#define MAX_TARGET_MAGNITUDE 1e60
#define MIN_TARGET_MAGNITUDE 1e-60
/* Slopes below this, relative to the largest target if additive, are rounding errors. */
#define MIN_RELATIVE_SLOPE 1e-9
/* A level needs rows over this fraction of the training range to have slopes of its own. */
#define MIN_LEVEL_SPAN 0.4
#define MIN_LEVEL_POINTS 12
/* The lower bound of the predictions, as a fraction of the minimum of a non-negative target. */
#define MIN_SCORE_FRACTION 0.01

typedef struct target_range {
    double min, max_magnitude;
    double min_positive;
} target_range;

typedef struct trend_candidate {
    fm_trend trend;
    bool has_slopes;
    double relative_error; /* the mean absolute residual over the mean absolute target */
} trend_candidate;

/* The state of estimating one candidate. */
typedef struct trend_estimator {
    fm_backfit fit;
    target_range range;
    trend_candidate candidate;
    fm_trend_slopes *row_slopes; /* the sum of each row's slopes so far */
} trend_estimator;

static target_range find_target_range(fm_context *ctx, const fm_dataset *data)
{
    target_range range = {INFINITY, 0, INFINITY};
    double *y = fm_dataset_copy_targets(ctx, data);
    for (size_t row = 0; row < data->n_rows; row++) {
        fm_check_interrupts_at_row(ctx, row);
        range.min = FM_MIN(range.min, y[row] + 0.0);
        range.max_magnitude = FM_MAX(range.max_magnitude, fabs(y[row]));
        range.min_positive = y[row] > 0 ? FM_MIN(range.min_positive, y[row]) : range.min_positive;
    }
    fm_free(ctx, y);
    return range;
}

static double compute_mean(const fm_trend_sample *sample, const double *values)
{
    double sum = 0, weight = 0;
    for (size_t row = 0; row < sample->n_rows; row++) {
        sum += sample->w[row] * values[row];
        weight += sample->w[row];
    }
    return sum / weight;
}

/* The targets of `rows`, relative to their fitted values, by bin of time. */
static void build_series(const trend_estimator *estimator, const uint32_t *rows, size_t n_rows,
                         fm_time_series *series)
{
    const fm_backfit *fit = &estimator->fit;
    const fm_trend_sample *sample = fit->sample;
    const uint32_t *bins = sample->time_bins.levels;
    series->count = 0;
    series->unit_seconds = sample->last - sample->first;
    for (size_t start = 0, end = 0; start < n_rows; start = end) {
        double weight = 0, time = 0, actual = 0, expected = 0;
        for (; end < n_rows && bins[rows[end]] == bins[rows[start]]; end++) {
            const double w = sample->w[rows[end]];
            weight += w;
            time += w * (sample->times[rows[end]] - sample->first);
            actual += w * fit->clipped[rows[end]];
            expected += w * fit->fitted[rows[end]];
        }
        double value = (actual - expected) / weight;
        if (fit->is_multiplicative) {
            /* Half of the smallest count keeps the logarithm of a bin of zeros finite. */
            const double pseudo_count =
                estimator->range.min > 0
                    ? 0
                    : estimator->range.min_positive / 2 * weight / (double)(end - start);
            value = log((actual + pseudo_count) / (expected + pseudo_count));
        }
        if (!isfinite(value))
            continue;
        series->times[series->count] = time / weight / series->unit_seconds;
        series->values[series->count] = value;
        series->weights[series->count++] = weight;
    }
}

/* Adds the slopes of `series`, which is that of `rows`, to row_slopes, and returns them. */
static fm_trend_slopes add_slopes(trend_estimator *estimator, fm_time_series *series,
                                  const uint32_t *rows, size_t n_rows)
{
    const fm_trend_slopes slopes = fm_estimate_slopes(series);
    const double scale = estimator->fit.is_multiplicative ? 1 : estimator->range.max_magnitude;
    if (!(fabs(slopes.training) > MIN_RELATIVE_SLOPE * scale &&
          fabs(slopes.training) < scale / MIN_RELATIVE_SLOPE))
        return (fm_trend_slopes){0};
    estimator->candidate.has_slopes = true;
    for (size_t i = 0; i < n_rows; i++)
        estimator->row_slopes[rows[i]].training += slopes.training;
    return slopes;
}

/* The sampled rows by level of `factor`, which may be NULL, and then by bin of time. */
static uint32_t *sort_rows(fm_context *ctx, const fm_trend_sample *sample, const fm_factor *factor)
{
    uint64_t *keys = FM_NEW(ctx, uint64_t, sample->n_rows);
    for (size_t row = 0; row < sample->n_rows; row++)
        keys[row] = (uint64_t)(factor ? factor->levels[row] : 0) * FM_MAX_TREND_POINTS +
                    sample->time_bins.levels[row];
    uint32_t *rows = fm_argsort_keys(ctx, keys, sample->n_rows);
    fm_free(ctx, keys);
    return rows;
}

static double apply_effect(const fm_backfit *fit, double value, double effect)
{
    return fit->is_multiplicative ? value * effect : value + effect;
}

/* The slopes per level, or NULL if no level has any. Includes them in the fitted values. */
static const fm_trend_slopes *estimate_level_slopes(fm_context *ctx, trend_estimator *estimator,
                                                    const fm_factor *factor)
{
    const fm_backfit *fit = &estimator->fit;
    const fm_trend_sample *sample = fit->sample;
    uint32_t *rows = sort_rows(ctx, sample, factor);
    fm_trend_slopes *slopes = FM_ZEROS(ctx, fm_trend_slopes, factor->n_levels);
    bool has_slopes = false;
    fm_time_series series;
    for (size_t start = 0, end = 0; start < sample->n_rows; start = end) {
        const uint32_t level = factor->levels[rows[start]];
        while (end < sample->n_rows && factor->levels[rows[end]] == level)
            end++;
        fm_check_interrupts(ctx);
        build_series(estimator, rows + start, end - start, &series);
        if (level + 1 == factor->n_levels || series.count < MIN_LEVEL_POINTS ||
            series.times[series.count - 1] - series.times[0] < MIN_LEVEL_SPAN)
            continue;
        slopes[level] = add_slopes(estimator, &series, rows + start, end - start);
        has_slopes |= slopes[level].training != 0;
        for (size_t i = start; i < end && slopes[level].training != 0; i++)
            fit->fitted[rows[i]] =
                apply_effect(fit, fit->fitted[rows[i]],
                             fm_evaluate_trend(&estimator->candidate.trend, slopes[level],
                                               sample->times[rows[i]]));
    }
    fm_free(ctx, rows);
    return has_slopes ? slopes : NULL;
}

static void estimate_all_slopes(fm_context *ctx, trend_estimator *estimator)
{
    const fm_backfit *fit = &estimator->fit;
    const fm_trend_sample *sample = fit->sample;
    fm_trend *trend = &estimator->candidate.trend;
    const double mean = compute_mean(sample, sample->y);
    double time_effects[FM_MAX_TREND_POINTS];
    for (size_t row = 0; row < sample->n_rows; row++)
        fit->fitted[row] = mean;
    fm_backfit_effects(ctx, fit, &sample->time_bins, time_effects);

    /* A level's series is relative to the common effect of each bin, which has the common trend. */
    fm_trend_series *series = FM_NEW(ctx, fm_trend_series, sample->n_categories);
    for (size_t i = 0; i < sample->n_categories; i++) {
        const fm_factor *factor = &sample->covariates[i];
        const fm_trend_slopes *slopes = estimate_level_slopes(ctx, estimator, factor);
        if (slopes)
            series[trend->n_series++] = (fm_trend_series){factor->feature, slopes};
    }
    trend->series = series;

    for (size_t row = 0; row < sample->n_rows; row++) {
        const double effect = time_effects[sample->time_bins.levels[row]];
        fit->fitted[row] =
            apply_effect(fit, fit->fitted[row], fit->is_multiplicative ? 1 / effect : -effect);
    }
    uint32_t *rows = sort_rows(ctx, sample, NULL);
    fm_time_series common;
    build_series(estimator, rows, sample->n_rows, &common);
    trend->slopes = add_slopes(estimator, &common, rows, sample->n_rows);
    fm_free(ctx, rows);
}

/* Refits the effects around the trend, and sets the candidate's error and variance fraction. */
static void measure_candidate(fm_context *ctx, trend_estimator *estimator)
{
    const fm_backfit *fit = &estimator->fit;
    const fm_trend_sample *sample = fit->sample;
    trend_candidate *candidate = &estimator->candidate;
    const double mean = compute_mean(sample, fit->clipped);
    double trend_squares = 0, other_squares = 0, error = 0, magnitude = 0;
    for (size_t row = 0; row < sample->n_rows; row++) {
        const double y = fit->clipped[row];
        const double value =
            fm_evaluate_trend(&candidate->trend, estimator->row_slopes[row], sample->times[row]);
        const double detrended = fit->is_multiplicative ? y / value : y - value;
        trend_squares += sample->w[row] * (y - detrended) * (y - detrended);
        other_squares += sample->w[row] * (detrended - mean) * (detrended - mean);
        fit->fitted[row] = apply_effect(fit, mean, value);
    }
    candidate->trend.variance_fraction =
        trend_squares > 0 ? trend_squares / (trend_squares + other_squares) : 0;

    /* The constant factor corrects the mean if the months do not. */
    const fm_factor constant = {-1, 1, FM_ZEROS(ctx, uint32_t, sample->n_rows)};
    fm_backfit_effects(ctx, fit, sample->months.n_levels ? &sample->months : &constant, NULL);
    fm_free(ctx, constant.levels);
    for (size_t row = 0; row < sample->n_rows; row++) {
        error += sample->w[row] * fabs(sample->y[row] - fit->fitted[row]);
        magnitude += sample->w[row] * fabs(sample->y[row]);
    }
    candidate->relative_error = error / magnitude;
}

/* The better form for one time column. Under a log link only the multiplicative one is tried. */
static trend_candidate estimate_trend(fm_context *ctx, const fm_trend_sample *sample,
                                      int32_t feature, target_range range, bool has_log_link)
{
    const fm_trend_form forms[] = {has_log_link ? FM_TREND_LOG_OFFSET : FM_TREND_ADDITIVE,
                                   FM_TREND_MULTIPLICATIVE};
    const size_t n_forms = has_log_link || range.min < 0 ? 1 : 2;
    trend_estimator estimators[FM_LENGTH(forms)];
    bool has_slopes = false;
    for (size_t i = 0; i < n_forms; i++) {
        estimators[i] = (trend_estimator){{sample, forms[i] != FM_TREND_ADDITIVE,
                                           FM_NEW(ctx, double, sample->n_rows),
                                           FM_NEW(ctx, double, sample->n_rows)},
                                          range,
                                          {{feature, forms[i], sample->first, sample->last}},
                                          FM_ZEROS(ctx, fm_trend_slopes, sample->n_rows)};
        estimate_all_slopes(ctx, &estimators[i]);
        has_slopes |= estimators[i].candidate.has_slopes;
    }
    trend_candidate best = {.relative_error = INFINITY};
    for (size_t i = 0; has_slopes && i < n_forms; i++) {
        measure_candidate(ctx, &estimators[i]);
        if (estimators[i].candidate.relative_error < best.relative_error)
            best = estimators[i].candidate;
    }
    return best;
}

void fm_trend_fit_stage(fm_stage_fit *fit)
{
    fm_context *ctx = fit->ctx;
    const fm_dataset *data = fit->data;
    const bool has_log_link = fm_get_loss_definition(&fit->config->options, 0)->link == FM_LINK_LOG;

    fit->is_skipped = true;
    fm_dataset_reserve_memory(ctx, data, data->n_rows * FM_SHUFFLE_ROW_BYTES);
    const target_range range = find_target_range(ctx, data);
    if (range.max_magnitude > MAX_TARGET_MAGNITUDE || range.max_magnitude < MIN_TARGET_MAGNITUDE ||
        (has_log_link && range.min < 0))
        return;
    const bool *is_axis = fm_find_time_axes(ctx, data);
    const uint32_t *indexes = NULL;
    trend_candidate best = {.relative_error = INFINITY};
    fm_context *best_ctx = NULL;
    for (int32_t f = 0, n_tried = 0; f < data->schema.n_features && n_tried < MAX_CANDIDATE_COLUMNS;
         f++) {
        if (!is_axis[f] || !fm_uses_calendar(fit->config, &data->schema.features[f]))
            continue;
        n_tried++;
        indexes = indexes ? indexes : fm_compute_shuffled_indexes(ctx, data, 0);
        fm_context *column_ctx = fm_context_create_child(ctx);
        const fm_trend_sample sample = fm_create_trend_sample(column_ctx, data, indexes, f);
        const trend_candidate candidate =
            sample.n_rows ? estimate_trend(column_ctx, &sample, f, range, has_log_link)
                          : (trend_candidate){0};
        const bool is_best = candidate.has_slopes && candidate.relative_error < best.relative_error;
        fm_free(ctx, is_best ? best_ctx : column_ctx);
        if (is_best) {
            best = candidate;
            best_ctx = column_ctx;
        }
    }
    if (!best.has_slopes)
        return;
    best.trend.min_score =
        range.min < 0 || has_log_link ? -DBL_MAX : MIN_SCORE_FRACTION * range.min;
    fm_trend_write(fit->out, &best.trend, &data->schema);
    fm_free(ctx, best_ctx);
    fit->is_skipped = false;
    fit->adds_weights = has_log_link;
}
