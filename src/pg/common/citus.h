/* Citus's catalogs and settings. Each function may also be called where Citus is not installed. */
#ifndef FMPG_COMMON_CITUS_H
#define FMPG_COMMON_CITUS_H

#include "pg/common/glue.h"

#include "access/tupdesc.h"

#define FMPG_CITUS_COMBINE_SETTING "citus.allow_aggregate_worker_combine_on_internal_types"

/*
 * The distribution column of `relation`. InvalidAttrNumber unless it is distributed by a column and
 * has at least `min_shards` shards.
 */
AttrNumber fmpg_get_distribution_column(Oid relation, int min_shards);

/* Citus receives a ROW(...) from a worker with empty column names. This restores f1, f2, ... */
void fmpg_name_unnamed_columns(TupleDesc tuple_desc);

/* Turns FMPG_CITUS_COMBINE_SETTING off for the query that is being planned. */
void fmpg_disable_citus_combine(void);

/*
 * Raises an error if this backend runs part of a query that another Citus node received. Call it
 * before ml_models is read or changed, because each node has its own.
 */
void fmpg_require_originating_node(void);

#endif
