/*
 * The internal representation of fm_moments: for each class, the weighted cross products of its
 * columns. Everything here lives as long as the fm_moments.
 *
 * The dense columns come first: the numeric features, the target of a regression, and a column of
 * ones. A value x is stored as x * scale - origin, and NULL as 0. An indicator column is appended
 * when its level, or a NULL in its feature, first appears.
 */
#ifndef FM_FEATURES_MOMENTS_SUMS_H
#define FM_FEATURES_MOMENTS_SUMS_H

#include "core/features/moments.h"
#include "core/math/double_double.h"

typedef enum fm_moments_form {
    FM_EXACT_PRODUCTS,   /* fm_moments_accumulator */
    FM_ROUNDED_PRODUCTS, /* fm_covariance_accumulator */
    FM_SQUARES_ONLY      /* fm_diagonal_accumulator */
} fm_moments_form;

/* The layout of the dense columns, which is the same for every class. */
typedef struct fm_dense_layout {
    fm_moments_form form;
    int32_t n_features;
    size_t n_numeric;
    size_t n_leading; /* numeric features before the first categorical one */
    bool has_target;
    size_t n_dense;
    size_t ones_column;         /* the last dense column */
    size_t width;               /* n_dense, padded with zeros to a multiple of 4 */
    size_t stride;              /* of a row of dense columns: a multiple of 8 */
    int32_t *feature_to_column; /* -1 for a categorical feature */
    int32_t *sorted_features;   /* numeric features in column order, then categorical ones */
} fm_dense_layout;

/*
 * The magnitude class of a column's values so far. From FM_MAGNITUDE_MIN upward, each class spans
 * 500 powers of two and has a scale that maps it to about 1, so that no product overflows or
 * underflows. The values are stored in serialized states.
 */
enum {
    FM_MAGNITUDE_EMPTY,
    FM_MAGNITUDE_ZERO,
    FM_MAGNITUDE_MIN,
    FM_MAGNITUDE_UNSCALED = FM_MAGNITUDE_MIN + 2,
    FM_MAGNITUDE_MAX = FM_MAGNITUDE_MIN + 4
};

#define FM_NULL_LEVEL (-1)

typedef struct fm_indicator {
    int32_t feature, level;
} fm_indicator;

/* The column indexes of one feature's indicators; 0 means that the column does not exist. */
typedef struct fm_feature_columns {
    int32_t null_column;
    int32_t n_columns; /* including null_column */
    int32_t level_capacity;
    int32_t *level_columns;
} fm_feature_columns;

/* The change of basis that lets least squares add rows in doubles. See moments_preconditioner.c. */
typedef struct fm_preconditioner {
    bool is_active;
    int64_t n_rows_at_creation; /* fm_moment_sums.n_rows at creation */
    size_t n_columns;           /* fm_moment_sums.n_columns at creation */
    size_t n_collinear;
    size_t coefficient_stride;
    size_t *collinear_columns;  /* the dense columns that are replaced by their residuals */
    double *coefficients;       /* n_columns x coefficient_stride; column k defines residual k */
    double *sum_squares_budget; /* per dense column: the sum of squares that may still be added */
} fm_preconditioner;

typedef struct fm_moment_sums {
    const fm_dense_layout *layout;
    int64_t n_rows;
    double sum_log_weights;

    /* Per dense column. No value so far exceeds `max_abs` in absolute value. */
    int32_t *magnitude;
    double *scale, *max_abs, *origin;

    size_t n_columns, capacity; /* dense and indicator columns */
    fm_indicator *indicators;
    fm_feature_columns *features; /* NULL until an indicator exists */
    int32_t widest_feature;       /* the feature with the most indicators */
    fm_dd_array products;         /* see fm_moment_sums_get_index() */

    /*
     * Dense products in doubles that are not yet in `products`: the upper triangle of a square
     * matrix, or with FM_SQUARES_ONLY a row of sums and a row of sums of squares.
     */
    double *pending;
    int64_t n_pending_rows;
    fm_preconditioner preconditioner;
} fm_moment_sums;

