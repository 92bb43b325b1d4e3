/*
 * Builds a layout: resolves the column names in the options, and selects the inputs and their
 * roles.
 */
#include "core/ingest/layout.h"

#include <string.h>

#include "core/ingest/encode_option.h"

/* Per-column flags. IN_* means that the option of that name lists the column. */
enum {
    IN_FEATURES = 1 << 0,
    IN_EXCLUDE = 1 << 1,
    IN_CATEGORICAL = 1 << 2,
    IN_ORDINAL = 1 << 3,
    IN_ENCODE = 1 << 4,
    IS_SELECTED = 1 << 5,
    IS_AMBIGUOUS = 1 << 6, /* another column has the same name */
};

typedef struct layout_builder {
    fm_context *ctx;
    fm_layout *layout;
    const fm_options *options;
    fm_levels names;         /* the distinct column names */
    int32_t *column_indexes; /* indexed by a code of `names` */
    uint8_t *flags;          /* per column */
} layout_builder;

static void index_columns(layout_builder *builder)
{
    const fm_table *table = &builder->layout->table;
    builder->column_indexes = FM_NEW(builder->ctx, int32_t, table->n_columns);
    builder->flags = FM_ZEROS(builder->ctx, uint8_t, table->n_columns);
    for (int32_t index = 0; index < table->n_columns; index++) {
        const char *name = table->columns[index].name;
        int32_t code = fm_levels_find_text(&builder->names, name);
        fm_check_interrupts(builder->ctx);
        if (code < 0)
            builder->column_indexes[fm_levels_add(builder->ctx, &builder->names, name, strlen(name),
                                                  0)] = index;
        else
            builder->flags[index] = builder->flags[builder->column_indexes[code]] = IS_AMBIGUOUS;
    }
}

static void require_unambiguous(const layout_builder *builder, int32_t column)
{
    if (builder->flags[column] & IS_AMBIGUOUS)
        fm_fail(builder->ctx, FM_INVALID_PARAMETER, "Give the columns different names with AS.",
                "more than one column is named \"%s\"",
                builder->layout->table.columns[column].name);
}

static bool is_json_path(const layout_builder *builder, const char *name)
{
    const fm_table *table = &builder->layout->table;
    if (fm_levels_find_text(&builder->names, name) >= 0)
        return false;
    for (int32_t index = 0; index < table->n_columns; index++)
        if (fm_is_path_of_column(name, &table->columns[index]))
            return true;
    return false;
}

/* `referrer` names the option or argument for the error message. */
static int32_t find_column(const layout_builder *builder, const char *name, const char *referrer)
{
    int32_t code = fm_levels_find_text(&builder->names, name);
    if (code >= 0)
        return builder->column_indexes[code];
    if (is_json_path(builder, name))
        fm_fail(builder->ctx, FM_UNDEFINED_COLUMN,
                "Only the option \"encode\" takes paths. In a view, select the path as a column "
                "with the operator #>>, or remove it with #-.",
                "\"%s\", named by %s, is a JSON path and not a column", name, referrer);
    size_t n_names = builder->names.count;
    const char **names = FM_NEW(builder->ctx, const char *, n_names);
    for (size_t i = 0; i < n_names; i++)
        names[i] = builder->names.items[i].bytes;
    const char *hint =
        n_names && strcmp(names[0], "f1") == 0
            ? "ROW(...) loses the column names. Pass the alias of a table or subquery."
            : fm_format(builder->ctx, "%sThe columns are %s.",
                        fm_suggest_name(builder->ctx, name, names, n_names),
                        fm_join_names(builder->ctx, names, n_names, 40));
    fm_fail(builder->ctx, FM_UNDEFINED_COLUMN, hint, "column \"%s\", named by %s, does not exist",
            name, referrer);
}

/* Finds a target, weight or key column, which must be a scalar of a supported type. */
static int32_t find_scalar_column(const layout_builder *builder, const char *name,
                                  const char *referrer)
{
    int32_t index = find_column(builder, name, referrer);
    const fm_column *column = &builder->layout->table.columns[index];
    require_unambiguous(builder, index);
    if (column->unsupported_type || column->is_array || column->container || column->is_prose)
        fm_fail(builder->ctx, FM_DATATYPE_MISMATCH,
                "Cast it to a number or to text in a subquery or view.",
                "column \"%s\", named by %s, has the unsupported type %s", name, referrer,
                column->unsupported_type                 ? column->unsupported_type
                : column->is_prose                       ? "tsvector"
                : column->container == FM_CONTAINER_JSON ? "json"
                                                         : "array");
    return index;
}

