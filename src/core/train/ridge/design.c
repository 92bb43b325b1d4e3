/* Expands an encoded row into the terms of a ridge model. */
#include "core/train/ridge/design.h"

static float clip_term(double value, double limit)
{
    value = value < limit ? value : limit;
    return (float)(value > -limit ? value : -limit);
}

static void reserve_terms(fm_term_list *terms, size_t capacity)
{
    if (capacity <= terms->capacity)
        return;
    terms->capacity = 2 * capacity;
    terms->entries =
        fm_realloc(terms->ctx, terms->entries, terms->capacity, sizeof *terms->entries);
}

void fm_expand_ridge_terms(const fm_ridge_design *design, const double *x, fm_term_list *terms)
{
    const int32_t n_features = design->schema->n_features;
    size_t count = 0;
    reserve_terms(terms, (size_t)n_features);
    for (int32_t f = 0; f < n_features; f++) {
        const fm_feature *feature = &design->schema->features[f];
        if (x[f] == 0 && design->centers[f] == 0 && feature->role != FM_CATEGORY)
            continue;
        const int32_t first = design->first_term[f];
        const double scale = design->scales[f];
        if (scale == 0)
            continue;
        if (feature->role == FM_SPARSE) {
            const fm_sparse_vector vector = fm_get_sparse_vector(x[f]);
            reserve_terms(terms, count + vector.count + (size_t)(n_features - f));
            for (size_t i = 0; i < vector.count; i++)
                terms->entries[count++] = (fm_sparse_entry){
                    first + vector.entries[i].index,
                    clip_term(vector.entries[i].value * scale, design->max_value)};
        } else if (feature->role == FM_CATEGORY) {
            const int32_t level = fm_get_level_term(feature, x[f]);
            if (level >= 0)
                terms->entries[count++] = (fm_sparse_entry){first + level, 1};
        } else if (x[f] == x[f]) {
            terms->entries[count++] = (fm_sparse_entry){
                first, clip_term((x[f] - design->centers[f]) * scale, design->max_value)};
        }
    }
    terms->count = count;
}
