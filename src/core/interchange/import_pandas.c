/*
 * LightGBM stores one label list per pandas category, in column order, without the column's name.
 * By default those columns are the categorical features. But an ordered category is trained as a
 * numerical feature, and categorical_feature may name a column that has no labels.
 */
#include "core/interchange/import_pandas.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define CATEGORICAL_HINT                                                                           \
    "In option \"categorical\", list just the features that were pandas categories, ordered or "   \
    "not."

static bool contains_name(const fm_json *names, const char *name)
{
    for (uint32_t i = 0; i < names->count; i++)
        if (strcmp(names->items[i].text, name) == 0)
            return true;
    return false;
}

/* Whether a feature with this range can contain the codes 0 to labels->count - 1. */
static bool is_code_range(fm_value_range range, const fm_json *labels)
{
    return isnan(range.max) || (range.min >= 0 && range.max < labels->count &&
                                range.min == floor(range.min) && range.max == floor(range.max));
}

static bool is_numeric_text(const char *text)
{
    char *end;

    (void)strtod(text, &end);
    return end > text && !*end;
}

/*
 * Whether a list keeps its default feature even if another feature's range fits it too. Such ties
 * are common (two labels and any 0/1 column), so they are accepted where a wrong assignment cannot
 * change a prediction:
 * - The labels equal their codes.
 * - The labels are sorted text, as pandas infers them for an unordered category. If they belong to
 *   a numerical feature nonetheless, scoring rejects the text as not a number.
 */
static bool is_default_safe(fm_context *ctx, const fm_json *labels)
{
    bool equals_codes = true, is_sorted_text = true, is_numeric = true;

    for (uint32_t i = 0; i < labels->count; i++) {
        const fm_json *label = &labels->items[i];

        equals_codes &= label->type == FM_JSON_BOOL
                            ? label->boolean == i
                            : label->type == FM_JSON_NUMBER && label->number == i;
        is_sorted_text = is_sorted_text && label->type == FM_JSON_TEXT &&
                         (i == 0 || strcmp(label[-1].text, label->text) < 0);
        is_numeric &= is_sorted_text && is_numeric_text(label->text);
        fm_check_interrupts(ctx);
    }
    return equals_codes || (is_sorted_text && !is_numeric);
}

/*
 * Fails if an order-preserving assignment gives a list to a numerical feature whose range covers at
 * least as many codes as that of the list's default feature, `assigned_features[i]`.
 */
static void reject_ambiguous_labels(const fm_importer *importer, const fm_json *lists,
                                    const fm_value_range *ranges, const int32_t *assigned_features)
{
    /* Per list, the last feature that leaves a feature for each later list. Both scans stop at
     * `assigned_features` at the latest, since that assignment is valid. */
    int32_t *last_features = FM_NEW(importer->ctx, int32_t, lists->count);
    int32_t first = 0, last = importer->n_features - 1;

    for (uint32_t i = lists->count; i-- > 0; last--) {
        while (!is_code_range(ranges[last], &lists->items[i]))
            last--;
        last_features[i] = last;
    }
    for (uint32_t i = 0; i < lists->count; i++, first++) {
        const fm_json *labels = &lists->items[i];

        while (!is_code_range(ranges[first], labels))
            first++;
        if (is_default_safe(importer->ctx, labels))
            continue;
        for (int32_t j = first; j <= last_features[i]; j++) {
            fm_check_interrupts(importer->ctx);
            if (!importer->features[j].is_categorical && is_code_range(ranges[j], labels) &&
                ranges[j].max - ranges[j].min >= fmax(ranges[assigned_features[i]].max, 0))
                fm_fail(
                    importer->ctx, FM_INVALID_PARAMETER, CATEGORICAL_HINT,
                    "pandas category %u of the LightGBM model is ambiguous: its %u labels match "
                    "both feature \"%s\" and feature \"%s\"",
                    i + 1, labels->count, importer->features[assigned_features[i]].name,
                    importer->features[j].name);
        }
    }
    fm_free(importer->ctx, last_features);
}

void fm_assign_pandas_labels(fm_importer *importer, const fm_json *lists,
                             const fm_value_range *ranges)
{
    const fm_json *names = fm_option_get_value(importer->options, "categorical");
    int32_t *assigned_features = FM_NEW(importer->ctx, int32_t, importer->n_features);
    uint32_t n_assigned = 0;

    for (int32_t j = 0; j < importer->n_features; j++) {
        const fm_imported_feature *feature = &importer->features[j];

        fm_check_interrupts(importer->ctx);
        if (names ? contains_name(names, feature->name) : feature->is_categorical)
            assigned_features[n_assigned++] = j;
    }
    if (n_assigned != lists->count)
        fm_fail(importer->ctx, FM_INVALID_PARAMETER, CATEGORICAL_HINT,
                "the LightGBM model has labels for %u pandas categories, but %u features %s",
                lists->count, n_assigned, names ? "are listed" : "are categorical");

    for (uint32_t i = 0; i < lists->count; i++) {
        fm_imported_feature *feature = &importer->features[assigned_features[i]];
        fm_value_range range = ranges[assigned_features[i]];

        feature->labels = &lists->items[i];
        fm_importer_require(importer, feature->labels->type == FM_JSON_ARRAY, "pandas_categorical");
        if (!is_code_range(range, feature->labels))
            fm_fail(
                importer->ctx, FM_INVALID_PARAMETER, CATEGORICAL_HINT,
                "pandas category %u of the LightGBM model has %u labels, but feature \"%s\" has "
                "values from %g to %g",
                i + 1, feature->labels->count, feature->name, range.min, range.max);
    }
    if (!names)
        reject_ambiguous_labels(importer, lists, ranges, assigned_features);
    fm_free(importer->ctx, assigned_features);
}
