/*
 * The aggregate that a shard runs: _ml_shard(request, columns...) under postgres_fdw, which ships
 * no row argument, and _ml_shard_row(request, row) under Citus, which needs exact argument types.
 *
 * Citus pushes down no `internal` state either, so the state is a bytea in expanded form: a running
 * job, which becomes its response when PostgreSQL flattens it. Responses combine by concatenation.
 * The state ends with the aggregate's memory context, so its rows never spill.
 */
#include "pg/input/reader.h"

#include <math.h>

#include "access/detoast.h"
#include "common/hashfn.h"
#include "utils/datum.h"
#include "utils/expandeddatum.h"
#include "utils/typcache.h"

#include "core/base/random.h"
#include "core/data/split/row_identity.h"
#include "core/distributed/protocol.h"
#include "pg/common/json_parser.h"

#define FIRST_COLUMN_ARGUMENT 2

/* A column that was passed to the aggregate. */
typedef struct shard_column {
    int index; /* in the layout */
    bool is_used, is_identity, is_feature, is_target;
    bool by_value;
    int16 length; /* typlen */
    uint64 salt;  /* of an identity column or the target, independent of the options */
    fmpg_column_binding binding;
    fmpg_level_cache *enum_hashes; /* NULL for other types */
} shard_column;

typedef struct shard_state {
    ExpandedObjectHeader header;
    fm_shard_job *job;
    fm_bytes response;
    fmpg_reader *reader;
    TupleDesc tuple_desc;  /* of the columns that were passed */
    shard_column *columns; /* one for each of those */
    int key_column;        /* the column of group_by or order_by, or -1 */
    fmpg_column_binding key_binding;
    Datum *values; /* indexed by the layout's columns */
    bool *nulls;
} shard_state;

static Size get_flat_size(ExpandedObjectHeader *header)
{
    shard_state *state = (shard_state *)header;
    if (!state->response.data)
        state->response = fm_shard_job_write_response(state->job);
    fmpg_join_threads();
    return VARHDRSZ + state->response.size;
}

static void flatten_response(ExpandedObjectHeader *header, void *result, Size size)
{
    FM_ASSERT(size == VARHDRSZ + ((shard_state *)header)->response.size);
    SET_VARSIZE(result, size);
    memcpy(VARDATA(result), ((shard_state *)header)->response.data, size - VARHDRSZ);
}

static const ExpandedObjectMethods expanded_methods = {get_flat_size, flatten_response};

static TupleDesc describe_arguments(FunctionCallInfo fcinfo, bool as_row)
{
    if (as_row) {
        HeapTupleHeader row = PG_GETARG_HEAPTUPLEHEADER(FIRST_COLUMN_ARGUMENT);
        return lookup_rowtype_tupdesc_copy(HeapTupleHeaderGetTypeId(row),
                                           HeapTupleHeaderGetTypMod(row));
    }
    TupleDesc tuple_desc = CreateTemplateTupleDesc(PG_NARGS() - FIRST_COLUMN_ARGUMENT);
    for (int i = 0; i < tuple_desc->natts; i++)
        TupleDescInitEntry(tuple_desc, (AttrNumber)(i + 1), "",
                           get_fn_expr_argtype(fcinfo->flinfo, FIRST_COLUMN_ARGUMENT + i), -1, 0);
    return tuple_desc;
}

static void require_valid_call(bool is_valid)
{
    if (!is_valid)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("_ml_shard is for internal use by ml_fit"), errhint("Call ml_fit()."));
}

static void bind_columns(fm_context *ctx, shard_state *state)
{
    const fm_layout *layout = fm_shard_job_get_layout(state->job);
    const bool *used = fm_layout_find_used_columns(ctx, layout);
    const bool *is_identity = fm_shard_job_get_identity_flags(state->job);
    int n_columns = layout->table.n_columns, n_bound = 0, n_identity = 0;
    Oid *types = palloc0(n_columns * sizeof(Oid));
    bool *is_feature = palloc0(n_columns * sizeof(bool));
    for (int32 i = 0; i < layout->n_inputs; i++)
        is_feature[layout->inputs[i].column] = true;
    state->columns = palloc(state->tuple_desc->natts * sizeof(shard_column));
    for (int index = 0; index < n_columns; index++) {
        if (!used[index] && !is_identity[index])
            continue;
        require_valid_call(n_bound < state->tuple_desc->natts);
        Form_pg_attribute attribute = TupleDescAttr(state->tuple_desc, n_bound);
        shard_column *column = &state->columns[n_bound++];
        *column = (shard_column){.index = index,
                                 .is_used = used[index],
                                 .is_identity = is_identity[index] && index != layout->target,
                                 .is_feature = is_feature[index],
                                 .is_target = index == layout->target,
                                 .by_value = attribute->attbyval,
                                 .length = attribute->attlen,
                                 .binding = fmpg_bind_column(attribute->atttypid)};
        column->salt = fm_random(0, column->is_target     ? 0
                                    : column->is_identity ? ++n_identity
                                                          : n_columns + 1 + index);
        if (column->binding.source_type == FM_SOURCE_ENUM)
            column->enum_hashes = fmpg_level_cache_new(ctx, &column->binding);
        types[index] = used[index] ? attribute->atttypid : InvalidOid;
    }
    require_valid_call(n_bound == state->tuple_desc->natts);
    state->reader = fmpg_layout_reader_new(ctx, layout, types);
    state->key_column = layout->n_keys ? layout->keys[0] : -1;
    if (layout->n_keys)
        state->key_binding = fmpg_bind_column(types[state->key_column]);
    state->values = palloc0(n_columns * sizeof(Datum));
    state->nulls = palloc0(n_columns * sizeof(bool));
}

