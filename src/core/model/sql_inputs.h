/*
 * Definitions that encode a model's columns in exported SQL, as scoring does. The functions bind
 * features to the definitions, so the schema must be a private copy.
 */
#ifndef FM_MODEL_SQL_INPUTS_H
#define FM_MODEL_SQL_INPUTS_H

#include "core/model/sql_columns.h"
#include "core/model/sql_query.h"

/*
 * Binds the features that sql_columns.h cannot read from their columns, and with `has_stages`
 * every category and ordinal. Fails for text and sparse vectors. If the schema rejects unseen
 * values, returns the name of a definition that is NULL or raises that error; otherwise NULL.
 */
const char *fm_sql_define_inputs(fm_sql_query *query, fm_schema *schema, bool has_stages);
/* The name of a definition with the float8 value of a number or an ordinal. */
const char *fm_sql_define_value(fm_sql_query *query, const fm_feature *feature);

#endif
