/*
 * Matches values against a model's features, levels and classes. A value may have another SQL type
 * than its column had in training, as long as its meaning is unambiguous.
 */
#include "pg/input/value_encoder.h"

#include <math.h>

#include "utils/builtins.h"

#include "pg/input/document_encoder.h"
#include "pg/input/strings.h"
#include "pg/input/value_parser.h"

#define MAX_LISTED_COLUMNS 40 /* in an error message */
#define ISO_HINT "Write it in ISO 8601, as in 2024-07-01 or 2024-07-01T12:00:00Z."

static void measure_columns(fm_context *ctx, fmpg_input_schema *input_schema)
{
    const fm_schema *schema = input_schema->schema;
    input_schema->column_widths = FM_ZEROS(ctx, int32, schema->n_features);
    for (int32 f = 0, width; f < schema->n_features; f += width) {
        width = input_schema->column_widths[f] = fm_schema_get_column_width(schema, f);
        input_schema->n_positions += schema->features[f].is_json ? 1 : width;
    }
}

const fmpg_input_schema *fmpg_input_schema_new(fm_context *ctx, const fm_model *model)
{
    const fm_schema *schema = &model->schema;
    fmpg_input_schema *input_schema = FM_NEW(ctx, fmpg_input_schema, 1);
    fm_text signature = fm_text_new(ctx);
    fm_text_append_bytes(&signature, schema->target, strlen(schema->target) + 1);
    *input_schema =
        (fmpg_input_schema){schema, FM_ZEROS(ctx, fm_levels, schema->n_features),
                            FM_ZEROS(ctx, const fm_category_matcher *, schema->n_features),
                            fm_build_category_matcher(ctx, schema->classes, schema->n_classes)};
    for (int32 f = 0; f < schema->n_features; f++) {
        const fm_feature *feature = &schema->features[f];
        char attributes[] = {(char)feature->role, (char)feature->source_type,
                             (char)Min(feature->element, 2), feature->is_json,
                             feature->is_localized};
        fm_text_append_bytes(&signature, attributes, sizeof attributes);
        if (feature->element <= 1)
            fm_text_append_bytes(&signature, feature->column, strlen(feature->column) + 1);
        if (feature->is_localized && !input_schema->time_zone)
            input_schema->time_zone = fmpg_find_time_zone(ctx, schema->time_zone);
        if (fm_is_reference_role(feature->role) ? feature->levels && feature->n_levels
                                                : feature->role != FM_NUMBER) {
            fm_category_matcher matcher =
                fm_build_category_matcher(ctx, feature->levels, feature->n_levels);
            input_schema->levels[f] = matcher.categories;
            input_schema->matchers[f] = fm_memdup(ctx, &matcher, 1, sizeof matcher);
        }
    }
    measure_columns(ctx, input_schema);
    input_schema->is_imported = fm_find_field(&model->fields, "info.imported_from") != NULL;
    input_schema->signature = (fm_bytes){signature.chars, signature.length};
    return input_schema;
}

static const char *format_column_names(fm_context *ctx, const fm_schema *schema)
{
    const char **names = FM_NEW(ctx, const char *, schema->n_features);
    size_t count = 0;
    for (int32 f = 0; f < schema->n_features; f += fm_schema_get_column_width(schema, f))
        names[count++] = schema->features[f].column;
    return fm_join_names(ctx, names, count, MAX_LISTED_COLUMNS);
}

void fmpg_fail_missing_column(fm_context *ctx, const fm_schema *schema, const char *column,
                              const char *const *row_columns, size_t count)
{
    const char *detail = fm_format(
        ctx, "The row has %s.",
        count ? fm_join_names(ctx, row_columns, count, MAX_LISTED_COLUMNS) : "no columns");
    const char *hint = fm_format(ctx, "The model reads %s. Pass NULL for a value that is unknown.",
                                 format_column_names(ctx, schema));
    fm_fail_detail(ctx, FM_UNDEFINED_COLUMN,
                   fm_format(ctx, "the row lacks the model's column \"%s\"", column), detail, hint);
}

