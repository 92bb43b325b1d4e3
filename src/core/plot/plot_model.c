/* The table of plots that need only a model, and the importance, history and variance plots. */
#include <math.h>
#include <string.h>

#include "core/algorithms/linear/model.h"
#include "core/algorithms/tree/ensemble.h"
#include "core/plot/chart.h"
#include "core/plot/plots.h"

#define MAX_IMPORTANCE_BARS 25
#define MAX_COMPONENT_BARS 60
#define MAX_HISTORY_POINTS 600

static bool has_trees(fm_context *ctx, const fm_model *model)
{
    model = model->estimator;
    return model->kind == &fm_ensemble_kind && fm_ensemble_get_tree_count(model) > 0;
}

static const char *plot_first_tree(fm_context *ctx, const fm_model *model)
{
    return fm_plot_tree(ctx, model, 1);
}

static void compute_importance(fm_context *ctx, void *model)
{
    fm_model_compute_importance(ctx, model);
}

/* Support for importance can depend on the model's options, so try to compute it. */
static bool has_importance(fm_context *ctx, const fm_model *model)
{
    fm_error error;
    if (fm_try(ctx, compute_importance, (void *)model, &error))
        return true;
    if (error.code != FM_UNSUPPORTED)
        fm_raise_error(ctx, &error);
    return false;
}

static const char *plot_importance(fm_context *ctx, const fm_model *model)
{
    fm_json rows = fm_model_compute_importance(ctx, model);
    int32_t n_shown = (int32_t)FM_MIN(rows.count, MAX_IMPORTANCE_BARS);
    const char *names[MAX_IMPORTANCE_BARS];
    for (int32_t i = 0; i < n_shown; i++)
        names[i] = fm_get_cell_text(&rows, (size_t)i, 0);
    double max_importance = fm_compute_column_range(&rows, 1).high;

    fm_chart chart = {
        .title = "Feature importance",
        .subtitle =
            (uint32_t)n_shown < rows.count
                ? fm_format(ctx, "The %d of %u columns that the %s model relies on most", n_shown,
                            rows.count, model->algorithm)
                : fm_format(ctx, "How much the %s model relies on each column", model->algorithm),
        .x = fm_make_tight_axis(ctx, "Share of the total importance",
                                (fm_range){true, 0, max_importance > 0 ? max_importance : 1},
                                FM_TICKS_PERCENT),
        .y = fm_make_inverted_categorical_axis(ctx, NULL, names, n_shown),
        .area = {.height = fm_compute_rows_height(n_shown)},
        .right_padding = 44,
    };
    fm_chart_begin(ctx, &chart);
    for (int32_t i = 0; i < n_shown; i++) {
        double fraction = fm_get_cell_number(&rows, (size_t)i, 1);
        fm_chart_draw_barh(&chart, i, 2.0 / 3, fraction, FM_COLOR_BLUE,
                           fm_format_percent(ctx, fraction));
    }
    return fm_svg_end(&chart.svg);
}

static bool has_coefficients(fm_context *ctx, const fm_model *model)
{
    return model->estimator->kind == &fm_linear_kind;
}

static const fm_field *find_double_array(const fm_model *model, const char *name)
{
    const fm_field *field = fm_model_find_field(model, name);
    return field && field->type == FM_F64 && field->count > 0 ? field : NULL;
}

static bool has_history(fm_context *ctx, const fm_model *model)
{
    return find_double_array(model, "history") != NULL;
}

static const char *plot_history(fm_context *ctx, const fm_model *model)
{
    fm_json history = fm_model_list_history(ctx, model), rows = FM_ARRAY;
    FM_ASSERT(history.type == FM_JSON_ARRAY);
    size_t count = history.count, stride = (count + MAX_HISTORY_POINTS - 1) / MAX_HISTORY_POINTS;
    for (size_t i = 0; i < count; i++)
        if (i % stride == 0 || i + 1 == count)
            fm_json_push(ctx, &rows, history.items[i]);
    fm_range iteration_range = {true, count > 10 ? 0 : 1, fmax((double)count, 2)};

    fm_chart chart = {
        .title = "Loss history",
        .subtitle =
            fm_format(ctx, "The %s model ended at %s after %zu iteration%s", model->algorithm,
                      fm_format_rounded(ctx, fm_get_cell_number(&history, count - 1, 1)), count,
                      count > 1 ? "s" : ""),
        .x = fm_make_tight_axis(ctx, "Iteration", iteration_range, FM_TICKS_INTEGER),
        .y = fm_make_rounded_axis(ctx, "Loss", fm_compute_column_range(&rows, 1), FM_TICKS_DECIMAL),
    };
    fm_chart_begin(ctx, &chart);
    fm_chart_draw_curve(&chart, &rows, 0, 1, FM_CURVE_STYLE);
    for (size_t i = 0; i < count && count <= 30; i++)
        fm_chart_draw_marker(&chart, fm_get_cell_number(&rows, i, 0),
                             fm_get_cell_number(&rows, i, 1), FM_MARKER_CIRCLE, 4, FM_COLOR_BLUE);
    return fm_svg_end(&chart.svg);
}

