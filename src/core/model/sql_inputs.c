/* Writes SQL that reads JSON paths, tags, parsed text, local times and the indexes of levels. */
#include "core/model/sql_inputs.h"

#include <string.h>

#include "core/base/json.h"

#define AS_TEXT "::pg_catalog.text"
#define C_COLLATION " COLLATE pg_catalog.\"C\""
/* In lax mode, each step unwraps one level of nested arrays, and keeps any other value. */
#define UNWRAP_ARRAYS "[*][*][*][*][*]"

#define NUMBER_REGEX "^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{1,4})?$"
#define ZONE_REGEX " *([Zz]|[-+](0[0-9]|1[0-5])(:?[0-5][0-9])?)"
/* Only dates that exist, so that the cast cannot fail. */
#define TIMESTAMP_REGEX                                                                            \
    "^(?!0000)([0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|"         \
    "(0[13578]|1[02])-31)|([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"  \
    "-02-29)([Tt ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,9})?)?(" ZONE_REGEX ")?)?$"

const char *fm_sql_define_value(fm_sql_query *query, const fm_feature *feature)
{
    if (fm_sql_is_bound(feature))
        return feature->column;
    fm_sql_append_value(&query->text, feature);
    return fm_sql_finish_definition(query);
}

static const char *define_pattern(fm_sql_query *query, const fm_feature *feature,
                                  const char *pattern)
{
    fm_sql_append_pattern(&query->text, feature, pattern);
    return fm_sql_finish_definition(query);
}

/* Appends a cast that fails with a message that quotes the definition `value`. */
static void append_error(fm_text *out, const fm_feature *feature, const char *problem,
                         const char *value)
{
    fm_text_append(out, "pg_catalog.concat(");
    fm_sql_append_string(out, fm_format(out->ctx, "column \"%s\" %s ", feature->name, problem));
    fm_text_printf(out, ", %s)::int", value);
}

/* Appends the label of the jsonb column `name`, which is NULL unless it is a scalar. */
static void append_json_label(fm_text *out, const char *name)
{
    fm_sql_append_pattern(out, &(fm_feature){.column = name},
                          "CASE pg_catalog.jsonb_typeof(@) WHEN 'number' THEN "
                          "pg_catalog.trim_scale(@::numeric)" AS_TEXT
                          " WHEN 'object' THEN NULL WHEN 'array' THEN NULL "
                          "ELSE @ #>> '{}'" AS_TEXT "[] END");
}

/* Only the last key of a path may be the index of an array element. */
static const char *define_json_label(fm_sql_query *query, const fm_feature *feature,
                                     const char *document)
{
    fm_text *out = &query->text;
    fm_text_append(out, document);
    for (int32_t depth = 0; depth < feature->path_length; depth++) {
        const char *key = feature->path[depth];
        const bool may_be_index =
            depth + 1 == feature->path_length && !key[strspn(key, "0123456789")];
        fm_text_append(out, may_be_index ? " #> ARRAY[" : " -> ");
        fm_sql_append_string(out, key);
        fm_text_append(out, may_be_index ? AS_TEXT "]" : AS_TEXT);
    }
    append_json_label(out, fm_sql_finish_definition(query));
    return fm_sql_finish_definition(query);
}

/* A list without tags is an empty vector, but a JSON path without tags is NULL. So is an integer
 * array whose elements are all NULL. */
