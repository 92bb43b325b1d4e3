/* The fitmodel.* configuration parameters. */
#include "pg/common/settings.h"

#include <limits.h>
#include <sched.h>
#include <unistd.h>

#include "access/parallel.h"
#include "optimizer/cost.h"
#include "utils/guc.h"

#include "core/base/threads.h"

#define DEFAULT_MAX_THREADS 16

int fmpg_max_memory_kb = 2 << 20;
int fmpg_cache_size_kb = 256 << 10;
bool fmpg_enable_progress = true;

static int requested_threads;
static int max_threads = DEFAULT_MAX_THREADS;
static int max_isa = FM_ISA_AVX512;
static int n_cores;
static fm_isa detected_isa;

static const struct config_enum_entry isa_names[] = {{"baseline", FM_ISA_BASELINE, false},
                                                     {"avx2", FM_ISA_AVX2, false},
                                                     {"avx512", FM_ISA_AVX512, false},
                                                     {NULL, 0, false}};

static int count_usable_cores(void)
{
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
#endif
    return (int)Max(1, sysconf(_SC_NPROCESSORS_ONLN));
}

int fmpg_get_thread_count(void)
{
    if (IsParallelWorker())
        return 1;
    return Min(max_threads, requested_threads ? requested_threads
                                              : Min(n_cores, max_parallel_workers_per_gather + 1));
}

fm_isa fmpg_get_isa(void)
{
    return Min(detected_isa, (fm_isa)max_isa);
}

void fmpg_define_settings(void)
{
    n_cores = count_usable_cores();
    detected_isa = fm_detect_isa();
    DefineCustomIntVariable(
        "fitmodel.threads", "Number of threads for one fit or batch of predictions.",
        "0 uses the smaller of the core count and max_parallel_workers_per_gather + 1.",
        &requested_threads, 0, 0, FM_MAX_THREADS, PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomIntVariable("fitmodel.max_threads", "Upper limit on fitmodel.threads.", NULL,
                            &max_threads, DEFAULT_MAX_THREADS, 1, FM_MAX_THREADS, PGC_SUSET, 0,
                            NULL, NULL, NULL);
    DefineCustomIntVariable("fitmodel.max_memory",
                            "Maximum memory for one statement, summed over all groups.", NULL,
                            &fmpg_max_memory_kb, fmpg_max_memory_kb, 64, MAX_KILOBYTES, PGC_USERSET,
                            GUC_UNIT_KB, NULL, NULL, NULL);
    DefineCustomIntVariable("fitmodel.cache_size",
                            "Maximum memory for decoded models, per connection.", NULL,
                            &fmpg_cache_size_kb, fmpg_cache_size_kb, 0, MAX_KILOBYTES, PGC_USERSET,
                            GUC_UNIT_KB, NULL, NULL, NULL);
    DefineCustomBoolVariable("fitmodel.progress", "Sends a NOTICE every few seconds of a long fit.",
                             NULL, &fmpg_enable_progress, true, PGC_USERSET, 0, NULL, NULL, NULL);
    DefineCustomEnumVariable("fitmodel.instruction_set",
                             "The widest instruction set to use, if the processor supports it.",
                             NULL, &max_isa, FM_ISA_AVX512, isa_names, PGC_USERSET, 0, NULL, NULL,
                             NULL);
    MarkGUCPrefixReserved("fitmodel");
}
