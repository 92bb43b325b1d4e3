/* Encoding a JSON column, tags or a sparse vector as features of a trained model. */
#ifndef FMPG_INPUT_DOCUMENT_ENCODER_H
#define FMPG_INPUT_DOCUMENT_ENCODER_H

#include "pg/input/value_encoder.h"

/* These encode a JSON column into its features from x[first] on. The first returns their count. */
int32 fmpg_encode_json_column(fm_heap *heap, const fmpg_input_schema *input_schema, int32 first,
                              const JsonbValue *root, double *x);
void fmpg_encode_json_datum(fm_heap *heap, const fmpg_input_schema *input_schema, int32 first,
                            const fmpg_column_binding *binding, Datum value, double *x);

/* These return the cell of the FM_SPARSE feature `index`. `value` is not a JSON null. */
double fmpg_encode_sparse_datum(fm_heap *heap, const fmpg_input_schema *input_schema, int32 index,
                                const fmpg_column_binding *binding, Datum value);
double fmpg_encode_sparse_json(fm_heap *heap, const fmpg_input_schema *input_schema, int32 index,
                               const JsonbValue *value);

#endif
