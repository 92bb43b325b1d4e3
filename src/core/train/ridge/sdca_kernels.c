/*
 * Steps of stochastic dual coordinate ascent. A row's dual implies a prediction q = y - dual, and
 * its score another, p. The step is Newton's for the equation p = q, with the Hessian taken midway
 * between them, which bounds the change in a log-scale score without a line search.
 *
 * No multiply-add is fused, and sums across lanes have a fixed order.
 */
#include "core/train/ridge/sdca_kernels.h"

#include "core/math/simd.h"

#define GROUP_VECTORS (FM_RIDGE_LANES / FM_LANESF)
/* The groups of FM_RIDGE_LANES coefficients that one pass over a row keeps in registers. */
#define MAX_PASS_GROUPS 5
#define MIN_PREFETCHED_COLUMNS 32768 /* fewer stay in the CPU cache */
#define MAX_LOG_SCORE 40.0f          /* keeps exp() and its products finite and normal */

/* Adds a column's coefficients times `value` to `sums`, or with is_update the reverse. */
FM_INLINE void process_column(float *coefficients, float value, fm_vecf *sums, size_t n_vectors,
                              bool is_update)
{
    FM_UNROLL
    for (size_t v = 0; v < n_vectors; v++) {
        float *lanes = coefficients + v * FM_LANESF;
        if (is_update)
            fm_storef(lanes, fm_loadf(lanes) + value * sums[v]);
        else
            sums[v] += value * fm_loadf(lanes);
    }
}

FM_INLINE void process_groups(const fm_sdca_state *state, size_t row, size_t offset, float *values,
                              size_t n_groups, bool is_update)
{
    const fm_ridge_matrix *matrix = &state->problem->matrix;
    const size_t width = state->problem->width, n_vectors = n_groups * GROUP_VECTORS;
    const size_t n_dense = matrix->n_dense, n_entries = matrix->spans[row].count;
    const float *dense = matrix->dense + row * n_dense;
    const fm_sparse_entry *entries = matrix->entries + matrix->spans[row].first;
    float *coefficients = state->coefficients + offset;
    fm_vecf sums[MAX_PASS_GROUPS * GROUP_VECTORS];
    FM_UNROLL
    for (size_t v = 0; v < n_vectors; v++)
        sums[v] = is_update ? fm_loadf(values + offset + v * FM_LANESF) : fm_splatf(0);
    for (size_t column = 0; column < n_dense; column++)
        process_column(coefficients + column * width, dense[column], sums, n_vectors, is_update);
    for (size_t i = 0; i < n_entries; i++)
        process_column(coefficients + (size_t)entries[i].index * width, entries[i].value, sums,
                       n_vectors, is_update);
    if (is_update)
        return;
    FM_UNROLL
    for (size_t v = 0; v < n_vectors; v++)
        fm_storef(values + offset + v * FM_LANESF, sums[v]);
}

FM_INLINE void process_row(const fm_sdca_state *state, size_t row, float *values, bool is_update)
{
    const size_t width = state->problem->width;
    for (size_t offset = 0; offset < width; offset += MAX_PASS_GROUPS * FM_RIDGE_LANES) {
        const size_t n_groups = (width - offset) / FM_RIDGE_LANES;
        if (n_groups == 1)
            process_groups(state, row, offset, values, 1, is_update);
        else if (n_groups == 2)
            process_groups(state, row, offset, values, 2, is_update);
        else if (n_groups == 3)
            process_groups(state, row, offset, values, 3, is_update);
        else if (n_groups == 4)
            process_groups(state, row, offset, values, 4, is_update);
        else
            process_groups(state, row, offset, values, MAX_PASS_GROUPS, is_update);
    }
}

static void score_row(const fm_sdca_state *state, size_t row, float *scores)
{
    process_row(state, row, scores, false);
}

static void add_row(const fm_sdca_state *state, size_t row, float *steps)
{
    process_row(state, row, steps, true);
}

FM_INLINE fm_vec_i32 get_lane_indexes(size_t first)
{
    static const int32_t indexes[FM_RIDGE_LANES] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                    8, 9, 10, 11, 12, 13, 14, 15};
    return fm_load_i32(indexes) + (int32_t)first;
}

