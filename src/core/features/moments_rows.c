/*
 * Adds a chunk of rows to the sums of one class. Dense columns are added by a matrix product, and
 * indicator columns row by row.
 */
#include "core/features/moments_kernels.h"
#include "core/math/matrix.h"

#define STACK_DOUBLES 10240
/* Pending products are flushed before their rounding errors can add up. */
#define MAX_PENDING_ROWS 32768

typedef struct row_chunk {
    fm_context *ctx;
    const fm_moments_kernels *kernels;
    fm_moment_sums *sums;
    fm_dense_rows dense;
    /*
     * The features that set indicators in this chunk, and for each row and such feature the
     * indicator's column, or 0.
     */
    size_t n_sparse;
    int32_t *sparse_features;
    int32_t *indicator_columns;
} row_chunk;

static size_t count_scratch_doubles(const fm_dense_layout *layout, size_t n_rows)
{
    return (2 * n_rows + 3) * layout->stride + (n_rows + 1) * ((size_t)layout->n_features / 2 + 1);
}

static double get_value(const row_chunk *chunk, size_t row, size_t column)
{
    const fm_dense_layout *layout = chunk->sums->layout;
    if (column == layout->n_numeric)
        return chunk->dense.block->y[chunk->dense.indexes[row]];
    return chunk->dense.block->x[chunk->dense.indexes[row] * chunk->dense.block->stride +
                                 (size_t)layout->sorted_features[column]];
}

/* Raises the magnitude of `column` to cover `max_abs`. Returns whether it changed. */
static bool extend_column_range(const row_chunk *chunk, size_t column, double first, double max_abs)
{
    fm_moment_sums *sums = chunk->sums;
    if (isnan(first) || max_abs <= sums->max_abs[column])
        return false;
    const bool is_new = sums->magnitude[column] == FM_MAGNITUDE_EMPTY;
    fm_moment_sums_raise_magnitude(chunk->ctx, sums, column, fm_classify_magnitude(max_abs));
    if (is_new)
        sums->origin[column] = first * sums->scale[column];
    return true;
}

/* Records whether `column` has NULLs, and extends its range. Returns whether the range changed. */
static bool check_out_of_range_column(row_chunk *chunk, size_t column)
{
    const fm_moment_sums *sums = chunk->sums;
    double max_abs = 0, first = NAN;
    bool has_null = false;
    for (size_t r = chunk->dense.shifted.count; r-- > 0;) {
        const double value = get_value(chunk, r, column);
        has_null |= isnan(value);
        first = isnan(value) ? first : value;
        max_abs = fabs(value) > max_abs ? fabs(value) : max_abs;
    }
    if (has_null && column < sums->layout->n_numeric)
        chunk->sparse_features[chunk->n_sparse++] = sums->layout->sorted_features[column];
    return extend_column_range(chunk, column, first, max_abs);
}

static void find_indicators(row_chunk *chunk)
{
    const fm_dense_layout *layout = chunk->sums->layout;
    const size_t n_with_nulls = chunk->n_sparse;
    for (size_t i = layout->n_numeric; i < (size_t)layout->n_features; i++)
        chunk->sparse_features[chunk->n_sparse++] = layout->sorted_features[i];
    if (chunk->n_sparse == 0)
        return;
    int32_t *columns = chunk->indicator_columns;
    for (size_t r = 0; r < chunk->dense.shifted.count; r++) {
        const double *row =
            chunk->dense.block->x + chunk->dense.indexes[r] * chunk->dense.block->stride;
        for (size_t s = 0; s < chunk->n_sparse; s++) {
            const int32_t feature = chunk->sparse_features[s];
            size_t column = 0;
            if (s >= n_with_nulls || isnan(row[feature])) {
                const int32_t level = isnan(row[feature]) ? FM_NULL_LEVEL : (int32_t)row[feature];
                column = fm_moment_sums_find_indicator(chunk->sums, feature, level);
                if (!column)
                    column =
                        fm_moment_sums_ensure_indicator(chunk->ctx, chunk->sums, feature, level);
            }
            *columns++ = (int32_t)column;
        }
    }
}

