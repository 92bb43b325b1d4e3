/*
 * ml_predict_batch() and ml_classify_batch(): window functions that read ahead in the partition and
 * score a block of rows at once.
 */
#include "pg/predict/predict.h"

#include "miscadmin.h"
#include "utils/datum.h"
#include "windowapi.h"

#include "core/base/assert.h"

#define MAX_BLOCK_ROWS 8192
#define MAX_REFERENCED_BYTES ((size_t)16 << 20) /* of a block's strings and sparse vectors */
#define BLOCK_NANOSECONDS 2e7 /* scoring time that amortizes starting the threads */

/* The partition positions [first, end) of the current block. Kept in partition-local memory. */
typedef struct block_range {
    int64 first, end;
} block_range;

/* The call site's current block, in fn_mcxt. A result is a prediction or a class index. */
typedef struct result_block {
    MemoryContext row_context;
    double results[MAX_BLOCK_ROWS];
    bool is_null[MAX_BLOCK_ROWS];
} result_block;

/* Rows that are read ahead stay in the window's tuplestore, which should fit in work_mem. */
static int choose_block_rows(const fm_model *model)
{
    double row_bytes = 200 + 16.0 * model->schema.n_features;
    double rows = Min(work_mem * 512.0 / row_bytes, BLOCK_NANOSECONDS / model->row_cost);
    return (int)Min(MAX_BLOCK_ROWS, Max(rows, 512)) / 512 * 512;
}

static Datum get_argument_at_offset(WindowObject window, int arg, int offset, bool *is_null,
                                    bool *is_outside_partition)
{
    return WinGetFuncArgInPartition(window, arg, offset, WINDOW_SEEK_CURRENT, false, is_null,
                                    is_outside_partition);
}

static bool has_constant_model(FunctionCallInfo fcinfo)
{
    Node *expression = fmpg_get_argument_expression(fcinfo, 0);
    return IsA(expression, Const) || IsA(expression, Param);
}

static bool has_same_model(WindowObject window, int offset, Datum model)
{
    bool is_null, is_outside_partition;
    Datum other = get_argument_at_offset(window, 0, offset, &is_null, &is_outside_partition);
    const char *bytes = DatumGetPointer(model), *other_bytes = DatumGetPointer(other);
    return !is_null && !is_outside_partition && VARSIZE_ANY(bytes) == VARSIZE_ANY(other_bytes) &&
           memcmp(bytes, other_bytes, VARSIZE_ANY(bytes)) == 0;
}

/*
 * Encodes up to max_rows consecutive rows that have the current row's model. NULL rows are marked
 * in the block and take no space in `x`. Returns the number of rows read, including those.
 */
static int encode_block(FunctionCallInfo fcinfo, fmpg_predictor *predictor, Datum model,
                        int max_rows, double *x)
{
    WindowObject window = PG_WINDOW_OBJECT();
    result_block *block = predictor->function_state;
    bool is_constant = has_constant_model(fcinfo);
    MemoryContext old_context = MemoryContextSwitchTo(block->row_context);
    const size_t available_bytes = fm_get_available_memory(predictor->ctx);
    const size_t min_available_bytes =
        available_bytes - Min(available_bytes / 4, MAX_REFERENCED_BYTES);
    int count = 0;
    FM_ASSERT(max_rows > 0 && max_rows <= MAX_BLOCK_ROWS);
    for (bool is_outside_partition = false; count < max_rows; count++) {
        CHECK_FOR_INTERRUPTS();
        MemoryContextReset(block->row_context);
        if (count && (fm_get_available_memory(predictor->ctx) < min_available_bytes ||
                      (!is_constant && !has_same_model(window, count, model))))
            break;
        Datum row =
            get_argument_at_offset(window, 1, count, &block->is_null[count], &is_outside_partition);
        if (is_outside_partition)
            break;
        if (!block->is_null[count])
            block->is_null[count] = !fmpg_encode_argument(predictor, 1, row, x);
        if (!block->is_null[count])
            x += predictor->model->schema.n_features;
    }
    MemoryContextSwitchTo(old_context);
    return count;
}

static int score_block(FunctionCallInfo fcinfo, fmpg_predictor *predictor, Datum model_datum,
                       bool returns_class)
{
    const fm_model *model = predictor->model;
    int32 prediction_index = returns_class ? 0 : fmpg_require_prediction_index(predictor);
    if (returns_class)
        fmpg_require_classes(predictor, "ml_classify_batch");
    if (!predictor->function_state) {
        MemoryContext context = fcinfo->flinfo->fn_mcxt;
        result_block *new_block = MemoryContextAlloc(context, sizeof(result_block));
        new_block->row_context =
            AllocSetContextCreate(context, "fitmodel row", ALLOCSET_DEFAULT_SIZES);
        predictor->function_state = new_block;
    }
    result_block *block = predictor->function_state;
    size_t max_rows = choose_block_rows(model), stride = model->schema.n_features, n_scored = 0;
    double *x = fm_allocate_rows(predictor->ctx, max_rows, stride);
    int count = encode_block(fcinfo, predictor, model_datum, (int)max_rows, x);
    for (int i = 0; i < count; i++)
        n_scored += !block->is_null[i];
    double *responses = FM_NEW(predictor->ctx, double, n_scored * model->n_responses);
    fm_model_score(predictor->ctx, model, x, stride, n_scored, FM_RESPONSE, responses);
    fmpg_join_threads();
    for (int i = 0; i < count; i++) {
        if (!block->is_null[i]) {
            block->results[i] = returns_class
                                    ? fm_find_most_probable_class(&model->schema, responses)
                                    : responses[prediction_index];
            responses += model->n_responses;
        }
    }
    fm_release_to_mark(predictor->ctx, 0);
    return count;
}

static Datum get_next_result(FunctionCallInfo fcinfo, bool returns_class)
{
    WindowObject window = PG_WINDOW_OBJECT();
    block_range *range = WinGetPartitionLocalMemory(window, sizeof(block_range));
    int64 position = WinGetCurrentPosition(window);
    if (position >= range->end) {
        bool is_null;
        WinSetMarkPosition(window, position);
        Datum model = WinGetFuncArgCurrent(window, 0, &is_null);
        if (is_null)
            PG_RETURN_NULL();
        /* Reading ahead may overwrite the Datum. */
        if (!has_constant_model(fcinfo))
            model = datumCopy(model, false, -1);
        int count = score_block(fcinfo, fmpg_get_predictor_for_datum(fcinfo, 0, model), model,
                                returns_class);
        FM_ASSERT(count > 0);
        *range = (block_range){position, position + count};
    }
    const fmpg_predictor *predictor = fcinfo->flinfo->fn_extra;
    const result_block *block = predictor->function_state;
    int64 index = position - range->first;
    FM_ASSERT(index >= 0 && index < MAX_BLOCK_ROWS);
    if (block->is_null[index])
        PG_RETURN_NULL();
    return returns_class
               ? fmpg_make_text(predictor->model->schema.classes[(int32)block->results[index]])
               : Float8GetDatum(block->results[index]);
}

PG_FUNCTION_INFO_V1(ml_predict_batch);
Datum ml_predict_batch(PG_FUNCTION_ARGS)
{
    return get_next_result(fcinfo, false);
}

PG_FUNCTION_INFO_V1(ml_classify_batch);
Datum ml_classify_batch(PG_FUNCTION_ARGS)
{
    return get_next_result(fcinfo, true);
}
