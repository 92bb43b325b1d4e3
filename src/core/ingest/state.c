/* Writing layouts and collectors in the stored format, and validating them on reading. */
#include "core/ingest/state.h"

#include <math.h>
#include <string.h>

#include "core/data/store.h"
#include "core/registry/learners.h"

#define MAX_COUNT (INT64_MAX >> 20) /* so that sums of counts cannot overflow */
#define BY_REFERENCE_WIDTH (-1)

/* The integers per column in the field "columns". */
enum {
    COLUMN_SOURCE_TYPE,
    COLUMN_IS_ARRAY,
    COLUMN_N_LABELS,
    N_COLUMN_FIELDS
};

/* The bits per column in the optional field "column_flags". */
enum {
    COLUMN_CONTAINER_MASK = 3,
    COLUMN_IS_PROSE = 1 << 2,
    COLUMN_IS_KEY = 1 << 3,
    COLUMN_HAS_TIME_ZONE = 1 << 4,
    MAX_COLUMN_FLAGS = (1 << 5) - 1
};

/* The integers per input in the field "inputs". The first entry describes the classes. */
enum {
    INPUT_WIDTH,
    INPUT_N_LEVELS,
    INPUT_N_VALUES,
    INPUT_HAS_OVERFLOWED,
    N_INPUT_FIELDS
};

static void put_optional_text(fm_writer *out, const char *name, const char *text)
{
    if (text)
        fm_put_text(out, name, text);
}

static const char *get_optional_text(const fm_reader *in, const char *name)
{
    return fm_find_field(in, name) ? fm_get_text(in, name) : NULL;
}

/* Writes only the flags that matter, so that a state of plain columns has format version 1. */
static void write_column_flags(fm_context *ctx, fm_writer *out, const fm_layout *layout)
{
    int32_t *flags = FM_ZEROS(ctx, int32_t, layout->table.n_columns);
    for (int32_t index = 0; index < layout->table.n_columns; index++)
        flags[index] = (int32_t)layout->table.columns[index].container;
    for (int32_t i = 0; i < layout->n_inputs; i++) {
        const fm_column *column = fm_get_input_column(layout, i);
        flags[layout->inputs[i].column] |=
            column->is_prose * COLUMN_IS_PROSE |
            fm_describe_input(layout, i).is_key * COLUMN_IS_KEY |
            (column->has_time_zone && layout->time_zone) * COLUMN_HAS_TIME_ZONE;
    }
    bool has_flags = false;
    for (int32_t index = 0; index < layout->table.n_columns; index++)
        has_flags |= flags[index] != 0;
    if (!has_flags)
        return;
    fm_put_array(out, "column_flags", FM_I32, flags, layout->table.n_columns);
    fm_writer_require_version(out, 2);
}

fm_bytes fm_layout_write(fm_context *ctx, const fm_layout *layout)
{
    const fm_table *table = &layout->table;
    fm_writer *out = fm_writer_new(ctx, FM_STATE);
    fm_mark mark = fm_get_mark(ctx);
    fm_put_text(out, "algorithm", layout->config->learner->name);
    fm_put_text(out, "options", fm_json_format(ctx, &layout->config->options.specified));
    fm_put_integer(out, "keeping", table->storage_mode);
    fm_put_bool(out, "has_groups", table->has_groups);
    put_optional_text(out, "target", table->target);
    put_optional_text(out, "weight", table->weight);
    put_optional_text(out, "primary_key", table->primary_key);
    put_optional_text(out, "group_by", table->group_by);
    put_optional_text(out, "order_by", table->order_by);

    size_t n_texts = 0;
    int32_t *metadata =
        fm_put_zeros(out, "columns", FM_I32, (size_t)table->n_columns * N_COLUMN_FIELDS);
    for (int32_t index = 0; index < table->n_columns; index++, metadata += N_COLUMN_FIELDS) {
        metadata[COLUMN_SOURCE_TYPE] = (int32_t)table->columns[index].source_type;
        metadata[COLUMN_IS_ARRAY] = table->columns[index].is_array;
        metadata[COLUMN_N_LABELS] = table->columns[index].n_labels;
        n_texts += 2 + (size_t)table->columns[index].n_labels;
    }
    const char **texts = FM_NEW(ctx, const char *, n_texts), **next = texts;
    for (const fm_column *column = table->columns; next < texts + n_texts; column++) {
        *next++ = column->name;
        *next++ = column->unsupported_type ? column->unsupported_type : "";
        for (int32_t i = 0; i < column->n_labels; i++)
            *next++ = column->labels[i];
    }
    fm_put_texts(out, "names", texts, n_texts);
    write_column_flags(ctx, out, layout);
    fm_release_to_mark(ctx, mark);
    return fm_writer_finish(out);
}

