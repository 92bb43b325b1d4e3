/*
 * The part of naive Bayes that reads sparse features. Each one has a multinomial distribution over
 * its elements per class. A loaded struct is immutable, and lives as long as its fm_model.
 */
#ifndef FM_BAYES_MULTINOMIAL_H
#define FM_BAYES_MULTINOMIAL_H

#include "core/data/dataset.h"

/*
 * An entry of value v adds v * log(P(element | class) / P(element)) to a class's score. The log is
 * class_offsets[class] - element_offsets[element], plus a log count if the class has the element.
 */
typedef struct fm_multinomial {
    int32_t n_elements;
    size_t n_classes;
    double mean_sum;               /* of a training row's values */
    const double *class_offsets;   /* the log probability of an element that the class lacks */
    const double *element_offsets; /* log P(element) */
    const int32_t *starts;         /* n_elements + 1 indexes into the next two arrays */
    const int32_t *classes;
    const double *log_counts; /* log(1 + count / pseudo-count) */
} fm_multinomial;

/* Writes the fields "multinomial.*". `total_weight` is that of all rows. */
void fm_fit_multinomials(fm_context *ctx, fm_writer *out, const fm_dataset *data,
                         double total_weight);
/* Returns an array with an element per feature, which is set for the sparse ones; NULL if none is.
 */
const fm_multinomial *fm_read_multinomials(const fm_reader *in, const fm_schema *schema,
                                           const double *priors);

/* Adds to each class's score. */
void fm_multinomial_add_scores(const fm_multinomial *multinomial, fm_sparse_vector vector,
                               double *scores);
/* log(P(element | class k) / P(element)) */
double fm_multinomial_get_log_ratio(const fm_multinomial *multinomial, int32_t element, size_t k);
/* The KL divergence between two classes' distributions of a row, averaged with their priors. */
double fm_multinomial_compute_divergence(fm_context *ctx, const fm_multinomial *multinomial,
                                         const double *priors);

#endif
