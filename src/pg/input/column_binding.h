/*
 * The binding of a column's SQL type, and the conversion of its values to numbers and labels.
 *
 * Training, scoring, metrics and drift resolve each column's type once with fmpg_bind_column(), and
 * convert its Datums with the functions below, so a value has the same number and the same label
 * everywhere. Only this module knows how a source type is stored.
 *
 * A binding owns no memory, may be copied, and is valid as long as its SQL type exists.
 */
#ifndef FMPG_INPUT_COLUMN_BINDING_H
#define FMPG_INPUT_COLUMN_BINDING_H

#include "pg/common/glue.h"

#include "access/tupmacs.h"
#include "catalog/pg_type.h"

#include "core/ingest/layout.h"

struct JsonbValue;

/* How a scalar or an array element is decoded. */
typedef enum fmpg_decoder {
    FMPG_DECODE_NONE, /* the type is unsupported, JSON or a sparse vector */
    FMPG_DECODE_FLOAT8,
    FMPG_DECODE_FLOAT4,
    FMPG_DECODE_INT2,
    FMPG_DECODE_INT4,
    FMPG_DECODE_INT8,
    FMPG_DECODE_BOOL,
    FMPG_DECODE_NUMERIC,
    FMPG_DECODE_MONEY,
    FMPG_DECODE_DATE,
    FMPG_DECODE_TIMESTAMP,
    FMPG_DECODE_TIME,
    FMPG_DECODE_TIMETZ,
    FMPG_DECODE_INTERVAL,
    FMPG_DECODE_TEXT,           /* a varlena whose bytes are the label */
    FMPG_DECODE_BPCHAR,         /* the same, without its trailing spaces */
    FMPG_DECODE_TSVECTOR,       /* the label is its lexemes */
    FMPG_DECODE_OUTPUT_FUNCTION /* the label is the result of the type's output function */
} fmpg_decoder;

/* How a type that is not an SQL array holds an array of numbers. */
typedef enum fmpg_vector_format {
    FMPG_NO_VECTOR,
    FMPG_VECTOR_FLOAT32, /* pgvector's vector */
    FMPG_VECTOR_FLOAT16, /* pgvector's halfvec */
    FMPG_VECTOR_CAST     /* any type with a cast to real[] */
} fmpg_vector_format;

/*
 * For an array or a list, the fields but is_array and `container` describe the element type. A
 * vector has the binding of real[], with its own base_type.
 */
typedef struct fmpg_column_binding {
    Oid base_type;            /* with domains resolved */
    bool is_supported;        /* if false, the fields below are zero */
    bool is_array;            /* of numbers; an array of labels is an FM_CONTAINER_LIST */
    bool is_single_precision; /* labels use the shortest digits that identify a float4 */
    fm_source_type source_type;
    fmpg_decoder decoder;
    Oid output_function; /* for FMPG_DECODE_OUTPUT_FUNCTION */
    int16 length;        /* typlen */
    char align;          /* typalign */
    bool by_value;       /* typbyval */
    fm_container container;
    fmpg_vector_format vector_format;
    Oid cast_function,
        cast_user; /* for FMPG_VECTOR_CAST: its function, and a role that trusts it */
} fmpg_column_binding;

/* An unsupported type is not an error here, so that each caller can report it in its context. */
fmpg_column_binding fmpg_bind_column(Oid type);
/* Reads a value of any type as the label that its output function prints. */
fmpg_column_binding fmpg_bind_as_text(Oid type);
static inline fmpg_column_binding fmpg_bind_container(Oid type, fm_container container)
{
    return (fmpg_column_binding){type, .is_supported = true, .source_type = FM_SOURCE_TEXT,
                                 .length = -1, .container = container};
}

/* The binding of the float8 values that fmpg_convert_array() produces from `array_binding`. */
fmpg_column_binding fmpg_bind_decoded_elements(const fmpg_column_binding *array_binding);
/* Sets *datum to a jsonb string, number or boolean. A container gets an unsupported binding. */
const fmpg_column_binding *fmpg_bind_json_scalar(const struct JsonbValue *value, Datum *datum);

/* The core's description of a column of `type`. `name` is in the database encoding. */
fm_column fmpg_describe_column(fm_context *ctx, const char *name, Oid type,
                               const fmpg_column_binding *binding);

static inline bool fmpg_is_scalar(const fmpg_column_binding *binding)
{
    return binding->is_supported && !binding->is_array && !binding->container;
}

/* Whether the values are SQL arrays, of numbers or of labels. */
static inline bool fmpg_is_sql_array(const fmpg_column_binding *binding)
{
    return (binding->is_array && !binding->vector_format) ||
           binding->container == FM_CONTAINER_LIST;
}

