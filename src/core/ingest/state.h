/*
 * Serialized collectors, called states: sent by parallel workers and shards, or stored by users.
 * States are untrusted input.
 */
#ifndef FM_INGEST_STATE_H
#define FM_INGEST_STATE_H

#include "core/ingest/collector.h"

/* All states of a statement have the same serialized layout, so callers decode it only once. */
fm_bytes fm_layout_write(fm_context *ctx, const fm_layout *layout);
const fm_layout *fm_layout_read(fm_context *ctx, fm_bytes bytes, fm_json_parser *parse);

/* The state that ml_partial and ml_merge return. Fails if a column or the learner needs the rows.
 */
fm_bytes fm_state_write_summary(fm_context *ctx, fm_collector *collector, fm_bytes layout);
fm_bytes fm_state_write(fm_context *ctx, fm_collector *collector, fm_bytes layout);
/* The serialized layout within an opened state. */
fm_bytes fm_state_get_layout(const fm_reader *in);
/* The collector is allocated on `ctx`, and does not reference `in`. */
fm_collector *fm_state_read(fm_context *ctx, const fm_reader *in, const fm_layout *layout);

/* state_rows.c, for state.c. The collector has a dataset. */
void fm_state_write_rows(fm_context *ctx, fm_writer *out, const fm_collector *collector);
void fm_state_read_rows(const fm_reader *in, fm_collector *collector, size_t n_rows);

#endif
