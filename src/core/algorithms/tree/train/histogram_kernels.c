/* SIMD loops that gather row sums and accumulate them into histograms. */
#include "core/algorithms/tree/train/histogram_kernels.h"

#include "core/math/simd.h"

#define PREFETCH_RUN_ROWS 8

typedef double double_pair __attribute__((vector_size(16)));

static fm_sum_pair gather_gradients(const fm_gradient *gradients, const uint32_t *rows, size_t n,
                                    double scale, double hessian_scale, int count_bits,
                                    fm_sum_pair *out)
{
    typedef uint64_t uint64_pair __attribute__((vector_size(16)));
    const double_pair scales = {scale, hessian_scale};
    const uint64_pair shifts = {0, (uint64_t)count_bits}, one_row = {0, 1};
    fm_sum_pair total = {0};
    for (size_t i = 0; i < n; i++) {
        fm_gradient row = gradients[rows[i]];
        uint64_pair rounded =
            (uint64_pair)((double_pair){row.negative_gradient, row.hessian} * scales +
                          FM_ROUNDING_BIAS) -
            FM_ROUNDING_BIAS_BITS;
        out[i] = (fm_sum_pair)(rounded << shifts | one_row);
        total += out[i];
    }
    return total;
}

static fm_sum_pair gather_targets(const double *y, const int64_t *hessian_counts,
                                  const uint32_t *rows, size_t n, double center, double scale,
                                  int count_bits, fm_sum_pair *out)
{
    int64_t total = 0, total_hessian_count = 0;
    for (size_t i = 0; i < n; i++) {
        int64_t hessian_count = hessian_counts[rows[i]], sum;
        double rounded = (y[rows[i]] - center) * scale * (double)(hessian_count >> count_bits) +
                         FM_ROUNDING_BIAS;
        memcpy(&sum, &rounded, sizeof sum);
        sum -= FM_ROUNDING_BIAS_BITS;
        out[i] = (fm_sum_pair){sum, hessian_count};
        total += sum;
        total_hessian_count += hessian_count;
    }
    return (fm_sum_pair){total, total_hessian_count};
}

static fm_sum_pair gather_classes(const double *y, const int64_t *hessian_counts,
                                  const uint32_t *rows, size_t n, fm_sum_pair *out)
{
    int64_t total_hessian_count = 0;
    for (size_t i = 0; i < n; i++) {
        out[i] = (fm_sum_pair){(int64_t)y[rows[i]], hessian_counts[rows[i]]};
        total_hessian_count += hessian_counts[rows[i]];
    }
    return (fm_sum_pair){0, total_hessian_count};
}

FM_INLINE void add_rows_unrolled(const uint8_t *const *bin_data, size_t n_features, size_t stride,
                                 const uint32_t *rows, const fm_sum_pair *sums, size_t n,
                                 fm_sum_pair *bin_sums)
{
    const uint8_t *feature_data[FM_PASS_FEATURES];
    FM_UNROLL
    for (size_t j = 0; j < n_features; j++)
        feature_data[j] = bin_data[j];
    for (size_t i = 0; i < n; i++) {
        size_t offset = rows[i] * stride;
        fm_sum_pair row = sums[i];
        FM_UNROLL
        for (size_t j = 0; j < n_features; j++)
            (bin_sums + j * FM_HISTOGRAM_STRIDE)[feature_data[j][offset]] += row;
    }
}

static void add_rows(const uint8_t *const *bin_data, size_t n_features, size_t stride,
                     const uint32_t *rows, const fm_sum_pair *sums, size_t n, fm_sum_pair *bin_sums)
{
    /* Specialize the loop for each feature count, so that all its pointers stay in registers. */
    FM_UNROLL
    for (size_t count = 1; count <= FM_PASS_FEATURES; count++)
        if (count == n_features)
            add_rows_unrolled(bin_data, count, stride, rows, sums, n, bin_sums);
}

