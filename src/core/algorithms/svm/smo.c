/*
 * Solves the dual problem by two-level decomposition. Each round selects the variables that most
 * violate the KKT conditions as a working set, optimizes them by SMO, and then updates f by one
 * matrix product.
 *
 * Shrinking is recursive: the points that are in a violating pair are solved as a smaller problem.
 * Then f is reconstructed for the other points from the net change, and they are checked again.
 */
#include "core/algorithms/svm/smo.h"

#include <math.h>
#include <string.h>

#include "core/algorithms/svm/smo_kernels.h"
#include "core/math/quickselect.h"

#define WORKING_SET_SIZE ((size_t)368)
#define WORKING_SET_PADDING 16 /* rounds each of the two groups up to a multiple of 8 */
/* The fraction of the gap at which one round, and one shrunk problem, stop. */
#define ROUND_GAP_FRACTION 0.3
#define SHRUNK_GAP_FRACTION 0.02
/*
 * Shrink only if at most this fraction of the points stays active. This bounds the recursion depth.
 */
#define MAX_ACTIVE_FRACTION 0.6
#define ITERATIONS_PER_VARIABLE 20 /* limit per round */

typedef struct smo_solver {
    fm_context *ctx;
    fm_dual *dual;
    int64_t *remaining_iterations;
    bool stalled;
    uint32_t *active_set; /* a permutation of the points, with the active ones first */

    fm_smo_working_set working_set;
    uint32_t *variables, *points; /* per position in the working set */
    uint32_t *members;            /* the working set's variables, oldest first */
    size_t n_members;
    bool *is_member; /* per variable */
    fm_keyed_index *candidates;

    double *pending_deltas; /* per point: the coefficient change not yet applied to f */
    uint32_t *changed_points;
    double *deltas;
} smo_solver;

typedef struct gradient_bounds {
    /* Per group: the maximum gradient in I_up and the minimum in I_low. */
    double max_up[2], min_low[2];
    double gap;
} gradient_bounds;

static size_t get_point(const fm_dual *dual, size_t v)
{
    return v < dual->n_points ? v : v - dual->n_points;
}

static double compute_gradient(const fm_dual *dual, size_t v)
{
    return dual->target[v] - dual->f[get_point(dual, v)] - dual->ridge[v] * dual->beta[v];
}

static size_t get_group(const fm_dual *dual, size_t v)
{
    return dual->has_two_constraints && dual->upper_bound[v] > 0;
}

fm_dual fm_dual_new(fm_context *ctx, fm_kernel_matrix *matrix, size_t n_points, size_t n_variables)
{
    FM_ASSERT(n_variables == n_points || n_variables == 2 * n_points);
    double *doubles = FM_ZEROS(ctx, double, 5 * n_variables + n_points);
    return (fm_dual){.matrix = matrix,
                     .n_points = n_points,
                     .n_variables = n_variables,
                     .target = doubles,
                     .lower_bound = doubles + n_variables,
                     .upper_bound = doubles + 2 * n_variables,
                     .ridge = doubles + 3 * n_variables,
                     .beta = doubles + 4 * n_variables,
                     .f = doubles + 5 * n_variables};
}

size_t fm_dual_estimate_memory(size_t n_variables)
{
    size_t capacity = FM_MIN(n_variables, WORKING_SET_SIZE) + WORKING_SET_PADDING;
    return (24 * n_variables + capacity * capacity) * sizeof(double);
}

double fm_dual_get_coefficient(const fm_dual *dual, const double *beta, size_t point)
{
    return beta[point] + (dual->n_variables > dual->n_points ? beta[point + dual->n_points] : 0);
}

void fm_dual_set_variables(fm_context *ctx, fm_dual *dual, const double *beta)
{
    uint32_t *all_points = FM_NEW(ctx, uint32_t, 2 * dual->n_points),
             *changed_points = all_points + dual->n_points;
    double *deltas = FM_NEW(ctx, double, dual->n_points);
    size_t n_changed = 0;
    for (uint32_t p = 0; p < dual->n_points; p++) {
        all_points[p] = changed_points[n_changed] = p;
        deltas[n_changed] =
            fm_dual_get_coefficient(dual, beta, p) - fm_dual_get_coefficient(dual, dual->beta, p);
        n_changed += deltas[n_changed] != 0;
    }
    memcpy(dual->beta, beta, dual->n_variables * sizeof(double));
    fm_kernel_matrix_set_active_points(dual->matrix, all_points, dual->n_points);
    fm_kernel_matrix_add_rows(dual->matrix, changed_points, deltas, n_changed, dual->f);
    fm_free(ctx, deltas);
    fm_free(ctx, all_points);
}

