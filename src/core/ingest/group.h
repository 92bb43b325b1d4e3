/*
 * The groups of a training aggregate, and the routing of their inputs to their collectors. An input
 * is a row or a serialized state. In a set of many groups, inputs are queued in a shared buffer,
 * and a group that stays small has a collector only while it is fitted (see group_fit.h).
 *
 * Lifetimes: the caller allocates each fm_group. Everything else of a group, including its
 * training dataset, is on group->ctx, which in a set is a child of set->ctx. These contexts
 * outlive a call, so their datasets never spill. A format must outlive the groups that use it.
 */
#ifndef FM_INGEST_GROUP_H
#define FM_INGEST_GROUP_H

#include "core/ingest/collector.h"
#include "core/ingest/input_buffer.h"

/* A set has an input buffer from this many groups on. */
#define FM_MIN_BUFFERED_GROUPS 256

typedef struct fm_group fm_group;

/* How to decode the inputs of the groups that share a layout. */
typedef struct fm_input_format {
    const fm_layout *layout;
    /*
     * Adds all of the group's buffered rows to `collector`. It is called on the main thread only.
     * NULL if the inputs are serialized states.
     */
    void (*read_buffered_rows)(const fm_group *group, fm_collector *collector);
} fm_input_format;

/* Groups that exist at the same time, as in a hash aggregate. */
typedef struct fm_group_set {
    fm_context *ctx;
    size_t n_groups;
    fm_group **groups;
    fm_input_buffer *buffer; /* NULL below FM_MIN_BUFFERED_GROUPS */
    size_t next_candidate;   /* index of the first group not yet considered for a batch */
    size_t fits_per_thread;  /* in the next batch */
    size_t returned_bytes;   /* total size of the models that have been returned */
    void *spill_file;        /* the platform's handle, for models that do not stay in memory */
} fm_group_set;

/* A zero-initialized group is empty. It needs either `ctx` or fm_group_set_add(). */
struct fm_group {
    fm_input_queue queue;           /* its inputs in set->buffer */
    fm_input_format *format;        /* NULL until the first input */
    fm_collector *collector;        /* NULL while all its inputs are buffered */
    fm_group_set *set;              /* NULL for a standalone group */
    int64_t n_skipped_rows;         /* counted while `collector` was NULL */
    fm_context *ctx;                /* in a set, NULL until fm_group_get_context() */
    struct fm_group_result *result; /* NULL until a fit is cached */
};

/* `ctx` must not spill datasets, but its platform must provide a temporary file. */
fm_group_set *fm_group_set_new(fm_context *ctx);
void fm_group_set_add(fm_group_set *set, fm_group *group);
/* Whether the groups use, or will use, so much of the memory budget that none should be added. */
bool fm_group_set_is_full(const fm_group_set *set);
/* Moves all buffered inputs into the groups' collectors. */
void fm_group_set_flush(fm_group_set *set);

fm_context *fm_group_get_context(fm_group *group);
void fm_group_skip_rows(fm_group *group, int64_t n_rows);
/* Sets group->collector, for a row for which fm_group_buffer_row() returned NULL. */
void fm_group_create_collector(fm_group *group);
/* Copies or merges `state`, which was serialized with format->layout and need not be aligned. */
void fm_group_add_state(fm_group *group, fm_input_format *format, fm_bytes state);
/*
 * A collector with all of the group's inputs: group->collector if it is set, else a new one on
 * `ctx`. Off the main thread, the inputs must be states and the buffer must be sorted.
 */
fm_collector *fm_group_collect_inputs(fm_context *ctx, fm_group *group);

/* Returns NULL if the group has no buffer or the input is too large. It may flush the set. */
static inline fm_buffered_input *fm_group_buffer_input(fm_group *group, fm_bytes bytes,
                                                       size_t max_size)
{
    fm_input_buffer *buffer = group->set ? group->set->buffer : NULL;
    if (!buffer || bytes.size > max_size || !fm_input_buffer_accepts_size(buffer, bytes.size))
        return NULL;
    fm_buffered_input *input;
    while (!(input = fm_input_buffer_append(buffer, &group->queue, bytes)))
        fm_group_set_flush(group->set);
    return input;
}

/* Decoding a wider row costs more than the cache misses that buffering avoids. */
#define FM_MAX_BUFFERED_ROW_BYTES 512

/* If it returns NULL, the caller must decode the row into group->collector. */
static inline fm_buffered_input *fm_group_buffer_row(fm_group *group, fm_bytes row)
{
    FM_ASSERT(group->format && group->format->read_buffered_rows);
    return fm_group_buffer_input(group, row, FM_MAX_BUFFERED_ROW_BYTES);
}

#endif
