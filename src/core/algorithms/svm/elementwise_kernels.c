/* SIMD loops for the elementwise step of the SVM kernel functions, and float32 conversions. */
#include "core/algorithms/svm/elementwise_kernels.h"

#include "core/math/simd.h"

/* exp() of these is below any sum's rounding error, but far above the slow subnormal numbers. */
#define MIN_EXPONENT (-300)
#define MIN_FLOAT_EXPONENT (-80)
#define N_INTERLEAVED_VECTORS 6

/* The series of exp, highest power first. Float32 starts at FIRST_FLOAT_TERM. */
static const double taylor_coefficients[] = {
    1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1, 1};
#define FIRST_FLOAT_TERM 2

FM_INLINE fm_vec compute_integer_power(fm_vec base, int degree)
{
    fm_vec power = degree & 1 ? base : fm_splat(1);
    for (degree >>= 1; degree > 0; degree >>= 1) {
        base *= base;
        if (degree & 1)
            power *= base;
    }
    return fm_min(fm_max(power, fm_splat(-FM_SVM_MAX_KERNEL_VALUE)),
                  fm_splat(FM_SVM_MAX_KERNEL_VALUE));
}

/*
 * Computes exp(x) for x <= 0, within 1e-11, in place and on several vectors at once to hide
 * latency. It takes a third of the operations of fm_exp(), whose range and precision are not needed
 * here.
 */
FM_INLINE void compute_exp_vectors(double *values, const size_t n_vectors)
{
    const fm_vec rounding_bias =
        fm_splat(0x1.8p52); /* leaves the nearest integer in the low bits */
    fm_vec power[N_INTERLEAVED_VECTORS], remainder[N_INTERLEAVED_VECTORS],
        series[N_INTERLEAVED_VECTORS];
    FM_UNROLL
    for (size_t v = 0; v < n_vectors; v++) {
        fm_vec x = fm_load(values + v * FM_LANES);
        x = fm_min(fm_max(x, fm_splat(MIN_EXPONENT)), fm_splat(0));
        power[v] = fm_fma(x, fm_splat(M_LOG2E), rounding_bias);
        remainder[v] = fm_fma(power[v] - rounding_bias, fm_splat(-M_LN2), x);
        series[v] = fm_splat(taylor_coefficients[0]);
    }
    FM_UNROLL
    for (size_t term = 1; term < FM_LENGTH(taylor_coefficients); term++) {
        FM_UNROLL
        for (size_t v = 0; v < n_vectors; v++)
            series[v] = fm_fma(series[v], remainder[v], fm_splat(taylor_coefficients[term]));
    }
    FM_UNROLL
    for (size_t v = 0; v < n_vectors; v++)
        fm_store(values + v * FM_LANES,
                 (fm_vec)((fm_vec_u64)series[v] + ((fm_vec_u64)power[v] << 52)));
}

static void compute_exp(double *values, size_t count)
{
    size_t i = 0;
    for (; i + N_INTERLEAVED_VECTORS * FM_LANES <= count; i += N_INTERLEAVED_VECTORS * FM_LANES)
        compute_exp_vectors(values + i, N_INTERLEAVED_VECTORS);
    for (; i < count; i += FM_LANES)
        compute_exp_vectors(values + i, 1);
}

static void compute_tanh(double *values, size_t count)
{
    double exponentials[FM_SVM_BLOCK_COLUMNS];
    for (size_t i = 0; i < count; i += FM_LANES)
        fm_store(exponentials + i, -2 * fm_abs(fm_load(values + i)));
    compute_exp(exponentials, count);
    for (size_t i = 0; i < count; i += FM_LANES) {
        fm_vec exponential = fm_load(exponentials + i),
               magnitude = (1 - exponential) / (1 + exponential);
        fm_store(values + i, fm_select(fm_load(values + i) < 0, -magnitude, magnitude));
    }
}

