/*
 * A loss of core/math/losses.h applied to a binned table, for boosting. An fm_tree_objective is
 * immutable and lasts for one fit. Each model in training has its own fm_gradient_state.
 */
#ifndef FM_TREE_TRAIN_OBJECTIVE_H
#define FM_TREE_TRAIN_OBJECTIVE_H

#include "core/algorithms/tree/train/grower.h"
#include "core/math/losses.h"
#include "core/train/learner.h"

typedef struct fm_tree_objective {
    const fm_loss_definition *loss;
    const fm_binned_table *table;
    size_t n_scores;
    double quantile;
    double *base; /* the constant initial scores, n_scores of them */
    /* The values of the features with is_initial_score, n_scores x n_rows; NULL if there are none.
     */
    const double *score_offsets;
    /* Gradients are float32, so targets and weights are multiplied by these to be near 1. */
    double target_scale, weight_scale;
    double total_weight, min_weight, max_weight;
    /* A row of this weight would alone determine the base score, dispersion or early stopping. */
    double dominant_weight;
    double loss_unit; /* converts the kernel's loss to the reported loss */
    double gain_unit; /* converts a split gain to the unscaled targets and weights */
} fm_tree_objective;

/* The index of the first feature with is_initial_score, or -1. */
int32_t fm_find_initial_score(const fm_schema *schema);
/* Returns fm_tree_objective.score_offsets. Call it before binning, which releases the rows. */
const double *fm_copy_score_offsets(const fm_fit *fit);

/* Reads the options "loss" and "quantile", checks the target and computes the initial scores. */
fm_tree_objective fm_make_tree_objective(const fm_fit *fit, const fm_binned_table *table,
                                         const double *score_offsets);

/* The n_scores constant scores that best fit the rows with `is_training`, or all rows if NULL. */
double *fm_compute_initial_scores(fm_context *ctx, const fm_tree_objective *objective,
                                  const bool *is_training);

/* FM_HUBER_THRESHOLD times a robust scale of the residuals of all rows. */
double fm_compute_huber_threshold(fm_context *ctx, const fm_tree_objective *objective,
                                  const double *scores);

/*
 * The value of a leaf with the given `rows`, for a loss with needs_leaf_renewal. If `rows` is NULL
 * it takes the first n_rows, and if `scores` is NULL they are 0.
 */
double fm_renew_leaf_value(fm_context *ctx, const fm_tree_objective *objective,
                           const double *scores, const uint32_t *rows, size_t n_rows,
                           double threshold);

/*
 * Losses with needs_leaf_renewal are reported as a pinball loss. The kernel subtracts the loss of
 * the base score, or else the loss of one outlier would round away the losses of all other rows in
 * a float32 sum.
 */
static inline double fm_compute_pinball_loss(double residual, double quantile)
{
    return FM_MAX(quantile * residual, (quantile - 1) * residual);
}

/* The per-row state of a model in training. `scores` and `gradients` are n_scores x n_rows. */
typedef struct fm_gradient_state {
    const fm_tree_objective *objective;
    double *scores;
    fm_gradient *gradients;
    const uint8_t *is_validation; /* per row; NULL if there are no validation rows */
    /* From fm_compute_huber_threshold(): of each round if the loss has_threshold, else of the
     * first. */
    double threshold;
} fm_gradient_state;

#define FM_GRADIENT_BLOCK_ROWS 256

typedef struct fm_tree_objective_kernels {
    /*
     * Computes the gradients of n_rows rows, at most FM_GRADIENT_BLOCK_ROWS. Adds to `sums`, one
     * per score, to losses[0] for all rows and to losses[1] for the held-out rows. With several
     * scores, `scratch` must hold FM_GRADIENT_BLOCK_ROWS floats for each.
     */
    void (*compute_gradients)(const fm_gradient_state *state, size_t first_row, size_t n_rows,
                              float *scratch, fm_gradient_sums *sums, double losses[2]);
} fm_tree_objective_kernels;

FM_DECLARE_KERNELS(fm_tree_objective);

#endif
