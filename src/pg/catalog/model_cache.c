/*
 * The cache of decoded models.
 *
 * The key is the Datum before detoasting, which is either a TOAST pointer together with the user,
 * or all of the possibly compressed bytes. It also includes the instruction set. Model names are
 * not cached here, so no entry needs invalidation.
 *
 * Eviction is LRU, which misses on every row when rows cycle through more models than fit. So each
 * model that a transaction decodes a second time extends the capacity until the transaction ends,
 * by at most fitmodel.max_memory in total.
 */
#include "pg/catalog/model_cache.h"

#include "access/detoast.h"
#include "common/hashfn.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "core/registry/models.h"
#include "pg/common/settings.h"

#define HASHED_BYTES 64           /* this prefix includes the checksum */
#define ENTRY_OVERHEAD_BYTES 1500 /* an entry's memory context and hash table element */
#define MAX_TRACKED_KEYS 1000000

typedef enum key_form {
    KEY_PLAIN,
    KEY_COMPRESSED,
    KEY_TOAST_POINTER
} key_form;

typedef struct cache_key {
    fm_bytes bytes;
    key_form form;
    Oid user; /* InvalidOid unless the key is a TOAST pointer */
    fm_isa isa;
} cache_key;

typedef struct cache_entry {
    cache_key key;
    fmpg_cached_model cached;
    MemoryContext context;
    size_t bytes;
    int pin_count;
    bool evicts_first;   /* decoded repeatedly, but the capacity could not grow */
    dlist_node lru_node; /* in unpinned_entries while pin_count is 0 */
} cache_entry;

static HTAB *entries;
static MemoryContext cache_context;
static dlist_head unpinned_entries = DLIST_STATIC_INIT(unpinned_entries); /* in eviction order */
static size_t cached_bytes;

/* Reset at the end of the transaction. */
static HTAB *decoded_hashes; /* hashes of the keys decoded so far, or NULL */
static size_t extra_capacity_bytes;

static uint32 hash_key(const void *arg, Size size)
{
    const cache_key *key = arg;
    return hash_bytes(key->bytes.data, (int)Min(key->bytes.size, HASHED_BYTES));
}

static int compare_keys(const void *left, const void *right, Size size)
{
    const cache_key *a = left, *b = right;
    return a->form != b->form || a->user != b->user || a->isa != b->isa ||
           a->bytes.size != b->bytes.size ||
           memcmp(a->bytes.data, b->bytes.data, a->bytes.size) != 0;
}

static cache_key make_cache_key(Datum model)
{
    struct varlena *value = (struct varlena *)DatumGetPointer(model);
    if (VARATT_IS_EXTERNAL_ONDISK(value))
        return (cache_key){{VARDATA_EXTERNAL(value), sizeof(varatt_external)},
                           KEY_TOAST_POINTER,
                           GetUserId(),
                           fmpg_get_isa()};
    if (VARATT_IS_EXTERNAL(value))
        value = detoast_external_attr(value);
    return (cache_key){{VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value)},
                       VARATT_IS_COMPRESSED(value) ? KEY_COMPRESSED : KEY_PLAIN,
                       InvalidOid,
                       fmpg_get_isa()};
}

static cache_entry *get_containing_entry(const fmpg_cached_model *cached)
{
    return (cache_entry *)((char *)cached - offsetof(cache_entry, cached));
}

bool fmpg_matches_cached_model(const fmpg_cached_model *cached, Datum model)
{
    cache_key key = make_cache_key(model);
    return compare_keys(&get_containing_entry(cached)->key, &key, 0) == 0;
}

static void evict_entries(void)
{
    size_t capacity_bytes = (size_t)fmpg_cache_size_kb * 1024 + extra_capacity_bytes;
    while (cached_bytes > capacity_bytes && !dlist_is_empty(&unpinned_entries)) {
        cache_entry *oldest =
            dlist_container(cache_entry, lru_node, dlist_pop_head_node(&unpinned_entries));
        MemoryContext context = oldest->context;
        FM_ASSERT(oldest->pin_count == 0 && oldest->bytes <= cached_bytes);
        cached_bytes -= oldest->bytes;
        hash_search(entries, &oldest->key, HASH_REMOVE, NULL);
        MemoryContextDelete(context);
    }
}

static void reset_extra_capacity(void *arg)
{
    decoded_hashes = NULL;
    extra_capacity_bytes = 0;
    evict_entries();
}

