/* ml_evaluate(model, row [, weight]): scores each row and compares the result with its target. */
#include "pg/common/wrapped_call.h"
#include "pg/metrics/metric_state.h"
#include "pg/predict/predictor.h"

#define MODEL_ARGUMENT 1
#define ROW_ARGUMENT 2

typedef struct scored_row {
    fm_predictions predictions; /* points to the fields below */
    double target, weight, response[FM_MAX_CLASSES];
} scored_row;

/* False if the model, the row or its target is NULL. */
static bool score_row(FunctionCallInfo fcinfo, scored_row *out)
{
    fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, MODEL_ARGUMENT);
    if (!predictor || PG_ARGISNULL(ROW_ARGUMENT))
        return false;
    const fm_model *model = predictor->model;
    fm_get_target_kind(predictor->ctx, &model->schema); /* fails if the model has no target */

    Datum row = PG_GETARG_DATUM(ROW_ARGUMENT);
    if (!fmpg_encode_argument_with_target(predictor, ROW_ARGUMENT, row, &out->target) ||
        isnan(out->target))
        return false;
    out->weight = fmpg_read_weight(predictor->ctx, fcinfo);
    fm_model_score(predictor->ctx, model, predictor->x, (size_t)model->schema.n_features, 1,
                   FM_RESPONSE, out->response);
    out->predictions =
        (fm_predictions){&model->schema, 1, &out->target, &out->weight, out->response};
    return true;
}

PG_FUNCTION_INFO_V1(fmpg_metric_add_row);
Datum fmpg_metric_add_row(PG_FUNCTION_ARGS)
{
    fm_metric_state *state = fmpg_get_metric_state(fcinfo);
    if (PG_ARGISNULL(0)) {
        fmpg_reject_wrapped_call(fcinfo);
        if (fmpg_has_sliding_frame(fcinfo))
            fm_metric_state_enable_sliding(state);
    }
    scored_row row;
    if (score_row(fcinfo, &row))
        fm_metric_state_add(state, &row.predictions, FM_UPDATE_ALL_METRICS);
    PG_RETURN_POINTER(state);
}

PG_FUNCTION_INFO_V1(fmpg_metric_remove_row);
Datum fmpg_metric_remove_row(PG_FUNCTION_ARGS)
{
    fm_metric_state *state = fmpg_get_metric_state(fcinfo);
    scored_row row;
    if (score_row(fcinfo, &row) && !fm_metric_state_remove(state, &row.predictions))
        PG_RETURN_NULL();
    PG_RETURN_POINTER(state);
}

PG_FUNCTION_INFO_V1(fmpg_metric_evaluate);
Datum fmpg_metric_evaluate(PG_FUNCTION_ARGS)
{
    fm_metric_state *state = fmpg_get_state_for_ranking(fcinfo);
    if (state->totals.n_rows == 0)
        PG_RETURN_NULL();
    fm_json metrics = fm_compute_metrics(fmpg_create_context(CurrentMemoryContext), state);
    fmpg_join_threads();
    return fmpg_make_jsonb(&metrics);
}
