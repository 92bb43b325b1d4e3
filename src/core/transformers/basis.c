/* Storing, loading and applying a basis stage. */
#include "core/transformers/basis.h"

#include <math.h>

#define MAX_KNOTS (FM_MAX_CURVE_COLUMNS + 1)

/* The second derivatives at the knots come from a tridiagonal system, and are 0 at both ends. */
static void compute_spline_column(fm_curve *curve, int32_t column)
{
    int32_t last = curve->n_columns;
    FM_ASSERT(column < last && last < MAX_KNOTS);
    double value[MAX_KNOTS] = {0}, second_derivative[MAX_KNOTS] = {0}, ratio[MAX_KNOTS] = {0};
    double width[MAX_KNOTS], slope[MAX_KNOTS];
    value[column + 1] = 1;
    for (int32_t k = 0; k < last; k++) {
        width[k] = (curve->knots[k + 1] - curve->knots[k]) / curve->scale;
        slope[k] = (value[k + 1] - value[k]) / width[k];
    }
    for (int32_t k = 1; k < last; k++) {
        double pivot = 2 * (width[k - 1] + width[k]) - width[k - 1] * ratio[k - 1];
        ratio[k] = width[k] / pivot;
        second_derivative[k] =
            (6 * (slope[k] - slope[k - 1]) - width[k - 1] * second_derivative[k - 1]) / pivot;
    }
    for (int32_t k = last - 1; k > 0; k--)
        second_derivative[k] -= ratio[k] * second_derivative[k + 1];

    for (int32_t k = 0; k < last; k++) {
        double *coefficients = fm_curve_get_coefficients(curve, k + 1, column);
        coefficients[0] = value[k];
        coefficients[1] =
            slope[k] - width[k] * (2 * second_derivative[k] + second_derivative[k + 1]) / 6;
        coefficients[2] = second_derivative[k] / 2;
        coefficients[3] = (second_derivative[k + 1] - second_derivative[k]) / (6 * width[k]);
    }
    fm_curve_get_coefficients(curve, 0, column)[1] = fm_curve_get_coefficients(curve, 1, column)[1];
    fm_curve_get_coefficients(curve, last + 1, column)[0] = value[last];
    fm_curve_get_coefficients(curve, last + 1, column)[1] =
        slope[last - 1] + width[last - 1] * second_derivative[last - 1] / 6;
}

static void compute_segments(fm_context *ctx, fm_curve *curve)
{
    curve->n_segments = curve->knots ? curve->n_columns + 2 : 1;
    curve->n_powers = curve->knots ? 4 : curve->n_columns + 1;
    curve->coefficients = fm_alloc_zero(ctx, (size_t)curve->n_segments * (size_t)curve->n_columns,
                                        (size_t)curve->n_powers * sizeof(double));
    for (int32_t column = 0; column < curve->n_columns; column++) {
        if (curve->knots)
            compute_spline_column(curve, column);
        else
            fm_curve_get_coefficients(curve, 0, column)[column + 1] = 1;
    }
}

/* A numeric knot is printed with 6 digits, or with 15 if it is close to the previous knot. */
static const char *format_column_name(fm_context *ctx, const fm_feature *feature,
                                      const fm_curve *curve, int32_t column)
{
    if (!curve->knots)
        return column == 0 ? feature->name : fm_format(ctx, "%s^%d", feature->name, column + 1);
    const double *knot = curve->knots + column + 1;
    if (feature->source_type == FM_SOURCE_TIMESTAMP || feature->source_type == FM_SOURCE_TIME)
        return fm_format(ctx, "%s at %s", feature->name,
                         fm_format_feature_value(ctx, feature, *knot));
    bool is_near_previous = knot[0] - knot[-1] < 1e-4 * fabs(*knot);
    return fm_format(ctx, "%s at %.*g", feature->name, is_near_previous ? 15 : 6, *knot);
}

