/* Converts text, JSON, bytes and arrays between PostgreSQL and the core. */
#include "pg/common/convert.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"

#include "pg/common/context.h"
#include "pg/common/numeric.h"

const char *fmpg_convert_to_utf8(const char *string)
{
    return pg_server_to_any(string, (int)strlen(string), PG_UTF8);
}

const char *fmpg_convert_from_utf8(const char *string)
{
    size_t length = strlen(string);
    if (length >= MaxAllocSize - VARHDRSZ)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("text length exceeds the maximum of 1 GB"), errhint("Use a smaller model."));
    return pg_any_to_server(string, (int)length, PG_UTF8);
}

Datum fmpg_make_text(const char *utf8)
{
    return CStringGetTextDatum(fmpg_convert_from_utf8(utf8));
}

static const char *copy_jsonb_string(fm_context *ctx, const JsonbValue *value)
{
    const char *bytes = value->val.string.val;
    const char *utf8 = pg_server_to_any(bytes, value->val.string.len, PG_UTF8);
    size_t length = utf8 == bytes ? (size_t)value->val.string.len : strlen(utf8);
    char *copy = FM_NEW(ctx, char, length + 1);
    memcpy(copy, utf8, length);
    copy[length] = '\0';
    return copy;
}

static fm_json convert_jsonb_number(fm_context *ctx, Datum numeric)
{
    fm_json number = fm_json_make_number(fmpg_convert_numeric(numeric));
    number.has_decimal_point = DatumGetInt32(DirectFunctionCall1(numeric_scale, numeric)) > 0;
    /*
     * Keep the exact digits of a bigint label. A larger number may be a float label, as in 1e+20.
     */
    if (!number.has_decimal_point && fabs(number.number) >= 0x1p53 && fabs(number.number) <= 0x1p63)
        number.integer_text =
            fm_strdup(ctx, DatumGetCString(DirectFunctionCall1(numeric_out, numeric)));
    return number;
}

static fm_json convert_jsonb_container(fm_context *ctx, JsonbContainer *container, int depth);

static fm_json convert_jsonb_value(fm_context *ctx, const JsonbValue *value, int depth)
{
    switch (value->type) {
    case jbvString:
        return fm_json_make_text(copy_jsonb_string(ctx, value));
    case jbvNumeric:
        return convert_jsonb_number(ctx, NumericGetDatum(value->val.numeric));
    case jbvBool:
        return fm_json_make_bool(value->val.boolean);
    case jbvBinary:
        return convert_jsonb_container(ctx, value->val.binary.data, depth + 1);
    default:
        return FM_NULL;
    }
}

static fm_json convert_jsonb_container(fm_context *ctx, JsonbContainer *container, int depth)
{
    if (depth > FM_JSON_MAX_DEPTH)
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("JSON is nested more than %d levels deep", FM_JSON_MAX_DEPTH),
                errhint("Check that the value is an options object or an exported model."));
    fm_json result = JsonContainerIsObject(container) ? FM_OBJECT : FM_ARRAY;
    JsonbIterator *iterator = JsonbIteratorInit(container);
    JsonbValue value;
    const char *key = NULL;
    for (JsonbIteratorToken token; (token = JsonbIteratorNext(&iterator, &value, true));) {
        CHECK_FOR_INTERRUPTS();
        if (token == WJB_KEY)
            key = copy_jsonb_string(ctx, &value);
        else if (token == WJB_VALUE)
            fm_json_add(ctx, &result, key, convert_jsonb_value(ctx, &value, depth));
        else if (token == WJB_ELEM)
            fm_json_push(ctx, &result, convert_jsonb_value(ctx, &value, depth));
    }
    return JsonContainerIsScalar(container) ? result.items[0] : result;
}

fm_json fmpg_convert_from_jsonb(fm_context *ctx, Datum jsonb)
{
    return convert_jsonb_container(ctx, &DatumGetJsonbP(jsonb)->root, 1);
}

Datum fmpg_make_jsonb(const fm_json *value)
{
    fm_context *ctx = fmpg_create_context(CurrentMemoryContext);
    Datum jsonb = DirectFunctionCall1(
        jsonb_in, CStringGetDatum(fmpg_convert_from_utf8(fm_json_format(ctx, value))));
    fm_release_to_mark(ctx, 0);
    return jsonb;
}

Datum fmpg_make_bytea(fm_bytes bytes)
{
    const size_t chunk_size = 8 << 20;
    bytea *value = palloc(VARHDRSZ + bytes.size);
    SET_VARSIZE(value, VARHDRSZ + bytes.size);
    for (size_t offset = 0; offset < bytes.size; offset += chunk_size) {
        CHECK_FOR_INTERRUPTS();
        memcpy(VARDATA(value) + offset, (const char *)bytes.data + offset,
               Min(chunk_size, bytes.size - offset));
    }
    return PointerGetDatum(value);
}

Datum fmpg_make_float8_array(const double *values, int count)
{
    StaticAssertStmt(sizeof(Datum) == sizeof(double), "a float8 is its own Datum");
    return PointerGetDatum(
        construct_array((Datum *)values, count, FLOAT8OID, sizeof(double), true, TYPALIGN_DOUBLE));
}
