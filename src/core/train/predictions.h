/* Scores a subset of a dataset's rows with models that were fitted on other rows. */
#ifndef FM_TRAIN_PREDICTIONS_H
#define FM_TRAIN_PREDICTIONS_H

#include "core/metrics/metrics.h"
#include "core/model/model.h"

/*
 * For each model, its predictions for the `n_rows` rows where `is_selected` is true, allocated on
 * `ctx`. The models were fitted on one dataset, whose features are among those of `data`.
 */
fm_predictions *fm_predict_rows(fm_context *ctx, const fm_model *const *models, size_t n_models,
                                const fm_dataset *data, const bool *is_selected, size_t n_rows);

#endif
