/* The vector functions against libm, and the products against plain loops. */
#include "support.h"

#include "core/math/matrix.h"
#include "core/math/simd.h"

static void test_exp_and_log_match_libm(void **state)
{
    const double *draws = test_generate_normals(*state, 20000, 1);
    for (size_t i = 0; i < 20000; i++) {
        const double x = fmod(draws[i] * (i % 2 ? 300 : 1), 700), e = exp(x);
        assert_near(fm_exp(fm_splat(x))[1], e, 0x1p-51 * e);
        assert_near(fm_log(fm_splat(e))[1], log(e), 0x1p-51 * fabs(log(e)));
        const float small = (float)x / 9, ef = expf(small);
        assert_near(fm_expf(fm_splatf(small))[1], ef, 0x1p-22 * ef);
        assert_near(fm_logf(fm_splatf(ef))[1], logf(ef), 0x1p-22 * fabsf(logf(ef)));
    }
    const double special_values[] = {0, -1, 1e-320, -745, -800, 800, INFINITY, -INFINITY, NAN};
    for (size_t i = 0; i < FM_LENGTH(special_values); i++) {
        const double x = special_values[i];
        const double pairs[][2] = {{fm_exp(fm_splat(x))[0], exp(x)},
                                   {fm_log(fm_splat(x))[0], log(x)},
                                   {fm_expf(fm_splatf((float)x))[0], expf((float)x)},
                                   {fm_logf(fm_splatf((float)x))[0], logf((float)x)}};
        for (size_t p = 0; p < FM_LENGTH(pairs); p++) {
            const double actual = pairs[p][0], expected = pairs[p][1];
            assert_true(actual == expected || (isnan(actual) && isnan(expected)) ||
                        fabs(actual / expected - 1) < 1e-7);
        }
    }
}

static float *convert_to_floats(fm_context *ctx, const double *values, size_t count)
{
    float *floats = FM_NEW(ctx, float, count);
    for (size_t i = 0; i < count; i++)
        floats[i] = (float)values[i];
    return floats;
}

static double get_element(fm_matrix_view view, size_t i, size_t j)
{
    return ((const double *)view.data)[i * view.row_step + j * view.column_step];
}

static void check_product(fm_context *ctx, size_t m, size_t n, size_t k, unsigned variant)
{
    const fm_mark mark = fm_get_mark(ctx);
    const double *left = test_generate_normals(ctx, m * k, 1),
                 *right = test_generate_normals(ctx, k * n, 2);
    const fm_matrix_view a = variant & 1 ? fm_view_transposed(left, m) : fm_view_rows(left, k);
    const fm_matrix_view b = variant & 2 ? fm_view_transposed(right, k) : fm_view_rows(right, n);
    fm_matrix_view af = a, bf = b;
    af.data = convert_to_floats(ctx, left, m * k);
    bf.data = convert_to_floats(ctx, right, k * n);
    const bool packed = variant & 4;
    const double beta = packed ? 0 : 0.5;
    const size_t stride = n + 1;
    const double *initial = test_generate_normals(ctx, m * stride, 3);
    double *c = fm_memdup(ctx, initial, m * stride, sizeof *c);
    if (beta == 0)
        c[0] = NAN;
    float *cf = convert_to_floats(ctx, c, m * stride);

    fm_multiply_matrices(ctx, m, n, k, -2, a, packed ? fm_pack_matrix(ctx, k, n, b) : b, beta, c,
                         stride);
    fm_multiply_matricesf(ctx, m, n, k, -2, af, packed ? fm_pack_matrixf(ctx, k, n, bf) : bf,
                          (float)beta, cf, stride);
    for (size_t i = 0; i < m; i++) {
        for (size_t j = 0; j < n; j++) {
            double expected = beta * initial[i * stride + j];
            for (size_t p = 0; p < k; p++)
                expected -= 2 * get_element(a, i, p) * get_element(b, p, j);
            assert_near(c[i * stride + j], expected, 1e-12);
            assert_near(cf[i * stride + j], expected, 1e-3);
        }
        assert_true(c[i * stride + n] == initial[i * stride + n]);
    }
    fm_release_to_mark(ctx, mark);
}

