/* Key hashes: FNV-1a, followed by SplitMix64's finalizer to decorrelate similar keys. */
#include "core/data/key_hash.h"

#include "core/base/random.h"

#define FNV_BASIS UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

static uint64_t compute_fnv1a(const unsigned char *bytes, size_t length, bool fold_case)
{
    uint64_t hash = FNV_BASIS;

    for (size_t i = 0; i < length; i++) {
        bool is_upper = fold_case && bytes[i] >= 'A' && bytes[i] <= 'Z';
        hash = (hash ^ (bytes[i] + (is_upper ? 'a' - 'A' : 0u))) * FNV_PRIME;
    }
    return hash;
}

uint64_t fm_hash_bytes(const void *bytes, size_t length)
{
    return fm_random(compute_fnv1a(bytes, length, false), 0);
}

/* char(n) ignores trailing spaces and citext ignores case, so keys that they equate must agree. */
bool fm_is_test_key(const char *key, size_t length, double test_fraction, uint64_t seed)
{
    while (length > 0 && key[length - 1] == ' ')
        length--;
    return fm_random_to_uniform(fm_random(compute_fnv1a((const unsigned char *)key, length, true),
                                          seed)) < test_fraction;
}
