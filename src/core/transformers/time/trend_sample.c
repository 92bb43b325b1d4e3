/* Samples the training rows for a trend, and converts their features to factors. */
#include "core/transformers/time/trend_sample.h"

#include <math.h>

#include "core/base/sort.h"
#include "core/transformers/time/trend_slope.h"

/* The sample has an eighth of the rows, within these bounds. */
#define MIN_SAMPLE_ROWS ((size_t)16384)
#define MAX_SAMPLE_ROWS ((size_t)65536)
#define MIN_RELATIVE_WEIGHT 1e-30
#define MIN_SPAN_SECONDS 1e-3
#define MIN_MEAN_LEVEL_ROWS 8
#define MIN_TIME_BINS 24
#define TIME_BINS_PER_YEAR 13
#define N_NUMBER_BINS 16
#define NUMBER_BIN_WIDTH 0.3 /* in standard deviations */
/* A covariate that explains more of the time's variance would absorb the trend. */
#define MAX_TIME_VARIANCE_FRACTION 0.6

typedef struct sampling_job {
    const uint32_t *indexes;
    size_t n_rows, n_columns;
    int32_t features[FM_MAX_TREND_COVARIATES + 1]; /* the time comes first */
    double *columns[FM_MAX_TREND_COVARIATES + 1];
    double *y, *w;
} sampling_job;

static void copy_sampled_rows(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    const sampling_job *job = arg;
    (void)ctx, (void)part;
    for (size_t row = 0; row < block->n_rows; row++) {
        const size_t index = job->indexes[block->first + row];
        if (index >= job->n_rows)
            continue;
        for (size_t i = 0; i < job->n_columns; i++)
            job->columns[i][index] = block->x[row * block->stride + (size_t)job->features[i]];
        job->y[index] = block->y[row];
        job->w[index] = block->w ? block->w[row] : 1;
    }
}

/* The first categories that are not too large for the sample, and then the first scalar numbers. */
static void choose_covariates(const fm_schema *schema, sampling_job *job)
{
    for (int pass = 0; pass < 2; pass++) {
        for (int32_t f = 0; f < schema->n_features && job->n_columns < FM_LENGTH(job->features);
             f++) {
            const fm_feature *feature = &schema->features[f];
            if (feature->role == FM_CATEGORY
                    ? pass == 0 && (size_t)feature->n_levels * MIN_MEAN_LEVEL_ROWS <= job->n_rows
                    : pass == 1 && !fm_is_reference_role(feature->role) && feature->element == 0 &&
                          f != job->features[0])
                job->features[job->n_columns++] = f;
        }
    }
}

/* Removes the rows whose time is NULL, or far from the central 98% as a sentinel date is. */
static void remove_outlying_times(fm_context *ctx, sampling_job *job)
{
    const double *times = job->columns[0];
    uint32_t *order = fm_argsort(ctx, times, job->n_rows);
    size_t count = job->n_rows, n_kept = 0;
    while (count > 0 && isnan(times[order[count - 1]]))
        count--;
    const double low = count ? times[order[count / 100]] : NAN;
    const double high = count ? times[order[count - 1 - count / 100]] : NAN;
    fm_free(ctx, order);
    for (size_t row = 0; row < job->n_rows; row++) {
        if (!(fabs(times[row] - (low + high) / 2) <= 0.75 * (high - low)))
            continue;
        for (size_t i = 0; i < job->n_columns; i++)
            job->columns[i][n_kept] = job->columns[i][row];
        job->y[n_kept] = job->y[row];
        job->w[n_kept++] = job->w[row];
    }
    job->n_rows = n_kept;
}

static fm_factor allocate_factor(fm_context *ctx, size_t n_rows, size_t n_levels)
{
    fm_check_interrupts(ctx);
    return (fm_factor){-1, n_levels, FM_NEW(ctx, uint32_t, n_rows)};
}

static fm_factor encode_category(fm_context *ctx, const fm_schema *schema, int32_t feature,
                                 const double *values, size_t n_rows)
{
    const uint32_t n_levels = (uint32_t)schema->features[feature].n_levels;
    fm_factor factor = allocate_factor(ctx, n_rows, n_levels + 1);
    factor.feature = feature;
    for (size_t row = 0; row < n_rows; row++)
        factor.levels[row] = values[row] >= 0 ? (uint32_t)values[row] : n_levels;
    return factor;
}

/* Bins of equal width around the mean, and one for NULL. */
static fm_factor bin_number(fm_context *ctx, const double *values, size_t n_rows)
{
    double count = 0, sum = 0, sum_squares = 0;
    for (size_t row = 0; row < n_rows; row++) {
        count += !isnan(values[row]);
        sum += isnan(values[row]) ? 0 : values[row];
    }
    const double mean = sum / count;
    for (size_t row = 0; row < n_rows; row++)
        sum_squares += isnan(values[row]) ? 0 : (values[row] - mean) * (values[row] - mean);
    const double width = NUMBER_BIN_WIDTH * sqrt(sum_squares / count);
    if (!isnormal(width))
        return (fm_factor){0};
    fm_factor factor = allocate_factor(ctx, n_rows, N_NUMBER_BINS + 1);
    for (size_t row = 0; row < n_rows; row++) {
        const double bin = (values[row] - mean) / width + N_NUMBER_BINS / 2.0;
        factor.levels[row] =
            isnan(bin) ? N_NUMBER_BINS : (uint32_t)FM_MIN(FM_MAX(bin, 0), N_NUMBER_BINS - 1);
    }
    return factor;
}

