/*
 * Weighted quantiles of a value that is computed from each row, in a few scans of the dataset and
 * with bounded memory. No state outlives a call.
 */
#ifndef FM_FEATURES_QUANTILES_H
#define FM_FEATURES_QUANTILES_H

#include "core/data/dataset.h"

typedef struct fm_row_values {
    const fm_dataset *data;
    /* Writes one value for each row; NaN excludes the row. Runs as a task. */
    void (*compute)(fm_context *ctx, const void *arg, const fm_block *rows, double *values);
    const void *arg;
} fm_row_values;

/*
 * Both return NaN if there are no values. With integer weights, they are the quantiles of the
 * repeated rows that R calls type 2 (the usual median) and type 7 (its default).
 */
double fm_compute_quantile(fm_context *ctx, const fm_row_values *values, double probability);
double fm_compute_interpolated_quantile(fm_context *ctx, const fm_row_values *values,
                                        double probability);

#endif
