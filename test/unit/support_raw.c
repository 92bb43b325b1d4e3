/* A synthetic dataset with a feature for each stage, and the configurations that train on it. */
#include "support_configs.h"

#include <stdio.h>

#include "support.h"

#include "core/base/random.h"

const test_config test_raw_configs[] = {
    {"boosting", 0, "n_estimators=3", true},
    {"boosting", 3, "n_estimators=2", true},
    {"forest", 2, "n_estimators=2 max_depth=4", true},
    {"linear", 0, "max_categories=4", true},
    {"logistic", 3, "max_categories=4 alpha=0.01 l1_ratio=0.5", true},
    {"svm", 2, "", true},
    {"knn", 2, "", true},
    {"bayes", 3, "max_categories=4", true},
    {"pca", -1, "n_components=2 max_categories=4", true},
};
const size_t n_test_raw_configs = FM_LENGTH(test_raw_configs);

enum {
    TIME,
    BODY,
    TAGS,
    USER,
    ITEM,
    VECTOR,
    N_FEATURES
};

#define VECTOR_DIMENSION 50
#define MAX_KEY_LEVELS 40
#define MAX_BODY_BYTES 64

static fm_feature make_key(fm_context *ctx, const char *name, int32_t n_levels)
{
    const char **levels = FM_NEW(ctx, const char *, n_levels);
    for (int32_t level = 0; level < n_levels; level++)
        levels[level] = fm_format(ctx, "k%02d", level);
    return (fm_feature){name,           name,     0,      FM_CATEGORY,
                        FM_SOURCE_TEXT, n_levels, levels, .is_key = true};
}

static fm_schema make_schema(fm_context *ctx, int32_t n_classes, int32_t n_key_levels)
{
    static const char *const tags[] = {"gift", "new", "sale"}, *const path[] = {"tags"};
    static const char *const classes[] = {"0", "1", "2"};
    static const fm_omitted_column omitted = {"id", "it is the primary key"};
    fm_schema schema = fm_make_numeric_schema(ctx, N_FEATURES, "x");
    fm_feature *features = schema.features;
    features[TIME].source_type = FM_SOURCE_TIMESTAMP;
    features[TIME].is_localized = true;
    features[BODY] = (fm_feature){"body", "body", 0, FM_STRING, FM_SOURCE_TEXT};
    features[TAGS] = (fm_feature){"doc.tags",       "doc",           0,    FM_SPARSE,
                                  FM_SOURCE_TEXT,   FM_LENGTH(tags), tags, .is_json = true,
                                  .path_length = 1, .path = path};
    features[USER] = make_key(ctx, "user_id", n_key_levels);
    features[ITEM] = make_key(ctx, "item_id", n_key_levels - 1);
    features[VECTOR] = (fm_feature){"v", "v", 0, FM_SPARSE, FM_SOURCE_FLOAT, VECTOR_DIMENSION};
    schema.task = n_classes < 0 ? FM_TRANSFORMATION : n_classes ? FM_CLASSIFICATION : FM_REGRESSION;
    schema.n_classes = FM_MAX(n_classes, 0);
    schema.classes = classes;
    schema.time_zone = "Europe/Paris";
    schema.n_omitted = 1;
    schema.omitted = &omitted;
    return schema;
}

static double add_body(fm_heap *heap, size_t row, bool is_positive)
{
    static const char *const words[] = {"late", "broken", "配送", "good", "fast", "ÉTÉ"};
    char *body = fm_heap_begin_value(heap, MAX_BODY_BYTES);
    const int length = snprintf(body, MAX_BODY_BYTES, "%s %s delivery",
                                words[3 * is_positive + row % 3], words[fm_random(row, 1) % 6]);
    return fm_heap_end_value(heap, (size_t)length);
}

static double add_entry(fm_heap *heap, size_t index, float value)
{
    const fm_sparse_entry entry = {(int32_t)index, value};
    return fm_heap_add_value(heap, (fm_bytes){&entry, sizeof entry});
}

fm_dataset *test_create_raw_dataset(fm_context *ctx, int32_t n_classes, size_t n_rows)
{
    const size_t n_users = FM_MIN(n_rows / 10 + 2, MAX_KEY_LEVELS);
    const fm_schema schema = make_schema(ctx, n_classes, (int32_t)n_users);
    fm_dataset *data = fm_dataset_new(ctx, &schema, 0, false);
    const fm_mark mark = fm_get_mark(ctx);
    double *x = fm_allocate_rows(ctx, n_rows, N_FEATURES);
    double *y = test_generate_normals(ctx, n_rows, 2);
    fm_heap heap = {ctx};
    for (size_t row = 0; row < n_rows; row++) {
        double *cells = x + row * N_FEATURES;
        const bool is_positive = fm_random(row, 0) % 2;
        cells[TIME] = 1.7e9 + 90000 * (double)row;
        cells[BODY] = row % 11 ? add_body(&heap, row, is_positive) : NAN;
        cells[TAGS] = row % 7 ? add_entry(&heap, row % 3, 1) : NAN;
        cells[USER] = (double)(row % n_users);
        cells[ITEM] = (double)(row % (n_users - 1));
        cells[VECTOR] = add_entry(&heap, row % 5 * 9, 0.5f);
        const double signal =
            2 * is_positive - 1 + (double)(row % n_users % 2) - 0.5 + 0.3 * y[row];
        y[row] = n_classes > 0 ? floor(n_classes / (1 + exp(-signal)))
                               : 10 + signal + 40 * (double)row / (double)n_rows;
    }
    fm_dataset_append(data, &(fm_block){.n_rows = n_rows, .stride = N_FEATURES, .x = x, .y = y});
    fm_release_to_mark(ctx, mark);
    return data;
}
