/*
 * Emitting a collector's buffered rows, one block at a time. Decoding rows is single-threaded, so
 * once a group is large, a second thread stores or accumulates each block while the next is filled.
 */
#include "core/base/threads.h"
#include "core/data/store.h"
#include "core/ingest/collector.h"

#define ACCUMULATOR_BATCH_ROWS 256 /* enough for the SIMD kernels, yet within the CPU cache */

/* The block that the second thread is consuming. `buffer` alternates with collector->x. */
typedef struct fm_pending_block {
    fm_async_task *async_task;
    fm_collector *collector;
    fm_block rows;
    double *buffer;
} fm_pending_block;

/* The block size of a large group. Narrow rows need more to amortize starting the async task. */
static size_t get_max_block_rows(const fm_collector *collector)
{
    return collector->stride <= 128    ? 4 * ACCUMULATOR_BATCH_ROWS
           : collector->stride <= 4096 ? ACCUMULATOR_BATCH_ROWS
                                       : 32;
}

static double *allocate_buffer(const fm_collector *collector)
{
    return fm_allocate_rows(collector->ctx, collector->capacity, collector->stride + 2);
}

static void set_buffer(fm_collector *collector, double *buffer)
{
    collector->x = buffer;
    collector->y = collector->x + collector->capacity * collector->stride;
    collector->w = collector->layout->weight >= 0 ? collector->y + collector->capacity : NULL;
}

void fm_collector_set_capacity(fm_collector *collector, size_t capacity)
{
    FM_ASSERT(capacity > 0 && collector->n_buffered == 0);
    fm_free(collector->ctx, collector->x);
    collector->x = NULL;
    collector->pending_block = NULL;
    collector->capacity = capacity;
    set_buffer(collector, allocate_buffer(collector));
}

fm_context *fm_collector_get_accumulator_context(fm_collector *collector)
{
    if (!collector->accumulator_ctx)
        collector->accumulator_ctx = fm_context_create_child(collector->ctx);
    fm_context_set_parent(collector->accumulator_ctx, collector->ctx);
    return collector->accumulator_ctx;
}

void fm_collector_start_accumulator(fm_collector *collector)
{
    const fm_train_config *config = collector->layout->config;
    const fm_schema *schema = fm_collector_update_schema(collector);
    if (!collector->accumulator_state)
        collector->accumulator_state = config->accumulator->create(
            fm_collector_get_accumulator_context(collector), &config->options, schema);
}

static const char *get_feature_column_name(const fm_collector *collector, int32_t feature)
{
    FM_ASSERT(feature >= 0 && feature < collector->schema.n_features);
    int32_t i = 0;
    while (feature >= collector->inputs[i].first_feature + collector->inputs[i].width)
        i++;
    return fm_get_input_column(collector->layout, i)->name;
}

static void check_values(fm_collector *collector, const fm_block *rows)
{
    int32_t infinite_feature =
        fm_find_nulls(collector->ctx, rows, collector->schema.n_features, collector->has_null);
    if (infinite_feature >= 0)
        fm_collector_reject_infinite(collector,
                                     get_feature_column_name(collector, infinite_feature));
    for (size_t i = 0;
         collector->target_values && collector->n_target_values <= FM_MAX_AMBIGUOUS_TARGET_VALUES &&
         i < rows->n_rows;
         i++)
        fm_collector_record_target(collector, rows->y[i]);
}

static void consume_block(fm_context *ctx, const fm_collector *collector, const fm_block *rows)
{
    FM_ASSERT(collector->data || collector->accumulator_state);
    if (collector->data) {
        fm_store_append(ctx, collector->data, rows);
        return;
    }
    fm_context_set_parent(collector->accumulator_ctx, ctx);
    for (size_t offset = 0; offset < rows->n_rows; offset += ACCUMULATOR_BATCH_ROWS) {
        fm_block batch = {rows->first + offset,
                          FM_MIN(ACCUMULATOR_BATCH_ROWS, rows->n_rows - offset),
                          rows->stride,
                          rows->x + offset * rows->stride,
                          rows->y ? rows->y + offset : NULL,
                          rows->w ? rows->w + offset : NULL};
        collector->layout->config->accumulator->accumulate(
            collector->accumulator_ctx, collector->accumulator_state, &collector->schema, &batch);
    }
}

