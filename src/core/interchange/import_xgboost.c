/*
 * Reads XGBoost's JSON model format. The prediction semantics follow src/predictor/predict_fn.h and
 * src/objective/ in XGBoost.
 */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/interchange/import_common.h"

#define MAX_CATEGORY_CODE ((1 << 24) - 1)
#define MIN_PROBABILITY 1e-6f
#define LABEL_TYPE_UINT64 16 /* CatIndexType::kU64 in XGBoost's src/data/cat_container.cc */
#define RETRAIN_HINT                                                                               \
    "Train the model with XGBoost 3.4 or later. Saving it again does not restore the pandas "      \
    "labels that an earlier version truncated."

static const fm_objective_mapping objectives[] = {
    {"binary:logistic", FM_LINK_LOGIT},
    {"reg:logistic", FM_LINK_LOGIT},
    {"multi:softprob", FM_LINK_LOGIT, .is_multiclass = true},
    {"multi:softmax", FM_LINK_LOGIT, .is_multiclass = true},
    {"reg:squarederror", FM_LINK_IDENTITY},
    {"reg:linear", FM_LINK_IDENTITY},
    {"reg:squaredlogerror", FM_LINK_IDENTITY},
    {"reg:absoluteerror", FM_LINK_IDENTITY},
    {"reg:pseudohubererror", FM_LINK_IDENTITY},
    {"reg:quantileerror", FM_LINK_IDENTITY},
    {"rank:pairwise", FM_LINK_IDENTITY},
    {"rank:ndcg", FM_LINK_IDENTITY},
    {"rank:map", FM_LINK_IDENTITY},
    {"count:poisson", FM_LINK_LOG},
    {"reg:gamma", FM_LINK_LOG},
    {"reg:tweedie", FM_LINK_LOG},
    {"survival:cox", FM_LINK_LOG},
    {"survival:aft", FM_LINK_LOG},
    {0},
};

/*
 * XGBoost writes the tokens NaN and Infinity, which are not valid JSON. Returns a copy of `text`
 * with numbers of the same length instead. Prediction never reads a value that was NaN.
 */
static const char *replace_nonfinite_tokens(fm_context *ctx, const char *text)
{
    char *copy = fm_strdup(ctx, text);
    bool in_string = false;

    for (char *cursor = copy; *(cursor += strcspn(cursor, "\"\\NI")); cursor++) {
        fm_check_interrupts(ctx);
        if (*cursor == '\\' && cursor[1])
            cursor++;
        else if (*cursor == '"')
            in_string = !in_string;
        else if (!in_string && strncmp(cursor, "NaN", 3) == 0)
            memcpy(cursor, (char[3]){"0.0"}, 3);
        else if (!in_string && strncmp(cursor, "Infinity", 8) == 0)
            memcpy(cursor, (char[8]){"1.0e+300"}, 8);
    }
    return copy;
}

static const fm_json *get_member(const fm_importer *importer, const fm_json *object,
                                 const char *key, fm_json_type type)
{
    const fm_json *value = fm_json_get(object, key);

    fm_importer_require(importer, value && value->type == type, key);
    return value;
}

/* Returns NULL if the array is absent or empty. */
static const fm_json *get_optional_array(const fm_importer *importer, const fm_json *object,
                                         const char *key)
{
    const fm_json *array =
        fm_json_get(object, key) ? get_member(importer, object, key, FM_JSON_ARRAY) : NULL;

    return array && array->count > 0 ? array : NULL;
}

/* Also accepts a boolean, because early XGBoost versions wrote flags as booleans. */
static double get_number_item(const fm_importer *importer, const fm_json *array, size_t index)
{
    fm_importer_require(importer, index < array->count, array->key);

    const fm_json *item = &array->items[index];
    fm_importer_require(importer, item->type == FM_JSON_NUMBER || item->type == FM_JSON_BOOL,
                        array->key);
    return item->type == FM_JSON_BOOL ? item->boolean : item->number;
}

static float get_float_item(const fm_importer *importer, const fm_json *array, size_t index)
{
    return (float)get_number_item(importer, array, index);
}

