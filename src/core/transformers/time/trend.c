/* Storing, loading and applying a trend stage. */
#include "core/transformers/time/trend.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "core/math/losses.h"
#include "core/train/stages.h"
#include "core/transformers/time/time_columns.h"

static double clamp_value(double value, double low, double high)
{
    return FM_MIN(FM_MAX(value, low), high);
}

double fm_evaluate_trend(const fm_trend *trend, fm_trend_slopes slopes, double time)
{
    const double u = isnan(time) ? 0.5 : (time - trend->first) / (trend->last - trend->first);
    const double training = slopes.training * (clamp_value(u, 0, 1) - 0.5);
    const double forecast = slopes.forecast * clamp_value(u - 1, 0, 1);
    if (trend->form == FM_TREND_ADDITIVE)
        return training + forecast;
    return exp(clamp_value(training + FM_MIN(forecast, 0), -FM_MAX_TREND_EXPONENT,
                           FM_MAX_TREND_EXPONENT)) *
           (1 + FM_MAX(forecast, 0));
}

static double evaluate_row_trend(const fm_trend *trend, const double *x)
{
    fm_trend_slopes slopes = trend->slopes;
    for (size_t i = 0; i < trend->n_series; i++) {
        const double level = x[trend->series[i].feature];
        if (level >= 0) {
            slopes.training += trend->series[i].slopes[(size_t)level].training;
            slopes.forecast += trend->series[i].slopes[(size_t)level].forecast;
        }
    }
    return fm_evaluate_trend(trend, slopes, x[trend->feature]);
}

void fm_trend_write(fm_writer *out, const fm_trend *trend, const fm_schema *schema)
{
    size_t n_slopes = 1;
    fm_put_integer(out, "trend.feature", trend->feature);
    fm_put_integer(out, "trend.form", trend->form);
    fm_put_array(out, "trend.range", FM_F64, (double[]){trend->first, trend->last}, 2);
    fm_put_number(out, "trend.min_score", trend->min_score);
    fm_put_number(out, "trend.variance_fraction", trend->variance_fraction);
    int32_t *features = fm_put_zeros(out, "trend.series", FM_I32, trend->n_series);
    for (size_t i = 0; i < trend->n_series; i++) {
        features[i] = trend->series[i].feature;
        n_slopes += (size_t)schema->features[features[i]].n_levels;
    }
    fm_trend_slopes *slopes = fm_put_zeros(out, "trend.slopes", FM_F64, 2 * n_slopes);
    *slopes++ = trend->slopes;
    for (size_t i = 0; i < trend->n_series; i++) {
        const size_t n_levels = (size_t)schema->features[trend->series[i].feature].n_levels;
        memcpy(slopes, trend->series[i].slopes, n_levels * sizeof *slopes);
        slopes += n_levels;
    }
}

static void load_slopes(fm_context *ctx, const fm_stage *stage, fm_trend *trend)
{
    const fm_reader *in = &stage->fields;
    const fm_schema *schema = stage->input;
    size_t n_slopes = 1;
    fm_get_array_and_count(in, "trend.series", FM_I32, &trend->n_series);
    const int32_t *features =
        fm_get_indexes(in, "trend.series", trend->n_series, 0, schema->n_features - 1);
    for (size_t i = 0; i < trend->n_series; i++) {
        fm_check_field(in,
                       (i == 0 || features[i] > features[i - 1]) &&
                           schema->features[features[i]].role == FM_CATEGORY,
                       "trend.series");
        n_slopes += (size_t)schema->features[features[i]].n_levels;
    }
    const double *values = fm_get_finite_array(in, "trend.slopes", 2 * n_slopes);
    for (size_t i = 0; i < 2 * n_slopes; i++)
        fm_check_field(in, fabs(values[i]) <= FM_MAX_TREND_SLOPE, "trend.slopes");

    const fm_trend_slopes *slopes = (const fm_trend_slopes *)values;
    fm_trend_series *series = FM_NEW(ctx, fm_trend_series, trend->n_series);
    trend->slopes = *slopes++;
    for (size_t i = 0; i < trend->n_series; i++) {
        series[i] = (fm_trend_series){features[i], slopes};
        slopes += schema->features[features[i]].n_levels;
    }
    trend->series = series;
}

static void load_trend(fm_context *ctx, fm_stage *stage)
{
    const fm_reader *in = &stage->fields;
    const fm_schema *schema = stage->input;
    const double *range = fm_get_finite_array(in, "trend.range", 2);
    fm_trend *trend = FM_NEW(ctx, fm_trend, 1);
    *trend = (fm_trend){
        .feature = (int32_t)fm_get_integer(in, "trend.feature", 0, schema->n_features - 1),
        .form = (fm_trend_form)fm_get_integer(in, "trend.form", 0, FM_TREND_LOG_OFFSET),
        .first = range[0],
        .last = range[1],
        .min_score = *fm_get_finite_array(in, "trend.min_score", 1),
        .variance_fraction = *fm_get_finite_array(in, "trend.variance_fraction", 1)};
    fm_check_field(in, schema->task == FM_REGRESSION, "task");
    fm_check_field(in, fm_is_scalar_timestamp(&schema->features[trend->feature]), "trend.feature");
    fm_check_field(in, range[0] < range[1] && isfinite(range[1] - range[0]), "trend.range");
    fm_check_field(in, trend->variance_fraction >= 0 && trend->variance_fraction <= 1,
                   "trend.variance_fraction");
    load_slopes(ctx, stage, trend);
    stage->row_cost += 20 + 2 * (double)trend->n_series;
    stage->body = trend;
}

