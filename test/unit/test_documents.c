/* Tests the validation and expansion of documents, whose bytes may come from a stored state. */
#include "support.h"

#include "core/ingest/document.h"

#define N_ROWS 3

static size_t write_document(char *out)
{
    const double number = 2.5;
    const struct {
        int32_t dimension;
        fm_sparse_entry elements[2];
    } vector = {70000, {{1, 0.5F}, {9, 2}}};
    const fm_document_entry entries[] = {
        {FM_ENTRY_NUMBER, FM_OUTSIDE_ARRAY, {"a\0b", 4}, {&number, sizeof number}},
        {FM_ENTRY_NUMBER, 1, {"c", 2}, {&number, sizeof number}},
        {FM_ENTRY_BOOLEAN, FM_OUTSIDE_ARRAY, {"d", 2}, {"true", 4}},
        {FM_ENTRY_STRING, 0, {"", 0}, {"tag", 3}},
        {FM_ENTRY_VECTOR, FM_OUTSIDE_ARRAY, {"", 0}, {&vector, sizeof vector}},
    };
    size_t size = 0;
    for (size_t i = 0; i < FM_LENGTH(entries); i++) {
        fm_write_document_entry(&entries[i], out + size);
        size += fm_measure_document_entry(&entries[i]);
    }
    return size;
}

/* Expands rows that hold `document` as JSON, as a list and as a sparse vector. */
static const fm_dataset *expand_document(fm_context *ctx, fm_bytes document)
{
    const fm_encoding encodings[] = {FM_ENCODE_JSON, FM_ENCODE_TAGS, FM_ENCODE_NUMBER};
    fm_schema schema = fm_make_numeric_schema(ctx, FM_LENGTH(encodings), "x");
    fm_heap heap = {ctx};
    double *x = fm_allocate_rows(ctx, 1, FM_LENGTH(encodings));
    for (size_t f = 0; f < FM_LENGTH(encodings); f++) {
        schema.features[f].role = FM_DOCUMENT;
        schema.features[f].encoding = encodings[f];
        x[f] = fm_heap_add_value(&heap, document);
    }
    fm_dataset *data = fm_dataset_new(ctx, &schema, 0, false);
    for (int row = 0; row < N_ROWS; row++)
        fm_dataset_append(
            data,
            &(fm_block){.n_rows = 1, .stride = FM_LENGTH(encodings), .x = x, .y = &(double){row}});
    return fm_expand_documents(ctx, data, NULL);
}

static void test_each_column_reads_only_its_entries(void **state)
{
    char bytes[256];
    const fm_dataset *data = expand_document(*state, (fm_bytes){bytes, write_document(bytes)});
    const char *const expected_names[] = {"x1", "x1.a.b", "x1.c.0", "x1.c.1", "x1.d", "x2", "x3"};
    assert_int_equal(data->schema.n_features, FM_LENGTH(expected_names));
    for (size_t f = 0; f < FM_LENGTH(expected_names); f++)
        assert_string_equal(data->schema.features[f].name, expected_names[f]);
    const double *x = fm_dataset_get_block(*state, data, 0).x;
    assert_true(x[1] == 2.5 && isnan(x[2]) && x[3] == 2.5 && x[4] == 1);
    assert_string_equal(fm_format_feature_value(*state, &data->schema.features[5], x[5]), "{tag}");
    assert_int_equal(fm_get_sparse_vector(x[6]).count, 2);
}

static void test_corrupt_documents_are_rejected_or_expand_safely(void **state)
{
    fm_context *ctx = *state;
    char bytes[256];
    const size_t size = write_document(bytes);
    assert_true(fm_is_valid_document((fm_bytes){bytes, size}));
    assert_false(fm_is_valid_document((fm_bytes){bytes, size - 1}));
    for (size_t bit = 0; bit < 8 * size; bit++) {
        ((uint8_t *)bytes)[bit / 8] ^= (uint8_t)(1 << bit % 8);
        if (fm_is_valid_document((fm_bytes){bytes, size}))
            assert_int_equal(expand_document(ctx, (fm_bytes){bytes, size})->n_rows, N_ROWS);
        ((uint8_t *)bytes)[bit / 8] ^= (uint8_t)(1 << bit % 8);
        fm_release_to_mark(ctx, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_each_column_reads_only_its_entries),
        CONTEXT_TEST(test_corrupt_documents_are_rejected_or_expand_safely),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
