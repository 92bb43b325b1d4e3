/* Loads an ensemble from untrusted model fields, validating every length, index and tree shape. */
#include <float.h>

#include "core/algorithms/tree/ensemble_layout.h"

#define INTERRUPT_INTERVAL 65536

/* Reads the n_lists + 1 offsets of lists that are concatenated in a field of `n_items` items. */
static const int32_t *read_list_starts(const fm_reader *in, const char *name, size_t n_items,
                                       size_t *n_lists)
{
    size_t count;
    const int32_t *starts = fm_get_array_and_count(in, name, FM_I32, &count);
    bool is_valid = count > 0 && starts[0] == 0 && (size_t)starts[count - 1] == n_items;

    for (size_t i = 1; i < count; i++)
        is_valid &= starts[i - 1] <= starts[i];
    fm_check_field(in, is_valid, name);
    *n_lists = count - 1;
    return starts;
}

/* Requires every value of the floating-point field `name` to be in [0, max_value]. */
static void require_range(const fm_reader *in, const char *name, double max_value)
{
    const fm_field *field = fm_find_field(in, name);
    const float *floats = field->data;
    const double *doubles = field->data;

    for (size_t first = 0; first < field->count; first += INTERRUPT_INTERVAL) {
        bool is_valid = true;

        for (size_t i = first; i < FM_MIN(first + INTERRUPT_INTERVAL, field->count); i++) {
            double value = field->type == FM_F32 ? floats[i] : doubles[i];

            is_valid &= (value >= 0) & (value <= max_value);
        }
        fm_check_field(in, is_valid, name);
        fm_check_interrupts(in->ctx);
    }
}

static void load_link(const fm_model *model, fm_ensemble *ensemble)
{
    const fm_reader *in = &model->fields;
    int32_t n_classes = model->schema.n_classes;

    ensemble->averaged = fm_get_bool(in, "averaged");
    fm_stored_link stored_link = fm_get_integer(in, "link", FM_STORED_IDENTITY, FM_STORED_EXP);
    ensemble->n_scores = fm_get_score_count(&model->schema);
    ensemble->base = fm_get_finite_array(in, "base", ensemble->n_scores);

    if (ensemble->averaged)
        ensemble->link = FM_LINK_IDENTITY;
    else if (n_classes > 0)
        ensemble->link = FM_LINK_LOGIT;
    else
        ensemble->link = stored_link == FM_STORED_EXP ? FM_LINK_LOG : FM_LINK_IDENTITY;
    fm_check_field(in, stored_link == fm_encode_link(ensemble->link, n_classes), "link");
    if (ensemble->averaged)
        require_range(in, "base", 0);
}

static void load_level_set(const fm_model *model, const fm_ensemble *ensemble, int32_t set,
                           fm_test *test)
{
    int32_t n_levels = model->schema.features[test->feature].n_levels;
    int32_t first = ensemble->set_starts[set], end = ensemble->set_starts[set + 1];
    uint64_t bits = 0;

    for (int32_t i = first, previous = -FM_FIRST_LEVEL_BIN; i < end; i++) {
        int32_t level = ensemble->set_levels[i];

        fm_check_field(&model->fields, level > previous && level < n_levels, "set_levels");
        bits |= UINT64_C(1) << (level + FM_FIRST_LEVEL_BIN) % 64;
        previous = level;
    }
    if (n_levels < FM_BITSET_LEVEL_LIMIT) {
        test->type = FM_TEST_BITSET;
        test->right_bits = test->default_right ? ~bits : bits;
    } else {
        test->type = FM_TEST_LEVEL_LIST;
        test->list.first = first;
        test->list.count = end - first;
        fm_check_interrupts(model->fields.ctx);
    }
}

