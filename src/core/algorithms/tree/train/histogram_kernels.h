/*
 * The SIMD loops of histogram construction. They gather each row's fixed-point sums, add them to
 * per-bin accumulators (`bin_sums`), and convert those to cumulative histograms. They keep no
 * state.
 */
#ifndef FM_TREE_TRAIN_HISTOGRAM_KERNELS_H
#define FM_TREE_TRAIN_HISTOGRAM_KERNELS_H

#include "core/algorithms/tree/train/grower.h"
#include "core/math/isa.h"

/* Adding this to a double of magnitude below 2^51 leaves the nearest integer in the low bits. */
#define FM_ROUNDING_BIAS 0x1.8p52
#define FM_ROUNDING_BIAS_BITS INT64_C(0x4338000000000000)

/* Bins between consecutive features' histograms. It exceeds 256 to avoid cache set conflicts. */
#define FM_HISTOGRAM_STRIDE 264
/* Features per pass over a block of rows, chosen so that their bin sums fit in the L1 cache. */
#define FM_PASS_FEATURES 8
#define FM_BLOCK_ROWS 1024 /* rows whose sums and bins stay cached across passes */

/* The cumulative histogram of one narrow feature: element b holds the sums over bins 0 .. b. */
typedef struct fm_histogram {
    int64_t sum_gradients[FM_HISTOGRAM_STRIDE], hessian_counts[FM_HISTOGRAM_STRIDE];
} fm_histogram;

/* The byte offsets of one row's bins in the bin sums of one pass. */
typedef uint16_t fm_bin_offsets __attribute__((vector_size(2 * FM_PASS_FEATURES)));
#define FM_OFFSETS_STRIDE (FM_BLOCK_ROWS + 4)
#define FM_PANEL_PASSES (FM_PANEL_FEATURES / FM_PASS_FEATURES)

/* A block of rows, and adjacent features of one panel. */
typedef struct fm_panel_block {
    const uint8_t *bin_data;
    size_t n_features, stride;
    const uint32_t *rows;
    size_t n_rows;
    /* How many rows after `rows` to prefetch: their bins, and their 8 bytes of `row_values`. */
    size_t n_prefetch_rows;
    const void *row_values;
} fm_panel_block;

/*
 * On a large table, gradients are quantized coarsely enough for sum_gradients, sum_hessians and the
 * row count to fit in one 64-bit word over several blocks. That makes accumulation about 20%
 * faster. Packed sums are flushed before any field can overflow, so the results are identical.
 */
#define FM_PACKED_COUNT_BITS 13
#define FM_PACKED_SUM_SHIFT 37

/* Upper bounds on the fields of any one packed bin sum. */
typedef struct fm_packed_bounds {
    size_t n_rows;
    double sum_abs_gradients, sum_hessians;
} fm_packed_bounds;

typedef struct fm_histogram_kernels {
    /* Each gather function writes the sums of rows[i] to out[i], and returns their total. */
    fm_sum_pair (*gather_gradients)(const fm_gradient *gradients, const uint32_t *rows, size_t n,
                                    double scale, double hessian_scale, int count_bits,
                                    fm_sum_pair *out);
    fm_sum_pair (*gather_targets)(const double *y, const int64_t *hessian_counts,
                                  const uint32_t *rows, size_t n, double center, double scale,
                                  int count_bits, fm_sum_pair *out);
    /* For over two classes: the FM_SUM_GRADIENTS element of out[i] holds the row's class index. */
    fm_sum_pair (*gather_classes)(const double *y, const int64_t *hessian_counts,
                                  const uint32_t *rows, size_t n, fm_sum_pair *out);
    /* Adds `n` rows to the consecutive bin sums of up to FM_PASS_FEATURES features. */
    void (*add_rows)(const uint8_t *const *bin_data, size_t n_features, size_t stride,
                     const uint32_t *rows, const fm_sum_pair *sums, size_t n,
                     fm_sum_pair *bin_sums);
    /* A faster add_rows for one panel. `offsets` is scratch of FM_OFFSETS_STRIDE per pass. */
    void (*add_panel)(const fm_panel_block *block, const fm_sum_pair *sums, fm_bin_offsets *offsets,
                      fm_sum_pair *bin_sums);
    /* Writes one packed word per row. May write up to 8 words past out[n - 1]. */
    fm_packed_bounds (*pack_gradients)(const fm_gradient *gradients, const uint32_t *rows, size_t n,
                                       double scale, double hessian_scale, int64_t *out);
    void (*add_packed_panel)(const fm_panel_block *block, const int64_t *sums,
                             fm_bin_offsets *scratch, uint64_t *bin_sums);
    void (*subtract_bin_sums)(fm_sum_pair *from, const fm_sum_pair *subtrahend, size_t n_bins);
    /* The remaining functions reset their source to zero. */
    void (*unpack_bin_sums)(fm_sum_pair *into, uint64_t *from, size_t n_bins, int count_bits);
    void (*merge_bin_sums)(fm_sum_pair *into, fm_sum_pair *from, size_t n_bins);
    /* Sets `histogram` to the prefix sums of `bin_sums`, and subtracts it from `sibling` if set. */
    void (*finalize_histogram)(fm_sum_pair *bin_sums, size_t n_bins, fm_histogram *histogram,
                               fm_histogram *sibling);
} fm_histogram_kernels;

FM_DECLARE_KERNELS(fm_histogram);

#endif
