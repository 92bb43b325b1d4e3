/* Validates the members of the option "encode". */
#include "core/ingest/encode_option.h"

#include <string.h>

#define MAX_LISTED_FEATURES 30
#define ALLOWS(name) (1u << FM_ENCODE_##name)
#define ALLOWS_LEVELS (ALLOWS(CATEGORY) | ALLOWS(TARGET))

fm_encoding fm_parse_encoding(fm_context *ctx, const fm_json *member)
{
    if (!member)
        return FM_ENCODE_AUTO;
    const char *const *names = fm_encoding_names + 1;
    const size_t n_names = FM_LENGTH(fm_encoding_names) - 1;
    const bool is_text = member->type == FM_JSON_TEXT;
    for (size_t i = 0; is_text && i < n_names; i++)
        if (strcmp(member->text, names[i]) == 0)
            return (fm_encoding)(i + 1);
    fm_fail(ctx, FM_INVALID_PARAMETER,
            fm_format(ctx, "%sThe encodings are %s.",
                      is_text ? fm_suggest_name(ctx, member->text, names, n_names) : "",
                      fm_join_names(ctx, names, n_names, n_names)),
            "invalid value for option \"encode\": column \"%s\" has the encoding %s", member->key,
            fm_json_format(ctx, member));
}

static unsigned get_allowed_encodings(const fm_column *column)
{
    if (column->container)
        return column->container == FM_CONTAINER_JSON   ? ALLOWS(JSON)
               : column->container == FM_CONTAINER_LIST ? ALLOWS(TAGS)
                                                        : ALLOWS(NUMBER);
    if (column->is_array)
        return ALLOWS(NUMBER) | (column->source_type == FM_SOURCE_INTEGER ? ALLOWS(TAGS) : 0);
    if (column->is_prose)
        return ALLOWS(TEXT);
    if (column->source_type >= FM_SOURCE_TEXT)
        return ALLOWS(NUMBER) | ALLOWS_LEVELS | ALLOWS(CALENDAR) | ALLOWS(TEXT);
    return ALLOWS(NUMBER) | ALLOWS_LEVELS |
           (column->source_type == FM_SOURCE_TIMESTAMP ? ALLOWS(CALENDAR) : 0);
}

void fm_check_encoding(fm_context *ctx, const fm_column *column, fm_encoding encoding)
{
    static const char *const conversions[] = {
        [FM_ENCODE_NUMBER] = "cast it to a number",
        [FM_ENCODE_CATEGORY] = "cast it to text",
        [FM_ENCODE_CALENDAR] = "convert it to a timestamp, as with to_timestamp(),",
        [FM_ENCODE_TARGET] = "cast it to text",
        [FM_ENCODE_TEXT] = "cast it to text",
        [FM_ENCODE_TAGS] = "convert it to text[], as with string_to_array(),",
        [FM_ENCODE_JSON] = "cast it to jsonb"};
    const unsigned allowed = get_allowed_encodings(column);
    if (encoding == FM_ENCODE_AUTO || (allowed & (1u << encoding)))
        return;
    const char *names[FM_LENGTH(fm_encoding_names)];
    size_t n_names = 0;
    for (size_t i = 0; i < FM_LENGTH(names); i++)
        if (allowed & (1u << i))
            names[n_names++] = fm_encoding_names[i];
    fm_fail(ctx, FM_DATATYPE_MISMATCH,
            fm_format(ctx, "Its type allows %s. Otherwise %s in a view.",
                      fm_join_names(ctx, names, n_names, n_names), conversions[encoding]),
            "column \"%s\" cannot have the encoding \"%s\"", column->name,
            fm_encoding_names[encoding]);
}

bool fm_is_path_of_column(const char *name, const fm_column *column)
{
    if (column->container != FM_CONTAINER_JSON)
        return false;
    const size_t length = strlen(column->name);
    return strncmp(name, column->name, length) == 0 && name[length] == '.';
}

/* False for a column, and for a path of a column that is not read. */
static bool is_input_path(const fm_layout *layout, const char *name)
{
    for (int32_t index = 0; index < layout->table.n_columns; index++)
        if (strcmp(layout->table.columns[index].name, name) == 0)
            return false;
    for (int32_t input = 0; input < layout->n_inputs; input++)
        if (fm_is_path_of_column(name, fm_get_input_column(layout, input)))
            return true;
    return false;
}

static const fm_feature *find_path(fm_context *ctx, const fm_layout *layout,
                                   const fm_schema *schema, const char *name)
{
    for (int32_t f = 0; f < schema->n_features; f++)
        if (strcmp(schema->features[f].name, name) == 0)
            return &schema->features[f];
    const char **names = FM_NEW(ctx, const char *, schema->n_features);
    for (int32_t f = 0; f < schema->n_features; f++)
        names[f] = schema->features[f].name;
    /* Other groups may have the path, so on_error can suppress the error. */
    fm_fail(ctx, layout->suppresses_errors ? FM_DATA_EXCEPTION : FM_UNDEFINED_COLUMN,
            fm_format(ctx, "%sThe features are %s.",
                      fm_suggest_name(ctx, name, names, schema->n_features),
                      fm_join_names(ctx, names, schema->n_features, MAX_LISTED_FEATURES)),
            "JSON path \"%s\", named by option \"encode\", has no value in any row", name);
}

void fm_check_path_encodings(fm_context *ctx, const fm_layout *layout, const fm_schema *schema)
{
    const fm_json *option = fm_option_get_value(&layout->config->options, "encode");
    for (uint32_t i = 0; option && i < option->count; i++) {
        const fm_json *member = &option->items[i];
        fm_check_interrupts(ctx);
        if (!is_input_path(layout, member->key))
            continue;
        const fm_feature *feature = find_path(ctx, layout, schema, member->key);
        const fm_column column = {.name = feature->name,
                                  .source_type = feature->source_type,
                                  .container = feature->role == FM_SPARSE ? FM_CONTAINER_LIST
                                                                          : FM_NO_CONTAINER};
        fm_check_encoding(ctx, &column, fm_parse_encoding(ctx, member));
    }
}
