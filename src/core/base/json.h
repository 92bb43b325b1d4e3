/*
 * An in-memory JSON tree. The embedding program parses JSON text into it, and the core uses it for
 * descriptions and result rows.
 *
 * Container items live in the context that was passed when they were added. Strings and keys are
 * referenced, not copied, and must outlive the value.
 */
#ifndef FM_BASE_JSON_H
#define FM_BASE_JSON_H

#include "core/base/text.h"

#define FM_JSON_MAX_DEPTH 64 /* parsers reject deeper nesting */

typedef enum fm_json_type {
    FM_JSON_NULL,
    FM_JSON_BOOL,
    FM_JSON_NUMBER, /* NaN represents null */
    FM_JSON_TEXT,
    FM_JSON_ARRAY,
    FM_JSON_OBJECT
} fm_json_type;

typedef struct fm_json fm_json;
struct fm_json {
    fm_json_type type : 8;
    bool has_decimal_point; /* the number was written as 1.0 rather than 1, and is printed that way
                             */
    uint32_t count;         /* number of items in an array or object */
    const char *key;        /* NULL unless this is a member of an object */
    union {
        bool boolean;
        double number;
        const char *text;
        fm_json *items;
    };
    const char *integer_text; /* exact text of an integer of magnitude >= 2^53, or NULL */
};

#define FM_NULL ((fm_json){.type = FM_JSON_NULL})
#define FM_ARRAY ((fm_json){.type = FM_JSON_ARRAY})
#define FM_OBJECT ((fm_json){.type = FM_JSON_OBJECT})

static inline fm_json fm_json_make_bool(bool value)
{
    return (fm_json){.type = FM_JSON_BOOL, .boolean = value};
}

static inline fm_json fm_json_make_number(double value)
{
    return (fm_json){.type = FM_JSON_NUMBER, .number = value};
}

static inline fm_json fm_json_make_text(const char *value)
{
    return value ? (fm_json){.type = FM_JSON_TEXT, .text = value} : FM_NULL;
}

/* Parses a valid JSON number token. An integer of magnitude >= 2^53 also keeps its exact text. */
fm_json fm_json_parse_number(fm_context *ctx, const char *token);
fm_json fm_json_make_text_array(fm_context *ctx, const char *const *values, size_t count);

/* These modify a container in place. Apply them to an fm_json_copy() of a shared container. */
void fm_json_push(fm_context *ctx, fm_json *array, fm_json value);
void fm_json_set(fm_context *ctx, fm_json *object, const char *key, fm_json value);
/* fm_json_set() without the lookup, for a key that is not yet present. */
void fm_json_add(fm_context *ctx, fm_json *object, const char *key, fm_json value);
/* Returns a deep copy, including strings and keys. */
fm_json fm_json_copy(fm_context *ctx, const fm_json *value);

/* Returns NULL if `object` is NULL, is not an object or has no member `key`. */
const fm_json *fm_json_get(const fm_json *object, const char *key);
/* Formats a scalar as a class or category label (`true`, `Yes`, `3`). NULL for other types. */
const char *fm_json_format_label(fm_context *ctx, const fm_json *value);

/* The embedding program's parser. It raises an error if `text` is not valid JSON. */
typedef fm_json fm_json_parser(fm_context *ctx, const char *text);

/* Both print NaN and infinity as null. */
void fm_json_print(fm_text *text, const fm_json *value);
const char *fm_json_format(fm_context *ctx, const fm_json *value);

/* A result set is an array of rows, each an array of cells. This appends one row. */
#define FM_ADD_ROW(ctx, rows, ...)                                                                 \
    fm_json_push_row(ctx, rows, (const fm_json[]){__VA_ARGS__},                                    \
                     sizeof((const fm_json[]){__VA_ARGS__}) / sizeof(fm_json))
void fm_json_push_row(fm_context *ctx, fm_json *rows, const fm_json *cells, size_t count);

#endif
