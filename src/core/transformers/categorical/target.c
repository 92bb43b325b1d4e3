/* Loading, applying and explaining a target stage. */
#include "core/transformers/categorical/target.h"

#define TABLE_ROW_COST 10

static void load_target_stage(fm_context *ctx, fm_stage *stage)
{
    fm_target_encoder *encoder = fm_read_target_encoder(ctx, &stage->fields, stage->input);
    int32_t n_outputs = 0, n_consumed_inputs = 0;
    for (size_t t = 0; t < encoder->n_tables; t++) {
        fm_target_table *table = &encoder->tables[t];
        const int32_t end =
            table->second_input == FM_NO_INPUT ? table->input : stage->input->n_features;
        table->first_output = n_outputs + (end - n_consumed_inputs) + table->keeps_category;
        n_consumed_inputs = end + (table->second_input == FM_NO_INPUT);
        n_outputs = table->first_output + table->n_values + 1;
        fm_check_field(&stage->fields, n_outputs <= FM_MAX_STAGE_OUTPUTS, "tables");
    }
    stage->body = encoder;
    stage->row_cost += TABLE_ROW_COST * (double)encoder->n_tables + n_outputs;
}

static void add_table_outputs(fm_output_builder *builder, const fm_target_table *table)
{
    fm_context *ctx = builder->ctx;
    const fm_schema *input = builder->stage->input;
    const fm_feature *category = &input->features[table->input];
    const bool is_pair = table->second_input != FM_NO_INPUT;
    const int32_t source = is_pair ? FM_MIXED : table->input;
    const char *arguments = is_pair ? fm_format(ctx, "%s, %s", category->name,
                                                input->features[table->second_input].name)
                                    : category->name;
    if (table->keeps_category)
        fm_add_derived_output(builder, source, *category);
    FM_ASSERT(builder->schema.n_features == table->first_output);
    for (int32_t k = 0; k < table->n_values; k++) {
        fm_feature output = {0};
        if (table->statistic == FM_STATISTIC_MODE && k == 0)
            output = (fm_feature){.name = fm_format(ctx, "target_mode(%s)", arguments),
                                  .role = FM_CATEGORY,
                                  .source_type = FM_SOURCE_TEXT,
                                  .n_levels = input->n_classes,
                                  .levels = input->classes};
        else if (table->statistic == FM_STATISTIC_MODE)
            output.name = fm_format(ctx, "target_mode_frequency(%s)", arguments);
        else if (table->n_values > 1)
            output.name = fm_format(ctx, "target_mean(%s)[%s]", arguments, input->classes[k]);
        else
            output.name = fm_format(ctx, "target_mean(%s)", arguments);
        fm_add_derived_output(builder, source, output);
    }
    fm_add_derived_output(builder, source,
                          (fm_feature){.name = fm_format(ctx, "log_count(%s)", arguments)});
}

static fm_stage_outputs build_output_schema(fm_context *ctx, const fm_stage *stage)
{
    const fm_target_encoder *encoder = stage->body;
    const fm_target_table *table = encoder->tables, *end = table + encoder->n_tables;
    fm_output_builder builder = fm_begin_outputs(ctx, stage);
    for (int32_t f = 0; f < stage->input->n_features; f++) {
        if (table < end && table->input == f && table->second_input == FM_NO_INPUT)
            add_table_outputs(&builder, table++);
        else
            fm_add_passthrough_output(&builder, f);
    }
    while (table < end)
        add_table_outputs(&builder, table++);
    return fm_finish_outputs(&builder);
}

static size_t find_cell(const fm_target_table *table, const double *x)
{
    const int32_t code = fm_get_category_code(x[table->input]);
    if (table->second_input == FM_NO_INPUT)
        return (size_t)code;
    const int32_t second_code = fm_get_category_code(x[table->second_input]);
    int32_t cell = table->starts[code], count = table->starts[code + 1] - cell;
    for (; count > 1; count -= count / 2)
        cell += table->second_codes[cell + count / 2] <= second_code ? count / 2 : 0;
    return count > 0 && table->second_codes[cell] == second_code ? (size_t)cell
                                                                 : table->n_cells - 1;
}

