/* Shuffles the training rows, with their sparse vectors and keys. */
#include "core/algorithms/neighbors/training_rows.h"

#include <math.h>

#include "core/base/sort.h"
#include "core/data/key_hash.h"
#include "core/data/shuffle.h"

/* Points the cells of the shuffled rows `x` at copies, since a spilled block's values do not last.
 */
static void copy_vectors(fm_context *ctx, const fm_dataset *data, const uint32_t *indexes,
                         double *x)
{
    fm_context *block_ctx = fm_context_create_child(ctx);
    fm_heap heap = {ctx};
    for (size_t index = 0; index < data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(block_ctx, data, index);
        for (size_t row = 0; row < block.n_rows; row++) {
            double *out = x + indexes[block.first + row] * (size_t)data->schema.n_features;
            for (int32_t i = 0; i < block.references.count; i++) {
                const size_t f = (size_t)block.references.features[i];
                if (!isnan(out[f]))
                    out[f] = fm_heap_store_value(&heap, block.x[row * block.stride + f]);
            }
            fm_check_interrupts(ctx);
        }
        fm_release_to_mark(block_ctx, 0);
    }
}

/* The shuffle leaves equal rows adjacent and in input order, so their keys are sorted by hash. */
static const char **shuffle_keys(fm_context *ctx, const fm_dataset *data, const uint32_t *indexes,
                                 const fm_block *rows)
{
    const size_t n_rows = data->n_rows;
    const char **keys = FM_NEW(ctx, const char *, n_rows);
    const fm_mark mark = fm_get_mark(ctx);
    uint64_t *sort_keys = FM_NEW(ctx, uint64_t, n_rows);
    uint32_t *run_starts = FM_NEW(ctx, uint32_t, n_rows);
    uint64_t previous_hash = 0;
    for (size_t i = 0; i < n_rows; i++) {
        const char *key = data->row_labels[i];
        const uint64_t weight = rows->w ? fm_encode_sort_key(rows->w[i]) : 0;
        const uint64_t hash = fm_hash_row(rows, i, data->schema.n_features, weight);
        run_starts[i] = i > 0 && hash == previous_hash ? run_starts[i - 1] : (uint32_t)i;
        previous_hash = hash;
        sort_keys[i] = key ? fm_hash_bytes(key, strlen(key)) : 0;
        fm_check_interrupts(ctx);
    }
    uint32_t *order = fm_argsort_keys(ctx, sort_keys, n_rows);
    for (size_t i = 0; i < n_rows; i++)
        sort_keys[i] = run_starts[indexes[order[i]]];
    fm_sort(ctx, sort_keys, order, n_rows);
    for (size_t i = 0; i < n_rows; i++)
        keys[i] = data->row_labels[order[i]];
    fm_release_to_mark(ctx, mark);
    return keys;
}

fm_block fm_neighbors_copy_rows(fm_context *ctx, const fm_dataset *data, uint64_t seed,
                                const char ***keys)
{
    const size_t n_rows = data->n_rows, n_features = (size_t)data->schema.n_features;
    fm_dataset_reserve_memory(ctx, data, n_rows * (n_features + 8) * sizeof(double));
    const fm_row_buffer buffer = fm_allocate_row_buffer(ctx, data, n_rows);
    uint32_t *indexes = fm_compute_shuffled_indexes(ctx, data, seed);
    fm_block rows = fm_copy_shuffled_range(ctx, data, indexes, 0, n_rows, buffer);
    rows.references = fm_list_references(ctx, &data->schema);
    if (rows.references.count)
        copy_vectors(ctx, data, indexes, buffer.x);
    *keys = data->row_labels ? shuffle_keys(ctx, data, indexes, &rows) : NULL;
    fm_free(ctx, indexes);
    fm_dataset_release_rows(data);
    return rows;
}
