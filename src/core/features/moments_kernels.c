/* SIMD loops that scale, shift and sum the dense columns of a chunk of rows. */
#include "core/features/moments_kernels.h"

#include "core/math/simd.h"

/* The hardware prefetcher does not follow column-wise access to wide rows. */
#define PREFETCH_COLUMNS 16

typedef enum shift_mode {
    EXACT,
    WEIGHTED,
    UNWEIGHTED
} shift_mode;

/* The parameters and running sums of FM_LANES adjacent columns. */
typedef struct column_vector {
    fm_vec scale, origin, max_abs, sums, squares;
    fm_vec_i64 all_in_range;
} column_vector;

FM_INLINE column_vector load_columns(const fm_moment_sums *sums, size_t j)
{
    return (column_vector){.scale = fm_load(sums->scale + j),
                           .origin = fm_load(sums->origin + j),
                           .max_abs = fm_load(sums->max_abs + j),
                           .all_in_range = fm_splat_i64(-1)};
}

FM_INLINE void shift_values(column_vector *columns, fm_vec x, const shift_mode mode, double weight,
                            fm_dd_array to)
{
    const fm_vec_i64 in_range = fm_abs(x) <= columns->max_abs;
    const fm_vec shifted =
        (fm_vec)(in_range & (fm_vec_i64)fm_fma(x, columns->scale, -columns->origin));
    fm_store(to.high, shifted);
    columns->all_in_range &= in_range;
    if (mode == EXACT) {
        const fm_vec scaled = x * columns->scale, origin_part = scaled - shifted;
        const fm_vec rounding_error =
            (scaled - (shifted + origin_part)) + (origin_part - columns->origin);
        fm_store(to.low, (fm_vec)(in_range & (fm_vec_i64)rounding_error));
    } else {
        const fm_vec weighted = mode == WEIGHTED ? shifted * weight : shifted;
        columns->sums += weighted;
        columns->squares = fm_fma(weighted, shifted, columns->squares);
    }
}

FM_INLINE void store_columns(const column_vector *columns, const fm_dense_rows *rows, size_t j)
{
    fm_store(rows->sums + j, columns->sums);
    fm_store(rows->squares + j, columns->squares);
    fm_store_i64(rows->out_of_range + j, ~columns->all_in_range);
}

/* Shifts the first `n_direct` columns, two vectors at a time, reading directly from the block. */
FM_INLINE void shift_direct_columns(const fm_moment_sums *sums, const fm_dense_rows *rows,
                                    size_t n_direct, const shift_mode mode)
{
    const fm_dd_rows to = rows->shifted;
    const uint32_t *indexes = rows->indexes;
    const size_t x_stride = rows->block->stride;
    for (size_t j = 0; j < n_direct; j += 2 * FM_LANES) {
        column_vector left = load_columns(sums, j), right = load_columns(sums, j + FM_LANES);
        const double *x = rows->block->x + j;
        for (size_t r = 0, offset = j; r < to.count; r++, offset += to.stride) {
            const double *from = x + indexes[r] * x_stride;
            const double weight = mode == WEIGHTED ? to.weights[r] : 1;
            __builtin_prefetch(from + PREFETCH_COLUMNS, 0, 2);
            __builtin_prefetch(to.values.high + offset + PREFETCH_COLUMNS, 0, 2);
            shift_values(&left, fm_load(from), mode, weight, fm_dd_array_slice(to.values, offset));
            shift_values(&right, fm_load(from + FM_LANES), mode, weight,
                         fm_dd_array_slice(to.values, offset + FM_LANES));
        }
        store_columns(&left, rows, j);
        store_columns(&right, rows, j + FM_LANES);
    }
}

