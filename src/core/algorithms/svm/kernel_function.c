/* Converts rows to augmented points, and evaluates the kernel function on blocks of them. */
#include "core/algorithms/svm/kernel_function.h"

#include <math.h>
#include <string.h>

#include "core/algorithms/svm/elementwise_kernels.h"

#define MAX_FLOAT_SQUARED_NORM 1e30

const char *const fm_svm_kernel_names[] = {"linear", "poly", "rbf", "sigmoid"};

static double compute_left_point(const fm_context *ctx, const fm_svm_kernel *svm_kernel,
                                 const double *x, double *point)
{
    size_t n_terms = (size_t)svm_kernel->design->n_terms;
    bool rbf = svm_kernel->type == FM_SVM_KERNEL_RBF;
    double scale = sqrt(svm_kernel->gamma) * (rbf ? M_SQRT2 : 1);
    fm_design_expand(ctx, svm_kernel->design, x, 0, 1, point, 0);
    for (size_t t = 0; t < n_terms; t++)
        point[t] *= scale;
    double squared_norm = fm_dot(ctx, n_terms, point, point);
    if (!(squared_norm < MAX_FLOAT_SQUARED_NORM)) {
        double max_abs = svm_kernel->method == FM_SVM_FLOAT_PRODUCT ? 1e15 : FM_SVM_MAX_COORDINATE;
        for (size_t t = 0; t < n_terms; t++)
            point[t] = fmax(fmin(point[t], max_abs), -max_abs);
        squared_norm = fm_dot(ctx, n_terms, point, point);
    }
    point[n_terms] = rbf ? -squared_norm / 2 : svm_kernel->coef0;
    if (rbf)
        point[n_terms + 1] = 1;
    return squared_norm;
}

/* With FM_SVM_FLOAT_PRODUCT, converts `point` to float32 in the first half of its buffer. */
static void convert_point(const fm_context *ctx, const fm_svm_kernel *svm_kernel, double *point)
{
    if (svm_kernel->method == FM_SVM_FLOAT_PRODUCT)
        FM_KERNELS(ctx, fm_svm_elementwise)
            ->convert_to_floats(point, fm_svm_get_point_width(svm_kernel), point);
}

double fm_svm_write_left_point(const fm_context *ctx, const fm_svm_kernel *svm_kernel,
                               const double *x, double *point)
{
    double squared_norm = compute_left_point(ctx, svm_kernel, x, point);
    convert_point(ctx, svm_kernel, point);
    return squared_norm;
}

fm_svm_column_block fm_svm_column_block_new(fm_context *ctx, const fm_svm_kernel *svm_kernel,
                                            const double *x, const uint32_t *row_indexes,
                                            size_t count)
{
    FM_ASSERT(count <= FM_SVM_BLOCK_COLUMNS);
    size_t width = fm_svm_get_point_width(svm_kernel),
           n_terms = (size_t)svm_kernel->design->n_terms;
    double *points = fm_alloc(ctx, count, width * sizeof(double));
    for (size_t i = 0; i < count; i++) {
        double *point = points + i * width;
        compute_left_point(ctx, svm_kernel,
                           x + (row_indexes ? row_indexes[i] : i) * svm_kernel->design->n_features,
                           point);
        point[width - 1] = point[n_terms];
        point[n_terms] = 1;
        convert_point(ctx, svm_kernel, point);
        fm_check_interrupts(ctx);
    }
    fm_svm_column_block columns = {count, fm_view_transposed(points, width)};
    if (svm_kernel->method == FM_SVM_DIFFERENCES)
        return columns;
    columns.points =
        svm_kernel->method == FM_SVM_DOUBLE_PRODUCT
            ? fm_pack_matrix(ctx, width, count, columns.points)
            : fm_pack_matrixf(ctx, width, count, fm_view_transposed(points, 2 * width));
    fm_free(ctx, points);
    return columns;
}

void fm_svm_column_block_free(fm_context *ctx, const fm_svm_column_block *columns)
{
    fm_free(ctx, (void *)columns->points.data);
}

static void compute_rbf_exponents(fm_context *ctx, const fm_svm_kernel *svm_kernel,
                                  const double *point, const fm_svm_column_block *columns,
                                  double *out)
{
    const double *other = columns->points.data;
    for (size_t j = 0; j < columns->count; j++, other += columns->points.column_step) {
        double squared_norm = 0;
        for (int32_t t = 0; t < svm_kernel->design->n_terms; t++)
            squared_norm += (point[t] - other[t]) * (point[t] - other[t]);
        out[j] = -squared_norm / 2;
    }
    fm_check_interrupts(ctx);
}

static void compute_float_block(fm_context *ctx, size_t width, const double *points,
                                size_t n_points, const fm_svm_column_block *columns, double *out,
                                size_t stride)
{
    _Alignas(64) float exponents[FM_SVM_BLOCK_ROWS][FM_SVM_BLOCK_COLUMNS];
    if (columns->count < FM_SVM_BLOCK_COLUMNS)
        memset(exponents, 0, n_points * sizeof exponents[0]);
    fm_multiply_matricesf(ctx, n_points, columns->count, width, 1, fm_view_rows(points, 2 * width),
                          columns->points, 0, exponents[0], FM_SVM_BLOCK_COLUMNS);
    for (size_t i = 0; i < n_points; i++)
        FM_KERNELS(ctx, fm_svm_elementwise)
            ->compute_float_exp(exponents[i], (columns->count + 7) / 8 * 8, out + i * stride);
}

void fm_svm_compute_kernel_block(fm_context *ctx, const fm_svm_kernel *svm_kernel,
                                 const double *points, size_t n_points,
                                 const fm_svm_column_block *columns, double *out, size_t stride)
{
    FM_ASSERT(n_points <= FM_SVM_BLOCK_ROWS);
    FM_ASSERT(stride % 8 == 0 && stride >= columns->count);
    FM_ASSERT(svm_kernel->method == FM_SVM_DOUBLE_PRODUCT || svm_kernel->type == FM_SVM_KERNEL_RBF);
    size_t width = fm_svm_get_point_width(svm_kernel), padded = (columns->count + 7) / 8 * 8;
    if (svm_kernel->method == FM_SVM_FLOAT_PRODUCT) {
        compute_float_block(ctx, width, points, n_points, columns, out, stride);
        return;
    }
    if (svm_kernel->method == FM_SVM_DOUBLE_PRODUCT)
        fm_multiply_matrices(ctx, n_points, columns->count, width, 1, fm_view_rows(points, width),
                             columns->points, 0, out, stride);
    for (size_t i = 0; i < n_points; i++, out += stride) {
        if (svm_kernel->method == FM_SVM_DIFFERENCES)
            compute_rbf_exponents(ctx, svm_kernel, points + i * width, columns, out);
        for (size_t j = columns->count; j < padded; j++)
            out[j] = 0;
        FM_KERNELS(ctx, fm_svm_elementwise)->apply_kernel_function(svm_kernel, out, padded);
    }
}
