/* Dispatches ml_export() on the format, and assembles the SQL expression of a model. */
#include "core/interchange/export.h"

#include <strings.h>

#include "core/algorithms/tree/dot_export.h"
#include "core/algorithms/tree/ensemble.h"
#include "core/algorithms/tree/node_table.h"
#include "core/base/options.h"

static const fm_option dot_options[] = {
    {"tree", FM_OPTION_INTEGER, FM_DEFAULT_NUMBER(1), .min = 1, .max = INT32_MAX,
     .help = "Which tree to draw, from 1."},
    {0},
};

static const fm_option sql_options[] = {
    {"class", FM_OPTION_LABEL, .help = "The label whose probability to compute."},
    {0},
};

static const fm_option no_options[] = {{0}};

static void export_dot(const fm_model *model, const fm_options *options, fm_text *out)
{
    const fm_model *trees =
        fm_model_require_estimator(out->ctx, model, &fm_ensemble_kind, "the format dot",
                                   "It draws a tree of a tree, forest or boosting model.");

    fm_write_tree_dot(
        trees,
        fm_resolve_tree_index(out->ctx, trees, (int32_t)fm_option_get_number(options, "tree", 1)),
        out);
}

static void export_json(const fm_model *model, const fm_options *options, fm_text *out)
{
    (void)options;
    fm_model_to_json(model, out);
}

const char *fm_export_model(fm_context *ctx, const fm_model *model, const char *format,
                            const fm_json *user_options)
{
    static const char *const names[] = {"dot", "json", "sql"};
    static const struct {
        const fm_option *options;
        void (*write)(const fm_model *model, const fm_options *options, fm_text *out);
    } formats[] = {
        {dot_options, export_dot}, {no_options, export_json}, {sql_options, fm_model_to_sql}};

    for (size_t i = 0; i < FM_LENGTH(formats); i++) {
        if (strcasecmp(format, names[i]) == 0) {
            fm_options options = fm_options_parse(
                ctx, fm_format(ctx, "the format %s", names[i]),
                (const fm_option *const[]){formats[i].options, NULL}, user_options);
            fm_text out = fm_text_new(ctx);

            formats[i].write(model, &options, &out);
            return out.chars;
        }
    }
    fm_fail(ctx, FM_INVALID_PARAMETER,
            fm_format(ctx, "%sThe formats are dot, json and sql.",
                      fm_suggest_name(ctx, format, names, FM_LENGTH(names))),
            "ml_export has no format \"%s\"", format);
}
