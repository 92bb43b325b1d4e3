/* Maintains the cross products of one class: adds columns, rescales, shifts origins and merges. */
#include "core/features/moments_sums.h"

#include <string.h>

/* With values scaled to within 2^250, this keeps every product finite. */
#define MAX_WEIGHT 1e100
/* A column is recentered if its mean accounts for more than this fraction of its sum of squares. */
#define RECENTER_THRESHOLD 0.1

static const struct {
    double scale, max_abs;
} magnitudes[FM_MAGNITUDE_MAX + 1] = {
    [FM_MAGNITUDE_EMPTY] = {1, -1},
    [FM_MAGNITUDE_ZERO] = {1, 0},
    {0x1p1000, 0x1p-750},
    {0x1p500, 0x1p-250},
    {1, 0x1p250},
    {0x1p-500, 0x1p750},
    {0x1p-1000, INFINITY},
};

int32_t fm_classify_magnitude(double value)
{
    int32_t magnitude = FM_MAGNITUDE_ZERO;
    while (fabs(value) > magnitudes[magnitude].max_abs)
        magnitude++;
    return magnitude;
}

static void set_magnitude(fm_moment_sums *sums, size_t column, int32_t magnitude)
{
    FM_ASSERT(magnitude >= FM_MAGNITUDE_EMPTY && magnitude <= FM_MAGNITUDE_MAX);
    sums->magnitude[column] = magnitude;
    sums->scale[column] = magnitudes[magnitude].scale;
    sums->max_abs[column] = magnitudes[magnitude].max_abs;
}

size_t fm_moment_sums_count_products(const fm_dense_layout *layout, size_t n_columns)
{
    return layout->form == FM_SQUARES_ONLY ? 2 * n_columns : fm_get_triangle_size(n_columns);
}

static void check_width(fm_context *ctx, const fm_dense_layout *layout, size_t n_columns)
{
    const size_t n_terms = n_columns - (layout->n_dense - layout->n_numeric);
    if (layout->form != FM_SQUARES_ONLY && n_terms > FM_MAX_MOMENT_TERMS)
        fm_fail(ctx, FM_LIMIT_EXCEEDED,
                "Each numeric column, each category and each NULL indicator adds a design matrix "
                "column. Remove features with \"exclude\", or merge rare categories.",
                "design matrix has at least %zu columns, exceeding the maximum of %d", n_terms,
                FM_MAX_MOMENT_TERMS);
}

fm_moment_sums *fm_moment_sums_new(fm_context *ctx, const fm_dense_layout *layout)
{
    check_width(ctx, layout, layout->n_dense);
    const size_t stride = layout->stride,
                 size = fm_moment_sums_count_products(layout, layout->n_dense);
    fm_moment_sums *sums = fm_alloc_zero(ctx, 1, sizeof *sums + 4 * stride * sizeof(double));
    sums->layout = layout;
    sums->scale = (double *)(sums + 1);
    sums->max_abs = sums->scale + stride;
    sums->origin = sums->max_abs + stride;
    sums->magnitude = (int32_t *)(sums->origin + stride);
    for (size_t j = 0; j < stride; j++)
        set_magnitude(sums, j,
                      j == layout->ones_column ? FM_MAGNITUDE_UNSCALED : FM_MAGNITUDE_EMPTY);
    sums->n_columns = sums->capacity = layout->n_dense;
    sums->products = fm_dd_array_new(ctx, size);
    return sums;
}

