/* A stable, parallel, interruptible radix sort of 64-bit keys. Returned arrays belong to `ctx`. */
#ifndef FM_BASE_SORT_H
#define FM_BASE_SORT_H

#include <string.h>

#include "core/base/context.h"

/* Sorts `keys` in ascending order, and applies the same permutation to `values` unless NULL. */
void fm_sort(fm_context *ctx, uint64_t *keys, uint32_t *values, size_t count);
/* Sorts `keys` in place, and returns the original index of each. */
uint32_t *fm_argsort_keys(fm_context *ctx, uint64_t *keys, size_t count);
/* Returns the indexes that sort `values` in ascending order. Stable; NaN sorts last. */
uint32_t *fm_argsort(fm_context *ctx, const double *values, size_t count);
/* Returns a random permutation of [0, count). */
uint32_t *fm_generate_permutation(fm_context *ctx, size_t count, uint64_t seed);

/* Returns a key that orders like `value`, with -0 equal to 0. `value` must not be NaN. */
static inline uint64_t fm_encode_sort_key(double value)
{
    uint64_t bits;
    value += 0.0;
    memcpy(&bits, &value, sizeof bits);
    return bits ^ ((uint64_t)((int64_t)bits >> 63) | UINT64_C(1) << 63);
}

/* The inverse of fm_encode_sort_key(). */
static inline double fm_decode_sort_key(uint64_t key)
{
    double value;
    key ^= (uint64_t)((int64_t)~key >> 63) | UINT64_C(1) << 63;
    memcpy(&value, &key, sizeof value);
    return value;
}

#endif
