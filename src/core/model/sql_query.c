/* Names the definitions of a query, and nests them in subqueries by their dependencies. */
#include "core/model/sql_query.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/sort.h"

#define MAX_SUBQUERY_COLUMNS 1000 /* PostgreSQL allows 1664 */
#define UNUSED_DEPTH 0

static bool has_column_with_prefix(const fm_schema *schema, const char *prefix)
{
    for (int32_t f = 0; f < schema->n_features; f++)
        if (strncmp(schema->features[f].column, prefix, strlen(prefix)) == 0)
            return true;
    return false;
}

fm_sql_query fm_sql_query_new(fm_context *ctx, const fm_schema *schema)
{
    const char *prefix = "fm_";
    for (int suffix = 1; has_column_with_prefix(schema, prefix); suffix++) {
        prefix = fm_format(ctx, "fm%d_", suffix);
        fm_check_interrupts(ctx);
    }
    return (fm_sql_query){ctx, fm_text_new(ctx), prefix, FM_ZEROS(ctx, size_t, 1), .capacity = 1};
}

const char *fm_sql_finish_definition(fm_sql_query *query)
{
    fm_text_append_bytes(&query->text, "", 1);
    fm_sql_check_size(&query->text);
    if (++query->n_definitions == query->capacity) {
        query->capacity *= 2;
        query->starts = fm_realloc(query->ctx, query->starts, query->capacity, sizeof(size_t));
    }
    query->starts[query->n_definitions] = query->text.length;
    return fm_format(query->ctx, "%s%zu", query->prefix, query->n_definitions - 1);
}

static const char *get_definition(const fm_sql_query *query, size_t index)
{
    return query->text.chars + query->starts[index];
}

/*
 * Advances *cursor past the next name of a definition below `end`, and sets *index. A match inside
 * a string literal only adds a needless dependency.
 */
static bool find_reference(const fm_sql_query *query, const char **cursor, size_t end,
                           size_t *index)
{
    for (const char *match; (match = strstr(*cursor, query->prefix));) {
        *cursor = match + strlen(query->prefix);
        if (**cursor >= '0' && **cursor <= '9' && (*index = strtoul(*cursor, NULL, 10)) < end)
            return true;
    }
    return false;
}

/* Per definition: 1 + the greatest depth of those that it refers to, or else UNUSED_DEPTH. */
static uint64_t *compute_depths(const fm_sql_query *query, const char *result)
{
    const size_t count = query->n_definitions;
    uint64_t *depths = FM_ZEROS(query->ctx, uint64_t, count);
    size_t index;
    for (size_t i = count + 1; i-- > 0;) {
        if (i < count && depths[i] == UNUSED_DEPTH)
            continue;
        for (const char *cursor = i < count ? get_definition(query, i) : result;
             find_reference(query, &cursor, i, &index);)
            depths[index] = 1;
        fm_check_interrupts(query->ctx);
    }
    for (size_t i = 0; i < count; i++) {
        for (const char *cursor = get_definition(query, i);
             depths[i] != UNUSED_DEPTH && find_reference(query, &cursor, i, &index);)
            depths[i] = FM_MAX(depths[i], depths[index] + 1);
        fm_check_interrupts(query->ctx);
    }
    return depths;
}

/*
 * Each subquery is in the select list of the one that it depends on, so there is no join to plan.
 * OFFSET 0 keeps the planner from copying a definition into every expression that uses it.
 */
void fm_sql_append_query(fm_text *out, const fm_sql_query *query, const char *result)
{
    const size_t count = query->n_definitions;
    const uint64_t *depths = compute_depths(query, result);
    const uint32_t *order =
        fm_argsort_keys(query->ctx, fm_memdup(query->ctx, depths, count, sizeof *depths), count);
    fm_text from_clauses = fm_text_new(query->ctx);
    for (size_t end = count; end > 0 && depths[order[end - 1]] != UNUSED_DEPTH;) {
        size_t first = end - 1;
        while (first > 0 && depths[order[first - 1]] == depths[order[first]] &&
               end - first < MAX_SUBQUERY_COLUMNS)
            first--;
        fm_text_append(out, "(SELECT ");
        for (size_t i = first; i < end; i++) {
            fm_text_append(&from_clauses, i == first ? "\nFROM (SELECT " : ",\n");
            fm_text_append(&from_clauses, get_definition(query, order[i]));
            fm_text_printf(&from_clauses, " AS %s%u", query->prefix, order[i]);
        }
        fm_text_append(&from_clauses, " OFFSET 0) AS definitions)");
        fm_check_interrupts(query->ctx);
        end = first;
    }
    fm_text_append(out, result);
    fm_text_append(out, from_clauses.chars);
    fm_sql_check_size(out);
}
