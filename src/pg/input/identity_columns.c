/* Chooses the identity columns, for local sources and for shards. */
#include "pg/input/identity_columns.h"

#include "access/relation.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "miscadmin.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#define MAX_VIEW_DEPTH 100    /* view definitions can form a cycle */
#define GENERATED_VIRTUAL 'v' /* attgenerated, from PostgreSQL 18 */

typedef struct column_reference {
    Oid relation;
    AttrNumber attnum;
} column_reference;

static column_reference get_column_reference(const fmpg_relation *relation, int column)
{
    const char *name = NameStr(TupleDescAttr(relation->columns, column)->attname);

    return (column_reference){relation->oid, get_attnum(relation->oid, name)};
}

/*
 * Follows `column` through views, and returns whether it ends at a stored column. The parser sets
 * resorigtbl only for a plain reference, through any joins, subqueries and CTEs. A foreign table
 * may compute its columns.
 */
static bool resolve_stored_column(column_reference *column)
{
    for (int depth = 0; depth < MAX_VIEW_DEPTH && column->attnum > 0; depth++) {
        char kind = get_rel_relkind(column->relation);

        if (kind != RELKIND_VIEW)
            return kind != RELKIND_FOREIGN_TABLE &&
                   get_attgenerated(column->relation, column->attnum) != GENERATED_VIRTUAL;
        Relation view = relation_open(column->relation, AccessShareLock);
        const TargetEntry *entry =
            get_tle_by_resno(get_view_query(view)->targetList, column->attnum);
        *column = (column_reference){entry->resorigtbl, entry->resorigcol};
        relation_close(view, NoLock);
    }
    return false;
}

/* A readable scalar column of a supported type. Only the target may be computed. */
static bool can_identify_rows(const fmpg_relation *relation, const fm_table *table, int column)
{
    const fm_column *description = &table->columns[column];
    if (description->unsupported_type || description->is_array || description->container ||
        description->is_prose)
        return false;
    column_reference reference = get_column_reference(relation, column);
    if (pg_class_aclcheck(relation->oid, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
        pg_attribute_aclcheck(relation->oid, reference.attnum, GetUserId(), ACL_SELECT) !=
            ACLCHECK_OK)
        return false;
    return (table->target && strcmp(table->columns[column].name, table->target) == 0) ||
           resolve_stored_column(&reference);
}

bool fmpg_references_primary_key(const fmpg_relation *relation, int column)
{
    column_reference reference = get_column_reference(relation, column);
    Oid constraint;

    return resolve_stored_column(&reference) &&
           bms_is_member(reference.attnum - FirstLowInvalidHeapAttributeNumber,
                         get_primary_key_attnos(reference.relation, true, &constraint));
}

bool fmpg_references_foreign_key(Oid relation, const char *column_name)
{
    column_reference reference = {relation, get_attnum(relation, column_name)};
    if (!resolve_stored_column(&reference))
        return false;
    Relation table = try_relation_open(reference.relation, AccessShareLock);
    if (!table)
        return false;
    bool is_found = false;
    ListCell *cell;
    foreach (cell, RelationGetFKeyList(table)) {
        const ForeignKeyCacheInfo *key = lfirst(cell);
        is_found |= key->nkeys == 1 && key->conkey[0] == reference.attnum;
    }
    relation_close(table, NoLock);
    return is_found;
}

bool fmpg_is_primary_key(Oid relation, const char *column_name)
{
    Oid constraint;
    int key;

    return bms_get_singleton_member(get_primary_key_attnos(relation, true, &constraint), &key) &&
           key + FirstLowInvalidHeapAttributeNumber == get_attnum(relation, column_name);
}

int fmpg_choose_identity_columns(const fmpg_relation *relation, const fm_table *table,
                                 int columns[FM_MAX_IDENTITY_COLUMNS])
{
    int count = 0;

    if (table->order_by && !table->group_by)
        return 0;
    for (int column = 0; table->primary_key && column < table->n_columns; column++) {
        if (strcmp(table->columns[column].name, table->primary_key) == 0 &&
            can_identify_rows(relation, table, column)) {
            columns[0] = column;
            return 1;
        }
    }
    for (int column = 0; column < table->n_columns && count < FM_MAX_IDENTITY_COLUMNS; column++)
        if (can_identify_rows(relation, table, column))
            columns[count++] = column;
    return count;
}
