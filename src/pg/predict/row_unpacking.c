/*
 * Scoring a table's rows without forming them. A whole-row argument makes PostgreSQL copy the tuple
 * and fetch every TOASTed column, so the planner rewrites
 *
 *     ml_predict(model, t)   as   _ml_score(model, 'ml_predict', NULL::float8, NULL, '{a,b}', a, b)
 *
 * All of the row's columns are passed, because a named model may change while the plan is cached.
 */
#include "pg/predict/predict.h"

#include "access/relation.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_index.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "nodes/supportnodes.h"
#include "parser/parsetree.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/relcache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "pg/input/encoder.h"

/* The arguments of _ml_score. */
enum {
    ARG_MODEL,
    ARG_FUNCTION,
    ARG_RESULT,         /* a NULL that gives the result its type */
    ARG_THIRD_ARGUMENT, /* the third argument, or a NULL of type void */
    ARG_NAMES,
    ARG_COLUMNS
};

typedef struct unpacked_row {
    List *columns;
    ArrayBuildState *names;
} unpacked_row;

static void add_column(unpacked_row *row, const char *name, void *expression)
{
    row->columns = lappend(row->columns, expression);
    row->names = accumArrayResult(row->names, CStringGetTextDatum(name), false, TEXTOID,
                                  CurrentMemoryContext);
}

/*
 * Whether an outer join, MERGE, RETURNING or ON CONFLICT could make a whole row NULL, which its
 * columns cannot express.
 */
static bool may_extend_with_nulls(const Query *query)
{
    ListCell *cell;
    foreach (cell, query->rtable) {
        const RangeTblEntry *entry = lfirst(cell);
        if (entry->rtekind == RTE_JOIN && entry->jointype != JOIN_INNER)
            return true;
    }
    return query->commandType == CMD_MERGE || query->returningList || query->onConflict;
}

static bool contains_variable(Node *node, void *variable)
{
    if (node && IsA(node, Var))
        return equal(node, variable) && ((Var *)node)->location == ((Var *)variable)->location;
    return node && expression_tree_walker(node, contains_variable, variable);
}

/*
 * To hash an EXISTS subquery, the planner simplifies its WHERE clause under the parent's
 * PlannerInfo. So `variable` may belong to such a subquery, and be subject to its outer joins.
 */
static bool is_under_exists_outer_join(Node *node, void *variable)
{
    if (!node)
        return false;
    if (IsA(node, Query))
        return query_tree_walker((Query *)node, is_under_exists_outer_join, variable, 0);
    if (IsA(node, SubLink) && ((SubLink *)node)->subLinkType == EXISTS_SUBLINK) {
        const Query *subquery = castNode(Query, ((SubLink *)node)->subselect);
        if (may_extend_with_nulls(subquery) &&
            contains_variable(subquery->jointree->quals, variable))
            return true;
    }
    return expression_tree_walker(node, is_under_exists_outer_join, variable);
}

/* Above GROUP BY t, only the whole row exists. */
static bool is_grouped_by_row(const Query *query)
{
    ListCell *cell;
    foreach (cell, query->targetList) {
        const TargetEntry *entry = lfirst(cell);
        if (entry->ressortgroupref && type_is_rowtype(exprType((Node *)entry->expr)))
            return true;
    }
    return query->groupingSets != NIL;
}

static void unpack_table_row(unpacked_row *row, const PlannerInfo *root, Var *row_var)
{
    const Query *query = root->parse;
    if (row_var->varattno != InvalidAttrNumber || row_var->varlevelsup || row_var->varno < 1 ||
        row_var->varno > list_length(query->rtable) || may_extend_with_nulls(query))
        return;
    /* The target lists of flattened UNION ALL branches are outside the query tree. */
    if (query->hasSubLinks &&
        is_under_exists_outer_join((Node *)list_make2(root->parse, root->append_rel_list), row_var))
        return;
    const RangeTblEntry *table = rt_fetch(row_var->varno, query->rtable);
    if (table->rtekind != RTE_RELATION || get_rel_type_id(table->relid) != row_var->vartype)
        return;
    TupleDesc tuple_desc = lookup_rowtype_tupdesc_copy(row_var->vartype, -1);
    for (int i = 0; i < tuple_desc->natts; i++) {
        Form_pg_attribute attribute = TupleDescAttr(tuple_desc, i);
        if (!attribute->attisdropped)
            add_column(row, NameStr(attribute->attname),
                       makeVar(row_var->varno, attribute->attnum, attribute->atttypid,
                               attribute->atttypmod, attribute->attcollation, 0));
    }
}

