/* Evaluating a model's predictions against the targets, by one metric or all that apply. */
#ifndef FM_METRICS_METRICS_H
#define FM_METRICS_METRICS_H

#include "core/data/schema.h"

typedef struct fm_predictions {
    const fm_schema *schema; /* the model's, of a regression or a classification */
    size_t n_rows;
    /* Values or class indexes. FM_UNSEEN, a class unknown to the model, counts as misclassified. */
    const double *y;
    const double *w;        /* NULL if all are 1 */
    const double *response; /* FM_RESPONSE: for each row, a value or each class's probability */
} fm_predictions;

typedef struct fm_metric {
    const char *name; /* without `ml_` */
    bool higher_is_better;
} fm_metric;

/*
 * Looks up `name`, with or without the prefix `ml_`, and fails unless it applies to the schema's
 * task. NULL selects the default: auc for binary, accuracy for multiclass, and r2 for regression.
 */
const fm_metric *fm_find_metric(fm_context *ctx, const fm_schema *schema, const char *name);

/* NaN if the metric is undefined. It frees what it allocates, and may run in a task. */
double fm_compute_metric(fm_context *ctx, const fm_metric *metric,
                         const fm_predictions *predictions);

/*
 * The result of ml_evaluate(): an object with "rows", each metric that applies to the task (null if
 * undefined) and, for a binary target, "positive".
 */
fm_json fm_evaluate_predictions(fm_context *ctx, const fm_predictions *predictions);

#endif
