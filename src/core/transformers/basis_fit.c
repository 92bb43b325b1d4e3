/* Parses the option `basis`, and chooses each curve's knots and scale from the training rows. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/features/quantiles.h"
#include "core/train/stages.h"
#include "core/transformers/basis.h"

/* Returns the number of columns. */
static int32_t parse_curve(fm_context *ctx, const fm_json *item, bool *is_spline)
{
    const char *text = item->type == FM_JSON_TEXT ? item->text : "";
    *is_spline = strncmp(text, "spline:", 7) == 0;
    char *end = NULL;
    long count = 0;
    if (*is_spline || strncmp(text, "poly:", 5) == 0)
        count = strtol(strchr(text, ':') + 1, &end, 10);
    if (count < 1 || count > FM_MAX_CURVE_COLUMNS || *end != '\0')
        fm_fail(ctx, FM_INVALID_PARAMETER,
                fm_format(ctx,
                          "Write \"poly:N\" for a polynomial of degree N, or \"spline:N\" for a "
                          "natural spline with N degrees of freedom. N is from 1 to %d.",
                          FM_MAX_CURVE_COLUMNS),
                "option \"basis\" has an invalid curve for \"%s\": %s", item->key,
                fm_json_format(ctx, item));
    return (int32_t)count;
}

void fm_basis_check_options(fm_context *ctx, const fm_options *options)
{
    const fm_json *basis = fm_option_get_value(options, "basis");
    bool is_spline;
    for (uint32_t i = 0; basis && i < basis->count; i++)
        parse_curve(ctx, &basis->items[i], &is_spline);
}

/* The values of one feature that lie strictly between two bounds. */
typedef struct column_range {
    int32_t feature;
    double low, high;
} column_range;

static void extract_column_values(fm_context *ctx, const void *arg, const fm_block *rows,
                                  double *values)
{
    const column_range *range = arg;
    (void)ctx;
    for (size_t r = 0; r < rows->n_rows; r++) {
        double x = rows->x[r * rows->stride + (size_t)range->feature];
        values[r] = x > range->low && x < range->high ? x : NAN;
    }
}

/*
 * Appends to knots[0] the distinct quantiles below `high`, and then `high`. Returns the resulting
 * number of columns.
 */
static int32_t choose_knots(fm_context *ctx, const fm_row_values *values, int32_t n_columns,
                            double high, double *knots)
{
    int32_t count = 0;
    double min_distance = 1e-9 * (high - knots[0]);
    for (int32_t k = 1; k < n_columns; k++) {
        double knot = fm_compute_interpolated_quantile(ctx, values, (double)k / n_columns);
        if (knot > knots[count] + min_distance && knot < high - min_distance)
            knots[++count] = knot;
    }
    knots[++count] = high;
    FM_ASSERT(count <= n_columns);
    return count;
}

/*
 * Centered powers are numerically more stable. They give the same fit as raw powers, unless the
 * coefficients are penalized or there is no intercept.
 */
static bool needs_raw_powers(const fm_options *options)
{
    return fm_option_get_number(options, "alpha", 0) > 0 ||
           !fm_option_get_bool(options, "fit_intercept");
}

static fm_curve choose_curve(const fm_stage_fit *fit, int32_t feature, int32_t n_columns,
                             bool is_spline)
{
    fm_context *ctx = fit->ctx;
    column_range range = {feature, -INFINITY, INFINITY};
    fm_row_values values = {fit->data, extract_column_values, &range};
    fm_curve curve = {.n_columns = n_columns, .scale = 1};
    if (!is_spline && needs_raw_powers(&fit->config->options))
        return curve;
    double low = fm_compute_quantile(ctx, &values, 0), high = fm_compute_quantile(ctx, &values, 1);
    if (!(low < high))
        return (fm_curve){0};
    curve.scale = fmax(high / 2 - low / 2, DBL_TRUE_MIN);
    if (!is_spline) {
        curve.origin = fm_compute_quantile(ctx, &values, 0.5);
        return curve;
    }
    double *knots = FM_NEW(ctx, double, (size_t)n_columns + 1);
    knots[0] = low;
    curve.knots = knots;
    curve.n_columns = choose_knots(ctx, &values, n_columns, high, knots);
    if (curve.n_columns < n_columns) {
        /* Many rows have one value, usually the minimum. Use the interior values only. */
        range = (column_range){feature, low, high};
        curve.n_columns = choose_knots(ctx, &values, n_columns, high, knots);
    }
    return curve;
}

void fm_basis_fit_stage(fm_stage_fit *fit)
{
    fm_context *ctx = fit->ctx;
    const fm_schema *schema = &fit->data->schema;
    const fm_json *option = fm_option_get_value(&fit->config->options, "basis");
    fm_curve *curves = FM_ZEROS(ctx, fm_curve, schema->n_features);
    for (const fm_json *item = option->items; item < option->items + option->count; item++) {
        bool is_spline;
        int32_t n_columns = parse_curve(ctx, item, &is_spline);
        int32_t f = fm_schema_find_feature(ctx, schema, item->key, "option \"basis\"");
        if (schema->features[f].role == FM_CATEGORY)
            fm_fail(ctx, FM_INVALID_PARAMETER,
                    "Remove it from \"basis\", or order its values with \"ordinal\".",
                    "option \"basis\" requires a numeric column, but \"%s\" is categorical",
                    item->key);
        if (!fm_basis_can_expand(&schema->features[f]))
            fm_fail(
                ctx, FM_INVALID_PARAMETER, "Remove it from \"basis\".",
                "option \"basis\" requires a numeric column, but \"%s\" is encoded as sparse terms",
                item->key);
        curves[f] = choose_curve(fit, f, n_columns, is_spline);
    }
    fm_basis_write_curves(fit->out, curves, (size_t)schema->n_features);
    /* The last bits of weighted knots depend on the row order, and so do the output rows' hashes.
     */
    fit->needs_source_order = fit->is_reproducible;
}
