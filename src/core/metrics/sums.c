/* Partial sums: their construction and merging, the metrics over them, and the sliding queue. */
#include "core/metrics/sums.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Indexes into `total`, for each kind of sums. */
enum {
    ABSOLUTE_ERROR,
    RELATIVE_ERROR
};
enum {
    LOG_LOSS,
    BRIER
};
enum {
    CORRECT,
    ACTUAL_POSITIVE,
    PREDICTED_POSITIVE
};
enum {
    HINGE
};

static fm_scaled_squares make_scaled_square(double magnitude, double weight)
{
    if (magnitude > 0x1p-300 && magnitude < 0x1p300)
        return (fm_scaled_squares){weight * magnitude * magnitude, 1};
    if (magnitude == 0)
        return (fm_scaled_squares){0};
    double scale = magnitude < 1 ? 0x1p-700 : 0x1p700;
    return (fm_scaled_squares){weight * (magnitude / scale) * (magnitude / scale), scale};
}

static double rescale_sum(fm_scaled_squares squares, double scale)
{
    if (squares.scale == scale || squares.sum == 0)
        return squares.sum;
    return squares.sum * (squares.scale / scale) * (squares.scale / scale);
}

static fm_scaled_squares add_squares(fm_scaled_squares a, fm_scaled_squares b)
{
    double scale = FM_MAX(a.scale, b.scale);
    return (fm_scaled_squares){rescale_sum(a, scale) + rescale_sum(b, scale), scale};
}

void fm_partial_sums_merge(fm_partial_sums *into, const fm_partial_sums *from)
{
    if (into->weight == 0) {
        *into = *from;
        return;
    }
    if (from->weight == 0)
        return;
    for (size_t i = 0; i < FM_LENGTH(into->total); i++)
        into->total[i] += from->total[i];

    /* Chan's pairwise update, which is stable when the mean is large. */
    double delta = from->mean - into->mean;
    if (delta != 0) {
        double fraction = from->weight / (into->weight + from->weight);
        into->mean += delta * fraction;
        into->squared_deviations = add_squares(
            into->squared_deviations, make_scaled_square(fabs(delta), fraction * into->weight));
    }
    if (from->squared_deviations.sum != 0)
        into->squared_deviations = add_squares(into->squared_deviations, from->squared_deviations);
    if (from->squared_errors.sum != 0)
        into->squared_errors = add_squares(into->squared_errors, from->squared_errors);
    into->weight += from->weight;
}

/* NaN if `denominator` is 0, and infinite if it has overflowed. */
static double divide_sums(double numerator, double denominator)
{
    return denominator == 0 ? NAN : isfinite(denominator) ? numerator / denominator : INFINITY;
}

fm_partial_sums fm_make_regression_sums(double actual, double predicted, double weight)
{
    double error = fabs(actual - predicted);
    double relative_error = error == 0 ? 0 : divide_sums(error, fabs(actual));
    return (fm_partial_sums){
        .weight = weight,
        .total = {[ABSOLUTE_ERROR] = weight * error, [RELATIVE_ERROR] = weight * relative_error},
        .mean = actual,
        .squared_errors = make_scaled_square(error, weight)};
}

double fm_compute_mse(const fm_partial_sums *sums)
{
    return rescale_sum((fm_scaled_squares){divide_sums(sums->squared_errors.sum, sums->weight),
                                           sums->squared_errors.scale},
                       1);
}

double fm_compute_rmse(const fm_partial_sums *sums)
{
    return sqrt(divide_sums(sums->squared_errors.sum, sums->weight)) * sums->squared_errors.scale;
}

double fm_compute_mae(const fm_partial_sums *sums)
{
    return divide_sums(sums->total[ABSOLUTE_ERROR], sums->weight);
}

double fm_compute_mape(const fm_partial_sums *sums)
{
    return divide_sums(sums->total[RELATIVE_ERROR], sums->weight);
}

double fm_compute_r2(const fm_partial_sums *sums)
{
    if (sums->squared_deviations.sum == 0)
        return NAN;
    return 1 - divide_sums(rescale_sum(sums->squared_errors, sums->squared_deviations.scale),
                           sums->squared_deviations.sum);
}

static fm_partial_sums make_loss_sums(double actual_probability, double squared_error,
                                      double weight)
{
    /* Clipped as in scikit-learn, so that one probability of 0 does not make the mean infinite. */
    double loss = -log(FM_MAX(actual_probability, DBL_EPSILON));
    return (fm_partial_sums){
        .weight = weight,
        .total = {[LOG_LOSS] = weight * loss + 0.0, [BRIER] = weight * squared_error}};
}

fm_partial_sums fm_make_probability_sums(double actual, double predicted, double weight)
{
    double error = actual - predicted;
    return make_loss_sums(actual != 0 ? predicted : 1 - predicted, error * error, weight);
}

