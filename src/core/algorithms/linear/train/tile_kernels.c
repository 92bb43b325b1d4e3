/* SIMD kernels that expand a tile of the design matrix, and compute its scores and derivatives. */
#include "core/algorithms/linear/train/tile.h"
#include "core/math/simd.h"

#define ROW_GROUP FM_MAX(FM_LANES, (size_t)4)
#define CACHE_LINE 64
#define ENTRY_GROUP 4

FM_INLINE void prefetch_line(const char **prefetch_next, const char *end)
{
    if (*prefetch_next < end) {
        __builtin_prefetch(*prefetch_next, 0, 2);
        *prefetch_next += CACHE_LINE;
    }
}

FM_INLINE fm_vec gather_features(const double *x, const int32_t *features)
{
    fm_vec value = {0};
    FM_UNROLL
    for (size_t i = 0; i < FM_LANES; i++)
        value[i] = x[features[i]];
    return value;
}

FM_INLINE void load_dense(const fm_column_packing *packing, bool is_contiguous, const double *x,
                          size_t stride, size_t count, double *restrict dense)
{
    const size_t n_values = packing->n_values, n_dense = packing->n_dense, width = packing->width;
    const double *half_center = packing->half_center, *factor = packing->factor,
                 *fill = packing->fill;
    const int32_t *feature = packing->feature;
    for (size_t r = 0; r < count; r++, x += stride, dense += width) {
        size_t packed_index = 0;
        for (; packed_index < n_values; packed_index += FM_LANES) {
            fm_vec raw = is_contiguous ? fm_load(x + packed_index)
                                       : gather_features(x, feature + packed_index);
            fm_vec value = fm_fma(raw, fm_splat(0.5), -fm_load(half_center + packed_index)) *
                           fm_load(factor + packed_index);
            fm_store(dense + packed_index,
                     fm_select(value <= (double)INFINITY, value, fm_load(fill + packed_index)));
        }
        for (; packed_index < width; packed_index += FM_LANES)
            fm_store(dense + packed_index, fm_load(fill + packed_index));
        for (packed_index = n_values + 1; packed_index < n_dense; packed_index++)
            dense[packed_index] = isnan(x[feature[packed_index]]) ? 1 : 0;
    }
}

static void load_levels(const fm_column_packing *packing, const double *x, size_t stride,
                        size_t count, int32_t *restrict levels)
{
    for (size_t c = 0; c < packing->n_categories; c++) {
        int32_t feature = packing->category_feature[c];
        for (size_t r = 0; r < count; r++) {
            int32_t term =
                fm_design_find_level_term(packing->design, feature, x[r * stride + feature]);
            levels[r * packing->n_categories + c] =
                term < 0 ? (int32_t)packing->first_sparse - 1 : packing->packed_index[1 + term];
        }
    }
}

FM_INLINE void compute_score(fm_tile *tile, const double *coefficients, double *scores)
{
    const size_t width = tile->packing->width, n_categories = tile->packing->n_categories;
    const char *prefetch_next = tile->prefetch_next, *end = tile->prefetch_end;
    for (size_t r = 0; r < tile->loss.n_rows; r += 4) {
        const double *x = tile->dense + r * width;
        fm_vec sums[4] = {0};
        for (size_t packed_index = 0; packed_index < width; packed_index += FM_LANES) {
            fm_vec coefficient = fm_load(coefficients + packed_index);
            FM_UNROLL
            for (size_t i = 0; i < 4; i++)
                sums[i] = fm_fma(fm_load(x + i * width + packed_index), coefficient, sums[i]);
            prefetch_line(&prefetch_next, end);
        }
        FM_UNROLL
        for (size_t i = 0; i < 4; i++)
            scores[r + i] = fm_sum(sums[i]);
    }
    for (size_t r = 0; n_categories > 0 && r < tile->n_rows; r++) {
        double sum = scores[r];
        for (size_t c = 0; c < n_categories; c++)
            sum += coefficients[tile->levels[r * n_categories + c]];
        scores[r] = sum;
    }
    tile->prefetch_next = prefetch_next;
}

