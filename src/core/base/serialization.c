/* Writing and validating the stored format. */
#include "c.h"

#include "port/pg_crc32c.h"

#include "core/base/serialization.h"

#include <math.h>

#ifdef WORDS_BIGENDIAN
#error "the stored format is little-endian and is read in place"
#endif

#define MAX_FIELDS 1000
#define CHECKSUM_CHUNK_BYTES ((size_t)8 << 20)
#define ALIGN_8(size) (((size) + 7) & ~(size_t)7)

typedef struct value_header {
    char magic[4];
    uint32_t version;
    uint32_t size;
    uint32_t checksum; /* CRC-32C of all that follows */
} value_header;

/* Followed by the zero-terminated name and then the values, each padded to 8 bytes. */
typedef struct field_header {
    uint32_t count;
    uint8_t type;
    uint8_t name_length;
    char name[];
} field_header;

static const struct {
    const char *magic;
    const char *noun;
    size_t limit;
    const char *source_hint;
    const char *size_hint;
} content_types[] = {
    [FM_MODEL] = {"FITM", "model", FM_MAX_MODEL_BYTES,
                  "A model comes from an ml_train aggregate, ml_model() or ml_import().",
                  "Train a smaller model: fewer or shallower trees, or for knn and svm fewer rows "
                  "or columns."},
    [FM_STATE] = {"FITS", "training state", FM_MAX_STATE_BYTES,
                  "A state comes from an ml_partial aggregate or ml_merge().",
                  "Train with ml_fit(), or set max_parallel_workers_per_gather to 0."},
};

static const uint8_t element_sizes[] = {
    [FM_F64] = 8, [FM_F32] = 4,  [FM_I64] = 8,   [FM_I32] = 4,
    [FM_U8] = 1,  [FM_BOOL] = 1, [FM_TEXTS] = 1, [FM_NESTED] = 1,
};

static size_t get_values_offset(size_t name_length)
{
    return ALIGN_8(offsetof(field_header, name) + name_length + 1);
}

/* `ctx` is used only to check for interrupts, and may be NULL. */
static uint32_t compute_checksum(fm_context *ctx, const char *bytes, size_t size)
{
    pg_crc32c crc;
    INIT_CRC32C(crc);
    for (size_t position = sizeof(value_header); position < size;
         position += CHECKSUM_CHUNK_BYTES) {
        if (ctx)
            fm_check_interrupts(ctx);
        COMP_CRC32C(crc, bytes + position, FM_MIN(CHECKSUM_CHUNK_BYTES, size - position));
    }
    FIN_CRC32C(crc);
    return crc;
}

static void finish_header(fm_context *ctx, char *bytes, size_t size)
{
    uint32_t words[] = {(uint32_t)size, compute_checksum(ctx, bytes, size)};
    memcpy(bytes + offsetof(value_header, size), words, sizeof words);
}

void fm_update_header(void *bytes, size_t size)
{
    FM_ASSERT(size >= FM_HEADER_BYTES);
    finish_header(NULL, bytes, size);
}

struct fm_writer {
    fm_context *ctx;
    fm_content_type content;
    char *bytes;
    size_t size;
    size_t capacity;
};

fm_writer *fm_writer_new(fm_context *ctx, fm_content_type content)
{
    fm_writer *out = FM_NEW(ctx, fm_writer, 1);
    *out = (fm_writer){ctx, content, FM_NEW(ctx, char, 4096), sizeof(value_header), 4096};
    value_header header = {.version = 1};
    memcpy(header.magic, content_types[content].magic, sizeof header.magic);
    memcpy(out->bytes, &header, sizeof header);
    return out;
}

fm_context *fm_writer_get_context(const fm_writer *out)
{
    return out->ctx;
}

void fm_writer_require_version(fm_writer *out, uint32_t version)
{
    FM_ASSERT(version >= 1 && version <= FM_MAX_FORMAT_VERSION);
    value_header *header = (value_header *)out->bytes;
    header->version = FM_MAX(header->version, version);
}

