/* Looks up the schema that the extension is installed in, and caches it for the session. */
#include "pg/common/extension_schema.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_extension.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* Valid until any schema or function changes, as when the extension is created again. */
static bool is_cache_valid;
static char *schema_name;
static Oid schema_oid;

static void invalidate_cache(Datum arg, int cache_id, uint32 hash)
{
    is_cache_valid = false;
}

static Oid find_schema_oid(void)
{
    Relation extensions = table_open(ExtensionRelationId, AccessShareLock);
    ScanKeyData key;
    ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
                CStringGetDatum("fitmodel"));
    SysScanDesc scan = systable_beginscan(extensions, ExtensionNameIndexId, true, NULL, 1, &key);
    HeapTuple tuple = systable_getnext(scan);
    if (!tuple)
        elog(ERROR, "extension \"fitmodel\" is not installed");
    Oid schema = ((Form_pg_extension)GETSTRUCT(tuple))->extnamespace;
    systable_endscan(scan);
    table_close(extensions, AccessShareLock);
    return schema;
}

static void refresh_cache(void)
{
    schema_oid = find_schema_oid();
    const char *name = quote_identifier(get_namespace_name(schema_oid));
    if (!schema_name) {
        CacheRegisterSyscacheCallback(NAMESPACEOID, invalidate_cache, 0);
        CacheRegisterSyscacheCallback(PROCOID, invalidate_cache, 0);
    }
    /* The old name is not freed: it is small, and an outer call may still use it. */
    if (!schema_name || strcmp(schema_name, name) != 0)
        schema_name = MemoryContextStrdup(TopMemoryContext, name);
    is_cache_valid = true;
}

const char *fmpg_get_extension_schema(void)
{
    if (!is_cache_valid)
        refresh_cache();
    return schema_name;
}

Oid fmpg_get_extension_schema_oid(void)
{
    if (!is_cache_valid)
        refresh_cache();
    return schema_oid;
}
