/*
 * Reading the arguments (state, actual, predicted [, weight]) of a metric's transition function.
 * Their types are looked up once and cached in fn_extra, which lives as long as the query.
 */
#ifndef FMPG_METRICS_ARGUMENTS_H
#define FMPG_METRICS_ARGUMENTS_H

#include "pg/common/glue.h"

#include "core/metrics/confusion.h"
#include "core/metrics/observation.h"

/* Both return false if the row is to be skipped: a value is NULL or NaN, or the weight is 0. */
bool fmpg_read_observation(FunctionCallInfo fcinfo, fm_metric_input input, fm_observation *row);
bool fmpg_read_label_pair(FunctionCallInfo fcinfo, fm_label_pair *pair);

/* An fm_label_ranker for a call that has read a label pair; `fcinfo` is its FunctionCallInfo. */
double fmpg_rank_text_label(void *fcinfo, fm_bytes label);

/* The validated weight argument, or 1 if the aggregate has none. `ctx` is used only to fail. */
double fmpg_read_weight(fm_context *ctx, FunctionCallInfo fcinfo);

/* The memory context for transition states. Raises an error outside an aggregate. */
MemoryContext fmpg_require_aggregate_context(FunctionCallInfo fcinfo);

/* Whether the aggregate is a window function whose frame start moves. */
bool fmpg_has_sliding_frame(FunctionCallInfo fcinfo);

#endif
