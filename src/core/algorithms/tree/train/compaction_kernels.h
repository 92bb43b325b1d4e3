/* Compact histograms, which are the input of split scoring, and the SIMD loops that build them. */
#ifndef FM_TREE_TRAIN_COMPACTION_KERNELS_H
#define FM_TREE_TRAIN_COMPACTION_KERNELS_H

#include "core/algorithms/tree/train/grower.h"
#include "core/math/isa.h"

#define FM_COMPACT_PADDING 8 /* entries that vector loads and stores may touch past n_entries */

/* The bitmap of non-empty wide bins has one bit per bin, followed by one bit per word of those. */
#define FM_BIN_BITMAP_WORDS 1024
#define FM_BITMAP_WORDS (FM_BIN_BITMAP_WORDS + FM_BIN_BITMAP_WORDS / 64)

/*
 * The cumulative histogram of one feature in one node, without its empty bins. Entry i holds the
 * sums over entries 0 .. i, which are the left child's sums for a split after entry i. The arrays
 * belong to a thread workspace or a pooled histogram, and are valid until the next feature.
 */
typedef struct fm_compact_histogram {
    size_t n_entries;
    /* The bin of each entry. NULL means entry i is bin i, for a numerical feature without NULLs. */
    uint16_t *bins;
    int64_t *hessian_counts;
    int64_t *sum_gradients; /* in classification, one array of weights per class but the last */
    size_t class_stride;    /* the distance between those arrays */
} fm_compact_histogram;

/* Each compact_* function resets the `bin_sums` and `bitmap` that it reads to zero. */
typedef struct fm_compaction_kernels {
    void (*compact_bins)(fm_sum_pair *bin_sums, size_t n_bins, fm_compact_histogram *histogram);
    /* Adds `n` rows and visits only the bins that they touch. For n well below the bin count. */
    void (*compact_few_rows)(const uint8_t *bin_data, size_t stride, const uint32_t *rows,
                             const fm_sum_pair *sums, size_t n, fm_sum_pair *bin_sums,
                             fm_compact_histogram *histogram);
    /* Adds `n` rows of a wide feature to `bin_sums`, and marks their bins in `bitmap`. */
    void (*add_wide_rows)(const uint16_t *bin_data, const uint32_t *rows, const fm_sum_pair *sums,
                          size_t n, fm_sum_pair *bin_sums, uint64_t *bitmap);
    void (*compact_wide_bins)(fm_sum_pair *bin_sums, uint64_t *bitmap, size_t n_bins,
                              fm_compact_histogram *histogram);
} fm_compaction_kernels;

FM_DECLARE_KERNELS(fm_compaction);

#endif