static fm_factor bin_times(fm_context *ctx, const fm_trend_sample *sample)
{
    const double span = sample->last - sample->first;
    const double n_bins = fmax((double)sample->n_rows / MIN_MEAN_LEVEL_ROWS,
                               TIME_BINS_PER_YEAR * span / FM_YEAR_SECONDS);
    fm_factor factor = allocate_factor(
        ctx, sample->n_rows, (size_t)FM_MIN(FM_MAX(n_bins, MIN_TIME_BINS), FM_MAX_TREND_POINTS));
    const double n_levels = (double)factor.n_levels;
    for (size_t row = 0; row < sample->n_rows; row++)
        factor.levels[row] =
            (uint32_t)fmin((sample->times[row] - sample->first) / span * n_levels, n_levels - 1);
    return factor;
}

static fm_factor extract_field(fm_context *ctx, const fm_trend_sample *sample,
                               fm_calendar_field field, size_t n_levels)
{
    fm_factor factor = allocate_factor(ctx, sample->n_rows, n_levels);
    for (size_t row = 0; row < sample->n_rows; row++)
        factor.levels[row] =
            (uint32_t)fm_split_timestamp(sample->times[row]).fields[field] % (uint32_t)n_levels;
    return factor;
}

/* Omits a factor that is constant, has too few rows per level, or is a proxy for the time. */
static void add_covariate(fm_context *ctx, fm_trend_sample *sample, fm_factor factor)
{
    if (!factor.n_levels)
        return;
    double *sums = FM_ZEROS(ctx, double, 2 * factor.n_levels), *counts = sums + factor.n_levels;
    double total = 0, total_squares = 0, between = 0;
    size_t n_seen = 0;
    for (size_t row = 0; row < sample->n_rows; row++) {
        const double time = sample->times[row] - sample->first;
        sums[factor.levels[row]] += time;
        counts[factor.levels[row]]++;
        total += time;
        total_squares += time * time;
    }
    for (size_t level = 0; level < factor.n_levels; level++) {
        between += counts[level] > 0 ? sums[level] * sums[level] / counts[level] : 0;
        n_seen += counts[level] > 0;
    }
    fm_free(ctx, sums);
    const double correction = total * total / (double)sample->n_rows;
    if (n_seen > 1 && n_seen * MIN_MEAN_LEVEL_ROWS / 2 <= sample->n_rows &&
        between - correction <= MAX_TIME_VARIANCE_FRACTION * (total_squares - correction)) {
        sample->covariates[sample->n_covariates++] = factor;
        sample->n_categories += factor.feature >= 0;
    }
}

fm_trend_sample fm_create_trend_sample(fm_context *ctx, const fm_dataset *data,
                                       const uint32_t *indexes, int32_t time_feature)
{
    const size_t max_rows = FM_MIN(FM_MAX(data->n_rows / 8, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS);
    sampling_job job = {indexes, FM_MIN(data->n_rows, max_rows), 1, {time_feature}};
    choose_covariates(&data->schema, &job);
    /* The constant allows for the arrays of the estimation. */
    fm_dataset_reserve_memory(ctx, data, job.n_rows * (job.n_columns + 12) * sizeof(double));
    for (size_t i = 0; i < job.n_columns; i++)
        job.columns[i] = FM_NEW(ctx, double, job.n_rows);
    job.y = FM_NEW(ctx, double, job.n_rows);
    job.w = FM_NEW(ctx, double, job.n_rows);
    fm_dataset_scan(ctx, data, FM_MAX_PARTS, copy_sampled_rows, &job);
    remove_outlying_times(ctx, &job);

    fm_trend_sample sample = {job.n_rows, INFINITY, -INFINITY, job.columns[0], job.y, job.w};
    double max_weight = 0;
    for (size_t row = 0; row < sample.n_rows; row++) {
        sample.first = FM_MIN(sample.first, sample.times[row]);
        sample.last = FM_MAX(sample.last, sample.times[row]);
        max_weight = FM_MAX(max_weight, sample.w[row]);
    }
    const double span = sample.last - sample.first;
    if (sample.n_rows < FM_MIN_TREND_POINTS || !(span >= MIN_SPAN_SECONDS) || isinf(span * span))
        return (fm_trend_sample){0};
    for (size_t row = 0; row < sample.n_rows; row++)
        sample.w[row] = fmax(sample.w[row] / max_weight, MIN_RELATIVE_WEIGHT);

    sample.time_bins = bin_times(ctx, &sample);
    if (span >= FM_MIN_SEASONAL_SECONDS)
        sample.months = extract_field(ctx, &sample, FM_MONTH, 12);
    for (size_t i = 1; i < job.n_columns; i++) {
        const int32_t f = job.features[i];
        add_covariate(ctx, &sample,
                      data->schema.features[f].role == FM_CATEGORY
                          ? encode_category(ctx, &data->schema, f, job.columns[i], sample.n_rows)
                          : bin_number(ctx, job.columns[i], sample.n_rows));
        fm_free(ctx, job.columns[i]);
    }
    add_covariate(ctx, &sample, extract_field(ctx, &sample, FM_HOUR, 24));
    add_covariate(ctx, &sample, extract_field(ctx, &sample, FM_DAY_OF_WEEK, 7));
    return sample;
}
