/*
 * Reads training rows into a collector. This is the per-row hot path.
 *
 * A row is read in two steps. Its numbers are converted first, and its labels are encoded only once
 * the row is accepted, so that a skipped row adds no level.
 */
#include "pg/input/reader_setup.h"

#include <math.h>

#include "utils/array.h"

#include "core/base/random.h"
#include "pg/input/strings.h"

/* The approximate bytes of tuple and array headers in a row that stores only an array. */
#define ARRAY_ROW_OVERHEAD_BYTES 56

/* Canonically equivalent strings are one level. Only a label that is not a level is normalized. */
static int32 encode_level(const fmpg_column_binding *binding, fm_collector *collector, int32 input,
                          fm_bytes label)
{
    int32 code = fm_collector_find_level(collector, input, label);
    if (likely(code >= 0))
        return code;
    if (binding->source_type == FM_SOURCE_TEXT)
        label = fmpg_normalize_unicode(label);
    return fm_collector_encode_level(collector, input, label);
}

/* The level code of `value` for `input`, or its class code if `input` is -1. */
static int32 encode_label(fmpg_reader *reader, fm_collector *collector, int32 input, int column,
                          Datum value)
{
    FM_ASSERT(reader->collector == collector && reader->cache_generation > 0);
    fmpg_level_cache_entry *entry = NULL;
    if (reader->level_caches[column]) {
        entry = fmpg_get_level_cache_entry(reader->level_caches[column], value);
        if (entry->generation == reader->cache_generation && entry->value == value)
            return entry->code;
    }
    fm_bytes label = fmpg_convert_to_label(&reader->bindings[column], value);
    int32 code = input < 0 ? fm_collector_encode_class(collector, label)
                           : encode_level(&reader->bindings[column], collector, input, label);
    if (entry)
        *entry = (fmpg_level_cache_entry){reader->cache_generation, value, code};
    return code;
}

/* The column's number, or NaN for NULL. A text label gives 0, as a placeholder for its code. */
static inline double read_number_or_placeholder(const fmpg_reader *reader, int column,
                                                const Datum *values, const bool *nulls)
{
    if (nulls[column])
        return NAN;
    return fmpg_is_number(&reader->bindings[column])
               ? fmpg_convert_to_number(&reader->bindings[column], values[column])
               : 0;
}

static void reject_infinite(fm_collector *collector, int column)
{
    fm_collector_reject_infinite(collector, collector->layout->table.columns[column].name);
}

/* Reads the target into *y and the weight into *w. False if the row is skipped or rejected. */
static inline bool read_target_and_weight(const fmpg_reader *reader, fm_collector *collector,
                                          const Datum *values, const bool *nulls, double *y,
                                          double *w)
{
    const fm_layout *layout = reader->layout;
    *y = layout->target < 0 ? 0 : read_number_or_placeholder(reader, layout->target, values, nulls);
    *w = layout->weight < 0 ? 1 : read_number_or_placeholder(reader, layout->weight, values, nulls);
    if (likely(isfinite(*y) && *w > 0 && *w < INFINITY))
        return !collector->has_failed;
    if (isnan(*y) || *w == 0)
        collector->n_skipped_rows++;
    else if (isinf(*y) || isinf(*w))
        reject_infinite(collector, isinf(*y) ? layout->target : layout->weight);
    else
        fm_collector_reject(collector, "Give every row a weight of at least 0.",
                            "weight column \"%s\" has a %s value",
                            layout->table.columns[layout->weight].name,
                            *w < 0 ? "negative" : "NULL or NaN");
    return false;
}

/* Sets the widths of array inputs. Call it before storing any value, since it moves features. */
static void set_array_widths(const fmpg_reader *reader, fm_collector *collector,
                             const Datum *values, const bool *nulls)
{
    for (int i = 0; i < reader->n_number_inputs; i++) {
        int32 input = reader->number_inputs[i];
        int column = reader->layout->inputs[input].column;
        if (!collector->inputs[input].width && !nulls[column])
            fm_collector_set_input_width(
                collector, input,
                fmpg_count_array_elements(&reader->bindings[column], values[column]));
    }
}

