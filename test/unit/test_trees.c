/* Tests binning and the tree learners, chiefly the determinism of the model bytes. */
#include <string.h>

#include "core/algorithms/tree/ensemble.h"
#include "core/algorithms/tree/train/learners.h"
#include "core/base/random.h"
#include "core/features/binning.h"
#include "core/registry/learners.h"
#include "core/registry/models.h"
#include "support.h"

#define N_FEATURES 10
#define N_SPARSE_FEATURES 100
#define MANY_LEVELS 300

static const int32_t level_counts[N_FEATURES] = {0, 0, 0, 6, MANY_LEVELS};

/*
 * Weighted rows: numerical features with NULLs and ties, and a narrow and a wide categorical one.
 */
static fm_dataset *make_mixed_dataset(fm_context *ctx, size_t n_rows, int32_t n_classes,
                                      bool is_reversed)
{
    const double *normals = test_generate_normals(ctx, n_rows * (N_FEATURES + 1), 7);
    double *x = FM_NEW_2D(ctx, double, n_rows, N_FEATURES);
    double *y = FM_NEW(ctx, double, n_rows), *w = FM_NEW(ctx, double, n_rows);
    for (size_t i = 0; i < n_rows; i++) {
        size_t position = is_reversed ? n_rows - 1 - i : i;
        const double *draws = normals + i * (N_FEATURES + 1);
        double *row = memcpy(x + position * N_FEATURES, draws, N_FEATURES * sizeof *x);
        row[2] = round(row[2] * 3);
        row[3] = (double)(i % 6);
        row[4] = (double)(i % MANY_LEVELS);
        double signal =
            row[0] * row[1] + row[2] / 3 + sin(row[3]) + sin(row[4]) + draws[N_FEATURES];
        if (i % 9 == 0)
            row[i % 5] = NAN;
        y[position] = n_classes ? fmin(floor(fabs(signal)), n_classes - 1) : fabs(signal);
        w[position] = 0.5 + fm_random_to_uniform(fm_random(1, i));
    }
    return test_create_dataset(ctx,
                               &(test_table){n_rows, N_FEATURES, x, y, w, n_classes, level_counts});
}

/* Mostly zero, with NULLs and negative values. Feature 0 is dense, and feature 1 is sampled. */
static fm_dataset *make_sparse_dataset(fm_context *ctx, size_t n_rows, int32_t n_classes,
                                       bool is_reversed)
{
    double *x = FM_ZEROS_2D(ctx, double, n_rows, N_SPARSE_FEATURES);
    double *y = FM_NEW(ctx, double, n_rows);
    for (size_t i = 0; i < n_rows; i++) {
        size_t position = is_reversed ? n_rows - 1 - i : i;
        double *row = x + position * N_SPARSE_FEATURES, signal = 0;
        for (size_t j = 0; j < N_SPARSE_FEATURES; j++) {
            uint64_t bits = fm_random(i, j);
            if (bits % 100 >= (j == 0 ? 100 : j == 1 ? 30 : 11))
                continue;
            row[j] = 3 * fm_random_to_uniform(bits) - (double)(j % 2);
            signal += row[j] * sin((double)j + 1);
            row[j] = j % 5 == 1 && bits % 7 == 0 ? NAN : row[j];
        }
        y[position] = n_classes ? fmin(floor(fabs(signal)), n_classes - 1) : signal;
    }
    return test_create_dataset(ctx,
                               &(test_table){n_rows, N_SPARSE_FEATURES, x, y, NULL, n_classes});
}

typedef struct training_case {
    const fm_learner *learner;
    size_t n_rows;
    int32_t n_classes;
    fm_json options[3];
    bool is_sparse;
} training_case;

static fm_dataset *make_dataset(fm_context *ctx, const training_case *test_case, bool is_reversed)
{
    return (test_case->is_sparse ? make_sparse_dataset : make_mixed_dataset)(
        ctx, test_case->n_rows, test_case->n_classes, is_reversed);
}

