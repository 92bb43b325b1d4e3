/* Builds a design from a profile, expands rows into the design matrix, and serializes a design. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "core/features/design_kernels.h"

#define MAX_TERMS 10000000
#define MIN_SCALE (4 * DBL_MIN) /* keeps 2 / scale finite */

/* A sparse feature has no terms: the learners that accept one read its entries directly. */
static size_t count_non_null_terms(const fm_feature *feature)
{
    return feature->role == FM_CATEGORY ? (size_t)feature->n_levels : feature->role != FM_SPARSE;
}

static size_t count_terms(const fm_schema *schema, const bool *has_null_term)
{
    size_t n_terms = 0;
    for (int32_t f = 0; f < schema->n_features; f++)
        n_terms += count_non_null_terms(&schema->features[f]) + has_null_term[f];
    return n_terms;
}

/* Returns a design whose term indexes are set, but not its means, centers and scales. */
static fm_design *create_term_layout(fm_context *ctx, const fm_schema *schema,
                                     const bool *has_null_term)
{
    size_t n_features = (size_t)schema->n_features;
    size_t n_terms = count_terms(schema, has_null_term);
    if (n_terms > MAX_TERMS)
        fm_fail(ctx, FM_LIMIT_EXCEEDED,
                "Exclude the categorical columns that have the most categories.",
                "design matrix has %zu columns, exceeding the maximum of %d", n_terms, MAX_TERMS);

    int32_t *first_term = FM_NEW(ctx, int32_t, 2 * n_features + 1 + n_terms);
    int32_t *null_term = first_term + n_features + 1;
    int32_t *term_feature = null_term + n_features;
    bool is_one_to_one = n_terms == n_features;
    int32_t term = 0;
    for (int32_t f = 0; f < schema->n_features; f++) {
        first_term[f] = term;
        for (size_t k = 0; k < count_non_null_terms(&schema->features[f]) + has_null_term[f]; k++)
            term_feature[term++] = f;
        null_term[f] = has_null_term[f] ? term - 1 : -1;
        is_one_to_one &=
            schema->features[f].role == FM_NUMBER || schema->features[f].role == FM_ORDINAL;
    }
    first_term[n_features] = term;
    FM_ASSERT((size_t)term == n_terms);

    fm_design design = {.features = schema->features,
                        .n_features = schema->n_features,
                        .n_terms = term,
                        .is_one_to_one = is_one_to_one,
                        .first_term = first_term,
                        .null_term = null_term,
                        .term_feature = term_feature};
    return fm_memdup(ctx, &design, 1, sizeof design);
}

static void set_factors(fm_context *ctx, fm_design *design)
{
    double *factor = FM_NEW(ctx, double, design->n_terms);
    for (int32_t t = 0; t < design->n_terms; t++)
        factor[t] = 2 / design->scale[t];
    design->factor = factor;
}

const fm_design *fm_design_new(fm_context *ctx, const fm_schema *schema, const fm_profile *profile,
                               unsigned flags)
{
    bool *has_null_term = FM_NEW(ctx, bool, schema->n_features);
    for (int32_t f = 0; f < schema->n_features; f++)
        has_null_term[f] =
            profile->columns[f].null_fraction > 0 &&
            (schema->features[f].role == FM_CATEGORY || flags & FM_DESIGN_NULL_TERMS);
    fm_design *design = create_term_layout(ctx, schema, has_null_term);
    fm_free(ctx, has_null_term);

    double *mean = FM_ZEROS(ctx, double, 3 * (size_t)design->n_terms);
    double *center = mean + design->n_terms;
    double *scale = center + design->n_terms;
    for (int32_t t = 0; t < design->n_terms; t++) {
        int32_t f = design->term_feature[t];
        const fm_column_profile *column = &profile->columns[f];
        scale[t] = 1;
        switch (fm_design_get_term_type(design, t)) {
        case FM_TERM_VALUE:
            mean[t] = column->mean;
            if (flags & FM_DESIGN_CENTER)
                center[t] = column->mean;
            if (flags & FM_DESIGN_SCALE && column->sd > 0 && !schema->features[f].is_unscaled)
                scale[t] = fmax(column->sd, MIN_SCALE);
            break;
        case FM_TERM_NULL:
            mean[t] = column->null_fraction;
            break;
        case FM_TERM_LEVEL:
            mean[t] = column->level_fractions[t - design->first_term[f]];
            break;
        }
    }
    design->mean = mean;
    design->center = center;
    design->scale = scale;
    set_factors(ctx, design);
    return design;
}

