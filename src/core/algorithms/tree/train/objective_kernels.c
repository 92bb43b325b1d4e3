/*
 * Applies the float32 loss formulas to a block of rows for boosting: scales the inputs, weights the
 * derivatives and sums them. Every instruction set gives the same bits.
 */
#include "core/algorithms/tree/train/objective.h"
#include "core/math/loss_formulas.h"

#define BLOCK_ROWS FM_GRADIENT_BLOCK_ROWS
/* Sums use the lane count of the widest vector, so that their order is the same on every CPU. */
#define SUM_LANES 16
/* Bounds the magnitude of exponents, so that the squares of gradients stay within float32. */
#define MAX_EXPONENT 40.0f

typedef struct row_block {
    size_t first_row, n_rows;
    size_t n_padded; /* n_rows, rounded up to SUM_LANES; the padding has a weight of 0 */
    float score[BLOCK_ROWS], target[BLOCK_ROWS], weight[BLOCK_ROWS];
    float negative_gradient[BLOCK_ROWS], hessian[BLOCK_ROWS], loss[BLOCK_ROWS];
} row_block;

typedef struct lane_sums {
    fm_vecf vectors[SUM_LANES / FM_LANESF];
} lane_sums;

FM_INLINE double sum_lanes(const lane_sums *sums)
{
    float lanes[SUM_LANES];
    memcpy(lanes, sums, sizeof lanes);
    FM_UNROLL
    for (size_t half = SUM_LANES / 2; half; half /= 2)
        FM_UNROLL for (size_t i = 0; i < half; i++) lanes[i] += lanes[i + half];
    return lanes[0];
}

FM_INLINE double sum_weighted_losses(const row_block *block)
{
    lane_sums sums = {0};
    for (size_t first = 0; first < block->n_padded; first += SUM_LANES)
        for (size_t j = 0, i = first; j < SUM_LANES / FM_LANESF; j++, i += FM_LANESF)
            sums.vectors[j] += fm_loadf(block->loss + i) * fm_loadf(block->weight + i);
    return sum_lanes(&sums);
}

/* Sets `out` to (values - offset) * scale for the rows of `block`, and to 0 in the padding. */
FM_INLINE void load_floats(const row_block *block, const double *values, double offset,
                           double scale, float *restrict out)
{
    size_t n_rows = block->n_rows;
    values += block->first_row;
    for (size_t i = 0; i < n_rows; i++)
        out[i] = (float)((values[i] - offset) * scale);
    memset(out + n_rows, 0, (block->n_padded - n_rows) * sizeof *out);
}

/* Raises each weight to the minimum that the histograms' fixed-point sums can represent. */
FM_INLINE void load_weights(row_block *block, const fm_tree_objective *objective)
{
    float min_weight =
        (float)(FM_MIN_WEIGHT_FRACTION * objective->total_weight * objective->weight_scale);
    load_floats(block, objective->table->w, 0, objective->weight_scale, block->weight);
    for (size_t i = 0; i < block->n_rows; i++)
        block->weight[i] = FM_MAX(block->weight[i], min_weight);
}

/* Weights the derivatives of `block`, adds them to `sums` and stores them in `gradients`. */
static void store_gradients(row_block *block, fm_gradient *restrict gradients,
                            fm_gradient_sums *sums)
{
    lane_sums magnitudes = {0}, squares = {0}, hessians = {0};
    for (size_t first = 0; first < block->n_padded; first += SUM_LANES) {
        for (size_t j = 0, i = first; j < SUM_LANES / FM_LANESF; j++, i += FM_LANESF) {
            fm_vecf weight = fm_loadf(block->weight + i);
            fm_vecf negative_gradient = fm_loadf(block->negative_gradient + i) * weight;
            fm_vecf hessian = fm_loadf(block->hessian + i) * weight;
            fm_storef(block->negative_gradient + i, negative_gradient);
            fm_storef(block->hessian + i, hessian);
            magnitudes.vectors[j] += fm_absf(negative_gradient);
            squares.vectors[j] += negative_gradient * negative_gradient;
            hessians.vectors[j] += hessian;
        }
    }
    sums->sum_abs_gradients += sum_lanes(&magnitudes);
    sums->sum_squared_gradients += sum_lanes(&squares);
    sums->sum_hessians += sum_lanes(&hessians);
    for (size_t i = 0, first_row = block->first_row, n_rows = block->n_rows; i < n_rows; i++)
        gradients[first_row + i] = (fm_gradient){block->negative_gradient[i], block->hessian[i]};
}

static void evaluate_residual_loss(const fm_gradient_state *state, row_block *block)
{
    const fm_tree_objective *objective = state->objective;
    const fm_loss_definition definition = *objective->loss;
    const double *y = objective->table->y + block->first_row;
    const double *scores = state->scores + block->first_row;
    double scale = objective->target_scale, quantile = objective->quantile;
    for (size_t i = 0; i < block->n_rows; i++)
        block->target[i] = (float)((y[i] - scores[i]) * scale);
    for (size_t i = block->n_rows; i < block->n_padded; i++)
        block->target[i] = 0;

    fm_vecf threshold = fm_splatf((float)(FM_MAX(state->threshold * scale, 0x1p-126)));
    for (size_t i = 0; i < block->n_padded; i += FM_LANESF) {
        fm_vecf residual = fm_loadf(block->target + i);
        fm_storef(block->negative_gradient + i,
                  fm_compute_pseudo_residualf(definition, residual, fm_splatf((float)quantile),
                                              threshold));
        fm_storef(block->hessian + i, fm_splatf(1));
        fm_storef(block->loss + i, residual * residual);
    }
    if (!definition.needs_leaf_renewal)
        return;

    double base = objective->base[0];
    for (size_t i = 0; i < block->n_rows; i++) {
        /* The difference is constant beyond both scores, so clamping avoids cancellation. */
        double target = FM_MIN(FM_MAX(y[i], FM_MIN(base, scores[i])), FM_MAX(base, scores[i]));
        double difference = fm_compute_pinball_loss(target - scores[i], quantile) -
                            fm_compute_pinball_loss(target - base, quantile);
        block->loss[i] = (float)(difference * scale);
    }
}

