/* Recognizes vector types, and reads their binary and text forms. */
#include "pg/input/vectors.h"

#include <math.h>

#include "access/htup_details.h"
#include "catalog/pg_cast.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* pgvector's layouts, after the varlena header. */
typedef struct dense_header {
    int16 dimension, unused; /* the elements follow */
} dense_header;

typedef struct sparse_header {
    int32 dimension, n_non_zeros, unused; /* the 0-based indexes follow, and then the values */
} sparse_header;

static HeapTuple get_catalog_tuple(int cache, Oid oid)
{
    HeapTuple tuple = SearchSysCacheCopy1(cache, ObjectIdGetDatum(oid));
    if (!tuple)
        elog(ERROR, "cache lookup failed for object %u", oid);
    return tuple;
}

static const char *get_function_text(HeapTuple function, AttrNumber attribute)
{
    bool is_null;
    Datum value = SysCacheGetAttr(PROCOID, function, attribute, &is_null);
    return is_null ? "" : TextDatumGetCString(value);
}

/*
 * The C symbol of the type's input function if it is in pgvector's library, otherwise "". That
 * function determines the layout, and only a superuser can declare one. Any role can name a type.
 */
static const char *get_pgvector_input_symbol(Oid type)
{
    Oid input_function, input_parameter;
    getTypeInputInfo(type, &input_function, &input_parameter);
    HeapTuple function = get_catalog_tuple(PROCOID, input_function);
    if (((Form_pg_proc)GETSTRUCT(function))->prolang != ClanguageId)
        return "";
    const char *library = get_function_text(function, Anum_pg_proc_probin);
    return strcmp(library, "$libdir/vector") == 0 || strcmp(library, "vector") == 0
               ? get_function_text(function, Anum_pg_proc_prosrc)
               : "";
}

/*
 * A cast runs with the caller's privileges although the caller did not write it. So the roles that
 * can choose its code, the owners of the type and of the function, must have those privileges too.
 */
static bool is_trusted_cast(Oid type, Oid function_oid)
{
    Form_pg_type type_form = (Form_pg_type)GETSTRUCT(get_catalog_tuple(TYPEOID, type));
    Form_pg_proc function = (Form_pg_proc)GETSTRUCT(get_catalog_tuple(PROCOID, function_oid));
#if PG_VERSION_NUM >= 160000
    AclResult access = object_aclcheck(ProcedureRelationId, function_oid, GetUserId(), ACL_EXECUTE);
#else
    AclResult access = pg_proc_aclcheck(function_oid, GetUserId(), ACL_EXECUTE);
#endif
    return access == ACLCHECK_OK && function->prorettype == FLOAT4ARRAYOID &&
           function->proargtypes.values[0] == type &&
           has_privs_of_role(type_form->typowner, GetUserId()) &&
           has_privs_of_role(function->proowner, GetUserId());
}

static Oid find_cast_function(Oid type)
{
    Oid function = GetSysCacheOid2(CASTSOURCETARGET, Anum_pg_cast_castfunc, ObjectIdGetDatum(type),
                                   ObjectIdGetDatum(FLOAT4ARRAYOID));
    return OidIsValid(function) && is_trusted_cast(type, function) ? function : InvalidOid;
}

fmpg_column_binding fmpg_bind_vector(Oid type)
{
    const char *symbol = get_typlen(type) == -1 ? get_pgvector_input_symbol(type) : "";
    if (strcmp(symbol, "sparsevec_in") == 0)
        return fmpg_bind_container(type, FM_CONTAINER_SPARSE);
    fmpg_column_binding binding = fmpg_bind_column(FLOAT4ARRAYOID);
    binding.base_type = type;
    binding.vector_format = strcmp(symbol, "vector_in") == 0    ? FMPG_VECTOR_FLOAT32
                            : strcmp(symbol, "halfvec_in") == 0 ? FMPG_VECTOR_FLOAT16
                                                                : FMPG_VECTOR_CAST;
    if (binding.vector_format != FMPG_VECTOR_CAST)
        return binding;
    binding.cast_function = find_cast_function(type);
    binding.cast_user = GetUserId();
    return OidIsValid(binding.cast_function) ? binding : (fmpg_column_binding){.base_type = type};
}

static int convert_with_cast(const fmpg_column_binding *binding, Datum vector, double *out,
                             int count)
{
    /* A PL/pgSQL expression keeps its bindings when the current user changes. */
    if (GetUserId() != binding->cast_user &&
        !is_trusted_cast(binding->base_type, binding->cast_function))
        ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
                errmsg("the cast from %s to real[] is not trusted by the current user",
                       format_type_be(binding->base_type)),
                errhint("Cast the column to real[] in the query."));
    FmgrInfo function;
    fmgr_info(binding->cast_function, &function);
    /* A cast function may also take a type modifier, and whether the cast is explicit. */
    LOCAL_FCINFO(fcinfo, 3);
    InitFunctionCallInfoData(*fcinfo, &function, function.fn_nargs, InvalidOid, NULL, NULL);
    fcinfo->args[0] = (NullableDatum){vector};
    fcinfo->args[1] = (NullableDatum){Int32GetDatum(-1)};
    fcinfo->args[2] = (NullableDatum){BoolGetDatum(true)};
    Datum array = FunctionCallInvoke(fcinfo);
    if (fcinfo->isnull)
        ereport(
            ERROR, errcode(ERRCODE_DATA_EXCEPTION),
            errmsg("the cast from %s to real[] returned NULL", format_type_be(binding->base_type)),
            errhint("Cast the column to real[] in the query."));
    const fmpg_column_binding array_binding = fmpg_bind_column(FLOAT4ARRAYOID);
    return fmpg_convert_array(&array_binding, array, out, count);
}

