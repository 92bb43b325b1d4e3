/* Builds the optimization problem of a linear fit, and converts its solution into a model. */
#include "core/algorithms/linear/train/fit.h"

#include <math.h>
#include <string.h>

#include "core/algorithms/linear/train/importance.h"
#include "core/algorithms/linear/train/packed_rows.h"
#include "core/math/cholesky.h"

#define MAX_PENALTY 1e100
#define MAX_CHEAP_PASS_COST 1e6 /* multiply-adds */
#define COST_PER_COEFFICIENT 10 /* of an L-BFGS step */

static void configure_solver(fm_linear_fit *linear_fit)
{
    const fm_options *options = linear_fit->fit->options;
    const char *solver = fm_option_get_text(options, "solver");
    linear_fit->method = !solver || strcmp(solver, "auto") == 0 ? FM_SOLVER_AUTO
                         : strcmp(solver, "gd") == 0            ? FM_SOLVER_GRADIENT_DESCENT
                                                                : FM_SOLVER_STOCHASTIC;
    double max_iter = FM_NEWTON_MAX_ITERATIONS, tol = FM_NEWTON_TOL;
    if (linear_fit->method == FM_SOLVER_GRADIENT_DESCENT) {
        max_iter = 10000;
        tol = 1e-7;
    } else if (linear_fit->method == FM_SOLVER_STOCHASTIC) {
        /* Epochs over many rows are slow, and 1e-4 is far below their sampling error. */
        bool has_many_rows = linear_fit->fit->n_rows > 2000;
        max_iter = has_many_rows ? 500 : 10000;
        tol = has_many_rows ? 1e-4 : 1e-7;
    }
    linear_fit->solver =
        (fm_solver){.max_iter = (size_t)fm_option_get_number(options, "max_iter", max_iter),
                    .tol = fm_option_get_number(options, "tol", tol),
                    .learning_rate = fm_option_get_number(options, "learning_rate", 0),
                    .history = FM_NEW(linear_fit->ctx, double, 16)};
}

/* Sums the weighted squares of each sparse element, and then counts the entries. */
static void add_sparse_squares(fm_context *ctx, const void *request, const fm_block *rows,
                               double *sums)
{
    const fm_sparse_layout *sparse = request;
    for (int32_t i = 0; i < sparse->n_features; i++) {
        const int32_t feature = sparse->features[i];
        double *squares = sums + sparse->first_element[feature];
        for (size_t r = 0; r < rows->n_rows; r++) {
            const fm_sparse_vector vector =
                fm_get_sparse_vector(rows->x[r * rows->stride + (size_t)feature]);
            const double w = rows->w ? rows->w[r] : 1;
            for (const fm_sparse_entry *entry = vector.entries;
                 entry < vector.entries + vector.count; entry++)
                squares[entry->index] += w * entry->value * entry->value;
            sums[sparse->n_elements] += (double)vector.count;
            fm_check_interrupts(ctx);
        }
    }
}

static void profile_sparse_features(fm_linear_fit *linear_fit)
{
    static const fm_pass pass = {.name = "sparse squares", .add = add_sparse_squares};
    fm_objective *objective = &linear_fit->objective;
    const size_t n_elements = (size_t)objective->sparse.n_elements;
    double *sums = FM_NEW(linear_fit->ctx, double, n_elements + 1);
    fm_dataset_sum(linear_fit->ctx, objective->data, &pass, &objective->sparse, sums,
                   n_elements + 1);
    for (size_t element = 0; element < n_elements; element++)
        sums[element] = fmin(sums[element] / linear_fit->profile.weight, MAX_PENALTY);
    linear_fit->sparse_mean_squares = sums;
    objective->sparse_entries_per_row = sums[n_elements] / (double)objective->data->n_rows;
}

bool fm_linear_has_expensive_passes(const fm_linear_fit *linear_fit)
{
    const fm_objective *objective = &linear_fit->objective;
    const double n_entries = (double)linear_fit->fit->n_rows *
                             (objective->sparse_entries_per_row + objective->design->n_features);
    const double cost_per_score =
        n_entries + COST_PER_COEFFICIENT * (double)fm_linear_count_columns(linear_fit);
    return (double)linear_fit->model.n_scores * cost_per_score > MAX_CHEAP_PASS_COST;
}

