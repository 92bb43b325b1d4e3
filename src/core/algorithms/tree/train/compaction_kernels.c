/* Builds compact histograms: prefix sums over the non-empty bins of one feature. */
#include "core/algorithms/tree/train/compaction_kernels.h"

#include "core/algorithms/tree/train/byte_table.h"
#include "core/math/simd.h"

typedef uint64_t narrow_bitmap __attribute__((vector_size(32)));

typedef struct histogram_builder {
    fm_compact_histogram histogram;
    int64_t sum_gradients, hessian_count;
} histogram_builder;

FM_INLINE histogram_builder init_builder(const fm_compact_histogram *histogram)
{
    histogram_builder builder = {.histogram = *histogram};
    builder.histogram.n_entries = 0;
    return builder;
}

/*
 * Writes the next entry, which is kept only if the caller increments n_entries. Returns the
 * hessian_count of `bin`, which is 0 if the bin is empty.
 */
FM_INLINE int64_t write_entry(histogram_builder *builder, const fm_sum_pair *bin_sums, size_t bin)
{
    const int64_t *pair = (const int64_t *)&bin_sums[bin];
    int64_t hessian_count = pair[FM_HESSIAN_COUNT];
    builder->histogram.sum_gradients[builder->histogram.n_entries] = builder->sum_gradients +=
        pair[FM_SUM_GRADIENTS];
    builder->histogram.hessian_counts[builder->histogram.n_entries] = builder->hessian_count +=
        hessian_count;
    builder->histogram.bins[builder->histogram.n_entries] = (uint16_t)bin;
    return hessian_count;
}

/* Appends an entry for each set bit of `bitmap`, and resets that bin's sums. */
FM_INLINE void append_marked_bins(histogram_builder *builder, fm_sum_pair *bin_sums,
                                  uint64_t bitmap, size_t first_bin)
{
    for (; bitmap; bitmap &= bitmap - 1) {
        size_t bin = first_bin + (size_t)__builtin_ctzll(bitmap);
        write_entry(builder, bin_sums, bin);
        builder->histogram.n_entries++;
        bin_sums[bin] = (fm_sum_pair){0};
    }
}

static void compact_bins(fm_sum_pair *bin_sums, size_t n_bins, fm_compact_histogram *histogram)
{
    histogram_builder builder = init_builder(histogram);
    for (size_t bin = 0; bin < n_bins; bin++) {
        bool has_rows = write_entry(&builder, bin_sums, bin) != 0;
        builder.histogram.n_entries += has_rows;
    }
    memset(bin_sums, 0, n_bins * sizeof *bin_sums);
    histogram->n_entries = builder.histogram.n_entries;
}

#define BITMAP_WORD(bin, word) ((uint64_t)((bin) / 64 == (word)) << (bin) % 64)
#define BIN_BITMAP(bin)                                                                            \
    {                                                                                              \
        BITMAP_WORD(bin, 0), BITMAP_WORD(bin, 1), BITMAP_WORD(bin, 2), BITMAP_WORD(bin, 3)         \
    }
static const narrow_bitmap bin_bitmaps[] = {EACH_BYTE(BIN_BITMAP)};

static void compact_few_rows(const uint8_t *bin_data, size_t stride, const uint32_t *rows,
                             const fm_sum_pair *sums, size_t n, fm_sum_pair *bin_sums,
                             fm_compact_histogram *histogram)
{
    narrow_bitmap bitmap = {0};
    for (size_t i = 0; i < n; i++) {
        size_t bin = bin_data[rows[i] * stride];
        bin_sums[bin] += sums[i];
        bitmap |= bin_bitmaps[bin];
    }
    histogram_builder builder = init_builder(histogram);
    FM_UNROLL
    for (size_t word = 0; word < 4; word++)
        append_marked_bins(&builder, bin_sums, bitmap[word], word * 64);
    histogram->n_entries = builder.histogram.n_entries;
}

static void add_wide_rows(const uint16_t *bin_data, const uint32_t *rows, const fm_sum_pair *sums,
                          size_t n, fm_sum_pair *bin_sums, uint64_t *bitmap)
{
    for (size_t i = 0; i < n; i++) {
        size_t bin = bin_data[rows[i]], word = bin / 64;
        bin_sums[bin] += sums[i];
        bitmap[word] |= UINT64_C(1) << bin % 64;
        bitmap[FM_BIN_BITMAP_WORDS + word / 64] |= UINT64_C(1) << word % 64;
    }
}

static void compact_wide_bins(fm_sum_pair *bin_sums, uint64_t *bitmap, size_t n_bins,
                              fm_compact_histogram *histogram)
{
    histogram_builder builder = init_builder(histogram);
    for (size_t group = 0; group * 64 * 64 < n_bins; group++) {
        for (uint64_t words = bitmap[FM_BIN_BITMAP_WORDS + group]; words; words &= words - 1) {
            size_t word = group * 64 + (size_t)__builtin_ctzll(words);
            append_marked_bins(&builder, bin_sums, bitmap[word], word * 64);
            bitmap[word] = 0;
        }
        bitmap[FM_BIN_BITMAP_WORDS + group] = 0;
    }
    histogram->n_entries = builder.histogram.n_entries;
}

const fm_compaction_kernels FM_KERNEL_TABLE(fm_compaction) = {
    .compact_bins = compact_bins,
    .compact_few_rows = compact_few_rows,
    .add_wide_rows = add_wide_rows,
    .compact_wide_bins = compact_wide_bins,
};
