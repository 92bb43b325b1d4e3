/* Reads the arguments of SQL functions, and reports NULL or out-of-range ones. */
#include "pg/common/function_args.h"

#include "access/detoast.h"
#include "utils/builtins.h"

#include "pg/common/convert.h"

#define MAX_OPTION_BYTES (1 << 20)

const char *fmpg_get_text_arg(FunctionCallInfo fcinfo, int arg)
{
    return PG_ARGISNULL(arg) ? NULL
                             : fmpg_convert_to_utf8(TextDatumGetCString(PG_GETARG_DATUM(arg)));
}

const fm_json *fmpg_get_options_arg(fm_context *ctx, FunctionCallInfo fcinfo, int arg)
{
    if (PG_ARGISNULL(arg))
        return NULL;
    if (toast_raw_datum_size(PG_GETARG_DATUM(arg)) > MAX_OPTION_BYTES)
        fm_fail(ctx, FM_LIMIT_EXCEEDED, "Choose the columns in a subquery or view instead.",
                "the options are larger than the limit of %d MB", MAX_OPTION_BYTES >> 20);
    fm_json value = fmpg_convert_from_jsonb(ctx, PG_GETARG_DATUM(arg));
    return fm_memdup(ctx, &value, 1, sizeof value);
}

fm_bytes fmpg_get_bytes_arg(FunctionCallInfo fcinfo, int arg)
{
    const bytea *value = PG_GETARG_BYTEA_PP(arg);
    return (fm_bytes){VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value)};
}

void fmpg_require_arg(FunctionCallInfo fcinfo, int arg, const char *name)
{
    if (PG_ARGISNULL(arg))
        ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
                errmsg("argument \"%s\" must not be NULL", name),
                errhint("Pass a non-NULL value."));
}

int32 fmpg_require_integer_arg(FunctionCallInfo fcinfo, int arg, const char *name, int32 min,
                               int32 max)
{
    fmpg_require_arg(fcinfo, arg, name);
    if (PG_GETARG_INT32(arg) < min || PG_GETARG_INT32(arg) > max)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("invalid value for %s: %d", name, PG_GETARG_INT32(arg)),
                errhint("It must be from %d to %d.", min, max));
    return PG_GETARG_INT32(arg);
}

const char *fmpg_require_text_arg(FunctionCallInfo fcinfo, int arg, const char *name)
{
    fmpg_require_arg(fcinfo, arg, name);
    return fmpg_get_text_arg(fcinfo, arg);
}
