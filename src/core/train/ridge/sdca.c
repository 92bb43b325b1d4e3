/*
 * Runs stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013) from zero, and averages
 * the coefficients over the last epoch.
 *
 * The epochs that it needs grow with unit_lambda / lambda. At the best lambda that ratio is the
 * signal-to-noise ratio, whatever the size of the problem, so a few epochs suffice.
 */
#include <math.h>

#include "core/base/random.h"
#include "core/base/threads.h"
#include "core/train/ridge/sdca_kernels.h"

#define MIN_EPOCHS 3
#define EPOCHS_PER_ROOT_RATIO 2
#define MAX_EPOCHS 30
/* On a large table the epochs are limited to this many row updates, or to MIN_EPOCHS + 1. */
#define MAX_ROW_UPDATES 5e6
/* Between checks for interrupts. */
#define CHUNK_COEFFICIENTS ((size_t)1 << 22)
#define PRIOR_WEIGHT 0.01 /* keeps the base score of an absent class finite */

typedef struct run_job {
    const fm_ridge_problem *problem;
    fm_ridge_run *runs;
} run_job;

/* The bits of the folds that `run` fits. */
static unsigned get_run_folds(const fm_ridge_problem *problem, const fm_ridge_run *run)
{
    return problem->n_scores > 1 ? 1u << run->fold : (1u << FM_RIDGE_LANES) - 1;
}

static void compute_base_scores(fm_context *ctx, const fm_ridge_problem *problem, fm_ridge_run *run)
{
    const size_t width = problem->width;
    double *sums = FM_ZEROS(ctx, double, 2 * width), *weights = sums + width;
    for (size_t row = 0; row < problem->n_rows; row++) {
        const unsigned folds = problem->training_folds[row];
        if (problem->n_scores > 1)
            sums[(size_t)problem->y[row]] += folds >> run->fold & 1 ? problem->w[row] : 0;
        for (size_t k = 0; problem->n_scores == 1 && k < width; k++) {
            const double weight = (folds >> k & 1) * (double)problem->w[row];
            sums[k] += weight * problem->y[row];
            weights[k] += weight;
        }
        fm_check_interrupts_at_row(ctx, row);
    }
    for (size_t k = 0; k < width; k++) {
        const double sum = sums[k] + PRIOR_WEIGHT, weight = weights[k] + 2 * PRIOR_WEIGHT;
        switch (problem->config.loss) {
        case FM_LOSS_SOFTMAX:
            run->base[k] = k < problem->n_scores ? (float)log(sum) : -INFINITY;
            break;
        case FM_LOSS_LOGISTIC:
            run->base[k] = (float)log(sum / (weight - sum));
            break;
        case FM_LOSS_POISSON:
            run->base[k] = (float)log(sum / weight);
            break;
        default:
            run->base[k] = (float)(sums[k] / weight);
        }
    }
}

/* Returns the training rows of `run`, followed by padding for prefetches. */
static uint32_t *list_training_rows(fm_context *ctx, const fm_ridge_problem *problem,
                                    const fm_ridge_run *run, size_t *count)
{
    uint32_t *rows = FM_ZEROS(ctx, uint32_t, problem->n_rows + FM_SDCA_PREFETCH_ROWS);
    *count = 0;
    for (size_t row = 0; row < problem->n_rows; row++)
        if (problem->training_folds[row] & get_run_folds(problem, run))
            rows[(*count)++] = (uint32_t)row;
    return rows;
}

static void permute_rows(fm_context *ctx, uint32_t *rows, size_t count, uint64_t seed)
{
    for (size_t i = 1; i < count; i++) {
        const size_t other = fm_random_to_index(fm_random(seed, i), i + 1);
        const uint32_t row = rows[i];
        rows[i] = rows[other];
        rows[other] = row;
        fm_check_interrupts_at_row(ctx, i);
    }
}

/* The length of the prefix of `rows` to process before the next check for interrupts. */
static size_t count_chunk_rows(const fm_ridge_problem *problem, const uint32_t *rows, size_t count)
{
    const fm_ridge_matrix *matrix = &problem->matrix;
    size_t n_rows = 0;
    for (size_t cost = 0; n_rows < count && cost < CHUNK_COEFFICIENTS; n_rows++)
        cost += (matrix->spans[rows[n_rows]].count + matrix->n_dense + 16) * problem->width;
    return n_rows;
}

