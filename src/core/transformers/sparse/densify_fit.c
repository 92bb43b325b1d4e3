/*
 * Chooses the elements that the densify stage keeps: those that are non-zero in the most rows,
 * over all sparse features together. The counts are integers, so the row order does not matter.
 * Also transforms the training rows, at the cost of their non-zeros.
 */
#include <math.h>

#include "core/base/sort.h"
#include "core/data/block_packing.h"
#include "core/train/stages.h"
#include "core/transformers/sparse/densify.h"

#define MIN_ELEMENT_ROWS 2
/* Tree training costs the non-zeros. The other learners, and PCA, cost at least rows x width. */
#define MAX_TREE_ELEMENTS 2048
#define MAX_DENSE_ELEMENTS 512

/* The elements of all sparse features, concatenated. */
typedef struct element_counts {
    fm_reference_list inputs;
    size_t *starts; /* per sparse input, and then the total */
    uint32_t *row_counts;
} element_counts;

static element_counts count_elements(fm_context *ctx, const fm_dataset *data)
{
    /* The earlier stages have encoded all strings, so every by-reference feature is sparse. */
    element_counts counts = {.inputs = fm_list_references(ctx, &data->schema)};
    const int32_t n_inputs = counts.inputs.count, *inputs = counts.inputs.features;
    counts.starts = FM_ZEROS(ctx, size_t, (size_t)n_inputs + 1);
    for (int32_t i = 0; i < n_inputs; i++) {
        FM_ASSERT(data->schema.features[inputs[i]].role == FM_SPARSE);
        counts.starts[i + 1] = counts.starts[i] + (size_t)data->schema.features[inputs[i]].n_levels;
    }
    counts.row_counts = FM_ZEROS(ctx, uint32_t, counts.starts[n_inputs]);

    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; index < data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(ctx, data, index);
        for (size_t row = 0; row < block.n_rows; row++) {
            for (int32_t i = 0; i < n_inputs; i++) {
                const fm_sparse_vector vector =
                    fm_get_sparse_vector(block.x[row * block.stride + (size_t)inputs[i]]);
                uint32_t *row_counts = counts.row_counts + counts.starts[i];
                for (size_t k = 0; k < vector.count; k++)
                    row_counts[vector.entries[k].index]++;
            }
            fm_check_interrupts(ctx);
        }
        fm_release_to_mark(ctx, mark);
    }
    return counts;
}

/* Keeps the counts of the `max_kept` most frequent elements and zeroes the rest. Ties go to the
 * lower index. Returns the number kept. */
static size_t keep_most_frequent(fm_context *ctx, uint32_t *row_counts, size_t n_elements,
                                 size_t max_kept)
{
    uint64_t *keys = FM_NEW(ctx, uint64_t, n_elements);
    size_t n_frequent = 0;
    for (size_t i = 0; i < n_elements; i++) {
        if (row_counts[i] >= MIN_ELEMENT_ROWS)
            keys[n_frequent++] = row_counts[i];
        fm_check_interrupts_at_row(ctx, i);
    }
    fm_sort(ctx, keys, NULL, n_frequent);
    const size_t n_kept = FM_MIN(n_frequent, max_kept), first_kept = n_frequent - n_kept;
    const uint64_t min_count = n_kept ? keys[first_kept] : MIN_ELEMENT_ROWS;
    size_t n_ties = 0;
    while (n_ties < n_kept && keys[first_kept + n_ties] == min_count)
        n_ties++;
    for (size_t i = 0; i < n_elements; i++) {
        if (row_counts[i] == min_count && n_ties > 0)
            n_ties--;
        else if (row_counts[i] <= min_count)
            row_counts[i] = 0;
        fm_check_interrupts_at_row(ctx, i);
    }
    fm_free(ctx, keys);
    return n_kept;
}

static size_t get_max_elements(const fm_train_config *config)
{
    return fm_learner_has_capability(config->learner, FM_BUILDS_TREES) && !config->has_stage_options
               ? MAX_TREE_ELEMENTS
               : MAX_DENSE_ELEMENTS;
}

typedef struct csr_builder {
    int32_t *columns;
    double *values;
    uint32_t count;
} csr_builder;

static void append_cell(csr_builder *out, int32_t column, double value)
{
    out->columns[out->count] = column;
    out->values[out->count] = value;
    out->count += value != 0 || signbit(value);
}

