/* Reports how a model's columns are encoded. The results are allocated on `ctx`. */
#ifndef FM_MODEL_ENCODINGS_H
#define FM_MODEL_ENCODINGS_H

#include "core/model/transformer.h"

/* The input of a model and its stages, in order. */
typedef struct fm_stage_list {
    const fm_schema *schema;
    const fm_stage *stages;
    size_t n_stages;
} fm_stage_list;

/* Rows (column_name, encoding, feature_count, detail), also for JSON paths and omitted columns. */
fm_json fm_list_encodings(fm_context *ctx, fm_stage_list list);

/*
 * Names the columns that were omitted, or whose type does not show their encoding; NULL if there
 * are none. It has no counts, so that the groups of a statement mostly share one text.
 */
const char *fm_format_encoding_notice(fm_context *ctx, fm_stage_list list);

#endif
