/* Storing, loading and applying a calendar stage. */
#include "core/transformers/time/calendar.h"

#include <math.h>
#include <string.h>

#include "core/transformers/time/time_columns.h"

#define N_CATEGORICAL_FIELDS ((size_t)FM_DAY_OF_YEAR)

const fm_calendar_field_info fm_calendar_fields[FM_N_CALENDAR_FIELDS] = {
    [FM_HOUR] = {"hour", "hour", 24, 3600},
    [FM_DAY_OF_WEEK] = {"day_of_week", "day of week", 7, FM_DAY_SECONDS},
    [FM_DAY_OF_MONTH] = {"day_of_month", "day of month", 31, FM_DAY_SECONDS},
    [FM_MONTH] = {"month", "month", 12, 31 * FM_DAY_SECONDS},
    [FM_DAY_OF_YEAR] = {"day_of_year", "day of year", 366, FM_DAY_SECONDS}};

void fm_calendar_write(fm_writer *out, const fm_calendar *calendar)
{
    const fm_calendar_column *columns = calendar->columns;
    const size_t count = calendar->n_columns;
    fm_put_integer(out, "calendar.form", calendar->form);
    int32_t *features = fm_put_zeros(out, "calendar.features", FM_I32, count);
    for (size_t i = 0; i < count; i++)
        features[i] = columns[i].feature;
    int32_t *fields = fm_put_zeros(out, "calendar.fields", FM_I32, count);
    for (size_t i = 0; i < count; i++)
        fields[i] = (int32_t)columns[i].fields;
    double *ranges = fm_put_zeros(out, "calendar.ranges", FM_F64, 2 * count);
    for (size_t i = 0; i < count; i++) {
        ranges[2 * i] = columns[i].first;
        ranges[2 * i + 1] = columns[i].last;
    }
    int32_t *seen = fm_put_zeros(out, "calendar.seen_values", FM_I32, N_CATEGORICAL_FIELDS * count);
    for (size_t i = 0; i < count; i++)
        memcpy(seen + i * N_CATEGORICAL_FIELDS, columns[i].seen_values,
               sizeof columns[i].seen_values);
}

static void load_calendar(fm_context *ctx, fm_stage *stage)
{
    const fm_reader *in = &stage->fields;
    fm_calendar *calendar = FM_NEW(ctx, fm_calendar, 1);
    size_t count;
    calendar->form =
        (fm_calendar_form)fm_get_integer(in, "calendar.form", 0, FM_CALENDAR_CATEGORIES);
    fm_get_array_and_count(in, "calendar.features", FM_I32, &count);
    const int32_t *features =
        fm_get_indexes(in, "calendar.features", count, 0, stage->input->n_features - 1);
    const bool is_categorical = calendar->form == FM_CALENDAR_CATEGORIES;
    const int32_t *fields =
        fm_get_indexes(in, "calendar.fields", count, 0,
                       (1 << (is_categorical ? N_CATEGORICAL_FIELDS : FM_N_CALENDAR_FIELDS)) - 1);
    const double *ranges = fm_get_finite_array(in, "calendar.ranges", 2 * count);
    const int32_t *seen =
        fm_get_array(in, "calendar.seen_values", FM_I32, N_CATEGORICAL_FIELDS * count);

    fm_calendar_column *columns = FM_NEW(ctx, fm_calendar_column, count);
    for (size_t i = 0; i < count; i++) {
        fm_check_field(in,
                       (i == 0 || features[i] > features[i - 1]) &&
                           fm_is_scalar_timestamp(&stage->input->features[features[i]]),
                       "calendar.features");
        fm_check_field(in, ranges[2 * i] <= ranges[2 * i + 1], "calendar.ranges");
        columns[i] = (fm_calendar_column){features[i], (uint32_t)fields[i], ranges[2 * i],
                                          ranges[2 * i + 1]};
        for (size_t field = 0; field < N_CATEGORICAL_FIELDS; field++) {
            columns[i].seen_values[field] = (uint32_t)*seen++;
            fm_check_field(in, columns[i].seen_values[field] != 0, "calendar.seen_values");
        }
        stage->row_cost += calendar->form == FM_CALENDAR_CYCLIC ? 100 : 10;
    }
    calendar->columns = columns;
    calendar->n_columns = count;
    stage->body = calendar;
}

static void set_levels(fm_context *ctx, uint32_t seen_values, fm_feature *feature)
{
    const char **levels = FM_NEW(ctx, const char *, (size_t)__builtin_popcount(seen_values));
    for (int value = 0; value < 32; value++)
        if (seen_values >> value & 1)
            levels[feature->n_levels++] = fm_format(ctx, "%d", value);
    feature->role = FM_CATEGORY;
    feature->source_type = FM_SOURCE_INTEGER;
    feature->levels = levels;
}

