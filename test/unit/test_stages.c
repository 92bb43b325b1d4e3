/* Stages and children: their order, source features, key columns, caching and decoding limits. */
#include "support.h"
#include "support_configs.h"

#include <string.h>

#include "core/registry/learners.h"
#include "core/registry/models.h"
#include "core/train/stages.h"
#include "core/transformers/basis.h"
#include "core/transformers/pca.h"

#define N_ROWS 300

/* Linear regression with the option `basis` on `column`, and `pca` unless n_components is 0. */
static const fm_train_config *build_config(fm_context *ctx, int n_components, const char *column)
{
    fm_json *options = FM_NEW(ctx, fm_json, 1), basis = FM_OBJECT;
    *options = FM_OBJECT;
    fm_json_set(ctx, &basis, column, fm_json_make_text("poly:3"));
    fm_json_set(ctx, options, "basis", basis);
    if (n_components)
        fm_json_set(ctx, options, "pca", fm_json_make_number(n_components));
    return fm_train_config_new(ctx, fm_find_learner(ctx, "linear"), options);
}

static const fm_model *train_model(fm_context *ctx, int n_components, const char *column)
{
    const fm_dataset *data = test_create_mixed_dataset(ctx, 0, N_ROWS);
    return fm_model_load(ctx,
                         fm_train(ctx, build_config(ctx, n_components, column), data, NULL).model);
}

static void test_stages_apply_in_registry_order(void **state)
{
    fm_context *ctx = *state;
    const fm_model *model = train_model(ctx, 2, "pc2");
    assert_int_equal(model->n_stages, 2);
    assert_ptr_equal(model->stages[0].transformer, &fm_pca_transformer);
    assert_ptr_equal(model->stages[1].transformer, &fm_basis_transformer);
    assert_ptr_equal(model->estimator->input_stage, &model->stages[1]);
    assert_ptr_equal(fm_model_find_opaque_stage(model), &model->stages[0]);
    assert_int_equal(fm_stage_find_source(&model->stages[0], 1), -1);

    static const char *const expected_names[] = {"pc1", "pc2", "pc2^2", "pc2^3"};
    assert_int_equal(model->estimator->schema.n_features, FM_LENGTH(expected_names));
    for (size_t f = 0; f < FM_LENGTH(expected_names); f++)
        assert_string_equal(model->estimator->schema.features[f].name, expected_names[f]);

    const double x[4 + 8] = {0.5, -1, NAN, 2};
    double expected, actual;
    fm_model_score(ctx, model->estimator, fm_model_transform_row(ctx, model, x), 4, 1, FM_RESPONSE,
                   &expected);
    fm_model_score(ctx, model, x, 4, 1, FM_RESPONSE, &actual);
    assert_near(actual, expected, 0);
}

static void test_outputs_map_to_source_features(void **state)
{
    fm_context *ctx = *state;
    const fm_model *model = train_model(ctx, 0, "x2");
    static const int32_t first_outputs[] = {0, 1, 4, 5, 6}, sources[] = {0, 1, 1, 1, 2, 3};
    assert_null(fm_model_find_opaque_stage(model));
    for (int32_t f = 0; f < (int32_t)FM_LENGTH(first_outputs); f++)
        assert_int_equal(model->stages[0].output.first_output[f], first_outputs[f]);
    for (int32_t f = 0; f < (int32_t)FM_LENGTH(sources); f++)
        assert_int_equal(fm_stage_find_source(&model->stages[0], f), sources[f]);

    const double x[4 + 8] = {0.5, NAN, 7, FM_UNSEEN};
    const double *row = fm_model_transform_row(ctx, model, x);
    assert_true(row[0] == 0.5 && row[4] == 7 && row[5] == FM_UNSEEN);
    assert_true(isnan(row[1]) && isnan(row[2]) && isnan(row[3]));
    assert_int_equal(fm_model_compute_importance(ctx, model).count, 4);
}

