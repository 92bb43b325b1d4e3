/* ml_transform(), ml_inverse_transform() and ml_components(). */
#include "pg/predict/predictor.h"

#include <math.h>

#include "catalog/pg_type.h"

#include "core/algorithms/pca/model.h"
#include "pg/input/column_binding.h"

FMPG_SCOPED_FUNCTION(fmpg_transform)
{
    fmpg_predictor *predictor = fmpg_get_predictor_with_row(fcinfo);
    if (!predictor)
        PG_RETURN_NULL();
    const fm_stage *stage = fm_get_pca_stage(ctx, predictor->model, "ml_transform()");
    const int n_components = stage->output.schema.n_features;
    double *components = palloc(n_components * sizeof(double));
    fm_compute_components(ctx, predictor->model, stage, predictor->x, components);
    return fmpg_make_float8_array(components, n_components);
}

FMPG_SCOPED_FUNCTION(fmpg_inverse_transform)
{
    fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);
    const fm_pca *pca = fm_get_pca_stage(ctx, predictor->model, "ml_inverse_transform()")->body;
    const int n_components = (int)pca->n_components;
    const fmpg_column_binding binding = fmpg_bind_column(FLOAT8ARRAYOID);
    double *components = palloc(n_components * sizeof(double));
    const int count = fmpg_convert_array(&binding, PG_GETARG_DATUM(1), components, n_components);
    if (count != n_components)
        fm_fail(ctx, FM_INVALID_PARAMETER, "Pass an array as ml_transform() returns it.",
                "the array has %d elements, but the model has %d components", count, n_components);
    for (int c = 0; c < count; c++) {
        if (isinf(components[c]))
            fm_fail(ctx, FM_DATA_EXCEPTION, "Pass a finite number, or NULL for the average.",
                    "component %d is infinite", c + 1);
        if (isnan(components[c]))
            components[c] = 0;
    }
    return fmpg_make_float8_array(fm_pca_inverse_transform(ctx, pca, components),
                                  (int)pca->n_terms);
}

FMPG_SCOPED_FUNCTION(fmpg_components)
{
    fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);
    const fm_pca *pca = fm_get_pca_stage(ctx, predictor->model, "ml_components()")->body;
    const fm_json rows = fm_pca_list_loadings(ctx, pca);
    return fmpg_return_rows(fcinfo, &rows);
}
