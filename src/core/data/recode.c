/* Re-encodes rows for another schema, and copies subsets of a dataset. */
#include <math.h>
#include <string.h>

#include "core/data/category_matcher.h"
#include "core/data/store.h"

#define SUBSET_BATCH_DOUBLES 8192

struct fm_recoder {
    int32_t n_features;
    bool is_identity;
    int32_t *source_features;
    double **codes; /* per feature of `to`: each source level's new code, or NULL */
};

static double *map_level_codes(fm_context *ctx, const fm_feature *from, const fm_feature *to)
{
    if (from->levels == to->levels && from->n_levels == to->n_levels)
        return NULL;
    double *codes = FM_NEW(ctx, double, from->n_levels);
    fm_mark mark = fm_get_mark(ctx);
    fm_category_matcher matcher = fm_build_category_matcher(ctx, to->levels, to->n_levels);
    for (int32_t level = 0; level < from->n_levels; level++) {
        const char *label = from->levels[level];
        int32_t code = fm_levels_find_text(&matcher.categories, label);
        if (code < 0 && to->source_type >= FM_SOURCE_TEXT)
            code = fm_match_inexact_category(ctx, &matcher, label, strlen(label), false);
        codes[level] = code < 0 && to->role == FM_ORDINAL ? NAN : (double)code;
    }
    fm_release_to_mark(ctx, mark);
    return codes;
}

static bool is_compatible(const fm_feature *from, const fm_feature *to)
{
    return from->role == to->role && (to->role != FM_SPARSE || from->n_levels == to->n_levels);
}

fm_recoder *fm_recoder_new(fm_context *ctx, const fm_schema *from, const fm_schema *to)
{
    fm_recoder *recoder = FM_NEW(ctx, fm_recoder, 1);
    *recoder = (fm_recoder){to->n_features, true, FM_NEW(ctx, int32_t, to->n_features),
                            FM_ZEROS(ctx, double *, to->n_features)};
    for (int32_t f = 0, source = 0; f < to->n_features; f++, source++) {
        const fm_feature *feature = &to->features[f];
        fm_check_interrupts(ctx);
        if (source >= from->n_features || strcmp(from->features[source].name, feature->name) != 0)
            source = fm_schema_find_feature(ctx, from, feature->name, "the model");
        if ((fm_is_reference_role(from->features[source].role) ||
             fm_is_reference_role(feature->role)) &&
            !is_compatible(&from->features[source], feature))
            fm_fail(ctx, FM_DATATYPE_MISMATCH, "Give the column the type that it had in training.",
                    "column \"%s\" has another encoding in the input than in the model",
                    feature->name);
        if ((from->features[source].role == FM_NUMBER) != (feature->role == FM_NUMBER))
            fm_fail(ctx, FM_DATATYPE_MISMATCH, "Give the column the type that it had in training.",
                    "column \"%s\" is %s in the input but %s in the model", feature->name,
                    feature->role == FM_NUMBER ? "categorical" : "numeric",
                    feature->role == FM_NUMBER ? "numeric" : "categorical");
        recoder->source_features[f] = source;
        if (feature->role == FM_CATEGORY || feature->role == FM_ORDINAL)
            recoder->codes[f] = map_level_codes(ctx, &from->features[source], feature);
        recoder->is_identity &= source == f && !recoder->codes[f];
    }
    return recoder;
}

static void recode_row(const fm_recoder *recoder, const double *x, double *out)
{
    if (recoder->is_identity) {
        memcpy(out, x, recoder->n_features * sizeof *x);
        return;
    }
    for (int32_t f = 0; f < recoder->n_features; f++) {
        double value = x[recoder->source_features[f]];
        out[f] = recoder->codes[f] && value >= 0 ? recoder->codes[f][(int32_t)value] : value;
    }
}

void fm_recode_rows(const fm_recoder *recoder, const fm_block *rows, double *out)
{
    for (size_t i = 0; i < rows->n_rows; i++)
        recode_row(recoder, rows->x + i * rows->stride, out + i * recoder->n_features);
}

/* Per categorical feature, which of its levels occur in the kept rows. */
static bool **find_used_levels(fm_context *ctx, const fm_dataset *data, const bool *keep_rows)
{
    const fm_schema *schema = &data->schema;
    bool **used = FM_ZEROS(ctx, bool *, schema->n_features);
    bool has_category = false;
    for (int32_t f = 0; f < schema->n_features; f++) {
        if (schema->features[f].role == FM_CATEGORY) {
            used[f] = FM_ZEROS(ctx, bool, schema->features[f].n_levels);
            has_category = true;
        }
    }
    fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; has_category && index < data->n_blocks; index++) {
        fm_block block = fm_dataset_get_block(ctx, data, index);
        fm_check_interrupts(ctx);
        for (int32_t f = 0; f < schema->n_features; f++) {
            for (size_t i = 0; used[f] && i < block.n_rows; i++) {
                double code = block.x[i * block.stride + f];
                if (code >= 0)
                    used[f][(int32_t)code] |= keep_rows[block.first + i];
            }
        }
        fm_release_to_mark(ctx, mark);
    }
    return used;
}

