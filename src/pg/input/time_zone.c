/* Looks up time zones, and applies their UTC offsets. */
#include "pg/input/time_zone.h"

#include <math.h>

const pg_tz *fmpg_find_time_zone(fm_context *ctx, const char *name)
{
    if (!name)
        return NULL;
    pg_tz *zone = pg_tzset(name);
    if (!zone || !pg_tz_acceptable(zone))
        fm_fail(ctx, FM_INVALID_PARAMETER,
                "Set option \"timezone\" to a name in pg_timezone_names, such as Europe/Berlin.",
                "time zone \"%s\" is not recognized", name);
    return zone;
}

double fmpg_localize_time(const pg_tz *zone, double seconds)
{
    if (!zone || !isfinite(seconds))
        return seconds;
    const pg_time_t whole_seconds = (pg_time_t)floor(seconds);
    const struct pg_tm *parts = pg_localtime(&whole_seconds, zone);
    return parts ? seconds + (double)parts->tm_gmtoff : seconds;
}