static void append_elements(csr_builder *out, const fm_densified_input *input, int32_t first_output,
                            double cell)
{
    const fm_sparse_vector vector = fm_get_sparse_vector(cell);
    for (size_t k = 0; k < vector.count; k++) {
        const int32_t index = fm_find_densified_element(input, vector.entries[k].index);
        append_cell(out, first_output + index, index >= 0 ? vector.entries[k].value : 0);
    }
    append_cell(out, first_output + input->n_elements, input->has_null_indicator && isnan(cell));
}

static fm_csr_block densify_as_csr(fm_context *ctx, const fm_stage *stage, const fm_block *rows,
                                   size_t n_keys)
{
    const fm_densify *densify = stage->body;
    const int32_t n_inputs = stage->input->n_features;
    size_t capacity = rows->n_rows * ((size_t)n_inputs + n_keys);
    for (const double *x = rows->x; x < rows->x + rows->n_rows * rows->stride; x += rows->stride)
        for (int32_t i = 0; i < densify->n_inputs; i++)
            capacity += fm_get_sparse_vector(x[densify->inputs[i].input]).count;
    csr_builder out = {FM_NEW(ctx, int32_t, capacity), FM_NEW(ctx, double, capacity)};
    uint32_t *row_starts = FM_ZEROS(ctx, uint32_t, rows->n_rows + 1);
    for (size_t row = 0; row < rows->n_rows; row++) {
        const double *x = rows->x + row * rows->stride;
        const fm_densified_input *input = densify->inputs;
        for (int32_t f = 0; f < n_inputs; f++) {
            if (stage->output.is_passthrough[f])
                append_cell(&out, stage->output.first_output[f], x[f]);
            else
                append_elements(&out, input++, stage->output.first_output[f], x[f]);
        }
        for (int32_t key = 0; key < (int32_t)n_keys; key++)
            append_cell(&out, stage->output.schema.n_features + key, x[n_inputs + key]);
        row_starts[row + 1] = out.count;
    }
    return (fm_csr_block){.n_rows = rows->n_rows,
                          .row_starts = row_starts,
                          .columns = out.columns,
                          .values = out.values};
}

/* Whether the output is mostly zero, even if no feature that is passed through is. */
static bool has_sparse_output(const fm_dataset *data, const element_counts *counts, size_t n_kept)
{
    const size_t n_passed = (size_t)(data->schema.n_features - counts->inputs.count);
    size_t n_entries = data->n_rows * n_passed;
    for (size_t k = 0; k < counts->starts[counts->inputs.count]; k++)
        n_entries += counts->row_counts[k];
    return fm_is_mostly_zero(data->n_rows, n_passed + n_kept, n_entries);
}

void fm_densify_fit_stage(fm_stage_fit *fit)
{
    fm_context *ctx = fit->ctx;
    const element_counts counts = count_elements(ctx, fit->data);
    const size_t n_inputs = (size_t)counts.inputs.count;
    const size_t n_kept = keep_most_frequent(ctx, counts.row_counts, counts.starts[n_inputs],
                                             get_max_elements(fit->config));

    int32_t *elements = FM_NEW(ctx, int32_t, n_kept), *next = elements;
    int32_t *sizes = FM_NEW(ctx, int32_t, n_inputs);
    bool *null_indicators = FM_NEW(ctx, bool, n_inputs);
    for (size_t i = 0; i < n_inputs; i++) {
        const int32_t *first = next;
        for (size_t k = counts.starts[i]; k < counts.starts[i + 1]; k++)
            if (counts.row_counts[k])
                *next++ = (int32_t)(k - counts.starts[i]);
        sizes[i] = (int32_t)(next - first);
        /* The second condition gives every input an output, so the learner has a feature. */
        null_indicators[i] = fit->data->has_null[counts.inputs.features[i]] || sizes[i] == 0;
        fm_check_interrupts(ctx);
    }
    FM_ASSERT(next == elements + n_kept);
    fit->apply_as_csr = has_sparse_output(fit->data, &counts, n_kept) ? densify_as_csr : NULL;
    fm_put_array(fit->out, "sizes", FM_I32, sizes, n_inputs);
    fm_put_array(fit->out, "elements", FM_I32, elements, n_kept);
    fm_put_array(fit->out, "null_indicators", FM_BOOL, null_indicators, n_inputs);
}
