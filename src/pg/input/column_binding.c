/*
 * Resolves SQL types into bindings, and converts their values to numbers and labels.
 *
 * To support another scalar type, add a row to builtin_types[], or a rule to find_type_rule() if
 * its OID is not fixed. A new storage format also needs an fmpg_decoder, with a case in
 * fmpg_decode_number() or fmpg_convert_to_label().
 */
#include "pg/input/column_binding.h"

#include <math.h>

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_enum.h"
#include "common/shortest_dec.h"
#include "parser/parse_coerce.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/date.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "pg/common/numeric.h"
#include "pg/input/strings.h"
#include "pg/input/vectors.h"

#define UNIX_TO_POSTGRES_DAYS (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE)

typedef struct type_rule {
    Oid type;
    fm_source_type source_type;
    fmpg_decoder decoder;
} type_rule;

static const type_rule builtin_types[] = {
    {FLOAT8OID, FM_SOURCE_FLOAT, FMPG_DECODE_FLOAT8},
    {FLOAT4OID, FM_SOURCE_FLOAT, FMPG_DECODE_FLOAT4},
    {NUMERICOID, FM_SOURCE_FLOAT, FMPG_DECODE_NUMERIC},
    {INT2OID, FM_SOURCE_INTEGER, FMPG_DECODE_INT2},
    {INT4OID, FM_SOURCE_INTEGER, FMPG_DECODE_INT4},
    {INT8OID, FM_SOURCE_INTEGER, FMPG_DECODE_INT8},
    {BOOLOID, FM_SOURCE_BOOLEAN, FMPG_DECODE_BOOL},
    {MONEYOID, FM_SOURCE_MONEY, FMPG_DECODE_MONEY},
    {DATEOID, FM_SOURCE_TIMESTAMP, FMPG_DECODE_DATE},
    {TIMESTAMPOID, FM_SOURCE_TIMESTAMP, FMPG_DECODE_TIMESTAMP},
    {TIMESTAMPTZOID, FM_SOURCE_TIMESTAMP, FMPG_DECODE_TIMESTAMP},
    {TIMEOID, FM_SOURCE_TIME, FMPG_DECODE_TIME},
    {TIMETZOID, FM_SOURCE_TIME, FMPG_DECODE_TIMETZ},
    {INTERVALOID, FM_SOURCE_INTERVAL, FMPG_DECODE_INTERVAL},
    {BPCHAROID, FM_SOURCE_TEXT, FMPG_DECODE_BPCHAR},
    {TSVECTOROID, FM_SOURCE_TEXT, FMPG_DECODE_TSVECTOR},
    {UUIDOID, FM_SOURCE_TEXT, FMPG_DECODE_OUTPUT_FUNCTION},
    {CHAROID, FM_SOURCE_TEXT, FMPG_DECODE_OUTPUT_FUNCTION},
    {UNKNOWNOID, FM_SOURCE_TEXT, FMPG_DECODE_OUTPUT_FUNCTION},
};

/* `type` is not a domain. The decoder is FMPG_DECODE_NONE if it is unsupported. */
static type_rule find_type_rule(Oid type)
{
    for (size_t i = 0; i < lengthof(builtin_types); i++)
        if (builtin_types[i].type == type)
            return builtin_types[i];
    if (type_is_enum(type))
        return (type_rule){type, FM_SOURCE_ENUM, FMPG_DECODE_OUTPUT_FUNCTION};
    if (TypeCategory(type) != TYPCATEGORY_STRING)
        return (type_rule){type};
    bool is_stored_as_text = get_typlen(type) == -1 && IsBinaryCoercible(type, TEXTOID);
    return (type_rule){type, FM_SOURCE_TEXT,
                       is_stored_as_text ? FMPG_DECODE_TEXT : FMPG_DECODE_OUTPUT_FUNCTION};
}

