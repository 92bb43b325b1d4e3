/*
 * The histogram-based tree grower of decision trees, random forests and gradient boosting. It
 * chooses the splits; the caller chooses the rows and computes the leaf values. A grower lives as
 * long as the context that it was created on, and each tree overwrites the previous one.
 *
 * All sums over rows are fixed-point integers. They therefore do not depend on how the rows are
 * divided among threads, and histogram subtraction is exact.
 *
 * The code uses LightGBM's names for the two sums of a bin or node, for every kind of tree:
 *
 *                       sum_gradients                 sum_hessians
 *     boosting          weight * negative gradient    weight * Hessian
 *     regression        weight * (target - center)    weight
 *     classification    weight of a class             weight
 */
#ifndef FM_TREE_TRAIN_GROWER_H
#define FM_TREE_TRAIN_GROWER_H

#include "core/algorithms/tree/ensemble.h"
#include "core/features/binning.h"

/*
 * Two fixed-point sums: sum_gradients, and hessian_count, which packs sum_hessians and the row
 * count as sum_hessians << count_bits | n_rows.
 */
typedef int64_t fm_sum_pair __attribute__((vector_size(16)));
enum {
    FM_SUM_GRADIENTS,
    FM_HESSIAN_COUNT
};
#define FM_SUM_BITS 50 /* sums stay near or below 2^50, so doubles represent them exactly */

typedef enum fm_criterion {
    FM_SQUARED_ERROR, /* in boosting, the second-order loss reduction */
    FM_GINI,
    FM_ENTROPY,
    FM_MISCLASSIFICATION,
    FM_CHI_SQUARE
} fm_criterion;

typedef struct fm_grower_config {
    fm_criterion criterion;
    int32_t n_classes; /* 0 for regression and boosting */
    int32_t max_depth;
    int32_t max_leaves; /* leaf-wise (best-first) growth if below INT32_MAX, else depth-first */
    int32_t min_samples_split, min_samples_leaf;
    int32_t max_features;
    double max_p_value;
    /* The remaining fields apply only to boosting. */
    double l2, min_sum_hessian_in_leaf;
    double dominant_weight; /* rows with at least this weight are excluded from the dispersion */
    /* The weights vary too much for packed gradients, or for one dispersion in all nodes. */
    bool has_skewed_weights;
    /* Levels with fewer rows sort at the node mean, unless they differ significantly. */
    int32_t min_samples_level;
    const int8_t *monotone_constraints; /* -1, 0 or 1 per feature; NULL for none */
} fm_grower_config;

typedef struct fm_gradient {
    float negative_gradient; /* weighted, as is the Hessian */
    float hessian;
} fm_gradient;

/* Totals over all rows, from which the fixed-point scales are chosen. */
typedef struct fm_gradient_sums {
    double sum_abs_gradients, sum_squared_gradients, sum_hessians;
} fm_gradient_sums;

/* What one tree is fitted to: `gradients` or, if that is NULL, the table's targets. */
typedef struct fm_tree_input {
    const fm_gradient *gradients;
    double gradient_scale;
    bool is_packable; /* whether the scales are small enough for packed histogram construction */
    /* sum(gradient^2) / sum(hessian): the expected gain of a random split. 0 without gradients. */
    double dispersion;
    /* Per row: its fixed-point weight << count_bits | 1. NULL in boosting. */
    const int64_t *hessian_counts;
    double hessian_scale; /* fixed-point units per unit of weight or Hessian */
    double min_gain;
    uint64_t seed;
} fm_tree_input;

/* A contiguous range of grower->rows. */
typedef struct fm_row_span {
    uint32_t first, count;
} fm_row_span;

/* The training state of the fm_node with the same index. */
typedef struct fm_node_state {
    fm_sum_pair total, left_total;
    /*
     * Out-of-bag rows are partitioned with the node but excluded from its histograms. The row
     * indexes of a span are ascending only while the node is a leaf.
     */
    fm_row_span rows, out_of_bag_rows;
    /*
     * A row adds (target - center) * its fixed-point weight * scale to sum_gradients or, in
     * boosting, negative_gradient * scale.
     */
    double center, scale;
    double min_output,
        max_output; /* monotone constraints, in the units of fm_compute_scaled_output() */
    uint64_t seed;  /* of the feature sample */
    struct fm_histogram *histograms; /* pooled, one per narrow feature; may be NULL */
    fm_sum_pair *sparse_histogram;   /* pooled, one sum per slot; may be NULL */
    size_t levels_offset;            /* of a categorical split's levels in the workspace */
    int32_t depth;
    int32_t split_feature, threshold_bin; /* of the best split, which may never be applied */
} fm_node_state;

typedef struct fm_grower {
    const fm_binned_table *table;
    fm_grower_config config;
    int count_bits;             /* the low bits of a hessian_count that hold the row count */
    const char *progress_label; /* for progress reports within one tree; NULL for none */

    /* Filled by the caller before each tree: ascending in-bag rows, then out-of-bag rows. */
    uint32_t *rows;

    /* The latest tree. A parent precedes its children. The caller sets cover and impurity. */
    int32_t n_nodes;
    fm_node *nodes;
    fm_node_state *node_states;

    fm_tree_input input;
    struct fm_grower_workspace *workspace;
} fm_grower;

/* The grower uses up to `n_threads`. It may be used by `ctx`, or by one of its tasks at a time. */
fm_grower *fm_grower_new(fm_context *ctx, const fm_binned_table *table,
                         const fm_grower_config *config, int n_threads);
#define FM_GROWER_ROW_BYTES (2 * sizeof(uint32_t))

/* The power-of-two scale that fits `sum_hessians`, the total of all rows, in the available bits. */
double fm_compute_hessian_scale(const fm_grower *grower, double sum_hessians);
/* Sets the scales, is_packable and dispersion of `input`. */
void fm_compute_gradient_scales(const fm_grower *grower, const fm_gradient_sums *sums,
                                fm_tree_input *input);

/* Grows a tree on the first `n_rows` of grower->rows; the next `n_out_of_bag` are out of bag. */
void fm_grow_tree(fm_context *ctx, fm_grower *grower, const fm_tree_input *input, size_t n_rows,
                  size_t n_out_of_bag);

/* The Newton step of `node`, clamped to its monotone constraints, before shrinkage. */
double fm_compute_leaf_output(const fm_grower *grower, int32_t node);

/* The smallest weight that the fixed-point sums resolve, as a fraction of the total weight. */
#define FM_MIN_WEIGHT_FRACTION 1e-10

#endif
