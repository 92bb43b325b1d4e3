/* Writes float8 operations as SQL, tracking a lower bound on each magnitude to avoid underflow. */
#include "core/model/sql_arithmetic.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "core/model/sql_columns.h"

/* The sum of a constant c and any double is 0, or greater in magnitude than c times this. */
#define MIN_RELATIVE_SUM 0x1p-55
/* Under half the spacing of the largest doubles, so adding it to a finite value cannot overflow. */
#define MAX_SAFE_ADDEND 1e290
/* exp() of this is the smallest positive double. */
#define MIN_EXPONENT (-745)
/* exp() of this is just below the largest double. */
#define MAX_EXPONENT 709.78
/* FM_MAX_CLASSES times exp() of this is finite, and its reciprocal is not 0. */
#define MAX_LOG_ODDS 700

fm_sql_operand fm_sql_begin_operand(fm_text *out)
{
    return (fm_sql_operand){out, out->length, DBL_TRUE_MIN};
}

fm_sql_operand fm_sql_read_feature(fm_text *out, const fm_feature *feature)
{
    fm_sql_operand operand = fm_sql_begin_operand(out);

    fm_sql_append_value(out, feature);
    /* The other types have a resolution of at least a microsecond or a currency's subunit. */
    if (feature->source_type != FM_SOURCE_FLOAT)
        operand.min_magnitude = 1e-12;
    return operand;
}

static void insert_prefix(const fm_sql_operand *operand, const char *prefix)
{
    FM_ASSERT(operand->start <= operand->out->length);
    size_t prefix_length = strlen(prefix), length = operand->out->length - operand->start;

    fm_text_append(operand->out, prefix);

    char *start = operand->out->chars + operand->start;
    memmove(start + prefix_length, start, length);
    memcpy(start, prefix, prefix_length); /* NOLINT(bugprone-not-null-terminated-result) */
}

/* Rewrites the operand as `prefix` operand `infix` `constant` ")". */
static void apply_operator(const fm_sql_operand *operand, const char *prefix, const char *infix,
                           double constant)
{
    insert_prefix(operand, prefix);
    fm_text_append(operand->out, infix);
    fm_sql_append_number(operand->out, constant);
    fm_text_append(operand->out, ")");
}

/* Applies a function whose result is either the operand or `constant`. */
static void apply_selection(fm_sql_operand *operand, const char *prefix, double constant)
{
    apply_operator(operand, prefix, ", ", constant);
    if (constant != 0)
        operand->min_magnitude = fmin(operand->min_magnitude, fabs(constant));
}

void fm_sql_replace_null(fm_sql_operand *operand, double replacement)
{
    apply_selection(operand, "COALESCE(", replacement);
}

void fm_sql_clamp(fm_sql_operand *operand, double min, double max)
{
    if (isfinite(min))
        apply_selection(operand, "greatest(", min);
    if (isfinite(max))
        apply_selection(operand, "least(", max);
}

void fm_sql_subtract(fm_sql_operand *operand, double subtrahend)
{
    if (subtrahend == 0)
        return;
    apply_operator(operand, "(", " - ", subtrahend);
    operand->min_magnitude = fmax(fabs(subtrahend) * MIN_RELATIVE_SUM, DBL_TRUE_MIN);
}

/* (x + c) - c rounds x to the spacing of doubles near c, keeps NULL and evaluates x only once. */
void fm_sql_flush_to_zero(fm_sql_operand *operand, double min_magnitude)
{
    if (operand->min_magnitude >= min_magnitude)
        return;

    double offset = pow(10, ceil(log10(min_magnitude / MIN_RELATIVE_SUM)));
    apply_operator(operand, "(", " + ", offset);
    fm_sql_subtract(operand, offset);
}

/* Prevents underflow in an operation that multiplies the operand's magnitude by `ratio`. */
static void prepare_scaling(fm_sql_operand *operand, double ratio)
{
    if (ratio > 0 && ratio < 1)
        fm_sql_flush_to_zero(operand, 2 * DBL_TRUE_MIN / ratio);
    operand->min_magnitude = fmax(operand->min_magnitude * ratio, DBL_TRUE_MIN);
}

void fm_sql_multiply(fm_sql_operand *operand, double factor)
{
    if (factor == 1)
        return;
    prepare_scaling(operand, fabs(factor));
    apply_operator(operand, "(", " * ", factor);
}

void fm_sql_divide(fm_sql_operand *operand, double divisor)
{
    if (divisor == 1)
        return;
    prepare_scaling(operand, fmin(1 / fabs(divisor), DBL_MAX));
    apply_operator(operand, "(", " / ", divisor);
}

