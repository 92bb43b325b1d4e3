/* Cost-sensitive classification. The functions keep no state. */
#ifndef FM_MODEL_DECIDE_H
#define FM_MODEL_DECIDE_H

#include "core/data/schema.h"

/*
 * Fills `matrix[actual * n_classes + predicted]` from {"actual": {"predicted": cost}}. An omitted
 * cost is 0 for a correct prediction and 1 for an incorrect one.
 */
void fm_parse_cost_matrix(fm_context *ctx, const fm_schema *schema, const fm_json *costs,
                          double *matrix);
/* The class with the minimum expected cost. Ties go to the first class in display order. */
int32_t fm_find_min_cost_class(const fm_schema *schema, const double *matrix,
                               const double *probabilities);

#endif