FM_INLINE fm_bin_offsets widen_bins(const uint8_t *bin_data)
{
    typedef uint8_t bytes __attribute__((vector_size(16)));
    uint64_t word;
    memcpy(&word, bin_data, sizeof word);
    bytes bins = (bytes)(fm_sum_pair){(int64_t)word, 0};
    return (fm_bin_offsets)__builtin_shufflevector(bins, (bytes){0}, 0, 16, 1, 17, 2, 18, 3, 19, 4,
                                                   20, 5, 21, 6, 22, 7, 23);
}

/* Each pass over a block prefetches one slice of the next block, to spread the memory traffic. */
typedef struct prefetch_cursor {
    const uint8_t *bin_data;
    const int64_t *row_values;
    const uint32_t *row, *end;
    size_t stride, rows_per_run;
} prefetch_cursor;

FM_INLINE prefetch_cursor make_prefetch_cursor(const fm_panel_block *block, size_t pass,
                                               size_t n_passes)
{
    size_t n_slices = n_passes == 3 ? 2 : n_passes;
    const uint32_t *next_rows = block->rows + block->n_rows;
    return (prefetch_cursor){
        .bin_data = block->bin_data,
        .row_values = block->row_values,
        .row = next_rows + FM_MIN(pass * (FM_BLOCK_ROWS / n_slices), block->n_prefetch_rows),
        .end = next_rows + block->n_prefetch_rows,
        .stride = block->stride,
        .rows_per_run = PREFETCH_RUN_ROWS / n_slices};
}

/* Prefetches rows_per_run rows of the next block, and returns the end of the run from `first`. */
FM_INLINE size_t prefetch_run(prefetch_cursor *cursor, size_t first, size_t n)
{
    const uint32_t *end = FM_MIN(cursor->row + cursor->rows_per_run, cursor->end);
    for (; cursor->row < end; cursor->row++) {
        __builtin_prefetch(cursor->bin_data + *cursor->row * cursor->stride, 0, 2);
        __builtin_prefetch(cursor->row_values + *cursor->row, 0, 2);
    }
    return FM_MIN(first + PREFETCH_RUN_ROWS, n);
}

FM_INLINE void add_pass(const fm_panel_block *block, size_t n_features,
                        const fm_bin_offsets *offsets, const fm_sum_pair *sums,
                        prefetch_cursor cursor, fm_sum_pair *bin_sums)
{
    for (size_t i = 0, n = block->n_rows; i < n;) {
        for (size_t end = prefetch_run(&cursor, i, n); i < end; i++) {
            const uint16_t *row_offsets = (const uint16_t *)&offsets[i];
            fm_sum_pair row = sums[i];
            FM_UNROLL
            for (size_t j = 0; j < n_features; j++)
                *(fm_sum_pair *)((char *)bin_sums + row_offsets[j]) += row;
        }
    }
}

static void add_panel(const fm_panel_block *block, const fm_sum_pair *sums, fm_bin_offsets *offsets,
                      fm_sum_pair *bin_sums)
{
    const fm_bin_offsets starts = (fm_bin_offsets){0, 1, 2, 3, 4, 5, 6, 7} * FM_HISTOGRAM_STRIDE;
    size_t n_passes = (block->n_features + FM_PASS_FEATURES - 1) / FM_PASS_FEATURES;
    size_t width = (block->n_features + n_passes - 1) / n_passes;
    const uint8_t *bin_data = block->bin_data;
    const uint32_t *rows = block->rows;
    for (size_t i = 0, n = block->n_rows, stride = block->stride; i < n; i++) {
        const uint8_t *row = bin_data + rows[i] * stride;
        FM_UNROLL
        for (size_t pass = 0; pass < FM_PANEL_PASSES && pass < n_passes; pass++) {
            offsets[pass * FM_OFFSETS_STRIDE + i] =
                (widen_bins(row + pass * width) + starts) * sizeof(fm_sum_pair);
        }
    }
    for (size_t pass = 0; pass < n_passes; pass++) {
        size_t n_features = FM_MIN(width, block->n_features - pass * width);
        FM_UNROLL
        for (size_t count = 1; count <= FM_PASS_FEATURES; count++)
            if (count == n_features)
                add_pass(block, count, offsets + pass * FM_OFFSETS_STRIDE, sums,
                         make_prefetch_cursor(block, pass, n_passes),
                         bin_sums + pass * width * FM_HISTOGRAM_STRIDE);
    }
}