/* Targets and predictions are both divided by the target's mean. */
static void evaluate_log_link(const fm_gradient_state *state, row_block *block)
{
    const fm_tree_objective *objective = state->objective;
    const fm_loss_type type = objective->loss->type;
    load_floats(block, state->scores, objective->base[0], 1, block->score);
    load_floats(block, objective->table->y, 0, objective->target_scale, block->target);
    for (size_t i = 0; i < block->n_padded; i += FM_LANESF) {
        fm_vecf score = fm_minf(fm_loadf(block->score + i), fm_splatf(MAX_EXPONENT));
        fm_loss_termsf terms = fm_compute_log_link_termsf(type, fm_loadf(block->target + i), score);
        fm_storef(block->negative_gradient + i, -terms.gradient);
        fm_storef(block->hessian + i, terms.hessian);
        fm_storef(block->loss + i, terms.loss);
    }
}

static void evaluate_logistic(const fm_gradient_state *state, row_block *block)
{
    load_floats(block, state->scores, 0, 1, block->score);
    load_floats(block, state->objective->table->y, 0, 1, block->target);
    for (size_t i = 0; i < block->n_padded; i += FM_LANESF) {
        fm_logistic_termsf terms = fm_compute_logistic_termsf(
            fm_loadf(block->target + i), fm_loadf(block->score + i), fm_splatf(1));
        fm_storef(block->negative_gradient + i, -terms.gradient);
        fm_storef(block->hessian + i, terms.hessian);
        fm_storef(block->loss + i, terms.perceptron_loss - fm_logf(terms.max_probability));
    }
}

/* Unlike the other losses, it also stores the gradients, one class at a time. */
static void evaluate_softmax(const fm_gradient_state *state, row_block *block, float *exponentials,
                             fm_gradient_sums *sums)
{
    size_t n_scores = state->objective->n_scores, n_rows = state->objective->table->n_rows;
    float *normalizers = block->score;
    load_floats(block, state->objective->table->y, 0, 1, block->target);
    for (size_t k = 0; k < n_scores; k++)
        load_floats(block, state->scores + k * n_rows, 0, 1, exponentials + k * BLOCK_ROWS);
    for (size_t i = 0; i < block->n_padded; i += FM_LANESF) {
        fm_softmax_termsf terms =
            fm_compute_softmax_termsf(fm_loadf(block->target + i), exponentials + i, n_scores,
                                      BLOCK_ROWS, false, -MAX_EXPONENT, exponentials + i);
        fm_storef(normalizers + i, terms.normalizer);
        fm_storef(block->loss + i, terms.loss);
    }
    /* Friedman's (K - 1) / K on the step, since K scores have only K - 1 degrees of freedom. */
    float hessian_factor = (float)n_scores / (float)(n_scores - 1);
    for (size_t k = 0; k < n_scores; k++) {
        for (size_t i = 0; i < block->n_padded; i += FM_LANESF) {
            fm_vecf p = fm_loadf(exponentials + k * BLOCK_ROWS + i) * fm_loadf(normalizers + i);
            fm_storef(block->negative_gradient + i,
                      -fm_compute_softmax_gradientf(fm_loadf(block->target + i), (float)k, p));
            fm_storef(block->hessian + i, p * (1 - p) * hessian_factor);
        }
        store_gradients(block, state->gradients + k * n_rows, &sums[k]);
    }
}

static void compute_gradients(const fm_gradient_state *state, size_t first_row, size_t n_rows,
                              float *scratch, fm_gradient_sums *sums, double losses[2])
{
    const fm_tree_objective *objective = state->objective;
    FM_ASSERT(n_rows <= BLOCK_ROWS && first_row + n_rows <= objective->table->n_rows);
    FM_ASSERT(scratch != NULL || objective->loss->type != FM_LOSS_SOFTMAX);

    row_block block;
    block.first_row = first_row;
    block.n_rows = n_rows;
    block.n_padded = (n_rows + SUM_LANES - 1) / SUM_LANES * SUM_LANES;
    if (objective->table->w)
        load_weights(&block, objective);
    else
        for (int32_t i = 0; i < (int32_t)block.n_padded; i++)
            block.weight[i] = i < (int32_t)n_rows ? 1.0f : 0.0f;

    if (objective->loss->type == FM_LOSS_SOFTMAX) {
        evaluate_softmax(state, &block, scratch, sums);
    } else {
        if (objective->loss->type == FM_LOSS_LOGISTIC)
            evaluate_logistic(state, &block);
        else if (objective->loss->link == FM_LINK_LOG)
            evaluate_log_link(state, &block);
        else
            evaluate_residual_loss(state, &block);
        store_gradients(&block, state->gradients, sums);
    }

    losses[0] += sum_weighted_losses(&block);
    if (state->is_validation) {
        for (size_t i = 0; i < n_rows; i++)
            block.weight[i] *= (float)state->is_validation[first_row + i];
        losses[1] += sum_weighted_losses(&block);
    }
}

const fm_tree_objective_kernels FM_KERNEL_TABLE(fm_tree_objective) = {
    .compute_gradients = compute_gradients};