static void require_number(const layout_builder *builder, int32_t index, const char *purpose,
                           const char *hint)
{
    const fm_column *column = &builder->layout->table.columns[index];
    if (column->source_type >= FM_SOURCE_TEXT)
        fm_fail(builder->ctx, FM_DATATYPE_MISMATCH, hint,
                "column \"%s\" must be a number to serve as %s", column->name, purpose);
}

static const char *get_listed_name(const fm_json *option, uint32_t i)
{
    return option->type == FM_JSON_OBJECT ? option->items[i].key : option->items[i].text;
}

static void flag_columns(const layout_builder *builder, const char *option_name, uint8_t flag)
{
    const fm_json *option = fm_option_get_value(builder->options, option_name);
    const char *referrer = option ? fm_format(builder->ctx, "option \"%s\"", option_name) : NULL;
    for (uint32_t i = 0; option && i < option->count; i++)
        builder->flags[find_column(builder, get_listed_name(option, i), referrer)] |= flag;
}

static void flag_encoded_columns(const layout_builder *builder)
{
    const fm_json *option = fm_option_get_value(builder->options, "encode");
    for (uint32_t i = 0; option && i < option->count; i++) {
        const char *name = option->items[i].key;
        fm_check_interrupts(builder->ctx);
        fm_parse_encoding(builder->ctx, &option->items[i]);
        if (is_json_path(builder, name))
            continue;
        int32_t index = find_column(builder, name, "option \"encode\"");
        if (index == builder->layout->target)
            fm_fail(builder->ctx, FM_INVALID_PARAMETER,
                    "The option \"task\" says whether the target is a class or a number.",
                    "option \"encode\" names the target \"%s\"", name);
        builder->flags[index] |= IN_ENCODE;
    }
}

static void choose_target(const layout_builder *builder)
{
    fm_layout *layout = builder->layout;
    unsigned tasks = layout->config->tasks;
    layout->target = -1;
    layout->task = FM_TRANSFORMATION;
    if (!fm_learner_has_capability(layout->config->learner, FM_HAS_TARGET))
        return;
    if (!layout->table.target)
        fm_fail(builder->ctx, FM_INVALID_PARAMETER, "Name the column to predict.",
                "the target is NULL");
    layout->target = find_scalar_column(builder, layout->table.target, "the target");
    fm_source_type source_type = layout->table.columns[layout->target].source_type;
    bool is_label = source_type >= FM_SOURCE_TEXT || source_type == FM_SOURCE_BOOLEAN;
    if (tasks == FM_SUPPORTS_REGRESSION)
        require_number(builder, layout->target, "the target of a regression",
                       "Cast it to a number, or use a learner and options that classify.");
    layout->task =
        tasks == FM_SUPPORTS_CLASSIFICATION || (is_label && tasks != FM_SUPPORTS_REGRESSION)
            ? FM_CLASSIFICATION
            : FM_REGRESSION;
    layout->infers_task = layout->task == FM_REGRESSION && (tasks & FM_SUPPORTS_CLASSIFICATION) &&
                          source_type <= FM_SOURCE_INTEGER;
}

static void choose_weight_and_keys(const layout_builder *builder)
{
    fm_layout *layout = builder->layout;
    const fm_table *table = &layout->table;
    if (table->weight)
        fm_option_forbid(builder->ctx, builder->options, "weight",
                         "when the weight is an argument");
    const char *weight =
        table->weight ? table->weight : fm_option_get_text(builder->options, "weight");
    layout->weight = weight ? find_scalar_column(builder, weight, "option \"weight\"") : -1;
    if (weight)
        require_number(builder, layout->weight, "the weight", "Cast it to a number.");
    if (table->group_by)
        layout->keys[layout->n_keys++] = find_scalar_column(builder, table->group_by, "group_by");
    if (table->order_by) {
        layout->keys[layout->n_keys] = find_scalar_column(builder, table->order_by, "order_by");
        require_number(builder, layout->keys[layout->n_keys++], "order_by",
                       "Cast it to a date, a timestamp or a number in a view.");
    }
}

static fm_levels build_ordinal_levels(const layout_builder *builder, const fm_column *column)
{
    const fm_json *listed =
        fm_json_get(fm_option_get_value(builder->options, "ordinal"), column->name);
    if (column->source_type == FM_SOURCE_ENUM && (!listed || listed->type <= FM_JSON_BOOL))
        return fm_levels_from_names(builder->ctx, column->labels, column->n_labels);
    bool is_valid =
        listed && listed->type == FM_JSON_ARRAY && listed->count && listed->count <= FM_MAX_LEVELS;
    fm_levels ordinal_levels = {0};
    for (uint32_t i = 0; is_valid && i < listed->count; i++) {
        const char *label = fm_json_format_label(builder->ctx, &listed->items[i]);
        is_valid = label && fm_levels_find_text(&ordinal_levels, label) < 0;
        if (is_valid)
            fm_levels_add(builder->ctx, &ordinal_levels, label, strlen(label), i);
    }
    if (!is_valid)
        fm_fail(builder->ctx, FM_INVALID_PARAMETER,
                "List each level once, as in {\"ordinal\": {\"size\": [\"S\", \"M\", \"L\"]}}.",
                "option \"ordinal\" needs the levels of column \"%s\" in order", column->name);
    return ordinal_levels;
}

