/* Fuzzes the decoder of training states, then merges and fits the states that it accepts. */
#include "fuzz.h"

#include "core/ingest/document.h"
#include "core/ingest/state.h"

#define N_ROWS 12

void fuzz_run_input(fm_context *ctx, fm_bytes input)
{
    fm_reader in = fm_reader_open(ctx, FM_STATE, fuzz_fix_header(ctx, input));
    fm_bytes layout_bytes = fm_state_get_layout(&in);
    const fm_layout *layout = fm_layout_read(ctx, layout_bytes, fuzz_parse_json);
    fm_collector *merged = fm_collector_new(ctx, layout);
    for (int copy = 0; copy < 2; copy++)
        fm_collector_merge(merged, fm_state_read(ctx, &in, layout));
    fm_state_write(ctx, merged, layout_bytes);
    if (layout->table.storage_mode == FM_STORE_LEVELS)
        return;

    const char *notice;
    fm_collector *finished = input.size / 16 % 2 ? merged : fm_state_read(ctx, &in, layout);
    fm_bytes model = fm_collector_train(ctx, finished, false, &notice).model;
    if (model.data)
        fuzz_exercise_model(ctx, model);
}

static fm_bytes build_state(fm_context *ctx, const test_config *config,
                            fm_storage_mode storage_mode)
{
    const fm_layout *layout = fuzz_build_layout(ctx, config, storage_mode);
    fm_collector *collector = fm_collector_new(ctx, layout);
    for (int i = 0; i < N_ROWS; i++)
        fuzz_collect_row(collector, i);
    return fm_state_write(ctx, collector, fm_layout_write(ctx, layout));
}

static double make_document(fm_heap *heap, fm_document_entry entry)
{
    const size_t size = fm_measure_document_entry(&entry);
    fm_write_document_entry(&entry, fm_heap_begin_value(heap, size));
    return fm_heap_end_value(heap, size);
}

/* A state with a string, a JSON value, and an integer array that became tags. */
static fm_bytes build_reference_state(fm_context *ctx, const test_config *config)
{
    static const fm_column columns[] = {
        {.name = "prose", .source_type = FM_SOURCE_TEXT, .is_prose = true},
        {.name = "json", .source_type = FM_SOURCE_TEXT, .container = FM_CONTAINER_JSON},
        {.name = "tags", .source_type = FM_SOURCE_INTEGER, .is_array = true},
        {.name = "y", .source_type = FM_SOURCE_FLOAT}};
    const fm_table table = {.n_columns = FM_LENGTH(columns), .columns = columns, .target = "y"};
    const fm_layout *layout = fm_layout_new(ctx, test_parse_config(ctx, config), &table);
    fm_collector *collector = fm_collector_new(ctx, layout);
    fm_collector_convert_to_tags(collector, 2);
    for (int i = 0; i < N_ROWS; i++) {
        const double number = i % 3;
        const fm_bytes value = {&number, sizeof number};
        double *x = fm_collector_get_row_buffer(collector);
        x[0] = fm_collector_encode_string(collector, 0, (fm_bytes){"one two three", 7 + i % 2 * 6});
        x[1] =
            make_document(&collector->heap,
                          (fm_document_entry){FM_ENTRY_NUMBER, FM_OUTSIDE_ARRAY, {"a", 2}, value});
        x[2] =
            make_document(&collector->heap, (fm_document_entry){FM_ENTRY_NUMBER, .value = value});
        fm_collector_add_row(collector, i + 0.5, 1);
    }
    return fm_state_write(ctx, collector, fm_layout_write(ctx, layout));
}

void fuzz_make_seeds(fm_context *ctx)
{
    for (const test_config *config = test_configs; config < test_configs + n_test_configs;
         config++) {
        bool is_single_pass = fm_is_single_pass(test_parse_config(ctx, config));
        fuzz_add_seed(
            build_state(ctx, config, is_single_pass ? FM_STORE_ACCUMULATOR : FM_STORE_ROWS));
    }
    fuzz_add_seed(build_state(ctx, &test_configs[0], FM_STORE_LEVELS));
    fuzz_add_seed(build_reference_state(ctx, &test_configs[0]));
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    return fuzz_mutate_fields(data, size, max_size, seed);
}
