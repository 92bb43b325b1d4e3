/* Moves blocks to the temporary file and back, and frees them. */
#include "core/data/store_layout.h"

#include <math.h>

/* Appends the values in the layout of fm_copy_references(), and returns their size. */
static size_t spill_references(fm_store *store, const double *x, size_t n_rows)
{
    size_t total = 0;
    for (size_t row = 0; row < n_rows; row++, x += store->stride) {
        for (int32_t i = 0; i < store->references.count; i++) {
            if (isnan(x[store->references.features[i]]))
                continue;
            const fm_varlena *value = fm_decode_reference(x[store->references.features[i]]);
            const size_t bytes = fm_get_varlena_footprint(value->size);
            store->ctx->platform->append_spill_data(store->ctx, &store->file, value, bytes);
            total += bytes;
        }
    }
    return total;
}

/* Frees what a block owns besides `values`, which may be part of a slab. */
static void release_block(fm_store *store, stored_block *block)
{
    fm_free(store->ctx, block->packed);
    fm_free(store->ctx, block->heap_ctx);
    block->values = NULL;
    block->packed = NULL;
    block->heap_ctx = NULL;
}

void fm_store_spill_block(fm_store *store, stored_block *block, size_t n_rows)
{
    fm_context *ctx = store->ctx;
    const size_t doubles = count_block_doubles(store, store->capacity);
    fm_check_interrupts(ctx);
    block->packed_bytes = block->packed ? block->packed->size : 0;
    block->offset = ctx->platform->append_spill_data(
        ctx, &store->file, block->packed ? (const void *)block->packed : block->values,
        block->packed ? block->packed_bytes : doubles * sizeof(double));
    if (store->references.count) {
        double *unpacked = block->packed ? FM_NEW(ctx, double, doubles) : NULL;
        if (unpacked)
            fm_unpack_rows(ctx, block->packed, unpacked);
        block->reference_bytes =
            spill_references(store, unpacked ? unpacked : block->values, n_rows);
        fm_free(ctx, unpacked);
    }
    store->max_spilled_bytes = FM_MAX(
        store->max_spilled_bytes, block->packed_bytes + sizeof(double) + block->reference_bytes);
    store->has_spilled = true;
    release_block(store, block);
}

void fm_store_read_file(fm_context *ctx, const fm_store *store, uint64_t offset, void *out,
                        size_t bytes)
{
    if (!ctx->on_main_thread)
        fm_fail(ctx, FM_OUT_OF_MEMORY, "Raise fitmodel.max_memory.",
                "the rows do not fit the memory budget fitmodel.max_memory");
    ctx->platform->read_spill_data(store->ctx, store->file, offset, out, bytes);
}

void fm_store_read_spilled_block(fm_context *ctx, const fm_store *store, const stored_block *block,
                                 size_t n_rows, double *buffer)
{
    const size_t doubles = count_block_doubles(store, store->capacity);
    const size_t bytes = block->packed_bytes ? block->packed_bytes : doubles * sizeof(double);
    double *packed = buffer + doubles, *references = packed + count_doubles(block->packed_bytes);
    fm_store_read_file(ctx, store, block->offset, block->packed_bytes ? packed : buffer, bytes);
    if (block->packed_bytes)
        fm_store_unpack_block(ctx, (const fm_packed_block *)packed, buffer);
    if (block->reference_bytes) {
        fm_store_read_file(ctx, store, block->offset + bytes, references, block->reference_bytes);
        fm_relocate_references(store->references, buffer, store->stride, n_rows, references);
    }
}

void fm_dataset_reserve_memory(fm_context *ctx, const fm_dataset *data, size_t bytes)
{
    fm_store *store = data->store;
    if (!ctx->may_spill)
        return;
    fm_context_set_parent(store->ctx, ctx);
    /* Reading the blocks back takes buffers too. */
    bytes += FM_MIN(FM_MAX_PARTS * BLOCK_BYTES, ctx->platform->memory_limit / 8);
    for (size_t index = data->n_blocks; index-- > 0;) {
        stored_block *block = &store->blocks[index];
        double *values = block->values;
        bool ends_slab = index + 1 == data->n_blocks || block[1].starts_slab;
        if (ends_slab && fm_get_available_memory(ctx) >= bytes)
            return;
        if (is_resident(block))
            fm_store_spill_block(store, block, count_block_rows(data, index));
        if (block->starts_slab)
            fm_free(store->ctx, values);
    }
}

void fm_store_mark_last_use(const fm_dataset *data)
{
    data->store->is_last_use = true;
}

void fm_dataset_release_rows(const fm_dataset *data)
{
    fm_store *store = data->store;
    for (size_t index = 0; store->is_last_use && index < data->n_blocks; index++) {
        if (store->blocks[index].starts_slab)
            fm_free(store->ctx, store->blocks[index].values);
        release_block(store, &store->blocks[index]);
    }
}

bool fm_dataset_is_in_memory(const fm_dataset *data)
{
    return !data->store->has_spilled;
}
