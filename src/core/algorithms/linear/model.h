/*
 * The linear kind: scores that are weighted sums of a design's terms, and a link to the response.
 *
 * Its arrays have n_scores entries for each column. Column 0 is the intercept, and column 1 + t is
 * the design's term t. A loaded fm_linear is the immutable body of its model.
 */
#ifndef FM_LINEAR_MODEL_H
#define FM_LINEAR_MODEL_H

#include "core/algorithms/linear/sparse_weights.h"
#include "core/features/design.h"
#include "core/math/links.h"
#include "core/model/model.h"
#include "core/transformers/basis.h"

/* The values of this enum are stored. */
typedef enum fm_estimate_status {
    FM_ESTIMATED,
    FM_ABSENT,   /* a reference level or class, or an intercept that was not fitted */
    FM_ALIASED,  /* a combination of the terms before it */
    FM_SEPARATED /* diverges under separation, so a weak penalty keeps it finite */
} fm_estimate_status;

typedef struct fm_linear {
    /*
     * The basis stage, if it produces the design's features, or else NULL. The
     * "inputs" of the model are then the stage's input features, and otherwise the design's.
     */
    const fm_stage *stage;
    const fm_design *design;
    size_t n_scores;
    fm_link link;
    double calibration_slope; /* multiplies the scores before the inverse of FM_LINK_LOGIT */
    const double *weights;    /* of the centered and scaled terms */
    const uint8_t *status;
    fm_sparse_weights sparse;
    /* With `stage`: per expanded input, the SD of its contribution over the training rows. */
    const double *contribution_sds;

    /* Statistics, for the fits that provide valid ones. */
    const double *std_errors; /* standard errors of the unscaled coefficients, or NULL */
    double df;                /* of the t distribution; INFINITY for z */
    /* Least squares only: the upper triangle of R⁻¹ over the estimated columns, by rows. */
    const double *inverse_factor;
    size_t inverse_factor_size;
    double residual_sd;

    /* Derived at load: each feature's mean contribution to each score. */
    double *mean_contributions;
    bool use_fast_path; /* one score, one term per feature, and no stage */
} fm_linear;

static inline size_t fm_linear_count_weights(const fm_linear *linear)
{
    return (1 + (size_t)linear->design->n_terms) * linear->n_scores;
}

/* The value of fm_linear.stage for a model whose features come from `input_stage`, or NULL. */
static inline const fm_stage *fm_linear_select_stage(const fm_stage *input_stage)
{
    return input_stage && input_stage->transformer == &fm_basis_transformer ? input_stage : NULL;
}

static inline int32_t fm_linear_count_inputs(const fm_linear *linear)
{
    return linear->stage ? linear->stage->input->n_features : linear->design->n_features;
}

/* The first of the design's features that derives from `input`, which may be one past the last. */
static inline int32_t fm_linear_get_first_feature(const fm_linear *linear, int32_t input)
{
    return linear->stage ? linear->stage->output.first_output[input] : input;
}

/* Whether the stage replaces `input` by derived features. */
static inline bool fm_linear_is_expanded(const fm_linear *linear, int32_t input)
{
    return linear->stage && !linear->stage->output.is_passthrough[input];
}

void fm_linear_write(fm_writer *out, const fm_linear *linear);

/* Adds to `scores` the contribution of the design's `feature` with the encoded value `x`. */
void fm_linear_add_contribution(const fm_linear *linear, int32_t feature, double x, double *scores);

/*
 * The sum of the squares of values - offsets; `offsets` may be NULL. Several scores are first
 * centered, because the softmax ignores a common shift.
 */
double fm_sum_centered_squares(const double *values, const double *offsets, size_t n_scores);

/* coefficients.c */

/* Converts weights, in place, to coefficients of the unscaled terms that their names denote. */
void fm_linear_unscale_weights(const fm_linear *linear, double *weights);
const char *fm_linear_format_term_name(fm_context *ctx, const fm_linear *linear, int32_t column);
/*
 * Passes all coefficients to `consume`, in batches that last only for that call. The rows are
 * (class, term, estimate, std_error, statistic, p_value, ci_low, ci_high). Sparse terms with a
 * coefficient of 0 are omitted.
 */
typedef void fm_row_consumer(void *arg, const fm_json *rows);
void fm_linear_stream_coefficients(fm_context *ctx, const fm_model *model, fm_row_consumer *consume,
                                   void *arg);
/* Those rows, with only the largest sparse terms of each score, in descending magnitude. */
fm_json fm_linear_list_coefficients(fm_context *ctx, const fm_model *model);
size_t fm_linear_count_coefficients(fm_context *ctx, const fm_linear *linear);

/* interval.c */

/* The last critical value of the t distribution, which costs more than the rest of an interval. */
typedef struct fm_critical_value_cache {
    double level, df, value; /* initially 0 */
} fm_critical_value_cache;

typedef struct fm_interval {
    double low, high; /* NaN if there are no residual degrees of freedom */
} fm_interval;

/*
 * The prediction interval of the encoded row `x` at the confidence `level`. Fails unless the
 * estimator of `model` is an unpenalized least-squares fit.
 */
fm_interval fm_compute_prediction_interval(fm_context *ctx, const fm_model *model, const double *x,
                                           double level, fm_critical_value_cache *cache);

/* summary.c and sql_export.c */
void fm_linear_summarize(const fm_model *model, fm_text *out);
void fm_linear_write_sql(const fm_model *model, fm_output output, int32_t index, fm_text *out);

extern const fm_model_kind fm_linear_kind;

#endif
