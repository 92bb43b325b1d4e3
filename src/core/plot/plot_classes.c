/* Plots with one row per class: the confusion matrix and the classification report. */
#include <math.h>
#include <string.h>

#include "core/metrics/confusion.h"
#include "core/plot/chart.h"
#include "core/plot/plots.h"

#define MAX_CLASSES_WITH_BAR_LABELS 12
#define BAR_SPACING 0.25 /* between the bars of one class, as a fraction of the row height */

/* Column indexes in the result rows of the confusion matrix and the classification report. */
enum {
    CONFUSION_ACTUAL,
    CONFUSION_PREDICTED,
    CONFUSION_COUNT
};
enum {
    REPORT_CLASS,
    REPORT_PRECISION,
    REPORT_SUPPORT = 4
};

static int32_t encode_cell_label(fm_context *ctx, fm_confusion *matrix, const fm_json *rows,
                                 size_t row, size_t column)
{
    const char *label = fm_get_cell_text(rows, row, column);
    return fm_confusion_encode_label(ctx, matrix, (fm_bytes){label, strlen(label)}, 0);
}

static fm_confusion build_confusion_matrix(fm_context *ctx, const fm_json *rows)
{
    fm_confusion matrix = {0};
    for (size_t i = 0; i < rows->count; i++) {
        fm_check_interrupts(ctx);
        int32_t actual = encode_cell_label(ctx, &matrix, rows, i, CONFUSION_ACTUAL);
        int32_t predicted = encode_cell_label(ctx, &matrix, rows, i, CONFUSION_PREDICTED);
        *fm_confusion_get_cell(&matrix, actual, predicted) +=
            fmax(fm_get_cell_number(rows, i, CONFUSION_COUNT), 0);
    }
    return matrix;
}

static const char *format_truncation_note(fm_context *ctx, int32_t n_shown, int32_t n_classes)
{
    return n_shown < n_classes
               ? fm_format(ctx, ". The %d largest of %d classes", n_shown, n_classes)
               : "";
}

/* Formats `count` in at most four characters, for a small cell. */
static const char *format_compact_count(fm_context *ctx, double count)
{
    static const char *const units[] = {"", "k", "M", "B"};
    size_t unit = 0;
    for (; count >= 999.5 && unit + 1 < FM_LENGTH(units); unit++)
        count /= 1000;
    return fm_format(ctx, count < 9.95 ? "%.2g%s" : "%.3g%s", count < 9.95 ? count : round(count),
                     units[unit]);
}

static void draw_matrix_cell(fm_chart *chart, int32_t row, int32_t column, double count,
                             double fraction)
{
    FM_ASSERT(row < chart->y.n_ticks && column < chart->x.n_ticks);
    fm_text *svg = &chart->svg;
    double x = fm_chart_transform_x(chart, column), y = fm_chart_transform_y(chart, row);
    double width = chart->area.width / chart->x.n_ticks;
    double height = chart->area.height / chart->y.n_ticks;
    bool is_large = height >= 48;
    if (count == 0 && !is_large)
        return;

    /* The square root makes rare errors visible. The darkest shade keeps dark text legible. */
    double shade = count > 0 ? 0.05 + 0.55 * sqrt(fraction) : 0.02;
    const char *count_text = fm_format_rounded(svg->ctx, count),
               *percent_text = fm_format_percent(svg->ctx, fraction);
    fm_svg_draw_rect(svg, (fm_rect){x - width / 2 + 1, y - height / 2 + 1, width - 2, height - 2},
                     fm_interpolate_color(FM_COLOR_WHITE, FM_COLOR_BLUE, shade),
                     fm_format(svg->ctx, "actual %s, predicted %s: %s (%s)",
                               chart->y.ticks[row].label, chart->x.ticks[column].label, count_text,
                               percent_text));
    fm_text_style text_style = {.size = is_large       ? 15
                                        : height >= 32 ? 12
                                                       : 10,
                                .color = FM_COLOR_TEXT,
                                .anchor = FM_ANCHOR_MIDDLE,
                                .bold = is_large};
    bool fits = fm_estimate_text_width(count_text, text_style.size) <= width - (is_large ? 10 : 3);
    fm_svg_draw_text(svg, x, is_large ? y - 8 : y,
                     fits ? count_text : format_compact_count(svg->ctx, count), text_style);
    if (is_large)
        fm_svg_draw_text(
            svg, x, y + 10, percent_text,
            (fm_text_style){.size = 11, .color = text_style.color, .anchor = FM_ANCHOR_MIDDLE});
}

