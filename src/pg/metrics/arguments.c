/* Converts a metric's SQL arguments to the core's observations and label pairs. */
#include "pg/metrics/arguments.h"

#include "catalog/pg_enum.h"
#include "nodes/execnodes.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "pg/common/wrapped_call.h"
#include "pg/input/column_binding.h"

#define FIRST_VALUE_ARGUMENT 1
#define WEIGHT_ARGUMENT 3

/* The arrays are indexed by fm_metric_argument. */
typedef struct metric_call_site {
    fm_context *ctx; /* for failures only */
    fmpg_column_binding bindings[2];
    fm_label_format label_format;
    Oid enum_type; /* that orders text labels, or InvalidOid */
} metric_call_site;

static pg_noinline const metric_call_site *create_call_site(FunctionCallInfo fcinfo,
                                                            fm_metric_input input)
{
    fmpg_reject_wrapped_call(fcinfo);
    metric_call_site *site = MemoryContextAllocZero(fcinfo->flinfo->fn_mcxt, sizeof *site);
    for (int argument = FM_ACTUAL; argument <= FM_PREDICTED; argument++) {
        Oid type_oid = get_fn_expr_argtype(fcinfo->flinfo, FIRST_VALUE_ARGUMENT + argument);
        fmpg_column_binding binding = site->bindings[argument] = fmpg_bind_column(type_oid);
        const char *hint = fm_get_argument_type_hint(input, argument, fmpg_is_scalar(&binding),
                                                     binding.source_type);
        if (hint)
            ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                    errmsg("this metric cannot take %s values of type %s",
                           fm_get_metric_argument_name(argument),
                           format_type_be(type_oid == UNKNOWNOID ? TEXTOID : type_oid)),
                    errhint("%s", hint));
        if (binding.source_type == FM_SOURCE_ENUM && !OidIsValid(site->enum_type))
            site->enum_type = binding.base_type;
    }
    site->label_format = fm_choose_label_format(site->bindings[FM_ACTUAL].source_type,
                                                site->bindings[FM_PREDICTED].source_type);
    site->ctx = fmpg_create_context(fcinfo->flinfo->fn_mcxt);
    fcinfo->flinfo->fn_extra = site;
    return site;
}

/* Returns NULL if the actual or the predicted value is NULL. */
static inline const metric_call_site *get_call_site(FunctionCallInfo fcinfo, fm_metric_input input)
{
    if (PG_ARGISNULL(FIRST_VALUE_ARGUMENT) || PG_ARGISNULL(FIRST_VALUE_ARGUMENT + 1))
        return NULL;
    return fcinfo->flinfo->fn_extra ? fcinfo->flinfo->fn_extra : create_call_site(fcinfo, input);
}

static inline double read_number(FunctionCallInfo fcinfo, const metric_call_site *site,
                                 int argument)
{
    double value = fmpg_convert_to_number(&site->bindings[argument],
                                          PG_GETARG_DATUM(FIRST_VALUE_ARGUMENT + argument));
    fm_check_metric_number(site->ctx, argument, value);
    return value;
}

static fm_bytes read_text(FunctionCallInfo fcinfo, const metric_call_site *site, int argument)
{
    return fmpg_convert_to_label(&site->bindings[argument],
                                 PG_GETARG_DATUM(FIRST_VALUE_ARGUMENT + argument));
}

/* Parses a text label, such as the result of ml_classify(), as the other argument's type. */
static double parse_text_label(FunctionCallInfo fcinfo, const metric_call_site *site, int argument)
{
    const fmpg_column_binding *other_binding = &site->bindings[1 - argument];
    fm_bytes label = read_text(fcinfo, site, argument);
    char *text = pnstrdup(label.data, label.size), *end;
    double number = strtod(text, &end);
    if (end > text && *end == '\0' && isfinite(number))
        return other_binding->is_single_precision ? (float)number : number;
    bool boolean;
    if (parse_bool(text, &boolean))
        return boolean;
    ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
            errmsg("%s label \"%s\" cannot be compared with a value of type %s",
                   fm_get_metric_argument_name(argument), fmpg_convert_from_utf8(text),
                   format_type_be(other_binding->base_type)),
            errhint("Pass two labels of the same kind, as in label = 'Yes' and "
                    "ml_classify(model, row) = 'Yes'."));
}

