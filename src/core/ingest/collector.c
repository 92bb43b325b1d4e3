/* Creating a collector, assigning its features, and encoding levels and classes. */
#include "core/ingest/collector.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/data/store.h"

/* A power of two that keeps the row buffer near 4 kB, since there may be many groups. */
static size_t get_initial_capacity(size_t stride)
{
    size_t capacity = 64;
    while (capacity > 1 && capacity * (stride + 2) > 512)
        capacity /= 2;
    return capacity;
}

bool fm_collector_requires_rows(const fm_collector *collector)
{
    const fm_layout *layout = collector->layout;
    return layout->table.storage_mode == FM_STORE_ROWS ||
           (layout->table.storage_mode == FM_STORE_ACCUMULATOR &&
            (layout->row_requirement.column || collector->heap.ctx ||
             !fm_uses_accumulator(layout->config, collector->schema.n_features)));
}

static void describe_features(fm_collector *collector)
{
    const fm_layout *layout = collector->layout;
    int64_t n_features = 0;
    collector->has_unknown_width = false;
    for (int32_t i = 0; i < layout->n_inputs; i++) {
        collector->inputs[i].first_feature = (int32_t)n_features;
        n_features += collector->inputs[i].width;
        collector->has_unknown_width |= !collector->inputs[i].width;
        if (n_features > FM_MAX_FEATURES)
            fm_fail(collector->ctx, FM_LIMIT_EXCEEDED, "Use fewer columns or shorter arrays.",
                    "number of features exceeds the maximum of %d", FM_MAX_FEATURES);
    }
    collector->schema = (fm_schema){.n_features = (int32_t)n_features,
                                    .features = FM_NEW(collector->ctx, fm_feature, n_features),
                                    .task = layout->task};
    for (int32_t i = 0, f = 0; i < layout->n_inputs; i++) {
        fm_feature feature = fm_describe_input(layout, i);
        if (collector->inputs[i].is_by_reference && feature.role == FM_NUMBER) {
            feature.role = FM_DOCUMENT;
            feature.encoding = FM_ENCODE_TAGS;
        }
        if (collector->inputs[i].is_by_reference && !collector->heap.ctx)
            collector->heap.ctx = fm_context_create_child(collector->ctx);
        for (int32_t element = 0; element < collector->inputs[i].width; element++)
            collector->schema.features[f++] = feature;
    }
}

/* While a width is unknown, rows are stored even if they could be accumulated. */
void fm_collector_assign_features(fm_collector *collector)
{
    const fm_layout *layout = collector->layout;
    describe_features(collector);
    const int32_t n_features = collector->schema.n_features;
    collector->stride = (size_t)n_features + layout->n_keys;
    fm_collector_set_capacity(collector, get_initial_capacity(collector->stride));
    collector->data = NULL;
    const bool requires_rows = fm_collector_requires_rows(collector);
    collector->defers_accumulation &= !requires_rows;
    if (requires_rows || collector->defers_accumulation || collector->has_unknown_width) {
        unsigned keys = (layout->table.group_by ? FM_KEY_GROUP : 0u) |
                        (layout->table.order_by ? FM_KEY_TIME : 0u);
        collector->data =
            fm_dataset_new(collector->ctx, &collector->schema, keys, layout->weight >= 0);
        collector->has_null = fm_store_get_null_flags(collector->data);
    } else {
        collector->has_null = FM_ZEROS(collector->ctx, bool, n_features);
        for (int32_t i = 0; i < layout->n_inputs; i++)
            if (collector->inputs[i].levels.count > layout->max_categories)
                collector->inputs[i].has_overflowed = collector->has_overflowed = true;
    }
}

static fm_collector *create_collector(fm_context *ctx, const fm_layout *layout, bool may_defer)
{
    fm_collector *collector = FM_NEW(ctx, fm_collector, 1);
    *collector = (fm_collector){
        .ctx = ctx, .layout = layout, .inputs = FM_NEW(ctx, fm_column_state, layout->n_inputs)};
    for (int32_t i = 0; i < layout->n_inputs; i++) {
        const fm_role role = layout->inputs[i].role;
        collector->inputs[i] = (fm_column_state){.width = role != FM_NUMBER ||
                                                          !fm_get_input_column(layout, i)->is_array,
                                                 .is_by_reference = fm_is_reference_role(role)};
        collector->defers_accumulation |=
            may_defer && (role == FM_CATEGORY || fm_may_hold_tags(layout, i));
    }
    if (layout->infers_task)
        collector->target_values = FM_NEW(ctx, double, FM_MAX_AMBIGUOUS_TARGET_VALUES + 1);
    fm_collector_assign_features(collector);
    return collector;
}

fm_collector *fm_collector_new(fm_context *ctx, const fm_layout *layout)
{
    return create_collector(ctx, layout, layout->table.storage_mode == FM_STORE_ACCUMULATOR);
}

