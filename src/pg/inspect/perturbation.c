/* ml_permutation_importance() and ml_partial_dependence(). */
#include "pg/input/source.h"
#include "pg/predict/predictor.h"

#include "core/inspect/perturbation.h"

#define MAX_POINTS 1000
#define MAX_REPEATS 1000

/* The model in argument 0, which must have a target. NULL if the argument is NULL. */
static const fm_model *get_supervised_model_arg(fm_context *ctx, FunctionCallInfo fcinfo)
{
    const fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);

    if (predictor && predictor->model->schema.task == FM_TRANSFORMATION)
        fm_fail(ctx, FM_INVALID_PARAMETER,
                "Use ml_components() to see the loadings of each component.",
                "a %s model has no target to predict", predictor->model->algorithm);
    return predictor ? predictor->model : NULL;
}

/* Reads the arguments `source`, `max_rows` and `seed`, which both functions have. */
static fm_inspection read_inspection(fm_context *ctx, FunctionCallInfo fcinfo,
                                     const fm_model *model, bool with_target)
{
    fm_inspection inspection = {.model = model};

    inspection.max_rows = (size_t)fmpg_require_integer_arg(fcinfo, 4, "max_rows", 1, PG_INT32_MAX);
    inspection.seed =
        (uint64_t)fmpg_require_integer_arg(fcinfo, 5, "seed", PG_INT32_MIN, PG_INT32_MAX);
    fmpg_require_arg(fcinfo, 1, "source");
    inspection.data = fmpg_read_relation_for_model(ctx, PG_GETARG_OID(1), model, with_target);
    return inspection;
}

FMPG_SCOPED_FUNCTION(ml_permutation_importance)
{
    const char *metric = fmpg_get_text_arg(fcinfo, 2);
    int32 n_repeats = fmpg_require_integer_arg(fcinfo, 3, "repeats", 1, MAX_REPEATS);
    const fm_model *model = get_supervised_model_arg(ctx, fcinfo);
    fm_json rows = FM_ARRAY;

    if (model) {
        fm_inspection inspection = read_inspection(ctx, fcinfo, model, true);
        rows = fm_compute_permutation_importance(ctx, &inspection, metric, n_repeats);
    }
    return fmpg_return_rows(fcinfo, &rows);
}

FMPG_SCOPED_FUNCTION(ml_partial_dependence)
{
    const char *name = fmpg_require_text_arg(fcinfo, 2, "feature");
    int32 n_points = fmpg_require_integer_arg(fcinfo, 3, "points", 1, MAX_POINTS);
    const fm_model *model = get_supervised_model_arg(ctx, fcinfo);
    fm_json rows = FM_ARRAY;

    if (model) {
        int32 feature = fm_schema_find_feature(ctx, &model->schema, name, "argument \"feature\"");
        fm_inspection inspection = read_inspection(ctx, fcinfo, model, false);
        rows = fm_compute_partial_dependence(ctx, &inspection, feature, n_points);
    }
    return fmpg_return_rows(fcinfo, &rows);
}