static void test_products_match_reference(void **state)
{
    const size_t shapes[][3] = {{1, 1, 1},   {3, 5, 0},   {1, 48, 7},    {2, 7, 300},  {5, 24, 9},
                                {9, 13, 33}, {7, 970, 3}, {133, 101, 5}, {61, 1, 513}, {14, 4, 30}};
    fm_context *ctx = *state;
    FOR_EACH_ISA(isa)
    {
        ctx->isa = isa;
        for (size_t s = 0; s < FM_LENGTH(shapes); s++)
            for (unsigned variant = 0; variant < 8; variant++)
                check_product(ctx, shapes[s][0], shapes[s][1], shapes[s][2], variant);
    }
    check_product(ctx, 131, 70, 260, 1);
}

static void test_product_rows_are_independent(void **state)
{
    fm_context *ctx = *state;
    const size_t m = 150, n = 53, k = 300;
    const double *a = test_generate_normals(ctx, m * k, 1),
                 *b = test_generate_normals(ctx, k * n, 2);
    double *full_product = FM_NEW_2D(ctx, double, m, n), single_row[53];
    fm_multiply_matrices(ctx, m, n, k, 1, fm_view_rows(a, k), fm_view_rows(b, n), 0, full_product,
                         n);
    const fm_matrix_view packed = fm_pack_matrix(ctx, k, n, fm_view_rows(b, n));
    for (size_t i = 0; i < m; i++) {
        fm_multiply_matrices(ctx, 1, n, k, 1, fm_view_rows(a + i * k, k), packed, 0, single_row, n);
        assert_memory_equal(single_row, full_product + i * n, sizeof single_row);
    }
}

static void check_gram(fm_context *ctx, size_t m, size_t n, bool weighted)
{
    const double *x = test_generate_normals(ctx, m * n, 4), *w = test_generate_normals(ctx, m, 5);
    double *g = FM_ZEROS_2D(ctx, double, n, n);
    fm_add_gram(ctx, m, n, x, n, weighted ? w : NULL, g, n);
    for (size_t i = 0; i < n; i++)
        for (size_t j = i; j < n; j++) {
            double expected = 0;
            for (size_t r = 0; r < m; r++)
                expected += (weighted ? w[r] : 1) * x[r * n + i] * x[r * n + j];
            assert_near(g[i * n + j], expected, 1e-11);
        }
}

static void test_gram_matches_reference(void **state)
{
    fm_context *ctx = *state;
    const size_t shapes[][2] = {{1, 1}, {16, 8}, {300, 29}, {40, 32}, {110, 141}, {9, 270}};
    FOR_EACH_ISA(isa)
    {
        ctx->isa = isa;
        for (size_t s = 0; s < FM_LENGTH(shapes); s++) {
            check_gram(ctx, shapes[s][0], shapes[s][1], false);
            check_gram(ctx, shapes[s][0], shapes[s][1], true);
        }
    }
}

static void test_norm_avoids_overflow_and_underflow(void **state)
{
    assert_near(fm_norm(*state, 2, (double[]){3e200, 4e200}), 5e200, 1e186);
    assert_near(fm_norm(*state, 2, (double[]){3e-200, 4e-200}), 5e-200, 1e-214);
    assert_near(fm_norm(*state, 2, (double[]){0, 0}), 0, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_exp_and_log_match_libm),
        CONTEXT_TEST(test_products_match_reference),
        CONTEXT_TEST(test_product_rows_are_independent),
        CONTEXT_TEST(test_gram_matches_reference),
        CONTEXT_TEST(test_norm_avoids_overflow_and_underflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
