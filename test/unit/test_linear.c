/* The linear losses' derivatives against finite differences, quantiles, and the distributions. */
#include "support.h"

#include <string.h>

#include "core/algorithms/linear/train/objective.h"
#include "core/base/sort.h"
#include "core/features/quantiles.h"
#include "core/math/distributions.h"
#include "support_configs.h"

#define ROWS 150

/*
 * A problem on rows with NULLs and levels. If `weighted`, it omits column 1 and has class weights.
 */
static fm_problem make_problem(fm_context *ctx, fm_loss loss, int32_t n_classes, bool weighted)
{
    fm_dataset *data = test_create_mixed_dataset(ctx, n_classes, ROWS);
    if (weighted && n_classes > 0) {
        static const double class_weights[] = {0.5, 2, 1, 3, 1};
        data->class_weights = class_weights;
        data->weighted = true;
    }
    fm_profile profile = fm_profile_dataset(ctx, data);
    fm_objective objective = {
        .data = data,
        .design = fm_design_new(ctx, &data->schema, &profile,
                                FM_DESIGN_CENTER | FM_DESIGN_SCALE | FM_DESIGN_NULL_TERMS),
        .loss = loss};
    fm_problem problem = {
        .objective = fm_memdup(ctx, &objective, 1, sizeof objective),
        .n_scores = loss.type == FM_LOSS_SOFTMAX ? (size_t)(n_classes - loss.has_reference) : 1,
        .columns = FM_NEW(ctx, int32_t, (size_t)objective.design->n_terms + 1)};
    for (int32_t column = 0; column <= objective.design->n_terms; column++)
        if (column != 1 || !weighted)
            problem.columns[problem.n_columns++] = column;
    return problem;
}

static void check_derivatives(fm_context *ctx, const fm_problem *problem)
{
    const double step = 1e-6;
    size_t n = fm_count_coefficients(problem);
    double *beta = test_generate_normals(ctx, n, 7), *hessian = FM_NEW_2D(ctx, double, n, n);
    double *gradient = FM_NEW(ctx, double, 3 * n), *gradient_above = gradient + n,
           *gradient_below = gradient_above + n;
    for (size_t i = 0; i < n; i++)
        beta[i] /= 3;
    fm_evaluate_objective(ctx, problem, beta, gradient, hessian);
    for (size_t i = 0; i < n; i++) {
        beta[i] += step;
        double difference = fm_evaluate_objective(ctx, problem, beta, gradient_above, NULL);
        beta[i] -= 2 * step;
        difference -= fm_evaluate_objective(ctx, problem, beta, gradient_below, NULL);
        beta[i] += step;
        assert_near(gradient[i], difference / (2 * step), 1e-7);
        for (size_t j = 0; j < n; j++)
            assert_near(hessian[i * n + j], (gradient_above[j] - gradient_below[j]) / (2 * step),
                        1e-7);
    }
}

static void test_derivatives_match_finite_differences(void **state)
{
    static const struct {
        int32_t n_classes;
        fm_loss loss;
    } cases[] = {
        {2, {FM_LOSS_LOGISTIC, .scale = 1}},
        {3, {FM_LOSS_SOFTMAX, .has_reference = true}},
        {5, {FM_LOSS_SOFTMAX, .has_reference = false}},
        {0, {FM_LOSS_POISSON, .scale = 3}},
        {0,
         {FM_LOSS_RESIDUAL, .scale = 2, .min_gradient = -INFINITY, .max_gradient = INFINITY,
          .smoothing = 1}},
        {0,
         {FM_LOSS_RESIDUAL, .center = 1, .scale = 2, .min_gradient = -0.9, .max_gradient = 0.1,
          .smoothing = 0.8}},
        {0,
         {FM_LOSS_RESIDUAL, .scale = 3, .min_gradient = -1, .max_gradient = 1, .smoothing = 0.5,
          .epsilon = 0.4}},
        {2,
         {FM_LOSS_MARGIN, .scale = 1, .max_gradient = INFINITY, .smoothing = 0.5,
          .positive_class = 1}},
        {3,
         {FM_LOSS_MARGIN, .scale = 1, .max_gradient = 1, .smoothing = 0.7, .positive_class = 2}}};
    (void)state;
    FOR_EACH_ISA(isa)
    {
        fm_context *ctx = test_context_new(isa, 1);
        for (size_t i = 0; i < 2 * FM_LENGTH(cases); i++) {
            fm_problem problem =
                make_problem(ctx, cases[i / 2].loss, cases[i / 2].n_classes, i % 2);
            check_derivatives(ctx, &problem);
        }
        test_context_free(ctx);
    }
}

