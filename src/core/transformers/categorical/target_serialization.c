/* The stored fields of a target stage. Each array field concatenates those of all tables. */
#include "core/transformers/categorical/target.h"

typedef enum table_array {
    VALUES,
    LOG_COUNTS,
    STARTS,
    SECOND_CODES,
    N_TABLE_ARRAYS
} table_array;

static const struct {
    const char *name;
    fm_field_type type;
    size_t element_bytes;
} array_fields[N_TABLE_ARRAYS] = {{"values", FM_F32, sizeof(float)},
                                  {"log_counts", FM_U8, sizeof(uint8_t)},
                                  {"starts", FM_I32, sizeof(int32_t)},
                                  {"second_codes", FM_I32, sizeof(int32_t)}};

/* The elements of the field "tables", per table. */
enum {
    INPUT,
    SECOND_INPUT,
    STATISTIC,
    KEEPS_CATEGORY,
    N_CELLS,
    HEADER_LENGTH
};

static size_t get_array_length(const fm_schema *input, const fm_target_table *table,
                               table_array array)
{
    if (array == VALUES)
        return table->n_cells * (size_t)table->n_values;
    if (array == LOG_COUNTS)
        return table->n_cells;
    if (table->second_input == FM_NO_INPUT)
        return 0;
    return array == STARTS ? fm_count_category_codes(&input->features[table->input]) + 1
                           : table->n_cells - 1;
}

static size_t get_field_length(const fm_schema *input, const fm_target_encoder *encoder,
                               table_array array)
{
    size_t length = 0;
    for (size_t t = 0; t < encoder->n_tables; t++)
        length += get_array_length(input, &encoder->tables[t], array);
    return length;
}

void fm_write_target_encoder(fm_writer *out, const fm_schema *input,
                             const fm_target_encoder *encoder)
{
    fm_put_array(out, "range", FM_F64, (double[]){encoder->low, encoder->high}, 2);
    int32_t *header = fm_put_zeros(out, "tables", FM_I32, encoder->n_tables * HEADER_LENGTH);
    for (size_t t = 0; t < encoder->n_tables; t++, header += HEADER_LENGTH) {
        const fm_target_table *table = &encoder->tables[t];
        header[INPUT] = table->input;
        header[SECOND_INPUT] = table->second_input;
        header[STATISTIC] = (int32_t)table->statistic;
        header[KEEPS_CATEGORY] = table->keeps_category;
        header[N_CELLS] = (int32_t)table->n_cells;
    }
    for (table_array array = 0; array < N_TABLE_ARRAYS; array++) {
        char *to = fm_put_zeros(out, array_fields[array].name, array_fields[array].type,
                                get_field_length(input, encoder, array));
        for (size_t t = 0; t < encoder->n_tables; t++) {
            const fm_target_table *table = &encoder->tables[t];
            const void *arrays[] = {table->values, table->log_counts, table->starts,
                                    table->second_codes};
            const size_t bytes =
                get_array_length(input, table, array) * array_fields[array].element_bytes;
            fm_copy_or_zero(fm_writer_get_context(out), to, arrays[array], bytes);
            to += bytes;
        }
    }
}

static bool is_category(const fm_schema *schema, int32_t feature)
{
    return feature >= 0 && feature < schema->n_features &&
           schema->features[feature].role == FM_CATEGORY;
}

/* `previous` is NULL for the first table. */
static bool is_valid_header(const fm_schema *input, const int32_t *header,
                            const fm_target_table *previous)
{
    const int32_t max_statistic = input->n_classes > 2 ? FM_STATISTIC_MODE : FM_STATISTIC_MEAN;
    if (!is_category(input, header[INPUT]) || header[STATISTIC] < 0 ||
        header[STATISTIC] > max_statistic || header[N_CELLS] < 1)
        return false;
    if (header[SECOND_INPUT] != FM_NO_INPUT)
        return is_category(input, header[SECOND_INPUT]) && !header[KEEPS_CATEGORY];
    return (size_t)header[N_CELLS] == fm_count_category_codes(&input->features[header[INPUT]]) &&
           (!previous ||
            (previous->second_input == FM_NO_INPUT && previous->input < header[INPUT]));
}

