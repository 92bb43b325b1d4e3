/* SIMD dot product, axpy and Gram matrix in double-double arithmetic. */
#include "core/math/double_double.h"
#include "core/math/simd.h"

typedef struct dd_vector {
    fm_vec high, low;
} dd_vector;

FM_INLINE dd_vector load_dd_vector(fm_dd_array array, size_t i)
{
    return (dd_vector){fm_load(array.high + i), fm_load(array.low + i)};
}

FM_INLINE dd_vector splat_dd_vector(fm_dd value)
{
    return (dd_vector){fm_splat(value.high), fm_splat(value.low)};
}

FM_INLINE dd_vector two_sum(fm_vec a, fm_vec b)
{
    const fm_vec sum = a + b, b_part = sum - a;
    return (dd_vector){sum, (a - (sum - b_part)) + (b - b_part)};
}

/* a b - product, exactly. Without a fused multiply-add, by Dekker's split into halves. */
FM_INLINE fm_vec compute_product_error(fm_vec a, fm_vec b, fm_vec product)
{
#if FM_HAS_FMA
    return fm_fma(a, b, -product);
#else
    const fm_vec a_big = a * (0x1p27 + 1), a_high = a_big - (a_big - a), a_low = a - a_high;
    const fm_vec b_big = b * (0x1p27 + 1), b_high = b_big - (b_big - b), b_low = b - b_high;
    return ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low;
#endif
}

/* sum + a b. The result is not normalized, so its low part grows until the caller normalizes it. */
FM_INLINE dd_vector add_product(dd_vector sum, dd_vector a, dd_vector b)
{
    const fm_vec product = a.high * b.high;
    const fm_vec remainder = fm_fma(
        a.low, b.high, fm_fma(a.high, b.low, compute_product_error(a.high, b.high, product)));
    const dd_vector added = two_sum(sum.high, product);
    return (dd_vector){added.high, sum.low + (added.low + remainder)};
}

static fm_dd dot(size_t n, fm_dd_array x, fm_dd_array y)
{
    fm_dd total = {0, 0};
    size_t i = 0;
    if (n >= 2 * FM_LANES) {
        dd_vector sums = splat_dd_vector(total);
        for (; i + FM_LANES <= n; i += FM_LANES)
            sums = add_product(sums, load_dd_vector(x, i), load_dd_vector(y, i));
        for (size_t lane = 0; lane < FM_LANES; lane++) {
            const fm_dd added = fm_dd_two_sum(total.high, sums.high[lane]);
            total = (fm_dd){added.high, total.low + (added.low + sums.low[lane])};
        }
    }
    for (; i < n; i++) {
        const fm_dd product = fm_dd_multiply(fm_dd_array_get(x, i), fm_dd_array_get(y, i));
        const fm_dd added = fm_dd_two_sum(total.high, product.high);
        total = (fm_dd){added.high, total.low + (added.low + product.low)};
    }
    return fm_dd_two_sum(total.high, total.low);
}

static void axpy(size_t n, fm_dd alpha, fm_dd_array x, fm_dd_array y)
{
    size_t i = 0;
    for (; i + FM_LANES <= n; i += FM_LANES) {
        dd_vector sum =
            add_product(load_dd_vector(y, i), splat_dd_vector(alpha), load_dd_vector(x, i));
        sum = two_sum(sum.high, sum.low);
        fm_store(y.high + i, sum.high);
        fm_store(y.low + i, sum.low);
    }
    for (; i < n; i++)
        fm_dd_array_add(y, i, fm_dd_multiply(alpha, fm_dd_array_get(x, i)));
}

static void add_gram_block(const fm_dd_rows *rows, size_t first, size_t count, fm_dd_array triangle)
{
    FM_ASSERT(count <= FM_GRAM_BLOCK_ROWS);

    const size_t n_rows = rows->count, stride = rows->stride;
    fm_dd weighted[FM_GRAM_BLOCK_ROWS][FM_DD_MAX_ROWS];
    for (size_t i = 0; i < count; i++)
        for (size_t r = 0; r < n_rows; r++) {
            const fm_dd value = fm_dd_array_get(rows->values, r * stride + first + i);
            weighted[i][r] =
                rows->weights ? fm_dd_multiply(value, fm_dd_from_double(rows->weights[r])) : value;
        }

    for (size_t j = 0; j < first + count; j += FM_LANES)
        for (size_t i = j > first ? j - first : 0; i < count; i++) {
            const fm_dd_array to = fm_dd_array_slice(fm_get_triangle_row(triangle, first + i), j);
            const size_t width = FM_MIN(FM_LANES, first + i + 1 - j);
            dd_vector sum = {{0}, {0}};
            for (size_t r = 0; r < n_rows; r++)
                sum = add_product(sum, splat_dd_vector(weighted[i][r]),
                                  load_dd_vector(rows->values, r * stride + j));
            const dd_vector added = two_sum(fm_load_first(to.high, width), sum.high);
            sum = two_sum(added.high, added.low + (fm_load_first(to.low, width) + sum.low));
            fm_store_first(to.high, sum.high, width);
            fm_store_first(to.low, sum.low, width);
        }
}

const fm_double_double_kernels FM_KERNEL_TABLE(fm_double_double) = {
    .dot = dot,
    .axpy = axpy,
    .add_gram_block = add_gram_block,
};
