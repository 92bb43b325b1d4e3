/*
 * Matching a value to a model's categories. Without an exact match, a value matches by number or
 * boolean value, then without surrounding spaces and ASCII case, if that gives exactly one
 * category.
 */
#ifndef FM_DATA_CATEGORY_MATCHER_H
#define FM_DATA_CATEGORY_MATCHER_H

#include "core/data/levels.h"

/* Immutable once built. */
typedef struct fm_category_matcher {
    fm_levels categories;
    /*
     * Normalized forms that differ from their category. `rank` is the category's code, or negative
     * if the form is ambiguous.
     */
    fm_levels number_aliases, folded_aliases;
    int32_t boolean_codes[2]; /* of false and true; negative if absent or ambiguous */
    bool is_all_boolean;
    bool has_numbers;
} fm_category_matcher;

fm_category_matcher fm_build_category_matcher(fm_context *ctx, const char *const *categories,
                                              int32_t n_categories);

/*
 * The code for a value that has no exact match in `matcher->categories`, or -1. `is_boolean` says
 * that it has the type boolean: text such as "0" is a boolean only among boolean categories, so
 * that it does not match the grade "F".
 */
int32_t fm_match_inexact_category(fm_context *ctx, const fm_category_matcher *matcher,
                                  const char *value, size_t length, bool is_boolean);

/* Trims spaces and folds ASCII case into `out`, of length + 1 bytes. Returns the new length. */
size_t fm_normalize_category(const char *value, size_t length, char *out);

#endif