static fm_schema build_subset_schema(fm_context *ctx, const fm_schema *full_schema,
                                     const bool *keep_features, bool *const *used)
{
    fm_schema schema = *full_schema;
    schema.features = FM_NEW(ctx, fm_feature, full_schema->n_features);
    schema.n_features = 0;
    for (int32_t f = 0, kept_elements = 0; f < full_schema->n_features; f++) {
        fm_feature feature = full_schema->features[f];
        if (feature.element == 1)
            kept_elements = 0;
        if (keep_features && !keep_features[f])
            continue;
        /* An array element whose predecessors were dropped becomes a separate column. */
        if (feature.element && feature.element != ++kept_elements) {
            feature.column = feature.name;
            feature.element = 0;
        }
        if (used && used[f]) {
            const char **levels = FM_NEW(ctx, const char *, feature.n_levels);
            int32_t count = 0;
            for (int32_t level = 0; level < feature.n_levels; level++)
                if (used[f][level])
                    levels[count++] = feature.levels[level];
            if (count < feature.n_levels) {
                feature.levels = levels;
                feature.n_levels = count;
            }
        }
        schema.features[schema.n_features++] = feature;
    }
    return schema;
}

static void append_kept_rows(fm_context *ctx, fm_dataset *subset, const fm_dataset *data,
                             const fm_block *block, const fm_recoder *recoder,
                             const bool *keep_rows)
{
    int32_t n_keys = fm_count_keys(data->keys);
    size_t stride = (size_t)recoder->n_features + n_keys;
    FM_ASSERT(subset->keys == data->keys && subset->schema.n_features == recoder->n_features);
    size_t batch_rows = FM_MAX(1, SUBSET_BATCH_DOUBLES / (stride + 2));
    double *x = FM_NEW_2D(ctx, double, batch_rows, stride + 2);
    double *y = x + batch_rows * stride, *w = y + batch_rows;
    fm_block kept = {.stride = stride, .x = x, .y = y, .w = block->w ? w : NULL};
    for (size_t i = 0; i < block->n_rows; i++) {
        if (!keep_rows || keep_rows[block->first + i]) {
            const double *row = block->x + i * block->stride;
            double *out = x + kept.n_rows * stride;
            recode_row(recoder, row, out);
            for (int32_t key = 0; key < n_keys; key++)
                out[recoder->n_features + key] = row[data->schema.n_features + key];
            y[kept.n_rows] = block->y ? block->y[i] : 0;
            w[kept.n_rows++] = block->w ? block->w[i] : 1;
        }
        if (kept.n_rows == batch_rows || i + 1 == block->n_rows) {
            fm_dataset_append(subset, &kept);
            kept.n_rows = 0;
        }
    }
}

/* Copies the `n_kept` selected elements of a per-row array, which may be NULL. */
static inline void *copy_kept_elements(fm_context *ctx, const void *elements, size_t element_size,
                                       const bool *keep_rows, size_t n_kept)
{
    if (!elements)
        return NULL;
    char *kept = fm_alloc(ctx, n_kept, element_size);
    for (size_t row = 0, count = 0; count < n_kept; row++) {
        fm_check_interrupts_at_row(ctx, row);
        memcpy(kept + count * element_size, (const char *)elements + row * element_size,
               element_size);
        count += !keep_rows || keep_rows[row];
    }
    return kept;
}

fm_dataset *fm_dataset_copy_subset(fm_context *ctx, const fm_dataset *data, const bool *keep_rows,
                                   const bool *keep_features, bool drop_unused_levels)
{
    bool **used = drop_unused_levels && keep_rows ? find_used_levels(ctx, data, keep_rows) : NULL;
    fm_schema schema = build_subset_schema(ctx, &data->schema, keep_features, used);
    const fm_recoder *recoder = fm_recoder_new(ctx, &data->schema, &schema);
    fm_dataset *subset = fm_dataset_new(ctx, &schema, data->keys, data->weighted);
    fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; index < data->n_blocks; index++) {
        fm_block block = fm_dataset_get_block(ctx, data, index);
        fm_check_interrupts(ctx);
        append_kept_rows(ctx, subset, data, &block, recoder, keep_rows);
        fm_release_to_mark(ctx, mark);
    }
    subset->row_ids =
        copy_kept_elements(ctx, data->row_ids, sizeof(uint32_t), keep_rows, subset->n_rows);
    subset->row_labels =
        copy_kept_elements(ctx, data->row_labels, sizeof(char *), keep_rows, subset->n_rows);
    return subset;
}