const char *fm_plot_confusion(fm_context *ctx, const fm_json *rows)
{
    fm_confusion matrix = build_confusion_matrix(ctx, rows);
    int32_t n_classes = matrix.labels.count, n_shown = 0, codes[FM_MAX_CHART_ROWS];
    double *support = FM_ZEROS(ctx, double, (size_t)n_classes), total = 0, correct = 0;
    for (int32_t i = 0; i < n_classes; i++) {
        for (int32_t j = 0; j < n_classes; j++)
            support[i] += *fm_confusion_get_cell(&matrix, i, j);
        total += support[i];
        correct += *fm_confusion_get_cell(&matrix, i, i);
    }
    const bool *is_selected = fm_select_largest(ctx, support, (size_t)n_classes, FM_MAX_CHART_ROWS);
    const char *names[FM_MAX_CHART_ROWS];
    for (int32_t i = 0; i < n_classes; i++)
        if (is_selected[i]) {
            FM_ASSERT(n_shown < FM_MAX_CHART_ROWS);
            names[n_shown] = matrix.labels.items[i].bytes;
            codes[n_shown++] = i;
        }

    double cell_size = fmax(round(348.0 / n_shown), 26);
    fm_chart chart = {
        .title = "Confusion matrix",
        .subtitle =
            fm_format(ctx, "%s of %s right; shaded by share of the actual class%s",
                      fm_format_percent(ctx, correct / total), fm_format_rounded(ctx, total),
                      format_truncation_note(ctx, n_shown, n_classes)),
        .x = fm_make_categorical_axis(ctx, "Predicted", names, n_shown, n_shown),
        .y = fm_make_inverted_categorical_axis(ctx, "Actual", names, n_shown),
        .area = {.width = cell_size * n_shown, .height = cell_size * n_shown},
    };
    fm_chart_begin(ctx, &chart);
    if (cell_size < 48)
        for (int32_t i = 0; i <= n_shown; i++) {
            fm_line_style grid_style = {.color = FM_COLOR_GRID, .width = 0.6};
            fm_chart_draw_line(&chart, i - 0.5, -0.5, i - 0.5, n_shown - 0.5, grid_style);
            fm_chart_draw_line(&chart, -0.5, i - 0.5, n_shown - 0.5, i - 0.5, grid_style);
        }
    for (int32_t i = 0; i < n_shown; i++)
        for (int32_t j = 0; j < n_shown; j++) {
            double weight = *fm_confusion_get_cell(&matrix, codes[i], codes[j]);
            draw_matrix_cell(&chart, i, j, weight, weight / support[codes[i]]);
        }
    return fm_svg_end(&chart.svg);
}

const char *fm_plot_class_report(fm_context *ctx, const fm_json *rows)
{
    static const char *const metric_names[] = {"Precision", "Recall", "F1"};
    fm_legend_entry legend_entries[FM_LENGTH(metric_names)];
    for (int32_t k = 0; k < (int32_t)FM_LENGTH(legend_entries); k++)
        legend_entries[k] = (fm_legend_entry){
            .label = metric_names[k], .color = fm_get_palette_color(k), .marker = FM_MARKER_SQUARE};

    /* The two average rows have the largest support, so they are always selected. */
    double *support = FM_NEW(ctx, double, rows->count);
    for (size_t i = 0; i < rows->count; i++)
        support[i] = fm_get_cell_number(rows, i, REPORT_SUPPORT);
    const bool *is_selected = fm_select_largest(ctx, support, rows->count, FM_MAX_CHART_ROWS + 2);
    const char *names[FM_MAX_CHART_ROWS + 2];
    size_t row_indexes[FM_MAX_CHART_ROWS + 2];
    int32_t n_shown = 0;
    for (size_t i = 0; i < rows->count; i++)
        if (is_selected[i]) {
            FM_ASSERT(n_shown < FM_MAX_CHART_ROWS + 2);
            names[n_shown] = fm_get_cell_text(rows, i, REPORT_CLASS);
            row_indexes[n_shown++] = i;
        }

    fm_chart chart = {
        .title = "Precision and recall by class",
        .subtitle = fm_format(ctx, "Each class against the rest, with its rows on the right%s",
                              format_truncation_note(ctx, n_shown - 2, (int32_t)rows->count - 2)),
        .x = fm_make_unit_axis(ctx, "Score", FM_TICKS_DECIMAL),
        .y = fm_make_inverted_categorical_axis(ctx, NULL, names, n_shown),
        .legend_entries = legend_entries,
        .n_legend_entries = FM_LENGTH(legend_entries),
        .area = {.height = n_shown * (n_shown > MAX_CLASSES_WITH_BAR_LABELS ? 28
                                      : n_shown > 5                         ? 52
                                                                            : 72)},
        .right_padding = n_shown > MAX_CLASSES_WITH_BAR_LABELS ? 60 : 96,
    };
    fm_chart_begin(ctx, &chart);
    for (int32_t i = 0; i < n_shown; i++) {
        for (size_t k = 0; k < FM_LENGTH(legend_entries); k++)
            fm_chart_draw_barh(
                &chart, i + BAR_SPACING * ((double)k - 1), BAR_SPACING * 0.9,
                fm_get_cell_number(rows, row_indexes[i], REPORT_PRECISION + k),
                legend_entries[k].color,
                n_shown > MAX_CLASSES_WITH_BAR_LABELS
                    ? NULL
                    : fm_format_fixed(
                          ctx, fm_get_cell_number(rows, row_indexes[i], REPORT_PRECISION + k), 2));
        fm_svg_draw_text(&chart.svg, FM_FIGURE_WIDTH - FM_FIGURE_MARGIN,
                         fm_chart_transform_y(&chart, i),
                         fm_format_rounded(ctx, support[row_indexes[i]]),
                         (fm_text_style){.color = FM_COLOR_MUTED, .anchor = FM_ANCHOR_END});
    }
    return fm_svg_end(&chart.svg);
}
