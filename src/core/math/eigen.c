/*
 * The symmetric eigenproblem: Householder reduction to tridiagonal form, then implicit QR steps
 * with Wilkinson's shift (Golub and Van Loan, section 8.3).
 *
 * The Givens rotations are recorded instead of accumulated. Applying them in reverse to a unit
 * vector gives one eigenvector, so only the requested vectors are computed. Each task computes a
 * strip of FM_STRIP_WIDTH vectors.
 */
#include <float.h>
#include <math.h>
#include <string.h>

#include "core/base/sort.h"
#include "core/base/threads.h"
#include "core/math/cholesky.h"
#include "core/math/matrix_kernels.h"

/* Two steps per eigenvalue are usual. */
#define MAX_STEPS_PER_VALUE 30
#define MIN_PARALLEL_ORDER 96
/* The reduction uses about one task for this many rows. */
#define CHUNK_ROWS ((size_t)160)
#define INTERRUPT_CHECK_ROWS ((size_t)256)

/* One QR step. Its rotation i acts on the coordinates first + i and first + i + 1. */
typedef struct qr_sweep {
    size_t first, count;
    fm_rotation *rotations;
} qr_sweep;

typedef struct eigenproblem {
    size_t n;
    /* After the reduction, row i right of the diagonal is the v of the reflector I - v v'. */
    double *a;
    double *diagonal, *off_diagonal;
    qr_sweep *sweeps;
    size_t n_sweeps;
    fm_rotation *free_rotations; /* unused part of the latest allocation */
    size_t n_free_rotations;
    size_t n_vectors;
    const uint32_t *diagonal_indexes; /* by rank: the eigenvalue's index in `diagonal` */
    const uint32_t *sorted_ranks;     /* the requested ranks, sorted by that index */
    double *vectors;
} eigenproblem;

/* Scales the largest element to about 1, so that no square overflows. Returns the exponent. */
static int normalize_matrix(fm_context *ctx, size_t n, double *a)
{
    double max_magnitude = 0;
    for (size_t i = 0; i < n; i++) {
        for (size_t j = i; j < n; j++)
            max_magnitude = FM_MAX(max_magnitude, fabs(a[i * n + j]));
        fm_check_interrupts(ctx);
    }
    const int exponent = max_magnitude > DBL_MIN ? ilogb(max_magnitude) : DBL_MIN_EXP;
    const double factor = ldexp(1, -exponent);
    for (size_t i = 0; i < n; i++) {
        for (size_t j = i; j < n; j++)
            a[i * n + j] *= factor;
        fm_check_interrupts(ctx);
    }
    return exponent;
}

/* Replaces x by the v for which (I - v v') x is (r, 0, 0, ...), and returns r. */
static double make_reflector(const fm_context *ctx, size_t n, double *x)
{
    const double norm = fm_norm(ctx, n, x);
    if (norm < DBL_EPSILON * DBL_EPSILON * DBL_EPSILON) {
        memset(x, 0, n * sizeof *x);
        return 0;
    }
    const double result = -copysign(norm, x[0]);
    x[0] -= result;
    const double factor = 1 / sqrt(norm * fabs(x[0]));
    for (size_t i = 0; i < n; i++)
        x[i] *= factor;
    return result;
}

typedef struct reduction_pass {
    fm_reduction_step step;
    size_t first, n_chunks;
    double *products; /* n per chunk */
} reduction_pass;

/* The first row of chunk `index`. The chunks cover equal areas of the upper triangle. */
static size_t get_chunk_start(const reduction_pass *pass, size_t index)
{
    const double remaining_fraction = sqrt(1 - (double)index / (double)pass->n_chunks);
    const size_t n_rows = pass->step.n - pass->first;
    return index == pass->n_chunks
               ? pass->step.n
               : pass->first + (size_t)((1 - remaining_fraction) * (double)n_rows) / 2 * 2;
}

static void update_chunk(fm_context *ctx, void *arg, size_t index)
{
    const reduction_pass *pass = arg;
    const size_t n = pass->step.n, end = get_chunk_start(pass, index + 1);
    double *product = pass->products + index * n;
    memset(product + pass->first, 0, (n - pass->first) * sizeof *product);
    for (size_t first_row = get_chunk_start(pass, index); first_row < end;
         first_row += INTERRUPT_CHECK_ROWS) {
        const fm_span rows = {first_row, FM_MIN(end, first_row + INTERRUPT_CHECK_ROWS)};
        FM_KERNELS(ctx, fm_matrix)->update_rows(&pass->step, rows, product);
        fm_check_interrupts(ctx);
    }
}

