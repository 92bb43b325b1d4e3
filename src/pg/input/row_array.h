/* Reading an array of composite values, such as a curve metric's result, into the core's rows. */
#ifndef FMPG_INPUT_ROW_ARRAY_H
#define FMPG_INPUT_ROW_ARRAY_H

#include "pg/common/glue.h"

/*
 * The inverse of fmpg_return_row_array(), for argument `arg`. NULL elements are skipped, and fields
 * of unsupported types become null. The result is allocated on `ctx`.
 */
fm_json fmpg_get_row_array_arg(fm_context *ctx, FunctionCallInfo fcinfo, int arg);

#endif