static const char *define_tags(fm_sql_query *query, const fm_feature *feature, const char *document)
{
    fm_text *out = &query->text, path = fm_text_new(query->ctx);
    fm_text_append(&path, "lax $" UNWRAP_ARRAYS);
    for (int32_t depth = 0; depth < feature->path_length; depth++) {
        const fm_json key = fm_json_make_text(feature->path[depth]);
        fm_text_append(&path, ".");
        fm_json_print(&path, &key);
        fm_text_append(&path, UNWRAP_ARRAYS);
    }
    if (!feature->is_json)
        document = define_pattern(query, feature, "pg_catalog.to_jsonb(@)");

    fm_text_append(out, "(SELECT pg_catalog.array_remove("
                        "pg_catalog.array_agg(DISTINCT level ORDER BY level), -1) FROM (SELECT ");
    fm_sql_append_level_index(out, &(fm_feature){.column = "label",
                                                 .role = FM_CATEGORY,
                                                 .source_type = FM_SOURCE_TEXT,
                                                 .n_levels = feature->n_levels,
                                                 .levels = feature->levels});
    fm_text_append(out, " FROM (SELECT ");
    append_json_label(out, "tag");
    fm_text_printf(out,
                   " FROM pg_catalog.jsonb_array_elements(pg_catalog.jsonb_path_query_array(%s, ",
                   document);
    fm_sql_append_string(out, path.chars);
    const char *tags = FM_SQL_DEFINE(query, ")) AS tags (tag) OFFSET 0) AS labels (label) "
                                            "WHERE label IS NOT NULL OFFSET 0) AS levels (level))");
    if (!feature->is_json && feature->source_type == FM_SOURCE_INTEGER)
        return FM_SQL_DEFINE(query, "CASE WHEN %s = '[]' THEN '{}' ELSE %s END", document, tags);
    return feature->is_json
               ? tags
               : FM_SQL_DEFINE(query, "CASE WHEN %s IS NOT NULL THEN COALESCE(%s, '{}') END",
                               document, tags);
}

/* `instant` is a timestamptz definition. Its UTC offset is added as in scoring, after rounding. */
static const char *define_local_time(fm_sql_query *query, const char *instant, const char *zone)
{
    if (!zone)
        return FM_SQL_DEFINE(query, "pg_catalog.date_part('epoch', %s)", instant);
    const char *seconds = define_local_time(query, instant, NULL);
    /* A colon selects the zone file CET, with its summer time, and not the abbreviation. */
    const bool may_be_abbreviation = !strpbrk(zone, "/0123456789");
    fm_text_printf(&query->text,
                   "%s + pg_catalog.round(pg_catalog.date_part('epoch', pg_catalog.timezone(",
                   seconds);
    fm_sql_append_string(&query->text,
                         fm_format(query->ctx, "%s%s", may_be_abbreviation ? ":" : "", zone));
    return FM_SQL_DEFINE(query, AS_TEXT ", %s)) - %s)", instant, seconds);
}

/* Text that starts with the year is read alike under every DateStyle. */
static const char *define_parsed_time(fm_sql_query *query, const fm_feature *feature,
                                      const char *text, const char *zone, bool is_strict)
{
    fm_text_printf(&query->text, "CASE WHEN %s ~ '%s' THEN %s", text,
                   is_strict ? "^[0-9]{4}" : TIMESTAMP_REGEX, text);
    if (is_strict) {
        fm_text_printf(&query->text, " WHEN %s IS NOT NULL THEN ", text);
        append_error(&query->text, feature, "must be a date or timestamp, not", text);
        fm_text_append(&query->text, AS_TEXT);
    }
    const char *valid = FM_SQL_DEFINE(query, " END");
    const char *instant = FM_SQL_DEFINE(
        query, "CASE WHEN %s ~ ':[0-9.]+" ZONE_REGEX "$' THEN %s::timestamp with time zone END",
        valid, valid);
    const char *local_time = define_local_time(query, instant, zone);
    return FM_SQL_DEFINE(query, "COALESCE(%s, pg_catalog.date_part('epoch', %s::timestamp))",
                         local_time, valid);
}

/* Blank text is NULL. Other invalid text is an error if `is_strict`, and otherwise NULL. */
static const char *define_parsed_number(fm_sql_query *query, const fm_feature *feature,
                                        const fm_feature *source, const char *zone, bool is_strict)
{
    const char *text =
        define_pattern(query, source, "NULLIF(pg_catalog.btrim(@" AS_TEXT C_COLLATION "), '')");
    if (feature->source_type == FM_SOURCE_TIMESTAMP)
        return define_parsed_time(query, feature, text, zone, is_strict);
    return define_pattern(
        query, &(fm_feature){.column = text},
        feature->source_type == FM_SOURCE_BOOLEAN
            ? "CASE WHEN pg_catalog.lower(@) IN ('true', 't', 'yes', '1') THEN 1::float "
              "WHEN pg_catalog.lower(@) IN ('false', 'f', 'no', '0') THEN 0::float END"
        : !is_strict ? "CASE WHEN @ !~ '" NUMBER_REGEX "' THEN NULL "
                       "WHEN pg_catalog.abs(@::numeric) < 3e-324 THEN 0::float "
                       "WHEN pg_catalog.abs(@::numeric) < 1.7976931348623158e308 THEN @::float END"
                     : "NULLIF(@::float, 'NaN')");
}

