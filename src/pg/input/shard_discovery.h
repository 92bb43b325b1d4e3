/* Finding the shards of a Citus table, or of a table with foreign partitions. */
#ifndef FMPG_INPUT_SHARD_DISCOVERY_H
#define FMPG_INPUT_SHARD_DISCOVERY_H

#include "pg/common/glue.h"

#include "nodes/pg_list.h"

/* Allocated in the current memory context. The leaves stay locked until the transaction ends. */
typedef struct fmpg_shard_set {
    bool is_citus;
    List *leaves;  /* OIDs of the local and foreign tables that store rows; NIL with Citus */
    int n_foreign; /* foreign tables among `leaves` */
} fmpg_shard_set;

bool fmpg_is_foreign_table(Oid relation);

/* Fills `shards`. Returns false if all rows of `relation` are stored on this server. */
bool fmpg_find_shards(Oid relation, fmpg_shard_set *shards);

/*
 * If `relation` has shards, sends a NOTICE that its rows are transferred to this server. `name` is
 * in the database encoding. `reason` is in UTF-8, and may be NULL.
 */
void fmpg_report_row_transfer(Oid relation, const char *name, const char *reason);

#endif
