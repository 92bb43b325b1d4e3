/*
 * The core's execution context: memory allocation, error reporting, interrupt checks, threads and
 * temporary files. An fm_context resembles a PostgreSQL MemoryContext with an error handler stack.
 *
 * Any function that takes a context may exit by longjmp, on an error or an interrupt. The core
 * therefore owns no resource except context memory, and has no mutable globals.
 *
 * State            Created by                 Lives until
 * ---------------  -------------------------  ---------------------------------------------------
 * fm_platform      the embedding program      its last context is closed, or longer
 * thread pool      the first use of threads   fm_stop_threads(), which runs when a root context
 *                                             is closed, or an error or interrupt leaves the core
 * root context     fm_context_open()          fm_context_close()
 * child context    fm_context_create_child()  it is freed, as one allocation of its creator
 * arena context    fm_context_create_arena()  likewise
 * task context     fm_parallel_for()          the loop returns; it is reset after every task
 * allocation       fm_alloc(), FM_NEW()       fm_free(), a release to an earlier mark, an error
 *                                             in an enclosing fm_try(), or its context ends
 * error handler    fm_try()                   fm_try() exits
 * temporary file   fm_platform.append_spill_data      its root context is closed
 *
 * Only one thread at a time may use a context. The exception is fm_alloc_for_caller().
 */
#ifndef FM_BASE_CONTEXT_H
#define FM_BASE_CONTEXT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/base/assert.h"

#define FM_PRINTF(format_index, first_arg_index)                                                   \
    __attribute__((format(printf, format_index, first_arg_index)))
#define FM_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define FM_MIN(a, b) ((a) < (b) ? (a) : (b))
#define FM_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Each code maps to the SQLSTATE in its comment. */
typedef enum fm_error_code {
    FM_INVALID_PARAMETER, /* 22023: an invalid option or argument */
    FM_DATA_EXCEPTION,    /* 22000: unusable input rows; option "on_error" can suppress it */
    FM_DATATYPE_MISMATCH, /* 42804 */
    FM_UNDEFINED_COLUMN,  /* 42703 */
    FM_CORRUPT_DATA,      /* XX001: stored bytes that fail validation */
    FM_UNSUPPORTED,       /* 0A000 */
    FM_LIMIT_EXCEEDED,    /* 54000: a documented limit is exceeded */
    FM_OUT_OF_MEMORY,     /* 53200: memory_limit is exceeded, or `allocate` failed */
} fm_error_code;

/* Like ErrorData, but with fixed buffers, so that raising an error allocates nothing. */
typedef struct fm_error {
    fm_error_code code;
    char message[400];
    char detail[1600];
    char hint[1600];
} fm_error;

/* The instruction set for which SIMD code is selected at run time. */
typedef enum fm_isa {
    FM_ISA_BASELINE,
    FM_ISA_AVX2,
    FM_ISA_AVX512
} fm_isa;

typedef struct fm_context fm_context;
typedef struct fm_platform fm_platform;

/*
 * The callbacks of the embedding program, and the state that all its contexts have in common. Only
 * `allocate` and `release` are called from worker threads.
 */
struct fm_platform {
    void *(*allocate)(fm_platform *platform, size_t bytes); /* NULL on failure */
    void (*release)(fm_platform *platform, void *memory, size_t bytes);
    /*
     * `poll` checks for interrupts. It and `report_progress` must call fm_stop_threads() before
     * they unwind the stack. `report_progress` is optional.
     */
    void (*poll)(fm_context *ctx);
    void (*report_progress)(fm_context *ctx, const char *phase, double fraction, double loss);
    void (*fail)(fm_context *ctx, const fm_error *error); /* does not return */
    /* Optional temporary file I/O. `append_spill_data` appends and returns the offset of the data.
     */
    uint64_t (*append_spill_data)(fm_context *ctx, void **file, const void *bytes, size_t size);
    void (*read_spill_data)(fm_context *ctx, void *file, uint64_t offset, void *bytes, size_t size);
    size_t memory_limit;       /* the memory budget, in bytes */
    atomic_size_t memory_used; /* bytes, summed over all contexts of this platform */
    struct fm_pool *pool;      /* started on demand; see threads.h */
};

struct fm_context {
    fm_platform *platform;
    void *platform_data; /* opaque to the core; inherited by children */
    fm_isa isa;
    int n_threads;          /* maximum for fm_parallel_for(); 1 in a task of a parallel loop */
    int worker_index;       /* in a task: the thread's index into per-thread workspaces */
    bool in_task;           /* possibly on a worker thread: no spilling, no progress reports */
    bool on_main_thread;    /* may call platform->poll */
    bool may_spill;         /* may write temporary files */
    fm_context *parent;     /* receives unhandled errors; NULL in a root context */
    struct fm_loop *loop;   /* in a task context: its parallel loop; otherwise NULL */
    struct fm_arena *arena; /* the enclosing arena, which may be this context; or NULL */
    struct fm_allocation *last_allocation;  /* tail of the allocation list */
    uint64_t n_allocations;                 /* made so far, including freed ones */
    struct fm_error_handler *error_handler; /* innermost handler, or NULL */
};

