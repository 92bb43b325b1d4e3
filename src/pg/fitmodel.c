/* The module's entry point. */
#include "pg/catalog/model_source.h"
#include "pg/common/settings.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void); // NOLINT(bugprone-reserved-identifier): PostgreSQL's name

void _PG_init(void) // NOLINT(bugprone-reserved-identifier)
{
    fmpg_define_settings();
    fmpg_track_running_query();
}
