/* Writes a linear combination of a curve's columns as a piecewise polynomial in SQL. */
#include <float.h>
#include <math.h>

#include "core/model/sql_arithmetic.h"
#include "core/model/sql_columns.h"
#include "core/transformers/basis.h"

/*
 * Returns the smallest |t| at which no product underflows in Horner's rule. A nonzero coefficient
 * bounds its partial sum from below, and each zero coefficient after it adds a factor of t.
 */
static double get_min_argument(const double *coefficients, int32_t degree)
{
    double min_argument = 0;
    for (int32_t power = degree; power > 0; power--) {
        if (coefficients[power] == 0)
            continue;
        int32_t factor_count = 1;
        while (factor_count < power && coefficients[power - factor_count] == 0)
            factor_count++;
        double log_min_sum = log2(fabs(coefficients[power])) - DBL_MANT_DIG - 2;
        double log_min_product = log2(DBL_TRUE_MIN) + 1;
        min_argument =
            fmax(min_argument, exp2(fmin(log_min_product - log_min_sum, 0) / factor_count));
    }
    return min_argument;
}

/*
 * If all coefficients are tiny, divides them by the largest, so that t needs no coarse rounding.
 * Returns the divisor.
 */
static double rescale_coefficients(double *coefficients, int32_t degree)
{
    double largest = 0;
    for (int32_t power = 0; power <= degree; power++)
        largest = fmax(largest, fabs(coefficients[power]));
    if (largest == 0 || largest > 1e-100)
        return 1;
    for (int32_t power = 0; power <= degree; power++)
        coefficients[power] /= largest;
    return largest;
}

/* Uses Horner's rule. It reads the column even if the result is constant, so that NULL gives NULL.
 */
static void add_segment(fm_text *out, const fm_feature *feature, const fm_curve *curve,
                        int32_t segment, const double *slopes, const double *centers)
{
    double coefficients[FM_MAX_CURVE_COLUMNS + 1] = {0};
    for (int32_t column = 0; column < curve->n_columns; column++) {
        const double *column_coefficients = fm_curve_get_coefficients(curve, segment, column);
        coefficients[0] -= slopes[column] * centers[column];
        for (int32_t power = 0; power < curve->n_powers; power++)
            coefficients[power] += slopes[column] * column_coefficients[power];
    }
    int32_t degree = curve->n_powers - 1;
    while (degree > 1 && coefficients[degree] == 0)
        degree--;
    double factor = rescale_coefficients(coefficients, degree);
    double min_argument = get_min_argument(coefficients, degree);
    fm_sql_operand polynomial = fm_sql_begin_operand(out);
    for (int32_t power = 0; power < degree; power++) {
        fm_text_append(out, "(");
        fm_sql_append_number(out, coefficients[power]);
        fm_text_append(out, " + ");
        fm_sql_operand argument = fm_sql_read_feature(out, feature);
        fm_sql_standardize(&argument, fm_curve_get_segment_origin(curve, segment), curve->scale, 1,
                           INFINITY);
        fm_sql_flush_to_zero(&argument, min_argument);
        fm_text_append(out, " * ");
    }
    fm_sql_append_number(out, coefficients[degree]);
    for (int32_t power = 0; power < degree; power++)
        fm_text_append(out, ")");
    fm_sql_multiply(&polynomial, factor);
}

void fm_basis_write_sql(const fm_stage *stage, int32_t input, const double *slopes,
                        const double *centers, fm_text *out)
{
    const fm_feature *feature = &stage->input->features[input];
    const fm_curve *curve = (const fm_curve *)stage->body + input;
    FM_ASSERT(curve->n_columns > 0);
    for (int32_t segment = 0; segment + 1 < curve->n_segments; segment++) {
        fm_text_append(out, segment == 0 ? "CASE WHEN " : " WHEN ");
        fm_sql_append_value(out, feature);
        fm_text_append(out, " < ");
        fm_sql_append_number(out, curve->knots[segment]);
        fm_text_append(out, " THEN ");
        add_segment(out, feature, curve, segment, slopes, centers);
    }
    fm_text_append(out, curve->n_segments > 1 ? " ELSE " : "");
    add_segment(out, feature, curve, curve->n_segments - 1, slopes, centers);
    fm_text_append(out, curve->n_segments > 1 ? " END" : "");
}
