/* Selects the reader for an import format, and validates the resulting model. */
#include "core/interchange/import.h"

#include <string.h>
#include <strings.h>

#include "core/interchange/export.h"
#include "core/interchange/import_common.h"
#include "core/registry/models.h"

#define UTF8_BOM "\xEF\xBB\xBF"

static const struct {
    const char *format;
    const char *library;
    const char *format_hint;
    void (*read)(fm_importer *importer, const char *text);
} readers[] = {
    {"xgboost", "XGBoost", "Pass the whole file that save_model(\"model.json\") writes.",
     fm_read_xgboost},
    {"lightgbm", "LightGBM", "Pass the whole text that save_model() or model_to_string() writes.",
     fm_read_lightgbm},
};

static fm_import_result read_model(fm_context *ctx, const char *format, const char *text,
                                   const fm_json *user_options, fm_json_parser *parse_json)
{
    static const char *const formats[] = {"xgboost", "lightgbm", "json"};

    for (size_t i = 0; i < FM_LENGTH(readers); i++) {
        if (strcasecmp(format, readers[i].format) != 0)
            continue;

        fm_options options = fm_options_parse(
            ctx, "ml_import", (const fm_option *const[]){fm_import_options, NULL}, user_options);
        fm_importer importer = {.ctx = ctx,
                                .library = readers[i].library,
                                .format_hint = readers[i].format_hint,
                                .parse_json = parse_json,
                                .options = &options};
        readers[i].read(&importer, text);
        return fm_importer_build_model(&importer);
    }
    if (strcasecmp(format, "json") != 0)
        fm_fail(ctx, FM_INVALID_PARAMETER,
                fm_format(ctx, "%sThe formats are xgboost, lightgbm and json.",
                          fm_suggest_name(ctx, format, formats, FM_LENGTH(formats))),
                "ml_import has no format \"%s\"", format);
    if (user_options && (user_options->type != FM_JSON_OBJECT || user_options->count > 0))
        fm_fail(ctx, FM_INVALID_PARAMETER, "The JSON document contains the complete model.",
                "ml_import takes no options for the format json");

    fm_json document = parse_json(ctx, text);
    return (fm_import_result){fm_model_from_json(ctx, &document), NULL};
}

fm_import_result fm_import(fm_context *ctx, const char *format, const char *text,
                           const fm_json *options, fm_json_parser *parse_json)
{
    if (strncmp(text, UTF8_BOM, strlen(UTF8_BOM)) == 0)
        text += strlen(UTF8_BOM);

    fm_import_result imported = read_model(ctx, format, text, options, parse_json);
    fm_mark mark = fm_get_mark(ctx);

    fm_model_load(ctx, imported.model);
    fm_release_to_mark(ctx, mark);
    return imported;
}
