/* Creates a dataset, and appends rows to it. */
#include "core/data/store_layout.h"

#include <math.h>
#include <string.h>

#include "core/data/store_kernels.h"

#define SLAB_BYTES (((size_t)16 << 20) - 4096)
/* New blocks are spilled once this fraction of the memory budget is in use. */
#define MAX_RESIDENT_FRACTION 0.6

#define REFERENCE_DOUBLES 48 /* the assumed size of a by-reference value, for block_rows */
/* A smaller dataset stays in the CPU cache, where converting floats would slow every pass. */
#define MIN_FLOAT32_BLOCKS 8

fm_dataset *fm_dataset_new(fm_context *ctx, const fm_schema *schema, unsigned keys, bool weighted)
{
    /* With a separate context, the dataset can grow while the caller releases to later marks. */
    fm_context *store_ctx = fm_context_create_child(ctx);
    fm_store *store = FM_NEW(store_ctx, fm_store, 1);
    *store = (fm_store){.parent_ctx = ctx,
                        .ctx = store_ctx,
                        .stride = (size_t)schema->n_features + fm_count_keys(keys),
                        .has_y = schema->task != FM_TRANSFORMATION,
                        .has_w = weighted,
                        .has_null = FM_ZEROS(store_ctx, bool, schema->n_features),
                        .references = fm_list_references(store_ctx, schema)};
    fm_dataset *data = FM_NEW(store_ctx, fm_dataset, 1);
    *data = (fm_dataset){.schema = *schema,
                         .weighted = weighted,
                         .has_null = store->has_null,
                         .keys = keys,
                         .block_rows = 16,
                         .store = store};
    const size_t row_doubles =
        store->stride + 2 + (size_t)store->references.count * REFERENCE_DOUBLES;
    while (2 * data->block_rows * row_doubles * sizeof(double) <= BLOCK_BYTES)
        data->block_rows *= 2;
    return data;
}

bool *fm_store_get_null_flags(fm_dataset *data)
{
    return data->store->has_null;
}

int32_t fm_find_nulls(fm_context *ctx, const fm_block *rows, int32_t n_features, bool *has_null)
{
    if (rows->stride == (size_t)n_features &&
        FM_KERNELS(ctx, fm_store)->are_all_finite(rows->x, rows->n_rows * rows->stride))
        return -1;
    int32_t infinite_feature = -1;
    for (size_t row = 0; row < rows->n_rows; row++) {
        const double *x = rows->x + row * rows->stride;
        for (int32_t f = 0; f < n_features; f++) {
            has_null[f] |= isnan(x[f]) != 0;
            if (isinf(x[f]))
                infinite_feature = f;
        }
    }
    return infinite_feature;
}

static void copy_rows(const fm_store *store, block_arrays to, size_t to_row, const fm_block *rows,
                      size_t from_row, size_t count)
{
    size_t stride = store->stride;
    FM_ASSERT(rows->stride >= stride);
    if (rows->stride == stride)
        memcpy(to.x + to_row * stride, rows->x + from_row * stride,
               count * stride * sizeof(double));
    else
        for (size_t i = 0; i < count; i++)
            memcpy(to.x + (to_row + i) * stride, rows->x + (from_row + i) * rows->stride,
                   stride * sizeof(double));
    if (to.y)
        memcpy(to.y + to_row, rows->y + from_row, count * sizeof(double));
    for (size_t i = 0; to.w && i < count; i++)
        to.w[to_row + i] = rows->w ? rows->w[from_row + i] : 1;
}

void fm_retain_references(fm_heap *heap, fm_reference_list references, double *x)
{
    for (int32_t i = 0; i < references.count; i++) {
        double *cell = x + references.features[i];
        if (!isnan(*cell))
            *cell = fm_heap_store_value(heap, *cell);
    }
}

/* Replaces the references of `count` rows at `x` by references to copies that `block` owns. */
static void store_references(fm_store *store, stored_block *block, double *x, size_t count)
{
    if (!block->heap_ctx) {
        block->heap_ctx = fm_context_create_child(store->ctx);
        store->heap = (fm_heap){block->heap_ctx};
    }
    fm_context_set_parent(block->heap_ctx, store->ctx);
    store->reference_bytes += fm_measure_references(store->references, x, store->stride, count);
    for (size_t row = 0; row < count; row++)
        fm_retain_references(&store->heap, store->references, x + row * store->stride);
}

static void grow_first_block(fm_dataset *data, size_t n_rows)
{
    fm_store *store = data->store;
    size_t capacity = FM_MAX(store->capacity, 16);
    while (capacity < FM_MIN(n_rows, data->block_rows))
        capacity *= 2;
    if (capacity == store->capacity)
        return;
    double *values = FM_NEW(store->ctx, double, count_block_doubles(store, capacity));
    if (data->n_blocks) {
        block_arrays old = get_block_arrays(store, store->blocks[0].values, store->capacity);
        fm_block rows = {.stride = store->stride, .x = old.x, .y = old.y, .w = old.w};
        copy_rows(store, get_block_arrays(store, values, capacity), 0, &rows, 0, data->n_rows);
        fm_free(store->ctx, old.x);
    } else {
        store->blocks = FM_ZEROS(store->ctx, stored_block, 1);
    }
    store->blocks[0].values = values;
    store->blocks[0].starts_slab = true;
    store->capacity = capacity;
    data->n_blocks = 1;
}

fm_packed_block *fm_store_pack_block(fm_store *store, fm_packing packing, const double *values)
{
    store->has_packed = true;
    return fm_pack_block(store->ctx, packing, values,
                         store->capacity * (store->has_y + store->has_w));
}