/* Returns the squared norm of the entries of tile row r. */
FM_INLINE double add_sparse_row_scores(const fm_tile *tile, size_t r, size_t n_scores,
                                       const double *coefficients, double *restrict scores)
{
    double squared_norm = 0;
    for (int32_t s = 0; s < tile->packing->sparse.n_features; s++) {
        const fm_packed_vector vector = fm_tile_get_vector(tile, r, s);
        /* Groups of entries share the loads and stores of `scores`. The padding has a value of 0.
         */
        for (size_t i = 0; i < vector.count; i += ENTRY_GROUP) {
            const double *columns[ENTRY_GROUP];
            double values[ENTRY_GROUP];
            FM_UNROLL
            for (size_t j = 0; j < ENTRY_GROUP; j++) {
                const int32_t packed_index =
                    i + j < vector.count ? vector.packed_index[vector.entries[i + j].index] : -1;
                values[j] = packed_index < 0 ? 0 : vector.entries[i + j].value;
                columns[j] = coefficients + (size_t)FM_MAX(packed_index, 0) * n_scores;
            }
            squared_norm += (values[0] * values[0] + values[1] * values[1]) +
                            (values[2] * values[2] + values[3] * values[3]);
            for (size_t k = 0; k < n_scores; k++)
                scores[k] += (values[0] * columns[0][k] + values[1] * columns[1][k]) +
                             (values[2] * columns[2][k] + values[3] * columns[3][k]);
        }
    }
    return squared_norm;
}

FM_INLINE void add_sparse_scores(fm_tile *tile, size_t n_scores, const double *coefficients)
{
    double sums[FM_MAX_CLASSES];
    for (size_t r = 0; r < tile->n_rows; r++) {
        for (size_t k = 0; k < n_scores; k++)
            sums[k] = tile->scores[k * FM_TILE_ROWS + r];
        add_sparse_row_scores(tile, r, n_scores, coefficients, sums);
        for (size_t k = 0; k < n_scores; k++)
            tile->scores[k * FM_TILE_ROWS + r] = sums[k];
    }
}

/* `width` is a multiple of the packing's 8 lanes. */
FM_INLINE double compute_dot(size_t width, const double *x, const double *y)
{
    fm_vec sums[8 / FM_LANES] = {0};
    for (size_t i = 0; i < width; i += 8)
        for (size_t v = 0; v < FM_LENGTH(sums); v++)
            sums[v] = fm_fma(fm_load(x + i + v * FM_LANES), fm_load(y + i + v * FM_LANES), sums[v]);
    for (size_t v = 1; v < FM_LENGTH(sums); v++)
        sums[0] += sums[v];
    return fm_sum(sums[0]);
}

static double score_row(const fm_tile *tile, size_t r, const double *coefficients, double *scores)
{
    const fm_column_packing *packing = tile->packing;
    const size_t n_scores = tile->loss.n_scores, width = packing->width;
    const double *x = tile->dense + r * width;
    const int32_t *levels = tile->levels + r * packing->n_categories;
    for (size_t k = 0; k < n_scores; k++) {
        const double *score_coefficients = coefficients + k * packing->first_sparse;
        scores[k] = compute_dot(width, x, score_coefficients);
        for (size_t c = 0; c < packing->n_categories; c++)
            scores[k] += score_coefficients[levels[c]];
    }
    return compute_dot(width, x, x) + (double)packing->n_categories +
           (n_scores == 1 ? add_sparse_row_scores(tile, r, 1, coefficients, scores)
                          : add_sparse_row_scores(tile, r, n_scores, coefficients, scores));
}

static void compute_scores(fm_tile *tile, const double *coefficients)
{
    const size_t n_scores = tile->loss.n_scores;
    for (size_t k = 0; k < n_scores; k++)
        compute_score(tile, coefficients + k * tile->packing->first_sparse,
                      tile->scores + k * FM_TILE_ROWS);
    if (tile->packing->sparse.n_features == 0)
        return;
    if (n_scores == 1)
        add_sparse_scores(tile, 1, coefficients);
    else
        add_sparse_scores(tile, n_scores, coefficients);
}

/* Processes the columns in reverse, so that each reads only untransformed columns. */
static void transform_columns(fm_tile *tile)
{
    const fm_column_packing *packing = tile->packing;
    for (size_t m = packing->transform.count; m-- > 0;) {
        compute_score(tile, packing->transform.coefficients + m * packing->n_packed_columns,
                      tile->scores);
        for (size_t r = 0; r < tile->n_rows; r++)
            tile->dense[r * packing->width + (size_t)packing->transform.replaced[m]] =
                tile->scores[r];
    }
}

static double load_tile(fm_tile *tile, const fm_block *rows, size_t first, size_t count)
{
    FM_ASSERT(count <= tile->capacity && first + count <= rows->n_rows);

    const fm_column_packing *packing = tile->packing;
    const double *x = rows->x + first * rows->stride;
    size_t padded = (count + ROW_GROUP - 1) / ROW_GROUP * ROW_GROUP;
    if (packing->is_contiguous)
        load_dense(packing, true, x, rows->stride, count, tile->dense);
    else
        load_dense(packing, false, x, rows->stride, count, tile->dense);
    load_levels(packing, x, rows->stride, count, tile->levels);
    memcpy(tile->y, rows->y + first, count * sizeof(double));
    double weight = rows->w ? 0 : (double)count;
    for (size_t r = 0; r < count; r++)
        tile->w[r] = rows->w ? rows->w[first + r] : 1;
    for (size_t r = 0; rows->w && r < count; r++)
        weight += tile->w[r];
    for (size_t r = count; r < padded; r++) {
        memset(tile->dense + r * packing->width, 0, packing->width * sizeof(double));
        tile->y[r] = tile->w[r] = 0;
    }
    tile->n_rows = count;
    tile->x = x;
    tile->stride = rows->stride;
    tile->loss.n_rows = padded;
    tile->loss.has_unit_weights = !rows->w && padded == count;
    tile->prefetch_next = (const char *)(x + count * rows->stride);
    tile->prefetch_end =
        (const char *)(rows->x + FM_MIN(first + 2 * count, rows->n_rows) * rows->stride);
    transform_columns(tile);
    return weight;
}

