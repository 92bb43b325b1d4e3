/*
 * Vectors as wide as the instruction set that this file is compiled for (see isa.h). The ordinary
 * operators work on them, with scalars too. A comparison gives a mask of 0 or -1 in each lane.
 * Names that end in `f` are the float32 forms.
 */
#ifndef FM_MATH_SIMD_H
#define FM_MATH_SIMD_H

#include <math.h>
#include <string.h>

#include "core/math/isa.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if defined(__AVX512F__)
#define FM_VECTOR_BYTES 64
#define FM_X86(operation) _mm512_##operation
#elif defined(__AVX2__)
#define FM_VECTOR_BYTES 32
#define FM_X86(operation) _mm256_##operation
#elif defined(__x86_64__)
#define FM_VECTOR_BYTES 16
#define FM_X86(operation) _mm_##operation
#else
#define FM_VECTOR_BYTES 16
#endif

#if defined(__FMA__) || defined(__AVX512F__) || defined(__aarch64__)
#define FM_HAS_FMA 1
#else
#define FM_HAS_FMA 0
#endif

#define FM_LANES ((size_t)FM_VECTOR_BYTES / 8)
#define FM_LANESF ((size_t)FM_VECTOR_BYTES / 4)
#define FM_INLINE static inline __attribute__((always_inline))
#ifdef FM_SANITIZED /* unrolling the checks multiplies the time to compile */
#define FM_UNROLL
#else
#define FM_UNROLL _Pragma("GCC unroll 16")
#endif

typedef double fm_vec __attribute__((vector_size(FM_VECTOR_BYTES)));
typedef float fm_vecf __attribute__((vector_size(FM_VECTOR_BYTES)));
typedef int64_t fm_vec_i64 __attribute__((vector_size(FM_VECTOR_BYTES))); /* fm_vec's masks */
typedef int32_t fm_vec_i32 __attribute__((vector_size(FM_VECTOR_BYTES))); /* fm_vecf's masks */
typedef uint64_t fm_vec_u64 __attribute__((vector_size(FM_VECTOR_BYTES)));
typedef uint32_t fm_vec_u32 __attribute__((vector_size(FM_VECTOR_BYTES)));
/* FM_LANES floats, to and from which __builtin_convertvector() takes an fm_vec. */
typedef float fm_half_vecf __attribute__((vector_size(FM_VECTOR_BYTES / 2)));

/* fm_load(), fm_store() and fm_splat(), with each type's suffix. No alignment is needed. */
#define FM_DEFINE_ACCESS(suffix, vector, scalar)                                                   \
    FM_INLINE vector fm_load##suffix(const scalar from[])                                          \
    {                                                                                              \
        vector value;                                                                              \
        memcpy(&value, from, sizeof value);                                                        \
        return value;                                                                              \
    }                                                                                              \
    FM_INLINE void fm_store##suffix(scalar to[], vector value)                                     \
    {                                                                                              \
        memcpy(to, &value, sizeof value);                                                          \
    }                                                                                              \
    FM_INLINE vector fm_splat##suffix(scalar value)                                                \
    {                                                                                              \
        return value - (vector){0};                                                                \
    }
FM_DEFINE_ACCESS(, fm_vec, double)
FM_DEFINE_ACCESS(f, fm_vecf, float)
FM_DEFINE_ACCESS(_i64, fm_vec_i64, int64_t)
FM_DEFINE_ACCESS(_i32, fm_vec_i32, int32_t)

/*
 * Accesses the first `count` lanes, at most FM_LANES; the load zeroes the rest. Slow: for loop
 * tails.
 */
FM_INLINE fm_vec fm_load_first(const double *from, size_t count)
{
    fm_vec value = {0};
    FM_UNROLL
    for (size_t i = 0; i < FM_LANES; i++)
        if (i < count)
            value[i] = from[i];
    return value;
}

FM_INLINE void fm_store_first(double *to, fm_vec value, size_t count)
{
    FM_UNROLL
    for (size_t i = 0; i < FM_LANES; i++)
        if (i < count)
            to[i] = value[i];
}

FM_INLINE fm_vec fm_select(fm_vec_i64 mask, fm_vec if_true, fm_vec if_false)
{
    return (fm_vec)((mask & (fm_vec_i64)if_true) | (~mask & (fm_vec_i64)if_false));
}

FM_INLINE fm_vecf fm_selectf(fm_vec_i32 mask, fm_vecf if_true, fm_vecf if_false)
{
    return (fm_vecf)((mask & (fm_vec_i32)if_true) | (~mask & (fm_vec_i32)if_false));
}