struct fm_moments {
    fm_dense_layout layout;
    int32_t n_classes;
    fm_moment_sums **classes; /* NULL for a class without rows */
    double *scratch;          /* for rows that are too wide for the stack */
    size_t scratch_size;
};

/*
 * Returns the index in `products` for columns i and j. FM_SQUARES_ONLY stores only the squares and
 * the products with the ones column.
 */
static inline size_t fm_moment_sums_get_index(const fm_moment_sums *sums, size_t i, size_t j)
{
    FM_ASSERT(i < sums->n_columns && j < sums->n_columns);
    if (sums->layout->form != FM_SQUARES_ONLY)
        return fm_get_triangle_index(i, j);
    FM_ASSERT(i == j || i == sums->layout->ones_column || j == sums->layout->ones_column);
    const size_t column = i == sums->layout->ones_column ? j : i;
    return 2 * column + (i != j && column < sums->layout->ones_column);
}

static inline fm_dd fm_moment_sums_get_product(const fm_moment_sums *sums, size_t i, size_t j)
{
    return fm_dd_array_get(sums->products, fm_moment_sums_get_index(sums, i, j));
}

static inline fm_dd fm_moment_sums_get_weight(const fm_moment_sums *sums)
{
    return fm_moment_sums_get_product(sums, sums->layout->ones_column, sums->layout->ones_column);
}

/* Returns the indicator's column, or 0 if no row has set it. */
static inline size_t fm_moment_sums_find_indicator(const fm_moment_sums *sums, int32_t feature,
                                                   int32_t level)
{
    if (!sums->features)
        return 0;
    const fm_feature_columns *columns = &sums->features[feature];
    if (level == FM_NULL_LEVEL)
        return (size_t)columns->null_column;
    return level < columns->level_capacity ? (size_t)columns->level_columns[level] : 0;
}

/* moments_sums.c */
fm_moment_sums *fm_moment_sums_new(fm_context *ctx, const fm_dense_layout *layout);
size_t fm_moment_sums_count_products(const fm_dense_layout *layout, size_t n_columns);
/* Like fm_moment_sums_find_indicator(), but appends the column if it does not exist. */
size_t fm_moment_sums_ensure_indicator(fm_context *ctx, fm_moment_sums *sums, int32_t feature,
                                       int32_t level);
int32_t fm_classify_magnitude(double value);
/* Rescales a dense column for `magnitude`, if that is above its current one. */
void fm_moment_sums_raise_magnitude(fm_context *ctx, fm_moment_sums *sums, size_t column,
                                    int32_t magnitude);
/* Returns the total weight of the rows in which a dense column is not NULL. */
fm_dd fm_moment_sums_get_non_null_weight(const fm_moment_sums *sums, size_t column);
/* Moves `pending` into `products`. */
void fm_moment_sums_flush_pending(fm_context *ctx, fm_moment_sums *sums);
/* Flushes `pending` and ends preconditioning, so that `products` is in the original basis. */
void fm_moment_sums_finalize_products(fm_context *ctx, fm_moment_sums *sums);
/* Requires finalized products. NULL is stored as 0, so this imputes it as the new `origin`. */
void fm_moment_sums_move_origin(fm_context *ctx, fm_moment_sums *sums, size_t column,
                                double origin);
/* Requires finalized products. Moves each origin to its column's mean, unless already close. */
void fm_moment_sums_center_columns(fm_context *ctx, fm_moment_sums *sums);
/* `levels` is as in fm_code_maps, or NULL if both sides use the same codes. */
void fm_moment_sums_merge(fm_context *ctx, fm_moment_sums *into, fm_moment_sums *from,
                          const int32_t *const *levels);

/* moments_rows.c: adds the `count` rows at `indexes`, at most FM_DD_MAX_ROWS. */
void fm_moment_sums_add_rows(fm_context *ctx, fm_moments *moments, fm_moment_sums *sums,
                             const fm_block *block, const uint32_t *indexes, size_t count);

/* moments_preconditioner.c */
bool fm_should_precondition(const fm_moment_sums *sums);
void fm_begin_preconditioning(fm_context *ctx, fm_moment_sums *sums);
void fm_end_preconditioning(fm_context *ctx, fm_moment_sums *sums);

#endif
