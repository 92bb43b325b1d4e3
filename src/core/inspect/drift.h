/*
 * The population stability index (PSI) of a column, in memory that does not grow with the row
 * count. All state is allocated on the context of fm_drift_new(), and lives as long as that memory.
 */
#ifndef FM_INSPECT_DRIFT_H
#define FM_INSPECT_DRIFT_H

#include "core/base/json.h"

typedef enum fm_drift_sample {
    FM_REFERENCE,
    FM_RECENT
} fm_drift_sample;

/* One column's counts in both tables. Add all reference values before the first recent value. */
typedef struct fm_drift fm_drift;

fm_drift *fm_drift_new(fm_context *ctx, bool is_numeric);
/* NaN is counted as NULL, in numeric and categorical columns alike. */
void fm_drift_add_number(fm_drift *drift, fm_drift_sample sample, double value);
void fm_drift_add_label(fm_drift *drift, fm_drift_sample sample, const void *bytes, size_t length);

typedef struct fm_drift_column {
    const char *name;
    fm_drift *drift;  /* NULL if the column cannot be compared */
    const char *note; /* the reason if `drift` is NULL, otherwise NULL */
} fm_drift_column;

/* Rows (column, psi, note) by decreasing PSI. Columns without a PSI come last, with a note. */
fm_json fm_rank_columns_by_drift(fm_context *ctx, const fm_drift_column *columns, size_t n_columns);

#endif
