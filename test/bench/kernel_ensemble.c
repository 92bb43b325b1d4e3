/* kernel_ensemble MODEL ROWS blocks|rows|load: times a stored model on a file of doubles. */
#include <stdio.h>
#include <string.h>

#include "../unit/support.h"

#include "core/model/model.h"
#include "core/registry/models.h"

#define REPEATS 5

static fm_bytes read_file(fm_context *ctx, const char *path)
{
    FILE *file = fopen(path, "rb");

    assert_non_null(file);
    assert_int_equal(fseek(file, 0, SEEK_END), 0);

    size_t size = ftell(file);
    void *data = fm_alloc(ctx, size, 1);
    assert_int_equal(fseek(file, 0, SEEK_SET), 0);
    assert_int_equal(fread(data, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
    return (fm_bytes){data, size};
}

int main(int argc, char **argv)
{
    assert_int_equal(argc, 4);

    fm_context *ctx = test_context_new(fm_detect_isa(), 2);
    fm_bytes bytes = read_file(ctx, argv[1]), rows = read_file(ctx, argv[2]);
    const fm_model *model = fm_model_load(ctx, bytes);
    size_t stride = model->schema.n_features, n_rows = rows.size / sizeof(double) / stride;
    size_t batch_rows = strcmp(argv[3], "blocks") == 0 ? n_rows : 1;
    bool reloads_model = strcmp(argv[3], "load") == 0;
    double *out = FM_ZEROS(ctx, double, n_rows * model->n_responses), min_seconds = INFINITY;

    for (int repeat = 0; repeat < REPEATS; repeat++) {
        double start = test_get_seconds();

        for (size_t row = 0; row < n_rows; row += batch_rows) {
            fm_mark mark = fm_get_mark(ctx);

            fm_model_score(ctx, reloads_model ? fm_model_load(ctx, bytes) : model,
                           (const double *)rows.data + row * stride, stride, batch_rows,
                           FM_RESPONSE, out + row * model->n_responses);
            fm_release_to_mark(ctx, mark);
        }
        min_seconds = fmin(min_seconds, test_get_seconds() - start);
    }
    printf("%g\n", min_seconds);
    test_context_free(ctx);
    return 0;
}
