/* Tests the allocator, error handling, the thread pool, sorting, serialization and spilling. */
#include "support.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/sort.h"
#include "core/base/threads.h"

static void test_realloc_preserves_position_before_mark(void **state)
{
    fm_context *ctx = *state;
    char *text = fm_strdup(ctx, "kept");
    fm_mark mark = fm_get_mark(ctx);
    size_t initial_bytes = ctx->platform->memory_used;
    (void)FM_NEW(ctx, char, 1000);
    text = fm_realloc(ctx, text, 105, 1);
    fm_release_to_mark(ctx, mark);
    assert_string_equal(text, "kept");
    assert_int_equal(ctx->platform->memory_used, initial_bytes + 100);
    assert_int_equal((uintptr_t)text % 64, 0);
}

static void test_arena_reuses_block_then_falls_back_to_platform(void **state)
{
    fm_context *ctx = *state;
    char *parent_text = fm_strdup(ctx, "outer");
    fm_context *arena_ctx = fm_context_create_arena(ctx),
               *child_ctx = fm_context_create_child(arena_ctx);
    size_t initial_bytes = ctx->platform->memory_used;
    for (int i = 0; i < 1000; i++) {
        fm_mark mark = fm_get_mark(child_ctx);
        assert_int_equal((uintptr_t)FM_ZEROS(child_ctx, char, i) % 64, 0);
        fm_release_to_mark(child_ctx, mark);
    }
    assert_int_equal(ctx->platform->memory_used, initial_bytes);
    parent_text = fm_realloc(child_ctx, parent_text, 100, 1);
    char *blocks[100];
    for (size_t i = 0; i < FM_LENGTH(blocks); i++)
        blocks[i] = memset(FM_NEW(child_ctx, char, 1000), (int)i, 1000);
    for (size_t i = 0; i < FM_LENGTH(blocks); i++)
        assert_int_equal(blocks[i][0] + blocks[i][999], 2 * i);
    fm_free(ctx, arena_ctx);
    assert_string_equal(parent_text, "outer");
    fm_free(ctx, parent_text);
    assert_int_equal(ctx->platform->memory_used, 0);
}

static void allocate_over_budget(fm_context *ctx, void *count)
{
    (void)FM_NEW(ctx, char, 100);
    (void)FM_NEW(ctx, double, *(size_t *)count);
}

static void test_budget_and_overflow_errors_free_memory(void **state)
{
    fm_context *ctx = *state;
    size_t counts[] = {1 << 20, SIZE_MAX / 4};
    ctx->platform->memory_limit = 1 << 20;
    for (size_t i = 0; i < FM_LENGTH(counts); i++) {
        fm_error error;
        assert_false(fm_try(ctx, allocate_over_budget, &counts[i], &error));
        assert_int_equal(error.code, FM_OUT_OF_MEMORY);
        assert_int_equal(ctx->platform->memory_used, 0);
    }
}

static void compute_square(fm_context *ctx, void *arg, size_t index)
{
    size_t **results = arg;
    (void)FM_NEW(ctx, char, 100);
    results[index] = fm_alloc_for_caller(ctx, 1, sizeof(size_t));
    *results[index] = index * index;
}

static void test_parallel_for_runs_every_task(void **state)
{
    size_t *results[1000];
    for (size_t count = 0; count <= FM_LENGTH(results); count = count * 3 + 1) {
        fm_parallel_for(*state, count, compute_square, results);
        for (size_t i = 0; i < count; i++)
            assert_int_equal(*results[i], i * i);
    }
}

static void spin_until_cancelled(fm_context *ctx, void *arg)
{
    (void)arg;
    for (;;)
        fm_check_interrupts(ctx);
}

static void fail_or_spin(fm_context *ctx, void *arg, size_t index)
{
    fm_error error;
    if (index == 1)
        fm_fail(ctx, FM_DATA_EXCEPTION, "Hint.", "task %zu", index);
    fm_try(ctx, spin_until_cancelled, arg, &error);
    abort(); /* fm_try() must not catch a cancellation */
}

static void run_failing_loop(fm_context *ctx, void *arg)
{
    fm_parallel_for(ctx, 100, fail_or_spin, arg);
}

static void test_task_error_cancels_other_tasks(void **state)
{
    fm_error error;
    assert_false(fm_try(*state, run_failing_loop, NULL, &error));
    assert_string_equal(error.message, "task 1");
}

static void fail_on_500th_call(fm_context *ctx, void *count, size_t index)
{
    (void)index;
    if (++*(int *)count == 500)
        fm_fail(ctx, FM_DATA_EXCEPTION, "Hint.", "reached");
}

static void run_async_task_until_error(fm_context *ctx, void *count)
{
    fm_async_task *async_task = fm_async_task_new(ctx);
    size_t *results[4];
    for (int round = 0;; round++) {
        fm_async_task_start(async_task, fail_on_500th_call, count);
        if (round % 7 == 0)
            fm_stop_threads(ctx->platform);
        fm_parallel_for(ctx, round % 5, compute_square, results);
        fm_async_task_await(async_task);
        assert_int_equal(*(int *)count, round + 1);
    }
}

