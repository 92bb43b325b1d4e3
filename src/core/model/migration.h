/*
 * Presents a model of format version 1 as stages and children, without rewriting its bytes. The
 * readers point into those bytes, and live as long as the context of the model's reader.
 */
#ifndef FM_MODEL_MIGRATION_H
#define FM_MODEL_MIGRATION_H

#include "core/base/serialization.h"

/* The stored parts of one model, before validation. */
typedef struct fm_model_parts {
    const char *kind;
    size_t n_stages;
    const char **stage_kinds;
    fm_reader *stages;
    size_t n_children;
    fm_reader *children;
} fm_model_parts;

/* `in` holds a top-level model of format version 1. */
fm_model_parts fm_migrate_version_1(const fm_reader *in);
/* Whether `field` of `in` is a byte array in which format version 1 stores a nested model. */
bool fm_is_version_1_nested_model(const fm_reader *in, const fm_field *field);

#endif
