/* Random stored ensembles for tests, with their source nodes. All are allocated on `ctx`. */
#ifndef FM_TEST_RANDOM_ENSEMBLE_H
#define FM_TEST_RANDOM_ENSEMBLE_H

#include "core/algorithms/tree/ensemble.h"

typedef struct test_ensemble_shape {
    int32_t n_trees;
    int32_t max_leaves; /* tree 0 has exactly this many */
    int32_t n_classes;
    bool averaged;
    bool omit_node_stats;
    int32_t n_numerical;
    int32_t n_thresholds; /* per numerical feature */
    int32_t n_levels;     /* if positive, adds two categorical features: 5 levels and this many */
    bool is_chain;        /* every split has at least one leaf child */
} test_ensemble_shape;

typedef struct test_ensemble {
    fm_schema schema;
    fm_ensemble_spec spec;
    fm_tree *trees;
    fm_bytes bytes;
} test_ensemble;

const test_ensemble *test_make_random_ensemble(fm_context *ctx, const test_ensemble_shape *shape,
                                               uint64_t seed);
/* Rows with NULLs, unseen levels, and values on and between the thresholds. */
double *test_make_ensemble_rows(fm_context *ctx, const test_ensemble_shape *shape, size_t n_rows,
                                uint64_t seed);

#endif
