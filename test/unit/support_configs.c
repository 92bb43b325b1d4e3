/* The training configurations and the synthetic dataset of the fault tests and the fuzzers. */
#include "support_configs.h"

#include <stdlib.h>
#include <string.h>

#include "support.h"

#include "core/registry/learners.h"

const test_config test_configs[] = {
    {"linear", 0, ""},
    {"linear", 0, "alpha=0.05 l1_ratio=0.5"},
    {"linear", 0, "loss=huber"},
    {"linear", 0, "loss=quantile quantile=0.8"},
    {"linear", 0, "loss=poisson"},
    {"linear", 0, "solver=minibatch max_iter=3"},
    {"logistic", 2, ""},
    {"logistic", 2, "solver=gd max_iter=5"},
    {"logistic", 2, "pca=2"},
    {"logistic", 2, "basis.x1=spline:3"},
    {"logistic", 3, "alpha=0.01 l1_ratio=1"},
    {"svm", 2, ""},
    {"svm", 3, "loss=squared_hinge"},
    {"svm", 0, ""},
    {"svm", 3, "kernel=rbf"},
    {"svm", 0, "kernel=poly nu=0.5"},
    {"tree", 2, "pca=2 max_depth=4"},
    {"tree", 3, "class_weight=balanced"},
    {"tree", 0, "prune=cv max_depth=4"},
    {"forest", 3, "n_estimators=3"},
    {"forest", 0, "n_estimators=3 max_depth=4"},
    {"boosting", 2, "n_estimators=3"},
    {"boosting", 3, "n_estimators=2 subsample=0.8"},
    {"boosting", 0, "n_estimators=3 loss=absolute"},
    {"knn", 3, ""},
    {"knn", 0, "metric=manhattan vote=distance"},
    {"bayes", 3, ""},
    {"bayes", 2, "covariance=shared"},
    {"bayes", 3, "covariance=separate"},
    {"pca", -1, "n_components=2 whiten=true"},
};
const size_t n_test_configs = FM_LENGTH(test_configs);

static fm_json parse_value(const char *text)
{
    char *end;
    double number = strtod(text, &end);
    if (!*end)
        return fm_json_make_number(number);
    if (!strcmp(text, "true") || !strcmp(text, "false"))
        return fm_json_make_bool(*text == 't');
    return fm_json_make_text(text);
}

const fm_train_config *test_parse_config(fm_context *ctx, const test_config *config)
{
    fm_json *options = FM_NEW(ctx, fm_json, 1);
    *options = FM_OBJECT;
    char *rest = fm_strdup(ctx, config->options);
    for (char *path; (path = strsep(&rest, "=")) && rest;) {
        fm_json value = parse_value(strsep(&rest, " "));
        const char *key = strsep(&path, ".");
        if (path) { /* key.member=value */
            fm_json object = FM_OBJECT;
            fm_json_set(ctx, &object, path, value);
            value = object;
        }
        fm_json_set(ctx, options, key, value);
    }
    return fm_train_config_new(ctx, fm_find_learner(ctx, config->algorithm), options);
}

fm_dataset *test_create_mixed_dataset(fm_context *ctx, int32_t n_classes, size_t n_rows)
{
    static const int32_t n_levels[] = {0, 0, 0, 3};
    double *x = test_generate_normals(ctx, 4 * n_rows, 1);
    double *y = test_generate_normals(ctx, n_rows, 2);
    for (size_t i = 0; i < n_rows; i++) {
        double *row = &x[4 * i];
        row[3] = (double)(i % 3);
        double signal = row[0] - row[1] + 0.5 * (row[3] - 1) + 0.5 * y[i];
        if (i % 7 == 0)
            row[2] = NAN;
        y[i] = n_classes > 0 ? floor(n_classes / (1 + exp(-signal))) : exp(signal / 3);
    }
    return test_create_dataset(ctx, &(test_table){.n_rows = n_rows,
                                                  .n_features = 4,
                                                  .x = x,
                                                  .y = n_classes < 0 ? NULL : y,
                                                  .n_classes = FM_MAX(n_classes, 0),
                                                  .n_levels = n_levels});
}

fm_dataset *test_create_config_dataset(fm_context *ctx, const test_config *config, size_t n_rows)
{
    return config->is_raw ? test_create_raw_dataset(ctx, config->n_classes, n_rows)
                          : test_create_mixed_dataset(ctx, config->n_classes, n_rows);
}

fm_bytes test_train_model(fm_context *ctx, const test_config *config, size_t n_rows)
{
    const fm_dataset *data = test_create_config_dataset(ctx, config, n_rows);
    return fm_train(ctx, test_parse_config(ctx, config), data, NULL).model;
}