static int32_t get_integer_item(const fm_importer *importer, const fm_json *array, size_t index,
                                int32_t min, int32_t max)
{
    return fm_importer_require_integer(importer, get_number_item(importer, array, index), min, max,
                                       array->key);
}

/* XGBoost stores numeric parameters as JSON strings. */
static int32_t get_integer_parameter(const fm_importer *importer, const fm_json *object,
                                     const char *key, int32_t default_value, int32_t min,
                                     int32_t max)
{
    double value = fm_json_get(object, key)
                       ? strtod(get_member(importer, object, key, FM_JSON_TEXT)->text, NULL)
                       : default_value;

    return fm_importer_require_integer(importer, value, min, max, key);
}

/* base_score is one value or, from version 3.1, one per output. It is on the response scale. */
static void read_base_scores(fm_importer *importer, const fm_json *parameters)
{
    const char *cursor = get_member(importer, parameters, "base_score", FM_JSON_TEXT)->text;
    int32_t count = 0;

    importer->base_scores = FM_NEW(importer->ctx, double, importer->n_outputs);
    for (cursor += *cursor == '['; *cursor && *cursor != ']'; cursor += *cursor == ',') {
        char *end;
        float value = strtof(cursor, &end);

        fm_importer_require(importer, end > cursor && count < importer->n_outputs, "base_score");
        if (importer->link == FM_LINK_LOGIT && !importer->is_multiclass)
            value = -logf(1 / fminf(fmaxf(value, MIN_PROBABILITY), 1 - MIN_PROBABILITY) - 1);
        importer->base_scores[count++] = importer->link == FM_LINK_LOG ? logf(value) : value;
        cursor = end;
    }
    fm_importer_require(importer, count == 1 || count == importer->n_outputs, "base_score");
    while (count < importer->n_outputs)
        importer->base_scores[count++] = importer->base_scores[0];
}

/* Up to version 3.3, uint64 labels from 2^63 on are written as negative int64 values. */
static const fm_json *read_integer_labels(const fm_importer *importer, const fm_json *encoding)
{
    const fm_json *values = get_optional_array(importer, encoding, "values");
    const fm_json *type = fm_json_get(encoding, "type");

    if (!values || !type || type->type != FM_JSON_NUMBER || type->number != LABEL_TYPE_UINT64)
        return values;

    fm_json *labels = FM_NEW(importer->ctx, fm_json, 1);
    *labels = FM_ARRAY;
    for (uint32_t i = 0; i < values->count; i++) {
        fm_importer_require(importer, values->items[i].type == FM_JSON_NUMBER, "cats");

        /* strtoull() negates modulo 2^64. */
        const char *token =
            fm_format(importer->ctx, "%llu",
                      strtoull(fm_json_format_label(importer->ctx, &values->items[i]), NULL, 10));
        fm_json_push(importer->ctx, labels, fm_json_parse_number(importer->ctx, token));
        fm_check_interrupts(importer->ctx);
    }
    return labels;
}

/*
 * Before version 3.4, the offsets of pandas labels count characters, and the bytes are truncated to
 * the character count. The lost bytes cannot be recovered, and the file does not record whether the
 * labels came from pandas. The first non-ASCII byte is never truncated.
 */
static void reject_truncated_labels(const fm_importer *importer, const fm_json *document,
                                    const fm_json *bytes, const char *feature_name)
{
    bool is_ascii = true;

    for (uint32_t i = 0; is_ascii && i < bytes->count; i++) {
        is_ascii = (uint8_t)get_integer_item(importer, bytes, i, INT8_MIN, UINT8_MAX) < 0x80;
        fm_check_interrupts(importer->ctx);
    }
    if (is_ascii)
        return;

    const fm_json *version = get_member(importer, document, "version", FM_JSON_ARRAY);
    int32_t major = get_integer_item(importer, version, 0, 0, INT32_MAX);
    int32_t minor = get_integer_item(importer, version, 1, 0, INT32_MAX);
    if (major < 3 || (major == 3 && minor < 4))
        fm_fail(importer->ctx, FM_UNSUPPORTED, RETRAIN_HINT,
                "cannot import this XGBoost model: feature \"%s\" has non-ASCII category labels, "
                "which XGBoost %d.%d truncates",
                feature_name, major, minor);
}

