/* Sums a linear model's loss and gradient over one CSR or float32 block. */
#include "core/algorithms/linear/train/packed_rows.h"

#include <math.h>
#include <string.h>

#include "core/algorithms/linear/train/float_rows_kernels.h"
#include "core/data/store.h"

/* In SDs. Folding a larger center into the intercept would cancel too many digits. */
#define MAX_FOLDED_CENTER 100
#define MAX_FOLDED_SCALE 1e100
#define ROWS_PER_TILE ((size_t)16) /* a multiple of every vector width */

static bool can_fold_terms(const fm_design *design)
{
    bool can_fold = design->is_one_to_one;
    for (int32_t t = 0; can_fold && t < design->n_terms; t++)
        can_fold = fabs(design->center[t]) <= MAX_FOLDED_CENTER * design->scale[t] &&
                   design->scale[t] < MAX_FOLDED_SCALE && design->scale[t] > 1 / MAX_FOLDED_SCALE;
    return can_fold;
}

void fm_inspect_packed_blocks(fm_objective *objective)
{
    const fm_dataset *data = objective->data;
    if (!data || data->n_blocks < 2 || !fm_dataset_is_in_memory(data) ||
        !can_fold_terms(objective->design))
        return;
    double n_cells = 0, n_entries = 0;
    for (size_t index = 0; index < data->n_blocks; index++) {
        const fm_packed_block *block = fm_store_get_packed_block(data, index);
        const double block_cells = (double)data->block_rows * data->schema.n_features;
        objective->reads_packed_blocks |= block != NULL;
        n_cells += block_cells;
        n_entries += block && block->packing.type == FM_PACKED_CSR
                         ? (double)block->packing.n_entries
                         : block_cells;
    }
    objective->nonzero_fraction = fmin(n_entries / n_cells, 1);
}

const double *fm_unscale_predictor(fm_context *ctx, const fm_predictor *predictor)
{
    const fm_column_packing *packing = &predictor->packing;
    const size_t n_scores = predictor->n_scores, size = fm_count_unscaled_coefficients(predictor);
    double *unscaled = FM_ZEROS(ctx, double, size), *intercepts = unscaled + size - n_scores;
    for (size_t k = 0; k < n_scores; k++) {
        const double *coefficients = predictor->coefficients + k * packing->first_sparse;
        intercepts[k] = coefficients[packing->n_values];
        for (size_t j = 0; j < packing->n_values; j++) {
            unscaled[(size_t)packing->feature[j] * n_scores + k] =
                0.5 * packing->factor[j] * coefficients[j];
            intercepts[k] -= packing->half_center[j] * packing->factor[j] * coefficients[j];
        }
        fm_check_interrupts(ctx);
    }
    return unscaled;
}

void fm_add_scaled_gradient(const fm_predictor *predictor, const double *unscaled_gradient,
                            double *gradient)
{
    const fm_column_packing *packing = &predictor->packing;
    const size_t n_scores = predictor->n_scores;
    const double *totals = unscaled_gradient + fm_count_unscaled_coefficients(predictor) - n_scores;
    for (size_t k = 0; k < n_scores; k++, gradient += packing->first_sparse) {
        gradient[packing->n_values] += totals[k];
        for (size_t j = 0; j < packing->n_values; j++)
            gradient[j] += (0.5 * unscaled_gradient[(size_t)packing->feature[j] * n_scores + k] -
                            packing->half_center[j] * totals[k]) *
                           packing->factor[j];
    }
}

/* Both skip the key columns, which follow the features. `scores` is one row's first score. */
static void add_csr_scores(const fm_csr_block *csr, size_t row, size_t n_features, size_t n_scores,
                           const double *coefficients, double *scores)
{
    for (uint32_t i = csr->row_starts[row];
         i < csr->row_starts[row + 1] && (size_t)csr->columns[i] < n_features; i++)
        for (size_t k = 0; k < n_scores; k++)
            scores[k * FM_TILE_ROWS] +=
                csr->values[i] * coefficients[(size_t)csr->columns[i] * n_scores + k];
}

