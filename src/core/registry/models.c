/* The built-in model kinds and transformers. */
#include "core/registry/models.h"

#include "core/algorithms/bayes/model.h"
#include "core/algorithms/composite/pipeline.h"
#include "core/algorithms/linear/model.h"
#include "core/algorithms/neighbors/model.h"
#include "core/algorithms/pca/model.h"
#include "core/algorithms/svm/model.h"
#include "core/algorithms/tree/ensemble.h"
#include "core/transformers/basis.h"
#include "core/transformers/categorical/one_hot.h"
#include "core/transformers/categorical/target.h"
#include "core/transformers/pca.h"
#include "core/transformers/sparse/densify.h"
#include "core/transformers/sparse/linear_score.h"
#include "core/transformers/text/tfidf.h"
#include "core/transformers/time/calendar.h"
#include "core/transformers/time/trend.h"

static const fm_model_kind *const kinds[] = {
    &fm_linear_kind, &fm_ensemble_kind, &fm_kernel_svm_kind, &fm_neighbors_kind,
    &fm_bayes_kind,  &fm_pca_kind,      &fm_pipeline_kind,   NULL,
};

/* In the order of application: with both options, `basis` expands principal components. */
static const fm_transformer *const transformers[] = {
    &fm_trend_transformer,        &fm_calendar_transformer,
    &fm_text_transformer,         &fm_one_hot_transformer,
    &fm_linear_score_transformer, &fm_target_transformer,
    &fm_densify_transformer,      &fm_pca_transformer,
    &fm_basis_transformer,        NULL,
};

const fm_model_registry fm_builtin_models = {
    .kinds = kinds, .transformers = transformers, .pipeline_kind = &fm_pipeline_kind};

const fm_model *fm_model_load(fm_context *ctx, fm_bytes bytes)
{
    return fm_model_decode(ctx, &fm_builtin_models, bytes);
}
