/* The factorizations against LAPACK, on ordinary, ill-conditioned and rank-deficient matrices. */
#include "support.h"

#include <lapacke.h>
#include <string.h>

#include "core/math/cholesky.h"
#include "core/math/matrix.h"

static const size_t orders[] = {1, 2, 7, 33, 100};

static double *make_orthonormal_columns(fm_context *ctx, size_t m, size_t n, uint64_t seed)
{
    double *q = test_generate_normals(ctx, m * n, seed), *tau = FM_NEW(ctx, double, n);
    assert_int_equal(LAPACKE_dgeqrf(LAPACK_ROW_MAJOR, m, n, q, n, tau), 0);
    assert_int_equal(LAPACKE_dorgqr(LAPACK_ROW_MAJOR, m, n, n, q, n, tau), 0);
    return q;
}

/* m x n, with singular values that fall geometrically from 1 to 1 / condition. */
static double *make_conditioned_matrix(fm_context *ctx, size_t m, size_t n, double condition)
{
    double *u = make_orthonormal_columns(ctx, m, n, 1), *v = make_orthonormal_columns(ctx, n, n, 2);
    for (size_t i = 0; i < n * n; i++)
        v[i] *= pow(condition, -floor((double)i / n) / FM_MAX(1, n - 1));
    double *a = FM_NEW_2D(ctx, double, m, n);
    fm_multiply_matrices(ctx, m, n, n, 1, fm_view_rows(u, n), fm_view_rows(v, n), 0, a, n);
    return a;
}

static double *symmetrize_matrix(size_t n, double *a)
{
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < i; j++)
            a[i * n + j] = a[j * n + i];
    return a;
}

static double *compute_gram(fm_context *ctx, size_t m, size_t n, const double *a)
{
    double *g = FM_ZEROS_2D(ctx, double, n, n);
    fm_add_gram(ctx, m, n, a, n, NULL, g, n);
    return symmetrize_matrix(n, g);
}

/*
 * Reads the upper triangle of `expected`, with each row's sign chosen to make its diagonal
 * positive.
 */
static void assert_same_factor(size_t n, const double *actual, const double *expected,
                               double tolerance)
{
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < n; j++)
            assert_near(actual[i * n + j],
                        j < i ? 0 : expected[i * n + j] * copysign(1, expected[i * n + i]),
                        tolerance);
}

static void check_cholesky(fm_context *ctx, size_t n, double condition)
{
    double *r = compute_gram(ctx, n, n, make_conditioned_matrix(ctx, n, n, condition));
    double *lapack_factor = fm_memdup(ctx, r, n * n, sizeof *r);
    assert_int_equal(fm_cholesky(ctx, n, r, n, 1e-13), n);
    assert_int_equal(LAPACKE_dpotrf(LAPACK_ROW_MAJOR, 'U', n, lapack_factor, n), 0);
    assert_same_factor(n, r, lapack_factor, 1e-14 * condition);

    double *x = test_generate_normals(ctx, n, 3), *expected = test_generate_normals(ctx, n, 3);
    fm_solve_cholesky(ctx, n, r, n, x);
    assert_int_equal(LAPACKE_dpotrs(LAPACK_ROW_MAJOR, 'U', n, 1, r, n, expected, 1), 0);
    for (size_t i = 0; i < n; i++)
        assert_near(x[i], expected[i], 1e-14 * condition * fm_norm(ctx, n, expected));

    memcpy(lapack_factor, r, n * n * sizeof *r);
    fm_invert_upper(ctx, n, r, n);
    assert_int_equal(LAPACKE_dtrtri(LAPACK_ROW_MAJOR, 'U', 'N', n, lapack_factor, n), 0);
    assert_same_factor(n, r, lapack_factor, 1e-14 * condition * condition);
}

static void test_cholesky_matches_lapack(void **state)
{
    fm_context *ctx = *state;
    FOR_EACH_ISA(isa)
    {
        ctx->isa = isa;
        for (size_t o = 0; o < FM_LENGTH(orders); o++) {
            check_cholesky(ctx, orders[o], 3);
            check_cholesky(ctx, orders[o], 1e6);
        }
    }
    check_cholesky(ctx, 450, 3);
}

