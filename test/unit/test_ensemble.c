/*
 * Tests stored ensembles against their source nodes and against the definition of Shapley values.
 */
#include <string.h>

#include "support.h"

#include "core/algorithms/tree/scoring_tables.h"
#include "core/registry/models.h"
#include "random_ensemble.h"

static bool is_left_row(const fm_schema *schema, const fm_node *node, const double *x)
{
    double value = x[node->feature];

    if (schema->features[node->feature].role != FM_CATEGORY)
        return isnan(value) ? node->default_left : value <= node->threshold;
    for (int32_t i = 0; i < node->n_levels; i++)
        if (node->levels[i] == value)
            return !node->default_left;
    return node->default_left;
}

/*
 * The tree's cover-weighted expectation, given the features whose bits are set in `feature_mask`.
 */
static double compute_tree_expectation(const fm_schema *schema, const fm_tree *tree, int32_t index,
                                       int32_t k, const double *x, uint64_t feature_mask)
{
    const fm_node *node = &tree->nodes[index];

    while (node->feature != FM_LEAF && feature_mask >> node->feature & 1)
        node = &tree->nodes[is_left_row(schema, node, x) ? node->left : node->right];
    if (node->feature == FM_LEAF)
        return tree->values[(node - tree->nodes) * tree->width + k];
    return (tree->nodes[node->left].cover *
                compute_tree_expectation(schema, tree, node->left, k, x, feature_mask) +
            tree->nodes[node->right].cover *
                compute_tree_expectation(schema, tree, node->right, k, x, feature_mask)) /
           node->cover;
}

static double compute_expected_decision(const test_ensemble *ensemble, int32_t n_trees,
                                        int32_t score, const double *x, uint64_t feature_mask)
{
    int32_t n_scores = fm_get_score_count(&ensemble->schema);
    double sum = ensemble->spec.base[score];

    for (int32_t t = 0; t < n_trees; t++) {
        if (ensemble->spec.averaged)
            sum += compute_tree_expectation(&ensemble->schema, &ensemble->trees[t], 0, score, x,
                                            feature_mask) /
                   n_trees;
        else if (t % n_scores == score)
            sum += compute_tree_expectation(&ensemble->schema, &ensemble->trees[t], 0, 0, x,
                                            feature_mask);
    }
    return sum;
}

static const test_ensemble_shape shapes[] = {
    {.n_trees = 41, .max_leaves = 32, .n_numerical = 6, .n_thresholds = 20},
    {.n_trees = 70, .max_leaves = 33, .n_classes = 2, .n_numerical = 2, .n_thresholds = 2000},
    {.n_trees = 90,
     .max_leaves = 64,
     .n_classes = 3,
     .n_numerical = 3,
     .n_thresholds = 9,
     .n_levels = 62},
    {.n_trees = 30, .max_leaves = 20, .n_numerical = 40, .n_thresholds = 3, .n_levels = 63},
    {.n_trees = 23,
     .max_leaves = 256,
     .n_classes = 2,
     .averaged = true,
     .n_numerical = 4,
     .n_thresholds = 700,
     .n_levels = 300},
    {.n_trees = 7,
     .max_leaves = 400,
     .n_classes = 4,
     .averaged = true,
     .omit_node_stats = true,
     .n_numerical = 4,
     .n_thresholds = 30,
     .n_levels = 70},
    {.n_trees = 1, .max_leaves = 900, .averaged = true, .n_numerical = 3, .n_thresholds = 30},
    {.n_trees = 5, .max_leaves = 1, .n_numerical = 1, .n_thresholds = 1},
    {.n_trees = 0, .n_classes = 3, .n_numerical = 1, .n_thresholds = 1},
};
#define N_SHAPES_WITH_TABLES 5

