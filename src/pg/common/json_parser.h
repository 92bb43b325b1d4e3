/* Parsing JSON text with PostgreSQL's parser. */
#ifndef FMPG_COMMON_JSON_PARSER_H
#define FMPG_COMMON_JSON_PARSER_H

#include "pg/common/glue.h"

/*
 * Parses `utf8` into values allocated on `ctx`. This avoids jsonb, whose size limit is too low for
 * large models.
 */
fm_json fmpg_parse_json_text(fm_context *ctx, const char *utf8);

#endif
