/* Conversion of PostgreSQL's numeric type to double. */
#ifndef FMPG_COMMON_NUMERIC_H
#define FMPG_COMMON_NUMERIC_H

#include "pg/common/prelude.h"

/* Correctly rounded. A value outside the range of double becomes infinity or 0. */
double fmpg_convert_numeric(Datum numeric);

#endif
