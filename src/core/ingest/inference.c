/* The rules that infer a categorical feature's content from its levels. */
#include "core/ingest/inference.h"

#include <string.h>

#include "core/ingest/text_syntax.h"

#define MAX_INTEGER_CODES 20 /* more distinct integers than this are a quantity */
/* Above these fractions of distinct values, a key or another category is left out. */
#define MAX_KEY_DISTINCT_FRACTION 0.9
#define MAX_DISTINCT_FRACTION 0.95
#define MAX_COUNTED_WORDS 50 /* per level, so that one long value does not decide */

/* A column is prose if it meets every bound of one rule. Longer values may repeat more. */
static const struct {
    double min_mean_words;
    int32_t min_distinct;
    double min_distinct_fraction;
} prose_rules[] = {{2.2, 30, 0.5}, {4, 5, 0.8}, {5, 100, 0.05}, {5, 1000, 0}, {10, 20, 0}};

static bool is_listed(const fm_options *options, const char *option_name, const char *name)
{
    const fm_json *list = fm_option_get_value(options, option_name);
    for (uint32_t i = 0; list && i < list->count; i++)
        if (strcmp(list->items[i].text, name) == 0)
            return true;
    return false;
}

bool fm_is_requested_feature(const fm_options *options, const fm_feature *feature)
{
    return !feature->is_json && (is_listed(options, "features", feature->name) ||
                                 is_listed(options, "categorical", feature->name));
}

static void check_interrupts_at_level(fm_context *ctx, int32_t level)
{
    if (level % 64 == 63)
        fm_check_interrupts(ctx);
}

static bool is_timestamp(const char *text)
{
    double unused;
    return fm_parse_iso_timestamp(text, &unused);
}

/* Whether there is a level that is not a missing marker, and all such levels satisfy `matches`. */
static bool do_all_levels_match(fm_context *ctx, const fm_feature *feature,
                                bool (*matches)(const char *))
{
    bool has_match = false;
    for (int32_t level = 0; level < feature->n_levels; level++) {
        check_interrupts_at_level(ctx, level);
        if (matches(feature->levels[level]))
            has_match = true;
        else if (!fm_is_missing_marker(feature->levels[level]))
            return false;
    }
    return has_match;
}

bool fm_is_key_feature(fm_context *ctx, const fm_feature *feature)
{
    return feature->is_key ||
           (feature->path_length && fm_is_key_name(feature->path[feature->path_length - 1])) ||
           (feature->source_type == FM_SOURCE_TEXT &&
            do_all_levels_match(ctx, feature, fm_is_email_address));
}

static bool holds_numbers(fm_context *ctx, const fm_feature *feature)
{
    int32_t n_integers = 0;
    bool has_decimal = false;
    for (int32_t level = 0; level < feature->n_levels; level++) {
        double value;
        check_interrupts_at_level(ctx, level);
        if (fm_is_missing_marker(feature->levels[level]))
            continue;
        const fm_number_syntax syntax = fm_parse_decimal(feature->levels[level], &value);
        if (syntax == FM_NOT_A_NUMBER || syntax == FM_SYNTAX_CODE)
            return false;
        n_integers += syntax == FM_SYNTAX_INTEGER;
        has_decimal |= syntax == FM_SYNTAX_DECIMAL && value == value;
    }
    return has_decimal || n_integers > MAX_INTEGER_CODES;
}

static bool holds_prose(fm_context *ctx, const fm_feature *feature, int32_t n_distinct,
                        int64_t n_values)
{
    int64_t n_centiwords = 0; /* an integer, whose sum does not depend on the order of the levels */
    for (int32_t level = 0; level < feature->n_levels; level++) {
        check_interrupts_at_level(ctx, level);
        const double n_words = fm_estimate_word_count(feature->levels[level]);
        n_centiwords += (int64_t)(100 * FM_MIN(n_words, MAX_COUNTED_WORDS));
    }
    for (size_t i = 0; i < FM_LENGTH(prose_rules); i++)
        if (n_distinct >= prose_rules[i].min_distinct &&
            n_distinct >= prose_rules[i].min_distinct_fraction * (double)n_values &&
            (double)n_centiwords >= 100 * prose_rules[i].min_mean_words * n_distinct)
            return true;
    return false;
}

bool fm_are_all_distinct(int64_t n_values, int64_t n_distinct)
{
    return n_values > FM_MAX_SMALL_SAMPLE && n_distinct >= n_values;
}

fm_content fm_infer_content(fm_context *ctx, const fm_options *options, const fm_feature *feature,
                            int64_t n_values)
{
    FM_ASSERT(feature->role == FM_CATEGORY);
    if (feature->encoding != FM_ENCODE_AUTO)
        return feature->encoding == FM_ENCODE_NUMBER     ? FM_HOLDS_NUMBERS
               : feature->encoding == FM_ENCODE_CALENDAR ? FM_HOLDS_TIMESTAMPS
               : feature->encoding == FM_ENCODE_TEXT     ? FM_HOLDS_PROSE
                                                         : FM_HOLDS_LABELS;
    int32_t n_distinct = 0;
    for (int32_t level = 0; level < feature->n_levels; level++)
        n_distinct += feature->levels[level][0] != '\0';
    const bool is_key = fm_is_key_feature(ctx, feature);
    if (feature->source_type == FM_SOURCE_TEXT && !is_key &&
        !is_listed(options, "categorical", feature->name)) {
        if (holds_numbers(ctx, feature))
            return FM_HOLDS_NUMBERS;
        if (do_all_levels_match(ctx, feature, is_timestamp))
            return FM_HOLDS_TIMESTAMPS;
        if (holds_prose(ctx, feature, n_distinct, n_values))
            return FM_HOLDS_PROSE;
    }
    const bool holds_identifiers =
        fm_is_requested_feature(options, feature) ? fm_are_all_distinct(n_values, n_distinct)
        : is_key ? n_distinct > MAX_KEY_DISTINCT_FRACTION * (double)n_values
                 : n_values > FM_MAX_SMALL_SAMPLE &&
                       n_distinct > MAX_DISTINCT_FRACTION * (double)n_values;
    return holds_identifiers ? FM_HOLDS_IDENTIFIERS : FM_HOLDS_LABELS;
}
