/*
 * LIBSVM's four formulations, each expressed as the dual problem of smo.h, for rows of weight w:
 *
 *     C-SVC        target y = +-1, and y beta in [0, C w]
 *     nu-SVC       target 0, y beta in [0, w], and each class's |beta| summing to nu sum(w) / 2
 *     epsilon-SVR  target y - epsilon on [0, C w], and y + epsilon on [-C w, 0]
 *     nu-SVR       the same without epsilon, and each sign's |beta| summing to C nu sum(w) / 2
 *
 * A squared loss replaces the bound C w by a ridge of 1 / (2 C w).
 */
#include "core/algorithms/svm/dual_problem.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "core/algorithms/svm/smo.h"

#define REFIT_TOL 0.05 /* sufficient for calibration margins */
#define MIN_NU_MARGIN 1e-7

size_t fm_svm_estimate_memory(const fm_svm_kernel *svm_kernel, size_t n_points)
{
    return fm_kernel_matrix_estimate_memory(svm_kernel, n_points) +
           fm_dual_estimate_memory(2 * n_points);
}

static fm_dual create_dual(fm_context *ctx, const fm_svm_settings *settings, const fm_block *rows,
                           const fm_svm_problem *problem, size_t variables_per_point)
{
    FM_ASSERT(rows->w != NULL);
    FM_ASSERT(problem->n_points <= rows->n_rows);
    fm_kernel_matrix *matrix =
        fm_kernel_matrix_new(ctx, &settings->svm_kernel, rows->x, problem->rows, problem->n_points,
                             settings->cache_bytes);
    return fm_dual_new(ctx, matrix, problem->n_points, variables_per_point * problem->n_points);
}

static void set_cost(fm_dual *dual, size_t v, bool positive, double cost, bool squared_loss)
{
    double bound = squared_loss && cost > 0 ? INFINITY : cost;
    dual->ridge[v] = squared_loss && cost > 0 ? 0.5 / cost : 0;
    dual->lower_bound[v] = positive ? 0 : -bound;
    dual->upper_bound[v] = positive ? bound : 0;
}

/*
 * Sets a feasible start for nu-SVC or nu-SVR: the first variables of each sign go to their bounds.
 */
static void initialize_nu_variables(fm_context *ctx, fm_dual *dual, double nu)
{
    double total = 0;
    for (size_t v = 0; v < dual->n_points; v++)
        total += dual->upper_bound[v] - dual->lower_bound[v];
    double remaining[2] = {nu * total / 2, nu * total / 2};
    double *beta = FM_NEW(ctx, double, dual->n_variables);
    for (size_t v = 0; v < dual->n_variables; v++) {
        bool positive = dual->upper_bound[v] > 0;
        double amount = fmin(remaining[positive], dual->upper_bound[v] - dual->lower_bound[v]);
        remaining[positive] -= amount;
        beta[v] = positive ? amount : -amount;
    }
    dual->has_two_constraints = true;
    fm_dual_set_variables(ctx, dual, beta);
}

static bool run_solver(fm_context *ctx, const fm_svm_settings *settings, fm_dual *dual, double tol,
                       fm_svm_problem *problem)
{
    int64_t remaining_iterations = settings->max_iterations - problem->n_iterations;
    bool converged = fm_dual_solve(ctx, dual, tol, &remaining_iterations);
    problem->n_iterations = settings->max_iterations - remaining_iterations;
    return converged;
}

/* Stores the coefficients. Clears `converged` if the rounding error of f is far above `tol`. */
static void store_solution(fm_context *ctx, const fm_svm_settings *settings, const fm_dual *dual,
                           double tol, fm_svm_problem *problem)
{
    double max_coefficient = 0, total = problem->bias;
    for (size_t p = 0; p < dual->n_points; p++) {
        problem->coefficients[p] = fm_dual_get_coefficient(dual, dual->beta, p);
        max_coefficient = fmax(max_coefficient, fabs(problem->coefficients[p]));
        total += problem->coefficients[p] + dual->f[p];
    }
    if (!isfinite(total))
        fm_fail(ctx, FM_DATA_EXCEPTION, "Lower \"c\", or scale the target and the features.",
                "the svm's coefficients are out of range");
    problem->converged &= max_coefficient * settings->max_kernel_value * DBL_EPSILON < 100 * tol;
}

