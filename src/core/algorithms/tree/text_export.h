/* Trees as plain text, for ml_summary(), node tables and plots. Results are allocated on `ctx`. */
#ifndef FM_TREE_TEXT_EXPORT_H
#define FM_TREE_TEXT_EXPORT_H

#include "core/algorithms/tree/ensemble.h"

/* The condition of the left or right branch of `split`, such as `age <= 30 or null`. */
const char *fm_format_branch_condition(fm_context *ctx, const fm_model *model, const fm_node *split,
                                       bool left);
/* The prediction of `node` in tree `index`: `Yes (83%)`, `12.5` or, with boosting, `+0.031`. */
const char *fm_format_node_prediction(fm_context *ctx, const fm_model *model, int32_t index,
                                      const fm_tree *tree, int32_t node);
/* fm_ensemble_kind.summarize: the rules of a single tree, or else the feature importances. */
void fm_ensemble_summarize(const fm_model *model, fm_text *out);

#endif