/* Considers the first `count` points of `active_set`, or all points if it is NULL. */
static gradient_bounds find_gradient_bounds(const fm_dual *dual, const uint32_t *active_set,
                                            size_t count)
{
    gradient_bounds bounds = {{-INFINITY, -INFINITY}, {INFINITY, INFINITY}, 0};
    for (size_t i = 0; i < count; i++) {
        for (size_t v = active_set ? active_set[i] : i; v < dual->n_variables;
             v += dual->n_points) {
            double gradient = compute_gradient(dual, v);
            size_t group = get_group(dual, v);
            if ((gradient > bounds.max_up[group]) & (dual->beta[v] < dual->upper_bound[v]))
                bounds.max_up[group] = gradient;
            if ((gradient < bounds.min_low[group]) & (dual->beta[v] > dual->lower_bound[v]))
                bounds.min_low[group] = gradient;
        }
    }
    bounds.gap = fmax(bounds.max_up[0] - bounds.min_low[0], bounds.max_up[1] - bounds.min_low[1]);
    return bounds;
}

double fm_dual_compute_multiplier(const fm_dual *dual, size_t group)
{
    FM_ASSERT(group == 0 || (group == 1 && dual->has_two_constraints));
    double sum = 0, n_free = 0;
    for (size_t v = 0; v < dual->n_variables; v++) {
        if (get_group(dual, v) == group && dual->beta[v] > dual->lower_bound[v] &&
            dual->beta[v] < dual->upper_bound[v]) {
            sum += compute_gradient(dual, v);
            n_free++;
        }
    }
    if (n_free > 0)
        return sum / n_free;
    gradient_bounds bounds = find_gradient_bounds(dual, NULL, dual->n_points);
    double max_up = bounds.max_up[group], min_low = bounds.min_low[group];
    return isinf(max_up) ? min_low : isinf(min_low) ? max_up : (max_up + min_low) / 2;
}

/* Returns whether variable `v` is in a pair that violates the KKT conditions. */
static bool is_in_violating_pair(const fm_dual *dual, const gradient_bounds *bounds, size_t v)
{
    double gradient = compute_gradient(dual, v);
    size_t group = get_group(dual, v);
    return ((dual->beta[v] < dual->upper_bound[v]) & (gradient >= bounds->min_low[group])) |
           ((dual->beta[v] > dual->lower_bound[v]) & (gradient <= bounds->max_up[group]));
}

/*
 * Moves the points of violating pairs to the front of the active set, and returns their number. If
 * too many remain, it changes nothing and returns `count`.
 */
static size_t shrink_active_set(smo_solver *solver, size_t count, const gradient_bounds *bounds)
{
    const fm_dual *dual = solver->dual;
    uint32_t *partitioned = solver->changed_points;
    size_t n_active = 0, n_inactive = 0;
    for (size_t i = 0; i < count; i++) {
        bool is_active = false;
        for (size_t v = solver->active_set[i]; v < dual->n_variables; v += dual->n_points)
            is_active |= is_in_violating_pair(dual, bounds, v);
        partitioned[is_active ? n_active : count - 1 - n_inactive] = solver->active_set[i];
        n_active += is_active;
        n_inactive += !is_active;
    }
    if ((double)n_active > MAX_ACTIVE_FRACTION * (double)count)
        return count;
    memcpy(solver->active_set, partitioned, count * sizeof *partitioned);
    return n_active;
}

static void keep_newest_members(smo_solver *solver, size_t n_retained)
{
    size_t n_dropped = solver->n_members - FM_MIN(n_retained, solver->n_members);
    for (size_t i = 0; i < n_dropped; i++)
        solver->is_member[solver->members[i]] = false;
    solver->n_members -= n_dropped;
    memmove(solver->members, solver->members + n_dropped,
            solver->n_members * sizeof *solver->members);
}

/*
 * Adds up to `max_added` of the group's most violating variables: from I_up if `direction` is 1,
 * and from I_low if it is -1.
 */
