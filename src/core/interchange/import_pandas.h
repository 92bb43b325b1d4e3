/* Assigns the label lists in LightGBM's pandas_categorical line to features. Keeps no state. */
#ifndef FM_INTERCHANGE_IMPORT_PANDAS_H
#define FM_INTERCHANGE_IMPORT_PANDAS_H

#include "core/interchange/import_common.h"

/* A feature's range in the training data. Both bounds are NaN if the file does not record it. */
typedef struct fm_value_range {
    double min, max;
} fm_value_range;

/*
 * Sets `labels` on one feature for each array in `lists`. `ranges` has an entry per feature. Fails
 * if the ranges contradict the assignment, or if it is ambiguous without option "categorical".
 */
void fm_assign_pandas_labels(fm_importer *importer, const fm_json *lists,
                             const fm_value_range *ranges);

#endif
