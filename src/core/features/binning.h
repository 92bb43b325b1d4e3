/*
 * The training data of the tree learners, with each feature value replaced by its bin index. A
 * narrow feature takes one byte per row, and a wide feature two. In a mostly-zero dataset, a sparse
 * feature stores only its entries, which are the rows outside the bin of zero.
 *
 * The rows are in the order of fm_dataset_compute_shuffle(), so floating-point sums and random
 * draws by row index do not depend on the input order. A table is immutable. It lives as long as
 * the fit's context or, if it is cached, the fit cache.
 */
#ifndef FM_FEATURES_BINNING_H
#define FM_FEATURES_BINNING_H

#include "core/data/dataset.h"
#include "core/data/fit_cache.h"

#define FM_BINNING_SHUFFLE_SEED 0
#define FM_NULL_BIN 0
/* The maximum bin count of a narrow feature, without the NULL bin. */
#define FM_MAX_NARROW_BINS 255
#define FM_MAX_BINS 65535
#define FM_PANEL_FEATURES 32

/*
 * The entries of one sparse feature. Its bins that can have entries are its slots, which are
 * numbered consecutively over all sparse features.
 */
typedef struct fm_sparse_column {
    int32_t feature;
    uint32_t first_slot, n_slots;
    uint16_t zero_bin;
    bool has_null; /* whether FM_NULL_BIN has a slot */
    uint32_t n_entries;
    const uint32_t *rows; /* in no particular order */
    const uint16_t *bins;
} fm_sparse_column;

/* `bin` has a slot. */
static inline uint32_t fm_get_bin_slot(const fm_sparse_column *column, uint32_t bin)
{
    return column->first_slot + bin - !column->has_null - (bin > column->zero_bin);
}

/* The bin of the slot first_slot + `offset`. */
static inline uint16_t fm_get_slot_bin(const fm_sparse_column *column, uint32_t offset)
{
    const uint32_t bin = offset + !column->has_null;
    return (uint16_t)(bin + (bin >= column->zero_bin));
}

/* The entries of all sparse features, by column and by row. */
typedef struct fm_sparse_bins {
    size_t n_columns, n_slots, n_entries;
    fm_sparse_column *columns;    /* in descending order of their non-zero counts */
    const uint32_t *slot_columns; /* per slot, an index into `columns` */
    const uint32_t *row_starts;   /* n_rows + 1 offsets into row_slots */
    const uint32_t *row_slots;    /* ascending within a row */
} fm_sparse_bins;

typedef struct fm_binned_feature {
    int32_t n_bins; /* including FM_NULL_BIN; level i of a categorical feature is bin i + 1 */
    bool is_categorical;
    bool has_exact_bins; /* numerical, with one distinct value per bin */
    bool is_float32;     /* a floating-point column whose sampled values are all float32 */
    /* If numerical: bin b holds the values in (bin_upper_bounds[b - 1], bin_upper_bounds[b]]. */
    const double *bin_upper_bounds;

    /* The bin of each row. Exactly one of these three is non-NULL. */
    const fm_sparse_column *sparse;
    const uint8_t *bin_data; /* narrow: row i is at i * stride */
    const uint16_t *wide_bin_data;
    /* The narrow bins again, with row i at i * column_stride, for scans of this feature alone. */
    const uint8_t *column_bin_data;
} fm_binned_feature;

typedef struct fm_binned_table {
    size_t n_rows;
    int32_t n_features;
    int32_t max_bins;
    fm_binned_feature *features;
    /*
     * Narrow features are assigned to panels in order, `stride` per panel. The bins of one row in a
     * panel are adjacent, and it is safe to read FM_PANEL_FEATURES bytes from any of them.
     */
    size_t stride, column_stride;
    const fm_sparse_bins *sparse; /* NULL if no feature is sparse */
    const double *y;
    const double *w; /* row weights; NULL if unweighted */
} fm_binned_table;

/*
 * Bins `data`, with at most `max_bins` non-NULL bins per numerical feature. Reuses or fills
 * `cache`, which may be NULL. Spills the dataset if that is needed to keep `work_bytes` of the
 * budget free.
 */
const fm_binned_table *fm_bin_dataset(fm_context *ctx, const fm_dataset *data, fm_fit_cache *cache,
                                      int32_t max_bins, size_t work_bytes);

#endif
