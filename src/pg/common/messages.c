/* Turns the core's errors, notices and progress reports into PostgreSQL messages. */
#include "pg/common/messages.h"

#include <math.h>

#include "access/xact.h"
#include "common/hashfn.h"
#include "utils/timestamp.h"

#include "pg/common/convert.h"
#include "pg/common/settings.h"

#define PROGRESS_DELAY_SECONDS 3
#define PROGRESS_INTERVAL_SECONDS 5
#define MAX_NOTICES 20 /* distinct messages per statement */

void fmpg_raise_error(const fm_error *error)
{
    static const int sqlstates[] = {
        [FM_INVALID_PARAMETER] = ERRCODE_INVALID_PARAMETER_VALUE,
        [FM_DATA_EXCEPTION] = ERRCODE_DATA_EXCEPTION,
        [FM_DATATYPE_MISMATCH] = ERRCODE_DATATYPE_MISMATCH,
        [FM_UNDEFINED_COLUMN] = ERRCODE_UNDEFINED_COLUMN,
        [FM_CORRUPT_DATA] = ERRCODE_DATA_CORRUPTED,
        [FM_UNSUPPORTED] = ERRCODE_FEATURE_NOT_SUPPORTED,
        [FM_LIMIT_EXCEEDED] = ERRCODE_PROGRAM_LIMIT_EXCEEDED,
        [FM_OUT_OF_MEMORY] = ERRCODE_OUT_OF_MEMORY,
    };
    FM_ASSERT((size_t)error->code < lengthof(sqlstates));
    const char *message = fmpg_convert_from_utf8(error->message);
    const char *detail = fmpg_convert_from_utf8(error->detail);
    const char *hint = fmpg_convert_from_utf8(error->hint);
    ereport(ERROR, errcode(sqlstates[error->code]), errmsg_internal("%s", message),
            *detail ? errdetail_internal("%s", detail) : 0, *hint ? errhint("%s", hint) : 0);
    pg_unreachable();
}

void fmpg_report_once(int level, const char *message, const char *hint)
{
    static TimestampTz statement_start;
    static uint32 sent_hashes[2 * MAX_NOTICES];
    static int n_sent;

    FM_ASSERT(level == NOTICE || level == WARNING);
    if (statement_start != GetCurrentStatementStartTimestamp())
        n_sent = 0;
    statement_start = GetCurrentStatementStartTimestamp();
    uint32 hash = hash_bytes((const unsigned char *)message, (int)strlen(message));
    for (int i = 0; i < n_sent; i++)
        if (sent_hashes[i] == hash)
            return;
    if (n_sent >= (level == NOTICE ? MAX_NOTICES : (int)lengthof(sent_hashes)))
        return;
    sent_hashes[n_sent++] = hash;
    message = fmpg_convert_from_utf8(message);
    hint = hint ? fmpg_convert_from_utf8(hint) : NULL;
    ereport(level, errmsg_internal("%s", message), hint ? errhint("%s", hint) : 0,
            n_sent == MAX_NOTICES ? errdetail("This statement sends no further notices.") : 0);
}

void fmpg_report_progress(fm_context *ctx, const char *phase_name, double fraction, double loss)
{
    static struct {
        TimestampTz statement_start;
        char phase_name[NAMEDATALEN];
        double first_fraction, last_fraction;
        TimestampTz start, next_report;
    } phase;

    if (!fmpg_enable_progress)
        return;
    TimestampTz now = GetCurrentTimestamp();
    if (phase.statement_start != GetCurrentStatementStartTimestamp() ||
        fraction < phase.last_fraction ||
        strncmp(phase.phase_name, phase_name, sizeof phase.phase_name - 1) != 0) {
        phase.statement_start = GetCurrentStatementStartTimestamp();
        strlcpy(phase.phase_name, phase_name, sizeof phase.phase_name);
        phase.first_fraction = fraction;
        phase.start = now;
        phase.next_report = now + PROGRESS_DELAY_SECONDS * USECS_PER_SEC;
    }
    phase.last_fraction = fraction;
    if (now < phase.next_report || fraction >= 1)
        return;
    phase.next_report = now + PROGRESS_INTERVAL_SECONDS * USECS_PER_SEC;
    double elapsed_seconds = (double)(now - phase.start) / USECS_PER_SEC;
    double remaining_seconds = elapsed_seconds * (1 - fraction) / (fraction - phase.first_fraction);
    ereport(NOTICE,
            errmsg("%s: %s%s%s", phase_name,
                   isnan(fraction) ? psprintf("%.0f s so far", elapsed_seconds)
                                   : psprintf("%.0f%% done", floor(100 * fraction)),
                   isfinite(loss) ? psprintf(", loss %.5g", loss) : "",
                   isfinite(remaining_seconds)
                       ? psprintf(", about %.0f s left", ceil(remaining_seconds))
                       : ""),
            errhidecontext(true));
}
