/* Classifies timestamp features by the options and by their training values. */
#include "core/transformers/time/time_columns.h"

#include <math.h>

#include "core/base/sort.h"
#include "core/train/stages.h"
#include "core/transformers/time/calendar_fields.h"

/* Dates of birth, hire or construction span more than this, and most event tables less. */
#define MAX_IRREGULAR_AXIS_SECONDS (15 * FM_YEAR_SECONDS)
#define MAX_RELATIVE_GAP_CHANGE 0.15 /* months have 28 to 31 days */

bool fm_uses_calendar(const fm_train_config *config, const fm_feature *feature)
{
    if (!fm_is_scalar_timestamp(feature) || fm_has_monotone_constraint(&config->options, feature))
        return false;
    return feature->encoding == FM_ENCODE_CALENDAR ||
           (feature->encoding == FM_ENCODE_AUTO &&
            !fm_learner_has_capability(config->learner, FM_USES_CLASSICAL_DESIGN));
}

bool fm_needs_calendar(const fm_train_config *config, const fm_schema *schema)
{
    for (int32_t f = 0; f < schema->n_features; f++)
        if (fm_uses_calendar(config, &schema->features[f]))
            return true;
    return false;
}

/* The tolerance of a day allows for the option "timezone", which does not apply to the key. */
static bool matches_time_key(fm_context *ctx, const double *times, const double *keys,
                             size_t n_rows)
{
    bool has_match = false;
    for (size_t row = 0; row < n_rows; row++) {
        const double distance = fabs(times[row] - keys[row]);
        fm_check_interrupts_at_row(ctx, row);
        if (distance >= FM_DAY_SECONDS)
            return false;
        has_match |= !isnan(distance);
    }
    return has_match;
}

/* Whether most distinct times have the row count and the gap of the previous one. */
static bool is_regularly_sampled(fm_context *ctx, const uint64_t *sorted, size_t count)
{
    size_t n_times = 0, n_regular = 0, previous_size = 0;
    double previous_gap = 0;
    for (size_t start = 0, end = 1; end < count; end++) {
        fm_check_interrupts_at_row(ctx, end);
        if (sorted[end] == sorted[start])
            continue;
        const double gap = fm_decode_sort_key(sorted[end]) - fm_decode_sort_key(sorted[start]);
        n_regular += end - start == previous_size &&
                     fabs(gap - previous_gap) <= MAX_RELATIVE_GAP_CHANGE * gap;
        n_times++;
        previous_size = end - start;
        previous_gap = gap;
        start = end;
    }
    return 2 * n_regular >= n_times;
}

/* Overwrites `times`. The span omits 1% of the rows at each end, which may be sentinel dates. */
static bool is_plausible_axis(fm_context *ctx, double *times, size_t n_rows)
{
    size_t count = 0;
    double first = INFINITY, last = -INFINITY;
    for (size_t row = 0; row < n_rows; row++) {
        fm_check_interrupts_at_row(ctx, row);
        if (isnan(times[row]))
            continue;
        first = FM_MIN(first, times[row]);
        last = FM_MAX(last, times[row]);
        const uint64_t key = fm_encode_sort_key(times[row]);
        memcpy(&times[count++], &key, sizeof key);
    }
    if (last - first <= MAX_IRREGULAR_AXIS_SECONDS)
        return true;
    uint64_t *keys = (void *)times;
    fm_sort(ctx, keys, NULL, count);
    first = fm_decode_sort_key(keys[count / 100]);
    last = fm_decode_sort_key(keys[count - 1 - count / 100]);
    return last - first <= MAX_IRREGULAR_AXIS_SECONDS || is_regularly_sampled(ctx, keys, count);
}

const bool *fm_find_time_axes(fm_context *ctx, const fm_dataset *data)
{
    const fm_schema *schema = &data->schema;
    bool *is_axis = FM_ZEROS(ctx, bool, schema->n_features);
    bool *is_key = FM_ZEROS(ctx, bool, schema->n_features);
    bool has_key_feature = false;

    fm_dataset_reserve_memory(ctx, data, data->n_rows * 3 * sizeof(double));
    double *keys = data->keys & FM_KEY_TIME
                       ? fm_dataset_copy_column(ctx, data, fm_get_key_column(data, FM_KEY_TIME))
                       : NULL;
    for (int32_t f = 0; f < schema->n_features; f++) {
        if (!fm_is_scalar_timestamp(&schema->features[f]))
            continue;
        double *times = fm_dataset_copy_column(ctx, data, f);
        is_key[f] = keys && matches_time_key(ctx, times, keys, data->n_rows);
        has_key_feature |= is_key[f];
        is_axis[f] = !has_key_feature && is_plausible_axis(ctx, times, data->n_rows);
        fm_free(ctx, times);
    }
    fm_free(ctx, keys);
    return has_key_feature ? is_key : is_axis;
}
