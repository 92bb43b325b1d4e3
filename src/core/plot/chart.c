/* Chart layout, legends, axes and the transformation from data to pixel coordinates. */
#include "core/plot/chart.h"

#include <math.h>

#include "core/base/sort.h"

#define DEFAULT_AREA_HEIGHT 330
#define LEGEND_LINE_HEIGHT 20
#define MAX_LEGEND_LABEL_WIDTH 170
#define MAX_Y_LABEL_WIDTH 220
#define MAX_ROTATED_LABEL_WIDTH 130
#define Y_TITLE_WIDTH 24
#define TICK_LABEL_PADDING 8
#define TICK_LENGTH 4
#define SINE_45 0.71

/* Returns the height of the legend. If `svg` is NULL, computes the height without drawing. */
static double draw_legend(fm_text *svg, const fm_legend_entry *legend_entries,
                          int32_t n_legend_entries, double width)
{
    double x = FM_FIGURE_MARGIN, y = FM_TITLE_HEIGHT + 6;
    for (int32_t i = 0; i < n_legend_entries; i++) {
        const fm_legend_entry *entry = &legend_entries[i];
        double handle_width = entry->line_style.width > 0 ? 23 : 10;
        double entry_width = handle_width + 6 +
                             fmin(fm_estimate_text_width(entry->label, 12), MAX_LEGEND_LABEL_WIDTH);
        if (x + entry_width > width - FM_FIGURE_MARGIN) {
            x = FM_FIGURE_MARGIN;
            y += LEGEND_LINE_HEIGHT;
        }
        if (svg) {
            if (entry->line_style.width > 0)
                fm_svg_draw_line(svg, x, y, x + handle_width, y, entry->line_style);
            else
                fm_svg_draw_marker(svg, x + handle_width / 2, y, entry->marker, 5, entry->color);
            fm_svg_draw_text(
                svg, x + handle_width + 6, y, entry->label,
                (fm_text_style){.color = FM_COLOR_TEXT, .max_width = MAX_LEGEND_LABEL_WIDTH});
        }
        x += entry_width + 16;
    }
    return n_legend_entries > 0 ? y + 16 - FM_TITLE_HEIGHT : 0;
}

static double compute_max_label_width(const fm_axis *axis, double limit)
{
    double label_width = 0;
    for (int32_t i = 0; i < axis->n_ticks; i++)
        label_width = fmax(label_width, fm_estimate_text_width(axis->ticks[i].label, 12));
    return fmin(label_width, limit);
}

/* Maps the axis limits to 0 and 1, and clamps the result. */
static double normalize_value(const fm_axis *axis, double value)
{
    return fmin(fmax((value - axis->low) / (axis->high - axis->low), 0), 1);
}

double fm_chart_transform_x(const fm_chart *chart, double value)
{
    return chart->area.left + chart->area.width * normalize_value(&chart->x, value);
}

double fm_chart_transform_y(const fm_chart *chart, double value)
{
    return chart->area.top + chart->area.height * (1 - normalize_value(&chart->y, value));
}

static const fm_line_style grid_style = {.color = FM_COLOR_GRID, .width = 1};

static void draw_x_axis(fm_chart *chart, bool rotate_labels, double max_width, double title_y)
{
    fm_rect area = chart->area;
    double bottom = area.top + area.height;
    for (int32_t i = 0; i < chart->x.n_ticks; i++) {
        double x = floor(fm_chart_transform_x(chart, chart->x.ticks[i].position)) + 0.5;
        fm_text_style text_style = {.color =
                                        chart->x.is_categorical ? FM_COLOR_TEXT : FM_COLOR_MUTED,
                                    .anchor = FM_ANCHOR_MIDDLE,
                                    .max_width = max_width};
        if (rotate_labels) {
            text_style.anchor = FM_ANCHOR_END;
            text_style.rotation = -45;
            text_style.max_width = fmin(MAX_ROTATED_LABEL_WIDTH, (x - 6) / SINE_45);
        }
        if (!chart->x.is_categorical)
            fm_svg_draw_line(&chart->svg, x, area.top, x, bottom + TICK_LENGTH, grid_style);
        fm_svg_draw_text(&chart->svg, x, bottom + (rotate_labels ? 10 : 14),
                         chart->x.ticks[i].label, text_style);
    }
    if (chart->x.title)
        fm_svg_draw_text(&chart->svg, area.left + area.width / 2, title_y, chart->x.title,
                         (fm_text_style){.color = FM_COLOR_TEXT,
                                         .anchor = FM_ANCHOR_MIDDLE,
                                         .max_width = area.width});
}

