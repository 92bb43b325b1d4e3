/* Decides what a linear_score stage reads and passes through, fits it, and writes its fields. */
#include <math.h>
#include <string.h>

#include "core/train/ridge/ridge.h"
#include "core/transformers/sparse/linear_score.h"

#define MIN_LARGE_LEVELS 64
#define MIN_WIDE_ELEMENTS 128
/*
 * An array suits a linear model if, as in an embedding, the order of its elements means nothing and
 * the signal is spread over them. Trees do better on pixels, series, and a few relevant elements.
 */
#define MAX_AUTOCORRELATION 0.3
#define MIN_EFFECTIVE_ELEMENT_FRACTION 0.08
/*
 * The factors on the terms of numbers and small categories, relative to the other features. So many
 * rows have these terms that the penalty hardly shrinks them, and small norms converge faster.
 */
#define NUMBER_SCALE 0.25
#define SMALL_CATEGORY_SCALE 0.5
/* For the losses that are robust to outliers, which the squared loss replaces. */
#define WINSORIZED_FRACTION 0.02

static bool is_large_category(const fm_feature *feature)
{
    return feature->role == FM_CATEGORY && feature->n_levels >= MIN_LARGE_LEVELS &&
           feature->encoding != FM_ENCODE_CATEGORY;
}

/* The output of the text stage, as opposed to tags or a sparse vector. */
static bool is_text(const fm_feature *feature)
{
    return feature->role == FM_SPARSE && feature->levels && feature->encoding != FM_ENCODE_TAGS;
}

/* The text stage may follow a text with its length. */
static bool is_text_length(const fm_schema *schema, int32_t feature)
{
    return feature > 0 && is_text(&schema->features[feature - 1]) &&
           strncmp(schema->features[feature].name, "length(", strlen("length(")) == 0;
}

static bool has_fixed_round_count(const fm_options *options)
{
    return fm_option_is_specified(options, "early_stopping")
               ? !fm_option_get_bool(options, "early_stopping")
               : fm_option_is_specified(options, "n_estimators");
}

static bool allows_initial_scores(const fm_train_config *config)
{
    /* Other stages could mix the scores with the other features. */
    return config->accepts_initial_scores && !config->has_stage_options &&
           (!fm_get_loss_definition(&config->options, 0)->needs_leaf_renewal);
}

static bool is_sparse(const fm_feature *feature)
{
    return feature->role == FM_SPARSE;
}

static bool is_wide_array_element(const fm_feature *feature)
{
    return feature->element >= MIN_WIDE_ELEMENTS;
}

static bool has_feature(const fm_schema *schema, bool (*predicate)(const fm_feature *))
{
    for (int32_t f = 0; f < schema->n_features; f++)
        if (predicate(&schema->features[f]))
            return true;
    return false;
}

/* Only early stopping can turn the score of a wide array into fewer trees. */
static bool reads_wide_array(const fm_train_config *config, const fm_schema *input)
{
    return allows_initial_scores(config) && !has_fixed_round_count(&config->options) &&
           has_feature(input, is_wide_array_element);
}

bool fm_needs_linear_score(const fm_train_config *config, const fm_schema *input)
{
    /* ml_components() and ml_inverse_transform() would show the score among the terms. */
    if (config->accepts_sparse || input->task == FM_TRANSFORMATION ||
        fm_learner_has_capability(config->learner, FM_HAS_READABLE_RULES) ||
        fm_option_is_specified(&config->options, "pca"))
        return false;
    return has_feature(input, is_sparse) || has_feature(input, is_large_category) ||
           reads_wide_array(config, input);
}

