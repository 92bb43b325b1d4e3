/*
 * The value, gradient and Hessian of each loss with respect to the score, on SIMD vectors of rows.
 * For *_kernels.c files: linear models use the float64 forms, and boosting the float32 forms, whose
 * names end in `f`. No multiply and add are fused, so every instruction set gives the same bits.
 *
 * The likelihood losses are written once for both precisions, in loss_formulas_template.h. The
 * residual losses have two forms here, because the two families optimize them differently. A linear
 * model needs the true Hessian of a smoothed loss. Boosting only chooses splits by the gradient,
 * with a Hessian of 1, and then renews the leaf values.
 */
#ifndef FM_MATH_LOSS_FORMULAS_H
#define FM_MATH_LOSS_FORMULAS_H

#include "core/math/losses.h"
#include "core/math/simd.h"

#define real double
#define vector fm_vec
#define TYPED(name) name
#include "core/math/loss_formulas_template.h"

#define real float
#define vector fm_vecf
#define TYPED(name) name##f
#include "core/math/loss_formulas_template.h"

/*
 * The generalized Huber function (see fm_loss) of `residual`, times `weight`. inverse_smoothing is
 * 1 / loss->smoothing.
 */
FM_INLINE fm_loss_terms fm_compute_huber_terms(const fm_loss *loss, double inverse_smoothing,
                                               fm_vec residual, fm_vec weight)
{
    fm_vec zero = {0}, epsilon = fm_splat(loss->epsilon);
    fm_vec_i64 is_within_epsilon = fm_abs(residual) < epsilon;
    residual -= fm_min(epsilon, fm_max(-epsilon, residual));

    fm_vec unclipped = residual * inverse_smoothing;
    fm_vec gradient =
        fm_min(fm_splat(loss->max_gradient), fm_max(fm_splat(loss->min_gradient), unclipped));
    fm_vec tail_hessian =
        loss->hessian_damping > 0 ? loss->hessian_damping * gradient / residual : zero;
    fm_vec hessian = fm_select(gradient == unclipped, fm_splat(inverse_smoothing), tail_hessian);
    return (fm_loss_terms){.loss =
                               weight * gradient * (residual - 0.5 * loss->smoothing * gradient),
                           .gradient = weight * gradient,
                           .hessian = fm_select(is_within_epsilon, zero, weight * hessian)};
}

/*
 * The pinball loss has one gradient for all rows on the same side of the fit. To break the ties, it
 * grows by up to this fraction with the size of the residual.
 */
#define FM_PINBALL_TIE_BREAK 0.0625f

/*
 * The negative gradient that boosting fits for an FM_LOSS_RESIDUAL, where `residual` is the target
 * minus the score. `threshold` is the Huber threshold, which also scales the tie break. The
 * absolute loss is treated as the pinball loss of the median.
 */
FM_INLINE fm_vecf fm_compute_pseudo_residualf(fm_loss_definition definition, fm_vecf residual,
                                              fm_vecf quantile, fm_vecf threshold)
{
    if (definition.has_threshold)
        return fm_minf(fm_maxf(residual, -threshold), threshold);
    if (definition.is_smooth)
        return residual;

    fm_vecf zero = {0}, magnitude = fm_absf(residual);
    fm_vecf slope =
        fm_selectf(residual > 0, quantile, fm_selectf(residual < 0, quantile - 1, zero));
    return slope + slope * FM_PINBALL_TIE_BREAK * (magnitude / (magnitude + threshold));
}

#endif
