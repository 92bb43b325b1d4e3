/*
 * Reads LightGBM's text model format. The prediction semantics follow include/LightGBM/tree.h and
 * src/objective/ in LightGBM.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/interchange/import_common.h"
#include "core/interchange/import_pandas.h"

/* The bit fields of decision_type: kCategoricalMask, kDefaultLeftMask and MissingType. */
#define CATEGORICAL_MASK 1
#define DEFAULT_LEFT_MASK 2
#define MISSING_TYPE(decision_type) ((decision_type) >> 2 & 3)
enum {
    MISSING_NONE,
    MISSING_ZERO,
    MISSING_NAN
};

/* kZeroThreshold: LightGBM treats a value of at most this magnitude as 0. */
#define ZERO_THRESHOLD ((double)1e-35f)

static const fm_objective_mapping objectives[] = {
    {"binary", FM_LINK_LOGIT},
    {"cross_entropy", FM_LINK_LOGIT},
    {"multiclass", FM_LINK_LOGIT, .is_multiclass = true},
    {"regression", FM_LINK_IDENTITY},
    {"regression_l1", FM_LINK_IDENTITY},
    {"huber", FM_LINK_IDENTITY},
    {"fair", FM_LINK_IDENTITY},
    {"quantile", FM_LINK_IDENTITY},
    {"mape", FM_LINK_IDENTITY},
    {"lambdarank", FM_LINK_IDENTITY},
    {"rank_xendcg", FM_LINK_IDENTITY},
    {"poisson", FM_LINK_LOG},
    {"gamma", FM_LINK_LOG},
    {"tweedie", FM_LINK_LOG},
    {0},
};

/* The tokens of a line, or the lines of a section: the header, one tree, or the footer. */
typedef struct string_list {
    char **items;
    size_t count;
} string_list;

/* Splits `text` in place at any of `separators`, and drops empty tokens. */
static string_list split_string(fm_context *ctx, char *text, const char *separators)
{
    string_list tokens = {0};
    size_t capacity = 0;
    char *save_pointer;

    for (char *token = strtok_r(text, separators, &save_pointer); token;
         token = strtok_r(NULL, separators, &save_pointer)) {
        if (tokens.count == capacity) {
            capacity = 2 * capacity + 16;
            tokens.items = (char **)fm_realloc(ctx, (void *)tokens.items, capacity, sizeof token);
        }
        tokens.items[tokens.count++] = token;
        fm_check_interrupts(ctx);
    }
    return tokens;
}

/* Returns the nonblank lines of `text` without their leading and trailing whitespace. */
static string_list split_lines(fm_context *ctx, const char *text)
{
    string_list raw = split_string(ctx, fm_strdup(ctx, text), "\r\n"), trimmed = {raw.items, 0};

    for (size_t i = 0; i < raw.count; i++) {
        char *line = raw.items[i] + strspn(raw.items[i], " \t");
        size_t length = strlen(line);

        while (length > 0 && (line[length - 1] == ' ' || line[length - 1] == '\t'))
            line[--length] = '\0';
        if (length > 0)
            trimmed.items[trimmed.count++] = line;
        fm_check_interrupts(ctx);
    }
    return trimmed;
}

static bool starts_with(const char *line, const char *prefix)
{
    return strncmp(line, prefix, strlen(prefix)) == 0;
}

/* Returns the text after `prefix` in the first item that starts with it, or NULL. */
static char *find_after_prefix(string_list section, const char *prefix)
{
    for (size_t i = 0; i < section.count; i++)
        if (starts_with(section.items[i], prefix))
            return section.items[i] + strlen(prefix);
    return NULL;
}

static char *get_value(const fm_importer *importer, string_list section, const char *key)
{
    char *value = find_after_prefix(section, fm_format(importer->ctx, "%s=", key));

    fm_importer_require(importer, value != NULL, key);
    return value;
}

/* Parses the line "key=...", which must have exactly `count` numbers. */
static double *parse_numbers(const fm_importer *importer, string_list section, const char *key,
                             size_t count)
{
    char *cursor = get_value(importer, section, key), *end;

    fm_importer_require(importer, count <= strlen(cursor), key);

    double *numbers = FM_NEW(importer->ctx, double, count);
    for (size_t i = 0; i < count; i++, cursor = end) {
        numbers[i] = strtod(cursor, &end);
        fm_importer_require(importer, end > cursor, key);
        fm_check_interrupts(importer->ctx);
    }
    fm_importer_require(importer, cursor[strspn(cursor, " ")] == '\0', key);
    return numbers;
}

