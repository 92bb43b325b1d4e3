/* Exact path-dependent TreeSHAP, for fm_ensemble_kind.explain. No state outlives a call. */
#ifndef FM_TREE_TREE_SHAP_H
#define FM_TREE_TREE_SHAP_H

#include "core/algorithms/tree/ensemble_layout.h"
#include "core/math/isa.h"

typedef struct fm_shap_kernels {
    void (*explain)(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                    size_t n_rows, double *out);
} fm_shap_kernels;
FM_DECLARE_KERNELS(fm_shap);

#endif
