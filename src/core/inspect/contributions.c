/* Ranks and formats the per-column contributions that ml_explain() returns. */
#include "core/inspect/contributions.h"

#include <math.h>
#include <string.h>

#include "core/base/assert.h"
#include "core/base/sort.h"

uint32_t *fm_rank_contributions(fm_context *ctx, const double *contributions, size_t n_columns)
{
    double *sort_keys = FM_NEW(ctx, double, n_columns);
    for (size_t column = 0; column < n_columns; column++)
        sort_keys[column] = -fabs(contributions[column]);
    uint32_t *ranking = fm_argsort(ctx, sort_keys, n_columns);
    fm_free(ctx, sort_keys);
    return ranking;
}

static const char *format_scalar(fm_context *ctx, const fm_feature *feature, double value)
{
    return feature->role == FM_CATEGORY && value == FM_UNSEEN
               ? "(unseen)"
               : fm_format_feature_value(ctx, feature, value);
}

/* The paths that the model reads and that are not NULL, as `color=red, size.width=3`. */
static const char *format_json_paths(fm_context *ctx, const fm_feature *features, const double *x,
                                     int32_t begin, int32_t end)
{
    fm_text text = fm_text_new(ctx);
    for (int32_t f = begin; f < end; f++) {
        const char *value = format_scalar(ctx, &features[f], x[f]);
        if (!value)
            continue;
        fm_text_append(&text, text.length ? ", " : "");
        if (features[f].path_length)
            fm_text_printf(&text, "%s=", features[f].name + strlen(features[f].column) + 1);
        fm_text_append(&text, value);
    }
    return text.length ? text.chars : NULL;
}

const char *fm_format_column_value(fm_context *ctx, const fm_schema *schema, const double *x,
                                   int32_t begin, int32_t end)
{
    FM_ASSERT(begin >= 0 && begin < end && end <= schema->n_features);
    const fm_feature *features = schema->features;
    if (features[begin].is_json)
        return format_json_paths(ctx, features, x, begin, end);
    if (features[begin].element == 0)
        return format_scalar(ctx, &features[begin], x[begin]);

    fm_text literal = fm_text_new(ctx);
    for (int32_t f = begin; f < end; f++) {
        const char *element = fm_format_feature_value(ctx, &features[f], x[f]);
        fm_text_append(&literal, f == begin ? "{" : ",");
        fm_text_append(&literal, element ? element : "NULL");
    }
    fm_text_append(&literal, "}");
    return literal.chars;
}
