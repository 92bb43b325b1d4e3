/* Reads and writes ml_models through SPI, which applies grants and row-level security. */
#include "pg/catalog/catalog.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "pg/catalog/constraint_guard.h"
#include "pg/common/citus.h"

#define MAX_CACHED_BYTES ((size_t)32 << 20) /* per call site */
#define ENTRY_OVERHEAD_BYTES 300            /* in addition to the name and the model */

/* Requires an SPI connection. Sets *needs_planning if the plan is new or was invalidated. */
static SPIPlanPtr get_lookup_plan(bool by_version, bool *needs_planning)
{
    static SPIPlanPtr plans[2]; /* indexed by by_version */
    static const char *planned_schema;

    const char *schema = fmpg_get_extension_schema();
    if (schema != planned_schema) {
        /* The old plans are not freed: they are small, and an outer call may be running one. */
        memset(plans, 0, sizeof plans);
        planned_schema = schema;
    }
    *needs_planning = !plans[by_version] || !SPI_plan_is_valid(plans[by_version]);
    if (!plans[by_version]) {
        Oid types[] = {TEXTOID, INT4OID};
        SPIPlanPtr plan = SPI_prepare_cursor(
            psprintf("SELECT m.model::pg_catalog.bytea FROM %s.ml_models m "
                     "WHERE m.name OPERATOR(pg_catalog.=) $1 AND %s",
                     schema, by_version ? "m.version OPERATOR(pg_catalog.=) $2" : "m.active"),
            lengthof(types), types, CURSOR_OPT_GENERIC_PLAN);
        SPI_keepplan(plan);
        plans[by_version] = plan;
    }
    return plans[by_version];
}

static _Noreturn void fail_undefined_model(const text *name, int64 version)
{
    const char *name_string = text_to_cstring(name);
    ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
            version == FMPG_ACTIVE_VERSION ? errmsg("model \"%.200s\" does not exist", name_string)
                                           : errmsg("version %d of model \"%.200s\" does not exist",
                                                    (int)version, name_string),
            strncmp(name_string, "\\x", 2) == 0
                ? errhint("Cast a model's bytes to bytea.")
                : errhint("SELECT name, version, active FROM ml_models lists the stored models."));
    pg_unreachable();
}

/*
 * Between snapshots with equal xmin and xmax, transactions can only have ended. So the counts of
 * running transactions distinguish them.
 */
static fmpg_lookup_cache_key get_current_cache_key(int64 version)
{
    Snapshot snapshot = GetActiveSnapshot();
    return (fmpg_lookup_cache_key){GetCurrentStatementStartTimestamp(),
                                   version,
                                   snapshot->xmin,
                                   snapshot->xmax,
                                   snapshot->xcnt,
                                   snapshot->subxcnt,
                                   snapshot->curcid,
                                   GetCurrentSubTransactionId(),
                                   GetUserId(),
                                   0};
}

static void add_privilege_hint(void *arg)
{
    if (geterrcode() == ERRCODE_INSUFFICIENT_PRIVILEGE)
        errhint("Scoring by name needs SELECT on ml_models, or a view that fetches the model.");
}

/*
 * A plan that was saved while ml_models was small would keep its sequential scan as the table
 * grows. So planning disables such scans, and also JIT, which the cost of a disabled scan in a
 * policy's subquery would trigger. Changing settings costs more than a lookup, so an execution of a
 * valid plan skips it. Returns the level to pass to AtEOXact_GUC().
 */
static int force_index_scan(void)
{
    int nest_level = NewGUCNestLevel();
    set_config_option("enable_seqscan", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
                      false);
    set_config_option("jit", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
    return nest_level;
}

/* Returns a copy of the model in the current memory context, or 0 if there is no such row. */
static Datum query_model(const text *name, int64 version)
{
    Datum args[] = {PointerGetDatum(name), Int32GetDatum((int32)version)};
    ErrorContextCallback hint = {error_context_stack, add_privilege_hint};
    bool is_null = true, needs_planning;
    error_context_stack = &hint;
    SPI_connect();
    SPIPlanPtr plan = get_lookup_plan(version != FMPG_ACTIVE_VERSION, &needs_planning);
    int nest_level = needs_planning ? force_index_scan() : 0;
    SPI_execute_plan(plan, args, NULL, true, 1);
    if (needs_planning)
        AtEOXact_GUC(true, nest_level);
    Datum model = 0;
    if (SPI_processed)
        model = SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &is_null);
    model = is_null ? 0 : SPI_datumTransfer(model, false, -1);
    SPI_finish();
    error_context_stack = hint.previous;
    return model;
}

