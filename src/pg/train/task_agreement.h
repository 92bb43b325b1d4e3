/*
 * Checks that all groups of an aggregate call infer the same task. Its state lasts for the query.
 */
#ifndef FMPG_TRAIN_TASK_AGREEMENT_H
#define FMPG_TRAIN_TASK_AGREEMENT_H

#include "pg/common/glue.h"

/*
 * For a final function, when the values of `target` determined the group's task. Raises an error if
 * another group of the same call inferred the other task. It uses fn_extra.
 */
void fmpg_require_same_task(FunctionCallInfo fcinfo, const char *target, bool is_classification);

#endif
