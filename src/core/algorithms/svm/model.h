/*
 * The kernel SVM model: f(x) = bias + the sum of coefficient * K(support vector, x). A regression
 * has one such decision function. A classifier has one for each pair of classes a < b (one-vs-one),
 * which is positive for b. A loaded model is immutable and lives as long as its fm_model.
 */
#ifndef FM_SVM_MODEL_H
#define FM_SVM_MODEL_H

#include "core/algorithms/svm/kernel_function.h"
#include "core/model/model.h"

/* Returns the coefficients per support vector: one per other class, or one in a regression. */
static inline size_t fm_svm_count_coefficients(const fm_schema *schema)
{
    return schema->n_classes > 2 ? (size_t)schema->n_classes - 1 : 1;
}

static inline size_t fm_svm_get_coefficient_index(size_t class_index, size_t other_class)
{
    FM_ASSERT(class_index != other_class);
    return other_class - (other_class > class_index);
}

static inline size_t fm_svm_count_problems(const fm_schema *schema)
{
    return fm_svm_count_coefficients(schema) * (fm_svm_count_coefficients(schema) + 1) / 2;
}

/* Returns the index of the decision function for classes a < b. */
static inline size_t fm_svm_get_pair_index(size_t a, size_t b)
{
    FM_ASSERT(a < b);
    return b * (b - 1) / 2 + a;
}

/* The score of a class that had no training rows. It maps to a probability of 0. */
#define FM_EMPTY_CLASS_SCORE (-1e30)

typedef struct fm_svm_solution {
    const fm_svm_kernel *svm_kernel;
    const fm_block *rows;
    const double *coefficients; /* LIBSVM's sv_coef, by row; all-zero rows are not stored */
    const double *biases;
    const bool *class_has_rows; /* per class */
    double calibration_slope;   /* see train/calibration.h */
} fm_svm_solution;

/* Writes the fields of fm_kernel_svm_kind. */
void fm_kernel_svm_write(fm_context *ctx, fm_writer *out, const fm_schema *schema,
                         const fm_svm_solution *solution);

extern const fm_model_kind fm_kernel_svm_kind;

#endif
