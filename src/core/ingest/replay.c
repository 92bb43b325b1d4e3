/*
 * Adds stored rows to a collector: those of another collector, or its own after a change to the
 * arrangement of its features or to what it retains.
 */
#include <math.h>
#include <string.h>

#include "core/data/store.h"
#include "core/ingest/collector.h"
#include "core/ingest/document.h"

/* The document that lists the elements of an integer array. NaN if all are NULL. */
static double convert_array_to_list(fm_heap *heap, const double *elements, int32_t n_elements)
{
    fm_document_entry entry = {FM_ENTRY_NUMBER, .value = {elements, sizeof *elements}};
    const size_t entry_bytes = fm_measure_document_entry(&entry);
    char *document = fm_heap_begin_value(heap, (size_t)n_elements * entry_bytes);
    for (int32_t i = 0; i < n_elements; i++) {
        if (isnan(elements[i]))
            continue;
        entry.value.data = &elements[i];
        fm_write_document_entry(&entry, document + (size_t)entry.array_index * entry_bytes);
        entry.array_index++;
    }
    return entry.array_index ? fm_heap_end_value(heap, (size_t)entry.array_index * entry_bytes)
                             : NAN;
}

/* Copies the cells of one input, which `from` describes in `source_row`. */
static void copy_input(fm_collector *collector, const fm_column_state *to,
                       const fm_column_state *from, const double *source_row, double *out)
{
    const double *cells = source_row + from->first_feature;
    if (!from->width || !to->is_by_reference) {
        for (int32_t element = 0; element < to->width; element++)
            out[element] = from->width ? cells[element] : NAN;
    } else if (!from->is_by_reference) {
        *out = convert_array_to_list(&collector->heap, cells, from->width);
    } else {
        *out = isnan(*cells) ? NAN : fm_heap_store_value(&collector->heap, *cells);
    }
}

void fm_collector_add_dataset(fm_collector *collector, const fm_dataset *rows,
                              const fm_column_state *inputs, const fm_code_maps *maps)
{
    for (size_t index = 0; index < rows->n_blocks && !collector->has_failed; index++) {
        fm_context *scratch = fm_context_create_child(collector->ctx);
        const fm_block block = fm_dataset_get_block(scratch, rows, index);
        for (size_t row = 0; row < block.n_rows; row++) {
            const double *source_row = block.x + row * block.stride;
            double *x = fm_collector_get_row_buffer(collector);
            for (int32_t i = 0; i < collector->layout->n_inputs; i++) {
                const fm_column_state *input = &collector->inputs[i];
                const int32_t f = input->first_feature;
                copy_input(collector, input, &inputs[i], source_row, x + f);
                if (maps && input->width && maps->levels[f] && !isnan(x[f]))
                    x[f] = maps->levels[f][(int32_t)x[f]];
            }
            memcpy(x + collector->schema.n_features, source_row + rows->schema.n_features,
                   fm_count_keys(rows->keys) * sizeof *x);
            const double y = block.y ? block.y[row] : 0;
            fm_collector_add_row(collector, maps && maps->classes ? maps->classes[(int32_t)y] : y,
                                 block.w ? block.w[row] : 1);
        }
        fm_free(collector->ctx, scratch);
    }
}

/* Rebuilds a flushed collector from its stored rows, which `old_inputs` arranges. */
static void replay_rows(fm_collector *collector, const fm_column_state *old_inputs)
{
    const fm_dataset *old_data = collector->data;
    collector->n_rows -= old_data->n_rows;
    fm_collector_assign_features(collector);
    collector->next_review_rows = old_data->n_rows + 1;
    fm_collector_add_dataset(collector, old_data, old_inputs, NULL);
    fm_store_mark_last_use(old_data);
    fm_dataset_release_rows(old_data);
}

void fm_collector_end_deferral(fm_collector *collector)
{
    if (!collector->defers_accumulation)
        return;
    collector->defers_accumulation = false;
    fm_collector_flush(collector);
    if (!collector->has_unknown_width)
        replay_rows(collector, collector->inputs);
}

static void rearrange_input(fm_collector *collector, int32_t input, int32_t width,
                            bool is_by_reference)
{
    fm_collector_flush(collector);
    fm_column_state *old_inputs = fm_memdup(collector->ctx, collector->inputs,
                                            collector->layout->n_inputs, sizeof *old_inputs);
    collector->inputs[input].width = width;
    collector->inputs[input].is_by_reference = is_by_reference;
    replay_rows(collector, old_inputs);
    fm_free(collector->ctx, old_inputs);
}

void fm_collector_convert_to_tags(fm_collector *collector, int32_t input)
{
    FM_ASSERT(fm_may_hold_tags(collector->layout, input));
    if (collector->inputs[input].is_by_reference)
        return;
    if (collector->defers_accumulation || fm_collector_requires_rows(collector))
        rearrange_input(collector, input, 1, true);
    else
        collector->inputs[input].has_overflowed = collector->has_overflowed = true;
}

void fm_collector_set_input_width(fm_collector *collector, int32_t input, int32_t width)
{
    const char *name = fm_get_input_column(collector->layout, input)->name;
    const char *hint =
        "Give every row an array of the same length, or NULL. Otherwise, leave the "
        "column out with option \"exclude\", or cast it to text[] to read it as tags.";
    const int32_t old_width = collector->inputs[input].width;
    if (width && !old_width)
        rearrange_input(collector, input, width, false);
    else if (fm_may_hold_tags(collector->layout, input))
        fm_collector_convert_to_tags(collector, input);
    else if (width)
        fm_collector_reject(collector, hint, "arrays in column \"%s\" have both %d and %d elements",
                            name, old_width, width);
    else
        fm_collector_reject(collector, hint, "column \"%s\" has an empty array", name);
}
