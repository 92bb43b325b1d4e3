/* The columns that identify a source's rows, whatever the feature options are. No state is kept. */
#ifndef FMPG_INPUT_IDENTITY_COLUMNS_H
#define FMPG_INPUT_IDENTITY_COLUMNS_H

#include "pg/input/source.h"

#include "core/data/split/row_identity.h"

/*
 * Fills `columns` with ascending indexes, and returns their count: the primary key, or else the
 * first columns that can identify rows. Reading them evaluates no expression but the target's. The
 * count is 0 if there are none, or if order_by alone decides every split.
 */
int fmpg_choose_identity_columns(const fmpg_relation *relation, const fm_table *table,
                                 int columns[FM_MAX_IDENTITY_COLUMNS]);

/* Whether `column` is, or is a view's plain reference to, a column of a primary key. */
bool fmpg_references_primary_key(const fmpg_relation *relation, int column);
/* Whether the column is, or is a view's plain reference to, the only column of a foreign key. */
bool fmpg_references_foreign_key(Oid relation, const char *column_name);
/* Whether the column is the only one of the primary key. */
bool fmpg_is_primary_key(Oid relation, const char *column_name);

#endif
