/* Writes SQL lookups whose time per row is at most logarithmic in the number of levels. */
#include <math.h>
#include <string.h>

#include "core/base/json.h"
#include "core/data/category_matcher.h"
#include "core/model/sql_columns.h"

#define MAX_CASE_LEVELS 32

void fm_sql_append_array(fm_text *out, const char *type, const double *values, size_t count)
{
    const bool is_real = strcmp(type, "real") == 0;
    fm_text_append(out, "('{");
    for (size_t i = 0; i < count; i++) {
        fm_text_append(out, i == 0 ? "" : ",");
        if (isnan(values[i]))
            fm_text_append(out, "NULL");
        else if (is_real)
            fm_text_printf(out, "%.9g", values[i]);
        else
            fm_text_append_number(out, values[i]);
        fm_sql_check_size(out);
    }
    fm_text_printf(out, "}'::%s[])", type);
}

void fm_sql_append_element_sum(fm_text *out, const fm_feature *feature, const double *weights)
{
    FM_ASSERT(feature->role == FM_SPARSE && fm_sql_is_bound(feature));
    fm_text_append(out, "(SELECT COALESCE(pg_catalog.sum(");
    fm_sql_append_array(out, "float", weights, (size_t)feature->n_levels);
    fm_text_printf(out, "[element + 1]), 0::float) FROM pg_catalog.unnest(%s) AS element)",
                   feature->column);
}

void fm_sql_add_map_entry(fm_text *entries, const char *key, size_t index)
{
    const fm_json json_key = fm_json_make_text(key);
    fm_text_append(entries, entries->length ? "," : "");
    fm_json_print(entries, &json_key);
    fm_text_printf(entries, ":%zu", index);
    fm_sql_check_size(entries);
}

void fm_sql_append_map_lookup(fm_text *out, const fm_text *entries, const char *key)
{
    char *object = fm_format(out->ctx, "{%s}", entries->chars);
    fm_text_append(out, "(");
    fm_sql_append_string(out, object);
    fm_text_printf(out, "::pg_catalog.jsonb -> %s)::int", key);
    fm_free(out->ctx, object);
}

/* Appends an argument of COALESCE, unless there are no entries. `pattern` gives the key. */
static void append_map_argument(fm_text *out, const fm_feature *feature, const fm_text *entries,
                                const char *pattern)
{
    if (entries->length == 0)
        return;
    fm_text key = fm_text_new(out->ctx);
    fm_sql_append_pattern(&key, feature, pattern);
    fm_sql_append_map_lookup(out, entries, key.chars);
    fm_text_append(out, ", ");
}

/* Levels that normalization would merge are matched exactly, and then without trailing spaces. */
static void append_map_arguments(fm_text *out, const fm_feature *feature)
{
    fm_context *ctx = out->ctx;
    const fm_sql_level_groups groups = fm_sql_group_levels(ctx, feature);
    fm_text exact = fm_text_new(ctx), normalized = fm_text_new(ctx);
    for (int32_t level = 0; level < feature->n_levels; level++) {
        const char *label = feature->levels[level];
        char *key = FM_NEW(ctx, char, strlen(label) + 1);
        fm_normalize_category(label, strlen(label), key);
        if (groups.next[level] == level)
            fm_sql_add_map_entry(&normalized, key, (size_t)level);
        else
            fm_sql_add_map_entry(&exact, label, (size_t)level);
        fm_free(ctx, key);
    }
    append_map_argument(out, feature, &normalized,
                        feature->source_type == FM_SOURCE_INTEGER
                            ? "pg_catalog.trim_scale(@::numeric)::pg_catalog.text"
                            : FM_SQL_NORMALIZED_TEXT);
    append_map_argument(out, feature, &exact, "@::pg_catalog.text");
    append_map_argument(out, feature, &exact, "pg_catalog.rtrim(@::pg_catalog.text)");
    fm_free(ctx, normalized.chars);
    fm_free(ctx, exact.chars);
    fm_free(ctx, groups.next);
}

void fm_sql_append_level_index(fm_text *out, const fm_feature *feature)
{
    fm_feature category = *feature;
    category.role = FM_CATEGORY;
    if (feature->n_levels > MAX_CASE_LEVELS &&
        (feature->source_type >= FM_SOURCE_TEXT || feature->source_type == FM_SOURCE_INTEGER)) {
        fm_text_append(out, "COALESCE(");
        append_map_arguments(out, &category);
        fm_text_append(out, "CASE WHEN NOT ");
        fm_sql_append_null_test(out, &category);
        fm_text_append(out, " THEN -1 END)");
        return;
    }
    double *indexes = FM_NEW(out->ctx, double, feature->n_levels);
    for (int32_t level = 0; level < feature->n_levels; level++)
        indexes[level] = level;
    fm_text_append(out, "NULLIF(");
    fm_sql_append_level_lookup(out, &category, indexes, FM_UNSEEN - 1, FM_UNSEEN);
    fm_text_append(out, "::int, -2)");
    fm_free(out->ctx, indexes);
}
