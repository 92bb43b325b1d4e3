/* Completes the runs at the chosen ridge penalty, and converts their results to a solution. */
#include <math.h>

#include "core/train/ridge/problem.h"

#define MAX_IMPORTANCE_SCORES ((size_t)1 << 14)
#define MIN_IMPORTANCE_ROWS ((size_t)256)

/* Returns the runs of the search, followed by those that are still needed. */
static fm_ridge_run *complete_runs(fm_context *ctx, const fm_ridge_problem *problem,
                                   bool needs_all_folds, size_t *n_runs)
{
    const fm_ridge_candidate *best = &problem->best;
    fm_ridge_run *runs = FM_NEW(ctx, fm_ridge_run, FM_RIDGE_LANES);
    size_t count = 0;
    for (; count < best->n_runs; count++)
        runs[count] = best->runs[count];
    for (; problem->n_scores > 1 && needs_all_folds && count < problem->n_folds; count++)
        runs[count] = (fm_ridge_run){.fold = problem->folds[count], .lambda = best->lambda};
    if (problem->n_scores > 1 || count == 0)
        runs[count++] = (fm_ridge_run){.fold = FM_RIDGE_FULL_FOLD, .lambda = best->lambda};
    fm_execute_ridge_runs(ctx, problem, runs + best->n_runs, count - best->n_runs);
    *n_runs = count;
    return runs;
}

static float *collect_test_scores(fm_context *ctx, const fm_ridge_problem *problem,
                                  const fm_ridge_run *runs, size_t n_runs)
{
    const size_t n_scores = problem->n_scores;
    float *scores = FM_ZEROS_2D(ctx, float, problem->n_rows, n_scores);
    uint32_t *source_rows = FM_NEW(ctx, uint32_t, problem->n_rows);
    for (size_t row = 0; row < problem->n_rows; row++) {
        source_rows[problem->shuffled_indexes[row]] = (uint32_t)row;
        fm_check_interrupts_at_row(ctx, row);
    }
    for (const fm_ridge_run *run = runs; run < runs + n_runs; run++) {
        for (size_t i = 0; i < run->n_test_rows; i++) {
            float *row_scores = scores + source_rows[run->test_rows[i]] * n_scores;
            for (size_t k = 0; k < n_scores; k++)
                row_scores[k] = (float)problem->best.slope * run->test_scores[i * n_scores + k];
            fm_check_interrupts(ctx);
        }
    }
    fm_free(ctx, source_rows);
    return scores;
}

/* Entry `index` of a row, counting its dense columns first. */
static fm_sparse_entry get_entry(const fm_ridge_matrix *matrix, size_t row, size_t index)
{
    if (index < matrix->n_dense)
        return (fm_sparse_entry){(int32_t)index, matrix->dense[row * matrix->n_dense + index]};
    return matrix->entries[matrix->spans[row].first + index - matrix->n_dense];
}

/* Uses the first rows, which are a random sample. */
static double *compute_importance(fm_context *ctx, const fm_ridge_problem *problem,
                                  const float *coefficients)
{
    const fm_ridge_matrix *matrix = &problem->matrix;
    const size_t n_scores = problem->n_scores;
    const size_t n_rows =
        FM_MIN(problem->n_rows, FM_MAX(MAX_IMPORTANCE_SCORES / n_scores, MIN_IMPORTANCE_ROWS));
    double *importance = FM_ZEROS(ctx, double, matrix->design.schema->n_features);
    double *scores = FM_ZEROS_2D(ctx, double, n_rows + 1, n_scores);
    double *means = scores + n_rows * n_scores;
    for (size_t row = 0; row < n_rows; row++) {
        for (size_t i = 1; i < matrix->n_dense + matrix->spans[row].count; i++) {
            const fm_sparse_entry entry = get_entry(matrix, row, i);
            for (size_t k = 0; k < n_scores; k++)
                scores[row * n_scores + k] +=
                    entry.value * coefficients[entry.index * n_scores + k];
        }
        for (size_t k = 0; k < n_scores; k++)
            means[k] += scores[row * n_scores + k] / (double)n_rows;
        fm_check_interrupts(ctx);
    }
    for (size_t row = 0; row < n_rows; row++) {
        for (size_t i = 1; i < matrix->n_dense + matrix->spans[row].count; i++) {
            const fm_sparse_entry entry = get_entry(matrix, row, i);
            double product = 0;
            for (size_t k = 0; k < n_scores; k++)
                product += coefficients[entry.index * n_scores + k] *
                           (scores[row * n_scores + k] - means[k]);
            importance[matrix->column_features[entry.index]] += entry.value * product;
        }
        fm_check_interrupts(ctx);
    }
    for (int32_t f = 0; f < matrix->design.schema->n_features; f++)
        importance[f] = FM_MAX(importance[f] / (double)n_rows, 0);
    fm_free(ctx, scores);
    return importance;
}