static inline bool fmpg_has_time_zone(const fmpg_column_binding *binding)
{
    return binding->base_type == TIMESTAMPTZOID;
}

/* Whether the values, or the array elements, of a supported type convert to numbers. */
static inline bool fmpg_is_number(const fmpg_column_binding *binding)
{
    return binding->source_type < FM_SOURCE_TEXT;
}

/* A float, an integer or a boolean, as opposed to money and times. */
static inline bool fmpg_is_unitless_number(const fmpg_column_binding *binding)
{
    return binding->source_type <= FM_SOURCE_BOOLEAN;
}

/* Whether a value is a double already, so that the caller may copy it without conversion. */
static inline bool fmpg_is_float8(const fmpg_column_binding *binding)
{
    return binding->decoder == FMPG_DECODE_FLOAT8 && !binding->is_array;
}

/* Whether a value is a varlena string. */
static inline bool fmpg_is_string(const fmpg_column_binding *binding)
{
    return !binding->container &&
           (binding->decoder == FMPG_DECODE_TEXT || binding->decoder == FMPG_DECODE_BPCHAR);
}

/* The value, or array element, that is stored at the aligned address `data`. */
static inline Datum fmpg_fetch_value(const fmpg_column_binding *binding, const char *data)
{
    return fetch_att(data, binding->by_value, binding->length);
}

/* The out-of-line part of fmpg_convert_to_number(). */
double fmpg_decode_number(fmpg_decoder decoder, Datum value);

/* Requires fmpg_is_number(). Times become seconds. Infinity and NaN are preserved. */
static inline double fmpg_convert_to_number(const fmpg_column_binding *binding, Datum value)
{
    if (binding->decoder == FMPG_DECODE_FLOAT8)
        return DatumGetFloat8(value);
    if (binding->decoder == FMPG_DECODE_BOOL)
        return DatumGetBool(value);
    return fmpg_decode_number(binding->decoder, value);
}

/*
 * The class or level label of a supported scalar, in UTF-8 and without a terminator. The result
 * points into `value` or is allocated in the current memory context.
 */
fm_bytes fmpg_convert_to_label(const fmpg_column_binding *binding, Datum value);
/* The same in the database encoding, so that no byte sequence is an error. */
fm_bytes fmpg_convert_to_server_label(const fmpg_column_binding *binding, Datum value);

/*
 * Returns the number of elements in `array`. If that equals `count`, also converts them into `out`,
 * with NaN for NULL.
 */
int fmpg_convert_array(const fmpg_column_binding *binding, Datum array, double *out, int count);

static inline int fmpg_count_array_elements(const fmpg_column_binding *binding, Datum array)
{
    return fmpg_convert_array(binding, array, NULL, -1);
}

/* `floats` may be unaligned. */
static inline void fmpg_widen_floats(const void *floats, double *out, int count)
{
    for (int i = 0; i < count; i++) {
        float element;
        memcpy(&element, (const char *)floats + i * sizeof element, sizeof element);
        out[i] = element;
    }
}

/*
 * Flattens a container, or an array of integers, to the cell of an FM_DOCUMENT feature. A JSON null
 * gives NaN, as does an integer array whose elements are all NULL. Defined in documents.c.
 */
double fmpg_convert_to_document(fm_heap *heap, const char *column_name,
                                const fmpg_column_binding *binding, Datum value);

/*
 * A direct-mapped cache from by-value Datums, such as enum OIDs or 0/1, to level codes, so that
 * each label is formatted and looked up once. A new `generation` invalidates all entries.
 */
#define FMPG_LEVEL_CACHE_BITS 5

typedef struct fmpg_level_cache_entry {
    uint64 generation; /* 0 if the entry is unused */
    Datum value;
    int32 code;
} fmpg_level_cache_entry;

typedef struct fmpg_level_cache {
    fmpg_level_cache_entry entries[1 << FMPG_LEVEL_CACHE_BITS];
} fmpg_level_cache;

/* NULL for a by-reference type, whose Datum does not identify its value. */
fmpg_level_cache *fmpg_level_cache_new(fm_context *ctx, const fmpg_column_binding *binding);

/* The only entry that can hold `value`, by Fibonacci hashing. */
static inline fmpg_level_cache_entry *fmpg_get_level_cache_entry(fmpg_level_cache *cache,
                                                                 Datum value)
{
    return &cache->entries[(value * UINT64_C(0x9E3779B97F4A7C15)) >> (64 - FMPG_LEVEL_CACHE_BITS)];
}

#endif
