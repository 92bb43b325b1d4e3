/* Reports a failed FM_ASSERT(). */
#include "core/base/assert.h"

#include <stdio.h>
#include <stdlib.h>

void fm_report_assertion_failure(const char *condition, const char *file, int line)
{
    /* The format of PostgreSQL's Assert(), which scripts/check-server-log looks for. */
    fprintf(stderr, "TRAP: failed FM_ASSERT(\"%s\"), File: \"%s\", Line: %d\n", condition, file,
            line);
    abort();
}
