/* ml_plot, ml_plot_boundary and ml_report. */
#include "pg/input/row_array.h"
#include "pg/input/source.h"
#include "pg/predict/predictor.h"

#include "catalog/pg_type.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "core/plot/plots.h"

/* The non-ASCII characters that the plot code emits, which a client encoding may lack. */
static bool is_plot_symbol(pg_wchar code)
{
    return code == 0xb2 || code == 0x2013 || code == 0x2026 || code == 0x2212;
}

/*
 * Converts SVG or HTML to a text Datum. Unless the database encoding is UTF-8, all non-ASCII
 * characters become character references, so that the saved file is valid UTF-8 in any encoding.
 */
static Datum make_markup_text(const char *utf8)
{
    bool is_utf8_database = GetDatabaseEncoding() == PG_UTF8;
    StringInfoData out;
    initStringInfo(&out);
    for (const unsigned char *position = (const unsigned char *)utf8; *position;) {
        int size = pg_utf_mblen(position);
        if (size == 1 || (is_utf8_database && !is_plot_symbol(utf8_to_unicode(position))))
            appendBinaryStringInfo(&out, (const char *)position, size);
        else
            appendStringInfo(&out, "&#%u;", utf8_to_unicode(position));
        position += size;
    }
    return PointerGetDatum(cstring_to_text_with_len(out.data, out.len));
}

static Datum plot_curve(fm_context *ctx, FunctionCallInfo fcinfo, fm_curve_plot *plot)
{
    fm_json rows = fmpg_get_row_array_arg(ctx, fcinfo, 0);
    if (rows.count == 0)
        PG_RETURN_NULL();
    return make_markup_text(plot(ctx, &rows));
}

#define CURVE_PLOT(name, plot)                                                                     \
    FMPG_SCOPED_FUNCTION(name)                                                                     \
    {                                                                                              \
        return plot_curve(ctx, fcinfo, plot);                                                      \
    }

CURVE_PLOT(fmpg_plot_roc, fm_plot_roc)
CURVE_PLOT(fmpg_plot_pr, fm_plot_pr)
CURVE_PLOT(fmpg_plot_calibration, fm_plot_calibration)
CURVE_PLOT(fmpg_plot_lift, fm_plot_lift)
CURVE_PLOT(fmpg_plot_residuals, fm_plot_residuals)
CURVE_PLOT(fmpg_plot_confusion, fm_plot_confusion)
CURVE_PLOT(fmpg_plot_class_report, fm_plot_class_report)

FMPG_SCOPED_FUNCTION(fmpg_plot_model)
{
    const fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);
    const fm_model_plot *plot =
        fm_find_model_plot(ctx, predictor->model, fmpg_get_text_arg(fcinfo, 1));
    int32 tree = PG_GETARG_INT32(2);
    if (strcmp(plot->name, "tree") == 0)
        return make_markup_text(fm_plot_tree(ctx, predictor->model, tree));
    if (tree != 1)
        fm_fail(ctx, FM_INVALID_PARAMETER, "Omit the argument.",
                "argument \"tree\" does not apply to the \"%s\" plot", plot->name);
    return make_markup_text(plot->draw(ctx, predictor->model));
}

static const char *get_source_name(FunctionCallInfo fcinfo)
{
    return fmpg_convert_to_utf8(get_rel_name(PG_GETARG_OID(1)));
}

/* Reads the relation in argument 1, encoded for the model. Fails if it has no usable rows. */
static const fm_dataset *read_source(fm_context *ctx, FunctionCallInfo fcinfo,
                                     const fmpg_predictor *predictor)
{
    const fm_dataset *data =
        fmpg_read_relation_for_model(ctx, PG_GETARG_OID(1), predictor->model,
                                     predictor->model->schema.task != FM_TRANSFORMATION);
    if (data->n_rows == 0)
        fm_fail(ctx, FM_DATA_EXCEPTION, "Pass a table or view of rows with a non-NULL target.",
                "\"%s\" has no usable rows", get_source_name(fcinfo));
    return data;
}

FMPG_SCOPED_FUNCTION(fmpg_plot_boundary)
{
    const fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);
    const fm_schema *schema = &predictor->model->schema;
    if (schema->task == FM_TRANSFORMATION)
        fm_fail(ctx, FM_UNSUPPORTED, "Draw it with ml_plot(model, 'variance').",
                "a model without a target has no decision boundary");
    int32_t x = fm_schema_find_feature(ctx, schema, fmpg_get_text_arg(fcinfo, 2), "x_column");
    int32_t y = fm_schema_find_feature(ctx, schema, fmpg_get_text_arg(fcinfo, 3), "y_column");
    if (x == y)
        fm_fail(ctx, FM_INVALID_PARAMETER, "For one feature, use ml_partial_dependence().",
                "x_column and y_column are both \"%s\"", schema->features[x].name);
    return make_markup_text(
        fm_plot_boundary(ctx, predictor->model, read_source(ctx, fcinfo, predictor), x, y));
}

FMPG_SCOPED_FUNCTION(fmpg_report)
{
    const fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);
    bool by_name = get_fn_expr_argtype(fcinfo->flinfo, 0) == TEXTOID;
    const fm_dataset *data = read_source(ctx, fcinfo, predictor);
    return make_markup_text(fm_render_report(ctx, predictor->model,
                                             by_name ? fmpg_get_text_arg(fcinfo, 0) : NULL, data,
                                             get_source_name(fcinfo)));
}