static void add_members(smo_solver *solver, size_t count, size_t group, double direction,
                        size_t max_added)
{
    const fm_dual *dual = solver->dual;
    const double *bound = direction > 0 ? dual->upper_bound : dual->lower_bound;
    size_t n_candidates = 0;
    for (size_t i = 0; i < count; i++) {
        for (size_t v = solver->active_set[i]; v < dual->n_variables; v += dual->n_points) {
            solver->candidates[n_candidates] =
                (fm_keyed_index){-direction * compute_gradient(dual, v), (uint32_t)v};
            n_candidates +=
                (dual->beta[v] != bound[v]) & (get_group(dual, v) == group) & !solver->is_member[v];
        }
    }
    fm_select_smallest(solver->ctx, solver->candidates, n_candidates, max_added);
    for (size_t i = 0; i < FM_MIN(max_added, n_candidates); i++) {
        solver->members[solver->n_members++] = solver->candidates[i].index;
        solver->is_member[solver->candidates[i].index] = true;
    }
}

/* Retains half of the previous working set, to prevent zigzagging between rounds. */
static void select_working_set(smo_solver *solver, size_t count, bool fits_working_set)
{
    size_t n_groups = solver->dual->has_two_constraints ? 2 : 1;
    keep_newest_members(solver, fits_working_set ? 0 : WORKING_SET_SIZE / 2);
    size_t max_added = fits_working_set ? WORKING_SET_SIZE
                                        : (WORKING_SET_SIZE - solver->n_members) / (2 * n_groups);
    for (size_t group = 0; group < n_groups; group++) {
        add_members(solver, count, group, 1, max_added);
        add_members(solver, count, group, -1, max_added);
    }
}

static void load_working_set(smo_solver *solver)
{
    FM_ASSERT(solver->n_members <= FM_MIN(solver->dual->n_variables, WORKING_SET_SIZE));
    const fm_dual *dual = solver->dual;
    fm_smo_working_set *working_set = &solver->working_set;
    size_t size = 0;
    for (size_t group = 0; group < 2; group++) {
        working_set->group_boundary = size;
        for (size_t i = 0; i < solver->n_members; i++)
            if (get_group(dual, solver->members[i]) == group)
                solver->variables[size++] = solver->members[i];
        while (size % 8 != 0)
            solver->variables[size++] = UINT32_MAX;
    }
    working_set->size = size;
    for (size_t i = 0; i < size; i++) {
        bool is_variable = solver->variables[i] != UINT32_MAX; /* padding gets equal bounds */
        size_t v = is_variable ? solver->variables[i] : 0;
        solver->points[i] = (uint32_t)get_point(dual, v);
        working_set->beta[i] = dual->beta[v];
        working_set->lower_bound[i] = is_variable ? dual->lower_bound[v] : dual->beta[v];
        working_set->upper_bound[i] = is_variable ? dual->upper_bound[v] : dual->beta[v];
        working_set->gradient[i] = compute_gradient(dual, v);
    }
    fm_kernel_matrix_compute_submatrix(dual->matrix, solver->points, size, working_set->matrix);
    for (size_t i = 0; i < size; i++)
        if (solver->variables[i] != UINT32_MAX)
            working_set->matrix[i * size + i] += dual->ridge[solver->variables[i]];
}

/* Applies the pending deltas of `points` to f at the kernel matrix's active points. */
static void apply_pending_deltas(smo_solver *solver, const uint32_t *points, size_t count)
{
    size_t n_changed = 0;
    for (size_t i = 0; i < count; i++) {
        solver->changed_points[n_changed] = points[i];
        solver->deltas[n_changed] = solver->pending_deltas[points[i]];
        n_changed += solver->pending_deltas[points[i]] != 0;
        solver->pending_deltas[points[i]] = 0;
    }
    fm_kernel_matrix_add_rows(solver->dual->matrix, solver->changed_points, solver->deltas,
                              n_changed, solver->dual->f);
}

static void run_round(smo_solver *solver, size_t count, bool fits_working_set, double tol)
{
    fm_dual *dual = solver->dual;
    const fm_smo_working_set *working_set = &solver->working_set;
    select_working_set(solver, count, fits_working_set);
    load_working_set(solver);
    int64_t max_iterations = fits_working_set
                                 ? *solver->remaining_iterations
                                 : FM_MIN(*solver->remaining_iterations,
                                          (int64_t)(ITERATIONS_PER_VARIABLE * WORKING_SET_SIZE));
    int64_t n_iterations = FM_KERNELS(solver->ctx, fm_smo)
                               ->solve_working_set(solver->ctx, working_set, tol, max_iterations);
    *solver->remaining_iterations -= n_iterations;
    solver->stalled = n_iterations == 0;

    for (size_t i = 0; i < working_set->size; i++) {
        if (solver->variables[i] != UINT32_MAX) {
            solver->pending_deltas[solver->points[i]] +=
                working_set->beta[i] - dual->beta[solver->variables[i]];
            dual->beta[solver->variables[i]] = working_set->beta[i];
        }
    }
    fm_kernel_matrix_set_active_points(dual->matrix, solver->active_set, count);
    apply_pending_deltas(solver, solver->points, working_set->size);
}