static void prepare_sparse_features(fm_linear_fit *linear_fit)
{
    FM_ASSERT(linear_fit->objective.data && !linear_fit->objective.data->remote);
    const fm_schema *schema = linear_fit->fit->schema;
    if (linear_fit->method == FM_SOLVER_STOCHASTIC)
        fm_fail(linear_fit->ctx, FM_UNSUPPORTED,
                "Set \"solver\" to auto or gd, or exclude the column.",
                "the sgd and minibatch solvers do not support the sparse terms of column \"%s\"",
                schema->features[linear_fit->objective.sparse.features[0]].column);
    profile_sparse_features(linear_fit);
    if (linear_fit->method == FM_SOLVER_AUTO &&
        !fm_option_is_specified(linear_fit->fit->options, "tol"))
        linear_fit->solver.tol = fm_linear_has_expensive_passes(linear_fit)
                                     ? FM_EXPENSIVE_SPARSE_NEWTON_TOL
                                     : FM_SPARSE_NEWTON_TOL;
    /* Rare elements are nearly always aliased or separate the classes, so neither is tested. */
    if (linear_fit->alpha == 0) {
        linear_fit->alpha = schema->task == FM_CLASSIFICATION
                                ? fm_linear_get_separation_l2(linear_fit)
                                : FM_MINIMUM_NORM_L2;
        linear_fit->l1_ratio = 0;
    }
}

void fm_linear_begin_fit(fm_linear_fit *linear_fit, fm_fit *fit)
{
    fm_context *ctx = fit->ctx;
    const fm_json *intercept = fm_option_get_value(fit->options, "fit_intercept");
    *linear_fit =
        (fm_linear_fit){.fit = fit,
                        .ctx = ctx,
                        .fit_intercept = !intercept || intercept->boolean,
                        .alpha = fm_option_get_number(fit->options, "alpha", 0),
                        .l1_ratio = fm_option_get_number(fit->options, "l1_ratio", 0),
                        .moments = fit->accumulator_state,
                        .objective = {.data = fit->data, .loss = {.scale = 1, .smoothing = 1}},
                        .model = {.calibration_slope = 1, .df = INFINITY}};
    linear_fit->standardize =
        linear_fit->alpha == 0 || fm_option_get_bool(fit->options, "standardize");
    linear_fit->objective.sparse = fm_sparse_layout_new(ctx, fit->schema);
    configure_solver(linear_fit);
    const fm_stage *stage = linear_fit->model.stage = fm_linear_select_stage(fit->input_stage);
    const fm_schema *schema = fit->schema;
    linear_fit->profile = linear_fit->moments
                              ? fm_moments_compute_profile(ctx, linear_fit->moments, schema)
                              : fm_profile_dataset(ctx, linear_fit->objective.data);
    /* The features that derive from one input are NULL together, so only the last gets a NULL term.
     */
    for (int32_t input = 0; stage && input < stage->input->n_features; input++)
        for (int32_t f = stage->output.first_output[input];
             f + 1 < stage->output.first_output[input + 1]; f++)
            linear_fit->profile.columns[f].null_fraction = 0;

    unsigned flags =
        FM_DESIGN_SCALE | FM_DESIGN_NULL_TERMS | (linear_fit->fit_intercept ? FM_DESIGN_CENTER : 0);
    linear_fit->model.design = linear_fit->objective.design =
        fm_design_new(ctx, schema, &linear_fit->profile, flags);
    fm_inspect_packed_blocks(&linear_fit->objective);
    linear_fit->model.n_scores = (size_t)fm_get_score_count(schema);
    linear_fit->model.weights = linear_fit->weights =
        FM_ZEROS_2D(ctx, double, fm_linear_count_columns(linear_fit), linear_fit->model.n_scores);
    linear_fit->model.status = linear_fit->status =
        FM_ZEROS(ctx, uint8_t, fm_linear_count_weights(&linear_fit->model));
    if (fm_linear_has_sparse_features(linear_fit))
        prepare_sparse_features(linear_fit);
}

/* The mean square of a term, or 0 if the term is redundant with the intercept. */
static double compute_term_mean_square(const fm_linear_fit *linear_fit, int32_t term)
{
    const fm_design *design = linear_fit->model.design;
    int32_t feature = design->term_feature[term];
    const fm_column_profile *column = &linear_fit->profile.columns[feature];
    if (fm_design_get_term_type(design, term) == FM_TERM_VALUE) {
        double mean = fm_design_transform_value(design, term, NAN);
        return fmin(mean * mean + (column->sd > 0), MAX_PENALTY);
    }
    return linear_fit->fit_intercept && design->mean[term] >= 1 ? 0 : design->mean[term];
}

/*
 * As in R, the first level of each categorical feature is the reference level. Without an
 * intercept, the first such feature keeps all its levels.
 */