static bool has_inexact_integer(const double *elements, int32 count)
{
    bool is_inexact = false;
    for (int32 i = 0; i < count; i++)
        is_inexact |= fabs(elements[i]) >= 0x1p53;
    return is_inexact;
}

/* Returns false if the input became tags, which moves the features and the row buffer. */
static bool read_array_input(const fmpg_column_binding *binding, fm_collector *collector,
                             int32 input, Datum value, double *out)
{
    const fm_column_state *state = &collector->inputs[input];
    int width = fmpg_convert_array(binding, value, out, state->width);
    if (width != state->width)
        fm_collector_set_input_width(collector, input, width);
    else if (binding->decoder == FMPG_DECODE_INT8 && fm_may_hold_tags(collector->layout, input) &&
             has_inexact_integer(out, width))
        fm_collector_convert_to_tags(collector, input);
    return !state->is_by_reference;
}

/* Returns false if the row must be read again. Labels and references get a placeholder. */
static bool read_non_run_inputs(const fmpg_reader *reader, fm_collector *collector,
                                const Datum *values, const bool *nulls, double *x)
{
    for (int i = 0; i < reader->n_number_inputs; i++) {
        const fm_column_state *input = &collector->inputs[reader->number_inputs[i]];
        int column = reader->layout->inputs[reader->number_inputs[i]].column;
        const fmpg_column_binding *binding = &reader->bindings[column];
        double *out = x + input->first_feature;
        if (nulls[column]) {
            for (int32 element = 0; element < input->width; element++)
                out[element] = NAN;
        } else if (input->is_by_reference) {
            /* The option "missing" treats an integer array alike before and after it is tags. */
            *out = reader->layout->missing != FM_MISSING_IMPUTE && binding->is_array &&
                           array_contains_nulls(DatumGetArrayTypeP(values[column]))
                       ? NAN
                       : 0;
        } else if (!binding->is_array) {
            *out = fmpg_convert_to_number(binding, values[column]);
        } else if (!collector->has_failed &&
                   !read_array_input(binding, collector, reader->number_inputs[i], values[column],
                                     out)) {
            return false;
        }
    }
    for (int i = 0; i < reader->n_label_inputs; i++) {
        int column = reader->layout->inputs[reader->label_inputs[i]].column;
        double value = x[collector->inputs[reader->label_inputs[i]].first_feature] =
            read_number_or_placeholder(reader, column, values, nulls);
        if (isinf(value))
            reject_infinite(collector, column);
    }
    return true;
}

static void localize_times(const fmpg_reader *reader, const fm_collector *collector, double *x)
{
    for (int i = 0; i < reader->n_number_inputs; i++) {
        const fm_column_state *input = &collector->inputs[reader->number_inputs[i]];
        int32 end = input->first_feature + input->width;
        for (int32 f = input->first_feature; f < end && collector->schema.features[f].is_localized;
             f++)
            x[f] = fmpg_localize_time(reader->time_zone, x[f]);
    }
}

static void read_references(const fmpg_reader *reader, fm_collector *collector, const Datum *values,
                            double *x)
{
    for (int i = 0; i < reader->n_number_inputs; i++) {
        int32 input = reader->number_inputs[i];
        const fm_input *layout_input = &reader->layout->inputs[input];
        const fmpg_column_binding *binding = &reader->bindings[layout_input->column];
        Datum value = values[layout_input->column];
        double *cell = x + collector->inputs[input].first_feature;
        if (!collector->inputs[input].is_by_reference || isnan(*cell))
            continue;
        *cell = layout_input->role == FM_STRING
                    ? fm_collector_encode_string(
                          collector, input,
                          fmpg_normalize_unicode(fmpg_convert_to_label(binding, value)))
                    : fmpg_convert_to_document(&collector->heap,
                                               fm_get_input_column(reader->layout, input)->name,
                                               binding, value);
    }
}

