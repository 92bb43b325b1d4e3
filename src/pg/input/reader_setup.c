/* Creates readers: binds the columns, builds the layout, and chooses each input's read path. */
#include "pg/input/reader_setup.h"

#include "utils/lsyscache.h"

#include "core/ingest/text_syntax.h"
#include "pg/input/identity_columns.h"

#define FLOAT8_BYTES ((int)sizeof(double))

const fm_layout *fmpg_reader_get_layout(const fmpg_reader *reader)
{
    return reader->layout;
}

void fmpg_reader_invalidate_level_caches(fmpg_reader *reader)
{
    reader->collector = NULL;
}

/* `column` is -1 if the layout has no such column. */
static void register_used_column(fm_context *ctx, fmpg_reader *reader, int column, bool in_run,
                                 bool as_label)
{
    if (column < 0)
        return;
    FM_ASSERT(column < reader->layout->table.n_columns);
    FM_ASSERT(reader->bindings[column].is_supported);
    reader->n_needed_columns = Max(reader->n_needed_columns, column + 1);
    reader->has_fixed_offsets &= reader->offsets[column] >= 0;
    if (!in_run)
        reader->non_run_columns[reader->n_non_run_columns++] = column;
    if (as_label)
        reader->level_caches[column] = fmpg_level_cache_new(ctx, &reader->bindings[column]);
}

static void choose_read_paths(fm_context *ctx, fmpg_reader *reader)
{
    const fm_layout *layout = reader->layout;
    int n_columns = layout->table.n_columns;
    reader->level_caches = FM_ZEROS(ctx, fmpg_level_cache *, n_columns);
    reader->runs = FM_NEW(ctx, float8_run, n_columns);
    reader->number_inputs = FM_NEW(ctx, int32, n_columns);
    reader->label_inputs = FM_NEW(ctx, int32, n_columns);
    reader->non_run_columns = FM_NEW(ctx, int, n_columns + 2 + FM_MAX_KEYS);
    reader->has_fixed_offsets = true;
    reader->time_zone = fmpg_find_time_zone(ctx, layout->time_zone);
    for (int32 i = 0, previous_run_column = -2; i < layout->n_inputs; i++) {
        int column = layout->inputs[i].column;
        fm_role role = layout->inputs[i].role;
        bool is_label = role == FM_CATEGORY || role == FM_ORDINAL;
        bool in_run = role == FM_NUMBER && fmpg_is_float8(&reader->bindings[column]);
        if (in_run && column == previous_run_column + 1 &&
            reader->offsets[column] == reader->offsets[previous_run_column] + FLOAT8_BYTES)
            reader->runs[reader->n_runs - 1].n_inputs++;
        else if (in_run)
            reader->runs[reader->n_runs++] = (float8_run){i, 1};
        else if (is_label)
            reader->label_inputs[reader->n_label_inputs++] = i;
        else
            reader->number_inputs[reader->n_number_inputs++] = i;
        previous_run_column = in_run ? column : -2;
        register_used_column(ctx, reader, column, in_run, is_label);
    }
    register_used_column(ctx, reader, layout->target, false, layout->task == FM_CLASSIFICATION);
    register_used_column(ctx, reader, layout->weight, false, false);
    for (int32 key = 0; key < layout->n_keys; key++)
        register_used_column(ctx, reader, layout->keys[key], false, false);
}

static fmpg_reader *allocate_reader(fm_context *ctx, int n_columns)
{
    fmpg_reader *reader = FM_ZEROS(ctx, fmpg_reader, 1);
    reader->bindings = FM_NEW(ctx, fmpg_column_binding, n_columns);
    reader->attributes = FM_NEW(ctx, int, n_columns);
    reader->offsets = FM_NEW(ctx, int, n_columns);
    reader->values = FM_ZEROS(ctx, Datum, n_columns);
    reader->nulls = FM_ZEROS(ctx, bool, n_columns);
    return reader;
}

/* Whether a column has the type of a key, and is named like one or is a foreign key. */
static bool is_key_column(const fm_column *column, Oid relation, const char *server_name)
{
    if (column->unsupported_type || column->is_array || column->container || column->is_prose ||
        (column->source_type > FM_SOURCE_INTEGER && column->source_type != FM_SOURCE_TEXT))
        return false;
    return fm_is_key_name(column->name) ||
           (OidIsValid(relation) && fmpg_references_foreign_key(relation, server_name));
}