static fmpg_column_binding resolve_binding(Oid type)
{
    Oid base_type = getBaseType(type), element_type = get_element_type(base_type);
    if (base_type == JSONOID || base_type == JSONBOID)
        return fmpg_bind_container(base_type, FM_CONTAINER_JSON);
    type_rule rule = find_type_rule(element_type ? getBaseType(element_type) : base_type);
    if (rule.decoder == FMPG_DECODE_NONE)
        return element_type || base_type < FirstNormalObjectId
                   ? (fmpg_column_binding){.base_type = rule.type}
                   : fmpg_bind_vector(base_type);
    bool is_list = element_type && rule.source_type >= FM_SOURCE_TEXT;
    fmpg_column_binding binding = {.base_type = rule.type,
                                   .is_supported = true,
                                   .is_array = element_type && !is_list,
                                   .container = is_list ? FM_CONTAINER_LIST : FM_NO_CONTAINER,
                                   .is_single_precision = rule.decoder == FMPG_DECODE_FLOAT4,
                                   .source_type = rule.source_type,
                                   .decoder = rule.decoder};
    get_typlenbyvalalign(rule.type, &binding.length, &binding.by_value, &binding.align);
    if (rule.decoder == FMPG_DECODE_OUTPUT_FUNCTION) {
        bool is_varlena;
        getTypeOutputInfo(rule.type, &binding.output_function, &is_varlena);
    }
    return binding;
}

fmpg_column_binding fmpg_bind_column(Oid type)
{
    /* Even a one-row statement binds every column. Built-in types never change, so cache them. */
    static struct {
        Oid type;
        fmpg_column_binding binding;
    } cache[61];
    if (!OidIsValid(type) || type >= FirstGenbkiObjectId)
        return resolve_binding(type);
    size_t slot = type % lengthof(cache);
    if (cache[slot].type != type) {
        cache[slot].binding = resolve_binding(type);
        cache[slot].type = type;
    }
    return cache[slot].binding;
}

fmpg_column_binding fmpg_bind_as_text(Oid type)
{
    fmpg_column_binding binding = {.base_type = getBaseType(type),
                                   .is_supported = true,
                                   .source_type = FM_SOURCE_TEXT,
                                   .decoder = FMPG_DECODE_OUTPUT_FUNCTION};
    bool is_varlena;
    get_typlenbyvalalign(binding.base_type, &binding.length, &binding.by_value, &binding.align);
    getTypeOutputInfo(binding.base_type, &binding.output_function, &is_varlena);
    return binding;
}

fmpg_column_binding fmpg_bind_decoded_elements(const fmpg_column_binding *array_binding)
{
    FM_ASSERT(fmpg_is_number(array_binding));
    /* An element that is used as a level keeps the label of its original type. */
    fmpg_column_binding binding = fmpg_bind_column(FLOAT8OID);
    binding.source_type = array_binding->source_type;
    binding.is_single_precision = array_binding->is_single_precision;
    return binding;
}

const fmpg_column_binding *fmpg_bind_json_scalar(const JsonbValue *value, Datum *datum)
{
    static const fmpg_column_binding number = {NUMERICOID, .is_supported = true,
                                               .source_type = FM_SOURCE_FLOAT,
                                               .decoder = FMPG_DECODE_NUMERIC};
    static const fmpg_column_binding boolean = {BOOLOID, .is_supported = true,
                                                .source_type = FM_SOURCE_BOOLEAN,
                                                .decoder = FMPG_DECODE_BOOL};
    static const fmpg_column_binding string = {
        TEXTOID, .is_supported = true, .source_type = FM_SOURCE_TEXT, .decoder = FMPG_DECODE_TEXT};
    static const fmpg_column_binding container = {JSONBOID};

    FM_ASSERT(value->type != jbvNull);
    switch (value->type) {
    case jbvNumeric:
        *datum = NumericGetDatum(value->val.numeric);
        return &number;
    case jbvBool:
        *datum = BoolGetDatum(value->val.boolean);
        return &boolean;
    case jbvString:
        *datum =
            PointerGetDatum(cstring_to_text_with_len(value->val.string.val, value->val.string.len));
        return &string;
    default:
        *datum = 0;
        return &container;
    }
}

static void add_enum_labels(fm_context *ctx, fm_column *column, Oid type)
{
    CatCList *members = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(type));
    fm_levels labels = {0};
    for (int i = 0; i < members->n_members; i++) {
        Form_pg_enum member = (Form_pg_enum)GETSTRUCT(&members->members[i]->tuple);
        const char *label = fmpg_convert_to_utf8(NameStr(member->enumlabel));
        fm_levels_add(ctx, &labels, label, strlen(label), member->enumsortorder);
    }
    ReleaseSysCacheList(members);
    if (labels.count > FM_MAX_LEVELS)
        fm_fail(ctx, FM_LIMIT_EXCEEDED, "Cast it to text.", "enum column \"%s\" has over %d labels",
                column->name, FM_MAX_LEVELS);
    const int32_t *order = fm_levels_sort_codes(ctx, &labels);
    const char **sorted_labels = FM_NEW(ctx, const char *, labels.count);
    for (int32_t i = 0; i < labels.count; i++)
        sorted_labels[i] = labels.items[order[i]].bytes;
    column->labels = sorted_labels;
    column->n_labels = labels.count;
}

