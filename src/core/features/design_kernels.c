/* SIMD loops for column profiles and for the expansion of numeric rows. */
#include "core/features/design_kernels.h"

#include "core/math/simd.h"

#define TILE_ROWS 16 /* a tile stays in the L1 cache while each of its columns is summed */

FM_INLINE fm_vec_i64 is_not_null(fm_vec value)
{
    return value <= (double)INFINITY;
}

FM_INLINE void accumulate_tile(const double *x, size_t stride, size_t n_rows, const double *w,
                               fm_vec shift, fm_vec scale, double *sums, size_t width)
{
    const fm_vec zero = {0};
    fm_vec tile[FM_N_COLUMN_SUMS] = {{0}};
    for (size_t i = 0; i < n_rows; i++) {
        __builtin_prefetch(x + (i + TILE_ROWS) * stride);
        fm_vec value = fm_load(x + i * stride), weight = fm_splat(w ? w[i] : 1);
        fm_vec_i64 not_null = is_not_null(value);
        fm_vec d = fm_select(not_null, value * scale - shift, zero), weighted = weight * d;
        tile[FM_SUM_NON_NULL_WEIGHT] += fm_select(not_null, weight, zero);
        tile[FM_SUM_NULL_WEIGHT] += fm_select(not_null, zero, weight);
        tile[FM_SUM_FIRST_MOMENT] += weighted;
        tile[FM_SUM_SECOND_MOMENT] += weighted * d;
        tile[FM_SUM_ABS_DEVIATION] += fm_abs(d);
    }
    for (size_t s = 0; s < FM_N_COLUMN_SUMS; s++)
        fm_store(sums + s * width, fm_load(sums + s * width) + tile[s]);
}

static void accumulate_columns(const fm_block *rows, size_t n_features, size_t width,
                               const double *shift, const double *scale, double *sums)
{
    FM_ASSERT(width % 8 == 0 && n_features <= width);
    for (size_t first = 0; first < rows->n_rows; first += TILE_ROWS) {
        size_t count = FM_MIN(TILE_ROWS, rows->n_rows - first);
        for (size_t f = 0; f < n_features; f += FM_LANES) {
            const double *x = rows->x + first * rows->stride + f;
            fm_vec scales = fm_load(scale + f), shifts = fm_load(shift + f) * scales;
            if (rows->w)
                accumulate_tile(x, rows->stride, count, rows->w + first, shifts, scales, sums + f,
                                width);
            else
                accumulate_tile(x, rows->stride, count, NULL, shifts, scales, sums + f, width);
        }
    }
}

static void expand_numeric_rows(const fm_design *design, const double *x, size_t stride,
                                size_t n_rows, double *out, size_t out_stride)
{
    FM_ASSERT(design->is_one_to_one);
    const fm_design local_design = *design;
    size_t n_terms = (size_t)local_design.n_terms;
    for (size_t i = 0; i < n_rows; i++, x += stride, out += out_stride) {
        size_t t = 0;
        for (; t + FM_LANES <= n_terms; t += FM_LANES) {
            fm_vec value = fm_load(x + t);
            fm_vec imputed = fm_select(is_not_null(value), value, fm_load(local_design.mean + t));
            fm_store(out + t, (0.5 * imputed - 0.5 * fm_load(local_design.center + t)) *
                                  fm_load(local_design.factor + t));
        }
        for (; t < n_terms; t++)
            out[t] = fm_design_transform_value(&local_design, (int32_t)t, x[t]);
    }
}

const fm_design_kernels FM_KERNEL_TABLE(fm_design) = {.accumulate_columns = accumulate_columns,
                                                      .expand_numeric_rows = expand_numeric_rows};