/* Applies the option `missing` unless it is "impute". False if the row has a missing value. */
static bool check_missing_values(fm_collector *collector, const double *x)
{
    const fm_layout *layout = collector->layout;
    for (int32 i = 0; i < layout->n_inputs - layout->has_row_labels; i++) {
        const fm_column_state *input = &collector->inputs[i];
        bool is_missing = !input->width;
        for (int32 element = 0; element < input->width; element++)
            is_missing |= isnan(x[input->first_feature + element]) != 0;
        if (!is_missing)
            continue;
        if (layout->missing == FM_MISSING_ERROR)
            fm_collector_reject(collector, "Set \"missing\" to \"impute\" or \"skip\".",
                                "column \"%s\" has a NULL or NaN, and option \"missing\" is "
                                "\"error\"",
                                fm_get_input_column(layout, i)->name);
        collector->n_skipped_rows++;
        return false;
    }
    return true;
}

double fmpg_compute_group_key(const fmpg_column_binding *binding, Datum value)
{
    fm_bytes label = fmpg_convert_to_label(binding, value);
    uint64 hash = label.size;
    for (size_t i = 0; i < label.size; i++)
        hash = fm_random(hash, ((const uint8 *)label.data)[i]);
    return (double)(hash >> 11);
}

/* Reads the remaining columns of a row whose float8 runs are stored, and adds the row. Returns
 * false if the row must be read again, as only an array input can require. */
static inline bool finish_row(fmpg_reader *reader, fm_collector *collector, const Datum *values,
                              const bool *nulls, double y, double w)
{
    const fm_layout *layout = reader->layout;
    double *x = fm_collector_get_row_buffer(collector);
    if ((reader->n_number_inputs || reader->n_label_inputs) &&
        !read_non_run_inputs(reader, collector, values, nulls, x))
        return false;
    if (layout->missing != FM_MISSING_IMPUTE && !check_missing_values(collector, x))
        return true;
    if (reader->time_zone)
        localize_times(reader, collector, x);
    if (collector->heap.ctx)
        read_references(reader, collector, values, x);
    if (reader->collector != collector) {
        reader->collector = collector;
        reader->cache_generation++;
    }
    for (int i = 0; i < reader->n_label_inputs; i++) {
        fm_column_state *input = &collector->inputs[reader->label_inputs[i]];
        int column = layout->inputs[reader->label_inputs[i]].column;
        if (isnan(x[input->first_feature]))
            continue;
        int32 code =
            encode_label(reader, collector, reader->label_inputs[i], column, values[column]);
        x[input->first_feature] = code;
        input->n_values += code < input->levels.count && input->levels.items[code].length > 0;
    }
    for (int32 key = 0; key < layout->n_keys; key++) {
        int column = layout->keys[key];
        x[collector->schema.n_features + key] =
            key == 0 && layout->table.group_by && !nulls[column]
                ? fmpg_compute_group_key(&reader->bindings[column], values[column])
                : read_number_or_placeholder(reader, column, values, nulls);
    }
    if (layout->task == FM_CLASSIFICATION)
        y = encode_label(reader, collector, -1, layout->target, values[layout->target]);
    fm_collector_add_row(collector, y, w);
    return true;
}

void fmpg_read_values(fmpg_reader *reader, fm_collector *collector, const Datum *values,
                      const bool *nulls)
{
    double y, w;
    if (!read_target_and_weight(reader, collector, values, nulls, &y, &w))
        return;
    if (collector->has_unknown_width)
        set_array_widths(reader, collector, values, nulls);
    do {
        double *x = fm_collector_get_row_buffer(collector);
        for (const float8_run *run = reader->runs; run < reader->runs + reader->n_runs; run++) {
            int first = reader->layout->inputs[run->first_input].column;
            double *out = x + collector->inputs[run->first_input].first_feature;
            for (int i = 0; i < run->n_inputs; i++)
                out[i] = nulls[first + i] ? NAN : DatumGetFloat8(values[first + i]);
        }
    } while (!finish_row(reader, collector, values, nulls, y, w));
}

static inline bool can_read_in_place(const fmpg_reader *reader, HeapTuple tuple)
{
    return reader->has_fixed_offsets && !HeapTupleHasNulls(tuple) &&
           (int)HeapTupleHeaderGetNatts(tuple->t_data) == reader->tuple_desc->natts;
}