// clang-format off
#define NUMBER(name, value) {.type = FM_JSON_NUMBER, .key = (name), .number = (value)}
#define TEXT(name, value) {.type = FM_JSON_TEXT, .key = (name), .text = (value)}
// clang-format on

static const training_case training_cases[] = {
    {&fm_tree_learner, 900, 0, {NUMBER("min_samples_leaf", 1)}},
    {&fm_tree_learner, 900, 4, {TEXT("criterion", "entropy"), TEXT("prune", "holdout")}},
    {&fm_tree_learner, 20000, 2, {NUMBER("max_depth", 4), NUMBER("max_bins", 255)}},
    {&fm_forest_learner, 900, 3, {NUMBER("n_estimators", 4)}},
    {&fm_forest_learner, 900, 0, {NUMBER("n_estimators", 3)}},
    {&fm_boosting_learner, 20000, 2, {NUMBER("n_estimators", 2), NUMBER("max_features", 0.5)}},
    {&fm_boosting_learner, 900, 3, {NUMBER("n_estimators", 3), NUMBER("subsample", 0.7)}},
    {&fm_boosting_learner, 900, 0, {NUMBER("n_estimators", 3), TEXT("loss", "huber")}},
    {&fm_boosting_learner, 900, 0, {NUMBER("n_estimators", 3), TEXT("loss", "poisson")}},
    {&fm_boosting_learner, 300, 2, {NUMBER("learning_rate", 0.5)}},
    {&fm_boosting_learner,
     20000,
     2,
     {NUMBER("n_estimators", 2), NUMBER("max_features", 0.5)},
     true},
    {&fm_forest_learner, 900, 3, {NUMBER("n_estimators", 3)}, true},
    {&fm_forest_learner, 900, 0, {NUMBER("n_estimators", 3)}, true},
};

static fm_bytes train_model(fm_context *ctx, const training_case *test_case, bool is_reversed,
                            fm_fit_cache *cache)
{
    fm_json options = FM_OBJECT;
    for (const fm_json *option = test_case->options; option->key; option++)
        fm_json_set(ctx, &options, option->key, *option);
    /* Without transformers, the trees split on the levels of the large category. */
    fm_model_registry registry = fm_builtin_models;
    registry.transformers = (const fm_transformer *const[]){NULL};
    const fm_train_config *config =
        fm_train_config_parse(ctx, &registry, test_case->learner, &options);
    return fm_train(ctx, config, make_dataset(ctx, test_case, is_reversed), cache).model;
}

static void assert_same_bytes(fm_bytes a, fm_bytes b)
{
    assert_int_equal(a.size, b.size);
    assert_true(memcmp(a.data, b.data, a.size) == 0);
}

static void test_model_is_independent_of_row_order_threads_and_isa(void **state)
{
    for (size_t i = 0; i < FM_LENGTH(training_cases); i++) {
        fm_bytes expected = train_model(*state, &training_cases[i], false, NULL);
        FOR_EACH_ISA(isa)
        {
            fm_context *ctx = test_context_new(isa, isa == FM_ISA_BASELINE ? 3 : 1);
            assert_same_bytes(train_model(ctx, &training_cases[i], true, NULL), expected);
            test_context_free(ctx);
        }
    }
}

static void test_cached_bins_give_identical_model(void **state)
{
    const training_case *test_case = &training_cases[6];
    fm_fit_cache cache = {.ctx = fm_context_create_child(*state)};
    fm_bytes first = train_model(*state, test_case, false, &cache);
    const void *bins = cache.value;
    assert_non_null(bins);
    assert_same_bytes(train_model(*state, test_case, false, &cache), first);
    assert_ptr_equal(cache.value, bins);
}

