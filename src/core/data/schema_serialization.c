/* Writing a schema in the stored format, and validating it on reading. */
#include "core/data/schema.h"

/* The integers per feature in the field "features". */
enum {
    ROLE,
    SOURCE_TYPE,
    ELEMENT,
    LEVEL_COUNT,
    FIELDS_PER_FEATURE
};

/* The integers per feature in the optional field "encodings". */
enum {
    ENCODING,
    FLAGS,
    PATH_LENGTH,
    ENCODING_FIELDS_PER_FEATURE
};

/* The bits of FLAGS. */
enum {
    IS_KEY = 1 << 0,
    IS_PARSED = 1 << 1,
    IS_JSON = 1 << 2,
    IS_LOCALIZED = 1 << 3,
    HAS_UNNAMED_ELEMENTS = 1 << 4,
    MAX_FLAGS = (1 << 5) - 1
};

static bool has_unnamed_elements(const fm_feature *feature)
{
    return feature->role == FM_SPARSE && !feature->levels;
}

static int32_t encode_flags(const fm_feature *feature)
{
    return feature->is_key * IS_KEY | feature->is_parsed * IS_PARSED | feature->is_json * IS_JSON |
           feature->is_localized * IS_LOCALIZED |
           has_unnamed_elements(feature) * HAS_UNNAMED_ELEMENTS;
}

static int32_t count_stored_levels(const fm_feature *feature)
{
    return has_unnamed_elements(feature) ? 0 : feature->n_levels;
}

static void write_features(fm_writer *out, const fm_schema *schema)
{
    fm_context *ctx = fm_writer_get_context(out);
    size_t n_features = schema->n_features, n_levels = 0;
    int32_t *metadata = fm_put_zeros(out, "features", FM_I32, n_features * FIELDS_PER_FEATURE);
    for (size_t f = 0; f < n_features; f++, metadata += FIELDS_PER_FEATURE) {
        const fm_feature *feature = &schema->features[f];
        FM_ASSERT(feature->role != FM_DOCUMENT);
        metadata[ROLE] = (int32_t)feature->role;
        metadata[SOURCE_TYPE] = (int32_t)feature->source_type;
        metadata[ELEMENT] = feature->element;
        metadata[LEVEL_COUNT] = feature->n_levels;
        n_levels += count_stored_levels(feature);
    }
    const char **texts = FM_NEW(ctx, const char *, FM_MAX(n_features, n_levels));
    size_t count = 0;
    for (size_t f = 0; f < n_features; f++)
        if (schema->features[f].element <= 1)
            texts[count++] = schema->features[f].column;
    fm_put_texts(out, "columns", texts, count);
    count = 0;
    for (size_t f = 0; f < n_features; f++)
        for (int32_t level = 0; level < count_stored_levels(&schema->features[f]); level++)
            texts[count++] = schema->features[f].levels[level];
    fm_put_texts(out, "levels", texts, count);
    fm_free(ctx, texts);
}

/* Writes nothing if every feature has the defaults. */
static void write_encodings(fm_writer *out, const fm_schema *schema)
{
    const fm_feature *const end = schema->features + schema->n_features;
    size_t n_keys = 0;
    bool has_encodings = false;
    for (const fm_feature *feature = schema->features; feature < end; feature++) {
        has_encodings |= feature->encoding != FM_ENCODE_AUTO || encode_flags(feature);
        n_keys += (size_t)feature->path_length;
        if (fm_is_reference_role(feature->role) || (encode_flags(feature) & ~IS_KEY))
            fm_writer_require_version(out, 2);
    }
    if (!has_encodings)
        return;
    fm_context *ctx = fm_writer_get_context(out);
    const char **keys = FM_NEW(ctx, const char *, n_keys), **next_key = keys;
    int32_t *metadata = fm_put_zeros(out, "encodings", FM_I32,
                                     (size_t)schema->n_features * ENCODING_FIELDS_PER_FEATURE);
    for (const fm_feature *feature = schema->features; feature < end; feature++) {
        metadata[ENCODING] = (int32_t)feature->encoding;
        metadata[FLAGS] = encode_flags(feature);
        metadata[PATH_LENGTH] = feature->path_length;
        metadata += ENCODING_FIELDS_PER_FEATURE;
        for (int32_t depth = 0; depth < feature->path_length; depth++)
            *next_key++ = feature->path[depth];
    }
    fm_put_texts(out, "paths", keys, n_keys);
    fm_free(ctx, keys);
}