static int32_t parse_integer(const fm_importer *importer, string_list section, const char *key,
                             int32_t min, int32_t max)
{
    return fm_importer_require_integer(importer, *parse_numbers(importer, section, key, 1), min,
                                       max, key);
}

/* Sets the link, and returns the factor that scales the raw score before the link is applied. */
static double read_objective(fm_importer *importer, string_list header)
{
    char *line = find_after_prefix(header, "objective=");
    string_list words = line ? split_string(importer->ctx, line, " ") : (string_list){0};

    fm_importer_set_objective(importer, objectives, words.count > 0 ? words.items[0] : "custom");
    if (find_after_prefix(words, "sqrt"))
        fm_importer_raise_unsupported(importer, "reg_sqrt",
                                      "Train on the target's square root instead.");

    const char *sigmoid = find_after_prefix(words, "sigmoid:");
    return sigmoid ? strtod(sigmoid, NULL) : 1;
}

/* Parses an entry of feature_infos: "[min:max]", codes as in "-1:2:0:1", or "none". */
static fm_value_range parse_range(const char *entry)
{
    fm_value_range range = {NAN, NAN};
    char *end;

    for (const char *cursor = entry + (*entry == '[');; cursor = end + (*end == ':')) {
        double value = strtod(cursor, &end);

        if (end == cursor)
            return range;
        /* The code -1 represents missing values. */
        if (*entry == '[' || value >= 0)
            range = (fm_value_range){fmin(range.min, value), fmax(range.max, value)};
    }
}

/* Returns each feature's range in the training data. */
static const fm_value_range *read_features(fm_importer *importer, string_list header,
                                           string_list footer)
{
    fm_context *ctx = importer->ctx;
    string_list names = split_string(ctx, get_value(importer, header, "feature_names"), " ");
    string_list feature_infos =
        split_string(ctx, get_value(importer, header, "feature_infos"), " ");
    size_t n_features =
        parse_integer(importer, header, "max_feature_idx", 0, FM_MAX_FEATURES - 1) + 1;

    fm_importer_require(importer, names.count == n_features, "feature_names");
    fm_importer_require(importer, feature_infos.count == n_features, "feature_infos");
    importer->n_features = (int32_t)n_features;
    importer->features = FM_ZEROS(ctx, fm_imported_feature, n_features);

    fm_value_range *value_ranges = FM_NEW(ctx, fm_value_range, n_features);
    for (size_t j = 0; j < n_features; j++) {
        bool is_default_name = strcmp(names.items[j], fm_format(ctx, "Column_%zu", j)) == 0;

        importer->features[j].name = is_default_name ? NULL : names.items[j];
        importer->features[j].is_categorical =
            feature_infos.items[j][0] != '[' && strcmp(feature_infos.items[j], "none") != 0;
        value_ranges[j] = parse_range(feature_infos.items[j]);
    }

    /* A categorical feature with the range "none" could not be split, and appears only here. */
    char *declared = find_after_prefix(footer, "[categorical_feature: "), *end;
    for (; declared && *declared; declared = end + (*end == ',')) {
        unsigned long index = strtoul(declared, &end, 10);

        if (end == declared || index >= n_features)
            break;
        importer->features[index].is_categorical = true;
    }
    fm_importer_assign_feature_names(importer);
    return value_ranges;
}

static void read_pandas_labels(fm_importer *importer, string_list footer,
                               const fm_value_range *ranges)
{
    const char *text = find_after_prefix(footer, "pandas_categorical:");
    fm_json lists = text ? importer->parse_json(importer->ctx, text) : FM_NULL;

    if (lists.type == FM_JSON_ARRAY && lists.count > 0)
        fm_assign_pandas_labels(importer, &lists, ranges);
    else
        fm_option_forbid(importer->ctx, importer->options, "categorical",
                         "to a model without pandas categories");
}