/* Appends a field that holds a copy of `values`, or zeros if `values` is NULL. */
static void *add_field(fm_writer *out, const char *name, fm_field_type type, const char *values,
                       size_t count)
{
    size_t limit = content_types[out->content].limit;
    size_t name_length = strlen(name);
    size_t offset = get_values_offset(name_length);
    size_t bytes = FM_MIN(count, limit) * element_sizes[type];
    size_t end = out->size + offset + ALIGN_8(bytes);
    if (end > limit)
        fm_fail(out->ctx, FM_LIMIT_EXCEEDED, content_types[out->content].size_hint,
                "the %s would be larger than the limit of %zu MB", content_types[out->content].noun,
                limit >> 20);
    if (name_length > UINT8_MAX)
        fm_fail(out->ctx, FM_LIMIT_EXCEEDED, "The maximum length is 255 bytes.",
                "field name is too long");
    if (end > out->capacity) {
        size_t capacity = end + FM_MIN(end, end / 8 + 65536);
        out->bytes = fm_realloc(out->ctx, out->bytes, capacity, 1);
        out->capacity = capacity;
    }
    if (type == FM_NESTED)
        fm_writer_require_version(out, 2);
    field_header *field = memset(out->bytes + out->size, 0, offset);
    memset(out->bytes + end - 8, 0, 8);
    field->count = (uint32_t)count;
    field->type = (uint8_t)type;
    field->name_length = (uint8_t)name_length;
    memcpy(field->name, name, name_length + 1);
    out->size = end;
    fm_copy_or_zero(out->ctx, (char *)field + offset, values, bytes);
    return (char *)field + offset;
}

void *fm_put_zeros(fm_writer *out, const char *name, fm_field_type type, size_t count)
{
    return add_field(out, name, type, NULL, count);
}

void fm_put_array(fm_writer *out, const char *name, fm_field_type type, const void *values,
                  size_t count)
{
    add_field(out, name, type, values, count);
}

void fm_put_texts(fm_writer *out, const char *name, const char *const *values, size_t count)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += strlen(values[i]) + 1;
    char *next = fm_put_zeros(out, name, FM_TEXTS, bytes);
    for (size_t i = 0; i < count; i++)
        next = stpcpy(next, values[i]) + 1;
}

void fm_put_number(fm_writer *out, const char *name, double value)
{
    fm_put_array(out, name, FM_F64, &value, 1);
}

void fm_put_integer(fm_writer *out, const char *name, int64_t value)
{
    fm_put_array(out, name, FM_I64, &value, 1);
}

void fm_put_bool(fm_writer *out, const char *name, bool value)
{
    fm_put_array(out, name, FM_BOOL, &value, 1);
}

void fm_put_text(fm_writer *out, const char *name, const char *value)
{
    fm_put_texts(out, name, &value, 1);
}

void fm_put_bytes(fm_writer *out, const char *name, fm_bytes bytes)
{
    fm_put_array(out, name, FM_U8, bytes.data, bytes.size);
}

void fm_put_nested(fm_writer *out, const char *name, const fm_bytes *values, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += values[i].size;
    char *next = fm_put_zeros(out, name, FM_NESTED, size);
    for (size_t i = 0; i < count; next += values[i++].size)
        fm_copy_or_zero(out->ctx, next, values[i].data, values[i].size);
}

fm_bytes fm_writer_finish(fm_writer *out)
{
    FM_ASSERT(out->size % 8 == 0 && out->size <= out->capacity);
    finish_header(out->ctx, out->bytes, out->size);
    return (fm_bytes){out->bytes, out->size};
}

static _Noreturn void fail_corrupt(const fm_reader *in, const char *detail)
{
    fm_fail_detail(in->ctx, FM_CORRUPT_DATA,
                   fm_format(in->ctx, "%s is corrupt", content_types[in->content].noun), detail,
                   "Restore it from a backup, or train it again.");
}

void fm_check_field(const fm_reader *in, bool is_valid, const char *name)
{
    if (!is_valid)
        fail_corrupt(in, fm_format(in->ctx, "Its field \"%s\" is missing or not valid.", name));
}

static void check_header(const fm_reader *in, fm_bytes bytes)
{
    const value_header *header = bytes.data;
    const char *noun = content_types[in->content].noun;
    if (bytes.size < sizeof(value_header) ||
        memcmp(header->magic, content_types[in->content].magic, 4) != 0)
        fm_fail(in->ctx, FM_CORRUPT_DATA, content_types[in->content].source_hint,
                "value is not a fitmodel %s, or is corrupt", noun);
    if (header->version < 1 || header->version > FM_MAX_FORMAT_VERSION)
        fm_fail(in->ctx, FM_CORRUPT_DATA, "Upgrade the fitmodel extension, or train it again.",
                "%s is corrupt, or its format version %u requires a newer version of fitmodel",
                noun, header->version);
    if (header->size != bytes.size || bytes.size % 8 ||
        bytes.size > content_types[in->content].limit)
        fail_corrupt(in, fm_format(in->ctx, "Its size is %zu bytes, but its header specifies %u.",
                                   bytes.size, header->size));
    if (header->checksum != compute_checksum(in->ctx, bytes.data, bytes.size))
        fail_corrupt(in, "Its checksum does not match.");
}