static void reserve_column(fm_context *ctx, fm_moment_sums *sums)
{
    const fm_dense_layout *layout = sums->layout;
    check_width(ctx, layout, sums->n_columns + 1);
    if (sums->n_columns < sums->capacity)
        return;
    const size_t capacity =
        sums->n_columns + 4 + (sums->n_columns - layout->n_dense) / 4 + sums->n_columns / 16;
    const size_t old_size = fm_moment_sums_count_products(layout, sums->n_columns),
                 size = fm_moment_sums_count_products(layout, capacity);
    sums->indicators =
        fm_realloc(ctx, sums->indicators, capacity - layout->n_dense, sizeof(fm_indicator));
    double *buffer = fm_realloc(ctx, sums->products.high, size, 2 * sizeof(double));
    memmove(buffer + size, buffer + old_size, old_size * sizeof(double));
    sums->products = (fm_dd_array){buffer, buffer + size};
    sums->capacity = capacity;
    fm_check_interrupts(ctx);
}

size_t fm_moment_sums_ensure_indicator(fm_context *ctx, fm_moment_sums *sums, int32_t feature,
                                       int32_t level)
{
    FM_ASSERT(feature >= 0 && feature < sums->layout->n_features);
    const size_t found = fm_moment_sums_find_indicator(sums, feature, level);
    if (found)
        return found;
    const fm_dense_layout *layout = sums->layout;
    if (!sums->features)
        sums->features = FM_ZEROS(ctx, fm_feature_columns, (size_t)layout->n_features);
    fm_feature_columns *columns = &sums->features[feature];
    if (level >= columns->level_capacity) {
        const int32_t capacity = 2 * level + 4;
        columns->level_columns =
            fm_realloc(ctx, columns->level_columns, (size_t)capacity, sizeof(int32_t));
        while (columns->level_capacity < capacity)
            columns->level_columns[columns->level_capacity++] = 0;
    }

    reserve_column(ctx, sums);
    const size_t column = sums->n_columns++;
    FM_ASSERT(column < sums->capacity);
    for (size_t i = fm_moment_sums_count_products(layout, column);
         i < fm_moment_sums_count_products(layout, sums->n_columns); i++)
        fm_dd_array_set(sums->products, i, fm_dd_from_double(0));
    sums->indicators[column - layout->n_dense] = (fm_indicator){feature, level};
    *(level == FM_NULL_LEVEL ? &columns->null_column : &columns->level_columns[level]) =
        (int32_t)column;
    if (++columns->n_columns > sums->features[sums->widest_feature].n_columns)
        sums->widest_feature = feature;
    return column;
}

static bool is_product_stored(const fm_dense_layout *layout, size_t i, size_t j)
{
    return layout->form != FM_SQUARES_ONLY || i == j || j == layout->ones_column;
}

static void scale_product(fm_moment_sums *sums, size_t i, size_t j, double power)
{
    fm_dd_array_set(sums->products, fm_moment_sums_get_index(sums, i, j),
                    fm_dd_scale(fm_moment_sums_get_product(sums, i, j), power));
}

void fm_moment_sums_raise_magnitude(fm_context *ctx, fm_moment_sums *sums, size_t column,
                                    int32_t magnitude)
{
    FM_ASSERT(column < sums->layout->ones_column);
    if (magnitude <= sums->magnitude[column])
        return;
    if (sums->magnitude[column] >= FM_MAGNITUDE_MIN) {
        fm_moment_sums_finalize_products(ctx, sums);
        const double ratio = magnitudes[magnitude].scale / sums->scale[column];
        for (size_t k = 0; k < sums->n_columns; k++)
            if (is_product_stored(sums->layout, column, k))
                scale_product(sums, column, k, ratio);
        scale_product(sums, column, column, ratio);
        sums->origin[column] *= ratio;
    }
    set_magnitude(sums, column, magnitude);
}

static size_t find_null_column(const fm_moment_sums *sums, size_t column)
{
    const fm_dense_layout *layout = sums->layout;
    if (column >= layout->n_numeric)
        return 0;
    return fm_moment_sums_find_indicator(sums, layout->sorted_features[column], FM_NULL_LEVEL);
}

fm_dd fm_moment_sums_get_non_null_weight(const fm_moment_sums *sums, size_t column)
{
    const size_t null_column = find_null_column(sums, column);
    const fm_dd weight = fm_moment_sums_get_weight(sums);
    return null_column
               ? fm_dd_subtract(weight, fm_moment_sums_get_product(sums, null_column, null_column))
               : weight;
}

