/* libFuzzer's entry points. At startup, writes the seeds to FITMODEL_CORPUS if it is set. */
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>

#define MEMORY_LIMIT ((size_t)64 << 20)
/* Some valid inputs run for a long time, so interrupt them after this many checks. */
#define MAX_INTERRUPT_CHECKS 3000

void fuzz_add_seed(fm_bytes seed)
{
    static int count;
    char path[4096];
    snprintf(path, sizeof path, "%s/seed-%d", getenv("FITMODEL_CORPUS"), count++);
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(seed.data, 1, seed.size, file) != seed.size || fclose(file)) {
        perror(path);
        exit(1);
    }
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    if (getenv("FITMODEL_CORPUS")) {
        fm_context *ctx = test_context_new(FM_ISA_BASELINE, 1);
        fuzz_make_seeds(ctx);
        test_context_free(ctx);
    }
    return 0;
}

fm_bytes fuzz_fix_header(fm_context *ctx, fm_bytes input)
{
    void *copy = fm_memdup(ctx, input.data, input.size, 1);
    if (input.size >= FM_HEADER_BYTES)
        fm_update_header(copy, input.size);
    return (fm_bytes){copy, input.size};
}

static void run_input(fm_context *ctx, void *input)
{
    fuzz_run_input(ctx, *(fm_bytes *)input);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fm_context *ctx = test_context_new(size / 8 % 2 ? FM_ISA_BASELINE : fm_detect_isa(), 1);
    ctx->platform->memory_limit = MEMORY_LIMIT;
    test_get_platform(ctx)->interrupting_poll = MAX_INTERRUPT_CHECKS;
    test_run(ctx, run_input, &(fm_bytes){data, size});
    test_context_free(ctx);
    return 0;
}
