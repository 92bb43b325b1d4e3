/* Fits rows that are in memory: kernel_linear ALGORITHM OPTIONS FILE.npz ROWS FEATURES. */
#include "../unit/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../unit/support_configs.h"

/* The next array of an uncompressed .npz file. `type` gets NumPy's letter for its elements. */
static void *read_array(fm_context *ctx, FILE *file, size_t count, char *type)
{
    char header[256] = "";
    while (fgetc(file) != '{' || fgetc(file) != '\'')
        assert_false(feof(file));
    assert_non_null(fgets(header, sizeof header, file));
    *type = header[strlen("descr': '<")];
    size_t size = *type == 'b' ? 1 : 8;
    void *values = fm_alloc(ctx, count, size);
    assert_int_equal(fread(values, size, count, file), count);
    return values;
}

static fm_dataset *read_rows(fm_context *ctx, const char *path, size_t n_rows, int32_t n_features)
{
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    char type;
    test_table table = {.n_rows = n_rows, .n_features = n_features};
    table.x = read_array(ctx, file, n_rows * (size_t)n_features, &type);
    const void *stored = read_array(ctx, file, n_rows, &type);
    fclose(file);
    double *y = FM_NEW(ctx, double, n_rows);
    for (size_t r = 0; r < n_rows; r++) {
        y[r] = type == 'b'   ? ((const uint8_t *)stored)[r]
               : type == 'i' ? (double)((const int64_t *)stored)[r]
                             : ((const double *)stored)[r];
        if (type != 'f')
            table.n_classes = FM_MAX(table.n_classes, (int32_t)y[r] + 1);
    }
    table.y = y;
    return test_create_dataset(ctx, &table);
}

int main(int argc, char **argv)
{
    assert_int_equal(argc, 6);
    fm_context *ctx = test_context_new(fm_detect_isa(), 2);
    const fm_train_config *config = test_parse_config(ctx, &(test_config){argv[1], 0, argv[2]});
    const fm_dataset *data =
        read_rows(ctx, argv[3], strtoul(argv[4], NULL, 10), (int32_t)strtol(argv[5], NULL, 10));
    double min_seconds = INFINITY, total_seconds = 0;
    for (int run = 0; run < 5 && total_seconds < 1; run++) {
        double start = test_get_seconds();
        fm_trained_model fitted = fm_train(ctx, config, data, NULL);
        double seconds = test_get_seconds() - start;
        assert_true(fitted.converged);
        min_seconds = fmin(min_seconds, seconds);
        total_seconds += seconds;
    }
    printf("%g\n", min_seconds);
    test_context_free(ctx);
    return 0;
}
