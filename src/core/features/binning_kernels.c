/* SIMD loops that map values to bins and compute column ranges. */
#include "core/features/binning_kernels.h"

#include "core/math/simd.h"

/* The `n` binary searches advance in lockstep, without branches or dependencies between them. */
static void look_up_bins(const fm_bin_lookup_table *shared_lookup, const double *x, size_t stride,
                         size_t n, uint16_t *bins)
{
    const fm_bin_lookup_table lookup = *shared_lookup;
    double values[FM_LOOKUP_ROWS + FM_LANES];
    int32_t positions[FM_LOOKUP_ROWS + FM_LANES];
    for (size_t i = 0; i < n; i++)
        values[i] = x[i * stride];
    fm_store(values + n, (fm_vec){0});
    for (size_t i = 0; i < n; i += FM_LANES) {
        /* The vector form of fm_get_lookup_slot(). */
        fm_vec slots = fm_max((fm_load(values + i) - lookup.origin) * lookup.scale, fm_splat(0));
        typedef int32_t half_vec __attribute__((vector_size(FM_VECTOR_BYTES / 2)));
        half_vec slot_indexes =
            __builtin_convertvector(fm_min(slots, fm_splat(lookup.last_slot)), half_vec);
        memcpy(positions + i, &slot_indexes, sizeof slot_indexes);
    }
    for (size_t i = 0; i < n; i++)
        positions[i] = lookup.slot_starts[positions[i]];
    for (int32_t remaining = (int32_t)lookup.search_length; remaining > 1;
         remaining -= remaining / 2) {
        const double *upper_bounds = lookup.upper_bounds + remaining / 2;
        for (size_t i = 0; i < n; i++)
            positions[i] += -(upper_bounds[positions[i]] < values[i]) & (remaining / 2);
    }
    for (size_t i = 0; i < n; i++)
        bins[i] = isnan(values[i]) ? FM_NULL_BIN : (uint16_t)(positions[i] + 1);
}

static void update_min_max(const double *x, size_t stride, size_t n_rows, size_t n_columns,
                           double *min_values, double *max_values)
{
    for (size_t first = 0; first < n_columns; first += FM_LANES) {
        size_t count = FM_MIN(FM_LANES, n_columns - first);
        fm_vec low = fm_load_first(min_values + first, count);
        fm_vec high = fm_load_first(max_values + first, count);
        for (size_t row = 0; row < n_rows; row++) {
            fm_vec values = fm_load(x + row * stride + first);
            low = fm_min(values, low);
            high = fm_max(values, high);
        }
        fm_store_first(min_values + first, low, count);
        fm_store_first(max_values + first, high, count);
    }
}

const fm_binning_kernels FM_KERNEL_TABLE(fm_binning) = {.look_up_bins = look_up_bins,
                                                        .update_min_max = update_min_max};