/* If a threshold or level set disagreed with the bins, the stored model's loss would differ. */
static void assert_trees_reproduce_training_loss(fm_context *ctx, size_t n_rows, bool is_sparse)
{
    training_case test_case = {&fm_boosting_learner,
                               n_rows,
                               0,
                               {NUMBER("n_estimators", 3), NUMBER("subsample", 0.5)},
                               is_sparse};
    const fm_model *model = fm_model_load(ctx, train_model(ctx, &test_case, false, NULL));
    const fm_dataset *data = make_dataset(ctx, &test_case, false);
    const double *scores = fm_model_score_dataset(ctx, model, data);
    const double *y = fm_dataset_copy_targets(ctx, data), *w = fm_dataset_copy_weights(ctx, data);
    double loss = 0, weight = 0;
    for (size_t i = 0; i < test_case.n_rows; i++) {
        loss += (w ? w[i] : 1) * (y[i] - scores[i]) * (y[i] - scores[i]);
        weight += w ? w[i] : 1;
    }
    assert_near(fm_get_finite_array(&model->fields, "history", 3)[2], loss / weight, 1e-7);
}

static void test_stored_trees_reproduce_training_loss(void **state)
{
    assert_trees_reproduce_training_loss(*state, 70000, false);
    assert_trees_reproduce_training_loss(*state, 20000, true);
}

static void test_sparse_bins_store_only_nonzeros(void **state)
{
    fm_context *ctx = *state;
    const fm_dataset *data = make_sparse_dataset(ctx, 900, 0, false);
    size_t n_nonzeros = 0;
    for (int32_t j = 1; j < N_SPARSE_FEATURES; j++) {
        const double *column = fm_dataset_copy_column(ctx, data, j);
        for (size_t i = 0; i < data->n_rows; i++)
            n_nonzeros += column[i] != 0;
    }
    const fm_binned_table *table = fm_bin_dataset(ctx, data, NULL, FM_MAX_BINS, 0);
    assert_null(table->features[0].sparse);
    assert_int_equal(table->sparse->n_columns, N_SPARSE_FEATURES - 1);
    assert_int_equal(table->sparse->n_entries, n_nonzeros);
}

static const fm_binned_table *bin_single_feature(fm_context *ctx, const double *x, size_t n_rows,
                                                 int32_t max_bins)
{
    const double *y = FM_ZEROS(ctx, double, n_rows);
    fm_dataset *data =
        test_create_dataset(ctx, &(test_table){.n_rows = n_rows, .n_features = 1, .x = x, .y = y});
    return fm_bin_dataset(ctx, data, NULL, max_bins, 0);
}

static void test_frequent_value_keeps_other_bins_balanced(void **state)
{
    enum {
        ROWS = 2000,
        BINS = 11
    };
    double x[ROWS];
    for (int i = 0; i < ROWS; i++)
        x[i] = FM_MIN(i, ROWS / 2);
    const fm_binned_table *table = bin_single_feature(*state, x, ROWS, BINS);
    int counts[BINS + 1] = {0};
    assert_int_equal(table->features[0].n_bins, BINS + 1);
    for (size_t i = 0; i < ROWS; i++)
        counts[table->features[0].bin_data[i * table->stride]]++;
    for (int bin = 1; bin < BINS; bin++)
        assert_int_equal(counts[bin], ROWS / 2 / (BINS - 1));
    assert_int_equal(counts[BINS], ROWS / 2);
}

static void test_sampling_retains_rare_extreme_values(void **state)
{
    size_t n_rows = 300000;
    double *x = FM_ZEROS((fm_context *)*state, double, n_rows);
    x[10] = -1;
    x[20] = 1;
    assert_int_equal(bin_single_feature(*state, x, n_rows, FM_MAX_NARROW_BINS)->features[0].n_bins,
                     4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_model_is_independent_of_row_order_threads_and_isa),
        CONTEXT_TEST(test_cached_bins_give_identical_model),
        CONTEXT_TEST(test_stored_trees_reproduce_training_loss),
        CONTEXT_TEST(test_sparse_bins_store_only_nonzeros),
        CONTEXT_TEST(test_frequent_value_keeps_other_bins_balanced),
        CONTEXT_TEST(test_sampling_retains_rare_extreme_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
