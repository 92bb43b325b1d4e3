/* Prediction intervals of a least-squares model. */
#include "core/algorithms/linear/model.h"
#include "core/math/distributions.h"
#include "core/math/matrix.h"

/* The variance of a new row's error is s² (1 + |x R⁻¹|²), for a row of weight 1. */
static double compute_prediction_sd(fm_context *ctx, const fm_linear *linear, const double *x)
{
    const fm_design *design = linear->design;
    size_t n_columns = 1 + (size_t)design->n_terms, rank = 0;
    double *row = FM_ZEROS(ctx, double, 2 * n_columns + 1), *product = row + n_columns;
    row[0] = 1;
    fm_design_expand(ctx, design, x, (size_t)design->n_features, 1, row + 1, n_columns);
    for (size_t column = 0; column < n_columns; column++)
        if (linear->status[column] == FM_ESTIMATED)
            row[rank++] = row[column];
    FM_ASSERT(linear->inverse_factor_size == rank * (rank + 1) / 2);

    const double *factor_row = linear->inverse_factor;
    for (size_t i = 0; i < rank; factor_row += rank - i++)
        if (row[i] != 0)
            fm_axpy(ctx, rank - i, row[i], factor_row, product + i);
    product[rank] = 1;
    return linear->residual_sd * fm_norm(ctx, rank + 1, product);
}

static double get_critical_value(fm_critical_value_cache *cache, double confidence_level, double df)
{
    if (confidence_level != cache->level || df != cache->df)
        *cache = (fm_critical_value_cache){
            confidence_level, df, fm_compute_t_critical_value((1 - confidence_level) / 2, df)};
    return cache->value;
}

fm_interval fm_compute_prediction_interval(fm_context *ctx, const fm_model *model, const double *x,
                                           double confidence_level, fm_critical_value_cache *cache)
{
    if (!(confidence_level > 0 && confidence_level < 1))
        fm_fail(ctx, FM_INVALID_PARAMETER, "For a 95% interval, write 0.95.",
                "level must be between 0 and 1, not %g", confidence_level);
    const fm_model *estimator =
        fm_model_require_estimator(ctx, model, &fm_linear_kind, "ml_interval",
                                   "It needs a least-squares model from ml_train_linear().");
    const fm_linear *linear = estimator->body;
    if (!linear->inverse_factor)
        fm_fail(ctx, FM_UNSUPPORTED,
                "Use ml_train_linear() with the squared loss and no \"alpha\", text, tags or large "
                "categories, or fit two quantile models.",
                "ml_interval needs a least-squares model without a penalty");

    const fm_mark mark = fm_get_mark(ctx);
    x = fm_model_transform_row(ctx, model, x);
    const double half_width = compute_prediction_sd(ctx, linear, x) *
                              get_critical_value(cache, confidence_level, linear->df);
    double prediction;
    fm_model_score(ctx, estimator, x, 0, 1, FM_RESPONSE, &prediction);
    fm_release_to_mark(ctx, mark);
    return (fm_interval){prediction - half_width, prediction + half_width};
}
