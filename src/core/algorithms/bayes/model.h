/*
 * A loaded Bayes classifier. A class's score is its log posterior, up to a constant common to all
 * classes. The struct is immutable, references the model's bytes, and lives as long as its
 * fm_model.
 */
#ifndef FM_BAYES_MODEL_H
#define FM_BAYES_MODEL_H

#include "core/algorithms/bayes/multinomial.h"
#include "core/model/effects.h"
#include "core/model/model.h"

typedef enum fm_covariance_type {
    FM_COVARIANCE_NAIVE,
    FM_COVARIANCE_SHARED,
    FM_COVARIANCE_SEPARATE
} fm_covariance_type;

typedef struct fm_bayes_model {
    fm_covariance_type covariance;
    const fm_design *design;
    size_t n_classes, n_terms;
    const double *priors, *offsets;
    const double *means;             /* n_classes x n_terms */
    const double *variances;         /* naive Bayes: n_classes x n_terms */
    const double *overall_variances; /* LDA: n_terms */
    const double *whiteners; /* QDA: n_classes inverse Cholesky factors, n_terms x n_terms */
    /* Naive Bayes and LDA, whose scores are additive in the features. */
    fm_effect *effects;           /* n_terms x n_classes */
    double *unknown_level_scores; /* n_features x n_classes: the effect of an unseen category */
    const fm_multinomial *multinomials; /* naive Bayes: per feature; NULL if none is sparse */
} fm_bayes_model;

/* summary.c */
void fm_bayes_write_summary(const fm_model *model, fm_text *out);
void fm_bayes_compute_importance(fm_context *ctx, const fm_model *model, double *out);

extern const fm_model_kind fm_bayes_kind;

#endif