static void read_column_flags(const fm_reader *in, fm_column *columns, int32_t n_columns)
{
    const int32_t *flags = fm_get_indexes(in, "column_flags", n_columns, 0, MAX_COLUMN_FLAGS);
    for (fm_column *column = columns; column < columns + n_columns; column++, flags++) {
        column->container = (fm_container)(*flags & COLUMN_CONTAINER_MASK);
        column->is_prose = *flags & COLUMN_IS_PROSE;
        column->is_key = *flags & COLUMN_IS_KEY;
        column->has_time_zone = *flags & COLUMN_HAS_TIME_ZONE;
        fm_check_field(in,
                       !(column->container && (column->is_array || column->is_prose)) &&
                           (!column->is_prose || column->source_type == FM_SOURCE_TEXT) &&
                           (!column->has_time_zone || column->source_type == FM_SOURCE_TIMESTAMP),
                       "column_flags");
    }
}

static void read_columns(const fm_reader *in, fm_table *table)
{
    size_t count, n_remaining_texts;
    fm_get_array_and_count(in, "columns", FM_I32, &count);
    fm_check_field(in,
                   count % N_COLUMN_FIELDS == 0 && count / N_COLUMN_FIELDS <= FM_MAX_FEATURES + 2,
                   "columns");
    const int32_t *metadata = fm_get_indexes(in, "columns", count, 0, FM_MAX_LEVELS);
    const char *const *texts = fm_get_texts(in, "names", &n_remaining_texts);
    fm_column *columns = FM_NEW(in->ctx, fm_column, count / N_COLUMN_FIELDS);
    table->columns = columns;
    for (; (size_t)table->n_columns < count / N_COLUMN_FIELDS; metadata += N_COLUMN_FIELDS) {
        size_t n_texts = 2 + (size_t)metadata[COLUMN_N_LABELS];
        fm_check_field(in,
                       metadata[COLUMN_SOURCE_TYPE] <=
                               (metadata[COLUMN_IS_ARRAY] ? FM_SOURCE_INTERVAL : FM_SOURCE_ENUM) &&
                           n_texts <= n_remaining_texts,
                       "columns");
        columns[table->n_columns++] = (fm_column){texts[0],
                                                  *texts[1] ? texts[1] : NULL,
                                                  (fm_source_type)metadata[COLUMN_SOURCE_TYPE],
                                                  metadata[COLUMN_IS_ARRAY] != 0,
                                                  metadata[COLUMN_N_LABELS],
                                                  texts + 2};
        texts += n_texts;
        n_remaining_texts -= n_texts;
    }
    if (fm_find_field(in, "column_flags"))
        read_column_flags(in, columns, table->n_columns);
}

const fm_layout *fm_layout_read(fm_context *ctx, fm_bytes bytes, fm_json_parser *parse)
{
    bytes.data = fm_memdup(ctx, bytes.data, bytes.size, 1);
    fm_reader in = fm_reader_open(ctx, FM_STATE, bytes);
    fm_json options = parse(ctx, fm_get_text(&in, "options"));
    const fm_train_config *config =
        fm_train_config_new(ctx, fm_find_learner(ctx, fm_get_text(&in, "algorithm")), &options);
    fm_table table = {.target = get_optional_text(&in, "target"),
                      .weight = get_optional_text(&in, "weight"),
                      .has_groups = fm_get_bool(&in, "has_groups"),
                      .primary_key = get_optional_text(&in, "primary_key"),
                      .group_by = get_optional_text(&in, "group_by"),
                      .order_by = get_optional_text(&in, "order_by"),
                      .storage_mode =
                          (fm_storage_mode)fm_get_integer(&in, "keeping", 0, FM_STORE_LEVELS)};
    fm_check_field(&in, table.storage_mode != FM_STORE_ACCUMULATOR || fm_is_single_pass(config),
                   "keeping");
    read_columns(&in, &table);
    return fm_layout_new(ctx, config, &table);
}

/* Index 0 is the target's classes, and index i + 1 is input i. */
static fm_column_state *get_column_state(fm_collector *collector, int32_t index)
{
    FM_ASSERT(index >= 0 && index <= collector->layout->n_inputs);
    return index ? &collector->inputs[index - 1] : &collector->classes;
}