fm_collector *fm_collector_new_undeferred(fm_context *ctx, const fm_layout *layout)
{
    return create_collector(ctx, layout, false);
}

void fm_collector_reject(fm_collector *collector, const char *hint, const char *format, ...)
{
    char message[sizeof((fm_error){0}.message) + 8];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    if (!collector->layout->suppresses_errors)
        fm_fail_detail(collector->ctx, FM_DATA_EXCEPTION, message, NULL, hint);
    collector->has_failed = true;
}

void fm_collector_reject_infinite(fm_collector *collector, const char *column)
{
    fm_collector_reject(collector,
                        "Filter those rows out, or turn the value into NULL with NULLIF.",
                        "column \"%s\" has an infinite value", column);
}

int32_t fm_column_state_add_level(fm_context *ctx, fm_column_state *state, const fm_column *column,
                                  fm_bytes label)
{
    int32_t code = fm_levels_add(ctx, &state->levels, label.data, label.size, 0);
    fm_level *level = &state->levels.items[code];
    fm_check_interrupts(ctx);
    /* The labels of booleans and times already sort correctly by their bytes. */
    if (column->source_type == FM_SOURCE_ENUM)
        while (level->rank < column->n_labels &&
               strcmp(column->labels[(int32_t)level->rank], level->bytes) != 0)
            level->rank++;
    else if (column->source_type <= FM_SOURCE_MONEY || column->source_type == FM_SOURCE_INTERVAL)
        level->rank = strtod(level->bytes, NULL);
    if (isnan(level->rank))
        level->rank = INFINITY;
    return code;
}

static void check_text_size(const fm_collector *collector, int32_t input, fm_bytes text)
{
    if (text.size > FM_MAX_TEXT_BYTES)
        fm_fail(collector->ctx, FM_LIMIT_EXCEEDED,
                "Shorten it with left() in a view, or leave the column out with \"exclude\".",
                "column \"%s\" has a value of %zu bytes, and the limit is %zu",
                fm_get_input_column(collector->layout, input)->name, text.size, FM_MAX_TEXT_BYTES);
}

double fm_collector_encode_string(fm_collector *collector, int32_t input, fm_bytes text)
{
    check_text_size(collector, input, text);
    return fm_heap_add_value(&collector->heap, text);
}

int32_t fm_collector_encode_level(fm_collector *collector, int32_t input, fm_bytes label)
{
    const fm_column *column = fm_get_input_column(collector->layout, input);
    fm_column_state *state = &collector->inputs[input];
    int32_t code = fm_collector_find_level(collector, input, label);
    if (code >= 0)
        return code;
    check_text_size(collector, input, label);
    if (collector->layout->inputs[input].role == FM_ORDINAL)
        fm_collector_reject(
            collector, "Add it to the column's levels.",
            "column \"%s\" has the value \"%.*s\", which option \"ordinal\" does not list",
            column->name, (int)label.size, (const char *)label.data);
    else if (!collector->data && state->levels.count >= collector->layout->max_categories)
        state->has_overflowed = collector->has_overflowed = true;
    else
        return fm_column_state_add_level(collector->ctx, state, column, label);
    return 0;
}

int32_t fm_collector_encode_class(fm_collector *collector, fm_bytes label)
{
    FM_ASSERT(collector->layout->target >= 0);
    int32_t code = fm_levels_find(&collector->classes.levels, label.data, label.size);
    if (code >= 0)
        return code;
    const fm_column *column = &collector->layout->table.columns[collector->layout->target];
    if (collector->classes.levels.count < FM_MAX_CLASSES)
        return fm_column_state_add_level(collector->ctx, &collector->classes, column, label);
    fm_collector_reject(collector,
                        "To predict a value, use a numeric column and a regression learner.",
                        "target \"%s\" has more than %d classes", column->name, FM_MAX_CLASSES);
    return 0;
}

void fm_collector_record_target(fm_collector *collector, double value)
{
    FM_ASSERT(collector->target_values);
    int32_t is_known = 0;
    for (int32_t i = 0; i < collector->n_target_values; i++)
        is_known |= collector->target_values[i] == value;
    if (!is_known && collector->n_target_values <= FM_MAX_AMBIGUOUS_TARGET_VALUES)
        collector->target_values[collector->n_target_values++] = value;
}

const fm_schema *fm_collector_update_schema(fm_collector *collector)
{
    for (int32_t i = 0; i < collector->layout->n_inputs; i++)
        if (collector->layout->inputs[i].role == FM_CATEGORY)
            collector->schema.features[collector->inputs[i].first_feature].n_levels =
                collector->inputs[i].levels.count;
    collector->schema.n_classes = collector->classes.levels.count;
    return &collector->schema;
}