static void test_async_task_runs_once_across_pool_restarts(void **state)
{
    fm_error error;
    int count = 0;
    assert_false(fm_try(*state, run_async_task_until_error, &count, &error));
    assert_int_equal(count, 500);
}

static void test_argsort_is_stable_for_each_distribution(void **state)
{
    fm_context *ctx = *state;
    const size_t counts[] = {0, 1, 24, 25, 1000, 70000, 200000};
    for (size_t c = 0; c < FM_LENGTH(counts); c++) {
        for (int distribution = 0; distribution < 4; distribution++) {
            size_t count = counts[c];
            double *values = test_generate_normals(ctx, count, distribution);
            for (size_t i = 0; distribution && i < count; i++)
                values[i] = distribution == 1   ? round(values[i])
                            : distribution == 2 ? exp(200 * values[i])
                                                : (i % 50 ? 1 + values[i] * 1e-14 : NAN);
            const uint32_t *order = fm_argsort(ctx, values, count);
            size_t n_inversions = 0;
            for (size_t i = 1; i < count; i++) {
                double a = values[order[i - 1]], b = values[order[i]];
                bool tied = a == b || (isnan(a) && isnan(b));
                n_inversions += !(tied ? order[i - 1] < order[i] : a < b || isnan(b));
            }
            assert_int_equal(n_inversions, 0);
        }
    }
}

static void test_format_number_round_trips(void **state)
{
    assert_string_equal(fm_format_number(*state, 1.7e15), "1700000000000000");
    assert_string_equal(fm_format_number(*state, -0.0), "0");
    assert_true(strtod(fm_format_number(*state, 1.7e15 + 0.5), NULL) == 1.7e15 + 0.5);
}

static void open_reader(fm_context *ctx, void *bytes)
{
    fm_reader_open(ctx, FM_MODEL, *(fm_bytes *)bytes);
}

static void test_any_bit_flip_is_detected_as_corruption(void **state)
{
    fm_context *ctx = *state;
    fm_writer *writer = fm_writer_new(ctx, FM_MODEL);
    fm_put_number(writer, "slope", 2.5);
    fm_put_texts(writer, "levels", (const char *[]){"", "서울"}, 2);
    fm_bytes bytes = fm_writer_finish(writer);
    /* Header: 16 bytes. The number: 16 + 8. The strings: 16 + 8. */
    assert_int_equal(bytes.size, 64);
    fm_reader reader = fm_reader_open(ctx, FM_MODEL, bytes);
    size_t count;
    assert_true(fm_get_number(&reader, "slope") == 2.5);
    assert_string_equal(fm_get_texts(&reader, "levels", &count)[1], "서울");
    for (size_t bit = 0; bit < 8 * bytes.size; bit++) {
        fm_error error;
        ((uint8_t *)bytes.data)[bit / 8] ^= 1 << bit % 8;
        assert_false(fm_try(ctx, open_reader, &bytes, &error));
        assert_int_equal(error.code, FM_CORRUPT_DATA);
        ((uint8_t *)bytes.data)[bit / 8] ^= 1 << bit % 8;
    }
}

static void test_spilled_rows_round_trip(void **state)
{
    fm_context *ctx = *state;
    const size_t n_rows = 200000;
    double *x = malloc(n_rows * 8 * sizeof *x);
    for (size_t i = 0; i < n_rows * 8; i++)
        x[i] = (double)i;
    ctx->platform->memory_limit = 10 << 20;
    fm_dataset *data = test_create_dataset(ctx, &(test_table){n_rows, 8, .x = x, .y = x});
    assert_false(fm_dataset_is_in_memory(data));
    for (int round = 0; round < 2; round++) {
        double *column = fm_dataset_copy_column(ctx, data, 3);
        size_t n_mismatches = 0;
        for (size_t i = 0; i < n_rows; i++)
            n_mismatches += column[i] != (double)(8 * i + 3);
        assert_int_equal(n_mismatches, 0);
        fm_free(ctx, column);
        fm_dataset_reserve_memory(ctx, data, 9 << 20);
        assert_true(fm_get_available_memory(ctx) >= 9 << 20);
    }
    free(x);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_realloc_preserves_position_before_mark),
        CONTEXT_TEST(test_arena_reuses_block_then_falls_back_to_platform),
        CONTEXT_TEST(test_budget_and_overflow_errors_free_memory),
        CONTEXT_TEST(test_parallel_for_runs_every_task),
        CONTEXT_TEST(test_task_error_cancels_other_tasks),
        CONTEXT_TEST(test_async_task_runs_once_across_pool_restarts),
        CONTEXT_TEST(test_argsort_is_stable_for_each_distribution),
        CONTEXT_TEST(test_format_number_round_trips),
        CONTEXT_TEST(test_any_bit_flip_is_detected_as_corruption),
        CONTEXT_TEST(test_spilled_rows_round_trip),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