static void copy_first_feature(fm_context *ctx, const void *arg, const fm_block *rows,
                               double *values)
{
    (void)ctx, (void)arg;
    for (size_t r = 0; r < rows->n_rows; r++)
        values[r] = rows->x[r * rows->stride];
}

static void test_quantiles_match_sorting(void **state)
{
    fm_context *ctx = *state;
    const size_t n = 100000;
    double *x = test_generate_normals(ctx, n, 1);
    for (size_t r = 0; r < n; r++)
        x[r] = r % 10 == 0 ? 0 : x[r] * exp(20 * x[r]);
    const uint32_t *order = fm_argsort(ctx, x, n);
    fm_row_values values = {test_create_dataset(ctx, &(test_table){n, 1, x, .y = x}),
                            copy_first_feature, NULL};
    assert_true(fm_compute_quantile(ctx, &values, 0) == x[order[0]]);
    assert_true(fm_compute_quantile(ctx, &values, 1) == x[order[n - 1]]);
    assert_true(fm_compute_quantile(ctx, &values, 0.5) == 0);
    double low = x[order[74999]], high = x[order[75000]];
    assert_near(fm_compute_quantile(ctx, &values, 0.75) / ((low + high) / 2), 1, 1e-15);
    assert_near(fm_compute_interpolated_quantile(ctx, &values, 0.75) / (0.75 * low + 0.25 * high),
                1, 1e-12);
}

/*
 * Closed forms: Cauchy, t with 2 degrees of freedom, F(2, d), and chi-square with 1 and 2 degrees
 * of freedom.
 */
static void test_tails_match_closed_forms(void **state)
{
    const double pi = acos(-1);
    (void)state;
    for (int power = -6; power <= 6; power++) {
        double x = pow(3, power), root = sqrt(2 + x * x);
        assert_near(fm_compute_t_tail(x, 1) / (atan(1 / x) / pi), 1, 1e-13);
        assert_near(fm_compute_t_tail(x, 2) * root * (root + x), 1, 1e-13);
        assert_near(fm_compute_t_tail(-x, 2) + fm_compute_t_tail(x, 2), 1, 1e-15);
        assert_near(fm_compute_f_tail(x, 2, 50) / pow(1 + x / 25, -25), 1, 1e-12);
        assert_near(fm_compute_f_tail(x / 9, 2, 2e9) / exp(-1e9 * log1p(x / 9e9)), 1, 1e-6);
        assert_near(fm_compute_chi_square_tail(x, 2) / exp(-x / 2), 1, 1e-12);
        assert_near(fm_compute_chi_square_tail(x, 1) / erfc(sqrt(x / 2)), 1, 1e-12);
    }
    assert_near(fm_compute_t_critical_value(0.025, INFINITY), 1.959963984540054, 1e-14);
    assert_near(fm_compute_t_critical_value(1e-6, 1) * tan(1e-6 * pi), 1, 1e-12);
    assert_near(fm_compute_t_critical_value(0.025, 10), 2.228139, 1e-6);
    assert_near(fm_log_gamma(21), log(2432902008176640000.0), 1e-13);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_derivatives_match_finite_differences),
                                       CONTEXT_TEST(test_quantiles_match_sorting),
                                       cmocka_unit_test(test_tails_match_closed_forms)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
