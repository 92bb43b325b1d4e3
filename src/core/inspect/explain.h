/* Per-column contributions to the score of one row. An fm_explanation is allocated on `ctx`. */
#ifndef FM_INSPECT_EXPLAIN_H
#define FM_INSPECT_EXPLAIN_H

#include "core/model/model.h"

typedef struct fm_explanation {
    int32_t n_columns;
    const int32_t *column_starts; /* each column's first feature, and then n_features */
    /* Per score: n_columns contributions and then the baseline, which sum to the score. */
    double *contributions;
} fm_explanation;

/* `x` is an encoded row. Fails for an unsupervised model. */
fm_explanation fm_explain_row(fm_context *ctx, const fm_model *model, const double *x);
/*
 * Per score, the non-zero contributions by term, largest first. A model without exact contributions
 * has only whole columns.
 */
const fm_attribution *fm_explain_terms(fm_context *ctx, const fm_model *model, const double *x);

#endif