static void mark_reference_levels(fm_linear_fit *linear_fit)
{
    const fm_design *design = linear_fit->model.design;
    size_t n_scores = linear_fit->model.n_scores;
    bool has_constant = linear_fit->fit_intercept;
    for (int32_t f = 0; f < design->n_features; f++) {
        if (design->features[f].role != FM_CATEGORY)
            continue;
        int32_t term = design->first_term[f], end = design->first_term[f + 1];
        while (term < end && design->mean[term] == 0)
            term++;
        /* A single level is kept, so that it is reported as aliased. */
        if (has_constant && term + 1 < end)
            memset(linear_fit->status + (size_t)(1 + term) * n_scores, FM_ABSENT, n_scores);
        has_constant = true;
    }
}

static void add_column(fm_linear_fit *linear_fit, int32_t column, double mean_square, double l1,
                       double l2)
{
    fm_problem *problem = &linear_fit->problem;
    FM_ASSERT(column >= 0 && (size_t)column < fm_linear_count_columns(linear_fit));
    for (size_t k = 0, i = fm_count_coefficients(problem); k < problem->n_scores; k++, i++) {
        problem->mean_square[i] = mean_square;
        problem->l1[i] = fmin(l1, MAX_PENALTY);
        problem->l2[i] = fmin(l2, MAX_PENALTY);
    }
    problem->columns[problem->n_columns++] = column;
}

void fm_linear_build_problem(fm_linear_fit *linear_fit, size_t n_scores, double coefficient_unit,
                             double gradient_unit)
{
    const fm_design *design = linear_fit->model.design;
    size_t n_columns = fm_linear_count_columns(linear_fit), capacity = n_columns * n_scores;
    linear_fit->coefficient_unit = coefficient_unit;
    linear_fit->solver.loss_scale = coefficient_unit * gradient_unit;
    linear_fit->beta = FM_ZEROS(linear_fit->ctx, double, 4 * capacity + n_columns);
    linear_fit->problem = (fm_problem){.evaluate = fm_evaluate_objective,
                                       .estimate_hessian_cost = fm_estimate_hessian_cost,
                                       .objective = &linear_fit->objective,
                                       .n_scores = n_scores,
                                       .l1 = linear_fit->beta + capacity,
                                       .l2 = linear_fit->beta + 2 * capacity,
                                       .mean_square = linear_fit->beta + 3 * capacity,
                                       .columns = (int32_t *)(linear_fit->beta + 4 * capacity)};
    if (linear_fit->fit_intercept)
        add_column(linear_fit, 0, 1, 0, 0);
    else
        memset(linear_fit->status, FM_ABSENT, linear_fit->model.n_scores);
    if (linear_fit->alpha == 0)
        mark_reference_levels(linear_fit);

    double l1 = linear_fit->alpha * linear_fit->l1_ratio / gradient_unit;
    double l2 = linear_fit->alpha * (1 - linear_fit->l1_ratio) * (coefficient_unit / gradient_unit);
    for (int32_t t = 0; t < design->n_terms; t++) {
        uint8_t *status = linear_fit->status + (size_t)(1 + t) * linear_fit->model.n_scores;
        double mean_square = compute_term_mean_square(linear_fit, t),
               scale = linear_fit->standardize ? 1 : design->scale[t];
        if (*status == FM_ABSENT)
            continue;
        if (mean_square > 0)
            add_column(linear_fit, 1 + t, mean_square, l1 / scale, l2 / scale / scale);
        else if (linear_fit->alpha == 0)
            memset(status, FM_ALIASED, linear_fit->model.n_scores);
    }
    for (int32_t element = 0; element < linear_fit->objective.sparse.n_elements; element++) {
        fm_check_interrupts(linear_fit->ctx);
        if (linear_fit->sparse_mean_squares[element] > 0)
            add_column(linear_fit, 1 + design->n_terms + element,
                       linear_fit->sparse_mean_squares[element], l1, l2);
    }
}

size_t fm_linear_get_weight_index(const fm_linear_fit *linear_fit, size_t i)
{
    size_t n_scores = linear_fit->problem.n_scores;
    return (size_t)(linear_fit->problem.columns[i / n_scores] + 1) * linear_fit->model.n_scores -
           n_scores + i % n_scores;
}