static void read_numeric_labels(FunctionCallInfo fcinfo, const metric_call_site *site,
                                double labels[2])
{
    bool is_predicted_numeric = fm_is_numeric_label_type(site->bindings[FM_PREDICTED].source_type);
    for (int argument = FM_PREDICTED; argument >= FM_ACTUAL; argument--) {
        if (fm_is_numeric_label_type(site->bindings[argument].source_type)) {
            labels[argument] = read_number(fcinfo, site, argument) + 0.0; /* -0 becomes 0 */
            fm_check_numeric_label(site->ctx, argument, labels[argument], is_predicted_numeric);
        } else {
            labels[argument] = parse_text_label(fcinfo, site, argument);
        }
    }
}

double fmpg_read_weight(fm_context *ctx, FunctionCallInfo fcinfo)
{
    if (PG_NARGS() <= WEIGHT_ARGUMENT)
        return 1;
    bool is_null = PG_ARGISNULL(WEIGHT_ARGUMENT);
    double weight = is_null ? NAN : PG_GETARG_FLOAT8(WEIGHT_ARGUMENT);
    fm_check_metric_weight(ctx, weight, is_null);
    return weight;
}

bool fmpg_read_observation(FunctionCallInfo fcinfo, fm_metric_input input, fm_observation *row)
{
    const metric_call_site *site = get_call_site(fcinfo, input);
    if (!site || (row->weight = fmpg_read_weight(site->ctx, fcinfo)) == 0)
        return false;
    if (input == FM_INPUT_BINARY_LABELS) {
        double labels[2];
        read_numeric_labels(fcinfo, site, labels);
        row->actual = labels[FM_ACTUAL];
        row->predicted = labels[FM_PREDICTED];
    } else {
        row->actual = read_number(fcinfo, site, FM_ACTUAL);
        row->predicted = read_number(fcinfo, site, FM_PREDICTED);
    }
    return fm_check_observation(site->ctx, input, row);
}

bool fmpg_read_label_pair(FunctionCallInfo fcinfo, fm_label_pair *pair)
{
    const metric_call_site *site = get_call_site(fcinfo, FM_INPUT_LABELS);
    if (!site || (pair->weight = fmpg_read_weight(site->ctx, fcinfo)) == 0)
        return false;
    pair->format = site->label_format;
    if (pair->format != FM_LABEL_TEXT) {
        read_numeric_labels(fcinfo, site, pair->numbers);
        return !isnan(pair->numbers[FM_ACTUAL]) && !isnan(pair->numbers[FM_PREDICTED]);
    }
    for (int argument = FM_PREDICTED; argument >= FM_ACTUAL; argument--)
        pair->texts[argument] = read_text(fcinfo, site, argument);
    return true;
}

/* Enum labels rank in their declared order, and any other text after them. */
double fmpg_rank_text_label(void *fcinfo, fm_bytes label)
{
    const metric_call_site *site = ((FunctionCallInfo)fcinfo)->flinfo->fn_extra;
    FM_ASSERT(site && site->label_format == FM_LABEL_TEXT);
    if (!OidIsValid(site->enum_type))
        return 0;
    const char *name = fmpg_convert_from_utf8(pnstrdup(label.data, label.size));
    if (strlen(name) >= NAMEDATALEN)
        return INFINITY;
    HeapTuple tuple =
        SearchSysCache2(ENUMTYPOIDNAME, ObjectIdGetDatum(site->enum_type), CStringGetDatum(name));
    if (!HeapTupleIsValid(tuple))
        return INFINITY;
    double sort_order = ((Form_pg_enum)GETSTRUCT(tuple))->enumsortorder;
    ReleaseSysCache(tuple);
    return sort_order;
}

MemoryContext fmpg_require_aggregate_context(FunctionCallInfo fcinfo)
{
    MemoryContext memory_context;
    if (!AggCheckCallContext(fcinfo, &memory_context))
        elog(ERROR, "a metric's support function was called outside an aggregate");
    return memory_context;
}

bool fmpg_has_sliding_frame(FunctionCallInfo fcinfo)
{
    return IsA(fcinfo->context, WindowAggState) &&
           !(((WindowAggState *)fcinfo->context)->frameOptions &
             FRAMEOPTION_START_UNBOUNDED_PRECEDING);
}