static void test_stages_copy_key_columns(void **state)
{
    fm_context *ctx = *state;
    enum {
        N_KEYED_ROWS = 20000,
        N_FEATURES = 3,
        STRIDE = N_FEATURES + 2
    };
    static const uint32_t row_ids[N_KEYED_ROWS];
    const fm_schema schema = fm_make_numeric_schema(ctx, N_FEATURES, "x");
    const double *x = test_generate_normals(ctx, (size_t)N_KEYED_ROWS * STRIDE, 1);
    fm_dataset *data = fm_dataset_new(ctx, &schema, FM_KEY_GROUP | FM_KEY_TIME, false);
    fm_dataset_append(data, &(fm_block){.n_rows = N_KEYED_ROWS, .stride = STRIDE, .x = x, .y = x});
    data->row_ids = row_ids;

    /* One stage narrows the rows, and the other widens them. */
    const fm_fit fit = {
        .ctx = ctx, .config = build_config(ctx, 2, "x1"), .schema = &schema, .data = data};
    const fm_transformer *const transformers[] = {&fm_pca_transformer, &fm_basis_transformer};
    for (size_t i = 0; i < FM_LENGTH(transformers); i++) {
        const fm_fitted_stage *fitted = fm_fit_stage(&fit, transformers[i]);
        const fm_dataset *output = fitted->data;
        assert_int_equal(output->keys, data->keys);
        assert_ptr_equal(output->row_ids, row_ids);
        const double *first = fm_dataset_copy_column(ctx, output, 0);
        const double *groups =
            fm_dataset_copy_column(ctx, output, fm_get_key_column(output, FM_KEY_GROUP));
        const double *times =
            fm_dataset_copy_column(ctx, output, fm_get_key_column(output, FM_KEY_TIME));
        for (size_t row = 0; row < N_KEYED_ROWS; row++) {
            double expected[8];
            fm_stage_apply(ctx, &fitted->stage, x + row * STRIDE, STRIDE, 1, expected);
            assert_near(first[row], expected[0], 0);
            assert_near(groups[row], x[row * STRIDE + N_FEATURES], 0);
            assert_near(times[row], x[row * STRIDE + N_FEATURES + 1], 0);
        }
    }
}

static void test_fit_cache_reuses_only_cacheable_stages(void **state)
{
    fm_context *ctx = *state;
    const fm_dataset *data = test_create_mixed_dataset(ctx, 0, N_ROWS);
    fm_fit_cache cache = {.ctx = fm_context_create_child(ctx)};
    const fm_fit fit = {.ctx = ctx,
                        .config = build_config(ctx, 2, "x1"),
                        .schema = &data->schema,
                        .data = data,
                        .cache = &cache};
    assert_null(fm_fit_stage(&fit, &fm_basis_transformer)->cache);
    assert_null(cache.value);
    const fm_fitted_stage *fitted = fm_fit_stage(&fit, &fm_pca_transformer);
    assert_non_null(fitted->cache);
    assert_ptr_equal(fm_fit_stage(&fit, &fm_pca_transformer), fitted);
}

static void train_with_both_stages(fm_context *ctx, void *arg)
{
    (void)arg;
    fm_model_summarize(ctx, train_model(ctx, 2, "pc1"));
}

/* test_context_free() checks for leaks. */
static void test_allocation_failures_do_not_leak(void **state)
{
    (void)state;
    for (long allocation = 1, is_done = false; !is_done; allocation++) {
        fm_context *ctx = test_context_new(FM_ISA_BASELINE, 1);
        test_get_platform(ctx)->failing_allocation = allocation;
        is_done = test_run(ctx, train_with_both_stages, NULL) == TEST_RETURNED;
        assert_true(is_done || test_get_platform(ctx)->error.code == FM_OUT_OF_MEMORY);
        test_context_free(ctx);
    }
}

/* No built-in kind has several children or grandchildren, so these tests register one that may. */
static void load_no_fields(fm_context *ctx, fm_model *model)
{
    (void)ctx, (void)model;
}

static const fm_model_kind node_kind = {
    .name = "node", .is_composite = true, .load = load_no_fields};
