/* Presents stored blocks as dense or CSR rows, with their final codes and class weights. */
#include "core/data/store_layout.h"

#include <math.h>
#include <string.h>

static void renumber_rows(const fm_dataset *data, block_arrays rows, size_t n_rows)
{
    const fm_renumbering *renumbering = data->store->renumbering;
    size_t stride = data->store->stride;
    for (int32_t f = 0; rows.x && f < data->schema.n_features; f++) {
        const int32_t *codes = renumbering->levels[f];
        for (double *x = rows.x + f; codes && x < rows.x + n_rows * stride; x += stride)
            if (!isnan(*x))
                *x = codes[(int32_t)*x];
    }
    for (size_t i = 0; renumbering->classes && rows.y && i < n_rows; i++)
        rows.y[i] = renumbering->classes[renumbering->by_sign ? rows.y[i] > 0 : (int32_t)rows.y[i]];
}

void fm_store_unpack_block(const fm_context *ctx, const fm_packed_block *packed, double *values)
{
    fm_unpack_rows(ctx, packed, values);
    memcpy(values + packed->packing.n_rows * packed->packing.stride, packed->data,
           packed->n_targets * sizeof *values);
}

/* New codes can change the number of non-zeros, so the block is packed again. */
static void renumber_packed_block(fm_context *ctx, const fm_dataset *data, stored_block *block)
{
    fm_store *store = data->store;
    fm_context_set_parent(store->ctx, ctx);
    double *values = FM_NEW(store->ctx, double, count_block_doubles(store, store->capacity));
    fm_store_unpack_block(ctx, block->packed, values);
    renumber_rows(data, get_block_arrays(store, values, store->capacity), store->capacity);
    const fm_packing packing = fm_choose_packing(ctx, values, store->stride, store->capacity, true);
    fm_free(store->ctx, block->packed);
    block->packed = NULL;
    block->is_csr = packing.type == FM_PACKED_CSR;
    if (packing.type == FM_NOT_PACKED) {
        block->values = values;
    } else {
        block->packed = fm_store_pack_block(store, packing, values);
        fm_free(store->ctx, values);
    }
    fm_context_set_parent(store->ctx, store->parent_ctx);
}

void fm_store_renumber(fm_context *ctx, fm_dataset *data, const fm_renumbering *renumbering)
{
    fm_store *store = data->store;
    bool renumbers_levels = false;
    for (int32_t f = 0; f < data->schema.n_features; f++)
        renumbers_levels |= renumbering->levels[f] != NULL;
    store->renumbering = renumbering;
    for (size_t index = 0; index < data->n_blocks; index++) {
        stored_block *block = &store->blocks[index];
        fm_check_interrupts(ctx);
        block->needs_renumbering = !is_resident(block);
        block->is_csr &= is_resident(block) || !renumbers_levels;
        if (block->packed && renumbers_levels)
            renumber_packed_block(ctx, data, block);
        else if (is_resident(block))
            renumber_rows(data, get_resident_arrays(store, block), count_block_rows(data, index));
    }
}

/* The buffer holds the weights with class weights, the expanded block, and the bytes of the file.
 */
size_t fm_store_count_buffer_doubles(const fm_dataset *data)
{
    const fm_store *store = data->store;
    return (data->class_weights ? store->capacity : 0) +
           (store->has_spilled || store->has_packed ? count_block_doubles(store, store->capacity)
                                                    : 0) +
           count_doubles(store->max_spilled_bytes);
}

/* Applies the class weights, if any, into `weights`. */
static fm_block make_block(fm_context *ctx, const fm_dataset *data, size_t index, block_arrays rows,
                           double *weights)
{
    const size_t n_rows = count_block_rows(data, index);
    if (data->class_weights && rows.y) {
        fm_apply_class_weights(ctx, data->class_weights, n_rows, rows.y, rows.w, weights);
        rows.w = weights;
    }
    return (fm_block){index * data->block_rows, n_rows, data->store->stride, rows.x, rows.y, rows.w,
                      data->store->references};
}