fm_column fmpg_describe_column(fm_context *ctx, const char *name, Oid type,
                               const fmpg_column_binding *binding)
{
    fm_column column = {.name = fm_strdup(ctx, fmpg_convert_to_utf8(name)),
                        .source_type = binding->source_type,
                        .is_array = binding->is_array,
                        .container = binding->container,
                        .is_prose = fmpg_is_scalar(binding) && binding->base_type == TSVECTOROID,
                        .is_key = fmpg_is_scalar(binding) && binding->base_type == UUIDOID,
                        .has_time_zone = fmpg_has_time_zone(binding)};
    if (!binding->is_supported)
        column.unsupported_type = fm_strdup(ctx, fmpg_convert_to_utf8(format_type_be(type)));
    else if (binding->source_type == FM_SOURCE_ENUM && !binding->container)
        add_enum_labels(ctx, &column, binding->base_type);
    return column;
}

fmpg_level_cache *fmpg_level_cache_new(fm_context *ctx, const fmpg_column_binding *binding)
{
    return binding->by_value ? FM_ZEROS(ctx, fmpg_level_cache, 1) : NULL;
}

static double convert_timestamp_to_seconds(Timestamp time)
{
    if (TIMESTAMP_NOT_FINITE(time))
        return time < 0 ? -INFINITY : INFINITY;
    return (double)((int128)time + UNIX_TO_POSTGRES_DAYS * USECS_PER_DAY) / USECS_PER_SEC;
}

/* The same result as extract(epoch FROM interval). */
static double convert_interval_to_seconds(const Interval *interval)
{
#ifdef INTERVAL_NOT_FINITE
    if (INTERVAL_NOT_FINITE(interval))
        return interval->time < 0 ? -INFINITY : INFINITY;
#endif
    int years = interval->month / MONTHS_PER_YEAR, months = interval->month % MONTHS_PER_YEAR;
    double days = DAYS_PER_YEAR * years + (double)DAYS_PER_MONTH * months + interval->day;
    return days * SECS_PER_DAY + (double)interval->time / USECS_PER_SEC;
}

double fmpg_decode_number(fmpg_decoder decoder, Datum value)
{
    switch (decoder) {
    case FMPG_DECODE_FLOAT4:
        return DatumGetFloat4(value);
    case FMPG_DECODE_INT2:
        return DatumGetInt16(value);
    case FMPG_DECODE_INT4:
        return DatumGetInt32(value);
    case FMPG_DECODE_INT8:
        return (double)DatumGetInt64(value);

    case FMPG_DECODE_NUMERIC:
        return fmpg_convert_numeric(value);
    case FMPG_DECODE_MONEY:
        return fmpg_convert_numeric(DirectFunctionCall1(cash_numeric, value));
    case FMPG_DECODE_DATE:
        if (DATE_NOT_FINITE(DatumGetDateADT(value)))
            return DatumGetDateADT(value) < 0 ? -INFINITY : INFINITY;
        return ((double)DatumGetDateADT(value) + UNIX_TO_POSTGRES_DAYS) * SECS_PER_DAY;
    case FMPG_DECODE_TIME:
        return (double)DatumGetTimeADT(value) / USECS_PER_SEC;
    case FMPG_DECODE_TIMETZ:
        return (double)DatumGetTimeTzADTP(value)->time / USECS_PER_SEC +
               DatumGetTimeTzADTP(value)->zone;
    case FMPG_DECODE_INTERVAL:
        return convert_interval_to_seconds(DatumGetIntervalP(value));
    case FMPG_DECODE_TIMESTAMP:
        return convert_timestamp_to_seconds(DatumGetTimestamp(value));
    default:
        elog(ERROR, "unexpected decoder for a number: %d", (int)decoder);
    }
}

