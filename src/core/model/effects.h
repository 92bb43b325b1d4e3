/*
 * A score that is a sum of one effect per design term, as in naive Bayes, LDA or a principal
 * component. The functions keep no state.
 */
#ifndef FM_MODEL_EFFECTS_H
#define FM_MODEL_EFFECTS_H

#include "core/base/text.h"
#include "core/features/design.h"

/* A value z adds slope * d - quadratic * d², where d = z - center. A level adds its slope. */
typedef struct fm_effect {
    double center, slope, quadratic;
} fm_effect;

static inline double fm_effect_evaluate(const fm_effect *effect, double z)
{
    const double d = z - effect->center;
    return (effect->slope - effect->quadratic * d) * d;
}

/*
 * Appends the sum as an SQL operand. Term t has effects[t * stride]. `limit`, which is at most
 * 1e300 or else infinite, bounds the magnitude of each standardized value and of the sum.
 * element_slopes[f] has a slope per element of the sparse feature f; it is NULL if there is none.
 */
void fm_effects_write_sql(const fm_design *design, double constant, const fm_effect *effects,
                          size_t stride, double limit, const double *const *element_slopes,
                          fm_text *out);

#endif
