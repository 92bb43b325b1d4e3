/*
 * An additive explanation of one score of one row, as a list of terms. It passes backwards through
 * a model's stages, from the estimator's features to the model's. The list lives as long as `ctx`,
 * and its strings at least as long.
 */
#ifndef FM_MODEL_ATTRIBUTION_H
#define FM_MODEL_ATTRIBUTION_H

#include "core/base/context.h"

typedef struct fm_contribution {
    int32_t feature;
    /*
     * The part of the feature that contributes: a word, a tag or a calendar field. NULL for the
     * feature as a whole. A feature may have several contributions, also with equal terms.
     */
    const char *term;
    double value;
} fm_contribution;

/* Initialize it as {ctx}. The values and `baseline` sum to the score. */
typedef struct fm_attribution {
    fm_context *ctx;
    fm_contribution *items;
    size_t count, capacity;
    double baseline;
} fm_attribution;

static inline void fm_add_contribution(fm_attribution *attribution, fm_contribution contribution)
{
    if (attribution->count == attribution->capacity) {
        attribution->capacity = FM_MAX(2 * attribution->capacity, 64);
        attribution->items = fm_realloc(attribution->ctx, attribution->items, attribution->capacity,
                                        sizeof contribution);
    }
    attribution->items[attribution->count++] = contribution;
}

#endif
