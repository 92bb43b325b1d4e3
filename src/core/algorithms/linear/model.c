/* Storing, loading, scoring and explaining a linear model. */
#include "core/algorithms/linear/model.h"

#include <math.h>
#include <string.h>

#define TYPICAL_SPARSE_ENTRIES 30.0 /* per row and feature, for the cost estimate */

void fm_linear_write(fm_writer *out, const fm_linear *linear)
{
    size_t size = fm_linear_count_weights(linear);
    FM_ASSERT(!linear->stage == !linear->contribution_sds);
    if (linear->stage)
        fm_put_array(out, "basis.effects", FM_F64, linear->contribution_sds,
                     (size_t)fm_linear_count_inputs(linear));
    fm_design_write(out, linear->design);
    fm_put_integer(out, "linear.link", linear->link);
    if (linear->link == FM_LINK_LOGIT)
        fm_put_number(out, "linear.calibration", linear->calibration_slope);
    fm_put_array(out, "linear.weights", FM_F64, linear->weights, size);
    fm_put_array(out, "linear.status", FM_U8, linear->status, size);
    fm_sparse_weights_write(out, &linear->sparse);
    if (linear->std_errors)
        fm_put_array(out, "linear.errors", FM_F64, linear->std_errors, size);
    if (linear->std_errors && isfinite(linear->df))
        fm_put_number(out, "linear.df", linear->df);
    if (linear->inverse_factor) {
        fm_put_array(out, "linear.spread", FM_F64, linear->inverse_factor,
                     linear->inverse_factor_size);
        fm_put_number(out, "linear.residual_sd", linear->residual_sd);
    }
}

static void load_statistics(const fm_reader *in, fm_linear *linear)
{
    size_t size = fm_linear_count_weights(linear), rank = 0;
    linear->status = fm_get_array(in, "linear.status", FM_U8, size);
    for (size_t i = 0; i < size; i++) {
        fm_check_field(in, linear->status[i] <= FM_SEPARATED, "linear.status");
        rank += linear->status[i] == FM_ESTIMATED;
    }
    if (fm_find_field(in, "linear.errors"))
        linear->std_errors = fm_get_array(in, "linear.errors", FM_F64, size);
    linear->df = fm_find_field(in, "linear.df") ? fm_get_number(in, "linear.df") : INFINITY;
    fm_check_field(in, linear->df == INFINITY || (linear->df >= 0 && linear->df < 1e15),
                   "linear.df");
    if (fm_find_field(in, "linear.spread")) {
        fm_check_field(in,
                       linear->link == FM_LINK_IDENTITY && linear->sparse.layout.n_features == 0,
                       "linear.spread");
        linear->inverse_factor_size = rank * (rank + 1) / 2;
        linear->inverse_factor =
            fm_get_array(in, "linear.spread", FM_F64, linear->inverse_factor_size);
        linear->residual_sd = fm_get_number(in, "linear.residual_sd");
    }
}

static void add_term(const fm_linear *linear, int32_t term, double value, double *scores)
{
    const double *weights = linear->weights + (size_t)(1 + term) * linear->n_scores;
    for (size_t k = 0; k < linear->n_scores; k++)
        scores[k] += value * weights[k];
}

static void load_linear_model(fm_context *ctx, fm_model *model)
{
    const fm_reader *in = &model->fields;
    const fm_schema *schema = &model->schema;
    fm_linear *linear = FM_ZEROS(ctx, fm_linear, 1);
    const fm_design *design = linear->design = fm_design_read(in, schema);
    linear->stage = fm_linear_select_stage(model->input_stage);
    if (linear->stage)
        linear->contribution_sds =
            fm_get_finite_array(in, "basis.effects", (size_t)fm_linear_count_inputs(linear));
    linear->n_scores = (size_t)fm_get_score_count(schema);
    linear->link = (fm_link)fm_get_integer(in, "linear.link", 0, FM_LINK_LOGIT);
    fm_check_field(in, (linear->link == FM_LINK_LOGIT) == (schema->n_classes > 0), "linear.link");
    model->link = linear->link;
    if (linear->link == FM_LINK_LOGIT) {
        linear->calibration_slope = *fm_get_finite_array(in, "linear.calibration", 1);
        fm_check_field(in, linear->calibration_slope > 0, "linear.calibration");
    }
    linear->weights = fm_get_finite_array(in, "linear.weights", fm_linear_count_weights(linear));
    linear->sparse = fm_sparse_weights_read(in, schema);
    load_statistics(in, linear);

    linear->mean_contributions =
        fm_alloc_zero(ctx, design->n_features, linear->n_scores * sizeof(double));
    for (int32_t t = 0; t < design->n_terms; t++)
        add_term(linear, t, fm_design_transform_value(design, t, NAN),
                 linear->mean_contributions + (size_t)design->term_feature[t] * linear->n_scores);
    /* The fast path sums in another order, which would change the scores of stored basis models. */
    linear->use_fast_path = design->is_one_to_one && linear->n_scores == 1 && !linear->stage;
    model->body = linear;
    model->row_cost = 10 + ((double)design->n_features +
                            TYPICAL_SPARSE_ENTRIES * linear->sparse.layout.n_features) *
                               (1 + 0.5 * (double)linear->n_scores);
}

