/*
 * Building blocks of the SQL that scores a model on a server without the extension. Each appends a
 * complete operand, which needs no parentheses around it, and keeps no state.
 *
 * No object on the search path may shadow a name. Functions, collations and the type text are
 * qualified; `float` and the other type names are keywords; and an operator is either qualified or
 * given operands of exactly a built-in signature, which takes precedence over any overload.
 */
#ifndef FM_MODEL_SQL_WRITER_H
#define FM_MODEL_SQL_WRITER_H

#include "core/model/model.h"

/* A float8 literal that round-trips exactly. */
void fm_sql_append_number(fm_text *out, double value);
const char *fm_sql_format_number(fm_context *ctx, double value);
/* A string literal that is valid under either setting of standard_conforming_strings. */
void fm_sql_append_string(fm_text *out, const char *string);

/* Checks for interrupts, and fails if the text is too long to plan. fm_sql_append_sum() calls it.
 */
void fm_sql_check_size(fm_text *out);

/* Appends operand `index`. */
typedef void fm_sql_term_writer(fm_text *out, const void *arg, size_t index);
/* The sum of `count` terms, grouped so that no number of them exhausts PostgreSQL's stack. */
void fm_sql_append_sum(fm_text *out, size_t count, fm_sql_term_writer *write_term, const void *arg);

#endif
