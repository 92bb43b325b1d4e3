/* The table of named metrics, and computing their values from a metric state. */
#include "core/metrics/metrics.h"

#include <string.h>

#include "core/metrics/metric_state.h"

#define ANY_CLASSIFICATION (FM_TARGET_BINARY | FM_TARGET_MULTICLASS)

typedef struct metric_entry {
    fm_metric metric; /* first, so that an fm_metric pointer can be cast to this type */
    unsigned target_kinds;
    unsigned update_flags;
    fm_sums_metric *compute_from_sums;
    double (*compute_from_ranking)(fm_context *ctx, fm_ranking *ranking);
} metric_entry;

/* The first entry that applies to a target kind is its default. */
static const metric_entry metrics[] = {
    {{"auc", true}, FM_TARGET_BINARY, FM_UPDATE_RANKING, NULL, fm_compute_auc},
    {{"pr_auc", true}, FM_TARGET_BINARY, FM_UPDATE_RANKING, NULL, fm_compute_pr_auc},
    {{"accuracy", true}, ANY_CLASSIFICATION, FM_UPDATE_ACCURACY, fm_compute_accuracy, NULL},
    {{"precision", true}, ANY_CLASSIFICATION, FM_UPDATE_CONFUSION, fm_compute_precision, NULL},
    {{"recall", true}, ANY_CLASSIFICATION, FM_UPDATE_CONFUSION, fm_compute_recall, NULL},
    {{"f1", true}, ANY_CLASSIFICATION, FM_UPDATE_CONFUSION, fm_compute_f1, NULL},
    {{"log_loss", false}, ANY_CLASSIFICATION, FM_UPDATE_LOSSES, fm_compute_log_loss, NULL},
    {{"brier", false}, ANY_CLASSIFICATION, FM_UPDATE_LOSSES, fm_compute_brier, NULL},
    {{"r2", true}, FM_TARGET_CONTINUOUS, FM_UPDATE_LOSSES, fm_compute_r2, NULL},
    {{"rmse", false}, FM_TARGET_CONTINUOUS, FM_UPDATE_LOSSES, fm_compute_rmse, NULL},
    {{"mse", false}, FM_TARGET_CONTINUOUS, FM_UPDATE_LOSSES, fm_compute_mse, NULL},
    {{"mae", false}, FM_TARGET_CONTINUOUS, FM_UPDATE_LOSSES, fm_compute_mae, NULL},
    {{"mape", false}, FM_TARGET_CONTINUOUS, FM_UPDATE_LOSSES, fm_compute_mape, NULL},
};

const fm_metric *fm_find_metric(fm_context *ctx, const fm_schema *schema, const char *name)
{
    fm_target_kind kind = fm_get_target_kind(ctx, schema);
    const char *unprefixed_name = name && strncmp(name, "ml_", 3) == 0 ? name + 3 : name;
    const char *applicable_names[FM_LENGTH(metrics)];
    size_t n_applicable = 0;
    bool is_known = false;
    for (size_t i = 0; i < FM_LENGTH(metrics); i++) {
        bool is_match = !unprefixed_name || strcmp(unprefixed_name, metrics[i].metric.name) == 0;
        is_known |= is_match;
        if (!(metrics[i].target_kinds & kind))
            continue;
        if (is_match)
            return &metrics[i].metric;
        applicable_names[n_applicable++] = metrics[i].metric.name;
    }
    const char *hint = fm_format(
        ctx, "%sThe metrics for this target are %s.",
        is_known ? "" : fm_suggest_name(ctx, unprefixed_name, applicable_names, n_applicable),
        fm_join_names(ctx, applicable_names, n_applicable, n_applicable));
    if (!is_known)
        fm_fail(ctx, FM_INVALID_PARAMETER, hint, "unknown metric \"%s\"", name);
    fm_fail(ctx, FM_INVALID_PARAMETER, hint, "metric \"%s\" does not apply to %s", name,
            kind == FM_TARGET_CONTINUOUS ? "a regression"
                                         : fm_format(ctx, "%d classes", schema->n_classes));
}

static double compute_metric_value(const metric_entry *entry, fm_metric_state *state)
{
    FM_ASSERT((entry->update_flags == FM_UPDATE_RANKING) == (entry->compute_from_ranking != NULL));
    if (entry->update_flags == FM_UPDATE_RANKING)
        return entry->compute_from_ranking(state->ctx, &state->ranking);
    if (entry->update_flags == FM_UPDATE_CONFUSION && state->target_kind == FM_TARGET_MULTICLASS)
        return fm_compute_macro_average(&state->confusion, entry->compute_from_sums);

    fm_metric_totals totals = state->totals;
    if (state->sliding_window) {
        totals.loss_sums = fm_sums_queue_get_total(&state->sliding_window->loss_sums);
        totals.accuracy_sums = fm_sums_queue_get_total(&state->sliding_window->accuracy_sums);
        totals.confusion_sums = fm_sums_queue_get_total(&state->sliding_window->confusion_sums);
    }
    return entry->compute_from_sums(entry->update_flags == FM_UPDATE_LOSSES ? &totals.loss_sums
                                    : entry->update_flags == FM_UPDATE_ACCURACY
                                        ? &totals.accuracy_sums
                                        : &totals.confusion_sums);
}

fm_json fm_compute_metrics(fm_context *ctx, fm_metric_state *state)
{
    fm_json result = FM_OBJECT;
    fm_json_set(ctx, &result, "rows", fm_json_make_number((double)state->totals.n_rows));
    if (state->totals.n_unknown_label_rows > 0)
        fm_json_set(ctx, &result, "rows_unseen",
                    fm_json_make_number((double)state->totals.n_unknown_label_rows));
    if (state->positive_label)
        fm_json_set(ctx, &result, "positive",
                    fm_json_make_text(fm_strdup(ctx, state->positive_label)));
    for (size_t i = 0; i < FM_LENGTH(metrics); i++)
        if (metrics[i].target_kinds & state->target_kind)
            fm_json_set(ctx, &result, metrics[i].metric.name,
                        fm_json_make_number(compute_metric_value(&metrics[i], state)));
    return result;
}

double fm_compute_metric(fm_context *ctx, const fm_metric *metric,
                         const fm_predictions *predictions)
{
    const metric_entry *entry = (const metric_entry *)metric;
    fm_mark mark = fm_get_mark(ctx);
    fm_metric_state state = {.ctx = ctx};
    fm_metric_state_add(&state, predictions, entry->update_flags);
    double value = compute_metric_value(entry, &state);
    fm_release_to_mark(ctx, mark);
    return value;
}

fm_json fm_evaluate_predictions(fm_context *ctx, const fm_predictions *predictions)
{
    fm_metric_state state = {.ctx = fm_context_create_child(ctx)};
    fm_metric_state_add(&state, predictions, FM_UPDATE_ALL_METRICS);
    fm_json result = fm_compute_metrics(ctx, &state);
    fm_free(ctx, state.ctx);
    return result;
}
