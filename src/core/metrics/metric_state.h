/*
 * The accumulated rows of one group or window frame, from which metrics and curves are computed.
 * All of a state's memory is on state->ctx, and lives as long as that context.
 */
#ifndef FM_METRICS_METRIC_STATE_H
#define FM_METRICS_METRIC_STATE_H

#include "core/metrics/confusion.h"
#include "core/metrics/curves.h"
#include "core/metrics/metrics.h"
#include "core/metrics/sums.h"

typedef enum fm_target_kind {
    FM_TARGET_UNKNOWN = 0,
    FM_TARGET_CONTINUOUS = 1,
    FM_TARGET_BINARY = 2,
    FM_TARGET_MULTICLASS = 4
} fm_target_kind;

/* Fails for a model without a target. */
fm_target_kind fm_get_target_kind(fm_context *ctx, const fm_schema *schema);

/* The fixed-size part of a state. */
typedef struct fm_metric_totals {
    int64_t n_rows;
    int64_t n_unknown_label_rows; /* whose actual label is not a class of the model */
    fm_partial_sums loss_sums;    /* regression errors, or log loss and Brier score */
    fm_partial_sums accuracy_sums;
    fm_partial_sums confusion_sums;
} fm_metric_totals;

void fm_metric_totals_merge(fm_metric_totals *into, const fm_metric_totals *from);

/* The per-row sums of a sliding window frame. */
typedef struct fm_sliding_totals {
    fm_sums_queue loss_sums, accuracy_sums, confusion_sums;
    bool has_inexact_weights; /* some weight may not subtract exactly */
} fm_sliding_totals;

/* Empty if all fields but `ctx` are zero. A single metric fills only the part that it needs. */
typedef struct fm_metric_state {
    fm_context *ctx;
    fm_target_kind target_kind;
    const char *positive_label; /* NULL unless the target is binary */
    fm_metric_totals totals;
    fm_sliding_totals *sliding_window; /* if not NULL, it replaces the partial sums of `totals` */
    fm_ranking ranking;
    fm_confusion confusion;
    fm_residuals residuals;
} fm_metric_state;

/* Flags for the parts to update, so that a search computes only what its metric needs. */
enum {
    FM_UPDATE_LOSSES = 1,
    FM_UPDATE_ACCURACY = 2,
    FM_UPDATE_CONFUSION = 4,
    FM_UPDATE_RANKING = 8,
    FM_UPDATE_ALL_METRICS = 15,
    FM_UPDATE_CURVES = 16 /* the additional data for curves */
};

/* Allows an empty state to remove rows with fm_metric_state_remove(). */
void fm_metric_state_enable_sliding(fm_metric_state *state);
/* `parts` is a mask of the flags above. Calls may use different models of one target kind. */
void fm_metric_state_add(fm_metric_state *state, const fm_predictions *predictions,
                         unsigned update_flags);
/* Removes the oldest row, which is passed again. Returns false if the state must be rebuilt. */
bool fm_metric_state_remove(fm_metric_state *state, const fm_predictions *oldest);
/* The code in state->confusion of the class `index`, which may be FM_UNSEEN. */
int32_t fm_metric_state_encode_class(fm_metric_state *state, const fm_schema *schema,
                                     int32_t index);
/* Returns the same object as fm_evaluate_predictions(), allocated on `ctx`. */
fm_json fm_compute_metrics(fm_context *ctx, fm_metric_state *state);

/* Sets a new state's target, or fails if it differs. `positive_label` is NULL unless binary. */
void fm_metric_state_set_target(fm_metric_state *state, fm_target_kind kind,
                                const char *positive_label);

#endif
