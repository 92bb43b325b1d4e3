/*
 * Training configurations that together cover every learner, solver and model kind, and a dataset
 * to train them on. Results are allocated on `ctx`.
 */
#ifndef FM_TEST_SUPPORT_CONFIGS_H
#define FM_TEST_SUPPORT_CONFIGS_H

#include "core/train/learner.h"

typedef struct test_config {
    const char *algorithm;
    int32_t n_classes;   /* 0 for regression, -1 for no target */
    const char *options; /* as in "kernel=rbf c=10" */
    bool is_raw;         /* it trains on test_create_raw_dataset() */
} test_config;

extern const test_config test_configs[];
extern const size_t n_test_configs;
/* Together these cover every stage that the data can call for. */
extern const test_config test_raw_configs[];
extern const size_t n_test_raw_configs;

const fm_train_config *test_parse_config(fm_context *ctx, const test_config *config);
/* Has three numeric features, one with NULLs, and a categorical one. A regression target is > 0. */
fm_dataset *test_create_mixed_dataset(fm_context *ctx, int32_t n_classes, size_t n_rows);
/* Has a timestamp with a trend, prose, tags in JSON, two keys and a sparse vector. */
fm_dataset *test_create_raw_dataset(fm_context *ctx, int32_t n_classes, size_t n_rows);
fm_dataset *test_create_config_dataset(fm_context *ctx, const test_config *config, size_t n_rows);
fm_bytes test_train_model(fm_context *ctx, const test_config *config, size_t n_rows);

#endif
