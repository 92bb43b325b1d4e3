/* Plots the coefficients of a linear model with their confidence intervals, grouped by class. */
#include <math.h>
#include <string.h>

#include "core/algorithms/linear/model.h"
#include "core/plot/chart.h"
#include "core/plot/plots.h"

#define INTERCEPT_NAME "(intercept)"

/* Column indexes in the result rows of fm_linear_list_coefficients(). */
enum {
    TERM_CLASS,
    TERM_NAME,
    TERM_ESTIMATE,
    TERM_STATISTIC = 4,
    TERM_LOW = 6,
    TERM_HIGH
};

/* The rows of the chart. Each is a term, or a class heading whose entry in `names` is "". */
typedef struct chart_rows {
    int32_t count;
    const char *names[2 * FM_MAX_CHART_ROWS];
    size_t term_indexes[2 * FM_MAX_CHART_ROWS];
    bool is_heading[2 * FM_MAX_CHART_ROWS];
    size_t n_terms, n_shown;
} chart_rows;

/* A NULL `name` adds a class heading. */
static void add_chart_row(chart_rows *layout, size_t term_index, const char *name)
{
    FM_ASSERT((size_t)layout->count < FM_LENGTH(layout->names));
    layout->names[layout->count] = name ? name : "";
    layout->is_heading[layout->count] = !name;
    layout->term_indexes[layout->count++] = term_index;
}

/* Selects the terms with the largest absolute test statistic or, without statistics, estimate. */
static chart_rows select_terms(fm_context *ctx, const fm_json *terms, bool by_class)
{
    chart_rows layout = {0};
    size_t score_column =
        fm_compute_column_range(terms, TERM_STATISTIC).has_values ? TERM_STATISTIC : TERM_ESTIMATE;
    double *scores = FM_NEW(ctx, double, terms->count);
    for (size_t i = 0; i < terms->count; i++) {
        bool is_term = strcmp(fm_get_cell_text(terms, i, TERM_NAME), INTERCEPT_NAME) != 0;
        scores[i] = is_term ? fmax(fabs(fm_get_cell_number(terms, i, score_column)), -1) : NAN;
        layout.n_terms += is_term;
    }
    layout.n_shown = FM_MIN(layout.n_terms, FM_MAX_CHART_ROWS);
    const bool *is_selected = fm_select_largest(ctx, scores, terms->count, layout.n_shown);
    const char *heading = NULL;
    for (size_t i = 0; i < terms->count; i++) {
        if (!is_selected[i])
            continue;
        const char *label = fm_get_cell_text(terms, i, TERM_CLASS);
        if (by_class && (!heading || strcmp(heading, label) != 0))
            add_chart_row(&layout, i, NULL);
        heading = label;
        add_chart_row(&layout, i, fm_get_cell_text(terms, i, TERM_NAME));
    }
    return layout;
}

static void draw_class_heading(fm_chart *chart, int32_t position, const char *label)
{
    double y = fm_chart_transform_y(chart, position),
           width = FM_FIGURE_WIDTH - 2 * FM_FIGURE_MARGIN;
    fm_svg_draw_rect(&chart->svg, (fm_rect){FM_FIGURE_MARGIN, y - 10, width, 20}, FM_COLOR_GRID,
                     NULL);
    fm_svg_draw_text(
        &chart->svg, FM_FIGURE_MARGIN + 6, y, label,
        (fm_text_style){.color = FM_COLOR_TEXT, .bold = true, .max_width = width - 12});
}

static void draw_term(fm_chart *chart, int32_t position, const fm_json *terms, size_t term_index)
{
    double estimate = fm_get_cell_number(terms, term_index, TERM_ESTIMATE);
    double low = fm_get_cell_number(terms, term_index, TERM_LOW),
           high = fm_get_cell_number(terms, term_index, TERM_HIGH);
    /* If other terms have a confidence interval, a term without one must not look significant. */
    bool may_be_zero = chart->n_legend_entries > 0 && !(low > 0 || high < 0);
    fm_color color = may_be_zero ? FM_COLOR_REFERENCE : FM_COLOR_BLUE;
    fm_chart_draw_line(chart, chart->x.low, position, chart->x.high, position,
                       (fm_line_style){.color = FM_COLOR_GRID, .width = 0.6});
    fm_chart_draw_line(chart, low, position, high, position,
                       (fm_line_style){.color = color, .width = 2});
    fm_chart_draw_marker(chart, estimate, position, FM_MARKER_CIRCLE, 4, color);
    fm_svg_draw_text(&chart->svg, FM_FIGURE_WIDTH - FM_FIGURE_MARGIN,
                     fm_chart_transform_y(chart, position),
                     isnan(estimate) ? "aliased" : fm_format_rounded(chart->svg.ctx, estimate),
                     (fm_text_style){.color = FM_COLOR_MUTED, .anchor = FM_ANCHOR_END});
}

const char *fm_plot_coefficients(fm_context *ctx, const fm_model *model)
{
    static const fm_legend_entry legend_entries[] = {
        {.label = "95% interval excludes 0", .color = FM_COLOR_BLUE},
        {.label = "Could be 0", .color = FM_COLOR_REFERENCE}};
    fm_json terms = fm_linear_list_coefficients(ctx, model->estimator);
    chart_rows layout = select_terms(ctx, &terms, model->schema.n_classes > 2);
    fm_range range = {.has_values = true};
    for (int32_t i = 0; i < layout.count; i++) {
        fm_range_extend(&range, fm_get_cell_number(&terms, layout.term_indexes[i], TERM_ESTIMATE));
        fm_range_extend(&range, fm_get_cell_number(&terms, layout.term_indexes[i], TERM_LOW));
        fm_range_extend(&range, fm_get_cell_number(&terms, layout.term_indexes[i], TERM_HIGH));
    }

    const char *subtitle_prefix =
        layout.n_shown < layout.n_terms
            ? fm_format(ctx, "The %zu strongest of %zu terms", layout.n_shown, layout.n_terms)
            : "Each term";
    fm_chart chart = {
        .title = "Coefficients",
        .subtitle = fm_format(ctx, "%s of the %s model of %s, without the intercept",
                              subtitle_prefix, model->algorithm, model->schema.target),
        .x = fm_make_rounded_axis(ctx, "Estimate, per unit of the term", range, FM_TICKS_DECIMAL),
        .y = fm_make_inverted_categorical_axis(ctx, NULL, layout.names, layout.count),
        .legend_entries = legend_entries,
        .n_legend_entries =
            fm_compute_column_range(&terms, TERM_LOW).has_values ? FM_LENGTH(legend_entries) : 0,
        .area = {.height = fm_compute_rows_height(layout.count)},
        .right_padding = 72,
    };
    fm_chart_begin(ctx, &chart);
    fm_chart_draw_line(&chart, 0, chart.y.low, 0, chart.y.high,
                       (fm_line_style){.color = FM_COLOR_MUTED, .width = 1});
    for (int32_t i = 0; i < layout.count; i++) {
        if (layout.is_heading[i])
            draw_class_heading(&chart, i,
                               fm_get_cell_text(&terms, layout.term_indexes[i], TERM_CLASS));
        else
            draw_term(&chart, i, &terms, layout.term_indexes[i]);
    }
    return fm_svg_end(&chart.svg);
}
