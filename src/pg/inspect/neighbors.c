/* ml_neighbors(): the training rows of a kNN model that are nearest to a given row. */
#include "pg/predict/predictor.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "core/algorithms/neighbors/model.h"

#define KEY_COLUMN 3 /* the last result column */

/* Like fmpg_return_rows(), but parses each key with the input function of its column's type. */
static Datum return_rows_with_keys(FunctionCallInfo fcinfo, const fm_json *rows)
{
    const ReturnSetInfo *result_info = (ReturnSetInfo *)fcinfo->resultinfo;
    InitMaterializedSRF(fcinfo, 0);
    TupleDesc tuple_desc = result_info->setDesc;
    FM_ASSERT(tuple_desc->natts == KEY_COLUMN + 1);
    Oid input_function, input_parameter;
    getTypeInputInfo(TupleDescAttr(tuple_desc, KEY_COLUMN)->atttypid, &input_function,
                     &input_parameter);
    FmgrInfo input;
    fmgr_info(input_function, &input);
    for (const fm_json *row = rows->items; row < rows->items + rows->count; row++) {
        Datum values[KEY_COLUMN + 1];
        bool nulls[KEY_COLUMN + 1];
        CHECK_FOR_INTERRUPTS();
        for (int i = 0; i < KEY_COLUMN; i++)
            values[i] = fmpg_convert_result_field(
                &row->items[i], TupleDescAttr(tuple_desc, i)->atttypid, &nulls[i]);
        nulls[KEY_COLUMN] = row->items[KEY_COLUMN].type == FM_JSON_NULL;
        char *key =
            nulls[KEY_COLUMN] ? NULL : pstrdup(fmpg_convert_from_utf8(row->items[KEY_COLUMN].text));
        values[KEY_COLUMN] = InputFunctionCall(&input, key, input_parameter, -1);
        tuplestore_putvalues(result_info->setResult, tuple_desc, values, nulls);
    }
    return 0;
}

FMPG_SCOPED_FUNCTION(fmpg_neighbors)
{
    const bool with_keys = PG_NARGS() > 2;
    fmpg_predictor *predictor = fmpg_get_predictor_with_row(fcinfo);
    fm_json rows =
        predictor ? fm_find_neighbors(ctx, predictor->model, predictor->x, with_keys) : FM_ARRAY;
    return with_keys ? return_rows_with_keys(fcinfo, &rows) : fmpg_return_rows(fcinfo, &rows);
}