static fm_stage_outputs build_output_schema(fm_context *ctx, const fm_stage *stage)
{
    fm_output_builder builder = fm_begin_outputs(ctx, stage);
    for (int32_t f = 0; f < stage->input->n_features; f++)
        fm_add_passthrough_output(&builder, f);
    return fm_finish_outputs(&builder);
}

static void copy_rows(fm_context *ctx, const fm_stage *stage, const double *x, size_t stride,
                      size_t n_rows, double *out)
{
    const size_t width = (size_t)stage->input->n_features;
    (void)ctx;
    for (size_t row = 0; row < n_rows; row++)
        memcpy(out + row * width, x + row * stride, width * sizeof *out);
}

/* Under a log link, dividing the target and scaling the weight is equivalent to an offset. */
static void remove_trend(const fm_stage_fit *fit, const fm_stage *stage, const fm_block *rows,
                         double *y, double *w)
{
    const fm_trend *trend = stage->body;
    const bool is_offset = trend->form == FM_TREND_LOG_OFFSET;
    const double exponent =
        is_offset ? fm_get_loss_definition(&fit->config->options, 0)->scale_exponent : 0;
    for (size_t row = 0; row < rows->n_rows; row++) {
        const double value = evaluate_row_trend(trend, rows->x + row * rows->stride);
        y[row] = trend->form == FM_TREND_ADDITIVE ? y[row] - value : y[row] / value;
        if (is_offset)
            w[row] = clamp_value(w[row] * pow(value, exponent), DBL_TRUE_MIN, DBL_MAX);
    }
}

static void restore_trend(const fm_stage *stage, const double *input, const double *output,
                          double *score)
{
    const fm_trend *trend = stage->body;
    const double value = evaluate_row_trend(trend, input);
    (void)output;
    *score = clamp_value(trend->form == FM_TREND_ADDITIVE         ? *score + value
                         : trend->form == FM_TREND_MULTIPLICATIVE ? *score * value
                                                                  : *score + log(value),
                         trend->min_score, DBL_MAX);
}

/* The other contributions are those at the middle of the training range, where the trend is 0. */
static void attribute_trend(const fm_stage *stage, const double *input, const double *output,
                            int32_t score, const fm_attribution *from, fm_attribution *to)
{
    const fm_trend *trend = stage->body;
    double detrended = from->baseline;
    (void)score;
    for (size_t i = 0; i < from->count; i++) {
        detrended += from->items[i].value;
        fm_stage_attribute_to_source(stage, from->items[i], to);
    }
    double restored = detrended;
    restore_trend(stage, input, output, &restored);
    const char *term = fm_format(to->ctx, "trend(%s)", stage->input->features[trend->feature].name);
    fm_add_contribution(to, (fm_contribution){trend->feature, term, restored - detrended});
}

/* The trend gets its fraction of the target's variance, and the estimator's features the rest. */
static void distribute_importance(const fm_stage *stage, const double *output_importance,
                                  double *input_importance)
{
    const fm_trend *trend = stage->body;
    double total = 0;
    for (int32_t f = 0; f < stage->input->n_features; f++) {
        total += output_importance[f];
        input_importance[f] *= 1 - trend->variance_fraction;
    }
    input_importance[trend->feature] += total > 0 ? trend->variance_fraction * total : 1;
}

static fm_encoding_description describe_input(fm_context *ctx, const fm_stage *stage, int32_t input)
{
    const fm_trend *trend = stage->body;
    if (input != trend->feature)
        return (fm_encoding_description){FM_ENCODE_AUTO, NULL};
    fm_text detail = fm_text_new(ctx);
    fm_text_printf(&detail, "%s trend",
                   trend->form == FM_TREND_ADDITIVE ? "additive" : "multiplicative");
    for (size_t i = 0; i < trend->n_series; i++)
        fm_text_printf(&detail, " %s %s", i == 0 ? "by" : "and",
                       stage->input->features[trend->series[i].feature].name);
    return (fm_encoding_description){FM_ENCODE_CALENDAR, detail.chars};
}

/* A linear model extrapolates by its own term for the time, whose statistics must stay valid. */
static bool needs_trend(const fm_train_config *config, const fm_schema *input)
{
    return input->task == FM_REGRESSION &&
           !fm_learner_has_capability(config->learner, FM_USES_CLASSICAL_DESIGN) &&
           fm_needs_calendar(config, input);
}

const fm_transformer fm_trend_transformer = {.name = "trend",
                                             .is_needed = needs_trend,
                                             .fit = fm_trend_fit_stage,
                                             .load = load_trend,
                                             .build_output_schema = build_output_schema,
                                             .apply = copy_rows,
                                             .cache_options =
                                                 (const char *const[]){"loss", "monotone", NULL},
                                             .adjust_training_targets = remove_trend,
                                             .adjust_scores = restore_trend,
                                             .attribute = attribute_trend,
                                             .distribute_importance = distribute_importance,
                                             .describe_input = describe_input,
                                             .adjust_sql_scores = fm_trend_adjust_sql_scores};
