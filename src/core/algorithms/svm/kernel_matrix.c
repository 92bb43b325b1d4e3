/* Computes rows of the SVM kernel matrix in batches, and caches them. */
#include "core/algorithms/svm/kernel_matrix.h"

#include <string.h>

#include "core/algorithms/svm/elementwise_kernels.h"
#include "core/base/threads.h"

#define BATCH_ROWS ((size_t)512) /* rows added by one parallel loop */
/*
 * With narrower points, computing a row costs about as much as writing it to newly mapped memory.
 * The cache then starts only once rows have been computed repeatedly.
 */
#define MIN_EXPENSIVE_WIDTH 96
#define MAX_UNSHRUNK_POINTS 16000
#define PREFETCH_ROWS 3
#define NOT_CACHED UINT32_MAX

/* The kernel cache. Slots are reused round-robin, skipping those that the current batch uses. */
typedef struct row_cache {
    char *memory;
    size_t element_size; /* that of the computation, so caching adds no rounding */
    size_t capacity;     /* in elements */
    size_t n_computed;   /* rows computed since the active points changed */
    size_t n_slots, next_slot;
    uint32_t *point_to_slot; /* NOT_CACHED if the point's row is not cached */
    uint32_t *slot_to_point; /* NOT_CACHED if the slot is empty */
    size_t *last_used_batch; /* per slot */
    size_t batch_number;
} row_cache;

typedef struct batch_row {
    double delta;
    char *cached;       /* NULL if the row has no cache slot */
    bool is_cache_miss; /* the row must be computed from `left_points` */
} batch_row;

struct fm_kernel_matrix {
    fm_context *ctx;
    const fm_svm_kernel *svm_kernel;
    const double *x;
    const uint32_t *rows;
    size_t n_points;

    uint32_t *active_points;
    size_t n_active, n_blocks;
    fm_svm_column_block *blocks;
    row_cache cache;

    /* The current batch. */
    batch_row *batch;
    size_t n_batch, n_cache_misses;
    double *left_points;
    double *f;
};

static size_t count_blocks(size_t n_points)
{
    return (n_points + FM_SVM_BLOCK_COLUMNS - 1) / FM_SVM_BLOCK_COLUMNS;
}

size_t fm_kernel_matrix_estimate_memory(const fm_svm_kernel *svm_kernel, size_t n_points)
{
    return (n_points + 3 * FM_MIN(n_points, BATCH_ROWS)) * fm_svm_get_point_width(svm_kernel) *
           sizeof(double);
}

fm_kernel_matrix *fm_kernel_matrix_new(fm_context *ctx, const fm_svm_kernel *svm_kernel,
                                       const double *x, const uint32_t *rows, size_t n_points,
                                       size_t cache_bytes)
{
    size_t width = fm_svm_get_point_width(svm_kernel), batch_rows = FM_MIN(n_points, BATCH_ROWS);
    fm_kernel_matrix matrix = {.ctx = ctx,
                               .svm_kernel = svm_kernel,
                               .x = x,
                               .rows = rows,
                               .n_points = n_points,
                               .active_points = FM_NEW(ctx, uint32_t, n_points),
                               .blocks = FM_NEW(ctx, fm_svm_column_block, count_blocks(n_points)),
                               .batch = FM_NEW(ctx, batch_row, batch_rows),
                               .left_points = fm_alloc(ctx, batch_rows, width * sizeof(double))};
    matrix.cache.element_size =
        svm_kernel->method == FM_SVM_FLOAT_PRODUCT ? sizeof(float) : sizeof(double);
    matrix.cache.capacity = FM_MIN(cache_bytes / matrix.cache.element_size, n_points * n_points);
    return fm_memdup(ctx, &matrix, 1, sizeof matrix);
}

static bool has_expensive_rows(const fm_kernel_matrix *matrix)
{
    return fm_svm_get_point_width(matrix->svm_kernel) >= MIN_EXPENSIVE_WIDTH ||
           matrix->svm_kernel->method == FM_SVM_DIFFERENCES;
}

bool fm_kernel_matrix_should_skip_shrinking(const fm_kernel_matrix *matrix)
{
    return has_expensive_rows(matrix) && matrix->n_points <= MAX_UNSHRUNK_POINTS;
}

static fm_svm_column_block create_column_block(fm_context *ctx, const fm_kernel_matrix *matrix,
                                               const uint32_t *points, size_t count, size_t block)
{
    uint32_t rows[FM_SVM_BLOCK_COLUMNS];
    size_t first = block * FM_SVM_BLOCK_COLUMNS,
           n_columns = FM_MIN(FM_SVM_BLOCK_COLUMNS, count - first);
    for (size_t j = 0; j < n_columns; j++)
        rows[j] = matrix->rows[points[first + j]];
    return fm_svm_column_block_new(ctx, matrix->svm_kernel, matrix->x, rows, n_columns);
}

