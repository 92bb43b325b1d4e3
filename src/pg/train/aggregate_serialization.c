/* Serialized training states: for parallel aggregation, and for ml_partial, ml_merge, ml_finish. */
#include "pg/train/aggregate.h"

#include "core/ingest/state.h"
#include "pg/common/json_parser.h"

static fm_bytes get_serialized_layout(const fm_group *group)
{
    fmpg_input_format *format = fmpg_get_group_format(group);
    if (!format->serialized_layout.data)
        format->serialized_layout = fm_layout_write(format->ctx, format->base.layout);
    return format->serialized_layout;
}

static void add_state(FunctionCallInfo fcinfo, fm_group *group, fm_bytes serialized_layout,
                      fm_bytes state)
{
    fmpg_input_format *format = fmpg_look_up_input_format(fcinfo, serialized_layout);
    if (!format->base.layout)
        format->base.layout = fm_layout_read(format->ctx, serialized_layout, fmpg_parse_json_text);
    if (format->base.layout->table.storage_mode == FM_STORE_LEVELS)
        fm_fail(format->ctx, FM_INVALID_PARAMETER, "Pass the result of an ml_partial aggregate.",
                "the state holds no summary of the rows");
    fm_group_add_state(group, &format->base, state);
}

/* For a state that comes from SQL, which contains its layout. */
static void add_state_argument(FunctionCallInfo fcinfo, fm_group *group, int arg)
{
    fm_context *ctx = fmpg_create_context(CurrentMemoryContext);
    fm_bytes state = fmpg_get_bytes_arg(fcinfo, arg);
    state.data = fm_memdup(ctx, state.data, state.size, 1); /* aligns it */
    fm_reader in = fm_reader_open(ctx, FM_STATE, state);
    add_state(fcinfo, group, fm_state_get_layout(&in), state);
    fm_release_to_mark(ctx, 0);
}

/*
 * A worker sends the layout followed by a state without one, so that the leader can look up the
 * input format without opening the state. If all its rows were NULL, it sends only their count.
 */
PG_FUNCTION_INFO_V1(fmpg_train_serialize);
Datum fmpg_train_serialize(PG_FUNCTION_ARGS)
{
    fm_group *group = (fm_group *)PG_GETARG_POINTER(0);
    if (!group->format)
        return fmpg_make_bytea((fm_bytes){&group->n_skipped_rows, sizeof(int64)});
    fm_context *ctx = fmpg_create_collector_context(CurrentMemoryContext);
    fm_context *scratch = fm_context_create_arena(ctx);
    fm_bytes layout = get_serialized_layout(group);
    fm_bytes state =
        fm_state_write(scratch, fm_group_collect_inputs(scratch, group), (fm_bytes){"", 0});
    bytea *message = palloc(VARHDRSZ + layout.size + state.size);
    SET_VARSIZE(message, VARHDRSZ + layout.size + state.size);
    memcpy(VARDATA(message), layout.data, layout.size);
    fm_copy_or_zero(ctx, VARDATA(message) + layout.size, state.data, state.size);
    fm_context_close(ctx);
    PG_RETURN_BYTEA_P(message);
}

/* Returns its argument unchanged: fmpg_train_combine() decodes it directly into the group. */
PG_FUNCTION_INFO_V1(fmpg_train_deserialize);
Datum fmpg_train_deserialize(PG_FUNCTION_ARGS)
{
    PG_RETURN_POINTER(PG_GETARG_POINTER(0));
}

PG_FUNCTION_INFO_V1(fmpg_train_combine);
Datum fmpg_train_combine(PG_FUNCTION_ARGS)
{
    fm_group *group = fmpg_get_group_arg(fcinfo);
    if (PG_ARGISNULL(1))
        PG_RETURN_POINTER(group);
    fm_bytes message = fmpg_get_bytes_arg(fcinfo, 1);
    int64 n_skipped_rows;
    if (message.size == sizeof n_skipped_rows) {
        memcpy(&n_skipped_rows, message.data, sizeof n_skipped_rows);
        fm_group_skip_rows(group, n_skipped_rows);
    } else {
        fm_bytes layout = fm_take_stored_value(&message);
        add_state(fcinfo, group, layout, message);
    }
    PG_RETURN_POINTER(group);
}

PG_FUNCTION_INFO_V1(fmpg_partial_final);
Datum fmpg_partial_final(PG_FUNCTION_ARGS)
{
    fm_group *group = (fm_group *)PG_GETARG_POINTER(0);
    if (!group->format)
        PG_RETURN_NULL();
    fm_context *ctx = fmpg_create_collector_context(CurrentMemoryContext);
    fm_context *scratch = fm_context_create_arena(ctx);
    fm_collector *collector = fm_group_collect_inputs(scratch, group);
    Datum state =
        fmpg_make_bytea(fm_state_write_summary(scratch, collector, get_serialized_layout(group)));
    fm_context_close(ctx);
    return state;
}

PG_FUNCTION_INFO_V1(fmpg_merge_step);
Datum fmpg_merge_step(PG_FUNCTION_ARGS)
{
    fm_group *group = fmpg_get_group_arg(fcinfo);
    if (!PG_ARGISNULL(1))
        add_state_argument(fcinfo, group, 1);
    PG_RETURN_POINTER(group);
}

PG_FUNCTION_INFO_V1(ml_finish);
Datum ml_finish(PG_FUNCTION_ARGS)
{
    fm_group *group = fmpg_create_standalone_group(CurrentMemoryContext);
    add_state_argument(fcinfo, group, 0);
    Datum model = fmpg_finalize_group(fcinfo, group);
    /* CurrentMemoryContext may outlive this call, and the state may contain rows. */
    fm_context_close(group->ctx);
    return model;
}
