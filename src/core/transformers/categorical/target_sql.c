/* Writes the outputs of a target stage as SQL definitions. */
#include "core/model/sql_inputs.h"
#include "core/transformers/categorical/target.h"

/* The SQL of fm_get_category_code(). */
static const char *format_code(fm_context *ctx, const fm_feature *category)
{
    return fm_format(ctx, "COALESCE(%s + 2, 0)", category->column);
}

/* The zero-based index of a row's cell. A pair's key is an integer that combines its codes. */
static const char *define_cell(fm_sql_query *query, const fm_schema *input,
                               const fm_target_table *table)
{
    fm_context *ctx = query->ctx;
    const fm_feature *first = &input->features[table->input];
    if (table->second_input == FM_NO_INPUT)
        return FM_SQL_DEFINE(query, "%s", format_code(ctx, first));

    const fm_feature *second = &input->features[table->second_input];
    const size_t n_second_codes = fm_count_category_codes(second);
    fm_text cells = fm_text_new(ctx);
    for (size_t code = 0; code < fm_count_category_codes(first); code++) {
        for (int32_t cell = table->starts[code]; cell < table->starts[code + 1]; cell++) {
            char key[FM_NUMBER_BUFFER_SIZE];
            fm_print_number(key, (double)(code * n_second_codes) + table->second_codes[cell]);
            fm_sql_add_map_entry(&cells, key, (size_t)cell);
        }
    }
    fm_text_append(&query->text, "COALESCE(");
    fm_sql_append_map_lookup(&query->text, &cells,
                             fm_format(ctx, "(%s::bigint * %zu + %s)::pg_catalog.text",
                                       format_code(ctx, first), n_second_codes,
                                       format_code(ctx, second)));
    fm_free(ctx, cells.chars);
    return FM_SQL_DEFINE(query, ", %zu)", table->n_cells - 1);
}

static void define_table_outputs(fm_sql_query *query, const fm_stage *stage,
                                 const fm_target_table *table, const char **names)
{
    const char *cell_name = define_cell(query, stage->input, table);
    double *row = FM_NEW(query->ctx, double, stage->output.schema.n_features);
    double *values = FM_NEW(query->ctx, double, table->n_cells);
    if (table->keeps_category)
        names[table->first_output - 1] = stage->input->features[table->input].column;
    for (int32_t f = table->first_output; f <= table->first_output + table->n_values; f++) {
        for (size_t cell = 0; cell < table->n_cells; cell++) {
            fm_write_cell_outputs(stage->body, table, cell, row);
            values[cell] = row[f];
            fm_check_interrupts_at_row(query->ctx, cell);
        }
        fm_sql_append_array(&query->text,
                            stage->output.schema.features[f].role == FM_CATEGORY ? "int" : "float",
                            values, table->n_cells);
        names[f] = FM_SQL_DEFINE(query, "[%s + 1]", cell_name);
    }
    fm_free(query->ctx, values);
    fm_free(query->ctx, row);
}

void fm_define_target_sql_outputs(fm_sql_query *query, const fm_stage *stage, const char **names)
{
    const fm_target_encoder *encoder = stage->body;
    for (size_t t = 0; t < encoder->n_tables; t++)
        define_table_outputs(query, stage, &encoder->tables[t], names);
}