fmpg_reader *fmpg_reader_new(fm_context *ctx, const fm_train_config *config, fm_table table,
                             TupleDesc tuple_desc)
{
    fmpg_reader *reader = allocate_reader(ctx, tuple_desc->natts);
    fm_column *columns = FM_NEW(ctx, fm_column, tuple_desc->natts);
    const char *key = fm_option_get_text(&config->options, "key");
    Oid relation = get_typ_typrelid(tuple_desc->tdtypeid);
    for (int i = 0, offset = 0; i < tuple_desc->natts; i++) {
        Form_pg_attribute attribute = TupleDescAttr(tuple_desc, i);
        offset = offset >= 0 && attribute->attlen > 0
                     ? (int)att_align_nominal(offset, attribute->attalign)
                     : -1;
        if (!attribute->attisdropped) {
            int c = table.n_columns++;
            reader->bindings[c] = fmpg_bind_column(attribute->atttypid);
            if (!reader->bindings[c].is_supported && key &&
                strcmp(fmpg_convert_to_utf8(NameStr(attribute->attname)), key) == 0)
                reader->bindings[c] = fmpg_bind_as_text(attribute->atttypid);
            reader->attributes[c] = i;
            reader->offsets[c] = offset;
            columns[c] = fmpg_describe_column(ctx, NameStr(attribute->attname), attribute->atttypid,
                                              &reader->bindings[c]);
            columns[c].is_key |= is_key_column(&columns[c], relation, NameStr(attribute->attname));
            /* An aggregate has no relation argument, but its row type may be a table's. */
            if (table.has_groups && columns[c].is_key && OidIsValid(relation) &&
                fmpg_is_primary_key(relation, NameStr(attribute->attname)))
                table.primary_key = columns[c].name;
        }
        offset += offset >= 0 ? attribute->attlen : 0;
    }
    table.columns = columns;
    reader->tuple_desc = tuple_desc;
    reader->layout = fm_layout_new(ctx, config, &table);
    choose_read_paths(ctx, reader);
    return reader;
}

fmpg_reader *fmpg_array_reader_new(fm_context *ctx, const fm_train_config *config,
                                   fm_storage_mode storage_mode, Oid y_type,
                                   const fmpg_column_binding *x_binding, int array_length,
                                   bool has_weight)
{
    FM_ASSERT(array_length > 0 && x_binding->is_array);
    fmpg_reader *reader = allocate_reader(ctx, array_length + 2);
    fm_column *columns = FM_NEW(ctx, fm_column, array_length + 2);
    fm_table table = {.n_columns = array_length,
                      .columns = columns,
                      .storage_mode = storage_mode,
                      .has_groups = true};
    fmpg_column_binding float8_binding = fmpg_bind_column(FLOAT8OID),
                        element_binding = fmpg_bind_decoded_elements(x_binding);
    for (int c = 0; c < array_length + 2; c++) {
        reader->bindings[c] = c < array_length ? element_binding : float8_binding;
        reader->offsets[c] = FLOAT8_BYTES * c; /* no tuple is read: this only allows runs */
        columns[c] = (fm_column){.name = fm_format(ctx, "x%d", c + 1),
                                 .source_type = x_binding->source_type};
    }
    if (y_type) {
        reader->bindings[array_length] = fmpg_bind_column(y_type);
        columns[table.n_columns++] =
            fmpg_describe_column(ctx, table.target = "y", y_type, &reader->bindings[array_length]);
    }
    if (has_weight)
        columns[table.n_columns++] = (fm_column){.name = table.weight = "weight"};
    reader->array_binding = *x_binding;
    reader->array_length = array_length;
    reader->layout = fm_layout_new(ctx, config, &table);
    choose_read_paths(ctx, reader);
    return reader;
}

fmpg_reader *fmpg_layout_reader_new(fm_context *ctx, const fm_layout *layout, const Oid *types)
{
    fmpg_reader *reader = allocate_reader(ctx, layout->table.n_columns);
    const bool *used = fm_layout_find_used_columns(ctx, layout);
    for (int c = 0; c < layout->table.n_columns; c++) {
        const fm_column *column = &layout->table.columns[c];
        const fmpg_column_binding *binding = &reader->bindings[c];
        reader->offsets[c] = FLOAT8_BYTES * c; /* no tuple is read: this only allows runs */
        reader->bindings[c] = types[c] ? fmpg_bind_column(types[c]) : (fmpg_column_binding){0};
        if (used[c] && (!binding->is_supported || binding->is_array != column->is_array ||
                        binding->container != column->container ||
                        fmpg_is_number(binding) != (column->source_type < FM_SOURCE_TEXT)))
            fm_fail(ctx, FM_DATATYPE_MISMATCH,
                    "Declare the foreign table with the same column types as on the shard.",
                    "column \"%s\" has a different type on the shard", column->name);
    }
    reader->layout = layout;
    choose_read_paths(ctx, reader);
    return reader;
}
