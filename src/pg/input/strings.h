/* Strings as the core reads them. Results are allocated in the current memory context. */
#ifndef FMPG_INPUT_STRINGS_H
#define FMPG_INPUT_STRINGS_H

#include "pg/common/prelude.h"

/* From the database encoding. Returns `string` itself if it needs no change. */
fm_bytes fmpg_convert_bytes_to_utf8(fm_bytes string);

/* Valid UTF-8 in Unicode normalization form C. Returns `utf8` itself if it has that form. */
fm_bytes fmpg_normalize_unicode(fm_bytes utf8);

/* The lexemes, once per position and in that order, between spaces, in the database encoding. */
fm_bytes fmpg_join_lexemes(Datum tsvector);

#endif
