/*
 * SVM kernel functions, evaluated as a matrix product followed by an elementwise function. A row is
 * augmented with extra coordinates into a left or a right point, such that left . right is the
 * argument of the elementwise function:
 *
 *     rbf    (s x, -|s x|^2 / 2, 1) . (s z, 1, -|s z|^2 / 2) = -gamma |x - z|^2, s^2 = 2 gamma
 *     others (s x, coef0) . (s z, 1) = gamma x . z + coef0, s^2 = gamma
 *
 * A column block lives until it is freed, or as long as its context.
 */
#ifndef FM_SVM_KERNEL_FUNCTION_H
#define FM_SVM_KERNEL_FUNCTION_H

#include "core/features/design_rows.h"
#include "core/math/matrix.h"

/* The maximum dimensions of a block of kernel values. */
#define FM_SVM_BLOCK_COLUMNS ((size_t)192)
#define FM_SVM_BLOCK_ROWS ((size_t)16)
#define FM_SVM_MAX_DEGREE 100
/* Coordinates and kernel values are clamped to these, so that outliers get finite scores. */
#define FM_SVM_MAX_COORDINATE 1e100
#define FM_SVM_MAX_KERNEL_VALUE 1e150

/* Models store the values of these two enums. */
typedef enum fm_svm_kernel_method {
    FM_SVM_DOUBLE_PRODUCT,
    /* The following methods apply only to rbf. */
    FM_SVM_FLOAT_PRODUCT, /* float32, the precision of LIBSVM's kernel cache */
    FM_SVM_DIFFERENCES    /* for norms so large that a product would lose the distance */
} fm_svm_kernel_method;

typedef enum fm_svm_kernel_type {
    FM_SVM_KERNEL_LINEAR,
    FM_SVM_KERNEL_POLY,
    FM_SVM_KERNEL_RBF,
    FM_SVM_KERNEL_SIGMOID
} fm_svm_kernel_type;
extern const char *const fm_svm_kernel_names[FM_SVM_KERNEL_SIGMOID + 1];

typedef struct fm_svm_kernel {
    const fm_design *design;
    fm_svm_kernel_type type;
    double gamma; /* 1 for the linear kernel */
    double coef0;
    int degree;
    fm_svm_kernel_method method;
} fm_svm_kernel;

/* Returns the number of coordinates of an augmented point. */
static inline size_t fm_svm_get_point_width(const fm_svm_kernel *svm_kernel)
{
    return (size_t)svm_kernel->design->n_terms + (svm_kernel->type == FM_SVM_KERNEL_RBF ? 2 : 1);
}

/* Writes the left point of encoded row `x` for fm_svm_compute_kernel_block(). Returns |s x|^2. */
double fm_svm_write_left_point(const fm_context *ctx, const fm_svm_kernel *svm_kernel,
                               const double *x, double *point);

/* Right points, packed for the matrix product. */
typedef struct fm_svm_column_block {
    size_t count;
    fm_matrix_view points;
} fm_svm_column_block;

/* Uses the encoded rows of `x` at `row_indexes`, or the first `count` if that is NULL. */
fm_svm_column_block fm_svm_column_block_new(fm_context *ctx, const fm_svm_kernel *svm_kernel,
                                            const double *x, const uint32_t *row_indexes,
                                            size_t count);
void fm_svm_column_block_free(fm_context *ctx, const fm_svm_column_block *columns);

/*
 * Evaluates the kernel function between up to FM_SVM_BLOCK_ROWS left points and each column.
 * `stride` is a multiple of 8, and each row of `out` is overwritten up to the next such multiple.
 * An element's value is independent of the rest of the block.
 */
void fm_svm_compute_kernel_block(fm_context *ctx, const fm_svm_kernel *svm_kernel,
                                 const double *points, size_t n_points,
                                 const fm_svm_column_block *columns, double *out, size_t stride);

#endif
