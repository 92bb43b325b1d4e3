/* Local wall-clock time in a named zone, by PostgreSQL's time zone database. */
#ifndef FMPG_INPUT_TIME_ZONE_H
#define FMPG_INPUT_TIME_ZONE_H

#include "pg/common/prelude.h"

#include "pgtime.h"

/*
 * The zone of a name in pg_timezone_names, which lasts as long as the backend. NULL, which stands
 * for UTC, if `name` is NULL. Fails if there is no such zone.
 */
const pg_tz *fmpg_find_time_zone(fm_context *ctx, const char *name);

/* From seconds since 1970 UTC to seconds since 1970 local time. NaN and infinity are preserved. */
double fmpg_localize_time(const pg_tz *zone, double seconds);

#endif
