/* Finds a relation's shards in pg_inherits and in Citus's catalogs. */
#include "pg/input/shard_discovery.h"

#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "utils/lsyscache.h"

#include "pg/common/citus.h"

bool fmpg_is_foreign_table(Oid relation)
{
    return get_rel_relkind(relation) == RELKIND_FOREIGN_TABLE;
}

bool fmpg_find_shards(Oid relation, fmpg_shard_set *shards)
{
    *shards = (fmpg_shard_set){.is_citus =
                                   fmpg_get_distribution_column(relation, 0) != InvalidAttrNumber};
    if (shards->is_citus)
        return true;
    ListCell *cell;
    foreach (cell, find_all_inheritors(relation, AccessShareLock, NULL)) {
        if (get_rel_relkind(lfirst_oid(cell)) != RELKIND_PARTITIONED_TABLE)
            shards->leaves = lappend_oid(shards->leaves, lfirst_oid(cell));
        shards->n_foreign += fmpg_is_foreign_table(lfirst_oid(cell));
    }
    return shards->n_foreign > 0;
}

void fmpg_report_row_transfer(Oid relation, const char *name, const char *reason)
{
    fmpg_shard_set shards;
    if (fmpg_find_shards(relation, &shards))
        fmpg_report_once(NOTICE,
                         psprintf("pulling the rows of %s from its shards%s%s",
                                  fmpg_convert_to_utf8(name), reason ? ": " : "",
                                  reason ? reason : ""),
                         NULL);
}
