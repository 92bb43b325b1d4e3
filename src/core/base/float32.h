/*
 * A `real` reaches a model in two representations: widened to a double from a row, or parsed from
 * its shortest decimal from JSON. 0.3 is 0.30000001192... in the first and 0.3 in the second.
 */
#ifndef FM_BASE_FLOAT32_H
#define FM_BASE_FLOAT32_H

#include <float.h>
#include <math.h>
#include <stdbool.h>

static inline bool fm_is_float32(double value)
{
    return fabs(value) <= FLT_MAX && (double)(float)value == value;
}

/*
 * Returns the nearest threshold for which `x <= threshold` is the same for both representations of
 * every float32 x, and unchanged for the widened one. `threshold` must be in [-FLT_MAX, FLT_MAX).
 */
double fm_adjust_float32_threshold(double threshold);

#endif
