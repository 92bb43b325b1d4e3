/* The incomplete beta and gamma functions by continued fractions (DLMF 8.17.22 and 8.9.2). */
#include "core/math/distributions.h"

#include <float.h>
#include <math.h>

#define MAX_TERMS 200000
#define MIN_DENOMINATOR 1e-300
#define LOG_SQRT_2PI 0.91893853320467274178
#define SQRT_HALF 0.70710678118654752440
/* From this x on, the truncated Stirling series reaches double precision. */
#define MIN_STIRLING_ARGUMENT 15.0

/* log Γ(x) minus its leading terms (x - 1/2) log x - x + log √2π. */
static double compute_stirling_remainder(double x)
{
    double r = 1 / (x * x);
    return (1.0 / 12 - r * (1.0 / 360 - r * (1.0 / 1260 - r * (1.0 / 1680 - r / 1188)))) / x;
}

double fm_log_gamma(double x)
{
    if (x < MIN_STIRLING_ARGUMENT)
        return log(tgamma(x));
    return (x - 0.5) * log(x) - x + LOG_SQRT_2PI + compute_stirling_remainder(x);
}

/*
 * log B(a, b). With a huge argument, log Γ(large) - log Γ(a + b) would cancel if computed directly.
 */
static double compute_log_beta(double a, double b)
{
    double small = fmin(a, b);
    double large = fmax(a, b);
    if (large < MIN_STIRLING_ARGUMENT)
        return fm_log_gamma(a) + fm_log_gamma(b) - fm_log_gamma(a + b);
    return fm_log_gamma(small) + small - small * log(a + b) - (large - 0.5) * log1p(small / large) +
           compute_stirling_remainder(large) - compute_stirling_remainder(a + b);
}

/* The modified Lentz method, for b0 + a1 / (b1 + a2 / (b2 + ...)). */
typedef struct continued_fraction {
    double value, c, d;
} continued_fraction;

static double avoid_zero(double value)
{
    return fabs(value) < MIN_DENOMINATOR ? MIN_DENOMINATOR : value;
}

static continued_fraction start_fraction(double b0)
{
    return (continued_fraction){avoid_zero(b0), avoid_zero(b0), 0};
}

/* Returns the relative change. */
static double add_fraction_term(continued_fraction *fraction, double a, double b)
{
    fraction->d = 1 / avoid_zero(b + a * fraction->d);
    fraction->c = avoid_zero(b + a / fraction->c);
    fraction->value *= fraction->c * fraction->d;
    return fabs(fraction->c * fraction->d - 1);
}

/* I_x(a, b), where y is 1 - x. The fraction converges quickly only if x is below the mean. */
static double compute_incomplete_beta(double a, double b, double x, double y)
{
    if (x == 0)
        return 0;
    continued_fraction fraction = start_fraction(1);
    for (int term = 0; term < MAX_TERMS; term++) {
        double m = term;
        double odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1));
        double even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2));
        double change = add_fraction_term(&fraction, odd, 1);
        if (!(change + add_fraction_term(&fraction, even, 1) >= 4 * DBL_EPSILON))
            break; /* also on NaN, which would never converge */
    }
    double log_x = x < 0.5 ? log(x) : log1p(-y);
    double log_y = y < 0.5 ? log(y) : log1p(-x);
    return exp(a * log_x + b * log_y - compute_log_beta(a, b)) / (a * fraction.value);
}

double fm_compute_f_tail(double f, double df1, double df2)
{
    if (isnan(f) || !(df1 > 0) || !(df2 > 0))
        return NAN;
    if (f <= 0)
        return 1;
    double a = df2 / 2;
    double b = df1 / 2;
    double odds = f * df1 / df2;
    double x = 1 / (1 + odds);
    double y = 1 / (1 + 1 / odds);
    if (x < (a + 1) / (a + b + 2))
        return compute_incomplete_beta(a, b, x, y);
    return 1 - compute_incomplete_beta(b, a, y, x);
}

double fm_compute_normal_tail(double z)
{
    return 0.5 * erfc(z * SQRT_HALF);
}

double fm_compute_t_tail(double t, double df)
{
    if (df == INFINITY)
        return fm_compute_normal_tail(t);
    double upper_tail = 0.5 * fm_compute_f_tail(t * t, 1, df);
    return t < 0 ? 1 - upper_tail : upper_tail;
}

double fm_compute_chi_square_tail(double x, double df)
{
    if (isnan(x) || !(df > 0))
        return NAN;
    if (x <= 0 || isinf(x))
        return x <= 0 ? 1 : 0;
    double a = df / 2;
    double z = x / 2;
    double prefactor = exp(a * log(z) - z - fm_log_gamma(a));
    if (z < a + 1) {
        double term = 1 / a;
        double sum = term;
        for (int n = 1; n < MAX_TERMS && term > sum * DBL_EPSILON; n++) {
            term *= z / (a + n);
            sum += term;
        }
        return 1 - prefactor * sum;
    }
    continued_fraction fraction = start_fraction(z + 1 - a);
    for (int n = 1; n < MAX_TERMS; n++)
        if (!(add_fraction_term(&fraction, n * (a - n), z + 1 - a + 2 * n) >= 2 * DBL_EPSILON))
            break;
    return prefactor / fraction.value;
}

static double compute_t_density(double t, double df)
{
    if (df == INFINITY)
        return exp(-t * t / 2 - LOG_SQRT_2PI);
    return exp(-(df + 1) / 2 * log1p(t * t / df) - compute_log_beta(df / 2, 0.5)) / sqrt(df);
}

/* Newton's method on the log of the tail, bisecting where it would leave the bracket. */
double fm_compute_t_critical_value(double tail, double df)
{
    if (!(tail > 0 && tail <= 0.5) || !(df > 0))
        return NAN;
    double low = 0;
    double high = INFINITY;
    double t = 2;
    for (int step = 0; step < 200; step++) {
        double current_tail = fm_compute_t_tail(t, df);
        if (current_tail > tail)
            low = t;
        else
            high = t;
        double next = t + log(current_tail / tail) * current_tail / compute_t_density(t, df);
        if (fabs(next - t) <= 1e-9 * t + 1e-15)
            return next;
        t = next > low && next < high ? next : isinf(high) ? 2 * t : (low + high) / 2;
    }
    return t;
}