/* ROW(...), or the alias of a view or subquery that the planner has flattened. */
static void unpack_constructed_row(unpacked_row *row, const RowExpr *row_expr)
{
    TupleDesc tuple_desc = row_expr->row_typeid == RECORDOID
                               ? NULL
                               : lookup_rowtype_tupdesc_copy(row_expr->row_typeid, -1);
    int count = list_length(row_expr->args);
    if (count != (tuple_desc ? tuple_desc->natts : list_length(row_expr->colnames)))
        return;
    for (int i = 0; i < count; i++) {
        if (!tuple_desc)
            add_column(row, strVal(list_nth(row_expr->colnames, i)), list_nth(row_expr->args, i));
        else if (!TupleDescAttr(tuple_desc, i)->attisdropped)
            add_column(row, NameStr(TupleDescAttr(tuple_desc, i)->attname),
                       list_nth(row_expr->args, i));
    }
}

/* _ml_score cannot distinguish a table with columns f1, f2, ... from ROW(...). */
static bool has_anonymous_names(const Node *x, const unpacked_row *row)
{
    return exprType(x) != RECORDOID &&
           strcmp(TextDatumGetCString(row->names->dvalues[0]), "f1") == 0;
}

/* An expression index stores the original call, and would not match the rewritten one. */
static bool has_expression_index(const Query *query)
{
    bool found = false;
    ListCell *cell, *index;
    foreach (cell, query->rtable) {
        const RangeTblEntry *entry = lfirst(cell);
        if (entry->rtekind != RTE_RELATION)
            continue;
        Relation table = relation_open(entry->relid, AccessShareLock);
        foreach (index, RelationGetIndexList(table)) {
            HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(index)));
            if (!tuple)
                continue;
            found |= !heap_attisnull(tuple, Anum_pg_index_indexprs, NULL) ||
                     !heap_attisnull(tuple, Anum_pg_index_indpred, NULL);
            ReleaseSysCache(tuple);
        }
        relation_close(table, NoLock);
    }
    return found;
}

static bool has_execute_privilege(Oid function)
{
    return DatumGetBool(DirectFunctionCall2(has_function_privilege_id, ObjectIdGetDatum(function),
                                            CStringGetTextDatum("EXECUTE")));
}

static Oid find_unpacked_function(const FuncExpr *call)
{
    Oid *argument_types;
    int count;
    get_func_signature(call->funcid, &argument_types, &count);
    Oid types[] = {argument_types[0], TEXTOID, ANYELEMENTOID, ANYOID, TEXTARRAYOID, ANYOID};
    return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum("_ml_score"),
                           PointerGetDatum(buildoidvector(types, lengthof(types))),
                           ObjectIdGetDatum(get_func_namespace(call->funcid)));
}

static Node *rewrite_call(const PlannerInfo *root, const FuncExpr *call)
{
    const Query *query = root->parse;
    Node *x = lsecond(call->args);
    unpacked_row row = {0};
    if (IsA(x, Var))
        unpack_table_row(&row, root, (Var *)x);
    else if (IsA(x, RowExpr))
        unpack_constructed_row(&row, (RowExpr *)x);
    if (!row.columns || list_length(row.columns) > FUNC_MAX_ARGS - ARG_COLUMNS ||
        is_grouped_by_row(query))
        return NULL;
    Node *model = linitial(call->args);
    if (has_anonymous_names(x, &row) ||
        (IsA(model, Const) && exprType(model) == BYTEAOID && has_expression_index(query)))
        return NULL;
    Oid function = find_unpacked_function(call);
    if (!function || !has_execute_privilege(call->funcid) || !has_execute_privilege(function))
        return NULL;

    List *args = list_make5(
        model,
        makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1,
                  CStringGetTextDatum(get_func_name(call->funcid)), false, false),
        makeNullConst(call->funcresulttype, -1, call->funccollid),
        list_length(call->args) > 2 ? lthird(call->args) : makeNullConst(VOIDOID, -1, InvalidOid),
        makeConst(TEXTARRAYOID, -1, DEFAULT_COLLATION_OID, -1,
                  makeArrayResult(row.names, CurrentMemoryContext), false, false));
    return (Node *)makeFuncExpr(function, call->funcresulttype, list_concat(args, row.columns),
                                call->funccollid, call->inputcollid, COERCE_EXPLICIT_CALL);
}

