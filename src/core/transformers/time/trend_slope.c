/*
 * Regresses a series on the time, with a yearly season and one level shift where they improve the
 * fit. Forward validation on the series without those two decides how much of the slope continues.
 */
#include "core/transformers/time/trend_slope.h"

#include <math.h>
#include <string.h>

#define N_HARMONICS 3
#define MAX_TERMS (2 * N_HARMONICS + 3) /* with the constant, the level shift and the time */
#define MIN_SEASONAL_POINTS 15
/* A term is aliased if at most this fraction of its weighted sum of squares is not yet spanned. */
#define ALIASING_TOLERANCE 1e-3
/* The fractions to which these terms must reduce the residual sum of squares (RSS). */
#define MAX_SEASON_RSS_RATIO 0.5
#define MAX_SHIFT_RSS_RATIO 0.35
#define N_PERIODS 10
#define MIN_TRAINING_PERIODS 3
#define MAX_HORIZON_PERIODS 3
/* The fraction of a flat forecast's squared error that the trend must remove. */
#define MIN_VALIDATION_GAIN 0.5
#define MAX_FORECAST_SLOPE_RATIO 1.5
/* The forecast slope is at most this multiple of the last periods', which ends a stalled trend. */
#define MAX_RECENT_SLOPE_RATIO 1.5
#define N_RECENT_PERIODS 4
/*
 * The forecast slope grows from 0 to its full size between these t statistics. Without a full year
 * to compare with, a slope may be part of a season, and needs more evidence.
 */
#define MIN_DRIFT_STATISTIC 2.5
#define FULL_DRIFT_STATISTIC 4.0
#define FULL_SHORT_DRIFT_STATISTIC 7.0

/* Weighted least squares by modified Gram-Schmidt. Vectors are scaled by the weights' roots. */
typedef struct regression {
    size_t count, n_terms;
    double roots[FM_MAX_TREND_POINTS];
    double residuals[FM_MAX_TREND_POINTS];
    double basis[MAX_TERMS][FM_MAX_TREND_POINTS]; /* orthonormal */
} regression;

