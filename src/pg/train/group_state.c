/* The transition state of the training aggregates: call sites, groups, and decoding their rows. */
#include "pg/train/aggregate.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "nodes/execnodes.h"
#include "utils/typcache.h"

#include "pg/common/context.h"
#include "pg/common/wrapped_call.h"

#define ROWS_PER_INTERRUPT_CHECK 1024

fmpg_aggregate_call_site *fmpg_get_aggregate_call_site(FunctionCallInfo fcinfo)
{
    FmgrInfo *flinfo = fmpg_get_persistent_flinfo(fcinfo);
    if (!flinfo->fn_extra) {
        fmpg_aggregate_call_site *site = MemoryContextAllocZero(flinfo->fn_mcxt, sizeof *site);
        site->memory_context = flinfo->fn_mcxt;
        site->ctx = fmpg_create_context(site->memory_context);
        flinfo->fn_extra = site;
    }
    return flinfo->fn_extra;
}

fmpg_input_format *fmpg_look_up_input_format(FunctionCallInfo fcinfo, fm_bytes key)
{
    fmpg_aggregate_call_site *site = fmpg_get_aggregate_call_site(fcinfo);
    int32_t index = fm_levels_find(&site->format_keys, key.data, key.size);
    if (index >= 0)
        return site->formats[index];
    int32_t n_formats = site->format_keys.count;
    if ((n_formats & (n_formats - 1)) == 0)
        site->formats =
            fm_realloc(site->ctx, site->formats, 2 * n_formats + 1, sizeof(fmpg_input_format *));
    site->formats[n_formats] = FM_ZEROS(site->ctx, fmpg_input_format, 1);
    site->formats[n_formats]->ctx = site->ctx;
    return site->formats[fm_levels_add(site->ctx, &site->format_keys, key.data, key.size, 0)];
}

fm_context *fmpg_create_collector_context(MemoryContext memory_context)
{
    fm_context *ctx = fmpg_create_context(memory_context);
    /* In a parallel query, the worker processes already occupy the cores. */
    if (IsInParallelMode())
        ctx->n_threads = 1;
    return ctx;
}

fm_group *fmpg_create_standalone_group(MemoryContext memory_context)
{
    fm_group *group = MemoryContextAllocZero(memory_context, sizeof *group);
    group->ctx = fmpg_create_collector_context(memory_context);
    return group;
}

static void detach_group_set(void *site)
{
    ((fmpg_aggregate_call_site *)site)->group_set = NULL;
}

/* The executor resets `hash_context` between batches and at some rescans, which ends the set. */
static fm_group_set *get_group_set(FunctionCallInfo fcinfo, MemoryContext hash_context)
{
    fmpg_aggregate_call_site *site = fmpg_get_aggregate_call_site(fcinfo);
    if (!site->group_set) {
        MemoryContextCallback *callback = MemoryContextAlloc(hash_context, sizeof *callback);
        *callback = (MemoryContextCallback){.func = detach_group_set, .arg = site};
        MemoryContextRegisterResetCallback(hash_context, callback);
        fm_context *ctx = fmpg_create_collector_context(hash_context);
        fmpg_attach_aggregate_file(ctx, fcinfo);
        site->group_set = fm_group_set_new(ctx);
    }
    return site->group_set;
}

/*
 * The executor measures only `hash_context`, not the groups' fm_contexts. An allocation that is
 * never touched pushes it over the hash memory limit, so that new groups go to a later batch.
 */
static void force_hash_spill(MemoryContext hash_context)
{
    if (MemoryContextMemAllocated(hash_context, true) <= get_hash_memory_limit())
        (void)MemoryContextAllocExtended(hash_context,
                                         Min(get_hash_memory_limit(), MaxAllocHugeSize),
                                         MCXT_ALLOC_HUGE | MCXT_ALLOC_NO_OOM);
}

fm_group *fmpg_create_aggregate_group(FunctionCallInfo fcinfo)
{
    MemoryContext memory_context;
    int call_kind = AggCheckCallContext(fcinfo, &memory_context);
    if (!call_kind)
        elog(ERROR, "training function called outside an aggregate");
    const AggState *node = (const AggState *)fcinfo->context;
    if (call_kind != AGG_CONTEXT_AGGREGATE || node->curaggcontext != node->hashcontext)
        return fmpg_create_standalone_group(memory_context);

    fm_group_set *set = get_group_set(fcinfo, memory_context);
    fm_group *group = MemoryContextAllocZero(memory_context, sizeof *group);
    fm_group_set_add(set, group);
    if (fm_group_set_is_full(set))
        force_hash_spill(memory_context);
    return group;
}