static double *choose_feature_scales(const fm_stage_fit *fit)
{
    const fm_schema *schema = &fit->data->schema;
    double *scales = FM_NEW(fit->ctx, double, schema->n_features);
    bool is_wide = false;
    for (int32_t f = schema->n_features; f-- > 0;) {
        const fm_feature *feature = &schema->features[f];
        is_wide = feature->element > 0 && (is_wide || feature->element >= MIN_WIDE_ELEMENTS);
        /* A linear term of a time would extrapolate without validation. */
        if (feature->source_type == FM_SOURCE_TIMESTAMP ||
            fm_has_monotone_constraint(&fit->config->options, feature))
            scales[f] = 0;
        else if (is_wide || feature->role == FM_SPARSE)
            scales[f] = 1;
        else if (is_large_category(feature))
            scales[f] = 1;
        else
            scales[f] = feature->role == FM_CATEGORY ? SMALL_CATEGORY_SCALE : NUMBER_SCALE;
        is_wide &= feature->element > 1;
    }
    return scales;
}

/* Returns whether any input is passed through. */
static bool choose_passthrough_inputs(const fm_stage_fit *fit, bool *is_passthrough)
{
    const fm_schema *schema = &fit->data->schema;
    bool has_other_inputs = false;
    for (int32_t f = 0; f < schema->n_features; f++) {
        is_passthrough[f] = !is_text(&schema->features[f]);
        has_other_inputs |= is_passthrough[f] && !is_text_length(schema, f);
    }
    if (has_other_inputs)
        return true;
    /* The trees of a fixed number of rounds need something to split on. */
    const bool needs_terms =
        fit->config->accepts_initial_scores && has_fixed_round_count(&fit->config->options);
    for (int32_t f = 0; f < schema->n_features; f++)
        is_passthrough[f] = needs_terms;
    return needs_terms;
}

/* Whether the effective number of dense array elements in the scores is a small part of all. */
static bool depends_on_few_elements(const fm_ridge_solution *solution)
{
    const fm_ridge_design *design = &solution->design;
    double count = 0, sum = 0, sum_squares = 0;
    for (int32_t f = 0; f < design->schema->n_features; f++) {
        if (design->schema->features[f].element == 0 || design->centers[f] == 0)
            continue;
        count++;
        sum += solution->importance[f];
        sum_squares += solution->importance[f] * solution->importance[f];
    }
    return 2 * count >= MIN_WIDE_ELEMENTS &&
           sum * sum < MIN_EFFECTIVE_ELEMENT_FRACTION * count * sum_squares;
}

static float clip_coefficient(float value)
{
    return fminf(fmaxf(value, -FM_MAX_LINEAR_SCORE_COEFFICIENT), FM_MAX_LINEAR_SCORE_COEFFICIENT);
}

/* Stores each term's coefficients as 8-bit multiples of a step. */
static void put_coefficients(const fm_stage_fit *fit, const fm_ridge_solution *solution)
{
    const size_t n_scores = (size_t)fm_get_score_count(&fit->data->schema);
    float *steps = FM_NEW(fit->ctx, float, solution->n_terms);
    int8_t *quantized =
        fm_put_zeros(fit->out, "quantized_coefficients", FM_U8, solution->n_terms * n_scores);
    for (size_t row = 0; row < solution->n_terms; row++) {
        const float *coefficients = solution->coefficients + row * n_scores;
        float magnitude = 0;
        for (size_t k = 0; k < n_scores; k++)
            magnitude = FM_MAX(magnitude, fabsf(coefficients[k]));
        const bool is_usable = magnitude > 1e-30f && magnitude < FM_MAX_LINEAR_SCORE_COEFFICIENT;
        steps[row] = is_usable ? magnitude / INT8_MAX : 0;
        for (size_t k = 0; is_usable && k < n_scores; k++)
            quantized[row * n_scores + k] =
                (int8_t)(coefficients[k] / steps[row] + copysignf(0.5f, coefficients[k]));
        fm_check_interrupts(fit->ctx);
    }
    fm_put_array(fit->out, "steps", FM_F32, steps, solution->n_terms);
    fm_put_array(fit->out, "terms", FM_I32, solution->terms, solution->n_terms);
    float *intercepts = fm_put_zeros(fit->out, "score_intercepts", FM_F32, n_scores);
    for (size_t k = 0; k < n_scores; k++)
        intercepts[k] = clip_coefficient(solution->intercepts[k]);
}

