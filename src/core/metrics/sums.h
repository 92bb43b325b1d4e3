/*
 * The metrics that need only a few sums. An fm_make_* function converts one row to partial sums,
 * which merge. The fm_compute_* functions declared after it read their metric from those sums: NaN
 * if it is undefined, and infinite if it overflows.
 */
#ifndef FM_METRICS_SUMS_H
#define FM_METRICS_SUMS_H

#include "core/base/context.h"

/* Represents sum * scale^2, which stays in range where the square of a double would not. */
typedef struct fm_scaled_squares {
    double sum;
    double scale; /* a power of two, or 0 with a sum of 0 */
} fm_scaled_squares;

/* Zero-initialized sums represent no rows. */
typedef struct fm_partial_sums {
    double weight;
    double total[3]; /* weighted sums, whose meaning depends on the fm_make_* function */
    double mean;     /* of the actual values */
    fm_scaled_squares squared_deviations; /* weighted, of the actual values from `mean` */
    fm_scaled_squares squared_errors;     /* weighted, of the actual from the predicted values */
} fm_partial_sums;

void fm_partial_sums_merge(fm_partial_sums *into, const fm_partial_sums *from);

/* One row's sums. A binary label is 0 or 1, and `weight` is positive. */
typedef fm_partial_sums fm_row_sums_function(double actual, double predicted, double weight);
typedef double fm_sums_metric(const fm_partial_sums *sums);

fm_row_sums_function fm_make_regression_sums;
double fm_compute_mse(const fm_partial_sums *sums);
double fm_compute_rmse(const fm_partial_sums *sums);
double fm_compute_mae(const fm_partial_sums *sums);
double fm_compute_mape(const fm_partial_sums *sums);
double fm_compute_r2(const fm_partial_sums *sums);

fm_row_sums_function fm_make_probability_sums;
/* `actual` is an index into `probabilities`, or negative for a class that is not among them. */
fm_partial_sums fm_make_multiclass_sums(int32_t actual, const double *probabilities,
                                        int32_t n_classes, double weight);
double fm_compute_log_loss(const fm_partial_sums *sums);
double fm_compute_brier(const fm_partial_sums *sums);

fm_row_sums_function fm_make_margin_sums;
double fm_compute_hinge_loss(const fm_partial_sums *sums);

fm_partial_sums fm_make_match_sums(bool is_correct, double weight);
double fm_compute_accuracy(const fm_partial_sums *sums);

fm_row_sums_function fm_make_decision_sums;
/* The same sums for one class against the rest, from three total weights. */
fm_partial_sums fm_make_class_sums(double true_positive, double actual_positive,
                                   double predicted_positive);
double fm_compute_precision(const fm_partial_sums *sums);
double fm_compute_recall(const fm_partial_sums *sums);
double fm_compute_f1(const fm_partial_sums *sums);

/*
 * The sums of a sliding frame. Subtracting a row would leave its rounding error behind, so this is
 * a two-stack queue, which only adds. A zero-initialized queue is empty.
 */
typedef struct fm_sums_queue {
    fm_partial_sums *rows; /* rows[i] for i < boundary is the sum of rows i to boundary - 1 */
    size_t head, boundary, tail, capacity;
    fm_partial_sums tail_total; /* the sum of rows boundary to tail - 1 */
} fm_sums_queue;

void fm_sums_queue_push(fm_context *ctx, fm_sums_queue *queue, const fm_partial_sums *row);
void fm_sums_queue_pop(fm_context *ctx, fm_sums_queue *queue);
fm_partial_sums fm_sums_queue_get_total(const fm_sums_queue *queue);

/* The state of a metric that needs only sums. A zero-initialized state is empty. */
typedef struct fm_sums_state {
    fm_partial_sums sums;
    struct fm_sliding_sums {
        fm_context *ctx;
        fm_sums_queue queue;
    } * sliding; /* if not NULL, it replaces `sums` */
} fm_sums_state;

/* Allows an empty state to remove rows. The queue of rows is allocated on `ctx`. */
void fm_sums_state_enable_sliding(fm_context *ctx, fm_sums_state *state);

/* A skipped row must be added too, as zeros, so that removals stay aligned with the frame. */
static inline void fm_sums_state_add(fm_sums_state *state, const fm_partial_sums *row)
{
    if (state->sliding)
        fm_sums_queue_push(state->sliding->ctx, &state->sliding->queue, row);
    else
        fm_partial_sums_merge(&state->sums, row);
}

/* Returns false, and removes nothing, unless the state is sliding. */
bool fm_sums_state_remove_oldest(fm_sums_state *state);
fm_partial_sums fm_sums_state_get_total(const fm_sums_state *state);

#endif