FM_INLINE fm_vecf compute_bounded_exp(fm_vecf x)
{
    return fm_expf(fm_minf(fm_maxf(x, fm_splatf(-MAX_LOG_SCORE)), fm_splatf(MAX_LOG_SCORE)));
}

/* Replaces the scores in `values` by the dual steps. `gain` is d score / d dual. */
FM_INLINE void compute_lane_steps(const fm_sdca_state *state, size_t row, float gain, float *values)
{
    static const int32_t bits[FM_RIDGE_LANES] = {
        1 << 0, 1 << 1, 1 << 2,  1 << 3,  1 << 4,  1 << 5,  1 << 6,  1 << 7,
        1 << 8, 1 << 9, 1 << 10, 1 << 11, 1 << 12, 1 << 13, 1 << 14, 1 << 15};
    const fm_ridge_problem *problem = state->problem;
    const fm_vecf zero = fm_splatf(0);
    for (size_t k = 0; k < FM_RIDGE_LANES; k += FM_LANESF) {
        const fm_vecf q = problem->y[row] - fm_loadf(state->duals + row * FM_RIDGE_LANES + k);
        fm_vecf p = fm_loadf(values + k) + fm_loadf(state->base + k), hessian = fm_splatf(1);
        if (problem->config.loss == FM_LOSS_LOGISTIC) {
            p = 1 / (1 + compute_bounded_exp(-p));
            const fm_vecf middle = 0.5f * (p + q);
            hessian = fm_absf(middle * (1 - middle));
        } else if (problem->config.loss == FM_LOSS_POISSON) {
            p = compute_bounded_exp(p);
            hessian = 0.5f * (p + fm_absf(q));
        }
        const fm_vec_i32 is_training = (fm_load_i32(bits + k) & problem->training_folds[row]) != 0;
        fm_storef(values + k, fm_selectf(is_training, (q - p) / (1 + gain * hessian), zero));
    }
}

/* Reduces FM_RIDGE_LANES partial results, by halving. */
FM_INLINE float reduce_group(const fm_vecf *group, bool is_maximum)
{
    float lanes[FM_RIDGE_LANES];
    memcpy(lanes, group, sizeof lanes);
    FM_UNROLL
    for (size_t half = FM_RIDGE_LANES / 2; half > 0; half /= 2) {
        FM_UNROLL
        for (size_t i = 0; i < half; i++)
            lanes[i] = is_maximum ? FM_MAX(lanes[i], lanes[i + half]) : lanes[i] + lanes[i + half];
    }
    return lanes[0];
}

/* Replaces the scores in `values` by exponentials, and returns their sum. */
FM_INLINE float exponentiate_scores(const fm_sdca_state *state, float *values)
{
    const size_t width = state->problem->width;
    fm_vecf maxima[GROUP_VECTORS], sums[GROUP_VECTORS];
    for (size_t v = 0; v < GROUP_VECTORS; v++) {
        maxima[v] = fm_splatf(-INFINITY);
        sums[v] = fm_splatf(0);
    }
    for (size_t k = 0; k < width; k += FM_LANESF) {
        const fm_vecf scores = fm_loadf(values + k) + fm_loadf(state->base + k);
        fm_storef(values + k, scores);
        maxima[0] = fm_maxf(maxima[0], scores);
    }
    const float maximum = reduce_group(maxima, true);
    for (size_t first = 0; first < width; first += FM_RIDGE_LANES) {
        FM_UNROLL
        for (size_t v = 0; v < GROUP_VECTORS; v++) {
            const size_t k = first + v * FM_LANESF;
            const fm_vecf exponentials =
                fm_selectf(get_lane_indexes(k) < (int32_t)state->problem->n_scores,
                           compute_bounded_exp(fm_loadf(values + k) - maximum), fm_splatf(0));
            fm_storef(values + k, exponentials);
            sums[v] += exponentials;
        }
    }
    return reduce_group(sums, false);
}

