/* The group scheduler: buffered inputs, batches of fits, deferred errors and spilled models. */
#include "support.h"

#include <string.h>

#include "core/base/random.h"
#include "core/ingest/group_fit.h"
#include "core/ingest/state.h"
#include "core/registry/learners.h"

#define N_GROUPS (FM_MIN_BUFFERED_GROUPS + 44)
#define ROWS_PER_GROUP 24

typedef struct input_row {
    double x, y;
} input_row;

typedef struct fixture {
    fm_context *ctx;
    fm_input_format row_format;
    fm_group_set *set;
    fm_group *groups; /* N_GROUPS */
} fixture;

static void add_to_collector(fm_collector *collector, input_row row)
{
    fm_collector_get_row_buffer(collector)[0] = row.x;
    fm_collector_add_row(collector, row.y, 1);
}

static void read_buffered_rows(const fm_group *group, fm_collector *collector)
{
    for (uint32_t i = 0; i < group->queue.n_inputs; i++) {
        input_row row;
        memcpy(&row, fm_input_buffer_get(group->set->buffer, &group->queue, i)->bytes, sizeof row);
        add_to_collector(collector, row);
    }
}

static void add_to_group(fm_group *group, input_row row)
{
    if (fm_group_buffer_row(group, (fm_bytes){&row, sizeof row}))
        return;
    if (!group->collector)
        fm_group_create_collector(group);
    add_to_collector(group->collector, row);
}

static input_row make_row(size_t group_index, size_t row_index)
{
    double x = fm_random_to_uniform(fm_random(group_index, row_index));
    return (input_row){x, 0.5 + (double)group_index * x + x * x};
}

static fixture create_fixture(fm_context *ctx, const char *algorithm)
{
    static const fm_column columns[] = {{.name = "x", .source_type = FM_SOURCE_FLOAT},
                                        {.name = "y", .source_type = FM_SOURCE_FLOAT}};
    const fm_train_config *config = fm_train_config_new(ctx, fm_find_learner(ctx, algorithm), NULL);
    fm_table table = {.n_columns = 2,
                      .columns = columns,
                      .target = "y",
                      .storage_mode =
                          fm_is_single_pass(config) ? FM_STORE_ACCUMULATOR : FM_STORE_ROWS,
                      .has_groups = true};
    ctx->may_spill = false;
    return (fixture){.ctx = ctx,
                     .row_format = {fm_layout_new(ctx, config, &table), read_buffered_rows},
                     .set = fm_group_set_new(fm_context_create_child(ctx)),
                     .groups = FM_ZEROS(ctx, fm_group, N_GROUPS)};
}

/* The first row of most groups arrives before the set has a buffer. */
static void add_interleaved_rows(fixture *test)
{
    for (size_t row = 0; row < ROWS_PER_GROUP; row++)
        for (size_t i = 0; i < N_GROUPS; i++) {
            if (row == 0) {
                fm_group_set_add(test->set, &test->groups[i]);
                test->groups[i].format = &test->row_format;
            }
            add_to_group(&test->groups[i], make_row(i, row));
        }
}

static fm_collector *collect_rows(fm_context *ctx, const fixture *test, size_t group_index,
                                  size_t first_row, size_t end_row)
{
    fm_collector *collector = fm_collector_new(ctx, test->row_format.layout);
    for (size_t row = first_row; row < end_row; row++)
        add_to_collector(collector, make_row(group_index, row));
    return collector;
}

/*
 * Fits the group if it has no result and marks it as returned, like an aggregate's final function.
 */
static const fm_group_result *request_result(const fixture *test, size_t group_index)
{
    fm_group *group = &test->groups[group_index];
    if (!group->result) {
        fm_context *ctx = fm_context_create_child(test->ctx);
        fm_group_fit(ctx, group);
        fm_free(test->ctx, ctx);
    }
    fm_group_mark_returned(group);
    return group->result;
}

/* Each model must equal, byte for byte, that of a collector with only its group's rows. */
static void assert_models_match_separate_fits(const fixture *test)
{
    for (size_t i = 0; i < N_GROUPS; i++) {
        const fm_group_result *result = request_result(test, i);
        fm_context *ctx = fm_context_create_child(test->ctx);
        const char *notice;
        fm_bytes actual = result->trained.model;
        fm_bytes expected =
            fm_collector_train(ctx, collect_rows(ctx, test, i, 0, ROWS_PER_GROUP), false, &notice)
                .model;
        if (result->is_spilled) {
            void *buffer = fm_alloc(ctx, actual.size, 1);
            fm_group_read_spilled_model(&test->groups[i], buffer);
            actual.data = buffer;
        }
        assert_int_equal(actual.size, expected.size);
        assert_memory_equal(actual.data, expected.data, expected.size);
        fm_free(test->ctx, ctx);
    }
}

