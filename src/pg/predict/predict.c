/* ml_predict, ml_classify, ml_proba, ml_decision and ml_decide. */
#include "pg/predict/predict.h"

#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "core/model/class_scores.h"
#include "core/model/decide.h"

/*
 * Values derived from a call site's current model and third argument. It lives in fn_mcxt, and its
 * `context` is reset when either changes.
 */
typedef struct argument_cache {
    MemoryContext context;
    uint64 model_generation;
    Datum argument; /* a copy of the label or the costs */
    int32 class_index;
    double *costs;
    Datum *typed_labels; /* parsed on first use */
    bool *has_typed_label;
    FmgrInfo input_function;
    Oid input_parameter;
    bool is_input_immutable; /* otherwise typed labels are not cached */
    bool needs_utc_offset;
    int16 type_length;
    bool type_by_value;
} argument_cache;

/* If this sets *is_stale, the caller must fill the cache and then call mark_cache_valid(). */
static argument_cache *get_argument_cache(fmpg_predictor *predictor, FunctionCallInfo fcinfo,
                                          Datum argument, bool *is_stale)
{
    argument_cache *cache = predictor->function_state;
    if (!cache) {
        MemoryContext context = fcinfo->flinfo->fn_mcxt;
        cache = MemoryContextAllocZero(context, sizeof(argument_cache));
        cache->context = AllocSetContextCreate(context, "fitmodel labels", ALLOCSET_SMALL_SIZES);
        predictor->function_state = cache;
    }
    *is_stale = cache->model_generation != predictor->model_generation ||
                (argument && !datum_image_eq(argument, cache->argument, false, -1));
    if (*is_stale) {
        cache->model_generation = 0;
        MemoryContextReset(cache->context);
    }
    return cache;
}

static void mark_cache_valid(argument_cache *cache, const fmpg_predictor *predictor, Datum argument)
{
    MemoryContext old_context = MemoryContextSwitchTo(cache->context);
    cache->argument = argument ? PointerGetDatum(PG_DETOAST_DATUM_COPY(argument)) : 0;
    MemoryContextSwitchTo(old_context);
    FM_ASSERT(predictor->model_generation != 0);
    cache->model_generation = predictor->model_generation;
}

void fmpg_require_classes(const fmpg_predictor *predictor, const char *function_name)
{
    fm_task_type task = predictor->model->schema.task;
    if (task != FM_CLASSIFICATION)
        fm_fail(predictor->ctx, FM_INVALID_PARAMETER,
                task == FM_REGRESSION
                    ? "Use ml_predict(), or train with '{\"task\": \"classification\"}'."
                    : "Use ml_transform().",
                "%s requires a classifier, but this %s model has no classes", function_name,
                predictor->model->algorithm);
}

static void require_target(const fmpg_predictor *predictor)
{
    if (predictor->model->schema.task == FM_TRANSFORMATION)
        fm_fail(predictor->ctx, FM_INVALID_PARAMETER, "Use ml_transform().",
                "a %s model has no target to predict", predictor->model->algorithm);
}

int32 fmpg_require_prediction_index(const fmpg_predictor *predictor)
{
    const fm_schema *schema = &predictor->model->schema;
    require_target(predictor);
    if (schema->n_classes > 2)
        fm_fail(predictor->ctx, FM_INVALID_PARAMETER,
                "Use ml_classify() for the label, or ml_proba() for the probabilities.",
                "ml_predict returns one number, but this model has %d classes", schema->n_classes);
    return fm_get_prediction_index(schema);
}

static void score_row(const fmpg_predictor *predictor, fm_output output, double *out)
{
    const fm_model *model = predictor->model;
    /* Threads that were already running belong to an enclosing fit. */
    bool had_threads = predictor->ctx->platform->pool != NULL;
    fm_model_score(predictor->ctx, model, predictor->x, model->schema.n_features, 1, output, out);
    if (unlikely(predictor->ctx->platform->pool) && !had_threads)
        fmpg_join_threads();
}