void fm_moment_sums_flush_pending(fm_context *ctx, fm_moment_sums *sums)
{
    if (sums->n_pending_rows == 0)
        return;
    const size_t ones_column = sums->layout->ones_column, stride = sums->layout->stride;
    /* The total weight, which is the square of the ones column, is never pending. */
    if (sums->layout->form == FM_SQUARES_ONLY) {
        for (size_t j = 0; j < ones_column; j++) {
            fm_dd_array_add(sums->products, fm_moment_sums_get_index(sums, j, ones_column),
                            fm_dd_from_double(sums->pending[j]));
            fm_dd_array_add(sums->products, fm_moment_sums_get_index(sums, j, j),
                            fm_dd_from_double(sums->pending[stride + j]));
        }
        memset(sums->pending, 0, 2 * stride * sizeof(double));
    } else {
        for (size_t j = 0; j < ones_column; j++) {
            double *row = sums->pending + j * stride;
            for (size_t i = j; i <= ones_column; i++)
                fm_dd_array_add(sums->products, fm_get_triangle_index(i, j),
                                fm_dd_from_double(row[i]));
            memset(row, 0, stride * sizeof *row);
            fm_check_interrupts(ctx);
        }
    }
    sums->n_pending_rows = 0;
}

void fm_moment_sums_finalize_products(fm_context *ctx, fm_moment_sums *sums)
{
    if (!(fm_moment_sums_get_weight(sums).high <= MAX_WEIGHT))
        fm_fail(ctx, FM_DATA_EXCEPTION, "Divide the weights by a constant.",
                "the sum of the weights exceeds the maximum of %g", MAX_WEIGHT);
    fm_moment_sums_flush_pending(ctx, sums);
    if (sums->preconditioner.is_active)
        fm_end_preconditioning(ctx, sums);
}

/* Adds shift * non_null to the column, where non_null = ones - the column's NULL indicator. */
void fm_moment_sums_move_origin(fm_context *ctx, fm_moment_sums *sums, size_t column, double origin)
{
    FM_ASSERT(column < sums->layout->ones_column);
    FM_ASSERT(sums->n_pending_rows == 0 && !sums->preconditioner.is_active);
    const fm_dd shift = fm_dd_two_sum(sums->origin[column], -origin);
    sums->origin[column] = origin;
    if (shift.high == 0 || sums->magnitude[column] == FM_MAGNITUDE_EMPTY)
        return;
    const size_t ones_column = sums->layout->ones_column,
                 null_column = find_null_column(sums, column);
    const fm_dd old_sum = fm_moment_sums_get_product(sums, column, ones_column);
    const fm_dd sum =
        fm_dd_add(old_sum, fm_dd_multiply(shift, fm_moment_sums_get_non_null_weight(sums, column)));
    fm_dd_array_set(sums->products, fm_moment_sums_get_index(sums, column, ones_column), sum);
    fm_dd_array_add(sums->products, fm_moment_sums_get_index(sums, column, column),
                    fm_dd_multiply(shift, fm_dd_add(old_sum, sum)));
    if (sums->layout->form == FM_SQUARES_ONLY)
        return;
    for (size_t k = 0; k < sums->n_columns; k++) {
        if (k == column || k == ones_column || (null_column && k == null_column))
            continue;
        fm_dd non_null = fm_dd_array_get(sums->products, fm_get_triangle_index(ones_column, k));
        if (null_column)
            non_null = fm_dd_subtract(non_null, fm_moment_sums_get_product(sums, null_column, k));
        fm_dd_array_add(sums->products, fm_get_triangle_index(column, k),
                        fm_dd_multiply(shift, non_null));
    }
    fm_check_interrupts(ctx);
}