/*
 * Each 64-bit lane holds one row: the gradient in its low half and the Hessian in its high half,
 * first as floats and then as rounded integers.
 */
static fm_packed_bounds pack_gradients(const fm_gradient *gradients, const uint32_t *rows, size_t n,
                                       double scale, double hessian_scale, int64_t *out)
{
    const float rounding_bias = 0x1.8p23f, max_roundable = 0x1p22f;
    fm_vecf scales, abs_sums = {0}, max_abs = {0};
    for (size_t lane = 0; lane < FM_LANESF; lane++)
        scales[lane] = (float)FM_MIN(lane % 2 ? hessian_scale : scale, 0x1p127);
    for (size_t i = 0; i < n; i++)
        memcpy(out + i, gradients + rows[i], sizeof *out);
    fm_store_i64(out + n, (fm_vec_i64){0});
    for (size_t i = 0; i < n; i += FM_LANES) {
        fm_vecf values = (fm_vecf)fm_load_i64(out + i) * scales;
        fm_vec_u64 integers = (fm_vec_u64)((fm_vec_u32)(values + rounding_bias) -
                                           (fm_vec_u32)fm_splatf(rounding_bias));
        abs_sums += fm_absf(values) + 1;
        max_abs = fm_maxf(max_abs, fm_absf(values));
        fm_store_i64(out + i, (fm_vec_i64)(integers << FM_PACKED_SUM_SHIFT |
                                           integers >> 32 << FM_PACKED_COUNT_BITS | 1));
    }
    fm_packed_bounds total = {.n_rows = n};
    for (size_t lane = 0; lane < FM_LANESF; lane += 2) {
        total.sum_abs_gradients += abs_sums[lane];
        total.sum_hessians += abs_sums[lane + 1];
    }
    if (fm_mask_bitsf(max_abs >= max_roundable) || FM_MAX(scale, hessian_scale) > 0x1p127)
        total.sum_abs_gradients = INFINITY;
    return total;
}

FM_INLINE void add_packed_rows(size_t n, size_t n_features, const fm_bin_offsets *bin_data,
                               const int64_t *sums, prefetch_cursor cursor, uint64_t *bin_sums)
{
    for (size_t i = 0; i < n;) {
        for (size_t end = prefetch_run(&cursor, i, n); i < end; i++) {
            const uint8_t *bins = (const uint8_t *)&bin_data[i];
            uint64_t row = (uint64_t)sums[i];
            FM_UNROLL
            for (size_t j = 0; j < n_features; j++)
                (bin_sums + j * FM_HISTOGRAM_STRIDE)[bins[j]] += row;
        }
    }
}

/* Not inlined, because the compiler would then spend an extra instruction on each bin address. */
__attribute__((noinline)) static void add_packed_pass(size_t n, size_t n_features,
                                                      const fm_bin_offsets *bin_data,
                                                      const int64_t *sums, prefetch_cursor cursor,
                                                      uint64_t *bin_sums)
{
    FM_UNROLL
    for (size_t count = 1; count <= sizeof *bin_data; count++)
        if (count == n_features)
            add_packed_rows(n, count, bin_data, sums, cursor, bin_sums);
}

static void add_packed_panel(const fm_panel_block *block, const int64_t *sums,
                             fm_bin_offsets *bin_data, uint64_t *bin_sums)
{
    size_t n_passes = block->n_features > sizeof *bin_data ? 2 : 1;
    size_t width = (block->n_features + n_passes - 1) / n_passes;
    const fm_panel_block local_block = *block;
    for (size_t i = 0; i < local_block.n_rows; i++) {
        const uint8_t *row = local_block.bin_data + local_block.rows[i] * local_block.stride;
        memcpy(&bin_data[i], row, sizeof *bin_data);
        if (n_passes > 1)
            memcpy(&bin_data[FM_OFFSETS_STRIDE + i], row + width, sizeof *bin_data);
    }
    for (size_t pass = 0; pass < n_passes; pass++)
        add_packed_pass(local_block.n_rows, FM_MIN(width, local_block.n_features - pass * width),
                        bin_data + pass * FM_OFFSETS_STRIDE, sums,
                        make_prefetch_cursor(block, pass, n_passes),
                        bin_sums + pass * width * FM_HISTOGRAM_STRIDE);
}

