/*
 * Reads a source with its row ids (core/data/split/row_identity.h). The identity columns that the
 * training rows lack are read into a second, temporary dataset.
 */
#include "pg/selection/source_dataset.h"

#include <float.h>
#include <math.h>

#include "access/detoast.h"
#include "mb/pg_wchar.h"
#include "utils/numeric.h"

#include "core/data/key_hash.h"
#include "core/ingest/inference.h"
#include "pg/input/identity_columns.h"
#include "pg/input/reader.h"
#include "pg/input/strings.h"

#define BUFFER_ROWS 256
#define MAX_EXACT_INTEGER (INT64_C(1) << DBL_MANT_DIG)
/* A numeric of this size has a 2-byte header and at most 12 digits. */
#define MAX_SHORT_NUMERIC_BYTES (VARHDRSZ + 8)

typedef struct identity_reader {
    fmpg_source_scan scan;
    int32 n_columns;
    fm_identity_column columns[FM_MAX_IDENTITY_COLUMNS]; /* `data` is set after the scan */
    int32 inputs[FM_MAX_IDENTITY_COLUMNS];               /* in the layout, or -1 */

    /* The columns that are read only for the ids, in ascending order. */
    int32 n_extra;
    int extra_columns[FM_MAX_IDENTITY_COLUMNS];
    fmpg_column_binding extra_bindings[FM_MAX_IDENTITY_COLUMNS];
    bool is_extra_key[FM_MAX_IDENTITY_COLUMNS]; /* encoded by encode_key() */
    fm_dataset *extra;
    double *buffer;
    size_t n_buffered;
} identity_reader;

static bool holds_source_values(fm_feature feature)
{
    return feature.source_type < FM_SOURCE_TEXT ? feature.role == FM_NUMBER && !feature.is_localized
                                                : !fm_is_reference_role(feature.role);
}

/*
 * The input that holds the column's values as encode_value() sees them, or -1. A number that is
 * read as a category has none, nor has a text whose levels are converted to UTF-8.
 */
static int32 find_input(const fm_layout *layout, int column)
{
    bool is_number = layout->table.columns[column].source_type < FM_SOURCE_TEXT;

    if (!is_number && GetDatabaseEncoding() != PG_UTF8 && GetDatabaseEncoding() != PG_SQL_ASCII)
        return -1;
    for (int32 input = 0; input < layout->n_inputs; input++)
        if (layout->inputs[input].column == column)
            return holds_source_values(fm_describe_input(layout, input)) ? input : -1;
    return -1;
}

static void add_column(identity_reader *reader, int column)
{
    const fm_layout *layout = reader->scan.collector->layout;
    int32 index = reader->n_columns++;

    FM_ASSERT(index < FM_MAX_IDENTITY_COLUMNS);
    reader->columns[index] = (fm_identity_column){
        NULL, FM_IDENTITY_TARGET, layout->table.columns[column].source_type == FM_SOURCE_FLOAT};
    fmpg_column_binding binding =
        fmpg_bind_column(TupleDescAttr(reader->scan.relation.columns, column)->atttypid);
    bool is_key = (binding.decoder == FMPG_DECODE_INT8 || binding.decoder == FMPG_DECODE_NUMERIC) &&
                  fmpg_references_primary_key(&reader->scan.relation, column);
    reader->inputs[index] = is_key ? -1 : find_input(layout, column);
    if (reader->inputs[index] >= 0 || column == layout->target)
        return;
    reader->columns[index].feature = reader->n_extra;
    reader->extra_bindings[reader->n_extra] = binding;
    reader->is_extra_key[reader->n_extra] = is_key;
    reader->extra_columns[reader->n_extra++] = column;
    reader->scan.used[column] = true;
}

static double encode_value(const fmpg_column_binding *binding, Datum value)
{
    if (fmpg_is_number(binding))
        return fmpg_convert_to_number(binding, value);
    if (binding->decoder == FMPG_DECODE_TEXT) {
        size_t length = toast_raw_datum_size(value) - VARHDRSZ;

        if (length > FM_MAX_IDENTITY_TEXT_BYTES)
            return fm_encode_identity_text(NULL, length);
    }
    fm_bytes label = fmpg_convert_to_server_label(binding, value);
    if (binding->source_type == FM_SOURCE_TEXT && GetDatabaseEncoding() == PG_UTF8)
        label = fmpg_normalize_unicode(label);
    return fm_encode_identity_text(label.data, label.size);
}