void fm_moment_sums_center_columns(fm_context *ctx, fm_moment_sums *sums)
{
    for (size_t j = 0; j < sums->layout->ones_column; j++) {
        const double weight = fm_moment_sums_get_non_null_weight(sums, j).high;
        const double sum = fm_moment_sums_get_product(sums, j, sums->layout->ones_column).high;
        if (weight > 0 &&
            sum / weight * sum > RECENTER_THRESHOLD * fm_moment_sums_get_product(sums, j, j).high)
            fm_moment_sums_move_origin(ctx, sums, j, sums->origin[j] + sum / weight);
    }
}

/* For one column of `from`: the matching column of `into`, and the ratio of their scales. */
typedef struct column_mapping {
    size_t column;
    double ratio;
} column_mapping;

static column_mapping align_dense_column(fm_context *ctx, fm_moment_sums *into,
                                         const fm_moment_sums *from, size_t j)
{
    if (j == from->layout->ones_column || from->magnitude[j] == FM_MAGNITUDE_EMPTY)
        return (column_mapping){j, 1};
    if (into->magnitude[j] == FM_MAGNITUDE_EMPTY)
        into->origin[j] = from->origin[j];
    fm_moment_sums_raise_magnitude(ctx, into, j, from->magnitude[j]);
    const double ratio =
        from->magnitude[j] == FM_MAGNITUDE_ZERO ? 1 : into->scale[j] / from->scale[j];
    fm_moment_sums_move_origin(ctx, into, j, from->origin[j] * ratio);
    return (column_mapping){j, ratio};
}

static column_mapping align_indicator(fm_context *ctx, fm_moment_sums *into, fm_indicator indicator,
                                      const int32_t *const *levels)
{
    if (levels && indicator.level != FM_NULL_LEVEL) {
        indicator.level = levels[indicator.feature][indicator.level];
        if (indicator.level < 0)
            fm_fail(ctx, FM_CORRUPT_DATA, "Compute the state again.",
                    "training state is corrupt: it has sums for a category without rows");
    }
    return (column_mapping){
        fm_moment_sums_ensure_indicator(ctx, into, indicator.feature, indicator.level), 1};
}

static void add_product(fm_moment_sums *into, const fm_moment_sums *from,
                        const column_mapping *mappings, size_t i, size_t j)
{
    fm_dd_array_add(
        into->products, fm_moment_sums_get_index(into, mappings[i].column, mappings[j].column),
        fm_dd_scale(fm_dd_scale(fm_moment_sums_get_product(from, i, j), mappings[i].ratio),
                    mappings[j].ratio));
}

void fm_moment_sums_merge(fm_context *ctx, fm_moment_sums *into, fm_moment_sums *from,
                          const int32_t *const *levels)
{
    FM_ASSERT(into->layout->n_dense == from->layout->n_dense);
    FM_ASSERT(into->layout->form == FM_SQUARES_ONLY || from->layout->form != FM_SQUARES_ONLY);
    const fm_dense_layout *layout = into->layout;
    fm_moment_sums_finalize_products(ctx, into);
    fm_moment_sums_finalize_products(ctx, from);
    column_mapping *mappings = FM_NEW(ctx, column_mapping, from->n_columns);
    for (size_t j = 0; j < from->n_columns; j++)
        mappings[j] =
            j < layout->n_dense
                ? align_dense_column(ctx, into, from, j)
                : align_indicator(ctx, into, from->indicators[j - layout->n_dense], levels);

    for (size_t i = 0; i < from->n_columns; i++) {
        add_product(into, from, mappings, i, i);
        if (layout->form != FM_SQUARES_ONLY)
            for (size_t j = 0; j < i; j++)
                add_product(into, from, mappings, i, j);
        else if (i < layout->ones_column)
            add_product(into, from, mappings, i, layout->ones_column);
        fm_check_interrupts(ctx);
    }
    into->n_rows += from->n_rows;
    into->sum_log_weights += from->sum_log_weights;
    fm_free(ctx, mappings);
}
