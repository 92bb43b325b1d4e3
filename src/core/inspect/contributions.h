/* Ranking and formatting an explanation's contributions. Results are allocated on `ctx`. */
#ifndef FM_INSPECT_CONTRIBUTIONS_H
#define FM_INSPECT_CONTRIBUTIONS_H

#include "core/data/schema.h"

/* Column indexes by decreasing absolute contribution. Ties keep the column order. */
uint32_t *fm_rank_contributions(fm_context *ctx, const double *contributions, size_t n_columns);

/*
 * The text of the column that has the features [begin, end) of the encoded row `x`. An array column
 * gives an array literal, and a JSON column the values of its paths. Returns NULL for a scalar
 * NULL.
 */
const char *fm_format_column_value(fm_context *ctx, const fm_schema *schema, const double *x,
                                   int32_t begin, int32_t end);

#endif
