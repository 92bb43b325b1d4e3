/* ROC, precision-recall, calibration, lift and residual plots of core/metrics/curves.h results. */
#include <math.h>

#include "core/plot/chart.h"
#include "core/plot/plots.h"

/* Column indexes in the result rows of each curve. */
enum {
    ROC_FPR = 1,
    ROC_TPR,
    ROC_AUC
};
enum {
    PR_RECALL = 1,
    PR_PRECISION,
    PR_AVERAGE_PRECISION
};
enum {
    BIN_PREDICTED = 2,
    BIN_OBSERVED,
    BIN_COUNT
};
enum {
    LIFT_FRACTION,
    LIFT_GAIN = 2,
    LIFT_LIFT
};
enum {
    RESIDUAL_PREDICTED,
    RESIDUAL_ACTUAL,
    RESIDUAL_ERROR
};

/* Begins a chart whose legend has the model's curve and a dashed reference line. */
static void begin_chart_with_reference(fm_context *ctx, fm_chart *chart,
                                       const char *reference_label)
{
    const fm_legend_entry legend_entries[] = {
        {.label = "Model", .line_style = FM_CURVE_STYLE},
        {.label = reference_label, .line_style = FM_REFERENCE_STYLE}};
    chart->legend_entries =
        fm_memdup(ctx, legend_entries, FM_LENGTH(legend_entries), sizeof *legend_entries);
    chart->n_legend_entries = FM_LENGTH(legend_entries);
    fm_chart_begin(ctx, chart);
}

const char *fm_plot_roc(fm_context *ctx, const fm_json *rows)
{
    double auc = fm_get_cell_number(rows, rows->count - 1, ROC_AUC);
    fm_chart chart = {
        .title = "ROC curve",
        .subtitle = fm_format(ctx, "Area under the curve %s", fm_format_fixed(ctx, auc, 3)),
        .x = fm_make_unit_axis(ctx, "False positive rate", FM_TICKS_DECIMAL),
        .y = fm_make_unit_axis(ctx, "True positive rate", FM_TICKS_DECIMAL),
    };
    begin_chart_with_reference(ctx, &chart, "Chance");
    fm_chart_draw_line(&chart, 0, 0, 1, 1, FM_REFERENCE_STYLE);
    fm_chart_draw_curve(&chart, rows, ROC_FPR, ROC_TPR, FM_CURVE_STYLE);
    return fm_svg_end(&chart.svg);
}

const char *fm_plot_pr(fm_context *ctx, const fm_json *rows)
{
    double average_precision = fm_get_cell_number(rows, rows->count - 1, PR_AVERAGE_PRECISION);
    double base_rate = fm_get_cell_number(rows, rows->count - 1, PR_PRECISION);
    fm_chart chart = {
        .title = "Precision and recall",
        .subtitle = fm_format(ctx, "Average precision %s, where %s of the rows are positive",
                              fm_format_fixed(ctx, average_precision, 3),
                              fm_format_percent(ctx, base_rate)),
        .x = fm_make_unit_axis(ctx, "Recall", FM_TICKS_DECIMAL),
        .y = fm_make_unit_axis(ctx, "Precision", FM_TICKS_DECIMAL),
    };
    begin_chart_with_reference(ctx, &chart, "Chance");
    fm_chart_draw_line(&chart, 0, base_rate, 1, base_rate, FM_REFERENCE_STYLE);

    /* Draw steps: linear interpolation would show a precision that no threshold achieves. */
    fm_text path = fm_text_new(ctx);
    for (size_t i = 0; i < rows->count; i++) {
        double precision = fm_get_cell_number(rows, i, PR_PRECISION);
        fm_chart_extend_path(&chart, &path, i > 0 ? fm_get_cell_number(rows, i - 1, PR_RECALL) : 0,
                             precision);
        fm_chart_extend_path(&chart, &path, fm_get_cell_number(rows, i, PR_RECALL), precision);
    }
    fm_svg_draw_path(&chart.svg, path.chars, FM_CURVE_STYLE);
    return fm_svg_end(&chart.svg);
}

const char *fm_plot_calibration(fm_context *ctx, const fm_json *rows)
{
    fm_chart chart = {
        .title = "Calibration",
        .subtitle = "Rows in bins of predicted probability; a larger dot holds more of them",
        .x = fm_make_unit_axis(ctx, "Mean predicted probability", FM_TICKS_DECIMAL),
        .y = fm_make_unit_axis(ctx, "Observed share of positives", FM_TICKS_DECIMAL),
    };
    begin_chart_with_reference(ctx, &chart, "Perfectly calibrated");
    fm_chart_draw_line(&chart, 0, 0, 1, 1, FM_REFERENCE_STYLE);
    fm_chart_draw_curve(&chart, rows, BIN_PREDICTED, BIN_OBSERVED, FM_CURVE_STYLE);
    double max_count = fm_compute_column_range(rows, BIN_COUNT).high;
    for (size_t i = 0; i < rows->count; i++) {
        double relative_count =
            fmin(fmax(fm_get_cell_number(rows, i, BIN_COUNT) / max_count, 0), 1);
        fm_chart_draw_marker(&chart, fm_get_cell_number(rows, i, BIN_PREDICTED),
                             fm_get_cell_number(rows, i, BIN_OBSERVED), FM_MARKER_CIRCLE,
                             3 + round(60 * sqrt(relative_count)) / 10, FM_COLOR_BLUE);
    }
    return fm_svg_end(&chart.svg);
}

