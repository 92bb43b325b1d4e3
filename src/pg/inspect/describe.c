/*
 * The inspection functions that apply to every model kind, and the lists of learners and options.
 */
#include "pg/predict/predictor.h"

#include "catalog/pg_type.h"

#include "core/model/encodings.h"
#include "core/registry/learners.h"
#include "core/train/learner.h"
#include "pg/common/json_parser.h"

FMPG_SCOPED_FUNCTION(ml_describe)
{
    const fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);
    fm_json metadata = fm_model_describe(ctx, predictor->model, fmpg_parse_json_text);
    return fmpg_make_jsonb(&metadata);
}

FMPG_SCOPED_FUNCTION(ml_summary)
{
    const fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);
    return fmpg_make_text(fm_model_summarize(ctx, predictor->model));
}

FMPG_SCOPED_FUNCTION(ml_classes)
{
    const fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);
    fm_json classes = fm_model_list_classes(ctx, predictor->model);
    return fmpg_convert_result_field(classes.count ? &classes : &FM_NULL, TEXTARRAYOID,
                                     &fcinfo->isnull);
}

FMPG_SCOPED_FUNCTION(ml_importance)
{
    const fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);
    fm_json rows = fm_model_compute_importance(ctx, predictor->model);
    return fmpg_return_rows(fcinfo, &rows);
}

FMPG_SCOPED_FUNCTION(ml_features)
{
    const fm_model *model = fmpg_get_predictor(fcinfo, 0)->model;
    fm_json rows =
        fm_list_encodings(ctx, (fm_stage_list){&model->schema, model->stages, model->n_stages});
    return fmpg_return_rows(fcinfo, &rows);
}

FMPG_SCOPED_FUNCTION(ml_history)
{
    const fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);
    fm_json rows = fm_model_list_history(ctx, predictor->model);
    return fmpg_return_rows(fcinfo, &rows);
}

FMPG_SCOPED_FUNCTION(ml_options)
{
    const char *algorithm = fmpg_get_text_arg(fcinfo, 0);
    fm_json rows = fm_list_learner_options(ctx, algorithm ? fm_find_learner(ctx, algorithm) : NULL);
    return fmpg_return_rows(fcinfo, &rows);
}

FMPG_SCOPED_FUNCTION(fmpg_list_learners)
{
    fm_json rows = fm_list_learners(ctx);
    return fmpg_return_rows(fcinfo, &rows);
}
