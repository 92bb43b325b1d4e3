/* Chooses the number of rows per task, and runs the tasks on the thread pool. */
#include "core/model/row_tasks.h"

#include "core/base/threads.h"

#define MIN_TASK_NANOSECONDS 1e5 /* amortizes the cost of starting a task */
#define MAX_TASK_NANOSECONDS 4e6 /* interrupts are checked between tasks */

typedef struct row_loop {
    fm_row_task *task;
    const void *arg;
    size_t n_rows, rows_per_task;
} row_loop;

static void run_task(fm_context *ctx, void *arg, size_t index)
{
    const row_loop *loop = arg;
    const size_t first = index * loop->rows_per_task;
    FM_ASSERT(first < loop->n_rows);
    loop->task(ctx, loop->arg, first, FM_MIN(loop->rows_per_task, loop->n_rows - first));
}

/* Targets two tasks per thread, and rounds up to whole SIMD tiles. */
static size_t choose_rows_per_task(const fm_context *ctx, size_t n_rows, double row_cost)
{
    const double cost = FM_MAX(row_cost, 1);
    const double balanced_rows = (double)n_rows / (2.0 * ctx->n_threads);
    const double rows =
        FM_MAX(MIN_TASK_NANOSECONDS / cost, FM_MIN(MAX_TASK_NANOSECONDS / cost, balanced_rows));
    const size_t tile_rows = rows > 256 ? 512 : 64;
    return ((size_t)rows / tile_rows + 1) * tile_rows;
}

void fm_split_row_tasks(fm_context *ctx, size_t n_rows, double row_cost, fm_row_task *task,
                        const void *arg)
{
    row_loop loop = {task, arg, n_rows, choose_rows_per_task(ctx, n_rows, row_cost)};
    if (n_rows > loop.rows_per_task)
        fm_parallel_for(ctx, (n_rows - 1) / loop.rows_per_task + 1, run_task, &loop);
    else
        fm_run_single_row_task(ctx, n_rows, task, arg);
}
