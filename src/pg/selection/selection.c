/* The SQL functions for model selection. They are read-only. */
#include "pg/selection/source_dataset.h"

#include "core/ingest/inference.h"
#include "core/registry/learners.h"
#include "core/selection/holdout.h"
#include "core/selection/selection.h"

#define MAX_POINTS 1000
#define MAX_LISTED_KEYS 40

static const fm_learner *get_learner_arg(fm_context *ctx, FunctionCallInfo fcinfo)
{
    const char *name = fmpg_require_text_arg(fcinfo, 2, "algorithm");
    const fm_learner *learner;

    if (strcmp(name, fm_auto_learner.name) == 0)
        fm_fail(ctx, FM_INVALID_PARAMETER, "Name a learner, or call ml_compare() to try them all.",
                "algorithm \"auto\" is for ml_fit()");
    learner = fm_find_learner(ctx, name);
    if (!fm_learner_has_capability(learner, FM_HAS_TARGET))
        fm_fail(ctx, FM_INVALID_PARAMETER, "Give another algorithm the option \"pca\".",
                "%s predicts nothing, so it has no score", name);
    return learner;
}

/* Offsets from `options` of the arguments that all these functions have in common. */
enum {
    ARG_OPTIONS,
    ARG_FOLDS,
    ARG_METRIC,
    ARG_GROUP_BY,
    ARG_ORDER_BY,
    ARG_FIRST_SPECIFIC
};

static fm_selection read_selection(fm_context *ctx, FunctionCallInfo fcinfo, int options_arg,
                                   const fm_train_config *config)
{
    fmpg_source source = {.target = fmpg_require_text_arg(fcinfo, 1, "target"),
                          .group_by = fmpg_get_text_arg(fcinfo, options_arg + ARG_GROUP_BY),
                          .order_by = fmpg_get_text_arg(fcinfo, options_arg + ARG_ORDER_BY)};
    fm_selection selection = {.config = config,
                              .n_folds = fmpg_require_integer_arg(fcinfo, options_arg + ARG_FOLDS,
                                                                  "folds", 2, FM_MAX_FOLDS),
                              .metric = fmpg_get_text_arg(fcinfo, options_arg + ARG_METRIC)};

    fmpg_require_arg(fcinfo, 0, "source");
    source.relation = PG_GETARG_OID(0);
    selection.data = fmpg_read_source(ctx, &source, config);
    return selection;
}

static fm_selection read_selection_for_learner(fm_context *ctx, FunctionCallInfo fcinfo,
                                               int options_arg, const fm_learner *learner)
{
    const fm_json *options = fmpg_get_options_arg(ctx, fcinfo, options_arg);

    return read_selection(ctx, fcinfo, options_arg, fm_train_config_new(ctx, learner, options));
}

static Datum return_selection_rows(FunctionCallInfo fcinfo, const fm_selection *selection,
                                   fm_json rows)
{
    if (selection->has_unconverged_fit)
        fmpg_report_once(WARNING, "some fits did not converge",
                         "Raise \"max_iter\", or use a stronger penalty.");
    if (selection->duplicates_notice)
        fmpg_report_once(NOTICE, selection->duplicates_notice, FM_DUPLICATES_HINT);
    return fmpg_return_rows(fcinfo, &rows);
}

FMPG_SCOPED_FUNCTION(ml_cross_validate)
{
    fm_selection selection =
        read_selection_for_learner(ctx, fcinfo, 3, get_learner_arg(ctx, fcinfo));

    return return_selection_rows(fcinfo, &selection, fm_cross_validate(ctx, &selection));
}

FMPG_SCOPED_FUNCTION(ml_grid_search)
{
    int32 max_count = fmpg_require_integer_arg(fcinfo, 4 + ARG_FIRST_SPECIFIC, "max_candidates", 1,
                                               FM_MAX_CANDIDATES);
    fm_selection selection;
    fm_grid grid;

    fmpg_require_arg(fcinfo, 3, "grid");
    grid = fm_grid_new(ctx, get_learner_arg(ctx, fcinfo), fmpg_get_options_arg(ctx, fcinfo, 4),
                       fmpg_get_options_arg(ctx, fcinfo, 3), (size_t)max_count);
    if (grid.n_total_points > max_count)
        fmpg_report_once(NOTICE,
                         fm_format(ctx, "trying a random %d of the grid's %.0f points", max_count,
                                   grid.n_total_points),
                         "Raise max_candidates to try more.");
    selection = read_selection(ctx, fcinfo, 4, grid.config);
    return return_selection_rows(fcinfo, &selection, fm_run_grid_search(ctx, &selection, &grid));
}

/* The selected columns are usually passed to the option "features". */
static void report_numeric_keys(fm_context *ctx, const fm_selection *selection)
{
    const fm_schema *schema = &selection->data->schema;
    const char **names = FM_NEW(ctx, const char *, schema->n_features);
    size_t count = 0;

    for (const fm_feature *feature = schema->features;
         feature < schema->features + schema->n_features; feature++)
        if (feature->is_key && feature->source_type < FM_SOURCE_TEXT && !feature->encoding &&
            !fm_is_requested_feature(&selection->config->options, feature))
            names[count++] = feature->name;
    if (count)
        fmpg_report_once(NOTICE,
                         fm_format(ctx, "these keys were scored as categories: %s",
                                   fm_join_names(ctx, names, count, MAX_LISTED_KEYS)),
                         "The option \"features\" reads them as numbers, unless \"categorical\" "
                         "names them too.");
}

FMPG_SCOPED_FUNCTION(ml_select_features)
{
    const char *method = fmpg_require_text_arg(fcinfo, 3 + ARG_FIRST_SPECIFIC, "method");
    int32 max_count = PG_ARGISNULL(4 + ARG_FIRST_SPECIFIC)
                          ? FM_MAX_FEATURES
                          : fmpg_require_integer_arg(fcinfo, 4 + ARG_FIRST_SPECIFIC, "max_features",
                                                     1, FM_MAX_FEATURES);
    bool forward = strcmp(method, "forward") == 0;
    fm_selection selection;

    if (!forward && strcmp(method, "backward") != 0)
        fm_fail(ctx, FM_INVALID_PARAMETER, "The methods are forward and backward.",
                "unknown method \"%s\"", method);
    selection = read_selection_for_learner(ctx, fcinfo, 3, get_learner_arg(ctx, fcinfo));
    report_numeric_keys(ctx, &selection);
    return return_selection_rows(fcinfo, &selection,
                                 fm_select_features(ctx, &selection, forward, max_count));
}

FMPG_SCOPED_FUNCTION(ml_learning_curve)
{
    int32 n_points =
        fmpg_require_integer_arg(fcinfo, 3 + ARG_FIRST_SPECIFIC, "points", 1, MAX_POINTS);
    fm_selection selection =
        read_selection_for_learner(ctx, fcinfo, 3, get_learner_arg(ctx, fcinfo));

    return return_selection_rows(fcinfo, &selection,
                                 fm_compute_learning_curve(ctx, &selection, n_points));
}

FMPG_SCOPED_FUNCTION(ml_compare)
{
    fm_selection selection = read_selection_for_learner(ctx, fcinfo, 2, &fm_auto_learner);

    return return_selection_rows(fcinfo, &selection, fm_compare_learners(ctx, &selection));
}
