/* SIMD kernels for matrix products, vector operations and the symmetric eigenproblem. */
#include "core/math/matrix_kernels.h"

#include "core/math/simd.h"

/* Twelve sums, three vectors of B and one of A fill AVX2's sixteen registers. */
#define TILE_ROWS ((size_t)4)
#define TILE_VECTORS ((size_t)3)
/* A tile of one vector needs more rows to hide the latency of its sums. */
#define NARROW_TILE_ROWS ((size_t)8)
/* A matrix with at most this stride is read without packing. */
#define MAX_UNPACKED_STRIDE 56
/* From this depth on, a tile takes long enough to prefetch its part of C. */
#define PREFETCH_DEPTH 64

typedef struct product_tile {
    const void *a, *b;
    void *c;
    size_t n_rows, n_columns, depth;
    size_t a_row_step, a_column_step, b_row_step, c_stride;
    double alpha, beta;
} product_tile;

#define real double
#define vector fm_vec
#define TYPED(name) name
#include "core/math/matrix_tiles.h"

#define real float
#define vector fm_vecf
#define TYPED(name) name##f
#include "core/math/matrix_tiles.h"

static double dot(size_t n, const double *x, const double *y)
{
    fm_vec sums[4] = {{0}};
    size_t i = 0;
    for (; i + 4 * FM_LANES <= n; i += 4 * FM_LANES) {
        FM_UNROLL
        for (size_t v = 0; v < 4; v++)
            sums[v] = fm_fma(fm_load(x + i + v * FM_LANES), fm_load(y + i + v * FM_LANES), sums[v]);
    }
    for (; i + FM_LANES <= n; i += FM_LANES)
        sums[0] = fm_fma(fm_load(x + i), fm_load(y + i), sums[0]);
    double sum = fm_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; i < n; i++)
        sum += x[i] * y[i];
    return sum;
}

static void axpy(size_t n, double alpha, const double *x, double *y)
{
    size_t i = 0;
#pragma GCC unroll 4
    for (; i + FM_LANES <= n; i += FM_LANES)
        fm_store(y + i, fm_load(y + i) + alpha * fm_load(x + i));
    for (; i < n; i++)
        y[i] += alpha * x[i];
}

/* Updates element (i, j), which also represents the symmetric element (j, i). */
FM_INLINE void update_element(const fm_reduction_step *step, size_t i, size_t j,
                              double *product_out)
{
    double *element = step->a + i * step->n + j;
    *element -= step->v[i] * step->w[j] + step->w[i] * step->v[j];
    product_out[i] += *element * step->next_v[j];
    if (j != i)
        product_out[j] += *element * step->next_v[i];
}

/* Updates rows i and i + 1. The SIMD loop ends at column n, so it is aligned if n is. */
static void update_row_pair(const fm_reduction_step *step, size_t i, double *product_out)
{
    const size_t n = step->n;
    const double *v = step->v, *w = step->w, *next = step->next_v;
    double *rows[] = {step->a + i * n, step->a + (i + 1) * n};
    const fm_vec minus_v[] = {fm_splat(-v[i]), fm_splat(-v[i + 1])};
    const fm_vec minus_w[] = {fm_splat(-w[i]), fm_splat(-w[i + 1])};
    const fm_vec row_next_v[] = {fm_splat(next[i]), fm_splat(next[i + 1])};
    const size_t first = n - (n - i - 2) / FM_LANES * FM_LANES;
    fm_vec sums[2] = {{0}};
    for (size_t j = first; j < n; j += FM_LANES) {
        const fm_vec v_j = fm_load(v + j), w_j = fm_load(w + j), next_j = fm_load(next + j);
        fm_vec column_sums = fm_load(product_out + j);
        FM_UNROLL
        for (size_t r = 0; r < 2; r++) {
            const fm_vec value =
                fm_fma(minus_w[r], v_j, fm_fma(minus_v[r], w_j, fm_load(rows[r] + j)));
            fm_store(rows[r] + j, value);
            sums[r] = fm_fma(value, next_j, sums[r]);
            column_sums = fm_fma(value, row_next_v[r], column_sums);
        }
        fm_store(product_out + j, column_sums);
    }
    for (size_t r = 0; r < 2; r++) {
        product_out[i + r] += fm_sum(sums[r]);
        for (size_t j = i + r; j < first; j++)
            update_element(step, i + r, j, product_out);
    }
}

static void update_rows(const fm_reduction_step *step, fm_span rows, double *product_out)
{
    size_t i = rows.begin;
    for (; i + 2 <= rows.end; i += 2)
        update_row_pair(step, i, product_out);
    for (size_t j = i; i < rows.end && j < step->n; j++)
        update_element(step, i, j, product_out);
}

#define STRIP_VECTORS (FM_STRIP_WIDTH / FM_LANES)

static void rotate_strip(size_t n, const fm_rotation *rotations, double *strip)
{
    fm_vec below[STRIP_VECTORS];
    FM_UNROLL
    for (size_t v = 0; v < STRIP_VECTORS; v++)
        below[v] = fm_load(strip + n * FM_STRIP_WIDTH + v * FM_LANES);
    for (size_t i = n; i-- > 0;) {
        const fm_vec cosine = fm_splat(rotations[i].cosine), sine = fm_splat(rotations[i].sine);
        FM_UNROLL
        for (size_t v = 0; v < STRIP_VECTORS; v++) {
            double *address = strip + i * FM_STRIP_WIDTH + v * FM_LANES;
            const fm_vec above = fm_load(address);
            fm_store(address + FM_STRIP_WIDTH, fm_fma(cosine, below[v], sine * above));
            below[v] = fm_fma(-sine, below[v], cosine * above);
        }
    }
    FM_UNROLL
    for (size_t v = 0; v < STRIP_VECTORS; v++)
        fm_store(strip + v * FM_LANES, below[v]);
}

/* Each pass applies one reflector, and computes the dot products for the next. */
static void reflect_strip(size_t n, const double *a, size_t k, double *dots_io, double *strip)
{
    const double *direction = a + k * n, *next = k > 0 ? direction - n : direction;
    fm_vec dots[STRIP_VECTORS], next_dots[STRIP_VECTORS];
    FM_UNROLL
    for (size_t v = 0; v < STRIP_VECTORS; v++) {
        dots[v] = -fm_load(dots_io + v * FM_LANES);
        next_dots[v] = next[k] * fm_load(strip + k * FM_STRIP_WIDTH + v * FM_LANES);
    }
    for (size_t i = k + 1; i < n; i++) {
        const fm_vec element = fm_splat(direction[i]), next_element = fm_splat(next[i]);
        FM_UNROLL
        for (size_t v = 0; v < STRIP_VECTORS; v++) {
            double *address = strip + i * FM_STRIP_WIDTH + v * FM_LANES;
            const fm_vec value = fm_fma(element, dots[v], fm_load(address));
            fm_store(address, value);
            next_dots[v] = fm_fma(next_element, value, next_dots[v]);
        }
    }
    FM_UNROLL
    for (size_t v = 0; v < STRIP_VECTORS; v++)
        fm_store(dots_io + v * FM_LANES, next_dots[v]);
}

const fm_matrix_kernels FM_KERNEL_TABLE(fm_matrix) = {
    .doubles = &product_kernels,
    .floats = &product_kernelsf,
    .dot = dot,
    .axpy = axpy,
    .update_rows = update_rows,
    .rotate_strip = rotate_strip,
    .reflect_strip = reflect_strip,
};
