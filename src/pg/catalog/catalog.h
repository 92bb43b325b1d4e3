/*
 * Looking up a stored model by name, with the caller's privileges and in the statement's snapshot.
 * Each call site caches its results in fn_mcxt, until the cache key changes.
 */
#ifndef FMPG_CATALOG_CATALOG_H
#define FMPG_CATALOG_CATALOG_H

#include "pg/common/glue.h"

#include "datatype/timestamp.h"

#include "core/data/levels.h"

#define FMPG_ACTIVE_VERSION PG_INT64_MIN

/* The state that determines a lookup's result. Compared with memcmp(), so it has no padding. */
typedef struct fmpg_lookup_cache_key {
    TimestampTz statement_start;
    int64 version;
    TransactionId xmin, xmax;
    uint32 n_running, n_running_subtransactions;
    CommandId command;
    SubTransactionId subtransaction;
    Oid user;
    int32 is_uncacheable; /* 1 makes the key differ from every current key */
} fmpg_lookup_cache_key;

/* The models that a call site has looked up under its current key. Zero-initialize it. */
typedef struct fmpg_lookup_cache {
    fm_context *ctx;
    fmpg_lookup_cache_key key;
    fm_levels names;
    Datum *models; /* parallel to `names`; a large model is a TOAST pointer */
    size_t cached_bytes;
    Datum model; /* the most recent result */
} fmpg_lookup_cache;

/*
 * Sets cache->model to the named model, or raises an error if there is none. Returns false if the
 * result is the same cache entry as in the previous call.
 */
bool fmpg_look_up_model(fmpg_lookup_cache *cache, const FmgrInfo *flinfo, Datum name,
                        int64 version);

/* Stores `model` as the next version of `name`, activates it, and returns its version number. */
int32 fmpg_save_model(const char *name, fm_bytes model, const fm_json *metrics);

#endif
