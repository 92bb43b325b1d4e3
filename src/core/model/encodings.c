/* Traces each column through the stages, for ml_features() and the notice of a fit. */
#include "core/model/encodings.h"

#include <string.h>

#define MAX_LISTED_NAMES 20 /* per clause of the notice */

typedef struct column_encoding {
    fm_encoding encoding;
    int64_t n_features; /* at the stage where the column is widest */
    const char *detail;
} column_encoding;

static int64_t count_elements(const fm_schema *schema, int32_t begin, int32_t end)
{
    int64_t count = 0;
    for (const fm_feature *feature = schema->features + begin; feature < schema->features + end;
         feature++)
        count += feature->role == FM_SPARSE ? feature->n_levels : 1;
    return count;
}

static fm_encoding get_input_encoding(const fm_feature *feature)
{
    switch (feature->role) {
    case FM_CATEGORY:
        return FM_ENCODE_CATEGORY;
    case FM_SPARSE:
        return feature->levels ? FM_ENCODE_TAGS : FM_ENCODE_NUMBER;
    case FM_STRING:
        return FM_ENCODE_TEXT;
    default:
        return FM_ENCODE_NUMBER;
    }
}

static const char *describe_input(fm_context *ctx, const fm_feature *feature)
{
    if (feature->is_parsed)
        return "parsed from text";
    if (feature->role == FM_ORDINAL)
        return fm_format(ctx, "the rank among %d levels", feature->n_levels);
    if (feature->role == FM_CATEGORY)
        return fm_format(ctx, "%s%d level%s", feature->is_key ? "a key with " : "",
                         feature->n_levels, feature->n_levels == 1 ? "" : "s");
    return NULL;
}

/* Of the features [begin, end), which are one scalar, array or JSON path. */
static column_encoding trace_column(fm_context *ctx, fm_stage_list list, int32_t begin, int32_t end)
{
    const fm_feature *feature = &list.schema->features[begin];
    column_encoding column = {get_input_encoding(feature), count_elements(list.schema, begin, end),
                              describe_input(ctx, feature)};
    for (const fm_stage *stage = list.stages; stage < list.stages + list.n_stages && begin < end;
         stage++) {
        const fm_encoding_description description =
            stage->transformer->describe_input
                ? stage->transformer->describe_input(ctx, stage, begin)
                : (fm_encoding_description){0};
        /* Text stays text, and a date a date, whatever later stages do with their features. */
        if (description.encoding != FM_ENCODE_AUTO && column.encoding <= FM_ENCODE_CATEGORY)
            column.encoding = description.encoding;
        if (description.detail)
            column.detail = column.detail
                                ? fm_format(ctx, "%s; %s", column.detail, description.detail)
                                : description.detail;
        begin = stage->output.first_output[begin];
        end = stage->output.first_output[end];
        column.n_features =
            FM_MAX(column.n_features, count_elements(&stage->output.schema, begin, end));
    }
    return column;
}

static void add_row(fm_context *ctx, fm_json *rows, const char *name, column_encoding column)
{
    FM_ADD_ROW(ctx, rows, fm_json_make_text(name),
               fm_json_make_text(fm_encoding_names[column.encoding]),
               fm_json_make_number((double)column.n_features), fm_json_make_text(column.detail));
}

/* Adds a row for the column, and then one for each path. */
static void add_json_rows(fm_context *ctx, fm_json *rows, fm_stage_list list, int32_t begin,
                          int32_t end)
{
    const fm_feature *features = list.schema->features;
    column_encoding *paths = FM_NEW(ctx, column_encoding, end - begin);
    column_encoding column = {
        FM_ENCODE_JSON, 0, fm_format(ctx, "%d path%s", end - begin, end - begin == 1 ? "" : "s")};
    for (int32_t f = begin; f < end; f++) {
        paths[f - begin] = trace_column(ctx, list, f, f + 1);
        column.n_features += paths[f - begin].n_features;
    }
    add_row(ctx, rows, features[begin].column, column);
    for (int32_t f = begin; f < end; f++)
        if (features[f].path_length)
            add_row(ctx, rows, features[f].name, paths[f - begin]);
}

