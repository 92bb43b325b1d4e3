/*
 * The k-nearest-neighbors model: the training rows, the metric and the vote weighting. The search
 * index is built on loading, is immutable, and lives as long as the fm_model.
 */
#ifndef FM_NEIGHBORS_MODEL_H
#define FM_NEIGHBORS_MODEL_H

#include "core/algorithms/neighbors/search.h"
#include "core/model/model.h"

#define FM_MAX_NEIGHBORS 100000

typedef struct fm_neighbors_params {
    size_t k;
    double p;
    bool cosine;
    bool by_distance; /* weight each vote by 1 / distance */
} fm_neighbors_params;

/*
 * Writes the fields of fm_neighbors_kind. The order of `rows` breaks ties in distance. With sparse
 * features, params->p is 1 or 2. `keys` may be NULL, and so may each of them.
 */
void fm_neighbors_write(fm_context *ctx, fm_writer *out, const fm_design *design,
                        const fm_block *rows, const char *const *keys,
                        const fm_neighbors_params *params);

/*
 * Returns rows of (rank, distance, target as text) for the encoded row `x`, nearest first. With
 * `with_keys`, each also has its key as text.
 */
fm_json fm_find_neighbors(fm_context *ctx, const fm_model *model, const double *x, bool with_keys);

extern const fm_model_kind fm_neighbors_kind;

#endif