static void add_field_outputs(fm_output_builder *builder, const fm_calendar_column *column,
                              fm_calendar_form form, fm_calendar_field field)
{
    fm_context *ctx = builder->ctx;
    const fm_feature *source = &builder->stage->input->features[column->feature];
    const char *name = fm_format(ctx, "%s(%s)", fm_calendar_fields[field].name, source->name);
    fm_feature output = {.name = name, .column = source->column};
    if (form == FM_CALENDAR_CATEGORIES)
        set_levels(ctx, column->seen_values[field], &output);
    if (form == FM_CALENDAR_CYCLIC) {
        output.name = fm_format(ctx, "sin(%s)", name);
        fm_add_derived_output(builder, column->feature, output);
        output.name = fm_format(ctx, "cos(%s)", name);
    }
    fm_add_derived_output(builder, column->feature, output);
}

static fm_stage_outputs build_output_schema(fm_context *ctx, const fm_stage *stage)
{
    const fm_calendar *calendar = stage->body;
    const fm_calendar_column *column = calendar->columns, *end = column + calendar->n_columns;
    fm_output_builder builder = fm_begin_outputs(ctx, stage);
    for (int32_t f = 0; f < stage->input->n_features; f++) {
        if (column == end || column->feature != f) {
            fm_add_passthrough_output(&builder, f);
            continue;
        }
        /* The time keeps its name, by which options such as "basis" refer to it. */
        fm_feature time = stage->input->features[f];
        time.encoding = FM_ENCODE_AUTO;
        fm_add_derived_output(&builder, f, time);
        for (fm_calendar_field field = 0; field < FM_N_CALENDAR_FIELDS; field++)
            if (fm_has_calendar_field(column, field))
                add_field_outputs(&builder, column, calendar->form, field);
        column++;
    }
    return fm_finish_outputs(&builder);
}

static void expand_timestamp(const fm_calendar_column *column, fm_calendar_form form, double time,
                             double *out)
{
    const fm_calendar_time parts = fm_split_timestamp(time);
    *out++ = form == FM_CALENDAR_CYCLIC ? FM_MIN(FM_MAX(time, column->first), column->last) : time;
    for (fm_calendar_field field = 0; field < FM_N_CALENDAR_FIELDS; field++) {
        if (!fm_has_calendar_field(column, field))
            continue;
        const double value =
            parts.fields[field] + (field == FM_HOUR ? parts.quarter_hour / 4.0 : 0);
        if (form == FM_CALENDAR_NUMBERS) {
            *out++ = value;
        } else if (form == FM_CALENDAR_CATEGORIES) {
            *out++ = fm_find_calendar_level(column->seen_values[field], parts.fields[field]);
        } else {
            /* Rounded, or standardization would magnify the rounding error of sin(π). */
            const double angle = 2 * M_PI * value / fm_calendar_fields[field].period;
            *out++ = rint(sin(angle) * 0x1p32) * 0x1p-32 + 0.0;
            *out++ = rint(cos(angle) * 0x1p32) * 0x1p-32 + 0.0;
        }
    }
}

static void expand_rows(fm_context *ctx, const fm_stage *stage, const double *x, size_t stride,
                        size_t n_rows, double *out)
{
    const fm_calendar *calendar = stage->body;
    const int32_t *first_output = stage->output.first_output;
    (void)ctx;
    for (size_t row = 0; row < n_rows; row++, x += stride, out += stage->output.schema.n_features) {
        fm_stage_copy_passthrough(stage, x, out);
        for (size_t i = 0; i < calendar->n_columns; i++) {
            const int32_t f = calendar->columns[i].feature;
            if (isnan(x[f]))
                for (int32_t j = first_output[f]; j < first_output[f + 1]; j++)
                    out[j] = NAN;
            else
                expand_timestamp(&calendar->columns[i], calendar->form, x[f],
                                 out + first_output[f]);
        }
    }
}

static fm_encoding_description describe_input(fm_context *ctx, const fm_stage *stage, int32_t input)
{
    const fm_calendar *calendar = stage->body;
    if (stage->output.is_passthrough[input])
        return (fm_encoding_description){FM_ENCODE_AUTO, NULL};
    const fm_calendar_column *column = calendar->columns;
    while (column->feature != input)
        column++;
    fm_text detail = fm_text_new(ctx);
    fm_text_append(&detail, "time");
    for (fm_calendar_field field = 0; field < FM_N_CALENDAR_FIELDS; field++)
        if (fm_has_calendar_field(column, field))
            fm_text_printf(&detail, ", %s", fm_calendar_fields[field].description);
    return (fm_encoding_description){FM_ENCODE_CALENDAR, detail.chars};
}

const fm_transformer fm_calendar_transformer = {
    .name = "calendar",
    .is_needed = fm_needs_calendar,
    .fit = fm_calendar_fit_stage,
    .load = load_calendar,
    .build_output_schema = build_output_schema,
    .apply = expand_rows,
    .cache_options = (const char *const[]){"monotone", "pca", NULL},
    .describe_input = describe_input,
    .define_sql_outputs = fm_calendar_define_sql_outputs};
