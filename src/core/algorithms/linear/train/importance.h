/* The statistics behind a linear model's importance that need a pass over the training rows. */
#ifndef FM_LINEAR_TRAIN_IMPORTANCE_H
#define FM_LINEAR_TRAIN_IMPORTANCE_H

#include "core/algorithms/linear/model.h"

/* The values of model->contribution_sds. `weight` is the total weight of `data`. */
const double *fm_compute_basis_contribution_sds(fm_context *ctx, const fm_linear *model,
                                                const fm_dataset *data, double weight);
/* The values of sparse->contribution_sds. */
const double *fm_compute_sparse_contribution_sds(fm_context *ctx, const fm_sparse_weights *sparse,
                                                 const fm_dataset *data, double weight);

#endif
