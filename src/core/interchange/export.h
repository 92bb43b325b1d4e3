/* ml_export(): converts a model to text. The results are allocated on `ctx` or appended to `out`.
 */
#ifndef FM_INTERCHANGE_EXPORT_H
#define FM_INTERCHANGE_EXPORT_H

#include "core/model/model.h"

/* `format` is dot, json or sql. `user_options` may be NULL. */
const char *fm_export_model(fm_context *ctx, const fm_model *model, const char *format,
                            const fm_json *user_options);

/* model_json.c. Converts a model to JSON, and back to the same bytes, which are not yet decoded. */
void fm_model_to_json(const fm_model *model, fm_text *out);
fm_bytes fm_model_from_json(fm_context *ctx, const fm_json *document);

/* export_sql.c. `options` are those of the format sql. */
void fm_model_to_sql(const fm_model *model, const fm_options *options, fm_text *out);

#endif
