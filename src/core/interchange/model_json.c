/*
 * Converts a model's fields to JSON and back. The text round-trips through jsonb and JavaScript:
 * the fields are an array, to keep their order, and a number that is not exactly representable is a
 * string.
 */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/interchange/export.h"
#include "core/model/migration.h"

static const char *const type_names[] = {
    [FM_F64] = "f64", [FM_F32] = "f32",   [FM_I64] = "i64",     [FM_I32] = "i32",
    [FM_U8] = "u8",   [FM_BOOL] = "bool", [FM_TEXTS] = "texts", [FM_NESTED] = "models",
};

static void append_string(fm_text *out, const char *string)
{
    fm_json value = fm_json_make_text(string);

    fm_json_print(out, &value);
}

static void append_number(fm_text *out, double value)
{
    if (isfinite(value) && (value != 0 || !signbit(value)))
        fm_text_append_number(out, value);
    else
        fm_text_printf(out, "\"%s%s\"", signbit(value) ? "-" : "",
                       isnan(value)   ? "NaN"
                       : isinf(value) ? "Infinity"
                                      : "0");
}

static void append_document(fm_text *out, const fm_reader *in);

static void append_nested_document(fm_text *out, const fm_reader *parent, fm_bytes bytes)
{
    /* The context that loaded the model may outlive this call, so do not allocate on it. */
    fm_reader in = *parent;
    in.ctx = out->ctx;
    in = fm_reader_open_nested(&in, bytes);
    append_document(out, &in);
    fm_free(out->ctx, in.fields);
}

/* Appends the element at index `i` of `field`, and returns the index of the next. */
static size_t append_element(fm_text *out, const fm_reader *in, const fm_field *field, size_t i)
{
    const char *bytes = field->data;
    long long integer;

    switch (field->type) {
    case FM_F64:
        append_number(out, ((const double *)field->data)[i]);
        break;
    case FM_F32:
        append_number(out, ((const float *)field->data)[i]);
        break;
    case FM_I64:
        integer = ((const int64_t *)field->data)[i];
        fm_text_printf(out, fabs((double)integer) < 0x1p53 ? "%lld" : "\"%lld\"", integer);
        break;
    case FM_I32:
        append_number(out, ((const int32_t *)field->data)[i]);
        break;
    case FM_U8:
        append_number(out, (uint8_t)bytes[i]);
        break;
    case FM_BOOL:
        fm_text_append(out, bytes[i] ? "true" : "false");
        break;
    case FM_TEXTS:
        append_string(out, bytes + i);
        return i + strlen(bytes + i) + 1;
    case FM_NESTED: {
        const fm_bytes nested = fm_take_stored_value(&(fm_bytes){bytes + i, field->count - i});

        append_nested_document(out, in, nested);
        return i + nested.size;
    }
    }
    return i + 1;
}

static void append_document(fm_text *out, const fm_reader *in)
{
    fm_text_printf(out, "{\"format\": \"fitmodel\", \"version\": %u, \"fields\": [", in->version);
    for (size_t f = 0; f < in->n_fields; f++) {
        const fm_field *field = &in->fields[f];

        fm_text_append(out, f == 0 ? "\n{\"name\": " : ",\n{\"name\": ");
        append_string(out, field->name);
        if (fm_is_version_1_nested_model(in, field)) {
            fm_text_append(out, ", \"type\": \"model\", \"model\": ");
            append_nested_document(out, in, (fm_bytes){field->data, field->count});
            fm_text_append(out, "}");
            continue;
        }
        fm_text_printf(out, ", \"type\": \"%s\", \"values\": [", type_names[field->type]);
        for (size_t i = 0; i < field->count; i = append_element(out, in, field, i)) {
            fm_text_append(out, i == 0 ? "" : ",");
            fm_check_interrupts(out->ctx);
        }
        fm_text_append(out, "]}");
    }
    fm_text_append(out, "\n]}");
}

void fm_model_to_json(const fm_model *model, fm_text *out)
{
    append_document(out, &model->fields);
}

static void check_member(fm_context *ctx, bool is_valid, const char *key)
{
    if (!is_valid)
        fm_fail(ctx, FM_INVALID_PARAMETER,
                "Pass the text of ml_export(model, 'json'). XGBoost's JSON has the format xgboost.",
                "invalid fitmodel JSON: \"%s\" is missing or not valid", key);
}

static const fm_json *get_member(fm_context *ctx, const fm_json *object, const char *key,
                                 fm_json_type type)
{
    const fm_json *value = fm_json_get(object, key);

    check_member(ctx, value && value->type == type, key);
    return value;
}

static double read_number(fm_context *ctx, const fm_json *item, const char *name)
{
    if (item->type == FM_JSON_NUMBER)
        return item->number;
    check_member(ctx, item->type == FM_JSON_TEXT, name);

    char *end;
    double value = strtod(item->text, &end);
    check_member(ctx, end > item->text && !*end, name);
    return value;
}

