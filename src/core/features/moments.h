/*
 * Streaming moments: the weighted sums and cross products of numeric features, NULL indicators and
 * one-hot levels. They are sufficient statistics for least squares, PCA and the Bayes classifiers.
 *
 * The schema's task decides what is stored. A regression includes the target, a classification has
 * separate sums per class, and a transformation has only the features. A state lives as long as the
 * context that created it.
 */
#ifndef FM_FEATURES_MOMENTS_H
#define FM_FEATURES_MOMENTS_H

#include "core/features/accumulator.h"
#include "core/features/design.h"

/* The maximum number of terms, including levels and NULL indicators, in a cross-product matrix. */
#define FM_MAX_MOMENT_TERMS 10000

/* The state of these accumulators. Reading it may flush pending sums, so it is not thread-safe. */
typedef struct fm_moments fm_moments;

/* As accurate as QR. fm_moments_factorize() requires a state of this accumulator. */
extern const fm_accumulator fm_moments_accumulator;
/* Accurate to about 1e-15 of the columns' SDs, and faster on wide rows. */
extern const fm_accumulator fm_covariance_accumulator;
/* Like fm_covariance_accumulator, without the off-diagonal products. For naive Bayes. */
extern const fm_accumulator fm_diagonal_accumulator;

/* Returns the profile of all classes combined. */
fm_profile fm_moments_compute_profile(fm_context *ctx, const fm_moments *moments,
                                      const fm_schema *schema);

/* The first and second moments of a design's terms, as fm_design_expand() produces them. */
typedef struct fm_term_moments {
    int64_t n_rows;
    double weight;
    double *mean;
    /*
     * Weighted, centered on `mean`, and divided by `weight`; exactly 0 for a constant term. It is
     * n_terms x n_terms, or with fm_diagonal_accumulator only the n_terms variances.
     */
    double *covariance;
    /* Regression only: the moments of the target, and its covariance with each term. */
    double target_mean, target_variance;
    double *target_covariance;
} fm_term_moments;

/* `class_index` is 0 unless the task is classification. A class without rows gives all zeros. */
fm_term_moments fm_moments_compute_term_moments(fm_context *ctx, const fm_moments *moments,
                                                const fm_design *design, int32_t class_index);

/*
 * The R of a QR factorization of sqrt(w) [1, terms, y], in the form of math/cholesky.h: the row of
 * an aliased column is zero. y is never aliased, and the last element is the square root of the
 * residual sum of squares. With an intercept, the first row is sqrt(weight) [1, means] and the rest
 * is the factor of the centered columns.
 */
typedef struct fm_least_squares {
    size_t n;    /* columns: the intercept if there is one, the terms, and y */
    double *r;   /* n x n */
    size_t rank; /* excluding y */
    /* The n - 1 coefficients, solved before R was rounded to doubles; 0 where aliased. */
    double *solution;
    double weight;
    double sum_log_weights; /* the sum of ln w, for the log-likelihood */
} fm_least_squares;

/* `terms` lists the design's terms to use. Of collinear terms, the later one is aliased. */
fm_least_squares fm_moments_factorize(fm_context *ctx, const fm_moments *moments,
                                      const fm_design *design, const int32_t *terms, size_t n_terms,
                                      bool intercept);

#endif
