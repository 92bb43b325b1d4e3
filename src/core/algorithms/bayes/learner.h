/* The training state that naive Bayes, LDA and QDA have in common. It lives for one fit. */
#ifndef FM_BAYES_LEARNER_H
#define FM_BAYES_LEARNER_H

#include "core/features/moments.h"
#include "core/train/learner.h"

/* The floor on a within-class variance, as a fraction of the term's overall variance. */
#define FM_VARIANCE_FLOOR 1e-9

typedef struct fm_bayes_fit {
    fm_fit *fit;
    fm_profile profile;
    const fm_design *design;
    size_t n_classes, n_terms;
    double shrinkage;
    /* Per class. A class whose prior is 0 has another class's moments. */
    fm_term_moments *classes;
    double *priors;
    double *offsets; /* the score's intercept, initially the log prior */
    double *means;   /* n_classes x n_terms */
} fm_bayes_fit;

/*
 * Returns whether `term` is an indicator or a 0/1 number. Its within-class variance is determined
 * by its mean, and near 0 it would dominate all other terms, so the learners pool it.
 */
bool fm_bayes_is_binary_term(const fm_bayes_fit *bayes, int32_t term);

/* Fits QDA if `separate` and LDA otherwise, and writes the model fields specific to it. */
void fm_fit_discriminant(fm_bayes_fit *bayes, bool separate);

extern const fm_learner fm_bayes_learner;

#endif
