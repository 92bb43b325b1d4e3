/* ml_summary() of a linear model, in the layout of R's summary(). */
#include <math.h>
#include <string.h>

#include "core/algorithms/linear/model.h"

#define MAX_SUMMARY_ROWS 500

/* The columns of fm_linear_list_coefficients(). */
enum {
    CLASS,
    TERM,
    ESTIMATE,
    STD_ERROR,
    STATISTIC,
    P_VALUE
};

/* The scalar field `name` as a double, or NaN if the model has none. */
static double get_statistic(const fm_model *model, const char *name)
{
    const fm_field *field = fm_find_field(&model->fields, name);
    if (!field || field->count != 1)
        return NAN;
    if (field->type == FM_I64)
        return (double)*(const int64_t *)field->data;
    if (field->type == FM_BOOL)
        return *(const bool *)field->data;
    return field->type == FM_F64 ? *(const double *)field->data : NAN;
}

static const char *format_p_value(fm_context *ctx, double p)
{
    return isnan(p) ? "NA" : p < 2e-16 ? "<2e-16" : fm_format(ctx, "%.3g", p);
}

static void append_cell(fm_text *out, int width, int digits, double value)
{
    if (isnan(value))
        fm_text_printf(out, " %*s", width, "NA");
    else
        fm_text_printf(out, " %*.*g", width, digits, value);
}

static void append_row(fm_text *out, const fm_json *cells, int width, bool with_std_errors)
{
    fm_text_append_padded(out, cells[TERM].text, -width);
    append_cell(out, 12, 6, cells[ESTIMATE].number);
    if (with_std_errors) {
        double p = cells[P_VALUE].number;
        append_cell(out, 12, 6, cells[STD_ERROR].number);
        append_cell(out, 10, 4, cells[STATISTIC].number);
        fm_text_printf(out, " %9s%s", format_p_value(out->ctx, p),
                       p < 0.001  ? " ***"
                       : p < 0.01 ? " **"
                       : p < 0.05 ? " *"
                       : p < 0.1  ? " ."
                                  : "");
    }
    fm_text_append(out, "\n");
}

static void append_heading(fm_text *out, const fm_linear *linear, const char *label, int width)
{
    if (linear->n_scores > 1)
        fm_text_printf(out, "Coefficients of class %s:\n", label);
    else
        fm_text_append(out, "Coefficients:\n");
    fm_text_printf(out, "%*s %12s", width, "", "Estimate");
    char distribution = isfinite(linear->df) ? 't' : 'z';
    if (linear->std_errors)
        fm_text_printf(out, " %12s    %c value  Pr(>|%c|)", "Std. Error", distribution,
                       distribution);
    fm_text_append(out, "\n");
}

static void append_coefficients(const fm_model *model, fm_text *out)
{
    const fm_linear *linear = model->body;
    fm_json rows = fm_linear_list_coefficients(out->ctx, model);
    size_t n_shown = FM_MIN(rows.count, MAX_SUMMARY_ROWS);
    int width = 0;
    for (size_t i = 0; i < n_shown; i++)
        width = FM_MAX(width, fm_compute_display_width(rows.items[i].items[TERM].text));
    for (size_t i = 0; i < n_shown; i++) {
        const fm_json *cells = rows.items[i].items;
        bool starts_class = i > 0 && linear->n_scores > 1 &&
                            cells[CLASS].text != rows.items[i - 1].items[CLASS].text;
        if (starts_class)
            fm_text_append(out, "\n");
        if (i == 0 || starts_class)
            append_heading(out, linear, cells[CLASS].text, width);
        append_row(out, cells, width, linear->std_errors != NULL);
    }
    size_t n_coefficients = fm_linear_count_coefficients(out->ctx, linear);
    if (n_shown < n_coefficients)
        fm_text_printf(out, "... and %zu more, which ml_coefficients() lists\n",
                       n_coefficients - n_shown);
    if (linear->std_errors)
        fm_text_append(out, "---\nSignif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1\n");
}

static void append_status_notes(const fm_model *model, fm_text *out)
{
    const fm_linear *linear = model->body;
    size_t counts[FM_SEPARATED + 1] = {0};
    for (size_t i = 0; i < fm_linear_count_weights(linear); i++)
        counts[linear->status[i]]++;
    if (linear->n_scores > 1 && linear->std_errors)
        fm_text_printf(out, "Log-odds are against class %s.\n", model->schema.classes[0]);
    if (counts[FM_ALIASED] > 0)
        fm_text_printf(out, "Aliased, as constant or a combination of other terms: %zu\n",
                       counts[FM_ALIASED]);
    if (counts[FM_SEPARATED] > 0)
        fm_text_printf(out, "Held finite by a weak penalty, because of separation: %zu\n",
                       counts[FM_SEPARATED]);
}

static void append_least_squares_statistics(const fm_model *model, fm_text *out)
{
    double df = get_statistic(model, "info.residual_df"),
           f = get_statistic(model, "info.f_statistic");
    if (!isnan(get_statistic(model, "info.residual_sd")))
        fm_text_printf(out, "Residual standard error: %.6g on %.0f degrees of freedom\n",
                       get_statistic(model, "info.residual_sd"), df);
    if (!isnan(get_statistic(model, "info.adjusted_r2")))
        fm_text_printf(out, "Multiple R-squared: %.4f, Adjusted R-squared: %.4f\n",
                       get_statistic(model, "info.r2"), get_statistic(model, "info.adjusted_r2"));
    else if (!isnan(get_statistic(model, "info.r2")))
        fm_text_printf(out, "R-squared: %.4f\n", get_statistic(model, "info.r2"));
    if (isfinite(f))
        fm_text_printf(out, "F-statistic: %.4g on %.0f and %.0f DF, p-value: %s\n", f,
                       get_statistic(model, "info.null_df") - df, df,
                       format_p_value(out->ctx, get_statistic(model, "info.f_p_value")));
}

static void append_deviance(fm_text *out, const char *label, double deviance, double df)
{
    if (isnan(deviance))
        return;
    fm_text_printf(out, "%s deviance: %.6g", label, deviance);
    if (!isnan(df))
        fm_text_printf(out, " on %.0f degrees of freedom", df);
    fm_text_append(out, "\n");
}

void fm_linear_summarize(const fm_model *model, fm_text *out)
{
    static const char *const labeled_statistics[][2] = {
        {"info.aic", "AIC"},
        {"info.alpha", "Cross-validated alpha"},
        {"info.huber_scale", "Residual scale (MAD)"},
        {"info.margin", "Margin"},
        {"info.support_vectors", "Support vectors"},
        {"info.nonzero", "Coefficients that are not zero"},
        {"info.iterations", "Iterations"}};
    append_coefficients(model, out);
    append_status_notes(model, out);
    fm_text_append(out, "\n");
    append_least_squares_statistics(model, out);
    append_deviance(out, "    Null", get_statistic(model, "info.null_deviance"),
                    get_statistic(model, "info.null_df"));
    append_deviance(out, "Residual", get_statistic(model, "info.deviance"),
                    get_statistic(model, "info.residual_df"));
    if (!isnan(get_statistic(model, "info.separable")))
        fm_text_printf(out, "The classes are%s linearly separable.\n",
                       get_statistic(model, "info.separable") != 0 ? "" : " not");
    for (size_t i = 0; i < FM_LENGTH(labeled_statistics); i++)
        if (isfinite(get_statistic(model, labeled_statistics[i][0])))
            fm_text_printf(out, "%s: %.8g\n", labeled_statistics[i][1],
                           get_statistic(model, labeled_statistics[i][0]));
}
