/*
 * Chooses the calendar fields of each timestamp. It uses only counts, minima and maxima, so the row
 * order has no effect.
 */
#include <math.h>

#include "core/base/sort.h"
#include "core/math/distributions.h"
#include "core/train/stages.h"
#include "core/transformers/time/calendar.h"
#include "core/transformers/time/time_columns.h"

#define MAX_FIELD_VALUES 32 /* of the fields before FM_DAY_OF_YEAR, which follows FM_MONTH */
/* With fewer of its values in a second cycle, a field is only a proxy for the time. */
#define MIN_RECURRING_FRACTION 0.15
#define N_TARGET_QUANTILES 4
#define MAX_P_VALUE 0.001

typedef struct target_classes {
    int32_t count;
    uint16_t *labels; /* per row */
} target_classes;

/* The training rows that have each value of one field. */
typedef struct field_statistics {
    double first[MAX_FIELD_VALUES], last[MAX_FIELD_VALUES];
    uint32_t *class_counts; /* by value and class; NULL if the field is not tested */
} field_statistics;

/* The classes of the target, or for a regression its quantiles. Equal targets share a class. */
static target_classes classify_targets(fm_context *ctx, const fm_dataset *data)
{
    fm_dataset_reserve_memory(ctx, data, data->n_rows * 5 * sizeof(double));
    const int32_t n_classes = data->schema.n_classes;
    target_classes classes = {n_classes ? n_classes : N_TARGET_QUANTILES,
                              FM_NEW(ctx, uint16_t, data->n_rows)};
    const fm_mark mark = fm_get_mark(ctx);
    const double *y = fm_dataset_copy_targets(ctx, data);
    const uint32_t *order = n_classes ? NULL : fm_argsort(ctx, y, data->n_rows);
    for (size_t i = 0, rank = 0; i < data->n_rows; i++) {
        fm_check_interrupts_at_row(ctx, i);
        if (order) {
            rank = y[order[i]] == y[order[rank]] ? rank : i;
            classes.labels[order[i]] = (uint16_t)(rank * N_TARGET_QUANTILES / data->n_rows);
        } else {
            classes.labels[i] = (uint16_t)y[i];
        }
    }
    fm_release_to_mark(ctx, mark);
    return classes;
}

/* Pearson's chi-squared test of independence. */
static bool is_associated_with_target(const uint32_t *counts, int32_t n_classes)
{
    double value_totals[MAX_FIELD_VALUES] = {0}, total = 0, sum = 0;
    int32_t n_seen_values = 0, n_seen_classes = 0;
    for (int32_t value = 0; value < MAX_FIELD_VALUES; value++) {
        for (int32_t k = 0; k < n_classes; k++)
            value_totals[value] += counts[value * n_classes + k];
        total += value_totals[value];
        n_seen_values += value_totals[value] > 0;
    }
    for (int32_t k = 0; k < n_classes; k++) {
        double class_total = 0, class_sum = 0;
        for (int32_t value = 0; value < MAX_FIELD_VALUES; value++) {
            const double count = counts[value * n_classes + k];
            class_total += count;
            class_sum += count > 0 ? count * count / value_totals[value] : 0;
        }
        sum += class_total > 0 ? class_sum / class_total : 0;
        n_seen_classes += class_total > 0;
    }
    const double degrees_of_freedom = (n_seen_values - 1) * (n_seen_classes - 1);
    return degrees_of_freedom > 0 &&
           fm_compute_chi_square_tail(fmax(total * (sum - 1), 0), degrees_of_freedom) < MAX_P_VALUE;
}

/* Whether enough of the field's values occur in more than one cycle. */
static bool is_recurring(const field_statistics *statistics, fm_calendar_field field)
{
    int32_t n_seen = 0, n_recurring = 0;
    for (int32_t value = 0; value < MAX_FIELD_VALUES; value++) {
        const double span = statistics->last[value] - statistics->first[value];
        n_seen += span >= 0;
        n_recurring += span > fm_calendar_fields[field].unit_seconds;
    }
    return n_recurring >= MIN_RECURRING_FRACTION * n_seen;
}

