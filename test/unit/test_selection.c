/*
 * Tests model selection and inspection with an allocation failure or a cancellation injected at
 * each point in turn.
 */
#include "support.h"

#include "core/algorithms/svm/learner.h"
#include "core/algorithms/tree/train/learners.h"
#include "core/inspect/perturbation.h"
#include "core/registry/learners.h"
#include "core/registry/models.h"
#include "core/selection/holdout.h"
#include "core/selection/search_space.h"
#include "core/selection/selection.h"

#define N_ROWS 60
#define N_FEATURES 3

typedef struct search_test {
    const fm_dataset *data;
    const char *expected; /* the result rows without a fault */
} search_test;

static const fm_dataset *create_noisy_dataset(fm_context *ctx)
{
    double *x = test_generate_normals(ctx, (size_t)N_ROWS * N_FEATURES, 0), y[N_ROWS];

    for (size_t row = 0; row < N_ROWS; row++) {
        double *cells = x + row * N_FEATURES;
        y[row] = cells[0] + cells[2] > 0;
        cells[2] = (double)(row % 4);
    }
    return test_create_dataset(ctx, &(test_table){N_ROWS, N_FEATURES, x, y, .n_classes = 2,
                                                  .n_levels = (const int32_t[]){0, 0, 4}});
}

static fm_selection create_selection(fm_context *ctx, const search_test *test)
{
    return (fm_selection){test->data, fm_train_config_new(ctx, &fm_tree_learner, NULL),
                          .n_folds = 3};
}

static void assert_expected_rows(fm_context *ctx, search_test *test, fm_json rows)
{
    const char *text = fm_json_format(ctx, &rows);

    if (test->expected)
        assert_string_equal(text, test->expected);
    else
        test->expected = text;
}

static void run_cross_validation(fm_context *ctx, void *arg)
{
    fm_selection selection = create_selection(ctx, arg);
    assert_expected_rows(ctx, arg, fm_cross_validate(ctx, &selection));
}

static void run_feature_selection(fm_context *ctx, void *arg)
{
    fm_selection selection = create_selection(ctx, arg);
    assert_expected_rows(ctx, arg, fm_select_features(ctx, &selection, false, N_FEATURES));
}

static void run_grid_search(fm_context *ctx, void *arg)
{
    fm_selection selection = create_selection(ctx, arg);
    fm_json options = FM_OBJECT, axes = FM_OBJECT, depths = FM_ARRAY;

    fm_json_push(ctx, &depths, fm_json_make_number(1));
    fm_json_push(ctx, &depths, fm_json_make_number(3));
    fm_json_set(ctx, &axes, "max_depth", depths);
    fm_grid grid = fm_grid_new(ctx, &fm_tree_learner, &options, &axes, 2);
    assert_expected_rows(ctx, arg, fm_run_grid_search(ctx, &selection, &grid));
}

static void run_holdout_and_inspection(fm_context *ctx, void *arg)
{
    fm_selection selection = create_selection(ctx, arg);
    fm_fit_result result = fm_train_with_holdout(ctx, selection.config, selection.data, 0.2);
    fm_inspection inspection = {fm_model_load(ctx, result.trained.model), selection.data, 40, 0};
    fm_json rows = fm_compute_permutation_importance(ctx, &inspection, NULL, 2);

    fm_json_push(ctx, &rows, fm_compute_partial_dependence(ctx, &inspection, 0, 3));
    fm_json_push(ctx, &rows, result.metrics);
    assert_expected_rows(ctx, arg, rows);
}

/* A run either fails with the injected cause or returns the expected rows, and leaks nothing. */
static void inject_faults(fm_context *ctx, void (*body)(fm_context *ctx, void *arg), long step)
{
    test_platform *platform = test_get_platform(ctx);
    search_test test = {create_noisy_dataset(ctx), NULL};
    long n_allocations, n_polls, n_interrupted = 0;
    fm_mark mark;

    platform->n_allocations = platform->n_polls = 0;
    assert_int_equal(test_run(ctx, body, &test), TEST_RETURNED);
    n_allocations = platform->n_allocations;
    n_polls = platform->n_polls;
    mark = fm_get_mark(ctx);
    for (long fault_index = 1; fault_index <= n_allocations + n_polls; fault_index += step) {
        test_outcome outcome;

        platform->n_allocations = platform->n_polls = 0;
        platform->failing_allocation = fault_index <= n_allocations ? fault_index : 0;
        platform->interrupting_poll =
            fault_index <= n_allocations ? 0 : fault_index - n_allocations;
        outcome = test_run(ctx, body, &test);
        if (outcome == TEST_FAILED)
            assert_int_equal(platform->error.code, FM_OUT_OF_MEMORY);
        n_interrupted += outcome == TEST_INTERRUPTED;
        fm_release_to_mark(ctx, mark);
    }
    assert_true(n_interrupted > 0);
}

static void test_cross_validation_recovers_from_faults(void **state)
{
    inject_faults(*state, run_cross_validation, 1);
}

static void test_grid_search_recovers_from_faults(void **state)
{
    inject_faults(*state, run_grid_search, 1);
}

static void test_feature_selection_recovers_from_faults(void **state)
{
    inject_faults(*state, run_feature_selection, 17);
}

static void test_holdout_and_inspection_recover_from_faults(void **state)
{
    inject_faults(*state, run_holdout_and_inspection, 3);
}

/* The SIMD loads that compute the target's SD read past the last row, into a block's padding. */
static void test_svm_search_space_scales_with_target_sd(void **state)
{
    fm_context *ctx = *state;
    double x[N_ROWS], y[N_ROWS];
    fm_search_space spaces[FM_MAX_SEARCH_SPACES];

    for (size_t row = 0; row < N_ROWS; row++) {
        x[row] = (double)row;
        y[row] = row % 2 ? 7 : -7;
    }
    const fm_dataset *data = test_create_dataset(ctx, &(test_table){N_ROWS, 1, x, y});
    const fm_train_config *config = fm_train_config_new(ctx, &fm_svm_learner, &FM_OBJECT);
    size_t count =
        fm_build_search_spaces(ctx, &(fm_search_config){data, N_ROWS, config, 3, 3}, spaces);
    const fm_search_space *svm = &spaces[count - 2];

    assert_ptr_equal(svm->learner, &fm_svm_learner);
    assert_true(fm_json_get(&svm->initial_options, "c")->number == 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_cross_validation_recovers_from_faults),
        CONTEXT_TEST(test_grid_search_recovers_from_faults),
        CONTEXT_TEST(test_feature_selection_recovers_from_faults),
        CONTEXT_TEST(test_holdout_and_inspection_recover_from_faults),
        CONTEXT_TEST(test_svm_search_space_scales_with_target_sd),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
