/* Copies ranges of a dataset's rows in shuffled order. */
#include "core/data/shuffle.h"

#include <string.h>

uint32_t *fm_compute_shuffled_indexes(fm_context *ctx, const fm_dataset *data, uint64_t seed)
{
    uint32_t *order = fm_dataset_compute_shuffle(ctx, data, seed);
    uint32_t *indexes = FM_NEW(ctx, uint32_t, data->n_rows);
    for (size_t i = 0; i < data->n_rows; i++) {
        indexes[order[i]] = (uint32_t)i;
        fm_check_interrupts_at_row(ctx, i);
    }
    fm_free(ctx, order);
    return indexes;
}

fm_row_buffer fm_allocate_row_buffer(fm_context *ctx, const fm_dataset *data, size_t capacity)
{
    return (fm_row_buffer){.x = fm_allocate_rows(ctx, capacity, (size_t)data->schema.n_features),
                           .y = FM_NEW(ctx, double, capacity),
                           .w = data->weighted ? FM_NEW(ctx, double, capacity) : NULL};
}

typedef struct range_copy {
    const uint32_t *shuffled_indexes;
    size_t first, count, n_features;
    fm_row_buffer buffer;
} range_copy;

static void copy_block(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    const range_copy *copy = arg;
    (void)part;
    for (size_t i = 0; i < block->n_rows; i++) {
        size_t index = copy->shuffled_indexes[block->first + i] - copy->first; /* wraps if below */
        if (index >= copy->count)
            continue;
        memcpy(copy->buffer.x + index * copy->n_features, block->x + i * block->stride,
               copy->n_features * sizeof(double));
        copy->buffer.y[index] = block->y[i];
        if (copy->buffer.w)
            copy->buffer.w[index] = block->w ? block->w[i] : 1;
        fm_check_interrupts(ctx); /* at first, each row may fault in a huge page */
    }
}

fm_block fm_copy_shuffled_range(fm_context *ctx, const fm_dataset *data,
                                const uint32_t *shuffled_indexes, size_t first, size_t count,
                                fm_row_buffer buffer)
{
    FM_ASSERT(first + count <= data->n_rows);
    range_copy copy = {shuffled_indexes, first, count, (size_t)data->schema.n_features, buffer};
    fm_dataset_scan(ctx, data, fm_dataset_choose_part_count(data, 0), copy_block, &copy);
    return (fm_block){
        .n_rows = count, .stride = copy.n_features, .x = buffer.x, .y = buffer.y, .w = buffer.w};
}
