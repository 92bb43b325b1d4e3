/* The metrics: rankings, sliding frames, digests, serialized states and input validation. */
#include "support.h"

#include "core/base/random.h"
#include "core/metrics/digest.h"
#include "core/metrics/observation.h"
#include "core/metrics/state_serialization.h"
#include "core/metrics/window_auc.h"

typedef struct row {
    bool positive;
    double score, weight;
} row;

/* Computes both metrics from their definitions, in quadratic time. */
static void compute_reference_metrics(const row *rows, size_t n_rows, double *auc,
                                      double *average_precision)
{
    double concordant = 0, total_pair_weight = 0, precision_sum = 0, positive = 0;
    for (const row *a = rows; a < rows + n_rows; a++) {
        double true_positive = 0, predicted_positive = 0;
        for (const row *b = rows; a->positive && b < rows + n_rows; b++) {
            double pair_weight = b->positive ? 0 : a->weight * b->weight;
            total_pair_weight += pair_weight;
            concordant += pair_weight * ((a->score > b->score) + (a->score == b->score) / 2.0);
            predicted_positive += b->weight * (b->score >= a->score);
            true_positive += b->weight * (b->score >= a->score && b->positive);
        }
        if (a->positive) {
            precision_sum += a->weight * true_positive / predicted_positive;
            positive += a->weight;
        }
    }
    *auc = concordant / total_pair_weight;
    *average_precision = precision_sum / positive;
}

static row *generate_rows(fm_context *ctx, size_t n_rows, double resolution)
{
    const double *normals = test_generate_normals(ctx, n_rows, 1);
    row *rows = FM_NEW(ctx, row, n_rows);
    for (size_t i = 0; i < n_rows; i++) {
        bool positive = fm_random(2, i) % 3 == 0;
        rows[i] = (row){positive, round((normals[i] + positive) / resolution) * resolution,
                        i < 40 ? 1 : exp(4 * fm_random_to_uniform(fm_random(3, i)))};
    }
    return rows;
}

static void assert_matches_reference(fm_context *ctx, fm_ranking *ranking, const row *rows,
                                     size_t n_rows)
{
    double auc, average_precision;
    compute_reference_metrics(rows, n_rows, &auc, &average_precision);
    assert_near(fm_compute_auc(ctx, ranking), auc, 1e-12);
    assert_near(fm_compute_pr_auc(ctx, ranking), average_precision, 1e-12);
}

static void test_sorted_ranking_matches_reference(void **state)
{
    fm_context *ctx = *state;
    const row *rows = generate_rows(ctx, 900, 0.05);
    fm_ranking ranking = {0};
    for (size_t i = 0; i < 900; i++) {
        fm_ranking_add(ctx, &ranking, rows[i].positive, rows[i].score, rows[i].weight);
        if (i % 150 == 29)
            assert_matches_reference(ctx, &ranking, rows, i + 1);
    }
}

static void test_sliding_frame_matches_reference(void **state)
{
    fm_context *ctx = *state;
    const size_t frame_rows = 1200, n_rows = 4000;
    const double resolutions[] = {1e-9, 0.01, 0.5};
    for (size_t g = 0; g < FM_LENGTH(resolutions); g++) {
        const row *rows = generate_rows(ctx, n_rows, resolutions[g]);
        fm_ranking ranking = {0};
        for (size_t i = 0, first = 0; i < n_rows; i++) {
            fm_ranking_add(ctx, &ranking, rows[i].positive, rows[i].score, rows[i].weight);
            fm_ranking_move_to_tree(ctx, &ranking);
            if (i >= frame_rows) {
                const row *oldest = &rows[first++];
                assert_true(fm_auc_tree_remove(ranking.tree, oldest->positive,
                                               fm_encode_sort_key(oldest->score), oldest->weight));
            }
            if (i % 500 == 99)
                assert_matches_reference(ctx, &ranking, rows + first, i + 1 - first);
            else if (i % 7 == 0)
                fm_compute_pr_auc(ctx, &ranking); /* leaves some moments valid and some stale */
        }
    }
}

static void test_removing_dominant_weight_requires_rebuild(void **state)
{
    fm_auc_tree *tree = fm_auc_tree_new(*state);
    fm_auc_tree_add(tree, true, fm_encode_sort_key(0.5), 1e18);
    fm_auc_tree_add(tree, true, fm_encode_sort_key(0.5), 1);
    assert_false(fm_auc_tree_remove(tree, true, fm_encode_sort_key(0.5), 1e18));
}

static void test_queue_removes_huge_row_exactly(void **state)
{
    const double errors[] = {1e150, 1, 2, 3};
    fm_sums_queue queue = {0};
    for (size_t i = 0; i < FM_LENGTH(errors); i++) {
        fm_partial_sums sums = fm_make_regression_sums(errors[i], 0, 1);
        fm_sums_queue_push(*state, &queue, &sums);
    }
    fm_sums_queue_pop(*state, &queue);
    fm_partial_sums total = fm_sums_queue_get_total(&queue);
    assert_near(fm_compute_mae(&total), 2, 0);
    assert_near(fm_compute_r2(&total), 1 - 14.0 / 2, 1e-15);
}