static int32 get_class_index(fmpg_predictor *predictor, FunctionCallInfo fcinfo, Datum label)
{
    bool is_stale;
    argument_cache *cache = get_argument_cache(predictor, fcinfo, label, &is_stale);
    if (is_stale) {
        cache->class_index = fm_schema_find_class(predictor->ctx, &predictor->model->schema,
                                                  fmpg_convert_to_utf8(TextDatumGetCString(label)));
        mark_cache_valid(cache, predictor, label);
    }
    return cache->class_index;
}

static Datum compute_prediction(fmpg_predictor *predictor, FunctionCallInfo fcinfo,
                                const NullableDatum *third_argument)
{
    double responses[2];
    int32 prediction_index = fmpg_require_prediction_index(predictor);
    score_row(predictor, FM_RESPONSE, responses);
    return Float8GetDatum(responses[prediction_index]);
}

static Datum get_typed_label(fmpg_predictor *predictor, FunctionCallInfo fcinfo, int32 index)
{
    const fm_schema *schema = &predictor->model->schema;
    bool is_stale;
    argument_cache *cache = get_argument_cache(predictor, fcinfo, 0, &is_stale);
    if (is_stale) {
        cache->typed_labels = MemoryContextAlloc(cache->context, schema->n_classes * sizeof(Datum));
        cache->has_typed_label =
            MemoryContextAllocZero(cache->context, schema->n_classes * sizeof(bool));
        Oid type = get_fn_expr_rettype(fcinfo->flinfo), input;
        get_typlenbyval(type, &cache->type_length, &cache->type_by_value);
        getTypeInputInfo(type, &input, &cache->input_parameter);
        fmgr_info_cxt(input, &cache->input_function, cache->context);
        cache->is_input_immutable = func_volatile(input) == PROVOLATILE_IMMUTABLE;
        cache->needs_utc_offset = schema->target_source_type == FM_SOURCE_TIMESTAMP &&
                                  getBaseType(type) == TIMESTAMPTZOID;
        mark_cache_valid(cache, predictor, 0);
    }
    FM_ASSERT(index >= 0 && index < schema->n_classes);
    if (cache->has_typed_label[index])
        return datumCopy(cache->typed_labels[index], cache->type_by_value, cache->type_length);
    const char *label_text = fmpg_convert_from_utf8(schema->classes[index]);
    Datum label = InputFunctionCall(&cache->input_function,
                                    cache->needs_utc_offset ? psprintf("%s +00", label_text)
                                                            : pstrdup(label_text),
                                    cache->input_parameter, -1);
    if (cache->is_input_immutable) {
        MemoryContext old_context = MemoryContextSwitchTo(cache->context);
        cache->typed_labels[index] = datumCopy(label, cache->type_by_value, cache->type_length);
        MemoryContextSwitchTo(old_context);
        cache->has_typed_label[index] = true;
    }
    return label;
}

static Datum compute_class(fmpg_predictor *predictor, FunctionCallInfo fcinfo,
                           const NullableDatum *third_argument)
{
    const fm_schema *schema = &predictor->model->schema;
    double probabilities[FM_MAX_CLASSES];
    fmpg_require_classes(predictor, "ml_classify");
    score_row(predictor, FM_RESPONSE, probabilities);
    int32 best = fm_find_most_probable_class(schema, probabilities);
    return third_argument ? get_typed_label(predictor, fcinfo, best)
                          : fmpg_make_text(schema->classes[best]);
}

static Datum compute_probability(fmpg_predictor *predictor, FunctionCallInfo fcinfo,
                                 const NullableDatum *label)
{
    const fm_schema *schema = &predictor->model->schema;
    double probabilities[FM_MAX_CLASSES];
    fmpg_require_classes(predictor, "ml_proba");
    score_row(predictor, FM_RESPONSE, probabilities);
    if (label)
        return Float8GetDatum(probabilities[get_class_index(predictor, fcinfo, label->value)]);
    fm_order_probabilities_for_display(schema, probabilities);
    return fmpg_make_float8_array(probabilities, schema->n_classes);
}