static bool has_valid_values(const fm_reader *in, const fm_field *field)
{
    const char *bytes = field->data;
    if (field->type == FM_BOOL)
        for (size_t i = 0; i < field->count; i++)
            if (bytes[i] & ~1)
                return false;
    if (field->type != FM_TEXTS || !field->count)
        return true;
    if (bytes[field->count - 1])
        return false;
    for (size_t position = 0, length; position < field->count; position += length + 1) {
        fm_check_interrupts(in->ctx);
        length = strlen(bytes + position);
        if (!fm_is_utf8(bytes + position, length))
            return false;
    }
    return true;
}

/* Returns the field's stored size. `remaining` is the number of bytes from `stored` to the end. */
static size_t read_field(const fm_reader *in, const field_header *stored, size_t remaining,
                         fm_field *field)
{
    FM_ASSERT(remaining >= 8 && remaining % 8 == 0);
    size_t offset = get_values_offset(stored->name_length);
    if (offset > remaining || stored->type > (in->version == 1 ? FM_TEXTS : FM_NESTED) ||
        (uint64_t)stored->count * element_sizes[stored->type] > remaining - offset ||
        stored->name[stored->name_length] || !fm_is_utf8(stored->name, stored->name_length))
        fail_corrupt(in, "A field's header is not valid.");
    *field = (fm_field){stored->name, stored->type, stored->count, (const char *)stored + offset};
    fm_check_field(in, has_valid_values(in, field), field->name);
    return offset + ALIGN_8(field->count * element_sizes[field->type]);
}

fm_reader fm_reader_open(fm_context *ctx, fm_content_type content, fm_bytes bytes)
{
    fm_reader in = {.ctx = ctx, .content = content};
    check_header(&in, bytes);
    in.version = ((const value_header *)bytes.data)->version;
    for (size_t position = sizeof(value_header); position < bytes.size; in.n_fields++) {
        if (in.n_fields == MAX_FIELDS)
            fail_corrupt(&in,
                         fm_format(ctx, "It has too many fields; the maximum is %d.", MAX_FIELDS));
        if (in.n_fields % 48 == 0)
            in.fields = fm_realloc(ctx, in.fields, in.n_fields + 48, sizeof(fm_field));
        position += read_field(&in, (const field_header *)((const char *)bytes.data + position),
                               bytes.size - position, &in.fields[in.n_fields]);
    }
    return in;
}

fm_reader fm_reader_open_nested(const fm_reader *parent, fm_bytes bytes)
{
    if (parent->depth == FM_MAX_NESTING_DEPTH)
        fail_corrupt(parent, fm_format(parent->ctx, "Its nesting depth exceeds the maximum of %d.",
                                       FM_MAX_NESTING_DEPTH));
    fm_reader in = fm_reader_open(parent->ctx, parent->content, bytes);
    in.depth = parent->depth + 1;
    return in;
}

fm_bytes fm_take_stored_value(fm_bytes *remaining)
{
    /* With an invalid size, return all remaining bytes, which the reader then rejects. */
    value_header header = {0};
    if (remaining->size >= sizeof header)
        memcpy(&header, remaining->data, sizeof header);
    size_t size = header.size;
    fm_bytes first = {remaining->data, size && size <= remaining->size ? size : remaining->size};
    *remaining =
        (fm_bytes){(const char *)remaining->data + first.size, remaining->size - first.size};
    return first;
}

const fm_field *fm_find_field(const fm_reader *in, const char *name)
{
    for (size_t i = 0; i < in->n_fields; i++)
        if (in->fields[i].name[0] == name[0] && strcmp(in->fields[i].name, name) == 0)
            return &in->fields[i];
    return NULL;
}

