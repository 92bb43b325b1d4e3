/*
 * The groups of one aggregate call must agree on the task. Otherwise ml_predict() would be a
 * probability for some groups and a value for the others.
 */
#include "pg/train/task_agreement.h"

#include "lib/ilist.h"
#include "nodes/execnodes.h"

#include "core/data/levels.h"

/*
 * The tasks inferred by one aggregate call in the query text. It is in the query's memory context.
 */
typedef struct call_task_state {
    dlist_node link;
    MemoryContext query_context;
    Oid aggregate;
    int location; /* -1 in a view */
    fm_context *ctx;
    fm_levels targets; /* `rank` is 1 for classification */
    MemoryContextCallback unlink_callback;
} call_task_state;

static dlist_head active_calls = DLIST_STATIC_INIT(active_calls);

static void unlink_call(void *call)
{
    dlist_delete(&((call_task_state *)call)->link);
}

/* Partitionwise aggregation gives one call a plan node, and so an FmgrInfo, per partition. */
static call_task_state *look_up_call_state(FunctionCallInfo fcinfo)
{
    const FmgrInfo *flinfo = fcinfo->flinfo;
    const Aggref *aggref = AggGetAggref(fcinfo);
    dlist_iter iterator;
    dlist_foreach(iterator, &active_calls)
    {
        call_task_state *call = dlist_container(call_task_state, link, iterator.cur);
        if (call->query_context == flinfo->fn_mcxt && aggref && aggref->location >= 0 &&
            call->location == aggref->location && call->aggregate == aggref->aggfnoid)
            return call;
    }
    call_task_state *call = MemoryContextAlloc(flinfo->fn_mcxt, sizeof *call);
    *call = (call_task_state){.query_context = flinfo->fn_mcxt,
                              .aggregate = aggref ? aggref->aggfnoid : InvalidOid,
                              .location = aggref ? aggref->location : -1,
                              .ctx = fmpg_create_context(flinfo->fn_mcxt),
                              .unlink_callback = {.func = unlink_call, .arg = call}};
    MemoryContextRegisterResetCallback(flinfo->fn_mcxt, &call->unlink_callback);
    dlist_push_head(&active_calls, &call->link);
    return call;
}

void fmpg_require_same_task(FunctionCallInfo fcinfo, const char *target, bool is_classification)
{
    if (!fcinfo->flinfo->fn_extra)
        fcinfo->flinfo->fn_extra = look_up_call_state(fcinfo);
    call_task_state *call = fcinfo->flinfo->fn_extra;
    int32 index = fm_levels_find_text(&call->targets, target);
    if (index < 0)
        fm_levels_add(call->ctx, &call->targets, target, strlen(target), is_classification);
    else if (call->targets.items[index].rank != is_classification)
        fm_fail(call->ctx, FM_INVALID_PARAMETER,
                "Add the option '{\"task\": \"classification\"}' or '{\"task\": \"regression\"}'.",
                "target \"%s\" is only 0/1 or -1/+1 in some groups and has other values in others, "
                "so option \"task\" is required",
                target);
}