static void omit_column(const layout_builder *builder, const fm_column *column, const char *reason)
{
    builder->layout->omitted[builder->layout->n_omitted++] =
        (fm_omitted_column){column->name, reason};
}

static void check_column_options(fm_context *ctx, const fm_column *column, uint8_t flags,
                                 fm_encoding encoding)
{
    if ((column->is_array || column->container || column->is_prose) &&
        (flags & (IN_CATEGORICAL | IN_ORDINAL)))
        fm_fail(ctx, FM_INVALID_PARAMETER, "Select its elements as columns in a subquery.",
                "%scolumn \"%s\" cannot be categorical or ordinal",
                column->is_array ? "array " : "", column->name);
    const bool is_ordinal = flags & IN_ORDINAL, is_categorical = flags & IN_CATEGORICAL;
    if ((is_categorical && is_ordinal) ||
        (encoding && (is_ordinal || (is_categorical && !fm_is_level_encoding(encoding)))))
        fm_fail(ctx, FM_INVALID_PARAMETER, "Name it in only one of them.",
                "options \"%s\" and \"%s\" both name column \"%s\"",
                is_categorical ? "categorical" : "ordinal",
                is_categorical && is_ordinal ? "ordinal" : "encode", column->name);
    fm_check_encoding(ctx, column, encoding);
}

/* Whether an option asks for the values of a numeric key column as numbers. */
static bool is_requested_as_number(const fm_options *options, const fm_column *column,
                                   uint8_t flags)
{
    return (flags & (IN_FEATURES | IN_ENCODE)) ||
           fm_json_get(fm_option_get_value(options, "monotone"), column->name) ||
           fm_json_get(fm_option_get_value(options, "basis"), column->name);
}

static fm_role choose_role(const fm_options *options, const fm_column *column, uint8_t flags,
                           fm_encoding encoding)
{
    if (flags & IN_ORDINAL)
        return FM_ORDINAL;
    if (column->container || encoding == FM_ENCODE_TAGS)
        return FM_DOCUMENT;
    if (column->is_prose || encoding == FM_ENCODE_TEXT)
        return FM_STRING;
    return (flags & IN_CATEGORICAL) || fm_is_level_encoding(encoding) ||
                   column->source_type >= FM_SOURCE_TEXT ||
                   (column->is_key && !column->is_array &&
                    !is_requested_as_number(options, column, flags))
               ? FM_CATEGORY
               : FM_NUMBER;
}

static void select_column(const layout_builder *builder, int32_t index)
{
    FM_ASSERT(index >= 0 && index < builder->layout->table.n_columns);
    fm_layout *layout = builder->layout;
    const fm_column *column = &layout->table.columns[index];
    uint8_t flags = builder->flags[index];
    if (flags & (IN_EXCLUDE | IS_SELECTED))
        return;
    require_unambiguous(builder, index);
    builder->flags[index] |= IS_SELECTED;
    if (column->unsupported_type && flags)
        fm_fail(builder->ctx, FM_DATATYPE_MISMATCH,
                "Cast it in a subquery or view, or remove it from the options.",
                "column \"%s\" cannot be a feature: it has the unsupported type %s", column->name,
                column->unsupported_type);
    if (column->unsupported_type) {
        omit_column(
            builder, column,
            fm_format(builder->ctx, "its type %s is not supported", column->unsupported_type));
        return;
    }
    fm_encoding encoding = fm_parse_encoding(
        builder->ctx, fm_json_get(fm_option_get_value(builder->options, "encode"), column->name));
    check_column_options(builder->ctx, column, flags, encoding);
    fm_input input = {index, choose_role(builder->options, column, flags, encoding), encoding};
    if (input.role == FM_ORDINAL)
        input.ordinal_levels = build_ordinal_levels(builder, column);
    layout->inputs[layout->n_inputs++] = input;
}