/* The factor must be LAPACK's of the matrix without its aliased columns. */
static void test_cholesky_skips_aliased_columns(void **state)
{
    fm_context *ctx = *state;
    const size_t m = 90, n = 50, rank = 47;
    double *a = test_generate_normals(ctx, m * n, 4), *kept = FM_NEW_2D(ctx, double, m, rank);
    size_t columns[47];
    for (size_t j = 0, k = 0; j < n; j++)
        if (j != 0 && j != 5 && j != 40)
            columns[k++] = j;
    for (size_t i = 0; i < m; i++) {
        double *row = a + i * n;
        row[0] = 0;
        row[5] = row[1] / 3 - row[4];
        row[40] = row[5] + 7 * row[39];
        for (size_t k = 0; k < rank; k++)
            kept[i * rank + k] = row[columns[k]];
    }
    assert_int_equal(LAPACKE_dgeqrf(LAPACK_ROW_MAJOR, m, rank, kept, rank, FM_NEW(ctx, double, n)),
                     0);

    double *r = compute_gram(ctx, m, n, a), *compact = FM_NEW_2D(ctx, double, rank, rank);
    assert_int_equal(fm_cholesky(ctx, n, r, n, 1e-12), rank);
    for (size_t i = 0; i < rank * rank; i++)
        compact[i] = r[columns[i / rank] * n + columns[i % rank]];
    assert_same_factor(rank, compact, kept, 1e-11);
    double *x = test_generate_normals(ctx, n, 5);
    fm_solve_cholesky(ctx, n, r, n, x);
    assert_true(x[0] == 0 && x[5] == 0 && x[40] == 0);
    fm_invert_upper(ctx, n, r, n);
    for (size_t j = 0; j < n; j++)
        assert_true(r[40 * n + j] == 0 && r[j * n + 40] == 0);
}

static void check_eigen(fm_context *ctx, size_t n, const double *a, size_t n_vectors)
{
    double *values = FM_NEW(ctx, double, n), *expected = FM_NEW(ctx, double, n);
    double *vectors = FM_NEW_2D(ctx, double, n_vectors, n);
    fm_compute_eigenpairs(ctx, n, fm_memdup(ctx, a, n * n, sizeof *a), values, n_vectors, vectors);
    assert_int_equal(LAPACKE_dsyev(LAPACK_ROW_MAJOR, 'N', 'U', n,
                                   fm_memdup(ctx, a, n * n, sizeof *a), n, expected),
                     0);
    const double tolerance = 1e-13 * fmax(fabs(expected[0]), fabs(expected[n - 1]));
    for (size_t i = 0; i < n; i++)
        assert_near(values[i], expected[n - 1 - i], tolerance);
    for (size_t k = 0; k < n_vectors; k++) {
        const double *v = vectors + k * n;
        for (size_t i = 0; i < n; i++)
            assert_near(fm_dot(ctx, n, a + i * n, v), values[k] * v[i], tolerance);
        for (size_t l = 0; l <= k; l++)
            assert_near(fm_dot(ctx, n, vectors + l * n, v), l == k, 1e-13);
    }
}

static void test_eigen_matches_lapack(void **state)
{
    fm_context *ctx = *state;
    FOR_EACH_ISA(isa)
    {
        ctx->isa = isa;
        for (size_t o = 0; o < FM_LENGTH(orders); o++) {
            const size_t n = orders[o], rank = n / 3;
            double *indefinite = symmetrize_matrix(n, test_generate_normals(ctx, n * n, 6));
            check_eigen(ctx, n, indefinite, n);
            check_eigen(ctx, n, indefinite, n / 5);
            check_eigen(ctx, n, compute_gram(ctx, n, n, make_conditioned_matrix(ctx, n, n, 1)), n);
            check_eigen(ctx, n, compute_gram(ctx, n, n, make_conditioned_matrix(ctx, n, n, 1e10)),
                        n);
            check_eigen(ctx, n, compute_gram(ctx, rank, n, test_generate_normals(ctx, rank * n, 7)),
                        n);
        }
    }
}

static void test_eigen_runs_in_parallel(void **state)
{
    const size_t n = 331;
    check_eigen(*state, n, compute_gram(*state, 20, n, test_generate_normals(*state, 20 * n, 9)),
                40);
}

static void test_eigen_handles_graded_and_extreme_matrices(void **state)
{
    fm_context *ctx = *state;
    const size_t n = 40;
    const double scales[][2] = {{1e300, 1}, {1e-300, 1}, {1, 1e-3}, {1e-200, 1e3}, {1, 0}};
    for (size_t s = 0; s < FM_LENGTH(scales); s++) {
        double *a = compute_gram(ctx, n, n, test_generate_normals(ctx, n * n, 8));
        for (size_t i = 0; i < n; i++)
            for (size_t j = 0; j < n; j++)
                a[i * n + j] *= scales[s][0] * pow(scales[s][1], (double)(i + j));
        check_eigen(ctx, n, a, n);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_cholesky_matches_lapack),
        CONTEXT_TEST(test_cholesky_skips_aliased_columns),
        CONTEXT_TEST(test_eigen_matches_lapack),
        CONTEXT_TEST(test_eigen_runs_in_parallel),
        CONTEXT_TEST(test_eigen_handles_graded_and_extreme_matrices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
