/* The interface of the SIMD loops behind kernel_function.h. They are stateless. */
#ifndef FM_SVM_ELEMENTWISE_KERNELS_H
#define FM_SVM_ELEMENTWISE_KERNELS_H

#include "core/algorithms/svm/kernel_function.h"
#include "core/math/isa.h"

typedef struct fm_svm_elementwise_kernels {
    /* Maps one row of products to kernel values, in place. `count` is a multiple of 8. */
    void (*apply_kernel_function)(const fm_svm_kernel *svm_kernel, double *values, size_t count);
    /* The same for rbf in float32. Overwrites `exponents`, of FM_SVM_BLOCK_COLUMNS elements. */
    void (*compute_float_exp)(float *exponents, size_t count, double *out);
    /* `out` may alias `values`. */
    void (*convert_to_floats)(const double *values, size_t count, void *out);
    /* fm_axpy() for `x` in float32. */
    void (*axpy_floats)(size_t count, double alpha, const float *x, double *y);
} fm_svm_elementwise_kernels;

FM_DECLARE_KERNELS(fm_svm_elementwise);

#endif
