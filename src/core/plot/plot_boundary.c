/* Plots a model's predictions over two features, with a scatter plot of sampled rows on top. */
#include <math.h>

#include "core/base/random.h"
#include "core/base/sort.h"
#include "core/data/split/splitter.h"
#include "core/plot/plots.h"
#include "core/plot/surface.h"

#define MAX_BASELINE_ROWS 10000 /* sample size for the values of the fixed features */
#define MAX_SCATTER_ROWS 700
#define MAX_LEGEND_ENTRIES (4 * FM_PALETTE_SIZE) /* distinct pairs of marker and color */
#define MAX_X_TICKS 24
#define MAX_Y_TICKS 60
#define TICK_HEIGHT (5 * FM_GRID_CELL_SIZE)
#define JITTER_WIDTH 0.7
#define MIN_AREA_HEIGHT (110 * FM_GRID_CELL_SIZE)

/*
 * Returns a numeric feature's median or a categorical one's mode. It is NaN if all values are NULL,
 * and for text and sparse vectors.
 */
static double compute_baseline_value(fm_context *ctx, const fm_dataset *data, int32_t feature)
{
    if (fm_is_reference_role(data->schema.features[feature].role))
        return NAN;
    fm_mark mark = fm_get_mark(ctx);
    const double *values = fm_dataset_copy_column(ctx, data, feature);
    const uint32_t *order = fm_argsort(ctx, values, data->n_rows);
    size_t count = data->n_rows;
    while (count > 0 && isnan(values[order[count - 1]]))
        count--;
    double baseline = count > 0 ? values[order[count / 2]] : NAN;
    if (data->schema.features[feature].role == FM_CATEGORY)
        for (size_t i = 0, run_length = 0, max_run_length = 0; i < count; i++) {
            run_length = i > 0 && values[order[i]] == values[order[i - 1]] ? run_length + 1 : 1;
            if (run_length > max_run_length) {
                max_run_length = run_length;
                baseline = values[order[i]];
            }
        }
    fm_release_to_mark(ctx, mark);
    return baseline;
}

static fm_range compute_range(const double *values, size_t count)
{
    fm_range range = {0};
    for (size_t i = 0; i < count; i++)
        fm_range_extend(&range, values[i]);
    return range;
}

/* The feature on one axis, with its values in the scatter sample. */
typedef struct axis_feature {
    const double *values;
    fm_axis axis;
    bool is_discrete; /* its markers are jittered to reduce overplotting */
} axis_feature;

static axis_feature make_axis_feature(fm_context *ctx, const fm_dataset *scatter_data,
                                      int32_t index, int32_t max_ticks)
{
    static const char *const boolean_labels[] = {"false", "true"};
    const fm_feature *feature = &scatter_data->schema.features[index];
    if (fm_is_reference_role(feature->role))
        fm_fail(ctx, FM_UNSUPPORTED, "ml_explain_terms() shows the effect of words and tags.",
                "an axis needs a number or a category, which \"%s\" is not", feature->name);
    const double *values = fm_dataset_copy_column(ctx, scatter_data, index);
    if (feature->role != FM_NUMBER)
        return (axis_feature){values,
                              fm_make_categorical_axis(ctx, feature->name, feature->levels,
                                                       feature->n_levels, max_ticks),
                              true};
    if (feature->source_type == FM_SOURCE_BOOLEAN)
        return (axis_feature){
            values, fm_make_categorical_axis(ctx, feature->name, boolean_labels, 2, 2), true};

    fm_range range = compute_range(values, scatter_data->n_rows);
    bool is_integer = feature->source_type == FM_SOURCE_INTEGER;
    double margin = fmax(0.03 * (range.high - range.low), is_integer ? 0.5 : 0);
    range.low -= margin;
    range.high += margin;
    bool in_seconds =
        feature->source_type == FM_SOURCE_TIME || feature->source_type == FM_SOURCE_INTERVAL;
    const char *title = in_seconds ? fm_format(ctx, "%s (seconds)", feature->name) : feature->name;
    fm_tick_format tick_format = feature->source_type == FM_SOURCE_TIMESTAMP ? FM_TICKS_DATE
                                 : is_integer                                ? FM_TICKS_INTEGER
                                                                             : FM_TICKS_DECIMAL;
    return (axis_feature){values, fm_make_tight_axis(ctx, title, range, tick_format), is_integer};
}

/* Returns NaN for an unseen category, which has no position on the axis. */
static double get_jittered_position(const axis_feature *feature, size_t row, uint64_t random_bits)
{
    double value = feature->values[row];
    if (feature->axis.is_categorical && value < 0)
        return NAN;
    return feature->is_discrete ? value + JITTER_WIDTH * (fm_random_to_uniform(random_bits) - 0.5)
                                : value;
}

static fm_legend_entry make_class_entry(const fm_schema *schema, int32_t index)
{
    FM_ASSERT(index < schema->n_classes);
    if (index < 0)
        return (fm_legend_entry){.label = "", .color = FM_COLOR_REFERENCE};
    return (fm_legend_entry){.label = schema->classes[index],
                             .color = fm_get_palette_color(index),
                             .marker = (fm_marker)(index % 4)};
}

