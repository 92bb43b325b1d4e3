/* Reporting the core's errors and progress with ereport(). The state lasts for one statement. */
#ifndef FMPG_COMMON_MESSAGES_H
#define FMPG_COMMON_MESSAGES_H

#include "pg/common/prelude.h"

/* Raises `error` with the SQLSTATE of its code. */
_Noreturn void fmpg_raise_error(const fm_error *error);

/* Sends a NOTICE or WARNING at most once per statement. The text is UTF-8; `hint` may be NULL. */
void fmpg_report_once(int level, const char *message, const char *hint);

/* Sends a NOTICE every few seconds. `fraction` and `loss` are NaN if they are unknown. */
void fmpg_report_progress(fm_context *ctx, const char *phase_name, double fraction, double loss);

#endif
