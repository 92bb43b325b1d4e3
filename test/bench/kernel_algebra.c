/* Times one routine on two threads: kernel_algebra product|floats|gram|cholesky|eigen M N. */
#include "../unit/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/math/cholesky.h"
#include "core/math/matrix.h"

/* `x` is m x n, and `a` its Gram matrix. For eigen, m is also the number of vectors, up to n. */
static void run_routine(fm_context *ctx, const char *routine, size_t m, size_t n, const double *x,
                        const float *floats, double *a, double *out)
{
    if (strcmp(routine, "product") == 0)
        fm_multiply_matrices(ctx, m, n, n, 1, fm_view_rows(x, n), fm_view_rows(a, n), 0, out, n);
    else if (strcmp(routine, "floats") == 0)
        fm_multiply_matricesf(ctx, m, n, n, 1, fm_view_rows(floats, n), fm_view_rows(floats, n), 0,
                              (float *)out, n);
    else if (strcmp(routine, "gram") == 0)
        fm_add_gram(ctx, m, n, x, n, NULL, a, n);
    else if (strcmp(routine, "cholesky") == 0)
        fm_cholesky(ctx, n, a, n, 1e-12);
    else
        fm_compute_eigenpairs(ctx, n, a, out, FM_MIN(m, n), out + n);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    const size_t m = strtoul(argv[2], NULL, 10), n = strtoul(argv[3], NULL, 10);
    const size_t n_rows = FM_MAX(m, 2 * n);
    fm_context *ctx = test_context_new(fm_detect_isa(), 2);
    const double *x = test_generate_normals(ctx, n_rows * n, 1);
    float *floats = FM_NEW_2D(ctx, float, n_rows, n);
    for (size_t i = 0; i < n_rows * n; i++)
        floats[i] = (float)x[i];
    double *gram = FM_ZEROS_2D(ctx, double, n, n), *a = FM_NEW_2D(ctx, double, n, n);
    double *out = FM_ZEROS_2D(ctx, double, n_rows, n);
    fm_add_gram(ctx, n_rows, n, x, n, NULL, gram, n);

    double min_seconds = INFINITY;
    for (int repeat = 0; repeat < 5; repeat++) {
        memcpy(a, gram, n * n * sizeof *a);
        const double start = test_get_seconds();
        run_routine(ctx, argv[1], m, n, x, floats, a, out);
        min_seconds = fmin(min_seconds, test_get_seconds() - start);
    }
    printf("%g\n", min_seconds);
    test_context_free(ctx);
    return 0;
}
