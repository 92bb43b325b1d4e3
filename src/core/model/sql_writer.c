/* SQL literals, balanced sums, and the size limit of exported SQL. */
#include "core/model/sql_writer.h"

#include <math.h>
#include <string.h>

#define MAX_SQL_BYTES ((size_t)32 << 20)
/* a + b + c nests to the left, and PostgreSQL recurses once for each term. */
#define TERMS_PER_GROUP 32

void fm_sql_append_number(fm_text *out, double value)
{
    const char *quote = isfinite(value) && value >= 0 ? "" : "'";

    fm_text_append(out, quote);
    fm_text_append_number(out, value);
    fm_text_append(out, quote);
    fm_text_append(out, "::float");
}

const char *fm_sql_format_number(fm_context *ctx, double value)
{
    fm_text literal = fm_text_new(ctx);

    fm_sql_append_number(&literal, value);
    return literal.chars;
}

void fm_sql_append_string(fm_text *out, const char *string)
{
    fm_text_append(out, strchr(string, '\\') ? "E'" : "'");
    for (; *string; string++) {
        if (*string == '\'' || *string == '\\')
            fm_text_append_bytes(out, string, 1);
        fm_text_append_bytes(out, string, 1);
    }
    fm_text_append(out, "'");
}

void fm_sql_check_size(fm_text *out)
{
    fm_check_interrupts(out->ctx);
    if (out->length > MAX_SQL_BYTES)
        fm_fail(out->ctx, FM_LIMIT_EXCEEDED,
                "PostgreSQL would need gigabytes to plan it. Train on fewer classes, columns or "
                "levels, or for trees lower \"n_estimators\" or \"max_leaf_nodes\".",
                "the model's SQL would be longer than the limit of %zu MB", MAX_SQL_BYTES >> 20);
}

/* The recursion is as deep as the logarithm of `count`. */
static void add_terms(fm_text *out, size_t first, size_t count, fm_sql_term_writer *write_term,
                      const void *arg)
{
    size_t group_size = 1;

    FM_ASSERT(count > 0);
    if (count == 1) {
        write_term(out, arg, first);
        fm_sql_check_size(out);
        return;
    }
    while (group_size * TERMS_PER_GROUP < count)
        group_size *= TERMS_PER_GROUP;
    for (size_t offset = 0; offset < count; offset += group_size) {
        fm_text_append(out, offset == 0 ? "(" : "\n + ");
        add_terms(out, first + offset, FM_MIN(group_size, count - offset), write_term, arg);
    }
    fm_text_append(out, ")");
}

void fm_sql_append_sum(fm_text *out, size_t count, fm_sql_term_writer *write_term, const void *arg)
{
    if (count == 0)
        fm_sql_append_number(out, 0);
    else
        add_terms(out, 0, count, write_term, arg);
}
