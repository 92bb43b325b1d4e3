/* The umbrella header for files that implement SQL functions. */
#ifndef FMPG_COMMON_GLUE_H
#define FMPG_COMMON_GLUE_H

#include "pg/common/context.h"
#include "pg/common/convert.h"
#include "pg/common/extension_schema.h"
#include "pg/common/function_args.h"
#include "pg/common/messages.h"
#include "pg/common/results.h"

#endif
