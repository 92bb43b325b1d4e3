/*
 * Counter-based pseudorandom numbers. There is no generator state: a value depends only on its key
 * and counter, not on the thread count or the evaluation order.
 */
#ifndef FM_BASE_RANDOM_H
#define FM_BASE_RANDOM_H

#include <stdint.h>

/*
 * Returns 64 random bits: SplitMix64's output number `counter` for the seed `key`. For more than
 * one counter, pass the result as the `key` of another call.
 */
static inline uint64_t fm_random(uint64_t key, uint64_t counter)
{
    uint64_t z = key + (counter + 1) * 0x9E3779B97F4A7C15u;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9u;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBu;
    return z ^ (z >> 31);
}

/* Maps random `bits` to a uniform double in [0, 1). */
static inline double fm_random_to_uniform(uint64_t bits)
{
    return (double)(bits >> 11) * 0x1p-53;
}

/* Maps random `bits` to a uniform integer in [0, bound). */
static inline uint64_t fm_random_to_index(uint64_t bits, uint64_t bound)
{
    return (uint64_t)(((unsigned __int128)bits * bound) >> 64);
}

#endif