/* Like encode_value(), but hashes a bigint or numeric that has more digits than a double. */
static double encode_key(const fmpg_column_binding *binding, Datum value)
{
    if (binding->decoder == FMPG_DECODE_INT8) {
        int64 key = DatumGetInt64(value);

        if (key < -MAX_EXACT_INTEGER || key > MAX_EXACT_INTEGER)
            return fm_encode_identity_text(&key, sizeof key);
    } else if (toast_raw_datum_size(value) > MAX_SHORT_NUMERIC_BYTES) {
        const char *digits = numeric_normalize(DatumGetNumeric(value));
        size_t length = strlen(digits);

        if (length > DBL_DIG)
            return (double)(fm_hash_bytes(digits, length) >> (64 - DBL_MANT_DIG));
    }
    return fmpg_convert_to_number(binding, value);
}

static void flush_buffer(identity_reader *reader)
{
    fm_dataset_append(reader->extra, &(fm_block){.n_rows = reader->n_buffered,
                                                 .stride = (size_t)reader->n_extra,
                                                 .x = reader->buffer});
    reader->n_buffered = 0;
}

static void read_extra_columns(void *arg, TupleTableSlot *slot)
{
    identity_reader *reader = arg;
    double *x = reader->buffer + reader->n_buffered * (size_t)reader->n_extra;

    slot_getsomeattrs(slot, reader->extra_columns[reader->n_extra - 1] + 1);
    for (int32 i = 0; i < reader->n_extra; i++) {
        int column = reader->extra_columns[i];

        if (slot->tts_isnull[column])
            x[i] = NAN;
        else if (reader->is_extra_key[i])
            x[i] = encode_key(&reader->extra_bindings[i], slot->tts_values[column]);
        else
            x[i] = encode_value(&reader->extra_bindings[i], slot->tts_values[column]);
    }
    if (++reader->n_buffered == BUFFER_ROWS)
        flush_buffer(reader);
}

static const uint32_t *compute_row_ids(fm_context *ctx, identity_reader *reader,
                                       const fm_dataset *data)
{
    flush_buffer(reader);
    for (int32 i = 0; i < reader->n_columns; i++) {
        fm_identity_column *column = &reader->columns[i];

        column->data = column->feature == FM_IDENTITY_TARGET ? data : reader->extra;
        if (reader->inputs[i] >= 0)
            column->feature = reader->scan.collector->inputs[reader->inputs[i]].first_feature;
    }
    return fm_compute_row_ids(ctx, data, reader->columns, reader->n_columns);
}

fm_dataset *fmpg_read_source(fm_context *ctx, const fmpg_source *source,
                             const fm_train_config *config)
{
    identity_reader reader = {fmpg_prepare_source_scan(ctx, source, config, FM_STORE_ROWS)};
    fm_context *scratch = fm_context_create_child(ctx);
    int columns[FM_MAX_IDENTITY_COLUMNS];
    int n_columns = fmpg_choose_identity_columns(&reader.scan.relation,
                                                 &reader.scan.collector->layout->table, columns);

    for (int i = 0; i < n_columns; i++)
        add_column(&reader, columns[i]);
    fm_schema schema = fm_make_numeric_schema(scratch, reader.n_extra, "id");
    schema.task = FM_TRANSFORMATION;
    reader.extra = fm_dataset_new(scratch, &schema, 0, false);
    reader.buffer = fm_allocate_rows(scratch, BUFFER_ROWS, (size_t)reader.n_extra);
    fmpg_run_source_scan(ctx, &reader.scan, reader.n_extra ? read_extra_columns : NULL, &reader);

    fm_collector_result collected = fm_collector_finish(ctx, reader.scan.collector);
    fmpg_report_positive_class(collected.positive_class_notice);
    if (reader.n_columns > 0)
        collected.data->row_ids = compute_row_ids(ctx, &reader, collected.data);
    fm_free(ctx, scratch);
    return fm_convert_collected_rows(ctx, reader.scan.collector->layout, collected.data, false);
}