const char *fm_plot_lift(fm_context *ctx, const fm_json *rows)
{
    size_t decile_row = 0;
    while (decile_row + 1 < rows->count &&
           fm_get_cell_number(rows, decile_row, LIFT_FRACTION) < 0.1)
        decile_row++;
    double fraction = fm_get_cell_number(rows, decile_row, LIFT_FRACTION),
           lift = fm_get_cell_number(rows, decile_row, LIFT_LIFT);
    fm_range lift_range = fm_compute_column_range(rows, LIFT_LIFT);
    fm_range_extend(&lift_range, 0);
    fm_range_extend(&lift_range, 1.05 * lift_range.high);
    fm_chart chart = {
        .title = "Lift",
        .subtitle =
            fm_format(ctx,
                      "The top %s%% of the rows hold %s of the positives, %s times "
                      "their share",
                      fm_format_rounded(ctx, 100 * fraction),
                      fm_format_percent(ctx, fm_get_cell_number(rows, decile_row, LIFT_GAIN)),
                      fm_format_rounded(ctx, lift)),
        .x = fm_make_unit_axis(ctx, "Share of the rows, from the highest score down",
                               FM_TICKS_PERCENT),
        .y = fm_make_rounded_axis(ctx, "Lift", lift_range, FM_TICKS_DECIMAL),
    };
    begin_chart_with_reference(ctx, &chart, "Chance");
    fm_chart_draw_line(&chart, 0, 1, 1, 1, FM_REFERENCE_STYLE);
    fm_chart_draw_curve(&chart, rows, LIFT_FRACTION, LIFT_LIFT, FM_CURVE_STYLE);
    fm_chart_draw_marker(&chart, fraction, lift, FM_MARKER_CIRCLE, 5, FM_COLOR_BLUE);
    return fm_svg_end(&chart.svg);
}

/* Plots `column` of the residual rows against the predicted value. */
static void draw_scatter(fm_chart *chart, const fm_json *rows, size_t column)
{
    bool is_dense = rows->count > 200;
    fm_text_printf(&chart->svg, "<g fill-opacity=\"%g\">\n", is_dense ? 0.45 : 0.8);
    for (size_t i = 0; i < rows->count; i++)
        fm_chart_draw_marker(chart, fm_get_cell_number(rows, i, RESIDUAL_PREDICTED),
                             fm_get_cell_number(rows, i, column), FM_MARKER_CIRCLE,
                             is_dense ? 2.5 : 3.5, FM_COLOR_BLUE);
    fm_text_append(&chart->svg, "</g>\n");
}

const char *fm_plot_actual_vs_predicted(fm_context *ctx, const fm_json *rows, bool is_timestamp)
{
    fm_tick_format tick_format = is_timestamp ? FM_TICKS_DATE : FM_TICKS_DECIMAL;
    fm_range value_range = fm_compute_column_range(rows, RESIDUAL_ACTUAL);
    for (size_t i = 0; i < rows->count; i++)
        fm_range_extend(&value_range, fm_get_cell_number(rows, i, RESIDUAL_PREDICTED));
    fm_chart chart = {
        .title = "Actual against predicted",
        .subtitle = "Each dot is a row; on the line, the model was exactly right",
        .x = fm_make_rounded_axis(ctx, "Predicted", value_range, tick_format),
        .y = fm_make_rounded_axis(ctx, "Actual", value_range, tick_format),
    };
    fm_chart_begin(ctx, &chart);
    draw_scatter(&chart, rows, RESIDUAL_ACTUAL);
    fm_chart_draw_line(&chart, chart.x.low, chart.x.low, chart.x.high, chart.x.high,
                       (fm_line_style){.color = FM_COLOR_TEXT, .width = 1});
    return fm_svg_end(&chart.svg);
}

const char *fm_plot_residuals(fm_context *ctx, const fm_json *rows)
{
    fm_range residual_range = fm_compute_column_range(rows, RESIDUAL_ERROR);
    fm_range_extend(&residual_range, 0);
    fm_chart chart = {
        .title = "Residuals",
        .subtitle = "Each dot is a row; above the line, the model predicted too little",
        .x = fm_make_rounded_axis(
            ctx, "Predicted", fm_compute_column_range(rows, RESIDUAL_PREDICTED), FM_TICKS_DECIMAL),
        .y = fm_make_rounded_axis(ctx, "Actual − predicted", residual_range, FM_TICKS_DECIMAL),
    };
    fm_chart_begin(ctx, &chart);
    draw_scatter(&chart, rows, RESIDUAL_ERROR);
    fm_chart_draw_line(&chart, chart.x.low, 0, chart.x.high, 0,
                       (fm_line_style){.color = FM_COLOR_TEXT, .width = 1});
    return fm_svg_end(&chart.svg);
}
