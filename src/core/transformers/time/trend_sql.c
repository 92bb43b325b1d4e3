/* Writes SQL definitions that restore the trend in a score. */
#include <math.h>

#include "core/model/sql_arithmetic.h"
#include "core/model/sql_inputs.h"
#include "core/transformers/time/trend.h"

/* A value of this magnitude does not underflow when it is multiplied by a part of the trend. */
#define MIN_FACTOR 1e-280
/* Just below the largest double, so that rounding cannot make a product overflow. */
#define MAX_PRODUCT "1.797693134862e308::float"

typedef struct slope_sum {
    const fm_stage *stage;
    bool is_forecast;
} slope_sum;

static double select_slope(const slope_sum *sum, fm_trend_slopes slopes)
{
    return sum->is_forecast ? slopes.forecast : slopes.training;
}

static void append_slope(fm_text *out, const void *arg, size_t index)
{
    const slope_sum *sum = arg;
    const fm_trend *trend = sum->stage->body;
    if (index == 0) {
        fm_sql_append_number(out, select_slope(sum, trend->slopes));
        return;
    }
    const fm_trend_series *series = &trend->series[index - 1];
    const fm_feature *feature = &sum->stage->input->features[series->feature];
    double *slopes = FM_NEW(out->ctx, double, feature->n_levels);
    for (int32_t level = 0; level < feature->n_levels; level++)
        slopes[level] = select_slope(sum, series->slopes[level]);
    fm_sql_append_level_lookup(out, feature, slopes, 0, 0);
    fm_free(out->ctx, slopes);
}

/* The term a or b of fm_trend, where `position` is u. */
static const char *define_term(fm_sql_query *query, const fm_stage *stage, const char *position,
                               bool is_forecast)
{
    const fm_trend *trend = stage->body;
    fm_sql_operand slope = fm_sql_begin_operand(&query->text);
    fm_sql_append_sum(&query->text, 1 + trend->n_series, append_slope,
                      &(slope_sum){stage, is_forecast});
    fm_sql_flush_to_zero(&slope, MIN_FACTOR);
    return FM_SQL_DEFINE(query, " * (least(greatest(%s - %d::float, 0::float), 1::float) - %s)",
                         position, is_forecast, is_forecast ? "0::float" : "0.5::float");
}

static const char *define_trend(fm_sql_query *query, const fm_stage *stage)
{
    const fm_trend *trend = stage->body;
    const char *position =
        FM_SQL_DEFINE(query, "COALESCE((%s - %s) / %s, 0.5::float)",
                      fm_sql_define_value(query, &stage->input->features[trend->feature]),
                      fm_sql_format_number(query->ctx, trend->first),
                      fm_sql_format_number(query->ctx, trend->last - trend->first));
    const char *training = define_term(query, stage, position, false);
    const char *forecast = define_term(query, stage, position, true);
    if (trend->form == FM_TREND_ADDITIVE)
        return FM_SQL_DEFINE(query, "%s + %s", training, forecast);
    return FM_SQL_DEFINE(query,
                         "pg_catalog.exp(least(greatest(%s + least(%s, 0::float), -%d::float), "
                         "%d::float)) * (1::float + greatest(%s, 0::float))",
                         training, forecast, FM_MAX_TREND_EXPONENT, FM_MAX_TREND_EXPONENT,
                         forecast);
}

void fm_trend_adjust_sql_scores(fm_sql_query *query, const fm_stage *stage, const char **scores)
{
    const fm_trend *trend = stage->body;
    const char *value = define_trend(query, stage);
    fm_text *out = &query->text;
    fm_sql_operand score = fm_sql_begin_operand(out);
    if (trend->form == FM_TREND_MULTIPLICATIVE) {
        const char *limit = fm_format(query->ctx, MAX_PRODUCT " / greatest(%s, 1::float)", value);
        fm_text_printf(out, "least(greatest(%s, -%s), %s)", *scores, limit, limit);
        fm_sql_flush_to_zero(&score, MIN_FACTOR);
        fm_text_printf(out, " * %s", value);
    } else {
        fm_text_printf(out, "%s + %s(%s)", *scores,
                       trend->form == FM_TREND_LOG_OFFSET ? "pg_catalog.ln" : "", value);
    }
    fm_sql_clamp(&score, trend->min_score, INFINITY);
    *scores = fm_sql_finish_definition(query);
}
