/*
 * Passing an fm_metric_state from a parallel worker to the leader. The bytes are never stored and
 * SQL cannot supply them, so they are in the machine's native layout, without a checksum.
 */
#ifndef FM_METRICS_STATE_SERIALIZATION_H
#define FM_METRICS_STATE_SERIALIZATION_H

#include "core/base/serialization.h"
#include "core/metrics/metric_state.h"

/* Fails if the size exceeds FM_MAX_STATE_BYTES. */
size_t fm_metric_state_get_serialized_size(const fm_metric_state *state);
/* `buffer` must have that size, and need not be aligned. `state` must not be a window's. */
void fm_metric_state_serialize(const fm_metric_state *state, void *buffer);
/* Adds the rows of a serialized state to `state`, without decoding it into a copy first. */
void fm_metric_state_merge_serialized(fm_metric_state *state, fm_bytes serialized);

#endif