/* Copies the columns from `first` onward into rows->shifted, to be shifted in place. */
static void gather_columns(const fm_dense_layout *layout, const fm_dense_rows *rows, size_t first)
{
    const fm_block block = *rows->block;
    const size_t n_numeric = layout->n_numeric, ones_column = layout->ones_column;
    const size_t count = rows->shifted.count, stride = rows->shifted.stride;
    const uint32_t *indexes = rows->indexes;
    double *to = rows->shifted.values.high;
    if (n_numeric == (size_t)layout->n_features)
        for (size_t j = first; j < n_numeric; j += FM_LANES)
            for (size_t r = 0; r < count; r++)
                fm_store(to + r * stride + j, fm_load(block.x + indexes[r] * block.stride + j));
    else
        for (size_t j = first; j < n_numeric; j++) {
            const double *from = block.x + layout->sorted_features[j];
            FM_UNROLL
            for (size_t r = 0; r < count; r++)
                to[r * stride + j] = from[indexes[r] * block.stride];
        }
    const bool has_target = layout->has_target;
    for (size_t r = 0; r < count; r++, to += stride) {
        if (has_target)
            to[n_numeric] = block.y[indexes[r]];
        to[ones_column] = 1;
    }
}

/* The padding columns are uninitialized. Their max_abs is negative, so they are written as 0. */
FM_INLINE void shift_rows_in_mode(const fm_moment_sums *sums, const fm_dense_rows *rows,
                                  const shift_mode mode)
{
    const fm_dense_layout *layout = sums->layout;
    const fm_dd_rows to = rows->shifted;
    const size_t n_direct = layout->n_leading / (2 * FM_LANES) * (2 * FM_LANES);
    shift_direct_columns(sums, rows, n_direct, mode);
    gather_columns(layout, rows, n_direct);
    for (size_t j = n_direct; j < layout->width; j += FM_LANES) {
        column_vector columns = load_columns(sums, j);
        for (size_t r = 0, offset = j; r < to.count; r++, offset += to.stride)
            shift_values(&columns, fm_load(to.values.high + offset), mode,
                         mode == WEIGHTED ? to.weights[r] : 1,
                         fm_dd_array_slice(to.values, offset));
        store_columns(&columns, rows, j);
    }
}

static void shift_rows(const fm_moment_sums *sums, const fm_dense_rows *rows, bool exact)
{
    if (exact)
        shift_rows_in_mode(sums, rows, EXACT);
    else if (rows->shifted.weights)
        shift_rows_in_mode(sums, rows, WEIGHTED);
    else
        shift_rows_in_mode(sums, rows, UNWEIGHTED);
}

static void store_residuals(const fm_preconditioner *preconditioner, const fm_dense_rows *rows)
{
    const fm_dd_rows to = rows->shifted;
    const size_t width = preconditioner->coefficient_stride;
    for (size_t first = 0; first < width; first += 4) {
        const double *residuals = to.values.low + first;
        double squares[4] = {0};
        for (size_t r = 0; r < to.count; r++, residuals += width) {
            const double weight = to.weights ? to.weights[r] : 1;
            for (size_t k = 0; k < 4; k++)
                squares[k] += weight * residuals[k] * residuals[k];
        }
        for (size_t k = first; k < FM_MIN(first + 4, preconditioner->n_collinear); k++) {
            double *column = to.values.high + preconditioner->collinear_columns[k];
            rows->squares[preconditioner->collinear_columns[k]] = squares[k - first];
            FM_UNROLL
            for (size_t r = 0; r < to.count; r++)
                column[r * to.stride] = to.values.low[r * width + k];
        }
    }
}

static void add_row(size_t n, double weight, const double *x, fm_dd_array to)
{
    size_t j = 0;
    for (; j + FM_LANES <= n; j += FM_LANES) {
        const fm_vec a = fm_load(to.high + j), b = weight * fm_load(x + j);
        const fm_vec sum = a + b, b_part = sum - a;
        const fm_vec low = fm_load(to.low + j) + ((a - (sum - b_part)) + (b - b_part));
        const fm_vec high = sum + low;
        fm_store(to.high + j, high);
        fm_store(to.low + j, low - (high - sum));
    }
    for (; j < n; j++)
        fm_dd_array_add(to, j, fm_dd_from_double(weight * x[j]));
}

static double sum_logs(size_t n, const double *x)
{
    fm_vec sums = {0};
    size_t i = 0;
    for (; i + FM_LANES <= n; i += FM_LANES)
        sums += fm_log(fm_load(x + i));
    double sum = fm_sum(sums);
    for (; i < n; i++)
        sum += log(x[i]);
    return sum;
}

const fm_moments_kernels FM_KERNEL_TABLE(fm_moments) = {
    .shift_rows = shift_rows,
    .store_residuals = store_residuals,
    .add_row = add_row,
    .sum_logs = sum_logs,
};
