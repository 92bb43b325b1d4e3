/*
 * The thread pool. A parallel loop is published in a work slot, and the threads claim its task
 * indexes from an atomic counter. The publishing thread runs tasks too, so a loop never waits for a
 * worker to wake up.
 *
 * There are two slots: one for the loops of the main thread, and one for those of an async task on
 * a worker. The main thread runs tasks from the second slot while it awaits that async task.
 */
#include "core/base/threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

#include "core/base/internal.h"

#define WORKER_STACK_BYTES ((size_t)2 << 20)
/* A waiting thread spins and then yields, for a few hundred microseconds in total, then sleeps. */
#define SPIN_COUNT 400
#define YIELD_COUNT 1000

/* One fm_parallel_for() call, on whose stack it lives; or the single task of an fm_async_task. */
typedef struct fm_loop {
    fm_task *task;
    void *arg;
    size_t n_tasks;
    fm_context *caller_ctx;
    int n_contexts;
    fm_context **contexts;         /* one per participating thread; the first is the publisher's */
    atomic_int n_claimed_contexts; /* may exceed n_contexts; the excess threads do not take part */
    /* If a worker started this loop inside an async task: that task's loop. Otherwise NULL. */
    const struct fm_loop *async_loop;
    atomic_flag caller_lock; /* protects the allocation list of caller_ctx */
    atomic_bool cancelled;
    bool failed; /* written, like *error, only by the thread that set `cancelled` */
    fm_error *error;
    _Alignas(64) atomic_size_t next_index; /* contended, so on a separate cache line */
} fm_loop;

struct fm_async_task {
    fm_loop loop; /* n_tasks is 1 */
    fm_context *ctx;
    fm_error error;
    atomic_bool is_done;
};

/* Publishes one loop to the other threads. The loop must stay valid until n_references is 0. */
typedef struct work_slot {
    _Atomic(fm_loop *) loop;
    atomic_int n_references; /* threads that may hold a pointer to `loop` */
} work_slot;

typedef struct fm_pool {
    work_slot main_slot, async_slot;
    _Atomic(fm_async_task *) pending_task; /* started, but not yet claimed by a thread */
    atomic_uint generation;                /* incremented for new work and for shutdown */
    atomic_int n_sleeping;
    atomic_bool stopping;
    pthread_mutex_t mutex;
    pthread_cond_t wakeup_condition;
    int n_workers;
    pthread_t workers[FM_MAX_THREADS];
    pthread_t main_thread; /* for assertions */
    /* The main thread's state in fm_async_task_await(), for fm_stop_threads() on an interrupt. */
    fm_async_task *awaited_task;
    bool main_in_async_slot; /* it is counted in async_slot.n_references */
} fm_pool;

bool fm_is_main_thread(const fm_platform *platform)
{
    return !platform->pool || pthread_equal(pthread_self(), platform->pool->main_thread);
}

/* One step of a busy wait. Returns false, without waiting, once the caller should sleep instead. */
static bool spin_or_yield(int attempt)
{
    if (attempt >= SPIN_COUNT + YIELD_COUNT)
        return false;
    if (attempt >= SPIN_COUNT)
        sched_yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    return true;
}

/* Claims and runs tasks until none is left. */
static void run_tasks(fm_loop *loop, fm_context *ctx)
{
    FM_ASSERT(ctx->in_task && ctx->loop == loop);
    for (size_t index; (index = atomic_fetch_add(&loop->next_index, 1)) < loop->n_tasks;) {
        fm_check_interrupts(ctx);
        loop->task(ctx, loop->arg, index);
        fm_release_to_mark(ctx, 0);
    }
}

/* Runs tasks on the calling thread. The first error is saved in the loop and cancels it. */
static void run_tasks_catching_errors(fm_loop *loop, fm_context *ctx)
{
    fm_error error;
    fm_error_handler handler;
    handler.error = &error;
    handler.previous = NULL;
    ctx->error_handler = &handler;
    if (!setjmp(handler.jump_buffer)) {
        run_tasks(loop, ctx);
    } else if (!atomic_exchange(&loop->cancelled, true)) {
        *loop->error = error;
        loop->failed = true;
    }
    ctx->error_handler = NULL;
}

/*
 * Runs tasks of the loop in `slot`, if it has unclaimed tasks. Workers pass NULL for
 * `awaited_task`. The main thread passes the task that it awaits, and runs only that task's loops.
 */
