/* Reads a source into a dataset that can be split. The dataset lasts as long as `ctx`. */
#ifndef FMPG_SELECTION_SOURCE_DATASET_H
#define FMPG_SELECTION_SOURCE_DATASET_H

#include "pg/input/source.h"

/*
 * The rows to train on, read by the config's column options, with their keys and row ids. Raises
 * an error if no row is usable. Rows past the memory budget are spilled.
 */
fm_dataset *fmpg_read_source(fm_context *ctx, const fmpg_source *source,
                             const fm_train_config *config);

#endif
