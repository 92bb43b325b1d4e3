/* Splits the scoring or transformation of a range of rows into parallel tasks. Keeps no state. */
#ifndef FM_MODEL_ROW_TASKS_H
#define FM_MODEL_ROW_TASKS_H

#include "core/base/context.h"

typedef void fm_row_task(fm_context *ctx, const void *arg, size_t first, size_t n_rows);

/* fm_run_row_tasks() for more than one row. */
void fm_split_row_tasks(fm_context *ctx, size_t n_rows, double row_cost, fm_row_task *task,
                        const void *arg);

/* Runs `task` on the calling thread and releases what it allocates. */
static inline void fm_run_single_row_task(fm_context *ctx, size_t n_rows, fm_row_task *task,
                                          const void *arg)
{
    const fm_mark mark = fm_get_mark(ctx);
    task(ctx, arg, 0, n_rows);
    if (fm_get_mark(ctx) != mark)
        fm_release_to_mark(ctx, mark);
}

/*
 * Calls `task` on disjoint ranges that cover n_rows rows, and releases what it allocates. row_cost
 * is the approximate time per row in nanoseconds. Inlining makes the call for one row a direct one.
 */
static inline void fm_run_row_tasks(fm_context *ctx, size_t n_rows, double row_cost,
                                    fm_row_task *task, const void *arg)
{
    if (n_rows == 1)
        fm_run_single_row_task(ctx, 1, task, arg);
    else if (n_rows > 1)
        fm_split_row_tasks(ctx, n_rows, row_cost, task, arg);
}

#endif
