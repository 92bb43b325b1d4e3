/*
 * Sends the coordinator's requests to the shards, through Citus's or postgres_fdw's aggregate
 * pushdown.
 */
#include "pg/distributed/shards.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_namespace.h"
#include "executor/spi.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/resowner.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "pg/input/identity_columns.h"
#include "pg/input/reader.h"
#include "pg/input/shard_discovery.h"

typedef struct shard_query {
    fmpg_shard_set set;
    const char *select_list; /* the call of the shard aggregate */
    int n_columns;           /* in that call */
    const char *sql;
} shard_query;

static const char *build_leaf_query(const shard_query *shards, Oid leaf)
{
    return psprintf("SELECT %s FROM ONLY %s", shards->select_list, fmpg_get_relation_name(leaf));
}

/*
 * No call matches VARIADIC "any" exactly, so any overload in the same schema would be preferred,
 * here and on the shard. _ml_shard is therefore in _fitmodel, where only a superuser can add one.
 * Until ALTER EXTENSION UPDATE creates that schema, the extension's schema is used.
 */
static const char *get_shard_aggregate_schema(void)
{
    HeapTuple tuple = SearchSysCacheCopy1(NAMESPACENAME, CStringGetDatum("_fitmodel"));
    return tuple && superuser_arg(((Form_pg_namespace)GETSTRUCT(tuple))->nspowner)
               ? "_fitmodel"
               : fmpg_get_extension_schema();
}

/* Sets the flag of each identity column that cannot prevent pushdown. */
static void flag_identity_columns(const shard_query *shards, const fmpg_relation *relation,
                                  const fm_table *table, bool *is_identity)
{
    int columns[FM_MAX_IDENTITY_COLUMNS];
    int n_columns = fmpg_choose_identity_columns(relation, table, columns);
    for (int i = 0; i < n_columns; i++) {
        Form_pg_attribute attribute = TupleDescAttr(relation->columns, columns[i]);
        is_identity[columns[i]] =
            shards->set.is_citus || (attribute->atttypid < FirstGenbkiObjectId &&
                                     (!OidIsValid(attribute->attcollation) ||
                                      attribute->attcollation == DEFAULT_COLLATION_OID));
    }
}

/* ROW(...) would fetch a long text, which counts as NULL in the identity. */
static const char *format_identity_argument(const shard_query *shards, Oid type, const char *name)
{
    fmpg_column_binding binding = fmpg_bind_column(type);
    return shards->set.is_citus && fmpg_is_string(&binding)
               ? psprintf(
                     "CASE WHEN pg_catalog.octet_length(%s) OPERATOR(pg_catalog.<=) %d THEN %s END",
                     name, FM_MAX_IDENTITY_TEXT_BYTES, name)
               : name;
}

static void build_shard_query(shard_query *shards, const fmpg_relation *relation, const bool *used,
                              const bool *is_identity)
{
    StringInfoData columns, query;
    initStringInfo(&columns);
    for (int i = 0; i < relation->columns->natts; i++) {
        Form_pg_attribute attribute = TupleDescAttr(relation->columns, i);
        const char *name = quote_identifier(NameStr(attribute->attname));
        if (used[i] || is_identity[i])
            appendStringInfo(&columns, "%s%s", shards->n_columns++ ? ", " : "",
                             used[i] ? name
                                     : format_identity_argument(shards, attribute->atttypid, name));
    }
    /* ROW(...) matches record exactly, so no overload of _ml_shard_row can be preferred. */
    shards->select_list =
        shards->set.is_citus
            ? psprintf("%s._ml_shard_row($1, ROW(%s))", fmpg_get_extension_schema(), columns.data)
            : psprintf("%s._ml_shard($1, %s)", get_shard_aggregate_schema(), columns.data);
    initStringInfo(&query);
    if (shards->set.is_citus)
        appendStringInfo(&query, "SELECT %s FROM %s", shards->select_list, relation->name);
    ListCell *cell;
    foreach (cell, shards->set.leaves)
        appendStringInfo(&query, "%s%s", query.len ? " UNION ALL " : "",
                         build_leaf_query(shards, lfirst_oid(cell)));
    shards->sql = query.data;
}

/* Leaves SPI connected, with the rows in SPI_tuptable. */
static void execute_request(const char *query, Datum request, bool read_only)
{
    SPI_connect();
    SPI_execute_with_args(query, 1, (Oid[]){BYTEAOID}, &request, NULL, read_only, 0);
}

static bool is_pushed_down(const shard_query *shards)
{
    int n_pushed_down = 0;
    execute_request(psprintf("EXPLAIN (COSTS OFF) %s", shards->sql),
                    fmpg_make_bytea((fm_bytes){"", 0}), false);
    for (uint64 i = 0; i < SPI_processed; i++)
        n_pushed_down += strstr(SPI_getvalue(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1),
                                "Relations: Aggregate on") != NULL;
    SPI_finish();
    return n_pushed_down == shards->set.n_foreign;
}

/*
 * Returns the reason why the aggregate cannot be pushed down, or NULL. The partitions are queried
 * directly, which must not bypass the parent's privileges or row-level security.
 */
static const char *find_row_transfer_reason(const shard_query *shards, Oid parent)
{
    ListCell *cell;
    foreach (cell, lcons_oid(parent, list_copy(shards->set.leaves))) {
        if (check_enable_rls(lfirst_oid(cell), InvalidOid, true) == RLS_ENABLED)
            return "it has row-level security";
        if (pg_class_aclcheck(lfirst_oid(cell), GetUserId(), ACL_SELECT) != ACLCHECK_OK)
            return "computing there needs SELECT on the table and on each partition";
    }
    if (shards->n_columns > FUNC_MAX_ARGS - 2)
        return psprintf(
            "at most %d columns can be read there, including those that the holdout hashes; "
            "an array counts as one",
            FUNC_MAX_ARGS - 2);
    return is_pushed_down(shards) ? NULL
                                  : "to compute there, each server needs the option extensions "
                                    "'fitmodel', and the columns built-in types and one collation";
}

