/* The scoring functions, as shared by their row, unpacked-column and batch forms. */
#ifndef FMPG_PREDICT_PREDICT_H
#define FMPG_PREDICT_PREDICT_H

#include "pg/predict/predictor.h"

/*
 * Computes the SQL result for the encoded row predictor->x. `third_argument` is NULL if the
 * function has none.
 */
typedef Datum fmpg_result_function(fmpg_predictor *predictor, FunctionCallInfo fcinfo,
                                   const NullableDatum *third_argument);

typedef struct fmpg_predict_function {
    const char *name;
    fmpg_result_function *compute_result;
    Oid third_argument_type; /* InvalidOid if absent; ANYELEMENTOID for any type */
    Oid result_type;         /* ANYELEMENTOID for the third argument's type */
} fmpg_predict_function;

/* NULL if there is no such scoring function. */
const fmpg_predict_function *fmpg_find_predict_function(const char *name, Oid third_argument_type);

/*
 * The index of the prediction among the model's responses. Raises an error unless the model is a
 * regressor or a binary classifier.
 */
int32 fmpg_require_prediction_index(const fmpg_predictor *predictor);
void fmpg_require_classes(const fmpg_predictor *predictor, const char *function_name);

#endif