static void write_omitted_columns(fm_writer *out, const fm_schema *schema)
{
    fm_context *ctx = fm_writer_get_context(out);
    const size_t n_omitted = (size_t)schema->n_omitted;
    const char **texts = FM_NEW_2D(ctx, const char *, n_omitted, 2);
    for (size_t i = 0; i < n_omitted; i++) {
        texts[2 * i] = schema->omitted[i].name;
        texts[2 * i + 1] = schema->omitted[i].reason;
    }
    fm_put_texts(out, "omitted", texts, 2 * n_omitted);
    fm_free(ctx, texts);
}

void fm_schema_write(fm_writer *out, const fm_schema *schema)
{
    write_features(out, schema);
    int32_t task[] = {(int32_t)schema->task, (int32_t)schema->target_source_type,
                      schema->positive_first};
    fm_put_array(out, "task", FM_I32, task, FM_LENGTH(task));
    fm_put_text(out, "target", schema->target);
    fm_put_texts(out, "classes", schema->classes, schema->n_classes);

    write_encodings(out, schema);
    if (schema->n_omitted)
        write_omitted_columns(out, schema);
    if (schema->time_zone)
        fm_put_text(out, "time_zone", schema->time_zone);
    if (schema->rejects_unseen) {
        fm_put_bool(out, "rejects_unseen", true);
        fm_writer_require_version(out, 2);
    }
}

static int32_t get_max_levels(const fm_feature *feature, int32_t flags)
{
    switch (feature->role) {
    case FM_ORDINAL:
        return FM_MAX_LEVELS;
    case FM_CATEGORY:
        return FM_MAX_ENCODED_LEVELS;
    case FM_SPARSE:
        return flags & HAS_UNNAMED_ELEMENTS ? FM_MAX_SPARSE_DIMENSION : FM_MAX_ENCODED_LEVELS;
    default:
        return 0;
    }
}

static bool is_valid_feature(const fm_feature *feature, int32_t flags, int32_t previous_element)
{
    const bool is_number = feature->role == FM_NUMBER;
    return feature->role <= FM_STRING && feature->source_type <= FM_SOURCE_ENUM &&
           feature->n_levels <= get_max_levels(feature, flags) &&
           (feature->element <= 1 || feature->element == previous_element + 1) &&
           (is_number ? feature->source_type < FM_SOURCE_TEXT : !feature->element) &&
           (feature->role == FM_SPARSE ? feature->n_levels > 0 : !(flags & HAS_UNNAMED_ELEMENTS));
}

static bool is_valid_encoding(const fm_feature *feature, int32_t flags)
{
    return feature->encoding <= FM_ENCODE_JSON && flags <= MAX_FLAGS &&
           (feature->is_json ? !feature->element && feature->path_length <= FM_MAX_JSON_DEPTH
                             : !feature->path_length) &&
           (!feature->is_localized || feature->source_type == FM_SOURCE_TIMESTAMP);
}

/* The unread rest of an FM_TEXTS field. */
typedef struct text_cursor {
    const char *field;
    const char *const *texts;
    size_t count;
} text_cursor;

static text_cursor open_texts(const fm_reader *in, const char *field)
{
    text_cursor cursor = {field};
    cursor.texts = fm_get_texts(in, field, &cursor.count);
    return cursor;
}

static const char *const *take_texts(const fm_reader *in, text_cursor *cursor, size_t count)
{
    fm_check_field(in, count <= cursor->count, cursor->field);
    const char *const *texts = cursor->texts;
    if (count)
        cursor->texts += count;
    cursor->count -= count;
    return texts;
}

