/*
 * Piecewise linear losses: absolute, quantile, hinge and epsilon-insensitive.
 *
 * The interior-point method solves them exactly, but it needs memory for each row and dozens of
 * passes. On a large table, Newton's method first minimizes the loss with decreasing smoothing.
 * Rows far from a breakpoint then contribute only a linear term, so the interior-point method runs
 * on the few rows near one. A final pass verifies that no other row has crossed a breakpoint.
 */
#include <math.h>
#include <string.h>

#include "core/algorithms/linear/train/fit.h"
#include "core/algorithms/linear/train/interior_point.h"

#define HESSIAN_DAMPING 0.02
#define MIN_SMOOTHING 1e-6
#define MAX_ROUNDS 20

typedef struct marking_job {
    const fm_loss *loss;
    fm_predictor smoothed, exact;
    bool has_exact;
    double radius;
    bool *is_near; /* per row */
    size_t n_added[FM_MAX_PARTS];
} marking_job;

/*
 * The distance from `score` to the row's nearest breakpoint. Sets `segment` to -1, 0 or 1, the
 * linear segment of the loss that contains the score.
 */
static double compute_breakpoint_distance(const fm_loss *loss, double y, double score, int *segment)
{
    double residual = loss->type == FM_LOSS_MARGIN ? score - (y == loss->positive_class ? 1 : -1)
                                                   : score - (y - loss->center) / loss->scale;
    *segment = (residual > loss->epsilon) - (residual < -loss->epsilon);
    return fabs(fabs(residual) - loss->epsilon);
}

static void mark_block(fm_context *ctx, void *arg, const fm_block *rows, size_t part)
{
    marking_job *job = arg;
    double *smoothed_scores = FM_NEW(ctx, double, 2 * rows->n_rows),
           *exact_scores = smoothed_scores + rows->n_rows;
    fm_compute_block_scores(ctx, &job->smoothed, rows, smoothed_scores);
    if (job->has_exact)
        fm_compute_block_scores(ctx, &job->exact, rows, exact_scores);
    bool *is_near = job->is_near + rows->first;
    size_t n_added = 0;
    for (size_t r = 0; r < rows->n_rows; r++) {
        int segment, new_segment;
        bool should_mark = compute_breakpoint_distance(job->loss, rows->y[r], smoothed_scores[r],
                                                       &segment) <= job->radius;
        if (job->has_exact)
            should_mark = compute_breakpoint_distance(job->loss, rows->y[r], exact_scores[r],
                                                      &new_segment) > 0 &&
                          new_segment != segment;
        n_added += should_mark && !is_near[r];
        is_near[r] |= should_mark;
    }
    job->n_added[part] += n_added;
}

/*
 * Sets is_near for the rows within `radius` of a breakpoint or, if exact_beta is given, for those
 * that it moves across one. Returns the number of newly marked rows.
 */
static size_t mark_rows(const fm_linear_fit *linear_fit, double radius, const double *exact_beta,
                        bool *is_near)
{
    const fm_dataset *data = linear_fit->objective.data;
    fm_mark mark = fm_get_mark(linear_fit->ctx);
    marking_job job = {
        .loss = &linear_fit->objective.loss,
        .smoothed = fm_predictor_new(linear_fit->ctx, &linear_fit->problem, linear_fit->beta),
        .has_exact = exact_beta != NULL,
        .radius = radius};
    job.is_near = is_near;
    if (exact_beta)
        job.exact = fm_predictor_new(linear_fit->ctx, &linear_fit->problem, exact_beta);
    fm_dataset_scan(linear_fit->ctx, data, fm_dataset_choose_part_count(data, 0), mark_block, &job);
    fm_release_to_mark(linear_fit->ctx, mark);
    size_t n_added = 0;
    for (size_t part = 0; part < FM_MAX_PARTS; part++)
        n_added += job.n_added[part];
    return n_added;
}

