/* Lookups in a schema, and formatting of its values. */
#include "core/data/schema.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

const char *const fm_encoding_names[] = {"auto",   "number", "category", "calendar",
                                         "target", "text",   "tags",     "json"};

int32_t fm_schema_find_feature(fm_context *ctx, const fm_schema *schema, const char *name,
                               const char *referrer)
{
    for (int32_t f = 0; f < schema->n_features; f++)
        if (strcmp(schema->features[f].name, name) == 0)
            return f;
    const char **names = FM_NEW(ctx, const char *, schema->n_features);
    for (int32_t f = 0; f < schema->n_features; f++)
        names[f] = schema->features[f].name;
    const char *hint = fm_format(ctx, "%sThe features are %s.",
                                 fm_suggest_name(ctx, name, names, schema->n_features),
                                 fm_join_names(ctx, names, schema->n_features, 30));
    fm_fail(ctx, FM_UNDEFINED_COLUMN, hint, "%s names \"%s\", which is not a feature", referrer,
            name);
}

const char *fm_canonicalize_label(fm_source_type source_type, const char *label, char *buffer)
{
    if (source_type >= FM_SOURCE_TIMESTAMP)
        return label;
    if (source_type == FM_SOURCE_BOOLEAN) {
        static const char *const boolean_literals[] = {"false", "true", "f", "t",
                                                       "no",    "yes",  "0", "1"};
        for (size_t i = 0; i < FM_LENGTH(boolean_literals); i++)
            if (strcasecmp(label, boolean_literals[i]) == 0)
                return boolean_literals[i % 2];
        return label;
    }
    char *end;
    double value = strtod(label, &end);
    /* A double does not represent all integers from 2^53 on. */
    if (end == label || *end || !(fabs(value) < 0x1p53))
        return label;
    fm_print_number(buffer, value);
    return buffer;
}

static int32_t find_class(fm_context *ctx, const fm_schema *schema, const char *label,
                          fm_error_code code)
{
    char buffer[FM_NUMBER_BUFFER_SIZE];
    const char *canonical = fm_canonicalize_label(schema->target_source_type, label, buffer);
    for (int32_t k = 0; k < schema->n_classes; k++)
        if (strcmp(schema->classes[k], canonical) == 0)
            return k;
    fm_fail(ctx, code,
            fm_format(ctx, "%sThe classes are %s.",
                      fm_suggest_name(ctx, label, schema->classes, schema->n_classes),
                      fm_join_names(ctx, schema->classes, schema->n_classes, 30)),
            "\"%s\" is not a class of \"%s\"", label, schema->target);
}

int32_t fm_schema_find_class(fm_context *ctx, const fm_schema *schema, const char *label)
{
    return find_class(ctx, schema, label, FM_INVALID_PARAMETER);
}

int32_t fm_schema_find_training_class(fm_context *ctx, const fm_schema *schema, const char *label)
{
    return find_class(ctx, schema, label, FM_DATA_EXCEPTION);
}

static bool continues_column(const fm_feature *feature)
{
    return feature->element > 1 || (feature->is_json && feature[-1].is_json &&
                                    strcmp(feature->column, feature[-1].column) == 0);
}

int32_t fm_schema_get_column_width(const fm_schema *schema, int32_t first)
{
    FM_ASSERT(first >= 0 && first < schema->n_features);
    int32_t end = first + 1;
    while (end < schema->n_features && continues_column(&schema->features[end]))
        end++;
    return end - first;
}

int32_t *fm_find_column_starts(fm_context *ctx, const fm_schema *schema, int32_t *n_columns)
{
    int32_t *starts = FM_NEW(ctx, int32_t, (size_t)schema->n_features + 1);

    *n_columns = 0;
    for (int32_t f = 0; f < schema->n_features; f += fm_schema_get_column_width(schema, f))
        starts[(*n_columns)++] = f;
    starts[*n_columns] = schema->n_features;
    return starts;
}

int fm_print_value(char *buffer, fm_source_type source_type, double value)
{
    if (source_type == FM_SOURCE_BOOLEAN && (value == 0 || value == 1))
        return sprintf(buffer, "%s", value == 1 ? "true" : "false");
    bool is_timestamp =
        source_type == FM_SOURCE_TIMESTAMP && value >= -62135596800 && value < 253402300799;
    if (!is_timestamp && !(source_type == FM_SOURCE_TIME && value >= 0 && value < 86399.9999995))
        return fm_print_number(buffer, value);

    long micros = lround((value - floor(value)) * 1e6);
    time_t seconds = (time_t)floor(value) + micros / 1000000;
    micros %= 1000000;
    struct tm parts;
    gmtime_r(&seconds, &parts);
    int length = 0;
    if (is_timestamp)
        length = sprintf(buffer, "%04d-%02d-%02d", parts.tm_year + 1900, parts.tm_mon + 1,
                         parts.tm_mday);
    if (!is_timestamp || seconds % 86400 || micros)
        length += (int)strftime(buffer + length, 12, is_timestamp ? " %T" : "%T", &parts);
    if (micros)
        length += sprintf(buffer + length, ".%06ld", micros);
    return length;
}

