/* Declarations that only context.c, memory.c and threads.c use. */
#ifndef FM_BASE_INTERNAL_H
#define FM_BASE_INTERNAL_H

#include <setjmp.h>

#include "core/base/context.h"

/*
 * An entry of a context's error handler stack, like PG_exception_stack. It lives in the stack frame
 * of fm_try() or of a thread that runs a parallel loop.
 */
typedef struct fm_error_handler {
    jmp_buf jump_buffer;
    fm_error *error; /* receives a copy of the raised error */
    struct fm_error_handler *previous;
} fm_error_handler;

/*
 * An arena context and the block from which it bump-allocates. There is no lock: only the thread
 * that currently uses `ctx` may allocate from `block`.
 */
typedef struct fm_arena {
    fm_context ctx;
    size_t used_bytes;
    _Alignas(64) char block[32 << 10];
} fm_arena;

/*
 * Allocates in `owner`, but raises errors on `ctx`. `lock` is a spinlock that protects the
 * allocation list of `owner`, or NULL.
 */
void *fm_alloc_in_context(fm_context *ctx, fm_context *owner, atomic_flag *lock, size_t count,
                          size_t size);

/* If the loop of the running task was cancelled, leaves the task by longjmp, bypassing fm_try(). */
void fm_check_cancellation(fm_context *ctx);

/* For assertions. Without a thread pool, every caller counts as the main thread. */
bool fm_is_main_thread(const fm_platform *platform);

#endif
