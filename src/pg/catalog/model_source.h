/* Tracing a call's model argument through the running plan to the expression that produces it. */
#ifndef FMPG_CATALOG_MODEL_SOURCE_H
#define FMPG_CATALOG_MODEL_SOURCE_H

#include "pg/common/glue.h"

#include "nodes/nodes.h"

/* Installs the ExecutorRun hook, which only records the running query. */
void fmpg_track_running_query(void);

/*
 * Whether `argument`, an expression of the running plan, cannot yield corrupt bytes after valid
 * ones: it is constant for the execution, or the direct output of a function that writes models.
 * `call_context` is the call's fn_mcxt. False whenever the plan does not prove it.
 */
bool fmpg_is_trusted_model_source(Node *argument, MemoryContext call_context);

#endif
