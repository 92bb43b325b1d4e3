/*
 * Decides what a categorical feature holds: labels, prose, numbers, timestamps, or identifiers that
 * are of no use. The decision depends only on the set of levels and the count of values, so not on
 * the row order, the target or the learner. docs/methods/inference.md gives the rules.
 */
#ifndef FM_INGEST_INFERENCE_H
#define FM_INGEST_INFERENCE_H

#include "core/ingest/layout.h"

/* Up to this many values may all differ by chance. */
#define FM_MAX_SMALL_SAMPLE 100

typedef enum fm_content {
    FM_HOLDS_LABELS,
    FM_HOLDS_NUMBERS,
    FM_HOLDS_TIMESTAMPS,
    FM_HOLDS_PROSE,
    FM_HOLDS_IDENTIFIERS
} fm_content;

/* `feature` is a category with its levels. `n_values` counts neither NULL nor the empty string. */
fm_content fm_infer_content(fm_context *ctx, const fm_options *options, const fm_feature *feature,
                            int64_t n_values);
/* Whether there are enough values to tell that they all differ. */
bool fm_are_all_distinct(int64_t n_values, int64_t n_distinct);
/* Whether a category is a key by its column or JSON path, or because its levels are e-mail
 * addresses. */
bool fm_is_key_feature(fm_context *ctx, const fm_feature *feature);
/* Whether the option "features" or "categorical" names the feature. */
bool fm_is_requested_feature(const fm_options *options, const fm_feature *feature);

/*
 * conversion.c. Converts the rows of fm_collector_finish() to the rows that a fit reads: expands
 * the documents, and gives each category the role that its content calls for. The result is on
 * `ctx`, and shares the rows if no value changes. Otherwise it frees them, unless `keep_rows` is
 * set.
 */
fm_dataset *fm_convert_collected_rows(fm_context *ctx, const fm_layout *layout, fm_dataset *data,
                                      bool keep_rows);

#endif
