/*
 * Aggregate support functions that another aggregate calls, as Citus's worker_partial_agg and
 * coord_combine_agg do. Such a call has no fn_expr, its FmgrInfo lasts for one row, and
 * AggGetAggref() returns the wrapper's Aggref.
 */
#ifndef FMPG_COMMON_WRAPPED_CALL_H
#define FMPG_COMMON_WRAPPED_CALL_H

#include "pg/common/glue.h"

/* For transition, combine and deserialization functions, to which the executor gives a fn_expr. */
static inline bool fmpg_is_wrapped_call(FunctionCallInfo fcinfo)
{
    return fcinfo->flinfo->fn_expr == NULL;
}

/*
 * An FmgrInfo whose fn_extra and fn_mcxt last for the query: fcinfo->flinfo, or a copy of it in a
 * wrapped call.
 */
FmgrInfo *fmpg_get_persistent_flinfo(FunctionCallInfo fcinfo);

/* Raises an error in a wrapped call. For functions that need the types of their arguments. */
void fmpg_reject_wrapped_call(FunctionCallInfo fcinfo);

#endif