static const fm_model_kind *const node_kinds[] = {&node_kind, NULL};
static const fm_model_registry node_registry = {.kinds = node_kinds};

/* A complete tree with `depth` levels below the root, whose schema is `schema`. */
static fm_bytes write_model_tree(fm_context *ctx, const fm_schema *schema, int depth,
                                 size_t n_children)
{
    fm_writer *out = fm_model_begin(ctx, &(fm_model_header){"test", schema, "{}", 0, 0});
    if (depth > 0) {
        fm_bytes *children = FM_NEW(ctx, fm_bytes, n_children);
        for (size_t i = 0; i < n_children; i++)
            children[i] = i ? children[0] : write_model_tree(ctx, NULL, depth - 1, n_children);
        fm_put_nested(out, "children", children, n_children);
    }
    return fm_model_finish(out, &node_kind, true);
}

static void decode_model_tree(fm_context *ctx, void *bytes)
{
    fm_model_decode(ctx, &node_registry, *(const fm_bytes *)bytes);
}

static void assert_corrupt(fm_context *ctx, fm_bytes bytes, const char *expected_detail)
{
    fm_error error;
    assert_false(fm_try(ctx, decode_model_tree, &bytes, &error));
    assert_int_equal(error.code, FM_CORRUPT_DATA);
    assert_non_null(strstr(error.detail, expected_detail));
}

static void test_nesting_depth_is_limited(void **state)
{
    fm_context *ctx = *state;
    const fm_schema schema = fm_make_numeric_schema(ctx, 3, "x");
    const fm_model *model = fm_model_decode(
        ctx, &node_registry, write_model_tree(ctx, &schema, FM_MAX_NESTING_DEPTH, 2));
    for (int depth = 0; depth < FM_MAX_NESTING_DEPTH; depth++) {
        assert_int_equal(model->n_children, 2);
        assert_ptr_equal(model->estimator, model);
        model = &model->children[1];
    }
    assert_int_equal(model->n_children, 0);
    assert_string_equal(model->schema.features[2].name, "x3");
    assert_corrupt(ctx, write_model_tree(ctx, &schema, FM_MAX_NESTING_DEPTH + 1, 1), "depth");
}

static void test_total_part_count_is_limited(void **state)
{
    fm_context *ctx = *state;
    const fm_schema schema = fm_make_numeric_schema(ctx, 3, "x");
    const fm_bytes widest = write_model_tree(ctx, &schema, 1, FM_MAX_MODEL_PARTS);
    assert_int_equal(fm_model_decode(ctx, &node_registry, widest)->n_children, FM_MAX_MODEL_PARTS);
    assert_corrupt(ctx, write_model_tree(ctx, &schema, 1, FM_MAX_MODEL_PARTS + 1), "children");
    assert_corrupt(ctx, write_model_tree(ctx, &schema, 3, 7), "children");
}

static void test_child_checksum_is_verified(void **state)
{
    fm_context *ctx = *state;
    const fm_schema schema = fm_make_numeric_schema(ctx, 3, "x");
    const fm_bytes bytes = write_model_tree(ctx, &schema, 1, 2);
    const fm_reader in = fm_reader_open(ctx, FM_MODEL, bytes);
    const fm_bytes children = fm_get_nested(&in, "children");
    ((char *)children.data)[children.size - 1] ^= 1;
    fm_update_header((void *)bytes.data, bytes.size);
    assert_corrupt(ctx, bytes, "checksum");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_stages_apply_in_registry_order),
        CONTEXT_TEST(test_outputs_map_to_source_features),
        CONTEXT_TEST(test_stages_copy_key_columns),
        CONTEXT_TEST(test_fit_cache_reuses_only_cacheable_stages),
        cmocka_unit_test(test_allocation_failures_do_not_leak),
        CONTEXT_TEST(test_nesting_depth_is_limited),
        CONTEXT_TEST(test_total_part_count_is_limited),
        CONTEXT_TEST(test_child_checksum_is_verified),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