void fmpg_fail_value_count(fm_context *ctx, const fm_schema *schema, const char *value_description,
                           int actual_count, int expected_count)
{
    fm_fail(ctx, FM_INVALID_PARAMETER,
            fm_format(ctx,
                      "By position, the model reads %s. To match by name, pass the alias of a "
                      "table or subquery.",
                      format_column_names(ctx, schema)),
            "%s has %d value%s, but the model takes %d", value_description, actual_count,
            actual_count == 1 ? "" : "s", expected_count);
}

/* `buffer` receives the description of the target. */
static inline const fm_feature *get_feature(const fm_schema *schema, int32 index,
                                            fm_feature *buffer)
{
    FM_ASSERT(index >= FMPG_TARGET && index < schema->n_features);
    if (index != FMPG_TARGET)
        return &schema->features[index];
    *buffer = (fm_feature){.name = schema->target,
                           .role = schema->n_classes ? FM_CATEGORY : FM_NUMBER,
                           .source_type = schema->target_source_type};
    return buffer;
}

static const char *copy_trimmed_label(fm_bytes label)
{
    const char *text = pnstrdup(label.data, bpchartruelen((char *)label.data, (int)label.size));
    return text + strspn(text, " ");
}

/*
 * Text that is not a finite value is NULL in a JSON column, and in a column that was text in
 * training. In the latter, `rejects_unseen` makes it an error unless it is blank.
 */
static double convert_label_to_number(fm_context *ctx, const fm_feature *feature, fm_bytes label,
                                      const pg_tz *zone, bool rejects_unseen)
{
    const char *text = copy_trimmed_label(label);
    double number;
    if (feature->is_parsed && !*text)
        return NAN;
    bool is_valid = fmpg_parse_number(feature->source_type, feature->name, text, zone, &number);
    if (feature->is_json || (feature->is_parsed && !rejects_unseen))
        return is_valid && isfinite(number) ? number : NAN;
    if (!is_valid)
        fm_fail(ctx, FM_DATATYPE_MISMATCH,
                feature->source_type == FM_SOURCE_TIMESTAMP
                    ? ISO_HINT
                    : "Pass a value like those that the column had in training, or NULL.",
                "column \"%s\" must be a %s, not \"%s\"", feature->name,
                feature->source_type == FM_SOURCE_TIMESTAMP ? "date or timestamp"
                : feature->source_type == FM_SOURCE_BOOLEAN ? "boolean"
                                                            : "number",
                text);
    return number;
}

/* Finds a numeric or boolean level in another notation, such as "3.0" for 3, or 1 for true. */
static int32 find_equivalent_level(fm_context *ctx, const fm_levels *levels,
                                   const fm_feature *feature, fm_bytes label)
{
    char buffer[FM_NUMBER_BUFFER_SIZE];
    const char *text = copy_trimmed_label(label);
    double number;
    if (feature->source_type <= FM_SOURCE_INTEGER &&
        (!strcmp(text, "true") || !strcmp(text, "false")))
        number = *text == 't';
    else
        number = convert_label_to_number(ctx, feature, label, NULL, true);
    if (fabs(number) >= 0x1p53)
        return fm_levels_find_text(levels, text);
    return fm_levels_find(levels, buffer, fm_print_value(buffer, feature->source_type, number));
}

/* Such a value is ambiguous: 20240701 could be a date or a count of seconds. */
static bool is_number_for_timestamp(const fm_feature *feature, const fmpg_column_binding *binding)
{
    return feature->source_type == FM_SOURCE_TIMESTAMP &&
           binding->source_type < FM_SOURCE_TIMESTAMP;
}

/* A time of day and an interval are interchangeable, because both count seconds from 0. */
static bool is_incompatible_time(const fm_feature *feature, const fmpg_column_binding *binding)
{
    return feature->role == FM_NUMBER && fm_is_time_type(binding->source_type) &&
           feature->source_type != binding->source_type &&
           (feature->source_type < FM_SOURCE_TIME || binding->source_type < FM_SOURCE_TIME);
}