/* Records that this transaction decodes `key`, and returns whether it has done so before. */
static bool record_decoding(const cache_key *key)
{
    if (!decoded_hashes) {
        MemoryContextCallback *callback =
            MemoryContextAlloc(TopTransactionContext, sizeof *callback);
        *callback = (MemoryContextCallback){.func = reset_extra_capacity};
        MemoryContextRegisterResetCallback(TopTransactionContext, callback);
        HASHCTL hash_control = {
            .keysize = sizeof(uint32), .entrysize = sizeof(uint32), .hcxt = TopTransactionContext};
        decoded_hashes = hash_create("fitmodel decoded keys", 16, &hash_control,
                                     HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
    }
    uint32 hash = hash_key(key, 0);
    bool is_repeated;
    hash_search(decoded_hashes, &hash,
                hash_get_num_entries(decoded_hashes) < MAX_TRACKED_KEYS ? HASH_ENTER : HASH_FIND,
                &is_repeated);
    return is_repeated;
}

static void extend_capacity(cache_entry *entry)
{
    entry->evicts_first = extra_capacity_bytes + entry->bytes > (size_t)fmpg_max_memory_kb * 1024;
    if (!entry->evicts_first)
        extra_capacity_bytes += entry->bytes;
}

static cache_entry *decode_into_cache(cache_key key, Datum model)
{
    /* A child of the current context until decoding succeeds, so that an error frees it. */
    MemoryContext context =
        AllocSetContextCreate(CurrentMemoryContext, "fitmodel model", ALLOCSET_SMALL_SIZES);
    fm_context *ctx = fmpg_create_model_context(context);
    size_t used_bytes_before = atomic_load(&ctx->platform->memory_used);
    if (toast_raw_datum_size(model) > FM_MAX_MODEL_BYTES + VARHDRSZ)
        fm_fail(ctx, FM_LIMIT_EXCEEDED, "A model comes from an ml_train aggregate or ml_model().",
                "model size exceeds the maximum of %zu MB", FM_MAX_MODEL_BYTES >> 20);
    bool is_repeated = record_decoding(&key);
    bytea *detoasted = DatumGetByteaPP(model);
    fmpg_cached_model cached = {
        fm_model_load(ctx, (fm_bytes){VARDATA_ANY(detoasted), VARSIZE_ANY_EXHDR(detoasted)})};
    FM_ASSERT(cached.model->isa == key.isa);
    if (PointerGetDatum(detoasted) != model)
        pfree(detoasted);
    cached.input_schema = fmpg_input_schema_new(ctx, cached.model);
    key.bytes.data = key.form == KEY_PLAIN ? cached.model->bytes.data
                                           : fm_memdup(ctx, key.bytes.data, key.bytes.size, 1);

    cache_entry *entry = hash_search(entries, &key, HASH_ENTER, NULL);
    *entry = (cache_entry){key, cached, context,
                           atomic_load(&ctx->platform->memory_used) - used_bytes_before +
                               ENTRY_OVERHEAD_BYTES};
    MemoryContextSetParent(context, cache_context);
    cached_bytes += entry->bytes;
    if (is_repeated)
        extend_capacity(entry);
    return entry;
}

const fmpg_cached_model *fmpg_pin_model(Datum model)
{
    if (!entries) {
        cache_context =
            AllocSetContextCreate(TopMemoryContext, "fitmodel models", ALLOCSET_SMALL_SIZES);
        HASHCTL hash_control = {.keysize = sizeof(cache_key),
                                .entrysize = sizeof(cache_entry),
                                .hash = hash_key,
                                .match = compare_keys};
        entries = hash_create("fitmodel models", 64, &hash_control,
                              HASH_ELEM | HASH_FUNCTION | HASH_COMPARE);
    }
    cache_key key = make_cache_key(model);
    cache_entry *entry = hash_search(entries, &key, HASH_FIND, NULL);
    if (!entry) {
        entry = decode_into_cache(key, model);
    } else if (!entry->pin_count) {
        dlist_delete(&entry->lru_node);
        entry->evicts_first = false;
    }
    entry->pin_count++;
    evict_entries();
    return &entry->cached;
}

void fmpg_unpin_model(const fmpg_cached_model *cached)
{
    cache_entry *entry = get_containing_entry(cached);
    FM_ASSERT(entry->pin_count > 0);
    if (--entry->pin_count > 0)
        return;
    if (entry->evicts_first)
        dlist_push_head(&unpinned_entries, &entry->lru_node);
    else
        dlist_push_tail(&unpinned_entries, &entry->lru_node);
    evict_entries();
}
