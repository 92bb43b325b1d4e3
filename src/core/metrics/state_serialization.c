/*
 * The serialized form of a metric state: its totals, confusion matrix, residuals and ranking, in
 * that order. An array is its size in bytes followed by its contents.
 */
#include "core/metrics/state_serialization.h"

#include <string.h>

typedef struct output_cursor {
    char *buffer; /* NULL to compute only the size */
    size_t size;
} output_cursor;

typedef struct input_cursor {
    fm_context *ctx;
    fm_bytes remaining;
} input_cursor;

#define WRITE_VALUE(out, value) write_bytes(out, &(value), sizeof(value))
#define READ_VALUE(in, value) memcpy(&(value), read_bytes(in, sizeof(value)), sizeof(value))

static void write_bytes(output_cursor *out, const void *bytes, size_t size)
{
    if (out->buffer && size > 0)
        memcpy(out->buffer + out->size, bytes, size);
    out->size += size;
}

static void require_valid(const input_cursor *in, bool is_valid)
{
    if (!is_valid)
        fm_fail(in->ctx, FM_CORRUPT_DATA, NULL, "serialized metric state is corrupt");
}

static const void *read_bytes(input_cursor *in, size_t size)
{
    const char *bytes = in->remaining.data;
    require_valid(in, size <= in->remaining.size);
    in->remaining = (fm_bytes){bytes + size, in->remaining.size - size};
    return bytes;
}

static void write_array(output_cursor *out, const void *bytes, size_t size)
{
    WRITE_VALUE(out, size);
    write_bytes(out, bytes, size);
}

static fm_bytes read_array(input_cursor *in)
{
    size_t size;
    READ_VALUE(in, size);
    return (fm_bytes){read_bytes(in, size), size};
}

static void write_keys(output_cursor *out, const fm_key_array *keys)
{
    write_array(out, keys->items, keys->count * sizeof *keys->items);
}

static void append_keys(fm_context *ctx, fm_key_array *keys, fm_bytes array)
{
    size_t n_keys = array.size / sizeof *keys->items;
    if (n_keys == 0)
        return;
    fm_key_array_reserve(ctx, keys, n_keys);
    fm_copy_or_zero(ctx, keys->items + keys->count, array.data, n_keys * sizeof *keys->items);
    keys->count += n_keys;
}

static void write_totals(output_cursor *out, const fm_metric_state *state)
{
    WRITE_VALUE(out, state->target_kind);
    if (state->target_kind == FM_TARGET_UNKNOWN)
        return;
    write_array(out, state->positive_label,
                state->positive_label ? strlen(state->positive_label) + 1 : 0);
    WRITE_VALUE(out, state->totals);
}

static void merge_totals(input_cursor *in, fm_metric_state *state)
{
    fm_target_kind kind;
    fm_metric_totals totals;
    READ_VALUE(in, kind);
    if (kind == FM_TARGET_UNKNOWN)
        return;
    fm_bytes positive_label = read_array(in);
    fm_metric_state_set_target(state, kind, positive_label.size > 0 ? positive_label.data : NULL);
    READ_VALUE(in, totals);
    fm_metric_totals_merge(&state->totals, &totals);
}

static void write_confusion(output_cursor *out, const fm_confusion *confusion)
{
    int32_t n_labels = confusion->labels.count;
    WRITE_VALUE(out, n_labels);
    if (n_labels == 0)
        return;
    WRITE_VALUE(out, confusion->label_format);
    for (int32_t i = 0; i < n_labels; i++) {
        const fm_level *label = &confusion->labels.items[i];
        WRITE_VALUE(out, label->rank);
        write_array(out, label->bytes, label->length);
    }
    for (int32_t i = 0; i < n_labels; i++)
        write_bytes(out, fm_confusion_get_cell(confusion, i, 0), n_labels * sizeof(double));
}

static void merge_confusion(input_cursor *in, fm_confusion *confusion)
{
    int32_t n_labels, codes[FM_MAX_CONFUSION_LABELS];
    READ_VALUE(in, n_labels);
    if (n_labels == 0)
        return;
    require_valid(in, n_labels > 0 && n_labels <= FM_MAX_CONFUSION_LABELS);
    READ_VALUE(in, confusion->label_format);
    for (int32_t i = 0; i < n_labels; i++) {
        double rank;
        READ_VALUE(in, rank);
        codes[i] = fm_confusion_encode_label(in->ctx, confusion, read_array(in), rank);
    }
    for (int32_t i = 0; i < n_labels; i++)
        for (int32_t j = 0; j < n_labels; j++) {
            double weight;
            READ_VALUE(in, weight);
            *fm_confusion_get_cell(confusion, codes[i], codes[j]) += weight;
        }
}

/* Either side may omit its weights, if all of them are 1. */
static void merge_ranking(input_cursor *in, fm_ranking *ranking)
{
    for (int positive = 0; positive < 2; positive++) {
        fm_bytes scores = read_array(in);
        fm_bytes weights = read_array(in);
        require_valid(in, weights.size == 0 || weights.size == scores.size);
        if (weights.size > 0)
            fm_ranking_fill_weights(in->ctx, ranking, positive);
        append_keys(in->ctx, &ranking->scores[positive], scores);
        append_keys(in->ctx, &ranking->weights[positive], weights);
        if (ranking->weights[positive].count > 0)
            fm_ranking_fill_weights(in->ctx, ranking, positive);
    }
    ranking->is_sorted = false;
}

/* Returns the size. */
static size_t write_state(const fm_metric_state *state, void *buffer)
{
    FM_ASSERT(!state->sliding_window && !state->ranking.tree);
    output_cursor out = {.buffer = buffer};
    write_totals(&out, state);
    write_confusion(&out, &state->confusion);
    write_keys(&out, &state->residuals.actual);
    write_keys(&out, &state->residuals.predicted);
    write_keys(&out, &state->residuals.weights);
    for (int positive = 0; positive < 2; positive++) {
        write_keys(&out, &state->ranking.scores[positive]);
        write_keys(&out, &state->ranking.weights[positive]);
    }
    return out.size;
}

size_t fm_metric_state_get_serialized_size(const fm_metric_state *state)
{
    size_t size = write_state(state, NULL);
    if (size > FM_MAX_STATE_BYTES)
        fm_fail(state->ctx, FM_LIMIT_EXCEEDED,
                "Set max_parallel_workers_per_gather to 0 for this statement.",
                "a metric holds too many rows to pass them between parallel workers");
    return size;
}

void fm_metric_state_serialize(const fm_metric_state *state, void *buffer)
{
    FM_ASSERT(buffer);
    write_state(state, buffer);
}

void fm_metric_state_merge_serialized(fm_metric_state *state, fm_bytes serialized)
{
    input_cursor in = {state->ctx, serialized};
    merge_totals(&in, state);
    merge_confusion(&in, &state->confusion);
    append_keys(state->ctx, &state->residuals.actual, read_array(&in));
    append_keys(state->ctx, &state->residuals.predicted, read_array(&in));
    append_keys(state->ctx, &state->residuals.weights, read_array(&in));
    merge_ranking(&in, &state->ranking);
    require_valid(&in, in.remaining.size == 0);
}