/* The category sets of one tree: concatenated bitsets of 32-bit words. */
typedef struct category_bitsets {
    int32_t count;
    int32_t n_words;
    const double *boundaries;
    const double *words;
} category_bitsets;

static category_bitsets read_category_bitsets(const fm_importer *importer, string_list section)
{
    category_bitsets bitsets = {.count =
                                    parse_integer(importer, section, "num_cat", 0, INT32_MAX - 1)};

    if (bitsets.count > 0) {
        bitsets.boundaries = parse_numbers(importer, section, "cat_boundaries", bitsets.count + 1);
        bitsets.n_words = fm_importer_require_integer(importer, bitsets.boundaries[bitsets.count],
                                                      0, INT32_MAX / 32, "cat_boundaries");
        bitsets.words = parse_numbers(importer, section, "cat_threshold", bitsets.n_words);
    }
    return bitsets;
}

/* node->threshold is the index of the bitset of categories that go left. NULL always goes right. */
static void read_categorical_split(const fm_importer *importer, const category_bitsets *bitsets,
                                   fm_node *node)
{
    int32_t bitset_index =
        fm_importer_require_integer(importer, node->threshold, 0, bitsets->count - 1, "threshold");
    int32_t first = fm_importer_require_integer(importer, bitsets->boundaries[bitset_index], 0,
                                                bitsets->n_words, "cat_boundaries");
    int32_t end = fm_importer_require_integer(importer, bitsets->boundaries[bitset_index + 1],
                                              first, bitsets->n_words, "cat_boundaries");
    size_t count = 0;

    for (int32_t w = first; w < end; w++) {
        fm_importer_require(importer, bitsets->words[w] >= 0 && bitsets->words[w] <= UINT32_MAX,
                            "cat_threshold");
        count += __builtin_popcount((uint32_t)bitsets->words[w]);
    }
    int32_t *codes = FM_NEW(importer->ctx, int32_t, count);
    for (int32_t w = first; w < end; w++)
        for (uint32_t bits = (uint32_t)bitsets->words[w]; bits; bits &= bits - 1)
            codes[node->n_levels++] = 32 * (w - first) + __builtin_ctz(bits);
    FM_ASSERT((size_t)node->n_levels == count);
    node->levels = codes;
}

static void read_numerical_split(const fm_importer *importer, int32_t decision_type, fm_node *node)
{
    if (MISSING_TYPE(decision_type) == MISSING_ZERO)
        fm_importer_raise_unsupported(importer, "zero_as_missing",
                                      "Replace the zeros by missing values before training.");
    /* If the training data had no missing values, LightGBM treats a missing value as 0. */
    node->default_left = MISSING_TYPE(decision_type) == MISSING_NAN
                             ? decision_type & DEFAULT_LEFT_MASK
                             : node->threshold >= 0;
    if (fabs(node->threshold) <= ZERO_THRESHOLD)
        node->threshold = node->threshold >= 0 ? ZERO_THRESHOLD : nextafter(-ZERO_THRESHOLD, -1);
}

/* LightGBM numbers splits from 0 and leaves down from -1. In `nodes`, leaves follow the splits. */
static int32_t convert_child_index(const fm_importer *importer, double child, int32_t n_splits,
                                   const char *key)
{
    int32_t index = fm_importer_require_integer(importer, child, -n_splits - 1, n_splits - 1, key);

    return index >= 0 ? index : n_splits + ~index;
}

static void read_splits(const fm_importer *importer, string_list section, int32_t n_splits,
                        fm_node *nodes)
{
    const double *features = parse_numbers(importer, section, "split_feature", n_splits);
    const double *thresholds = parse_numbers(importer, section, "threshold", n_splits);
    const double *decision_types = parse_numbers(importer, section, "decision_type", n_splits);
    const double *left = parse_numbers(importer, section, "left_child", n_splits);
    const double *right = parse_numbers(importer, section, "right_child", n_splits);
    const double *gains = parse_numbers(importer, section, "split_gain", n_splits);
    const double *counts = parse_numbers(importer, section, "internal_count", n_splits);
    category_bitsets bitsets = read_category_bitsets(importer, section);

    for (int32_t i = 0; i < n_splits; i++) {
        int32_t decision_type =
            fm_importer_require_integer(importer, decision_types[i], 0, 11, "decision_type");

        nodes[i] =
            (fm_node){.feature = fm_importer_require_integer(
                          importer, features[i], 0, importer->n_features - 1, "split_feature"),
                      .left = convert_child_index(importer, left[i], n_splits, "left_child"),
                      .right = convert_child_index(importer, right[i], n_splits, "right_child"),
                      .threshold = thresholds[i],
                      .n_rows = counts[i],
                      .impurity = NAN,
                      .gain = gains[i]};
        if (decision_type & CATEGORICAL_MASK)
            read_categorical_split(importer, &bitsets, &nodes[i]);
        else
            read_numerical_split(importer, decision_type, &nodes[i]);
        fm_check_interrupts(importer->ctx);
    }
}

