/* Keeps a per-query FmgrInfo for aggregate support functions that another aggregate calls. */
#include "pg/common/wrapped_call.h"

#include "lib/ilist.h"
#include "nodes/execnodes.h"
#include "utils/lsyscache.h"

#include "pg/common/citus.h"

/* One function in one call of a wrapper. It is allocated in the query's memory context. */
typedef struct wrapped_call {
    dlist_node link;
    const Node *executor_node;
    const Aggref *aggref; /* NULL in a window */
    FmgrInfo flinfo;
    MemoryContextCallback unlink_callback;
} wrapped_call;

static dlist_head wrapped_calls = DLIST_STATIC_INIT(wrapped_calls);

static void unlink_call(void *call)
{
    dlist_delete(&((wrapped_call *)call)->link);
}

FmgrInfo *fmpg_get_persistent_flinfo(FunctionCallInfo fcinfo)
{
    if (!fmpg_is_wrapped_call(fcinfo) || !AggCheckCallContext(fcinfo, NULL))
        return fcinfo->flinfo;
    const Aggref *aggref = AggGetAggref(fcinfo);
    dlist_iter iterator;
    dlist_foreach(iterator, &wrapped_calls)
    {
        wrapped_call *call = dlist_container(wrapped_call, link, iterator.cur);
        if (call->executor_node == fcinfo->context && call->aggref == aggref &&
            call->flinfo.fn_oid == fcinfo->flinfo->fn_oid)
            return &call->flinfo;
    }

    MemoryContext context = ((const PlanState *)fcinfo->context)->state->es_query_cxt;
    wrapped_call *call = MemoryContextAlloc(context, sizeof *call);
    *call = (wrapped_call){.executor_node = fcinfo->context,
                           .aggref = aggref,
                           .unlink_callback = {.func = unlink_call, .arg = call}};
    fmgr_info_copy(&call->flinfo, fcinfo->flinfo, context);
    MemoryContextRegisterResetCallback(context, &call->unlink_callback);
    dlist_push_head(&wrapped_calls, &call->link);
    return &call->flinfo;
}

void fmpg_reject_wrapped_call(FunctionCallInfo fcinfo)
{
    if (fmpg_is_wrapped_call(fcinfo))
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("function %s cannot be called through another aggregate",
                       get_func_name(fcinfo->flinfo->fn_oid)),
                errdetail("The caller does not provide the argument types."),
                errhint("With Citus, set %s to off.", FMPG_CITUS_COMBINE_SETTING));
}