/* Labels are numbers, or strings stored as UTF-8 bytes with offsets. NULL if there are none. */
static const fm_json *read_category_labels(const fm_importer *importer, const fm_json *document,
                                           const fm_json *encoding, const char *feature_name)
{
    const fm_json *offsets = get_optional_array(importer, encoding, "offsets");

    if (!offsets)
        return read_integer_labels(importer, encoding);

    /* Version 3.5 renamed the key. */
    const fm_json *bytes =
        get_member(importer, encoding,
                   fm_json_get(encoding, "utf8_bytes") ? "utf8_bytes" : "values", FM_JSON_ARRAY);
    reject_truncated_labels(importer, document, bytes, feature_name);

    fm_json *labels = FM_NEW(importer->ctx, fm_json, 1);
    int32_t offset = 0;
    *labels = FM_ARRAY;
    for (uint32_t i = 1; i < offsets->count; i++) {
        int32_t length =
            get_integer_item(importer, offsets, i, offset, (int32_t)bytes->count) - offset;
        char *label = FM_ZEROS(importer->ctx, char, (size_t)length + 1);

        for (int32_t b = 0; b < length; b++)
            label[b] = (char)get_integer_item(importer, bytes, offset++, INT8_MIN, UINT8_MAX);
        if (!fm_is_utf8(label, length))
            fm_fail(importer->ctx, FM_INVALID_PARAMETER,
                    "Labels must be UTF-8 without NUL characters. " RETRAIN_HINT,
                    "cannot import this XGBoost model: category label %u of feature \"%s\" is not "
                    "valid UTF-8 text",
                    i, feature_name);
        fm_json_push(importer->ctx, labels, fm_json_make_text(label));
        fm_check_interrupts(importer->ctx);
    }
    fm_importer_require(importer, (uint32_t)offset == bytes->count, "cats");
    return labels;
}

/* Returns item `index` of an array that must have one string per feature. */
static const char *get_feature_string(const fm_importer *importer, const fm_json *array,
                                      int32_t index)
{
    FM_ASSERT(index >= 0 && index < importer->n_features);
    fm_importer_require(importer,
                        array->count == (uint32_t)importer->n_features &&
                            array->items[index].type == FM_JSON_TEXT,
                        array->key);
    return array->items[index].text;
}

static void read_features(fm_importer *importer, const fm_json *document, const fm_json *model)
{
    const fm_json *learner = fm_json_get(document, "learner");
    const fm_json *names = get_optional_array(importer, learner, "feature_names");
    const fm_json *types = get_optional_array(importer, learner, "feature_types");
    const fm_json *encodings = get_optional_array(importer, fm_json_get(model, "cats"), "enc");

    fm_importer_require(importer, !encodings || encodings->count == (uint32_t)importer->n_features,
                        "cats");
    importer->features = FM_ZEROS(importer->ctx, fm_imported_feature, importer->n_features);
    for (int32_t j = 0; j < importer->n_features; j++) {
        const char *type = types ? get_feature_string(importer, types, j) : "";

        importer->features[j] =
            (fm_imported_feature){.name = names ? get_feature_string(importer, names, j) : NULL,
                                  .is_categorical = strcmp(type, "c") == 0,
                                  .is_boolean = strcmp(type, "i") == 0};
    }
    fm_importer_assign_feature_names(importer);
    for (int32_t j = 0; encodings && j < importer->n_features; j++)
        importer->features[j].labels = read_category_labels(
            importer, document, &encodings->items[j], importer->features[j].name);
}

/* XGBoost takes the left branch if (float)x < condition. Returns the largest such double x. */
static double convert_split_condition(float condition)
{
    if (condition == -INFINITY)
        return -INFINITY;

    /* For rounding to float, infinity acts as 2^128. */
    double previous = condition == -FLT_MAX ? -0x1p128 : nextafterf(condition, -INFINITY);
    double midpoint = (previous + fmin(condition, 0x1p128)) / 2;
    return (float)midpoint < condition ? midpoint : nextafter(midpoint, -INFINITY);
}