static fm_stage_outputs build_output_schema(fm_context *ctx, const fm_stage *stage)
{
    const fm_schema *input = stage->input;
    const fm_curve *curves = stage->body;
    int32_t *first_output = FM_ZEROS(ctx, int32_t, (size_t)input->n_features + 1);
    bool *is_passthrough = FM_NEW(ctx, bool, input->n_features);
    for (int32_t f = 0; f < input->n_features; f++) {
        is_passthrough[f] = curves[f].n_columns == 0;
        first_output[f + 1] = first_output[f] + FM_MAX(curves[f].n_columns, 1);
    }
    fm_schema schema = *input;
    schema.n_features = first_output[input->n_features];
    schema.features = FM_NEW(ctx, fm_feature, schema.n_features);
    for (int32_t f = 0; f < input->n_features; f++) {
        const fm_feature *source = &input->features[f];
        fm_feature *outputs = &schema.features[first_output[f]];
        fm_check_interrupts(ctx);
        outputs[0] = *source;
        for (int32_t column = 0; column < curves[f].n_columns; column++)
            outputs[column] =
                (fm_feature){.name = format_column_name(ctx, source, &curves[f], column),
                             .column = source->column};
    }
    return (fm_stage_outputs){schema, first_output, is_passthrough};
}

/* Writes n_columns values, which are all NaN if `x` is. */
static void evaluate_curve(const fm_curve *curve, double x, double *out)
{
    int32_t segment = 0;
    while (segment + 1 < curve->n_segments && x >= curve->knots[segment])
        segment++;
    double t = (x - fm_curve_get_segment_origin(curve, segment)) / curve->scale;
    for (int32_t column = 0; column < curve->n_columns; column++) {
        const double *coefficients = fm_curve_get_coefficients(curve, segment, column);
        double value = coefficients[curve->n_powers - 1];
        for (int32_t power = curve->n_powers - 2; power >= 0; power--)
            value = value * t + coefficients[power];
        out[column] = value;
    }
}

static void expand_rows(fm_context *ctx, const fm_stage *stage, const double *x, size_t stride,
                        size_t n_rows, double *out)
{
    const fm_curve *curves = stage->body;
    const int32_t *first_output = stage->output.first_output;
    const fm_schema *output = &stage->output.schema;
    for (size_t r = 0; r < n_rows; r++, x += stride, out += output->n_features) {
        for (int32_t f = 0; f < stage->input->n_features; f++) {
            if (curves[f].n_columns == 0) {
                out[first_output[f]] = x[f];
                continue;
            }
            evaluate_curve(&curves[f], x[f], out + first_output[f]);
            /* An overflow gives NaN if a zero coefficient multiplies it. */
            for (int32_t j = first_output[f]; j < first_output[f + 1]; j++)
                if (!isfinite(out[j]) && !isnan(x[f]))
                    fm_fail(ctx, FM_DATA_EXCEPTION,
                            "Look for an extreme value, rescale the column, or lower the degree.",
                            "term \"%s\" overflows", output->features[j].name);
        }
    }
}

/* Expands the sum of c_k ((x - origin) / scale)^k by a Taylor shift. c_0 is the intercept. */
static void unscale_polynomial(const fm_curve *curve, const int32_t *terms, size_t n_scores,
                               double *coefficients)
{
    int32_t degree = curve->n_columns;
    for (size_t k = 0; k < n_scores; k++) {
        double *c[FM_MAX_CURVE_COLUMNS + 1] = {coefficients + k};
        for (int32_t power = 1; power <= degree; power++) {
            c[power] = coefficients + (size_t)(1 + terms[power - 1]) * n_scores + k;
            *c[power] /= pow(curve->scale, power);
        }
        for (int32_t low = 0; low < degree; low++)
            for (int32_t power = degree - 1; power >= low; power--)
                *c[power] -= curve->origin * *c[power + 1];
    }
}