static void encode_rows(fm_context *ctx, const fm_stage *stage, const double *x, size_t stride,
                        size_t n_rows, double *out)
{
    const fm_target_encoder *encoder = stage->body;
    const fm_target_table *end = encoder->tables + encoder->n_tables;
    for (size_t row = 0; row < n_rows; row++, x += stride, out += stage->output.schema.n_features) {
        fm_stage_copy_passthrough(stage, x, out);
        for (const fm_target_table *table = encoder->tables; table < end; table++) {
            if (table->keeps_category)
                out[table->first_output - 1] = x[table->input];
            fm_write_cell_outputs(encoder, table, find_cell(table, x), out);
        }
        fm_check_interrupts_at_row(ctx, row);
    }
}

/* The first table whose outputs end after `output`, or NULL. */
static const fm_target_table *find_table(const fm_target_encoder *encoder, int32_t output)
{
    size_t low = 0, high = encoder->n_tables;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (output <= encoder->tables[middle].first_output + encoder->tables[middle].n_values)
            high = middle;
        else
            low = middle + 1;
    }
    return low < encoder->n_tables ? &encoder->tables[low] : NULL;
}

/* A pair's contribution goes in equal parts to its two inputs, as in a Shapley value. */
static void attribute_to_inputs(const fm_stage *stage, const double *input, const double *output,
                                int32_t score, const fm_attribution *from, fm_attribution *to)
{
    (void)input, (void)output, (void)score;
    for (size_t i = 0; i < from->count; i++) {
        fm_contribution item = from->items[i];
        if (item.feature < stage->output.first_output[stage->input->n_features]) {
            fm_stage_attribute_to_source(stage, item, to);
            continue;
        }
        const fm_target_table *pair = find_table(stage->body, item.feature);
        const char *term = stage->output.schema.features[item.feature].name;
        fm_add_contribution(to, (fm_contribution){pair->input, term, item.value / 2});
        fm_add_contribution(to, (fm_contribution){pair->second_input, term, item.value / 2});
    }
}

static void distribute_importance(const fm_stage *stage, const double *output_importance,
                                  double *input_importance)
{
    for (int32_t output = stage->output.first_output[stage->input->n_features];
         output < stage->output.schema.n_features; output++) {
        const fm_target_table *pair = find_table(stage->body, output);
        input_importance[pair->input] += output_importance[output] / 2;
        input_importance[pair->second_input] += output_importance[output] / 2;
    }
}

static fm_encoding_description describe_input(fm_context *ctx, const fm_stage *stage, int32_t input)
{
    static const char *const statistic_phrases[] = {"count", "target mean and count",
                                                    "most frequent class and count"};
    if (stage->output.is_passthrough[input])
        return (fm_encoding_description){FM_ENCODE_AUTO};
    const fm_target_encoder *encoder = stage->body;
    const fm_target_table *table = find_table(encoder, stage->output.first_output[input]);
    fm_text detail = fm_text_new(ctx);
    fm_text_printf(&detail, "%s%s", statistic_phrases[table->statistic],
                   table->keeps_category ? ", and the category itself" : "");
    const char *separator = "; paired with ";
    for (const fm_target_table *pair =
             find_table(encoder, stage->output.first_output[stage->input->n_features]);
         pair && pair < encoder->tables + encoder->n_tables; pair++) {
        if (pair->input != input && pair->second_input != input)
            continue;
        const int32_t other = pair->input == input ? pair->second_input : pair->input;
        fm_text_printf(&detail, "%s%s", separator, stage->input->features[other].name);
        separator = ", ";
    }
    return (fm_encoding_description){FM_ENCODE_TARGET, detail.chars};
}

const fm_transformer fm_target_transformer = {
    .name = "target",
    .is_needed = fm_is_target_stage_needed,
    .fit = fm_fit_target_stage,
    .load = load_target_stage,
    .build_output_schema = build_output_schema,
    .apply = encode_rows,
    .cache_options = (const char *const[]){"max_categories", "seed", "loss", NULL},
    .adjust_training_rows = fm_write_cross_fitted_outputs,
    .attribute = attribute_to_inputs,
    .distribute_importance = distribute_importance,
    .describe_input = describe_input,
    .define_sql_outputs = fm_define_target_sql_outputs};
