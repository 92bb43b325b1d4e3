/*
 * The interface of mergeable sufficient statistics, which let a learner fit without storing rows. A
 * state lives as long as the context on which it was created or read.
 */
#ifndef FM_FEATURES_ACCUMULATOR_H
#define FM_FEATURES_ACCUMULATOR_H

#include "core/base/options.h"
#include "core/data/dataset.h"

/* Maps the level and class codes of one accumulator state to those of another. */
typedef struct fm_code_maps {
    const int32_t *const *levels; /* per feature; NULL for a numeric or ordinal feature */
    const int32_t *classes;       /* NULL unless the task is classification */
} fm_code_maps;

/*
 * Callbacks on a state whose size is independent of the row count. `schema` has the feature roles,
 * the task, and the current level and class counts, which never decrease; level and class names are
 * not set. A level that has no rows maps to -1. Everything is allocated on `ctx`. There is one
 * state per group, so a new state should be small.
 */
typedef struct fm_accumulator {
    void *(*create)(fm_context *ctx, const fm_options *options, const fm_schema *schema);
    void (*accumulate)(fm_context *ctx, void *state, const fm_schema *schema, const fm_block *rows);
    /* `from` stays valid. `schema` is that of `into`, extended to cover every code in `maps`. */
    void (*merge)(fm_context *ctx, void *into, const fm_schema *schema, const void *from,
                  const fm_code_maps *maps);
    void (*write)(fm_writer *out, const void *state);
    /* The bytes of `in` are untrusted, and are valid only during the call. */
    void *(*read)(fm_context *ctx, const fm_reader *in, const fm_options *options,
                  const fm_schema *schema);
} fm_accumulator;

#endif
