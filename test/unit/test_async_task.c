/* Tests parallel loops inside an async task, in which the awaiting thread takes part. */
#include "support.h"

#include "core/base/threads.h"

#define N_TASKS 40

typedef struct loop_state {
    fm_task *task;
    int run_counts[N_TASKS];
} loop_state;

static void increment_run_count(fm_context *ctx, void *arg, size_t index)
{
    loop_state *state = arg;
    (void)FM_NEW(ctx, char, 100);
    state->run_counts[index]++;
}

static void run_two_loops(fm_context *ctx, void *arg, size_t index)
{
    (void)index;
    const loop_state *state = arg;
    fm_parallel_for(ctx, N_TASKS, state->task, arg);
    fm_parallel_for(ctx, N_TASKS, state->task, arg);
}

static void test_concurrent_loops_run_each_task_once(void **state)
{
    (void)state;
    for (int n_threads = 2; n_threads <= 4; n_threads++) {
        fm_context *ctx = test_context_new(fm_detect_isa(), n_threads);
        fm_async_task *async_tasks[] = {fm_async_task_new(ctx), fm_async_task_new(ctx)};
        loop_state loop_states[] = {
            {increment_run_count}, {increment_run_count}, {increment_run_count}};
        const int n_rounds = 100;
        for (int round = 0; round < n_rounds; round++) {
            fm_async_task_start(async_tasks[0], run_two_loops, &loop_states[0]);
            fm_async_task_start(async_tasks[1], run_two_loops, &loop_states[1]);
            run_two_loops(ctx, &loop_states[2], 0);
            if (round % 7 == 0)
                fm_stop_threads(ctx->platform);
            fm_async_task_await(async_tasks[round % 2]);
            fm_async_task_await(async_tasks[1 - round % 2]);
        }
        for (size_t j = 0; j < FM_LENGTH(loop_states); j++)
            for (size_t i = 0; i < N_TASKS; i++)
                assert_int_equal(loop_states[j].run_counts[i], 2 * n_rounds);
        test_context_free(ctx);
    }
}

static void spin_until_cancelled(fm_context *ctx, void *arg, size_t index)
{
    (void)arg;
    (void)index;
    for (;;)
        fm_check_interrupts(ctx);
}

static void fail_first_task(fm_context *ctx, void *arg, size_t index)
{
    if (index == 0)
        fm_fail(ctx, FM_DATA_EXCEPTION, "Hint.", "first task");
    spin_until_cancelled(ctx, arg, index);
}

static void run_async_task(fm_context *ctx, void *arg)
{
    fm_async_task *async_task = fm_async_task_new(ctx);
    loop_state main_thread_state = {increment_run_count};
    fm_async_task_start(async_task, run_two_loops, arg);
    /* Give a worker time to claim the task, without an interrupt check before the await. */
    for (size_t i = 0; i < 100 * N_TASKS; i++)
        increment_run_count(ctx, &main_thread_state, i % N_TASKS);
    fm_async_task_await(async_task);
}

static void test_await_rethrows_task_error(void **state)
{
    for (int round = 0; round < 20; round++) {
        assert_int_equal(test_run(*state, run_async_task, &(loop_state){fail_first_task}),
                         TEST_FAILED);
        assert_string_equal(test_get_platform(*state)->error.message, "first task");
    }
}

static void test_interrupted_await_cancels_task(void **state)
{
    test_platform *platform = test_get_platform(*state);
    for (long poll = 1; poll <= 20; poll++) {
        platform->interrupting_poll = platform->n_polls + poll * poll;
        assert_int_equal(test_run(*state, run_async_task, &(loop_state){spin_until_cancelled}),
                         TEST_INTERRUPTED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_concurrent_loops_run_each_task_once),
        CONTEXT_TEST(test_await_rethrows_task_error),
        CONTEXT_TEST(test_interrupted_await_cancels_task),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
