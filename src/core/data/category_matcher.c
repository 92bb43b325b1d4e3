/* Normalizes the text of categories and values, and looks them up as aliases. */
#include "core/data/category_matcher.h"

#include <string.h>

#include "core/data/schema.h"

#define NO_MATCH (-1)
#define AMBIGUOUS (-2)
#define INLINE_BUFFER_SIZE 128

/* A value's normalized forms. Its pointers refer to its own buffers, so it must not be copied. */
typedef struct normalized_forms {
    char *folded;       /* without surrounding spaces, in ASCII lower case */
    const char *number; /* the canonical digits, or NULL if it is not a decimal number */
    int boolean;        /* 0, 1 or NO_MATCH */
    char folded_buffer[INLINE_BUFFER_SIZE], number_buffer[FM_NUMBER_BUFFER_SIZE];
} normalized_forms;

size_t fm_normalize_category(const char *value, size_t length, char *out)
{
    for (; length && *value == ' '; length--)
        value++;
    while (length && value[length - 1] == ' ')
        length--;
    for (size_t i = 0; i < length; i++)
        out[i] = (char)(value[i] >= 'A' && value[i] <= 'Z' ? value[i] - 'A' + 'a' : value[i]);
    out[length] = '\0';
    return length;
}

static void normalize_value(fm_context *ctx, const char *value, size_t length,
                            normalized_forms *out)
{
    char *folded = length < INLINE_BUFFER_SIZE ? out->folded_buffer : FM_NEW(ctx, char, length + 1);
    length = fm_normalize_category(value, length, folded);
    out->folded = folded;

    bool is_decimal = strspn(folded, "0123456789+-.e") == length;
    const char *number =
        is_decimal ? fm_canonicalize_label(FM_SOURCE_FLOAT, folded, out->number_buffer) : folded;
    out->number = number == folded ? NULL : number;
    const char *boolean = fm_canonicalize_label(FM_SOURCE_BOOLEAN, folded, NULL);
    out->boolean = boolean == folded ? NO_MATCH : strcmp(boolean, "true") == 0;
}

static void free_normalized_forms(fm_context *ctx, normalized_forms *value)
{
    if (value->folded != value->folded_buffer)
        fm_free(ctx, value->folded);
}

static void add_alias(fm_context *ctx, const fm_levels *categories, fm_levels *aliases,
                      const char *alias, int32_t code)
{
    if (strcmp(alias, categories->items[code].bytes) == 0)
        return;
    int32_t index = fm_levels_find_text(aliases, alias);
    if (index >= 0)
        aliases->items[index].rank = AMBIGUOUS;
    else
        fm_levels_add(ctx, aliases, alias, strlen(alias),
                      fm_levels_find_text(categories, alias) >= 0 ? AMBIGUOUS : code);
}

fm_category_matcher fm_build_category_matcher(fm_context *ctx, const char *const *categories,
                                              int32_t n_categories)
{
    fm_category_matcher matcher = {.categories =
                                       fm_levels_from_names(ctx, categories, n_categories),
                                   .boolean_codes = {NO_MATCH, NO_MATCH},
                                   .is_all_boolean = true};
    for (int32_t code = 0; code < n_categories; code++) {
        normalized_forms category;
        fm_check_interrupts(ctx);
        normalize_value(ctx, categories[code], strlen(categories[code]), &category);
        add_alias(ctx, &matcher.categories, &matcher.folded_aliases, category.folded, code);
        matcher.has_numbers |= category.number != NULL;
        if (category.number)
            add_alias(ctx, &matcher.categories, &matcher.number_aliases, category.number, code);
        if (category.boolean == NO_MATCH) {
            matcher.is_all_boolean = false;
        } else {
            int32_t *boolean_code = &matcher.boolean_codes[category.boolean];
            *boolean_code = *boolean_code == NO_MATCH ? code : AMBIGUOUS;
        }
        free_normalized_forms(ctx, &category);
    }
    return matcher;
}

static int32_t find_alias(const fm_levels *categories, const fm_levels *aliases, const char *alias)
{
    int32_t index = fm_levels_find_text(aliases, alias);
    return index >= 0 ? (int32_t)aliases->items[index].rank
                      : fm_levels_find_text(categories, alias);
}

int32_t fm_match_inexact_category(fm_context *ctx, const fm_category_matcher *matcher,
                                  const char *value, size_t length, bool is_boolean)
{
    normalized_forms normalized;
    normalize_value(ctx, value, length, &normalized);
    int32_t code = NO_MATCH;
    if (normalized.number)
        code = find_alias(&matcher->categories, &matcher->number_aliases, normalized.number);
    if (code < 0 && normalized.boolean != NO_MATCH && (is_boolean || matcher->is_all_boolean))
        code = matcher->boolean_codes[normalized.boolean];
    if (code < 0)
        code = find_alias(&matcher->categories, &matcher->folded_aliases, normalized.folded);
    free_normalized_forms(ctx, &normalized);
    return FM_MAX(code, NO_MATCH);
}
