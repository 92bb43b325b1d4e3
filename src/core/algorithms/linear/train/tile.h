/*
 * The design matrix, expanded one tile of rows at a time, so that no expanded copy of the dataset
 * is stored. A packing lasts as long as its fm_predictor, and a tile is one task's scratch memory.
 *
 * A column is 0 for the intercept, or 1 + t for the design's term t. A packing assigns a packed
 * index, its position in the coefficient array, to each column in use. Numeric features, the
 * intercept and the NULL indicators of numeric features are dense, and come first. A categorical
 * feature is stored as one packed index per row.
 *
 * Element e of the sparse features is column 1 + n_terms + e. These columns are packed last, and a
 * tile reads their entries from the input rows.
 */
#ifndef FM_LINEAR_TRAIN_TILE_H
#define FM_LINEAR_TRAIN_TILE_H

#include "core/algorithms/linear/sparse_weights.h"
#include "core/features/design.h"
#include "core/math/losses.h"

bool fm_column_is_level(const fm_design *design, int32_t column);

/* Replaces some dense columns, each by a linear combination of itself and the preceding columns. */
typedef struct fm_column_transform {
    size_t count;
    const int32_t *replaced;    /* ascending indexes among the columns in use */
    const double *coefficients; /* count x (the number of columns in use) */
} fm_column_transform;

/* Converts coefficients of the transformed columns into those of the original columns. */
void fm_untransform_coefficients(fm_context *ctx, const fm_column_transform *transform,
                                 size_t n_columns, size_t n_scores, double *beta);

typedef struct fm_column_packing {
    const fm_design *design;
    size_t n_values; /* the intercept's packed index follows them, whether or not it is in use */
    size_t n_dense;
    size_t width;        /* n_dense, padded */
    size_t first_sparse; /* the packed index before it receives the levels that are not in use */
    size_t n_packed_columns;
    fm_sparse_layout sparse;
    size_t n_categories;
    bool is_contiguous;    /* the values are features 0 .. n_values - 1 */
    int32_t *packed_index; /* per column; -1 for a sparse element that is not in use */
    int32_t *category_feature;
    /* Per dense column. A value is (x / 2 - half_center) * factor, or `fill` if that is NaN. */
    int32_t *feature;
    double *half_center, *factor, *fill;
    fm_column_transform transform; /* by packed index */
} fm_column_packing;

fm_column_packing fm_column_packing_new(fm_context *ctx, const fm_design *design,
                                        const fm_sparse_layout *sparse, const int32_t *columns,
                                        size_t n_columns, const fm_column_transform *transform);

/*
 * The index in an array of coefficients or gradients. It has first_sparse numbers for each score,
 * and then n_scores for each sparse column, so that an entry accesses adjacent memory.
 */
static inline size_t fm_get_coefficient_index(const fm_column_packing *packing, size_t n_scores,
                                              size_t packed_index, size_t score)
{
    return packed_index < packing->first_sparse ? score * packing->first_sparse + packed_index
                                                : packed_index * n_scores + score;
}

/* The entries of one sparse feature in one row, and the packed index of each of its elements. */
typedef struct fm_packed_vector {
    const fm_sparse_entry *entries;
    size_t count;
    const int32_t *packed_index;
} fm_packed_vector;

typedef struct fm_tile {
    const fm_column_packing *packing;
    size_t capacity;
    size_t n_rows;
    fm_loss_rows loss; /* its rows are padded with zeros */
    double *dense;     /* row-major */
    int32_t *levels;   /* row-major */
    double *scores, *y, *w;
    const double *x; /* the input rows */
    size_t stride;
    fm_sparse_entry *row_entries; /* scratch space for the sparse columns in use, for Hessians */
    /* The input rows of the next tile, which the kernels prefetch while they compute. */
    const char *prefetch_next, *prefetch_end;
} fm_tile;

/*
 * The capacity is lowered so that the tile fits the L1 cache, unless with_hessian selects
 * FM_TILE_ROWS, which is faster for Hessians. Free the tile with fm_free(ctx, tile.dense).
 */
fm_tile fm_tile_new(fm_context *ctx, const fm_column_packing *packing, size_t n_scores,
                    bool with_hessian);

/* `index` selects one of the packing's sparse features. */
static inline fm_packed_vector fm_tile_get_vector(const fm_tile *tile, size_t row, int32_t index)
{
    const fm_column_packing *packing = tile->packing;
    const int32_t feature = packing->sparse.features[index];
    const fm_sparse_vector vector =
        fm_get_sparse_vector(tile->x[row * tile->stride + (size_t)feature]);
    return (fm_packed_vector){vector.entries, vector.count,
                              packing->packed_index + 1 + packing->design->n_terms +
                                  packing->sparse.first_element[feature]};
}

/* Coefficients and gradients are in the order of fm_get_coefficient_index(). */
typedef struct fm_tile_kernels {
    /* Expands `count` rows, at most the capacity, and returns their total weight. */
    double (*load)(fm_tile *tile, const fm_block *rows, size_t first, size_t count);
    void (*score)(fm_tile *tile, const double *coefficients);
    /* Sets the n_scores adjacent scores of one row, and returns the row's squared norm. */
    double (*score_row)(const fm_tile *tile, size_t row, const double *coefficients,
                        double *scores);
    /* Adds `factor` times one row to the coefficients of `score`. */
    void (*add_row)(const fm_tile *tile, size_t row, size_t score, double factor,
                    double *coefficients);
    /* Adds X' loss.gradients to `gradient`. */
    void (*add_gradient)(fm_tile *tile, double *gradient);
    /* Adds the levels' and sparse columns' rows of X' diag(w) X, up to the diagonal. */
    void (*add_level_products)(const fm_tile *tile, const double *w, double *products);
    /* Adds one row's weighted products: the upper triangle of its dense columns, and its levels. */
    void (*add_row_products)(const fm_tile *tile, size_t row, double weight, double *products);
    /*
     * Sets `out`, with a stride of packing->width, to `count` packed columns from `first`, each
     * times `packed_index`.
     */
    void (*multiply_column)(const fm_tile *tile, size_t packed_index, size_t first, size_t count,
                            double *out);
} fm_tile_kernels;
FM_DECLARE_KERNELS(fm_tile);

#endif