static void add_legend_entries(fm_context *ctx, fm_chart *chart, const fm_surface *surface)
{
    const fm_schema *schema = &surface->model->schema;
    fm_legend_entry *legend_entries = FM_NEW(ctx, fm_legend_entry, MAX_LEGEND_ENTRIES);
    chart->legend_entries = legend_entries;
    if (schema->n_classes > 0) {
        for (int32_t display_index = 0;
             display_index < schema->n_classes && schema->n_classes <= MAX_LEGEND_ENTRIES;
             display_index++)
            legend_entries[chart->n_legend_entries++] =
                make_class_entry(schema, fm_get_displayed_class(schema, display_index));
        return;
    }
    fm_axis color_axis = fm_make_tight_axis(
        ctx, NULL, surface->color_range,
        schema->target_source_type == FM_SOURCE_TIMESTAMP ? FM_TICKS_DATE : FM_TICKS_DECIMAL);
    FM_ASSERT(color_axis.n_ticks <= MAX_LEGEND_ENTRIES);
    for (const fm_tick *tick = color_axis.ticks; tick < color_axis.ticks + color_axis.n_ticks;
         tick++)
        legend_entries[chart->n_legend_entries++] = (fm_legend_entry){
            .label = tick->label,
            .color = fm_sample_colormap(fm_surface_normalize(surface, tick->position)),
            .marker = FM_MARKER_SQUARE};
}

static void draw_scatter(fm_chart *chart, const fm_surface *surface, const fm_dataset *scatter_data,
                         const axis_feature *x, const axis_feature *y)
{
    fm_context *ctx = chart->svg.ctx;
    const fm_schema *schema = &surface->model->schema;
    const double *targets = fm_dataset_copy_targets(ctx, scatter_data);
    const uint32_t *order = fm_dataset_compute_shuffle(ctx, scatter_data, 0);
    /* An edge separates a marker from its neighbors and from a background of the same color. */
    fm_text_printf(&chart->svg, "<g stroke=\"#%06x\" stroke-width=\"0.6\">\n",
                   schema->n_classes > 0 ? FM_COLOR_WHITE : FM_COLOR_TEXT);
    for (size_t i = 0; i < scatter_data->n_rows; i++) {
        uint32_t row = order[i];
        fm_legend_entry entry =
            schema->n_classes > 0
                ? make_class_entry(schema, (int32_t)targets[row])
                : (fm_legend_entry){
                      .color = fm_sample_colormap(fm_surface_normalize(surface, targets[row]))};
        fm_chart_draw_marker(chart, get_jittered_position(x, row, fm_random(0, i)),
                             get_jittered_position(y, row, fm_random(1, i)), entry.marker,
                             scatter_data->n_rows > 250 ? 3 : 3.8, entry.color);
    }
    fm_text_append(&chart->svg, "</g>\n");
}

const char *fm_plot_boundary(fm_context *ctx, const fm_model *model, const fm_dataset *data,
                             int32_t x_feature, int32_t y_feature)
{
    const fm_schema *schema = &model->schema;
    FM_ASSERT(data->schema.n_features == schema->n_features);
    const fm_dataset *sample = fm_sample_rows(ctx, data, MAX_BASELINE_ROWS, 0);
    const fm_dataset *scatter_data = fm_sample_rows(ctx, sample, MAX_SCATTER_ROWS, 1);
    double *baseline_row = FM_NEW(ctx, double, (size_t)schema->n_features);
    for (int32_t f = 0; f < schema->n_features; f++)
        baseline_row[f] = compute_baseline_value(ctx, sample, f);
    fm_surface surface = {
        model,
        baseline_row,
        {x_feature, y_feature},
        compute_range(fm_dataset_copy_targets(ctx, scatter_data), scatter_data->n_rows)};
    axis_feature x = make_axis_feature(ctx, scatter_data, x_feature, MAX_X_TICKS);
    axis_feature y = make_axis_feature(ctx, scatter_data, y_feature, MAX_Y_TICKS);
    size_t n_markers = 0;
    for (size_t row = 0; row < scatter_data->n_rows; row++)
        n_markers += fm_is_plottable(get_jittered_position(&x, row, 0)) &&
                     fm_is_plottable(get_jittered_position(&y, row, 0));

    fm_chart chart = {
        .title = fm_format(ctx, schema->n_classes ? "Decision boundary for %s" : "Predicted %s",
                           schema->target),
        .subtitle =
            fm_format(ctx, "Shading is the %s model%s; marks are %s%s rows", model->algorithm,
                      schema->n_features > 2 ? ", with the other columns at typical values" : "",
                      n_markers < data->n_rows ? fm_format(ctx, "%zu of ", n_markers) : "",
                      fm_format_rounded(ctx, (double)data->n_rows)),
        .x = x.axis,
        .y = y.axis,
        .area = {.height = FM_MAX(MIN_AREA_HEIGHT, y.axis.n_ticks * TICK_HEIGHT)},
        .width_multiple = FM_GRID_CELL_SIZE,
    };
    add_legend_entries(ctx, &chart, &surface);
    fm_chart_begin(ctx, &chart);
    const char *labels_svg = fm_surface_draw(&chart, &surface);
    draw_scatter(&chart, &surface, scatter_data, &x, &y);
    fm_text_append(&chart.svg, labels_svg);
    return fm_svg_end(&chart.svg);
}