static void test_interleaved_groups_match_separate_fits(void **state)
{
    const char *algorithms[] = {"linear", "tree"};
    for (size_t i = 0; i < FM_LENGTH(algorithms); i++) {
        fixture test = create_fixture(*state, algorithms[i]);
        add_interleaved_rows(&test);
        assert_null(test.groups[N_GROUPS - 1].collector);
        request_result(&test, 0);
        assert_non_null(test.groups[1].result); /* fitted in the same batch */
        assert_false(test.groups[1].result->was_returned);
        assert_models_match_separate_fits(&test);
    }
}

static void test_full_buffer_is_flushed_to_collectors(void **state)
{
    fm_context *ctx = *state;
    ctx->platform->memory_limit = (size_t)6 << 20; /* one chunk, smaller than all the rows */
    fixture test = create_fixture(ctx, "linear");
    add_interleaved_rows(&test);
    assert_non_null(test.groups[N_GROUPS - 1].collector);
    assert_true(fm_group_set_is_full(test.set));
    ctx->platform->memory_limit = SIZE_MAX / 2;
    assert_models_match_separate_fits(&test);
}

static void test_buffered_states_are_merged(void **state)
{
    fixture test = create_fixture(*state, "tree");
    fm_input_format state_format = {.layout = test.row_format.layout};
    for (size_t first = 0; first < ROWS_PER_GROUP; first += ROWS_PER_GROUP / 2)
        for (size_t i = 0; i < N_GROUPS; i++) {
            fm_context *ctx = fm_context_create_child(test.ctx);
            fm_collector *worker = collect_rows(ctx, &test, i, first, first + ROWS_PER_GROUP / 2);
            if (first == 0)
                fm_group_set_add(test.set, &test.groups[i]);
            fm_group_add_state(&test.groups[i], &state_format,
                               fm_state_write(ctx, worker, (fm_bytes){"", 0}));
            fm_free(test.ctx, ctx);
        }
    assert_int_equal(test.groups[N_GROUPS - 1].queue.n_inputs, 2);
    assert_models_match_separate_fits(&test);
}

static void test_error_in_batch_affects_only_its_group(void **state)
{
    fixture test = create_fixture(*state, "linear");
    add_interleaved_rows(&test);
    add_to_group(&test.groups[1], (input_row){INFINITY, 1});
    assert_null(request_result(&test, 0)->error);
    assert_int_equal(test.groups[1].result->error->code, FM_DATA_EXCEPTION);
    assert_non_null(request_result(&test, 2)->trained.model.data);
}

static void test_returned_models_spill_and_read_back(void **state)
{
    fixture test = create_fixture(*state, "tree");
    add_interleaved_rows(&test);
    assert_false(request_result(&test, 0)->is_spilled);
    test.set->returned_bytes = test.ctx->platform->memory_limit;
    assert_models_match_separate_fits(&test);
    size_t spill_size = test_get_platform(test.ctx)->spill_size;
    assert_true(test.groups[1].result->is_spilled);
    assert_models_match_separate_fits(&test); /* a rescan writes nothing more */
    assert_int_equal(test_get_platform(test.ctx)->spill_size, spill_size);
}

static void test_standalone_regression_accepts_rows_after_fit(void **state)
{
    fixture test = create_fixture(*state, "linear");
    fm_group group = {.format = &test.row_format, .ctx = fm_context_create_child(test.ctx)};
    fm_group_skip_rows(&group, 3);
    for (size_t row = 0; row < ROWS_PER_GROUP; row++) {
        add_to_group(&group, make_row(1, row));
        if (row % 8 == 7)
            assert_non_null(fm_group_fit(test.ctx, &group).trained.model.data);
    }
    assert_null(group.result);
    assert_int_equal(group.collector->n_rows, ROWS_PER_GROUP);
    assert_int_equal(group.collector->n_skipped_rows, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_interleaved_groups_match_separate_fits),
        CONTEXT_TEST(test_full_buffer_is_flushed_to_collectors),
        CONTEXT_TEST(test_buffered_states_are_merged),
        CONTEXT_TEST(test_error_in_batch_affects_only_its_group),
        CONTEXT_TEST(test_returned_models_spill_and_read_back),
        CONTEXT_TEST(test_standalone_regression_accepts_rows_after_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
