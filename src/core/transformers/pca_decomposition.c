/*
 * Computes principal components from the covariance matrix of the terms or, if the rows are
 * buffered, from their Gram matrix.
 */
#include <math.h>

#include "core/base/random.h"
#include "core/base/sort.h"
#include "core/math/cholesky.h"
#include "core/math/matrix.h"
#include "core/transformers/pca_fit.h"

/* An eigenvalue below this fraction of the variance of its terms is rounding error. */
#define ZERO_VARIANCE_RATIO 1e-13
/* Loadings this close in magnitude are tied, so that rounding cannot determine the sign. */
#define LOADING_TIE_TOLERANCE 1e-6
/* Eigenvalues this close are tied, so that rounding cannot determine the directions. */
#define VARIANCE_TIE_TOLERANCE 1e-10
/* Below this fraction of the first eigenvalue, a vector from the Gram matrix needs refinement. */
#define SMALL_VARIANCE_RATIO 1e-5

static void sum_variances(fm_context *ctx, fm_spectrum *spectrum)
{
    for (size_t t = 0; t < spectrum->n_terms; t++)
        spectrum->total_variance += spectrum->term_variances[t];
    if (!(spectrum->total_variance < 1e300))
        fm_fail(ctx, FM_DATA_EXCEPTION, "Rescale the columns, or leave \"standardize\" on.",
                "the variance of the columns is too large for a float8");
}

/* Sorting the terms by descending variance keeps small components of unscaled columns accurate. */
static void decompose_covariance(fm_context *ctx, const double *covariance, fm_spectrum *spectrum)
{
    const size_t n = spectrum->n_terms;
    double *row = FM_NEW(ctx, double, n), *sorted = FM_NEW_2D(ctx, double, n, n);
    for (size_t i = 0; i < n; i++) {
        spectrum->term_variances[i] = covariance[i * n + i];
        row[i] = -spectrum->term_variances[i];
    }
    sum_variances(ctx, spectrum);
    const uint32_t *order = fm_argsort(ctx, row, n);
    for (size_t i = 0; i < n; i++) {
        for (size_t j = i; j < n; j++)
            sorted[i * n + j] = covariance[order[i] * n + order[j]];
        fm_check_interrupts(ctx);
    }
    fm_compute_eigenpairs(ctx, n, sorted, spectrum->values, spectrum->n_components,
                          spectrum->vectors);
    for (size_t c = 0; c < spectrum->n_components; c++) {
        double *vector = spectrum->vectors + c * n;
        fm_copy_or_zero(ctx, row, vector, n * sizeof *row);
        for (size_t i = 0; i < n; i++)
            vector[order[i]] = row[i];
        fm_check_interrupts(ctx);
    }
}

/* Returns the centered and weighted rows Z, such that Z'Z is the covariance matrix. */
static double *center_rows(fm_context *ctx, const fm_block *rows, const fm_design *design,
                           fm_spectrum *spectrum)
{
    const size_t n = spectrum->n_terms;
    double *z = FM_NEW_2D(ctx, double, rows->n_rows, n), *mean = FM_NEW(ctx, double, n), weight = 0;
    for (size_t t = 0; t < n; t++)
        mean[t] = (design->mean[t] - design->center[t]) / design->scale[t];
    for (size_t r = 0; r < rows->n_rows; r++)
        weight += rows->w[r];
    for (size_t r = 0; r < rows->n_rows; r++) {
        double *row = z + r * n;
        const double factor = sqrt(rows->w[r] / weight);
        fm_design_expand(ctx, design, rows->x + r * rows->stride, rows->stride, 1, row, n);
        for (size_t t = 0; t < n; t++) {
            row[t] = (row[t] - mean[t]) * factor;
            spectrum->term_variances[t] += row[t] * row[t];
        }
        fm_check_interrupts(ctx);
    }
    sum_variances(ctx, spectrum);
    return z;
}