static void run_epochs(fm_context *ctx, const fm_sdca_state *state, const fm_ridge_run *run)
{
    const fm_ridge_problem *problem = state->problem;
    const fm_sdca_kernels *kernels = FM_KERNELS(ctx, fm_sdca);
    const double ratio = problem->unit_lambda / run->lambda;
    const double max_epochs =
        FM_MIN(FM_MAX(MAX_ROW_UPDATES / (double)problem->n_rows, MIN_EPOCHS + 1), MAX_EPOCHS);
    const size_t n_epochs =
        (size_t)FM_MIN(MIN_EPOCHS + EPOCHS_PER_ROOT_RATIO * sqrt(ratio) + 0.5, max_epochs);
    size_t n_rows, count;
    uint32_t *rows = list_training_rows(ctx, problem, run, &n_rows);
    for (size_t epoch = 0; epoch < n_epochs; epoch++) {
        const float lag_step = epoch + 1 == n_epochs ? 1 / (float)n_rows : 0;
        permute_rows(ctx, rows, n_rows, fm_random(problem->config.seed, epoch));
        for (size_t first = 0; first < n_rows; first += count) {
            count = count_chunk_rows(problem, rows + first, n_rows - first);
            kernels->update_rows(state, rows + first, count, first, lag_step);
            fm_check_interrupts(ctx);
        }
    }
    /* The mean of the last epoch's iterates lacks the fraction i / n_rows of step i. */
    for (size_t first = 0; first < n_rows; first += count) {
        count = count_chunk_rows(problem, rows + first, n_rows - first);
        kernels->add_rows(state, rows + first, count);
        fm_check_interrupts(ctx);
    }
}

/* Copies the scores of `fold` from the `width` values at `lanes`. */
static void extract_scores(const fm_ridge_problem *problem, const float *lanes, size_t fold,
                           float *scores)
{
    for (size_t k = 0; k < problem->n_scores; k++)
        scores[k] = lanes[problem->n_scores > 1 ? k : fold];
}

static void score_test_rows(fm_context *ctx, const fm_sdca_state *state, fm_ridge_run *run)
{
    const fm_ridge_problem *problem = state->problem;
    const unsigned folds = get_run_folds(problem, run) & ~(1u << FM_RIDGE_FULL_FOLD);
    size_t count = 0;
    for (size_t row = 0; row < problem->n_rows; row++)
        count += folds >> problem->test_folds[row] & 1;
    run->test_rows = fm_alloc_for_caller(ctx, count, sizeof(uint32_t));
    run->test_scores = fm_alloc_for_caller(ctx, count, problem->n_scores * sizeof(float));
    for (size_t row = 0; row < problem->n_rows; row++) {
        if (!(folds >> problem->test_folds[row] & 1))
            continue;
        FM_KERNELS(ctx, fm_sdca)->score_row(state, row, state->scratch);
        extract_scores(problem, state->scratch, problem->test_folds[row],
                       run->test_scores + run->n_test_rows * problem->n_scores);
        run->test_rows[run->n_test_rows++] = (uint32_t)row;
        fm_check_interrupts(ctx);
    }
}

static void execute_run(fm_context *ctx, void *arg, size_t index)
{
    const fm_ridge_problem *problem = ((const run_job *)arg)->problem;
    fm_ridge_run *run = &((const run_job *)arg)->runs[index];
    const size_t width = problem->width, n_columns = problem->matrix.n_columns;
    run->base = fm_alloc_for_caller(ctx, width, sizeof(float));
    compute_base_scores(ctx, problem, run);
    const fm_sdca_state state = {.problem = problem,
                                 .inverse_lambda = (float)(1 / run->lambda),
                                 .base = run->base,
                                 .coefficients = FM_ZEROS_2D(ctx, float, n_columns, width),
                                 .duals = FM_ZEROS_2D(ctx, float, problem->n_rows, width),
                                 .scratch = FM_NEW(ctx, float, 2 * width)};
    run_epochs(ctx, &state, run);
    fm_free(ctx, state.duals);
    score_test_rows(ctx, &state, run);
    if (!(get_run_folds(problem, run) >> FM_RIDGE_FULL_FOLD))
        return;
    run->coefficients = fm_alloc_for_caller(ctx, n_columns, problem->n_scores * sizeof(float));
    for (size_t column = 0; column < n_columns; column++) {
        extract_scores(problem, state.coefficients + column * width, FM_RIDGE_FULL_FOLD,
                       run->coefficients + column * problem->n_scores);
        fm_check_interrupts(ctx);
    }
}

void fm_execute_ridge_runs(fm_context *ctx, const fm_ridge_problem *problem, fm_ridge_run *runs,
                           size_t n_runs)
{
    /* Uses fewer threads if the memory budget is too small for a run on each. */
    const size_t run_bytes =
        (problem->n_rows + problem->matrix.n_columns) * problem->width * sizeof(float);
    const size_t batch_runs = FM_MAX(fm_get_available_memory(ctx) / (2 * run_bytes), 1);
    for (size_t first = 0; first < n_runs; first += batch_runs)
        fm_parallel_for(ctx, FM_MIN(batch_runs, n_runs - first), execute_run,
                        &(run_job){problem, runs + first});
}

void fm_free_ridge_run(fm_context *ctx, const fm_ridge_run *run)
{
    fm_free(ctx, run->base);
    fm_free(ctx, run->coefficients);
    fm_free(ctx, run->test_rows);
    fm_free(ctx, run->test_scores);
}
