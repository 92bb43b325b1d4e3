/*
 * A collector receives one group's rows. It assigns level codes in order of first appearance, and
 * either stores the rows in a dataset or passes them to the learner's accumulator. Finishing sorts
 * the levels and builds the schema.
 *
 * All of its memory, including the dataset, is on collector->ctx and lives as long as that context.
 * The dataset spills only if that context may. The layout must outlive the collector.
 */
#ifndef FM_INGEST_COLLECTOR_H
#define FM_INGEST_COLLECTOR_H

#include "core/ingest/layout.h"

/* An integer target with up to this many values might be classes. */
#define FM_MAX_AMBIGUOUS_TARGET_VALUES 20
#define FM_MAX_TEXT_BYTES ((size_t)1 << 20) /* of one value */

/* The observed width and levels of one input, or the observed classes of the target. */
typedef struct fm_column_state {
    int32_t first_feature; /* index of its first feature */
    int32_t width;         /* 0 for an array that has only been NULL */
    fm_levels levels;
    int64_t n_values;     /* values of a categorical input, other than NULL and the empty string */
    bool is_by_reference; /* a string or a document, as an integer array may become */
    /* It had too many levels, or arrays that are tags, while the rows were not being stored. */
    bool has_overflowed;
    int32_t n_levels_at_growth_check; /* see accumulation.c */
} fm_column_state;

typedef struct fm_collector {
    /* The row buffer, which is validated and emitted as one block when it is full. */
    double *x, *y, *w;
    size_t n_buffered, capacity, stride;
    /* With many groups every access is a cache miss, so the per-row fields share one cache line. */
    fm_column_state *inputs;
    bool has_unknown_width;
    bool has_failed;     /* on_error suppressed an error: the model is NULL */
    bool has_overflowed; /* an input has, so the remaining rows are only counted */

    fm_context *ctx;
    const fm_layout *layout;
    fm_column_state classes;
    bool defers_accumulation; /* see accumulation.c */
    bool has_fixed_roles;     /* it includes a stored state, whose categories remain categories */
    bool has_unsettled_category; /* as of the last growth check */
    size_t next_review_rows, next_growth_check_rows;
    fm_heap heap;     /* of the buffered rows; heap.ctx is NULL if no input is by reference */
    fm_schema schema; /* has roles, counts and column names, but no levels */
    size_t n_rows;    /* emitted; excludes the buffered rows */
    size_t n_skipped_rows;
    bool *has_null;
    fm_dataset *data; /* NULL if the rows are accumulated or, with FM_STORE_LEVELS, dropped */
    void *accumulator_state;
    fm_context *accumulator_ctx;
    struct fm_pending_block *pending_block;
    /* With FM_STORE_LEVELS, an optional consumer of the blocks. */
    void (*sink)(struct fm_collector *collector, const fm_block *rows);
    void *sink_arg;
    /* If layout->infers_task, the first FM_MAX_AMBIGUOUS_TARGET_VALUES + 1 distinct target values.
     */
    int32_t n_target_values;
    double *target_values;
} fm_collector;

fm_collector *fm_collector_new(fm_context *ctx, const fm_layout *layout);
/* The same without deferral: under FM_STORE_ACCUMULATOR, it stores rows only if it must. */
fm_collector *fm_collector_new_undeferred(fm_context *ctx, const fm_layout *layout);

/* Where the caller encodes the next row: its features, then its keys. */
static inline double *fm_collector_get_row_buffer(const fm_collector *collector)
{
    return collector->x + collector->n_buffered * collector->stride;
}

/* blocks.c. After a flush, the dataset or the accumulator has every row. */
void fm_collector_emit_block(fm_collector *collector);
void fm_collector_flush(fm_collector *collector);

/* Adds the encoded row. For classification, `y` is a code from fm_collector_encode_class(). */
static inline void fm_collector_add_row(fm_collector *collector, double y, double w)
{
    FM_ASSERT(collector->n_buffered < collector->capacity);
    collector->y[collector->n_buffered] = y;
    if (collector->w)
        collector->w[collector->n_buffered] = w;
    if (++collector->n_buffered == collector->capacity)
        fm_collector_emit_block(collector);
}