PG_FUNCTION_INFO_V1(fmpg_score_support);
Datum fmpg_score_support(PG_FUNCTION_ARGS)
{
    Node *request = (Node *)PG_GETARG_POINTER(0);
    if (!IsA(request, SupportRequestSimplify))
        PG_RETURN_POINTER(NULL);
    const SupportRequestSimplify *simplify = (const SupportRequestSimplify *)request;
    if (!simplify->root || !simplify->root->parse)
        PG_RETURN_POINTER(NULL);
    PG_RETURN_POINTER(rewrite_call(simplify->root, simplify->fcall));
}

static void require_valid_call(bool is_valid)
{
    if (!is_valid)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("_ml_score is reserved for calls that the planner generates"),
                errhint("Call ml_predict()."));
}

/* Any user can call _ml_score directly, so all of its arguments are validated. */
static const fmpg_predict_function *validate_and_bind_call(FunctionCallInfo fcinfo,
                                                           fmpg_predictor *predictor)
{
    FmgrInfo *flinfo = fcinfo->flinfo;
    for (int arg = ARG_FUNCTION; arg <= ARG_NAMES; arg += ARG_NAMES - ARG_FUNCTION) {
        Node *expression = fmpg_get_argument_expression(fcinfo, arg);
        require_valid_call(expression && IsA(expression, Const) && !PG_ARGISNULL(arg));
    }
    Oid third_argument_type = getBaseType(get_fn_expr_argtype(flinfo, ARG_THIRD_ARGUMENT));
    const fmpg_predict_function *predict_function = fmpg_find_predict_function(
        TextDatumGetCString(PG_GETARG_DATUM(ARG_FUNCTION)),
        third_argument_type == VOIDOID ? InvalidOid : third_argument_type);
    require_valid_call(predict_function &&
                       (predict_function->result_type == ANYELEMENTOID ||
                        predict_function->result_type == get_fn_expr_rettype(flinfo)));
    Datum *names;
    int count;
    deconstruct_array(PG_GETARG_ARRAYTYPE_P(ARG_NAMES), TEXTOID, -1, false, TYPALIGN_INT, &names,
                      NULL, &count);
    require_valid_call(count == PG_NARGS() - ARG_COLUMNS);
    fmpg_encoder_begin_row_type(predictor->encoder, count, false);
    for (int i = 0; i < count; i++)
        fmpg_encoder_set_column(predictor->encoder, i, TextDatumGetCString(names[i]),
                                get_fn_expr_argtype(flinfo, ARG_COLUMNS + i));
    return predict_function;
}

PG_FUNCTION_INFO_V1(fmpg_score_columns);
Datum fmpg_score_columns(PG_FUNCTION_ARGS)
{
    fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, ARG_MODEL);
    if (!predictor)
        PG_RETURN_NULL();
    if (!predictor->predict_function)
        predictor->predict_function = validate_and_bind_call(fcinfo, predictor);
    const fmpg_predict_function *predict_function = predictor->predict_function;
    if (predict_function->third_argument_type &&
        predict_function->third_argument_type != ANYELEMENTOID && PG_ARGISNULL(ARG_THIRD_ARGUMENT))
        PG_RETURN_NULL();
    fmpg_encode_features(predictor->encoder, fcinfo->args + ARG_COLUMNS, predictor->x);
    return predict_function->compute_result(
        predictor, fcinfo,
        predict_function->third_argument_type ? &fcinfo->args[ARG_THIRD_ARGUMENT] : NULL);
}
