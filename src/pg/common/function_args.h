/* Reading and validating the arguments of SQL functions. Results last until the call returns. */
#ifndef FMPG_COMMON_FUNCTION_ARGS_H
#define FMPG_COMMON_FUNCTION_ARGS_H

#include "pg/common/prelude.h"

/* The argument in UTF-8, or NULL for an SQL NULL. */
const char *fmpg_get_text_arg(FunctionCallInfo fcinfo, int arg);
/* A jsonb argument of at most 1 MB, allocated on `ctx`. NULL for an SQL NULL. */
const fm_json *fmpg_get_options_arg(fm_context *ctx, FunctionCallInfo fcinfo, int arg);
/* The detoasted contents of a non-NULL varlena argument. They may be unaligned. */
fm_bytes fmpg_get_bytes_arg(FunctionCallInfo fcinfo, int arg);

/* These raise an error that mentions `name` if the argument is NULL or outside [min, max]. */
void fmpg_require_arg(FunctionCallInfo fcinfo, int arg, const char *name);
const char *fmpg_require_text_arg(FunctionCallInfo fcinfo, int arg, const char *name);
int32 fmpg_require_integer_arg(FunctionCallInfo fcinfo, int arg, const char *name, int32 min,
                               int32 max);

#endif
