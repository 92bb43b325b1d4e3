/*
 * Decides whether a model argument can be identified by its header alone.
 *
 * A model that the query computes is passed in memory on every row, and comparing megabytes per row
 * costs far more than scoring. Its address does not identify it, because memory is reused. So the
 * argument is traced through the plan to the expression that produces it.
 */
#include "pg/catalog/model_source.h"

#include "catalog/pg_aggregate.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "utils/syscache.h"

/* An expression, and the plan node that evaluates it. */
typedef struct plan_expression {
    Node *expression;
    PlanState *node;
} plan_expression;

typedef struct parameter_search {
    int parameter_id;
    bool is_constant;
    plan_expression source;
} parameter_search;

/* The functions that return a model which they have just serialized. */
extern PGDLLEXPORT Datum fmpg_train_final(PG_FUNCTION_ARGS);
extern PGDLLEXPORT Datum ml_finish(PG_FUNCTION_ARGS);
extern PGDLLEXPORT Datum ml_import(PG_FUNCTION_ARGS);

static ExecutorRun_hook_type next_run_hook;
static QueryDesc *running_query; /* the innermost one; valid during its ExecutorRun */

#if PG_VERSION_NUM >= 180000
#define RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 row_count
#define RUN_ARGUMENTS query, direction, row_count
#else
#define RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 row_count, bool once
#define RUN_ARGUMENTS query, direction, row_count, once
#endif

static void run_query(RUN_PARAMETERS)
{
    QueryDesc *outer_query = running_query;
    running_query = query;
    PG_TRY();
    {
        (next_run_hook ? next_run_hook : standard_ExecutorRun)(RUN_ARGUMENTS);
    }
    PG_FINALLY();
    {
        running_query = outer_query;
    }
    PG_END_TRY();
}

void fmpg_track_running_query(void)
{
    next_run_hook = ExecutorRun_hook;
    ExecutorRun_hook = run_query;
}

static bool contains_expression(Node *tree, void *expression)
{
    return tree &&
           (tree == expression || expression_tree_walker(tree, contains_expression, expression));
}

static bool find_evaluating_node(PlanState *node, void *arg)
{
    plan_expression *target = arg;
    Plan *plan = node->plan;
    bool is_join = IsA(plan, NestLoop) || IsA(plan, HashJoin) || IsA(plan, MergeJoin);
    List *trees =
        list_make3(plan->targetlist, plan->qual, is_join ? ((Join *)plan)->joinqual : NIL);
    if (!contains_expression((Node *)trees, target->expression))
        return planstate_tree_walker(node, find_evaluating_node, arg);
    target->node = node;
    return true;
}

/* The expression is NULL if there is no such column, as for a whole row. */
static plan_expression get_output_column(PlanState *node, AttrNumber column)
{
    const TargetEntry *entry = node ? get_tle_by_resno(node->plan->targetlist, column) : NULL;
    return (plan_expression){entry ? (Node *)entry->expr : NULL, node};
}

static bool find_parameter_source(PlanState *node, void *arg)
{
    parameter_search *search = arg;
    ListCell *cell, *id, *argument;
    foreach (cell, node->initPlan) {
        const SubPlanState *init_plan = lfirst(cell);
        if (!list_member_int(init_plan->subplan->setParam, search->parameter_id))
            continue;
        /* An uncorrelated subquery runs once. */
        search->is_constant = bms_is_empty(init_plan->planstate->plan->extParam);
        if (init_plan->subplan->subLinkType == EXPR_SUBLINK)
            search->source = get_output_column(init_plan->planstate, 1);
        return true;
    }
    foreach (cell, node->subPlan) {
        const SubPlan *subplan = ((SubPlanState *)lfirst(cell))->subplan;
        forboth(id, subplan->parParam, argument,
                subplan->args) if (lfirst_int(id) == search->parameter_id) search->source =
            (plan_expression){lfirst(argument), node};
    }
    foreach (cell, IsA(node->plan, NestLoop) ? ((NestLoop *)node->plan)->nestParams : NIL) {
        const NestLoopParam *parameter = lfirst(cell);
        if (parameter->paramno == search->parameter_id)
            search->source = (plan_expression){(Node *)parameter->paramval, node};
    }
    return search->source.expression || planstate_tree_walker(node, find_parameter_source, arg);
}

/* The plan node whose output `variable` reads. NULL for a table scan, or if there are several. */
static PlanState *get_input_node(PlanState *node, const Var *variable)
{
    if (IsA(node, SubqueryScanState))
        return ((SubqueryScanState *)node)->subplan;
    if (IsA(node, CteScanState))
        return ((CteScanState *)node)->cteplanstate;
    if (variable->varno == INNER_VAR)
        return innerPlanState(node);
    /* These combine two inputs under the outer one's target list, or return other columns. */
    if (IsA(node, RecursiveUnionState) || IsA(node, SetOpState) || IsA(node, ModifyTableState))
        return NULL;
    return variable->varno == OUTER_VAR ? outerPlanState(node) : NULL;
}

static bool is_model_writer(Oid function)
{
    HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
    if (!tuple)
        return false;
    bool is_in_c = ((Form_pg_proc)GETSTRUCT(tuple))->prolang == ClanguageId;
    ReleaseSysCache(tuple);
    if (!is_in_c)
        return false;
    FmgrInfo info;
    fmgr_info(function, &info);
    return info.fn_addr == fmpg_train_final || info.fn_addr == ml_finish ||
           info.fn_addr == ml_import;
}

static Oid get_final_function(const Aggref *call)
{
    return GetSysCacheOid1(AGGFNOID, Anum_pg_aggregate_aggfinalfn,
                           ObjectIdGetDatum(call->aggfnoid));
}

static bool is_trusted_expression(plan_expression source)
{
    check_stack_depth();
    if (!source.expression)
        return false;
    switch (nodeTag(source.expression)) {
    case T_Const:
        return true;
    case T_Aggref:
        return is_model_writer(get_final_function((Aggref *)source.expression));
    case T_FuncExpr:
        return is_model_writer(((FuncExpr *)source.expression)->funcid);
    case T_Var: {
        const Var *variable = (Var *)source.expression;
        if (!source.node && !find_evaluating_node(running_query->planstate, &source))
            return false;
        return is_trusted_expression(
            get_output_column(get_input_node(source.node, variable), variable->varattno));
    }
    case T_Param: {
        const Param *parameter = (Param *)source.expression;
        /* A parallel worker receives the values of its plan's external parameters once. */
        if (parameter->paramkind == PARAM_EXTERN ||
            bms_is_member(parameter->paramid, running_query->planstate->plan->extParam))
            return true;
        parameter_search search = {.parameter_id = parameter->paramid};
        find_parameter_source(running_query->planstate, &search);
        return search.is_constant || is_trusted_expression(search.source);
    }
    default:
        return false;
    }
}

bool fmpg_is_trusted_model_source(Node *argument, MemoryContext call_context)
{
    /* Some calls, such as those in PL/pgSQL expressions, are outside the running query's plan. */
    return running_query && running_query->estate->es_query_cxt == call_context &&
           is_trusted_expression((plan_expression){argument});
}