static void test_scorers_are_bit_identical(void **state)
{
    fm_context *ctx = *state;
    const size_t n_rows = 2 * FM_SCORING_TILE_ROWS + 203;

    for (size_t s = 0; s < FM_LENGTH(shapes); s++) {
        const test_ensemble *ensemble = test_make_random_ensemble(ctx, &shapes[s], s);
        const fm_model *model = fm_model_load(ctx, ensemble->bytes);
        fm_scoring_tables *tables = ((const fm_ensemble *)model->body)->tables;
        size_t width = fm_get_score_count(&ensemble->schema), stride = ensemble->schema.n_features;
        const double *x = test_make_ensemble_rows(ctx, &shapes[s], n_rows, s);
        double *traversal_scores = FM_NEW_2D(ctx, double, n_rows, width);
        double *scores = FM_NEW_2D(ctx, double, n_rows, width);

        assert_int_equal(tables != NULL, s < N_SHAPES_WITH_TABLES);
        if (tables)
            tables->rows_until_build = (long long)n_rows + 1;
        model->kind->score(ctx, model, x, stride, n_rows, FM_DECISION, traversal_scores);
        assert_false(tables && tables->is_ready);
        for (size_t i = 0; i < n_rows * width; i++)
            assert_near(traversal_scores[i],
                        compute_expected_decision(ensemble, shapes[s].n_trees, (int32_t)(i % width),
                                                  x + i / width * stride, UINT64_MAX),
                        1e-12);

        FOR_EACH_ISA(isa)
        {
            ctx->isa = isa;
            fm_model_score(ctx, model, x, stride, n_rows, FM_DECISION, scores);
            assert_memory_equal(traversal_scores, scores, n_rows * width * sizeof(double));
            for (size_t row = 0; row < n_rows; row++)
                fm_model_score(ctx, model, x + row * stride, stride, 1, FM_DECISION,
                               scores + row * width);
            assert_memory_equal(traversal_scores, scores, n_rows * width * sizeof(double));
        }
        assert_true(!tables || tables->is_ready);
        assert_true(s > 2 || tables->mask_bytes > 0);
    }
}

static void test_unpacked_tree_matches_written_tree(void **state)
{
    fm_context *ctx = *state;
    const test_ensemble *ensemble = test_make_random_ensemble(ctx, &shapes[2], 7);
    const fm_tree *written = &ensemble->trees[3];
    fm_tree unpacked = fm_ensemble_unpack_tree(ctx, fm_model_load(ctx, ensemble->bytes), 3);
    int32_t *source = FM_ZEROS(ctx, int32_t, unpacked.n_nodes);

    assert_int_equal(unpacked.n_nodes, written->n_nodes);
    for (int32_t i = 0; i < unpacked.n_nodes; i++) {
        const fm_node *node = &unpacked.nodes[i], *expected = &written->nodes[source[i]];

        assert_int_equal(node->feature, expected->feature);
        assert_true(node->cover == expected->cover && node->n_rows == expected->n_rows &&
                    node->impurity == expected->impurity);
        assert_near(unpacked.values[i],
                    compute_tree_expectation(&ensemble->schema, written, source[i], 0, NULL, 0),
                    1e-12);
        if (node->feature == FM_LEAF)
            continue;
        assert_true(node->gain == expected->gain && node->default_left == expected->default_left);
        assert_int_equal(node->n_levels, expected->n_levels);
        assert_true(expected->levels || node->threshold == expected->threshold);
        source[node->left] = expected->left;
        source[node->right] = expected->right;
    }
}

static double compute_shapley_value(const double *subset_values, int32_t n_features,
                                    int32_t feature)
{
    double value = 0;

    for (unsigned subset = 0; subset < 1u << n_features; subset++) {
        int size = __builtin_popcount(subset);

        if (!(subset >> feature & 1))
            value += (subset_values[subset | 1u << feature] - subset_values[subset]) *
                     tgamma(size + 1) * tgamma(n_features - size) / tgamma(n_features + 1);
    }
    return value;
}

static void test_contributions_match_shapley_values(void **state)
{
    static const test_ensemble_shape small_shapes[] = {
        {.n_trees = 6,
         .max_leaves = 25,
         .n_classes = 3,
         .n_numerical = 3,
         .n_thresholds = 9,
         .n_levels = 70},
        {.n_trees = 3,
         .max_leaves = 60,
         .n_classes = 3,
         .averaged = true,
         .n_numerical = 5,
         .n_thresholds = 9},
        {.n_trees = 2,
         .max_leaves = 60,
         .averaged = true,
         .n_numerical = 10,
         .n_thresholds = 4,
         .is_chain = true},
        {.n_trees = 2, .max_leaves = 1, .n_numerical = 2, .n_thresholds = 4},
    };
    fm_context *ctx = *state;
    const size_t n_rows = 6;
    double subset_values[1 << 10], out[6 * 3 * 11];

    for (size_t s = 0; s < FM_LENGTH(small_shapes); s++) {
        const test_ensemble *ensemble = test_make_random_ensemble(ctx, &small_shapes[s], s);
        const fm_model *model = fm_model_load(ctx, ensemble->bytes);
        int32_t n = ensemble->schema.n_features;
        const double *x = test_make_ensemble_rows(ctx, &small_shapes[s], n_rows, s), *actual = out;

        model->kind->explain(ctx, model, x, n, n_rows, out);
        for (size_t row = 0; row < n_rows; row++) {
            for (int32_t k = 0; k < fm_get_score_count(&ensemble->schema); k++) {
                for (unsigned feature_mask = 0; feature_mask < 1u << n; feature_mask++)
                    subset_values[feature_mask] = compute_expected_decision(
                        ensemble, small_shapes[s].n_trees, k, x + row * n, feature_mask);
                for (int32_t j = 0; j < n; j++)
                    assert_near(*actual++, compute_shapley_value(subset_values, n, j), 1e-12);
                assert_near(*actual++, subset_values[0], 1e-12);
            }
        }
    }
}