fm_term_type fm_design_get_term_type(const fm_design *design, int32_t term)
{
    FM_ASSERT(term >= 0 && term < design->n_terms);
    int32_t f = design->term_feature[term];
    if (term == design->null_term[f])
        return FM_TERM_NULL;
    return design->features[f].role == FM_CATEGORY ? FM_TERM_LEVEL : FM_TERM_VALUE;
}

const char *fm_design_get_term_name(fm_context *ctx, const fm_design *design, int32_t term)
{
    int32_t f = design->term_feature[term];
    const fm_feature *feature = &design->features[f];
    fm_term_type type = fm_design_get_term_type(design, term);
    if (type == FM_TERM_VALUE)
        return feature->name;
    if (type == FM_TERM_NULL)
        return fm_format(ctx, "%s is null", feature->name);
    return fm_format(ctx, "%s=%s", feature->name, feature->levels[term - design->first_term[f]]);
}

static void expand_row(const fm_design *design, const double *x, double *out)
{
    for (int32_t f = 0; f < design->n_features; f++) {
        int32_t first = design->first_term[f];
        if (design->features[f].role == FM_SPARSE)
            continue;
        if (design->features[f].role != FM_CATEGORY) {
            out[first] = fm_design_transform_value(design, first, x[f]);
            if (design->null_term[f] >= 0)
                out[first + 1] = isnan(x[f]) ? 1 : 0;
            continue;
        }
        size_t bytes = (size_t)(design->first_term[f + 1] - first) * sizeof(double);
        int32_t term = fm_design_find_level_term(design, f, x[f]);
        if (term < 0) {
            memcpy(out + first, design->mean + first, bytes);
        } else {
            memset(out + first, 0, bytes);
            out[term] = 1;
        }
    }
}

void fm_design_expand(const fm_context *ctx, const fm_design *design, const double *x,
                      size_t stride, size_t n_rows, double *out, size_t out_stride)
{
    FM_ASSERT(n_rows <= 1 || out_stride >= (size_t)design->n_terms);
    if (design->is_one_to_one) {
        FM_KERNELS(ctx, fm_design)->expand_numeric_rows(design, x, stride, n_rows, out, out_stride);
        return;
    }
    for (size_t i = 0; i < n_rows; i++)
        expand_row(design, x + i * stride, out + i * out_stride);
}

void fm_design_write(fm_writer *out, const fm_design *design)
{
    bool *has_null_term = fm_put_zeros(out, "design.null_term", FM_BOOL, design->n_features);
    for (int32_t f = 0; f < design->n_features; f++)
        has_null_term[f] = design->null_term[f] >= 0;
    fm_put_array(out, "design.mean", FM_F64, design->mean, design->n_terms);
    fm_put_array(out, "design.center", FM_F64, design->center, design->n_terms);
    fm_put_array(out, "design.scale", FM_F64, design->scale, design->n_terms);
}

const fm_design *fm_design_read(const fm_reader *in, const fm_schema *schema)
{
    const bool *has_null_term = fm_get_array(in, "design.null_term", FM_BOOL, schema->n_features);
    for (int32_t f = 0; f < schema->n_features; f++)
        fm_check_field(in, !has_null_term[f] || schema->features[f].role != FM_SPARSE,
                       "design.null_term");
    size_t n_terms = count_terms(schema, has_null_term);
    const double *mean = fm_get_finite_array(in, "design.mean", n_terms);
    fm_design *design = create_term_layout(in->ctx, schema, has_null_term);
    design->mean = mean;
    design->center = fm_get_finite_array(in, "design.center", n_terms);
    design->scale = fm_get_finite_array(in, "design.scale", n_terms);
    for (size_t t = 0; t < n_terms; t++)
        fm_check_field(in, design->scale[t] >= MIN_SCALE, "design.scale");
    set_factors(in->ctx, design);
    return design;
}
