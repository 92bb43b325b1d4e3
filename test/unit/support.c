/* The test platform, with fault injection and leak detection, and general test utilities. */
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "core/base/random.h"
#include "core/base/threads.h"

static void *allocate_memory(fm_platform *platform, size_t bytes)
{
    test_platform *test = (test_platform *)platform;
    if (++test->n_allocations == test->failing_allocation)
        return NULL;
    void *memory = malloc(bytes);
    if (memory)
        test->live_bytes += bytes;
    return memory;
}

static void release_memory(fm_platform *platform, void *memory, size_t bytes)
{
    ((test_platform *)platform)->live_bytes -= bytes;
    free(memory);
}

static _Noreturn void longjmp_to_test_run(fm_context *ctx, test_outcome outcome)
{
    test_platform *test = test_get_platform(ctx);
    if (!test->jump_buffer) {
        fprintf(stderr, "unexpected failure: %s\n%s\n", test->error.message, test->error.detail);
        abort();
    }
    fm_stop_threads(ctx->platform);
    longjmp(*test->jump_buffer, (int)outcome);
}

static void count_poll(fm_context *ctx)
{
    test_platform *test = test_get_platform(ctx);
    if (++test->n_polls == test->interrupting_poll)
        longjmp_to_test_run(ctx, TEST_INTERRUPTED);
}

static void record_failure(fm_context *ctx, const fm_error *error)
{
    test_get_platform(ctx)->error = *error;
    longjmp_to_test_run(ctx, TEST_FAILED);
}

static uint64_t write_spill_file(fm_context *ctx, void **file, const void *bytes, size_t size)
{
    test_platform *test = test_get_platform(ctx);
    size_t offset = test->spill_size;
    char *resized = realloc(test->spill_data, offset + size);
    if (!resized)
        abort();
    memcpy(resized + offset, bytes, size);
    test->spill_data = resized;
    test->spill_size += size;
    *file = test;
    return offset;
}

static void read_spill_file(fm_context *ctx, void *file, uint64_t offset, void *bytes, size_t size)
{
    memcpy(bytes, test_get_platform(ctx)->spill_data + offset, size);
}

fm_context *test_context_new(fm_isa isa, int threads)
{
    test_platform *test = calloc(1, sizeof *test);
    fm_context *ctx = calloc(1, sizeof *ctx);
    if (!test || !ctx)
        abort();
    test->platform = (fm_platform){.allocate = allocate_memory,
                                   .release = release_memory,
                                   .poll = count_poll,
                                   .fail = record_failure,
                                   .append_spill_data = write_spill_file,
                                   .read_spill_data = read_spill_file,
                                   .memory_limit = SIZE_MAX / 2};
    fm_context_open(ctx, &test->platform, isa, threads);
    return ctx;
}

void test_context_free(fm_context *ctx)
{
    test_platform *test = test_get_platform(ctx);
    fm_stop_threads(&test->platform);
    fm_context_close(ctx);
    if (test->live_bytes || test->platform.memory_used) {
        fprintf(stderr, "closed context leaked memory: %zu bytes allocated, %zu counted\n",
                (size_t)test->live_bytes, (size_t)test->platform.memory_used);
        abort();
    }
    free(test->spill_data);
    free(test);
    free(ctx);
}

int test_context_setup(void **state)
{
    *state = test_context_new(fm_detect_isa(), 2);
    return 0;
}

int test_context_teardown(void **state)
{
    test_context_free(*state);
    return 0;
}

test_outcome test_run(fm_context *ctx, void (*body)(fm_context *ctx, void *arg), void *arg)
{
    test_platform *test = test_get_platform(ctx);
    jmp_buf jump_buffer;
    test_outcome outcome;
    test->jump_buffer = &jump_buffer;
    switch (setjmp(jump_buffer)) {
    case TEST_FAILED:
        outcome = TEST_FAILED;
        break;
    case TEST_INTERRUPTED:
        outcome = TEST_INTERRUPTED;
        break;
    default:
        body(ctx, arg);
        outcome = TEST_RETURNED;
    }
    test->jump_buffer = NULL;
    return outcome;
}

void test_assert_near(double actual, double expected, double tolerance, const char *file, int line)
{
    if (actual == expected || fabs(actual - expected) <= tolerance)
        return;
    print_error("%.17g is not within %g of %.17g\n", actual, tolerance, expected);
    _fail(file, line);
}

double test_get_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double *test_generate_normals(fm_context *ctx, size_t count, uint64_t seed)
{
    double *values = FM_NEW(ctx, double, count);
    uint64_t key = fm_random(seed, 0);
    for (size_t i = 0; i < count; i++) {
        /* The Box-Muller transform. */
        double radius = sqrt(-2 * log(1 - fm_random_to_uniform(fm_random(key, 2 * i))));
        values[i] = radius * cos(2 * M_PI * fm_random_to_uniform(fm_random(key, 2 * i + 1)));
    }
    return values;
}