static void run_published_loop(work_slot *slot, const fm_async_task *awaited_task)
{
    atomic_fetch_add(&slot->n_references, 1);
    fm_loop *loop = atomic_load(&slot->loop);
    if (loop && (!awaited_task || loop->async_loop == &awaited_task->loop) &&
        atomic_load(&loop->next_index) < loop->n_tasks) {
        int context_index = atomic_fetch_add(&loop->n_claimed_contexts, 1);
        if (context_index < loop->n_contexts) {
            FM_ASSERT(context_index > 0);
            loop->contexts[context_index]->on_main_thread = awaited_task != NULL;
            run_tasks_catching_errors(loop, loop->contexts[context_index]);
        }
    }
    atomic_fetch_sub(&slot->n_references, 1);
}

static bool is_cancelled(const fm_loop *loop)
{
    return atomic_load_explicit(&loop->cancelled, memory_order_relaxed);
}

void fm_check_cancellation(fm_context *ctx)
{
    for (; ctx && ctx->in_task; ctx = ctx->parent) {
        fm_loop *loop = ctx->loop;
        if (!loop)
            continue;
        if (loop->async_loop && is_cancelled(loop->async_loop))
            atomic_store(&loop->cancelled, true);
        if (is_cancelled(loop)) {
            fm_error_handler *handler = ctx->error_handler;
            /* The outermost handler is that of run_tasks_catching_errors(). */
            FM_ASSERT(handler);
            while (handler->previous)
                handler = handler->previous;
            longjmp(handler->jump_buffer, 1);
        }
        if (loop->n_contexts > 1)
            return; /* the ancestors may be in use by another thread */
    }
}

static void wait_for_next_generation(fm_pool *pool, unsigned seen_generation)
{
    for (int attempt = 0; atomic_load(&pool->generation) == seen_generation; attempt++) {
        if (spin_or_yield(attempt))
            continue;
        pthread_mutex_lock(&pool->mutex);
        atomic_fetch_add(&pool->n_sleeping, 1);
        while (atomic_load(&pool->generation) == seen_generation)
            pthread_cond_wait(&pool->wakeup_condition, &pool->mutex);
        atomic_fetch_sub(&pool->n_sleeping, 1);
        pthread_mutex_unlock(&pool->mutex);
    }
}

static void run_async_task(fm_async_task *async_task, bool is_interruptible)
{
    FM_ASSERT(!atomic_load(&async_task->is_done));
    async_task->ctx->on_main_thread = is_interruptible;
    run_tasks_catching_errors(&async_task->loop, async_task->ctx);
    atomic_store(&async_task->is_done, true);
}

static void *run_worker(void *arg)
{
    fm_pool *pool = arg;
    for (;;) {
        unsigned seen_generation = atomic_load(&pool->generation);
        if (atomic_load(&pool->stopping))
            return NULL;
        fm_async_task *async_task = atomic_exchange(&pool->pending_task, NULL);
        if (async_task)
            run_async_task(async_task, false);
        run_published_loop(&pool->main_slot, NULL);
        run_published_loop(&pool->async_slot, NULL);
        wait_for_next_generation(pool, seen_generation);
    }
}

static void wake_workers(fm_pool *pool)
{
    atomic_fetch_add(&pool->generation, 1);
    if (atomic_load(&pool->n_sleeping)) {
        pthread_mutex_lock(&pool->mutex);
        pthread_cond_broadcast(&pool->wakeup_condition);
        pthread_mutex_unlock(&pool->mutex);
    }
}

/*
 * Grows the pool to `n_workers`. New threads inherit the blocked signal mask. A failure of
 * pthread_create() is not an error: the existing threads then run all tasks.
 */
static void start_workers(fm_pool *pool, int n_workers)
{
    FM_ASSERT(n_workers < FM_MAX_THREADS);
    sigset_t all_signals, saved_signals;
    pthread_attr_t attributes;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &saved_signals);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    while (pool->n_workers < n_workers &&
           pthread_create(&pool->workers[pool->n_workers], &attributes, run_worker, pool) == 0)
        pool->n_workers++;
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &saved_signals, NULL);
}

