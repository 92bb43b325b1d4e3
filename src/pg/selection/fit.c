/* ml_fit: reads a source, evaluates on a holdout, trains on all rows and saves the model. */
#include "core/registry/learners.h"
#include "pg/catalog/catalog.h"
#include "pg/distributed/shards.h"
#include "pg/selection/source_dataset.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"

enum {
    ARG_NAME,
    ARG_SOURCE,
    ARG_TARGET,
    ARG_ALGORITHM,
    ARG_OPTIONS,
    ARG_HOLDOUT,
    ARG_GROUP_BY,
    ARG_ORDER_BY
};

static const fm_train_config *parse_train_config(fm_context *ctx, FunctionCallInfo fcinfo)
{
    const char *algorithm = fmpg_get_text_arg(fcinfo, ARG_ALGORITHM);
    const fm_learner *learner =
        strcmp(algorithm, "auto") == 0 ? &fm_auto_learner : fm_find_learner(ctx, algorithm);
    return fm_train_config_new(ctx, learner, fmpg_get_options_arg(ctx, fcinfo, ARG_OPTIONS));
}

/* Checks the name and the privileges first, so that a long fit does not fail at the end. */
static void check_can_save(Datum name)
{
    SPI_connect();
    /* Only an exact signature keeps another role's overload in that schema from being chosen. */
    SPI_execute_with_args(
        psprintf("SELECT %s._ml_check_change($1, '{SELECT,INSERT,UPDATE}'::pg_catalog.text[])",
                 fmpg_get_extension_schema()),
        1, (Oid[]){TEXTOID}, &name, NULL, false, 0);
    SPI_finish();
}

static fm_fit_result train_on_source(fm_context *ctx, fmpg_source *source,
                                     const fm_train_config *config, double test_fraction,
                                     size_t *n_rows)
{
    fm_fit_result result;
    if (fmpg_fit_on_shards(ctx, source, config, test_fraction, &result, n_rows))
        return result;
    if (test_fraction == 0 && !fm_learner_has_capability(config->learner, FM_SELECTS_LEARNER))
        return (fm_fit_result){fmpg_train_source(ctx, source, config, n_rows), config, FM_OBJECT};
    const fm_dataset *data = fmpg_read_source(ctx, source, config);
    *n_rows = data->n_rows;
    return fm_train_with_holdout(ctx, config, data, test_fraction);
}

static void add_positive_class(fm_context *ctx, fm_fit_result *result)
{
    fm_reader fields = fm_reader_open(ctx, FM_MODEL, result->trained.model);
    fm_schema schema = fm_schema_read(&fields);
    if (schema.n_classes == 2)
        fm_json_set(ctx, &result->metrics, "positive", fm_json_make_text(schema.classes[1]));
}

FMPG_SCOPED_FUNCTION(ml_fit)
{
    fmpg_require_arg(fcinfo, ARG_NAME, "name");
    fmpg_require_arg(fcinfo, ARG_SOURCE, "source");
    fmpg_require_arg(fcinfo, ARG_ALGORITHM, "algorithm");
    const fm_train_config *config = parse_train_config(ctx, fcinfo);
    fmpg_source source = {PG_GETARG_OID(ARG_SOURCE), fmpg_get_text_arg(fcinfo, ARG_TARGET),
                          fmpg_get_text_arg(fcinfo, ARG_GROUP_BY),
                          fmpg_get_text_arg(fcinfo, ARG_ORDER_BY)};
    double test_fraction = PG_ARGISNULL(ARG_HOLDOUT) ? 0 : PG_GETARG_FLOAT8(ARG_HOLDOUT);
    if (!(test_fraction >= 0 && test_fraction < 1))
        fm_fail(ctx, FM_INVALID_PARAMETER, "It is a fraction of the rows: at least 0 and below 1.",
                "invalid value for argument \"holdout\": %g", test_fraction);
    if (!fm_learner_has_capability(config->learner, FM_HAS_TARGET) && source.target)
        fm_fail(ctx, FM_INVALID_PARAMETER, "Pass NULL, and leave columns out with \"exclude\".",
                "%s takes no target", config->learner->name);
    check_can_save(PG_GETARG_DATUM(ARG_NAME));

    size_t n_rows;
    fm_fit_result result = train_on_source(
        ctx, &source, config,
        !fm_learner_has_capability(config->learner, FM_HAS_TARGET) ? 0 : test_fraction, &n_rows);
    add_positive_class(ctx, &result);
    fmpg_join_threads();
    if (result.notice)
        fmpg_report_once(NOTICE, result.notice, NULL);
    fmpg_report_fit(result.config, &result.trained);

    const char *name = fmpg_get_text_arg(fcinfo, ARG_NAME);
    int32 version = fmpg_save_model(name, result.trained.model, &result.metrics);
    fm_json rows = FM_ARRAY;
    FM_ADD_ROW(ctx, &rows, fm_json_make_text(name), fm_json_make_number(version),
               fm_json_make_text(result.config->learner->name), fm_json_make_number((double)n_rows),
               result.metrics);
    return fmpg_return_rows(fcinfo, &rows);
}
