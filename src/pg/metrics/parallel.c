/*
 * The serialization, deserialization and combine functions for an fm_metric_state. The suffix
 * "_tally" stands for that type. It cannot change: the 0.1.0 install script names these symbols.
 */
#include "pg/metrics/metric_state.h"

#include "core/metrics/state_serialization.h"
#include "pg/common/wrapped_call.h"

PG_FUNCTION_INFO_V1(fmpg_metric_send_tally);
Datum fmpg_metric_send_tally(PG_FUNCTION_ARGS)
{
    const fm_metric_state *state = fmpg_get_metric_state(fcinfo);
    size_t size = VARHDRSZ + fm_metric_state_get_serialized_size(state);
    bytea *serialized = palloc(size);
    SET_VARSIZE(serialized, size);
    fm_metric_state_serialize(state, VARDATA(serialized));
    PG_RETURN_BYTEA_P(serialized);
}

/*
 * The deserialization function of every metric. It returns its argument unchanged, since only the
 * combine function receives the result, for the same row. A wrapped call is rejected: its bytes
 * come from SQL, and no wrapper can have computed a metric's state.
 */
PG_FUNCTION_INFO_V1(fmpg_metric_receive);
Datum fmpg_metric_receive(PG_FUNCTION_ARGS)
{
    fmpg_require_aggregate_context(fcinfo);
    fmpg_reject_wrapped_call(fcinfo);
    return PG_GETARG_DATUM(0);
}

PG_FUNCTION_INFO_V1(fmpg_metric_combine_tally);
Datum fmpg_metric_combine_tally(PG_FUNCTION_ARGS)
{
    fm_metric_state *state = fmpg_get_metric_state(fcinfo);
    if (!PG_ARGISNULL(1))
        fm_metric_state_merge_serialized(state, fmpg_get_bytes_arg(fcinfo, 1));
    PG_RETURN_POINTER(state);
}
