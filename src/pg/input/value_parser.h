/* Parsing the text form of a value that a model reads as a number. */
#ifndef FMPG_INPUT_VALUE_PARSER_H
#define FMPG_INPUT_VALUE_PARSER_H

#include "pg/input/time_zone.h"

#include "core/data/schema.h"

/*
 * Parses UTF-8 `text` as the number of a feature whose column had `source_type` in training, and
 * returns false on invalid syntax. Money, times of day and intervals go through PostgreSQL's input
 * functions, which raise an error instead, with `column_name` as its context. A timestamp with a
 * UTC offset becomes the local time in `zone`, and one without is local already.
 */
bool fmpg_parse_number(fm_source_type source_type, const char *column_name, const char *text,
                       const pg_tz *zone, double *number);

/* Names the column in PostgreSQL's errors, until error_context_stack is set to context->previous.
 */
void fmpg_push_column_context(ErrorContextCallback *context, const char *column_name);

#endif
