/* The schema that the extension is installed in. It is cached until the catalogs change. */
#ifndef FMPG_COMMON_EXTENSION_SCHEMA_H
#define FMPG_COMMON_EXTENSION_SCHEMA_H

#include "pg/common/prelude.h"

/*
 * The quoted name, for SQL text. The string is never freed, and its address changes only when the
 * name does.
 */
const char *fmpg_get_extension_schema(void);
Oid fmpg_get_extension_schema_oid(void);

#endif
