/* Computing and selecting split keys. Nothing here sorts, so a spilled table needs little memory.
 */
#include "core/data/split/split_keys.h"

#include "core/data/split/key_table.h"
#include "core/data/row_hash.h"

/* Makes these keys unrelated to the hashes by which learners sample with the same seed. */
#define KEY_SALT UINT64_C(0x666f6c6473)
#define PEAK_BYTES_PER_ROW 11 /* the keys, the key table and one flag */
#define MAX_CLUSTER_FRACTION 0.2

uint64_t *fm_allocate_split_keys(fm_context *ctx, const fm_dataset *data)
{
    fm_dataset_reserve_memory(ctx, data, data->n_rows * PEAK_BYTES_PER_ROW);
    return FM_NEW(ctx, uint64_t, data->n_rows);
}

typedef struct hash_scan {
    const fm_dataset *data;
    fm_hash_input input;
    uint64_t salted_seed;
    uint64_t *keys;
    atomic_bool has_null_group;
} hash_scan;

/* The hash of a row's content is already in scan->keys. */
static uint64_t hash_row(const hash_scan *scan, const fm_block *block, size_t row)
{
    const fm_dataset *data = scan->data;
    int32_t n_features = data->schema.n_features;

    switch (scan->input) {
    case FM_HASH_FEATURES:
    case FM_HASH_OBSERVATION:
        return scan->keys[block->first + row];
    case FM_HASH_WHOLE_ROW:
        return fm_random(scan->keys[block->first + row],
                         fm_encode_sort_key(block->w ? block->w[row] : 1));
    case FM_HASH_ROW_ID:
        return fm_random(scan->salted_seed, data->row_ids[block->first + row]);
    default:
        return fm_random(scan->salted_seed,
                         fm_encode_sort_key(block->x[row * block->stride + n_features]));
    }
}

static void hash_block(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    hash_scan *scan = arg;
    const fm_schema *schema = &scan->data->schema;

    (void)ctx, (void)part;
    for (size_t row = 0; row < block->n_rows; row++) {
        uint32_t stratum = 0;

        if (scan->input == FM_HASH_GROUP &&
            isnan(block->x[row * block->stride + schema->n_features])) {
            atomic_store_explicit(&scan->has_null_group, true, memory_order_relaxed);
            continue;
        }
        if (schema->n_classes > 0 && block->y)
            stratum = block->y[row] >= 0 ? (uint32_t)block->y[row] : (uint32_t)schema->n_classes;
        scan->keys[block->first + row] = fm_set_stratum(hash_row(scan, block, row), stratum);
    }
}

bool fm_hash_rows(fm_context *ctx, const fm_dataset *data, fm_hash_input input, uint64_t seed,
                  uint64_t *keys)
{
    hash_scan scan = {data, input, fm_random(seed, KEY_SALT), keys, false};

    FM_ASSERT(input != FM_HASH_ROW_ID || data->row_ids);
    FM_ASSERT(input != FM_HASH_GROUP || (data->keys & FM_KEY_GROUP));
    FM_ASSERT(fm_count_strata(&data->schema) <= FM_MAX_STRATA);
    const int32_t n_keys = input == FM_HASH_WHOLE_ROW ? fm_count_keys(data->keys) : 0;
    const fm_row_hash_config config = {data->schema.n_features + n_keys, input == FM_HASH_FEATURES,
                                       scan.salted_seed};
    if (input == FM_HASH_ROW_ID || input == FM_HASH_GROUP)
        fm_dataset_scan(ctx, data, fm_dataset_choose_part_count(data, 1), hash_block, &scan);
    else
        fm_dataset_scan_hashes(ctx, data, config, keys, hash_block, &scan);
    return scan.has_null_group;
}

/* The kth duplicate of a row gets a hash of its key and k. */
static void rehash_duplicate(void *arg, size_t row, int round, fm_key_entry *entry)
{
    uint64_t *key = (uint64_t *)arg + row;
    uint32_t n_earlier = entry->count++;

    (void)round;
    if (n_earlier > 0)
        *key = fm_set_stratum((fm_random(*key, n_earlier) & ~FM_KEY_PARTITION_MASK) |
                                  (*key & FM_KEY_PARTITION_MASK),
                              fm_get_stratum(*key));
}

void fm_compute_independent_keys(fm_context *ctx, const fm_dataset *data, uint64_t seed,
                                 bool may_have_duplicates, uint64_t *keys)
{
    fm_hash_rows(ctx, data, data->row_ids ? FM_HASH_ROW_ID : FM_HASH_WHOLE_ROW, seed, keys);
    if (!data->row_ids && may_have_duplicates)
        fm_visit_equal_keys(ctx, keys, data->n_rows, 1, rehash_duplicate, keys);
}

typedef struct cluster_merge {
    uint32_t *ids;
    size_t max_cluster_rows;
} cluster_merge;

static void assign_min_id(void *arg, size_t row, int round, fm_key_entry *entry)
{
    const cluster_merge *merge = arg;

    if (round == 0) {
        entry->count++;
        entry->min = FM_MIN(entry->min, merge->ids[row]);
    } else if (entry->count <= merge->max_cluster_rows) {
        merge->ids[row] = entry->min;
    }
}

