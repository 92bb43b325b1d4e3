/* The headers that every file in src/pg needs. postgres.h must precede all other includes. */
#ifndef FMPG_COMMON_PRELUDE_H
#define FMPG_COMMON_PRELUDE_H

#include "postgres.h"

#include "fmgr.h"
#include "utils/memutils.h"
#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

#include "core/base/assert.h"
#include "core/base/json.h"
#include "core/base/serialization.h"

#endif
