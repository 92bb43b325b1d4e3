/*
 * A fixed-point accumulator over the whole range of a double, in limbs of LIMB_BITS bits. A limb
 * sums at most FM_MAX_ROWS integers below 2^22, which is exact in a double and so associative.
 */
#include "core/data/class_totals.h"

#include <math.h>
#include <string.h>

#include "core/data/pass.h"

#define LIMB_BITS 22
#define LIMBS_PER_WEIGHT 4 /* 53 bits, shifted by up to LIMB_BITS - 1 */
#define N_LIMBS (2046 / LIMB_BITS + LIMBS_PER_WEIGHT)
#define MIN_EXPONENT (-1074) /* of limb 0's unit: the smallest subnormal */

static void add_weights(fm_context *ctx, const void *request, const fm_block *rows, double *sums)
{
    const uint64_t implicit_bit = UINT64_C(1) << 52;
    (void)ctx, (void)request;
    for (size_t row = 0; row < rows->n_rows; row++) {
        uint64_t bits;
        memcpy(&bits, &rows->w[row], sizeof bits);
        /* The weight is significand * 2^(shift + MIN_EXPONENT). */
        uint64_t shift = FM_MAX(bits >> 52, 1) - 1;
        unsigned __int128 significand = bits - shift * implicit_bit;
        double *limbs = sums + (size_t)rows->y[row] * N_LIMBS + shift / LIMB_BITS;
        significand <<= shift % LIMB_BITS;
        for (int i = 0; i < LIMBS_PER_WEIGHT; i++, significand >>= LIMB_BITS)
            limbs[i] += (uint32_t)significand & ((1u << LIMB_BITS) - 1);
    }
}

void fm_sum_class_weights_exactly(fm_context *ctx, const fm_dataset *data, double *totals)
{
    static const fm_pass pass = {.name = "exact class totals", .add = add_weights};
    FM_ASSERT(data->weighted && !data->remote);
    size_t n_classes = (size_t)data->schema.n_classes;
    double *limbs = FM_NEW_2D(ctx, double, n_classes, N_LIMBS);
    fm_dataset_sum(ctx, data, &pass, NULL, limbs, n_classes * N_LIMBS);
    for (size_t k = 0; k < n_classes; k++) {
        totals[k] = 0;
        for (int i = 0; i < N_LIMBS; i++)
            totals[k] += ldexp(limbs[k * N_LIMBS + (size_t)i], i * LIMB_BITS + MIN_EXPONENT);
    }
    fm_free(ctx, limbs);
}
