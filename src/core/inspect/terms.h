/* Explanations that are finer than a column. The results are allocated on `ctx`. */
#ifndef FM_INSPECT_TERMS_H
#define FM_INSPECT_TERMS_H

#include "core/model/model.h"

/* Whether the estimator has exact contributions, and every stage can pass them to its inputs. */
bool fm_has_exact_attribution(const fm_model *model);

/* For such a model: an attribution per score of the encoded row `x`, to the model's features. */
const fm_attribution *fm_attribute_row(fm_context *ctx, const fm_model *model, const double *x);

/*
 * The contributions of `attribution`, summed by column and term, largest first. `feature` is the
 * first of its column. An array element or a JSON path is a term. Terms that sum to 0 are omitted.
 */
fm_attribution fm_rank_terms(fm_context *ctx, const fm_schema *schema,
                             const fm_attribution *attribution);

#endif