static void check_values(const fm_reader *in, const fm_schema *input, const fm_target_table *table)
{
    const float *value = table->values;
    for (size_t cell = 0; cell < table->n_cells; cell++) {
        bool is_valid = true;
        for (int32_t k = 0; k < table->n_values; k++, value++) {
            if (table->statistic == FM_STATISTIC_MODE && k == 0)
                is_valid &=
                    *value >= -1 && *value < (float)input->n_classes && *value == floorf(*value);
            else
                is_valid &= *value >= 0 && *value <= 1;
        }
        fm_check_field(in, is_valid, "values");
        fm_check_interrupts_at_row(in->ctx, cell);
    }
}

static void check_pair_index(const fm_reader *in, const fm_schema *input,
                             const fm_target_table *table)
{
    const size_t n_codes = fm_count_category_codes(&input->features[table->input]);
    const size_t n_second_codes = fm_count_category_codes(&input->features[table->second_input]);
    const int32_t *starts = table->starts, *codes = table->second_codes;
    fm_check_field(in, starts[0] == 0, "starts");
    for (size_t code = 0; code < n_codes; code++) {
        fm_check_field(
            in, starts[code + 1] >= starts[code] && (size_t)starts[code + 1] < table->n_cells,
            "starts");
        for (int32_t cell = starts[code]; cell < starts[code + 1]; cell++)
            fm_check_field(in,
                           (size_t)codes[cell] < n_second_codes &&
                               (cell == starts[code] || codes[cell] > codes[cell - 1]),
                           "second_codes");
        fm_check_interrupts_at_row(in->ctx, code);
    }
}

static void read_table_arrays(const fm_reader *in, const fm_schema *input,
                              fm_target_encoder *encoder)
{
    const void *arrays[N_TABLE_ARRAYS];
    for (table_array array = 0; array < N_TABLE_ARRAYS; array++)
        arrays[array] = fm_get_array(in, array_fields[array].name, array_fields[array].type,
                                     get_field_length(input, encoder, array));
    for (size_t t = 0; t < encoder->n_tables; t++) {
        fm_target_table *table = &encoder->tables[t];
        table->values = arrays[VALUES];
        table->log_counts = arrays[LOG_COUNTS];
        table->starts = arrays[STARTS];
        table->second_codes = arrays[SECOND_CODES];
        for (table_array array = 0; array < N_TABLE_ARRAYS; array++)
            arrays[array] = (const char *)arrays[array] + get_array_length(input, table, array) *
                                                              array_fields[array].element_bytes;
        check_values(in, input, table);
        if (table->second_input != FM_NO_INPUT)
            check_pair_index(in, input, table);
        fm_check_interrupts(in->ctx);
    }
}

fm_target_encoder *fm_read_target_encoder(fm_context *ctx, const fm_reader *in,
                                          const fm_schema *input)
{
    size_t length;
    const int32_t *header = fm_get_array_and_count(in, "tables", FM_I32, &length);
    const size_t n_tables = length / HEADER_LENGTH;
    fm_check_field(in,
                   length % HEADER_LENGTH == 0 && n_tables <= FM_MAX_STAGE_OUTPUTS &&
                       input->task != FM_TRANSFORMATION,
                   "tables");
    const double *range = fm_get_finite_array(in, "range", 2);
    fm_check_field(
        in, fabs(range[0]) <= FM_MAX_ENCODED_TARGET && fabs(range[1]) <= FM_MAX_ENCODED_TARGET,
        "range");

    fm_target_encoder *encoder = FM_NEW(ctx, fm_target_encoder, 1);
    fm_target_table *tables = FM_NEW(ctx, fm_target_table, n_tables);
    *encoder = (fm_target_encoder){n_tables, tables, range[0], range[1]};
    for (size_t t = 0; t < n_tables; t++, header += HEADER_LENGTH) {
        fm_check_field(in, is_valid_header(input, header, t > 0 ? &tables[t - 1] : NULL), "tables");
        const fm_target_statistic statistic = (fm_target_statistic)header[STATISTIC];
        tables[t] = (fm_target_table){.input = header[INPUT],
                                      .second_input = header[SECOND_INPUT],
                                      .statistic = statistic,
                                      .n_values = fm_count_statistic_values(statistic, input),
                                      .n_cells = (size_t)header[N_CELLS],
                                      .keeps_category = header[KEEPS_CATEGORY] != 0};
        fm_check_interrupts_at_row(ctx, t);
    }
    read_table_arrays(in, input, encoder);
    return encoder;
}