/* Solves nu-SVC, and rescales `dual` into the C-SVC that has the same solution. Returns that C. */
static double solve_nu_classifier(fm_context *ctx, const fm_svm_settings *settings, fm_dual *dual,
                                  fm_svm_problem *problem)
{
    initialize_nu_variables(ctx, dual, settings->nu);
    /* `tol` is relative to the margin (LIBSVM's r), which is known only after a solve. */
    double margin = 1, tol;
    do {
        tol = settings->tol * fmax(margin, settings->tol);
        problem->converged = run_solver(ctx, settings, dual, tol, problem);
        double negative = fm_dual_compute_multiplier(dual, 0),
               positive = fm_dual_compute_multiplier(dual, 1);
        margin = (negative - positive) / 2;
        problem->bias = (negative + positive) / 2 / margin;
    } while (problem->converged && settings->tol * fmax(margin, settings->tol) < tol / 2);
    if (!(margin > MIN_NU_MARGIN * settings->tol))
        fm_fail(ctx, FM_DATA_EXCEPTION,
                "Raise \"nu\" above the fraction of rows that cannot be separated.",
                "\"nu\" %g leaves no margin between the classes", settings->nu);

    dual->has_two_constraints = false;
    for (size_t p = 0; p < dual->n_points; p++) {
        dual->target[p] = dual->upper_bound[p] > 0 ? 1 : -1;
        dual->lower_bound[p] /= margin;
        dual->upper_bound[p] /= margin;
        dual->beta[p] /= margin;
        dual->f[p] /= margin;
    }
    return 1 / margin;
}

/* Clips `beta` to the bounds, then reduces the last variables of one sign until it sums to 0. */
static void make_feasible(const fm_dual *dual, double *beta)
{
    FM_ASSERT(dual->n_variables == dual->n_points && !dual->has_two_constraints);
    double excess = 0;
    for (size_t p = 0; p < dual->n_points; p++) {
        double clipped = fmax(fmin(beta[p], dual->upper_bound[p]), dual->lower_bound[p]);
        excess += clipped - beta[p];
        beta[p] = clipped;
    }
    for (size_t p = dual->n_points; p-- > 0 && excess != 0;) {
        if ((beta[p] > 0) == (excess > 0)) {
            double amount = fabs(beta[p]) < fabs(excess) ? beta[p] : excess;
            beta[p] -= amount;
            excess -= amount;
        }
    }
}

/*
 * In-sample margins are biased upward. So for each fold, this refits with the fold's weights
 * and takes the margins of its test rows. The refit starts from the full solution, so it
 * needs few iterations.
 */
static void compute_out_of_fold_margins(fm_context *ctx, const fm_svm_settings *settings, double c,
                                        fm_dual *dual, fm_svm_problem *problem)
{
    size_t n_points = dual->n_points;
    double *beta = FM_NEW(ctx, double, 2 * n_points), *full_f = beta + n_points;
    memcpy(full_f, dual->f, n_points * sizeof(double));
    for (int32_t fold = 0; fold < settings->n_folds; fold++) {
        bool has_test_point = false;
        double class_weights[2] = {0, 0};
        for (size_t p = 0; p < n_points; p++) {
            double weight = settings->fold_weights[fold][problem->rows[p]];
            has_test_point |= settings->test_folds[problem->rows[p]] == fold;
            set_cost(dual, p, dual->target[p] > 0, c * weight, settings->squared_loss);
            class_weights[dual->target[p] > 0] += weight;
        }
        if (has_test_point && class_weights[0] > 0 && class_weights[1] > 0) {
            memcpy(dual->f, full_f, n_points * sizeof(double));
            memcpy(dual->beta, problem->coefficients, n_points * sizeof(double));
            memcpy(beta, problem->coefficients, n_points * sizeof(double));
            make_feasible(dual, beta);
            fm_dual_set_variables(ctx, dual, beta);
            int64_t remaining_iterations = problem->n_iterations / 2 + 1000;
            fm_dual_solve(ctx, dual, REFIT_TOL, &remaining_iterations);
            double bias = fm_dual_compute_multiplier(dual, 0);
            for (size_t p = 0; p < n_points; p++)
                if (settings->test_folds[problem->rows[p]] == fold)
                    problem->margins[p] = dual->f[p] + bias;
        }
    }
}

