/*
 * Renders the model report: a self-contained HTML page, without scripts or external resources, that
 * describes a model and evaluates it on a dataset.
 */
#include <string.h>

#include "core/metrics/metric_state.h"
#include "core/plot/plots.h"
#include "core/plot/svg.h"

#define MAX_SUMMARY_LINES 200

static const char page_style[] =
    "body{margin:0;background:#f5f7fa;color:#1f2933;font:15px/1.5 Helvetica,Arial,sans-serif}"
    "main{max-width:1180px;margin:0 auto;padding:32px 20px 48px}"
    "h1,p,dd{overflow-wrap:anywhere}"
    "h1{margin:0;font-size:28px;line-height:1.25}"
    "h2{margin:36px 0 4px;font-size:19px}"
    "p{margin:4px 0 14px;color:#52606d}"
    "p b{color:#1f2933}"
    ".warning{padding:10px 14px;border-left:4px solid #e69f00;background:#fff6e0;color:#1f2933}"
    "dl{display:grid;grid-template-columns:repeat(auto-fit,minmax(130px,1fr));gap:12px;margin:0 0 "
    "16px}"
    "dl div,figure,pre{background:#fff;border:1px solid "
    "#e4e7eb;border-radius:8px;break-inside:avoid}"
    "dl div{padding:10px 14px}"
    "dt{color:#52606d;font-size:13px}"
    "dd{margin:0;font-size:22px;font-weight:bold}"
    "section{display:flex;flex-wrap:wrap;gap:16px}"
    "figure{flex:1 1 480px;min-width:0;margin:0;padding:4px}"
    "figure.wide{flex-basis:100%}"
    "svg{display:block;max-width:100%;height:auto;margin:0 auto}"
    "pre{margin:12px 0 0;padding:16px 20px;overflow-x:auto;font-size:13px;line-height:1.4}"
    "@media print{body{background:#fff}pre{white-space:pre-wrap;break-inside:auto}}";

static const struct {
    const char *key, *title;
} metric_titles[] = {
    {"auc", "AUC"},
    {"pr_auc", "Average precision"},
    {"accuracy", "Accuracy"},
    {"precision", "Precision"},
    {"recall", "Recall"},
    {"f1", "F1"},
    {"log_loss", "Log loss"},
    {"brier", "Brier score"},
    {"r2", "R²"},
    {"rmse", "RMSE"},
    {"mae", "Mean absolute error"},
    {"mape", "Mean relative error"},
};

/* Appends untrusted `text`, escaped, between the trusted markup `prefix` and `suffix`. */
static void append_escaped_between(fm_text *page, const char *prefix, const char *text,
                                   const char *suffix)
{
    fm_text_append(page, prefix);
    fm_append_xml_escaped(page, text);
    fm_text_append(page, suffix);
}

static void append_figure(fm_text *page, const char *svg, bool is_wide)
{
    fm_text_append(page, is_wide ? "<figure class=\"wide\">" : "<figure>");
    fm_text_append(page, svg);
    fm_text_append(page, "</figure>\n");
}

static void append_curve_figure(fm_text *page, fm_curve_plot *plot, fm_json rows, bool is_wide)
{
    if (rows.count > 0)
        append_figure(page, plot(page->ctx, &rows), is_wide);
}

static const char *format_count(fm_context *ctx, double count, const char *noun)
{
    return fm_format(ctx, "%s %s%s", fm_format_rounded(ctx, count), noun, count == 1 ? "" : "s");
}

static void append_header(fm_text *page, const fm_model *model, const char *name)
{
    fm_context *ctx = page->ctx;
    const fm_schema *schema = &model->schema;
    const char *title = name ? name
                        : schema->task == FM_TRANSFORMATION
                            ? "Principal components"
                            : fm_format(ctx, "Model of %s", schema->target);
    fm_text_append(page,
                   "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\"/>\n"
                   "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\"/>\n");
    append_escaped_between(page, "<title>", title, "</title>\n<style>");
    fm_text_append(page, page_style);
    append_escaped_between(page, "</style>\n</head>\n<body>\n<main>\n<h1>", title, "</h1>\n");

    append_escaped_between(page, "<p>A <b>", model->algorithm, "</b> model");
    if (schema->task != FM_TRANSFORMATION)
        append_escaped_between(page, " of <b>", schema->target, "</b>");
    fm_text_printf(page, " with %s", format_count(ctx, schema->n_features, "feature"));
    int64_t rows = fm_get_integer(&model->fields, "info.rows", 0, INT64_MAX);
    if (rows > 0)
        fm_text_printf(page, ", trained on %s", format_count(ctx, (double)rows, "row"));
    if (schema->n_classes == 2)
        append_escaped_between(page, ". The positive class is <b>", schema->classes[1], "</b>");
    fm_text_append(page, ".</p>\n");
    if (!fm_get_bool(&model->fields, "info.converged"))
        fm_text_append(page, "<p class=\"warning\">The fit did not converge.</p>\n");
}

