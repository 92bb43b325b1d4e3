/*
 * Access to the transition state of the aggregates that store rows or labels. The state and its
 * context live as long as the group or window frame.
 */
#ifndef FMPG_METRICS_METRIC_STATE_H
#define FMPG_METRICS_METRIC_STATE_H

#include "pg/metrics/arguments.h"

#include "core/metrics/metric_state.h"

fm_metric_state *fmpg_create_metric_state(FunctionCallInfo fcinfo);

/* The transition state in argument 0, or a new one if that is NULL. */
static inline fm_metric_state *fmpg_get_metric_state(FunctionCallInfo fcinfo)
{
    return PG_ARGISNULL(0) ? fmpg_create_metric_state(fcinfo)
                           : (fm_metric_state *)PG_GETARG_POINTER(0);
}

/* The same, for a final function that reads AUC or average precision. */
fm_metric_state *fmpg_get_state_for_ranking(FunctionCallInfo fcinfo);

#endif
