/* Converts collected rows: parses text, restores prose, prunes rare levels and drops columns. */
#include <math.h>
#include <string.h>

#include "core/base/sort.h"
#include "core/data/store.h"
#include "core/ingest/document.h"
#include "core/ingest/encode_option.h"
#include "core/ingest/inference.h"
#include "core/ingest/text_syntax.h"

#define BATCH_DOUBLES 8192
#define MAX_QUOTED_BYTES 60 /* of a value in an error message */

/* How one feature of the result is computed. */
typedef struct feature_map {
    int32_t source;
    const double *values; /* per level of the source; NULL copies the cell, or gives a string */
    bool creates_string;
} feature_map;

typedef struct converter {
    fm_context *ctx;     /* of the result */
    fm_context *scratch; /* of everything else */
    const fm_layout *layout;
    const fm_dataset *input;
    uint32_t **level_counts; /* per input feature; NULL unless it is a category */
    fm_schema schema;
    fm_omitted_column *omitted;
    feature_map *maps; /* per feature of `schema` */
    bool changes_cells;
} converter;

/* Returns NULL if there is no category. */
static uint32_t **count_levels(fm_context *ctx, const fm_dataset *data)
{
    const fm_schema *schema = &data->schema;
    uint32_t **counts = NULL;
    for (int32_t f = 0; f < schema->n_features; f++) {
        if (schema->features[f].role != FM_CATEGORY)
            continue;
        if (!counts)
            counts = FM_ZEROS(ctx, uint32_t *, schema->n_features);
        counts[f] = FM_ZEROS(ctx, uint32_t, schema->features[f].n_levels);
    }
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; counts && index < data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(ctx, data, index);
        fm_check_interrupts(ctx);
        for (int32_t f = 0; f < schema->n_features; f++)
            for (size_t row = 0; counts[f] && row < block.n_rows; row++)
                if (block.x[row * block.stride + f] >= 0)
                    counts[f][(int32_t)block.x[row * block.stride + f]]++;
        fm_release_to_mark(ctx, mark);
    }
    return counts;
}

static _Noreturn void fail_parsing(fm_context *ctx, const fm_feature *feature, const char *label)
{
    int length = (int)strnlen(label, MAX_QUOTED_BYTES);
    while (length > 0 && (label[length] & 0xC0) == 0x80)
        length--;
    fm_fail(ctx, FM_DATA_EXCEPTION,
            "Turn such values into NULL in a view, or remove the column from option \"encode\".",
            "column \"%s\" has the value \"%.*s\", which is not %s", feature->name, length, label,
            feature->encoding == FM_ENCODE_NUMBER ? "a number" : "an ISO 8601 date or timestamp");
}

/* Makes `feature` a number, and returns the value of each of its levels. */
static const double *parse_levels(fm_context *ctx, fm_feature *feature, fm_content content)
{
    double *values = FM_NEW(ctx, double, feature->n_levels);
    for (int32_t level = 0; level < feature->n_levels; level++) {
        const char *label = feature->levels[level];
        fm_check_interrupts_at_row(ctx, (size_t)level);
        if (fm_is_missing_marker(label))
            values[level] = NAN;
        else if (content == FM_HOLDS_NUMBERS
                     ? fm_parse_decimal(label, &values[level]) == FM_NOT_A_NUMBER
                     : !fm_parse_iso_timestamp(label, &values[level]))
            fail_parsing(ctx, feature, label);
    }
    feature->role = FM_NUMBER;
    feature->source_type = content == FM_HOLDS_NUMBERS ? FM_SOURCE_FLOAT : FM_SOURCE_TIMESTAMP;
    feature->is_parsed = true;
    return values;
}

/* Keeps the FM_MAX_ENCODED_LEVELS most frequent levels, and returns each level's new code. */
static const double *prune_levels(const converter *state, fm_feature *feature,
                                  const uint32_t *counts)
{
    const size_t n_levels = (size_t)feature->n_levels;
    uint64_t *keys = FM_NEW(state->scratch, uint64_t, n_levels);
    double *codes = FM_NEW(state->scratch, double, n_levels);
    for (size_t level = 0; level < n_levels; level++) {
        keys[level] = UINT32_MAX - counts[level];
        codes[level] = FM_UNSEEN;
    }
    /* The levels are sorted and the sort is stable, so ties do not depend on the row order. */
    const uint32_t *order = fm_argsort_keys(state->scratch, keys, n_levels);
    for (size_t rank = 0; rank < FM_MAX_ENCODED_LEVELS; rank++)
        codes[order[rank]] = 0;
    const char **levels = FM_NEW(state->ctx, const char *, FM_MAX_ENCODED_LEVELS);
    feature->n_levels = 0;
    for (size_t level = 0; level < n_levels; level++) {
        if (codes[level] == FM_UNSEEN)
            continue;
        codes[level] = feature->n_levels;
        levels[feature->n_levels++] = feature->levels[level];
    }
    feature->levels = levels;
    return codes;
}