static void add_csr_gradient(const fm_csr_block *csr, size_t row, size_t n_features,
                             size_t n_scores, const double *row_gradients, double *gradient)
{
    for (uint32_t i = csr->row_starts[row];
         i < csr->row_starts[row + 1] && (size_t)csr->columns[i] < n_features; i++)
        for (size_t k = 0; k < n_scores; k++)
            gradient[(size_t)csr->columns[i] * n_scores + k] +=
                csr->values[i] * row_gradients[k * FM_TILE_ROWS];
}

bool fm_add_packed_block(fm_context *ctx, const fm_objective *objective, size_t n_scores,
                         const double *coefficients, const fm_packed_block *block,
                         const fm_block *targets, fm_packed_sums *sums)
{
    const fm_packing *packing = &block->packing;
    const size_t n_features = (size_t)objective->design->n_features, n_rows = packing->n_rows;
    const bool is_csr = packing->type == FM_PACKED_CSR;
    /* With several scores, the arithmetic costs more than expanding the floats. */
    if (!is_csr && (n_scores > 1 || packing->first_float > 0 || packing->n_floats < n_features))
        return false;
    const fm_csr_block csr = is_csr ? fm_get_packed_csr(block) : (fm_csr_block){0};
    const float *floats = is_csr ? NULL : fm_get_packed_floats(block);
    const double *intercepts = coefficients + n_features * n_scores;

    const size_t tile_size = n_scores * FM_TILE_ROWS;
    double *scores = FM_NEW_2D(ctx, double, 3, tile_size), y[ROWS_PER_TILE], w[ROWS_PER_TILE];
    fm_loss_rows rows = {ROWS_PER_TILE,
                         n_scores,
                         scores,
                         y,
                         w,
                         .gradients = scores + tile_size,
                         .hessians = scores + 2 * tile_size};
    for (size_t first = 0; first < n_rows; first += ROWS_PER_TILE) {
        const size_t count = FM_MIN(ROWS_PER_TILE, n_rows - first);
        if (!fm_is_row_sampled(objective, targets->first + first))
            continue;
        fm_check_interrupts(ctx);
        for (size_t r = 0; r < ROWS_PER_TILE; r++) {
            y[r] = r < count ? targets->y[first + r] : 0;
            w[r] = r >= count ? 0 : targets->w ? targets->w[first + r] : 1;
            sums->weight += w[r];
            for (size_t k = 0; k < n_scores; k++)
                scores[k * FM_TILE_ROWS + r] = r < count ? intercepts[k] : 0;
        }
        const fm_float_rows tile = {is_csr ? NULL : floats + first * packing->n_floats,
                                    packing->n_floats, count, n_features,
                                    FM_MIN(ROWS_PER_TILE, n_rows - first - count)};
        if (!is_csr)
            FM_KERNELS(ctx, fm_float_rows)->add_scores(&tile, coefficients, scores);
        for (size_t r = 0; is_csr && r < count; r++)
            add_csr_scores(&csr, first + r, n_features, n_scores, coefficients, scores + r);

        sums->loss += FM_KERNELS(ctx, fm_loss)->evaluate(&objective->loss, &rows);
        if (!is_csr)
            FM_KERNELS(ctx, fm_float_rows)->add_gradient(&tile, rows.gradients, sums->gradient);
        for (size_t r = 0; r < count; r++) {
            if (is_csr)
                add_csr_gradient(&csr, first + r, n_features, n_scores, rows.gradients + r,
                                 sums->gradient);
            for (size_t k = 0; k < n_scores; k++)
                sums->gradient[n_features * n_scores + k] += rows.gradients[k * FM_TILE_ROWS + r];
        }
    }
    fm_free(ctx, scores);
    return true;
}
