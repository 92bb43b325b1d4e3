/* Shuffles row indexes and gathers the rows into a block, for the stochastic and dual solvers. */
#include "core/algorithms/linear/train/shuffled.h"

#include <string.h>

#include "core/base/random.h"

fm_shuffled_rows fm_shuffled_rows_new(fm_context *ctx, const fm_dataset *data, size_t capacity,
                                      uint32_t *order)
{
    size_t n_features = (size_t)data->schema.n_features;
    fm_shuffled_rows rows = {
        .data = data,
        .blocks = FM_NEW(ctx, fm_block, data->n_blocks),
        .order = order,
        .y = FM_ZEROS(ctx, double, (2 + n_features) * capacity + FM_ROW_PADDING_DOUBLES)};
    rows.w = rows.y + capacity;
    rows.x = rows.w + capacity;
    for (size_t index = 0; index < data->n_blocks; index++)
        rows.blocks[index] = fm_dataset_get_block(ctx, data, index);
    return rows;
}

void fm_reshuffle_rows(fm_context *ctx, fm_shuffled_rows *rows, size_t count, uint64_t key)
{
    FM_ASSERT(count <= rows->data->n_rows);

    for (size_t i = count; i > 1; i--) {
        if (i % 65536 == 0)
            fm_check_interrupts(ctx);
        size_t other = fm_random_to_index(fm_random(key, i), i);
        uint32_t row = rows->order[other];
        rows->order[other] = rows->order[i - 1];
        rows->order[i - 1] = row;
    }
}

fm_block fm_gather_shuffled_rows(fm_shuffled_rows *rows, size_t first, size_t count)
{
    FM_ASSERT(first + count <= rows->data->n_rows);
    FM_ASSERT(count <= (size_t)(rows->w - rows->y));

    size_t n_features = (size_t)rows->data->schema.n_features;
    int block_bits = __builtin_ctzll(rows->data->block_rows);
    for (size_t i = 0; i < count; i++) {
        const fm_block *block = &rows->blocks[rows->order[first + i] >> block_bits];
        size_t r = rows->order[first + i] - block->first;
        memcpy(rows->x + i * n_features, block->x + r * block->stride, n_features * sizeof(double));
        rows->y[i] = block->y[r];
        rows->w[i] = block->w ? block->w[r] : 1;
    }
    return (fm_block){
        .n_rows = count, .stride = n_features, .x = rows->x, .y = rows->y, .w = rows->w};
}