static Datum compute_decision_score(fmpg_predictor *predictor, FunctionCallInfo fcinfo,
                                    const NullableDatum *label)
{
    const fm_schema *schema = &predictor->model->schema;
    double scores[FM_MAX_CLASSES];
    require_target(predictor);
    if (label)
        fmpg_require_classes(predictor, "ml_decision with a label");
    else if (schema->n_classes > 2)
        fm_fail(predictor->ctx, FM_INVALID_PARAMETER,
                "Pass one of ml_classes() as the third argument.",
                "ml_decision needs a label, since this model has %d classes", schema->n_classes);
    int32 index = label ? get_class_index(predictor, fcinfo, label->value) : FM_POSITIVE_CLASS;
    score_row(predictor, FM_DECISION, scores);
    return Float8GetDatum(fm_get_class_decision(predictor->model, scores, index));
}

static Datum compute_min_cost_class(fmpg_predictor *predictor, FunctionCallInfo fcinfo,
                                    const NullableDatum *costs)
{
    const fm_schema *schema = &predictor->model->schema;
    double probabilities[FM_MAX_CLASSES];
    bool is_stale;
    fmpg_require_classes(predictor, "ml_decide");
    argument_cache *cache = get_argument_cache(predictor, fcinfo, costs->value, &is_stale);
    if (is_stale) {
        fm_json cost_json = fmpg_convert_from_jsonb(predictor->ctx, costs->value);
        cache->costs = MemoryContextAlloc(cache->context,
                                          sizeof(double) * schema->n_classes * schema->n_classes);
        fm_parse_cost_matrix(predictor->ctx, schema, &cost_json, cache->costs);
        mark_cache_valid(cache, predictor, costs->value);
    }
    score_row(predictor, FM_RESPONSE, probabilities);
    return fmpg_make_text(
        schema->classes[fm_find_min_cost_class(schema, cache->costs, probabilities)]);
}

const fmpg_predict_function *fmpg_find_predict_function(const char *name, Oid third_argument_type)
{
    static const fmpg_predict_function functions[] = {
        {"ml_predict", compute_prediction, InvalidOid, FLOAT8OID},
        {"ml_classify", compute_class, InvalidOid, TEXTOID},
        {"ml_classify", compute_class, ANYELEMENTOID, ANYELEMENTOID},
        {"ml_proba", compute_probability, InvalidOid, FLOAT8ARRAYOID},
        {"ml_proba", compute_probability, TEXTOID, FLOAT8OID},
        {"ml_decision", compute_decision_score, InvalidOid, FLOAT8OID},
        {"ml_decision", compute_decision_score, TEXTOID, FLOAT8OID},
        {"ml_decide", compute_min_cost_class, JSONBOID, TEXTOID},
    };
    for (const fmpg_predict_function *candidate = functions;
         candidate < functions + lengthof(functions); candidate++)
        if (strcmp(candidate->name, name) == 0 &&
            (candidate->third_argument_type == third_argument_type ||
             (candidate->third_argument_type == ANYELEMENTOID && third_argument_type)))
            return candidate;
    return NULL;
}

/* Only the third argument of ml_classify() can be NULL here. The other functions are strict. */
static Datum call_predict_function(FunctionCallInfo fcinfo, fmpg_result_function *compute_result)
{
    fmpg_predictor *predictor = fmpg_get_predictor_with_row(fcinfo);
    if (!predictor)
        PG_RETURN_NULL();
    return compute_result(predictor, fcinfo, PG_NARGS() > 2 ? &fcinfo->args[2] : NULL);
}

PG_FUNCTION_INFO_V1(ml_predict);
Datum ml_predict(PG_FUNCTION_ARGS)
{
    return call_predict_function(fcinfo, compute_prediction);
}

PG_FUNCTION_INFO_V1(ml_classify);
Datum ml_classify(PG_FUNCTION_ARGS)
{
    return call_predict_function(fcinfo, compute_class);
}

PG_FUNCTION_INFO_V1(ml_proba);
Datum ml_proba(PG_FUNCTION_ARGS)
{
    return call_predict_function(fcinfo, compute_probability);
}

PG_FUNCTION_INFO_V1(ml_decision);
Datum ml_decision(PG_FUNCTION_ARGS)
{
    return call_predict_function(fcinfo, compute_decision_score);
}

PG_FUNCTION_INFO_V1(ml_decide);
Datum ml_decide(PG_FUNCTION_ARGS)
{
    return call_predict_function(fcinfo, compute_min_cost_class);
}
