/*
 * Run-time selection of SIMD kernels. A file named *_kernels.c is compiled once per instruction
 * set. Its functions are static, and it exports one constant table of them, which it defines as
 * `const fm_foo_kernels FM_KERNEL_TABLE(fm_foo) = {...}`.
 *
 * Its header contains FM_DECLARE_KERNELS(fm_foo), and callers use FM_KERNELS(ctx,
 * fm_foo)->function.
 */
#ifndef FM_MATH_ISA_H
#define FM_MATH_ISA_H

#include "core/base/context.h"

#define FM_PASTE_(name, isa) name##_##isa
#define FM_PASTE(name, isa) FM_PASTE_(name, isa)
#ifndef FM_ISA
#define FM_ISA baseline
#endif
#define FM_KERNEL_TABLE(name) FM_PASTE(name, FM_ISA)

#ifdef __x86_64__
#define FM_DECLARE_KERNELS(name)                                                                   \
    extern const name##_kernels name##_baseline, name##_avx2, name##_avx512
#define FM_KERNELS(ctx, name)                                                                      \
    ((ctx)->isa == FM_ISA_AVX512 ? &name##_avx512                                                  \
     : (ctx)->isa == FM_ISA_AVX2 ? &name##_avx2                                                    \
                                 : &name##_baseline)
#else
#define FM_DECLARE_KERNELS(name) extern const name##_kernels name##_baseline
#define FM_KERNELS(ctx, name) ((void)(ctx), &name##_baseline)
#endif

#endif
