/*
 * A platform that runs the core without a server, for unit tests, fuzzers and microbenchmarks. It
 * lives from test_context_new() to test_context_free().
 */
#ifndef FM_TEST_SUPPORT_H
#define FM_TEST_SUPPORT_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "core/data/dataset.h"

typedef struct test_platform {
    fm_platform platform; /* initially has no memory limit */
    atomic_long n_allocations;
    long n_polls;
    /*
     * The 1-based index of the allocation that fails and of the poll that interrupts; 0 for none.
     */
    long failing_allocation;
    long interrupting_poll;
    fm_error error; /* the most recent error */
    jmp_buf *jump_buffer;
    atomic_size_t live_bytes;
    char *spill_data; /* an in-memory substitute for all spill files */
    size_t spill_size;
} test_platform;

/* A failure on this context, outside test_run() and fm_try(), prints its message and aborts. */
fm_context *test_context_new(fm_isa isa, int threads);
/* Joins the threads and closes the context. Aborts if any memory is still allocated or counted. */
void test_context_free(fm_context *ctx);

static inline test_platform *test_get_platform(fm_context *ctx)
{
    return (test_platform *)ctx->platform;
}

/* Loops over the instruction sets that this CPU has. */
#define FOR_EACH_ISA(isa) for (fm_isa isa = FM_ISA_BASELINE; (isa) <= fm_detect_isa(); (isa)++)

/* Fixtures: `*state` is a context with the best supported ISA and two threads. */
int test_context_setup(void **state);
int test_context_teardown(void **state);
#define CONTEXT_TEST(test)                                                                         \
    cmocka_unit_test_setup_teardown(test, test_context_setup, test_context_teardown)

typedef enum test_outcome {
    TEST_RETURNED,
    TEST_FAILED, /* see test_platform.error */
    TEST_INTERRUPTED
} test_outcome;

/* Runs `body` like a SQL statement: an error or an interrupt exits it by longjmp. */
test_outcome test_run(fm_context *ctx, void (*body)(fm_context *ctx, void *arg), void *arg);

#define assert_near(actual, expected, tolerance)                                                   \
    test_assert_near(actual, expected, tolerance, __FILE__, __LINE__)
void test_assert_near(double actual, double expected, double tolerance, const char *file, int line);

/* Reads a monotonic clock, for benchmarks. */
double test_get_seconds(void);

/* Returns `count` standard normal values that depend only on `seed`. */
double *test_generate_normals(fm_context *ctx, size_t count, uint64_t seed);

/* Row-major arrays, which test_create_dataset() copies. */
typedef struct test_table {
    size_t n_rows;
    int32_t n_features;
    const double *x;
    const double *y;   /* NULL for no target */
    const double *w;   /* NULL for no weights */
    int32_t n_classes; /* 0 for regression; classes are named "0", "1", ... */
    const int32_t
        *n_levels; /* optional, per feature: > 0 if categorical, with levels "0", "1", ... */
} test_table;

/* The features are named x1, x2, ... */
fm_dataset *test_create_dataset(fm_context *ctx, const test_table *table);

#endif