static bool fits_in_memory(const fm_context *ctx, size_t bytes)
{
    return (double)fm_get_available_memory(ctx) - (double)bytes >
           (1 - MAX_RESIDENT_FRACTION) * (double)ctx->platform->memory_limit;
}

/* Ensures capacity for one more element of store->blocks. */
static void reserve_block(fm_dataset *data)
{
    const size_t count = data->n_blocks;
    if ((count & (count - 1)) == 0)
        data->store->blocks = fm_realloc(data->store->ctx, data->store->blocks,
                                         FM_MAX(2 * count, 1), sizeof(stored_block));
}

/* Appends an empty block. The last block must be full. */
static void add_block(fm_dataset *data)
{
    fm_store *store = data->store;
    fm_context *ctx = store->ctx;
    size_t count = data->n_blocks, doubles = count_block_doubles(store, store->capacity);
    reserve_block(data);
    FM_ASSERT(count > 0 && store->capacity == data->block_rows);
    stored_block *last = &store->blocks[count - 1];
    stored_block next = {.starts_slab = true};

    if (store->n_free_slab_blocks) {
        store->n_free_slab_blocks--;
        store->blocks[data->n_blocks++] = (stored_block){.values = last->values + doubles};
        return;
    }
    const fm_packing packing = fm_choose_packing(ctx, last->values, store->stride, store->capacity,
                                                 count >= MIN_FLOAT32_BLOCKS);
    const bool is_packable = packing.type != FM_NOT_PACKED;
    size_t slab_blocks = is_packable || store->references.count
                             ? 1
                             : FM_MAX(1, FM_MIN(count, SLAB_BYTES / (doubles * sizeof(double))));
    const bool must_spill =
        ctx->may_spill && !fits_in_memory(ctx, slab_blocks * doubles * sizeof(double));
    if (last->starts_slab && (is_packable || must_spill)) {
        last->is_csr = packing.type == FM_PACKED_CSR;
        /* A slab of one block serves as the buffer for all that follow. */
        next.values = last->values;
        if (is_packable) {
            last->packed = fm_store_pack_block(store, packing, last->values);
            last->values = NULL;
        }
        if (must_spill)
            fm_store_spill_block(store, last, store->capacity);
    } else {
        if (must_spill)
            slab_blocks = 1;
        next.values = FM_NEW_2D(ctx, double, slab_blocks, doubles);
        store->n_free_slab_blocks = slab_blocks - 1;
    }
    store->blocks[data->n_blocks++] = next;
}

bool fm_store_may_spill(const fm_context *ctx)
{
    return ctx->may_spill && !fits_in_memory(ctx, 2 * SLAB_BYTES);
}

void fm_store_append(fm_context *ctx, fm_dataset *data, const fm_block *rows)
{
    fm_store *store = data->store;
    fm_context_set_parent(store->ctx, ctx);
    if (rows->n_rows > FM_MAX_ROWS - data->n_rows)
        fm_fail(store->ctx, FM_LIMIT_EXCEEDED, "Train on a sample, or use a single-pass learner.",
                "cannot store more than %zu rows", FM_MAX_ROWS);
    if (rows->n_rows && store->capacity < data->block_rows)
        grow_first_block(data, data->n_rows + rows->n_rows);
    for (size_t n_copied = 0, count; n_copied < rows->n_rows; n_copied += count) {
        fm_check_interrupts(store->ctx);
        if (data->n_rows == data->n_blocks * data->block_rows)
            add_block(data);
        size_t block_row = data->n_rows & (data->block_rows - 1);
        count = FM_MIN(rows->n_rows - n_copied, data->block_rows - block_row);
        stored_block *block = &store->blocks[data->n_blocks - 1];
        copy_rows(store, get_block_arrays(store, block->values, store->capacity), block_row, rows,
                  n_copied, count);
        if (store->references.count)
            store_references(store, block, block->values + block_row * store->stride, count);
        data->n_rows += count;
    }
}

void fm_dataset_append(fm_dataset *data, const fm_block *rows)
{
    fm_find_nulls(data->store->parent_ctx, rows, data->schema.n_features, data->store->has_null);
    fm_store_append(data->store->parent_ctx, data, rows);
}

void fm_store_append_csr_block(fm_dataset *data, const fm_csr_block *rows)
{
    fm_store *store = data->store;
    const size_t capacity = store->capacity = data->block_rows;
    FM_ASSERT(data->n_rows == data->n_blocks * capacity && rows->n_rows <= capacity);
    FM_ASSERT(!store->references.count);
    fm_context_set_parent(store->ctx, store->parent_ctx);
    for (size_t k = 0; k < rows->row_starts[rows->n_rows]; k++)
        if (isnan(rows->values[k]) && rows->columns[k] < data->schema.n_features)
            store->has_null[rows->columns[k]] = true;
    reserve_block(data);
    fm_packed_block *packed = fm_pack_csr_block(store->ctx, rows, capacity, store->stride,
                                                capacity * (store->has_y + store->has_w));
    for (size_t i = 0; store->has_y && i < capacity; i++)
        packed->data[i] = i < rows->n_rows ? rows->y[i] : 0;
    for (size_t i = 0; store->has_w && i < capacity; i++)
        packed->data[capacity * store->has_y + i] = i < rows->n_rows && rows->w ? rows->w[i] : 1;
    stored_block *block = &store->blocks[data->n_blocks++];
    *block = (stored_block){.packed = packed, .is_csr = true, .starts_slab = true};
    store->has_packed = true;
    data->n_rows += rows->n_rows;
    if (store->ctx->may_spill && !fits_in_memory(store->ctx, 0))
        fm_store_spill_block(store, block, rows->n_rows);
}
