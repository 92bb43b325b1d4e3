/* Chooses the scales that convert gradients, Hessians and weights to fixed point. */
#include <math.h>

#include "core/algorithms/tree/train/workspace.h"

/*
 * The fixed-point bits of a row's mean gradient and Hessian when packing, chosen so that a packed
 * sum can add a few thousand rows without overflow.
 */
#define MEAN_GRADIENT_BITS 14
#define MEAN_HESSIAN_BITS 11
/*
 * Packing needs (sum |g|)^2 / sum g^2 to be at least this fraction of the rows. Otherwise a few
 * rows dominate the mean gradient, and rounding relative to it would round the other rows'
 * gradients to 0.
 */
#define MIN_EFFECTIVE_ROW_FRACTION (1.0 / 256)

/* Returns the power of two that scales `total` into [2^(bits - 1), 2^bits). */
static double compute_scale(double total, int bits)
{
    int exponent;
    frexp(FM_MAX(total, 0x1p-500), &exponent);
    return ldexp(1, bits - exponent);
}

double fm_compute_hessian_scale(const fm_grower *grower, double sum_hessians)
{
    /* One bit is reserved for rounding each row up. */
    return compute_scale(sum_hessians, FM_MIN(FM_SUM_BITS, 62 - grower->count_bits));
}

void fm_compute_gradient_scales(const fm_grower *grower, const fm_gradient_sums *sums,
                                fm_tree_input *input)
{
    double n_rows = (double)grower->table->n_rows;
    double sum_abs_gradients = sums->sum_abs_gradients, sum_hessians = sums->sum_hessians;
    input->dispersion = sum_hessians > 0 ? sums->sum_squared_gradients / sum_hessians : 0;
    input->is_packable = n_rows >= FM_MIN_PACKING_ROWS && !grower->config.has_skewed_weights &&
                         sum_abs_gradients * sum_abs_gradients >=
                             MIN_EFFECTIVE_ROW_FRACTION * n_rows * sums->sum_squared_gradients;
    input->gradient_scale = compute_scale(sum_abs_gradients, FM_SUM_BITS);
    input->hessian_scale = fm_compute_hessian_scale(grower, sum_hessians);
    if (input->is_packable) {
        input->gradient_scale = compute_scale(sum_abs_gradients / n_rows, MEAN_GRADIENT_BITS);
        input->hessian_scale =
            fmin(input->hessian_scale, compute_scale(sum_hessians / n_rows, MEAN_HESSIAN_BITS));
    }
}
