/*
 * Reads a table or view, with the caller's privileges and row-level security. The structs here last
 * for one SQL function call.
 */
#ifndef FMPG_INPUT_SOURCE_H
#define FMPG_INPUT_SOURCE_H

#include "pg/common/glue.h"

#include "executor/tuptable.h"

#include "core/ingest/layout.h"

typedef struct fmpg_relation {
    Oid oid;
    const char *name;        /* qualified and quoted, in the database's encoding */
    TupleDesc columns;       /* without the dropped ones */
    const char *primary_key; /* in UTF-8, if it is a single column */
} fmpg_relation;

const char *fmpg_get_relation_name(Oid oid);
/* Locks it as a SELECT would. */
fmpg_relation fmpg_open_relation(Oid oid);

/* Calls `handle` on each row, in a per-row memory context. Only the `used` columns are set. */
typedef void fmpg_row_handler(void *arg, TupleTableSlot *slot);
void fmpg_scan_relation(const fmpg_relation *relation, const bool *used, fmpg_row_handler *handler,
                        void *arg);

/* Names are UTF-8, and NULL where there is none. */
typedef struct fmpg_source {
    Oid relation;
    const char *target;
    const char *group_by;        /* becomes FM_KEY_GROUP */
    const char *order_by;        /* becomes FM_KEY_TIME */
    const char *transfer_reason; /* for the NOTICE, if its rows are on shards */
} fmpg_source;

struct fmpg_reader *fmpg_create_source_reader(fm_context *ctx, const fmpg_source *source,
                                              const fmpg_relation *relation,
                                              const fm_train_config *config,
                                              fm_storage_mode storage_mode);
_Noreturn void fmpg_fail_no_rows(fm_context *ctx, const fmpg_relation *relation);

typedef struct fmpg_source_scan {
    fmpg_relation relation;
    struct fmpg_reader *reader;
    struct fm_collector *collector;
    bool *used; /* per column, for fmpg_scan_relation(); the caller may add columns */
} fmpg_source_scan;

/* A single-column primary key and `group_by` are left out of the features, with a NOTICE. */
fmpg_source_scan fmpg_prepare_source_scan(fm_context *ctx, const fmpg_source *source,
                                          const fm_train_config *config,
                                          fm_storage_mode storage_mode);
/*
 * Fills the collector, and calls `on_accept` (optional) on each row that the collector accepts.
 * Raises an error if there is no such row.
 */
void fmpg_run_source_scan(fm_context *ctx, const fmpg_source_scan *scan,
                          fmpg_row_handler *on_accept, void *arg);

/* Trains on all rows. They are not stored if the config is single-pass. */
fm_trained_model fmpg_train_source(fm_context *ctx, const fmpg_source *source,
                                   const fm_train_config *config, size_t *n_rows);

/*
 * The rows of a relation, encoded for a model; there may be none. With `with_target`, rows whose
 * target is NULL are skipped, and a label that the model lacks is FM_UNSEEN.
 */
fm_dataset *fmpg_read_relation_for_model(fm_context *ctx, Oid relation, const fm_model *model,
                                         bool with_target);

/* Sends the collector's NOTICE on the positive class, if it is not NULL. */
void fmpg_report_positive_class(const char *notice);
/* Sends a fit's NOTICE, and its WARNING if it did not converge. */
void fmpg_report_fit(const fm_train_config *config, const fm_trained_model *trained);

#endif