/* Returns the platform's pool, creating it or growing it to `n_workers` if necessary. */
static fm_pool *ensure_pool(fm_context *ctx, int n_workers)
{
    fm_platform *platform = ctx->platform;
    FM_ASSERT(fm_is_main_thread(platform));
    if (!platform->pool) {
        fm_pool *pool = platform->allocate(platform, sizeof(fm_pool));
        if (!pool)
            fm_fail(ctx, FM_OUT_OF_MEMORY, "Set fitmodel.threads to 1.",
                    "out of memory for the thread pool");
        *pool = (fm_pool){.mutex = PTHREAD_MUTEX_INITIALIZER,
                          .wakeup_condition = PTHREAD_COND_INITIALIZER,
                          .main_thread = pthread_self()};
        platform->pool = pool;
    }
    if (platform->pool->n_workers < n_workers)
        start_workers(platform->pool, n_workers);
    return platform->pool;
}

void fm_stop_threads(fm_platform *platform)
{
    fm_pool *pool = platform->pool;
    if (!pool)
        return;
    FM_ASSERT(fm_is_main_thread(platform));
    FM_ASSERT(!pool->main_in_async_slot || pool->awaited_task);
    fm_loop *loop = atomic_load(&pool->main_slot.loop);
    if (loop)
        atomic_store(&loop->cancelled, true);
    if (pool->awaited_task)
        atomic_store(&pool->awaited_task->loop.cancelled, true);
    if (pool->main_in_async_slot)
        atomic_fetch_sub(&pool->async_slot.n_references, 1);
    atomic_store(&pool->stopping, true);
    wake_workers(pool);
    for (int i = 0; i < pool->n_workers; i++)
        pthread_join(pool->workers[i], NULL);
    FM_ASSERT(atomic_load(&pool->n_sleeping) == 0);
    FM_ASSERT(atomic_load(&pool->main_slot.n_references) == 0);
    FM_ASSERT(atomic_load(&pool->async_slot.n_references) == 0);
    if (atomic_load(&pool->pending_task))
        run_async_task(atomic_load(&pool->pending_task), false);
    pthread_cond_destroy(&pool->wakeup_condition);
    pthread_mutex_destroy(&pool->mutex);
    platform->pool = NULL;
    platform->release(platform, pool, sizeof(fm_pool));
}

static void wait_with_interrupt_check(fm_context *ctx, int attempt)
{
    if (spin_or_yield(attempt))
        return;
    if (ctx->on_main_thread)
        ctx->platform->poll(ctx);
    nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}

static void wait_until_unreferenced(fm_context *ctx, const work_slot *slot)
{
    for (int attempt = 0; atomic_load(&slot->n_references); attempt++)
        wait_with_interrupt_check(ctx, attempt);
}

/*
 * On a worker thread, only an async task has ctx->n_threads > 1 and can call this function. If the
 * slot is occupied, the calling thread runs all tasks itself.
 */
static void run_loop_on_pool(fm_context *ctx, fm_loop *loop)
{
    fm_pool *pool =
        ctx->on_main_thread ? ensure_pool(ctx, loop->n_contexts - 1) : ctx->platform->pool;
    FM_ASSERT(pool && loop->n_contexts > 1);
    work_slot *slot = ctx->on_main_thread ? &pool->main_slot : &pool->async_slot;
    for (const fm_context *ancestor = ctx; !ctx->on_main_thread && !loop->async_loop;
         ancestor = ancestor->parent)
        loop->async_loop = ancestor->loop;
    fm_loop *expected = NULL;
    bool is_published = atomic_compare_exchange_strong(&slot->loop, &expected, loop);
    wake_workers(pool);
    run_tasks_catching_errors(loop, loop->contexts[0]);
    if (is_published) {
        /*
         * The loop stays published during the first wait, so that an interrupt can cancel it. The
         * second wait covers threads that read the pointer just before it was cleared.
         */
        wait_until_unreferenced(ctx, slot);
        atomic_store(&slot->loop, NULL);
        wait_until_unreferenced(ctx, slot);
    }
    fm_check_cancellation(ctx);
}

static fm_context *create_task_context(fm_context *caller_ctx, fm_loop *loop, int worker_index,
                                       bool on_main_thread)
{
    fm_context *ctx = fm_context_create_child(caller_ctx);
    ctx->loop = loop;
    ctx->arena = NULL;
    ctx->n_threads = 1;
    ctx->worker_index = worker_index;
    ctx->in_task = true;
    ctx->may_spill = false;
    ctx->on_main_thread = on_main_thread;
    return ctx;
}

