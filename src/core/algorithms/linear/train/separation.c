/* Tests coefficients for complete separation, by the rows' margins or on shards by a loss bound. */
#include "core/algorithms/linear/train/separation.h"

#include <math.h>

#include "core/algorithms/linear/train/objective.h"

/*
 * In log-odds. Far above the rounding of a score, so a row on the decision boundary never counts as
 * separated.
 */
#define MIN_MARGIN 1e-3

/* With `has_reference`, class 0 scores 0 and `scores` are those of the other classes. */
static bool has_margin(const double *scores, size_t n_scores, bool has_reference, size_t label)
{
    const double label_score = has_reference && label == 0 ? 0 : scores[label - has_reference];
    bool is_highest = !has_reference || label == 0 || label_score > MIN_MARGIN;
    for (size_t k = 0; k < n_scores; k++)
        is_highest &= k + has_reference == label || label_score - scores[k] > MIN_MARGIN;
    return is_highest;
}

static bool is_block_separated(fm_context *ctx, const fm_predictor *predictor, bool has_reference,
                               const fm_block *block)
{
    const size_t n_scores = predictor->n_scores;
    double *scores = FM_NEW_2D(ctx, double, FM_TILE_ROWS, n_scores);
    for (size_t first = 0; first < block->n_rows; first += FM_TILE_ROWS) {
        const fm_block rows = {.n_rows = FM_MIN(FM_TILE_ROWS, block->n_rows - first),
                               .stride = block->stride,
                               .x = block->x + first * block->stride,
                               .y = block->y + first};
        fm_compute_block_scores(ctx, predictor, &rows, scores);
        for (size_t r = 0; r < rows.n_rows; r++)
            if (!has_margin(scores + r * n_scores, n_scores, has_reference, (size_t)rows.y[r]))
                return false;
    }
    return true;
}

bool fm_proves_separation(fm_context *ctx, const fm_problem *problem, const double *beta,
                          double loss)
{
    const fm_objective *objective = problem->objective;
    FM_ASSERT(objective->loss.type == FM_LOSS_LOGISTIC || objective->loss.type == FM_LOSS_SOFTMAX);
    const fm_dataset *data = objective->data;
    /* Shards return only sums. A misclassified row alone has a loss of at least log 2. */
    if (data->remote)
        return !data->weighted && loss * (double)data->n_rows < M_LN2 / 2;

    const fm_mark mark = fm_get_mark(ctx);
    const fm_predictor predictor = fm_predictor_new(ctx, problem, beta);
    const fm_mark block_mark = fm_get_mark(ctx);
    bool is_separated = true;
    for (size_t index = 0; is_separated && index < data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(ctx, data, index);
        is_separated = is_block_separated(ctx, &predictor, objective->loss.has_reference, &block);
        fm_release_to_mark(ctx, block_mark);
    }
    fm_release_to_mark(ctx, mark);
    return is_separated;
}
