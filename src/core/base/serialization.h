/*
 * The stored format: a checksummed list of named, typed arrays. Models and training states both use
 * it, and docs/format.md gives the layout. A writer and its bytes live as long as its context. A
 * reader lives as long as its context, and points into the bytes that it was opened on.
 */
#ifndef FM_BASE_SERIALIZATION_H
#define FM_BASE_SERIALIZATION_H

#include "core/base/json.h"

#define FM_MAX_MODEL_BYTES ((size_t)256 << 20)
#define FM_MAX_STATE_BYTES ((size_t)1000 << 20)
#define FM_HEADER_BYTES 16
#define FM_MAX_FORMAT_VERSION 2
/* The maximum depth of nested values. A top-level value has depth 0. */
#define FM_MAX_NESTING_DEPTH 4

typedef enum fm_content_type {
    FM_MODEL,
    FM_STATE
} fm_content_type;

/* These values are stored. */
typedef enum fm_field_type {
    FM_F64,
    FM_F32,
    FM_I64,
    FM_I32,
    FM_U8,
    FM_BOOL,  /* a byte, 0 or 1 */
    FM_TEXTS, /* zero-terminated UTF-8 strings, concatenated */
    FM_NESTED /* complete stored values, concatenated; requires format version 2 */
} fm_field_type;

typedef struct fm_bytes {
    const void *data;
    size_t size;
} fm_bytes;

typedef struct fm_writer fm_writer;

/* The buffer is allocated by this call, so a release to a later mark does not free it. */
fm_writer *fm_writer_new(fm_context *ctx, fm_content_type content);
fm_context *fm_writer_get_context(const fm_writer *out);
/* Returns `count` zeroed, 8-byte aligned elements, which are valid until the next field is put. */
void *fm_put_zeros(fm_writer *out, const char *name, fm_field_type type, size_t count);
void fm_put_array(fm_writer *out, const char *name, fm_field_type type, const void *values,
                  size_t count);
void fm_put_texts(fm_writer *out, const char *name, const char *const *values, size_t count);
void fm_put_number(fm_writer *out, const char *name, double value);
void fm_put_integer(fm_writer *out, const char *name, int64_t value);
void fm_put_bool(fm_writer *out, const char *name, bool value);
void fm_put_text(fm_writer *out, const char *name, const char *value);
void fm_put_bytes(fm_writer *out, const char *name, fm_bytes bytes);
/* Puts `count` finished values as one FM_NESTED field. */
void fm_put_nested(fm_writer *out, const char *name, const fm_bytes *values, size_t count);
/*
 * A value has format version 1 unless this raises it. Call it with any field that predictions
 * depend on and that a reader of an earlier version would ignore. An FM_NESTED field calls it
 * implicitly.
 */
void fm_writer_require_version(fm_writer *out, uint32_t version);
fm_bytes fm_writer_finish(fm_writer *out);
/* For tests that modify stored bytes: recomputes the length and checksum in the header. */
void fm_update_header(void *bytes, size_t size);

typedef struct fm_field {
    const char *name;
    fm_field_type type;
    size_t count; /* of elements, or of bytes for FM_TEXTS and FM_NESTED */
    const void *data;
} fm_field;

typedef struct fm_reader {
    fm_context *ctx;
    fm_content_type content;
    uint32_t version;
    int32_t depth;
    size_t n_fields;
    fm_field *fields;
} fm_reader;

/* Validates the header, the checksum and every length. `bytes` must be 8-byte aligned. */
fm_reader fm_reader_open(fm_context *ctx, fm_content_type content, fm_bytes bytes);
/* Opens a value that is stored inside `parent`. Fails beyond FM_MAX_NESTING_DEPTH. */
fm_reader fm_reader_open_nested(const fm_reader *parent, fm_bytes bytes);
/* Removes the first of several concatenated values from `remaining`, and returns it. */
fm_bytes fm_take_stored_value(fm_bytes *remaining);
/* NULL if absent. */
const fm_field *fm_find_field(const fm_reader *in, const char *name);

/* These fail with FM_CORRUPT_DATA if the field is absent or has the wrong type, count or range. */
const void *fm_get_array(const fm_reader *in, const char *name, fm_field_type type, size_t count);
const void *fm_get_array_and_count(const fm_reader *in, const char *name, fm_field_type type,
                                   size_t *count);
const double *fm_get_finite_array(const fm_reader *in, const char *name, size_t count);
const int32_t *fm_get_indexes(const fm_reader *in, const char *name, size_t count, int32_t min,
                              int32_t max);
const char *const *fm_get_texts(const fm_reader *in, const char *name, size_t *count);
double fm_get_number(const fm_reader *in, const char *name);
int64_t fm_get_integer(const fm_reader *in, const char *name, int64_t min, int64_t max);
bool fm_get_bool(const fm_reader *in, const char *name);
const char *fm_get_text(const fm_reader *in, const char *name);
fm_bytes fm_get_bytes(const fm_reader *in, const char *name);
/* The contents of an FM_NESTED field, for fm_take_stored_value(). */
fm_bytes fm_get_nested(const fm_reader *in, const char *name);
/* Fails with FM_CORRUPT_DATA unless `is_valid`, and reports the field `name`. */
void fm_check_field(const fm_reader *in, bool is_valid, const char *name);

/* A field's values as a JSON array. With `unwrap`, a single value is returned as a scalar. */
fm_json fm_field_to_json(fm_context *ctx, const fm_field *field, bool unwrap);

#endif
