/* ml_coefficients() and ml_interval(). */
#include "pg/predict/predictor.h"

#include "core/algorithms/linear/model.h"

static void append_result_rows(void *fcinfo, const fm_json *rows)
{
    fmpg_return_rows(fcinfo, rows);
}

FMPG_SCOPED_FUNCTION(ml_coefficients)
{
    fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);
    if (predictor)
        fm_linear_stream_coefficients(
            ctx,
            fm_model_require_estimator(ctx, predictor->model, &fm_linear_kind, "ml_coefficients",
                                       "It describes linear, logistic and linear SVM models. "
                                       "For others, see ml_importance()."),
            append_result_rows, fcinfo);
    return fmpg_return_rows(fcinfo, &FM_ARRAY);
}

FMPG_SCOPED_FUNCTION(ml_interval)
{
    fmpg_predictor *predictor = fmpg_get_predictor_with_row(fcinfo);
    if (!predictor)
        PG_RETURN_NULL();
    double level = PG_NARGS() > 2 ? PG_GETARG_FLOAT8(2) : 0.95;
    static fm_critical_value_cache cache; /* lives as long as the backend */
    const fm_interval interval =
        fm_compute_prediction_interval(ctx, predictor->model, predictor->x, level, &cache);
    fm_json cells[] = {fm_json_make_number(interval.low), fm_json_make_number(interval.high)};
    return fmpg_return_row(fcinfo, &(fm_json){.type = FM_JSON_ARRAY, .count = 2, .items = cells});
}