static void read_category_sets(fm_importer *importer, const fm_json *tree_json,
                               fm_imported_tree *tree)
{
    const fm_json *node_indexes = get_optional_array(importer, tree_json, "categories_nodes");

    if (!node_indexes)
        return;

    const fm_json *codes = get_member(importer, tree_json, "categories", FM_JSON_ARRAY);
    const fm_json *starts = get_member(importer, tree_json, "categories_segments", FM_JSON_ARRAY);
    const fm_json *sizes = get_member(importer, tree_json, "categories_sizes", FM_JSON_ARRAY);
    int32_t n_codes = (int32_t)codes->count, *all_codes = FM_NEW(importer->ctx, int32_t, n_codes);
    for (int32_t i = 0; i < n_codes; i++)
        all_codes[i] = get_integer_item(importer, codes, i, 0, MAX_CATEGORY_CODE);
    for (uint32_t i = 0; i < node_indexes->count; i++) {
        fm_node *node =
            &tree->nodes[get_integer_item(importer, node_indexes, i, 0, tree->n_nodes - 1)];
        int32_t start = get_integer_item(importer, starts, i, 0, n_codes);

        /* A split that was pruned to a leaf still has its category set. */
        if (node->feature == FM_LEAF)
            continue;
        node->levels = all_codes + start;
        node->n_levels = get_integer_item(importer, sizes, i, 0, n_codes - start);
        importer->features[node->feature].is_categorical = true;
    }
}

static void read_tree(fm_importer *importer, const fm_json *tree_json, double weight,
                      fm_imported_tree *tree)
{
    if (get_integer_parameter(importer, fm_json_get(tree_json, "tree_param"), "size_leaf_vector", 1,
                              0, INT32_MAX) > 1)
        fm_importer_raise_unsupported(importer, "multi_strategy multi_output_tree",
                                      "Train with one_output_per_tree.");

    const fm_json *left = get_member(importer, tree_json, "left_children", FM_JSON_ARRAY);
    const fm_json *right = get_member(importer, tree_json, "right_children", FM_JSON_ARRAY);
    const fm_json *features = get_member(importer, tree_json, "split_indices", FM_JSON_ARRAY);
    const fm_json *conditions = get_member(importer, tree_json, "split_conditions", FM_JSON_ARRAY);
    const fm_json *default_left = get_member(importer, tree_json, "default_left", FM_JSON_ARRAY);
    const fm_json *covers = get_member(importer, tree_json, "sum_hessian", FM_JSON_ARRAY);
    const fm_json *gains = get_member(importer, tree_json, "loss_changes", FM_JSON_ARRAY);

    tree->n_nodes = fm_importer_require_integer(importer, left->count, 1, INT32_MAX, left->key);
    tree->nodes = FM_NEW(importer->ctx, fm_node, tree->n_nodes);
    tree->values = FM_NEW(importer->ctx, double, tree->n_nodes);
    for (int32_t i = 0; i < tree->n_nodes; i++) {
        fm_node *node = &tree->nodes[i];

        *node = (fm_node){.feature = FM_LEAF,
                          .left = get_integer_item(importer, left, i, -1, INT32_MAX),
                          .cover = get_float_item(importer, covers, i),
                          .n_rows = NAN,
                          .impurity = NAN};
        tree->values[i] = weight * get_float_item(importer, conditions, i);
        fm_check_interrupts(importer->ctx);
        if (node->left == -1)
            continue;
        node->feature = get_integer_item(importer, features, i, 0, importer->n_features - 1);
        node->right = get_integer_item(importer, right, i, 0, INT32_MAX);
        node->default_left = get_integer_item(importer, default_left, i, 0, 1);
        node->threshold = convert_split_condition(get_float_item(importer, conditions, i));
        node->gain = get_float_item(importer, gains, i);
    }
    read_category_sets(importer, tree_json, tree);
}