/* Processes strips of n_vectors vectors from `packed_index` while they fit. Returns the next packed
 * index. */
FM_INLINE size_t add_strips(fm_tile *tile, const double *row_gradients, size_t packed_index,
                            size_t n_vectors, double *gradient)
{
    const size_t width = tile->packing->width;
    const char *prefetch_next = tile->prefetch_next, *end = tile->prefetch_end;
    for (; packed_index + n_vectors * FM_LANES <= width; packed_index += n_vectors * FM_LANES) {
        fm_vec sums[8] = {0};
        for (size_t r = 0; r < tile->n_rows; r++) {
            fm_vec row_gradient = fm_splat(row_gradients[r]);
            const double *x = tile->dense + r * width + packed_index;
            FM_UNROLL
            for (size_t v = 0; v < n_vectors; v++) {
                sums[v] = fm_fma(row_gradient, fm_load(x + v * FM_LANES), sums[v]);
                if (v % 4 == 0)
                    prefetch_line(&prefetch_next, end);
            }
        }
        FM_UNROLL
        for (size_t v = 0; v < n_vectors; v++) {
            double *to = gradient + packed_index + v * FM_LANES;
            fm_store(to, fm_load(to) + sums[v]);
        }
    }
    tile->prefetch_next = prefetch_next;
    return packed_index;
}

FM_INLINE void add_sparse_gradient(const fm_tile *tile, size_t n_scores, double *restrict gradient)
{
    double row_gradients[FM_MAX_CLASSES];
    for (size_t r = 0; r < tile->n_rows; r++) {
        for (size_t k = 0; k < n_scores; k++)
            row_gradients[k] = tile->loss.gradients[k * FM_TILE_ROWS + r];
        for (int32_t s = 0; s < tile->packing->sparse.n_features; s++) {
            const fm_packed_vector vector = fm_tile_get_vector(tile, r, s);
            for (size_t i = 0; i < vector.count; i++) {
                const int32_t packed_index = vector.packed_index[vector.entries[i].index];
                const double value = vector.entries[i].value;
                for (size_t k = 0; packed_index >= 0 && k < n_scores; k++)
                    gradient[(size_t)packed_index * n_scores + k] += value * row_gradients[k];
            }
        }
    }
}

static void add_gradient(fm_tile *tile, double *gradient)
{
    const size_t n_categories = tile->packing->n_categories;
    if (tile->packing->sparse.n_features > 0) {
        if (tile->loss.n_scores == 1)
            add_sparse_gradient(tile, 1, gradient);
        else
            add_sparse_gradient(tile, tile->loss.n_scores, gradient);
    }
    for (size_t k = 0; k < tile->loss.n_scores; k++, gradient += tile->packing->first_sparse) {
        const double *row_gradients = tile->loss.gradients + k * FM_TILE_ROWS;
        size_t packed_index = add_strips(tile, row_gradients, 0, 8, gradient);
        packed_index = add_strips(tile, row_gradients, packed_index, 6, gradient);
        packed_index = add_strips(tile, row_gradients, packed_index, 4, gradient);
        packed_index = add_strips(tile, row_gradients, packed_index, 2, gradient);
        add_strips(tile, row_gradients, packed_index, 1, gradient);
        for (size_t r = 0; n_categories > 0 && r < tile->n_rows; r++)
            for (size_t c = 0; c < n_categories; c++)
                gradient[tile->levels[r * n_categories + c]] += row_gradients[r];
    }
}

/* Sets tile->row_entries to the row's sparse columns in use, by packed index. Returns the count. */
static size_t gather_row_entries(const fm_tile *tile, size_t row)
{
    size_t count = 0;
    for (int32_t s = 0; s < tile->packing->sparse.n_features; s++) {
        const fm_packed_vector vector = fm_tile_get_vector(tile, row, s);
        for (size_t i = 0; i < vector.count; i++) {
            const int32_t packed_index = vector.packed_index[vector.entries[i].index];
            if (packed_index >= 0)
                tile->row_entries[count++] =
                    (fm_sparse_entry){packed_index, vector.entries[i].value};
        }
    }
    return count;
}