void fm_merge_duplicate_keys(fm_context *ctx, const fm_dataset *data, uint64_t seed, uint64_t *keys)
{
    size_t n_rows = data->n_rows;
    cluster_merge merge = {.max_cluster_rows = (size_t)(MAX_CLUSTER_FRACTION * (double)n_rows)};

    fm_dataset_reserve_memory(ctx, data, n_rows * (sizeof(uint32_t) + 2));
    merge.ids = FM_NEW(ctx, uint32_t, n_rows);
    for (size_t row = 0; row < n_rows; row++) {
        fm_check_interrupts_at_row(ctx, row);
        merge.ids[row] = data->row_ids ? data->row_ids[row] : (uint32_t)(keys[row] >> 16);
    }
    fm_hash_rows(ctx, data, FM_HASH_OBSERVATION, seed, keys);
    fm_visit_equal_keys(ctx, keys, n_rows, 2, assign_min_id, &merge);
    /* As in FM_HASH_ROW_ID, so a row with an id and no duplicate keeps its independent key. */
    for (size_t row = 0; row < n_rows; row++) {
        fm_check_interrupts_at_row(ctx, row);
        keys[row] = fm_set_stratum(fm_random(fm_random(seed, KEY_SALT), merge.ids[row]),
                                   fm_get_stratum(keys[row]));
    }
    fm_free(ctx, merge.ids);
}

static void assign_min_stratum(void *arg, size_t row, int round, fm_key_entry *entry)
{
    uint64_t *key = (uint64_t *)arg + row;

    if (round == 0)
        entry->min = FM_MIN(entry->min, fm_get_stratum(*key));
    else
        *key = fm_set_stratum(*key, entry->min);
}

void fm_assign_min_stratum(fm_context *ctx, uint64_t *keys, size_t n_keys)
{
    fm_visit_equal_keys(ctx, keys, n_keys, 2, assign_min_stratum, keys);
}

void fm_assign_rarest_stratum(fm_context *ctx, uint64_t *keys, size_t n_keys, int32_t n_strata)
{
    double sizes[FM_MAX_STRATA] = {0};
    uint32_t ranks[FM_MAX_STRATA];

    if (n_strata == 1)
        return;
    for (size_t row = 0; row < n_keys; row++) {
        fm_check_interrupts_at_row(ctx, row);
        sizes[fm_get_stratum(keys[row])]++;
    }
    uint32_t *by_size = fm_argsort(ctx, sizes, (size_t)n_strata);
    for (int32_t rank = 0; rank < n_strata; rank++)
        ranks[by_size[rank]] = (uint32_t)rank;
    fm_free(ctx, by_size);
    for (size_t row = 0; row < n_keys; row++) {
        fm_check_interrupts_at_row(ctx, row);
        keys[row] = fm_set_stratum(keys[row], ranks[fm_get_stratum(keys[row])]);
    }
    fm_assign_min_stratum(ctx, keys, n_keys);
}

/* Radix selection of the key at index `rank` of a sorted stratum, from the top byte down. */
typedef struct radix_selection {
    uint64_t prefix;
    size_t n_keys, rank;
    size_t n_below, n_ties; /* the keys that are below `prefix`, and those that start with it */
    uint32_t counts[256];
} radix_selection;

static void extend_prefix(radix_selection *selection, int shift, double fraction)
{
    uint64_t byte = 0;

    if (shift == 56) {
        for (int i = 0; i < 256; i++)
            selection->n_keys += selection->counts[i];
        selection->rank =
            selection->n_keys - (size_t)FM_MAX(1, round(fraction * (double)selection->n_keys));
    }
    if (selection->n_keys == 0)
        return;
    while (selection->n_below + selection->counts[byte] <= selection->rank)
        selection->n_below += selection->counts[byte++];
    FM_ASSERT(byte < 256);
    selection->n_ties = selection->counts[byte];
    selection->prefix |= byte << shift;
    memset(selection->counts, 0, sizeof selection->counts);
}

/*
 * The tied keys are selected if that is closer to the requested fraction, unless it would select
 * all keys or none.
 */
static bool are_ties_selected(const radix_selection *selection)
{
    size_t end = selection->n_below + selection->n_ties;

    if (selection->n_below == 0)
        return false;
    return end == selection->n_keys ||
           selection->rank - selection->n_below <= end - selection->rank;
}

void fm_select_top_keys(fm_context *ctx, const uint64_t *keys, size_t n_keys, int32_t n_strata,
                        double fraction, bool *is_top)
{
    radix_selection *selections = FM_ZEROS(ctx, radix_selection, (size_t)n_strata);
    size_t n_top = 0;

    FM_ASSERT(fraction >= 0 && fraction <= 1);
    for (int shift = 56; shift >= 0; shift -= 8) {
        for (size_t row = 0; row < n_keys; row++) {
            radix_selection *selection = &selections[n_strata > 1 ? fm_get_stratum(keys[row]) : 0];

            fm_check_interrupts_at_row(ctx, row);
            if ((keys[row] ^ selection->prefix) >> shift >> 8 == 0)
                selection->counts[keys[row] >> shift & 255]++;
        }
        for (int32_t stratum = 0; stratum < n_strata; stratum++)
            extend_prefix(&selections[stratum], shift, fraction);
    }
    for (size_t row = 0; row < n_keys; row++) {
        const radix_selection *selection =
            &selections[n_strata > 1 ? fm_get_stratum(keys[row]) : 0];

        fm_check_interrupts_at_row(ctx, row);
        is_top[row] = keys[row] == selection->prefix ? are_ties_selected(selection)
                                                     : keys[row] > selection->prefix;
        n_top += is_top[row];
    }
    fm_free(ctx, selections);
    if (n_top == 0 && n_strata > 1)
        fm_select_top_keys(ctx, keys, n_keys, 1, fraction, is_top);
}