void fm_sql_square(fm_sql_operand *operand)
{
    fm_sql_flush_to_zero(operand, 2 * sqrt(DBL_TRUE_MIN));
    apply_operator(operand, "(", " ^ ", 2);
    operand->min_magnitude *= operand->min_magnitude;
}

static void apply_exp(fm_sql_operand *operand)
{
    insert_prefix(operand, "pg_catalog.exp(");
    fm_text_append(operand->out, ")");
    operand->min_magnitude = DBL_TRUE_MIN;
}

void fm_sql_exponentiate(fm_sql_operand *operand)
{
    fm_sql_clamp(operand, MIN_EXPONENT, INFINITY);
    apply_exp(operand);
}

void fm_sql_standardize(fm_sql_operand *operand, double center, double scale, double weight,
                        double limit)
{
    /* Halving keeps the difference finite, as in fm_design_transform_value(). */
    if (fabs(center) > MAX_SAFE_ADDEND) {
        fm_sql_multiply(operand, 0.5);
        center /= 2;
        scale /= 2;
    }
    fm_sql_subtract(operand, center);
    if (weight != 0)
        fm_sql_clamp(operand, -limit / fabs(weight) * scale, limit / fabs(weight) * scale);
    if (weight == 0 || isnormal(weight / scale)) {
        fm_sql_multiply(operand, weight / scale);
    } else {
        fm_sql_divide(operand, scale);
        fm_sql_multiply(operand, weight);
    }
}

/* exp(operand * slope), with the exponent clamped before the product can overflow. */
static void convert_to_odds(fm_sql_operand *operand, double slope)
{
    fm_sql_clamp(operand, -MAX_LOG_ODDS / fabs(slope), MAX_LOG_ODDS / fabs(slope));
    fm_sql_multiply(operand, slope);
    apply_exp(operand);
}

/* OFFSET 0 keeps the planner from copying the decisions into every expression that uses them. */
static void add_softmax(fm_text *out, const fm_model *model, int32_t index, double slope,
                        fm_sql_score_writer *write_score)
{
    fm_text_append(out, "(SELECT 1::float / pg_catalog.sum(");

    /*
     * Where the difference might overflow, -reference has its sign and is clamped to the same
     * bound.
     */
    fm_sql_operand difference = fm_sql_begin_operand(out);
    fm_text_append(out, "CASE WHEN pg_catalog.abs(reference) < ");
    fm_sql_append_number(out, MAX_SAFE_ADDEND);
    fm_text_append(out, " OR (score > 0::float) = (reference > 0::float) THEN score - reference "
                        "ELSE -reference END");
    convert_to_odds(&difference, slope);

    fm_text_append(out, ")\nFROM (SELECT ARRAY[");
    for (int32_t k = 0; k < model->schema.n_classes; k++) {
        fm_text_append(out, k == 0 ? "" : ",\n");
        write_score(model, k, out);
    }
    fm_text_printf(out,
                   "] OFFSET 0) AS decisions (scores), "
                   "LATERAL (SELECT scores[%d]) AS selected (reference), "
                   "pg_catalog.unnest(scores) AS score)",
                   index + 1);
}

void fm_sql_append_probability(fm_text *out, const fm_model *model, int32_t index, double slope,
                               fm_sql_score_writer *write_score)
{
    FM_ASSERT(index >= 0 && index < model->schema.n_classes);
    if (model->schema.n_classes > 2) {
        add_softmax(out, model, index, slope, write_score);
        return;
    }
    fm_text_append(out, "(1::float / (1::float + ");

    fm_sql_operand margin = fm_sql_begin_operand(out);
    write_score(model, 0, out);
    convert_to_odds(&margin, index == 1 ? -slope : slope);
    fm_text_append(out, "))");
}

void fm_sql_append_output(fm_text *out, const fm_model *model, fm_link link, fm_output output,
                          int32_t index, fm_sql_score_writer *write_score)
{
    if (output == FM_RESPONSE && link == FM_LINK_LOG) {
        fm_sql_operand decision = fm_sql_begin_operand(out);

        write_score(model, 0, out);
        fm_sql_clamp(&decision, -INFINITY, MAX_EXPONENT);
        fm_sql_exponentiate(&decision);
    } else if (output == FM_RESPONSE && link != FM_LINK_IDENTITY) {
        fm_sql_append_probability(out, model, index, 1, write_score);
    } else if (output == FM_RESPONSE && model->schema.n_classes == 2) {
        fm_text_append(out, index == 0 ? "(1::float - " : "(");
        write_score(model, 0, out);
        fm_text_append(out, ")");
    } else {
        write_score(model, index, out);
    }
}
