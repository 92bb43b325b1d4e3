/* Group sets, and moving a group's buffered rows or states into a collector. */
#include "core/ingest/group.h"

#include "core/ingest/state.h"

#define MAX_BUFFERED_STATE_BYTES 16384
#define NEW_COLLECTOR_BYTES 6144 /* approximate */

fm_group_set *fm_group_set_new(fm_context *ctx)
{
    FM_ASSERT(!ctx->may_spill && ctx->platform->append_spill_data);
    fm_group_set *set = FM_NEW(ctx, fm_group_set, 1);
    *set = (fm_group_set){.ctx = ctx, .fits_per_thread = 1};
    return set;
}

void fm_group_set_add(fm_group_set *set, fm_group *group)
{
    FM_ASSERT(!group->set && !group->ctx);
    group->set = set;
    /* The array grows whenever n_groups is 0 or a power of two. */
    if ((set->n_groups & (set->n_groups - 1)) == 0)
        set->groups = fm_realloc(set->ctx, set->groups, 2 * set->n_groups + 1, sizeof(fm_group *));
    set->groups[set->n_groups++] = group;
    if (set->n_groups == FM_MIN_BUFFERED_GROUPS)
        set->buffer = fm_input_buffer_new(set->ctx);
}

bool fm_group_set_is_full(const fm_group_set *set)
{
    const fm_platform *platform = set->ctx->platform;
    size_t expected_bytes =
        FM_MAX(atomic_load(&platform->memory_used), set->n_groups * NEW_COLLECTOR_BYTES);
    return expected_bytes > platform->memory_limit / 4;
}

void fm_group_set_flush(fm_group_set *set)
{
    FM_ASSERT(set->buffer);
    for (size_t i = 0; i < set->n_groups; i++) {
        fm_group *group = set->groups[i];
        if (group->queue.n_inputs)
            group->collector = fm_group_collect_inputs(fm_group_get_context(group), group);
        group->queue = (fm_input_queue){0};
    }
    fm_input_buffer_clear(set->buffer);
}

fm_context *fm_group_get_context(fm_group *group)
{
    if (!group->ctx)
        group->ctx = fm_context_create_child(group->set->ctx);
    FM_ASSERT(!group->ctx->may_spill);
    return group->ctx;
}

void fm_group_skip_rows(fm_group *group, int64_t n_rows)
{
    if (group->collector)
        group->collector->n_skipped_rows += n_rows;
    else
        group->n_skipped_rows += n_rows;
}

static fm_collector *create_collector(fm_context *ctx, const fm_group *group)
{
    fm_collector *collector = fm_collector_new(ctx, group->format->layout);
    collector->n_skipped_rows = group->n_skipped_rows;
    return collector;
}

void fm_group_create_collector(fm_group *group)
{
    FM_ASSERT(!group->collector && !group->result);
    group->collector = create_collector(fm_group_get_context(group), group);
}

/* Merges `aligned_state` into `collector` or, if that is NULL, into a new one on `ctx`. */
static fm_collector *merge_state(fm_context *ctx, const fm_group *group, fm_collector *collector,
                                 const fm_layout *layout, fm_bytes aligned_state)
{
    fm_context *scratch = fm_context_create_child(ctx);
    fm_reader in = fm_reader_open(scratch, FM_STATE, aligned_state);
    fm_collector *decoded = fm_state_read(collector ? scratch : ctx, &in, layout);
    if (collector)
        fm_collector_merge(collector, decoded);
    else
        decoded->n_skipped_rows += group->n_skipped_rows;
    fm_free(ctx, scratch);
    return collector ? collector : decoded;
}

void fm_group_add_state(fm_group *group, fm_input_format *format, fm_bytes state)
{
    if (!group->format)
        group->format = format;
    FM_ASSERT(!group->format->read_buffered_rows);
    fm_buffered_input *input = fm_group_buffer_input(group, state, MAX_BUFFERED_STATE_BYTES);
    if (input) {
        input->format = format;
        return;
    }
    fm_context *ctx = fm_group_get_context(group);
    void *aligned = fm_memdup(ctx, state.data, state.size, 1);
    group->collector =
        merge_state(ctx, group, group->collector, format->layout, (fm_bytes){aligned, state.size});
    fm_free(ctx, aligned);
}

fm_collector *fm_group_collect_inputs(fm_context *ctx, fm_group *group)
{
    fm_collector *collector = group->collector;
    if (group->queue.n_inputs)
        fm_input_buffer_sort(group->set->buffer);
    if (group->format->read_buffered_rows) {
        FM_ASSERT(ctx->on_main_thread);
        if (!collector)
            collector = create_collector(ctx, group);
        if (group->queue.n_inputs)
            group->format->read_buffered_rows(group, collector);
    } else {
        for (uint32_t i = 0; i < group->queue.n_inputs; i++) {
            const fm_buffered_input *state =
                fm_input_buffer_get(group->set->buffer, &group->queue, i);
            collector = merge_state(ctx, group, collector, state->format->layout,
                                    (fm_bytes){state->bytes, state->size});
        }
    }
    /* A temporary collector leaves the inputs in the buffer, for the next final function. */
    if (group->collector)
        group->queue = (fm_input_queue){0};
    return collector;
}