static bool solve_active_set(smo_solver *solver, size_t count, double tol);

static void solve_shrunk_problem(smo_solver *solver, size_t n_active, size_t count, double tol)
{
    FM_ASSERT(n_active < count);
    fm_dual *dual = solver->dual;
    uint32_t *points = fm_memdup(solver->ctx, solver->active_set, n_active, sizeof *points);
    double *old_coefficients = FM_NEW(solver->ctx, double, n_active);
    for (size_t i = 0; i < n_active; i++)
        old_coefficients[i] = fm_dual_get_coefficient(dual, dual->beta, points[i]);
    keep_newest_members(solver, 0);

    solve_active_set(solver, n_active, tol);

    for (size_t i = 0; i < n_active; i++)
        solver->pending_deltas[points[i]] =
            fm_dual_get_coefficient(dual, dual->beta, points[i]) - old_coefficients[i];
    fm_kernel_matrix_set_active_points(dual->matrix, solver->active_set + n_active,
                                       count - n_active);
    apply_pending_deltas(solver, points, n_active);
    fm_free(solver->ctx, old_coefficients);
    fm_free(solver->ctx, points);
}

/* Optimizes the first `count` points of the active set, with the others fixed. */
static bool solve_active_set(smo_solver *solver, size_t count, double tol)
{
    bool fits_working_set =
        count * (solver->dual->n_variables / solver->dual->n_points) <= WORKING_SET_SIZE;
    for (;;) {
        gradient_bounds bounds = find_gradient_bounds(solver->dual, solver->active_set, count);
        if (!(bounds.gap >= tol))
            return true;
        if (solver->stalled || *solver->remaining_iterations <= 0)
            return false;
        bool skip_shrinking =
            fits_working_set || fm_kernel_matrix_should_skip_shrinking(solver->dual->matrix);
        size_t n_active = skip_shrinking ? count : shrink_active_set(solver, count, &bounds);
        if (n_active < count)
            solve_shrunk_problem(solver, n_active, count,
                                 fmax(tol, SHRUNK_GAP_FRACTION * bounds.gap));
        else
            run_round(solver, count, fits_working_set,
                      fits_working_set ? tol : fmax(tol, ROUND_GAP_FRACTION * bounds.gap));
        fm_check_interrupts(solver->ctx);
    }
}

bool fm_dual_solve(fm_context *ctx, fm_dual *dual, double tol, int64_t *remaining_iterations)
{
    FM_ASSERT(dual->n_points > 0);
    size_t n_points = dual->n_points,
           capacity = FM_MIN(dual->n_variables, WORKING_SET_SIZE) + WORKING_SET_PADDING;
    /*
     * Freed explicitly: releasing a mark would also free what the kernel matrix allocates
     * meanwhile.
     */
    double *doubles = FM_NEW(ctx, double, (capacity + 8) * capacity + 2 * n_points + 1);
    uint32_t *indexes = FM_NEW(ctx, uint32_t, 3 * capacity + 2 * n_points + 1);
    double *columns = doubles + capacity * capacity;
    smo_solver solver = {.ctx = ctx,
                         .dual = dual,
                         .remaining_iterations = remaining_iterations,
                         .working_set = {.matrix = doubles,
                                         .beta = columns,
                                         .lower_bound = columns + capacity,
                                         .upper_bound = columns + 2 * capacity,
                                         .gradient = columns + 3 * capacity,
                                         .scratch = columns + 4 * capacity},
                         .pending_deltas = columns + 8 * capacity,
                         .deltas = columns + 8 * capacity + n_points,
                         .variables = indexes,
                         .points = indexes + capacity,
                         .members = indexes + 2 * capacity,
                         .active_set = indexes + 3 * capacity,
                         .changed_points = indexes + 3 * capacity + n_points,
                         .is_member = FM_ZEROS(ctx, bool, dual->n_variables),
                         .candidates = FM_NEW(ctx, fm_keyed_index, dual->n_variables)};
    for (uint32_t p = 0; p < n_points; p++) {
        solver.active_set[p] = p;
        solver.pending_deltas[p] = 0;
    }
    bool converged = solve_active_set(&solver, n_points, tol);
    fm_free(ctx, solver.candidates);
    fm_free(ctx, solver.is_member);
    fm_free(ctx, indexes);
    fm_free(ctx, doubles);
    return converged;
}