static int64_t read_integer(fm_context *ctx, const fm_json *item, int64_t min, int64_t max,
                            const char *name)
{
    int64_t value;

    if (item->type == FM_JSON_TEXT) {
        char *end;

        errno = 0;
        value = strtoll(item->text, &end, 10);
        check_member(ctx, end > item->text && !*end && errno == 0, name);
    } else {
        double number = read_number(ctx, item, name);

        check_member(ctx, fabs(number) < 0x1p53 && number == floor(number), name);
        value = (int64_t)number;
    }
    check_member(ctx, value >= min && value <= max, name);
    return value;
}

static void put_values(fm_writer *out, const char *name, fm_field_type type, const fm_json *array)
{
    fm_context *ctx = fm_writer_get_context(out);
    void *elements = type == FM_TEXTS ? fm_alloc(ctx, array->count, sizeof(char *))
                                      : fm_put_zeros(out, name, type, array->count);

    for (uint32_t i = 0; i < array->count; i++) {
        const fm_json *item = &array->items[i];

        switch (type) {
        case FM_F64:
            ((double *)elements)[i] = read_number(ctx, item, name);
            break;
        case FM_F32:
            ((float *)elements)[i] = (float)read_number(ctx, item, name);
            break;
        case FM_I64:
            ((int64_t *)elements)[i] = read_integer(ctx, item, INT64_MIN, INT64_MAX, name);
            break;
        case FM_I32:
            ((int32_t *)elements)[i] = (int32_t)read_integer(ctx, item, INT32_MIN, INT32_MAX, name);
            break;
        case FM_U8:
            ((uint8_t *)elements)[i] = (uint8_t)read_integer(ctx, item, 0, UINT8_MAX, name);
            break;
        case FM_BOOL:
            check_member(ctx, item->type == FM_JSON_BOOL, name);
            ((uint8_t *)elements)[i] = item->boolean;
            break;
        case FM_TEXTS:
            check_member(ctx, item->type == FM_JSON_TEXT, name);
            ((const char **)elements)[i] = item->text;
            break;
        case FM_NESTED: /* see put_documents() */
            FM_ASSERT(false);
        }
        fm_check_interrupts(ctx);
    }
    if (type == FM_TEXTS)
        fm_put_texts(out, name, (const char *const *)elements, array->count);
}

static fm_bytes read_document(fm_context *ctx, const fm_json *document, int depth);

static void put_documents(fm_writer *out, const char *name, const fm_json *array, int depth)
{
    fm_context *ctx = fm_writer_get_context(out);
    check_member(ctx, array->count <= FM_MAX_MODEL_PARTS, name);

    const fm_mark mark = fm_get_mark(ctx);
    fm_bytes *documents = FM_NEW(ctx, fm_bytes, array->count);
    for (uint32_t i = 0; i < array->count; i++) {
        check_member(ctx, array->items[i].type == FM_JSON_OBJECT, name);
        documents[i] = read_document(ctx, &array->items[i], depth);
    }
    fm_put_nested(out, name, documents, array->count);
    fm_release_to_mark(ctx, mark);
}

static fm_bytes read_document(fm_context *ctx, const fm_json *document, int depth)
{
    if (depth > FM_MAX_NESTING_DEPTH)
        fm_fail(ctx, FM_INVALID_PARAMETER, "Pass the text of ml_export(model, 'json').",
                "nesting depth of the model exceeds the maximum of %d", FM_MAX_NESTING_DEPTH);
    check_member(ctx,
                 strcmp(get_member(ctx, document, "format", FM_JSON_TEXT)->text, "fitmodel") == 0,
                 "format");

    const double version = get_member(ctx, document, "version", FM_JSON_NUMBER)->number;
    if (!(version >= 1 && version <= FM_MAX_FORMAT_VERSION) || version != floor(version))
        fm_fail(ctx, FM_UNSUPPORTED, "Upgrade the fitmodel extension.",
                "JSON format version %g is not supported; the maximum is %d", version,
                FM_MAX_FORMAT_VERSION);

    const fm_json *fields = get_member(ctx, document, "fields", FM_JSON_ARRAY);
    fm_writer *out = fm_writer_new(ctx, FM_MODEL);
    fm_writer_require_version(out, (uint32_t)version);
    for (uint32_t f = 0; f < fields->count; f++) {
        const fm_json *field = &fields->items[f];
        const char *name = get_member(ctx, field, "name", FM_JSON_TEXT)->text;
        const char *type_name = get_member(ctx, field, "type", FM_JSON_TEXT)->text;
        size_t type = 0;

        fm_check_interrupts(ctx);
        if (strcmp(type_name, "model") == 0 && version == 1 && depth == 0) {
            fm_bytes nested =
                read_document(ctx, get_member(ctx, field, "model", FM_JSON_OBJECT), depth + 1);

            fm_put_bytes(out, name, nested);
            continue;
        }
        while (type < FM_LENGTH(type_names) && strcmp(type_names[type], type_name) != 0)
            type++;
        check_member(ctx, type < FM_LENGTH(type_names) && (type != FM_NESTED || version > 1),
                     "type");

        const fm_json *values = get_member(ctx, field, "values", FM_JSON_ARRAY);
        if (type == FM_NESTED)
            put_documents(out, name, values, depth + 1);
        else
            put_values(out, name, (fm_field_type)type, values);
    }
    return fm_writer_finish(out);
}

fm_bytes fm_model_from_json(fm_context *ctx, const fm_json *document)
{
    return read_document(ctx, document, 0);
}
