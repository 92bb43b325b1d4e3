/*
 * The core of ml_import(): converts an XGBoost model, a LightGBM model or fitmodel's JSON export
 * into model bytes. The result and all intermediate allocations stay in the caller's context.
 */
#ifndef FM_INTERCHANGE_IMPORT_H
#define FM_INTERCHANGE_IMPORT_H

#include "core/model/model.h"

typedef struct fm_import_result {
    fm_bytes model;     /* has passed fm_model_load() */
    const char *notice; /* a message for the user, or NULL */
} fm_import_result;

/* `format` is xgboost, lightgbm or json. `text` is untrusted UTF-8. `options` may be NULL. */
fm_import_result fm_import(fm_context *ctx, const char *format, const char *text,
                           const fm_json *options, fm_json_parser *parse_json);

#endif