static void select_listed_columns(const layout_builder *builder, const fm_json *features)
{
    for (uint32_t i = 0; i < features->count; i++) {
        int32_t index = find_column(builder, features->items[i].text, "option \"features\"");
        if (index == builder->layout->target)
            fm_fail(builder->ctx, FM_INVALID_PARAMETER, "Remove it from the list.",
                    "option \"features\" names the target \"%s\"", features->items[i].text);
        select_column(builder, index);
    }
}

static bool has_name(const fm_column *column, const char *name)
{
    return name && strcmp(column->name, name) == 0;
}

static void select_default_columns(const layout_builder *builder)
{
    fm_layout *layout = builder->layout;
    const fm_table *table = &layout->table;
    for (int32_t index = 0; index < table->n_columns; index++) {
        const fm_column *column = &table->columns[index];
        /* Of columns with the same name, only the first has the options' flags. */
        int32_t first = builder->column_indexes[fm_levels_find_text(&builder->names, column->name)];
        if (index == layout->target || index == layout->weight ||
            (builder->flags[first] & IN_EXCLUDE))
            continue;
        bool is_group = has_name(column, table->group_by);
        if ((is_group || has_name(column, table->primary_key)) &&
            !(builder->flags[first] & IN_ENCODE))
            omit_column(builder, column,
                        is_group ? "it is the group_by column" : "it is the primary key");
        else
            select_column(builder, index);
    }
}

/* Returns the column that the option "key" names, which is then no feature, or -1. */
static int32_t reserve_row_label_column(const layout_builder *builder)
{
    const char *name = fm_option_get_text(builder->options, "key");
    if (!name)
        return -1;
    const int32_t index = find_scalar_column(builder, name, "option \"key\"");
    if (index == builder->layout->target || (builder->flags[index] & ~IN_EXCLUDE))
        fm_fail(builder->ctx, FM_INVALID_PARAMETER,
                "Select the column a second time under another name, in a subquery or view.",
                "option \"key\" names \"%s\", which is the target or a feature", name);
    builder->flags[index] |= IN_EXCLUDE;
    return index;
}

const fm_layout *fm_layout_new(fm_context *ctx, const fm_train_config *config,
                               const fm_table *table)
{
    const fm_options *options = &config->options;
    fm_layout *layout = FM_NEW(ctx, fm_layout, 1);
    *layout = (fm_layout){
        .config = config,
        .table = *table,
        .inputs = FM_NEW(ctx, fm_input, table->n_columns),
        .omitted = FM_NEW(ctx, fm_omitted_column, table->n_columns),
        .time_zone = fm_option_get_text(options, "timezone"),
        .missing = fm_option_equals(options, "missing", "skip")    ? FM_MISSING_SKIP
                   : fm_option_equals(options, "missing", "error") ? FM_MISSING_ERROR
                                                                   : FM_MISSING_IMPUTE,
        .max_categories = (int32_t)fm_option_get_number(options, "max_categories", FM_MAX_LEVELS),
        .suppresses_errors = table->has_groups && fm_option_equals(options, "on_error", "null")};
    layout_builder builder = {.ctx = ctx, .layout = layout, .options = options};
    index_columns(&builder);
    choose_target(&builder);
    choose_weight_and_keys(&builder);
    flag_columns(&builder, "features", IN_FEATURES);
    flag_columns(&builder, "exclude", IN_EXCLUDE);
    flag_columns(&builder, "categorical", IN_CATEGORICAL);
    flag_columns(&builder, "ordinal", IN_ORDINAL);
    flag_encoded_columns(&builder);
    const int32_t row_label_column = reserve_row_label_column(&builder);

    const fm_json *features = fm_option_get_value(options, "features");
    if (features)
        select_listed_columns(&builder, features);
    else
        select_default_columns(&builder);
    if (!layout->n_inputs)
        fm_fail_no_features(ctx, FM_INVALID_PARAMETER, layout->omitted, layout->n_omitted);
    layout->has_row_labels = row_label_column >= 0;
    if (layout->has_row_labels)
        layout->inputs[layout->n_inputs++] = (fm_input){row_label_column, FM_CATEGORY};
    if (table->storage_mode != FM_STORE_ROWS && !config->has_stage_options)
        layout->row_requirement = fm_layout_find_row_requirement(layout);
    return layout;
}

bool *fm_layout_find_used_columns(fm_context *ctx, const fm_layout *layout)
{
    bool *used = FM_ZEROS(ctx, bool, layout->table.n_columns);
    for (int32_t i = 0; i < layout->n_inputs; i++)
        used[layout->inputs[i].column] = true;
    for (int32_t key = 0; key < layout->n_keys; key++)
        used[layout->keys[key]] = true;
    if (layout->target >= 0)
        used[layout->target] = true;
    if (layout->weight >= 0)
        used[layout->weight] = true;
    return used;
}