/* Converts the coefficients of the matrix's columns to those of the design's terms. */
static void set_coefficients(fm_context *ctx, const fm_ridge_problem *problem, const float *fitted,
                             fm_ridge_solution *solution)
{
    const fm_ridge_matrix *matrix = &problem->matrix;
    const size_t n_scores = problem->n_scores;
    const float slope = (float)problem->best.slope;
    int32_t *terms = FM_NEW(ctx, int32_t, matrix->n_columns);
    float *intercepts = FM_NEW_2D(ctx, float, matrix->n_columns, n_scores);
    float *coefficients = intercepts + n_scores;
    for (size_t k = 0; k < n_scores; k++)
        intercepts[k] = slope * fitted[k];
    for (int32_t term = 0; term < matrix->design.first_term[matrix->design.schema->n_features];
         term++) {
        const size_t column = (size_t)matrix->term_columns[term];
        fm_check_interrupts(ctx);
        if (column == 0)
            continue;
        const float factor = slope * matrix->factors[matrix->column_features[column]];
        for (size_t k = 0; k < n_scores; k++)
            coefficients[solution->n_terms * n_scores + k] = factor * fitted[column * n_scores + k];
        terms[solution->n_terms++] = term;
    }
    solution->terms = terms;
    solution->coefficients = coefficients;
    solution->intercepts = intercepts;
}

static double *convert_base_scores(fm_context *ctx, const fm_ridge_problem *problem,
                                   const float *base)
{
    double *scores = FM_NEW(ctx, double, problem->n_scores);
    for (size_t k = 0; k < problem->n_scores; k++)
        scores[k] = problem->target_center + log(problem->loss_scale) +
                    problem->score_scale * base[problem->n_scores > 1 ? k : FM_RIDGE_FULL_FOLD];
    return scores;
}

fm_ridge_solution fm_solve_ridge_problem(fm_context *ctx, fm_ridge_problem *problem,
                                         bool needs_out_of_fold_scores)
{
    size_t n_runs;
    const fm_ridge_run *runs = complete_runs(ctx, problem, needs_out_of_fold_scores, &n_runs);
    const float *fitted = runs[n_runs - 1].coefficients;
    fm_ridge_solution solution = {.design = problem->matrix.design,
                                  .score_scale = problem->score_scale,
                                  .base_scores =
                                      convert_base_scores(ctx, problem, runs[n_runs - 1].base),
                                  .importance = compute_importance(ctx, problem, fitted)};
    fm_free(ctx, problem->matrix.dense);
    fm_free(ctx, problem->matrix.entries);
    fm_free(ctx, problem->matrix.spans);
    set_coefficients(ctx, problem, fitted, &solution);
    if (needs_out_of_fold_scores)
        solution.out_of_fold_scores = collect_test_scores(ctx, problem, runs, n_runs);
    for (size_t i = 0; i < n_runs; i++)
        fm_free_ridge_run(ctx, &runs[i]);
    return solution;
}
