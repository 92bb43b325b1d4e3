/* Adjusts split thresholds so that both representations of a float32 take the same branch. */
#include "c.h"

#include "common/shortest_dec.h"

#include "core/base/float32.h"

/* Returns the double that results from parsing to_jsonb(value). */
static double parse_shortest_decimal(float value)
{
    char digits[FLOAT_SHORTEST_DECIMAL_LEN];
    float_to_shortest_decimal_buf(value, digits);
    return strtod(digits, NULL);
}

double fm_adjust_float32_threshold(double threshold)
{
    /* Fast path for integer columns: a small multiple of 1/2 equals its shortest decimal. */
    if (fabs(threshold) < 0x1p22 && 2 * threshold == (int32_t)(2 * threshold))
        return threshold;

    /* A shortest decimal rounds to its float32, so both lie on the same side of `midpoint`. */
    float lower = (float)threshold;
    if (lower > threshold)
        lower = nextafterf(lower, -INFINITY);
    float upper = nextafterf(lower, INFINITY);
    double midpoint = ((double)lower + upper) / 2;
    if (threshold < midpoint)
        return fmax(threshold, parse_shortest_decimal(lower));
    return fmin(threshold, nextafter(parse_shortest_decimal(upper), -INFINITY));
}
