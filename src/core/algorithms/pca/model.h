/* The model kind of the PCA learner. Its body is a PCA stage, loaded from the model's fields. */
#ifndef FM_PCA_MODEL_H
#define FM_PCA_MODEL_H

#include "core/model/model.h"
#include "core/transformers/pca.h"

extern const fm_model_kind fm_pca_kind;

/* The model's PCA stage, which may follow others. If there is none, `function` fails. */
const fm_stage *fm_get_pca_stage(fm_context *ctx, const fm_model *model, const char *function);
/* Applies the stages before `pca_stage`, from fm_get_pca_stage(), and then it, to the row `x`. */
void fm_compute_components(fm_context *ctx, const fm_model *model, const fm_stage *pca_stage,
                           const double *x, double *out);

#endif