static void load_chunk(row_chunk *chunk, bool exact)
{
    /* The first row usually determines the magnitudes, which saves a small group a second pass. */
    for (size_t j = 0; chunk->sums->n_rows == 0 && j < chunk->sums->layout->ones_column; j++)
        extend_column_range(chunk, j, get_value(chunk, 0, j), fabs(get_value(chunk, 0, j)));
    for (bool rescaled = true; rescaled;) {
        rescaled = false;
        chunk->n_sparse = 0;
        chunk->kernels->shift_rows(chunk->sums, &chunk->dense, exact);
        for (size_t j = 0; j < chunk->sums->layout->ones_column; j++)
            if (chunk->dense.out_of_range[j])
                rescaled |= check_out_of_range_column(chunk, j);
    }
    find_indicators(chunk);
}

static void add_indicators(const row_chunk *chunk, bool exact)
{
    fm_moment_sums *sums = chunk->sums;
    const fm_double_double_kernels *double_double = FM_KERNELS(chunk->ctx, fm_double_double);
    const fm_dd_rows *rows = &chunk->dense.shifted;
    for (size_t r = 0; r < rows->count; r++) {
        const fm_dd weight = fm_dd_from_double(rows->weights ? rows->weights[r] : 1);
        const fm_dd_array values = fm_dd_array_slice(rows->values, r * rows->stride);
        int32_t *columns = chunk->indicator_columns + r * chunk->n_sparse;
        size_t n_set = 0;
        for (size_t s = 0; s < chunk->n_sparse; s++) {
            const size_t column = (size_t)columns[s];
            if (!column)
                continue;
            fm_dd_array_add(sums->products, fm_moment_sums_get_index(sums, column, column), weight);
            if (sums->layout->form == FM_SQUARES_ONLY)
                continue;
            const fm_dd_array products = fm_get_triangle_row(sums->products, column);
            if (exact)
                double_double->axpy(sums->layout->n_dense, weight, values, products);
            else
                chunk->kernels->add_row(sums->layout->n_dense, weight.high, values.high, products);
            for (size_t t = 0; t < n_set; t++)
                fm_dd_array_add(sums->products, fm_get_triangle_index(column, (size_t)columns[t]),
                                weight);
            columns[n_set++] = (int32_t)column;
            if (n_set % 64 == 0)
                fm_check_interrupts(chunk->ctx);
        }
    }
}

static void add_exact_products(row_chunk *chunk)
{
    FM_ASSERT(!chunk->sums->preconditioner.is_active);
    load_chunk(chunk, true);
    fm_dd_add_gram(chunk->ctx, &chunk->dense.shifted, chunk->sums->layout->n_dense,
                   chunk->sums->products);
    if (chunk->n_sparse > 0)
        add_indicators(chunk, true);
}

static void add_rounded_products(const row_chunk *chunk)
{
    fm_moment_sums *sums = chunk->sums;
    const fm_dense_layout *layout = sums->layout;
    const fm_dd_rows *rows = &chunk->dense.shifted;
    const size_t stride = layout->stride, width = layout->width;
    const bool only_squares = layout->form == FM_SQUARES_ONLY;
    if (!sums->pending)
        sums->pending = FM_ZEROS(chunk->ctx, double, (only_squares ? 2 : width) * stride);
    if (only_squares) {
        fm_axpy(chunk->ctx, width, 1, chunk->dense.sums, sums->pending);
        fm_axpy(chunk->ctx, width, 1, chunk->dense.squares, sums->pending + stride);
    } else {
        fm_add_gram(chunk->ctx, rows->count, width, rows->values.high, stride, rows->weights,
                    sums->pending, stride);
    }
    sums->n_pending_rows += (int64_t)rows->count;

    fm_dd weight = fm_dd_from_double(rows->weights ? 0 : (double)rows->count);
    for (size_t r = 0; rows->weights && r < rows->count; r++) {
        const fm_dd added = fm_dd_two_sum(weight.high, rows->weights[r]);
        weight = (fm_dd){added.high, weight.low + added.low};
    }
    fm_dd_array_add(sums->products,
                    fm_moment_sums_get_index(sums, layout->ones_column, layout->ones_column),
                    weight);
    if (chunk->n_sparse > 0)
        add_indicators(chunk, false);
}

