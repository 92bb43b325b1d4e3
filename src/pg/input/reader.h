/*
 * Reading SQL rows into a collector. One reader serves all groups that have the same layout. It is
 * allocated on the `ctx` of its constructor, and lives as long as that memory.
 */
#ifndef FMPG_INPUT_READER_H
#define FMPG_INPUT_READER_H

#include "pg/input/column_binding.h"
#include "pg/input/tuples.h"

#include "executor/tuptable.h"

#include "core/ingest/collector.h"

typedef struct fmpg_reader fmpg_reader;

/*
 * A reader for rows of `tuple_desc`, which must outlive it. The columns of `table` are filled from
 * `tuple_desc`, without the dropped ones.
 */
fmpg_reader *fmpg_reader_new(fm_context *ctx, const fm_train_config *config, fm_table table,
                             TupleDesc tuple_desc);
/*
 * A reader for the arguments (y, x[], weight). Its columns are x1 to xN for N = array_length, then
 * y unless `y_type` is InvalidOid, then the weight if `has_weight`.
 */
fmpg_reader *fmpg_array_reader_new(fm_context *ctx, const fm_train_config *config,
                                   fm_storage_mode storage_mode, Oid y_type,
                                   const fmpg_column_binding *x_binding, int array_length,
                                   bool has_weight);
/*
 * A reader for an existing layout, which supports only fmpg_read_values(). `types` has each
 * column's type, or InvalidOid if the layout does not use the column.
 */
fmpg_reader *fmpg_layout_reader_new(fm_context *ctx, const fm_layout *layout, const Oid *types);
const fm_layout *fmpg_reader_get_layout(const fmpg_reader *reader);
/* The key of a group_by value: a 53-bit hash of its label, which a double represents exactly. */
double fmpg_compute_group_key(const fmpg_column_binding *binding, Datum value);

/* Reads a tuple of the reader's tuple_desc. */
void fmpg_read_tuple(fmpg_reader *reader, fm_collector *collector, HeapTuple tuple);
/* Reads a slot of the reader's tuple_desc, which must have no dropped columns. */
void fmpg_read_slot(fmpg_reader *reader, fm_collector *collector, TupleTableSlot *slot);
/* Reads a row that has one value for each column of the layout. */
void fmpg_read_values(fmpg_reader *reader, fm_collector *collector, const Datum *values,
                      const bool *nulls);
void fmpg_read_array(fmpg_reader *reader, fm_collector *collector, NullableDatum y, Datum x,
                     NullableDatum weight);
/* Call this after creating a collector, because it may reuse the address of an earlier one. */
void fmpg_reader_invalidate_level_caches(fmpg_reader *reader);

#endif
