/* Support code for the libFuzzer targets. Each fuzz_NAME.c defines the first two functions. */
#ifndef FM_FUZZ_H
#define FM_FUZZ_H

#include "../unit/support.h"
#include "../unit/support_configs.h"

#include "core/ingest/collector.h"

/* Processes one input. It may fail on the context, but must not crash, hang or leak. */
void fuzz_run_input(fm_context *ctx, fm_bytes input);
/* Calls fuzz_add_seed() for each valid input of the initial corpus. */
void fuzz_make_seeds(fm_context *ctx);

void fuzz_add_seed(fm_bytes seed);
/* An aligned copy with a correct length and checksum, so that it passes the header checks. */
fm_bytes fuzz_fix_header(fm_context *ctx, fm_bytes input);
/* Loads a model and scores, explains, describes, plots and exports it. */
void fuzz_exercise_model(fm_context *ctx, fm_bytes bytes);
/* For LLVMFuzzerCustomMutator(): changes, resizes or drops a field, and keeps the framing. */
size_t fuzz_mutate_fields(uint8_t *data, size_t size, size_t max_size, unsigned seed);
fm_json fuzz_parse_json(fm_context *ctx, const char *text);
/* The layout of a table with a numeric, a categorical and an array column. */
const fm_layout *fuzz_build_layout(fm_context *ctx, const test_config *config,
                                   fm_storage_mode storage_mode);
/* Adds a synthetic row, which is valid for any layout. */
void fuzz_collect_row(fm_collector *collector, int row_index);

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

#endif
