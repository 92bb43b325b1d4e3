/* The SIMD loops of the data partition. They keep no state. */
#ifndef FM_TREE_TRAIN_PARTITION_KERNELS_H
#define FM_TREE_TRAIN_PARTITION_KERNELS_H

#include "core/base/context.h"
#include "core/math/isa.h"

/*
 * A split in terms of bins. For a categorical feature, bin_goes_left[bin] decides. For a numerical
 * one it is NULL, and the `n_bins` bins from `first_bin` go left.
 */
typedef struct fm_partition_rule {
    const uint8_t *bin_data; /* row i is at i * stride; unused if wide_bin_data is set */
    size_t stride;
    const uint16_t *wide_bin_data;
    const uint8_t *bin_goes_left;
    uint32_t first_bin, n_bins;
} fm_partition_rule;

typedef struct fm_partition_kernels {
    /*
     * Writes left rows from out[0] up, and right rows from out[n - 1] down. Returns the left count.
     */
    size_t (*partition_rows)(const fm_partition_rule *rule, const uint32_t *rows, size_t n,
                             uint32_t *out);
    void (*copy_reversed)(uint32_t *to, const uint32_t *from, size_t n);
} fm_partition_kernels;

FM_DECLARE_KERNELS(fm_partition);

#endif
