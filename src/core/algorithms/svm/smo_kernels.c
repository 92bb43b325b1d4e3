/* The SIMD inner loop of SMO, with Fan, Chen and Lin's second-order selection (JMLR 6, 2005). */
#include "core/algorithms/svm/smo_kernels.h"

#include "core/math/simd.h"

#define TAU 1e-12 /* relative floor on quad_coef, for an indefinite kernel matrix */

typedef struct smo_state {
    fm_smo_working_set working_set;
    double *diagonal, *gains;
    /* Masks added to the gradients: 0 for a variable in I_up (or I_low), otherwise infinite. */
    double *up_offsets, *low_offsets;
} smo_state;

typedef struct variable_group {
    size_t begin, end;
    double max_up, min_low; /* the maximum gradient in I_up and the minimum in I_low */
} variable_group;

FM_INLINE double reduce_max(fm_vec values)
{
    double maximum = values[0];
    for (size_t i = 1; i < FM_LANES; i++)
        maximum = FM_MAX(maximum, values[i]);
    return maximum;
}

FM_INLINE void update_offsets(const smo_state *state, size_t i)
{
    const fm_smo_working_set *working_set = &state->working_set;
    state->up_offsets[i] = working_set->beta[i] < working_set->upper_bound[i] ? 0 : -INFINITY;
    state->low_offsets[i] = working_set->beta[i] > working_set->lower_bound[i] ? 0 : INFINITY;
}

/* Applies `step` to the group's gradients, and recomputes max_up and min_low. */
FM_INLINE void update_gradients(const smo_state *state, const double *row_up, const double *row_low,
                                double step, variable_group *group)
{
    double *gradients = state->working_set.gradient;
    const double *up_offsets = state->up_offsets, *low_offsets = state->low_offsets;
    fm_vec max_up = fm_splat(-INFINITY), min_low = fm_splat(INFINITY);
    for (size_t i = group->begin, end = group->end; i < end; i += FM_LANES) {
        fm_vec gradient =
            fm_load(gradients + i) - step * (fm_load(row_up + i) - fm_load(row_low + i));
        fm_store(gradients + i, gradient);
        max_up = fm_max(gradient + fm_load(up_offsets + i), max_up);
        min_low = fm_min(gradient + fm_load(low_offsets + i), min_low);
    }
    group->max_up = reduce_max(max_up);
    group->min_low = -reduce_max(-min_low);
}

/* Returns the first index at which values + offsets equals `key`. `offsets` may be NULL. */
FM_INLINE size_t find_first_equal(const double *values, const double *offsets, double key,
                                  const variable_group *group)
{
    for (size_t i = group->begin; i < group->end; i += FM_LANES) {
        fm_vec value = offsets ? fm_load(values + i) + fm_load(offsets + i) : fm_load(values + i);
        unsigned found = fm_mask_bits(value == key);
        if (found)
            return i + (size_t)__builtin_ctz(found);
    }
    return group->begin;
}

FM_INLINE fm_vec compute_quad_coef(fm_vec diagonals, fm_vec cross)
{
    return fm_max(diagonals - (cross + cross), TAU * fm_abs(diagonals) + 1e-200);
}

/*
 * Returns the variable of I_low that gives the largest objective gain when paired with `index_up`.
 */
FM_INLINE size_t select_index_low(const smo_state *state, size_t index_up,
                                  const variable_group *group)
{
    const double *row = state->working_set.matrix + index_up * state->working_set.size;
    const double *gradients = state->working_set.gradient, *low_offsets = state->low_offsets;
    const double *diagonal = state->diagonal;
    double *gains = state->gains;
    const double max_up = group->max_up, diagonal_up = diagonal[index_up];
    const double scale = 1 / (max_up - group->min_low); /* prevents underflow of the squares */
    fm_vec max_gain = {0};
    for (size_t i = group->begin, end = group->end; i < end; i += FM_LANES) {
        fm_vec gap = scale * (max_up - (fm_load(gradients + i) + fm_load(low_offsets + i)));
        gap = fm_max(gap, fm_splat(0));
        fm_vec gain =
            gap * gap / compute_quad_coef(diagonal_up + fm_load(diagonal + i), fm_load(row + i));
        fm_store(gains + i, gain);
        max_gain = fm_max(gain, max_gain);
    }
    return find_first_equal(gains, NULL, reduce_max(max_gain), group);
}

/* Optimizes the pair within its bounds. Returns the step, or 0 if neither variable changed. */
FM_INLINE double optimize_pair(const smo_state *state, size_t index_up, size_t index_low)
{
    const fm_smo_working_set *working_set = &state->working_set;
    double *beta = working_set->beta;
    double quad_coef = compute_quad_coef(
        fm_splat(state->diagonal[index_up] + state->diagonal[index_low]),
        fm_splat(working_set->matrix[index_up * working_set->size + index_low]))[0];
    double max_increase = working_set->upper_bound[index_up] - beta[index_up];
    double max_decrease = beta[index_low] - working_set->lower_bound[index_low];
    double step = (working_set->gradient[index_up] - working_set->gradient[index_low]) / quad_coef;
    step = FM_MIN(step, FM_MIN(max_increase, max_decrease));
    double new_beta_up =
        step == max_increase ? working_set->upper_bound[index_up] : beta[index_up] + step;
    double new_beta_low =
        step == max_decrease ? working_set->lower_bound[index_low] : beta[index_low] - step;
    if (!(step > 0) || (new_beta_up == beta[index_up] && new_beta_low == beta[index_low]))
        return 0;
    beta[index_up] = new_beta_up;
    beta[index_low] = new_beta_low;
    update_offsets(state, index_up);
    update_offsets(state, index_low);
    return step;
}

static int64_t solve_working_set(fm_context *ctx, const fm_smo_working_set *working_set, double tol,
                                 int64_t max_iterations)
{
    FM_ASSERT(working_set->size % 8 == 0 && working_set->group_boundary % 8 == 0);
    FM_ASSERT(working_set->group_boundary <= working_set->size);
    size_t size = working_set->size;
    double *scratch = working_set->scratch;
    const smo_state state = {*working_set, scratch, scratch + size, scratch + 2 * size,
                             scratch + 3 * size};
    for (size_t i = 0; i < size; i++) {
        state.diagonal[i] = working_set->matrix[i * size + i];
        update_offsets(&state, i);
    }

    variable_group groups[2] = {{.end = working_set->group_boundary},
                                {.begin = working_set->group_boundary, .end = size}};
    size_t index_up = 0, index_low = 0;
    double step = 0;
    int64_t n_iterations = 0;
    for (; n_iterations < max_iterations; n_iterations++) {
        for (size_t g = 0; g < 2; g++)
            update_gradients(&state, working_set->matrix + index_up * size,
                             working_set->matrix + index_low * size, step, &groups[g]);
        const variable_group *group =
            &groups[groups[1].max_up - groups[1].min_low > groups[0].max_up - groups[0].min_low];
        if (!(group->max_up - group->min_low >= tol))
            break;
        index_up = find_first_equal(working_set->gradient, state.up_offsets, group->max_up, group);
        index_low = select_index_low(&state, index_up, group);
        step = optimize_pair(&state, index_up, index_low);
        if (step == 0)
            break;
        if (n_iterations % 256 == 0)
            fm_check_interrupts(ctx);
    }
    return n_iterations;
}

const fm_smo_kernels FM_KERNEL_TABLE(fm_smo) = {.solve_working_set = solve_working_set};
