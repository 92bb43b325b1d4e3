/* ml_tree_nodes() and ml_pruning_path(). */
#include "pg/predict/predictor.h"

#include "core/algorithms/tree/ensemble.h"
#include "core/algorithms/tree/node_table.h"

static const fm_model *require_tree_model(const fmpg_predictor *predictor, const char *function)
{
    return fm_model_require_estimator(predictor->ctx, predictor->model, &fm_ensemble_kind, function,
                                      "It requires a tree, forest or boosting model.");
}

FMPG_SCOPED_FUNCTION(ml_tree_nodes)
{
    fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);
    const fm_model *model = require_tree_model(predictor, "ml_tree_nodes");
    int32 first = PG_NARGS() > 1 ? fm_resolve_tree_index(ctx, model, PG_GETARG_INT32(1)) : 0;
    int32 end = PG_NARGS() > 1 ? first + 1 : fm_ensemble_get_tree_count(model);
    Datum result = fmpg_return_rows(fcinfo, &FM_ARRAY);

    for (int32 index = first; index < end; index++) {
        fm_mark mark = fm_get_mark(ctx);
        fm_json rows = fm_build_tree_node_rows(ctx, model, index);

        result = fmpg_return_rows(fcinfo, &rows);
        fm_release_to_mark(ctx, mark);
    }
    return result;
}

FMPG_SCOPED_FUNCTION(ml_pruning_path)
{
    fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);
    fm_json rows = fm_build_pruning_rows(ctx, require_tree_model(predictor, "ml_pruning_path"));

    return fmpg_return_rows(fcinfo, &rows);
}
