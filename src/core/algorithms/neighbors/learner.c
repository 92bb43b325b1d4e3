/*
 * The k-nearest-neighbors learner. It stores the rows, in an order independent of the input order.
 */
#include "core/algorithms/neighbors/learner.h"

#include "core/algorithms/neighbors/model.h"
#include "core/algorithms/neighbors/training_rows.h"

static const fm_option knn_options[] = {
    {.name = "n_neighbors",
     .types = FM_OPTION_INTEGER,
     .default_value = FM_DEFAULT_NUMBER(5),
     .min = 1,
     .max = FM_MAX_NEIGHBORS,
     .help = "Number of nearest training rows used for a prediction."},
    {.name = "metric",
     .types = FM_OPTION_CHOICE,
     .default_value = FM_DEFAULT_TEXT("euclidean"),
     .choices = "euclidean manhattan minkowski cosine",
     .help = "Distance metric."},
    {.name = "p",
     .types = FM_OPTION_NUMBER,
     .min = 1,
     .max = INFINITY,
     .help = "Exponent of the minkowski distance; the default is 2."},
    {.name = "vote",
     .types = FM_OPTION_CHOICE,
     .default_value = FM_DEFAULT_TEXT("uniform"),
     .choices = "uniform distance",
     .help = "Whether neighbours are weighted uniformly or by inverse distance."},
    {.name = "key",
     .types = FM_OPTION_COLUMN,
     .help = "A column that identifies each training row in ml_neighbors(), and is not a feature."},
    {0},
};

static void prepare_knn(fm_context *ctx, fm_train_config *config)
{
    if (!fm_option_equals(&config->options, "metric", "minkowski"))
        fm_option_forbid(ctx, &config->options, "p", "unless \"metric\" is \"minkowski\"");
    const double p = fm_option_get_number(&config->options, "p", 2);
    config->accepts_sparse = p == 1 || p == 2;
}

static void check_model_size(const fm_fit *fit)
{
    size_t max_rows =
        fm_get_max_stored_rows((size_t)fit->schema->n_features + 1 + fit->data->weighted);
    if (fit->n_rows > max_rows)
        fm_fail(fit->ctx, FM_LIMIT_EXCEEDED,
                fm_format(fit->ctx,
                          "The model stores every training row, and at most %zu rows of this width "
                          "fit. Train on a sample, or reduce the number of features, for example "
                          "with the \"pca\" option.",
                          max_rows),
                "a knn model of %zu rows would exceed the size limit of %zu MB", fit->n_rows,
                FM_MAX_MODEL_BYTES >> 20);
}

static size_t resolve_neighbor_count(fm_fit *fit)
{
    size_t k = (size_t)fm_option_get_number(fit->options, "n_neighbors", 0);
    if (k <= fit->n_rows)
        return k;
    if (fm_option_is_specified(fit->options, "n_neighbors"))
        fm_fail(fit->ctx, FM_DATA_EXCEPTION, "Lower \"n_neighbors\", or train on more rows.",
                "\"n_neighbors\" is %zu, which is more than the number of training rows (%zu)", k,
                fit->n_rows);
    fit->notice = "there are fewer training rows than \"n_neighbors\", so all rows are neighbours";
    fm_put_integer(fit->out, "option.n_neighbors", (int64_t)fit->n_rows);
    return fit->n_rows;
}

/*
 * The cosine of an array is that of its raw elements unless "standardize" is specified, because an
 * embedding's direction is its meaning. A mean and an SD of 0 leave a feature as it is.
 */
static void exempt_arrays_from_standardization(const fm_fit *fit, fm_profile *profile)
{
    bool has_only_arrays = true;
    for (int32_t f = 0; f < fit->schema->n_features; f++) {
        if (fit->schema->features[f].element)
            profile->columns[f].mean = profile->columns[f].sd = 0;
        else
            has_only_arrays = false;
    }
    if (has_only_arrays)
        fm_put_bool(fit->out, "option.standardize", false);
}

static void fit_knn(fm_fit *fit)
{
    const fm_options *options = fit->options;
    check_model_size(fit);
    fm_neighbors_params params = {.k = resolve_neighbor_count(fit),
                                  .p = fm_option_equals(options, "metric", "manhattan")
                                           ? 1
                                           : fm_option_get_number(options, "p", 2),
                                  .cosine = fm_option_equals(options, "metric", "cosine"),
                                  .by_distance = fm_option_equals(options, "vote", "distance")};
    if (fm_option_equals(options, "metric", "minkowski"))
        fm_put_number(fit->out, "option.p", params.p);

    /* Profile after shuffling, since order-dependent rounding could otherwise decide a tie. */
    const char **keys;
    const fm_block rows = fm_neighbors_copy_rows(fit->ctx, fit->data, fit->config->seed, &keys);
    fm_profile profile = fm_profile_block(fit->ctx, fit->schema, &rows);
    unsigned flags =
        fm_option_get_bool(options, "standardize") ? FM_DESIGN_CENTER | FM_DESIGN_SCALE : 0;
    if (params.cosine && !fm_option_is_specified(options, "standardize"))
        exempt_arrays_from_standardization(fit, &profile);
    /* Centering changes no Minkowski distance, and keeps the index's float32 terms accurate. */
    if (rows.references.count && !params.cosine)
        flags |= FM_DESIGN_CENTER;
    fm_neighbors_write(fit->ctx, fit->out, fm_design_new(fit->ctx, fit->schema, &profile, flags),
                       &rows, keys, &params);
    fit->kind = &fm_neighbors_kind;
}

const fm_learner fm_knn_learner = {
    .name = "knn",
    .description = "nearest neighbours",
    .tasks = FM_SUPPORTS_REGRESSION | FM_SUPPORTS_CLASSIFICATION,
    .capabilities = FM_HAS_TARGET | FM_STANDARDIZES,
    .options = (const fm_option *const[]){knn_options, NULL},
    .prepare = prepare_knn,
    .fit = fit_knn,
};
