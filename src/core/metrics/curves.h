/*
 * Curves as result rows, downsampled to a size that can be plotted. An undefined curve has no rows.
 * The rows are allocated on `ctx`.
 */
#ifndef FM_METRICS_CURVES_H
#define FM_METRICS_CURVES_H

#include "core/base/json.h"
#include "core/metrics/ranking.h"

/* Rows (threshold, fpr, tpr, cumulative area), by decreasing threshold from infinity. */
fm_json fm_build_roc_rows(fm_context *ctx, fm_ranking *ranking);
/* Rows (threshold, recall, precision, cumulative area), by decreasing threshold. */
fm_json fm_build_pr_rows(fm_context *ctx, fm_ranking *ranking);
/* Rows (low, high, predicted, observed, count), for each tenth of [0, 1] that has scores. */
fm_json fm_build_calibration_rows(fm_context *ctx, fm_ranking *ranking);
/* Rows (fraction, threshold, gain, lift), for the top 1%, 2%, ... of the total weight. */
fm_json fm_build_lift_rows(fm_context *ctx, fm_ranking *ranking);

/* Parallel arrays with one element per row. Zero-initialized residuals are empty. */
typedef struct fm_residuals {
    fm_key_array actual, predicted, weights;
} fm_residuals;

void fm_residuals_add(fm_context *ctx, fm_residuals *residuals, double actual, double predicted,
                      double weight);
/*
 * Rows (predicted, actual, residual), sorted by residual. A large input is downsampled to evenly
 * spaced weighted quantiles and both extremes.
 */
fm_json fm_build_residual_rows(fm_context *ctx, const fm_residuals *residuals);

#endif