static void run_pending_block(fm_context *ctx, void *arg, size_t index)
{
    (void)index;
    const fm_pending_block *pending = arg;
    consume_block(ctx, pending->collector, &pending->rows);
}

static void consume_block_async(fm_collector *collector, const fm_block *rows)
{
    if (!collector->pending_block) {
        fm_pending_block pending = {fm_async_task_new(collector->ctx), collector,
                                    .buffer = allocate_buffer(collector)};
        collector->pending_block = fm_memdup(collector->ctx, &pending, 1, sizeof pending);
    }
    double *filled_buffer = collector->x;
    set_buffer(collector, collector->pending_block->buffer);
    collector->pending_block->buffer = filled_buffer;
    collector->pending_block->rows = *rows;
    fm_async_task_start(collector->pending_block->async_task, run_pending_block,
                        collector->pending_block);
}

static void await_pending_block(fm_context *ctx, void *arg)
{
    (void)ctx;
    const fm_collector *collector = arg;
    if (collector->pending_block)
        fm_async_task_await(collector->pending_block->async_task);
}

static void process_block(fm_context *ctx, void *arg)
{
    fm_collector *collector = arg;
    const fm_layout *layout = collector->layout;
    fm_block rows = {.first = collector->n_rows,
                     .n_rows = collector->n_buffered,
                     .stride = collector->stride,
                     .x = collector->x,
                     .y = layout->target >= 0 ? collector->y : NULL,
                     .w = collector->w};
    if (!collector->has_overflowed)
        check_values(collector, &rows);
    else if (layout->table.has_groups)
        fm_collector_check_accumulated(ctx, collector);
    await_pending_block(ctx, collector);
    if (collector->has_overflowed || collector->has_failed)
        return;
    if (!collector->data && layout->table.storage_mode == FM_STORE_LEVELS) {
        if (collector->sink)
            collector->sink(collector, &rows);
        return;
    }
    if (!collector->data)
        fm_collector_start_accumulator(collector);
    if (rows.n_rows == get_max_block_rows(collector) && ctx->n_threads > 1 &&
        !collector->heap.ctx && !(collector->data && fm_store_may_spill(ctx)))
        consume_block_async(collector, &rows);
    else
        consume_block(ctx, collector, &rows);
}

bool fm_run_suppressing_errors(fm_context *ctx, const fm_layout *layout,
                               void (*body)(fm_context *, void *), void *arg)
{
    fm_error error;
    if (!layout->suppresses_errors) {
        body(ctx, arg);
        return true;
    }
    if (fm_try(ctx, body, arg, &error))
        return true;
    if (error.code != FM_DATA_EXCEPTION)
        fm_raise_error(ctx, &error);
    return false;
}

static void emit_buffered_rows(fm_collector *collector)
{
    if (collector->n_buffered && !collector->has_failed &&
        !fm_run_suppressing_errors(collector->ctx, collector->layout, process_block, collector))
        collector->has_failed = true;
    collector->n_rows += collector->n_buffered;
    collector->n_buffered = 0;
    if (collector->heap.ctx) {
        fm_release_to_mark(collector->heap.ctx, 0);
        collector->heap = (fm_heap){collector->heap.ctx};
    }
    /* The block size grows with the group. */
    size_t max_rows = get_max_block_rows(collector);
    if (collector->n_rows >= 16 * collector->capacity && collector->capacity < max_rows)
        fm_collector_set_capacity(collector, FM_MIN(2 * collector->capacity, max_rows));
}

void fm_collector_emit_block(fm_collector *collector)
{
    emit_buffered_rows(collector);
    fm_collector_review_deferral(collector, false);
}

void fm_collector_flush(fm_collector *collector)
{
    emit_buffered_rows(collector);
    if (collector->pending_block && !fm_run_suppressing_errors(collector->ctx, collector->layout,
                                                               await_pending_block, collector))
        collector->has_failed = true;
    if (collector->accumulator_ctx)
        fm_context_set_parent(collector->accumulator_ctx, collector->ctx);
}
