/* The level dictionary: an open-addressing hash table over an array of byte strings. */
#include "core/data/levels.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/random.h"
#include "core/base/sort.h"

#define MIN_CHUNK_BYTES 64
#define MAX_CHUNK_BYTES 65536 /* unless one string needs more */
#define MAX_QSORT_LEVELS 4096 /* more are first partitioned by a radix sort */
#define MAX_RADIX_PREFIX_BYTES 128

/* Open addressing, at most half full. For one more slot at the end, see get_free_bytes(). */
typedef struct fm_level_slot {
    uint32_t hash;
    int32_t code_plus_one;
} fm_level_slot;

static uint64_t load_word(const char *address, size_t size)
{
    uint64_t word = 0;
    memcpy(&word, address, size);
    return word;
}

/* Levels are mostly short, so the last word overlaps the others instead of looping over bytes. */
static uint32_t hash_level(const char *bytes, size_t length)
{
    uint64_t hash = length, last = 0;
    for (size_t offset = 0; offset + 8 < length; offset += 8)
        hash = fm_random(hash, load_word(bytes + offset, 8));
    if (length >= 8)
        last = load_word(bytes + length - 8, 8);
    else if (length >= 4)
        last = load_word(bytes, 4) << 32 | load_word(bytes + length - 4, 4);
    else if (length)
        last = load_word(bytes, 1) << 16 | load_word(bytes + length / 2, 1) << 8 |
               load_word(bytes + length - 1, 1);
    return (uint32_t)fm_random(hash, last);
}

int32_t fm_levels_find(const fm_levels *levels, const void *bytes, size_t length)
{
    if (!levels->count)
        return -1;
    uint32_t hash = hash_level(bytes, length);
    for (uint32_t index = hash;; index++) {
        fm_level_slot slot = levels->slots[index & levels->slot_mask];
        if (!slot.code_plus_one)
            return -1;
        const fm_level *level = &levels->items[slot.code_plus_one - 1];
        if (slot.hash == hash && level->length == length &&
            memcmp(level->bytes, bytes, length) == 0)
            return slot.code_plus_one - 1;
    }
}

static void insert_slot(fm_level_slot *slots, uint32_t mask, fm_level_slot slot)
{
    uint32_t index = slot.hash;
    while (slots[index & mask].code_plus_one)
        index++;
    slots[index & mask] = slot;
}

/* The strings are packed into chunks. This counts the bytes that follow the last string. */
static uint32_t *get_free_bytes(const fm_levels *levels)
{
    return &levels->slots[(size_t)levels->slot_mask + 1].hash;
}

static char *allocate_string(fm_context *ctx, const fm_levels *levels, size_t size)
{
    uint32_t *free_bytes = get_free_bytes(levels);
    if (size <= *free_bytes) {
        const fm_level *last = &levels->items[levels->count - 1];
        *free_bytes -= (uint32_t)size;
        return (char *)last->bytes + last->length + 1;
    }
    const size_t spare_bytes =
        FM_MIN(MIN_CHUNK_BYTES + size * (size_t)levels->count, MAX_CHUNK_BYTES);
    char *chunk = FM_NEW(ctx, char, size + spare_bytes);
    *free_bytes = (uint32_t)spare_bytes;
    return chunk;
}

static void grow_table(fm_context *ctx, fm_levels *levels)
{
    size_t n_slots = FM_MAX(8, 4 * (size_t)levels->count);
    levels->items = fm_realloc(ctx, levels->items, n_slots / 2, sizeof(fm_level));
    fm_level_slot *slots = FM_ZEROS(ctx, fm_level_slot, n_slots + 1);
    slots[n_slots].hash = levels->slots ? *get_free_bytes(levels) : 0;
    for (size_t index = 0; levels->slots && index <= levels->slot_mask; index++)
        if (levels->slots[index].code_plus_one)
            insert_slot(slots, (uint32_t)n_slots - 1, levels->slots[index]);
    fm_free(ctx, levels->slots);
    levels->slots = slots;
    levels->slot_mask = (uint32_t)n_slots - 1;
}