static void omit_identifiers(converter *state, const fm_feature *feature, int64_t n_values)
{
    if (fm_is_requested_feature(&state->layout->config->options, feature))
        fm_fail(state->ctx, FM_DATA_EXCEPTION,
                "Remove it from the options \"features\" and \"categorical\", or choose its "
                "encoding with the option \"encode\".",
                "column \"%s\" cannot be a feature: it has a different value in every row",
                feature->name);
    state->omitted[state->schema.n_omitted++] = (fm_omitted_column){
        feature->name,
        feature->n_levels >= n_values ? "its values all differ" : "its values nearly all differ"};
    state->changes_cells = true;
}

/* Updates `feature` and `map`. Returns false if the feature is left out. */
static bool plan_category(converter *state, fm_feature *feature, feature_map *map)
{
    const uint32_t *counts = state->level_counts[map->source];
    int64_t n_values = 0;
    for (int32_t level = 0; level < feature->n_levels; level++)
        n_values += feature->levels[level][0] ? counts[level] : 0;
    const fm_content content =
        fm_infer_content(state->scratch, &state->layout->config->options, feature, n_values);
    if (content == FM_HOLDS_IDENTIFIERS) {
        omit_identifiers(state, feature, n_values);
        return false;
    }
    if (content == FM_HOLDS_LABELS) {
        feature->is_key = fm_is_key_feature(state->scratch, feature);
        if (feature->encoding == FM_ENCODE_CATEGORY && feature->n_levels > FM_MAX_LEVELS)
            fm_fail(state->ctx, FM_LIMIT_EXCEEDED,
                    "Use the encoding \"target\", or remove the column from option \"encode\".",
                    "column \"%s\" has %d distinct values, but the encoding \"category\" allows %d",
                    feature->name, feature->n_levels, FM_MAX_LEVELS);
        if (feature->n_levels > FM_MAX_ENCODED_LEVELS)
            map->values = prune_levels(state, feature, counts);
        return true;
    }
    map->creates_string = content == FM_HOLDS_PROSE;
    if (map->creates_string)
        feature->role = FM_STRING;
    else
        map->values = parse_levels(state->scratch, feature, content);
    feature->is_key = false;
    feature->n_levels = 0;
    feature->levels = NULL;
    return true;
}

static void plan_features(converter *state)
{
    const fm_schema *input = &state->input->schema;
    state->schema = *input;
    state->schema.n_features = 0;
    state->schema.features = FM_NEW(state->ctx, fm_feature, input->n_features);
    state->schema.omitted = state->omitted =
        FM_NEW(state->ctx, fm_omitted_column, (size_t)input->n_omitted + input->n_features);
    for (int32_t i = 0; i < input->n_omitted; i++)
        state->omitted[i] = input->omitted[i];
    state->maps = FM_NEW(state->scratch, feature_map, input->n_features);
    state->changes_cells = state->layout->has_row_labels;
    for (int32_t f = 0; f < input->n_features - state->layout->has_row_labels; f++) {
        fm_feature feature = input->features[f];
        feature_map map = {f};
        if (feature.role == FM_CATEGORY && !plan_category(state, &feature, &map))
            continue;
        state->changes_cells |= map.values || map.creates_string;
        state->maps[state->schema.n_features] = map;
        state->schema.features[state->schema.n_features++] = feature;
    }
}

static void convert_row(const converter *state, fm_heap *heap, const double *x, double *out)
{
    const fm_schema *input = &state->input->schema;
    for (int32_t f = 0; f < state->schema.n_features; f++) {
        const feature_map map = state->maps[f];
        out[f] = x[map.source];
        if (map.values && out[f] >= 0) {
            out[f] = map.values[(int32_t)out[f]];
        } else if (map.creates_string && out[f] >= 0) {
            const char *label = input->features[map.source].levels[(int32_t)out[f]];
            out[f] = fm_heap_add_value(heap, (fm_bytes){label, strlen(label)});
        }
    }
    memcpy(out + state->schema.n_features, x + input->n_features,
           fm_count_keys(state->input->keys) * sizeof *out);
}

/* The levels of the last feature, by row. A timestamptz gets its offset, so that it casts back. */
static const char *const *list_row_labels(const converter *state)
{
    const fm_dataset *input = state->input;
    const int32_t f = input->schema.n_features - 1;
    const bool has_time_zone =
        fm_get_input_column(state->layout, state->layout->n_inputs - 1)->has_time_zone;
    const double *codes = fm_dataset_copy_column(state->scratch, input, f);
    const char **labels = FM_NEW(state->ctx, const char *, input->n_rows);
    for (size_t row = 0; row < input->n_rows; row++) {
        fm_check_interrupts_at_row(state->ctx, row);
        labels[row] = fm_format_feature_value(state->ctx, &input->schema.features[f], codes[row]);
        if (labels[row] && has_time_zone)
            labels[row] = fm_format(state->ctx, "%s +00", labels[row]);
    }
    return labels;
}