static void unpack_bin_sums(fm_sum_pair *into, uint64_t *from, size_t n_bins, int count_bits)
{
    const uint64_t sign = UINT64_C(1) << (63 - FM_PACKED_SUM_SHIFT);
    const uint64_t count_mask = (UINT64_C(1) << FM_PACKED_COUNT_BITS) - 1;
    const uint64_t hessian_count_mask = (UINT64_C(1) << FM_PACKED_SUM_SHIFT) - 1;
    uint64_t *restrict to = (uint64_t *)into, *restrict packed_sums = from;
    for (size_t bin = 0; bin < n_bins; bin++) {
        uint64_t packed = packed_sums[bin],
                 sum_hessians = (packed & hessian_count_mask) >> FM_PACKED_COUNT_BITS;
        to[2 * bin + FM_SUM_GRADIENTS] += (packed >> FM_PACKED_SUM_SHIFT ^ sign) - sign;
        to[2 * bin + FM_HESSIAN_COUNT] += sum_hessians << count_bits | (packed & count_mask);
    }
    memset(from, 0, n_bins * sizeof *from);
}

static void merge_bin_sums(fm_sum_pair *into, fm_sum_pair *from, size_t n_bins)
{
    int64_t *restrict to = (int64_t *)into;
    const int64_t *restrict other = (const int64_t *)from;
    for (size_t i = 0; i < 2 * n_bins; i++)
        to[i] += other[i];
    memset(from, 0, n_bins * sizeof *from);
}

FM_INLINE void subtract_lanes(int64_t *from, const int64_t *subtrahend)
{
    fm_store_i64(from,
                 (fm_vec_i64)((fm_vec_u64)fm_load_i64(from) - (fm_vec_u64)fm_load_i64(subtrahend)));
}

static void subtract_bin_sums(fm_sum_pair *from, const fm_sum_pair *subtrahend, size_t n_bins)
{
    int64_t *restrict to = (int64_t *)from;
    const int64_t *restrict other = (const int64_t *)subtrahend;
    for (size_t i = 0; i < 2 * n_bins; i++)
        to[i] -= other[i];
}

static void finalize_histogram(fm_sum_pair *bin_sums, size_t n_bins, fm_histogram *histogram,
                               fm_histogram *sibling)
{
    typedef int64_t int64_pair __attribute__((vector_size(16), aligned(8)));
    fm_sum_pair total = {0};
    for (size_t bin = 0; bin < n_bins; bin += 2) {
        fm_sum_pair first = total + bin_sums[bin];
        total = first + bin_sums[bin + 1];
        *(int64_pair *)&histogram->sum_gradients[bin] = __builtin_shufflevector(first, total, 0, 2);
        *(int64_pair *)&histogram->hessian_counts[bin] =
            __builtin_shufflevector(first, total, 1, 3);
    }
    memset(bin_sums, 0, n_bins * sizeof *bin_sums);
    for (size_t bin = 0; sibling && bin < n_bins; bin += FM_LANES) {
        subtract_lanes(sibling->sum_gradients + bin, histogram->sum_gradients + bin);
        subtract_lanes(sibling->hessian_counts + bin, histogram->hessian_counts + bin);
    }
}

const fm_histogram_kernels FM_KERNEL_TABLE(fm_histogram) = {
    .gather_gradients = gather_gradients,
    .gather_targets = gather_targets,
    .gather_classes = gather_classes,
    .add_rows = add_rows,
    .add_panel = add_panel,
    .pack_gradients = pack_gradients,
    .add_packed_panel = add_packed_panel,
    .subtract_bin_sums = subtract_bin_sums,
    .unpack_bin_sums = unpack_bin_sums,
    .merge_bin_sums = merge_bin_sums,
    .finalize_histogram = finalize_histogram,
};
