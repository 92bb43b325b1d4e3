/* Rejecting model lookups by name inside CHECK constraints. */
#ifndef FMPG_CATALOG_CONSTRAINT_GUARD_H
#define FMPG_CATALOG_CONSTRAINT_GUARD_H

#include "pg/common/glue.h"

/* Raises an error if `call`, which looks up a model by name, belongs to a CHECK constraint. */
void fmpg_reject_lookup_in_check_constraint(const FmgrInfo *call);

#endif
