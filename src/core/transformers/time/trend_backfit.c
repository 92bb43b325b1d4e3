/*
 * Backfitting of main effects: least squares for a sum, and iterative proportional fitting, which
 * maximizes the Poisson likelihood, for a product. Residuals are clipped as by Huber's loss.
 */
#include "core/transformers/time/trend_backfit.h"

#include <math.h>
#include <string.h>

#include "core/math/quickselect.h"

#define N_ITERATIONS 8
/* Residuals are clipped at CLIPPING_FACTOR times this quantile of their magnitudes. */
#define RESIDUAL_QUANTILE 0.9
#define CLIPPING_FACTOR 2.5
#define MAX_QUANTILE_ROWS ((size_t)512)
/* Keeps a level's fitted values positive if its targets are all 0. */
#define MIN_UPDATE_RATIO 1e-3

static void update_effects(fm_context *ctx, const fm_backfit *fit, const fm_factor *factor,
                           double *effects)
{
    if (!factor->n_levels)
        return;
    const size_t n_rows = fit->sample->n_rows;
    const uint32_t *levels = factor->levels;
    const double *w = fit->sample->w, *y = fit->clipped;
    double *fitted = fit->fitted;
    double *updates = FM_ZEROS(ctx, double, 2 * factor->n_levels);
    double *totals = updates + factor->n_levels;

    fm_check_interrupts(ctx);
    for (size_t row = 0; row < n_rows; row++) {
        updates[levels[row]] += w[row] * (y[row] - fitted[row]);
        totals[levels[row]] += fit->is_multiplicative ? w[row] * fitted[row] : w[row];
    }
    for (size_t level = 0; level < factor->n_levels; level++) {
        const double step = totals[level] > 0 ? updates[level] / totals[level] : 0;
        updates[level] = fit->is_multiplicative ? fmax(1 + step, MIN_UPDATE_RATIO) : step;
        if (effects)
            effects[level] =
                fit->is_multiplicative ? effects[level] * updates[level] : effects[level] + step;
    }
    for (size_t row = 0; row < n_rows; row++)
        fitted[row] = fit->is_multiplicative ? fitted[row] * updates[levels[row]]
                                             : fitted[row] + updates[levels[row]];
    fm_free(ctx, updates);
}

static double get_residual_scale(const fm_backfit *fit, size_t row)
{
    return fit->is_multiplicative ? sqrt(fit->fitted[row]) : 1;
}

/* Rows with a target of 0 do not count, or else the rare positive targets would all be outliers. */
static void clip_targets(fm_context *ctx, const fm_backfit *fit)
{
    const double *y = fit->sample->y;
    fm_keyed_index residuals[MAX_QUANTILE_ROWS];
    size_t count = 0;
    for (size_t row = 0; row < fit->sample->n_rows && count < MAX_QUANTILE_ROWS; row++)
        if (y[row] != 0 && get_residual_scale(fit, row) > 0)
            residuals[count++] = (fm_keyed_index){
                fabs(y[row] - fit->fitted[row]) / get_residual_scale(fit, row), (uint32_t)row};
    const size_t n_selected = (size_t)ceil(RESIDUAL_QUANTILE * (double)count);
    double quantile = 0;
    if (n_selected < count)
        fm_select_smallest(ctx, residuals, count, n_selected);
    for (size_t i = 0; i < n_selected; i++)
        quantile = FM_MAX(quantile, residuals[i].key);
    for (size_t row = 0; row < fit->sample->n_rows; row++) {
        const double limit = CLIPPING_FACTOR * quantile * get_residual_scale(fit, row);
        fit->clipped[row] =
            FM_MIN(FM_MAX(y[row], fit->fitted[row] - limit), fit->fitted[row] + limit);
    }
}

/*
 * Where factors are confounded, the first one keeps the effect. So a changing mix of categories is
 * not taken for a trend, and a number that varies only with the time does not absorb one.
 */
void fm_backfit_effects(fm_context *ctx, const fm_backfit *fit, const fm_factor *time_factor,
                        double *time_effects)
{
    const fm_trend_sample *sample = fit->sample;
    memcpy(fit->clipped, sample->y, sample->n_rows * sizeof *sample->y);
    for (size_t level = 0; time_effects && level < time_factor->n_levels; level++)
        time_effects[level] = fit->is_multiplicative;
    for (int iteration = 0; iteration < N_ITERATIONS; iteration++) {
        for (size_t i = 0; i < sample->n_categories; i++)
            update_effects(ctx, fit, &sample->covariates[i], NULL);
        update_effects(ctx, fit, time_factor, time_effects);
        for (size_t i = sample->n_categories; i < sample->n_covariates; i++)
            update_effects(ctx, fit, &sample->covariates[i], NULL);
        clip_targets(ctx, fit);
    }
}
