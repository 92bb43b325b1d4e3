/* Keeps each call site's model pinned, and detects cheaply whether the argument has changed. */
#include "pg/predict/predictor.h"

#include "nodes/primnodes.h"
#include "utils/lsyscache.h"

#include "pg/catalog/catalog.h"
#include "pg/catalog/model_cache.h"
#include "pg/catalog/model_source.h"

/* Below this size, comparing a model on each row is cheaper than tracing its source once. */
#define MIN_TRACED_BYTES 8192

typedef enum source_status {
    SOURCE_UNKNOWN,
    SOURCE_TRUSTED,
    SOURCE_UNTRUSTED
} source_status;

/* Lives in fn_extra: for one query execution, or for a transaction in a PL/pgSQL expression. */
typedef struct call_site {
    fmpg_predictor predictor;        /* must be first: get_x_type() casts it to the call site */
    const fmpg_cached_model *cached; /* pinned */
    MemoryContext context;
    MemoryContextCallback reset_callback;
    FmgrInfo *flinfo;
    int32 x_capacity;
    bool by_name;
    bool is_constant;
    fmpg_lookup_cache lookup_cache;
    source_status source;
    int x_arg; /* the argument whose type is x_type, or -1 */
    Oid x_type;
} call_site;

static void release_model(void *arg)
{
    call_site *site = arg;
    if (site->cached)
        fmpg_unpin_model(site->cached);
    site->cached = NULL;
}

Node *fmpg_get_argument_expression(FunctionCallInfo fcinfo, int arg)
{
    /* A transition function's first argument is the state. */
    const Aggref *aggregate = AggGetAggref(fcinfo);
    if (aggregate)
        return arg >= 1 && arg <= list_length(aggregate->args)
                   ? (Node *)list_nth_node(TargetEntry, aggregate->args, arg - 1)->expr
                   : NULL;
    Node *call = fcinfo->flinfo->fn_expr;
    List *args = !call                   ? NIL
                 : IsA(call, FuncExpr)   ? ((FuncExpr *)call)->args
                 : IsA(call, WindowFunc) ? ((WindowFunc *)call)->args
                                         : NIL;
    return arg < list_length(args) ? list_nth(args, arg) : NULL;
}

static call_site *create_call_site(FunctionCallInfo fcinfo, int arg)
{
    FmgrInfo *flinfo = fcinfo->flinfo;
    Node *expression = fmpg_get_argument_expression(fcinfo, arg);
    call_site *site = MemoryContextAllocZero(flinfo->fn_mcxt, sizeof(call_site));
    site->context = flinfo->fn_mcxt;
    site->flinfo = flinfo;
    site->x_arg = -1;
    site->is_constant = expression && IsA(expression, Const);
    site->predictor.ctx = fmpg_create_context(site->context);
    site->predictor.encoder = fmpg_encoder_new(site->context, site->predictor.ctx);
    site->reset_callback = (MemoryContextCallback){.func = release_model, .arg = site};
    MemoryContextRegisterResetCallback(site->context, &site->reset_callback);

    Oid *argument_types;
    int count;
    get_func_signature(flinfo->fn_oid, &argument_types, &count);
    FM_ASSERT(arg < count);
    site->by_name = argument_types[arg] == TEXTOID;
    flinfo->fn_extra = site;
    return site;
}

/*
 * Whether `value` is the current model, identified by the length and checksum in its header. That
 * is enough only where the value cannot be a corrupt copy.
 */
static bool matches_trusted_header(call_site *site, FunctionCallInfo fcinfo, int arg, Datum value)
{
    const char *bytes = DatumGetPointer(value);
    fm_bytes current = site->cached->model->bytes;
    if (current.size < MIN_TRACED_BYTES || VARATT_IS_EXTENDED(bytes) ||
        VARSIZE(bytes) != current.size + VARHDRSZ ||
        memcmp(VARDATA(bytes), current.data, FM_HEADER_BYTES) != 0)
        return false;
    if (site->source == SOURCE_UNKNOWN)
        site->source =
            fmpg_is_trusted_model_source(fmpg_get_argument_expression(fcinfo, arg), site->context)
                ? SOURCE_TRUSTED
                : SOURCE_UNTRUSTED;
    return site->source == SOURCE_TRUSTED;
}

static void switch_model(call_site *site, Datum value)
{
    fmpg_predictor *predictor = &site->predictor;
    release_model(site);
    const fmpg_cached_model *cached = site->cached = fmpg_pin_model(value);
    predictor->model = cached->model;
    predictor->model_generation++;
    fmpg_encoder_set_schema(predictor->encoder, cached->input_schema);
    int32 min_capacity = predictor->model->schema.n_features + FM_ROW_PADDING_DOUBLES;
    if (min_capacity > site->x_capacity) {
        predictor->x = MemoryContextAllocZero(site->context, 2 * sizeof(double) * min_capacity);
        site->x_capacity = 2 * min_capacity;
    }
}

fmpg_predictor *fmpg_get_predictor_for_datum(FunctionCallInfo fcinfo, int arg, Datum value)
{
    call_site *site =
        fcinfo->flinfo->fn_extra ? fcinfo->flinfo->fn_extra : create_call_site(fcinfo, arg);
    bool is_unchanged = site->is_constant;
    fmpg_reset_context(site->predictor.ctx);
    if (site->by_name) {
        is_unchanged =
            !fmpg_look_up_model(&site->lookup_cache, site->flinfo, value, FMPG_ACTIVE_VERSION);
        value = site->lookup_cache.model;
    }
    if (site->cached && site->predictor.model->isa != site->predictor.ctx->isa)
        release_model(site);
    if (!site->cached || !(is_unchanged || matches_trusted_header(site, fcinfo, arg, value) ||
                           fmpg_matches_cached_model(site->cached, value)))
        switch_model(site, value);
    FM_ASSERT(site->predictor.model == site->cached->model);
    FM_ASSERT(site->predictor.model->isa == site->predictor.ctx->isa);
    return &site->predictor;
}

fmpg_predictor *fmpg_get_predictor(FunctionCallInfo fcinfo, int arg)
{
    return PG_ARGISNULL(arg) ? NULL
                             : fmpg_get_predictor_for_datum(fcinfo, arg, PG_GETARG_DATUM(arg));
}

fmpg_predictor *fmpg_get_predictor_with_row(FunctionCallInfo fcinfo)
{
    fmpg_predictor *predictor = fmpg_get_predictor(fcinfo, 0);
    return predictor && !PG_ARGISNULL(1) &&
                   fmpg_encode_argument(predictor, 1, PG_GETARG_DATUM(1), predictor->x)
               ? predictor
               : NULL;
}

static Oid get_x_type(fmpg_predictor *predictor, int arg)
{
    call_site *site = (call_site *)predictor;
    if (site->x_arg != arg) {
        site->x_type = get_fn_expr_argtype(site->flinfo, arg);
        if (!site->x_type)
            elog(ERROR, "could not determine the type of x");
        site->x_arg = arg;
    }
    return site->x_type;
}

bool fmpg_encode_argument(fmpg_predictor *predictor, int arg, Datum value, double *x)
{
    return fmpg_encode_input(predictor->encoder, get_x_type(predictor, arg), value, x, NULL);
}

bool fmpg_encode_argument_with_target(fmpg_predictor *predictor, int arg, Datum value, double *y)
{
    return fmpg_encode_input(predictor->encoder, get_x_type(predictor, arg), value, predictor->x,
                             y);
}
