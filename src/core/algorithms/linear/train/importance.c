/* Computes the SD over the training rows of each basis curve's and sparse feature's contribution.
 */
#include "core/algorithms/linear/train/importance.h"

#include <math.h>
#include <string.h>

#define MAX_SD 1e300

/* Sums the weighted squares of each expanded input's centered contribution. */
static void add_contribution_squares(fm_context *ctx, const void *request, const fm_block *rows,
                                     double *sums)
{
    const fm_linear *model = request;
    const fm_design *design = model->design;
    size_t n_scores = model->n_scores;
    double *contributions = FM_NEW(ctx, double, n_scores);
    for (int32_t input = 0; input < fm_linear_count_inputs(model); input++) {
        int32_t first = design->first_term[fm_linear_get_first_feature(model, input)];
        int32_t end = design->first_term[fm_linear_get_first_feature(model, input + 1)];
        for (size_t r = 0; fm_linear_is_expanded(model, input) && r < rows->n_rows; r++) {
            memset(contributions, 0, n_scores * sizeof *contributions);
            for (int32_t t = first; t < end; t++) {
                double x = rows->x[r * rows->stride + (size_t)design->term_feature[t]];
                double value = t == design->null_term[design->term_feature[t]]
                                   ? (isnan(x) ? 1 : 0) - design->mean[t]
                                   : fm_design_transform_value(design, t, x) -
                                         fm_design_transform_value(design, t, NAN);
                for (size_t k = 0; k < n_scores; k++)
                    contributions[k] += value * model->weights[(size_t)(1 + t) * n_scores + k];
            }
            sums[input] +=
                (rows->w ? rows->w[r] : 1) * fm_sum_centered_squares(contributions, NULL, n_scores);
        }
        fm_check_interrupts(ctx);
    }
}

const double *fm_compute_basis_contribution_sds(fm_context *ctx, const fm_linear *model,
                                                const fm_dataset *data, double weight)
{
    static const fm_pass pass = {.name = "contribution_squares", .add = add_contribution_squares};
    size_t n_inputs = (size_t)fm_linear_count_inputs(model);
    double *sds = FM_NEW(ctx, double, n_inputs);
    fm_dataset_sum(ctx, data, &pass, model, sds, n_inputs);
    for (size_t input = 0; input < n_inputs; input++)
        sds[input] = fmin(sqrt(sds[input] / weight), MAX_SD);
    return sds;
}

/* For each sparse feature, sums its contribution to each score, and then their squares. */
static void add_sparse_contributions(fm_context *ctx, const void *request, const fm_block *rows,
                                     double *sums)
{
    const fm_sparse_weights *sparse = request;
    const size_t n_scores = sparse->n_scores;
    double *contributions = FM_NEW(ctx, double, n_scores);
    for (int32_t i = 0; i < sparse->layout.n_features; i++, sums += n_scores + 1) {
        const int32_t feature = sparse->layout.features[i];
        for (size_t r = 0; r < rows->n_rows; r++) {
            const double w = rows->w ? rows->w[r] : 1;
            fm_check_interrupts(ctx);
            memset(contributions, 0, n_scores * sizeof *contributions);
            fm_add_sparse_contribution(sparse, feature, rows->x[r * rows->stride + (size_t)feature],
                                       contributions);
            for (size_t k = 0; k < n_scores; k++)
                sums[k] += w * contributions[k];
            sums[n_scores] += w * fm_sum_centered_squares(contributions, NULL, n_scores);
        }
    }
}

const double *fm_compute_sparse_contribution_sds(fm_context *ctx, const fm_sparse_weights *sparse,
                                                 const fm_dataset *data, double weight)
{
    static const fm_pass pass = {.name = "sparse contributions", .add = add_sparse_contributions};
    const size_t n_features = (size_t)sparse->layout.n_features, width = sparse->n_scores + 1;
    double *sds = FM_NEW_2D(ctx, double, n_features, 1 + width), *means = sds + n_features;
    fm_dataset_sum(ctx, data, &pass, sparse, means, n_features * width);
    for (size_t i = 0; i < n_features; i++, means += width) {
        for (size_t k = 0; k < width; k++)
            means[k] /= weight;
        const double variance =
            means[width - 1] - fm_sum_centered_squares(means, NULL, sparse->n_scores);
        sds[i] = isfinite(variance) ? sqrt(fmax(variance, 0)) : MAX_SD;
    }
    return sds;
}