static void write_column_states(fm_writer *out, fm_collector *collector)
{
    int32_t n_states = collector->layout->n_inputs + 1;
    size_t level_bytes = 0;
    int64_t *metadata = fm_put_zeros(out, "inputs", FM_I64, (size_t)n_states * N_INPUT_FIELDS);
    for (int32_t index = 0; index < n_states; index++, metadata += N_INPUT_FIELDS) {
        const fm_column_state *state = get_column_state(collector, index);
        metadata[INPUT_WIDTH] = state->is_by_reference ? BY_REFERENCE_WIDTH : state->width;
        metadata[INPUT_N_LEVELS] = state->levels.count;
        metadata[INPUT_N_VALUES] = state->n_values;
        metadata[INPUT_HAS_OVERFLOWED] = state->has_overflowed;
        for (int32_t i = 0; i < state->levels.count; i++)
            level_bytes += state->levels.items[i].length + 1;
    }
    char *next = fm_put_zeros(out, "levels", FM_TEXTS, level_bytes);
    for (int32_t index = 0; index < n_states; index++) {
        const fm_levels *levels = &get_column_state(collector, index)->levels;
        for (int32_t i = 0; i < levels->count; i++)
            next = stpcpy(next, levels->items[i].bytes) + 1;
    }
}

static fm_bytes write_state(fm_context *ctx, fm_collector *collector, fm_bytes layout,
                            bool infers_roles)
{
    fm_collector_flush(collector);
    fm_writer *out = fm_writer_new(ctx, FM_STATE);
    fm_put_array(out, "layout", FM_U8, layout.data, layout.size);
    int64_t counts[] = {(int64_t)collector->n_rows, (int64_t)collector->n_skipped_rows,
                        collector->has_failed};
    fm_put_array(out, "counts", FM_I64, counts, FM_LENGTH(counts));
    if (collector->has_failed)
        return fm_writer_finish(out);
    if (infers_roles)
        fm_put_bool(out, "infers_roles", true);
    write_column_states(out, collector);
    if (collector->has_overflowed)
        return fm_writer_finish(out);
    if (collector->data) {
        fm_state_write_rows(ctx, out, collector);
    } else {
        fm_put_array(out, "has_null", FM_BOOL, collector->has_null, collector->schema.n_features);
        if (collector->target_values)
            fm_put_array(out, "target_values", FM_F64, collector->target_values,
                         collector->n_target_values);
        if (collector->accumulator_state)
            collector->layout->config->accumulator->write(out, collector->accumulator_state);
    }
    return fm_writer_finish(out);
}

fm_bytes fm_state_write(fm_context *ctx, fm_collector *collector, fm_bytes layout)
{
    return write_state(ctx, collector, layout, !collector->has_fixed_roles);
}

fm_bytes fm_state_write_summary(fm_context *ctx, fm_collector *collector, fm_bytes layout)
{
    const fm_row_requirement requirement = fm_collector_find_partial_requirement(ctx, collector);
    const bool is_suppressed = collector->has_failed || collector->layout->suppresses_errors;
    if (requirement.column && (!is_suppressed || collector->layout->row_requirement.column))
        fm_fail(ctx, FM_UNSUPPORTED,
                "A state holds numbers, and categories within \"max_categories\". Cast the column, "
                "name it in the option \"categorical\" or \"exclude\", or use ml_fit().",
                "column \"%s\" needs the rows themselves, not a state: %s", requirement.column,
                requirement.reason);
    /* The collector may also serve another aggregate, so it must not change. */
    fm_collector *source = collector;
    if (collector->defers_accumulation || requirement.column) {
        source = fm_collector_new_undeferred(ctx, collector->layout);
        source->has_failed = requirement.column != NULL;
        fm_collector_merge(source, collector);
    }
    if (source->data && !source->has_unknown_width)
        fm_fail(ctx, FM_UNSUPPORTED,
                "States support least squares, ridge, lasso, PCA and Bayes, without \"pca\" or "
                "\"class_weight\". Otherwise, use ml_fit().",
                "%s with these options and columns needs the rows themselves, not a state",
                collector->layout->config->learner->name);
    return write_state(ctx, source, layout, false);
}

fm_bytes fm_state_get_layout(const fm_reader *in)
{
    return fm_get_bytes(in, "layout");
}

