/* Sums the 8-bit coefficients of a row's terms. The compiler vectorizes the loop over the scores.
 */
#include "core/transformers/sparse/linear_score_kernels.h"

#include "core/math/simd.h"

FM_INLINE void sum_terms(const fm_linear_score *model, const fm_term_list *terms, size_t n_scores,
                         float *restrict sums)
{
    for (size_t k = 0; k < n_scores; k++)
        sums[k] = model->intercepts[k];
    for (size_t i = 0; i < terms->count; i++) {
        const int32_t row = model->term_rows[terms->entries[i].index];
        if (row == FM_NO_COEFFICIENTS || terms->entries[i].value == 0)
            continue;
        const float factor = terms->entries[i].value * model->steps[row];
        const int8_t *restrict coefficients = model->coefficients + (size_t)row * n_scores;
        for (size_t k = 0; k < n_scores; k++)
            sums[k] += factor * coefficients[k];
    }
}

static void score_terms(const fm_linear_score *model, const fm_term_list *terms, double *scores)
{
    float sums[FM_MAX_CLASSES];
    if (model->n_scores == 1)
        sum_terms(model, terms, 1, sums);
    else
        sum_terms(model, terms, model->n_scores, sums);
    for (size_t k = 0; k < model->n_scores; k++)
        scores[k] = fm_scale_linear_score(model, sums[k]);
}

const fm_linear_score_kernels FM_KERNEL_TABLE(fm_linear_score) = {.score_terms = score_terms};
