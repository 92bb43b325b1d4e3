/*
 * Rejects CHECK constraints that look up a model by name.
 *
 * A restore evaluates CHECK constraints while it loads rows, possibly before ml_models is loaded,
 * or against a model version that rejects old rows. In both cases the table would be restored
 * empty. PostgreSQL has no hook to reject the constraint's creation, so its first evaluation fails.
 */
#include "pg/catalog/constraint_guard.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/*
 * Functions that no constraint calls, indexed by OID modulo the array length. Valid until any
 * constraint changes.
 */
static Oid unreferenced_functions[31];

static void clear_unreferenced_functions(Datum arg, int cache, uint32 hash)
{
    memset(unreferenced_functions, 0, sizeof unreferenced_functions);
}

static bool contains_domain_value(Node *node, void *arg)
{
    return node && (IsA(node, CoerceToDomainValue) ||
                    expression_tree_walker(node, contains_domain_value, arg));
}

/* Every command that evaluates a table's constraints holds RowExclusiveLock or a stronger one. */
static bool is_locked_for_writing(Oid table)
{
#if PG_VERSION_NUM >= 170000
    return CheckRelationOidLockedByMe(table, RowExclusiveLock, true);
#else
    LOCKTAG tag;
    SET_LOCKTAG_RELATION(tag, MyDatabaseId, table);
    for (LOCKMODE mode = RowExclusiveLock; mode <= AccessExclusiveLock; mode++)
        if (LockHeldByMe(&tag, mode))
            return true;
    return false;
#endif
}

/* A dump adds NOT VALID constraints after the rows, and leaves out temporary tables. */
static bool is_unrestorable_use(const FormData_pg_constraint *constraint, const FmgrInfo *call)
{
    if (constraint->contype != CONSTRAINT_CHECK || !constraint->convalidated)
        return false;
    if (constraint->contypid)
        return contains_domain_value(call->fn_expr, NULL);
    return is_locked_for_writing(constraint->conrelid) &&
           get_rel_persistence(constraint->conrelid) != RELPERSISTENCE_TEMP;
}

static List *find_calling_constraints(Oid function)
{
    Relation dependencies = table_open(DependRelationId, AccessShareLock);
    ScanKeyData keys[2];
    ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(ProcedureRelationId));
    ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(function));
    SysScanDesc scan =
        systable_beginscan(dependencies, DependReferenceIndexId, true, NULL, lengthof(keys), keys);
    List *constraints = NIL;
    for (HeapTuple tuple; (tuple = systable_getnext(scan));) {
        const FormData_pg_depend *dependency = (Form_pg_depend)GETSTRUCT(tuple);
        if (dependency->classid == ConstraintRelationId)
            constraints = lappend_oid(constraints, dependency->objid);
    }
    systable_endscan(scan);
    table_close(dependencies, AccessShareLock);
    return constraints;
}

void fmpg_reject_lookup_in_check_constraint(const FmgrInfo *call)
{
    static bool is_callback_registered;
    Oid *slot = &unreferenced_functions[call->fn_oid % lengthof(unreferenced_functions)];
    /* A restore turns check_function_bodies off. An error there would itself lose the rows. */
    if (*slot == call->fn_oid || !check_function_bodies)
        return;
    if (!is_callback_registered)
        CacheRegisterSyscacheCallback(CONSTROID, clear_unreferenced_functions, 0);
    is_callback_registered = true;

    List *constraints = find_calling_constraints(call->fn_oid);
    if (constraints == NIL)
        *slot = call->fn_oid;
    ListCell *cell;
    foreach (cell, constraints) {
        HeapTuple tuple = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(lfirst_oid(cell)));
        const FormData_pg_constraint *constraint =
            tuple ? (Form_pg_constraint)GETSTRUCT(tuple) : NULL;
        if (constraint && is_unrestorable_use(constraint, call))
            ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
                    errmsg("check constraint \"%s\" cannot look up a model by name",
                           NameStr(constraint->conname)),
                    errdetail("A restore could evaluate it before ml_models is loaded, and lose "
                              "the table's rows."),
                    errhint("Drop the constraint. Use a trigger, or pass the model as a bytea "
                            "constant."));
    }
}