static const fm_field *find_variance_ratios(const fm_model *model)
{
    return find_double_array(model, "info.explained_variance_ratio");
}

static bool has_explained_variance(fm_context *ctx, const fm_model *model)
{
    return find_variance_ratios(model) != NULL;
}

static const char *plot_explained_variance(fm_context *ctx, const fm_model *model)
{
    static const fm_legend_entry legend_entries[] = {
        {.label = "Each component", .color = FM_COLOR_BLUE, .marker = FM_MARKER_SQUARE},
        {.label = "Cumulative", .line_style = {.color = FM_COLOR_ORANGE, .width = 2.25}}};
    const fm_field *field = find_variance_ratios(model);
    const double *fractions = field->data;
    size_t n_shown = FM_MIN(field->count, MAX_COMPONENT_BARS);
    double total = 0;
    fm_json cumulative = FM_ARRAY;
    for (size_t i = 0; i < n_shown; i++)
        FM_ADD_ROW(ctx, &cumulative, fm_json_make_number((double)i + 1),
                   fm_json_make_number(total += fractions[i]));

    const char *subtitle_prefix =
        n_shown < field->count
            ? fm_format(ctx, "The first %zu of %zu components keep", n_shown, field->count)
        : n_shown > 1 ? fm_format(ctx, "The %zu components keep", n_shown)
                      : "The one component keeps";
    fm_chart chart = {
        .title = "Variance explained",
        .subtitle =
            fm_format(ctx, "%s %s of the variance", subtitle_prefix, fm_format_percent(ctx, total)),
        .x = fm_make_tight_axis(ctx, "Component", (fm_range){true, 0.5, (double)n_shown + 0.5},
                                FM_TICKS_INTEGER),
        .y = fm_make_unit_axis(ctx, "Share of the variance", FM_TICKS_PERCENT),
        .legend_entries = legend_entries,
        .n_legend_entries = FM_LENGTH(legend_entries),
    };
    chart.x.is_categorical = true;
    fm_chart_begin(ctx, &chart);
    double width = fmin(0.75 * chart.area.width / (double)n_shown, 72);
    for (size_t i = 0; i < n_shown; i++) {
        double x = fm_chart_transform_x(&chart, (double)i + 1),
               top = fm_chart_transform_y(&chart, fractions[i]);
        fm_svg_draw_rect(
            &chart.svg, (fm_rect){x - width / 2, top, width, fm_chart_transform_y(&chart, 0) - top},
            FM_COLOR_BLUE,
            fm_format(ctx, "component %zu: %s", i + 1, fm_format_percent(ctx, fractions[i])));
    }
    fm_chart_draw_curve(&chart, &cumulative, 0, 1, legend_entries[1].line_style);
    for (size_t i = 0; i < n_shown && n_shown <= 30; i++)
        fm_chart_draw_marker(&chart, (double)i + 1, fm_get_cell_number(&cumulative, i, 1),
                             FM_MARKER_CIRCLE, 4, FM_COLOR_ORANGE);
    return fm_svg_end(&chart.svg);
}

const fm_model_plot fm_model_plots[] = {
    {"importance", has_importance, plot_importance},
    {"history", has_history, plot_history},
    {"variance", has_explained_variance, plot_explained_variance},
    {"coefficients", has_coefficients, fm_plot_coefficients},
    {"tree", has_trees, plot_first_tree},
    {0},
};

const fm_model_plot *fm_find_model_plot(fm_context *ctx, const fm_model *model, const char *name)
{
    const char *all_names[FM_LENGTH(fm_model_plots)], *applicable_names[FM_LENGTH(fm_model_plots)];
    size_t n_names = 0, n_applicable = 0;
    bool is_known = false;
    for (const fm_model_plot *plot = fm_model_plots; plot->name; plot++) {
        bool is_match = strcmp(plot->name, name) == 0;
        if (is_match && plot->applies(ctx, model))
            return plot;
        is_known |= is_match;
        all_names[n_names++] = plot->name;
        if (plot->applies(ctx, model))
            applicable_names[n_applicable++] = plot->name;
    }
    const char *hint =
        n_applicable > 0
            ? fm_format(ctx, "The plots available for this model are %s.",
                        fm_join_names(ctx, applicable_names, n_applicable, n_applicable))
            : "Plot this model with ml_plot_boundary().";
    if (is_known)
        fm_fail(ctx, FM_UNSUPPORTED, hint, "this %s model has no \"%s\" plot", model->algorithm,
                name);
    fm_fail(ctx, FM_INVALID_PARAMETER,
            fm_format(ctx, "%s%s", fm_suggest_name(ctx, name, all_names, n_names), hint),
            "unknown plot \"%s\"", name);
}
