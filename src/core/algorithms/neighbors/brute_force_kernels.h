/*
 * The float32 filter of the brute-force search: a matrix product that reports only the elements at
 * or below a threshold. The caller owns the job and its arrays.
 */
#ifndef FM_NEIGHBORS_BRUTE_FORCE_KERNELS_H
#define FM_NEIGHBORS_BRUTE_FORCE_KERNELS_H

#include "core/math/isa.h"

#define FM_FILTER_GROUP_SIZE 6 /* queries that are filtered together */

/*
 * A panel holds panel_rows training points: their biases, and then their coordinates by dimension.
 * The score of point b for query a is bias + sum(a * b) or, with `manhattan`,
 * bias + sum(max(a, b)).
 */
typedef struct fm_filter_job {
    const float *panels;
    size_t n_dims;
    bool manhattan;
    size_t n_queries;        /* up to FM_FILTER_GROUP_SIZE */
    const float *queries;    /* coordinate d of query q is at d * FM_FILTER_GROUP_SIZE + q */
    const float *thresholds; /* per query, padded to a full group */
    /* Output per query: a bit for each point of the returned panel with score <= threshold. */
    uint32_t hits[FM_FILTER_GROUP_SIZE];
    float scores[FM_FILTER_GROUP_SIZE][32]; /* output: the scores of the returned panel */
} fm_filter_job;

typedef struct fm_brute_force_kernels {
    size_t panel_rows;
    /* Returns the first panel in [panel, end) that has a hit, or `end`. */
    size_t (*find_panel)(fm_filter_job *job, size_t panel, size_t end);
} fm_brute_force_kernels;

FM_DECLARE_KERNELS(fm_brute_force);

#endif