/* Adds `weight` times the dense columns and the first n_levels levels of tile row r to `sums`. */
FM_INLINE void add_scaled_row(const fm_tile *tile, size_t r, size_t n_levels, double weight,
                              double *sums)
{
    const size_t width = tile->packing->width;
    const double *x = tile->dense + r * width;
    const int32_t *levels = tile->levels + r * tile->packing->n_categories;
    for (size_t packed_index = 0; packed_index < width; packed_index += FM_LANES)
        fm_store(sums + packed_index,
                 fm_fma(fm_splat(weight), fm_load(x + packed_index), fm_load(sums + packed_index)));
    for (size_t c = 0; c < n_levels; c++)
        sums[levels[c]] += weight;
}

static void add_row(const fm_tile *tile, size_t r, size_t score, double factor,
                    double *coefficients)
{
    const fm_column_packing *packing = tile->packing;
    const size_t n_scores = tile->loss.n_scores;
    double *score_coefficients = coefficients + score * packing->first_sparse;
    add_scaled_row(tile, r, packing->n_categories, factor, score_coefficients);
    if (packing->n_categories > 0)
        score_coefficients[packing->first_sparse - 1] = 0; /* the levels that are not in use */
    for (int32_t s = 0; s < packing->sparse.n_features; s++) {
        const fm_packed_vector vector = fm_tile_get_vector(tile, r, s);
        for (size_t i = 0; i < vector.count; i++) {
            const int32_t packed_index = vector.packed_index[vector.entries[i].index];
            if (packed_index >= 0)
                coefficients[(size_t)packed_index * n_scores + score] +=
                    factor * vector.entries[i].value;
        }
    }
}

static void add_sparse_products(const fm_tile *tile, size_t r, double weight, double *products)
{
    const fm_sparse_entry *entries = tile->row_entries;
    const size_t count = gather_row_entries(tile, r);
    for (size_t i = 0; i < count; i++) {
        double *sums = products + (size_t)entries[i].index * tile->packing->n_packed_columns;
        const double factor = weight * entries[i].value;
        add_scaled_row(tile, r, tile->packing->n_categories, factor, sums);
        for (size_t other = 0; other <= i; other++)
            sums[entries[other].index] += factor * entries[other].value;
    }
}

static void add_level_products(const fm_tile *tile, const double *w, double *products)
{
    const size_t n_packed_columns = tile->packing->n_packed_columns;
    const size_t n_categories = tile->packing->n_categories,
                 first_sparse = tile->packing->first_sparse;
    for (size_t r = 0; r < tile->n_rows; r++) {
        const int32_t *levels = tile->levels + r * n_categories;
        const double weight = w[r];
        if (weight == 0)
            continue;
        for (size_t c = 0; c < n_categories; c++)
            if ((size_t)levels[c] != first_sparse - 1)
                add_scaled_row(tile, r, c + 1, weight,
                               products + (size_t)levels[c] * n_packed_columns);
        if (n_packed_columns > first_sparse)
            add_sparse_products(tile, r, weight, products);
    }
}

static void add_row_products(const fm_tile *tile, size_t row, double weight, double *products)
{
    const fm_column_packing *packing = tile->packing;
    const size_t width = packing->width, n_dense = packing->n_dense,
                 n_packed_columns = packing->n_packed_columns;
    const double *x = tile->dense + row * width;
    for (size_t i = 0; i < n_dense; i++) {
        const fm_vec factor = fm_splat(weight * x[i]);
        double *sums = products + i * n_packed_columns;
        for (size_t j = i / FM_LANES * FM_LANES; j < n_dense; j += FM_LANES)
            fm_store(sums + j, fm_fma(factor, fm_load(x + j), fm_load(sums + j)));
    }
    if (packing->n_packed_columns > width) {
        fm_tile single_row = *tile;
        single_row.n_rows = 1;
        single_row.x += row * tile->stride;
        single_row.dense += row * width;
        single_row.levels += row * packing->n_categories;
        add_level_products(&single_row, &weight, products);
    }
}

static void multiply_column(const fm_tile *tile, size_t packed_index, size_t first, size_t count,
                            double *out)
{
    const size_t width = tile->packing->width;
    for (size_t r = 0; r < tile->n_rows; r++) {
        const double *x = tile->dense + r * width;
        const double factor = x[packed_index];
        for (size_t j = 0; j < count; j += FM_LANES)
            fm_store(out + r * width + j, factor * fm_load(x + first + j));
    }
}

const fm_tile_kernels FM_KERNEL_TABLE(fm_tile) = {
    .load = load_tile,
    .score = compute_scores,
    .score_row = score_row,
    .add_row = add_row,
    .add_gradient = add_gradient,
    .add_level_products = add_level_products,
    .add_row_products = add_row_products,
    .multiply_column = multiply_column,
};