/* Adds an operand to the list `checks`, unless that is NULL. */
static const char *define_level(fm_sql_query *query, const fm_feature *source, fm_text *checks)
{
    fm_sql_append_level_index(&query->text, source);
    const char *level = fm_sql_finish_definition(query);
    if (checks) {
        const char *value = define_pattern(query, source, "@");
        fm_text_printf(checks, "CASE WHEN %s < 0 THEN ", level);
        append_error(checks, source, "has the unseen value", value);
        fm_text_append(checks, " END, ");
    }
    return source->role == FM_ORDINAL ? FM_SQL_DEFINE(query, "NULLIF(%s, -1)::float", level)
                                      : level;
}

/* Reads each array once. Reading an element from the column would detoast the whole array. */
static void define_arrays(fm_sql_query *query, fm_schema *schema)
{
    for (int32_t f = 0; f < schema->n_features;) {
        const fm_feature column = {.column = schema->features[f].column};
        const int32_t end = f + fm_schema_get_column_width(schema, f);
        const char *name =
            schema->features[f].element == 0
                ? column.column
                : define_pattern(query, &column, "ARRAY(SELECT pg_catalog.unnest(@))");
        while (f < end)
            schema->features[f++].column = name;
    }
}

static void check_feature_has_sql(fm_context *ctx, const fm_feature *feature)
{
    const bool is_sparse_vector =
        feature->role == FM_SPARSE &&
        (!feature->levels || (feature->source_type == FM_SOURCE_FLOAT && !feature->is_json));
    if (feature->role == FM_STRING || is_sparse_vector)
        fm_fail(ctx, FM_UNSUPPORTED,
                "Export the model as json, or train it with the column in option \"exclude\".",
                "the format sql does not apply to the %s column \"%s\"",
                is_sparse_vector ? "sparse vector" : "text", feature->name);
}

const char *fm_sql_define_inputs(fm_sql_query *query, fm_schema *schema, bool has_stages)
{
    fm_text checks = fm_text_new(query->ctx);
    const char *document = NULL, *document_column = NULL;
    if (has_stages)
        define_arrays(query, schema);
    for (int32_t f = 0; f < schema->n_features; f++) {
        fm_feature *feature = &schema->features[f], source = *feature;
        const char *zone = feature->is_localized ? schema->time_zone : NULL, *name = NULL;
        check_feature_has_sql(query->ctx, feature);
        if (feature->is_json && (!document || strcmp(feature->column, document_column) != 0)) {
            document = define_pattern(query, feature, "@::pg_catalog.jsonb");
            document_column = feature->column;
        }
        if (feature->is_json && feature->role != FM_SPARSE) {
            source.column = define_json_label(query, feature, document);
            source.source_type = FM_SOURCE_TEXT;
        }

        if (feature->role == FM_SPARSE)
            name = define_tags(query, feature, document);
        else if (feature->role == FM_NUMBER && (feature->is_json || feature->is_parsed))
            name = define_parsed_number(query, feature, &source, zone,
                                        schema->rejects_unseen && !feature->is_json);
        else if (feature->role == FM_NUMBER && zone)
            name = define_local_time(query, define_pattern(query, feature, "@"), zone);
        else if (feature->role != FM_NUMBER &&
                 (has_stages || feature->is_json || schema->rejects_unseen))
            name = define_level(query, &source, schema->rejects_unseen ? &checks : NULL);
        if (name)
            fm_sql_bind_feature(feature, name);
    }
    return checks.length ? FM_SQL_DEFINE(query, "COALESCE(%sNULL)", checks.chars) : NULL;
}