void fm_svm_solve_classification(fm_context *ctx, const fm_svm_settings *settings,
                                 const fm_block *rows, double positive_class,
                                 fm_svm_problem *problem)
{
    fm_dual dual = create_dual(ctx, settings, rows, problem, 1);
    double c = settings->nu > 0 ? 1 : settings->c;
    for (size_t p = 0; p < dual.n_points; p++) {
        bool positive = rows->y[problem->rows[p]] == positive_class;
        set_cost(&dual, p, positive, c * rows->w[problem->rows[p]], settings->squared_loss);
        dual.target[p] = settings->nu > 0 ? 0 : positive ? 1 : -1;
    }
    if (settings->nu > 0) {
        c = solve_nu_classifier(ctx, settings, &dual, problem);
    } else {
        problem->converged = run_solver(ctx, settings, &dual, settings->tol, problem);
        problem->bias = fm_dual_compute_multiplier(&dual, 0);
    }
    store_solution(ctx, settings, &dual, settings->tol, problem);
    for (size_t p = 0; p < dual.n_points; p++)
        problem->margins[p] = dual.f[p] + problem->bias;
    if (problem->converged)
        compute_out_of_fold_margins(ctx, settings, c, &dual, problem);
}

void fm_svm_solve_regression(fm_context *ctx, const fm_svm_settings *settings, const fm_block *rows,
                             fm_svm_problem *problem)
{
    double min_target = INFINITY, max_target = -INFINITY;
    for (size_t p = 0; p < problem->n_points; p++) {
        min_target = fmin(min_target, rows->y[problem->rows[p]]);
        max_target = fmax(max_target, rows->y[problem->rows[p]]);
    }
    /*
     * Scale `tol` down for a small target range, and keep it above rounding error for a large one.
     */
    double center = min_target / 2 + max_target / 2, half_range = max_target / 2 - min_target / 2;
    double tol = fmax(settings->tol * fmin(half_range, 1), fmax(half_range * 1e-12, DBL_MIN));
    if (half_range > FM_SVM_MAX_KERNEL_VALUE)
        fm_fail(ctx, FM_DATA_EXCEPTION, "Divide the target by a constant.",
                "the target's range is too large for a kernel svm");

    fm_dual dual = create_dual(ctx, settings, rows, problem, 2);
    double epsilon = settings->nu > 0 ? 0 : settings->epsilon;
    for (size_t v = 0; v < dual.n_variables; v++) {
        bool positive = v < dual.n_points;
        size_t row = problem->rows[v % dual.n_points];
        set_cost(&dual, v, positive, settings->c * rows->w[row], settings->squared_loss);
        dual.target[v] = rows->y[row] - center + (positive ? -epsilon : epsilon);
    }
    if (settings->nu > 0)
        initialize_nu_variables(ctx, &dual, settings->nu);
    problem->converged = run_solver(ctx, settings, &dual, tol, problem);
    double negative_multiplier = fm_dual_compute_multiplier(&dual, 0),
           positive_multiplier = fm_dual_compute_multiplier(&dual, dual.has_two_constraints);
    problem->bias = center + (positive_multiplier + negative_multiplier) / 2;
    problem->epsilon = fmax(epsilon + (positive_multiplier - negative_multiplier) / 2, 0);
    store_solution(ctx, settings, &dual, tol, problem);
}