static void write_point(const fm_kernel_matrix *matrix, uint32_t point, double *left_points,
                        size_t index)
{
    FM_ASSERT(point < matrix->n_points);
    const fm_svm_kernel *svm_kernel = matrix->svm_kernel;
    fm_svm_write_left_point(matrix->ctx, svm_kernel,
                            matrix->x +
                                matrix->rows[point] * (size_t)svm_kernel->design->n_features,
                            left_points + index * fm_svm_get_point_width(svm_kernel));
    fm_check_interrupts(matrix->ctx);
}

void fm_kernel_matrix_set_active_points(fm_kernel_matrix *matrix, const uint32_t *points,
                                        size_t count)
{
    FM_ASSERT(count <= matrix->n_points);
    if (count == matrix->n_active &&
        memcmp(points, matrix->active_points, count * sizeof *points) == 0)
        return;
    for (size_t block = 0; block < matrix->n_blocks; block++)
        fm_svm_column_block_free(matrix->ctx, &matrix->blocks[block]);
    memcpy(matrix->active_points, points, count * sizeof *points);
    matrix->n_active = count;
    matrix->n_blocks = count_blocks(count);
    for (size_t block = 0; block < matrix->n_blocks; block++)
        matrix->blocks[block] = create_column_block(matrix->ctx, matrix, points, count, block);
    matrix->cache.n_slots = matrix->cache.n_computed = 0;
}

static void reset_cache(fm_kernel_matrix *matrix)
{
    row_cache *cache = &matrix->cache;
    if (!cache->memory) {
        cache->point_to_slot = FM_NEW(matrix->ctx, uint32_t, matrix->n_points);
        cache->slot_to_point = FM_NEW(matrix->ctx, uint32_t, matrix->n_points);
        cache->last_used_batch = FM_NEW(matrix->ctx, size_t, matrix->n_points);
        size_t max_capacity = fm_get_available_memory(matrix->ctx) / 2 / cache->element_size;
        cache->capacity = FM_MIN(cache->capacity, max_capacity);
        cache->memory = fm_alloc(matrix->ctx, cache->capacity + 1, cache->element_size);
    }
    cache->n_slots = FM_MIN(matrix->n_points, cache->capacity / FM_MAX(matrix->n_active, 1));
    cache->next_slot = 0;
    for (size_t i = 0; i < matrix->n_points; i++) {
        cache->point_to_slot[i] = cache->slot_to_point[i] = NOT_CACHED;
        cache->last_used_batch[i] = 0;
    }
}

static uint32_t claim_slot(row_cache *cache, uint32_t point)
{
    FM_ASSERT(cache->n_slots == 0 || cache->point_to_slot[point] == NOT_CACHED);
    for (size_t tried = 0; tried < cache->n_slots; tried++) {
        size_t slot = cache->next_slot;
        cache->next_slot = (slot + 1) % cache->n_slots;
        if (cache->last_used_batch[slot] == cache->batch_number)
            continue;
        if (cache->slot_to_point[slot] != NOT_CACHED)
            cache->point_to_slot[cache->slot_to_point[slot]] = NOT_CACHED;
        cache->slot_to_point[slot] = point;
        cache->last_used_batch[slot] = cache->batch_number;
        return cache->point_to_slot[point] = (uint32_t)slot;
    }
    return NOT_CACHED;
}

static void prepare_batch(fm_kernel_matrix *matrix, const uint32_t *points, const double *deltas)
{
    row_cache *cache = &matrix->cache;
    if (cache->n_slots == 0 &&
        (has_expensive_rows(matrix) || cache->n_computed > 2 * matrix->n_active))
        reset_cache(matrix);
    cache->batch_number++;
    for (size_t i = 0; i < matrix->n_batch && cache->n_slots > 0; i++)
        if (cache->point_to_slot[points[i]] != NOT_CACHED)
            cache->last_used_batch[cache->point_to_slot[points[i]]] = cache->batch_number;

    matrix->n_cache_misses = 0;
    for (size_t i = 0; i < matrix->n_batch; i++) {
        uint32_t slot = cache->n_slots > 0 ? cache->point_to_slot[points[i]] : NOT_CACHED;
        bool is_cache_miss = slot == NOT_CACHED;
        if (is_cache_miss) {
            write_point(matrix, points[i], matrix->left_points, matrix->n_cache_misses++);
            cache->n_computed++;
            slot = claim_slot(cache, points[i]);
        }
        char *cached = slot == NOT_CACHED
                           ? NULL
                           : cache->memory + slot * matrix->n_active * cache->element_size;
        matrix->batch[i] = (batch_row){deltas[i], cached, is_cache_miss};
    }
}

