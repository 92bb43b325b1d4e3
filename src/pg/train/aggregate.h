/*
 * Declarations that the support functions of the training aggregates have in common. The transition
 * state is an fm_group.
 *
 * Lifetimes: a call site and its input formats are in fn_mcxt, and hold no rows. A group, with its
 * training dataset, ends with the aggregate's memory context. So does a hash aggregate's group set,
 * whose temporary file is closed just before (see fmpg_attach_aggregate_file).
 */
#ifndef FMPG_TRAIN_AGGREGATE_H
#define FMPG_TRAIN_AGGREGATE_H

#include "pg/input/reader.h"

#include "core/ingest/group.h"

/* A layout and its decoder, shared by the groups whose arguments have the same type and options. */
typedef struct fmpg_input_format {
    fm_input_format base;       /* first, so that group->format can be cast to this type */
    fm_context *ctx;            /* the call site's */
    fm_bytes serialized_layout; /* data is NULL until first needed */
    fmpg_reader *reader;        /* NULL if the inputs are serialized states */
    Oid row_type;               /* InvalidOid if the features are passed as an array */
    int32 row_typmod;
    bool y_is_by_reference;
    TupleDesc tuple_desc;
    fm_bytes target, options; /* the arguments as passed */
} fmpg_input_format;

/* The fn_extra of a transition or combine function, or of ml_finish(). */
typedef struct fmpg_aggregate_call_site {
    fm_context *ctx;
    MemoryContext memory_context; /* fn_mcxt */
    fm_levels format_keys;        /* maps a key to an index into `formats` */
    fmpg_input_format **formats;
    fm_group_set *group_set; /* of a hash aggregate's current batch, or NULL */
    /* The remaining fields are set only for transition functions. */
    const fm_learner *learner;
    int x_arg, target_arg, options_arg; /* at least PG_NARGS() if the argument is absent */
    bool has_constant_arguments;        /* target and options */
    fmpg_column_binding x_binding;
} fmpg_aggregate_call_site;

/* aggregate.c. The learner of a _ml_step_* function, or NULL for any other function. */
const fm_learner *fmpg_find_learner_by_transfn(fm_context *ctx, Oid function);

/* group_state.c */
fmpg_aggregate_call_site *fmpg_get_aggregate_call_site(FunctionCallInfo fcinfo);
/* The call site's format for `key`. If base.layout is NULL, the caller must initialize it. */
fmpg_input_format *fmpg_look_up_input_format(FunctionCallInfo fcinfo, fm_bytes key);
/* Initializes `format` for rows or arrays that `reader` decodes. */
void fmpg_set_format_reader(fmpg_input_format *format, fmpg_reader *reader);
fm_context *fmpg_create_collector_context(MemoryContext memory_context);
fm_group *fmpg_create_standalone_group(MemoryContext memory_context);
/* The transition state for a group's first input. */
fm_group *fmpg_create_aggregate_group(FunctionCallInfo fcinfo);
/* group->format must be set. `x` is a composite, or an array that `y` and `weight` accompany. */
void fmpg_add_row_to_group(fm_group *group, Datum x, NullableDatum y, NullableDatum weight);

static inline fmpg_input_format *fmpg_get_group_format(const fm_group *group)
{
    return (fmpg_input_format *)group->format;
}

/* The transition state in argument 0, or a new one if that is NULL. */
static inline fm_group *fmpg_get_group_arg(FunctionCallInfo fcinfo)
{
    return PG_ARGISNULL(0) ? fmpg_create_aggregate_group(fcinfo) : (fm_group *)PG_GETARG_POINTER(0);
}

/* aggregate_final.c. Fits the group, reports its notices or error, and returns a model or NULL. */
Datum fmpg_finalize_group(FunctionCallInfo fcinfo, fm_group *group);

#endif
