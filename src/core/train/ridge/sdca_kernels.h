/* The SIMD loops of the ridge solver. Every instruction set gives the same bits. */
#ifndef FM_TRAIN_RIDGE_SDCA_KERNELS_H
#define FM_TRAIN_RIDGE_SDCA_KERNELS_H

#include "core/train/ridge/problem.h"

/* The state of one run. The coefficients are the sum of w * dual * row / lambda over the rows. */
typedef struct fm_sdca_state {
    const fm_ridge_problem *problem;
    float inverse_lambda;
    const float *base;   /* `width` values */
    float *coefficients; /* n_columns x width */
    float *duals;        /* n_rows x width; at the optimum, the residuals */
    float *scratch;      /* 2 x width */
} fm_sdca_state;

/* Kernels prefetch, so a list of rows must be followed by this many more valid indexes. */
#define FM_SDCA_PREFETCH_ROWS 8

typedef struct fm_sdca_kernels {
    /*
     * Takes a dual step for each row. If lag_step is positive, the duals are then replaced by the
     * coefficient step times -(first_index + i) * lag_step, for add_rows().
     */
    void (*update_rows)(const fm_sdca_state *state, const uint32_t *rows, size_t count,
                        size_t first_index, float lag_step);
    /* Adds each row times its element of `duals` to the coefficients. */
    void (*add_rows)(const fm_sdca_state *state, const uint32_t *rows, size_t count);
    /* Writes `width` scores, without the base. */
    void (*score_row)(const fm_sdca_state *state, size_t row, float *scores);
} fm_sdca_kernels;

FM_DECLARE_KERNELS(fm_sdca);

#endif
