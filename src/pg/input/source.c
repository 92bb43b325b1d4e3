/* Scans a relation through a DestReceiver, which passes on the executor's slots without copying. */
#include "pg/input/source.h"

#include <math.h>

#include "access/relation.h"
#include "catalog/pg_constraint.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "pg/input/encoder.h"
#include "pg/input/reader.h"
#include "pg/input/shard_discovery.h"

typedef struct row_receiver {
    DestReceiver base;
    fmpg_row_handler *handler;
    void *arg;
    MemoryContext scratch;
} row_receiver;

static bool receive_slot(TupleTableSlot *slot, DestReceiver *self)
{
    const row_receiver *receiver = (const row_receiver *)self;
    MemoryContext old_context = MemoryContextSwitchTo(receiver->scratch);
    receiver->handler(receiver->arg, slot);
    MemoryContextSwitchTo(old_context);
    if (!receiver->scratch->isReset)
        MemoryContextReset(receiver->scratch);
    return true;
}

static void start_receiver(DestReceiver *self, int operation, TupleDesc tuple_desc)
{
}

static void end_receiver(DestReceiver *self)
{
}

const char *fmpg_get_relation_name(Oid oid)
{
    return quote_qualified_identifier(get_namespace_name(get_rel_namespace(oid)),
                                      get_rel_name(oid));
}

fmpg_relation fmpg_open_relation(Oid oid)
{
    Relation relation = try_relation_open(oid, AccessShareLock);
    if (!relation)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                errmsg("relation with OID %u does not exist", oid),
                errhint("Name a table or a view."));
    TupleDesc tuple_desc = RelationGetDescr(relation);
    fmpg_relation result = {.oid = oid, .name = fmpg_get_relation_name(oid)};
    Oid constraint;
    int key = -1, count = 0;
    if (bms_get_singleton_member(get_primary_key_attnos(oid, true, &constraint), &key))
        result.primary_key =
            fmpg_convert_to_utf8(get_attname(oid, key + FirstLowInvalidHeapAttributeNumber, false));
    for (int i = 0; i < tuple_desc->natts; i++)
        count += !TupleDescAttr(tuple_desc, i)->attisdropped;
    result.columns = CreateTemplateTupleDesc(count);
    for (int i = 0, attnum = 0; i < tuple_desc->natts; i++)
        if (!TupleDescAttr(tuple_desc, i)->attisdropped)
            TupleDescCopyEntry(result.columns, ++attnum, tuple_desc, i + 1);
    result.columns->tdtypeid = tuple_desc->tdtypeid;
    relation_close(relation, NoLock);
    return result;
}

/*
 * A table is cheapest to read without a projection. For other relations, or without table-level
 * SELECT, the columns that are not `used` become NULL, so they are not computed or transferred and
 * need no privilege.
 */
void fmpg_scan_relation(const fmpg_relation *relation, const bool *used, fmpg_row_handler *handler,
                        void *arg)
{
    char kind = get_rel_relkind(relation->oid);
    bool selects_all_columns =
        (kind == RELKIND_RELATION || kind == RELKIND_MATVIEW) &&
        pg_class_aclcheck(relation->oid, GetUserId(), ACL_SELECT) == ACLCHECK_OK;
    StringInfoData query;
    initStringInfo(&query);
    appendStringInfoString(&query, "SELECT ");
    for (int i = 0; i < relation->columns->natts; i++)
        appendStringInfo(
            &query, "%s%s", i ? ", " : "",
            selects_all_columns || used[i]
                ? quote_identifier(NameStr(TupleDescAttr(relation->columns, i)->attname))
                : "NULL");
    appendStringInfo(&query, " FROM %s", relation->name);

    row_receiver receiver = {
        {receive_slot, start_receiver, end_receiver, end_receiver, DestTuplestore},
        handler,
        arg,
        AllocSetContextCreate(CurrentMemoryContext, "fitmodel row", ALLOCSET_DEFAULT_SIZES)};
    SPI_connect();
    SPI_execute_extended(query.data,
                         &(SPIExecuteOptions){.read_only = true, .dest = &receiver.base});
    SPI_finish();
    MemoryContextDelete(receiver.scratch);
}

typedef struct collect_state {
    fmpg_reader *reader;
    fm_collector *collector;
    fmpg_row_handler *on_accept;
    void *arg;
} collect_state;

static void collect_row(void *arg, TupleTableSlot *slot)
{
    const collect_state *state = arg;
    size_t n_accepted = state->collector->n_rows + state->collector->n_buffered;
    fmpg_read_slot(state->reader, state->collector, slot);
    if (state->on_accept && state->collector->n_rows + state->collector->n_buffered > n_accepted)
        state->on_accept(state->arg, slot);
}

fmpg_reader *fmpg_create_source_reader(fm_context *ctx, const fmpg_source *source,
                                       const fmpg_relation *relation, const fm_train_config *config,
                                       fm_storage_mode storage_mode)
{
    fm_table table = {.target = source->target,
                      .primary_key = relation->primary_key,
                      .group_by = source->group_by,
                      .order_by = source->order_by,
                      .storage_mode = storage_mode};
    return fmpg_reader_new(ctx, config, table, relation->columns);
}

