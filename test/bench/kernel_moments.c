/*
 * Benchmarks the moment accumulators on rows that fit in the CPU cache.
 * Usage: kernel_moments ACCUMULATOR FEATURES ROWS [COLLINEAR [LEVELS]]
 */
#include "../unit/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/features/moments.h"

#define DISTINCT_ROWS ((size_t)4096)
#define BLOCK_ROWS ((size_t)256)

int main(int argc, char **argv)
{
    const fm_accumulator *accumulator = strcmp(argv[1], "exact") == 0 ? &fm_moments_accumulator
                                        : strcmp(argv[1], "diagonal") == 0
                                            ? &fm_diagonal_accumulator
                                            : &fm_covariance_accumulator;
    const size_t width = strtoul(argv[2], NULL, 10), n_rows = strtoul(argv[3], NULL, 10);
    const size_t n_collinear = argc > 4 ? strtoul(argv[4], NULL, 10) : 0;
    const size_t n_levels = argc > 5 ? strtoul(argv[5], NULL, 10) : 0;

    fm_context *ctx = test_context_new(fm_detect_isa(), 1);
    fm_schema schema = fm_make_numeric_schema(ctx, (int32_t)width, "x");
    schema.features[0].role = n_levels ? FM_CATEGORY : FM_NUMBER;
    schema.features[0].n_levels = (int32_t)n_levels;
    double *x = test_generate_normals(ctx, DISTINCT_ROWS * width + 8, 1);
    const double *y = test_generate_normals(ctx, DISTINCT_ROWS, 2);
    for (size_t i = 0; i < DISTINCT_ROWS; i++) {
        double *row = x + i * width;
        for (size_t j = 0; j < n_collinear; j++)
            row[width - 1 - j] = row[j + 1] / 3 - row[j + 2];
        if (n_levels)
            row[0] = (double)(i * 7 % n_levels);
    }

    double min_seconds = INFINITY;
    for (int run = 0; run < 3; run++) {
        const fm_mark mark = fm_get_mark(ctx);
        const double start = test_get_seconds();
        void *state = accumulator->create(ctx, NULL, &schema);
        for (size_t first = 0; first < n_rows; first += BLOCK_ROWS) {
            const size_t offset = first % DISTINCT_ROWS;
            const fm_block rows = {first, BLOCK_ROWS, width, x + offset * width, y + offset, NULL};
            accumulator->accumulate(ctx, state, &schema, &rows);
        }
        min_seconds = fmin(min_seconds, test_get_seconds() - start);
        fm_release_to_mark(ctx, mark);
    }
    printf("%.1f ns a row\n%g\n", min_seconds / (double)n_rows * 1e9, min_seconds);
    test_context_free(ctx);
    return 0;
}