static void read_features(const fm_reader *in, fm_schema *schema)
{
    size_t count;
    fm_get_array_and_count(in, "features", FM_I32, &count);
    const size_t n_features = count / FIELDS_PER_FEATURE;
    fm_check_field(in, count && count % FIELDS_PER_FEATURE == 0 && n_features <= FM_MAX_FEATURES,
                   "features");
    const int32_t *metadata = fm_get_indexes(in, "features", count, 0, FM_MAX_SPARSE_DIMENSION);
    const int32_t *encodings =
        fm_find_field(in, "encodings")
            ? fm_get_indexes(in, "encodings", n_features * ENCODING_FIELDS_PER_FEATURE, 0,
                             INT16_MAX)
            : NULL;
    text_cursor columns = open_texts(in, "columns"), levels = open_texts(in, "levels");
    text_cursor keys = encodings ? open_texts(in, "paths") : (text_cursor){"paths"};
    schema->n_features = (int32_t)n_features;
    schema->features = FM_NEW(in->ctx, fm_feature, n_features);

    fm_feature previous = {0};
    for (size_t f = 0; f < n_features; f++, metadata += FIELDS_PER_FEATURE) {
        static const int32_t default_encoding[ENCODING_FIELDS_PER_FEATURE];
        const int32_t *encoding =
            encodings ? encodings + f * ENCODING_FIELDS_PER_FEATURE : default_encoding;
        const int32_t flags = encoding[FLAGS];
        fm_feature feature = {.element = metadata[ELEMENT],
                              .role = (fm_role)metadata[ROLE],
                              .source_type = (fm_source_type)metadata[SOURCE_TYPE],
                              .n_levels = metadata[LEVEL_COUNT],
                              .encoding = (fm_encoding)encoding[ENCODING],
                              .is_key = flags & IS_KEY,
                              .is_parsed = flags & IS_PARSED,
                              .is_json = flags & IS_JSON,
                              .is_localized = flags & IS_LOCALIZED,
                              .path_length = encoding[PATH_LENGTH]};
        fm_check_interrupts(in->ctx);
        fm_check_field(in, is_valid_feature(&feature, flags, previous.element), "features");
        fm_check_field(in, is_valid_encoding(&feature, flags), "encodings");
        feature.column = feature.element <= 1 ? *take_texts(in, &columns, 1) : previous.column;
        if (!(flags & HAS_UNNAMED_ELEMENTS))
            feature.levels = take_texts(in, &levels, (size_t)feature.n_levels);
        feature.path = take_texts(in, &keys, (size_t)feature.path_length);
        feature.name = fm_format_feature_name(in->ctx, &feature);
        schema->features[f] = previous = feature;
    }
    fm_check_field(in, !columns.count, "columns");
    fm_check_field(in, !levels.count, "levels");
    fm_check_field(in, !keys.count, "paths");
}

static void read_omitted_columns(const fm_reader *in, fm_schema *schema)
{
    const text_cursor cursor = open_texts(in, "omitted");
    fm_check_field(in, cursor.count % 2 == 0 && cursor.count / 2 <= FM_MAX_FEATURES, "omitted");
    fm_omitted_column *omitted = FM_NEW(in->ctx, fm_omitted_column, cursor.count / 2);
    for (size_t i = 0; i < cursor.count; i += 2)
        omitted[schema->n_omitted++] = (fm_omitted_column){cursor.texts[i], cursor.texts[i + 1]};
    schema->omitted = omitted;
}

fm_schema fm_schema_read(const fm_reader *in)
{
    const int32_t *task = fm_get_indexes(in, "task", 3, 0, FM_SOURCE_ENUM);
    size_t n_classes;
    fm_schema schema = {.task = (fm_task_type)task[0],
                        .target_source_type = (fm_source_type)task[1],
                        .positive_first = task[2] == 1,
                        .target = fm_get_text(in, "target"),
                        .classes = fm_get_texts(in, "classes", &n_classes)};
    fm_check_field(in, task[0] <= FM_TRANSFORMATION && task[2] <= (n_classes == 2), "task");
    fm_check_field(in,
                   schema.task == FM_CLASSIFICATION ? n_classes >= 2 && n_classes <= FM_MAX_CLASSES
                                                    : n_classes == 0,
                   "classes");
    schema.n_classes = (int32_t)n_classes;
    read_features(in, &schema);
    if (fm_find_field(in, "omitted"))
        read_omitted_columns(in, &schema);
    if (fm_find_field(in, "time_zone"))
        schema.time_zone = fm_get_text(in, "time_zone");
    schema.rejects_unseen =
        fm_find_field(in, "rejects_unseen") && fm_get_bool(in, "rejects_unseen");
    return schema;
}
