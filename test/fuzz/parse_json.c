/* A JSON parser for the fuzzers. It uses Jansson instead of the server's parser. */
#include "fuzz.h"

#include <jansson.h>

/* Jansson allocates on the context, so that leaving by longjmp leaks nothing. */
static fm_context *parser_ctx;

static void *allocate_on_context(size_t bytes)
{
    return fm_alloc(parser_ctx, bytes, 1);
}

static void ignore_free(void *memory)
{
}

static fm_json convert_json(fm_context *ctx, json_t *value)
{
    const char *key;
    size_t index;
    json_t *item;
    fm_json result = FM_NULL;
    if (json_is_object(value)) {
        result = FM_OBJECT;
        json_object_foreach(value, key, item)
            fm_json_set(ctx, &result, key, convert_json(ctx, item));
    } else if (json_is_array(value)) {
        result = FM_ARRAY;
        json_array_foreach(value, index, item) fm_json_push(ctx, &result, convert_json(ctx, item));
    } else if (json_is_string(value))
        result = fm_json_make_text(json_string_value(value));
    else if (json_is_number(value))
        result = fm_json_parse_number(ctx, fm_format_number(ctx, json_number_value(value)));
    else if (json_is_boolean(value))
        result = fm_json_make_bool(json_is_true(value));
    return result;
}

fm_json fuzz_parse_json(fm_context *ctx, const char *text)
{
    parser_ctx = ctx;
    json_set_alloc_funcs(allocate_on_context, ignore_free);
    json_t *value = json_loads(text, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    if (!value)
        fm_fail(ctx, FM_INVALID_PARAMETER, "", "invalid JSON");
    return convert_json(ctx, value);
}
