/*
 * A test module with the behaviour of Citus that the aggregates must tolerate: wrapper aggregates
 * that call another aggregate's support functions through a new FmgrInfo each time, and a setting
 * that is read after standard_planner() has returned.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_aggregate.h"
#include "executor/executor.h"
#include "fmgr.h"
#include "optimizer/planner.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

PG_MODULE_MAGIC;

void _PG_init(void);

typedef struct wrapper_state {
    FormData_pg_aggregate aggregate; /* the fixed-size columns */
    NullableDatum inner_state;
} wrapper_state;

static bool is_combine_allowed = true;

static PlannedStmt *plan_and_report_setting(Query *query, const char *query_string,
                                            int cursor_options, ParamListInfo parameters)
{
    PlannedStmt *plan = standard_planner(query, query_string, cursor_options, parameters);
    if (query->hasAggs)
        ereport(NOTICE, errmsg("combine %s", is_combine_allowed ? "on" : "off"));
    return plan;
}

void _PG_init(void)
{
    DefineCustomBoolVariable("citus.allow_aggregate_worker_combine_on_internal_types", "Mock.",
                             NULL, &is_combine_allowed, true, PGC_USERSET, 0, NULL, NULL, NULL);
    planner_hook = plan_and_report_setting;
}

static NullableDatum call_function(FunctionCallInfo outer, Oid function, int argument_count,
                                   const NullableDatum *arguments)
{
    LOCAL_FCINFO(inner, FUNC_MAX_ARGS);
    FmgrInfo flinfo;
    fmgr_info(function, &flinfo);
    if (flinfo.fn_strict && arguments[0].isnull)
        return arguments[0];
    InitFunctionCallInfoData(*inner, &flinfo, argument_count, InvalidOid, outer->context, NULL);
    memcpy(inner->args, arguments, argument_count * sizeof *arguments);
    Datum result = FunctionCallInvoke(inner);
    return (NullableDatum){result, inner->isnull};
}

static wrapper_state *get_state(FunctionCallInfo fcinfo)
{
    MemoryContext context;
    if (!PG_ARGISNULL(0))
        return (wrapper_state *)PG_GETARG_POINTER(0);
    AggCheckCallContext(fcinfo, &context);
    wrapper_state *state = MemoryContextAllocZero(context, sizeof *state);
    HeapTuple tuple = SearchSysCache1(AGGFNOID, PG_GETARG_DATUM(1));
    memcpy(&state->aggregate, GETSTRUCT(tuple), sizeof state->aggregate);
    ReleaseSysCache(tuple);
    state->inner_state.isnull = true;
    return state;
}

static Datum finish_state(FunctionCallInfo fcinfo, Oid function)
{
    NullableDatum result = call_function(fcinfo, function, 1, &get_state(fcinfo)->inner_state);
    fcinfo->isnull = result.isnull;
    return result.value;
}

/* (state, aggregate, ROW(arguments)) */
PG_FUNCTION_INFO_V1(add_partial_row);
Datum add_partial_row(PG_FUNCTION_ARGS)
{
    wrapper_state *state = get_state(fcinfo);
    NullableDatum arguments[FUNC_MAX_ARGS] = {state->inner_state};
    int count = get_func_nargs(state->aggregate.aggtransfn);
    for (int i = 1; i < count; i++)
        arguments[i].value =
            GetAttributeByNum(PG_GETARG_HEAPTUPLEHEADER(2), (AttrNumber)i, &arguments[i].isnull);
    state->inner_state = call_function(fcinfo, state->aggregate.aggtransfn, count, arguments);
    PG_RETURN_POINTER(state);
}

PG_FUNCTION_INFO_V1(serialize_partial);
Datum serialize_partial(PG_FUNCTION_ARGS)
{
    return finish_state(fcinfo, get_state(fcinfo)->aggregate.aggserialfn);
}

/* (state, aggregate, serialized state) */
PG_FUNCTION_INFO_V1(combine_partial);
Datum combine_partial(PG_FUNCTION_ARGS)
{
    wrapper_state *state = get_state(fcinfo);
    NullableDatum serialized[2] = {fcinfo->args[2]};
    NullableDatum states[] = {state->inner_state,
                              call_function(fcinfo, state->aggregate.aggdeserialfn, 2, serialized)};
    state->inner_state = call_function(fcinfo, state->aggregate.aggcombinefn, 2, states);
    PG_RETURN_POINTER(state);
}

PG_FUNCTION_INFO_V1(finish_combined);
Datum finish_combined(PG_FUNCTION_ARGS)
{
    return finish_state(fcinfo, get_state(fcinfo)->aggregate.aggfinalfn);
}
