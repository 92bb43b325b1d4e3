/* How often independent rows have equal features by chance. Nothing here keeps state. */
#ifndef FM_DATA_SPLIT_COLLISION_RATE_H
#define FM_DATA_SPLIT_COLLISION_RATE_H

#include "core/data/dataset.h"

/*
 * The expected number of rows that have all of a row's features by chance, estimated from the
 * `n_distinct` rows that `is_distinct` flags. `keys` has a hash of each row's features. The result
 * does not depend on the row order.
 */
double fm_estimate_collision_rate(fm_context *ctx, const fm_dataset *data, const uint64_t *keys,
                                  const bool *is_distinct, double n_distinct);

#endif