static double compute_dot(const double *a, const double *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Subtracts from `vector` its projection on `unit`, and returns the projection's coefficient. */
static double subtract_projection(const double *unit, double *vector, size_t count)
{
    const double coefficient = compute_dot(unit, vector, count);
    for (size_t i = 0; i < count; i++)
        vector[i] -= coefficient * unit[i];
    return coefficient;
}

static double compute_rss(const regression *fit)
{
    return compute_dot(fit->residuals, fit->residuals, fit->count);
}

/* Returns the term's coefficient given the earlier terms, or 0 if it is aliased with them. */
static double add_term(regression *fit, const double *term)
{
    FM_ASSERT(fit->n_terms < MAX_TERMS);
    double *vector = fit->basis[fit->n_terms];
    for (size_t i = 0; i < fit->count; i++)
        vector[i] = fit->roots[i] * term[i];
    const double sum_squares = compute_dot(vector, vector, fit->count);
    for (size_t k = 0; k < fit->n_terms; k++)
        subtract_projection(fit->basis[k], vector, fit->count);
    const double norm = sqrt(compute_dot(vector, vector, fit->count));
    if (!(norm * norm > ALIASING_TOLERANCE * sum_squares))
        return 0;
    for (size_t i = 0; i < fit->count; i++)
        vector[i] /= norm;
    fit->n_terms++;
    return subtract_projection(vector, fit->residuals, fit->count) / norm;
}

/* Fits a constant, the season if `is_seasonal`, and a level shift at point `shift` unless 0. */
static void fit_nuisance_terms(const fm_time_series *series, bool is_seasonal, size_t shift,
                               regression *fit)
{
    double term[FM_MAX_TREND_POINTS] = {0};
    fit->count = series->count;
    fit->n_terms = 0;
    for (size_t i = 0; i < series->count; i++) {
        fit->roots[i] = sqrt(series->weights[i]);
        fit->residuals[i] = fit->roots[i] * series->values[i];
        term[i] = 1;
    }
    add_term(fit, term);
    /* Harmonic k + 1 follows from harmonics k and k - 1 by Chebyshev's recurrence. */
    double waves[2 * N_HARMONICS][FM_MAX_TREND_POINTS];
    for (size_t i = 0; is_seasonal && i < series->count; i++) {
        const double angle = 2 * M_PI * series->times[i] * series->unit_seconds / FM_YEAR_SECONDS;
        waves[0][i] = cos(angle);
        waves[1][i] = sin(angle);
        for (int k = 2; k < 2 * N_HARMONICS; k++)
            waves[k][i] = 2 * waves[0][i] * waves[k - 2][i] - (k >= 4 ? waves[k - 4][i] : k == 2);
    }
    for (int k = 0; is_seasonal && k < 2 * N_HARMONICS; k++) {
        /* The offset makes a wave aliased if it barely varies, as in yearly data. */
        for (size_t i = 0; i < series->count; i++)
            waves[k][i] += 2;
        add_term(fit, waves[k]);
    }
    for (size_t i = 0; i < series->count; i++)
        term[i] = i < shift;
    add_term(fit, term);
}

/* The point that starts the best level shift to add to `fit`, or 0. Sets the RSS with it. */
static size_t find_level_shift(const regression *fit, double *rss)
{
    double projections[MAX_TERMS] = {0}, weight = 0, product = 0, max_reduction = 0;
    size_t shift = 0;
    for (size_t i = 0; i + 1 < fit->count; i++) {
        weight += fit->roots[i] * fit->roots[i];
        product += fit->roots[i] * fit->residuals[i];
        for (size_t k = 0; k < fit->n_terms; k++)
            projections[k] += fit->roots[i] * fit->basis[k][i];
        const double remainder = weight - compute_dot(projections, projections, fit->n_terms);
        if (remainder > ALIASING_TOLERANCE * weight &&
            product * product > max_reduction * remainder) {
            max_reduction = product * product / remainder;
            shift = i + 1;
        }
    }
    *rss = compute_rss(fit) - max_reduction;
    return shift;
}

typedef struct slope_fit {
    bool is_seasonal;
    size_t shift;
    double rss;
} slope_fit;

/* Keeps a level shift if it fits better than the time does, or much improves on it. */
static slope_fit choose_level_shift(const fm_time_series *series, bool is_seasonal, regression *fit)
{
    double shift_rss, joint_rss;
    fit_nuisance_terms(series, is_seasonal, 0, fit);
    const size_t shift = find_level_shift(fit, &shift_rss);
    add_term(fit, series->times);
    const double time_rss = compute_rss(fit);
    const size_t joint_shift = find_level_shift(fit, &joint_rss);
    if (joint_rss < MAX_SHIFT_RSS_RATIO * fmin(time_rss, shift_rss))
        return (slope_fit){is_seasonal, joint_shift, joint_rss};
    return (slope_fit){is_seasonal, shift_rss < time_rss ? shift : 0, fmin(time_rss, shift_rss)};
}

static double compute_median_of_3(double a, double b, double c)
{
    return fmax(fmin(a, b), fmin(fmax(a, b), c));
}

/* Tukey's running median of 3 with his end-point rule, which preserves lines and level shifts. */
static void remove_spikes(double *values, size_t count)
{
    double previous = values[0];
    for (size_t i = 1; i + 1 < count; i++) {
        const double current = values[i];
        values[i] = compute_median_of_3(previous, current, values[i + 1]);
        previous = current;
    }
    double *last = values + count - 1;
    values[0] = compute_median_of_3(values[0], values[1], 3 * values[1] - 2 * values[2]);
    last[0] = compute_median_of_3(last[0], last[-1], 3 * last[-1] - 2 * last[-2]);
}

static double compute_slope(const double *times, const double *values, size_t count)
{
    double mean_time = 0, covariance = 0, variance = 0;
    for (size_t i = 0; i < count; i++)
        mean_time += times[i] / (double)count;
    for (size_t i = 0; i < count; i++) {
        covariance += (times[i] - mean_time) * (values[i] - values[0]);
        variance += (times[i] - mean_time) * (times[i] - mean_time);
    }
    return covariance / variance;
}

/* The means of a series over consecutive periods with equal numbers of points. */
typedef struct period_means {
    size_t count;
    double times[N_PERIODS], values[N_PERIODS];
} period_means;

static period_means average_periods(const fm_time_series *series)
{
    period_means means = {FM_MIN(series->count, (size_t)N_PERIODS)};
    double weights[N_PERIODS] = {0};
    for (size_t i = 0; i < series->count; i++) {
        const size_t period = i * means.count / series->count;
        weights[period] += series->weights[i];
        const double fraction = series->weights[i] / weights[period];
        means.times[period] += fraction * (series->times[i] - means.times[period]);
        means.values[period] += fraction * (series->values[i] - means.values[period]);
    }
    return means;
}

/*
 * From each period on, predicts the change to the next periods by the slope so far. Returns the
 * least-squares ratio of actual to predicted changes, or 0 if a flat forecast is nearly as good.
 */
static double validate_forward(const period_means *means)
{
    double actual_squares = 0, predicted_squares = 0, products = 0;
    for (size_t end = MIN_TRAINING_PERIODS; end < means->count; end++) {
        const double slope = compute_slope(means->times, means->values, end);
        const double weight = (double)(end * end); /* later folds resemble the final fit more */
        for (size_t test = end; test < FM_MIN(end + MAX_HORIZON_PERIODS, means->count); test++) {
            const double actual = means->values[test] - means->values[end - 1];
            const double predicted = slope * (means->times[test] - means->times[end - 1]);
            actual_squares += weight * actual * actual;
            predicted_squares += weight * predicted * predicted;
            products += weight * actual * predicted;
        }
    }
    if (!(products > 0))
        return 0;
    const double ratio = fmin(products / predicted_squares, MAX_FORECAST_SLOPE_RATIO);
    const double gain = ratio * (2 * products - ratio * predicted_squares);
    return gain >= MIN_VALIDATION_GAIN * actual_squares ? ratio : 0;
}

/* The t statistic of the drift, if the means were a random walk. */
static double compute_drift_statistic(const period_means *means)
{
    const size_t last = means->count - 1;
    const double span = means->times[last] - means->times[0];
    const double drift = (means->values[last] - means->values[0]) / span;
    double variance = 0;
    for (size_t i = 0; i < last; i++) {
        const double gap = means->times[i + 1] - means->times[i];
        const double innovation = means->values[i + 1] - means->values[i] - drift * gap;
        variance += innovation * innovation / gap / (double)(last - 1);
    }
    return fabs(drift) * sqrt(span / variance);
}

/* The multiple of `slope` that continues after the series; not positive if none does. */
static double choose_forecast_ratio(const fm_time_series *series, double slope, bool spans_seasons)
{
    const period_means means = average_periods(series);
    const size_t recent = means.count - N_RECENT_PERIODS;
    const double recent_ratio =
        compute_slope(means.times + recent, means.values + recent, N_RECENT_PERIODS) / slope;
    const double ratio = fmin(validate_forward(&means), MAX_RECENT_SLOPE_RATIO * recent_ratio);
    const double full_statistic = spans_seasons ? FULL_DRIFT_STATISTIC : FULL_SHORT_DRIFT_STATISTIC;
    const double confidence = (compute_drift_statistic(&means) - MIN_DRIFT_STATISTIC) /
                              (full_statistic - MIN_DRIFT_STATISTIC);
    if (!(confidence > 0))
        return 0;
    return fmin(confidence, 1) * (spans_seasons ? ratio : fmin(ratio, 1));
}

fm_trend_slopes fm_estimate_slopes(fm_time_series *series)
{
    if (series->count < FM_MIN_TREND_POINTS)
        return (fm_trend_slopes){0};
    remove_spikes(series->values, series->count);
    regression fit;
    slope_fit best = choose_level_shift(series, false, &fit);
    const double span = series->times[series->count - 1] - series->times[0];
    const bool spans_seasons = span * series->unit_seconds >= FM_MIN_SEASONAL_SECONDS;
    if (spans_seasons && series->count >= MIN_SEASONAL_POINTS) {
        const slope_fit seasonal = choose_level_shift(series, true, &fit);
        if (seasonal.rss < MAX_SEASON_RSS_RATIO * best.rss)
            best = seasonal;
    }
    fit_nuisance_terms(series, best.is_seasonal, best.shift, &fit);
    const double slope = add_term(&fit, series->times);
    for (size_t i = 0; i < series->count; i++)
        series->values[i] = slope * series->times[i] + fit.residuals[i] / fit.roots[i];
    const double ratio = choose_forecast_ratio(series, slope, spans_seasons);
    return ratio > 0 ? (fm_trend_slopes){slope, ratio * slope} : (fm_trend_slopes){0};
}