static void check_layout(bool is_valid)
{
    if (!is_valid)
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("vector value does not have pgvector's layout"),
                errhint("Cast the column to real[]."));
}

/* Copies the first `header_size` bytes of the value to `header`, and returns the rest. */
static fm_bytes read_header(Datum vector, void *header, size_t header_size)
{
    const struct varlena *value = PG_DETOAST_DATUM_PACKED(vector);
    check_layout(VARSIZE_ANY_EXHDR(value) >= header_size);
    memcpy(header, VARDATA_ANY(value), header_size);
    return (fm_bytes){VARDATA_ANY(value) + header_size, VARSIZE_ANY_EXHDR(value) - header_size};
}

/*
 * Moves the sign, exponent and fraction of a finite half to their positions in a double, and
 * corrects the exponent's bias. The subtraction normalizes a subnormal half.
 */
static inline double convert_half(uint16 half)
{
    const bool is_subnormal = !(half & 0x7C00);
    const uint64 bits = ((uint64)(half & 0x7FFF) << 42) + ((uint64)(1008 + is_subnormal) << 52);
    double magnitude;
    memcpy(&magnitude, &bits, sizeof magnitude);
    return (magnitude - is_subnormal * 0x1p-14) * (1 - (half >> 15) * 2);
}

int fmpg_convert_vector(const fmpg_column_binding *binding, Datum vector, double *out, int count)
{
    if (binding->vector_format == FMPG_VECTOR_CAST)
        return convert_with_cast(binding, vector, out, count);
    dense_header header;
    const fm_bytes elements = read_header(vector, &header, sizeof header);
    const bool is_half = binding->vector_format == FMPG_VECTOR_FLOAT16;
    check_layout(header.dimension >= 0 &&
                 elements.size == header.dimension * (is_half ? sizeof(uint16) : sizeof(float)));
    if (header.dimension != count)
        return header.dimension;
    if (!is_half)
        fmpg_widen_floats(elements.data, out, count);
    for (int i = 0; is_half && i < count; i++) {
        uint16 half;
        memcpy(&half, (const char *)elements.data + i * sizeof half, sizeof half);
        out[i] = convert_half(half);
    }
    return count;
}

/* Advances *text past `character` and the spaces around it, if that is next. */
static bool skip_character(const char **text, char character)
{
    const char *next = *text + strspn(*text, " ");
    if (*next != character)
        return false;
    *text = next + 1 + strspn(next + 1, " ");
    return true;
}

/* Elements are rounded to single precision, so that they equal those of the binary form. */
static bool take_element(const char **text, float *element)
{
    char *end;
    *element = strtof(*text, &end);
    const bool is_valid = end != *text && isfinite(*element);
    *text = end;
    return is_valid;
}

static bool take_positive_integer(const char **text, int32 *number)
{
    char *end;
    const long long value = strtoll(*text, &end, 10);
    *number = (int32)value;
    *text = end;
    return value > 0 && value <= PG_INT32_MAX;
}

int fmpg_parse_vector(const char *text, double *out, int count)
{
    const char closing_bracket = skip_character(&text, '[')   ? ']'
                                 : skip_character(&text, '{') ? '}'
                                 : skip_character(&text, '(') ? ')'
                                                              : '\0';
    if (!closing_bracket)
        return -1;
    int n_elements = 0;
    do {
        float element;
        CHECK_FOR_INTERRUPTS();
        if (!take_element(&text, &element))
            return -1;
        if (n_elements < count)
            out[n_elements] = element;
        n_elements++;
    } while (skip_character(&text, ','));
    return skip_character(&text, closing_bracket) && !*text ? n_elements : -1;
}

fmpg_sparse_value fmpg_convert_sparsevec(Datum sparsevec)
{
    sparse_header header;
    const fm_bytes arrays = read_header(sparsevec, &header, sizeof header);
    check_layout(header.dimension > 0 && header.n_non_zeros >= 0 &&
                 arrays.size == header.n_non_zeros * sizeof(fm_sparse_entry));
    const char *indexes = arrays.data, *values = indexes + header.n_non_zeros * sizeof(int32);
    fm_sparse_entry *entries = palloc(arrays.size);
    size_t count = 0;
    for (int32 i = 0, previous_index = -1; i < header.n_non_zeros; i++) {
        fm_sparse_entry *entry = &entries[count];
        memcpy(&entry->index, indexes + i * sizeof(int32), sizeof(int32));
        memcpy(&entry->value, values + i * sizeof(float), sizeof(float));
        check_layout(entry->index > previous_index && entry->index < header.dimension &&
                     isfinite(entry->value));
        previous_index = entry->index;
        count += entry->value != 0;
    }
    return (fmpg_sparse_value){header.dimension, {entries, count}};
}

bool fmpg_parse_sparsevec(const char *text, fmpg_sparse_value *out)
{
    /* An element takes at least 4 characters, as in `1:2,`. */
    fm_sparse_entry *entries = palloc((strlen(text) / 4 + 1) * sizeof *entries);
    size_t count = 0;
    int32 last_number = 0; /* 1-based */
    if (!skip_character(&text, '{'))
        return false;
    while (!skip_character(&text, '}')) {
        int32 number;
        float value;
        CHECK_FOR_INTERRUPTS();
        if ((last_number && !skip_character(&text, ',')) ||
            !take_positive_integer(&text, &number) || number <= last_number ||
            !skip_character(&text, ':') || !take_element(&text, &value))
            return false;
        if (value != 0)
            entries[count++] = (fm_sparse_entry){number - 1, value};
        last_number = number;
    }
    out->non_zeros = (fm_sparse_vector){entries, count};
    return skip_character(&text, '/') && take_positive_integer(&text, &out->dimension) && !*text &&
           last_number <= out->dimension;
}
