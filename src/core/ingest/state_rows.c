/*
 * The rows of a state. Each is stored as its features, target and weight. The cell of a string or
 * document holds the size of its value, and the field "values" holds those values in row order.
 */
#include <math.h>
#include <string.h>

#include "core/ingest/document.h"
#include "core/ingest/state.h"

/* Returns the total size of the by-reference values. */
static size_t write_cells(fm_context *ctx, fm_writer *out, const fm_dataset *data)
{
    const size_t n_features = data->schema.n_features;
    size_t value_bytes = 0;
    double *next = fm_put_zeros(out, "rows", FM_F64, data->n_rows * (n_features + 2));
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; index < data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(ctx, data, index);
        fm_check_interrupts(ctx);
        for (size_t row = 0; row < block.n_rows; row++, next += n_features + 2) {
            memcpy(next, block.x + row * block.stride, n_features * sizeof *next);
            next[n_features] = block.y ? block.y[row] : 0;
            next[n_features + 1] = block.w ? block.w[row] : 1;
            for (int32_t i = 0; i < block.references.count; i++) {
                double *cell = next + block.references.features[i];
                const size_t size = fm_get_cell_bytes(*cell).size;
                value_bytes += size;
                *cell = isnan(*cell) ? NAN : (double)size;
            }
        }
        fm_release_to_mark(ctx, mark);
    }
    return value_bytes;
}

static void write_values(fm_context *ctx, fm_writer *out, const fm_dataset *data, size_t size)
{
    char *next = fm_put_zeros(out, "values", FM_U8, size);
    fm_writer_require_version(out, 2);
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; index < data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(ctx, data, index);
        fm_check_interrupts(ctx);
        for (size_t row = 0; row < block.n_rows; row++) {
            for (int32_t i = 0; i < block.references.count; i++) {
                const fm_bytes value =
                    fm_get_cell_bytes(block.x[row * block.stride + block.references.features[i]]);
                memcpy(next, value.data, value.size);
                next += value.size;
            }
        }
        fm_release_to_mark(ctx, mark);
    }
}

void fm_state_write_rows(fm_context *ctx, fm_writer *out, const fm_collector *collector)
{
    const size_t value_bytes = write_cells(ctx, out, collector->data);
    if (collector->heap.ctx)
        write_values(ctx, out, collector->data, value_bytes);
}

static bool is_valid_index(double value, size_t count)
{
    return value >= 0 && value < (double)count && value == floor(value);
}

/* Removes a value of `size` bytes from `values`, and returns the cell of its copy. */
static double read_value(const fm_reader *in, fm_collector *collector, fm_role role, double size,
                         fm_bytes *values)
{
    fm_check_field(in, is_valid_index(size, values->size + 1), "rows");
    const fm_bytes value = {values->data, (size_t)size};
    *values = (fm_bytes){(const char *)value.data + value.size, values->size - value.size};
    fm_check_field(in,
                   role == FM_DOCUMENT
                       ? fm_is_valid_document(value)
                       : value.size <= FM_MAX_TEXT_BYTES && !memchr(value.data, '\0', value.size) &&
                             fm_is_utf8(value.data, value.size),
                   "values");
    return fm_heap_add_value(&collector->heap, value);
}

void fm_state_read_rows(const fm_reader *in, fm_collector *collector, size_t n_rows)
{
    /* A copy, because adding a row may end the deferral, which rebuilds the collector's schema. */
    const fm_schema schema = *fm_collector_update_schema(collector);
    const size_t n_features = schema.n_features;
    const double *row = fm_get_array(in, "rows", FM_F64, n_rows * (n_features + 2));
    fm_bytes values = collector->heap.ctx ? fm_get_bytes(in, "values") : (fm_bytes){"", 0};
    for (size_t i = 0; i < n_rows; i++, row += n_features + 2) {
        const double y = row[n_features], w = row[n_features + 1];
        bool is_valid =
            isfinite(w) && w > 0 &&
            (schema.task == FM_CLASSIFICATION ? is_valid_index(y, schema.n_classes) : isfinite(y));
        double *x = fm_collector_get_row_buffer(collector);
        memset(x, 0, collector->stride * sizeof *x); /* keys are not stored */
        for (size_t f = 0; f < n_features; f++) {
            const fm_feature *feature = &schema.features[f];
            x[f] = row[f];
            if (feature->role == FM_NUMBER || isnan(row[f]))
                continue;
            if (fm_is_reference_role(feature->role))
                x[f] = read_value(in, collector, feature->role, row[f], &values);
            else
                is_valid &= is_valid_index(row[f], feature->n_levels);
        }
        fm_check_field(in, is_valid, "rows");
        fm_collector_add_row(collector, y, w);
    }
    fm_check_field(in, !values.size, "values");
}
