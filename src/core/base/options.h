/*
 * Declarative option tables, which drive validation, ml_options() and the reference documentation.
 *
 * The tables are static. An fm_options lives in the context passed to fm_options_parse(), and
 * references the strings of the JSON object that it was parsed from.
 */
#ifndef FM_BASE_OPTIONS_H
#define FM_BASE_OPTIONS_H

#include "core/base/json.h"

/* Bits of fm_option.types. If both INTEGER and NUMBER are set, 1 and 1.0 are distinct values. */
enum {
    FM_OPTION_BOOL = 1 << 0,
    FM_OPTION_INTEGER = 1 << 1,
    FM_OPTION_NUMBER = 1 << 2,
    FM_OPTION_CHOICE = 1 << 3,
    FM_OPTION_COLUMN = 1 << 4,  /* a column name */
    FM_OPTION_COLUMNS = 1 << 5, /* an array of column names, or a single name */
    FM_OPTION_LABEL = 1 << 6,   /* a string, number or boolean */
    FM_OPTION_LABELS = 1 << 7,  /* an array of labels */
    FM_OPTION_OBJECT = 1 << 8,  /* the consumer validates the members */
    FM_OPTION_TEXT = 1 << 9,
};

typedef struct fm_option {
    const char *name; /* NULL ends a table */
    unsigned types;
    fm_json default_value; /* an FM_DEFAULT_*; omitted if there is none or it depends on the data */
    double min, max;       /* for numbers; max may be INFINITY */
    bool min_exclusive;    /* `min` itself is not allowed */
    bool max_exclusive;    /* `max` itself is not allowed */
    const char *choices;   /* separated by single spaces */
    const char *help;      /* one sentence */
} fm_option;

// clang-format off
#define FM_DEFAULT_BOOL(value) {.type = FM_JSON_BOOL, .boolean = (value)}
#define FM_DEFAULT_NUMBER(value) {.type = FM_JSON_NUMBER, .number = (value)}
#define FM_DEFAULT_TEXT(value) {.type = FM_JSON_TEXT, .text = (value)}
// clang-format on

typedef struct fm_options {
    fm_json specified; /* the user's options, without JSON nulls */
    fm_json values;    /* the defaults, overridden by the user's options */
} fm_options;

/*
 * Validates `specified` (NULL for no options) against a NULL-terminated list of tables.
 * `owner_name` is the learner or function that error messages name.
 */
fm_options fm_options_parse(fm_context *ctx, const char *owner_name, const fm_option *const *tables,
                            const fm_json *specified);
/*
 * Returns `base` (which may be NULL) with the members of `changes` applied. A JSON null in
 * `changes` removes the key. The values are not copied.
 */
const fm_json *fm_options_merge(fm_context *ctx, const fm_json *base, const fm_json *changes);
/* Appends one row per option: (owner_name, name, type, default, allowed values, help). */
void fm_options_list(fm_context *ctx, const char *owner_name, const fm_option *const *tables,
                     fm_json *rows);

bool fm_option_is_specified(const fm_options *options, const char *name);
/* Returns the specified value, else the option's default, else NULL. */
const fm_json *fm_option_get_value(const fm_options *options, const char *name);
/* Returns `default_value` if the option has no value, or one that is not a number. */
double fm_option_get_number(const fm_options *options, const char *name, double default_value);
bool fm_option_get_bool(const fm_options *options, const char *name);
/* Returns NULL unless the value is a string. */
const char *fm_option_get_text(const fm_options *options, const char *name);
bool fm_option_equals(const fm_options *options, const char *name, const char *choice);
/*
 * Raises 'option "<name>" does not apply <condition_text>' if the option was specified. An example
 * of `condition_text` is "to a linear kernel".
 */
void fm_option_forbid(fm_context *ctx, const fm_options *options, const char *name,
                      const char *condition_text);

#endif
