/* Validation, lookup and listing of options. */
#include "core/base/options.h"

#include <math.h>
#include <string.h>

#define MAX_CHOICES 16

static size_t split_choices(fm_context *ctx, const fm_option *option, const char **choices)
{
    size_t count = 0;
    char *save_pointer = NULL;
    char *words = fm_strdup(ctx, option->choices ? option->choices : "");
    for (char *word = strtok_r(words, " ", &save_pointer); word && count < MAX_CHOICES;
         word = strtok_r(NULL, " ", &save_pointer))
        choices[count++] = word;
    FM_ASSERT(count < MAX_CHOICES); /* otherwise choices may have been dropped */
    return count;
}

static bool is_choice(const fm_option *option, const char *text)
{
    size_t length = strlen(text);
    for (const char *word = option->choices; word && *word; word += *word == ' ') {
        size_t word_length = strcspn(word, " ");
        if (word_length == length && memcmp(word, text, length) == 0)
            return true;
        word += word_length;
    }
    return false;
}

static void describe_range(fm_text *text, const fm_option *option)
{
    if (isfinite(option->min)) {
        fm_text_append(text, option->min_exclusive ? " above " : " of at least ");
        fm_text_append_number(text, option->min);
    }
    if (isfinite(option->max)) {
        fm_text_append(text, isfinite(option->min) ? " and" : option->max_exclusive ? "" : " of");
        fm_text_append(text, option->max_exclusive ? " below " : " at most ");
        fm_text_append_number(text, option->max);
    }
}

/* Indexed by the bit number of the FM_OPTION_* flag. */
static const struct {
    const char *name;
    const char *allowed;
} type_names[] = {
    {"boolean", "true or false"}, {"integer", "an integer"},
    {"number", "a number"},       {"choice", ""},
    {"column", "a column name"},  {"columns", "a list of column names"},
    {"label", "a label"},         {"labels", "a list of labels"},
    {"object", "an object"},      {"text", "a string"},
};

static const char *describe_allowed_values(fm_context *ctx, const fm_option *option)
{
    FM_ASSERT(option->types != 0 && option->types >> FM_LENGTH(type_names) == 0);
    FM_ASSERT(!(option->types & FM_OPTION_CHOICE) || option->choices);
    fm_text text = fm_text_new(ctx);
    for (size_t bit = 0; bit < FM_LENGTH(type_names); bit++) {
        unsigned type = option->types & (1u << bit);
        if (!type || (type == FM_OPTION_INTEGER && (option->types & FM_OPTION_NUMBER)))
            continue;
        fm_text_printf(&text, "%s%s", text.length ? ", or " : "", type_names[bit].allowed);
        if (type & (FM_OPTION_INTEGER | FM_OPTION_NUMBER))
            describe_range(&text, option);
        if (type == FM_OPTION_CHOICE) {
            const char *choices[MAX_CHOICES];
            size_t count = split_choices(ctx, option, choices);
            fm_text_append(&text, count > 1 ? "one of " : "");
            for (size_t i = 0; i < count; i++)
                fm_text_printf(&text, "%s\"%s\"", i ? ", " : "", choices[i]);
        }
    }
    return text.chars;
}

static bool is_in_range(const fm_option *option, double value)
{
    return isfinite(value) &&
           (option->min_exclusive ? value > option->min : value >= option->min) &&
           (option->max_exclusive ? value < option->max : value <= option->max);
}

/* Whether the type of every item is between `min_type` and FM_JSON_TEXT. */
static bool has_scalar_items(const fm_json *array, fm_json_type min_type)
{
    FM_ASSERT(array->type == FM_JSON_ARRAY);
    for (uint32_t i = 0; i < array->count; i++)
        if (array->items[i].type < min_type || array->items[i].type > FM_JSON_TEXT)
            return false;
    return true;
}

static bool is_valid_value(const fm_option *option, const fm_json *value)
{
    unsigned types = option->types;
    switch (value->type) {
    case FM_JSON_BOOL:
        return types & (FM_OPTION_BOOL | FM_OPTION_LABEL);
    case FM_JSON_NUMBER:
        if (types & FM_OPTION_LABEL)
            return true;
        /* A double represents every integer only up to 2^53. */
        return is_in_range(option, value->number) &&
               ((types & FM_OPTION_NUMBER) ||
                ((types & FM_OPTION_INTEGER) && value->number == floor(value->number) &&
                 fabs(value->number) <= 0x1p53));
    case FM_JSON_TEXT:
        return (types &
                (FM_OPTION_COLUMN | FM_OPTION_COLUMNS | FM_OPTION_LABEL | FM_OPTION_TEXT)) ||
               is_choice(option, value->text);
    case FM_JSON_ARRAY:
        return ((types & FM_OPTION_COLUMNS) && has_scalar_items(value, FM_JSON_TEXT)) ||
               ((types & FM_OPTION_LABELS) && has_scalar_items(value, FM_JSON_BOOL));
    default:
        return types & FM_OPTION_OBJECT;
    }
}

static _Noreturn void raise_invalid_value(fm_context *ctx, const fm_option *option,
                                          const fm_json *value)
{
    const char *choices[MAX_CHOICES];
    const char *suggestion =
        value->type == FM_JSON_TEXT
            ? fm_suggest_name(ctx, value->text, choices, split_choices(ctx, option, choices))
            : "";
    const char *hint =
        fm_format(ctx, "%sIt must be %s.", suggestion, describe_allowed_values(ctx, option));
    fm_fail(ctx, FM_INVALID_PARAMETER, hint, "invalid value for option \"%s\": %s", option->name,
            fm_json_format(ctx, value));
}

