/*
 * Stochastic gradient descent, with the variance reduction of Prox-SVRG (Xiao and Zhang 2014).
 *
 * Each epoch starts from the exact gradient at a snapshot of the coefficients, and a batch only
 * estimates the change of the gradient since then. The variance therefore vanishes at the minimum,
 * so a constant step converges and the zeros of an L1 penalty are exact.
 */
#include <math.h>
#include <string.h>

#include "core/algorithms/linear/train/fit.h"
#include "core/algorithms/linear/train/shuffled.h"
#include "core/base/random.h"
#include "core/math/matrix.h"

typedef struct svrg_state {
    fm_linear_fit *linear_fit;
    size_t n_coefficients, batch_size;
    fm_shuffled_rows rows;
    fm_tile tile;
    fm_predictor current, snapshot;
    double *snapshot_row_gradients, *packed_gradient;
    double *snapshot_gradient, *gradient_estimate;
} svrg_state;

/* Adds the change in these rows' gradient since the snapshot to packed_gradient. */
static void add_gradient_change(svrg_state *state, const fm_block *rows, size_t first, size_t count)
{
    fm_context *ctx = state->linear_fit->ctx;
    const fm_tile_kernels *kernels = FM_KERNELS(ctx, fm_tile);
    const fm_loss_kernels *losses = FM_KERNELS(ctx, fm_loss);
    fm_tile *tile = &state->tile;
    double *row_gradients = tile->loss.gradients;
    kernels->load(tile, rows, first, count);
    kernels->score(tile, state->snapshot.coefficients);
    tile->loss.gradients = state->snapshot_row_gradients;
    losses->evaluate(&state->linear_fit->objective.loss, &tile->loss);
    kernels->score(tile, state->current.coefficients);
    tile->loss.gradients = row_gradients;
    losses->evaluate(&state->linear_fit->objective.loss, &tile->loss);
    for (size_t k = 0; k < tile->loss.n_scores; k++)
        for (size_t i = k * FM_TILE_ROWS; i < k * FM_TILE_ROWS + count; i++)
            row_gradients[i] -= state->snapshot_row_gradients[i];
    kernels->add_gradient(tile, state->packed_gradient);
}

static void apply_batch_step(svrg_state *state, size_t n_rows, double rate, double *beta)
{
    FM_ASSERT(n_rows > 0 && n_rows <= state->batch_size);

    const fm_linear_fit *linear_fit = state->linear_fit;
    double mean_weight = linear_fit->profile.weight / (double)linear_fit->objective.data->n_rows;
    fm_unpack_columns(&state->current, &linear_fit->problem, state->packed_gradient,
                      1 / (mean_weight * (double)n_rows), state->gradient_estimate);
    memset(state->packed_gradient, 0,
           state->current.n_scores * state->current.packing.n_packed_columns * sizeof(double));
    fm_axpy(linear_fit->ctx, state->n_coefficients, 1, state->snapshot_gradient,
            state->gradient_estimate);
    /* The last batch may be smaller and have more variance, so its step is shorter. */
    fm_apply_proximal_step(&linear_fit->problem, rate * (double)n_rows / (double)state->batch_size,
                           state->gradient_estimate, beta);
    fm_set_predictor_coefficients(&state->current, &linear_fit->problem, beta);
}

static void run_epoch(svrg_state *state, uint64_t key, double rate, double *beta)
{
    const fm_linear_fit *linear_fit = state->linear_fit;
    size_t n_rows = linear_fit->objective.data->n_rows, n_batch_rows = 0;
    fm_reshuffle_rows(linear_fit->ctx, &state->rows, n_rows, key);
    fm_set_predictor_coefficients(&state->snapshot, &linear_fit->problem, beta);
    fm_set_predictor_coefficients(&state->current, &linear_fit->problem, beta);
    for (size_t first = 0; first < n_rows; first += state->tile.capacity) {
        fm_block rows = fm_gather_shuffled_rows(&state->rows, first,
                                                FM_MIN(state->tile.capacity, n_rows - first));
        for (size_t r = 0, count; r < rows.n_rows; r += count) {
            fm_check_interrupts(linear_fit->ctx);
            count = FM_MIN(state->batch_size - n_batch_rows, rows.n_rows - r);
            add_gradient_change(state, &rows, r, count);
            n_batch_rows += count;
            if (n_batch_rows == state->batch_size || first + r + count == n_rows) {
                apply_batch_step(state, n_batch_rows, rate, beta);
                n_batch_rows = 0;
            }
        }
    }
}

