/*
 * State that a learner reuses across the fits of a search on one dataset: bins, or a warm start. It
 * lasts for one batch of candidates on one fold.
 */
#ifndef FM_DATA_FIT_CACHE_H
#define FM_DATA_FIT_CACHE_H

#include "core/base/context.h"

typedef struct fm_fit_cache {
    fm_context *ctx; /* for `value`'s memory */
    void *value;     /* the learner's; NULL at first */
    /* The last stage that was fitted on the dataset, and the child of `ctx` that holds it. */
    void *stage;
    fm_context *stage_ctx;
} fm_fit_cache;

#endif
