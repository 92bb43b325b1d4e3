/* Queries Citus's catalogs, and controls its setting for combining internal aggregate states. */
#include "pg/common/citus.h"

#include "access/xact.h"
#include "catalog/pg_namespace.h"
#include "executor/spi.h"
#include "optimizer/planner.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

/* Citus sets application_name to this prefix and the global PID of the originating backend. */
#define INTERNAL_APPLICATION_PREFIX "citus_internal gpid="
#define GLOBAL_PID_NODE_MULTIPLIER INT64CONST(10000000000)
#define COORDINATOR_GROUP 0

static planner_hook_type next_planner;

static bool is_citus_installed(void)
{
    return OidIsValid(get_relname_relid("pg_dist_partition", PG_CATALOG_NAMESPACE));
}

AttrNumber fmpg_get_distribution_column(Oid relation, int min_shards)
{
    if (!is_citus_installed())
        return InvalidAttrNumber;
    SPI_connect();
    SPI_execute(psprintf("SELECT pg_catalog.column_to_column_name(p.logicalrelid, p.partkey) "
                         "FROM pg_catalog.pg_dist_partition p "
                         "WHERE p.logicalrelid OPERATOR(pg_catalog.=) %u::pg_catalog.oid "
                         "AND p.partkey IS NOT NULL AND %d OPERATOR(pg_catalog.<=) "
                         "(SELECT pg_catalog.count(*) FROM pg_catalog.pg_dist_shard s "
                         "WHERE s.logicalrelid OPERATOR(pg_catalog.=) p.logicalrelid)",
                         relation, min_shards),
                true, 1);
    AttrNumber column = InvalidAttrNumber;
    if (SPI_processed > 0)
        column =
            get_attnum(relation, SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1));
    SPI_finish();
    return column;
}

void fmpg_name_unnamed_columns(TupleDesc tuple_desc)
{
    for (int i = 0; i < tuple_desc->natts; i++) {
        Name name = &TupleDescAttr(tuple_desc, i)->attname;
        if (NameStr(*name)[0] == '\0')
            snprintf(NameStr(*name), NAMEDATALEN, "f%d", i + 1);
    }
}

static bool is_combine_enabled(void)
{
    const char *value = GetConfigOption(FMPG_CITUS_COMBINE_SETTING, true, false);
    return value && strcmp(value, "on") == 0;
}

/* As SET LOCAL, so that an abort restores it. */
static void set_combine_enabled(bool is_enabled)
{
    set_config_option(FMPG_CITUS_COMBINE_SETTING, is_enabled ? "on" : "off", PGC_USERSET,
                      PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

static PlannedStmt *plan_and_restore_combine(Query *query, const char *query_string,
                                             int cursor_options, ParamListInfo parameters)
{
    bool was_enabled = is_combine_enabled();
    PlannedStmt *plan = next_planner(query, query_string, cursor_options, parameters);
    if (was_enabled && !is_combine_enabled())
        set_combine_enabled(true);
    return plan;
}

/*
 * Citus runs standard_planner(), which calls this through a support function, and reads the setting
 * afterwards. A planner hook could not do this alone: the library may be loaded only during
 * planning. In the query that installs the hook, the setting stays off until the transaction ends.
 */
void fmpg_disable_citus_combine(void)
{
    if (!planner_hook || IsInParallelMode() || !is_combine_enabled())
        return;
    if (!next_planner) {
        next_planner = planner_hook;
        planner_hook = plan_and_restore_combine;
    }
    set_combine_enabled(false);
}

/* A session that started before the coordinator joined pg_dist_node has an unlisted node ID. */
static bool is_local_node(int64 node_id)
{
    if (!is_citus_installed())
        return false;
    SPI_connect();
    SPI_execute(
        psprintf(
            "SELECT FROM pg_catalog.pg_dist_node n, pg_catalog.pg_dist_local_group g "
            "WHERE n.groupid OPERATOR(pg_catalog.=) g.groupid "
            "AND n.groupid OPERATOR(pg_catalog.=) coalesce((SELECT o.groupid "
            "FROM pg_catalog.pg_dist_node o WHERE o.nodeid OPERATOR(pg_catalog.=) " INT64_FORMAT
            "), %d)",
            node_id, COORDINATOR_GROUP),
        true, 1);
    bool is_local = SPI_processed > 0;
    SPI_finish();
    return is_local;
}

void fmpg_require_originating_node(void)
{
    const size_t prefix_length = strlen(INTERNAL_APPLICATION_PREFIX);
    if (!application_name ||
        strncmp(application_name, INTERNAL_APPLICATION_PREFIX, prefix_length) != 0)
        return;
    int64 global_pid = strtoi64(application_name + prefix_length, NULL, 10);
    if (!is_local_node(global_pid / GLOBAL_PID_NODE_MULTIPLIER))
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("cannot use a model name in the part of a query that runs on a Citus shard"),
                errdetail("The name would refer to the ml_models table of the shard's node."),
                errhint("To read a model, pass (SELECT model FROM ml_models WHERE name = '...' AND "
                        "active). To change one, select the arguments in a MATERIALIZED WITH "
                        "query and call the function outside it."));
}

PG_FUNCTION_INFO_V1(fmpg_check_node);
Datum fmpg_check_node(PG_FUNCTION_ARGS)
{
    fmpg_require_originating_node();
    PG_RETURN_VOID();
}
