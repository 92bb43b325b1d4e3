/*
 * An implicit k-d tree, whose structure is not stored in the model. The root covers all rows, and
 * each half of a node's rows is a child. Training orders the rows by median splits, and loading
 * only computes the bounding boxes. A tree is immutable and lives as long as its context.
 *
 * To fill SIMD vectors, one level of the search combines four binary splits. A node of level 0 is a
 * leaf of FM_KD_FANOUT points. Node n of a higher level has the bounding boxes of the FM_KD_FANOUT
 * nodes that start at n * FM_KD_FANOUT in the level below. Unused slots are infinite.
 */
#ifndef FM_NEIGHBORS_KD_TREE_H
#define FM_NEIGHBORS_KD_TREE_H

#include "core/algorithms/neighbors/search.h"
#include "core/math/isa.h"

#define FM_KD_MAX_DIMS 7
#define FM_KD_FANOUT_BITS 4
#define FM_KD_FANOUT ((size_t)1 << FM_KD_FANOUT_BITS)

struct fm_kd_tree {
    double p;
    size_t n_dims, n_rows;
    unsigned depth;      /* in binary splits: there are 2^depth leaves */
    unsigned root_level; /* the level that has one node */
    /* Per node and dimension: a leaf's coordinates, or its boxes' lower and then upper bounds. */
    const double *levels[32 / FM_KD_FANOUT_BITS + 1];
};

/* Returns the first row of `node` among the 2^depth nodes at that binary depth. */
static inline size_t fm_kd_get_first_row(size_t n_rows, unsigned depth, size_t node)
{
    return (size_t)(((uint64_t)node * n_rows) >> depth);
}

typedef struct fm_kd_kernels {
    void (*search_tree)(fm_context *ctx, const fm_kd_tree *tree, const double *points,
                        size_t n_points, size_t k, fm_keyed_index *heaps);
} fm_kd_kernels;

FM_DECLARE_KERNELS(fm_kd);

#endif
