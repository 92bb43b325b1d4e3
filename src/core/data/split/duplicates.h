/*
 * Duplicates are rows with equal features and target. They are either replicas of one observation,
 * made by oversampling or a join, or independent observations that coincide. Nothing here keeps
 * state.
 */
#ifndef FM_DATA_SPLIT_DUPLICATES_H
#define FM_DATA_SPLIT_DUPLICATES_H

#include "core/data/dataset.h"

typedef struct fm_duplicates {
    size_t count; /* rows minus distinct rows */
    double rate;  /* their fraction of all rows or, if higher, of those with a minority target */
    bool are_replicas; /* if true, the splitter assigns equal rows to the same fold */
} fm_duplicates;

/* `scratch` has an element per row. The result does not depend on the row order or on any seed. */
fm_duplicates fm_analyze_duplicates(fm_context *ctx, const fm_dataset *data, uint64_t *scratch);

#endif
