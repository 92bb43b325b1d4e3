/*
 * Common subexpressions of exported SQL. A definition is an expression with a generated column
 * name, which later definitions and the result may refer to. It is evaluated once per row.
 * Everything here lives as long as the query's context.
 */
#ifndef FM_MODEL_SQL_QUERY_H
#define FM_MODEL_SQL_QUERY_H

#include "core/model/sql_writer.h"

struct fm_sql_query {
    fm_context *ctx;
    fm_text text;       /* the definitions, each followed by a NUL, and then the unfinished one */
    const char *prefix; /* of the generated names; no column of the model starts with it */
    size_t *starts;     /* offsets in `text`, per definition and for the unfinished one */
    size_t n_definitions, capacity;
};

fm_sql_query fm_sql_query_new(fm_context *ctx, const fm_schema *schema);
/* Makes a definition of what was appended to query->text since the last. Returns its name. */
const char *fm_sql_finish_definition(fm_sql_query *query);
/* Appends to the unfinished definition, as fm_text_printf() does, and finishes it. */
#define FM_SQL_DEFINE(query, ...)                                                                  \
    (fm_text_printf(&(query)->text, __VA_ARGS__), fm_sql_finish_definition(query))
/*
 * Appends `result` within the scalar subqueries that compute the definitions on which it depends.
 * If there are none, that is `result` itself.
 */
void fm_sql_append_query(fm_text *out, const fm_sql_query *query, const char *result);

#endif
