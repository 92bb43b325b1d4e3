/*
 * Link functions and their inverses. Stored models must keep scoring to the same bits, so the order
 * of the floating-point operations is fixed.
 */
#include "core/math/links.h"

#include <float.h>
#include <math.h>

#include "core/base/assert.h"
#include "core/base/context.h"

/* The smallest log-odds at which two probabilities still differ after rounding. */
#define MIN_LOG_ODDS (4 * DBL_EPSILON)

double fm_apply_link(fm_link link, double mean)
{
    switch (link) {
    case FM_LINK_LOG:
        return log(mean);
    case FM_LINK_LOGIT:
        return log(mean) - log1p(-mean);
    case FM_LINK_IDENTITY:
        break;
    }
    return mean;
}

void fm_compute_softmax(const double *scores, size_t n_classes, double *probabilities)
{
    double max_score = scores[0], sum = 0;

    for (size_t k = 1; k < n_classes; k++)
        max_score = FM_MAX(max_score, scores[k]);
    for (size_t k = 0; k < n_classes; k++)
        sum += probabilities[k] = scores[k] == max_score ? 1 : exp(scores[k] - max_score);
    for (size_t k = 0; k < n_classes; k++)
        probabilities[k] /= sum;
}

/* Iterates from the last row, since each score expands to two probabilities in the same array. */
static void compute_binary_probabilities(fm_link link, size_t n_rows, double *values)
{
    for (size_t row = n_rows; row-- > 0;) {
        double score = values[row], *probabilities = values + 2 * row;

        if (link == FM_LINK_IDENTITY) {
            probabilities[0] = 1 - score;
            probabilities[1] = score;
        } else {
            double odds = exp(-fabs(score)), max_probability = 1 / (1 + odds);

            probabilities[score > 0] = max_probability;
            probabilities[!(score > 0)] = odds * max_probability;
        }
    }
}

void fm_apply_inverse_link(fm_link link, int32_t n_classes, size_t n_rows, double *values)
{
    FM_ASSERT(link != FM_LINK_LOG || n_classes == 0);
    FM_ASSERT(link != FM_LINK_LOGIT || n_classes > 0);

    if (n_classes == 2) {
        compute_binary_probabilities(link, n_rows, values);
    } else if (link == FM_LINK_LOGIT) {
        for (size_t row = 0; row < n_rows; row++, values += n_classes)
            fm_compute_softmax(values, (size_t)n_classes, values);
    } else if (link == FM_LINK_LOG) {
        for (size_t row = 0; row < n_rows; row++)
            values[row] = exp(values[row]);
    }
}

void fm_compute_calibrated_probabilities(double slope, const double *scores, int32_t n_classes,
                                         double *probabilities)
{
    if (n_classes <= 2) {
        double margin = scores[0];
        double odds = margin == 0 ? 1 : exp(-fmax(fabs(slope * margin), MIN_LOG_ODDS));

        probabilities[margin > 0] = 1 / (1 + odds);
        probabilities[!(margin > 0)] = odds / (1 + odds);
        return;
    }

    double max_score = scores[0], sum = 0;

    for (int32_t k = 1; k < n_classes; k++)
        max_score = fmax(max_score, scores[k]);
    for (int32_t k = 0; k < n_classes; k++) {
        probabilities[k] =
            scores[k] == max_score ? 1 : exp(fmin(slope * (scores[k] - max_score), -MIN_LOG_ODDS));
        sum += probabilities[k];
    }
    for (int32_t k = 0; k < n_classes; k++)
        probabilities[k] /= sum;
}