static fm_dataset *convert_rows(const converter *state)
{
    const fm_dataset *input = state->input;
    fm_dataset *output = fm_dataset_new(state->ctx, &state->schema, input->keys, input->weighted);
    output->n_skipped_rows = input->n_skipped_rows;
    output->row_ids = input->row_ids;
    output->row_labels = state->layout->has_row_labels ? list_row_labels(state) : NULL;
    const size_t stride = (size_t)state->schema.n_features + fm_count_keys(input->keys);
    const size_t batch_rows = FM_MIN(input->n_rows, BATCH_DOUBLES / stride + 1);
    double *x = fm_allocate_rows(state->scratch, batch_rows, stride);
    const fm_mark mark = fm_get_mark(state->scratch);
    for (size_t index = 0; index < input->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(state->scratch, input, index);
        const fm_mark block_mark = fm_get_mark(state->scratch);
        for (size_t first = 0; first < block.n_rows; first += batch_rows) {
            fm_block batch =
                fm_slice_block(&block, first, FM_MIN(batch_rows, block.n_rows - first));
            fm_heap heap = {state->scratch};
            for (size_t row = 0; row < batch.n_rows; row++)
                convert_row(state, &heap, batch.x + row * batch.stride, x + row * stride);
            batch.x = x;
            batch.stride = stride;
            fm_dataset_append(output, &batch);
            fm_release_to_mark(state->scratch, block_mark);
        }
        fm_release_to_mark(state->scratch, mark);
    }
    return output;
}

static void free_rows(const fm_dataset *data)
{
    fm_store_mark_last_use(data);
    fm_dataset_release_rows(data);
}

/* Applies the option "missing" to the blank strings of parsed columns, which are NULL only now. */
static fm_dataset *check_parsed_nulls(const converter *state, fm_dataset *data)
{
    bool *keep_rows = NULL;
    for (int32_t f = 0; f < data->schema.n_features; f++) {
        const fm_feature *feature = &data->schema.features[f];
        if (feature->role != FM_NUMBER || !feature->is_parsed || feature->is_json ||
            !data->has_null[f])
            continue;
        if (state->layout->missing == FM_MISSING_ERROR)
            fm_fail(state->ctx, FM_DATA_EXCEPTION, "Set \"missing\" to \"impute\" or \"skip\".",
                    "column \"%s\" has a blank value or NaN, and option \"missing\" is \"error\"",
                    feature->name);
        if (!keep_rows)
            keep_rows = memset(FM_NEW(state->scratch, bool, data->n_rows), true, data->n_rows);
        const double *values = fm_dataset_copy_column(state->scratch, data, f);
        for (size_t row = 0; row < data->n_rows; row++)
            keep_rows[row] &= !isnan(values[row]);
    }
    if (!keep_rows)
        return data;
    fm_dataset *subset = fm_dataset_copy_subset(state->ctx, data, keep_rows, NULL, true);
    if (!subset->n_rows)
        fm_fail(state->ctx, FM_DATA_EXCEPTION, "Set \"missing\" to \"impute\".",
                "every row has a blank value, and option \"missing\" is \"skip\"");
    subset->n_skipped_rows = data->n_skipped_rows + data->n_rows - subset->n_rows;
    free_rows(data);
    return subset;
}

fm_dataset *fm_convert_collected_rows(fm_context *ctx, const fm_layout *layout, fm_dataset *data,
                                      bool keep_rows)
{
    fm_dataset *expanded =
        fm_expand_documents(ctx, data, fm_option_get_value(&layout->config->options, "encode"));
    if (expanded != data) {
        if (!keep_rows)
            free_rows(data);
        data = expanded;
        keep_rows = false;
    }
    fm_check_path_encodings(ctx, layout, &data->schema);
    converter state = {ctx, fm_context_create_child(ctx), layout, data, .schema = data->schema};
    state.level_counts = count_levels(state.scratch, data);
    if (state.level_counts)
        plan_features(&state);
    if (!state.schema.n_features)
        fm_fail_no_features(ctx, FM_DATA_EXCEPTION, state.schema.omitted, state.schema.n_omitted);
    fm_dataset *converted;
    if (state.changes_cells) {
        converted = convert_rows(&state);
        if (!keep_rows)
            free_rows(data);
        if (layout->missing != FM_MISSING_IMPUTE)
            converted = check_parsed_nulls(&state, converted);
    } else {
        converted = fm_memdup(ctx, data, 1, sizeof *data);
        converted->schema = state.schema;
    }
    fm_free(ctx, state.scratch);
    return converted;
}
