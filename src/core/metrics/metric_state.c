/* Adding a model's predictions to a metric state, and removing them from a sliding one. */
#include "core/metrics/metric_state.h"

#include <string.h>

#include "core/model/model.h"

fm_target_kind fm_get_target_kind(fm_context *ctx, const fm_schema *schema)
{
    if (schema->task == FM_TRANSFORMATION)
        fm_fail(ctx, FM_INVALID_PARAMETER, "See explained_variance_ratio in ml_describe().",
                "a model without a target has no metrics");
    if (schema->task == FM_REGRESSION)
        return FM_TARGET_CONTINUOUS;
    return schema->n_classes == 2 ? FM_TARGET_BINARY : FM_TARGET_MULTICLASS;
}

void fm_metric_state_set_target(fm_metric_state *state, fm_target_kind kind,
                                const char *positive_label)
{
    FM_ASSERT(kind != FM_TARGET_UNKNOWN);
    FM_ASSERT((positive_label != NULL) == (kind == FM_TARGET_BINARY));
    if (state->target_kind == FM_TARGET_UNKNOWN) {
        state->target_kind = kind;
        state->positive_label = positive_label ? fm_strdup(state->ctx, positive_label) : NULL;
    } else if (state->target_kind != kind ||
               (positive_label && strcmp(positive_label, state->positive_label) != 0)) {
        fm_fail(state->ctx, FM_DATA_EXCEPTION,
                "Group by the model, or train the models with the same \"classes\" and "
                "\"positive\" options.",
                "the models of one group differ in their task or positive class");
    }
}

void fm_metric_totals_merge(fm_metric_totals *into, const fm_metric_totals *from)
{
    into->n_rows += from->n_rows;
    into->n_unknown_label_rows += from->n_unknown_label_rows;
    fm_partial_sums_merge(&into->loss_sums, &from->loss_sums);
    fm_partial_sums_merge(&into->accuracy_sums, &from->accuracy_sums);
    fm_partial_sums_merge(&into->confusion_sums, &from->confusion_sums);
}

static void add_partial_sums(fm_partial_sums *sums, fm_partial_sums row)
{
    fm_partial_sums_merge(sums, &row);
}

int32_t fm_metric_state_encode_class(fm_metric_state *state, const fm_schema *schema, int32_t index)
{
    FM_ASSERT(index < schema->n_classes);
    const char *label = index < 0 ? "(unseen)" : schema->classes[index];
    return fm_confusion_encode_label(
        state->ctx, &state->confusion, (fm_bytes){label, strlen(label)},
        index < 0 ? FM_MAX_CLASSES : fm_get_displayed_class(schema, index));
}

static double *get_class_cell(fm_metric_state *state, const fm_schema *schema, int32_t actual,
                              int32_t predicted)
{
    int32_t row = fm_metric_state_encode_class(state, schema, actual);
    int32_t column = fm_metric_state_encode_class(state, schema, predicted);
    return fm_confusion_get_cell(&state->confusion, row, column);
}

static void add_classified_row(fm_metric_state *state, const fm_schema *schema, int32_t actual,
                               const double *probabilities, double weight, unsigned update_flags)
{
    FM_ASSERT(actual < schema->n_classes);
    fm_metric_totals *totals = &state->totals;
    int32_t predicted = update_flags & (FM_UPDATE_ACCURACY | FM_UPDATE_CONFUSION)
                            ? fm_find_most_probable_class(schema, probabilities)
                            : 0;
    totals->n_unknown_label_rows += actual < 0;
    if (update_flags & FM_UPDATE_ACCURACY)
        add_partial_sums(&totals->accuracy_sums, fm_make_match_sums(actual == predicted, weight));

    if (state->target_kind == FM_TARGET_BINARY) {
        if (update_flags & FM_UPDATE_LOSSES)
            add_partial_sums(&totals->loss_sums,
                             fm_make_probability_sums(actual == 1, probabilities[1], weight));
        if (update_flags & FM_UPDATE_CONFUSION)
            add_partial_sums(&totals->confusion_sums,
                             fm_make_decision_sums(actual == 1, predicted, weight));
        if (update_flags & FM_UPDATE_RANKING)
            fm_ranking_add(state->ctx, &state->ranking, actual == 1, probabilities[1], weight);
    } else if (update_flags & FM_UPDATE_LOSSES) {
        add_partial_sums(&totals->loss_sums,
                         fm_make_multiclass_sums(actual, probabilities, schema->n_classes, weight));
    }
    if (update_flags &
        (state->target_kind == FM_TARGET_BINARY ? FM_UPDATE_CURVES : FM_UPDATE_CONFUSION))
        *get_class_cell(state, schema, actual, predicted) += weight;
}