/*
 * Solves exactly on the rows with is_near. `gradient` is that of all rows at the current β. Returns
 * whether exact_beta converged.
 */
static bool solve_near_rows(const fm_linear_fit *linear_fit, const bool *is_near,
                            const double *gradient, double *exact_beta)
{
    fm_context *ctx = linear_fit->ctx;
    size_t n = linear_fit->problem.n_columns;
    fm_mark mark = fm_get_mark(ctx);
    fm_objective objective = linear_fit->objective;
    objective.data = fm_dataset_copy_subset(ctx, objective.data, is_near, NULL, false);
    fm_problem problem = linear_fit->problem;
    problem.objective = &objective;
    const double *w = fm_dataset_copy_weights(ctx, objective.data);
    double weight_fraction = 0, *linear_term = FM_NEW(ctx, double, n);
    for (size_t r = 0; r < objective.data->n_rows; r++)
        weight_fraction += (w ? w[r] : 1) / linear_fit->profile.weight;
    fm_evaluate_objective(ctx, &problem, linear_fit->beta, linear_term, NULL);
    for (size_t j = 0; j < n; j++)
        linear_term[j] = gradient[j] - weight_fraction * linear_term[j];

    fm_solver solver = {.max_iter = 80, .tol = linear_fit->solver.tol};
    memcpy(exact_beta, linear_fit->beta, n * sizeof *exact_beta);
    bool converged = fm_solve_interior_point(ctx, &problem, linear_fit->profile.weight, linear_term,
                                             &solver, exact_beta);
    fm_release_to_mark(ctx, mark);
    return converged;
}

/*
 * In a task the available memory depends on the other tasks, which must not affect the choice of
 * method. A task therefore proceeds, and if an allocation fails the search retries it serially.
 */
static bool reserve_interior_memory(const fm_linear_fit *linear_fit, size_t n_rows)
{
    size_t row_bytes = ((size_t)linear_fit->model.design->n_features + 4) * sizeof(double);
    size_t bytes = n_rows * (row_bytes + FM_INTERIOR_BYTES_PER_ROW) + ((size_t)4 << 20);
    fm_dataset_reserve_memory(linear_fit->ctx, linear_fit->objective.data, bytes);
    return linear_fit->ctx->in_task || bytes <= fm_get_available_memory(linear_fit->ctx);
}

static bool solve_exact_subproblems(fm_linear_fit *linear_fit, double radius, size_t n_near,
                                    bool *is_near)
{
    size_t n = linear_fit->problem.n_columns;
    double *gradient = FM_NEW(linear_fit->ctx, double, 2 * n), *exact_beta = gradient + n;
    fm_evaluate_objective(linear_fit->ctx, &linear_fit->problem, linear_fit->beta, gradient, NULL);
    for (int round = 0; round < MAX_ROUNDS && reserve_interior_memory(linear_fit, n_near);
         round++) {
        bool solved = n_near > 0 && solve_near_rows(linear_fit, is_near, gradient, exact_beta);
        size_t n_added = solved ? mark_rows(linear_fit, radius, exact_beta, is_near) : 0;
        if (solved && n_added == 0) {
            memcpy(linear_fit->beta, exact_beta, n * sizeof *exact_beta);
            return true;
        }
        if (!solved && n_near == linear_fit->objective.data->n_rows)
            break;
        if (!solved || round > 1)
            n_added += mark_rows(linear_fit, radius *= 4, NULL, is_near);
        n_near += n_added;
    }
    return false;
}

/* The history records the steps of gradient descent, but not Newton's steps on a smoothed loss. */
static bool solve_smoothed(fm_linear_fit *linear_fit, double tol)
{
    fm_solver solver = linear_fit->solver;
    linear_fit->solver.tol = tol;
    if (linear_fit->method != FM_SOLVER_AUTO) {
        bool converged = fm_linear_solve_smooth(linear_fit, NULL);
        linear_fit->solver.tol = solver.tol;
        return converged;
    }
    linear_fit->solver.history = NULL;
    bool converged = fm_linear_solve_smooth(linear_fit, NULL);
    linear_fit->solver = solver;
    return converged;
}