static void read_trees(fm_importer *importer, const fm_json *booster, const fm_json *model)
{
    FM_ASSERT(importer->n_outputs >= 1 && importer->n_outputs <= FM_MAX_CLASSES);
    const fm_json *trees = get_member(importer, model, "trees", FM_JSON_ARRAY);
    const fm_json *outputs = get_member(importer, model, "tree_info", FM_JSON_ARRAY);
    /* DART's weights moved into the model when it became a mode of gbtree. */
    const fm_json *weights = get_optional_array(
        importer, fm_json_get(model, "weight_drop") ? model : booster, "weight_drop");

    importer->trees_per_iteration =
        importer->n_outputs *
        get_integer_parameter(importer, fm_json_get(model, "gbtree_model_param"),
                              "num_parallel_tree", 1, 1, INT32_MAX / FM_MAX_CLASSES);
    importer->n_trees = (int32_t)trees->count;
    importer->trees = FM_NEW(importer->ctx, fm_imported_tree, trees->count);
    for (uint32_t t = 0; t < trees->count; t++) {
        read_tree(importer, &trees->items[t],
                  weights && t < weights->count ? get_float_item(importer, weights, t) : 1,
                  &importer->trees[t]);
        importer->trees[t].output =
            get_integer_item(importer, outputs, t, 0, importer->n_outputs - 1);
    }
}

static const fm_json *find_tree_model(const fm_importer *importer, const fm_json *booster)
{
    const char *name = get_member(importer, booster, "name", FM_JSON_TEXT)->text;

    if (strcmp(name, "dart") == 0)
        booster = get_member(importer, booster, "gbtree", FM_JSON_OBJECT);
    else if (strcmp(name, "gbtree") != 0)
        fm_importer_raise_unsupported(importer,
                                      fm_format(importer->ctx, "the booster \"%s\"", name),
                                      "The supported boosters are gbtree and dart.");
    return get_member(importer, booster, "model", FM_JSON_OBJECT);
}

/*
 * XGBoost's UBJSON starts with "{L" and a 64-bit key length, whose first NUL byte ends the text
 * that psql sends. A bytea cast to text starts with the same two bytes in hex.
 */
static void reject_ubjson(const fm_importer *importer, const char *text)
{
    if (strncmp(text, "{L", 2) == 0 || strncmp(text, "\\x7b4c", 6) == 0)
        fm_importer_raise_unsupported(
            importer, "the binary format UBJSON (.ubj)",
            "Load the model in XGBoost and save it with save_model(\"model.json\"). "
            "The file name's extension selects the format.");
}

void fm_read_xgboost(fm_importer *importer, const char *text)
{
    fm_option_forbid(importer->ctx, importer->options, "categorical", "to an XGBoost model");
    reject_ubjson(importer, text);
    fm_importer_require(importer, text[strspn(text, " \t\r\n")] == '{', "learner");

    fm_json document =
        importer->parse_json(importer->ctx, replace_nonfinite_tokens(importer->ctx, text));
    const fm_json *learner = get_member(importer, &document, "learner", FM_JSON_OBJECT);
    const fm_json *parameters =
        get_member(importer, learner, "learner_model_param", FM_JSON_OBJECT);
    const fm_json *booster = get_member(importer, learner, "gradient_booster", FM_JSON_OBJECT);
    const fm_json *objective = get_member(importer, learner, "objective", FM_JSON_OBJECT);
    const fm_json *attributes = fm_json_get(learner, "attributes");
    const fm_json *model = find_tree_model(importer, booster);

    fm_importer_set_objective(importer, objectives,
                              get_member(importer, objective, "name", FM_JSON_TEXT)->text);
    if (get_integer_parameter(importer, parameters, "num_target", 1, 1, INT32_MAX) > 1)
        fm_importer_raise_unsupported(importer, "more than one target",
                                      "Train one model for each target or quantile.");

    int32_t n_classes =
        get_integer_parameter(importer, parameters, "num_class", 0, 0, FM_MAX_CLASSES);
    importer->n_outputs = FM_MAX(1, n_classes);
    importer->n_features =
        get_integer_parameter(importer, parameters, "num_feature", 0, 1, FM_MAX_FEATURES);
    importer->listed_categories_go_right = true;
    importer->n_best_iterations =
        get_integer_parameter(importer, attributes, "best_iteration", -1, -1, 1 << 30) + 1;
    importer->stops_at_best_iteration = fm_json_get(attributes, "scikit_learn") != NULL;
    read_base_scores(importer, parameters);
    read_features(importer, &document, model);
    read_trees(importer, booster, model);
}
