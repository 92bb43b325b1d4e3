/*
 * The transition functions of the training aggregates. All learners share them: the name of the SQL
 * function identifies the learner.
 */
#include "pg/train/aggregate.h"

#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "core/registry/learners.h"
#include "pg/common/citus.h"
#include "pg/common/wrapped_call.h"

#define STEP_PREFIX "_ml_step_"

/* Empty for an argument that is NULL or absent. */
static fm_bytes get_optional_bytes(FunctionCallInfo fcinfo, int arg)
{
    return arg < PG_NARGS() && !PG_ARGISNULL(arg) ? fmpg_get_bytes_arg(fcinfo, arg)
                                                  : (fm_bytes){"", 0};
}

static void require_same_argument(FunctionCallInfo fcinfo, int arg, fm_bytes expected,
                                  const char *argument_name)
{
    fm_bytes actual = get_optional_bytes(fcinfo, arg);
    if (actual.size != expected.size || memcmp(actual.data, expected.data, actual.size) != 0)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("the %s must be the same for all rows of a group", argument_name),
                errhint("Pass a constant, such as 'churned' in quotes, or add it to GROUP BY."));
}

/* Whether argument `arg` is absent, or constant throughout a scan. */
static bool is_constant_argument(FunctionCallInfo fcinfo, int arg)
{
    const Aggref *aggref = fmpg_is_wrapped_call(fcinfo) ? NULL : AggGetAggref(fcinfo);
    if (arg >= PG_NARGS() || !aggref)
        return arg >= PG_NARGS();
    const Expr *expression = list_nth_node(TargetEntry, aggref->args, arg - 1)->expr;
    return IsA(expression, Const) || IsA(expression, Param);
}

const fm_learner *fmpg_find_learner_by_transfn(fm_context *ctx, Oid function)
{
    const char *name = get_func_name(function);
    return strncmp(name, STEP_PREFIX, strlen(STEP_PREFIX)) == 0
               ? fm_find_learner(ctx, name + strlen(STEP_PREFIX))
               : NULL;
}

static fmpg_aggregate_call_site *prepare_transition_call_site(FunctionCallInfo fcinfo,
                                                              bool takes_array)
{
    fmpg_aggregate_call_site *site = fmpg_get_aggregate_call_site(fcinfo);
    if (site->learner)
        return site;
    const fm_learner *learner = fmpg_find_learner_by_transfn(site->ctx, fcinfo->flinfo->fn_oid);
    if (!learner)
        elog(ERROR, "a transition function of fitmodel was renamed");
    bool has_target = fm_learner_has_capability(learner, FM_HAS_TARGET);
    site->x_arg = 1 + (takes_array && has_target);
    site->options_arg = 2 + has_target;
    site->target_arg = has_target && !takes_array ? 2 : PG_NARGS();
    site->has_constant_arguments = is_constant_argument(fcinfo, site->target_arg) &&
                                   is_constant_argument(fcinfo, site->options_arg);
    if (takes_array) {
        fmpg_reject_wrapped_call(fcinfo);
        Oid type = get_fn_expr_argtype(fcinfo->flinfo, site->x_arg);
        site->x_binding = fmpg_bind_column(type);
        if (!site->x_binding.is_array)
            ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                    errmsg("x must be an array of numbers, not %s", format_type_be(type)),
                    errhint("For categories, pass a row and the name of the target."));
    }
    site->learner = learner;
    return site;
}

/* The input format for a group's first row. `type_key` encodes the row type or the array length. */
static fmpg_input_format *find_format(FunctionCallInfo fcinfo, const fmpg_aggregate_call_site *site,
                                      int64 type_key, fm_bytes target)
{
    fm_bytes options = get_optional_bytes(fcinfo, site->options_arg);
    int64 key_prefix[] = {type_key, (int64)target.size};
    StringInfoData key;
    initStringInfo(&key);
    appendBinaryStringInfo(&key, (const char *)key_prefix, sizeof key_prefix);
    appendBinaryStringInfo(&key, target.data, (int)target.size);
    appendBinaryStringInfo(&key, options.data, (int)options.size);
    fmpg_input_format *format = fmpg_look_up_input_format(fcinfo, (fm_bytes){key.data, key.len});
    if (!format->base.layout) {
        format->target = (fm_bytes){fm_memdup(site->ctx, target.data, target.size, 1), target.size};
        format->options =
            (fm_bytes){fm_memdup(site->ctx, options.data, options.size, 1), options.size};
    }
    return format;
}

