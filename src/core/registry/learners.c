/* The built-in learners, and the listings of them and their options. */
#include "core/registry/learners.h"

#include <string.h>

#include "core/algorithms/bayes/learner.h"
#include "core/algorithms/linear/train/learners.h"
#include "core/algorithms/neighbors/learner.h"
#include "core/algorithms/pca/learner.h"
#include "core/algorithms/svm/learner.h"
#include "core/algorithms/tree/train/learners.h"
#include "core/registry/models.h"

const fm_learner *const fm_learners[] = {
    &fm_linear_learner, &fm_logistic_learner,
    &fm_svm_learner,    &fm_tree_learner,
    &fm_forest_learner, &fm_boosting_learner,
    &fm_knn_learner,    &fm_bayes_learner,
    &fm_pca_learner,    NULL,
};

const fm_learner *fm_find_learner(fm_context *ctx, const char *name)
{
    const char *names[FM_LENGTH(fm_learners)];
    size_t count = 0;
    for (; fm_learners[count]; count++) {
        names[count] = fm_learners[count]->name;
        if (strcmp(names[count], name) == 0)
            return fm_learners[count];
    }
    fm_fail(ctx, FM_INVALID_PARAMETER,
            fm_format(ctx, "%sThe algorithms are %s.", fm_suggest_name(ctx, name, names, count),
                      fm_join_names(ctx, names, count, count)),
            "unknown algorithm \"%s\"", name);
}

fm_json fm_list_learner_options(fm_context *ctx, const fm_learner *learner)
{
    fm_json rows = FM_ARRAY;
    for (const fm_learner *const *entry = fm_learners; *entry; entry++) {
        const fm_option *tables[FM_MAX_OPTION_TABLES];
        fm_list_option_tables(*entry, tables);
        if (!learner || learner == *entry)
            fm_options_list(ctx, (*entry)->name, tables, &rows);
    }
    return rows;
}

fm_json fm_list_learners(fm_context *ctx)
{
    fm_json rows = FM_ARRAY;
    for (const fm_learner *const *entry = fm_learners; *entry; entry++) {
        const fm_learner *learner = *entry;
        FM_ADD_ROW(ctx, &rows, fm_json_make_text(learner->name),
                   fm_json_make_text(learner->description),
                   fm_json_make_bool(fm_learner_has_capability(learner, FM_HAS_TARGET)),
                   fm_json_make_bool(fm_learner_has_capability(learner, FM_MERGEABLE)),
                   fm_json_make_bool(fm_learner_has_capability(learner, FM_SUPPORTS_WINDOW)));
    }
    return rows;
}

const fm_train_config *fm_train_config_new(fm_context *ctx, const fm_learner *learner,
                                           const fm_json *options)
{
    return fm_train_config_parse(ctx, &fm_builtin_models, learner, options);
}
