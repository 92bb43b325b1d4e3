/*
 * A figure with a title, a legend and one pair of axes, on which series are drawn in data
 * coordinates. An fm_chart lives on the stack of one plot function; its `svg` is in context memory.
 */
#ifndef FM_PLOT_CHART_H
#define FM_PLOT_CHART_H

#include "core/base/json.h"
#include "core/plot/axis.h"
#include "core/plot/svg.h"

#define FM_MAX_CHART_ROWS 40 /* maximum categories on a categorical y axis */
#define FM_CURVE_STYLE ((fm_line_style){.color = FM_COLOR_BLUE, .width = 2.25})
#define FM_REFERENCE_STYLE                                                                         \
    ((fm_line_style){.color = FM_COLOR_REFERENCE, .width = 1.25, .dashed = true})

/* The legend handle is a line if line_style.width > 0, and otherwise a marker. */
typedef struct fm_legend_entry {
    const char *label;
    fm_line_style line_style;
    fm_color color;
    fm_marker marker;
} fm_legend_entry;

typedef struct fm_chart {
    /* Set by the caller before fm_chart_begin(). */
    const char *title, *subtitle;
    fm_axis x, y;
    const fm_legend_entry *legend_entries;
    int32_t n_legend_entries;
    /* The plot area between the axes, in pixels. A width or height of 0 selects the default. */
    fm_rect area;
    double right_padding;  /* pixels reserved for text to the right of `area` */
    double width_multiple; /* if > 0, area.width is rounded down to a multiple of it */

    fm_text svg; /* set by fm_chart_begin() */
} fm_chart;

/* Returns the height of a plot area whose categorical y axis has `n_rows` categories. */
static inline double fm_compute_rows_height(int32_t n_rows)
{
    return n_rows * (n_rows > 10 ? 24 : 32);
}

/* Computes the layout and draws the title, legend and axes. Finish with fm_svg_end(&chart->svg). */
void fm_chart_begin(fm_context *ctx, fm_chart *chart);

/* These transform a data coordinate to a pixel coordinate, clamped to the plot area. */
double fm_chart_transform_x(const fm_chart *chart, double value);
double fm_chart_transform_y(const fm_chart *chart, double value);

/* These draw nothing unless all coordinates satisfy fm_is_plottable(). */
void fm_chart_draw_line(fm_chart *chart, double x1, double y1, double x2, double y2,
                        fm_line_style line_style);
void fm_chart_draw_marker(fm_chart *chart, double x, double y, fm_marker marker, double radius,
                          fm_color color);
/* Draws a horizontal bar from 0 to `value`. `thickness` is in y data units; `label` may be NULL. */
void fm_chart_draw_barh(fm_chart *chart, double y, double thickness, double value, fm_color color,
                        const char *label);
/* Appends the point (x, y) to the SVG path data in `path`, if it is plottable. */
void fm_chart_extend_path(const fm_chart *chart, fm_text *path, double x, double y);

/*
 * Series are passed as result rows. A user can construct those, so a cell may be NULL, absent or of
 * another type. The getters then return NaN and "".
 */
double fm_get_cell_number(const fm_json *rows, size_t row, size_t column);
const char *fm_get_cell_text(const fm_json *rows, size_t row, size_t column);
fm_range fm_compute_column_range(const fm_json *rows, size_t column);
void fm_chart_draw_curve(fm_chart *chart, const fm_json *rows, size_t x_column, size_t y_column,
                         fm_line_style line_style);
/* Returns a mask of length `count` that marks the `max_selected` largest `scores`. */
bool *fm_select_largest(fm_context *ctx, const double *scores, size_t count, size_t max_selected);

#endif
