/*
 * Exact nearest-neighbor search. Neighbors are ranked by distance and then by row index, so the k-d
 * tree and the brute-force search give the same result. An index lives as long as its context, and
 * its fm_metric_space must outlive it.
 */
#ifndef FM_NEIGHBORS_SEARCH_H
#define FM_NEIGHBORS_SEARCH_H

#include <math.h>

#include "core/features/design_rows.h"
#include "core/math/quickselect.h"

/* The training rows, the mapping from rows to points, and the metric. */
typedef struct fm_metric_space {
    const fm_design *design;
    double p;    /* the Minkowski power: 1 is Manhattan and 2 Euclidean */
    bool cosine; /* points have norm 1; an extra last coordinate is 1 for a row of zeros */
    size_t n_dims;
    double scale; /* a power of two applied to each coordinate, to keep squares in range */
    const double *rows;
    size_t n_rows;
} fm_metric_space;

/* `rows` are encoded, with a stride of n_features. They are referenced, not copied. */
fm_metric_space fm_metric_space_new(fm_context *ctx, const fm_design *design, double p, bool cosine,
                                    const double *rows, size_t n_rows);
/* Writes n_dims coordinates for each encoded row. Does not check for interrupts. */
void fm_transform_to_points(const fm_context *ctx, const fm_metric_space *space, const double *x,
                            size_t stride, size_t n_rows, double *out);
/* Returns the points of all of space->rows. */
double *fm_transform_training_points(fm_context *ctx, const fm_metric_space *space);

double fm_compute_minkowski_distance(double p, size_t n_dims, const double *a, const double *b);

/* Returns a value monotonic in the distance (scikit-learn's rdist): for p = 2, its square. */
static inline double fm_compute_distance_key(double p, size_t n_dims, const double *a,
                                             const double *b)
{
    double sum = 0;
    if (p == 2) {
#pragma GCC unroll 4
        for (size_t d = 0; d < n_dims; d++)
            sum += (a[d] - b[d]) * (a[d] - b[d]);
    } else if (p == 1) {
        for (size_t d = 0; d < n_dims; d++)
            sum += fabs(a[d] - b[d]);
    } else {
        sum = fm_compute_minkowski_distance(p, n_dims, a, b);
    }
    return sum;
}

double fm_convert_key_to_distance(const fm_metric_space *space, double key);

/*
 * A neighbor heap is a max-heap of the `k` nearest rows so far. Up to this `k`, it is kept as an
 * array in descending order, which is also a valid heap.
 */
#define FM_MAX_SORTED_NEIGHBORS 32
void fm_neighbor_heap_clear(fm_keyed_index *heap, size_t k);
void fm_neighbor_heap_sift_down(fm_keyed_index *heap, size_t k, fm_keyed_index candidate);

static inline void fm_neighbor_heap_replace_top(fm_keyed_index *heap, size_t k,
                                                fm_keyed_index candidate)
{
    if (k > FM_MAX_SORTED_NEIGHBORS) {
        fm_neighbor_heap_sift_down(heap, k, candidate);
        return;
    }
    size_t position = 0;
    for (; position + 1 < k && fm_is_key_less(candidate, heap[position + 1]); position++)
        heap[position] = heap[position + 1];
    heap[position] = candidate;
}

/* Sorts the heap in place, nearest first. */
void fm_neighbor_heap_sort(fm_keyed_index *heap, size_t k);

/*
 * A k-d tree, for few dimensions. It is correct for any row order, and fast for the order that
 * fm_kd_tree_order_rows() returns.
 */
typedef struct fm_kd_tree fm_kd_tree;
bool fm_should_use_kd_tree(const fm_metric_space *space);
uint32_t *fm_kd_tree_order_rows(fm_context *ctx, const fm_metric_space *space);
const fm_kd_tree *fm_kd_tree_new(fm_context *ctx, const fm_metric_space *space);
/* `heaps` has one cleared heap of `k` entries per point, which receives that point's neighbors. */
void fm_kd_tree_search(fm_context *ctx, const fm_kd_tree *tree, const double *points,
                       size_t n_points, size_t k, fm_keyed_index *heaps);

/* Brute-force search over all rows, with the same contract. */
typedef struct fm_brute_force fm_brute_force;
const fm_brute_force *fm_brute_force_new(fm_context *ctx, const fm_metric_space *space);
void fm_brute_force_search(fm_context *ctx, const fm_brute_force *index, const double *points,
                           size_t n_points, size_t k, fm_keyed_index *heaps);

#endif