static void draw_y_axis(fm_chart *chart, double title_x)
{
    fm_rect area = chart->area;
    fm_text_style text_style = {.color = chart->y.is_categorical ? FM_COLOR_TEXT : FM_COLOR_MUTED,
                                .anchor = FM_ANCHOR_END,
                                .max_width = MAX_Y_LABEL_WIDTH};
    for (int32_t i = 0; i < chart->y.n_ticks; i++) {
        double y = floor(fm_chart_transform_y(chart, chart->y.ticks[i].position)) + 0.5;
        if (!chart->y.is_categorical)
            fm_svg_draw_line(&chart->svg, area.left - TICK_LENGTH, y, area.left + area.width, y,
                             grid_style);
        fm_svg_draw_text(&chart->svg, area.left - TICK_LABEL_PADDING, y, chart->y.ticks[i].label,
                         text_style);
    }
    if (chart->y.title)
        fm_svg_draw_text(&chart->svg, title_x, area.top + area.height / 2, chart->y.title,
                         (fm_text_style){.color = FM_COLOR_TEXT,
                                         .anchor = FM_ANCHOR_MIDDLE,
                                         .rotation = -90,
                                         .max_width = area.height + 2 * FM_FIGURE_MARGIN});
}

void fm_chart_begin(fm_context *ctx, fm_chart *chart)
{
    FM_ASSERT(!chart->svg.ctx); /* called once per chart */
    FM_ASSERT(chart->n_legend_entries == 0 || chart->legend_entries);
    fm_rect *area = &chart->area;
    double right_margin = FM_FIGURE_MARGIN + fmax(chart->right_padding, 8);
    area->left = round(FM_FIGURE_MARGIN + (chart->y.title ? Y_TITLE_WIDTH : 0) +
                       compute_max_label_width(&chart->y, MAX_Y_LABEL_WIDTH) + TICK_LABEL_PADDING);
    if (area->width == 0)
        area->width = FM_FIGURE_WIDTH - area->left - right_margin;
    if (chart->width_multiple > 0)
        area->width -= fmod(area->width, chart->width_multiple);
    if (area->height == 0)
        area->height = DEFAULT_AREA_HEIGHT;
    double width = fmax(FM_FIGURE_WIDTH, area->left + area->width + right_margin);
    double centering_offset = round((width - area->left - area->width - right_margin) / 2);
    area->left += centering_offset;
    area->top = FM_TITLE_HEIGHT +
                draw_legend(NULL, chart->legend_entries, chart->n_legend_entries, width) + 8;

    const fm_axis *x = &chart->x;
    double tick_spacing = x->n_ticks > 1 ? fm_chart_transform_x(chart, x->ticks[1].position) -
                                               fm_chart_transform_x(chart, x->ticks[0].position)
                                         : area->width;
    double max_width = tick_spacing - TICK_LABEL_PADDING;
    bool rotate_labels =
        max_width < fmin(compute_max_label_width(x, INFINITY), MAX_ROTATED_LABEL_WIDTH);
    double labels_height =
        rotate_labels ? SINE_45 * compute_max_label_width(x, MAX_ROTATED_LABEL_WIDTH) + 18 : 24;
    double title_y = area->top + area->height + labels_height + 12;

    chart->svg =
        fm_svg_begin(ctx, width, title_y + (x->title ? 22 : 2), chart->title, chart->subtitle);
    draw_legend(&chart->svg, chart->legend_entries, chart->n_legend_entries, width);
    draw_x_axis(chart, rotate_labels, max_width, title_y);
    draw_y_axis(chart, centering_offset + FM_FIGURE_MARGIN + 6);
}

