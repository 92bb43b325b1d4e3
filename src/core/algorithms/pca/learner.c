/* The PCA learner and its options. */
#include "core/algorithms/pca/learner.h"

#include "core/algorithms/pca/model.h"
#include "core/transformers/pca_fit.h"

static const fm_option pca_options[] = {
    {"n_components", FM_OPTION_NUMBER, .min = 0, .max = FM_MAX_FEATURES, .min_exclusive = true,
     .help = "Number of components to keep, or if below 1 the fraction of the variance that they "
             "must explain; by default all."},
    {"whiten", FM_OPTION_BOOL, FM_DEFAULT_BOOL(false),
     .help = "Scale each component to a variance of 1."},
    {0},
};

static void prepare_pca(fm_context *ctx, fm_train_config *config)
{
    fm_pca_check_component_option(ctx, &config->options, "n_components");
    config->accumulator = &fm_pca_accumulator;
}

static void fit_pca(fm_fit *fit)
{
    const fm_pca_params params = {.option_name = "n_components",
                                  .n_components =
                                      fm_option_get_number(fit->options, "n_components", 0),
                                  .standardize = fm_option_get_bool(fit->options, "standardize"),
                                  .whiten = fm_option_get_bool(fit->options, "whiten"),
                                  .n_rows = fit->n_rows};
    const size_t count =
        fm_pca_write_components(fit->ctx, &params, fit->schema, fit->accumulator_state, fit->out);
    if (params.n_components == 0)
        fm_put_integer(fit->out, "option.n_components", (int64_t)count);
    fit->kind = &fm_pca_kind;
}

const fm_learner fm_pca_learner = {
    .name = "pca",
    .description = "principal components",
    .tasks = FM_SUPPORTS_TRANSFORMATION,
    .capabilities = FM_MERGEABLE | FM_SUPPORTS_WINDOW | FM_STANDARDIZES | FM_USES_CLASSICAL_DESIGN,
    .options = (const fm_option *const[]){pca_options, NULL},
    .prepare = prepare_pca,
    .fit = fit_pca,
};
