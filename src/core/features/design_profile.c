/*
 * Computes column profiles from additive sums, so that shards can compute them too.
 *
 * Each column is shifted and scaled before it is summed. The initial shift is the column's first
 * non-NULL value, which gives an accurate variance and detects a constant column exactly. If a pass
 * overflows, underflows or finds the shift far from the mean, it is repeated with a corrected shift
 * or scale.
 */
#include <float.h>
#include <math.h>

#include "core/features/design_kernels.h"

#define MAX_PASSES 6
#define CELLS_PER_CHUNK ((size_t)1 << 20)

/*
 * The parameters of one pass. Its sums are FM_N_COLUMN_SUMS rows of `width` elements, followed by
 * the weight of each level of each categorical feature.
 */
typedef struct profile_request {
    const fm_schema *schema;
    size_t width;
    double *shift;
    double *scale; /* a power of two */
    size_t n_sums;
} profile_request;

static size_t count_levels(const fm_feature *feature)
{
    return feature->role == FM_CATEGORY ? (size_t)feature->n_levels : 0;
}

static profile_request create_request(fm_context *ctx, const fm_schema *schema)
{
    profile_request request = {.schema = schema, .width = ((size_t)schema->n_features + 7) / 8 * 8};
    request.shift = FM_ZEROS(ctx, double, 2 * request.width);
    request.scale = request.shift + request.width;
    request.n_sums = FM_N_COLUMN_SUMS * request.width;
    for (int32_t f = 0; f < schema->n_features; f++) {
        request.scale[f] = 1;
        request.n_sums += count_levels(&schema->features[f]);
    }
    return request;
}

static void accumulate_rows(fm_context *ctx, const void *arg, const fm_block *rows, double *sums)
{
    const profile_request *request = arg;
    const fm_schema *schema = request->schema;
    FM_KERNELS(ctx, fm_design)
        ->accumulate_columns(rows, (size_t)schema->n_features, request->width, request->shift,
                             request->scale, sums);

    double *level_weights = sums + FM_N_COLUMN_SUMS * request->width;
    for (int32_t f = 0; f < schema->n_features; f++) {
        if (schema->features[f].role != FM_CATEGORY)
            continue;
        for (size_t i = 0; i < rows->n_rows; i++) {
            double level = rows->x[i * rows->stride + f];
            if (level >= 0)
                level_weights[(size_t)level] += rows->w ? rows->w[i] : 1;
        }
        level_weights += schema->features[f].n_levels;
    }
}

static void write_request(fm_writer *out, const void *arg)
{
    const profile_request *request = arg;
    fm_put_array(out, "shift", FM_F64, request->shift, (size_t)request->schema->n_features);
    fm_put_array(out, "unit", FM_F64, request->scale, (size_t)request->schema->n_features);
}

static const void *read_request(fm_context *ctx, const fm_reader *in, const fm_schema *schema,
                                size_t *n_sums)
{
    profile_request request = create_request(ctx, schema);
    const double *shift = fm_get_finite_array(in, "shift", (size_t)schema->n_features);
    const double *scale = fm_get_finite_array(in, "unit", (size_t)schema->n_features);
    for (int32_t f = 0; f < schema->n_features; f++) {
        request.shift[f] = shift[f];
        request.scale[f] = scale[f];
    }
    *n_sums = request.n_sums;
    return fm_memdup(ctx, &request, 1, sizeof request);
}

const fm_pass fm_profile_pass = {
    .name = "profile", .add = accumulate_rows, .write = write_request, .read = read_request};

fm_profile fm_profile_new(fm_context *ctx, const fm_schema *schema)
{
    fm_profile profile = {.columns = FM_ZEROS(ctx, fm_column_profile, schema->n_features)};
    for (int32_t f = 0; f < schema->n_features; f++)
        if (schema->features[f].role == FM_CATEGORY)
            profile.columns[f].level_fractions =
                FM_ZEROS(ctx, double, schema->features[f].n_levels);
    return profile;
}

static void shift_to_first_values(profile_request *request, const fm_block *rows)
{
    for (int32_t f = 0; f < request->schema->n_features; f++) {
        for (size_t i = 0; i < rows->n_rows; i++) {
            double value = rows->x[i * rows->stride + f];
            if (!isnan(value)) {
                request->shift[f] = value;
                break;
            }
        }
    }
}

/*
 * Sets the mean and SD of numeric feature `f`. If they are not yet accurate, corrects the shift or
 * scale in `request` and returns false.
 */
