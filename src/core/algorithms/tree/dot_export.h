/* Export of one tree in Graphviz's DOT language. */
#ifndef FM_TREE_DOT_EXPORT_H
#define FM_TREE_DOT_EXPORT_H

#include "core/model/model.h"

/* Appends tree `index` of an ensemble model. */
void fm_write_tree_dot(const fm_model *model, int32_t index, fm_text *out);

#endif