/*
 * Whether the lookup key determines the query's result. A row-level security policy, or a view that
 * replaces the table, may also depend on other state, such as a setting.
 */
static bool is_lookup_cacheable(void)
{
    Oid table = get_relname_relid("ml_models", fmpg_get_extension_schema_oid());
    return get_rel_relkind(table) == RELKIND_RELATION &&
           check_enable_rls(table, InvalidOid, true) != RLS_ENABLED;
}

static Datum fetch_model(fmpg_lookup_cache *cache, const text *name, int64 version)
{
    fmpg_require_originating_node();
    Datum model = query_model(name, version);
    if (!model)
        fail_undefined_model(name, version);
    /* The query has locked the table, so it cannot have changed since. */
    cache->key.is_uncacheable = !is_lookup_cacheable();
    return model;
}

static int32 add_cache_entry(fmpg_lookup_cache *cache, const text *name, Datum model)
{
    int32 count = cache->names.count;
    size_t size = VARSIZE_ANY(DatumGetPointer(model));
    /* Grow the array whenever `count` reaches a power of 2. */
    if ((count & (count - 1)) == 0)
        cache->models = fm_realloc(cache->ctx, cache->models, 2 * count + 1, sizeof(Datum));
    cache->models[count] = PointerGetDatum(fm_memdup(cache->ctx, DatumGetPointer(model), size, 1));
    cache->cached_bytes += size + VARSIZE_ANY(name) + ENTRY_OVERHEAD_BYTES;
    return fm_levels_add(cache->ctx, &cache->names, VARDATA_ANY(name), VARSIZE_ANY_EXHDR(name), 0);
}

bool fmpg_look_up_model(fmpg_lookup_cache *cache, const FmgrInfo *flinfo, Datum name_datum,
                        int64 version)
{
    const text *name = DatumGetTextPP(name_datum);
    fmpg_lookup_cache_key key = get_current_cache_key(version);
    if (!cache->ctx) {
        fmpg_reject_lookup_in_check_constraint(flinfo);
        cache->ctx = fmpg_create_model_context(flinfo->fn_mcxt);
    }
    if (memcmp(&key, &cache->key, sizeof key) != 0 || cache->cached_bytes > MAX_CACHED_BYTES) {
        fm_release_to_mark(cache->ctx, 0);
        *cache = (fmpg_lookup_cache){.ctx = cache->ctx, .key = key};
    }
    int32 entry_index = fm_levels_find(&cache->names, VARDATA_ANY(name), VARSIZE_ANY_EXHDR(name));
    if (entry_index < 0) {
        Datum model = fetch_model(cache, name, version);
        entry_index = add_cache_entry(cache, name, model);
        pfree(DatumGetPointer(model));
    }
    FM_ASSERT(entry_index >= 0 && entry_index < cache->names.count);
    Datum previous_model = cache->model;
    cache->model = cache->models[entry_index];
    return cache->model != previous_model;
}

PG_FUNCTION_INFO_V1(ml_model);
Datum ml_model(PG_FUNCTION_ARGS)
{
    FmgrInfo *flinfo = fcinfo->flinfo;
    if (PG_ARGISNULL(0))
        PG_RETURN_NULL();
    if (!flinfo->fn_extra)
        flinfo->fn_extra = MemoryContextAllocZero(flinfo->fn_mcxt, sizeof(fmpg_lookup_cache));
    fmpg_lookup_cache *cache = flinfo->fn_extra;
    fmpg_look_up_model(cache, flinfo, PG_GETARG_DATUM(0),
                       PG_ARGISNULL(1) ? FMPG_ACTIVE_VERSION : PG_GETARG_INT32(1));
    return datumCopy(cache->model, false, -1);
}

int32 fmpg_save_model(const char *name, fm_bytes model, const fm_json *metrics)
{
    Oid types[] = {TEXTOID, BYTEAOID, JSONBOID};
    Datum args[] = {fmpg_make_text(name), fmpg_make_bytea(model), fmpg_make_jsonb(metrics)};
    bool is_null;
    SPI_connect();
    SPI_execute_with_args(psprintf("SELECT %s.ml_save($1, $2, NULL::pg_catalog.text, $3)",
                                   fmpg_get_extension_schema()),
                          lengthof(types), types, args, NULL, false, 0);
    Datum version = SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &is_null);
    SPI_finish();
    return DatumGetInt32(version);
}
