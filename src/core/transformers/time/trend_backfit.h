/* Fits the main effects of a trend sample's factors, robustly, by backfitting. */
#ifndef FM_TRANSFORMERS_TREND_BACKFIT_H
#define FM_TRANSFORMERS_TREND_BACKFIT_H

#include "core/transformers/time/trend_sample.h"

/* The arrays have an element per sampled row, and belong to the caller. */
typedef struct fm_backfit {
    const fm_trend_sample *sample;
    bool
        is_multiplicative; /* then the target is not negative, and the fitted values are positive */
    double *fitted;
    double *clipped; /* the target, with outliers moved towards the fitted values */
} fm_backfit;

/*
 * Adds the effects of the covariates and of `time_factor` to fit->fitted, or multiplies it by them,
 * and sets fit->clipped. If not NULL, `time_effects` receives the effects of `time_factor`.
 */
void fm_backfit_effects(fm_context *ctx, const fm_backfit *fit, const fm_factor *time_factor,
                        double *time_effects);

#endif