/* With fixed widths and no NULLs, every value is at a known offset. */
static inline void read_in_place(fmpg_reader *reader, fm_collector *collector, HeapTuple tuple)
{
    FM_ASSERT(!collector->has_unknown_width);
    const char *data = (const char *)tuple->t_data + tuple->t_data->t_hoff;
    for (int i = 0; i < reader->n_non_run_columns; i++) {
        int c = reader->non_run_columns[i];
        reader->values[c] = fmpg_fetch_value(&reader->bindings[c], data + reader->offsets[c]);
        reader->nulls[c] = false;
    }
    double y, w;
    if (!read_target_and_weight(reader, collector, reader->values, reader->nulls, &y, &w))
        return;
    double *x = fm_collector_get_row_buffer(collector);
    for (const float8_run *run = reader->runs; run < reader->runs + reader->n_runs; run++)
        memcpy(x + collector->inputs[run->first_input].first_feature,
               data + reader->offsets[reader->layout->inputs[run->first_input].column],
               run->n_inputs * sizeof(double));
    finish_row(reader, collector, reader->values, reader->nulls, y, w);
}

void fmpg_read_tuple(fmpg_reader *reader, fm_collector *collector, HeapTuple tuple)
{
    if (can_read_in_place(reader, tuple)) {
        read_in_place(reader, collector, tuple);
        return;
    }
    heap_deform_tuple(tuple, reader->tuple_desc, reader->values, reader->nulls);
    for (int c = 0; reader->layout->table.n_columns < reader->tuple_desc->natts &&
                    c < reader->n_needed_columns;
         c++) {
        reader->values[c] = reader->values[reader->attributes[c]];
        reader->nulls[c] = reader->nulls[reader->attributes[c]];
    }
    fmpg_read_values(reader, collector, reader->values, reader->nulls);
}

void fmpg_read_slot(fmpg_reader *reader, fm_collector *collector, TupleTableSlot *slot)
{
    FM_ASSERT(reader->layout->table.n_columns == reader->tuple_desc->natts);
    HeapTuple tuple = TTS_IS_BUFFERTUPLE(slot) ? ((HeapTupleTableSlot *)slot)->tuple : NULL;
    if (tuple && can_read_in_place(reader, tuple)) {
        fmpg_prefetch_rows_ahead(tuple->t_data, MAXALIGN(tuple->t_len));
        read_in_place(reader, collector, tuple);
    } else {
        slot_getsomeattrs(slot, reader->n_needed_columns);
        fmpg_read_values(reader, collector, slot->tts_values, slot->tts_isnull);
    }
}

void fmpg_read_array(fmpg_reader *reader, fm_collector *collector, NullableDatum y, Datum x,
                     NullableDatum weight)
{
    const fm_layout *layout = reader->layout;
    FM_ASSERT(reader->array_binding.is_array);
    int n_elements = reader->array_length, column = n_elements;
    if (layout->target >= 0) {
        reader->values[column] = y.value;
        reader->nulls[column++] = y.isnull;
    }
    reader->values[column] = weight.value;
    reader->nulls[column] = weight.isnull;

    fmpg_prefetch_rows_ahead(DatumGetPointer(x),
                             ARRAY_ROW_OVERHEAD_BYTES + n_elements * reader->array_binding.length);

    /*
     * Usually the elements are exactly the features, and are converted into the collector's row.
     * Otherwise they become float8 Datums and are read as separate columns.
     */
    bool is_feature_row = reader->n_runs == 1 && reader->runs[0].n_inputs == n_elements &&
                          layout->n_inputs == n_elements && layout->inputs[0].column == 0 &&
                          (layout->weight < 0 || layout->weight >= n_elements);
    int length = fmpg_convert_array(&reader->array_binding, x,
                                    is_feature_row ? fm_collector_get_row_buffer(collector)
                                                   : (double *)reader->values,
                                    n_elements);
    double target, row_weight;
    if (!length)
        fm_collector_reject(collector, "Pass NULL to skip a row.", "array x has 0 elements");
    else if (length != n_elements)
        fm_collector_reject(collector, "Give every row an array of the same length.",
                            "arrays x have both %d and %d elements", n_elements, length);
    else if (!is_feature_row)
        fmpg_read_values(reader, collector, reader->values, reader->nulls);
    else if (read_target_and_weight(reader, collector, reader->values, reader->nulls, &target,
                                    &row_weight))
        finish_row(reader, collector, reader->values, reader->nulls, target, row_weight);
}
