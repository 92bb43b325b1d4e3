/* Renders plots under the sanitizers. The system tests check the content of the plots. */
#include "support.h"

#include <string.h>

#include "core/algorithms/linear/train/learners.h"
#include "core/algorithms/tree/train/learners.h"
#include "core/plot/plots.h"
#include "core/registry/learners.h"
#include "core/registry/models.h"
#include "core/train/learner.h"

#define N_ROWS 900
#define N_FEATURES 3

typedef struct plot_input {
    const fm_model *model;
    const fm_dataset *data;
} plot_input;

/* The second feature has NULLs, and the third is categorical with 30 categories. */
static plot_input train_test_model(fm_context *ctx, const fm_learner *learner, int32_t n_classes)
{
    double *x = test_generate_normals(ctx, (size_t)N_ROWS * N_FEATURES, 1), y[N_ROWS];
    for (size_t i = 0; i < N_ROWS; i++) {
        double *row = x + i * N_FEATURES, signal = row[0] + row[1] + row[2];
        y[i] = n_classes ? floor(n_classes / (1 + exp(-signal))) : signal;
        row[1] = i % 9 ? row[1] : NAN;
        row[2] = (double)(i % 30);
    }
    const fm_dataset *data =
        test_create_dataset(ctx, &(test_table){.n_rows = N_ROWS,
                                               .n_features = N_FEATURES,
                                               .x = x,
                                               .y = y,
                                               .n_classes = n_classes,
                                               .n_levels = (int32_t[]){0, 0, 30}});
    fm_trained_model trained = fm_train(ctx, fm_train_config_new(ctx, learner, NULL), data, NULL);
    return (plot_input){fm_model_load(ctx, trained.model), data};
}

static void render_plots(fm_context *ctx, void *arg)
{
    const plot_input *input = arg;
    assert_non_null(
        strstr(fm_render_report(ctx, input->model, "name", input->data, "rows"), "</svg>"));
    assert_non_null(strstr(fm_plot_boundary(ctx, input->model, input->data, 1, 2), "</svg>"));
}

static void test_plots_render_for_every_task(void **state)
{
    const int32_t class_counts[] = {0, 2, 3, 50};
    for (size_t i = 0; i < FM_LENGTH(class_counts); i++) {
        plot_input tree = train_test_model(*state, &fm_tree_learner, class_counts[i]);
        render_plots(*state, &tree);
    }
    plot_input linear = train_test_model(*state, &fm_logistic_learner, 4);
    render_plots(*state, &linear);
}

static void test_rendering_handles_allocation_failure(void **state)
{
    fm_context *ctx = *state;
    test_platform *platform = test_get_platform(ctx);
    plot_input tree = train_test_model(ctx, &fm_tree_learner, 2);
    long initial_allocations = platform->n_allocations;
    render_plots(ctx, &tree);
    long n_allocations = platform->n_allocations - initial_allocations;
    for (long failure_index = 1; failure_index < n_allocations;
         failure_index += n_allocations / 20) {
        platform->failing_allocation = platform->n_allocations + failure_index;
        assert_int_equal(test_run(ctx, render_plots, &tree), TEST_FAILED);
        assert_int_equal(platform->error.code, FM_OUT_OF_MEMORY);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_plots_render_for_every_task),
        CONTEXT_TEST(test_rendering_handles_allocation_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
