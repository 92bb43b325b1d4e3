/* Adds synthetic rows to collectors, as src/pg does with the rows of a relation. */
#include "fuzz.h"

#include <string.h>

static const char *const labels[] = {"a", "b", "c"};

const fm_layout *fuzz_build_layout(fm_context *ctx, const test_config *config,
                                   fm_storage_mode storage_mode)
{
    const fm_column columns[] = {
        {.name = "number", .source_type = FM_SOURCE_FLOAT},
        {.name = "category", .source_type = FM_SOURCE_ENUM, .n_labels = 3, .labels = labels},
        {.name = "array", .source_type = FM_SOURCE_FLOAT, .is_array = true},
        {.name = "y", .source_type = config->n_classes ? FM_SOURCE_TEXT : FM_SOURCE_FLOAT}};
    fm_table table = {.n_columns = config->n_classes < 0 ? 3 : 4,
                      .columns = fm_memdup(ctx, columns, 1, sizeof columns),
                      .target = config->n_classes < 0 ? NULL : "y",
                      .storage_mode = storage_mode};
    return fm_layout_new(ctx, test_parse_config(ctx, config), &table);
}

static fm_bytes get_label(int index)
{
    return (fm_bytes){labels[index], strlen(labels[index])};
}

void fuzz_collect_row(fm_collector *collector, int row_index)
{
    const fm_layout *layout = collector->layout;
    for (int32_t input = 0; input < layout->n_inputs; input++)
        if (!collector->inputs[input].width)
            fm_collector_set_input_width(collector, input, 2);

    double *row = fm_collector_get_row_buffer(collector);
    for (int32_t f = 0; f < collector->schema.n_features + layout->n_keys; f++)
        row[f] = f || row_index % 5 ? sin(row_index * (f + 1)) : NAN;
    for (int32_t input = 0; input < layout->n_inputs; input++)
        if (layout->inputs[input].role != FM_NUMBER)
            row[collector->inputs[input].first_feature] =
                fm_collector_encode_level(collector, input, get_label(row_index % 3));
    bool has_labels = layout->task == FM_CLASSIFICATION;
    fm_collector_add_row(
        collector,
        has_labels ? fm_collector_encode_class(collector, get_label(row_index / 4 % 2)) : row_index,
        1);
}