void fm_linear_add_contribution(const fm_linear *linear, int32_t feature, double x, double *scores)
{
    const fm_design *design = linear->design;
    int32_t term = design->first_term[feature];
    if (design->features[feature].role == FM_SPARSE) {
        fm_add_sparse_contribution(&linear->sparse, feature, x, scores);
    } else if (design->features[feature].role != FM_CATEGORY) {
        add_term(linear, term, fm_design_transform_value(design, term, x), scores);
        if (isnan(x) && design->null_term[feature] >= 0)
            add_term(linear, design->null_term[feature], 1, scores);
    } else if ((term = fm_design_find_level_term(design, feature, x)) >= 0) {
        add_term(linear, term, 1, scores);
    } else {
        for (size_t k = 0; k < linear->n_scores; k++)
            scores[k] += linear->mean_contributions[(size_t)feature * linear->n_scores + k];
    }
}

/* Uses four accumulators, to hide the latency of the additions. */
static double compute_fast_score(const fm_linear *linear, const double *x)
{
    const fm_design *design = linear->design;
    const double *weights = linear->weights + 1;
    double sums[4] = {0};
    int32_t t = 0;
    for (; t + 4 <= design->n_terms; t += 4)
        for (int32_t i = 0; i < 4; i++)
            sums[i] += (0.5 * x[t + i] - 0.5 * design->center[t + i]) * design->factor[t + i] *
                       weights[t + i];
    for (; t < design->n_terms; t++)
        sums[0] += fm_design_transform_value(design, t, x[t]) * weights[t];
    return linear->weights[0] + ((sums[0] + sums[2]) + (sums[1] + sums[3]));
}

static _Noreturn void fail_overflow(fm_context *ctx)
{
    fm_fail(ctx, FM_DATA_EXCEPTION, "Look for a value far outside the range of the training rows.",
            "the prediction for this row overflows");
}

static void compute_scores(fm_context *ctx, const fm_model *model, const double *x, double *scores)
{
    const fm_linear *linear = model->body;
    if (linear->use_fast_path) {
        *scores = compute_fast_score(linear, x);
        if (isfinite(*scores)) /* otherwise a feature is NULL, or the sum overflowed */
            return;
    }
    for (size_t k = 0; k < linear->n_scores; k++)
        scores[k] = linear->weights[k];
    for (int32_t f = 0; f < model->schema.n_features; f++)
        fm_linear_add_contribution(linear, f, x[f], scores);
    for (size_t k = 0; k < linear->n_scores; k++)
        if (!isfinite(scores[k]))
            fail_overflow(ctx);
}

static void score_linear_model(fm_context *ctx, const fm_model *model, const double *x,
                               size_t stride, size_t n_rows, fm_output output, double *out)
{
    const fm_linear *linear = model->body;
    size_t width = (size_t)fm_get_output_width(model, output);
    double *scores = out;
    for (size_t r = 0; r < n_rows; r++, x += stride, scores += width) {
        compute_scores(ctx, model, x, scores);
        if (output == FM_RESPONSE && linear->link == FM_LINK_LOGIT)
            fm_compute_calibrated_probabilities(linear->calibration_slope, scores,
                                                model->schema.n_classes, scores);
    }
    if (output == FM_DECISION || linear->link == FM_LINK_LOGIT || linear->link == FM_LINK_IDENTITY)
        return;
    fm_apply_inverse_link(linear->link, 0, n_rows, out);
    for (size_t r = 0; r < n_rows; r++)
        if (isinf(out[r]))
            fail_overflow(ctx);
}

