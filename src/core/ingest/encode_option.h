/* The option "encode": its values, and the encodings that each kind of column allows. */
#ifndef FM_INGEST_ENCODE_OPTION_H
#define FM_INGEST_ENCODE_OPTION_H

#include "core/ingest/layout.h"

static inline bool fm_is_level_encoding(fm_encoding encoding)
{
    return encoding == FM_ENCODE_CATEGORY || encoding == FM_ENCODE_TARGET;
}

/* `member` is a member of the option, or NULL for FM_ENCODE_AUTO. Fails on an invalid value. */
fm_encoding fm_parse_encoding(fm_context *ctx, const fm_json *member);
/* Fails unless the values of `column`, which may describe a JSON path, can have `encoding`. */
void fm_check_encoding(fm_context *ctx, const fm_column *column, fm_encoding encoding);
/* Checks the members that name JSON paths against `schema`, whose documents are expanded. */
void fm_check_path_encodings(fm_context *ctx, const fm_layout *layout, const fm_schema *schema);
/* Whether `column` holds JSON, and `name` starts with its name and a period. */
bool fm_is_path_of_column(const char *name, const fm_column *column);

#endif