static void add_to_block(fm_context *ctx, void *arg, size_t block)
{
    const fm_kernel_matrix *matrix = arg;
    const fm_svm_column_block *columns = &matrix->blocks[block];
    size_t first = block * FM_SVM_BLOCK_COLUMNS, width = fm_svm_get_point_width(matrix->svm_kernel),
           n_computed = 0;
    const fm_svm_elementwise_kernels *simd = FM_KERNELS(ctx, fm_svm_elementwise);
    size_t element_size = matrix->cache.element_size;
    bool uses_floats = element_size == sizeof(float);
    _Alignas(64) double tile[FM_SVM_BLOCK_ROWS * FM_SVM_BLOCK_COLUMNS],
        sums[FM_SVM_BLOCK_COLUMNS] = {0};
    for (size_t i = 0; i < matrix->n_batch; i++) {
        const batch_row *row = &matrix->batch[i];
        void *cached = row->cached ? row->cached + first * element_size : NULL;
        if (i + PREFETCH_ROWS < matrix->n_batch && row[PREFETCH_ROWS].cached)
            for (size_t byte = 0; byte < columns->count * element_size; byte += 64)
                __builtin_prefetch(row[PREFETCH_ROWS].cached + first * element_size + byte);
        if (!row->is_cache_miss) {
            if (uses_floats)
                simd->axpy_floats(columns->count, row->delta, cached, sums);
            else
                fm_axpy(ctx, columns->count, row->delta, cached, sums);
            continue;
        }
        if (n_computed % FM_SVM_BLOCK_ROWS == 0)
            fm_svm_compute_kernel_block(
                ctx, matrix->svm_kernel, matrix->left_points + n_computed * width,
                FM_MIN(FM_SVM_BLOCK_ROWS, matrix->n_cache_misses - n_computed), columns, tile,
                FM_SVM_BLOCK_COLUMNS);
        const double *values = tile + n_computed++ % FM_SVM_BLOCK_ROWS * FM_SVM_BLOCK_COLUMNS;
        if (cached && uses_floats)
            simd->convert_to_floats(values, columns->count, cached);
        else if (cached)
            memcpy(cached, values, columns->count * sizeof(double));
        fm_axpy(ctx, columns->count, row->delta, values, sums);
    }
    FM_ASSERT(n_computed == matrix->n_cache_misses);
    for (size_t j = 0; j < columns->count; j++)
        matrix->f[matrix->active_points[first + j]] += sums[j];
}

void fm_kernel_matrix_add_rows(fm_kernel_matrix *matrix, const uint32_t *points,
                               const double *deltas, size_t count, double *f)
{
    FM_ASSERT(count <= matrix->n_points);
    matrix->f = f;
    for (size_t first = 0; first < count; first += BATCH_ROWS) {
        matrix->n_batch = FM_MIN(BATCH_ROWS, count - first);
        prepare_batch(matrix, points + first, deltas + first);
        fm_parallel_for(matrix->ctx, matrix->n_blocks, add_to_block, matrix);
    }
}

typedef struct submatrix_job {
    const fm_kernel_matrix *matrix;
    const uint32_t *points;
    size_t count;
    double *left_points, *out;
} submatrix_job;

static void compute_submatrix_block(fm_context *ctx, void *arg, size_t block)
{
    const submatrix_job *job = arg;
    const fm_svm_kernel *svm_kernel = job->matrix->svm_kernel;
    fm_svm_column_block columns =
        create_column_block(ctx, job->matrix, job->points, job->count, block);
    for (size_t first = 0; first < job->count; first += FM_SVM_BLOCK_ROWS)
        fm_svm_compute_kernel_block(
            ctx, svm_kernel, job->left_points + first * fm_svm_get_point_width(svm_kernel),
            FM_MIN(FM_SVM_BLOCK_ROWS, job->count - first), &columns,
            job->out + first * job->count + block * FM_SVM_BLOCK_COLUMNS, job->count);
}

void fm_kernel_matrix_compute_submatrix(fm_kernel_matrix *matrix, const uint32_t *points,
                                        size_t count, double *out)
{
    FM_ASSERT(count % 8 == 0);
    double *left_points =
        fm_alloc(matrix->ctx, count, fm_svm_get_point_width(matrix->svm_kernel) * sizeof(double));
    for (size_t i = 0; i < count; i++)
        write_point(matrix, points[i], left_points, i);
    submatrix_job job = {matrix, points, count, left_points, out};
    fm_parallel_for(matrix->ctx, count_blocks(count), compute_submatrix_block, &job);
    fm_free(matrix->ctx, left_points);
}
