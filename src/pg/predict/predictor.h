/*
 * A call site's decoded model and row encoder. The state lives in fn_extra and is validated on
 * every call, so a model is decoded once and is never stale.
 */
#ifndef FMPG_PREDICT_PREDICTOR_H
#define FMPG_PREDICT_PREDICTOR_H

#include "pg/common/glue.h"

#include "nodes/nodes.h"

#include "core/model/model.h"

typedef struct fmpg_predictor {
    fm_context *ctx; /* scratch memory for one row or block; it cannot spill */
    const fm_model *model;
    double *x;               /* buffer for one encoded row */
    uint64 model_generation; /* incremented whenever the model changes */
    void *function_state;    /* the calling function's replacement for fn_extra */
    struct fmpg_encoder *encoder;
    const struct fmpg_predict_function *predict_function; /* set by _ml_score */
} fmpg_predictor;

/* The expression of argument `arg`. NULL if the call has no expression tree. */
Node *fmpg_get_argument_expression(FunctionCallInfo fcinfo, int arg);

/*
 * The predictor for argument `arg`, which is a bytea model or the name of a stored model. Returns
 * NULL if the argument is NULL. The model is valid until the next call.
 */
fmpg_predictor *fmpg_get_predictor(FunctionCallInfo fcinfo, int arg);
/* The same for a non-NULL Datum that is not in `fcinfo`, as in a window function. */
fmpg_predictor *fmpg_get_predictor_for_datum(FunctionCallInfo fcinfo, int arg, Datum model);
/*
 * For the arguments (model, x, ...): fmpg_get_predictor(), with x encoded into predictor->x.
 * Returns NULL if either is NULL.
 */
fmpg_predictor *fmpg_get_predictor_with_row(FunctionCallInfo fcinfo);

/* Encodes the row, JSON value or array of argument `arg` into `x`. False for a JSON null. */
bool fmpg_encode_argument(fmpg_predictor *predictor, int arg, Datum value, double *x);
/*
 * The same into predictor->x. *y receives the target of the row or JSON object: a number, a class
 * index, FM_UNSEEN for a label that the model lacks, or NaN for NULL.
 */
bool fmpg_encode_argument_with_target(fmpg_predictor *predictor, int arg, Datum value, double *y);

#endif