void fm_linear_store_solution(fm_linear_fit *linear_fit, size_t first_score, double offset)
{
    const fm_problem *problem = &linear_fit->problem;
    FM_ASSERT(first_score + problem->n_scores <= linear_fit->model.n_scores);
    double *beta =
        fm_memdup(linear_fit->ctx, linear_fit->beta, fm_count_coefficients(problem), sizeof *beta);
    fm_untransform_coefficients(linear_fit->ctx, &linear_fit->objective.transform,
                                problem->n_columns, problem->n_scores, beta);
    for (size_t j = 0; j < problem->n_columns; j++) {
        double *to = linear_fit->weights +
                     (size_t)problem->columns[j] * linear_fit->model.n_scores + first_score;
        for (size_t k = 0; k < problem->n_scores; k++)
            to[k] = linear_fit->coefficient_unit * beta[j * problem->n_scores + k] +
                    (problem->columns[j] == 0 ? offset : 0);
    }
    fm_free(linear_fit->ctx, beta);
}

/* Each column of R⁻¹ contributes an independent error to the weights. */
void fm_linear_compute_std_errors(fm_linear_fit *linear_fit, double *r, size_t stride,
                                  double factor, double df)
{
    const fm_design *design = linear_fit->model.design;
    size_t n = fm_count_coefficients(&linear_fit->problem),
           size = fm_linear_count_weights(&linear_fit->model);
    FM_ASSERT(n <= size && n <= stride);
    double *std_errors = FM_ZEROS(linear_fit->ctx, double, 5 * size);
    double *error_vector = std_errors + size, *unit = error_vector + size, *column = unit + size;
    size_t *weight_indexes = (size_t *)(column + size);
    for (size_t i = 0; i < n; i++)
        weight_indexes[i] = fm_linear_get_weight_index(linear_fit, i);
    /* Summing the squares in the units of the scaled terms prevents overflow. */
    for (size_t i = 0; i < size; i++)
        unit[i] =
            i < linear_fit->model.n_scores ? 1 : design->scale[i / linear_fit->model.n_scores - 1];

    fm_invert_upper(linear_fit->ctx, n, r, stride);
    for (size_t j = 0; j < n; j++) {
        fm_check_interrupts(linear_fit->ctx);
        memset(error_vector, 0, size * sizeof *error_vector);
        for (size_t i = 0; i <= j; i++)
            column[i] = r[i * stride + j];
        fm_untransform_coefficients(linear_fit->ctx, &linear_fit->objective.transform,
                                    linear_fit->problem.n_columns, linear_fit->problem.n_scores,
                                    column);
        for (size_t i = 0; i <= j; i++)
            error_vector[weight_indexes[i]] = column[i];
        fm_linear_unscale_weights(&linear_fit->model, error_vector);
        for (size_t i = 0; i < size; i++)
            std_errors[i] += (error_vector[i] * unit[i]) * (error_vector[i] * unit[i]);
    }
    for (size_t i = 0; i < size; i++)
        std_errors[i] = factor * sqrt(std_errors[i]) / unit[i];
    linear_fit->model.std_errors = std_errors;
    linear_fit->model.df = df;
}

void fm_linear_finish_fit(fm_linear_fit *linear_fit, fm_link link)
{
    fm_fit *fit = linear_fit->fit;
    int64_t n_nonzero = 0;
    fm_linear *model = &linear_fit->model;
    for (size_t i = 0; i < fm_linear_count_columns(linear_fit) * model->n_scores; i++) {
        fm_check_interrupts_at_row(linear_fit->ctx, i);
        if (!isfinite(linear_fit->weights[i]))
            fm_fail(linear_fit->ctx, FM_DATA_EXCEPTION, "Rescale the target or the features.",
                    "the coefficients overflow");
        n_nonzero += i >= linear_fit->model.n_scores && linear_fit->weights[i] != 0;
    }
    model->link = link;
    if (model->stage)
        model->contribution_sds = fm_compute_basis_contribution_sds(
            linear_fit->ctx, model, fit->data, linear_fit->profile.weight);
    if (fm_linear_has_sparse_features(linear_fit)) {
        model->sparse = fm_quantize_sparse_weights(
            linear_fit->ctx, &linear_fit->objective.sparse, model->n_scores,
            linear_fit->weights + fm_linear_count_weights(model));
        model->sparse.contribution_sds = fm_compute_sparse_contribution_sds(
            linear_fit->ctx, &model->sparse, fit->data, linear_fit->profile.weight);
    }
    fit->kind = &fm_linear_kind;
    fm_linear_write(fit->out, &linear_fit->model);
    if (linear_fit->alpha * linear_fit->l1_ratio > 0)
        fm_put_integer(fit->out, "info.nonzero", n_nonzero);
    if (linear_fit->solver.n_iterations > 0) {
        fm_put_integer(fit->out, "info.iterations", (int64_t)linear_fit->solver.n_iterations);
        fm_put_array(fit->out, "history", FM_F64, linear_fit->solver.history,
                     linear_fit->solver.n_iterations);
    }
}
