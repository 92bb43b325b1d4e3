/*
 * Vector types: pgvector's, which are read without linking to it, and any other with a cast to
 * real[]. Results are allocated in the current memory context.
 */
#ifndef FMPG_INPUT_VECTORS_H
#define FMPG_INPUT_VECTORS_H

#include "pg/input/column_binding.h"

/* The binding of `type`, which is not a domain. Unsupported unless it is a vector type. */
fmpg_column_binding fmpg_bind_vector(Oid type);

/* fmpg_convert_array() for a binding that has a vector_format. */
int fmpg_convert_vector(const fmpg_column_binding *binding, Datum vector, double *out, int count);
/* The same for a vector's text form, such as `[1,2]`. Returns -1 on invalid syntax. */
int fmpg_parse_vector(const char *text, double *out, int count);

typedef struct fmpg_sparse_value {
    int32 dimension;
    fm_sparse_vector non_zeros;
} fmpg_sparse_value;

fmpg_sparse_value fmpg_convert_sparsevec(Datum sparsevec);
/* Parses the text form, such as `{1:0.5,7:2}/10`. False unless it is valid, with sorted indexes. */
bool fmpg_parse_sparsevec(const char *text, fmpg_sparse_value *out);

#endif
