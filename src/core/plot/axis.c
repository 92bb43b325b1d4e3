/* Tick locators and formatters for numeric, date and categorical axes. */
#include "core/plot/axis.h"

#include <math.h>
#include <time.h>

#include "core/plot/svg.h"

#define MAX_TICK_INTERVALS 7
#define MAX_TICKS 16
#define SECONDS_PER_DAY 86400.0
#define SECONDS_PER_MONTH (30.44 * SECONDS_PER_DAY)

bool fm_is_plottable(double value)
{
    return fabs(value) < 1e300;
}

void fm_range_extend(fm_range *range, double value)
{
    if (!fm_is_plottable(value))
        return;
    range->low = range->has_values ? fmin(range->low, value) : value;
    range->high = range->has_values ? fmax(range->high, value) : value;
    range->has_values = true;
}

/* Widens a range that is empty or within rounding error, like matplotlib's nonsingular(). */
static fm_range expand_singular_range(fm_range range)
{
    double magnitude = fmax(fabs(range.low), fabs(range.high));
    if (magnitude < 1e-290)
        return (fm_range){true, -1, 1};
    if (range.high - range.low <= magnitude * 1e-13)
        return (fm_range){true, range.low - magnitude / 10, range.high + magnitude / 10};
    return range;
}

/* Returns 1, 2 or 5 times a power of ten. */
static double choose_tick_step(double span, fm_tick_format tick_format)
{
    double min_step = span / MAX_TICK_INTERVALS, power = pow(10, floor(log10(min_step)));
    double step = power * (min_step <= power       ? 1
                           : min_step <= 2 * power ? 2
                           : min_step <= 5 * power ? 5
                                                   : 10);
    return tick_format == FM_TICKS_INTEGER ? fmax(step, 1) : step;
}

/*
 * `magnitude` is the largest absolute value on the axis, so all labels get the same unit and
 * precision.
 */
static const char *format_tick_label(fm_context *ctx, double value, double step, double magnitude,
                                     fm_tick_format tick_format)
{
    static const char *const unit_suffixes[] = {"", "k", "M", "B"};
    const char *sign = value < 0 ? "−" : "", *suffix = "%";
    double unit = 0.01;
    if (tick_format != FM_TICKS_PERCENT) {
        int power = magnitude >= 1e4 && magnitude < 1e12 ? (int)(log10(magnitude) / 3) : 0;
        while (power > 0 && step < pow(1000, power) / 10)
            power--;
        unit = pow(1000, power);
        suffix = unit_suffixes[power];
    }
    if (magnitude >= 1e12 || magnitude < 1e-4) {
        int digits = (int)(floor(log10(magnitude)) - floor(log10(step) + 1e-9)) + 1;
        return fm_format(ctx, "%s%.*g", sign, FM_MAX(digits, 1), fabs(value));
    }
    if (value == 0)
        return tick_format == FM_TICKS_PERCENT ? "0%" : "0";
    int decimals = (int)fmax(-floor(log10(step / unit) + 1e-9), 0);
    return fm_format(ctx, "%s%.*f%s", sign, decimals, fabs(value) / unit, suffix);
}

static void add_number_ticks(fm_context *ctx, fm_axis *axis, double step,
                             fm_tick_format tick_format)
{
    FM_ASSERT(axis->n_ticks == 0);
    double first = ceil(axis->low / step - 1e-6),
           magnitude = fmax(fabs(axis->low), fabs(axis->high));
    for (int i = 0; i < MAX_TICKS && first + i <= axis->high / step + 1e-6; i++) {
        double value = (first + i) * step;
        axis->ticks[axis->n_ticks++] =
            (fm_tick){value, format_tick_label(ctx, value, step, magnitude, tick_format)};
    }
}

static void add_date_tick(fm_context *ctx, fm_axis *axis, double position, const char *label)
{
    if (position >= axis->low && position <= axis->high && axis->n_ticks < MAX_TICKS)
        axis->ticks[axis->n_ticks++] = (fm_tick){position, fm_strdup(ctx, label)};
}

