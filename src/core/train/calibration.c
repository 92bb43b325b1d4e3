/*
 * Fits the calibration slope. It maximizes a concave likelihood in one variable, by Newton's method
 * inside a bracket. Each row's smoothed target gives the probability 1 / (total weight + 2) to the
 * highest-scoring other class.
 */
#include "core/train/calibration.h"

#include <math.h>

#include "core/base/threads.h"

#define MAX_CHUNKS 16
#define MIN_CHUNK_ROWS 4096

/* For scores no better than chance. In units of the mean absolute margin, so nearly flat. */
#define MIN_SLOPE 1e-3

typedef struct derivatives {
    double gradient, hessian;
} derivatives;

typedef struct calibration_problem {
    const double *scores, *y, *w;
    size_t n_rows;
    int32_t n_classes;
    double smoothing;
    double margin_scale; /* 1 / the mean absolute margin */
    double slope;
    size_t chunk_rows;
    derivatives chunk_sums[MAX_CHUNKS];
} calibration_problem;

static derivatives differentiate_binary_row(const calibration_problem *problem, size_t i)
{
    double margin =
        problem->scores[i] * (problem->y[i] == 1 ? problem->margin_scale : -problem->margin_scale);
    double error_probability = 1 / (1 + exp(problem->slope * margin));
    return (derivatives){(problem->smoothing - error_probability) * margin,
                         error_probability * (1 - error_probability) * margin * margin};
}

static double find_max_other_score(const double *scores, int32_t n_classes, int32_t actual)
{
    double max_other_score = -INFINITY;
    for (int32_t k = 0; k < n_classes; k++)
        if (k != actual && scores[k] > max_other_score)
            max_other_score = scores[k];
    return max_other_score;
}

static derivatives differentiate_multiclass_row(const calibration_problem *problem, size_t i)
{
    const double *scores = problem->scores + i * (size_t)problem->n_classes;
    int32_t actual = (int32_t)problem->y[i];
    double max_other_score = find_max_other_score(scores, problem->n_classes, actual);
    double max_score = fmax(max_other_score, scores[actual]);

    double total = 0, mean = 0, mean_square = 0;
    for (int32_t k = 0; k < problem->n_classes; k++) {
        double score = (scores[k] - max_score) * problem->margin_scale;
        double odds = exp(problem->slope * score);
        total += odds;
        mean += odds * score;
        mean_square += odds * score * score;
    }
    mean /= total;
    double target =
        scores[actual] - max_score + problem->smoothing * (max_other_score - scores[actual]);
    return (derivatives){mean - target * problem->margin_scale, mean_square / total - mean * mean};
}

static void differentiate_chunk(fm_context *ctx, void *arg, size_t chunk)
{
    calibration_problem *problem = arg;
    size_t end = FM_MIN(problem->n_rows, (chunk + 1) * problem->chunk_rows);
    derivatives sum = {0, 0};
    for (size_t i = chunk * problem->chunk_rows; i < end; i++) {
        derivatives row = problem->n_classes > 2 ? differentiate_multiclass_row(problem, i)
                                                 : differentiate_binary_row(problem, i);
        double weight = problem->w ? problem->w[i] : 1;
        sum.gradient += weight * row.gradient;
        sum.hessian += weight * row.hessian;
        if (i % 256 == 0)
            fm_check_interrupts(ctx);
    }
    problem->chunk_sums[chunk] = sum;
}

/* The derivatives of the negative log likelihood at problem->slope. */
static derivatives differentiate_loss(fm_context *ctx, calibration_problem *problem)
{
    size_t n_chunks = (problem->n_rows + problem->chunk_rows - 1) / problem->chunk_rows;
    fm_parallel_for(ctx, n_chunks, differentiate_chunk, problem);
    derivatives sum = {0, 0};
    for (size_t chunk = 0; chunk < n_chunks; chunk++) {
        sum.gradient += problem->chunk_sums[chunk].gradient;
        sum.hessian += problem->chunk_sums[chunk].hessian;
    }
    return sum;
}

double fm_fit_calibration_slope(fm_context *ctx, const double *scores, const double *y,
                                const double *w, size_t n_rows, int32_t n_classes)
{
    FM_ASSERT(n_classes >= 2);
    double total_weight = 0, sum_abs_margins = 0;
    for (size_t i = 0; i < n_rows; i++) {
        const double *row = scores + i * (size_t)(n_classes > 2 ? n_classes : 1);
        double margin =
            n_classes > 2 ? row[(size_t)y[i]] - find_max_other_score(row, n_classes, (int32_t)y[i])
                          : *row;
        fm_check_interrupts(ctx);
        total_weight += w ? w[i] : 1;
        sum_abs_margins += fabs(margin) * (w ? w[i] : 1);
    }
    calibration_problem problem = {.scores = scores,
                                   .y = y,
                                   .w = w,
                                   .n_rows = n_rows,
                                   .n_classes = n_classes,
                                   .smoothing = 1 / (fmax(total_weight, (double)n_rows) + 2),
                                   .margin_scale = total_weight / sum_abs_margins,
                                   .slope = 1,
                                   .chunk_rows = FM_MAX(MIN_CHUNK_ROWS, n_rows / MAX_CHUNKS + 1)};
    if (!(problem.margin_scale > 1e-200 && problem.margin_scale < 1e200))
        return 1;

    double low = 0, high = INFINITY;
    for (int step = 0; step < 60; step++) {
        derivatives current = differentiate_loss(ctx, &problem);
        if (current.gradient < 0)
            low = problem.slope;
        else
            high = problem.slope;
        double next = problem.slope - current.gradient / current.hessian;
        if (!(next >= low && next <= fmin(high, 16 * problem.slope)))
            next = isinf(high) ? 2 * low : (low + high) / 2;
        next = fmax(next, MIN_SLOPE);
        bool has_converged = fabs(next - problem.slope) <= 1e-7 * next;
        problem.slope = next;
        if (has_converged)
            break;
    }
    return problem.slope * problem.margin_scale;
}
