/* ml_is_test: a train/test split by key. */
#include "pg/input/column_binding.h"

#include "utils/builtins.h"

#include "core/data/key_hash.h"

PG_FUNCTION_INFO_V1(ml_is_test);

static const fmpg_column_binding *get_key_binding(FunctionCallInfo fcinfo)
{
    if (!fcinfo->flinfo->fn_extra) {
        Oid oid = get_fn_expr_argtype(fcinfo->flinfo, 0);
        fmpg_column_binding binding = fmpg_bind_column(oid);

        if (!fmpg_is_scalar(&binding))
            ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                    errmsg("a key cannot have type %s", format_type_be(oid)),
                    errhint("Give a number, a text or a uuid. Join several columns with ||."));
        fcinfo->flinfo->fn_extra = MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, sizeof binding);
        *(fmpg_column_binding *)fcinfo->flinfo->fn_extra = binding;
    }
    return fcinfo->flinfo->fn_extra;
}

Datum ml_is_test(PG_FUNCTION_ARGS)
{
    const fmpg_column_binding *binding = get_key_binding(fcinfo);
    double test_fraction = PG_GETARG_FLOAT8(1);
    fm_bytes key;

    if (!(test_fraction >= 0 && test_fraction <= 1))
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("share must be from 0 to 1"),
                errhint("It is the fraction of the keys to test on, such as 0.2."));
    key = fmpg_convert_to_label(binding, PG_GETARG_DATUM(0));
    PG_RETURN_BOOL(fm_is_test_key(key.data, key.size, test_fraction, (uint64_t)PG_GETARG_INT64(2)));
}