/*
 * An input's Shapley value is its contribution minus its mean contribution. The features that
 * derive from one input cannot vary separately, so the first of them gets the value and the others
 * get 0. A sparse feature's contribution is relative to an empty vector.
 */
static void explain_linear_model(fm_context *ctx, const fm_model *model, const double *x,
                                 size_t stride, size_t n_rows, double *out)
{
    const fm_linear *linear = model->body;
    size_t n_scores = linear->n_scores, width = (size_t)model->schema.n_features + 1;
    double *contributions = FM_NEW(ctx, double, n_scores);
    for (size_t r = 0; r < n_rows; r++, x += stride, out += n_scores * width) {
        fm_check_interrupts(ctx);
        compute_scores(ctx, model, x, contributions); /* fails if the prediction overflows */
        memset(out, 0, n_scores * width * sizeof *out);
        for (size_t k = 0; k < n_scores; k++)
            out[k * width + width - 1] = linear->weights[k];
        for (int32_t input = 0; input < fm_linear_count_inputs(linear); input++) {
            const int32_t first = fm_linear_get_first_feature(linear, input);
            const int32_t end = fm_linear_get_first_feature(linear, input + 1);
            memset(contributions, 0, n_scores * sizeof *contributions);
            for (int32_t f = first; f < end; f++)
                fm_linear_add_contribution(linear, f, x[f], contributions);
            for (size_t k = 0; k < n_scores; k++) {
                double mean = 0;
                for (int32_t f = first; f < end; f++)
                    mean += linear->mean_contributions[(size_t)f * n_scores + k];
                out[k * width + (size_t)first] = contributions[k] - mean;
                out[k * width + width - 1] += mean;
            }
        }
    }
    fm_free(ctx, contributions);
}

static double explain_sparse_entry(const fm_model *model, int32_t feature, fm_sparse_entry entry,
                                   int32_t score)
{
    const fm_sparse_weights *sparse = &((const fm_linear *)model->body)->sparse;
    const int32_t row = sparse->element_rows[sparse->layout.first_element[feature] + entry.index];
    return row < 0 ? 0 : entry.value * fm_get_sparse_weight(sparse, (size_t)row, (size_t)score);
}

double fm_sum_centered_squares(const double *values, const double *offsets, size_t n_scores)
{
    double sum = 0, squares = 0;
    for (size_t k = 0; k < n_scores; k++) {
        double value = values[k] - (offsets ? offsets[k] : 0);
        sum += value;
        squares += value * value;
    }
    return n_scores == 1 ? squares : fmax(squares - sum * sum / (double)n_scores, 0);
}

/*
 * The SD of each input's contribution over the training rows, assigned to its first feature. A
 * value term has an SD of 1.
 */
static void compute_linear_importance(fm_context *ctx, const fm_model *model, double *out)
{
    const fm_linear *linear = model->body;
    const fm_design *design = linear->design;
    for (int32_t input = 0; input < fm_linear_count_inputs(linear); input++) {
        fm_check_interrupts(ctx);
        int32_t feature = fm_linear_get_first_feature(linear, input);
        const double *means = linear->mean_contributions + (size_t)feature * linear->n_scores;
        double variance = 0;
        for (int32_t t = design->first_term[feature]; t < design->first_term[feature + 1]; t++) {
            const double *weights = linear->weights + (size_t)(1 + t) * linear->n_scores;
            double fraction = design->mean[t];
            if (design->features[feature].role == FM_CATEGORY)
                variance += fraction * fm_sum_centered_squares(weights, means, linear->n_scores);
            else
                variance += (t == design->null_term[feature] ? fraction * (1 - fraction) : 1) *
                            fm_sum_centered_squares(weights, NULL, linear->n_scores);
        }
        out[feature] = fm_linear_is_expanded(linear, input) ? linear->contribution_sds[input]
                                                            : sqrt(fmax(variance, 0));
    }
    for (int32_t i = 0; i < linear->sparse.layout.n_features; i++)
        out[linear->sparse.layout.features[i]] = linear->sparse.contribution_sds[i];
}

const fm_model_kind fm_linear_kind = {.name = "linear",
                                      .accepts_sparse = true,
                                      .load = load_linear_model,
                                      .score = score_linear_model,
                                      .summarize = fm_linear_summarize,
                                      .compute_importance = compute_linear_importance,
                                      .explain = explain_linear_model,
                                      .explain_entry = explain_sparse_entry,
                                      .write_sql = fm_linear_write_sql,
                                      .inlines_stage_sql = true};