static void compute_residuals(const row_chunk *chunk)
{
    const fm_preconditioner *preconditioner = &chunk->sums->preconditioner;
    const fm_dd_rows *rows = &chunk->dense.shifted;
    const size_t width = preconditioner->coefficient_stride;
    double *residuals = rows->values.low;
    fm_multiply_matrices(chunk->ctx, rows->count, width, chunk->sums->layout->n_dense, 1,
                         fm_view_rows(rows->values.high, rows->stride),
                         fm_view_rows(preconditioner->coefficients, width), 0, residuals, width);
    for (size_t r = 0; chunk->n_sparse > 0 && r < rows->count; r++)
        for (size_t s = 0; s < chunk->n_sparse; s++) {
            const size_t column = (size_t)chunk->indicator_columns[r * chunk->n_sparse + s];
            if (column && column < preconditioner->n_columns)
                fm_axpy(chunk->ctx, width, 1, preconditioner->coefficients + column * width,
                        residuals + r * width);
        }
    chunk->kernels->store_residuals(preconditioner, &chunk->dense);
}

static bool try_add_preconditioned_rows(row_chunk *chunk)
{
    const fm_preconditioner *preconditioner = &chunk->sums->preconditioner;
    load_chunk(chunk, false);
    if (!preconditioner->is_active)
        return false;
    if (preconditioner->n_collinear > 0)
        compute_residuals(chunk);
    for (size_t j = 0; j < chunk->sums->layout->ones_column; j++) {
        preconditioner->sum_squares_budget[j] -= chunk->dense.squares[j];
        if (!(preconditioner->sum_squares_budget[j] >= 0))
            return false;
    }
    add_rounded_products(chunk);
    return true;
}

static void add_least_squares_rows(row_chunk *chunk)
{
    fm_moment_sums *sums = chunk->sums;
    if (chunk->dense.shifted.weights)
        sums->sum_log_weights +=
            chunk->kernels->sum_logs(chunk->dense.shifted.count, chunk->dense.shifted.weights);
    while (sums->preconditioner.is_active || fm_should_precondition(sums)) {
        if (!sums->preconditioner.is_active)
            fm_begin_preconditioning(chunk->ctx, sums);
        if (try_add_preconditioned_rows(chunk))
            return;
        fm_moment_sums_finalize_products(chunk->ctx, sums);
    }
    add_exact_products(chunk);
}

void fm_moment_sums_add_rows(fm_context *ctx, fm_moments *moments, fm_moment_sums *sums,
                             const fm_block *block, const uint32_t *indexes, size_t count)
{
    FM_ASSERT(count > 0 && count <= FM_DD_MAX_ROWS);
    const fm_dense_layout *layout = sums->layout;
    const size_t stride = layout->stride;
    _Alignas(64) double stack[STACK_DOUBLES];
    double *scratch = stack, weights[FM_DD_MAX_ROWS];
    if (count_scratch_doubles(layout, count) > STACK_DOUBLES) {
        const size_t size = count_scratch_doubles(layout, count);
        if (size > moments->scratch_size) {
            moments->scratch = fm_realloc(ctx, moments->scratch, size, sizeof(double));
            moments->scratch_size = size;
        }
        scratch = moments->scratch;
    }
    row_chunk chunk = {ctx, FM_KERNELS(ctx, fm_moments), sums, .dense = {block, indexes}};
    chunk.dense.shifted =
        (fm_dd_rows){count, stride, .values = {scratch, scratch + count * stride}};
    chunk.dense.sums = scratch + 2 * count * stride;
    chunk.dense.squares = chunk.dense.sums + stride;
    chunk.dense.out_of_range = (int64_t *)(chunk.dense.squares + stride);
    chunk.sparse_features = (int32_t *)(chunk.dense.out_of_range + stride);
    chunk.indicator_columns = chunk.sparse_features + layout->n_features;
    if (block->w) {
        for (size_t r = 0; r < count; r++)
            weights[r] = block->w[indexes[r]];
        chunk.dense.shifted.weights = weights;
    }

    if (layout->form == FM_EXACT_PRODUCTS) {
        add_least_squares_rows(&chunk);
    } else {
        load_chunk(&chunk, false);
        add_rounded_products(&chunk);
    }
    sums->n_rows += (int64_t)count;

    /* The initial origin is the first value. It moves to the mean at geometric intervals. */
    const int64_t flushed_rows = sums->n_rows - sums->n_pending_rows;
    if (sums->n_pending_rows >= FM_MIN(MAX_PENDING_ROWS, 16 * flushed_rows + 128)) {
        fm_moment_sums_flush_pending(ctx, sums);
        if (!sums->preconditioner.is_active)
            fm_moment_sums_center_columns(ctx, sums);
    }
    fm_check_interrupts(ctx);
}
