/* The SIMD loop that scores a row's terms. Every instruction set gives the same bits. */
#ifndef FM_TRANSFORMERS_SPARSE_LINEAR_SCORE_KERNELS_H
#define FM_TRANSFORMERS_SPARSE_LINEAR_SCORE_KERNELS_H

#include "core/math/isa.h"
#include "core/transformers/sparse/linear_score.h"

typedef struct fm_linear_score_kernels {
    /* Writes model->n_scores outputs. */
    void (*score_terms)(const fm_linear_score *model, const fm_term_list *terms, double *scores);
} fm_linear_score_kernels;

FM_DECLARE_KERNELS(fm_linear_score);

#endif
