/* SIMD products of float32 rows, which are widened to doubles in registers. */
#include "core/algorithms/linear/train/float_rows_kernels.h"

#include "core/math/simd.h"

#define GROUP_ROWS ((size_t)4)
#define STEP (2 * FM_LANES)

FM_INLINE fm_vec load_widened(const float *x)
{
    fm_vec value = {0};
    FM_UNROLL
    for (size_t i = 0; i < FM_LANES; i++)
        value[i] = x[i];
    return value;
}

/* Each kernel prefetches half of the next rows, at half the rate at which it reads. */
typedef struct prefetcher {
    const float *next, *end;
} prefetcher;

FM_INLINE prefetcher start_prefetching(const fm_float_rows *rows, size_t half_index)
{
    const size_t half = rows->n_next_rows * rows->stride / 2;
    const float *next = rows->x + rows->n_rows * rows->stride + half_index * half;
    return (prefetcher){next, next + half};
}

FM_INLINE void prefetch_floats(prefetcher *state, size_t count)
{
    if (state->end - state->next < (ptrdiff_t)count)
        return;
    for (size_t i = 0; i < count; i += 64 / sizeof(float))
        __builtin_prefetch(state->next + i, 0, 2);
    state->next += count;
}

FM_INLINE void add_group_scores(const fm_float_rows *rows, size_t first, size_t count,
                                const double *coefficients, double *scores, prefetcher *next_rows)
{
    const size_t stride = rows->stride, n_columns = rows->n_columns;
    const float *x = rows->x + first * stride;
    fm_vec sums[GROUP_ROWS][2] = {0};
    size_t j = 0;
    for (; j + STEP <= n_columns; j += STEP) {
        FM_UNROLL
        for (size_t r = 0; r < count; r++)
            for (size_t v = 0; v < 2; v++)
                sums[r][v] = fm_fma(load_widened(x + r * stride + j + v * FM_LANES),
                                    fm_load(coefficients + j + v * FM_LANES), sums[r][v]);
        prefetch_floats(next_rows, count * STEP / 2);
    }
    for (size_t r = 0; r < count; r++) {
        double sum = fm_sum(sums[r][0] + sums[r][1]);
        for (size_t i = j; i < n_columns; i++)
            sum += x[r * stride + i] * coefficients[i];
        scores[first + r] += sum;
    }
}

static void add_scores(const fm_float_rows *rows, const double *coefficients, double *scores)
{
    prefetcher next_rows = start_prefetching(rows, 0);
    size_t r = 0;
    for (; r + GROUP_ROWS <= rows->n_rows; r += GROUP_ROWS)
        add_group_scores(rows, r, GROUP_ROWS, coefficients, scores, &next_rows);
    for (; r < rows->n_rows; r++)
        add_group_scores(rows, r, 1, coefficients, scores, &next_rows);
}

FM_INLINE void add_group_gradient(const fm_float_rows *rows, size_t first, size_t count,
                                  const double *row_gradients, double *restrict gradient,
                                  prefetcher *next_rows)
{
    const size_t stride = rows->stride, n_columns = rows->n_columns;
    const float *x = rows->x + first * stride;
    size_t j = 0;
    for (; j + STEP <= n_columns; j += STEP) {
        FM_UNROLL
        for (size_t v = 0; v < STEP; v += FM_LANES) {
            fm_vec sum = fm_load(gradient + j + v);
            for (size_t r = 0; r < count; r++)
                sum = fm_fma(load_widened(x + r * stride + j + v),
                             fm_splat(row_gradients[first + r]), sum);
            fm_store(gradient + j + v, sum);
        }
        prefetch_floats(next_rows, count * STEP / 2);
    }
    for (; j < n_columns; j++)
        for (size_t r = 0; r < count; r++)
            gradient[j] += x[r * stride + j] * row_gradients[first + r];
}

static void add_gradient(const fm_float_rows *rows, const double *row_gradients, double *gradient)
{
    prefetcher next_rows = start_prefetching(rows, 1);
    size_t r = 0;
    for (; r + GROUP_ROWS <= rows->n_rows; r += GROUP_ROWS)
        add_group_gradient(rows, r, GROUP_ROWS, row_gradients, gradient, &next_rows);
    for (; r < rows->n_rows; r++)
        add_group_gradient(rows, r, 1, row_gradients, gradient, &next_rows);
}

const fm_float_rows_kernels FM_KERNEL_TABLE(fm_float_rows) = {.add_scores = add_scores,
                                                              .add_gradient = add_gradient};
