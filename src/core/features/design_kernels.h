/* The interface of the SIMD loops for column profiles and the design matrix. They are stateless. */
#ifndef FM_FEATURES_DESIGN_KERNELS_H
#define FM_FEATURES_DESIGN_KERNELS_H

#include "core/features/design.h"
#include "core/math/isa.h"

/* Per-column sums over the non-NULL values x, with d = x * scale - shift * scale and weight w. */
enum {
    FM_SUM_NON_NULL_WEIGHT, /* w */
    FM_SUM_NULL_WEIGHT,     /* w, over the NULL values instead */
    FM_SUM_FIRST_MOMENT,    /* w d */
    FM_SUM_SECOND_MOMENT,   /* w d^2 */
    FM_SUM_ABS_DEVIATION,   /* |d|, which cannot underflow */
    FM_N_COLUMN_SUMS
};

typedef struct fm_design_kernels {
    /* `width` is the length of `shift`, `scale` and each row of `sums`: a multiple of 8. */
    void (*accumulate_columns)(const fm_block *rows, size_t n_features, size_t width,
                               const double *shift, const double *scale, double *sums);
    /* fm_design_expand() for a design with `one_to_one` set. */
    void (*expand_numeric_rows)(const fm_design *design, const double *x, size_t stride,
                                size_t n_rows, double *out, size_t out_stride);
} fm_design_kernels;

FM_DECLARE_KERNELS(fm_design);

#endif
