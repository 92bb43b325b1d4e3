/* A dataset returns the rows that were appended, whether its blocks are plain, packed or spilled.
 */
#include "support.h"

#include <stdio.h>
#include <string.h>

#include "core/base/random.h"
#include "core/data/store.h"

#define N_FEATURES 200
#define N_ROWS 6000
#define STRING_FEATURE 0
#define CATEGORY_FEATURE 1
#define MAX_STRING_BYTES 64

typedef enum value_type {
    MOSTLY_ZERO,
    FLOATS,
    DOUBLES
} value_type;

static double generate_value(value_type type, size_t row, size_t feature)
{
    const double uniform = fm_random_to_uniform(fm_random(row, feature));
    if (uniform < 0.001)
        return row % 2 ? NAN : -0.0;
    if (type == MOSTLY_ZERO)
        return uniform < 0.02 ? uniform : 0;
    return type == FLOATS ? (double)(float)uniform : uniform;
}

/* Every seventh string is NULL, and the lengths cover all paddings. */
static fm_bytes format_string(size_t row, char *buffer)
{
    return (fm_bytes){buffer,
                      (size_t)snprintf(buffer, MAX_STRING_BYTES, "%*zu", (int)(row % 40), row)};
}

static fm_dataset *build_dataset(fm_context *ctx, value_type type)
{
    static const char *const levels[] = {"a", "b"};
    fm_schema schema = fm_make_numeric_schema(ctx, N_FEATURES, "x");
    schema.features[STRING_FEATURE].role = FM_STRING;
    schema.features[CATEGORY_FEATURE].role = FM_CATEGORY;
    schema.features[CATEGORY_FEATURE].n_levels = 2;
    schema.features[CATEGORY_FEATURE].levels = levels;
    fm_dataset *data = fm_dataset_new(ctx, &schema, 0, true);
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t row = 0; row < N_ROWS; row++) {
        double x[N_FEATURES], y = (double)row, w = y + 1;
        char buffer[MAX_STRING_BYTES];
        fm_heap heap = {ctx};
        for (size_t f = 0; f < N_FEATURES; f++)
            x[f] = generate_value(type, row, f);
        x[STRING_FEATURE] = row % 7 ? fm_heap_add_value(&heap, format_string(row, buffer)) : NAN;
        x[CATEGORY_FEATURE] = (double)(row % 2);
        fm_dataset_append(data,
                          &(fm_block){.n_rows = 1, .stride = N_FEATURES, .x = x, .y = &y, .w = &w});
        fm_release_to_mark(ctx, mark);
    }
    return data;
}

static void check_row(value_type type, size_t row, const double *x, bool is_renumbered)
{
    char buffer[MAX_STRING_BYTES];
    assert_int_equal(isnan(x[STRING_FEATURE]) != 0, row % 7 == 0);
    if (row % 7)
        assert_string_equal(fm_get_cell_bytes(x[STRING_FEATURE]).data,
                            format_string(row, buffer).data);
    assert_true(x[CATEGORY_FEATURE] == (double)((row + is_renumbered) % 2));
    double expected[N_FEATURES];
    for (size_t f = 0; f < N_FEATURES; f++)
        expected[f] = generate_value(type, row, f);
    assert_memory_equal(x + 2, expected + 2, (N_FEATURES - 2) * sizeof *x);
}

static void check_rows(fm_context *ctx, const fm_dataset *data, value_type type, bool is_renumbered)
{
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; index < data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(ctx, data, index);
        const fm_csr_block csr = fm_dataset_get_csr_block(ctx, data, index);
        for (size_t i = 0; i < block.n_rows; i++) {
            const size_t row = block.first + i;
            double x[N_FEATURES] = {0};
            for (uint32_t entry = csr.row_starts[i]; entry < csr.row_starts[i + 1]; entry++)
                x[csr.columns[entry]] = csr.values[entry];
            check_row(type, row, block.x + i * block.stride, is_renumbered);
            check_row(type, row, x, is_renumbered);
            assert_true(block.y[i] == (double)row && block.w[i] == (double)row + 1);
            assert_true(csr.first == block.first && csr.y[i] == block.y[i] &&
                        csr.w[i] == block.w[i]);
        }
        fm_release_to_mark(ctx, mark);
    }
}

static void swap_levels(fm_context *ctx, fm_dataset *data)
{
    static int32_t codes[] = {1, 0};
    static int32_t *levels[N_FEATURES] = {[CATEGORY_FEATURE] = codes};
    static const fm_renumbering renumbering = {levels};
    fm_store_renumber(ctx, data, &renumbering);
}

static void test_rows_survive_packing_renumbering_and_spilling(void **state)
{
    fm_context *ctx = *state;
    for (value_type type = MOSTLY_ZERO; type <= DOUBLES; type++) {
        fm_dataset *data = build_dataset(ctx, type);
        check_rows(ctx, data, type, false);
        swap_levels(ctx, data);
        check_rows(ctx, data, type, true);
        const uint32_t *order = fm_dataset_compute_shuffle(ctx, data, 0);

        fm_dataset_reserve_memory(ctx, data, SIZE_MAX - ((size_t)16 << 20));
        assert_false(fm_dataset_is_in_memory(data));
        check_rows(ctx, data, type, true);
        assert_memory_equal(fm_dataset_compute_shuffle(ctx, data, 0), order,
                            N_ROWS * sizeof *order);
    }
}

static void test_rows_spill_while_they_are_appended(void **state)
{
    fm_context *ctx = *state;
    ctx->platform->memory_limit = (size_t)5 << 20;
    for (value_type type = FLOATS; type <= DOUBLES; type++) {
        fm_dataset *data = build_dataset(ctx, type);
        assert_false(fm_dataset_is_in_memory(data));
        swap_levels(ctx, data);
        check_rows(ctx, data, type, true);
        fm_release_to_mark(ctx, 0);
    }
}

static void test_memory_follows_the_values(void **state)
{
    /* Bytes per cell, with a margin for the strings, the first blocks and the open one. */
    static const double max_cell_bytes[] = {[MOSTLY_ZERO] = 1.6, [FLOATS] = 6.4};
    fm_context *ctx = *state;
    for (value_type type = MOSTLY_ZERO; type <= FLOATS; type++) {
        const size_t available = fm_get_available_memory(ctx);
        build_dataset(ctx, type);
        assert_true((double)(available - fm_get_available_memory(ctx)) <
                    max_cell_bytes[type] * N_ROWS * N_FEATURES);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_rows_survive_packing_renumbering_and_spilling),
        CONTEXT_TEST(test_rows_spill_while_they_are_appended),
        CONTEXT_TEST(test_memory_follows_the_values),
    };
    return cmocka_run_group_tests_name("store", tests, NULL, NULL);
}