fm_block fm_store_read(fm_context *ctx, const fm_dataset *data, size_t index, double *buffer)
{
    const fm_store *store = data->store;
    FM_ASSERT(index < data->n_blocks);
    const stored_block *block = &store->blocks[index];
    double *weights = buffer;
    if (data->class_weights)
        buffer += store->capacity;
    const block_arrays rows =
        get_block_arrays(store, block->values ? block->values : buffer, store->capacity);
    if (block->packed) {
        fm_store_unpack_block(ctx, block->packed, buffer);
    } else if (!block->values) {
        fm_store_read_spilled_block(ctx, store, block, count_block_rows(data, index), buffer);
        if (block->needs_renumbering)
            renumber_rows(data, rows, count_block_rows(data, index));
    }
    return make_block(ctx, data, index, rows, weights);
}

fm_block fm_store_read_targets(fm_context *ctx, const fm_dataset *data, size_t index)
{
    const fm_store *store = data->store;
    const stored_block *block = &store->blocks[index];
    if (!is_resident(block))
        return fm_dataset_get_block(ctx, data, index);
    return make_block(ctx, data, index, get_resident_arrays(store, block),
                      data->class_weights ? FM_NEW(ctx, double, store->capacity) : NULL);
}

/* The by-reference values of a spilled block must be read and relocated, which expands it. */
static bool is_readable_as_csr(const fm_store *store, const stored_block *block)
{
    return block->is_csr && (block->packed || !store->references.count);
}

bool fm_store_is_mostly_csr(const fm_dataset *data)
{
    size_t count = 0;
    for (size_t index = 0; index < data->n_blocks; index++)
        count += is_readable_as_csr(data->store, &data->store->blocks[index]);
    return count > data->n_blocks / 2;
}

const fm_packed_block *fm_store_get_packed_block(const fm_dataset *data, size_t index)
{
    FM_ASSERT(index < data->n_blocks);
    return data->store->blocks[index].packed;
}

fm_csr_block fm_dataset_get_csr_block(fm_context *ctx, const fm_dataset *data, size_t index)
{
    FM_ASSERT(index < data->n_blocks);
    const fm_store *store = data->store;
    const stored_block *block = &store->blocks[index];
    if (!is_readable_as_csr(store, block)) {
        const fm_block rows = fm_dataset_get_block(ctx, data, index);
        return fm_convert_to_csr(ctx, &rows);
    }
    fm_packed_block *packed = block->packed;
    if (!packed) {
        packed = fm_alloc(ctx, block->packed_bytes, 1);
        fm_store_read_file(ctx, store, block->offset, packed, block->packed_bytes);
        if (block->needs_renumbering)
            renumber_rows(data, get_packed_arrays(store, packed), count_block_rows(data, index));
    }
    const fm_block targets =
        make_block(ctx, data, index, get_packed_arrays(store, packed),
                   data->class_weights ? FM_NEW(ctx, double, store->capacity) : NULL);
    fm_csr_block csr = fm_get_packed_csr(packed);
    csr.first = targets.first;
    csr.n_rows = targets.n_rows;
    csr.y = targets.y;
    csr.w = targets.w;
    return csr;
}

fm_block fm_dataset_get_block(fm_context *ctx, const fm_dataset *data, size_t index)
{
    size_t doubles = fm_store_count_buffer_doubles(data);
    return fm_store_read(ctx, data, index, doubles ? FM_NEW(ctx, double, doubles) : NULL);
}

size_t fm_store_count_bytes(const fm_dataset *data)
{
    const fm_store *store = data->store;
    size_t bytes = store->reference_bytes;
    for (size_t index = 0; index < data->n_blocks; index++) {
        const stored_block *block = &store->blocks[index];
        const size_t packed_bytes = block->packed ? block->packed->size : block->packed_bytes;
        bytes += packed_bytes
                     ? packed_bytes
                     : count_block_rows(data, index) * (store->stride + 2) * sizeof(double);
    }
    return bytes;
}