void fm_metric_state_enable_sliding(fm_metric_state *state)
{
    FM_ASSERT(!state->sliding_window && state->totals.n_rows == 0);
    state->sliding_window = FM_ZEROS(state->ctx, fm_sliding_totals, 1);
}

static void move_to_queue(fm_context *ctx, fm_sums_queue *queue, fm_partial_sums *row)
{
    fm_sums_queue_push(ctx, queue, row);
    *row = (fm_partial_sums){0};
}

/* Moves the partial sums, which hold exactly one row, to the queues. */
static void enqueue_row(fm_metric_state *state, double weight)
{
    move_to_queue(state->ctx, &state->sliding_window->loss_sums, &state->totals.loss_sums);
    move_to_queue(state->ctx, &state->sliding_window->accuracy_sums, &state->totals.accuracy_sums);
    move_to_queue(state->ctx, &state->sliding_window->confusion_sums,
                  &state->totals.confusion_sums);
    state->sliding_window->has_inexact_weights |= weight != floor(weight) || weight > 0x1p20;
}

void fm_metric_state_add(fm_metric_state *state, const fm_predictions *predictions,
                         unsigned update_flags)
{
    const fm_schema *schema = predictions->schema;
    fm_target_kind kind = fm_get_target_kind(state->ctx, schema);
    fm_metric_state_set_target(state, kind, kind == FM_TARGET_BINARY ? schema->classes[1] : NULL);
    for (size_t i = 0; i < predictions->n_rows; i++) {
        double actual = predictions->y[i], weight = predictions->w ? predictions->w[i] : 1;
        if (i % 1024 == 1023)
            fm_check_interrupts(state->ctx);
        if (weight == 0 || isnan(actual))
            continue;
        state->totals.n_rows++;
        if (kind == FM_TARGET_CONTINUOUS && (update_flags & FM_UPDATE_CURVES))
            fm_residuals_add(state->ctx, &state->residuals, actual, predictions->response[i],
                             weight);
        if (kind == FM_TARGET_CONTINUOUS)
            add_partial_sums(&state->totals.loss_sums,
                             fm_make_regression_sums(actual, predictions->response[i], weight));
        else
            add_classified_row(state, schema, (int32_t)actual,
                               predictions->response + i * (size_t)schema->n_classes, weight,
                               update_flags);
        if (state->sliding_window)
            enqueue_row(state, weight);
    }
}

bool fm_metric_state_remove(fm_metric_state *state, const fm_predictions *oldest)
{
    FM_ASSERT(oldest->n_rows == 1 && oldest->w);
    fm_sliding_totals *sliding_window = state->sliding_window;
    double actual = oldest->y[0], weight = oldest->w[0];
    if (!sliding_window)
        return false;
    if (weight == 0 || isnan(actual))
        return true;
    /* Possible only if the row was skipped on entry, by a model that has since been replaced. */
    if (state->totals.n_rows == 0)
        return false;
    state->totals.n_rows--;
    fm_sums_queue_pop(state->ctx, &sliding_window->loss_sums);
    fm_sums_queue_pop(state->ctx, &sliding_window->accuracy_sums);
    fm_sums_queue_pop(state->ctx, &sliding_window->confusion_sums);
    if (state->target_kind == FM_TARGET_CONTINUOUS)
        return true;

    state->totals.n_unknown_label_rows -= actual < 0;
    if (state->target_kind == FM_TARGET_BINARY)
        return fm_ranking_remove(state->ctx, &state->ranking, actual == 1, oldest->response[1],
                                 weight);
    double *cell = get_class_cell(state, oldest->schema, (int32_t)actual,
                                  fm_find_most_probable_class(oldest->schema, oldest->response));
    *cell -= weight;
    return !sliding_window->has_inexact_weights || *cell >= FM_MIN_REMAINING_FRACTION * weight;
}
