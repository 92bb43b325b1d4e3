/*
 * Dual coordinate ascent for a piecewise quadratic loss and many columns, as in LIBLINEAR.
 *
 * With an L2 penalty, β is -Σ weight a x / l2 over the rows' dual variables a, and the optimal a of
 * one row given the others has a closed form. The intercept must be unpenalized, so it is
 * represented as a penalized column plus an offset that accumulates that column's contribution
 * after each epoch (the method of multipliers).
 *
 * With several scores, score k is class k against the rest. These problems are independent, and
 * share only the reading of each row.
 */
#include <math.h>

#include "core/algorithms/linear/train/fit.h"
#include "core/algorithms/linear/train/shuffled.h"
#include "core/base/random.h"
#include "core/math/matrix.h"

#define MIN_DUAL_COLUMNS 200

typedef struct dual_state {
    fm_linear_fit *linear_fit;
    double smoothing;       /* see fm_loss */
    double inverse_penalty; /* 1 / (l2 * total weight) */
    fm_predictor predictor; /* of columns that are rescaled to have the same l2 */
    fm_tile tile;
    fm_shuffled_rows rows;
    double *offsets, *scores; /* per score */
    double *duals;            /* per row and score */
} dual_state;

/*
 * Sets `dual` to its optimum for tile row r and score k. Returns the row's violation of optimality,
 * or if the variable stays at a bound, its negated slack.
 */
static double update_dual(dual_state *state, size_t r, size_t k, double squared_norm, double *dual)
{
    const fm_loss *loss = &state->linear_fit->objective.loss;
    const double y = state->tile.y[r], score = state->offsets[k] + state->scores[k];
    double target, lower_bound = loss->min_gradient, upper_bound = loss->max_gradient;
    if (loss->type == FM_LOSS_MARGIN) {
        target = y == (state->predictor.n_scores > 1 ? (double)k : loss->positive_class) ? 1 : -1;
        if (*dual == 0 && target * score >= 1)
            return 1 - target * score;
        lower_bound = target > 0 ? -loss->max_gradient : 0;
        upper_bound = target > 0 ? 0 : loss->max_gradient;
    } else {
        target = (y - loss->center) / loss->scale;
    }
    double coefficient_step = state->tile.w[r] * state->inverse_penalty,
           denominator = coefficient_step * squared_norm + state->smoothing;
    double numerator = score - target + coefficient_step * squared_norm * *dual;
    double unclipped = copysign(fmax(fabs(numerator) - loss->epsilon, 0), numerator) / denominator;
    double clipped = fmin(fmax(unclipped, lower_bound), upper_bound), change = clipped - *dual;
    if (change == 0)
        return -fabs(unclipped - *dual) * denominator;
    *dual = clipped;
    FM_KERNELS(state->linear_fit->ctx, fm_tile)
        ->add_row(&state->tile, r, k, -coefficient_step * change, state->predictor.coefficients);
    return fabs(change) * denominator;
}

/* Returns the maximum of update_dual() over the scores. */
static double update_row(dual_state *state, size_t r, double *duals)
{
    const double squared_norm =
        FM_KERNELS(state->linear_fit->ctx, fm_tile)
            ->score_row(&state->tile, r, state->predictor.coefficients, state->scores);
    double max_violation = -INFINITY;
    for (size_t k = 0; k < state->predictor.n_scores; k++) {
        const double violation = update_dual(state, r, k, squared_norm, &duals[k]);
        max_violation = FM_MAX(max_violation, violation);
    }
    return max_violation;
}

/*
 * Removes the rows whose slack exceeds max_slack from the active set. Returns the largest
 * violation.
 */
static double run_epoch(dual_state *state, size_t *n_active, double max_slack)
{
    fm_context *ctx = state->linear_fit->ctx;
    const fm_column_packing *packing = &state->predictor.packing;
    uint32_t *order = state->rows.order;
    size_t n_kept = 0;
    double max_violation = 0;
    for (size_t first = 0; first < *n_active; first += state->tile.capacity) {
        fm_block rows = fm_gather_shuffled_rows(&state->rows, first,
                                                FM_MIN(state->tile.capacity, *n_active - first));
        fm_check_interrupts(ctx);
        FM_KERNELS(ctx, fm_tile)->load(&state->tile, &rows, 0, rows.n_rows);
        for (size_t r = 0; r < rows.n_rows; r++) {
            uint32_t row = order[first + r];
            double violation = update_row(state, r, state->duals + row * state->predictor.n_scores);
            max_violation = fmax(max_violation, violation);
            if (violation >= -max_slack) {
                order[first + r] = order[n_kept];
                order[n_kept++] = row;
            }
        }
    }
    *n_active = n_kept;
    for (size_t k = 0; k < state->predictor.n_scores; k++) {
        double offset_change =
            state->predictor.coefficients[k * packing->first_sparse + packing->n_values] *
            packing->fill[packing->n_values];
        state->offsets[k] += offset_change;
        max_violation = fmax(max_violation, fabs(offset_change));
    }
    return max_violation;
}