static fm_imported_tree read_tree(const fm_importer *importer, string_list section, double scale)
{
    if (find_after_prefix(section, "is_linear=1"))
        fm_importer_raise_unsupported(importer, "linear_tree", "Train with constant leaves.");

    int32_t n_splits = parse_integer(importer, section, "num_leaves", 1, INT32_MAX / 2) - 1;
    const double *values = parse_numbers(importer, section, "leaf_value", n_splits + 1);
    /* leaf_count may be empty in a single-leaf tree. LightGBM's SHAP values use counts as cover. */
    const double *counts =
        n_splits ? parse_numbers(importer, section, "leaf_count", n_splits + 1) : NULL;
    fm_imported_tree tree = {.n_nodes = 2 * n_splits + 1};

    tree.nodes = FM_NEW(importer->ctx, fm_node, tree.n_nodes);
    tree.values = FM_ZEROS(importer->ctx, double, tree.n_nodes);
    if (n_splits > 0)
        read_splits(importer, section, n_splits, tree.nodes);
    for (int32_t i = 0; i <= n_splits; i++) {
        tree.nodes[n_splits + i] = (fm_node){.feature = FM_LEAF,
                                             .cover = counts ? counts[i] : 1,
                                             .n_rows = counts ? counts[i] : NAN,
                                             .impurity = NAN};
        tree.values[n_splits + i] = scale * values[i];
    }
    return tree;
}

/* Removes and returns the lines of `remaining` before the next "Tree=" or "end of trees" line. */
static string_list take_next_section(string_list *remaining)
{
    FM_ASSERT(remaining->count > 0);
    string_list section = {remaining->items, 1};

    while (section.count < remaining->count &&
           !starts_with(remaining->items[section.count], "Tree=") &&
           !starts_with(remaining->items[section.count], "end of trees"))
        section.count++;
    *remaining = (string_list){remaining->items + section.count, remaining->count - section.count};
    return section;
}

void fm_read_lightgbm(fm_importer *importer, const char *text)
{
    string_list remaining = split_lines(importer->ctx, text);

    fm_importer_require(importer, remaining.count > 0 && strcmp(remaining.items[0], "tree") == 0,
                        "tree");

    string_list header = take_next_section(&remaining), trees = remaining;
    for (; remaining.count > 0 && starts_with(remaining.items[0], "Tree=");
         take_next_section(&remaining))
        importer->n_trees++;
    /* Without these checks, a truncated file would silently lose trees or labels. */
    fm_importer_require(importer, remaining.count > 0, "end of trees");
    fm_importer_require(importer, find_after_prefix(remaining, "end of parameters") != NULL,
                        "end of parameters");

    double scale = read_objective(importer, header);
    importer->n_outputs = importer->trees_per_iteration =
        parse_integer(importer, header, "num_tree_per_iteration", 1, FM_MAX_CLASSES);
    importer->base_scores = FM_ZEROS(importer->ctx, double, importer->n_outputs);
    if (find_after_prefix(header, "average_output"))
        scale /= fm_option_get_number(importer->options, "n_estimators",
                                      (double)importer->n_trees / importer->trees_per_iteration);
    const fm_value_range *ranges = read_features(importer, header, remaining);
    read_pandas_labels(importer, remaining, ranges);

    importer->trees = FM_NEW(importer->ctx, fm_imported_tree, importer->n_trees);
    for (int32_t t = 0; t < importer->n_trees; t++) {
        importer->trees[t] = read_tree(importer, take_next_section(&trees), scale);
        importer->trees[t].output = t % importer->n_outputs;
    }
}
