/*
 * The planner support function of the combine functions. An aggregate is declared parallel once,
 * but its options determine whether its state is an accumulator state or all the rows. Sending rows
 * to the leader is slower than reading them in one process, and cannot be cancelled promptly, so
 * combining such states gets a prohibitive cost.
 */
#include "core/registry/learners.h"
#include "pg/train/aggregate.h"

#include "nodes/pathnodes.h"
#include "nodes/supportnodes.h"

#define PROHIBITIVE_COST 1e9

typedef struct storage_check {
    const fm_learner *learner;
    Datum options;
    bool stores_rows;
} storage_check;

static void check_storage_mode(fm_context *ctx, void *arg)
{
    storage_check *check = arg;
    fm_json options = fmpg_convert_from_jsonb(ctx, check->options);
    check->stores_rows = !fm_is_single_pass(fm_train_config_new(ctx, check->learner, &options));
}

/* Invalid options are left for the aggregate to report. */
static bool stores_rows(const AggTransInfo *transition)
{
    fm_context *ctx = fmpg_create_context(CurrentMemoryContext);
    storage_check check = {fmpg_find_learner_by_transfn(ctx, transition->transfn_oid)};
    fm_error error;
    ListCell *cell;
    foreach (cell, transition->args) {
        const Const *argument = (const Const *)lfirst_node(TargetEntry, cell)->expr;
        if (check.learner && IsA(argument, Const) && argument->consttype == JSONBOID &&
            !argument->constisnull) {
            check.options = argument->constvalue;
            fm_try(ctx, check_storage_mode, &check, &error);
        }
    }
    fm_release_to_mark(ctx, 0);
    return check.stores_rows;
}

PG_FUNCTION_INFO_V1(fmpg_combine_support);
Datum fmpg_combine_support(PG_FUNCTION_ARGS)
{
    SupportRequestCost *request = (SupportRequestCost *)PG_GETARG_POINTER(0);
    ListCell *cell;
    if (!IsA(request, SupportRequestCost) || !request->root)
        PG_RETURN_POINTER(NULL);
    foreach (cell, request->root->aggtransinfos) {
        const AggTransInfo *transition = lfirst(cell);
        if (transition->combinefn_oid == request->funcid && stores_rows(transition)) {
            request->startup = 0;
            request->per_tuple = PROHIBITIVE_COST;
            PG_RETURN_POINTER(request);
        }
    }
    PG_RETURN_POINTER(NULL);
}