static void read_column_states(const fm_reader *in, fm_collector *collector)
{
    const fm_layout *layout = collector->layout;
    size_t n_remaining_labels;
    const int64_t *metadata =
        fm_get_array(in, "inputs", FM_I64, (layout->n_inputs + (size_t)1) * N_INPUT_FIELDS);
    const char *const *labels = fm_get_texts(in, "levels", &n_remaining_labels);
    for (int32_t input = -1; input < layout->n_inputs; input++, metadata += N_INPUT_FIELDS) {
        fm_column_state *state = get_column_state(collector, input + 1);
        bool has_levels = input < 0 ? layout->task == FM_CLASSIFICATION
                                    : layout->inputs[input].role == FM_CATEGORY;
        const bool is_by_reference = metadata[INPUT_WIDTH] == BY_REFERENCE_WIDTH;
        if (is_by_reference && input >= 0 && fm_may_hold_tags(layout, input))
            fm_collector_convert_to_tags(collector, input);
        fm_check_field(in,
                       is_by_reference == state->is_by_reference &&
                           (uint64_t)metadata[INPUT_N_LEVELS] <=
                               (has_levels ? n_remaining_labels : 0) &&
                           (uint64_t)metadata[INPUT_N_VALUES] <= MAX_COUNT &&
                           (is_by_reference || (uint64_t)metadata[INPUT_WIDTH] <= FM_MAX_FEATURES),
                       "inputs");
        if (input >= 0 && !state->width && metadata[INPUT_WIDTH])
            fm_collector_set_input_width(collector, input, (int32_t)metadata[INPUT_WIDTH]);
        for (int32_t level = 0; level < metadata[INPUT_N_LEVELS];
             level++, labels++, n_remaining_labels--) {
            fm_bytes label = {*labels, strlen(*labels)};
            int32_t code = input < 0 ? fm_collector_encode_class(collector, label)
                                     : fm_collector_encode_level(collector, input, label);
            fm_check_field(in, code == level && state->levels.count == level + 1, "levels");
        }
        state->n_values = metadata[INPUT_N_VALUES];
        state->has_overflowed |= metadata[INPUT_HAS_OVERFLOWED] && input >= 0;
        collector->has_overflowed |= state->has_overflowed;
    }
}

static void read_accumulator(const fm_reader *in, fm_collector *collector)
{
    const fm_train_config *config = collector->layout->config;
    const fm_schema *schema = fm_collector_update_schema(collector);
    memcpy(collector->has_null, fm_get_array(in, "has_null", FM_BOOL, schema->n_features),
           schema->n_features);
    if (collector->target_values) {
        size_t count;
        const double *values = fm_get_array_and_count(in, "target_values", FM_F64, &count);
        for (size_t i = 0; i < FM_MIN(count, FM_MAX_AMBIGUOUS_TARGET_VALUES + 1); i++)
            fm_collector_record_target(collector, values[i]);
    }
    fm_check_field(in, !collector->n_rows || schema->task != FM_CLASSIFICATION || schema->n_classes,
                   "levels");
    if (collector->n_rows && collector->layout->table.storage_mode == FM_STORE_ACCUMULATOR)
        collector->accumulator_state = config->accumulator->read(
            fm_collector_get_accumulator_context(collector), in, &config->options, schema);
}

fm_collector *fm_state_read(fm_context *ctx, const fm_reader *in, const fm_layout *layout)
{
    const int64_t *counts = fm_get_array(in, "counts", FM_I64, 3);
    fm_check_field(in, (uint64_t)counts[0] <= MAX_COUNT && (uint64_t)counts[1] <= MAX_COUNT,
                   "counts");
    const bool has_fixed_roles = !fm_find_field(in, "infers_roles");
    /* Only a state whose rows were accumulated has the field "has_null". */
    fm_collector *collector = has_fixed_roles || fm_find_field(in, "has_null")
                                  ? fm_collector_new_undeferred(ctx, layout)
                                  : fm_collector_new(ctx, layout);
    collector->n_skipped_rows = counts[1];
    collector->has_failed = counts[2] != 0;
    collector->has_fixed_roles = has_fixed_roles;
    if (!collector->has_failed)
        read_column_states(in, collector);
    if (collector->data && !collector->has_failed && !collector->has_overflowed) {
        fm_state_read_rows(in, collector, counts[0]);
        return collector;
    }
    collector->n_rows = counts[0];
    if (!collector->has_failed && !collector->has_overflowed)
        read_accumulator(in, collector);
    return collector;
}