/*
 * A reflector changes the trailing submatrix by -(v w' + w v'), where w is computed from A v. Each
 * pass over the upper triangle applies one reflector and computes A v for the next.
 */
static void tridiagonalize(fm_context *ctx, eigenproblem *problem)
{
    const size_t n = problem->n;
    double *w = FM_ZEROS(ctx, double, n);
    reduction_pass pass = {.step = {n, problem->a, .v = w, .w = w},
                           .products = FM_NEW(ctx, double, (n / CHUNK_ROWS + 1) * n)};
    for (size_t k = 0; k < n; k++) {
        double *row = problem->a + k * n;
        const size_t next_row = k + 1, n_trailing = n - next_row;
        fm_axpy(ctx, n - k, -pass.step.v[k], w + k, row + k);
        fm_axpy(ctx, n - k, -w[k], pass.step.v + k, row + k);
        problem->diagonal[k] = row[k];
        problem->off_diagonal[k] = make_reflector(ctx, n_trailing, row + next_row);

        pass.step.next_v = row;
        pass.first = next_row;
        pass.n_chunks = FM_MAX(1, n_trailing / (2 * CHUNK_ROWS) * 2);
        if (pass.n_chunks > 1)
            fm_parallel_for(ctx, pass.n_chunks, update_chunk, &pass);
        else
            update_chunk(ctx, &pass, 0);
        memcpy(w + next_row, pass.products + next_row, n_trailing * sizeof *w);
        for (size_t chunk = 1; chunk < pass.n_chunks; chunk++)
            fm_axpy(ctx, n_trailing, 1, pass.products + chunk * n + next_row, w + next_row);
        fm_axpy(ctx, n_trailing, -fm_dot(ctx, n_trailing, row + next_row, w + next_row) / 2,
                row + next_row, w + next_row);
        pass.step.v = row;
    }
}

static fm_rotation *record_sweep(fm_context *ctx, eigenproblem *problem, size_t first, size_t count)
{
    FM_ASSERT(first + count < problem->n);

    if (problem->n_sweeps == MAX_STEPS_PER_VALUE * problem->n)
        fm_fail(ctx, FM_DATA_EXCEPTION, "Leave out or rescale columns with extreme values.",
                "the eigenvalues of a %zu by %zu matrix did not converge", problem->n, problem->n);
    if (problem->n_free_rotations < count) {
        problem->n_free_rotations = FM_MIN(problem->n, 64) * problem->n;
        problem->free_rotations = FM_NEW(ctx, fm_rotation, problem->n_free_rotations);
    }
    fm_rotation *rotations = problem->free_rotations;
    problem->sweeps[problem->n_sweeps++] = (qr_sweep){first, count, rotations};
    if (problem->n_vectors > 0) {
        problem->free_rotations += count;
        problem->n_free_rotations -= count;
    }
    return rotations;
}

/* Chases the bulge of one shifted step down a tridiagonal block of count + 1 rows. */
static void run_qr_step(size_t count, double *d, double *e, fm_rotation *rotations)
{
    FM_ASSERT(count > 0);

    const double half_gap = (d[count - 1] - d[count]) / 2, last = e[count - 1];
    const double shift =
        d[count] - last * last / (half_gap + copysign(hypot(half_gap, last), half_gap));
    double x = d[0] - shift, bulge = e[0];
    for (size_t i = 0; i < count; i++) {
        double norm = sqrt(x * x + bulge * bulge);
        if (norm < 0x1p-450)
            norm = hypot(x, bulge);
        const double cosine = norm > DBL_MIN ? x / norm : 1;
        const double sine = norm > DBL_MIN ? bulge / norm : 0;
        rotations[i] = (fm_rotation){cosine, sine};
        if (i > 0)
            e[i - 1] = norm;
        const double correction = sine * (d[i + 1] - d[i]) + 2 * cosine * e[i];
        d[i] += sine * correction;
        d[i + 1] -= sine * correction;
        x = e[i] = cosine * correction - e[i];
        if (i + 1 < count) {
            bulge = sine * e[i + 1];
            e[i + 1] *= cosine;
        }
    }
}

/* Whether the off-diagonal element between rows i and i + 1 is negligible. */
static bool can_deflate(const eigenproblem *problem, size_t i)
{
    const double size = fabs(problem->diagonal[i]) + fabs(problem->diagonal[i + 1]);
    return fabs(problem->off_diagonal[i]) <= DBL_EPSILON / 2 * (size + DBL_EPSILON);
}