static const fm_option *find_option(fm_context *ctx, const char *owner_name,
                                    const fm_option *const *tables, const char *name)
{
    size_t count = 0;
    for (const fm_option *const *table = tables; *table; table++)
        for (const fm_option *option = *table; option->name; option++, count++)
            if (strcmp(option->name, name) == 0)
                return option;

    const char **names = FM_NEW(ctx, const char *, count);
    count = 0;
    for (const fm_option *const *table = tables; *table; table++)
        for (const fm_option *option = *table; option->name; option++)
            names[count++] = option->name;
    const char *hint =
        fm_format(ctx, "%sThe options of %s are %s.", fm_suggest_name(ctx, name, names, count),
                  owner_name, fm_join_names(ctx, names, count, count));
    fm_fail(ctx, FM_INVALID_PARAMETER, hint, "%s has no option \"%s\"", owner_name, name);
}

fm_options fm_options_parse(fm_context *ctx, const char *owner_name, const fm_option *const *tables,
                            const fm_json *specified)
{
    fm_options options = {.specified = FM_OBJECT, .values = FM_OBJECT};
    if (specified && specified->type != FM_JSON_OBJECT)
        fm_fail(ctx, FM_INVALID_PARAMETER, "An example is '{\"seed\": 1}'.",
                "options must be a JSON object");
    for (const fm_option *const *table = tables; *table; table++)
        for (const fm_option *option = *table; option->name; option++)
            if (option->default_value.type != FM_JSON_NULL)
                fm_json_set(ctx, &options.values, option->name, option->default_value);

    for (uint32_t i = 0; specified && i < specified->count; i++) {
        fm_json value = specified->items[i];
        const fm_option *option = find_option(ctx, owner_name, tables, value.key);
        if (value.type == FM_JSON_NULL) {
            if (!is_choice(option, "null"))
                continue;
            value = fm_json_make_text("null");
        }
        if (!is_valid_value(option, &value))
            raise_invalid_value(ctx, option, &value);
        value.has_decimal_point &=
            (option->types & FM_OPTION_INTEGER) && (option->types & FM_OPTION_NUMBER);
        if (value.type == FM_JSON_TEXT && (option->types & FM_OPTION_COLUMNS))
            value = fm_json_make_text_array(ctx, &value.text, 1);
        fm_json_set(ctx, &options.specified, option->name, value);
        fm_json_set(ctx, &options.values, option->name, value);
    }
    return options;
}

const fm_json *fm_options_merge(fm_context *ctx, const fm_json *base, const fm_json *changes)
{
    fm_json *merged = FM_NEW(ctx, fm_json, 1);

    if (base && base->type != FM_JSON_NULL && base->type != FM_JSON_OBJECT)
        return base; /* fm_options_parse() will reject it */
    *merged = FM_OBJECT;
    for (uint32_t i = 0; base && i < base->count; i++) {
        fm_check_interrupts(ctx);
        if (!fm_json_get(changes, base->items[i].key))
            fm_json_add(ctx, merged, base->items[i].key, base->items[i]);
    }
    for (uint32_t i = 0; i < changes->count; i++)
        if (changes->items[i].type != FM_JSON_NULL)
            fm_json_add(ctx, merged, changes->items[i].key, changes->items[i]);
    return merged;
}

void fm_options_list(fm_context *ctx, const char *owner_name, const fm_option *const *tables,
                     fm_json *rows)
{
    for (; *tables; tables++) {
        for (const fm_option *option = *tables; option->name; option++) {
            fm_text type = fm_text_new(ctx);
            for (size_t bit = 0; bit < FM_LENGTH(type_names); bit++)
                if (option->types & (1u << bit))
                    fm_text_printf(&type, "%s%s", type.length ? " or " : "", type_names[bit].name);
            FM_ADD_ROW(ctx, rows, fm_json_make_text(owner_name), fm_json_make_text(option->name),
                       fm_json_make_text(type.chars),
                       fm_json_make_text(fm_json_format_label(ctx, &option->default_value)),
                       fm_json_make_text(describe_allowed_values(ctx, option)),
                       fm_json_make_text(option->help));
        }
    }
}

bool fm_option_is_specified(const fm_options *options, const char *name)
{
    return fm_json_get(&options->specified, name) != NULL;
}

const fm_json *fm_option_get_value(const fm_options *options, const char *name)
{
    return fm_json_get(&options->values, name);
}

double fm_option_get_number(const fm_options *options, const char *name, double default_value)
{
    const fm_json *value = fm_option_get_value(options, name);
    return value && value->type == FM_JSON_NUMBER ? value->number : default_value;
}

bool fm_option_get_bool(const fm_options *options, const char *name)
{
    const fm_json *value = fm_option_get_value(options, name);
    return value && value->type == FM_JSON_BOOL && value->boolean;
}

const char *fm_option_get_text(const fm_options *options, const char *name)
{
    const fm_json *value = fm_option_get_value(options, name);
    return value && value->type == FM_JSON_TEXT ? value->text : NULL;
}

bool fm_option_equals(const fm_options *options, const char *name, const char *choice)
{
    const char *text = fm_option_get_text(options, name);
    return text && strcmp(text, choice) == 0;
}

void fm_option_forbid(fm_context *ctx, const fm_options *options, const char *name,
                      const char *condition_text)
{
    if (fm_option_is_specified(options, name))
        fm_fail(ctx, FM_INVALID_PARAMETER, "Remove the option. ml_options() describes each option.",
                "option \"%s\" does not apply %s", name, condition_text);
}
