/* Writes a sum of per-term effects as SQL that cannot overflow. */
#include "core/model/effects.h"

#include <math.h>

#include "core/model/sql_arithmetic.h"
#include "core/model/sql_columns.h"

/* A term may exceed the sum's limit by this factor, and FM_MAX_FEATURES such terms stay finite. */
#define TERM_LIMIT_FACTOR 1000

typedef struct effect_sum {
    const fm_design *design;
    double constant;
    const fm_effect *effects;
    size_t stride;
    double limit;
    const double *const *element_slopes;
} effect_sum;

static void add_category(fm_text *out, const effect_sum *sum, int32_t feature)
{
    const fm_design *design = sum->design;
    const int32_t first = design->first_term[feature], end = design->first_term[feature + 1];
    double *slopes = FM_NEW(out->ctx, double, end - first), unseen = 0;
    for (int32_t t = first; t < end; t++) {
        slopes[t - first] = sum->effects[(size_t)t * sum->stride].slope;
        unseen += design->mean[t] * slopes[t - first];
    }
    const int32_t null_term = design->null_term[feature];
    fm_sql_append_level_lookup(out, &design->features[feature], slopes,
                               null_term < 0 ? unseen : slopes[null_term - first], unseen);
    fm_free(out->ctx, slopes);
}

static void add_number(fm_text *out, const effect_sum *sum, int32_t feature)
{
    const fm_design *design = sum->design;
    const int32_t term = design->first_term[feature];
    const fm_effect *effect = &sum->effects[(size_t)term * sum->stride];
    /* An effect is either linear or quadratic, never both. */
    const bool is_quadratic = effect->quadratic != 0;
    const double weight = is_quadratic ? sqrt(effect->quadratic) : effect->slope;
    const double term_limit = TERM_LIMIT_FACTOR * sum->limit;
    fm_sql_operand value = fm_sql_read_feature(out, &design->features[feature]);
    fm_sql_replace_null(&value, design->mean[term]);
    fm_sql_standardize(
        &value, design->center[term], design->scale[term], weight,
        fmin(is_quadratic ? sqrt(term_limit) : term_limit, sum->limit * fabs(weight)));
    fm_sql_subtract(&value, effect->center * weight);
    if (is_quadratic) {
        fm_sql_square(&value);
        fm_sql_multiply(&value, -1);
    }
}

static void add_operand(fm_text *out, const void *arg, size_t index)
{
    const effect_sum *sum = arg;
    if (index == 0)
        fm_sql_append_number(out, sum->constant);
    else if (sum->design->features[index - 1].role == FM_SPARSE)
        fm_sql_append_element_sum(out, &sum->design->features[index - 1],
                                  sum->element_slopes[index - 1]);
    else if (sum->design->features[index - 1].role == FM_CATEGORY)
        add_category(out, sum, (int32_t)index - 1);
    else
        add_number(out, sum, (int32_t)index - 1);
}

void fm_effects_write_sql(const fm_design *design, double constant, const fm_effect *effects,
                          size_t stride, double limit, const double *const *element_slopes,
                          fm_text *out)
{
    FM_ASSERT(stride > 0 && limit > 0);
    const effect_sum sum = {design, constant, effects, stride, limit, element_slopes};
    fm_sql_operand total = fm_sql_begin_operand(out);
    fm_sql_append_sum(out, (size_t)design->n_features + 1, add_operand, &sum);
    fm_sql_clamp(&total, -limit, limit);
}
