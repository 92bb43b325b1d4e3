/*
 * ml_explain() and ml_explain_terms(). A lateral join calls them for every row, so they write
 * directly to the tuplestore.
 */
#include "pg/predict/predictor.h"

#include "funcapi.h"

#include "core/inspect/contributions.h"
#include "core/inspect/explain.h"
#include "core/model/class_scores.h"

enum {
    OUT_CLASS,
    OUT_FEATURE,
    OUT_VALUE, /* or the term */
    OUT_CONTRIBUTION,
    N_OUTPUTS
};

static Datum make_nullable_text(const char *utf8)
{
    return utf8 ? fmpg_make_text(utf8) : 0;
}

static void put_row(const ReturnSetInfo *result_info, Datum class_label, Datum feature, Datum value,
                    double contribution)
{
    Datum values[N_OUTPUTS] = {class_label, feature, value, Float8GetDatum(contribution)};
    bool nulls[N_OUTPUTS] = {[OUT_CLASS] = !class_label, [OUT_VALUE] = !value};

    tuplestore_putvalues(result_info->setResult, result_info->setDesc, values, nulls);
}

FMPG_SCOPED_FUNCTION(ml_explain)
{
    const ReturnSetInfo *result_info = (ReturnSetInfo *)fcinfo->resultinfo;
    const fmpg_predictor *predictor = fmpg_get_predictor_with_row(fcinfo);
    const fm_schema *schema;
    fm_explanation explanation;
    Datum *names, *values;
    size_t n_columns;

    InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
    if (!predictor)
        return 0;
    schema = &predictor->model->schema;
    explanation = fm_explain_row(ctx, predictor->model, predictor->x);

    n_columns = (size_t)explanation.n_columns;
    names = palloc(n_columns * sizeof *names);
    values = palloc(n_columns * sizeof *values);
    for (size_t column = 0; column < n_columns; column++) {
        const int32 *feature_bounds = explanation.column_starts + column;

        names[column] = fmpg_make_text(schema->features[feature_bounds[0]].column);
        values[column] = make_nullable_text(fm_format_column_value(
            ctx, schema, predictor->x, feature_bounds[0], feature_bounds[1]));
    }
    for (int32 score = 0; score < fm_get_score_count(schema); score++) {
        const double *contributions = explanation.contributions + (size_t)score * (n_columns + 1);
        Datum class_label = make_nullable_text(fm_get_score_label(schema, score));
        uint32 *ranking = fm_rank_contributions(ctx, contributions, n_columns);

        fm_check_interrupts(ctx);
        for (const uint32 *column = ranking; column < ranking + n_columns; column++)
            put_row(result_info, class_label, names[*column], values[*column],
                    contributions[*column]);
        fm_free(ctx, ranking);
        put_row(result_info, class_label, fmpg_make_text("(baseline)"), 0,
                contributions[n_columns]);
    }
    return 0;
}

FMPG_SCOPED_FUNCTION(ml_explain_terms)
{
    const ReturnSetInfo *result_info = (ReturnSetInfo *)fcinfo->resultinfo;
    const fmpg_predictor *predictor = fmpg_get_predictor_with_row(fcinfo);

    InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
    if (!predictor)
        return 0;
    const fm_schema *schema = &predictor->model->schema;
    const fm_attribution *terms = fm_explain_terms(ctx, predictor->model, predictor->x);
    for (int32 score = 0; score < fm_get_score_count(schema); score++) {
        Datum class_label = make_nullable_text(fm_get_score_label(schema, score));

        for (size_t i = 0; i < terms[score].count; i++) {
            const fm_contribution *item = &terms[score].items[i];

            fm_check_interrupts(ctx);
            put_row(result_info, class_label,
                    fmpg_make_text(schema->features[item->feature].column),
                    make_nullable_text(item->term), item->value);
        }
        put_row(result_info, class_label, fmpg_make_text("(baseline)"), 0, terms[score].baseline);
    }
    return 0;
}