void fm_chart_draw_line(fm_chart *chart, double x1, double y1, double x2, double y2,
                        fm_line_style line_style)
{
    if (fm_is_plottable(x1) && fm_is_plottable(y1) && fm_is_plottable(x2) && fm_is_plottable(y2))
        fm_svg_draw_line(&chart->svg, fm_chart_transform_x(chart, x1),
                         fm_chart_transform_y(chart, y1), fm_chart_transform_x(chart, x2),
                         fm_chart_transform_y(chart, y2), line_style);
}

void fm_chart_draw_marker(fm_chart *chart, double x, double y, fm_marker marker, double radius,
                          fm_color color)
{
    FM_ASSERT(chart->svg.ctx);
    fm_check_interrupts(chart->svg.ctx);
    if (fm_is_plottable(x) && fm_is_plottable(y))
        fm_svg_draw_marker(&chart->svg, fm_chart_transform_x(chart, x),
                           fm_chart_transform_y(chart, y), marker, radius, color);
}

void fm_chart_draw_barh(fm_chart *chart, double y, double thickness, double value, fm_color color,
                        const char *label)
{
    FM_ASSERT(chart->svg.ctx && thickness > 0);
    double start = fm_chart_transform_x(chart, 0), end = fm_chart_transform_x(chart, value),
           middle = fm_chart_transform_y(chart, y);
    double height = thickness * chart->area.height / fabs(chart->y.high - chart->y.low);
    fm_svg_draw_rect(&chart->svg, (fm_rect){start, middle - height / 2, end - start, height}, color,
                     NULL);
    if (label)
        fm_svg_draw_text(&chart->svg, end + 5, middle, label,
                         (fm_text_style){.size = 11, .color = FM_COLOR_MUTED});
}

void fm_chart_extend_path(const fm_chart *chart, fm_text *path, double x, double y)
{
    fm_check_interrupts(path->ctx);
    if (fm_is_plottable(x) && fm_is_plottable(y))
        fm_text_printf(path, "%c%.1f %.1f", path->length == 0 ? 'M' : 'L',
                       fm_chart_transform_x(chart, x), fm_chart_transform_y(chart, y));
}

static const fm_json *find_typed_cell(const fm_json *rows, size_t row, size_t column,
                                      fm_json_type type)
{
    if (row >= rows->count || rows->items[row].type != FM_JSON_ARRAY)
        return NULL;
    const fm_json *cells = &rows->items[row];
    return column < cells->count && cells->items[column].type == type ? &cells->items[column]
                                                                      : NULL;
}

double fm_get_cell_number(const fm_json *rows, size_t row, size_t column)
{
    const fm_json *cell = find_typed_cell(rows, row, column, FM_JSON_NUMBER);
    return cell && fm_is_plottable(cell->number) ? cell->number : NAN;
}

const char *fm_get_cell_text(const fm_json *rows, size_t row, size_t column)
{
    const fm_json *cell = find_typed_cell(rows, row, column, FM_JSON_TEXT);
    return cell ? cell->text : "";
}

fm_range fm_compute_column_range(const fm_json *rows, size_t column)
{
    fm_range range = {0};
    for (size_t i = 0; i < rows->count; i++)
        fm_range_extend(&range, fm_get_cell_number(rows, i, column));
    return range;
}

void fm_chart_draw_curve(fm_chart *chart, const fm_json *rows, size_t x_column, size_t y_column,
                         fm_line_style line_style)
{
    fm_text path = fm_text_new(chart->svg.ctx);
    for (size_t i = 0; i < rows->count; i++)
        fm_chart_extend_path(chart, &path, fm_get_cell_number(rows, i, x_column),
                             fm_get_cell_number(rows, i, y_column));
    fm_svg_draw_path(&chart->svg, path.chars, line_style);
}

bool *fm_select_largest(fm_context *ctx, const double *scores, size_t count, size_t max_selected)
{
    double *negated = FM_NEW(ctx, double, count);
    for (size_t i = 0; i < count; i++)
        negated[i] = -scores[i];
    const uint32_t *order = fm_argsort(ctx, negated, count);
    bool *is_selected = FM_ZEROS(ctx, bool, count);
    for (size_t i = 0; i < FM_MIN(count, max_selected); i++)
        is_selected[order[i]] = true;
    return is_selected;
}
