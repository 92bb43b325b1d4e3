/* Quantizing, storing, loading and applying the weights of sparse features. */
#include "core/algorithms/linear/sparse_weights.h"

#include <float.h>
#include <math.h>

#include "core/base/text.h"

fm_sparse_layout fm_sparse_layout_new(fm_context *ctx, const fm_schema *schema)
{
    const fm_reference_list references = fm_list_references(ctx, schema);
    fm_sparse_layout layout = {.n_features = references.count, .features = references.features};
    if (layout.n_features == 0)
        return layout;
    int32_t *first_element = FM_NEW(ctx, int32_t, (size_t)schema->n_features + 1);
    for (int32_t f = 0; f < schema->n_features; f++) {
        first_element[f] = layout.n_elements;
        if (schema->features[f].role == FM_SPARSE)
            layout.n_elements += schema->features[f].n_levels;
        if (layout.n_elements > FM_MAX_SPARSE_ELEMENTS)
            fm_fail(ctx, FM_LIMIT_EXCEEDED, "Exclude some text, tag or sparse vector columns.",
                    "number of sparse terms exceeds the maximum of %d", FM_MAX_SPARSE_ELEMENTS);
    }
    first_element[schema->n_features] = layout.n_elements;
    layout.first_element = first_element;
    return layout;
}

static void index_rows(fm_context *ctx, fm_sparse_weights *sparse)
{
    int32_t *element_rows = FM_NEW(ctx, int32_t, sparse->layout.n_elements);
    size_t row = 0;
    for (int32_t element = 0; element < sparse->layout.n_elements; element++) {
        fm_check_interrupts_at_row(ctx, (size_t)element);
        const bool has_row = row < sparse->n_rows && sparse->elements[row] == element;
        element_rows[element] = has_row ? (int32_t)row++ : -1;
    }
    sparse->element_rows = element_rows;
}

fm_sparse_weights fm_quantize_sparse_weights(fm_context *ctx, const fm_sparse_layout *layout,
                                             size_t n_scores, const double *weights)
{
    int32_t *elements = FM_NEW(ctx, int32_t, layout->n_elements);
    double *scales = FM_NEW(ctx, double, layout->n_elements);
    int16_t *values = FM_NEW_2D(ctx, int16_t, layout->n_elements, n_scores);
    size_t n_rows = 0;
    for (int32_t element = 0; element < layout->n_elements; element++, weights += n_scores) {
        fm_check_interrupts(ctx);
        double max_weight = 0;
        for (size_t k = 0; k < n_scores; k++)
            max_weight = FM_MAX(max_weight, fabs(weights[k]));
        const double scale = max_weight / INT16_MAX;
        if (scale < DBL_MIN)
            continue;
        for (size_t k = 0; k < n_scores; k++)
            values[n_rows * n_scores + k] =
                (int16_t)(weights[k] / scale + copysign(0.5, weights[k]));
        elements[n_rows] = element;
        scales[n_rows++] = scale;
    }
    fm_sparse_weights sparse = {*layout, n_scores, n_rows, elements, scales, values};
    index_rows(ctx, &sparse);
    return sparse;
}

void fm_sparse_weights_write(fm_writer *out, const fm_sparse_weights *sparse)
{
    if (sparse->layout.n_features == 0)
        return;
    fm_writer_require_version(out, 2);
    fm_put_array(out, "linear.sparse_elements", FM_I32, sparse->elements, sparse->n_rows);
    fm_put_array(out, "linear.sparse_scales", FM_F64, sparse->scales, sparse->n_rows);
    fm_put_array(out, "linear.sparse_values", FM_U8, sparse->values,
                 sparse->n_rows * sparse->n_scores * sizeof *sparse->values);
    fm_put_array(out, "linear.sparse_effects", FM_F64, sparse->contribution_sds,
                 (size_t)sparse->layout.n_features);
}

fm_sparse_weights fm_sparse_weights_read(const fm_reader *in, const fm_schema *schema)
{
    fm_sparse_weights sparse = {.layout = fm_sparse_layout_new(in->ctx, schema),
                                .n_scores = (size_t)fm_get_score_count(schema)};
    if (sparse.layout.n_features == 0)
        return sparse;
    fm_get_array_and_count(in, "linear.sparse_elements", FM_I32, &sparse.n_rows);
    sparse.elements = fm_get_indexes(in, "linear.sparse_elements", sparse.n_rows, 0,
                                     sparse.layout.n_elements - 1);
    sparse.scales = fm_get_finite_array(in, "linear.sparse_scales", sparse.n_rows);
    for (size_t row = 0; row < sparse.n_rows; row++) {
        fm_check_interrupts_at_row(in->ctx, row);
        fm_check_field(in, row == 0 || sparse.elements[row - 1] < sparse.elements[row],
                       "linear.sparse_elements");
        fm_check_field(in, isfinite(sparse.scales[row] * INT16_MIN), "linear.sparse_scales");
    }
    sparse.values = fm_get_array(in, "linear.sparse_values", FM_U8,
                                 sparse.n_rows * sparse.n_scores * sizeof *sparse.values);
    sparse.contribution_sds =
        fm_get_finite_array(in, "linear.sparse_effects", (size_t)sparse.layout.n_features);
    index_rows(in->ctx, &sparse);
    return sparse;
}

void fm_add_sparse_contribution(const fm_sparse_weights *sparse, int32_t feature, double cell,
                                double *scores)
{
    const fm_sparse_vector vector = fm_get_sparse_vector(cell);
    const int32_t *element_rows = sparse->element_rows + sparse->layout.first_element[feature];
    const size_t n_scores = sparse->n_scores;
    for (size_t i = 0; i < vector.count; i++) {
        const int32_t row = element_rows[vector.entries[i].index];
        if (row < 0)
            continue;
        const double factor = vector.entries[i].value * sparse->scales[row];
        const int16_t *values = sparse->values + (size_t)row * n_scores;
        for (size_t k = 0; k < n_scores; k++)
            scores[k] += factor * values[k];
    }
}

const char *fm_format_sparse_term_name(fm_context *ctx, const fm_sparse_layout *layout,
                                       const fm_schema *schema, int32_t element)
{
    FM_ASSERT(element >= 0 && element < layout->n_elements);
    int32_t low = 0, high = schema->n_features;
    while (high - low > 1) {
        const int32_t middle = low + (high - low) / 2;
        *(layout->first_element[middle] <= element ? &low : &high) = middle;
    }
    const fm_feature *feature = &schema->features[low];
    const int32_t index = element - layout->first_element[low];
    return feature->levels ? fm_format(ctx, "%s=%s", feature->name, feature->levels[index])
                           : fm_format(ctx, "%s[%d]", feature->name, index + 1);
}
