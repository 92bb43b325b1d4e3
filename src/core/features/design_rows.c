/* Copies, serializes and validates the training rows that kNN and kernel SVM models store. */
#include "core/features/design_rows.h"

#include <math.h>
#include <string.h>

#include "core/data/shuffle.h"

fm_block fm_copy_shuffled_rows(fm_context *ctx, const fm_dataset *data, uint64_t seed)
{
    size_t n_rows = data->n_rows, n_features = (size_t)data->schema.n_features;
    fm_dataset_reserve_memory(ctx, data, n_rows * (n_features + 8) * sizeof(double));
    fm_row_buffer buffer = fm_allocate_row_buffer(ctx, data, n_rows);
    uint32_t *indexes = fm_compute_shuffled_indexes(ctx, data, seed);
    fm_block rows = fm_copy_shuffled_range(ctx, data, indexes, 0, n_rows, buffer);
    fm_free(ctx, indexes);
    fm_dataset_release_rows(data);
    return rows;
}

void fm_put_rows(fm_writer *out, const char *name, const fm_design *design, const fm_block *rows,
                 const uint32_t *row_indexes, size_t n_rows)
{
    FM_ASSERT(row_indexes || n_rows <= rows->n_rows);
    size_t n_features = (size_t)design->n_features;
    double *stored = fm_put_zeros(out, name, FM_F64, n_rows * n_features);
    for (size_t i = 0; i < n_rows; i++) {
        FM_ASSERT(!row_indexes || row_indexes[i] < rows->n_rows);
        memcpy(stored + i * n_features, rows->x + (row_indexes ? row_indexes[i] : i) * rows->stride,
               n_features * sizeof(double));
        if (i % 64 == 0)
            fm_check_interrupts(fm_writer_get_context(out));
    }
}

const double *fm_get_rows(const fm_reader *in, const char *name, const fm_design *design,
                          size_t n_rows)
{
    size_t n_features = (size_t)design->n_features;
    const double *rows = fm_get_array(in, name, FM_F64, n_rows * n_features);
    bool valid = true;
    for (size_t i = 0; i < n_rows; i++) {
        const double *row = rows + i * n_features;
        for (size_t f = 0; f < n_features; f++) {
            if (design->is_one_to_one || design->features[f].role != FM_CATEGORY)
                valid &= fabs(row[f]) != INFINITY;
            else
                valid &= !(row[f] < 0 || row[f] >= design->features[f].n_levels);
        }
        if (i % 64 == 0)
            fm_check_interrupts(in->ctx);
    }
    fm_check_field(in, valid, name);
    return rows;
}