/* Equal numbers get the same label, regardless of their SQL types. */
static fm_bytes format_number_label(const fmpg_column_binding *binding, Datum value)
{
    if (binding->decoder == FMPG_DECODE_BOOL)
        return DatumGetBool(value) ? (fm_bytes){"true", 4} : (fm_bytes){"false", 5};
    char *buffer = palloc(FM_NUMBER_BUFFER_SIZE);
    double number = fmpg_convert_to_number(binding, value);
    if (binding->source_type == FM_SOURCE_INTEGER)
        return (fm_bytes){
            buffer,
            pg_lltoa(binding->decoder == FMPG_DECODE_INT8 ? DatumGetInt64(value) : (int64)number,
                     buffer)};
    if (binding->decoder == FMPG_DECODE_NUMERIC && fabs(number) >= 0x1p53) {
        const char *digits = numeric_normalize(DatumGetNumeric(value));
        return (fm_bytes){digits, strlen(digits)};
    }
    if (binding->is_single_precision && number != floor(number)) {
        float_to_shortest_decimal_buf((float)number, buffer);
        number = strtod(buffer, NULL);
    }
    return (fm_bytes){buffer, fm_print_value(buffer, binding->source_type, number)};
}

static inline fm_bytes get_label_bytes(const fmpg_column_binding *binding, Datum value)
{
    FM_ASSERT(fmpg_is_scalar(binding));
    const char *bytes;
    size_t size;
    if (fmpg_is_string(binding)) {
        const text *string = (const text *)DatumGetPointer(value);
        if (VARATT_IS_EXTERNAL(string) || VARATT_IS_COMPRESSED(string))
            string = DatumGetTextPP(value);
        bytes = VARDATA_ANY(string);
        size = VARSIZE_ANY_EXHDR(string);
        if (binding->decoder == FMPG_DECODE_BPCHAR)
            size = bpchartruelen((char *)bytes, (int)size);
    } else if (fmpg_is_number(binding)) {
        return format_number_label(binding, value);
    } else if (binding->decoder == FMPG_DECODE_TSVECTOR) {
        return fmpg_join_lexemes(value);
    } else {
        FM_ASSERT(binding->decoder == FMPG_DECODE_OUTPUT_FUNCTION);
        bytes = OidOutputFunctionCall(binding->output_function, value);
        size = strlen(bytes);
    }
    return (fm_bytes){bytes, size};
}

fm_bytes fmpg_convert_to_server_label(const fmpg_column_binding *binding, Datum value)
{
    return get_label_bytes(binding, value);
}

fm_bytes fmpg_convert_to_label(const fmpg_column_binding *binding, Datum value)
{
    fm_bytes label = get_label_bytes(binding, value);
    return fmpg_is_number(binding) ? label : fmpg_convert_bytes_to_utf8(label);
}

static int convert_array_elements(const fmpg_column_binding *binding, ArrayType *array, double *out,
                                  int count)
{
    int n_elements = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
    const bits8 *null_bitmap = ARR_NULLBITMAP(array);
    const char *next = ARR_DATA_PTR(array);
    for (int i = 0; n_elements == count && i < count; i++) {
        if (null_bitmap && !(null_bitmap[i / 8] & (1 << (i % 8)))) {
            out[i] = NAN;
            continue;
        }
        out[i] = fmpg_convert_to_number(binding, fmpg_fetch_value(binding, next));
        next += att_align_nominal(att_addlength_pointer(0, binding->length, next), binding->align);
    }
    return n_elements;
}

int fmpg_convert_array(const fmpg_column_binding *binding, Datum array, double *out, int count)
{
    /*
     * Read a one-dimensional float array without NULLs directly from the varlena. memcpy() allows
     * for the misalignment after a short varlena header.
     */
    struct {
        int32 n_dimensions, nulls_offset, element_type, length, lower_bound;
    } header;
    FM_ASSERT(binding->is_supported && fmpg_is_number(binding));
    FM_ASSERT(out || count < 0);
    if (binding->vector_format)
        return fmpg_convert_vector(binding, array, out, count);
    const struct varlena *value = (const struct varlena *)DatumGetPointer(array);
    if (VARATT_IS_EXTERNAL(value) || VARATT_IS_COMPRESSED(value))
        value = PG_DETOAST_DATUM(array);
    const char *bytes = VARDATA_ANY(value);
    if ((binding->decoder == FMPG_DECODE_FLOAT8 || binding->decoder == FMPG_DECODE_FLOAT4) &&
        VARSIZE_ANY_EXHDR(value) > sizeof header) {
        memcpy(&header, bytes, sizeof header);
        bytes += sizeof header;
        if (header.n_dimensions == 1 && !header.nulls_offset && header.length == count) {
            if (binding->decoder == FMPG_DECODE_FLOAT8)
                memcpy(out, bytes, count * sizeof(double));
            else
                fmpg_widen_floats(bytes, out, count);
            return count;
        }
    }
    return convert_array_elements(binding, DatumGetArrayTypeP(PointerGetDatum(value)), out, count);
}
