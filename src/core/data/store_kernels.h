/* The constant table of the dataset store's per-instruction-set functions. */
#ifndef FM_DATA_STORE_KERNELS_H
#define FM_DATA_STORE_KERNELS_H

#include "core/math/isa.h"

typedef struct fm_store_kernels {
    bool (*are_all_finite)(const double *values, size_t count);
    /* Counts the values that have any bit set, so -0 too. */
    size_t (*count_nonzeros)(const double *values, size_t count);
    /* Sets is_inexact[i] to non-zero if a float cannot hold all bits of values[i]. */
    void (*flag_inexact_floats)(const double *values, size_t count, int64_t *is_inexact);
    void (*convert_to_floats)(const double *values, size_t count, float *out);
    void (*convert_to_doubles)(const float *values, size_t count, double *out);
} fm_store_kernels;

FM_DECLARE_KERNELS(fm_store);

#endif