static bool run_epochs(dual_state *state)
{
    const fm_linear_fit *linear_fit = state->linear_fit;
    size_t n_rows = linear_fit->objective.data->n_rows, n_active = n_rows;
    double max_violation = INFINITY;
    for (size_t epoch = 0; epoch < linear_fit->solver.max_iter; epoch++) {
        bool is_full_epoch = n_active == n_rows;
        fm_reshuffle_rows(linear_fit->ctx, &state->rows, n_active,
                          fm_random(linear_fit->fit->config->seed, epoch));
        max_violation = run_epoch(state, &n_active, max_violation);
        bool is_within_tol = max_violation <= 10 * linear_fit->solver.tol;
        if (is_within_tol && is_full_epoch)
            return true;
        if (is_within_tol || epoch % 20 == 19)
            n_active = n_rows;
    }
    return false;
}

/* Gives every column the penalty `l2`, and the intercept's column a small part of a row's norm. */
static void rescale_columns(dual_state *state, double l2)
{
    const fm_problem *problem = &state->linear_fit->problem;
    fm_column_packing *packing = &state->predictor.packing;
    double squared_norm = 0; /* of a typical row */
    for (size_t j = 1; j < problem->n_columns; j++) {
        size_t packed_index = (size_t)packing->packed_index[problem->columns[j]],
               i = j * problem->n_scores;
        squared_norm += problem->mean_square[i] * l2 / problem->l2[i];
        if (packed_index < packing->n_values)
            packing->factor[packed_index] *= sqrt(l2 / problem->l2[i]);
    }
    packing->fill[packing->n_values] =
        sqrt(squared_norm * fmin(5 / (double)state->linear_fit->fit->n_rows, 1));
}

bool fm_linear_suits_dual_ascent(const fm_linear_fit *linear_fit)
{
    size_t n = linear_fit->problem.n_columns;
    return fm_dataset_is_in_memory(linear_fit->objective.data) && n > MIN_DUAL_COLUMNS &&
           (2 * n > linear_fit->fit->n_rows || n > FM_MAX_HESSIAN_COEFFICIENTS ||
            fm_linear_has_sparse_features(linear_fit));
}

bool fm_linear_run_dual_ascent(fm_linear_fit *linear_fit, double smoothing)
{
    fm_context *ctx = linear_fit->ctx;
    const fm_problem *problem = &linear_fit->problem;
    const fm_dataset *data = linear_fit->objective.data;
    const size_t n_scores = problem->n_scores;
    FM_ASSERT(linear_fit->objective.loss.type == FM_LOSS_MARGIN ||
              (linear_fit->objective.loss.type == FM_LOSS_RESIDUAL && n_scores == 1));
    FM_ASSERT(problem->n_columns > 0 && problem->columns[0] == 0);

    double l2 = linear_fit->alpha * linear_fit->coefficient_unit *
                (linear_fit->coefficient_unit / linear_fit->solver.loss_scale);
    fm_mark mark = fm_get_mark(ctx);
    dual_state state = {.linear_fit = linear_fit,
                        .smoothing = smoothing,
                        .inverse_penalty = 1 / (l2 * linear_fit->profile.weight),
                        .predictor = fm_predictor_new(ctx, problem, linear_fit->beta),
                        .offsets = fm_memdup(ctx, linear_fit->beta, n_scores, sizeof(double)),
                        .scores = FM_NEW(ctx, double, n_scores),
                        .duals = FM_ZEROS_2D(ctx, double, data->n_rows, n_scores)};
    const fm_column_packing *packing = &state.predictor.packing;
    for (size_t k = 0; k < n_scores; k++)
        state.predictor.coefficients[k * packing->first_sparse + packing->n_values] = 0;
    state.tile = fm_tile_new(ctx, packing, n_scores, false);
    state.rows =
        fm_shuffled_rows_new(ctx, data, state.tile.capacity,
                             fm_dataset_compute_shuffle(ctx, data, linear_fit->fit->config->seed));
    rescale_columns(&state, l2);
    const bool converged = run_epochs(&state);
    if (converged) {
        fm_unpack_columns(&state.predictor, problem, state.predictor.coefficients, 1,
                          linear_fit->beta);
        for (size_t i = 0; i < fm_count_coefficients(problem); i++)
            linear_fit->beta[i] =
                i < n_scores ? state.offsets[i] : linear_fit->beta[i] * sqrt(l2 / problem->l2[i]);
    }
    fm_release_to_mark(ctx, mark);
    if (converged && n_scores == 1)
        fm_linear_record_loss(linear_fit, smoothing);
    return converged;
}