fm_partial_sums fm_make_multiclass_sums(int32_t actual, const double *probabilities,
                                        int32_t n_classes, double weight)
{
    FM_ASSERT(actual < n_classes);
    double squared_error = actual < 0;
    for (int32_t k = 0; k < n_classes; k++) {
        double error = (k == actual) - probabilities[k];
        squared_error += error * error;
    }
    return make_loss_sums(actual < 0 ? 0 : probabilities[actual], squared_error, weight);
}

double fm_compute_log_loss(const fm_partial_sums *sums)
{
    return divide_sums(sums->total[LOG_LOSS], sums->weight);
}

double fm_compute_brier(const fm_partial_sums *sums)
{
    return divide_sums(sums->total[BRIER], sums->weight);
}

fm_partial_sums fm_make_margin_sums(double actual, double predicted, double weight)
{
    double margin_violation = 1 - (2 * actual - 1) * predicted;
    return (fm_partial_sums){.weight = weight,
                             .total = {[HINGE] = weight * FM_MAX(margin_violation, 0)}};
}

double fm_compute_hinge_loss(const fm_partial_sums *sums)
{
    return divide_sums(sums->total[HINGE], sums->weight);
}

fm_partial_sums fm_make_match_sums(bool is_correct, double weight)
{
    return (fm_partial_sums){.weight = weight, .total = {[CORRECT] = weight * is_correct}};
}

double fm_compute_accuracy(const fm_partial_sums *sums)
{
    return divide_sums(sums->total[CORRECT], sums->weight);
}

fm_partial_sums fm_make_class_sums(double true_positive, double actual_positive,
                                   double predicted_positive)
{
    return (fm_partial_sums){.weight = actual_positive + predicted_positive,
                             .total = {[CORRECT] = true_positive,
                                       [ACTUAL_POSITIVE] = actual_positive,
                                       [PREDICTED_POSITIVE] = predicted_positive}};
}

fm_partial_sums fm_make_decision_sums(double actual, double predicted, double weight)
{
    return fm_make_class_sums(weight * actual * predicted, weight * actual, weight * predicted);
}

double fm_compute_precision(const fm_partial_sums *sums)
{
    return divide_sums(sums->total[CORRECT], sums->total[PREDICTED_POSITIVE]);
}

double fm_compute_recall(const fm_partial_sums *sums)
{
    return divide_sums(sums->total[CORRECT], sums->total[ACTUAL_POSITIVE]);
}

double fm_compute_f1(const fm_partial_sums *sums)
{
    return divide_sums(2 * sums->total[CORRECT],
                       sums->total[ACTUAL_POSITIVE] + sums->total[PREDICTED_POSITIVE]);
}

void fm_sums_queue_push(fm_context *ctx, fm_sums_queue *queue, const fm_partial_sums *row)
{
    FM_ASSERT(queue->head <= queue->boundary && queue->boundary <= queue->tail);
    if (queue->tail == queue->capacity) {
        size_t capacity = FM_MAX(2 * queue->capacity, 16);
        queue->rows = fm_realloc(ctx, queue->rows, capacity, sizeof *queue->rows);
        queue->capacity = capacity;
    }
    queue->rows[queue->tail++] = *row;
    fm_partial_sums_merge(&queue->tail_total, row);
}

void fm_sums_queue_pop(fm_context *ctx, fm_sums_queue *queue)
{
    FM_ASSERT(queue->head < queue->tail);
    if (queue->head == queue->boundary) {
        size_t n_rows = queue->tail - queue->head;
        memmove(queue->rows, queue->rows + queue->head, n_rows * sizeof *queue->rows);
        for (size_t i = n_rows; i > 1; i--) {
            fm_check_interrupts(ctx);
            fm_partial_sums_merge(&queue->rows[i - 2], &queue->rows[i - 1]);
        }
        queue->head = 0;
        queue->boundary = queue->tail = n_rows;
        queue->tail_total = (fm_partial_sums){0};
    }
    queue->head++;
}

fm_partial_sums fm_sums_queue_get_total(const fm_sums_queue *queue)
{
    fm_partial_sums total = queue->tail_total;
    if (queue->head < queue->boundary)
        fm_partial_sums_merge(&total, &queue->rows[queue->head]);
    return total;
}

void fm_sums_state_enable_sliding(fm_context *ctx, fm_sums_state *state)
{
    FM_ASSERT(!state->sliding && state->sums.weight == 0);
    state->sliding = FM_ZEROS(ctx, struct fm_sliding_sums, 1);
    state->sliding->ctx = ctx;
}

bool fm_sums_state_remove_oldest(fm_sums_state *state)
{
    if (!state->sliding)
        return false;
    fm_sums_queue_pop(state->sliding->ctx, &state->sliding->queue);
    return true;
}

fm_partial_sums fm_sums_state_get_total(const fm_sums_state *state)
{
    return state->sliding ? fm_sums_queue_get_total(&state->sliding->queue) : state->sums;
}
