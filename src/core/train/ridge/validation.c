/* Chooses the ridge penalty on a geometric grid, by the loss on validation rows. */
#include <math.h>

#include "core/train/ridge/problem.h"

#define GRID_RATIO 3.0
#define MAX_GRID_STEPS 6                    /* in either direction */
#define MAX_SEARCHED_ROWS ((size_t)1000000) /* summed over the steps after the first */
/*
 * The search ends with a step that reduces the loss by less than this fraction, times the groups of
 * FM_RIDGE_LANES classes, to which the cost of a step is proportional.
 */
#define MIN_IMPROVEMENT_PER_GROUP 0.004
#define MAX_MIN_IMPROVEMENT 0.02
#define MIN_NULL_LOSS_FRACTION 0.001 /* also ends it, since a loss near 0 keeps improving */
#define MIN_VALIDATION_ROWS                                                                        \
    1500 /* with several scores, folds are added until they have this many */
#define MAX_VALIDATION_SCORES                                                                      \
    ((size_t)1 << 18) /* per run, but at least MIN_VALIDATION_ROWS rows                            \
                       */
#define MAX_SLOPE 4.0
#define MAX_SLOPE_ITERATIONS 6
#define SLOPE_RESOLUTION 0x1p-7
#define MIN_Z_STATISTIC 2.5

/* A loss, and its derivatives by the slope. */
typedef struct loss_derivatives {
    double loss, gradient, hessian;
} loss_derivatives;

typedef struct validation_sums {
    loss_derivatives total;
    double weight, squared_gradients;
} validation_sums;

static loss_derivatives evaluate_softmax(const float *base, const float *scores, size_t n_scores,
                                         size_t label, double slope)
{
    double maximum = -INFINITY, sum = 0, first_moment = 0, second_moment = 0;
    for (size_t k = 0; k < n_scores; k++)
        maximum = FM_MAX(maximum, base[k] + slope * scores[k]);
    for (size_t k = 0; k < n_scores; k++) {
        const double exponential = expf((float)(base[k] + slope * scores[k] - maximum));
        sum += exponential;
        first_moment += exponential * scores[k];
        second_moment += exponential * scores[k] * scores[k];
    }
    const double mean = first_moment / sum;
    return (loss_derivatives){log(sum) + maximum - base[label] - slope * scores[label],
                              mean - scores[label], second_moment / sum - mean * mean};
}

static loss_derivatives evaluate_row(const fm_ridge_problem *problem, const fm_ridge_run *run,
                                     size_t index, double slope)
{
    const size_t row = run->test_rows[index];
    const float *scores = run->test_scores + index * problem->n_scores;
    const double y = problem->y[row];
    if (problem->n_scores > 1)
        return evaluate_softmax(run->base, scores, problem->n_scores, (size_t)y, slope);
    const float base = run->base[problem->test_folds[row]];
    if (problem->config.loss == FM_LOSS_LOGISTIC)
        return evaluate_softmax((const float[]){0, base}, (const float[]){0, *scores}, 2, (size_t)y,
                                slope);
    const double z = *scores, score = base + slope * z;
    if (problem->config.loss == FM_LOSS_RESIDUAL)
        return (loss_derivatives){(score - y) * (score - y) / 2, (score - y) * z, z * z};
    const double mean = exp(FM_MIN(score, 100));
    return (loss_derivatives){mean - y + (y > 0 ? y * (log(y) - score) : 0), (mean - y) * z,
                              mean * z * z};
}

static validation_sums evaluate_candidate(fm_context *ctx, const fm_ridge_problem *problem,
                                          const fm_ridge_candidate *candidate, double slope)
{
    const size_t max_rows = FM_MAX(MAX_VALIDATION_SCORES / problem->n_scores, MIN_VALIDATION_ROWS);
    validation_sums sums = {.weight = 1e-30};
    for (const fm_ridge_run *run = candidate->runs; run < candidate->runs + candidate->n_runs;
         run++) {
        for (size_t i = 0; i < FM_MIN(run->n_test_rows, max_rows); i++) {
            const loss_derivatives row = evaluate_row(problem, run, i, slope);
            const double weight = problem->w[run->test_rows[i]];
            sums.total.loss += weight * row.loss;
            sums.total.gradient += weight * row.gradient;
            sums.total.hessian += weight * row.hessian;
            sums.weight += weight;
            sums.squared_gradients += weight * weight * row.gradient * row.gradient;
            fm_check_interrupts(ctx);
        }
    }
    return sums;
}