/* A record's typmod only identifies its descriptor, so the branches of a UNION may differ in it. */
static void switch_row_type(fmpg_input_format *format, Oid type, int32 typmod)
{
    TupleDesc tuple_desc = lookup_rowtype_tupdesc_copy(type, typmod);
    bool is_equal = tuple_desc->natts == format->tuple_desc->natts;
    for (int i = 0; is_equal && i < tuple_desc->natts; i++) {
        Form_pg_attribute actual = TupleDescAttr(tuple_desc, i);
        Form_pg_attribute expected = TupleDescAttr(format->tuple_desc, i);
        is_equal = actual->atttypid == expected->atttypid && actual->attlen == expected->attlen &&
                   actual->attalign == expected->attalign &&
                   strcmp(NameStr(actual->attname), NameStr(expected->attname)) == 0;
    }
    if (!is_equal)
        ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                errmsg("the rows of a group have different columns"),
                errhint("Pass the alias of one table or subquery."));
    format->row_type = type;
    format->row_typmod = typmod;
}

static inline void read_row(fmpg_input_format *format, fm_collector *collector, Datum x,
                            NullableDatum y, NullableDatum weight)
{
    if (!format->row_type) {
        fmpg_read_array(format->reader, collector, y, x, weight);
        return;
    }
    HeapTupleData tuple = fmpg_get_record_tuple(x);
    if (HeapTupleHeaderGetTypeId(tuple.t_data) != format->row_type ||
        HeapTupleHeaderGetTypMod(tuple.t_data) != format->row_typmod)
        switch_row_type(format, HeapTupleHeaderGetTypeId(tuple.t_data),
                        HeapTupleHeaderGetTypMod(tuple.t_data));
    fmpg_read_tuple(format->reader, collector, &tuple);
}

static void read_buffered_rows(const fm_group *group, fm_collector *collector)
{
    static MemoryContext row_context; /* for labels and other allocations of the reader */
    if (!row_context)
        row_context =
            AllocSetContextCreate(TopMemoryContext, "fitmodel rows", ALLOCSET_DEFAULT_SIZES);
    MemoryContext old_context = MemoryContextSwitchTo(row_context);
    fmpg_input_format *format = fmpg_get_group_format(group);
    fmpg_reader_invalidate_level_caches(format->reader);
    for (uint32 i = 0; i < group->queue.n_inputs; i++) {
        const fm_buffered_input *row = fm_input_buffer_get(group->set->buffer, &group->queue, i);
        if (i % ROWS_PER_INTERRUPT_CHECK == 0) {
            MemoryContextReset(row_context);
            fm_check_interrupts(collector->ctx);
        }
        read_row(format, collector, PointerGetDatum(row->bytes),
                 (NullableDatum){row->y, row->y_is_null},
                 (NullableDatum){row->weight, row->weight_is_null});
    }
    MemoryContextSwitchTo(old_context);
}

void fmpg_set_format_reader(fmpg_input_format *format, fmpg_reader *reader)
{
    FM_ASSERT(!format->base.layout);
    format->reader = reader;
    format->base = (fm_input_format){fmpg_reader_get_layout(reader), read_buffered_rows};
}

void fmpg_add_row_to_group(fm_group *group, Datum x, NullableDatum y, NullableDatum weight)
{
    fmpg_input_format *format = fmpg_get_group_format(group);
    const char *varlena = DatumGetPointer(x);
    /* A pointer would dangle by the time the buffer is read. */
    fm_buffered_input *input =
        group->set && !format->y_is_by_reference && !VARATT_IS_EXTERNAL(varlena)
            ? fm_group_buffer_row(group, (fm_bytes){varlena, VARSIZE_ANY(varlena)})
            : NULL;
    if (input) {
        input->y = y.value;
        input->y_is_null = y.isnull;
        input->weight = weight.value;
        input->weight_is_null = weight.isnull;
        return;
    }
    if (unlikely(!group->collector)) {
        fm_group_create_collector(group);
        fmpg_reader_invalidate_level_caches(format->reader);
    }
    read_row(format, group->collector, x, y, weight);
}