static void add_month_ticks(fm_context *ctx, fm_axis *axis)
{
    double months = (axis->high - axis->low) / SECONDS_PER_MONTH;
    int step = months > 42   ? 12 * (int)choose_tick_step(months / 12, FM_TICKS_INTEGER)
               : months > 21 ? 6
               : months > 7  ? 3
                             : 1;
    struct tm date;
    gmtime_r(&(time_t){(time_t)axis->low}, &date);
    FM_ASSERT(step >= 1);
    int first = ((date.tm_year + 1900) * 12 + date.tm_mon) / step * step;
    for (int i = 0; i < MAX_TICKS; i++) {
        char label[32];
        date = (struct tm){.tm_year = -1900, .tm_mon = first + i * step, .tm_mday = 1};
        double position = (double)timegm(&date);
        strftime(label, sizeof label, step >= 12 ? "%Y" : "%Y-%m", &date);
        add_date_tick(ctx, axis, position, label);
    }
}

static void add_date_ticks(fm_context *ctx, fm_axis *axis)
{
    static const double steps[] = {1,
                                   5,
                                   15,
                                   60,
                                   300,
                                   900,
                                   3600,
                                   10800,
                                   6 * 3600,
                                   12 * 3600,
                                   SECONDS_PER_DAY,
                                   2 * SECONDS_PER_DAY,
                                   7 * SECONDS_PER_DAY,
                                   14 * SECONDS_PER_DAY};
    size_t step_index = 0;
    while (step_index < FM_LENGTH(steps) && axis->high - axis->low > 6 * steps[step_index])
        step_index++;
    if (step_index == FM_LENGTH(steps)) {
        add_month_ticks(ctx, axis);
        return;
    }
    double step = steps[step_index];
    for (int i = 0; i < MAX_TICKS; i++) {
        char label[32];
        struct tm date;
        double position = (ceil(axis->low / step) + i) * step;
        gmtime_r(&(time_t){(time_t)position}, &date);
        strftime(label, sizeof label,
                 step >= SECONDS_PER_DAY ? "%Y-%m-%d"
                 : step >= 60            ? "%m-%d %H:%M"
                                         : "%T",
                 &date);
        add_date_tick(ctx, axis, position, label);
    }
}

static fm_axis make_empty_axis(fm_context *ctx, const char *title, double low, double high)
{
    return (fm_axis){
        .title = title, .low = low, .high = high, .ticks = FM_NEW(ctx, fm_tick, MAX_TICKS)};
}

fm_axis fm_make_tight_axis(fm_context *ctx, const char *title, fm_range range,
                           fm_tick_format tick_format)
{
    range = expand_singular_range(range);
    fm_axis axis = make_empty_axis(ctx, title, range.low, range.high);
    if (tick_format == FM_TICKS_DATE && range.low > -1e13 && range.high < 1e13)
        add_date_ticks(ctx, &axis);
    else
        add_number_ticks(ctx, &axis, choose_tick_step(range.high - range.low, tick_format),
                         tick_format);
    return axis;
}

fm_axis fm_make_rounded_axis(fm_context *ctx, const char *title, fm_range range,
                             fm_tick_format tick_format)
{
    range = expand_singular_range(range);
    double step = choose_tick_step(range.high - range.low, tick_format);
    range.low = floor(range.low / step + 1e-9) * step;
    range.high = ceil(range.high / step - 1e-9) * step;
    if (tick_format == FM_TICKS_DATE)
        return fm_make_tight_axis(ctx, title, range, tick_format);
    fm_axis axis = make_empty_axis(ctx, title, range.low, range.high);
    add_number_ticks(ctx, &axis, step, tick_format);
    return axis;
}

fm_axis fm_make_unit_axis(fm_context *ctx, const char *title, fm_tick_format tick_format)
{
    return fm_make_tight_axis(ctx, title, (fm_range){true, 0, 1}, tick_format);
}

fm_axis fm_make_categorical_axis(fm_context *ctx, const char *title, const char *const *labels,
                                 int32_t n_labels, int32_t max_ticks)
{
    fm_axis axis = {
        .title = title, .low = -0.5, .high = FM_MAX(n_labels, 1) - 0.5, .is_categorical = true};
    FM_ASSERT(n_labels <= 0 || max_ticks > 0);
    axis.ticks = FM_NEW(ctx, fm_tick, (size_t)max_ticks);
    for (int32_t i = 0; i < n_labels; i += (n_labels + max_ticks - 1) / max_ticks)
        axis.ticks[axis.n_ticks++] = (fm_tick){i, labels[i]};
    FM_ASSERT(axis.n_ticks <= max_ticks);
    return axis;
}

fm_axis fm_make_inverted_categorical_axis(fm_context *ctx, const char *title,
                                          const char *const *labels, int32_t n_labels)
{
    fm_axis axis = fm_make_categorical_axis(ctx, title, labels, n_labels, n_labels);
    axis.low = axis.high;
    axis.high = -0.5;
    return axis;
}