static double normalize_vector(const fm_context *ctx, size_t n, double *vector)
{
    const double norm = fm_norm(ctx, n, vector);
    for (size_t t = 0; norm > 0 && t < n; t++)
        vector[t] /= norm;
    return norm;
}

/* Orthogonalizes row `c` against rows 0 to c - 1 and normalizes it. Returns its norm before that.
 */
static double orthogonalize_against_previous(fm_context *ctx, size_t n, double *rows, size_t c)
{
    double *vector = rows + c * n;
    for (const double *previous = rows; previous < vector; previous += n) {
        fm_axpy(ctx, n, -fm_dot(ctx, n, vector, previous), previous, vector);
        fm_check_interrupts(ctx);
    }
    return normalize_vector(ctx, n, vector);
}

/*
 * Gram-Schmidt with reorthogonalization, until the norm stops shrinking. A vector with no variance
 * is replaced by a random one.
 */
static void orthogonalize_component(fm_context *ctx, const fm_spectrum *spectrum, size_t c,
                                    bool has_variance)
{
    const size_t n = spectrum->n_terms;
    double *vector = spectrum->vectors + c * n, norm = has_variance;
    for (uint64_t attempt = 0; attempt == 0 || (norm < 0.7 && attempt < 8); attempt++) {
        for (size_t t = 0; norm == 0 && t < n; t++)
            vector[t] = fm_random_to_uniform(fm_random(fm_random(c, attempt), t)) - 0.5;
        normalize_vector(ctx, n, vector);
        norm = orthogonalize_against_previous(ctx, n, spectrum->vectors, c);
    }
}

/* Z Z' has the same eigenvalues as Z'Z, and for its vector u the component lies along Z'u. */
static void decompose_gram_matrix(fm_context *ctx, const fm_block *rows, const fm_design *design,
                                  fm_spectrum *spectrum)
{
    const size_t m = rows->n_rows, n = spectrum->n_terms;
    const double *z = center_rows(ctx, rows, design, spectrum);
    double *gram = FM_NEW_2D(ctx, double, m, m),
           *u = FM_NEW_2D(ctx, double, spectrum->n_components, m);
    fm_multiply_matrices(ctx, m, m, n, 1, fm_view_rows(z, n), fm_view_transposed(z, n), 0, gram, m);
    fm_compute_eigenpairs(ctx, m, gram, spectrum->values, spectrum->n_components, u);
    fm_multiply_matrices(ctx, spectrum->n_components, n, m, 1, fm_view_rows(u, m),
                         fm_view_rows(z, n), 0, spectrum->vectors, n);
    for (size_t c = 0; c < spectrum->n_components; c++) {
        double *vector = spectrum->vectors + c * n;
        if (spectrum->values[c] > SMALL_VARIANCE_RATIO * spectrum->values[0]) {
            normalize_vector(ctx, n, vector);
        } else {
            orthogonalize_component(ctx, spectrum, c, c + 1 < m);
            fm_multiply_matrices(ctx, m, 1, n, 1, fm_view_rows(z, n), fm_view_rows(vector, 1), 0, u,
                                 1);
            spectrum->values[c] = fm_dot(ctx, m, u, u);
        }
        fm_check_interrupts(ctx);
    }
}

/* The end index of the run of eigenvalues tied with values[c], at most `limit`. */
static size_t find_tie_end(const double *values, size_t c, size_t limit)
{
    while (c + 1 < limit && fabs(values[c] - values[c + 1]) < VARIANCE_TIE_TOLERANCE * values[c])
        c++;
    return c + 1;
}

/*
 * Any orthonormal basis of the span of k tied vectors is valid. This chooses the one that is
 * closest to the first terms.
 */
