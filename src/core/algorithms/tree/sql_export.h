/* Export of a tree ensemble as an SQL expression. */
#ifndef FM_TREE_SQL_EXPORT_H
#define FM_TREE_SQL_EXPORT_H

#include "core/model/model.h"

/* fm_ensemble_kind.write_sql: appends the expression for element `index` of `output`. */
void fm_ensemble_write_sql(const fm_model *model, fm_output output, int32_t index, fm_text *out);

#endif