fm_json fm_list_encodings(fm_context *ctx, fm_stage_list list)
{
    const fm_schema *schema = list.schema;
    fm_json rows = FM_ARRAY;
    for (int32_t begin = 0, end; begin < schema->n_features; begin = end) {
        end = begin + fm_schema_get_column_width(schema, begin);
        fm_check_interrupts(ctx);
        if (schema->features[begin].is_json)
            add_json_rows(ctx, &rows, list, begin, end);
        else
            add_row(ctx, &rows, schema->features[begin].column,
                    trace_column(ctx, list, begin, end));
    }
    for (int32_t i = 0; i < schema->n_omitted; i++)
        FM_ADD_ROW(ctx, &rows, fm_json_make_text(schema->omitted[i].name),
                   fm_json_make_text("left out"), fm_json_make_number(0),
                   fm_json_make_text(schema->omitted[i].reason));
    return rows;
}

/* The encoding if neither the column's type nor the option "encode" shows it, or else AUTO. */
static fm_encoding find_inferred_encoding(fm_context *ctx, fm_stage_list list, int32_t index)
{
    const fm_feature *feature = &list.schema->features[index];
    if (feature->encoding != FM_ENCODE_AUTO || (feature->role == FM_NUMBER && !feature->is_parsed))
        return FM_ENCODE_AUTO;
    if (feature->is_parsed)
        return feature->source_type == FM_SOURCE_TIMESTAMP ? FM_ENCODE_CALENDAR : FM_ENCODE_NUMBER;
    const fm_encoding encoding = trace_column(ctx, list, index, index + 1).encoding;
    const bool is_numeric = feature->source_type < FM_SOURCE_TEXT;
    return encoding == FM_ENCODE_TEXT || encoding == FM_ENCODE_TARGET ||
                   (is_numeric && (encoding == FM_ENCODE_TAGS || feature->is_key))
               ? encoding
               : FM_ENCODE_AUTO;
}

static void append_clause(fm_text *notice, const char *label, const char *const *items,
                          size_t count)
{
    if (count)
        fm_text_printf(notice, "%s%s: %s", notice->length ? "; " : "", label,
                       fm_join_names(notice->ctx, items, count, MAX_LISTED_NAMES));
}

const char *fm_format_encoding_notice(fm_context *ctx, fm_stage_list list)
{
    static const char *const labels[] = {
        [FM_ENCODE_NUMBER] = "read as numbers", [FM_ENCODE_CATEGORY] = "read as categories",
        [FM_ENCODE_CALENDAR] = "read as dates", [FM_ENCODE_TARGET] = "target-encoded",
        [FM_ENCODE_TEXT] = "read as text",      [FM_ENCODE_TAGS] = "read as tags"};
    const fm_schema *schema = list.schema;
    bool is_plain = !schema->n_omitted && !list.n_stages;
    for (int32_t f = 0; is_plain && f < schema->n_features; f++)
        is_plain = !schema->features[f].is_parsed && !schema->features[f].is_key &&
                   schema->features[f].role != FM_SPARSE;
    if (is_plain)
        return NULL;

    fm_text notice = fm_text_new(ctx);
    const char **items = FM_NEW(ctx, const char *, FM_MAX(schema->n_features, schema->n_omitted));
    for (int32_t i = 0; i < schema->n_omitted; i++)
        items[i] =
            fm_format(ctx, "\"%s\" (%s)", schema->omitted[i].name, schema->omitted[i].reason);
    append_clause(&notice, "left out", items, (size_t)schema->n_omitted);

    fm_encoding *encodings = FM_NEW(ctx, fm_encoding, schema->n_features);
    for (int32_t f = 0; f < schema->n_features; f++)
        encodings[f] = find_inferred_encoding(ctx, list, f);
    for (fm_encoding encoding = FM_ENCODE_NUMBER; encoding <= FM_ENCODE_TAGS; encoding++) {
        size_t count = 0;
        for (int32_t f = 0; f < schema->n_features; f++)
            if (encodings[f] == encoding)
                items[count++] = fm_format(ctx, "\"%s\"", schema->features[f].name);
        append_clause(&notice, labels[encoding], items, count);
    }
    return notice.length ? notice.chars : NULL;
}
