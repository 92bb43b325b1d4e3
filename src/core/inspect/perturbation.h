/*
 * Model-agnostic inspection: scoring a sample of rows with one column replaced. The results are
 * allocated on `ctx`, and no other state is kept.
 */
#ifndef FM_INSPECT_PERTURBATION_H
#define FM_INSPECT_PERTURBATION_H

#include "core/model/model.h"

typedef struct fm_inspection {
    const fm_model *model;
    const fm_dataset *data;
    size_t max_rows; /* a larger dataset is sampled down to about this size */
    uint64_t seed;
} fm_inspection;

/*
 * Rows (feature, importance, importance_sd), by decreasing importance. If `metric` is NULL, the
 * task's default metric is used.
 */
fm_json fm_compute_permutation_importance(fm_context *ctx, const fm_inspection *inspection,
                                          const char *metric, int32_t n_repeats);
/* Rows (value, number, class, prediction). A numeric feature gets at most `n_points` values. */
fm_json fm_compute_partial_dependence(fm_context *ctx, const fm_inspection *inspection,
                                      int32_t feature, int32_t n_points);

#endif