static void unscale_coefficients(const fm_stage *stage, const fm_design *design, size_t n_scores,
                                 double *coefficients)
{
    const fm_curve *curves = stage->body;
    FM_ASSERT(design->n_features == stage->output.schema.n_features);
    for (int32_t f = 0; f < stage->input->n_features; f++)
        if (curves[f].n_columns > 0 && !curves[f].knots)
            unscale_polynomial(&curves[f], design->first_term + stage->output.first_output[f],
                               n_scores, coefficients);
}

void fm_basis_write_curves(fm_writer *out, const fm_curve *curves, size_t n_features)
{
    size_t n_knots = 0;
    int32_t *columns = fm_put_zeros(out, "basis.columns", FM_I32, n_features);
    for (size_t f = 0; f < n_features; f++)
        columns[f] = curves[f].n_columns;
    bool *is_spline = fm_put_zeros(out, "basis.is_spline", FM_BOOL, n_features);
    for (size_t f = 0; f < n_features; f++) {
        is_spline[f] = curves[f].knots != NULL;
        n_knots += is_spline[f] ? (size_t)curves[f].n_columns + 1 : 0;
    }
    double *origin = fm_put_zeros(out, "basis.origin", FM_F64, n_features);
    for (size_t f = 0; f < n_features; f++)
        origin[f] = curves[f].origin;
    double *scale = fm_put_zeros(out, "basis.scale", FM_F64, n_features);
    for (size_t f = 0; f < n_features; f++)
        scale[f] = curves[f].scale;
    double *knots = fm_put_zeros(out, "basis.knots", FM_F64, n_knots);
    for (size_t f = 0; f < n_features; f++)
        for (int32_t k = 0; curves[f].knots && k <= curves[f].n_columns; k++)
            *knots++ = curves[f].knots[k];
}

static void load_basis(fm_context *ctx, fm_stage *stage)
{
    const fm_reader *in = &stage->fields;
    const fm_schema *schema = stage->input;
    size_t n_features = (size_t)schema->n_features, n_knots = 0;
    const int32_t *columns =
        fm_get_indexes(in, "basis.columns", n_features, 0, FM_MAX_CURVE_COLUMNS);
    const bool *is_spline = fm_get_array(in, "basis.is_spline", FM_BOOL, n_features);
    const double *origin = fm_get_finite_array(in, "basis.origin", n_features);
    const double *scale = fm_get_finite_array(in, "basis.scale", n_features);
    for (size_t f = 0; f < n_features; f++)
        n_knots += is_spline[f] ? (size_t)columns[f] + 1 : 0;
    const double *knots = fm_get_finite_array(in, "basis.knots", n_knots);

    fm_curve *curves = FM_NEW(ctx, fm_curve, n_features);
    for (size_t f = 0; f < n_features; f++) {
        curves[f] = (fm_curve){.n_columns = columns[f], .origin = origin[f], .scale = scale[f]};
        fm_check_field(in,
                       columns[f] > 0 ? fm_basis_can_expand(&schema->features[f]) : !is_spline[f],
                       "basis.columns");
        fm_check_field(in, columns[f] == 0 || scale[f] > 0, "basis.scale");
        if (!is_spline[f])
            continue;
        curves[f].knots = knots;
        for (int32_t k = 0; k < columns[f]; k++)
            fm_check_field(in, knots[k] < knots[k + 1], "basis.knots");
        knots += columns[f] + 1;
    }
    for (size_t f = 0; f < n_features; f++) {
        fm_check_interrupts(ctx);
        if (curves[f].n_columns > 0)
            compute_segments(ctx, &curves[f]);
        stage->row_cost += curves[f].n_columns * curves[f].n_powers;
    }
    stage->body = curves;
}

const fm_transformer fm_basis_transformer = {.name = "basis",
                                             .check_options = fm_basis_check_options,
                                             .fit = fm_basis_fit_stage,
                                             .load = load_basis,
                                             .build_output_schema = build_output_schema,
                                             .apply = expand_rows,
                                             .passes_sparse_through = true,
                                             .write_sql = fm_basis_write_sql,
                                             .unscale_coefficients = unscale_coefficients};
