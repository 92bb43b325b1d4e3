/*
 * Planner support functions that decide whether an aggregate runs on the shards. They are attached
 * to transition functions: the planner requests the cost of those before it builds any aggregation
 * path, and before PostgreSQL 19 it makes no request about an aggregate itself.
 */
#include "pg/common/citus.h"

#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "foreign/fdwapi.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "nodes/supportnodes.h"
#include "optimizer/cost.h"
#include "utils/lsyscache.h"

/* The relations of the query level that are scanned: tables, partitions, subqueries and so on. */
static List *list_base_relations(const PlannerInfo *root)
{
    List *relations = NIL;
    for (int i = 1; i < root->simple_rel_array_size; i++)
        if (root->simple_rel_array[i])
            relations = lappend(relations, root->simple_rel_array[i]);
    return relations;
}

/*
 * An aggregate is always IMMUTABLE in pg_proc, so postgres_fdw would push down even one that reads
 * ml_models.
 */
static void disable_foreign_aggregation(const PlannerInfo *root)
{
    ListCell *cell;
    foreach (cell, list_concat(list_base_relations(root), root->join_rel_list)) {
        RelOptInfo *relation = lfirst(cell);
        if (!relation->fdwroutine)
            continue;
        FdwRoutine *routine = palloc(sizeof *routine); /* the original may outlive this plan */
        *routine = *relation->fdwroutine;
        routine->GetForeignUpperPaths = NULL;
        relation->fdwroutine = routine;
    }
}

/*
 * A Citus worker rejects a partial aggregate unless the argument types equal the declared ones. It
 * also takes a sole argument of type record for the list of arguments.
 */
static bool can_citus_combine(const AggTransInfo *transition, const Oid *declared_types)
{
    ListCell *cell;
    foreach (cell, transition->args) {
        Oid type = exprType((Node *)lfirst_node(TargetEntry, cell)->expr);
        if (type != declared_types[foreach_current_index(cell)] ||
            (type == RECORDOID && list_length(transition->args) == 1))
            return false;
    }
    return true;
}

/* True for the alias of a flattened subquery. The columns of ROW(...) are named f1, f2, ... */
static bool is_subquery_row(const Expr *argument)
{
    if (!IsA(argument, RowExpr) || ((const RowExpr *)argument)->row_typeid != RECORDOID)
        return false;
    ListCell *cell;
    foreach (cell, ((const RowExpr *)argument)->colnames)
        if (strcmp(strVal(lfirst(cell)), psprintf("f%d", foreach_current_index(cell) + 1)) != 0)
            return true;
    return false;
}

static bool has_equality_restriction(const RelOptInfo *relation, AttrNumber column)
{
    ListCell *cell, *operand_cell;
    foreach (cell, relation->baserestrictinfo) {
        const RestrictInfo *restriction = lfirst(cell);
        if (restriction->mergeopfamilies == NIL)
            continue;
        foreach (operand_cell, castNode(OpExpr, restriction->clause)->args) {
            const Node *operand = strip_implicit_coercions(lfirst(operand_cell));
            if (IsA(operand, Var) && ((const Var *)operand)->varattno == column)
                return true;
        }
    }
    return false;
}

/*
 * Citus deparses the flattened query if it is an inner join of tables and reads several shards.
 * Otherwise it deparses the original query, or plans each subquery separately.
 */
static bool is_flattened_by_citus(const PlannerInfo *root)
{
    if (root->query_level > 1 || root->join_info_list != NIL || root->parse->hasSubLinks ||
        root->parse->hasWindowFuncs)
        return false;
    bool reads_several_shards = false;
    ListCell *cell;
    foreach (cell, list_base_relations(root)) {
        const RelOptInfo *relation = lfirst(cell);
        if (relation->reloptkind != RELOPT_BASEREL)
            continue;
        if (relation->rtekind != RTE_RELATION)
            return false;
        AttrNumber column =
            fmpg_get_distribution_column(root->simple_rte_array[relation->relid]->relid, 2);
        reads_several_shards |= column && !has_equality_restriction(relation, column);
    }
    return reads_several_shards;
}

/* Citus deparses such a row as ROW(...), and the columns would then be matched by position. */
static void check_column_names_preserved(const PlannerInfo *root, const AggTransInfo *transition)
{
    ListCell *cell;
    foreach (cell, transition->args)
        if (is_subquery_row(lfirst_node(TargetEntry, cell)->expr) && is_flattened_by_citus(root))
            ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                    errmsg("Citus does not preserve the column names of a subquery's row"),
                    errhint("Pass the alias of the distributed table, or add OFFSET 0 to the "
                            "subquery."));
}

/* NULL for any other request, and for one that is made outside a query. */
static const SupportRequestCost *get_cost_request(FunctionCallInfo fcinfo)
{
    const SupportRequestCost *request = (const SupportRequestCost *)PG_GETARG_POINTER(0);
    return IsA(request, SupportRequestCost) && request->root ? request : NULL;
}

/* For the training and metric aggregates. */
PG_FUNCTION_INFO_V1(fmpg_transition_support);
Datum fmpg_transition_support(PG_FUNCTION_ARGS)
{
    const SupportRequestCost *request = get_cost_request(fcinfo);
    if (!request)
        PG_RETURN_POINTER(NULL);
    Oid *parameter_types; /* the state's, and then the aggregate's */
    int parameter_count;
    get_func_signature(request->funcid, &parameter_types, &parameter_count);
    ListCell *cell;
    foreach (cell, request->root->aggtransinfos) {
        const AggTransInfo *transition = lfirst(cell);
        if (transition->transfn_oid != request->funcid)
            continue;
        check_column_names_preserved(request->root, transition);
        if (OidIsValid(transition->combinefn_oid) &&
            !can_citus_combine(transition, parameter_types + 1))
            fmpg_disable_citus_combine();
        if (func_volatile(request->funcid) != PROVOLATILE_IMMUTABLE)
            disable_foreign_aggregation(request->root);
    }
    PG_RETURN_POINTER(NULL);
}

/*
 * For _ml_shard. If a foreign table's statistics show at most a few rows, fetching them is
 * estimated to be cheaper than remote aggregation. postgres_fdw does not derive the cost of the
 * latter from the scan's paths, so a penalty on those applies to local aggregation alone.
 */
PG_FUNCTION_INFO_V1(fmpg_shard_support);
Datum fmpg_shard_support(PG_FUNCTION_ARGS)
{
    const SupportRequestCost *request = get_cost_request(fcinfo);
    ListCell *cell, *path_cell;
    foreach (cell, request ? list_base_relations(request->root) : NIL) {
        const RelOptInfo *relation = lfirst(cell);
        foreach (path_cell, relation->fdwroutine ? relation->pathlist : NIL) {
            Path *path = lfirst(path_cell);
            path->startup_cost += disable_cost;
            path->total_cost += disable_cost;
        }
    }
    PG_RETURN_POINTER(NULL);
}
