/*
 * A dictionary that assigns codes to byte strings in insertion order. Its memory belongs to the
 * context that is passed to fm_levels_add().
 */
#ifndef FM_DATA_LEVELS_H
#define FM_DATA_LEVELS_H

#include "core/base/context.h"

typedef struct fm_level {
    const char *bytes; /* NUL-terminated */
    uint32_t length;
    double rank; /* the primary sort key: a number's value, or an enum label's index */
} fm_level;

/* All zeros is an empty dictionary. */
typedef struct fm_levels {
    int32_t count;
    fm_level *items;
    struct fm_level_slot *slots;
    uint32_t slot_mask;
} fm_levels;

/* -1 if absent. */
int32_t fm_levels_find(const fm_levels *levels, const void *bytes, size_t length);
int32_t fm_levels_find_text(const fm_levels *levels, const char *text);
/* A dictionary in which names[i] has the code i. */
fm_levels fm_levels_from_names(fm_context *ctx, const char *const *names, size_t count);
/* Adds a copy of a string that is absent. */
int32_t fm_levels_add(fm_context *ctx, fm_levels *levels, const void *bytes, size_t length,
                      double rank);
/* The codes, by rank and then by bytes. */
int32_t *fm_levels_sort_codes(fm_context *ctx, const fm_levels *levels);

#endif
