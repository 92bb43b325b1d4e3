/* Decides which timestamp features the calendar and trend stages may use. */
#ifndef FM_TRANSFORMERS_TIME_COLUMNS_H
#define FM_TRANSFORMERS_TIME_COLUMNS_H

#include "core/train/learner.h"

static inline bool fm_is_scalar_timestamp(const fm_feature *feature)
{
    return feature->role == FM_NUMBER && feature->source_type == FM_SOURCE_TIMESTAMP &&
           feature->element == 0;
}

/* Whether the learner and the options "encode" and "monotone" allow calendar fields of `feature`.
 */
bool fm_uses_calendar(const fm_train_config *config, const fm_feature *feature);
/* Whether that holds for any feature. */
bool fm_needs_calendar(const fm_train_config *config, const fm_schema *schema);

/*
 * Per feature: whether it is a timestamp that may say when the row was observed, unlike a date of
 * birth. If order_by is among the features, only it qualifies.
 */
const bool *fm_find_time_axes(fm_context *ctx, const fm_dataset *data);

#endif