static void test_deep_tree_contributions_sum_to_prediction(void **state)
{
    fm_context *ctx = *state;
    test_ensemble_shape deep = {.n_trees = 1,
                                .max_leaves = 3000,
                                .averaged = true,
                                .n_numerical = 700,
                                .n_thresholds = 5,
                                .is_chain = true};
    const fm_model *model = fm_model_load(ctx, test_make_random_ensemble(ctx, &deep, 1)->bytes);
    const double *x = test_make_ensemble_rows(ctx, &deep, 1, 2);
    double contributions[701], baseline_isa_contributions[701], predicted, sum = 0;

    fm_model_score(ctx, model, x, 700, 1, FM_DECISION, &predicted);
    model->kind->explain(ctx, model, x, 700, 1, contributions);
    for (size_t j = 0; j < FM_LENGTH(contributions); j++)
        sum += contributions[j];
    assert_near(sum, predicted, 1e-12);
    ctx->isa = FM_ISA_BASELINE;
    model->kind->explain(ctx, model, x, 700, 1, baseline_isa_contributions);
    assert_memory_equal(contributions, baseline_isa_contributions, sizeof contributions);
}

static void load_and_exercise_model(fm_context *ctx, void *arg)
{
    const fm_model *model = fm_model_load(ctx, *(const fm_bytes *)arg);
    size_t n = model->schema.n_features;
    double *x = FM_ZEROS_2D(ctx, double, FM_SCORING_TILE_ROWS, n);
    double *out = FM_NEW(ctx, double, (FM_SCORING_TILE_ROWS + n) * model->n_responses);
    fm_scoring_tables *tables = ((const fm_ensemble *)model->body)->tables;
    fm_text text = fm_text_new(ctx);

    if (tables)
        tables->rows_until_build = 0;
    model->kind->score(ctx, model, x, n, 1, FM_RESPONSE, out);
    model->kind->score(ctx, model, x, n, FM_SCORING_TILE_ROWS, FM_RESPONSE, out);
    model->kind->explain(ctx, model, x, n, 1, out);
    model->kind->write_sql(model, FM_RESPONSE, 0, &text);
    fm_model_summarize(ctx, model);
}

static void test_corrupt_word_is_rejected_or_does_not_crash(void **state)
{
    static const test_ensemble_shape tiny_shapes[] = {
        {.n_trees = 8, .max_leaves = 4, .n_numerical = 1, .n_thresholds = 3, .n_levels = 3},
        {.n_trees = 1,
         .max_leaves = 9,
         .n_classes = 3,
         .averaged = true,
         .n_numerical = 1,
         .n_thresholds = 3,
         .n_levels = 3},
    };
    static const int32_t deltas[] = {1, -1, INT32_MAX};
    fm_context *ctx = *state;
    size_t n_rejected = 0;

    for (size_t s = 0; s < FM_LENGTH(tiny_shapes); s++) {
        fm_bytes original = test_make_random_ensemble(ctx, &tiny_shapes[s], 3)->bytes;
        uint32_t *words = fm_alloc(ctx, original.size, 1);

        for (size_t i = FM_HEADER_BYTES / 4; i < original.size / 4; i++) {
            for (size_t c = 0; c < FM_LENGTH(deltas); c++) {
                fm_mark mark = fm_get_mark(ctx);
                fm_error error;

                memcpy(words, original.data, original.size);
                words[i] += (uint32_t)deltas[c];
                fm_update_header(words, original.size);
                if (!fm_try(ctx, load_and_exercise_model, &(fm_bytes){words, original.size},
                            &error)) {
                    assert_int_equal(error.code, FM_CORRUPT_DATA);
                    n_rejected++;
                }
                fm_release_to_mark(ctx, mark);
            }
        }
    }
    assert_true(n_rejected > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_scorers_are_bit_identical),
        CONTEXT_TEST(test_unpacked_tree_matches_written_tree),
        CONTEXT_TEST(test_contributions_match_shapley_values),
        CONTEXT_TEST(test_deep_tree_contributions_sum_to_prediction),
        CONTEXT_TEST(test_corrupt_word_is_rejected_or_does_not_crash),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
