/* Each class's total weight, with the same bits for any order of the rows. */
#ifndef FM_DATA_CLASS_TOTALS_H
#define FM_DATA_CLASS_TOTALS_H

#include "core/data/dataset.h"

/* Sets `totals` for each of the schema's classes. The dataset must be weighted and not remote. */
void fm_sum_class_weights_exactly(fm_context *ctx, const fm_dataset *data, double *totals);

#endif