bool fmpg_is_direct_number(const fm_feature *feature, const fmpg_column_binding *binding)
{
    return feature->role == FM_NUMBER && !feature->element && fmpg_is_scalar(binding) &&
           fmpg_is_number(binding) && !feature->is_json &&
           !(feature->is_localized && fmpg_has_time_zone(binding)) &&
           !is_number_for_timestamp(feature, binding) && !is_incompatible_time(feature, binding);
}

void fmpg_fail_type_mismatch(fm_context *ctx, const char *column,
                             const fmpg_column_binding *binding)
{
    fm_fail(ctx, FM_DATATYPE_MISMATCH, "Cast the column to the type that it had in training.",
            "column \"%s\" cannot be read from %stype %s", column,
            fmpg_is_sql_array(binding) ? "an array of " : "",
            fmpg_convert_to_utf8(format_type_be(binding->base_type)));
}

void fmpg_check_time_type(fm_context *ctx, const fm_feature *feature,
                          const fmpg_column_binding *binding)
{
    if (is_number_for_timestamp(feature, binding))
        fm_fail(ctx, FM_DATATYPE_MISMATCH,
                "Pass a date, a timestamp or ISO 8601 text such as 2024-07-01. to_timestamp() "
                "converts seconds since 1970.",
                "column \"%s\" must be a date or timestamp, not a number", feature->name);
    if (is_incompatible_time(feature, binding))
        fmpg_fail_type_mismatch(ctx, feature->name, binding);
}

static int32 find_inexact_level(fm_context *ctx, const fm_feature *feature,
                                const fm_category_matcher *matcher,
                                const fmpg_column_binding *binding, fm_bytes label)
{
    /* In JSON, a char(n) value keeps the padding that training removed. */
    const fm_bytes normalized = fmpg_normalize_unicode(label);
    const size_t unpadded_size = bpchartruelen((char *)normalized.data, (int)normalized.size);
    int32 code = -1;
    if (normalized.data != label.data)
        code = fm_levels_find(&matcher->categories, normalized.data, normalized.size);
    if (code < 0 && unpadded_size < normalized.size)
        code = fm_levels_find(&matcher->categories, normalized.data, unpadded_size);
    if (code >= 0)
        return code;
    if (feature->source_type < FM_SOURCE_TEXT && feature->role != FM_SPARSE)
        return find_equivalent_level(ctx, &matcher->categories, feature, label);
    return fm_match_inexact_category(ctx, matcher, normalized.data, normalized.size,
                                     binding->source_type == FM_SOURCE_BOOLEAN);
}

int32 fmpg_find_level(fm_context *ctx, const fmpg_input_schema *input_schema, int32 index,
                      const fmpg_column_binding *binding, Datum value)
{
    const fm_bytes label = fmpg_convert_to_label(binding, value);
    const fm_levels *levels =
        index == FMPG_TARGET ? &input_schema->classes.categories : &input_schema->levels[index];
    const int32 code = fm_levels_find(levels, label.data, label.size);
    if (code >= 0 || !levels->count)
        return code;
    fm_feature buffer;
    return find_inexact_level(ctx, get_feature(input_schema->schema, index, &buffer),
                              index == FMPG_TARGET ? &input_schema->classes
                                                   : input_schema->matchers[index],
                              binding, label);
}

static void check_unseen_level(fm_context *ctx, const fmpg_input_schema *input_schema, int32 index,
                               const fmpg_column_binding *binding, Datum value)
{
    const fm_feature *feature = &input_schema->schema->features[index];
    /* The original library would read the number as a category code, not as an unknown label. */
    if (input_schema->is_imported && fmpg_is_number(binding) &&
        feature->source_type == FM_SOURCE_TEXT && !input_schema->matchers[index]->has_numbers)
        fm_fail(
            ctx, FM_DATATYPE_MISMATCH,
            "Pass the label. If the labels belong to another column, import the model again "
            "with option \"categorical\".",
            "column \"%s\" is numeric in the input but has text categories in the imported model",
            feature->name);
    if (!input_schema->schema->rejects_unseen)
        return;
    const fm_bytes label = fmpg_convert_to_label(binding, value);
    fm_fail(ctx, FM_DATA_EXCEPTION,
            "Pass a value that training saw, or NULL. The model was trained with option "
            "\"unseen\" set to \"error\".",
            "column \"%s\" has the unseen value \"%s\"", feature->name,
            pnstrdup(label.data, label.size));
}