static fm_bytes collect_responses(fm_context *ctx, const char *query, Datum request)
{
    fm_text responses = fm_text_new(ctx);
    execute_request(query, request, true);
    for (uint64 i = 0; i < SPI_processed; i++) {
        bool is_null;
        Datum response = SPI_getbinval(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1, &is_null);
        const bytea *bytes = is_null ? NULL : DatumGetByteaPP(response);
        if (bytes)
            fm_text_append_bytes(&responses, VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes));
    }
    SPI_finish();
    return (fm_bytes){responses.chars, responses.length};
}

/* Runs in a subtransaction, and returns its error or NULL. A query cancellation is rethrown. */
static ErrorData *try_collect_responses(fm_context *ctx, const char *query, Datum request,
                                        fm_bytes *responses)
{
    MemoryContext old_context = CurrentMemoryContext;
    ResourceOwner old_owner = CurrentResourceOwner;
    ErrorData *volatile error = NULL;
    BeginInternalSubTransaction(NULL);
    PG_TRY();
    {
        *responses = collect_responses(ctx, query, request);
        ReleaseCurrentSubTransaction();
    }
    PG_CATCH();
    {
        MemoryContextSwitchTo(old_context);
        error = CopyErrorData();
        FlushErrorState();
        RollbackAndReleaseCurrentSubTransaction();
    }
    PG_END_TRY();
    MemoryContextSwitchTo(old_context);
    CurrentResourceOwner = old_owner;
    if (error)
        error->context = NULL; /* it quotes the whole request */
    if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
        ReThrowError(error);
    return error;
}

/* postgres_fdw's errors rarely name the server, so the request is repeated on each shard alone. */
static _Noreturn void report_failed_shard(fm_context *ctx, const shard_query *shards, Datum request,
                                          ErrorData *error)
{
    ListCell *cell;
    foreach (cell, shards->set.leaves) {
        Oid leaf = lfirst_oid(cell);
        fm_bytes unused;
        ErrorData *shard_error =
            fmpg_is_foreign_table(leaf)
                ? try_collect_responses(ctx, build_leaf_query(shards, leaf), request, &unused)
                : NULL;
        if (!shard_error)
            continue;
        ereport(ERROR, errcode(shard_error->sqlerrcode),
                errmsg("shard \"%s\", which holds %s, failed: %s",
                       GetForeignServer(GetForeignTable(leaf)->serverid)->servername,
                       fmpg_get_relation_name(leaf), shard_error->message),
                shard_error->detail ? errdetail_internal("%s", shard_error->detail) : 0,
                shard_error->sqlerrcode == ERRCODE_UNDEFINED_FUNCTION ||
                        shard_error->sqlerrcode == ERRCODE_UNDEFINED_SCHEMA
                    ? errhint("Run CREATE EXTENSION fitmodel SCHEMA %s there, or ALTER EXTENSION "
                              "fitmodel UPDATE on each server that has an older version.",
                              fmpg_get_extension_schema())
                    : errhint("%s", shard_error->hint ? shard_error->hint
                                                      : "Check that server, and fit again."));
    }
    ReThrowError(error);
}

static fm_bytes send_request(fm_context *ctx, void *arg, fm_bytes request_bytes)
{
    const shard_query *shards = arg;
    Datum request = fmpg_make_bytea(request_bytes);
    fm_bytes responses;
    fmpg_join_threads();
    if (shards->set.is_citus) {
        responses = collect_responses(ctx, shards->sql, request);
    } else {
        ErrorData *error = try_collect_responses(ctx, shards->sql, request, &responses);
        if (error)
            report_failed_shard(ctx, shards, request, error);
    }
    pfree(DatumGetPointer(request));
    return responses;
}

bool fmpg_fit_on_shards(fm_context *ctx, fmpg_source *source, const fm_train_config *config,
                        double test_fraction, fm_fit_result *result, size_t *n_rows)
{
    fmpg_relation relation = fmpg_open_relation(source->relation);
    shard_query shards = {0};
    if (!fmpg_find_shards(relation.oid, &shards.set))
        return false;
    const fm_layout *layout = fmpg_reader_get_layout(
        fmpg_create_source_reader(ctx, source, &relation, config, FM_STORE_LEVELS));
    bool *is_identity = FM_ZEROS(ctx, bool, layout->table.n_columns);
    if (test_fraction > 0)
        flag_identity_columns(&shards, &relation, &layout->table, is_identity);
    build_shard_query(&shards, &relation, fm_layout_find_used_columns(ctx, layout), is_identity);
    source->transfer_reason = fm_get_row_transfer_reason(ctx, layout);
    if (!source->transfer_reason && !shards.set.is_citus)
        source->transfer_reason = find_row_transfer_reason(&shards, relation.oid);
    if (source->transfer_reason)
        return false;

    fm_sharded_fit fit;
    if (!fm_train_on_shards(ctx, layout, &(fm_shards){send_request, &shards, is_identity},
                            test_fraction, &fit)) {
        source->transfer_reason = fit.transfer_reason;
        return false;
    }
    if (!fit.n_rows)
        fmpg_fail_no_rows(ctx, &relation);
    fmpg_report_positive_class(fit.positive_class_notice);
    *result = fit.fit_result;
    *n_rows = fit.n_rows;
    return true;
}