/* Approximates the minimum by lowering the smoothing to a fraction of the mean residual. */
static bool solve_by_continuation(fm_linear_fit *linear_fit)
{
    fm_loss *loss = &linear_fit->objective.loss;
    bool is_newton = linear_fit->method == FM_SOLVER_AUTO;
    double final_fraction = !is_newton                                  ? 0.03
                            : fm_linear_has_sparse_features(linear_fit) ? 0.01
                                                                        : 1e-4;
    for (;; loss->smoothing /= 10) {
        bool converged = solve_smoothed(
            linear_fit, fmax(linear_fit->solver.tol, is_newton ? loss->smoothing / 100 : 1e-4));
        double mean_residual =
            fm_linear_record_loss(linear_fit, 0) /
            fmin(loss->max_gradient,
                 loss->min_gradient < 0 ? -loss->min_gradient : loss->max_gradient);
        if (loss->smoothing <= fmax(final_fraction * fmin(mean_residual, 1), 3 * MIN_SMOOTHING) ||
            (!converged && fm_option_is_specified(linear_fit->fit->options, "max_iter")))
            return converged;
    }
}

bool fm_linear_solve_nonsmooth(fm_linear_fit *linear_fit)
{
    FM_ASSERT(!fm_is_likelihood_loss(linear_fit->objective.loss.type));
    FM_ASSERT(isfinite(linear_fit->objective.loss.min_gradient) &&
              isfinite(linear_fit->objective.loss.max_gradient));

    fm_loss *loss = &linear_fit->objective.loss;
    size_t n = linear_fit->problem.n_columns, n_rows = linear_fit->objective.data->n_rows;
    loss->smoothing = 1;
    loss->hessian_damping = HESSIAN_DAMPING;
    if (linear_fit->method != FM_SOLVER_AUTO || n > FM_MAX(n_rows, 300) ||
        !isfinite(fm_estimate_hessian_cost(&linear_fit->problem)))
        return solve_by_continuation(linear_fit);
    size_t target_n_near = FM_MAX(1000, 20 * n);
    if (n_rows <= 3 * target_n_near)
        return fm_solve_interior_point(linear_fit->ctx, &linear_fit->problem,
                                       linear_fit->profile.weight, NULL, &linear_fit->solver,
                                       linear_fit->beta);

    fm_mark mark = fm_get_mark(linear_fit->ctx);
    fm_dataset_reserve_memory(linear_fit->ctx, linear_fit->objective.data,
                              n_rows + ((size_t)16 << 20));
    bool *is_near = FM_NEW(linear_fit->ctx, bool, n_rows);
    size_t n_near, previous_n_near = SIZE_MAX;
    double radius;
    for (;; previous_n_near = n_near) {
        radius = 1.5 * loss->smoothing * fmax(loss->max_gradient, -loss->min_gradient);
        solve_smoothed(linear_fit, radius / 100);
        fm_copy_or_zero(linear_fit->ctx, is_near, NULL, n_rows);
        n_near = mark_rows(linear_fit, radius, NULL, is_near);
        /* Rows exactly on a breakpoint stay within any radius. */
        bool is_stalled = n_near > previous_n_near / 2 && loss->smoothing < 1e-3;
        if (n_near <= 3 * target_n_near || is_stalled || loss->smoothing <= MIN_SMOOTHING)
            break;
        loss->smoothing *= fmax(0.1, 2 * (double)target_n_near / (double)n_near);
    }
    bool is_exact = solve_exact_subproblems(linear_fit, radius, n_near, is_near);
    fm_release_to_mark(linear_fit->ctx, mark);
    if (!is_exact)
        return solve_by_continuation(linear_fit);
    fm_linear_record_loss(linear_fit, 0);
    return true;
}