static void test_unseen_class_counts_as_misclassified(void **state)
{
    fm_context *ctx = *state;
    fm_schema schema = {
        .task = FM_CLASSIFICATION, .n_classes = 3, .classes = (const char *[]){"a", "b", "c"}};
    fm_predictions predictions = {
        .schema = &schema,
        .n_rows = 3,
        .y = (double[]){0, 1, FM_UNSEEN},
        .w = (double[]){2, 1, 1},
        .response = (double[]){0.5, 0.25, 0.25, 0, 1, 0, 1, 0, 0},
    };
    fm_json all = fm_evaluate_predictions(ctx, &predictions);
    assert_near(fm_json_get(&all, "rows_unseen")->number, 1, 0);
    assert_near(fm_json_get(&all, "accuracy")->number, 0.75, 0);
    assert_near(fm_json_get(&all, "brier")->number, (2 * 0.375 + 0 + 2) / 4, 1e-15);
    assert_near(fm_json_get(&all, "precision")->number, (2.0 / 3 + 1 + 0) / 3, 1e-15);

    assert_string_equal(fm_find_metric(ctx, &schema, NULL)->name, "accuracy");
    const fm_metric *brier = fm_find_metric(ctx, &schema, "ml_brier");
    assert_false(brier->higher_is_better);
    assert_near(fm_compute_metric(ctx, brier, &predictions), 2.75 / 4, 1e-15);
}

static fm_predictions generate_predictions(fm_context *ctx, const fm_schema *schema, size_t n_rows)
{
    size_t width = (size_t)FM_MAX(schema->n_classes, 1);
    double *y = test_generate_normals(ctx, n_rows, 4), *w = FM_NEW(ctx, double, n_rows);
    double *response = test_generate_normals(ctx, n_rows * width, 5);
    for (size_t i = 0; i < n_rows; i++) {
        double *probabilities = response + i * width, total = 0;
        w[i] = 1 + (double)(i % 3);
        if (schema->n_classes == 0)
            continue;
        /* The last of several classes never occurs. */
        size_t actual = i % FM_MAX(width - 1, 2);
        y[i] = i % 50 == 0 ? FM_UNSEEN : (double)actual;
        for (size_t k = 0; k < width; k++)
            total += probabilities[k] = k == 3 ? 0 : exp(probabilities[k] + (k == actual));
        for (size_t k = 0; k < width; k++)
            probabilities[k] /= total;
    }
    return (fm_predictions){schema, n_rows, y, w, response};
}

static void assert_same_metrics(fm_json actual, fm_json expected, double auc_tolerance)
{
    assert_int_equal(actual.count, expected.count);
    for (const fm_json *item = expected.items; item < expected.items + expected.count; item++)
        if (item->type == FM_JSON_NUMBER)
            assert_near(fm_json_get(&actual, item->key)->number, item->number,
                        strstr(item->key, "auc") ? auc_tolerance : 1e-10);
}

static void test_merged_digests_match_full_evaluation(void **state)
{
    fm_context *ctx = *state;
    const size_t shard_rows = 5000;
    for (int32_t n_classes = 0; n_classes <= 4; n_classes += 2) {
        fm_schema schema = {.task = n_classes ? FM_CLASSIFICATION : FM_REGRESSION,
                            .n_classes = n_classes,
                            .classes = (const char *[]){"a", "b", "c", "d"}};
        fm_predictions all = generate_predictions(ctx, &schema, 2 * shard_rows);
        fm_digest *merged = fm_digest_new(ctx, &schema);
        for (size_t first = 0; first < all.n_rows; first += shard_rows) {
            fm_digest *shard = fm_digest_new(ctx, &schema);
            fm_digest_add(shard,
                          &(fm_predictions){&schema, shard_rows, all.y + first, all.w + first,
                                            all.response + first * (size_t)FM_MAX(n_classes, 1)});
            fm_writer *out = fm_writer_new(ctx, FM_STATE);
            fm_digest_write(out, shard);
            fm_reader in = fm_reader_open(ctx, FM_STATE, fm_writer_finish(out));
            fm_digest_merge_serialized(merged, &in);
        }

        assert_same_metrics(fm_digest_compute_metrics(ctx, merged),
                            fm_evaluate_predictions(ctx, &all), 1e-3);
    }
}

static fm_bytes serialize_state(const fm_metric_state *state)
{
    size_t size = fm_metric_state_get_serialized_size(state);
    char *unaligned = FM_NEW(state->ctx, char, size + 1) + 1;
    fm_metric_state_serialize(state, unaligned);
    return (fm_bytes){unaligned, size};
}

static void assert_same_json(fm_context *ctx, fm_json actual, fm_json expected)
{
    assert_string_equal(fm_json_format(ctx, &actual), fm_json_format(ctx, &expected));
}