static bool finalize_numeric_column(profile_request *request, int32_t f, const double *sums,
                                    fm_column_profile *column)
{
    FM_ASSERT(request->schema->features[f].role != FM_CATEGORY);
    const double *column_sums = sums + f;
    size_t width = request->width;
    double non_null_weight = column_sums[FM_SUM_NON_NULL_WEIGHT * width];
    double scale = request->scale[f];
    if (non_null_weight == 0 || column_sums[FM_SUM_ABS_DEVIATION * width] == 0) {
        column->mean = non_null_weight == 0 ? 0 : request->shift[f];
        column->sd = 0;
        return true;
    }

    double mean_square = column_sums[FM_SUM_SECOND_MOMENT * width] / non_null_weight;
    if (!isfinite(mean_square)) {
        request->scale[f] = fmax(scale * 0x1p-600, 0x1p-1000);
        return false;
    }
    if (mean_square < 1e-280 && scale == 1 && fabs(request->shift[f]) < 1e100) {
        request->scale[f] = 0x1p600;
        return false;
    }

    double offset = column_sums[FM_SUM_FIRST_MOMENT * width] / non_null_weight;
    double variance = fmax(mean_square - offset * offset, 0);
    double mean = (request->shift[f] * scale + offset) / scale;
    column->mean = fmax(fmin(mean, DBL_MAX), -DBL_MAX);
    column->sd = fmin(sqrt(variance * (1 - column->null_fraction)) / scale, DBL_MAX);
    if (offset * offset <= 64 * variance || column->mean == request->shift[f])
        return true;
    request->shift[f] = column->mean;
    return false;
}

static bool finalize_profile(profile_request *request, const double *sums, fm_profile *profile)
{
    const double *level_weights = sums + FM_N_COLUMN_SUMS * request->width;
    bool accurate = true;
    for (int32_t f = 0; f < request->schema->n_features; f++) {
        const fm_feature *feature = &request->schema->features[f];
        fm_column_profile *column = &profile->columns[f];
        double null_weight = sums[FM_SUM_NULL_WEIGHT * request->width + f];
        profile->weight = sums[FM_SUM_NON_NULL_WEIGHT * request->width + f] + null_weight;
        if (feature->role == FM_SPARSE)
            continue;
        column->null_fraction = null_weight > 0 ? null_weight / profile->weight : 0;
        for (size_t k = 0; k < count_levels(feature); k++)
            column->level_fractions[k] = *level_weights++ / profile->weight;
        if (feature->role != FM_CATEGORY)
            accurate &= finalize_numeric_column(request, f, sums, column);
    }
    return accurate;
}

/* Unlike a dataset's block, `rows` may be too large to sum without checking for interrupts. */
static void accumulate_in_chunks(fm_context *ctx, const profile_request *request,
                                 const fm_block *rows, double *sums)
{
    const size_t chunk_rows = 1 + CELLS_PER_CHUNK / rows->stride;
    for (size_t first = 0; first < rows->n_rows; first += chunk_rows) {
        fm_block chunk = fm_slice_block(rows, first, FM_MIN(chunk_rows, rows->n_rows - first));
        accumulate_rows(ctx, request, &chunk, sums);
        fm_check_interrupts(ctx);
    }
}

/* Profiles `rows` if it is not NULL, and `data` otherwise. */
static fm_profile compute_profile(fm_context *ctx, const fm_schema *schema, const fm_dataset *data,
                                  const fm_block *rows)
{
    FM_ASSERT((data == NULL) != (rows == NULL));
    fm_profile profile = fm_profile_new(ctx, schema);
    fm_mark mark = fm_get_mark(ctx);
    profile_request request = create_request(ctx, schema);
    if (rows) {
        shift_to_first_values(&request, rows);
    } else if (data->n_blocks > 0) {
        fm_block first = fm_dataset_get_block(ctx, data, 0);
        shift_to_first_values(&request, &first);
    }

    for (int pass = 0; pass < MAX_PASSES; pass++) {
        double *sums = FM_ZEROS(ctx, double, request.n_sums);
        if (rows)
            accumulate_in_chunks(ctx, &request, rows, sums);
        else
            fm_dataset_sum(ctx, data, &fm_profile_pass, &request, sums, request.n_sums);
        if (finalize_profile(&request, sums, &profile))
            break;
        fm_check_interrupts(ctx);
    }
    fm_release_to_mark(ctx, mark);
    if (!isfinite(profile.weight))
        fm_fail(ctx, FM_DATA_EXCEPTION, "Divide the weights by a constant.",
                "the sum of the weights is out of range");
    return profile;
}

fm_profile fm_profile_dataset(fm_context *ctx, const fm_dataset *data)
{
    return compute_profile(ctx, &data->schema, data, NULL);
}

fm_profile fm_profile_block(fm_context *ctx, const fm_schema *schema, const fm_block *rows)
{
    return compute_profile(ctx, schema, NULL, rows);
}
