/*
 * A stable hash of bytes, and the train/test split of ml_is_test. Users index and store its
 * results, so they must never change.
 */
#ifndef FM_DATA_KEY_HASH_H
#define FM_DATA_KEY_HASH_H

#include "core/base/context.h"

uint64_t fm_hash_bytes(const void *bytes, size_t length);

/* `key` is the value as UTF-8 text. Trailing spaces and the case of ASCII letters are ignored. */
bool fm_is_test_key(const char *key, size_t length, double test_fraction, uint64_t seed);

#endif
