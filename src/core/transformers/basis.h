/*
 * The transformer of the option `basis`, which replaces a numeric feature by the columns of a
 * polynomial or a natural cubic spline. The body of a loaded stage is an immutable array with one
 * fm_curve per input feature.
 */
#ifndef FM_TRANSFORMERS_BASIS_H
#define FM_TRANSFORMERS_BASIS_H

#include "core/model/transformer.h"

#define FM_MAX_CURVE_COLUMNS 20

/*
 * A polynomial's columns are the powers of (x - origin) / scale, starting with the first.
 *
 * A natural cubic spline has a column for each knot but the first: the spline that is 1 at that
 * knot and 0 at the others. So a coefficient is the curve's value at its knot minus that at the
 * first knot.
 */
typedef struct fm_curve {
    int32_t n_columns; /* 0 if the feature is passed through */
    double origin, scale;
    const double *knots; /* n_columns + 1, ascending; NULL for a polynomial */

    /* Derived at load. A spline has one segment more than knots, and its outer two are linear. */
    int32_t n_segments, n_powers;
    double *coefficients; /* by segment, column and power of (x - the segment's origin) / scale */
} fm_curve;

static inline double fm_curve_get_segment_origin(const fm_curve *curve, int32_t segment)
{
    return curve->knots ? curve->knots[FM_MAX(segment - 1, 0)] : curve->origin;
}

/* The n_powers coefficients of one column on one segment, starting with the constant. */
static inline double *fm_curve_get_coefficients(const fm_curve *curve, int32_t segment,
                                                int32_t column)
{
    return curve->coefficients +
           (size_t)(segment * curve->n_columns + column) * (size_t)curve->n_powers;
}

static inline bool fm_basis_can_expand(const fm_feature *feature)
{
    return feature->role == FM_NUMBER || feature->role == FM_ORDINAL;
}

extern const fm_transformer fm_basis_transformer;

/* Puts the fields "basis.*" for n_features curves, whose derived members need not be set. */
void fm_basis_write_curves(fm_writer *out, const fm_curve *curves, size_t n_features);

/* The members of fm_basis_transformer that are in basis_fit.c and basis_sql.c. */
void fm_basis_check_options(fm_context *ctx, const fm_options *options);
void fm_basis_fit_stage(fm_stage_fit *fit);
void fm_basis_write_sql(const fm_stage *stage, int32_t input, const double *slopes,
                        const double *centers, fm_text *out);

#endif
