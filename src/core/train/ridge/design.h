/*
 * The terms of a ridge model. A sparse vector has a term per element, a category one per level and
 * then one for NULL, and a number or ordinal one. A design is immutable.
 */
#ifndef FM_TRAIN_RIDGE_DESIGN_H
#define FM_TRAIN_RIDGE_DESIGN_H

#include "core/data/schema.h"

/* A fit omits the features that would exceed this total. */
#define FM_MAX_RIDGE_TERMS (1 << 24)
/* A max_value that keeps an outlier from dominating a score. */
#define FM_RIDGE_CLIPPING_LIMIT 6.0

typedef struct fm_ridge_design {
    const fm_schema *schema;
    /* Per feature. A term is (value - center) * scale. A scale of 0 omits the feature. */
    const double *centers, *scales;
    const int32_t *first_term; /* n_features + 1 entries */
    double max_value;          /* a term is clipped at this magnitude */
} fm_ridge_design;

/* The terms that `feature` has unless it is omitted. */
static inline int32_t fm_count_ridge_terms(const fm_feature *feature)
{
    return feature->role == FM_SPARSE     ? feature->n_levels
           : feature->role == FM_CATEGORY ? feature->n_levels + 1
                                          : !fm_is_reference_role(feature->role);
}

/* The index among a category's terms of `cell`; negative for FM_UNSEEN. */
static inline int32_t fm_get_level_term(const fm_feature *feature, double cell)
{
    return cell == cell ? (int32_t)cell : feature->n_levels;
}

/* A reusable list of one row's terms, in ascending order. Initialize it as {ctx}. */
typedef struct fm_term_list {
    fm_context *ctx;
    fm_sparse_entry *entries;
    size_t count, capacity;
} fm_term_list;

/* Replaces `terms` by those of the encoded row `x`. A number has none if it is NULL, or if it and
 * its center are 0. */
void fm_expand_ridge_terms(const fm_ridge_design *design, const double *x, fm_term_list *terms);

#endif
