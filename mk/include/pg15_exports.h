/*
 * Included ahead of the glue on PostgreSQL 15, whose headers do not mark an extension's entry
 * points as exported. Later versions do, so that everything else can be hidden.
 */
#define PGDLLEXPORT __attribute__((visibility("default")))

#include "postgres.h"
#include "fmgr.h"

extern PGDLLEXPORT void _PG_init(void);

#undef PG_FUNCTION_INFO_V1
#define PG_FUNCTION_INFO_V1(name)                                                                  \
    extern PGDLLEXPORT const Pg_finfo_record *pg_finfo_##name(void);                               \
    const Pg_finfo_record *pg_finfo_##name(void)                                                   \
    {                                                                                              \
        static const Pg_finfo_record record = {1};                                                 \
        return &record;                                                                            \
    }                                                                                              \
    extern PGDLLEXPORT Datum name(PG_FUNCTION_ARGS)
