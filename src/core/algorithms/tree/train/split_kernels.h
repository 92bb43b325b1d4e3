/* The SIMD loop that scores the candidate splits of a compact histogram. */
#ifndef FM_TREE_TRAIN_SPLIT_KERNELS_H
#define FM_TREE_TRAIN_SPLIT_KERNELS_H

#include "core/algorithms/tree/train/compaction_kernels.h"
#include "core/algorithms/tree/train/histogram_kernels.h"

/* The criterion, totals and constraints of one node, in fixed-point units. Valid for one search. */
typedef struct fm_split_evaluator {
    fm_criterion criterion;
    int32_t n_sums;       /* 1, or the number of classes in the node minus 1 */
    const double *totals; /* n_sums values, followed in classification by the last class's */
    double sum_hessians, n_rows;
    double min_rows, min_sum_hessians; /* of each child */
    double l2;
    int count_bits;
    bool is_constrained; /* whether the model has monotone constraints */
    double min_output, max_output;
} fm_split_evaluator;

typedef struct fm_split_kernels {
    /*
     * Sets scores[i] for the split after each entry i >= `first`, or to -INFINITY if that split
     * violates a constraint. `direction` is the feature's monotone constraint. Returns the maximum.
     * Within a node, the score is an increasing affine function of the gain.
     */
    double (*score_splits)(const fm_compact_histogram *histogram, size_t first,
                           const fm_split_evaluator *evaluator, int direction, double *scores);
} fm_split_kernels;

FM_DECLARE_KERNELS(fm_split);

#endif
