/* Assigns the design's columns to packed indexes, and allocates tiles. */
#include "core/algorithms/linear/train/tile.h"

#include <math.h>

#define MAX_LANES 8
#define L1_CACHE_DOUBLES 4096 /* the size of an L1 cache */

static size_t round_up_to_lanes(size_t count)
{
    return (count + MAX_LANES - 1) / MAX_LANES * MAX_LANES;
}

bool fm_column_is_level(const fm_design *design, int32_t column)
{
    FM_ASSERT(column >= 0 && column <= design->n_terms);

    return column > 0 && design->features[design->term_feature[column - 1]].role == FM_CATEGORY;
}

void fm_untransform_coefficients(fm_context *ctx, const fm_column_transform *transform,
                                 size_t n_columns, size_t n_scores, double *beta)
{
    for (size_t m = 0; m < transform->count; m++) {
        size_t j = (size_t)transform->replaced[m];
        const double *coefficients = transform->coefficients + m * n_columns;
        for (size_t k = 0; k < n_scores; k++) {
            double *coefficient = &beta[j * n_scores + k];
            for (size_t i = 0; i < j && *coefficient != 0; i++)
                beta[i * n_scores + k] += *coefficient * coefficients[i];
            *coefficient *= coefficients[j];
        }
        fm_check_interrupts(ctx);
    }
}

static void pack_transform(fm_context *ctx, fm_column_packing *packing, const int32_t *columns,
                           size_t n_columns, const fm_column_transform *transform)
{
    int32_t *replaced = FM_NEW(ctx, int32_t, transform->count);
    double *coefficients = FM_ZEROS_2D(ctx, double, transform->count, packing->n_packed_columns);
    for (size_t m = 0; m < transform->count; m++) {
        replaced[m] = packing->packed_index[columns[transform->replaced[m]]];
        for (size_t j = 0; j < n_columns; j++)
            coefficients[m * packing->n_packed_columns +
                         (size_t)packing->packed_index[columns[j]]] =
                transform->coefficients[m * n_columns + j];
    }
    packing->transform = (fm_column_transform){transform->count, replaced, coefficients};
}

static void pack_value_column(fm_column_packing *packing, int32_t term)
{
    const fm_design *design = packing->design;
    size_t packed_index = packing->n_values++;
    packing->packed_index[1 + term] = (int32_t)packed_index;
    packing->feature[packed_index] = design->term_feature[term];
    packing->is_contiguous &= design->term_feature[term] == (int32_t)packed_index;
    packing->half_center[packed_index] = 0.5 * design->center[term];
    packing->factor[packed_index] = design->factor[term];
    packing->fill[packed_index] = fm_design_transform_value(design, term, NAN);
}

fm_column_packing fm_column_packing_new(fm_context *ctx, const fm_design *design,
                                        const fm_sparse_layout *sparse, const int32_t *columns,
                                        size_t n_all_columns, const fm_column_transform *transform)
{
    size_t n_columns = n_all_columns; /* of the design */
    while (n_columns > 0 && columns[n_columns - 1] > design->n_terms)
        n_columns--;
    size_t capacity = round_up_to_lanes(n_columns + 1),
           n_design_columns = 1 + (size_t)design->n_terms;
    fm_column_packing packing = {.design = design, .sparse = *sparse, .is_contiguous = true};
    packing.half_center = FM_ZEROS(ctx, double, 3 * capacity);
    packing.factor = packing.half_center + capacity;
    packing.fill = packing.factor + capacity;
    packing.feature =
        FM_ZEROS(ctx, int32_t, 2 * capacity + n_design_columns + (size_t)sparse->n_elements);
    packing.category_feature = packing.feature + capacity;
    packing.packed_index = packing.category_feature + capacity;
    for (size_t column = 0; column < n_design_columns + (size_t)sparse->n_elements; column++)
        packing.packed_index[column] = -1;

    size_t first = n_columns > 0 && columns[0] == 0;
    for (size_t j = first; j < n_columns; j++)
        if (fm_design_get_term_type(design, columns[j] - 1) == FM_TERM_VALUE)
            pack_value_column(&packing, columns[j] - 1);
    /* A factor of NaN makes the intercept and the padding take their `fill` value. */
    for (size_t packed_index = packing.n_values; packed_index < capacity; packed_index++)
        packing.factor[packed_index] = NAN;
    packing.fill[packing.n_values] = 1;
    packing.packed_index[0] = (int32_t)packing.n_values;
    packing.n_dense = packing.n_values + 1;
    for (size_t j = first; j < n_columns; j++) {
        if (packing.packed_index[columns[j]] < 0 && !fm_column_is_level(design, columns[j])) {
            packing.feature[packing.n_dense] = design->term_feature[columns[j] - 1];
            packing.packed_index[columns[j]] = (int32_t)packing.n_dense++;
        }
    }

    packing.n_packed_columns = packing.width = round_up_to_lanes(packing.n_dense);
    for (size_t j = first; j < n_columns; j++) {
        if (packing.packed_index[columns[j]] >= 0)
            continue;
        int32_t feature = design->term_feature[columns[j] - 1];
        if (packing.n_categories == 0 ||
            packing.category_feature[packing.n_categories - 1] != feature)
            packing.category_feature[packing.n_categories++] = feature;
        packing.packed_index[columns[j]] = (int32_t)packing.n_packed_columns++;
    }
    packing.n_packed_columns += packing.n_categories > 0;
    for (size_t column = 0; column < n_design_columns; column++)
        if (packing.packed_index[column] < 0)
            packing.packed_index[column] = (int32_t)packing.n_packed_columns - 1;
    packing.first_sparse = packing.n_packed_columns;
    for (size_t j = n_columns; j < n_all_columns; j++)
        packing.packed_index[columns[j]] = (int32_t)packing.n_packed_columns++;
    FM_ASSERT(transform->count == 0 || sparse->n_features == 0);
    if (transform->count > 0)
        pack_transform(ctx, &packing, columns, n_columns, transform);
    return packing;
}

fm_tile fm_tile_new(fm_context *ctx, const fm_column_packing *packing, size_t n_scores,
                    bool with_hessian)
{
    FM_ASSERT(n_scores > 0 && packing->width % MAX_LANES == 0);

    size_t capacity = FM_TILE_ROWS;
    while (!with_hessian && capacity > MAX_LANES && capacity * packing->width > L1_CACHE_DOUBLES)
        capacity /= 2;
    size_t per_score = n_scores * FM_TILE_ROWS;
    size_t n_row_entries = with_hessian ? packing->n_packed_columns - packing->first_sparse : 0;
    fm_tile tile = {.packing = packing, .capacity = capacity};
    tile.dense = FM_NEW(ctx, double,
                        capacity *(packing->width + packing->n_categories) + 3 * per_score +
                            (size_t)2 * FM_TILE_ROWS + n_row_entries);
    tile.y = tile.dense + capacity * packing->width;
    tile.w = tile.y + FM_TILE_ROWS;
    tile.scores = tile.w + FM_TILE_ROWS;
    tile.loss = (fm_loss_rows){.n_scores = n_scores,
                               .scores = tile.scores,
                               .y = tile.y,
                               .w = tile.w,
                               .gradients = tile.scores + per_score,
                               .hessians = tile.scores + 2 * per_score};
    tile.row_entries = (fm_sparse_entry *)(tile.scores + 3 * per_score);
    tile.levels = (int32_t *)(tile.row_entries + n_row_entries);
    return tile;
}
