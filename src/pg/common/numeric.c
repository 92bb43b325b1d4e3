/* Converts a numeric to double without formatting it as text, where that can be done exactly. */
#include "pg/common/numeric.h"

#include <math.h>

#include "utils/builtins.h"

/*
 * Returns mantissa / 10000^exponent, correctly rounded: the integer quotient has over 60 bits, and
 * its last bit is a sticky bit for the remainder.
 */
static double divide_exactly(uint128 mantissa, int exponent)
{
    FM_ASSERT(exponent >= 0 && exponent <= 7);
    uint128 power_of_five = 1;
    for (int i = 0; i < exponent; i++)
        power_of_five *= 625;
    int shift = mantissa >> 64 ? __builtin_clzll((uint64)(mantissa >> 64))
                               : 64 + __builtin_clzll((uint64)mantissa | 1);
    uint128 quotient = (mantissa << shift) / power_of_five;
    quotient |= quotient * power_of_five != mantissa << shift;
    return ldexp((double)quotient, -shift - 4 * exponent);
}

/*
 * PostgreSQL converts a numeric through its text form. Typical values are short enough for exact
 * arithmetic on the on-disk short format: a 16-bit header (the bits 10, the sign, the scale and a
 * 7-bit weight), followed by base-10000 digits.
 */
double fmpg_convert_numeric(Datum numeric)
{
    static const double powers[] = {1, 1e4, 1e8, 1e12, 1e16, 1e20};
    const struct varlena *value = PG_DETOAST_DATUM_PACKED(numeric);
    const char *bytes = VARDATA_ANY(value);
    int n_digits = (int)VARSIZE_ANY_EXHDR(value) / 2 - 1;
    uint16 header, digit;
    memcpy(&header, bytes, 2);
    int exponent = (header & 0x3F) - (header & 0x40) - (n_digits - 1);
    if ((header & 0xC000) == 0x8000 && n_digits <= 9) {
        double sign = header & 0x2000 ? -1 : 1;
        uint128 mantissa = 0;
        for (int i = 0; i < n_digits; i++) {
            memcpy(&digit, bytes += 2, 2);
            mantissa = mantissa * 10000 + digit;
        }
        /* Clinger's fast path: one operation on two exact doubles. */
        if (mantissa <= UINT64_C(1) << 53 && abs(exponent) < (int)lengthof(powers))
            return exponent < 0 ? sign * (double)(int64)mantissa / powers[-exponent]
                                : sign * (double)(int64)mantissa * powers[exponent];
        if (exponent <= 0 && exponent >= -7)
            return sign * divide_exactly(mantissa, -exponent);
    }
    return DatumGetFloat8(DirectFunctionCall1(numeric_float8_no_overflow, PointerGetDatum(value)));
}
