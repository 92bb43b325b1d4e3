/*
 * float8 arithmetic in exported SQL. PostgreSQL raises an error where C's result would underflow to
 * 0 or overflow to infinity. These functions add a guard only where the constants allow that.
 * An fm_sql_operand is valid until unrelated text is appended to its buffer.
 */
#ifndef FM_MODEL_SQL_ARITHMETIC_H
#define FM_MODEL_SQL_ARITHMETIC_H

#include "core/model/sql_writer.h"

/* The operand from `start` to the end of `out`. Each operation replaces it with its result. */
typedef struct fm_sql_operand {
    fm_text *out;
    size_t start;
    double min_magnitude; /* a lower bound on the absolute value, unless the value is 0 */
} fm_sql_operand;

/* Starts an operand of any value, whose text the caller appends next. */
fm_sql_operand fm_sql_begin_operand(fm_text *out);
/* Appends the value of a number or an ordinal, as fm_sql_append_value() does. */
fm_sql_operand fm_sql_read_feature(fm_text *out, const fm_feature *feature);

void fm_sql_replace_null(fm_sql_operand *operand, double replacement);
/* Limits the operand, which must not be NULL, to `min` and `max`. Either may be infinite. */
void fm_sql_clamp(fm_sql_operand *operand, double min, double max);
/* Raises the operand's min_magnitude to that given, with a rounding error of the same order. */
void fm_sql_flush_to_zero(fm_sql_operand *operand, double min_magnitude);
void fm_sql_subtract(fm_sql_operand *operand, double subtrahend);
void fm_sql_multiply(fm_sql_operand *operand, double factor);
void fm_sql_divide(fm_sql_operand *operand, double divisor);
void fm_sql_square(fm_sql_operand *operand);
/* exp() of an operand that is not NULL. */
void fm_sql_exponentiate(fm_sql_operand *operand);
/*
 * (operand - center) / scale * weight, which overflows only if the result does. A finite `limit`
 * bounds the result's magnitude, and then the operand must not be NULL.
 */
void fm_sql_standardize(fm_sql_operand *operand, double center, double scale, double weight,
                        double limit);

/* Appends raw score `index`. */
typedef void fm_sql_score_writer(const fm_model *model, int32_t index, fm_text *out);
/*
 * Appends the probability of class `index` from the scores times `slope`, which is positive: by the
 * logistic function for two classes, and the softmax for more. Neither overflows or underflows.
 */
void fm_sql_append_probability(fm_text *out, const fm_model *model, int32_t index, double slope,
                               fm_sql_score_writer *write_score);
/* Appends raw score `index`, or value `index` of the inverse of `link` at the scores. */
void fm_sql_append_output(fm_text *out, const fm_model *model, fm_link link, fm_output output,
                          int32_t index, fm_sql_score_writer *write_score);

#endif
