/* The dataset store's loops that are compiled per instruction set. */
#include "core/data/store_kernels.h"

#include <string.h>

/* Adding 1 to an exponent of all ones, and only to that, carries into the sign bit. */
static bool are_all_finite(const double *values, size_t count)
{
    uint64_t carries = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        carries |= (bits & 0x7FF0000000000000) + 0x0010000000000000;
    }
    return !(carries >> 63);
}

static size_t count_nonzeros(const double *values, size_t count)
{
    size_t n_nonzeros = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        n_nonzeros += bits != 0;
    }
    return n_nonzeros;
}

static void flag_inexact_floats(const double *values, size_t count, int64_t *restrict is_inexact)
{
    for (size_t i = 0; i < count; i++) {
        const double rounded = (float)values[i];
        int64_t bits, rounded_bits;
        memcpy(&bits, &values[i], sizeof bits);
        memcpy(&rounded_bits, &rounded, sizeof rounded_bits);
        is_inexact[i] |= bits ^ rounded_bits;
    }
}

static void convert_to_floats(const double *values, size_t count, float *restrict out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (float)values[i];
}

static void convert_to_doubles(const float *values, size_t count, double *restrict out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = values[i];
}

const fm_store_kernels FM_KERNEL_TABLE(fm_store) = {.are_all_finite = are_all_finite,
                                                    .count_nonzeros = count_nonzeros,
                                                    .flag_inexact_floats = flag_inexact_floats,
                                                    .convert_to_floats = convert_to_floats,
                                                    .convert_to_doubles = convert_to_doubles};