/* Sets the loss, and fits the slope by Newton's method, safeguarded by bisection. */
static void calibrate_candidate(fm_context *ctx, const fm_ridge_problem *problem,
                                fm_ridge_candidate *candidate)
{
    double slope = 1, low = 0, high = MAX_SLOPE;
    candidate->validation.loss = INFINITY;
    for (int i = 0; i < (problem->config.calibrates ? MAX_SLOPE_ITERATIONS : 1); i++) {
        const validation_sums sums = evaluate_candidate(ctx, problem, candidate, slope);
        if (i == 0 || sums.total.loss / sums.weight < candidate->validation.loss) {
            candidate->validation.loss = sums.total.loss / sums.weight;
            candidate->slope = slope;
        }
        *(sums.total.gradient > 0 ? &high : &low) = slope;
        double next = slope - sums.total.gradient / FM_MAX(sums.total.hessian, 1e-30);
        next = i == 0 ? FM_MAX(next, 0) : next;
        next = next >= low && next <= high ? next : (low + high) / 2;
        if (fabs(next - slope) < 2 * SLOPE_RESOLUTION)
            break;
        slope = round(next / SLOPE_RESOLUTION) * SLOPE_RESOLUTION;
    }
}

static size_t count_validation_runs(const fm_ridge_problem *problem)
{
    if (problem->n_scores == 1)
        return 1;
    const size_t fold_rows = problem->n_rows / (problem->n_folds + 1) + 1;
    return FM_MIN((MIN_VALIDATION_ROWS - 1) / fold_rows + 1, problem->n_folds);
}

/* Validates the `count` penalties from `lambda` upwards on the grid, in parallel. */
static void validate_penalties(fm_context *ctx, const fm_ridge_problem *problem, double lambda,
                               size_t count, fm_ridge_candidate *candidates)
{
    const size_t n_runs = count_validation_runs(problem);
    fm_ridge_run *runs = FM_NEW(ctx, fm_ridge_run, count * n_runs);
    for (size_t c = 0; c < count; c++, lambda *= GRID_RATIO) {
        candidates[c] = (fm_ridge_candidate){
            .lambda = lambda, .runs = runs + c * n_runs, .n_runs = n_runs, .slope = 1};
        for (size_t i = 0; i < n_runs; i++)
            runs[c * n_runs + i] = (fm_ridge_run){.fold = problem->folds[i], .lambda = lambda};
    }
    fm_execute_ridge_runs(ctx, problem, runs, count * n_runs);
    for (size_t c = 0; c < count; c++)
        calibrate_candidate(ctx, problem, &candidates[c]);
}

/*
 * Makes `candidate` the best one if it is better, and frees the other. Returns its loss relative to
 * the previous best one.
 */
static double keep_better_candidate(fm_context *ctx, fm_ridge_problem *problem,
                                    fm_ridge_candidate candidate)
{
    const double loss_ratio = candidate.validation.loss / problem->best.validation.loss;
    const fm_ridge_candidate rejected = loss_ratio < 1 ? problem->best : candidate;
    for (size_t i = 0; i < rejected.n_runs; i++)
        fm_free_ridge_run(ctx, &rejected.runs[i]);
    if (loss_ratio < 1)
        problem->best = candidate;
    return loss_ratio;
}

static void search_penalty(fm_context *ctx, fm_ridge_problem *problem)
{
    const double n_groups = (double)problem->width / FM_RIDGE_LANES;
    const double min_improvement =
        FM_MIN(MIN_IMPROVEMENT_PER_GROUP * n_groups, MAX_MIN_IMPROVEMENT);
    fm_ridge_candidate candidates[2];
    validate_penalties(ctx, problem, problem->unit_lambda, 2, candidates);
    problem->best = candidates[0];
    double loss_ratio = keep_better_candidate(ctx, problem, candidates[1]);
    const double step_ratio = loss_ratio < 1 ? GRID_RATIO : 1 / GRID_RATIO;
    loss_ratio = FM_MIN(loss_ratio, 1 / loss_ratio);
    const validation_sums null = evaluate_candidate(ctx, problem, &problem->best, 0);
    const double min_reduction = MIN_NULL_LOSS_FRACTION * null.total.loss / null.weight;
    const size_t max_steps = FM_MIN(MAX_SEARCHED_ROWS / problem->n_rows + 1, MAX_GRID_STEPS);
    for (size_t step = 0; step < max_steps && loss_ratio < 1 - min_improvement; step++) {
        if (problem->best.validation.loss * (1 - loss_ratio) < min_reduction * loss_ratio)
            break;
        validate_penalties(ctx, problem, problem->best.lambda * step_ratio, 1, candidates);
        loss_ratio = keep_better_candidate(ctx, problem, candidates[0]);
    }
}

fm_ridge_validation fm_choose_ridge_penalty(fm_context *ctx, fm_ridge_problem *problem)
{
    fm_ridge_candidate *best = &problem->best;
    *best = (fm_ridge_candidate){.lambda = problem->unit_lambda, .slope = 1};
    if (problem->n_folds > 0) {
        search_penalty(ctx, problem);
        /* The score test of a slope of 0. */
        const validation_sums null = evaluate_candidate(ctx, problem, best, 0);
        best->validation.null_loss = null.total.loss / null.weight;
        best->validation.is_significant =
            -null.total.gradient > MIN_Z_STATISTIC * sqrt(null.squared_gradients);
    }
    best->validation.alpha = best->lambda * problem->loss_scale / (double)problem->n_rows;
    return best->validation;
}