/* The code of a categorical or ordinal input's label, or of a class label. New labels are added. */
int32_t fm_collector_encode_level(fm_collector *collector, int32_t input, fm_bytes label);
int32_t fm_collector_encode_class(fm_collector *collector, fm_bytes label);
/* The code that an input's label has already, or -1. */
static inline int32_t fm_collector_find_level(const fm_collector *collector, int32_t input,
                                              fm_bytes label)
{
    const fm_input *layout_input = &collector->layout->inputs[input];
    return fm_levels_find(layout_input->role == FM_ORDINAL ? &layout_input->ordinal_levels
                                                           : &collector->inputs[input].levels,
                          label.data, label.size);
}
/* The cell of an FM_STRING input in the row buffer. */
double fm_collector_encode_string(fm_collector *collector, int32_t input, fm_bytes text);

/*
 * replay.c. Call the first when an array's length differs from its input's width, and the second
 * for an input of fm_may_hold_tags() that cannot be numbers. They may invalidate the row buffer.
 */
void fm_collector_set_input_width(fm_collector *collector, int32_t input, int32_t width);
void fm_collector_convert_to_tags(fm_collector *collector, int32_t input);

/* Fails with FM_DATA_EXCEPTION or, under on_error, only marks the collector as failed. */
void fm_collector_reject(fm_collector *collector, const char *hint, const char *format, ...)
    FM_PRINTF(3, 4);
void fm_collector_reject_infinite(fm_collector *collector, const char *column);

/* accumulation.c. The first column whose type or values so far rule out an accumulator. */
fm_row_requirement fm_collector_find_row_requirement(fm_context *ctx,
                                                     const fm_collector *collector);

/* merge.c. `from` remains usable. */
void fm_collector_merge(fm_collector *into, fm_collector *from);

/* finish.c */
typedef struct fm_collector_result {
    const fm_schema *schema;
    fm_dataset *data; /* NULL unless the rows were kept; see fm_convert_collected_rows() */
    const void *accumulator_state;
    const char *positive_class_notice; /* names the positive class, or is NULL */
} fm_collector_result;

/* If layout->infers_task, after a flush: whether the target values lie in {0, 1} or in {-1, 1}. */
bool fm_collector_has_binary_target(const fm_collector *collector);
/* The collector must have a row, and accepts no more. The result is on `ctx`. */
fm_collector_result fm_collector_finish(fm_context *ctx, fm_collector *collector);
/*
 * Finishes and trains. model.data is NULL if there is no usable row, or if on_error suppressed an
 * error. With `keep_collector`, rows may be added afterwards.
 */
fm_trained_model fm_collector_train(fm_context *ctx, fm_collector *collector, bool keep_collector,
                                    const char **positive_class_notice);

/* The rest is internal to core/ingest. */
/* Derives the schema, the row buffer and an empty dataset, if any, from the inputs' widths. */
void fm_collector_assign_features(fm_collector *collector);
/* Whether the rows are stored whatever values follow. */
bool fm_collector_requires_rows(const fm_collector *collector);
/* Accumulates the rows that were stored by deferral, and all that follow. */
void fm_collector_end_deferral(fm_collector *collector);
/* fm_collector_find_row_requirement() for rows that may be a small part of the training rows. */
fm_row_requirement fm_collector_find_partial_requirement(fm_context *ctx,
                                                         const fm_collector *collector);
/* Fails if a column needs the rows. */
void fm_collector_check_accumulated(fm_context *ctx, const fm_collector *collector);
/* Ends the deferral if it is time to. `is_refitted` says that each new row may cause a fit. */
void fm_collector_review_deferral(fm_collector *collector, bool is_refitted);
void fm_collector_set_capacity(fm_collector *collector, size_t capacity);
fm_context *fm_collector_get_accumulator_context(fm_collector *collector);
/* Updates the schema's counts, and creates the accumulator state if there is none. */
void fm_collector_start_accumulator(fm_collector *collector);
void fm_collector_record_target(fm_collector *collector, double value);
/* Runs `body`. Returns false if it failed with an error that on_error suppresses. */
bool fm_run_suppressing_errors(fm_context *ctx, const fm_layout *layout,
                               void (*body)(fm_context *, void *), void *arg);
int32_t fm_column_state_add_level(fm_context *ctx, fm_column_state *state, const fm_column *column,
                                  fm_bytes label);
/* Adds `rows`, whose features are arranged by `inputs`. `maps`, unless NULL, translates codes. */
void fm_collector_add_dataset(fm_collector *collector, const fm_dataset *rows,
                              const fm_column_state *inputs, const fm_code_maps *maps);
/* Updates the level and class counts of collector->schema, and returns it. */
const fm_schema *fm_collector_update_schema(fm_collector *collector);

#endif
