/* Bin upper bounds of numerical features, and split thresholds between bins. */
#ifndef FM_FEATURES_BIN_EDGES_H
#define FM_FEATURES_BIN_EDGES_H

#include "core/features/binning.h"

/* Non-NULL values of one numerical feature. */
typedef struct fm_value_sample {
    uint64_t *keys; /* sorted, from fm_encode_sort_key(); fm_find_feature_bins() overwrites them */
    size_t n_keys;
    size_t n_omitted_zeros; /* further occurrences of zero, which must then be among the keys */
    bool is_complete;       /* every value of the feature is among the keys */
    fm_source_type source_type;
} fm_value_sample;

/*
 * Sets the bins of `feature`. The upper bounds are allocated on `owner_ctx` or, if that is NULL,
 * for the caller of the parallel loop.
 */
void fm_find_feature_bins(fm_context *ctx, fm_context *owner_ctx, const fm_value_sample *sample,
                          int32_t max_bins, fm_binned_feature *feature);

/*
 * Fills table->features, except for the bin data. Row i of `data` is row row_positions[i] of
 * `table`. The upper bounds are allocated on `ctx`.
 */
void fm_find_bins(fm_context *ctx, const fm_dataset *data, const uint32_t *row_positions,
                  fm_binned_table *table);

/*
 * Returns a threshold midway between `left_bin` and `right_bin`, between which the node has no
 * rows. Sets `threshold_bin` to the last bin whose values are <= the threshold.
 */
double fm_compute_bin_threshold(const fm_binned_feature *feature, int32_t left_bin,
                                int32_t right_bin, int32_t *threshold_bin);

#endif