static void load_tests(fm_context *ctx, const fm_model *model, fm_ensemble *ensemble)
{
    const fm_reader *in = &model->fields;
    size_t n_tests, n_levels, n_sets, set = 0;
    const double *thresholds = fm_get_array_and_count(in, "test_thresholds", FM_F64, &n_tests);
    const int32_t *features =
        fm_get_indexes(in, "test_features", n_tests, 0, model->schema.n_features - 1);
    const uint8_t *default_left = fm_get_array(in, "test_missing_left", FM_BOOL, n_tests);
    fm_test *tests = FM_NEW(ctx, fm_test, n_tests);

    ensemble->set_levels = fm_get_array_and_count(in, "set_levels", FM_I32, &n_levels);
    ensemble->set_starts = read_list_starts(in, "set_starts", n_levels, &n_sets);
    for (size_t i = 0; i < n_tests; i++) {
        tests[i] = (fm_test){
            .threshold = thresholds[i], .feature = features[i], .default_right = !default_left[i]};
        if (model->schema.features[features[i]].role == FM_CATEGORY) {
            fm_check_field(in, set < n_sets && thresholds[i] == (double)set, "test_thresholds");
            load_level_set(model, ensemble, (int32_t)set++, &tests[i]);
            ensemble->has_level_lists |= tests[i].type == FM_TEST_LEVEL_LIST;
        } else if (isnan(thresholds[i])) {
            fm_check_field(in, false, "test_thresholds");
        }
        if (i % INTERRUPT_INTERVAL == 0)
            fm_check_interrupts(ctx);
    }
    ensemble->n_tests = (int32_t)n_tests;
    ensemble->tests = tests;
    ensemble->test_thresholds = thresholds;
}

/* What a split inherits from its parent: the end of its subtree, and its depth. */
typedef struct subtree_bound {
    int32_t end;
    int32_t depth;
} subtree_bound;

/* Checks that every left subtree lies within its parent's, and returns the tree's depth. */
static int32_t validate_tree_structure(const fm_reader *in, const fm_ensemble *ensemble,
                                       const fm_stored_tree *tree, subtree_bound *bounds)
{
    const fm_split *splits = ensemble->splits + tree->first_split;
    int32_t n = tree->n_splits, depth = 0;

    bounds[0] = (subtree_bound){n, 1};
    for (int32_t i = 0; i < n; i++) {
        subtree_bound bound = bounds[i];
        int32_t n_left_splits = splits[i].n_left_splits;

        if ((uint32_t)n_left_splits >= (uint32_t)(bound.end - i) ||
            (uint32_t)splits[i].test >= (uint32_t)ensemble->n_tests)
            fm_check_field(in, false, "splits");

        /* The bound of a leaf child is written to the unused element n. */
        int32_t middle = i + 1 + n_left_splits;
        bounds[n_left_splits > 0 ? i + 1 : n] = (subtree_bound){middle, bound.depth + 1};
        bounds[middle < bound.end ? middle : n] = (subtree_bound){bound.end, bound.depth + 1};
        depth = FM_MAX(depth, bound.depth);
        if (i % INTERRUPT_INTERVAL == 0)
            fm_check_interrupts(in->ctx);
    }
    return depth;
}

static fm_stored_tree *load_trees(fm_context *ctx, const fm_reader *in, fm_ensemble *ensemble)
{
    size_t n_trees, n_integers, n_splits = 0;
    const int32_t *sizes = fm_get_array_and_count(in, "tree_splits", FM_I32, &n_trees);
    fm_stored_tree *trees = FM_NEW(ctx, fm_stored_tree, n_trees);

    fm_check_field(in, ensemble->averaged ? n_trees > 0 : n_trees % ensemble->n_scores == 0,
                   "tree_splits");
    ensemble->splits = fm_get_array_and_count(in, "splits", FM_I32, &n_integers);
    for (size_t t = 0; t < n_trees; t++) {
        fm_check_field(in, sizes[t] >= 0 && n_splits + sizes[t] <= n_integers / 2, "tree_splits");
        trees[t] = (fm_stored_tree){.first_split = (int32_t)n_splits,
                                    .first_leaf = (int32_t)(n_splits + t),
                                    .n_splits = sizes[t]};
        n_splits += sizes[t];
        ensemble->max_tree_splits = FM_MAX(ensemble->max_tree_splits, sizes[t]);
        fm_check_interrupts(ctx);
    }
    fm_check_field(in, 2 * n_splits == n_integers, "splits");

    subtree_bound *bounds = FM_NEW(ctx, subtree_bound, ensemble->max_tree_splits + 1);
    for (size_t t = 0; t < n_trees; t++) {
        trees[t].depth = validate_tree_structure(in, ensemble, &trees[t], bounds);
        ensemble->max_depth = FM_MAX(ensemble->max_depth, trees[t].depth);
    }
    fm_free(ctx, bounds);
    ensemble->n_trees = (int32_t)n_trees;
    ensemble->n_splits = (int32_t)n_splits;
    ensemble->trees = trees;
    return trees;
}