static void test_serialized_states_merge_to_the_full_state(void **state)
{
    fm_context *ctx = *state;
    const size_t worker_rows = 200;
    for (int32_t n_classes = 0; n_classes <= 4; n_classes += 2) {
        fm_schema schema = {.task = n_classes ? FM_CLASSIFICATION : FM_REGRESSION,
                            .n_classes = n_classes,
                            .classes = (const char *[]){"a", "b", "c", "d"}};
        fm_predictions all = generate_predictions(ctx, &schema, 3 * worker_rows);
        fm_metric_state serial = {.ctx = ctx}, merged = {.ctx = ctx};
        /* An idle worker, then a weighted one between two without weights. */
        fm_metric_state_merge_serialized(&merged, serialize_state(&serial));
        for (size_t first = 0; first < all.n_rows; first += worker_rows) {
            fm_predictions slice = {&schema, worker_rows, all.y + first,
                                    first == worker_rows ? all.w + first : NULL,
                                    all.response + first * (size_t)FM_MAX(n_classes, 1)};
            fm_metric_state worker = {.ctx = ctx};
            fm_metric_state_add(&serial, &slice, FM_UPDATE_ALL_METRICS | FM_UPDATE_CURVES);
            fm_metric_state_add(&worker, &slice, FM_UPDATE_ALL_METRICS | FM_UPDATE_CURVES);
            fm_metric_state_merge_serialized(&merged, serialize_state(&worker));
        }
        assert_same_metrics(fm_compute_metrics(ctx, &merged), fm_compute_metrics(ctx, &serial),
                            1e-12);
        assert_same_json(ctx, fm_build_confusion_rows(ctx, &merged.confusion),
                         fm_build_confusion_rows(ctx, &serial.confusion));
        assert_same_json(ctx, fm_build_residual_rows(ctx, &merged.residuals),
                         fm_build_residual_rows(ctx, &serial.residuals));
    }
}

static void merge_into_empty_state(fm_context *ctx, void *serialized)
{
    fm_metric_state_merge_serialized(&(fm_metric_state){.ctx = ctx}, *(fm_bytes *)serialized);
}

static void test_truncated_state_is_rejected(void **state)
{
    fm_context *ctx = *state;
    fm_schema schema = {
        .task = FM_CLASSIFICATION, .n_classes = 2, .classes = (const char *[]){"a", "b"}};
    fm_predictions predictions = generate_predictions(ctx, &schema, 5);
    fm_metric_state worker = {.ctx = ctx};
    fm_metric_state_add(&worker, &predictions, FM_UPDATE_ALL_METRICS | FM_UPDATE_CURVES);
    for (fm_bytes bytes = serialize_state(&worker); bytes.size-- > 0;) {
        fm_error error;
        assert_false(fm_try(ctx, merge_into_empty_state, &bytes, &error));
        assert_int_equal(error.code, FM_CORRUPT_DATA);
    }
}

static void test_numeric_labels_are_ordered_by_value(void **state)
{
    fm_context *ctx = *state;
    fm_confusion confusion = {0};
    fm_label_pair pair = {.format = fm_choose_label_format(FM_SOURCE_TEXT, FM_SOURCE_INTEGER),
                          .numbers = {10, 9},
                          .weight = 2};
    assert_false(fm_label_pair_is_match(&pair));
    fm_confusion_add_pair(ctx, &confusion, &pair, NULL, NULL);
    fm_json rows = fm_build_confusion_rows(ctx, &confusion);
    assert_string_equal(rows.items[2].items[0].text, "10");
    assert_string_equal(rows.items[2].items[1].text, "9");
    assert_near(rows.items[2].items[2].number, 2, 0);
}

static void check_probability_row(fm_context *ctx, void *row)
{
    fm_check_observation(ctx, FM_INPUT_PROBABILITIES, row);
}

static void test_binary_metrics_reject_invalid_values(void **state)
{
    fm_observation invalid[] = {{2, 0.5, 1}, {-1, 0.5, 1}, {5e-324, 0.5, 1}, {1, 1.5, 1}};
    fm_error error;
    for (size_t i = 0; i < FM_LENGTH(invalid); i++)
        assert_false(fm_try(*state, check_probability_row, &invalid[i], &error));
    assert_string_equal(error.message, "predicted value 1.5 is not a probability");
    assert_true(fm_check_observation(*state, FM_INPUT_SCORES, &(fm_observation){1, 1.5, 1}));
    assert_false(fm_check_observation(*state, FM_INPUT_SCORES, &(fm_observation){2, NAN, 1}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_sorted_ranking_matches_reference),
        CONTEXT_TEST(test_sliding_frame_matches_reference),
        CONTEXT_TEST(test_removing_dominant_weight_requires_rebuild),
        CONTEXT_TEST(test_queue_removes_huge_row_exactly),
        CONTEXT_TEST(test_unseen_class_counts_as_misclassified),
        CONTEXT_TEST(test_merged_digests_match_full_evaluation),
        CONTEXT_TEST(test_serialized_states_merge_to_the_full_state),
        CONTEXT_TEST(test_truncated_state_is_rejected),
        CONTEXT_TEST(test_numeric_labels_are_ordered_by_value),
        CONTEXT_TEST(test_binary_metrics_reject_invalid_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