FM_INLINE fm_vec fm_abs(fm_vec a)
{
    return (fm_vec)((fm_vec_i64)a & INT64_MAX);
}

FM_INLINE fm_vecf fm_absf(fm_vecf a)
{
    return (fm_vecf)((fm_vec_i32)a & INT32_MAX);
}

/* A minimum or maximum is `b` if either is NaN. */
#ifdef FM_X86
#define fm_min(a, b) ((fm_vec)FM_X86(min_pd)(a, b))
#define fm_max(a, b) ((fm_vec)FM_X86(max_pd)(a, b))
#define fm_minf(a, b) ((fm_vecf)FM_X86(min_ps)(a, b))
#define fm_maxf(a, b) ((fm_vecf)FM_X86(max_ps)(a, b))
#else
FM_INLINE fm_vec fm_min(fm_vec a, fm_vec b)
{
    return fm_select(a < b, a, b);
}

FM_INLINE fm_vec fm_max(fm_vec a, fm_vec b)
{
    return fm_select(a > b, a, b);
}

FM_INLINE fm_vecf fm_minf(fm_vecf a, fm_vecf b)
{
    return fm_selectf(a < b, a, b);
}

FM_INLINE fm_vecf fm_maxf(fm_vecf a, fm_vecf b)
{
    return fm_selectf(a > b, a, b);
}
#endif

/* a * b + c. It rounds once with FM_HAS_FMA, and twice on x86's baseline. */
FM_INLINE fm_vec fm_fma(fm_vec a, fm_vec b, fm_vec c)
{
#if !FM_HAS_FMA
    return a * b + c;
#elif defined(FM_X86)
    return FM_X86(fmadd_pd)(a, b, c);
#else
    return vfmaq_f64(c, a, b);
#endif
}

FM_INLINE fm_vecf fm_fmaf(fm_vecf a, fm_vecf b, fm_vecf c)
{
#if !FM_HAS_FMA
    return a * b + c;
#elif defined(FM_X86)
    return FM_X86(fmadd_ps)(a, b, c);
#else
    return vfmaq_f32(c, a, b);
#endif
}

/* Bit i is set if lane i of the mask is. */
FM_INLINE unsigned fm_mask_bits(fm_vec_i64 mask)
{
#if defined(__AVX512F__)
    return _mm512_test_epi64_mask((__m512i)mask, (__m512i)mask);
#elif defined(FM_X86)
    return (unsigned)FM_X86(movemask_pd)((fm_vec)mask);
#else
    return (unsigned)((mask[0] & 1) | (mask[1] & 2));
#endif
}

FM_INLINE unsigned fm_mask_bitsf(fm_vec_i32 mask)
{
#if defined(__AVX512F__)
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
#elif defined(FM_X86)
    return (unsigned)FM_X86(movemask_ps)((fm_vecf)mask);
#else
    return (unsigned)((mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8));
#endif
}

/* The sum of the lanes. Its rounding depends on FM_LANES. */
FM_INLINE double fm_sum(fm_vec a)
{
    double even = a[0], odd = a[1];
    FM_UNROLL
    for (size_t i = 2; i < FM_LANES; i += 2) {
        even += a[i];
        odd += a[i + 1];
    }
    return even + odd;
}

/*
 * exp and log are within 2 units in the last place, and treat 0, infinity, NaN and subnormal
 * numbers as libm does. They use no fused multiply-add, so every instruction set gives the same
 * bits.
 */
#define FM_LN2_HIGH 0x1.62e42feep-1 /* few enough bits that n times it is exact */
#define FM_LN2_LOW 0x1.a39ef35793c76p-33
#define FM_LN2_HIGHF 0x1.62ep-1f
#define FM_LN2_LOWF 0x1.0bfbe8p-15f

/* 2^n e^r with |r| <= ln(2) / 2, and e^r by its Taylor series. */
FM_INLINE fm_vec fm_exp(fm_vec x)
{
    const double rounder = 0x1.8p52 + 2046; /* leaves n + 2 * 1023 in the low bits */
    x = fm_min(fm_splat(710), fm_max(fm_splat(-746), x));
    fm_vec biased = x * 0x1.71547652b82fep0 + rounder, n = biased - rounder;
    fm_vec r = (x - n * FM_LN2_HIGH) - n * FM_LN2_LOW, r2 = r * r, r4 = r2 * r2;
    fm_vec low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120));
    fm_vec middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
    fm_vec high =
        (1.0 / 3628800 + r * (1.0 / 39916800)) + r2 * (1.0 / 479001600 + r * (1.0 / 6227020800));
    fm_vec series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)));
    /* 2^n in two factors, as it may itself be out of range. */
    fm_vec_u64 biased_bits = (fm_vec_u64)biased, half = biased_bits >> 1;
    return series * (fm_vec)(half << 52) * (fm_vec)((biased_bits - half) << 52);
}