static void load_class_distributions(const fm_reader *in, fm_ensemble *ensemble, size_t n_leaves)
{
    size_t n_probabilities, n_distributions;

    ensemble->distribution_probabilities =
        fm_get_array_and_count(in, "mix_shares", FM_F64, &n_probabilities);
    require_range(in, "mix_shares", 1);
    ensemble->distribution_classes =
        fm_get_indexes(in, "mix_classes", n_probabilities, 0, ensemble->n_scores - 1);
    ensemble->distribution_starts =
        read_list_starts(in, "mix_starts", n_probabilities, &n_distributions);
    for (size_t i = 0; i < n_distributions; i++)
        if (ensemble->distribution_starts[i + 1] - ensemble->distribution_starts[i] >
            ensemble->n_scores)
            fm_check_field(in, false, "mix_starts");
    ensemble->leaf_distributions = fm_get_indexes(
        in, "leaf_mixes", n_leaves, 0, ensemble->n_scores + (int32_t)n_distributions - 1);
}

static void load_leaf_values(fm_context *ctx, const fm_model *model, fm_ensemble *ensemble,
                             fm_stored_tree *trees, size_t n_leaves)
{
    static const double zero = 0;
    const double *values = fm_get_finite_array(&model->fields, "leaf_values", n_leaves);
    int32_t n_scores = ensemble->n_scores, n_rounds = ensemble->n_trees / n_scores;
    int32_t n_padded_rounds =
        (n_rounds + FM_TREE_GROUP_SIZE - 1) / FM_TREE_GROUP_SIZE * FM_TREE_GROUP_SIZE;
    fm_stored_tree *padded_trees = FM_NEW(ctx, fm_stored_tree, (size_t)n_scores * n_padded_rounds);

    if (ensemble->averaged && model->schema.n_classes == 2)
        require_range(&model->fields, "leaf_values", 1);
    for (int32_t t = 0; t < ensemble->n_trees; t++)
        trees[t].values = values + trees[t].first_leaf;
    for (int32_t score = 0; score < n_scores; score++)
        for (int32_t round = 0; round < n_padded_rounds; round++)
            padded_trees[score * n_padded_rounds + round] = round < n_rounds
                                                                ? trees[round * n_scores + score]
                                                                : (fm_stored_tree){.values = &zero};
    ensemble->padded_trees = padded_trees;
    ensemble->padded_trees_per_score = n_padded_rounds;
}

static void load_statistics(const fm_model *model, fm_ensemble *ensemble, size_t n_leaves)
{
    const fm_reader *in = &model->fields;
    const fm_field *covers = fm_find_field(in, "leaf_covers");

    fm_get_array(in, "leaf_covers", covers && covers->type == FM_F32 ? FM_F32 : FM_F64, n_leaves);
    require_range(in, "leaf_covers", DBL_MAX);
    ensemble->leaf_covers = covers;
    ensemble->importance = fm_get_array(in, "importance", FM_F64, model->schema.n_features);
    require_range(in, "importance", DBL_MAX);
    if (fm_find_field(in, "has_null"))
        ensemble->has_null = fm_get_array(in, "has_null", FM_BOOL, model->schema.n_features);
    if (fm_find_field(in, "node_rows")) {
        size_t n_nodes = n_leaves + ensemble->n_splits;

        ensemble->node_rows = fm_get_array(in, "node_rows", FM_F64, n_nodes);
        ensemble->node_impurities = fm_get_array(in, "node_impurities", FM_F64, n_nodes);
        ensemble->split_gains = fm_get_array(in, "split_gains", FM_F64, ensemble->n_splits);
    }
}

fm_ensemble *fm_ensemble_load(fm_context *ctx, const fm_model *model)
{
    fm_ensemble *ensemble = FM_ZEROS(ctx, fm_ensemble, 1);

    load_link(model, ensemble);
    load_tests(ctx, model, ensemble);

    fm_stored_tree *trees = load_trees(ctx, &model->fields, ensemble);
    size_t n_leaves = (size_t)ensemble->n_splits + ensemble->n_trees;
    if (fm_has_class_distributions(&model->schema, ensemble->averaged))
        load_class_distributions(&model->fields, ensemble, n_leaves);
    else
        load_leaf_values(ctx, model, ensemble, trees, n_leaves);
    load_statistics(model, ensemble, n_leaves);
    return ensemble;
}
