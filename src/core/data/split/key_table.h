/*
 * Grouping equal split keys without sorting them, in 1.5 bytes per key. A key's lowest bits select
 * one of 16 partitions, and a hash table with the capacity for one partition serves each in turn.
 * The table exists only during a call.
 */
#ifndef FM_DATA_SPLIT_KEY_TABLE_H
#define FM_DATA_SPLIT_KEY_TABLE_H

#include <string.h>

#include "core/base/random.h"
#include "core/data/split/split_keys.h"

#define FM_KEY_PARTITION_MASK UINT64_C(15)
#define FM_MIN_PARTITIONED_KEYS 65536
#define FM_MAX_KEY_PROBES 4096

/* Shared by the keys that are equal apart from their strata. */
typedef struct fm_key_entry {
    uint64_t hash;       /* the key with stratum 1, so that 0 marks an empty slot */
    uint32_t count, min; /* for the visitor; initially 0 and UINT32_MAX */
} fm_key_entry;

/* In the last round it may change keys[row], except for the bits of FM_KEY_PARTITION_MASK. */
typedef void fm_key_visitor(void *arg, size_t row, int round, fm_key_entry *entry);

static inline fm_key_entry *fm_find_key_entry(fm_context *ctx, fm_key_entry *table, size_t capacity,
                                              uint64_t key)
{
    uint64_t hash = fm_set_stratum(key, 1);
    size_t slot = fm_random_to_index(key << (64 - FM_STRATUM_SHIFT), capacity);

    for (size_t n_probes = 0; table[slot].hash != hash; n_probes++) {
        if (table[slot].hash == 0) {
            table[slot] = (fm_key_entry){hash, 0, UINT32_MAX};
            break;
        }
        if (n_probes == FM_MAX_KEY_PROBES)
            fm_fail(ctx, FM_DATA_EXCEPTION, "Try another \"seed\".", "too many row hashes collide");
        slot = slot + 1 == capacity ? 0 : slot + 1;
    }
    return &table[slot];
}

/*
 * Calls `visit` `n_rounds` times for each row. A round visits all rows of an entry, in ascending
 * order, before the next round visits any. The function is inline so that `visit` is inlined too.
 */
static inline void fm_visit_equal_keys(fm_context *ctx, const uint64_t *keys, size_t n_keys,
                                       int n_rounds, fm_key_visitor *visit, void *arg)
{
    uint64_t mask = n_keys < FM_MIN_PARTITIONED_KEYS ? 0 : FM_KEY_PARTITION_MASK;
    size_t capacity = n_keys / (mask + 1) * 3 / 2 + 16;
    fm_key_entry *table = FM_NEW(ctx, fm_key_entry, capacity);

    for (uint64_t partition = 0; partition <= mask; partition++) {
        fm_copy_or_zero(ctx, table, NULL, capacity * sizeof *table);
        for (int round = 0; round < n_rounds; round++) {
            for (size_t row = 0; row < n_keys; row++) {
                fm_check_interrupts_at_row(ctx, row);
                if ((keys[row] & mask) == partition)
                    visit(arg, row, round, fm_find_key_entry(ctx, table, capacity, keys[row]));
            }
        }
    }
    fm_free(ctx, table);
}

#endif