FM_INLINE fm_vecf fm_expf(fm_vecf x)
{
    const float rounder = 0x1.8p23f + 254;
    x = fm_minf(fm_splatf(89), fm_maxf(fm_splatf(-104), x));
    fm_vecf biased = x * 0x1.715476p0f + rounder, n = biased - rounder;
    fm_vecf r = (x - n * FM_LN2_HIGHF) - n * FM_LN2_LOWF, r2 = r * r;
    fm_vecf high = (1.0f / 24 + r * (1.0f / 120)) + r2 * (1.0f / 720 + r * (1.0f / 5040));
    fm_vecf series = 1 + (r + r2 * ((1.0f / 2 + r * (1.0f / 6)) + r2 * high));
    fm_vec_u32 biased_bits = (fm_vec_u32)biased, half = biased_bits >> 1;
    return series * (fm_vecf)(half << 23) * (fm_vecf)((biased_bits - half) << 23);
}

/* x = 2^n (1 + f) with 1 + f in [sqrt(1/2), sqrt(2)), and log(1 + f) = 2 atanh(f / (2 + f)). */
FM_INLINE fm_vec fm_log(fm_vec x)
{
    const uint64_t one = UINT64_C(1023) << 52, sqrt_half = 0x3FE6A09E667F3BCDu;
    fm_vec_i64 is_subnormal = x < 0x1p-1022;
    fm_vec_u64 bits = (fm_vec_u64)fm_select(is_subnormal, x * 0x1p54, x) + (one - sqrt_half);
    fm_vec n = (fm_vec)(bits >> 52 | (fm_vec_u64)fm_splat(0x1p52)) -
               fm_select(is_subnormal, fm_splat(0x1p52 + 1023 + 54), fm_splat(0x1p52 + 1023));
    fm_vec f = (fm_vec)((bits << 12 >> 12) + sqrt_half) - 1;
    fm_vec s = f / (2 + f), z = s * s, z2 = z * z, z4 = z2 * z2, half_square = 0.5 * f * f;
    fm_vec low = (2.0 / 3 + z * (2.0 / 5)) + z2 * (2.0 / 7 + z * (2.0 / 9));
    fm_vec middle = (2.0 / 11 + z * (2.0 / 13)) + z2 * (2.0 / 15 + z * (2.0 / 17));
    fm_vec series = z * (low + z4 * (middle + z4 * (2.0 / 19 + z * (2.0 / 21))));
    fm_vec result =
        n * FM_LN2_HIGH + (f - (half_square - (s * (half_square + series) + n * FM_LN2_LOW)));
    result = fm_select(x < (double)INFINITY, result, x);
    return fm_select(x > 0, result, fm_select(x == 0, fm_splat(-INFINITY), fm_splat(NAN)));
}

FM_INLINE fm_vecf fm_logf(fm_vecf x)
{
    const uint32_t one = UINT32_C(127) << 23, sqrt_half = 0x3F3504F3u;
    fm_vec_i32 is_subnormal = x < 0x1p-126f;
    fm_vec_u32 bits = (fm_vec_u32)fm_selectf(is_subnormal, x * 0x1p25f, x) + (one - sqrt_half);
    fm_vecf n =
        __builtin_convertvector((fm_vec_i32)(bits >> 23) - 127 - (is_subnormal & 25), fm_vecf);
    fm_vecf f = (fm_vecf)((bits << 9 >> 9) + sqrt_half) - 1;
    fm_vecf s = f / (2 + f), z = s * s, half_square = 0.5f * f * f;
    fm_vecf series = z * ((2.0f / 3 + z * (2.0f / 5)) + z * z * (2.0f / 7 + z * (2.0f / 9)));
    fm_vecf result =
        n * FM_LN2_HIGHF + (f - (half_square - (s * (half_square + series) + n * FM_LN2_LOWF)));
    result = fm_selectf(x < INFINITY, result, x);
    return fm_selectf(x > 0, result, fm_selectf(x == 0, fm_splatf(-INFINITY), fm_splatf(NAN)));
}

#endif
