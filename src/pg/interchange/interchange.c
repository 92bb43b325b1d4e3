/* ml_export() and ml_import(). */
#include "pg/common/json_parser.h"
#include "pg/predict/predictor.h"

#include "core/interchange/export.h"
#include "core/interchange/import.h"

FMPG_SCOPED_FUNCTION(ml_export)
{
    fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);

    if (!predictor)
        PG_RETURN_NULL();
    const char *format = fmpg_require_text_arg(fcinfo, 1, "format");
    return fmpg_make_text(
        fm_export_model(ctx, predictor->model, format, fmpg_get_options_arg(ctx, fcinfo, 2)));
}

FMPG_SCOPED_FUNCTION(ml_import)
{
    if (PG_ARGISNULL(1))
        PG_RETURN_NULL();
    const char *format = fmpg_require_text_arg(fcinfo, 0, "format");

    fm_import_result imported =
        fm_import(ctx, format, fmpg_get_text_arg(fcinfo, 1), fmpg_get_options_arg(ctx, fcinfo, 2),
                  fmpg_parse_json_text);
    Datum model = fmpg_make_bytea(imported.model);

    if (imported.notice)
        fmpg_report_once(NOTICE, imported.notice, NULL);
    return model;
}
