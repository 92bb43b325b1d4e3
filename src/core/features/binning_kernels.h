/* The binning loops that read every value. A lookup table lives only while its table is built. */
#ifndef FM_FEATURES_BINNING_KERNELS_H
#define FM_FEATURES_BINNING_KERNELS_H

#include "core/features/binning.h"
#include "core/math/isa.h"

#define FM_LOOKUP_ROWS 256

/* Narrows the search of a feature's bin upper bounds by dividing its range into equal slots. */
typedef struct fm_bin_lookup_table {
    const double *upper_bounds;
    double origin, scale, last_slot;
    /* The last upper bound below a value is among the search_length from slot_starts[its slot]. */
    const uint16_t *slot_starts;
    size_t search_length;
} fm_bin_lookup_table;

/* Non-decreasing in `value`. NaN maps to slot 0. */
static inline int32_t fm_get_lookup_slot(const fm_bin_lookup_table *lookup, double value)
{
    double slot = (value - lookup->origin) * lookup->scale;
    slot = slot > 0 ? slot : 0;
    return (int32_t)(slot < lookup->last_slot ? slot : lookup->last_slot);
}

typedef struct fm_binning_kernels {
    /* Sets bins[i] to the bin of x[i * stride], for i < n <= FM_LOOKUP_ROWS. */
    void (*look_up_bins)(const fm_bin_lookup_table *lookup, const double *x, size_t stride,
                         size_t n, uint16_t *bins);
    /* Extends each column's minimum and maximum to cover `n_rows` rows, ignoring NaN. */
    void (*update_min_max)(const double *x, size_t stride, size_t n_rows, size_t n_columns,
                           double *min_values, double *max_values);
} fm_binning_kernels;

FM_DECLARE_KERNELS(fm_binning);

#endif
