/*
 * The session's cache of decoded models, limited by fitmodel.cache_size. An entry is immutable, and
 * can be evicted only while it is not pinned.
 */
#ifndef FMPG_CATALOG_MODEL_CACHE_H
#define FMPG_CATALOG_MODEL_CACHE_H

#include "pg/input/encoder.h"

#include "core/model/model.h"

typedef struct fmpg_cached_model {
    const fm_model *model;
    const fmpg_input_schema *input_schema;
} fmpg_cached_model;

/* Decodes the bytea `model` unless it is cached. The result is valid until it is unpinned. */
const fmpg_cached_model *fmpg_pin_model(Datum model);
void fmpg_unpin_model(const fmpg_cached_model *cached);
/* Whether the bytea `model` has the cache key of `cached`. */
bool fmpg_matches_cached_model(const fmpg_cached_model *cached, Datum model);

#endif