static void rotate_tied_vectors(fm_context *ctx, size_t k, size_t n, double *vectors)
{
    const fm_mark mark = fm_get_mark(ctx);
    double *rotation = FM_NEW_2D(ctx, double, k, k);
    for (size_t t = 0, c = 0; t < n && c < k; t++) {
        for (size_t i = 0; i < k; i++)
            rotation[c * k + i] = vectors[i * n + t];
        /* Any subspace has a term with a projection of 1 / sqrt(n), so k terms will qualify. */
        if (orthogonalize_against_previous(ctx, k, rotation, c) > 0.01 / sqrt((double)n))
            orthogonalize_against_previous(ctx, k, rotation, c++);
    }
    const double *original = fm_memdup(ctx, vectors, k * n, sizeof(double));
    fm_multiply_matrices(ctx, k, n, k, 1, fm_view_rows(rotation, k), fm_view_rows(original, n), 0,
                         vectors, n);
    fm_release_to_mark(ctx, mark);
}

static void canonicalize_spectrum(fm_context *ctx, fm_spectrum *spectrum)
{
    const size_t n = spectrum->n_terms;
    for (size_t c = 0; c < spectrum->n_components; c++) {
        double *vector = spectrum->vectors + c * n, largest = 0, diagonal_variance = 0;
        for (size_t t = 0; t < n; t++) {
            largest = FM_MAX(largest, fabs(vector[t]));
            diagonal_variance += vector[t] * vector[t] * spectrum->term_variances[t];
        }
        size_t pivot = 0;
        while (fabs(vector[pivot]) < largest * (1 - LOADING_TIE_TOLERANCE))
            pivot++;
        const double sign = copysign(1, vector[pivot]);
        for (size_t t = 0; t < n; t++)
            vector[t] = sign * vector[t] + 0.0;
        if (spectrum->values[c] <= ZERO_VARIANCE_RATIO * diagonal_variance ||
            diagonal_variance == 0 || (c > 0 && spectrum->values[c - 1] == 0))
            spectrum->values[c] = 0;
        fm_check_interrupts(ctx);
    }
}

static fm_spectrum decompose_state(fm_context *ctx, const fm_pca_state *state,
                                   const fm_design *design, size_t count)
{
    const size_t n = (size_t)design->n_terms;
    fm_spectrum spectrum = {.n_terms = n,
                            .n_components = count,
                            .values = FM_NEW(ctx, double, FM_MAX(n, state->n_rows)),
                            .vectors = FM_NEW_2D(ctx, double, count, n),
                            .term_variances = FM_ZEROS(ctx, double, n)};
    const fm_mark mark = fm_get_mark(ctx);
    if (state->moments) {
        decompose_covariance(
            ctx, fm_moments_compute_term_moments(ctx, state->moments, design, 0).covariance,
            &spectrum);
    } else {
        const fm_block rows = fm_pca_get_buffered_rows(state);
        decompose_gram_matrix(ctx, &rows, design, &spectrum);
    }
    fm_release_to_mark(ctx, mark);
    return spectrum;
}

fm_spectrum fm_pca_compute_spectrum(fm_context *ctx, const fm_pca_state *state,
                                    const fm_design *design, size_t count)
{
    FM_ASSERT(count >= 1 && count <= (size_t)design->n_terms);
    fm_spectrum spectrum = decompose_state(ctx, state, design, count);
    const size_t n_with_ties =
        find_tie_end(spectrum.values, count - 1,
                     state->moments ? spectrum.n_terms : FM_MIN(spectrum.n_terms, state->n_rows));
    if (n_with_ties > count)
        spectrum = decompose_state(ctx, state, design, n_with_ties);
    for (size_t c = 0, end; c < count; c = end) {
        end = find_tie_end(spectrum.values, c, n_with_ties);
        if (end - c > 1)
            rotate_tied_vectors(ctx, end - c, spectrum.n_terms,
                                spectrum.vectors + c * spectrum.n_terms);
    }
    spectrum.n_components = count;
    canonicalize_spectrum(ctx, &spectrum);
    return spectrum;
}
