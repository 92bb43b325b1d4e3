/* Fuzzes the decoder of stored models, in both format versions. */
#include "fuzz.h"

#include <string.h>

#include "core/registry/learners.h"
#include "core/registry/models.h"

#define N_ROWS 30

void fuzz_run_input(fm_context *ctx, fm_bytes input)
{
    fuzz_exercise_model(ctx, fuzz_fix_header(ctx, input));
}

/* Copies all fields but the nested ones and "kind". */
static void copy_plain_fields(fm_writer *out, const fm_reader *in)
{
    for (const fm_field *field = in->fields; field < in->fields + in->n_fields; field++)
        if (field->type != FM_NESTED && strcmp(field->name, "kind") != 0)
            fm_put_array(out, field->name, field->type, field->data, field->count);
}

/* Rewrites a pipeline of one stage in the layout of format version 1. */
static fm_bytes convert_to_version_1(fm_context *ctx, fm_bytes bytes)
{
    const fm_model *model = fm_model_load(ctx, bytes);
    fm_writer *out = fm_writer_new(ctx, FM_MODEL);
    copy_plain_fields(out, &model->fields);
    if (fm_model_find_opaque_stage(model)) {
        fm_put_bytes(out, "reducer", fm_get_nested(&model->fields, "stages"));
        fm_put_bytes(out, "reduced", fm_get_nested(&model->fields, "children"));
        fm_put_text(out, "kind", "pipeline");
    } else {
        copy_plain_fields(out, &model->stages[0].fields);
        copy_plain_fields(out, &model->estimator->fields);
        fm_put_text(out, "kind", "linear");
    }
    return fm_writer_finish(out);
}

/* Expands two numeric features or, with `has_pca`, two components. */
static fm_bytes train_basis_model(fm_context *ctx, bool has_pca)
{
    fm_json options = FM_OBJECT, basis = FM_OBJECT;
    fm_json_set(ctx, &basis, has_pca ? "pc1" : "x1", fm_json_make_text("poly:2"));
    fm_json_set(ctx, &basis, has_pca ? "pc2" : "x3", fm_json_make_text("spline:3"));
    fm_json_set(ctx, &options, "basis", basis);
    if (has_pca)
        fm_json_set(ctx, &options, "pca", fm_json_make_number(3));
    const fm_train_config *config =
        fm_train_config_new(ctx, fm_find_learner(ctx, "linear"), &options);
    return fm_train(ctx, config, test_create_mixed_dataset(ctx, 0, N_ROWS), NULL).model;
}

/* Two series of daily values with opposite trends, for the trend and calendar stages. */
static fm_bytes train_time_model(fm_context *ctx, const char *learner)
{
    enum {
        N_DAILY_ROWS = 80
    };
    static const char *const levels[] = {"a", "b"};
    fm_schema schema = fm_make_numeric_schema(ctx, 2, "x");
    schema.features[0].source_type = FM_SOURCE_TIMESTAMP;
    schema.features[0].encoding = FM_ENCODE_CALENDAR;
    schema.features[1].role = FM_CATEGORY;
    schema.features[1].n_levels = FM_LENGTH(levels);
    schema.features[1].levels = levels;
    double *x = fm_allocate_rows(ctx, N_DAILY_ROWS, 2), y[N_DAILY_ROWS];
    for (size_t row = 0; row < N_DAILY_ROWS; row++) {
        x[2 * row] = 86400.0 * (double)row;
        x[2 * row + 1] = (double)(row % 2);
        y[row] = (double)(row % 2 ? 100 + row : 200 - row);
    }
    fm_dataset *data = fm_dataset_new(ctx, &schema, 0, false);
    fm_dataset_append(data, &(fm_block){.n_rows = N_DAILY_ROWS, .stride = 2, .x = x, .y = y});
    return fm_train(ctx, fm_train_config_new(ctx, fm_find_learner(ctx, learner), NULL), data, NULL)
        .model;
}

static void add_model_seed(fm_context *ctx, fm_bytes bytes)
{
    fuzz_add_seed(bytes);
    if (fm_model_load(ctx, bytes)->n_stages == 1)
        fuzz_add_seed(fm_model_load(ctx, convert_to_version_1(ctx, bytes))->bytes);
}

void fuzz_make_seeds(fm_context *ctx)
{
    for (size_t i = 0; i < n_test_configs; i++)
        add_model_seed(ctx, test_train_model(ctx, &test_configs[i], N_ROWS));
    for (size_t i = 0; i < n_test_raw_configs; i++)
        fuzz_add_seed(test_train_model(ctx, &test_raw_configs[i], 2 * N_ROWS));
    add_model_seed(ctx, train_basis_model(ctx, false));
    add_model_seed(ctx, train_basis_model(ctx, true));
    fuzz_add_seed(train_time_model(ctx, "tree"));
    fuzz_add_seed(train_time_model(ctx, "knn"));
    fuzz_add_seed(train_time_model(ctx, "linear"));
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    return fuzz_mutate_fields(data, size, max_size, seed);
}