static const fm_train_config *parse_train_config(FunctionCallInfo fcinfo,
                                                 const fmpg_aggregate_call_site *site)
{
    return fm_train_config_new(site->ctx, site->learner,
                               site->options_arg < PG_NARGS()
                                   ? fmpg_get_options_arg(site->ctx, fcinfo, site->options_arg)
                                   : NULL);
}

static fmpg_input_format *get_row_format(FunctionCallInfo fcinfo,
                                         const fmpg_aggregate_call_site *site)
{
    HeapTupleHeader row = PG_GETARG_HEAPTUPLEHEADER(1);
    Oid type = HeapTupleHeaderGetTypeId(row);
    int32 typmod = HeapTupleHeaderGetTypMod(row);
    fmpg_input_format *format =
        find_format(fcinfo, site, (int64)((uint64)type << 32 | (uint32)typmod),
                    get_optional_bytes(fcinfo, site->target_arg));
    if (!format->base.layout) {
        const fm_train_config *config = parse_train_config(fcinfo, site);
        const char *target =
            site->target_arg < PG_NARGS() ? fmpg_get_text_arg(fcinfo, site->target_arg) : NULL;
        fm_table table = {.target = target ? fm_strdup(site->ctx, target) : NULL,
                          .storage_mode = fm_choose_storage_mode(config),
                          .has_groups = true};
        MemoryContext old_context = MemoryContextSwitchTo(site->memory_context);
        format->tuple_desc = lookup_rowtype_tupdesc_copy(type, typmod);
        MemoryContextSwitchTo(old_context);
        fmpg_name_unnamed_columns(format->tuple_desc);
        format->row_type = type;
        format->row_typmod = typmod;
        fmpg_set_format_reader(format,
                               fmpg_reader_new(site->ctx, config, table, format->tuple_desc));
    }
    return format;
}

static fmpg_input_format *get_array_format(FunctionCallInfo fcinfo,
                                           const fmpg_aggregate_call_site *site)
{
    int length = fmpg_count_array_elements(&site->x_binding, PG_GETARG_DATUM(site->x_arg));
    if (length > FM_MAX_FEATURES)
        fm_fail(site->ctx, FM_LIMIT_EXCEEDED, "Use a shorter array.",
                "array x has %d elements, and the limit is %d features", length, FM_MAX_FEATURES);
    length = Max(length, 1); /* reading an empty array then fails the group */
    fmpg_input_format *format = find_format(fcinfo, site, length, (fm_bytes){"", 0});
    if (!format->base.layout) {
        const fm_train_config *config = parse_train_config(fcinfo, site);
        Oid y_type = site->x_arg == 2 ? get_fn_expr_argtype(fcinfo->flinfo, 1) : InvalidOid;
        format->y_is_by_reference = y_type && !get_typbyval(y_type);
        bool has_weight = PG_NARGS() > site->options_arg + 1;
        fmpg_set_format_reader(format, fmpg_array_reader_new(site->ctx, config,
                                                             fm_choose_storage_mode(config), y_type,
                                                             &site->x_binding, length, has_weight));
    }
    return format;
}

static inline Datum run_transition(FunctionCallInfo fcinfo, bool takes_array)
{
    fmpg_aggregate_call_site *site = fcinfo->flinfo->fn_extra;
    if (unlikely(!site || !site->learner))
        site = prepare_transition_call_site(fcinfo, takes_array);
    fm_group *group = fmpg_get_group_arg(fcinfo);
    if (PG_ARGISNULL(site->x_arg) || PG_ARGISNULL(1)) {
        fm_group_skip_rows(group, 1);
        PG_RETURN_POINTER(group);
    }
    if (!group->format)
        group->format =
            &(takes_array ? get_array_format(fcinfo, site) : get_row_format(fcinfo, site))->base;
    if (!site->has_constant_arguments) {
        require_same_argument(fcinfo, site->options_arg, fmpg_get_group_format(group)->options,
                              "options");
        require_same_argument(fcinfo, site->target_arg, fmpg_get_group_format(group)->target,
                              "target");
    }
    fmpg_add_row_to_group(group, PG_GETARG_DATUM(site->x_arg), fcinfo->args[1],
                          fcinfo->args[PG_NARGS() - 1]);
    PG_RETURN_POINTER(group);
}

/* (state, row [, target] [, options]) */
PG_FUNCTION_INFO_V1(fmpg_train_row);
Datum fmpg_train_row(PG_FUNCTION_ARGS)
{
    return run_transition(fcinfo, false);
}

/* (state [, y], x [, options [, weight]]) */
PG_FUNCTION_INFO_V1(fmpg_train_array);
Datum fmpg_train_array(PG_FUNCTION_ARGS)
{
    return run_transition(fcinfo, true);
}