static void apply_kernel_function(const fm_svm_kernel *svm_kernel, double *values, size_t count)
{
    FM_ASSERT(count % 8 == 0 && count <= FM_SVM_BLOCK_COLUMNS);
    switch (svm_kernel->type) {
    case FM_SVM_KERNEL_LINEAR:
        break;
    case FM_SVM_KERNEL_POLY:
        for (size_t i = 0; i < count; i += FM_LANES)
            fm_store(values + i, compute_integer_power(fm_load(values + i), svm_kernel->degree));
        break;
    case FM_SVM_KERNEL_RBF:
        compute_exp(values, count);
        break;
    case FM_SVM_KERNEL_SIGMOID:
        compute_tanh(values, count);
        break;
    }
}

FM_INLINE fm_vec load_widened(const float *from)
{
#if defined(__AVX2__) && !defined(__AVX512F__) /* GCC splits the generic form in two */
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
    fm_half_vecf value;
    memcpy(&value, from, sizeof value);
    return __builtin_convertvector(value, fm_vec);
#endif
}

/* compute_exp() in float32. FM_SVM_BLOCK_COLUMNS is a multiple of the loop's step. */
static void compute_float_exp(float *exponents, size_t count, double *out)
{
    const fm_vecf rounding_bias = fm_splatf(0x1.8p23f);
    for (float *chunk = exponents; chunk < exponents + count;
         chunk += N_INTERLEAVED_VECTORS * FM_LANESF) {
        fm_vecf power[N_INTERLEAVED_VECTORS], remainder[N_INTERLEAVED_VECTORS],
            series[N_INTERLEAVED_VECTORS];
        FM_UNROLL
        for (size_t v = 0; v < N_INTERLEAVED_VECTORS; v++) {
            fm_vecf x = fm_maxf(fm_loadf(chunk + v * FM_LANESF), fm_splatf(MIN_FLOAT_EXPONENT));
            power[v] = fm_fmaf(x, fm_splatf((float)M_LOG2E), rounding_bias);
            remainder[v] = fm_fmaf(power[v] - rounding_bias, fm_splatf((float)-M_LN2), x);
            series[v] = fm_splatf((float)taylor_coefficients[FIRST_FLOAT_TERM]);
        }
        FM_UNROLL
        for (size_t term = FIRST_FLOAT_TERM + 1; term < FM_LENGTH(taylor_coefficients); term++) {
            FM_UNROLL
            for (size_t v = 0; v < N_INTERLEAVED_VECTORS; v++)
                series[v] =
                    fm_fmaf(series[v], remainder[v], fm_splatf((float)taylor_coefficients[term]));
        }
        FM_UNROLL
        for (size_t v = 0; v < N_INTERLEAVED_VECTORS; v++)
            fm_storef(chunk + v * FM_LANESF,
                      (fm_vecf)((fm_vec_u32)series[v] + ((fm_vec_u32)power[v] << 23)));
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i += FM_LANES)
        fm_store(out + i, load_widened(exponents + i));
}

static void convert_to_floats(const double *values, size_t count, void *out)
{
    size_t i = 0;
    for (; i + FM_LANES <= count; i += FM_LANES) {
        fm_half_vecf rounded = __builtin_convertvector(fm_load(values + i), fm_half_vecf);
        memcpy((float *)out + i, &rounded, sizeof rounded);
    }
    for (; i < count; i++) {
        float rounded = (float)values[i];
        memcpy((float *)out + i, &rounded, sizeof rounded);
    }
}

static void axpy_floats(size_t count, double alpha, const float *x, double *y)
{
    size_t i = 0;
#pragma GCC unroll 4
    for (; i + FM_LANES <= count; i += FM_LANES)
        fm_store(y + i, fm_load(y + i) + alpha * load_widened(x + i));
    for (; i < count; i++)
        y[i] += alpha * x[i];
}

const fm_svm_elementwise_kernels FM_KERNEL_TABLE(fm_svm_elementwise) = {
    .apply_kernel_function = apply_kernel_function,
    .compute_float_exp = compute_float_exp,
    .convert_to_floats = convert_to_floats,
    .axpy_floats = axpy_floats};