/* Sets the range and the seen values of `column`. `classes` may be NULL. */
static void scan_column(fm_context *ctx, const fm_dataset *data, const target_classes *classes,
                        fm_calendar_column *column, field_statistics *statistics)
{
    for (fm_calendar_field field = 0; field < FM_DAY_OF_YEAR; field++) {
        for (int32_t value = 0; value < MAX_FIELD_VALUES; value++) {
            statistics[field].first[value] = INFINITY;
            statistics[field].last[value] = -INFINITY;
        }
        statistics[field].class_counts =
            classes ? FM_ZEROS_2D(ctx, uint32_t, MAX_FIELD_VALUES, (size_t)classes->count) : NULL;
    }
    const double *times = fm_dataset_copy_column(ctx, data, column->feature);
    for (size_t row = 0; row < data->n_rows; row++) {
        const double time = times[row] + 0.0;
        fm_check_interrupts_at_row(ctx, row);
        if (isnan(time))
            continue;
        const fm_calendar_time parts = fm_split_timestamp(time);
        column->first = FM_MIN(column->first, time);
        column->last = FM_MAX(column->last, time);
        for (fm_calendar_field field = 0; field < FM_DAY_OF_YEAR; field++) {
            const int32_t value = parts.fields[field];
            field_statistics *entry = &statistics[field];
            column->seen_values[field] |= 1u << value;
            entry->first[value] = FM_MIN(entry->first[value], time);
            entry->last[value] = FM_MAX(entry->last[value], time);
            if (classes)
                entry->class_counts[value * classes->count + classes->labels[row]]++;
        }
    }
}

/* With `is_forced`, a field need only vary. With `classes`, it must be associated with them. */
static fm_calendar_column choose_fields(const fm_stage_fit *fit, int32_t feature,
                                        fm_calendar_form form, bool is_forced,
                                        const target_classes *classes)
{
    const fm_mark mark = fm_get_mark(fit->ctx);
    fm_calendar_column column = {.feature = feature, .first = INFINITY, .last = -INFINITY};
    field_statistics statistics[FM_DAY_OF_YEAR];
    scan_column(fit->ctx, fit->data, classes, &column, statistics);
    for (fm_calendar_field field = 0; field < FM_DAY_OF_YEAR; field++)
        if (__builtin_popcount(column.seen_values[field]) > 1 &&
            (is_forced || is_recurring(&statistics[field], field)) &&
            (!classes || is_associated_with_target(statistics[field].class_counts, classes->count)))
            column.fields |= 1u << field;
    fm_release_to_mark(fit->ctx, mark);

    if (form == FM_CALENDAR_CATEGORIES) {
        column.fields &= ~(1u << FM_DAY_OF_MONTH);
    } else if (fm_has_calendar_field(&column, FM_MONTH) &&
               __builtin_popcount(column.seen_values[FM_DAY_OF_MONTH]) > 1) {
        column.fields |= 1u << FM_DAY_OF_YEAR;
        if (form == FM_CALENDAR_CYCLIC) /* both would have the same sine and cosine */
            column.fields &= ~(1u << FM_MONTH);
    }
    return column;
}

static fm_calendar_form choose_form(const fm_train_config *config)
{
    if (fm_learner_has_capability(config->learner, FM_USES_CLASSICAL_DESIGN))
        return FM_CALENDAR_CATEGORIES;
    return fm_learner_has_capability(config->learner, FM_BUILDS_TREES) &&
                   !fm_option_is_specified(&config->options, "pca")
               ? FM_CALENDAR_NUMBERS
               : FM_CALENDAR_CYCLIC;
}

void fm_calendar_fit_stage(fm_stage_fit *fit)
{
    const fm_schema *schema = &fit->data->schema;
    fm_calendar_column *columns = FM_NEW(fit->ctx, fm_calendar_column, schema->n_features);
    fm_calendar calendar = {.form = choose_form(fit->config), .columns = columns};
    const bool is_cyclic = calendar.form == FM_CALENDAR_CYCLIC;
    const bool *is_axis =
        calendar.form == FM_CALENDAR_NUMBERS ? fm_find_time_axes(fit->ctx, fit->data) : NULL;
    target_classes classes = {0};
    for (int32_t f = 0; f < schema->n_features; f++) {
        if (!fm_uses_calendar(fit->config, &schema->features[f]))
            continue;
        /*
         * A field without an effect distorts distances. Trees ignore most such fields, and may find
         * an interaction that the test misses, so they get all those of a time axis.
         */
        const bool is_forced = schema->features[f].encoding == FM_ENCODE_CALENDAR;
        const bool is_tested =
            !is_forced && schema->task != FM_TRANSFORMATION && !(is_axis && is_axis[f]);
        if (is_tested && !classes.labels)
            classes = classify_targets(fit->ctx, fit->data);
        const fm_calendar_column column =
            choose_fields(fit, f, calendar.form, is_forced, is_tested ? &classes : NULL);
        if (column.fields || (is_cyclic && column.first < column.last))
            columns[calendar.n_columns++] = column;
    }
    fit->is_skipped = calendar.n_columns == 0;
    fm_calendar_write(fit->out, &calendar);
}
