/* Applies the float64 loss formulas to a tile of rows, for linear models. */
#include "core/math/loss_formulas.h"

static fm_vec evaluate_logistic(const fm_loss_rows *rows)
{
    fm_vec total = {0};
    fm_vec product = fm_splat(1); /* of factors up to 2, so that the tile needs one logarithm */
    for (size_t r = 0; r < rows->n_rows; r += FM_LANES) {
        fm_vec w = fm_load(rows->w + r);
        fm_logistic_terms terms =
            fm_compute_logistic_terms(fm_load(rows->y + r), fm_load(rows->scores + r), w);
        fm_store(rows->gradients + r, terms.gradient);
        fm_store(rows->hessians + r, terms.hessian);
        total += w * terms.perceptron_loss;
        if (rows->has_unit_weights)
            product *= 1 + terms.odds;
        else
            total += w * fm_log(1 + terms.odds);
    }
    return total + fm_log(product);
}

static fm_vec evaluate_softmax(const fm_loss *loss, const fm_loss_rows *rows)
{
    fm_vec total = {0};
    size_t end = rows->n_scores * FM_TILE_ROWS;
    for (size_t r = 0; r < rows->n_rows; r += FM_LANES) {
        fm_vec w = fm_load(rows->w + r), label = fm_load(rows->y + r);
        fm_softmax_terms terms =
            fm_compute_softmax_terms(label, rows->scores + r, rows->n_scores, FM_TILE_ROWS,
                                     loss->has_reference, -INFINITY, rows->hessians + r);
        double class_index = loss->has_reference;
        for (size_t i = r; i < end; i += FM_TILE_ROWS, class_index++) {
            fm_vec probability = fm_load(rows->hessians + i) * terms.normalizer;
            fm_store(rows->hessians + i, probability);
            fm_store(rows->gradients + i,
                     w * fm_compute_softmax_gradient(label, class_index, probability));
        }
        total += w * terms.loss;
    }
    return total;
}

static fm_vec evaluate_log_link(const fm_loss *loss, const fm_loss_rows *rows)
{
    fm_vec total = {0};
    for (size_t r = 0; r < rows->n_rows; r += FM_LANES) {
        fm_vec w = fm_load(rows->w + r);
        fm_loss_terms terms = fm_compute_log_link_terms(
            loss->type, fm_load(rows->y + r) / loss->scale, fm_load(rows->scores + r));
        fm_store(rows->gradients + r, w * terms.gradient);
        fm_store(rows->hessians + r, w * terms.hessian);
        total += w * terms.loss;
    }
    return total;
}

static fm_vec evaluate_huber(const fm_loss *loss, const fm_loss_rows *rows)
{
    fm_vec total = {0};
    double inverse_smoothing = 1 / loss->smoothing;
    for (size_t r = 0; r < rows->n_rows; r += FM_LANES) {
        fm_vec w = fm_load(rows->w + r), y = fm_load(rows->y + r);
        fm_vec score = fm_load(rows->scores + r), sign = fm_splat(1), residual;
        if (loss->type == FM_LOSS_MARGIN) {
            sign = fm_select(y == (double)loss->positive_class, -sign, sign);
            residual = 1 + sign * score;
        } else {
            residual = score - fm_select(w > 0, y - loss->center, fm_splat(0)) / loss->scale;
        }
        fm_loss_terms terms = fm_compute_huber_terms(loss, inverse_smoothing, residual, w);
        fm_store(rows->gradients + r, sign * terms.gradient);
        fm_store(rows->hessians + r, terms.hessian);
        total += terms.loss;
    }
    return total;
}

static double evaluate_loss(const fm_loss *loss, const fm_loss_rows *rows)
{
    FM_ASSERT(rows->n_rows <= FM_TILE_ROWS && rows->n_rows % FM_LANES == 0);
    FM_ASSERT(rows->n_scores == 1 || loss->type == FM_LOSS_SOFTMAX);

    switch (loss->type) {
    case FM_LOSS_LOGISTIC:
        return fm_sum(evaluate_logistic(rows));
    case FM_LOSS_SOFTMAX:
        return fm_sum(evaluate_softmax(loss, rows));
    case FM_LOSS_RESIDUAL:
    case FM_LOSS_MARGIN:
        return fm_sum(evaluate_huber(loss, rows));
    default:
        return fm_sum(evaluate_log_link(loss, rows));
    }
}

const fm_loss_kernels FM_KERNEL_TABLE(fm_loss) = {.evaluate = evaluate_loss};
