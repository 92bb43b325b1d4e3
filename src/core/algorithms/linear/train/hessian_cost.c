/* The cost model by which Newton's method decides when to compute a Hessian. */
#include <math.h>

#include "core/algorithms/linear/train/objective.h"

#define MAX_SUMS ((size_t)12 << 20)
#define APPROXIMATE_PAIRS_PER_SCORE 5 /* the cost of an approximate softmax Hessian */

/*
 * The cost of a Hessian relative to a gradient, from approximate CPU cycles per row. It is INFINITY
 * if the Hessian is too large.
 */
double fm_estimate_hessian_cost(const fm_problem *problem)
{
    const fm_objective *objective = problem->objective;
    const fm_design *design = objective->design;
    double dense = 1, categories = 0, entries = 0;
    int32_t last_category = -1;
    for (size_t j = 0; j < problem->n_columns; j++) {
        if (problem->columns[j] == 0)
            continue;
        if (problem->columns[j] > design->n_terms) {
            entries = fmin((double)(problem->n_columns - j), objective->sparse_entries_per_row);
            break;
        }
        int32_t feature = design->term_feature[problem->columns[j] - 1];
        if (!fm_column_is_level(design, problem->columns[j])) {
            dense++;
        } else if (feature != last_category) {
            categories++;
            last_category = feature;
        }
    }
    double n = (double)fm_count_coefficients(problem), scores = (double)problem->n_scores;
    double pairs = scores * (scores + 1) / 2, n_packed_columns = (double)problem->n_columns + 9;
    if (n > FM_MAX_HESSIAN_COEFFICIENTS ||
        pairs * n_packed_columns * n_packed_columns > (double)MAX_SUMS)
        return INFINITY;
    if (objective->hessian_tolerance > 0)
        pairs = fmin(pairs, APPROXIMATE_PAIRS_PER_SCORE * scores);
    double rows = (double)objective->data->n_rows / (double)FM_MAX(objective->sample_stride, 1);
    categories += entries; /* an entry costs as much as a level */
    double gradient = 30 + 3 * objective->sparse_entries_per_row + 1.2 * dense + 5 * categories +
                      scores * (20 + 0.4 * dense + 3 * categories);
    double hessian =
        pairs * (10 + dense * (dense + 8) / 14 + categories * (dense / 3 + categories));
    if (objective->reads_packed_blocks) /* a CSR entry costs about as much as four cells */
        gradient = 30 + (gradient - 30) * fmin(4 * objective->nonzero_fraction, 1);
    if (objective->data->remote || !fm_dataset_is_in_memory(objective->data))
        gradient += 10 * (double)design->n_features;
    return (rows * hessian + n * n * (n / 30 + 10)) / (rows * gradient + 5000);
}