int32_t fm_levels_add(fm_context *ctx, fm_levels *levels, const void *bytes, size_t length,
                      double rank)
{
    if (2 * (uint32_t)levels->count >= levels->slot_mask)
        grow_table(ctx, levels);
    FM_ASSERT(2 * (uint32_t)levels->count < levels->slot_mask);
    char *copy = allocate_string(ctx, levels, length + 1);
    memcpy(copy, bytes, length);
    copy[length] = '\0';
    levels->items[levels->count++] = (fm_level){copy, (uint32_t)length, rank};
    insert_slot(levels->slots, levels->slot_mask,
                (fm_level_slot){hash_level(bytes, length), levels->count});
    return levels->count - 1;
}

fm_levels fm_levels_from_names(fm_context *ctx, const char *const *names, size_t count)
{
    fm_levels levels = {0};
    for (size_t i = 0; i < count; i++) {
        fm_check_interrupts(ctx);
        fm_levels_add(ctx, &levels, names[i], strlen(names[i]), (double)i);
    }
    return levels;
}

int32_t fm_levels_find_text(const fm_levels *levels, const char *text)
{
    return fm_levels_find(levels, text, strlen(text));
}

static int compare_levels(const void *left, const void *right)
{
    const fm_level *a = *(const fm_level *const *)left;
    const fm_level *b = *(const fm_level *const *)right;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return strcmp(a->bytes, b->bytes);
}

/* The rank if `offset` is negative, and otherwise the 8 bytes from `offset` on, in big-endian
 * order. */
static uint64_t get_sort_key(const fm_level *level, int offset)
{
    if (offset < 0)
        return fm_encode_sort_key(level->rank);
    uint64_t key = 0;
    for (uint32_t i = (uint32_t)offset; i < (uint32_t)offset + 8; i++)
        key = key << 8 | (i < level->length ? (uint8_t)level->bytes[i] : 0);
    return key;
}

/* An MSD radix sort, which unlike qsort() can be interrupted. The levels agree before `offset`. */
static void sort_levels(fm_context *ctx, const fm_level **levels, size_t count, int offset)
{
    fm_check_interrupts(ctx);
    if (count <= MAX_QSORT_LEVELS || offset >= MAX_RADIX_PREFIX_BYTES) {
        qsort(levels, count, sizeof(const fm_level *), compare_levels);
        return;
    }
    const fm_mark mark = fm_get_mark(ctx);
    uint64_t *keys = FM_NEW(ctx, uint64_t, count);
    for (size_t i = 0; i < count; i++) {
        fm_check_interrupts_at_row(ctx, i);
        keys[i] = get_sort_key(levels[i], offset);
    }
    const fm_mark keys_mark = fm_get_mark(ctx);
    const uint32_t *order = fm_argsort_keys(ctx, keys, count);
    const fm_level **unsorted = fm_memdup(ctx, levels, count, sizeof(const fm_level *));
    for (size_t i = 0; i < count; i++)
        levels[i] = unsorted[order[i]];
    fm_release_to_mark(ctx, keys_mark);
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && keys[end] == keys[first])
            end++;
        if (end - first > 1)
            sort_levels(ctx, levels + first, end - first, offset + 8);
    }
    fm_release_to_mark(ctx, mark);
}

int32_t *fm_levels_sort_codes(fm_context *ctx, const fm_levels *levels)
{
    int32_t *order = FM_NEW(ctx, int32_t, levels->count);
    const fm_level **sorted = FM_NEW(ctx, const fm_level *, levels->count);
    for (int32_t i = 0; i < levels->count; i++)
        sorted[i] = &levels->items[i];
    sort_levels(ctx, sorted, levels->count, -8);
    for (int32_t i = 0; i < levels->count; i++)
        order[i] = (int32_t)(sorted[i] - levels->items);
    fm_free(ctx, sorted);
    return order;
}
