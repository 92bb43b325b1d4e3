/* Allocation and reuse of node histograms. */
#include "core/algorithms/tree/train/histogram_pool.h"

#include "core/base/assert.h"

#define MAX_POOL_BYTES ((size_t)256 << 20)
#define MAX_POOL_SIZE 1024

fm_histogram_pool fm_histogram_pool_new(fm_context *ctx, fm_context *item_ctx, size_t item_bytes)
{
    FM_ASSERT(item_bytes > 0);
    size_t capacity = FM_MIN(MAX_POOL_BYTES / item_bytes, MAX_POOL_SIZE);
    return (fm_histogram_pool){.ctx = item_ctx,
                               .item_bytes = item_bytes,
                               .capacity = capacity,
                               .free_list = FM_NEW(ctx, void *, capacity)};
}

void *fm_acquire_histograms(fm_histogram_pool *pool)
{
    if (pool->n_free)
        return pool->free_list[--pool->n_free];
    /* The histograms are only a cache, so one item may take at most 1/8 of the remaining budget. */
    if (pool->n_allocated == pool->capacity ||
        fm_get_available_memory(pool->ctx) / 8 < pool->item_bytes)
        return NULL;
    pool->n_allocated++;
    return fm_alloc(pool->ctx, pool->item_bytes, 1);
}

void fm_release_histograms(fm_histogram_pool *pool, void *item)
{
    if (!item)
        return;
    FM_ASSERT(pool->n_free < pool->n_allocated);
    pool->free_list[pool->n_free++] = item;
}