const void *fm_get_array_and_count(const fm_reader *in, const char *name, fm_field_type type,
                                   size_t *count)
{
    const fm_field *field = fm_find_field(in, name);
    fm_check_field(in, field && field->type == type, name);
    *count = field->count;
    return field->data;
}

const void *fm_get_array(const fm_reader *in, const char *name, fm_field_type type, size_t count)
{
    size_t stored_count;
    const void *values = fm_get_array_and_count(in, name, type, &stored_count);
    fm_check_field(in, stored_count == count, name);
    return values;
}

const double *fm_get_finite_array(const fm_reader *in, const char *name, size_t count)
{
    const double *values = fm_get_array(in, name, FM_F64, count);
    bool all_finite = true;
    for (size_t i = 0; i < count; i++)
        all_finite &= isfinite(values[i]) != 0;
    fm_check_field(in, all_finite, name);
    return values;
}

const int32_t *fm_get_indexes(const fm_reader *in, const char *name, size_t count, int32_t min,
                              int32_t max)
{
    const int32_t *values = fm_get_array(in, name, FM_I32, count);
    bool in_range = true;
    for (size_t i = 0; i < count; i++)
        in_range &= values[i] >= min && values[i] <= max;
    fm_check_field(in, in_range, name);
    return values;
}

static const char *const *split_texts(fm_context *ctx, const char *bytes, size_t size,
                                      size_t *count)
{
    *count = 0;
    for (size_t position = 0; position < size; position++)
        *count += !bytes[position];
    const char **texts = FM_NEW(ctx, const char *, *count);
    for (size_t i = 0; i < *count; i++, bytes += strlen(bytes) + 1)
        texts[i] = bytes;
    return texts;
}

const char *const *fm_get_texts(const fm_reader *in, const char *name, size_t *count)
{
    size_t size;
    const char *bytes = fm_get_array_and_count(in, name, FM_TEXTS, &size);
    return split_texts(in->ctx, bytes, size, count);
}

double fm_get_number(const fm_reader *in, const char *name)
{
    return *(const double *)fm_get_array(in, name, FM_F64, 1);
}

int64_t fm_get_integer(const fm_reader *in, const char *name, int64_t min, int64_t max)
{
    int64_t value = *(const int64_t *)fm_get_array(in, name, FM_I64, 1);
    fm_check_field(in, value >= min && value <= max, name);
    return value;
}

bool fm_get_bool(const fm_reader *in, const char *name)
{
    return *(const bool *)fm_get_array(in, name, FM_BOOL, 1);
}

const char *fm_get_text(const fm_reader *in, const char *name)
{
    size_t size;
    const char *text = fm_get_array_and_count(in, name, FM_TEXTS, &size);
    fm_check_field(in, size && strlen(text) == size - 1, name);
    return text;
}

fm_bytes fm_get_bytes(const fm_reader *in, const char *name)
{
    fm_bytes bytes;
    bytes.data = fm_get_array_and_count(in, name, FM_U8, &bytes.size);
    return bytes;
}

fm_bytes fm_get_nested(const fm_reader *in, const char *name)
{
    fm_bytes bytes;
    bytes.data = fm_get_array_and_count(in, name, FM_NESTED, &bytes.size);
    return bytes;
}

static fm_json convert_element_to_json(const fm_field *field, size_t i)
{
    switch (field->type) {
    case FM_F64:
        return fm_json_make_number(((const double *)field->data)[i]);
    case FM_F32:
        return fm_json_make_number(((const float *)field->data)[i]);
    case FM_I64:
        return fm_json_make_number((double)((const int64_t *)field->data)[i]);
    case FM_I32:
        return fm_json_make_number(((const int32_t *)field->data)[i]);
    case FM_BOOL:
        return fm_json_make_bool(((const bool *)field->data)[i]);
    default:
        return fm_json_make_number(((const uint8_t *)field->data)[i]);
    }
}

fm_json fm_field_to_json(fm_context *ctx, const fm_field *field, bool unwrap)
{
    fm_json array = FM_ARRAY;
    if (field->type == FM_TEXTS) {
        size_t count;
        const char *const *texts = split_texts(ctx, field->data, field->count, &count);
        array = fm_json_make_text_array(ctx, texts, count);
    } else {
        for (size_t i = 0; i < field->count; i++) {
            fm_check_interrupts(ctx);
            fm_json_push(ctx, &array, convert_element_to_json(field, i));
        }
    }
    return unwrap && array.count == 1 ? array.items[0] : array;
}
