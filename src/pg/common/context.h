/*
 * The fm_contexts of SQL functions. Each is closed with a MemoryContext, at the latest.
 *
 * Temporary files. A context has at most one, which is opened at the first write, under
 * temp_tablespaces and temp_file_limit. A memory context can outlive the resource owner that closes
 * files, so only two kinds of context have a file:
 *
 * - that of fmpg_call_scoped(), for the call's datasets. It is closed when the call returns.
 * - that of a hash aggregate's group set, for returned models. It is closed by the aggregate's
 *   shutdown callback, which the executor runs before it resets the aggregate's memory context.
 *
 * After an error, neither closes its file: the resource owner does, and nothing reads it again.
 */
#ifndef FMPG_COMMON_CONTEXT_H
#define FMPG_COMMON_CONTEXT_H

#include "pg/common/prelude.h"

/*
 * A context for state that outlives a call. It is closed when `memory_context` is reset. Its
 * failures raise errors, its memory counts against fitmodel.max_memory, and it cannot spill.
 */
fm_context *fmpg_create_context(MemoryContext memory_context);
/* A context for a decoded model, which counts against fitmodel.cache_size instead. */
fm_context *fmpg_create_model_context(MemoryContext memory_context);
/* For a context that serves many calls: frees its memory and applies the current settings. */
void fmpg_reset_context(fm_context *ctx);

/*
 * Runs `body` with a context whose memory, threads and temporary file are released when the call
 * returns or fails. Only datasets on such a context can spill.
 */
typedef Datum fmpg_scoped_body(fm_context *ctx, FunctionCallInfo fcinfo);
Datum fmpg_call_scoped(FunctionCallInfo fcinfo, fmpg_scoped_body *body);

/* Defines the SQL function `name`. The block that follows is its body, with `ctx` and `fcinfo`. */
#define FMPG_SCOPED_FUNCTION(name)                                                                 \
    static fmpg_scoped_body name##_body;                                                           \
    PG_FUNCTION_INFO_V1(name);                                                                     \
    Datum name(PG_FUNCTION_ARGS)                                                                   \
    {                                                                                              \
        return fmpg_call_scoped(fcinfo, name##_body);                                              \
    }                                                                                              \
    static Datum name##_body(fm_context *ctx, FunctionCallInfo fcinfo)

/* Joins the threads. Call it before returning from a function that may have started them. */
void fmpg_join_threads(void);

/*
 * For an aggregate support function. `ctx` must be new, and belong to the aggregate's memory
 * context. Datasets on `ctx` still do not spill.
 */
void fmpg_attach_aggregate_file(fm_context *ctx, FunctionCallInfo fcinfo);

#endif