/* As PostgreSQL writes an interval of no months: `3 days 04:05:06`. */
static const char *format_interval(fm_context *ctx, double seconds)
{
    const char *sign = seconds < 0 ? "-" : "";
    double micros = round(fabs(seconds) * 1e6), remaining_micros = fmod(micros, 86400e6);
    double days = round((micros - remaining_micros) / 86400e6);
    char time_of_day[FM_NUMBER_BUFFER_SIZE];
    fm_print_value(time_of_day, FM_SOURCE_TIME, remaining_micros / 1e6);
    const char *time = fm_format(ctx, "%s%s", sign, time_of_day);
    if (days == 0)
        return time;
    return fm_format(ctx, "%s%.0f day%s%s%s", sign, days, days == 1 && !*sign ? "" : "s",
                     remaining_micros != 0 ? " " : "", remaining_micros != 0 ? time : "");
}

/* Named elements are listed as `{a,b}`, and others in pgvector's notation `{1:0.5,7:2}/10`. */
static const char *format_sparse_vector(fm_context *ctx, const fm_feature *feature, double cell)
{
    const fm_sparse_vector vector = fm_get_sparse_vector(cell);
    fm_text text = fm_text_new(ctx);
    fm_text_append(&text, "{");
    for (size_t i = 0; i < vector.count; i++) {
        const fm_sparse_entry entry = vector.entries[i];
        fm_text_append(&text, i ? "," : "");
        if (feature->levels)
            fm_text_append(&text, feature->levels[entry.index]);
        else
            fm_text_printf(&text, "%d:%.7g", entry.index + 1, (double)entry.value);
    }
    fm_text_append(&text, "}");
    if (!feature->levels)
        fm_text_printf(&text, "/%d", feature->n_levels);
    return text.chars;
}

const char *fm_format_feature_value(fm_context *ctx, const fm_feature *feature, double value)
{
    if (isnan(value))
        return NULL;
    if (feature->role == FM_STRING)
        return fm_get_cell_bytes(value).data;
    if (feature->role == FM_SPARSE)
        return format_sparse_vector(ctx, feature, value);
    if (feature->role != FM_NUMBER)
        return value >= 0 && value < feature->n_levels ? feature->levels[(int32_t)value] : NULL;
    if (feature->source_type == FM_SOURCE_INTERVAL && fabs(value) < 1e16)
        return format_interval(ctx, value);
    char *buffer = FM_NEW(ctx, char, FM_NUMBER_BUFFER_SIZE);
    fm_print_value(buffer, feature->source_type, value);
    return buffer;
}

const char *fm_format_feature_name(fm_context *ctx, const fm_feature *feature)
{
    if (feature->element)
        return fm_format(ctx, "%s[%d]", feature->column, feature->element);
    if (!feature->path_length)
        return feature->column;
    fm_text name = fm_text_new(ctx);
    fm_text_append(&name, feature->column);
    for (int32_t depth = 0; depth < feature->path_length; depth++) {
        /* Quotes keep the key "a.b" distinct from the key "b" inside "a". */
        const char *key = feature->path[depth];
        fm_text_append(&name, ".");
        fm_text_append(&name,
                       strpbrk(key, ".\"")
                           ? fm_json_format(ctx, &(fm_json){.type = FM_JSON_TEXT, .text = key})
                           : key);
    }
    const char *copy = fm_strdup(ctx, name.chars);
    fm_free(ctx, name.chars);
    return copy;
}

fm_schema fm_make_numeric_schema(fm_context *ctx, int32_t n_features, const char *prefix)
{
    fm_schema schema = {
        .n_features = n_features, .features = FM_NEW(ctx, fm_feature, n_features), .target = "y"};
    for (int32_t f = 0; f < n_features; f++) {
        const char *name = fm_format(ctx, "%s%d", prefix, f + 1);
        schema.features[f] = (fm_feature){.name = name, .column = name};
    }
    return schema;
}

fm_reference_list fm_list_references(fm_context *ctx, const fm_schema *schema)
{
    int32_t count = 0;
    for (int32_t f = 0; f < schema->n_features; f++)
        count += fm_is_reference_role(schema->features[f].role);
    int32_t *features = count ? FM_NEW(ctx, int32_t, count) : NULL;
    for (int32_t f = 0, i = 0; i < count; f++)
        if (fm_is_reference_role(schema->features[f].role))
            features[i++] = f;
    return (fm_reference_list){count, features};
}
