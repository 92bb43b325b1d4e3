/*
 * Training on relations whose rows are on other servers: Citus tables, and tables with foreign
 * partitions. No state outlives the call.
 */
#ifndef FMPG_DISTRIBUTED_SHARDS_H
#define FMPG_DISTRIBUTED_SHARDS_H

#include "pg/input/source.h"

#include "core/distributed/protocol.h"

/*
 * Evaluates on a holdout and trains, both on the shards. Returns false if the relation has no
 * shards, or if its rows must be fetched instead; in that case it sets the reason in `source`.
 */
bool fmpg_fit_on_shards(fm_context *ctx, fmpg_source *source, const fm_train_config *config,
                        double test_fraction, fm_fit_result *result, size_t *n_rows);

#endif
