/*
 * The aggregates whose state is a few sums. Metrics that read the same sums have the same
 * transition function, so PostgreSQL shares one state among those with the same arguments.
 */
#include "pg/metrics/arguments.h"

/* The state lives as long as its group or window frame. */
static fm_sums_state *get_state(FunctionCallInfo fcinfo)
{
    if (!PG_ARGISNULL(0))
        return (fm_sums_state *)PG_GETARG_POINTER(0);
    MemoryContext memory_context = fmpg_require_aggregate_context(fcinfo);
    fm_sums_state *state = MemoryContextAllocZero(memory_context, sizeof *state);
    if (fmpg_has_sliding_frame(fcinfo))
        fm_sums_state_enable_sliding(fmpg_create_context(memory_context), state);
    return state;
}

static Datum add_row_sums(FunctionCallInfo fcinfo, const fm_partial_sums *row)
{
    fm_sums_state *state = get_state(fcinfo);
    fm_sums_state_add(state, row);
    PG_RETURN_POINTER(state);
}

static Datum add_observation(FunctionCallInfo fcinfo, fm_metric_input input,
                             fm_row_sums_function *make_sums)
{
    fm_observation observation;
    fm_partial_sums row =
        fmpg_read_observation(fcinfo, input, &observation)
            ? make_sums(observation.actual, observation.predicted, observation.weight)
            : (fm_partial_sums){0};
    return add_row_sums(fcinfo, &row);
}

#define DEFINE_TRANSITION(name, input, make_sums)                                                  \
    PG_FUNCTION_INFO_V1(name);                                                                     \
    Datum name(PG_FUNCTION_ARGS)                                                                   \
    {                                                                                              \
        return add_observation(fcinfo, input, make_sums);                                          \
    }

DEFINE_TRANSITION(fmpg_metric_add_value, FM_INPUT_VALUES, fm_make_regression_sums)
DEFINE_TRANSITION(fmpg_metric_add_probability, FM_INPUT_PROBABILITIES, fm_make_probability_sums)
DEFINE_TRANSITION(fmpg_metric_add_margin, FM_INPUT_SCORES, fm_make_margin_sums)
DEFINE_TRANSITION(fmpg_metric_add_decision, FM_INPUT_BINARY_LABELS, fm_make_decision_sums)

PG_FUNCTION_INFO_V1(fmpg_metric_add_match);
Datum fmpg_metric_add_match(PG_FUNCTION_ARGS)
{
    fm_label_pair pair;
    fm_partial_sums row = fmpg_read_label_pair(fcinfo, &pair)
                              ? fm_make_match_sums(fm_label_pair_is_match(&pair), pair.weight)
                              : (fm_partial_sums){0};
    return add_row_sums(fcinfo, &row);
}

/* PostgreSQL always removes the oldest row of a frame. */
PG_FUNCTION_INFO_V1(fmpg_metric_remove_sums);
Datum fmpg_metric_remove_sums(PG_FUNCTION_ARGS)
{
    fm_sums_state *state = get_state(fcinfo);
    if (!fm_sums_state_remove_oldest(state))
        PG_RETURN_NULL();
    PG_RETURN_POINTER(state);
}

PG_FUNCTION_INFO_V1(fmpg_metric_send_sums);
Datum fmpg_metric_send_sums(PG_FUNCTION_ARGS)
{
    return fmpg_make_bytea((fm_bytes){&get_state(fcinfo)->sums, sizeof(fm_partial_sums)});
}

/* Argument 1 is still serialized: see fmpg_metric_receive(). */
PG_FUNCTION_INFO_V1(fmpg_metric_combine_sums);
Datum fmpg_metric_combine_sums(PG_FUNCTION_ARGS)
{
    fm_partial_sums received = {0};
    if (!PG_ARGISNULL(1))
        memcpy(&received, fmpg_get_bytes_arg(fcinfo, 1).data, sizeof received);
    return add_row_sums(fcinfo, &received);
}

static Datum finalize_metric(FunctionCallInfo fcinfo, const char *name, fm_sums_metric *metric)
{
    fm_partial_sums sums = fm_sums_state_get_total(get_state(fcinfo));
    double value = metric(&sums);
    if (isnan(value))
        PG_RETURN_NULL();
    if (isinf(value))
        ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
                errmsg("ml_%s overflows: it or one of its sums is too large for float8", name),
                errhint("Divide the values or the weights by a large number."));
    PG_RETURN_FLOAT8(value);
}

#define DEFINE_FINAL(name)                                                                         \
    PG_FUNCTION_INFO_V1(fmpg_metric_##name);                                                       \
    Datum fmpg_metric_##name(PG_FUNCTION_ARGS)                                                     \
    {                                                                                              \
        return finalize_metric(fcinfo, #name, fm_compute_##name);                                  \
    }

DEFINE_FINAL(mse)
DEFINE_FINAL(rmse)
DEFINE_FINAL(mae)
DEFINE_FINAL(mape)
DEFINE_FINAL(r2)
DEFINE_FINAL(log_loss)
DEFINE_FINAL(brier)
DEFINE_FINAL(hinge_loss)
DEFINE_FINAL(accuracy)
DEFINE_FINAL(precision)
DEFINE_FINAL(recall)
DEFINE_FINAL(f1)