/* state->tile points into `state`, which must not be moved afterwards. */
static void init_state(svrg_state *state, fm_linear_fit *linear_fit, size_t batch_size)
{
    FM_ASSERT(batch_size > 0);

    fm_context *ctx = linear_fit->ctx;
    const fm_dataset *data = linear_fit->objective.data;
    if (!fm_dataset_is_in_memory(data))
        fm_fail(ctx, FM_OUT_OF_MEMORY,
                "Set \"solver\" to auto or gd, or raise fitmodel.max_memory.",
                "the sgd and minibatch solvers need all rows in memory");
    *state =
        (svrg_state){.linear_fit = linear_fit,
                     .n_coefficients = fm_count_coefficients(&linear_fit->problem),
                     .batch_size = FM_MIN(batch_size, data->n_rows),
                     .current = fm_predictor_new(ctx, &linear_fit->problem, linear_fit->beta),
                     .snapshot = fm_predictor_new(ctx, &linear_fit->problem, linear_fit->beta)};
    size_t n_scores = linear_fit->problem.n_scores;
    state->tile = fm_tile_new(ctx, &state->snapshot.packing, n_scores, false);
    uint32_t *order =
        linear_fit->fit->source_order
            ? fm_memdup(ctx, linear_fit->fit->source_order, data->n_rows, sizeof *order)
            : fm_dataset_compute_shuffle(ctx, data, linear_fit->fit->config->seed);
    state->rows = fm_shuffled_rows_new(ctx, data, state->tile.capacity, order);
    state->snapshot_row_gradients =
        FM_NEW(ctx, double, FM_TILE_ROWS *n_scores + 2 * state->n_coefficients);
    state->snapshot_gradient = state->snapshot_row_gradients + n_scores * FM_TILE_ROWS;
    state->gradient_estimate = state->snapshot_gradient + state->n_coefficients;
    state->packed_gradient =
        FM_ZEROS_2D(ctx, double, n_scores, state->current.packing.n_packed_columns);
}

/*
 * A scaled row has a mean squared norm of 1 per column, which bounds the Hessian and gives
 * max_rate. An epoch that increases the objective is rejected and the rate halved. After an
 * accepted epoch the rate grows by 10%.
 */
bool fm_linear_run_sgd(fm_linear_fit *linear_fit, size_t batch_size)
{
    fm_context *ctx = linear_fit->ctx;
    const fm_problem *problem = &linear_fit->problem;
    fm_solver *solver = &linear_fit->solver;
    fm_mark mark = fm_get_mark(ctx);
    svrg_state state;
    init_state(&state, linear_fit, batch_size);
    double *trial = FM_NEW(ctx, double, 2 * state.n_coefficients),
           *trial_gradient = trial + state.n_coefficients;
    solver->loss = problem->evaluate(ctx, problem, linear_fit->beta, state.snapshot_gradient, NULL);
    double initial_objective = solver->loss + fm_compute_penalty(problem, linear_fit->beta),
           objective = initial_objective;

    bool has_fixed_rate = solver->learning_rate > 0, converged;
    double steps_per_epoch = (double)linear_fit->objective.data->n_rows / (double)state.batch_size;
    double max_rate = 1 / (1 + (double)problem->n_columns / (double)state.batch_size);
    double rate =
        has_fixed_rate ? solver->learning_rate : fmin(max_rate / 2, 100 / steps_per_epoch);
    size_t epoch = 0;
    for (uint64_t attempt = 0;
         !(converged = fm_compute_kkt_violation(problem, linear_fit->beta,
                                                state.snapshot_gradient) <= solver->tol) &&
         epoch < solver->max_iter && rate > 1e-30;
         attempt++) {
        memcpy(trial, linear_fit->beta, state.n_coefficients * sizeof *trial);
        run_epoch(&state, fm_random(linear_fit->fit->config->seed, attempt), rate, trial);
        double loss = problem->evaluate(ctx, problem, trial, trial_gradient, NULL);
        double trial_objective = loss + fm_compute_penalty(problem, trial);
        if (has_fixed_rate) {
            fm_check_divergence(ctx, solver, initial_objective, trial_objective, epoch + 1);
        } else if (!(trial_objective <= objective * (1 + 1e-15))) {
            rate /= 2;
            continue;
        } else {
            rate *= 1.1;
        }
        memcpy(linear_fit->beta, trial, state.n_coefficients * sizeof *trial);
        memcpy(state.snapshot_gradient, trial_gradient, state.n_coefficients * sizeof *trial);
        solver->loss = loss;
        objective = trial_objective;
        epoch++;
        fm_record_iteration(ctx, solver, objective);
    }
    fm_release_to_mark(ctx, mark);
    return converged;
}
