/* Construction, lookup, copying and printing of fm_json values. */
#include "core/base/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Capacity is not stored: it is the smallest power of two that is at least `count` and 4. */
static size_t get_capacity(size_t count)
{
    size_t capacity = 4;
    while (capacity < count)
        capacity *= 2;
    return capacity;
}

static fm_json make_container(fm_context *ctx, fm_json_type type, size_t count)
{
    FM_ASSERT(type == FM_JSON_ARRAY || type == FM_JSON_OBJECT);
    return (fm_json){.type = type,
                     .count = (uint32_t)count,
                     .items = count ? FM_NEW(ctx, fm_json, get_capacity(count)) : NULL};
}

fm_json fm_json_parse_number(fm_context *ctx, const char *token)
{
    fm_json value = fm_json_make_number(strtod(token, NULL));
    value.has_decimal_point = strchr(token, '.') != NULL;
    if (fabs(value.number) >= 0x1p53 && !strpbrk(token, ".eE"))
        value.integer_text = fm_strdup(ctx, token);
    return value;
}

fm_json fm_json_make_text_array(fm_context *ctx, const char *const *values, size_t count)
{
    fm_json array = make_container(ctx, FM_JSON_ARRAY, count);
    for (size_t i = 0; i < count; i++)
        array.items[i] = fm_json_make_text(values[i]);
    return array;
}

static void append_item(fm_context *ctx, fm_json *container, const char *key, fm_json value)
{
    FM_ASSERT(container->type == FM_JSON_ARRAY || container->type == FM_JSON_OBJECT);
    FM_ASSERT(container->count == 0 || container->items);
    size_t count = container->count;
    if (count == 0 || (count >= 4 && (count & (count - 1)) == 0))
        container->items =
            fm_realloc(ctx, container->items, get_capacity(count + 1), sizeof(fm_json));
    value.key = key;
    container->items[container->count++] = value;
}

void fm_json_push(fm_context *ctx, fm_json *array, fm_json value)
{
    FM_ASSERT(array->type != FM_JSON_OBJECT);
    append_item(ctx, array, NULL, value);
}

void fm_json_push_row(fm_context *ctx, fm_json *rows, const fm_json *cells, size_t count)
{
    fm_json row = make_container(ctx, FM_JSON_ARRAY, count);
    for (size_t i = 0; i < count; i++)
        row.items[i] = cells[i];
    fm_json_push(ctx, rows, row);
}

void fm_json_add(fm_context *ctx, fm_json *object, const char *key, fm_json value)
{
    append_item(ctx, object, key, value);
}

void fm_json_set(fm_context *ctx, fm_json *object, const char *key, fm_json value)
{
    FM_ASSERT(key);
    const fm_json *existing = fm_json_get(object, key);
    value.key = key;
    if (existing)
        object->items[existing - object->items] = value;
    else
        append_item(ctx, object, key, value);
}

/* The recursion here and in printing is bounded by FM_JSON_MAX_DEPTH. */
fm_json fm_json_copy(fm_context *ctx, const fm_json *value)
{
    fm_json copy = *value;
    if (value->type == FM_JSON_TEXT) {
        copy.text = fm_strdup(ctx, value->text);
    } else if (value->type >= FM_JSON_ARRAY) {
        copy = make_container(ctx, value->type, value->count);
        for (uint32_t i = 0; i < value->count; i++)
            copy.items[i] = fm_json_copy(ctx, &value->items[i]);
    }
    copy.integer_text = value->integer_text ? fm_strdup(ctx, value->integer_text) : NULL;
    copy.key = value->key ? fm_strdup(ctx, value->key) : NULL;
    return copy;
}

const fm_json *fm_json_get(const fm_json *object, const char *key)
{
    if (!object || object->type != FM_JSON_OBJECT)
        return NULL;
    for (uint32_t i = 0; i < object->count; i++)
        if (object->items[i].key[0] == key[0] && strcmp(object->items[i].key, key) == 0)
            return &object->items[i];
    return NULL;
}

const char *fm_json_format_label(fm_context *ctx, const fm_json *value)
{
    switch (value->type) {
    case FM_JSON_BOOL:
        return value->boolean ? "true" : "false";
    case FM_JSON_NUMBER:
        return value->integer_text ? value->integer_text : fm_format_number(ctx, value->number);
    case FM_JSON_TEXT:
        return value->text;
    default:
        return NULL;
    }
}

static void print_string(fm_text *text, const char *string)
{
    fm_text_append(text, "\"");
    for (; *string; string++) {
        if (*string == '"' || *string == '\\')
            fm_text_printf(text, "\\%c", *string);
        else if ((unsigned char)*string < ' ')
            fm_text_printf(text, "\\u%04x", *string);
        else
            fm_text_append_bytes(text, string, 1);
    }
    fm_text_append(text, "\"");
}

static void print_container(fm_text *text, const fm_json *value)
{
    bool is_object = value->type == FM_JSON_OBJECT;
    fm_text_append(text, is_object ? "{" : "[");
    for (uint32_t i = 0; i < value->count; i++) {
        fm_check_interrupts(text->ctx);
        if (i)
            fm_text_append(text, ", ");
        if (is_object) {
            print_string(text, value->items[i].key);
            fm_text_append(text, ": ");
        }
        fm_json_print(text, &value->items[i]);
    }
    fm_text_append(text, is_object ? "}" : "]");
}

static void print_number(fm_text *text, const fm_json *value)
{
    size_t start = text->length;
    if (value->integer_text)
        fm_text_append(text, value->integer_text);
    else
        fm_text_append_number(text, value->number);
    if (value->has_decimal_point && !strpbrk(text->chars + start, ".e"))
        fm_text_append(text, ".0");
}

void fm_json_print(fm_text *text, const fm_json *value)
{
    if (value->type >= FM_JSON_ARRAY)
        print_container(text, value);
    else if (value->type == FM_JSON_TEXT)
        print_string(text, value->text);
    else if (value->type == FM_JSON_BOOL)
        fm_text_append(text, value->boolean ? "true" : "false");
    else if (value->type == FM_JSON_NUMBER && isfinite(value->number))
        print_number(text, value);
    else
        fm_text_append(text, "null");
}

const char *fm_json_format(fm_context *ctx, const fm_json *value)
{
    fm_text text = fm_text_new(ctx);
    fm_json_print(&text, value);
    return text.chars;
}
