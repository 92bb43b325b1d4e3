/* The final function of the training aggregates: a group's result as a model, notices or error. */
#include "pg/train/aggregate.h"

#include "core/ingest/group_fit.h"
#include "pg/common/messages.h"
#include "pg/input/source.h"
#include "pg/train/task_agreement.h"

static Datum read_spilled_model(const fm_group *group)
{
    size_t size = VARHDRSZ + group->result->trained.model.size;
    bytea *model = palloc(size);
    SET_VARSIZE(model, size);
    fm_group_read_spilled_model(group, VARDATA(model));
    return PointerGetDatum(model);
}

static Datum report_result(FunctionCallInfo fcinfo, const fm_group *group,
                           const fm_group_result *result)
{
    fmpg_join_threads();
    if (result->is_spilled) /* its notices were sent when it was first returned */
        return read_spilled_model(group);
    if (result->error)
        fmpg_raise_error(result->error);
    fmpg_report_positive_class(result->positive_class_notice);
    if (!result->trained.model.data)
        PG_RETURN_NULL();
    const fm_layout *layout = group->format->layout;
    /* ml_finish() is not an aggregate, and its fn_extra is an fmpg_aggregate_call_site. */
    if (layout->infers_task && AggCheckCallContext(fcinfo, NULL))
        fmpg_require_same_task(fcinfo, layout->table.target, result->is_binary_target);
    fmpg_report_fit(layout->config, &result->trained);
    return fmpg_make_bytea(result->trained.model);
}

Datum fmpg_finalize_group(FunctionCallInfo fcinfo, fm_group *group)
{
    if (!group->format)
        PG_RETURN_NULL();
    Datum model;
    if (group->result) {
        model = report_result(fcinfo, group, group->result);
    } else {
        fm_context *ctx = fmpg_create_context(CurrentMemoryContext);
        fm_group_result result = fm_group_fit(ctx, group);
        model = report_result(fcinfo, group, &result);
        fm_release_to_mark(ctx, 0);
    }
    fm_group_mark_returned(group);
    return model;
}

PG_FUNCTION_INFO_V1(fmpg_train_final);
Datum fmpg_train_final(PG_FUNCTION_ARGS)
{
    return fmpg_finalize_group(fcinfo, (fm_group *)PG_GETARG_POINTER(0));
}