static void diagonalize(fm_context *ctx, eigenproblem *problem)
{
    for (size_t last = problem->n - 1; last > 0;) {
        size_t first = last;
        while (first > 0 && !can_deflate(problem, first - 1))
            first--;
        if (first > 0)
            problem->off_diagonal[first - 1] = 0;
        if (first == last) {
            last--;
            continue;
        }
        run_qr_step(last - first, problem->diagonal + first, problem->off_diagonal + first,
                    record_sweep(ctx, problem, first, last - first));
        fm_check_interrupts(ctx);
    }
}

static void compute_vector_strip(fm_context *ctx, void *arg, size_t index)
{
    const eigenproblem *problem = arg;
    const fm_matrix_kernels *kernels = FM_KERNELS(ctx, fm_matrix);
    const size_t n = problem->n, first = index * FM_STRIP_WIDTH;
    const size_t count = FM_MIN(FM_STRIP_WIDTH, problem->n_vectors - first);
    double *strip = FM_ZEROS_2D(ctx, double, n, FM_STRIP_WIDTH);
    const uint32_t *ranks = problem->sorted_ranks + first;
    for (size_t j = 0; j < count; j++)
        strip[problem->diagonal_indexes[ranks[j]] * FM_STRIP_WIDTH + j] = 1;

    for (size_t s = problem->n_sweeps; s-- > 0;) {
        const qr_sweep *step = &problem->sweeps[s];
        /* Eigenvalues converge from the last row up, so late sweeps touch only zero rows. */
        if (step->first + step->count < problem->diagonal_indexes[ranks[0]])
            continue;
        kernels->rotate_strip(step->count, step->rotations, strip + step->first * FM_STRIP_WIDTH);
        fm_check_interrupts(ctx);
    }
    double dots[FM_STRIP_WIDTH] = {0};
    for (size_t k = n; k-- > 0;) {
        kernels->reflect_strip(n, problem->a, k, dots, strip);
        fm_check_interrupts(ctx);
    }
    for (size_t j = 0; j < count; j++)
        for (size_t i = 0; i < n; i++)
            problem->vectors[ranks[j] * n + i] = strip[i * FM_STRIP_WIDTH + j];
    fm_free(ctx, strip);
}

void fm_compute_eigenpairs(fm_context *ctx, size_t n, double *a, double *values, size_t n_vectors,
                           double *vectors)
{
    FM_ASSERT(n_vectors <= n);

    if (n == 0)
        return;
    const fm_mark mark = fm_get_mark(ctx);
    eigenproblem problem = {.n = n, .a = a, .n_vectors = n_vectors, .vectors = vectors};
    problem.diagonal = FM_NEW(ctx, double, n);
    problem.off_diagonal = FM_NEW(ctx, double, n);
    problem.sweeps = FM_NEW(ctx, qr_sweep, MAX_STEPS_PER_VALUE * n);

    const int exponent = normalize_matrix(ctx, n, a);
    tridiagonalize(ctx, &problem);
    diagonalize(ctx, &problem);
    const uint32_t *ascending = fm_argsort(ctx, problem.diagonal, n);
    uint32_t *diagonal_indexes = FM_NEW(ctx, uint32_t, 3 * n), *ranks = diagonal_indexes + n,
             *sorted_ranks = ranks + n;
    for (uint32_t rank = 0; rank < n; rank++) {
        diagonal_indexes[rank] = ascending[n - 1 - rank];
        ranks[diagonal_indexes[rank]] = rank;
        values[rank] = ldexp(problem.diagonal[diagonal_indexes[rank]], exponent);
    }
    for (size_t index = 0, count = 0; index < n; index++)
        if (ranks[index] < n_vectors)
            sorted_ranks[count++] = ranks[index];
    problem.diagonal_indexes = diagonal_indexes;
    problem.sorted_ranks = sorted_ranks;

    const size_t n_strips = (n_vectors + FM_STRIP_WIDTH - 1) / FM_STRIP_WIDTH;
    if (n >= MIN_PARALLEL_ORDER && n_strips > 1)
        fm_parallel_for(ctx, n_strips, compute_vector_strip, &problem);
    else
        for (size_t strip = 0; strip < n_strips; strip++)
            compute_vector_strip(ctx, &problem, strip);
    fm_release_to_mark(ctx, mark);
}
