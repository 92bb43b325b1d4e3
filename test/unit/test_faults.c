/*
 * Trains, loads and scores every test configuration while the Nth allocation fails or the Nth poll
 * interrupts. The sanitizers and test_context_free() then detect memory errors and leaks.
 * FITMODEL_FAULTS sets the maximum faults of each type per configuration; `make soak` raises it.
 */
#include <stdlib.h>
#include <string.h>

#include "support.h"
#include "support_configs.h"

#include "core/registry/learners.h"
#include "core/registry/models.h"

#define SMALL_ROWS 60
#define THREADED_ROWS 40000 /* several blocks, so that worker threads are used */
#define THREADED_COSTLY_ROWS 1500

typedef struct training_job {
    const test_config *config;
    size_t n_rows;
    fm_bytes model;
    const double *scores;
    size_t n_scores;
} training_job;

static long n_faults_injected;

static void train_and_score(fm_context *ctx, void *arg)
{
    training_job *job = arg;
    job->model = test_train_model(ctx, job->config, job->n_rows);
    const fm_model *model = fm_model_load(ctx, job->model);
    const fm_dataset *rows = test_create_config_dataset(ctx, job->config, job->n_rows);
    job->scores = fm_model_score_dataset(ctx, model, rows);
    job->n_scores = job->n_rows * (size_t)model->n_responses;
    fm_model_summarize(ctx, model);
}

static void assert_same_result(const training_job *actual, const training_job *expected)
{
    assert_int_equal(actual->model.size, expected->model.size);
    assert_true(memcmp(actual->model.data, expected->model.data, expected->model.size) == 0);
    assert_true(memcmp(actual->scores, expected->scores, expected->n_scores * sizeof(double)) == 0);
}

static void run_with_fault(const training_job *reference, int threads, long allocation, long poll)
{
    fm_context *ctx = test_context_new(fm_detect_isa(), threads);
    test_platform *platform = test_get_platform(ctx);
    platform->failing_allocation = allocation;
    platform->interrupting_poll = poll;
    training_job job = {.config = reference->config, .n_rows = reference->n_rows};
    test_outcome outcome = test_run(ctx, train_and_score, &job);
    if (outcome == TEST_RETURNED) {
        /*
         * With threads the counts vary, so the fault may not occur. The result must then be intact.
         */
        assert_true(threads > 1);
        assert_same_result(&job, reference);
    } else if (allocation) {
        assert_int_equal(outcome, TEST_FAILED);
        assert_int_equal(platform->error.code, FM_OUT_OF_MEMORY);
    } else
        assert_int_equal(outcome, TEST_INTERRUPTED);
    n_faults_injected += outcome != TEST_RETURNED;
    test_context_free(ctx);
}

/* Injects up to `max_faults` faults of each type, evenly spaced over a fault-free reference run. */
static void inject_faults(const test_config *config, size_t n_rows, int threads, long max_faults)
{
    fm_context *ctx = test_context_new(fm_detect_isa(), threads);
    training_job reference = {.config = config, .n_rows = n_rows};
    if (test_run(ctx, train_and_score, &reference) != TEST_RETURNED)
        fail_msg("%s", test_get_platform(ctx)->error.message);
    long n_allocations = test_get_platform(ctx)->n_allocations,
         n_polls = test_get_platform(ctx)->n_polls;
    assert_true(n_polls > 0);
    for (long i = 0, n = FM_MIN(max_faults, n_allocations); i < n; i++)
        run_with_fault(&reference, threads, 1 + (2 * i + 1) * n_allocations / (2 * n), 0);
    for (long i = 0, n = FM_MIN(max_faults, n_polls); i < n; i++)
        run_with_fault(&reference, threads, 0, 1 + (2 * i + 1) * n_polls / (2 * n));
    test_context_free(ctx);
}

static long get_max_faults(void)
{
    const char *count = getenv("FITMODEL_FAULTS");
    return count ? strtol(count, NULL, 10) : 40;
}

static size_t get_threaded_row_count(const test_config *config)
{
    bool quadratic = strstr(config->options, "kernel") || !strcmp(config->algorithm, "knn");
    return quadratic || config->is_raw ? THREADED_COSTLY_ROWS : THREADED_ROWS;
}

static void test_recovers_from_faults(void **state)
{
    const test_config *config = *state;
    inject_faults(config, SMALL_ROWS, 1, get_max_faults());
    inject_faults(config, get_threaded_row_count(config), 3, FM_MIN(get_max_faults() / 40, 4));
}

static void test_every_learner_has_a_config(void **state)
{
    for (const fm_learner *const *learner = fm_learners; *learner; learner++) {
        size_t i = 0;
        while (i < n_test_configs && strcmp(test_configs[i].algorithm, (*learner)->name) != 0)
            i++;
        assert_true(i < n_test_configs);
    }
}

int main(int argc, char **argv)
{
    fm_context *ctx = test_context_new(FM_ISA_BASELINE, 1);
    const size_t n_configs = n_test_configs + n_test_raw_configs;
    struct CMUnitTest *tests = FM_ZEROS(ctx, struct CMUnitTest, n_configs + 1);
    for (size_t i = 0; i < n_configs; i++) {
        const test_config *config =
            i < n_test_configs ? &test_configs[i] : &test_raw_configs[i - n_test_configs];
        tests[i].name = fm_format(ctx, "%s %d %s%s", config->algorithm, config->n_classes,
                                  config->options, config->is_raw ? " (raw)" : "");
        tests[i].test_func = test_recovers_from_faults;
        tests[i].initial_state = (void *)config;
    }
    tests[n_configs] = (struct CMUnitTest)cmocka_unit_test(test_every_learner_has_a_config);
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    int failed = _cmocka_run_group_tests("faults", tests, n_configs + 1, NULL, NULL);
    print_message("%ld faults injected\n", n_faults_injected);
    test_context_free(ctx);
    return failed;
}