static void put_solution(const fm_stage_fit *fit, const fm_ridge_solution *solution)
{
    const size_t n_inputs = (size_t)fit->data->schema.n_features;
    fm_put_array(fit->out, "centers", FM_F64, solution->design.centers, n_inputs);
    fm_put_array(fit->out, "scales", FM_F64, solution->design.scales, n_inputs);
    fm_put_array(fit->out, "first_term", FM_I32, solution->design.first_term, n_inputs + 1);
    fm_put_number(fit->out, "score_scale", solution->score_scale);
    put_coefficients(fit, solution);
    double *importance = fm_put_zeros(fit->out, "input_importance", FM_F64, n_inputs), total = 0;
    for (size_t f = 0; f < n_inputs; f++)
        total += solution->importance[f];
    for (size_t f = 0; total > 0 && f < n_inputs; f++)
        importance[f] = solution->importance[f] / total;
}

void fm_fit_linear_score(fm_stage_fit *fit)
{
    const fm_schema *schema = &fit->data->schema;
    const fm_loss_definition *loss =
        fm_get_loss_definition(&fit->config->options, schema->n_classes);
    const fm_ridge_config config = {.loss = loss->type,
                                    .feature_scales = choose_feature_scales(fit),
                                    .normalizes_columns = true,
                                    .calibrates = true,
                                    .winsorized_fraction =
                                        loss->needs_leaf_renewal ? WINSORIZED_FRACTION : 0,
                                    .seed = fit->config->seed};
    /* No result of the solver depends on the instruction set, so a reproducible fit may use any. */
    fm_context *ctx = fm_context_create_child(fit->ctx);
    ctx->isa = fit->ctx->parent->isa;
    fm_ridge_problem *problem = fm_create_ridge_problem(ctx, fit->data, &config);
    const bool has_sparse_input = has_feature(schema, is_sparse);
    const bool needs_suitable_array = !has_sparse_input && !has_feature(schema, is_large_category);
    bool has_suitable_array =
        reads_wide_array(fit->config, schema) &&
        fm_compute_element_autocorrelation(ctx, problem) < MAX_AUTOCORRELATION;
    fit->is_skipped = needs_suitable_array && !has_suitable_array;
    if (fit->is_skipped)
        return;

    const fm_ridge_validation validation = fm_choose_ridge_penalty(ctx, problem);
    bool *is_passthrough = FM_NEW(ctx, bool, schema->n_features);
    const bool has_other_outputs = choose_passthrough_inputs(fit, is_passthrough);
    fit->is_skipped = has_other_outputs && !validation.is_significant;
    if (fit->is_skipped)
        return;

    /* Boosting grows no tree on the initial scores alone, so they then need no cross-fitting. */
    const bool may_be_initial_score = allows_initial_scores(fit->config);
    const fm_ridge_solution solution = fm_solve_ridge_problem(
        ctx, problem, validation.null_loss > 0 && (has_other_outputs || !may_be_initial_score));
    has_suitable_array = has_suitable_array && !depends_on_few_elements(&solution);
    fit->is_skipped = needs_suitable_array && !has_suitable_array;
    if (fit->is_skipped)
        return;

    /* With categories alone, trees do better from a constant, as they also get target statistics.
     */
    const bool is_initial_score = may_be_initial_score && (has_sparse_input || has_suitable_array);
    put_solution(fit, &solution);
    fm_put_array(fit->out, "passthrough", FM_BOOL, is_passthrough, (size_t)schema->n_features);
    fm_put_bool(fit->out, "is_initial_score", is_initial_score);
    fit->state = (void *)solution.out_of_fold_scores;
}

void fm_write_out_of_fold_scores(const fm_stage_fit *fit, const fm_stage *stage,
                                 const fm_block *rows, double *out)
{
    const fm_linear_score *model = stage->body;
    const float *scores = fit->state;
    out += fm_get_first_score_output(stage);
    for (size_t row = 0; scores && row < rows->n_rows; row++)
        for (size_t k = 0; k < model->n_scores; k++)
            out[row * (size_t)stage->output.schema.n_features + k] = fm_scale_linear_score(
                model, clip_coefficient(scores[(rows->first + row) * model->n_scores + k]));
}
