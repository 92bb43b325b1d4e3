/* Products of float32 rows with a vector of doubles, in double precision. They are stateless. */
#ifndef FM_LINEAR_TRAIN_FLOAT_ROWS_KERNELS_H
#define FM_LINEAR_TRAIN_FLOAT_ROWS_KERNELS_H

#include "core/math/isa.h"

typedef struct fm_float_rows {
    const float *x;
    size_t stride, n_rows, n_columns;
    size_t n_next_rows; /* those that follow, which the kernels prefetch */
} fm_float_rows;

typedef struct fm_float_rows_kernels {
    /* scores += X coefficients */
    void (*add_scores)(const fm_float_rows *rows, const double *coefficients, double *scores);
    /* gradient += X' row_gradients */
    void (*add_gradient)(const fm_float_rows *rows, const double *row_gradients, double *gradient);
} fm_float_rows_kernels;
FM_DECLARE_KERNELS(fm_float_rows);

#endif