/* Returns the best instruction set that this CPU supports. */
fm_isa fm_detect_isa(void);
/* Initializes a root context. `n_threads` is clamped to [1, FM_MAX_THREADS]. */
void fm_context_open(fm_context *ctx, fm_platform *platform, fm_isa isa, int n_threads);
/* Frees all memory of `ctx`. For a root context, first stops the thread pool. */
void fm_context_close(fm_context *ctx);
/*
 * Creates a context with a separate allocation list, for use on the thread of `parent`. The child
 * is one allocation of `parent`: fm_free() or fm_release_to_mark() on that allocation deletes it.
 */
fm_context *fm_context_create_child(fm_context *parent);
/*
 * Creates a child context for a small job. Its first allocations, and those of its descendants, are
 * bump-allocated from one block, so they are cheap and threads do not contend for memory_used.
 */
fm_context *fm_context_create_arena(fm_context *parent);
/*
 * Makes `child` report its errors to `parent`, and copies the thread and spill settings of
 * `parent`. A task calls this to use a context that was created outside it; restore the original
 * parent afterwards. Unlike MemoryContextSetParent(), this does not change the lifetime of `child`.
 */
void fm_context_set_parent(fm_context *child, fm_context *parent);

/*
 * Allocates `count` elements of `size` bytes, aligned to 64 bytes. Raises FM_OUT_OF_MEMORY if the
 * product overflows or exceeds the memory budget. Never returns NULL.
 */
void *fm_alloc(fm_context *ctx, size_t count, size_t size);
void *fm_alloc_zero(fm_context *ctx, size_t count, size_t size);
/*
 * Preserves the contents, the owning context and the position relative to marks (see
 * fm_release_to_mark()). `memory` may be NULL.
 */
void *fm_realloc(fm_context *ctx, void *memory, size_t count, size_t size);
/* `memory` may be NULL, or belong to a context other than `ctx`. */
void fm_free(fm_context *ctx, void *memory);
/* Allocates a copy of `memory`, or zeros if `memory` is NULL. */
void *fm_memdup(fm_context *ctx, const void *memory, size_t count, size_t size);
char *fm_strdup(fm_context *ctx, const char *text);
/* memcpy(), or zeroing if `source` is NULL, with interrupt checks: page faults make it slow. */
void fm_copy_or_zero(fm_context *ctx, void *destination, const void *source, size_t bytes);
/* Returns the unused part of the memory budget, in bytes. */
size_t fm_get_available_memory(const fm_context *ctx);

#define FM_NEW(ctx, type, count) ((type *)fm_alloc(ctx, count, sizeof(type)))
#define FM_ZEROS(ctx, type, count) ((type *)fm_alloc_zero(ctx, count, sizeof(type)))
/* An m x n array. (clang-format would format `m * n` in FM_NEW as a pointer declaration.) */
#define FM_NEW_2D(ctx, type, m, n) ((type *)fm_alloc(ctx, m, (n) * sizeof(type)))
#define FM_ZEROS_2D(ctx, type, m, n) ((type *)fm_alloc_zero(ctx, m, (n) * sizeof(type)))

/* A position in the allocation list of one context. Mark 0 precedes all allocations. */
typedef uint64_t fm_mark;
static inline fm_mark fm_get_mark(const fm_context *ctx)
{
    return ctx->n_allocations;
}
/* Frees every allocation of `ctx` made after `mark`. fm_realloc() does not count as a new one. */
void fm_release_to_mark(fm_context *ctx, fm_mark mark);

/*
 * These raise an error, like ereport(ERROR). It goes to the innermost handler of `ctx` or its
 * ancestors, or else to platform->fail. Follow PostgreSQL's message style: a lower-case primary
 * message, and complete sentences in `detail` and `hint`, which may be NULL.
 */
_Noreturn void fm_fail(fm_context *ctx, fm_error_code code, const char *hint, const char *format,
                       ...) FM_PRINTF(4, 5);
_Noreturn void fm_fail_detail(fm_context *ctx, fm_error_code code, const char *message,
                              const char *detail, const char *hint);
_Noreturn void fm_raise_error(fm_context *ctx, const fm_error *error);

/*
 * Runs `body`, like PG_TRY(). On an error, copies it to `error`, frees what `body` allocated in
 * `ctx` and returns false. Interrupts and task cancellation are not caught.
 */
bool fm_try(fm_context *ctx, void (*body)(fm_context *ctx, void *arg), void *arg, fm_error *error);

/* Like CHECK_FOR_INTERRUPTS(), on any thread. Call it at least every 10 ms; it costs a few ns. */
void fm_check_interrupts(fm_context *ctx);
/* For loops with little work per row: checks once per 16384 rows. */
static inline void fm_check_interrupts_at_row(fm_context *ctx, size_t row)
{
    if (row % 16384 == 16383)
        fm_check_interrupts(ctx);
}

/* The platform throttles the reports. `fraction` and `loss` may be NaN. Ignored in a task. */
void fm_report_progress(fm_context *ctx, const char *phase, double fraction, double loss);

#endif
