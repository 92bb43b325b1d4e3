/*
 * The fitmodel.* settings. They limit resources. Only instruction_set can change a result, through
 * rounding.
 */
#ifndef FMPG_COMMON_SETTINGS_H
#define FMPG_COMMON_SETTINGS_H

#include "pg/common/glue.h"

extern int fmpg_max_memory_kb;
extern int fmpg_cache_size_kb;
extern bool fmpg_enable_progress;

int fmpg_get_thread_count(void);
fm_isa fmpg_get_isa(void);

void fmpg_define_settings(void);

#endif