static void append_metrics(fm_text *page, fm_metric_state *metric_state)
{
    fm_json metrics = fm_compute_metrics(page->ctx, metric_state);
    fm_text_append(page, "<dl>\n");
    for (size_t i = 0; i < FM_LENGTH(metric_titles); i++) {
        const fm_json *value = fm_json_get(&metrics, metric_titles[i].key);
        if (!value || value->type != FM_JSON_NUMBER || isnan(value->number))
            continue;
        bool is_percentage = strcmp(metric_titles[i].key, "mape") == 0;
        fm_text_printf(page, "<div><dt>%s</dt>", metric_titles[i].title);
        append_escaped_between(page, "<dd>",
                               is_percentage ? fm_format_percent(page->ctx, value->number)
                               : metric_state->target_kind == FM_TARGET_CONTINUOUS
                                   ? fm_format_rounded(page->ctx, value->number)
                                   : fm_format_fixed(page->ctx, value->number, 3),
                               "</dd></div>\n");
    }
    fm_text_append(page, "</dl>\n");
}

static void append_evaluation_section(fm_text *page, const fm_model *model, const fm_dataset *data,
                                      const char *source_name)
{
    fm_context *ctx = page->ctx;
    FM_ASSERT(data->schema.n_features == model->schema.n_features);
    fm_source_type target_type = model->schema.target_source_type;
    fm_metric_state metric_state = {.ctx = ctx};
    fm_metric_state_add(&metric_state,
                        &(fm_predictions){&model->schema, data->n_rows,
                                          fm_dataset_copy_targets(ctx, data), NULL,
                                          fm_model_score_dataset(ctx, model, data)},
                        FM_UPDATE_ALL_METRICS | FM_UPDATE_CURVES);

    fm_text_printf(page, "<h2>How well it does</h2>\n<p>Measured on %s of ",
                   format_count(ctx, (double)data->n_rows, "row"));
    append_escaped_between(page, "<b>", source_name, "</b>");
    if (data->n_skipped_rows > 0)
        fm_text_printf(page, ", leaving out %s without a target",
                       fm_format_rounded(ctx, (double)data->n_skipped_rows));
    fm_text_printf(
        page, ". %sIf the model was trained on these rows, the figures flatter it.</p>\n",
        metric_state.target_kind == FM_TARGET_MULTICLASS
            ? "Precision, recall and F1 are means over the classes. "
        : metric_state.target_kind == FM_TARGET_CONTINUOUS && fm_is_time_type(target_type)
            ? "Errors are in seconds. "
            : "");
    if (metric_state.totals.n_unknown_label_rows > 0)
        fm_text_printf(page, "<p class=\"warning\">The model does not know the label of %s.</p>\n",
                       format_count(ctx, (double)metric_state.totals.n_unknown_label_rows, "row"));
    append_metrics(page, &metric_state);

    /* A curve that does not apply to the task has no rows, and is skipped. */
    bool has_many_classes = metric_state.confusion.labels.count > 12;
    fm_text_append(page, "<section>\n");
    append_curve_figure(page, fm_plot_roc, fm_build_roc_rows(ctx, &metric_state.ranking), false);
    append_curve_figure(page, fm_plot_pr, fm_build_pr_rows(ctx, &metric_state.ranking), false);
    append_curve_figure(page, fm_plot_calibration,
                        fm_build_calibration_rows(ctx, &metric_state.ranking), false);
    append_curve_figure(page, fm_plot_lift, fm_build_lift_rows(ctx, &metric_state.ranking), false);
    append_curve_figure(page, fm_plot_confusion,
                        fm_build_confusion_rows(ctx, &metric_state.confusion), has_many_classes);
    append_curve_figure(page, fm_plot_class_report,
                        fm_build_class_report_rows(ctx, &metric_state.confusion), has_many_classes);
    fm_json residuals = fm_build_residual_rows(ctx, &metric_state.residuals);
    if (residuals.count > 0)
        append_figure(
            page, fm_plot_actual_vs_predicted(ctx, &residuals, target_type == FM_SOURCE_TIMESTAMP),
            false);
    append_curve_figure(page, fm_plot_residuals, residuals, false);
    fm_text_append(page, "</section>\n");
}

static void append_model_section(fm_text *page, const fm_model *model)
{
    fm_text_append(page,
                   "<h2>Inside the model</h2>\n<p>What it learned from its training rows.</p>\n"
                   "<section>\n");
    for (const fm_model_plot *plot = fm_model_plots; plot->name; plot++)
        if (plot->applies(page->ctx, model))
            append_figure(page, plot->draw(page->ctx, model), strcmp(plot->name, "tree") == 0);
    fm_text_append(page, "</section>\n");

    char *summary = fm_strdup(page->ctx, fm_model_summarize(page->ctx, model)),
         *truncation_point = summary;
    for (int line = 0; truncation_point && line < MAX_SUMMARY_LINES; line++)
        truncation_point = strchr(truncation_point + 1, '\n');
    if (truncation_point)
        *truncation_point = '\0';
    fm_text_append(page, "<pre>");
    fm_append_html_preformatted(page, summary);
    fm_text_append(page, truncation_point ? "\n… ml_summary() has the rest.</pre>\n" : "</pre>\n");
}

const char *fm_render_report(fm_context *ctx, const fm_model *model, const char *name,
                             const fm_dataset *data, const char *source_name)
{
    fm_text page = fm_text_new(ctx);
    append_header(&page, model, name);
    if (model->schema.task != FM_TRANSFORMATION)
        append_evaluation_section(&page, model, data, source_name);
    append_model_section(&page, model);
    fm_text_append(&page, "</main>\n</body>\n</html>");
    return page.chars;
}
