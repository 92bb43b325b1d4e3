/* Tail probabilities and quantiles, with full relative accuracy far into the tails. */
#ifndef FM_MATH_DISTRIBUTIONS_H
#define FM_MATH_DISTRIBUTIONS_H

/* Survival functions, P(X > x). They return NaN if an argument is NaN or `df` is not positive. */
double fm_compute_normal_tail(double z);
double fm_compute_t_tail(double t, double df); /* df may be INFINITY, for the normal */
double fm_compute_f_tail(double f, double df1, double df2);
double fm_compute_chi_square_tail(double x, double df);

/* The inverse of fm_compute_t_tail(), for `tail` in (0, 0.5]. */
double fm_compute_t_critical_value(double tail, double df);

/* log Γ(x) for x > 0. Unlike lgamma(), it writes no global. */
double fm_log_gamma(double x);

#endif
