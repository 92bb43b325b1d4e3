/* The aggregates that store rows or labels: AUC, average precision, the curves and the reports. */
#include "pg/metrics/metric_state.h"

fm_metric_state *fmpg_create_metric_state(FunctionCallInfo fcinfo)
{
    fm_context *ctx = fmpg_create_context(fmpg_require_aggregate_context(fcinfo));
    fm_metric_state *state = FM_ZEROS(ctx, fm_metric_state, 1);
    state->ctx = ctx;
    return state;
}

fm_metric_state *fmpg_get_state_for_ranking(FunctionCallInfo fcinfo)
{
    fm_metric_state *state = fmpg_get_metric_state(fcinfo);
    if (AggCheckCallContext(fcinfo, NULL) == AGG_CONTEXT_WINDOW)
        fm_ranking_prepare_window(state->ctx, &state->ranking);
    return state;
}

static inline Datum add_ranked_row(FunctionCallInfo fcinfo, fm_metric_input input)
{
    fm_metric_state *state = fmpg_get_metric_state(fcinfo);
    fm_observation row;
    if (fmpg_read_observation(fcinfo, input, &row))
        fm_ranking_add(state->ctx, &state->ranking, row.actual != 0, row.predicted, row.weight);
    PG_RETURN_POINTER(state);
}

PG_FUNCTION_INFO_V1(fmpg_metric_add_score);
Datum fmpg_metric_add_score(PG_FUNCTION_ARGS)
{
    return add_ranked_row(fcinfo, FM_INPUT_SCORES);
}

PG_FUNCTION_INFO_V1(fmpg_metric_add_forecast);
Datum fmpg_metric_add_forecast(PG_FUNCTION_ARGS)
{
    return add_ranked_row(fcinfo, FM_INPUT_PROBABILITIES);
}

/* Returning NULL makes PostgreSQL restart the aggregation for the current frame. */
PG_FUNCTION_INFO_V1(fmpg_metric_remove_score);
Datum fmpg_metric_remove_score(PG_FUNCTION_ARGS)
{
    fm_metric_state *state = fmpg_get_metric_state(fcinfo);
    fm_observation row;
    if (fmpg_read_observation(fcinfo, FM_INPUT_SCORES, &row) &&
        !fm_ranking_remove(state->ctx, &state->ranking, row.actual != 0, row.predicted, row.weight))
        PG_RETURN_NULL();
    PG_RETURN_POINTER(state);
}

PG_FUNCTION_INFO_V1(fmpg_metric_add_residual);
Datum fmpg_metric_add_residual(PG_FUNCTION_ARGS)
{
    fm_metric_state *state = fmpg_get_metric_state(fcinfo);
    fm_observation row;
    if (fmpg_read_observation(fcinfo, FM_INPUT_VALUES, &row))
        fm_residuals_add(state->ctx, &state->residuals, row.actual, row.predicted, row.weight);
    PG_RETURN_POINTER(state);
}

PG_FUNCTION_INFO_V1(fmpg_metric_add_labels);
Datum fmpg_metric_add_labels(PG_FUNCTION_ARGS)
{
    fm_metric_state *state = fmpg_get_metric_state(fcinfo);
    fm_label_pair label_pair;
    if (fmpg_read_label_pair(fcinfo, &label_pair))
        fm_confusion_add_pair(state->ctx, &state->confusion, &label_pair, fmpg_rank_text_label,
                              fcinfo);
    PG_RETURN_POINTER(state);
}

static Datum finalize_ranking(FunctionCallInfo fcinfo, double (*metric)(fm_context *, fm_ranking *))
{
    fm_metric_state *state = fmpg_get_state_for_ranking(fcinfo);
    double value = metric(state->ctx, &state->ranking);
    fmpg_join_threads();
    if (isnan(value))
        PG_RETURN_NULL();
    PG_RETURN_FLOAT8(value);
}

PG_FUNCTION_INFO_V1(fmpg_metric_auc);
Datum fmpg_metric_auc(PG_FUNCTION_ARGS)
{
    return finalize_ranking(fcinfo, fm_compute_auc);
}

PG_FUNCTION_INFO_V1(fmpg_metric_pr_auc);
Datum fmpg_metric_pr_auc(PG_FUNCTION_ARGS)
{
    return finalize_ranking(fcinfo, fm_compute_pr_auc);
}

static Datum finalize_curve(FunctionCallInfo fcinfo, fm_metric_state *state, fm_mark mark,
                            fm_json rows)
{
    fmpg_join_threads();
    fcinfo->isnull = rows.count == 0;
    Datum array = rows.count > 0 ? fmpg_return_row_array(fcinfo, &rows) : (Datum)0;
    fm_release_to_mark(state->ctx, mark);
    return array;
}

#define DEFINE_CURVE_FINAL(name, build_rows, part)                                                 \
    PG_FUNCTION_INFO_V1(name);                                                                     \
    Datum name(PG_FUNCTION_ARGS)                                                                   \
    {                                                                                              \
        fm_metric_state *state = fmpg_get_metric_state(fcinfo);                                    \
        fm_mark mark = fm_get_mark(state->ctx);                                                    \
        return finalize_curve(fcinfo, state, mark, build_rows(state->ctx, &state->part));          \
    }

DEFINE_CURVE_FINAL(fmpg_metric_roc_curve, fm_build_roc_rows, ranking)
DEFINE_CURVE_FINAL(fmpg_metric_pr_curve, fm_build_pr_rows, ranking)
DEFINE_CURVE_FINAL(fmpg_metric_calibration, fm_build_calibration_rows, ranking)
DEFINE_CURVE_FINAL(fmpg_metric_lift, fm_build_lift_rows, ranking)
DEFINE_CURVE_FINAL(fmpg_metric_residuals, fm_build_residual_rows, residuals)
DEFINE_CURVE_FINAL(fmpg_metric_confusion, fm_build_confusion_rows, confusion)
DEFINE_CURVE_FINAL(fmpg_metric_class_report, fm_build_class_report_rows, confusion)
