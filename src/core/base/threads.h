/*
 * Parallel loops and asynchronous tasks on a thread pool.
 *
 * The pool belongs to the fm_platform. Its workers start on first use, with all signals blocked,
 * and live until fm_stop_threads(), so that a later loop costs about a microsecond to start.
 */
#ifndef FM_BASE_THREADS_H
#define FM_BASE_THREADS_H

#include "core/base/context.h"

#define FM_MAX_THREADS 256

/*
 * A task runs in a child context, `ctx`, on which it may allocate, check for interrupts and raise
 * errors. The memory of `ctx` is freed when the task returns. ctx->worker_index is less than the
 * caller's ctx->n_threads.
 */
typedef void fm_task(fm_context *ctx, void *arg, size_t index);

/*
 * Runs `task` for each index in [0, n_tasks). Tasks start in index order, with an interrupt check
 * before each. The first error in a task cancels the other tasks and is rethrown on `ctx`. A loop
 * nested in a task runs serially, as worker 0.
 *
 * To keep results independent of the thread count, split the work into chunks of a fixed size and
 * reduce their results in index order.
 */
void fm_parallel_for(fm_context *ctx, size_t n_tasks, fm_task *task, void *arg);

/* Allocates memory that outlives the task, in the context that called fm_parallel_for(). */
void *fm_alloc_for_caller(fm_context *task_ctx, size_t count, size_t size);

/*
 * A short task that a worker runs while the main thread continues, possibly outside the core. Its
 * parallel loops use the pool too.
 *
 * fm_stop_threads() lets the task finish, unless it interrupts fm_async_task_await(). The task can
 * thus outlive the frame that started it, so all data that it accesses must be in context memory,
 * not on the stack. The handle is reusable, and lives as long as its allocation in `ctx`.
 */
typedef struct fm_async_task fm_async_task;
fm_async_task *fm_async_task_new(fm_context *ctx);
/* Main thread only. The previous run of `async_task` must have been awaited. */
void fm_async_task_start(fm_async_task *async_task, fm_task *task, void *arg);
/*
 * Main thread only. Runs the task if no worker has claimed it, and otherwise runs tasks of its
 * parallel loops until it ends. Rethrows the task's error.
 */
void fm_async_task_await(fm_async_task *async_task);

/* Cancels any running loop, joins the workers and frees the pool. Main thread only; cannot fail. */
void fm_stop_threads(fm_platform *platform);

#endif