/* As compute_lane_steps(), with the Hessian diag(h) - h h' / Σ h, so that the steps sum to 0. */
FM_INLINE void compute_softmax_steps(const fm_sdca_state *state, size_t row, float gain,
                                     float *values)
{
    const size_t width = state->problem->width;
    const int32_t label = (int32_t)state->problem->y[row];
    const float inverse_sum = 1 / exponentiate_scores(state, values);
    float *slopes = state->scratch + width;
    fm_vecf step_sums[GROUP_VECTORS] = {{0}}, slope_sums[GROUP_VECTORS] = {{0}};
    for (size_t first = 0; first < width; first += FM_RIDGE_LANES) {
        FM_UNROLL
        for (size_t v = 0; v < GROUP_VECTORS; v++) {
            const size_t k = first + v * FM_LANESF;
            const fm_vecf p = fm_loadf(values + k) * inverse_sum;
            const fm_vecf q = fm_selectf(get_lane_indexes(k) == label, fm_splatf(1), fm_splatf(0)) -
                              fm_loadf(state->duals + row * width + k);
            const fm_vecf hessian = 0.5f * (p + fm_absf(q)), damping = 1 / (1 + gain * hessian);
            fm_storef(values + k, (q - p) * damping);
            fm_storef(slopes + k, hessian * damping);
            step_sums[v] += (q - p) * damping;
            slope_sums[v] += hessian * damping;
        }
    }
    const float multiplier = reduce_group(step_sums, false) / reduce_group(slope_sums, false);
    for (size_t k = 0; k < width; k += FM_LANESF)
        fm_storef(values + k, fm_loadf(values + k) - multiplier * fm_loadf(slopes + k));
}

/* `rows` points at the current row. */
FM_INLINE void prefetch_rows(const fm_sdca_state *state, const uint32_t *rows)
{
    const fm_ridge_problem *problem = state->problem;
    const fm_ridge_matrix *matrix = &problem->matrix;
    const size_t far_row = rows[FM_SDCA_PREFETCH_ROWS], row = rows[FM_SDCA_PREFETCH_ROWS / 2];
    __builtin_prefetch(matrix->spans + far_row);
    __builtin_prefetch(problem->y + row);
    __builtin_prefetch(problem->w + row);
    __builtin_prefetch(problem->training_folds + row);
    __builtin_prefetch(matrix->dense + row * matrix->n_dense);
    for (size_t i = 0; i < FM_MIN(matrix->spans[row].count, 32); i += 8)
        __builtin_prefetch(matrix->entries + matrix->spans[row].first + i);
    for (size_t k = 0; k < problem->width; k += FM_RIDGE_LANES)
        __builtin_prefetch(state->duals + row * problem->width + k);
    if (problem->width > FM_RIDGE_LANES || matrix->n_columns < MIN_PREFETCHED_COLUMNS)
        return;
    const fm_entry_span next = matrix->spans[rows[1]];
    for (size_t i = next.first; i < next.first + next.count; i++)
        __builtin_prefetch(state->coefficients + (size_t)matrix->entries[i].index * FM_RIDGE_LANES);
}

static void update_rows(const fm_sdca_state *state, const uint32_t *rows, size_t count,
                        size_t first_index, float lag_step)
{
    const fm_ridge_problem *problem = state->problem;
    float *steps = state->scratch;
    for (size_t i = 0; i < count; i++) {
        const size_t row = rows[i];
        const float rate = problem->w[row] * state->inverse_lambda;
        const float gain = rate * problem->matrix.spans[row].squared_norm;
        const float lag = -(float)(first_index + i) * lag_step;
        float *duals = state->duals + row * problem->width;
        prefetch_rows(state, rows + i);
        score_row(state, row, steps);
        if (problem->n_scores > 1)
            compute_softmax_steps(state, row, gain, steps);
        else
            compute_lane_steps(state, row, gain, steps);
        for (size_t k = 0; k < problem->width; k += FM_LANESF) {
            const fm_vecf step = fm_loadf(steps + k);
            fm_storef(duals + k, lag_step > 0 ? step * rate * lag : fm_loadf(duals + k) + step);
            fm_storef(steps + k, step * rate);
        }
        add_row(state, row, steps);
    }
}

static void add_rows(const fm_sdca_state *state, const uint32_t *rows, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        prefetch_rows(state, rows + i);
        add_row(state, rows[i], state->duals + rows[i] * state->problem->width);
    }
}

const fm_sdca_kernels FM_KERNEL_TABLE(fm_sdca) = {
    .update_rows = update_rows, .add_rows = add_rows, .score_row = score_row};