void fmpg_fail_no_rows(fm_context *ctx, const fmpg_relation *relation)
{
    fm_fail(
        ctx, FM_DATA_EXCEPTION,
        "A row counts if it has a target and a weight above 0, and row-level security shows it.",
        "%s has no usable rows", fmpg_convert_to_utf8(relation->name));
}

fmpg_source_scan fmpg_prepare_source_scan(fm_context *ctx, const fmpg_source *source,
                                          const fm_train_config *config,
                                          fm_storage_mode storage_mode)
{
    fmpg_source_scan scan = {fmpg_open_relation(source->relation)};
    scan.reader = fmpg_create_source_reader(ctx, source, &scan.relation, config, storage_mode);
    scan.collector = fm_collector_new(ctx, fmpg_reader_get_layout(scan.reader));
    scan.used = fm_layout_find_used_columns(ctx, fmpg_reader_get_layout(scan.reader));
    fmpg_report_row_transfer(scan.relation.oid, scan.relation.name, source->transfer_reason);
    return scan;
}

void fmpg_run_source_scan(fm_context *ctx, const fmpg_source_scan *scan,
                          fmpg_row_handler *on_accept, void *arg)
{
    fmpg_scan_relation(&scan->relation, scan->used, collect_row,
                       &(collect_state){scan->reader, scan->collector, on_accept, arg});
    fm_collector_flush(scan->collector);
    if (!scan->collector->n_rows)
        fmpg_fail_no_rows(ctx, &scan->relation);
}

fm_trained_model fmpg_train_source(fm_context *ctx, const fmpg_source *source,
                                   const fm_train_config *config, size_t *n_rows)
{
    fmpg_source_scan scan =
        fmpg_prepare_source_scan(ctx, source, config, fm_choose_storage_mode(config));
    fmpg_run_source_scan(ctx, &scan, NULL, NULL);
    if (!scan.collector->data && fm_collector_find_row_requirement(ctx, scan.collector).column) {
        /* The first rows did not show that a column rules out the accumulator. */
        scan = fmpg_prepare_source_scan(ctx, source, config, FM_STORE_ROWS);
        fmpg_run_source_scan(ctx, &scan, NULL, NULL);
    }
    const char *notice;
    fm_trained_model trained = fm_collector_train(ctx, scan.collector, false, &notice);
    fmpg_report_positive_class(notice);
    *n_rows = scan.collector->n_rows;
    return trained;
}

typedef struct encode_state {
    fm_context *row_ctx; /* the encoder's; the dataset copies a row's by-reference values */
    fmpg_encoder *encoder;
    fm_dataset *data;
    bool with_target;
    double *x;
} encode_state;

static void encode_row(void *arg, TupleTableSlot *slot)
{
    const encode_state *state = arg;
    fm_release_to_mark(state->row_ctx, 0);
    slot_getallattrs(slot);
    fmpg_deformed_row row =
        fmpg_encoder_make_row(state->encoder, slot->tts_values, slot->tts_isnull);
    double y = state->with_target ? fmpg_encode_target(state->encoder, row) : 0;
    if (isnan(y)) {
        state->data->n_skipped_rows++;
        return;
    }
    fmpg_encode_features(state->encoder, row, state->x);
    fm_dataset_append(
        state->data,
        &(fm_block){.n_rows = 1, .stride = state->data->schema.n_features, .x = state->x, .y = &y});
}

fm_dataset *fmpg_read_relation_for_model(fm_context *ctx, Oid relation_oid, const fm_model *model,
                                         bool with_target)
{
    fmpg_relation relation = fmpg_open_relation(relation_oid);
    fm_context *row_ctx = fm_context_create_child(ctx);
    encode_state state = {
        .row_ctx = row_ctx,
        .encoder = fmpg_encoder_new(CurrentMemoryContext, row_ctx),
        .data = fm_dataset_new(ctx, &model->schema, 0, false),
        .with_target = with_target,
        .x = FM_NEW(ctx, double, model->schema.n_features + FM_ROW_PADDING_DOUBLES)};
    fmpg_encoder_set_schema(state.encoder, fmpg_input_schema_new(ctx, model));
    fmpg_encoder_set_row_type(state.encoder, relation.columns);
    fmpg_scan_relation(&relation, fmpg_encoder_find_used_columns(state.encoder, with_target),
                       encode_row, &state);
    return state.data;
}

void fmpg_report_positive_class(const char *notice)
{
    if (notice)
        fmpg_report_once(NOTICE, notice, "The option \"positive\" chooses the other.");
}

void fmpg_report_fit(const fm_train_config *config, const fm_trained_model *trained)
{
    if (trained->notice)
        fmpg_report_once(NOTICE, trained->notice, NULL);
    if (!trained->converged)
        fmpg_report_once(
            WARNING, psprintf("the %s fit did not converge", config->learner->name),
            "Raise \"max_iter\" or \"tol\", or increase the regularization. ml_describe() says "
            "which models converged.");
}