void fm_parallel_for(fm_context *ctx, size_t n_tasks, fm_task *task, void *arg)
{
    FM_ASSERT(ctx->n_threads >= 1 && ctx->n_threads <= FM_MAX_THREADS);
    if (!n_tasks)
        return;
    fm_error error;
    fm_context *contexts[FM_MAX_THREADS];
    fm_loop loop = {.task = task,
                    .arg = arg,
                    .n_tasks = n_tasks,
                    .caller_ctx = ctx,
                    .n_contexts = (int)FM_MIN((size_t)ctx->n_threads, n_tasks),
                    .contexts = contexts,
                    .n_claimed_contexts = 1,
                    .caller_lock = ATOMIC_FLAG_INIT,
                    .error = &error};
    for (int i = 0; i < loop.n_contexts; i++)
        contexts[i] = create_task_context(ctx, &loop, i, ctx->on_main_thread && i == 0);
    if (loop.n_contexts > 1)
        run_loop_on_pool(ctx, &loop);
    else if (loop.n_contexts == 1)
        run_tasks(&loop, contexts[0]);
    FM_ASSERT(loop.failed || atomic_load(&loop.next_index) >= n_tasks);
    for (int i = 0; i < loop.n_contexts; i++)
        fm_free(ctx, contexts[i]);
    if (loop.failed)
        fm_raise_error(ctx, &error);
}

void *fm_alloc_for_caller(fm_context *task_ctx, size_t count, size_t size)
{
    FM_ASSERT(task_ctx->in_task);
    const fm_context *ctx = task_ctx;
    while (!ctx->loop)
        ctx = ctx->parent;
    return fm_alloc_in_context(task_ctx, ctx->loop->caller_ctx, &ctx->loop->caller_lock, count,
                               size);
}

fm_async_task *fm_async_task_new(fm_context *ctx)
{
    fm_async_task *async_task = FM_ZEROS(ctx, fm_async_task, 1);
    async_task->ctx = create_task_context(ctx, &async_task->loop, 0, false);
    async_task->ctx->n_threads = ctx->n_threads;
    async_task->loop.caller_ctx = ctx;
    async_task->loop.error = &async_task->error;
    atomic_store(&async_task->is_done, true);
    return async_task;
}

void fm_async_task_start(fm_async_task *async_task, fm_task *task, void *arg)
{
    FM_ASSERT(atomic_load(&async_task->is_done));
    fm_pool *pool = ensure_pool(async_task->loop.caller_ctx, async_task->ctx->n_threads - 1);
    fm_async_task *expected = NULL;
    async_task->loop.task = task;
    async_task->loop.arg = arg;
    async_task->loop.n_tasks = 1;
    atomic_store(&async_task->loop.next_index, 0);
    atomic_store(&async_task->is_done, false);
    if (atomic_compare_exchange_strong(&pool->pending_task, &expected, async_task))
        wake_workers(pool);
    else
        run_async_task(async_task, true);
}

/*
 * Runs tasks of the parallel loops of `async_task`, which a worker is running, until the task ends.
 */
static void run_async_task_loops(fm_pool *pool, fm_async_task *async_task)
{
    FM_ASSERT(!pool->awaited_task);
    pool->awaited_task = async_task;
    unsigned seen_generation = atomic_load(&pool->generation) - 1;
    for (int attempt = 0; !atomic_load(&async_task->is_done); attempt++) {
        if (seen_generation != atomic_load(&pool->generation)) {
            seen_generation = atomic_load(&pool->generation);
            pool->main_in_async_slot = true;
            run_published_loop(&pool->async_slot, async_task);
            pool->main_in_async_slot = false;
            fm_check_interrupts(async_task->loop.caller_ctx);
            attempt = 0;
        }
        wait_with_interrupt_check(async_task->loop.caller_ctx, attempt);
    }
    pool->awaited_task = NULL;
}

void fm_async_task_await(fm_async_task *async_task)
{
    fm_context *caller_ctx = async_task->loop.caller_ctx;
    FM_ASSERT(fm_is_main_thread(caller_ctx->platform));
    fm_pool *pool = caller_ctx->platform->pool;
    fm_async_task *expected = async_task;
    if (pool && atomic_compare_exchange_strong(&pool->pending_task, &expected, NULL))
        run_async_task(async_task, true);
    else if (pool)
        run_async_task_loops(pool, async_task);
    FM_ASSERT(atomic_load(&async_task->is_done));
    if (async_task->loop.failed)
        fm_raise_error(caller_ctx, &async_task->error);
}