static shard_state *create_state(FunctionCallInfo fcinfo, bool as_row)
{
    MemoryContext aggregate_context;
    require_valid_call(AggCheckCallContext(fcinfo, &aggregate_context) == AGG_CONTEXT_AGGREGATE &&
                       !PG_ARGISNULL(1));
    MemoryContext state_context =
        AllocSetContextCreate(aggregate_context, "fitmodel shard", ALLOCSET_SMALL_SIZES);
    MemoryContext old_context = MemoryContextSwitchTo(state_context);
    shard_state *state = palloc0(sizeof(shard_state));
    EOH_init_header(&state->header, &expanded_methods, state_context);
    fm_context *ctx = fmpg_create_context(state_context);
    state->job = fm_shard_job_open(ctx, fmpg_get_bytes_arg(fcinfo, 1), fmpg_parse_json_text);
    state->tuple_desc = describe_arguments(fcinfo, as_row);
    bind_columns(ctx, state);
    MemoryContextSwitchTo(old_context);
    return state;
}

static shard_state *get_state(FunctionCallInfo fcinfo, bool as_row)
{
    require_valid_call(!as_row || !PG_ARGISNULL(FIRST_COLUMN_ARGUMENT));
    if (PG_ARGISNULL(0))
        return create_state(fcinfo, as_row);
    require_valid_call(VARATT_IS_EXTERNAL_EXPANDED_RW(PG_GETARG_POINTER(0)) &&
                       DatumGetEOHP(PG_GETARG_DATUM(0))->eoh_methods == &expanded_methods);
    return (shard_state *)DatumGetEOHP(PG_GETARG_DATUM(0));
}

/* Equal on all servers for equal values. */
static inline uint64 hash_value(const shard_column *column, Datum value)
{
    if (column->enum_hashes) { /* each server has different OIDs for the labels */
        fmpg_level_cache_entry *entry = fmpg_get_level_cache_entry(column->enum_hashes, value);
        if (!entry->generation || entry->value != value)
            *entry = (fmpg_level_cache_entry){
                1, value,
                (int32)((uint64)fmpg_compute_group_key(&column->binding, value) & INT32_MAX)};
        value = Int32GetDatum(entry->code);
    }
    if (column->by_value)
        return fm_random(column->salt + value, 0);
    if (column->length != -1)
        return hash_bytes_extended((const unsigned char *)DatumGetPointer(value),
                                   (int)datumGetSize(value, false, column->length), column->salt);
    const struct varlena *bytes = PG_DETOAST_DATUM_PACKED(value);
    return hash_bytes_extended((const unsigned char *)VARDATA_ANY(bytes),
                               (int)VARSIZE_ANY_EXHDR(bytes), column->salt);
}

/* A long text counts as NULL in the identity, so that it need not be fetched. */
static inline bool is_long_text(const shard_column *column, Datum value)
{
    return fmpg_is_string(&column->binding) &&
           toast_raw_datum_size(value) - VARHDRSZ > FM_MAX_IDENTITY_TEXT_BYTES;
}

static Datum process_row(shard_state *state)
{
    fm_streamed_row row = {.key = NAN};
    for (int i = 0; i < state->tuple_desc->natts; i++) {
        const shard_column *column = &state->columns[i];
        Datum value = state->values[column->index];
        if (state->nulls[column->index])
            continue;
        bool is_identity = column->is_identity && !is_long_text(column, value);
        if (!is_identity && !column->is_used)
            continue;
        uint64 hash = hash_value(column, value);
        if (is_identity)
            row.identity_hash += hash;
        else if (column->is_target)
            row.target_hash = hash;
        else
            row.other_hash += hash;
        if (column->is_feature)
            row.feature_hash += hash;
    }
    if (state->key_column >= 0 && !state->nulls[state->key_column])
        row.key =
            fm_shard_job_get_layout(state->job)->table.group_by
                ? fmpg_compute_group_key(&state->key_binding, state->values[state->key_column])
                : fmpg_convert_to_number(&state->key_binding, state->values[state->key_column]);
    fm_collector *collector = fm_shard_job_route_row(state->job, &row);
    if (collector)
        fmpg_read_values(state->reader, collector, state->values, state->nulls);
    return EOHPGetRWDatum(&state->header);
}

PG_FUNCTION_INFO_V1(fmpg_shard_step);
Datum fmpg_shard_step(PG_FUNCTION_ARGS)
{
    shard_state *state = get_state(fcinfo, false);
    require_valid_call(PG_NARGS() == FIRST_COLUMN_ARGUMENT + state->tuple_desc->natts);
    for (int i = 0; i < state->tuple_desc->natts; i++) {
        state->values[state->columns[i].index] = fcinfo->args[FIRST_COLUMN_ARGUMENT + i].value;
        state->nulls[state->columns[i].index] = fcinfo->args[FIRST_COLUMN_ARGUMENT + i].isnull;
    }
    return process_row(state);
}

PG_FUNCTION_INFO_V1(fmpg_shard_row_step);
Datum fmpg_shard_row_step(PG_FUNCTION_ARGS)
{
    shard_state *state = get_state(fcinfo, true);
    HeapTupleData row = fmpg_get_record_tuple(PG_GETARG_DATUM(FIRST_COLUMN_ARGUMENT));
    require_valid_call(HeapTupleHeaderGetTypeId(row.t_data) == state->tuple_desc->tdtypeid &&
                       HeapTupleHeaderGetTypMod(row.t_data) == state->tuple_desc->tdtypmod);
    heap_deform_tuple(&row, state->tuple_desc, state->values, state->nulls);
    for (int i = state->tuple_desc->natts - 1; i >= 0; i--) {
        state->values[state->columns[i].index] = state->values[i];
        state->nulls[state->columns[i].index] = state->nulls[i];
    }
    return process_row(state);
}
