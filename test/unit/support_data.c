/* Builds test datasets from arrays. */
#include "support.h"

#include "core/base/text.h"

static const char *const *make_numbered_names(fm_context *ctx, int32_t count)
{
    const char **names = FM_NEW(ctx, const char *, count);
    for (int32_t i = 0; i < count; i++)
        names[i] = fm_format(ctx, "%d", i);
    return names;
}

fm_dataset *test_create_dataset(fm_context *ctx, const test_table *table)
{
    fm_schema schema = fm_make_numeric_schema(ctx, table->n_features, "x");
    if (!table->y) {
        schema.task = FM_TRANSFORMATION;
        schema.target = "";
    } else if (table->n_classes) {
        schema.task = FM_CLASSIFICATION;
        schema.target_source_type = FM_SOURCE_INTEGER;
        schema.n_classes = table->n_classes;
        schema.classes = make_numbered_names(ctx, table->n_classes);
    }
    for (int32_t f = 0; table->n_levels && f < table->n_features; f++) {
        fm_feature *feature = &schema.features[f];
        if (!table->n_levels[f])
            continue;
        feature->role = FM_CATEGORY;
        feature->source_type = FM_SOURCE_INTEGER;
        feature->n_levels = table->n_levels[f];
        feature->levels = make_numbered_names(ctx, feature->n_levels);
    }

    fm_dataset *data = fm_dataset_new(ctx, &schema, 0, table->w != NULL);
    fm_dataset_append(data, &(fm_block){.n_rows = table->n_rows,
                                        .stride = (size_t)table->n_features,
                                        .x = table->x,
                                        .y = table->y,
                                        .w = table->w});
    return data;
}
