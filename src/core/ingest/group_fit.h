/*
 * Fitting groups and caching the results. A small fit cannot use several threads, so when one small
 * group of a set is requested, the following ones are fitted with it, one per task. Their notices
 * and errors are part of their results, to be reported when each is requested.
 *
 * A cached result is on its group's context. Once it has been returned, its model may be in the
 * temporary file of the set's context instead.
 */
#ifndef FM_INGEST_GROUP_FIT_H
#define FM_INGEST_GROUP_FIT_H

#include "core/ingest/group.h"

typedef struct fm_group_result {
    fm_trained_model trained; /* model.data is NULL if there is no model, or if is_spilled */
    const char *positive_class_notice; /* or NULL */
    const fm_error *error;             /* of a fit in a batch, or NULL */
    bool is_binary_target;             /* set only if the target's values determined the task */
    bool was_returned;
    bool is_spilled;
    uint64_t spill_offset;
} fm_group_result;

/*
 * Fits a group that has a format and no cached result, with `ctx` as working memory. The result is
 * cached in group->result, except for a standalone group whose learner never classifies: that group
 * accepts more rows, and its result points into `ctx`. A failure outside a batch is raised.
 */
fm_group_result fm_group_fit(fm_context *ctx, fm_group *group);

/*
 * Call it after each use of a group's result. A rescan may request any model again, so returned
 * models beyond a fraction of the memory budget move to the temporary file.
 */
void fm_group_mark_returned(fm_group *group);
/* Reads the model of a result with is_spilled into `buffer`, of trained.model.size bytes. */
void fm_group_read_spilled_model(const fm_group *group, void *buffer);

#endif