/* A feature that is_parsed was a tsvector, whose text form starts with a quote. */
static double encode_string(fm_heap *heap, const fm_feature *feature,
                            const fmpg_column_binding *binding, Datum value)
{
    fm_bytes string = fmpg_convert_to_server_label(binding, value);
    if (feature->is_parsed && !feature->is_json && binding->decoder != FMPG_DECODE_TSVECTOR &&
        string.size && *(const char *)string.data == '\'')
        string = fmpg_join_lexemes(
            DirectFunctionCall1(tsvectorin, CStringGetDatum(pnstrdup(string.data, string.size))));
    return fm_heap_add_value(heap, fmpg_normalize_unicode(fmpg_convert_bytes_to_utf8(string)));
}

double fmpg_encode_datum(fm_heap *heap, const fmpg_input_schema *input_schema, int32 index,
                         const fmpg_column_binding *binding, Datum value)
{
    fm_context *ctx = heap->ctx;
    fm_feature buffer;
    const fm_feature *feature = get_feature(input_schema->schema, index, &buffer);
    if (feature->role == FM_SPARSE)
        return fmpg_encode_sparse_datum(heap, input_schema, index, binding, value);
    if (!fmpg_is_scalar(binding))
        fmpg_fail_type_mismatch(ctx, feature->name, binding);
    if (feature->role == FM_STRING)
        return encode_string(heap, feature, binding, value);
    if (fm_is_time_type(feature->source_type) || fm_is_time_type(binding->source_type))
        fmpg_check_time_type(ctx, feature, binding);
    const pg_tz *zone = feature->is_localized ? input_schema->time_zone : NULL;
    if (fmpg_is_number(binding)) {
        double number = fmpg_convert_to_number(binding, value);
        if (feature->role == FM_NUMBER && fmpg_has_time_zone(binding))
            return fmpg_localize_time(zone, number);
        if (feature->role == FM_NUMBER || !isfinite(number))
            return feature->is_json && isinf(number) ? NAN : number;
    } else if (feature->role == FM_NUMBER) {
        return convert_label_to_number(ctx, feature, fmpg_convert_to_label(binding, value), zone,
                                       input_schema->schema->rejects_unseen);
    }
    const int32 code = fmpg_find_level(ctx, input_schema, index, binding, value);
    if (code >= 0)
        return code;
    if (index != FMPG_TARGET)
        check_unseen_level(ctx, input_schema, index, binding, value);
    return feature->role == FM_ORDINAL ? NAN : FM_UNSEEN;
}

/* Whether a number feature of a JSON column reads a scalar of `binding` as NULL. */
static bool is_unusable_json_scalar(const fm_feature *feature, const fmpg_column_binding *binding,
                                    Datum value)
{
    if (!feature->is_json || !fmpg_is_number(binding))
        return false;
    if (feature->role != FM_NUMBER || feature->source_type != FM_SOURCE_BOOLEAN)
        return is_number_for_timestamp(feature, binding) ||
               (feature->role == FM_NUMBER && binding->source_type == FM_SOURCE_BOOLEAN);
    const double number = fmpg_convert_to_number(binding, value);
    return number != 0 && number != 1;
}

double fmpg_encode_json_value(fm_heap *heap, const fmpg_input_schema *input_schema, int32 index,
                              const JsonbValue *value)
{
    if (value->type == jbvNull)
        return NAN;
    fm_feature buffer;
    const fm_feature *feature = get_feature(input_schema->schema, index, &buffer);
    if (feature->role == FM_SPARSE)
        return fmpg_encode_sparse_json(heap, input_schema, index, value);
    Datum datum;
    const fmpg_column_binding *binding = fmpg_bind_json_scalar(value, &datum);
    return is_unusable_json_scalar(feature, binding, datum)
               ? NAN
               : fmpg_encode_datum(heap, input_schema, index, binding, datum);
}
