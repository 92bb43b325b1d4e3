/* Merging collectors: those of parallel workers, of shards, or of stored states. */
#include <string.h>

#include "core/ingest/collector.h"

static bool have_same_levels(const fm_levels *a, const fm_levels *b)
{
    for (int32_t i = 0; a->count == b->count && i < a->count; i++)
        if (strcmp(a->items[i].bytes, b->items[i].bytes) != 0)
            return false;
    return a->count == b->count;
}

/* Integers and floats have the same labels and scale, and so do text and enums. */
static bool have_compatible_types(const fm_column *a, const fm_column *b)
{
    return a->source_type == b->source_type ||
           FM_MAX(a->source_type, b->source_type) <= FM_SOURCE_INTEGER ||
           FM_MIN(a->source_type, b->source_type) >= FM_SOURCE_TEXT;
}

static bool are_compatible_columns(const fm_column *a, const fm_column *b)
{
    return strcmp(a->name, b->name) == 0 && a->is_array == b->is_array &&
           a->container == b->container && have_compatible_types(a, b);
}

/* Returns NULL if rows of the two layouts can be merged, else a noun for what differs. */
static const char *find_layout_difference(const fm_layout *a, const fm_layout *b)
{
    if (a == b)
        return NULL;
    if (a->config->learner != b->config->learner || a->table.storage_mode != b->table.storage_mode)
        return "learners";
    if (strcmp(a->config->options_json, b->config->options_json) != 0 ||
        (a->weight < 0) != (b->weight < 0))
        return "options";
    if (a->task != b->task || a->infers_task != b->infers_task ||
        (a->target >= 0 &&
         !are_compatible_columns(&a->table.columns[a->target], &b->table.columns[b->target])))
        return "targets";
    for (int32_t i = 0; a->n_inputs == b->n_inputs && i < a->n_inputs; i++) {
        if (!are_compatible_columns(fm_get_input_column(a, i), fm_get_input_column(b, i)) ||
            a->inputs[i].role != b->inputs[i].role ||
            fm_describe_input(a, i).is_localized != fm_describe_input(b, i).is_localized ||
            !have_same_levels(&a->inputs[i].ordinal_levels, &b->inputs[i].ordinal_levels))
            return "columns";
    }
    return a->n_inputs == b->n_inputs && a->n_keys == b->n_keys ? NULL : "columns";
}

/* Maps the codes of `levels` to those of `into`, adding new ones. `input` is -1 for the classes. */
static const int32_t *map_levels(fm_context *scratch, fm_collector *into, int32_t input,
                                 const fm_levels *levels)
{
    int32_t *codes = FM_NEW(scratch, int32_t, levels->count);
    for (int32_t i = 0; i < levels->count; i++) {
        fm_bytes label = {levels->items[i].bytes, levels->items[i].length};
        codes[i] = input < 0 ? fm_collector_encode_class(into, label)
                             : fm_collector_encode_level(into, input, label);
    }
    return codes;
}

static fm_code_maps map_codes(fm_context *scratch, fm_collector *into, const fm_collector *from)
{
    const fm_layout *layout = into->layout;
    const int32_t **levels = FM_ZEROS(scratch, const int32_t *, into->schema.n_features);
    for (int32_t i = 0; i < layout->n_inputs; i++) {
        into->inputs[i].n_values += from->inputs[i].n_values;
        into->inputs[i].has_overflowed |= from->inputs[i].has_overflowed;
        if (layout->inputs[i].role == FM_CATEGORY)
            levels[into->inputs[i].first_feature] =
                map_levels(scratch, into, i, &from->inputs[i].levels);
    }
    return (fm_code_maps){levels, layout->task == FM_CLASSIFICATION
                                      ? map_levels(scratch, into, -1, &from->classes.levels)
                                      : NULL};
}

static void merge_accumulators(fm_collector *into, const fm_collector *from,
                               const fm_code_maps *maps)
{
    FM_ASSERT(!from->data && from->n_buffered == 0);
    const fm_train_config *config = into->layout->config;
    into->n_rows += from->n_rows;
    for (int32_t f = 0; f < from->schema.n_features; f++)
        into->has_null[f] |= from->has_null[f];
    for (int32_t i = 0; i < from->n_target_values; i++)
        fm_collector_record_target(into, from->target_values[i]);
    if (!from->accumulator_state)
        return;
    fm_collector_start_accumulator(into);
    config->accumulator->merge(fm_collector_get_accumulator_context(into), into->accumulator_state,
                               &into->schema, from->accumulator_state, maps);
}

/* Gives each input of `into` a width that can hold the values of both collectors. */
static void merge_widths(fm_collector *into, const fm_collector *from)
{
    for (int32_t i = 0; i < into->layout->n_inputs && !into->has_failed; i++) {
        const fm_column_state *input = &from->inputs[i];
        if (into->inputs[i].is_by_reference)
            continue;
        /* Tags have no width, which is how an empty array is reported. */
        if (input->is_by_reference)
            fm_collector_set_input_width(into, i, 0);
        else if (input->width && input->width != into->inputs[i].width)
            fm_collector_set_input_width(into, i, input->width);
    }
}

void fm_collector_merge(fm_collector *into, fm_collector *from)
{
    FM_ASSERT(into != from);
    const char *difference = find_layout_difference(into->layout, from->layout);
    if (difference)
        fm_fail(into->ctx, FM_INVALID_PARAMETER,
                "Use the same learner, target, options and columns, in the same order, and arrays "
                "of one length.",
                "cannot combine rows that were read with different %s", difference);
    fm_collector_flush(from);
    if (into->pending_block)
        fm_collector_flush(into);
    into->has_failed |= from->has_failed;
    into->has_fixed_roles |= from->has_fixed_roles;
    into->n_skipped_rows += from->n_skipped_rows;
    merge_widths(into, from);
    if (into->has_failed)
        return;
    if (!from->data)
        fm_collector_end_deferral(into);
    into->has_overflowed |= from->has_overflowed || (into->data && !from->data);

    fm_context *scratch = fm_context_create_child(into->ctx);
    fm_code_maps maps = map_codes(scratch, into, from);
    if (into->has_overflowed || into->has_failed)
        into->n_rows += from->n_rows;
    else if (from->data)
        fm_collector_add_dataset(into, from->data, from->inputs, &maps);
    else
        merge_accumulators(into, from, &maps);
    fm_free(into->ctx, scratch);
}
