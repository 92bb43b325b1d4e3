/*
 * The learner interface, and the functions that run a fit. An fm_train_config is immutable and
 * lives as long as the context that parsed it. An fm_fit lives for one call of the learner.
 */
#ifndef FM_TRAIN_LEARNER_H
#define FM_TRAIN_LEARNER_H

#include "core/data/fit_cache.h"
#include "core/features/accumulator.h"
#include "core/model/model.h"

typedef struct fm_learner fm_learner;

/* A learner with its validated options. */
typedef struct fm_train_config {
    const fm_learner *learner;
    const fm_model_registry *registry; /* for decoding the models that the fit produces */
    fm_options options;
    const char *options_json;
    const struct fm_accumulator *accumulator; /* NULL if the learner needs the rows */
    int32_t max_accumulated_features; /* with more features it needs the rows; 0 for no limit */
    unsigned tasks;                   /* the learner's tasks that the options allow */
    bool supports_remote_dataset;     /* it reads rows only through fm_dataset_sum() */
    bool is_continuous; /* no hash, threshold or tie depends on a feature's last bits */
    uint64_t seed;
    bool has_stage_options;      /* an option enables a transformer */
    bool accepts_sparse;         /* the learner reads FM_SPARSE features */
    bool accepts_initial_scores; /* it starts from the features with is_initial_score, if any */
} fm_train_config;

typedef struct fm_fit {
    fm_context *ctx;
    const fm_train_config *config;
    const fm_options *options;
    const fm_schema *schema;
    /*
     * At least one row. A class of the schema may have no rows, and then should get a probability
     * near 0. NULL if fm_uses_accumulator().
     */
    const fm_dataset *data;
    const void *accumulator_state; /* of all rows, if fm_uses_accumulator() */
    size_t n_rows;
    fm_fit_cache *cache;         /* NULL outside a search */
    const fm_stage *input_stage; /* the stage that produced `schema`, or NULL */
    /* If not NULL, replaces fm_dataset_compute_shuffle() of `data`, whose hashes are not
     * reproducible. */
    const uint32_t *source_order;

    /* Set by the learner. */
    fm_writer *out; /* already contains the header */
    const fm_model_kind *kind;
    bool converged;     /* initially true */
    const char *notice; /* optional */
} fm_fit;

enum {
    FM_SUPPORTS_REGRESSION = 1 << FM_REGRESSION,
    FM_SUPPORTS_CLASSIFICATION = 1 << FM_CLASSIFICATION,
    FM_SUPPORTS_TRANSFORMATION = 1 << FM_TRANSFORMATION,
};

/* sql/parts/10_training.sql declares a learner's aggregates from the first three. */
typedef enum fm_capability {
    FM_HAS_TARGET = 1 << 0,
    /* Its default options use an accumulator, so it has a combine function and ml_partial_NAME. */
    FM_MERGEABLE = 1 << 1,
    /* Fitting leaves the aggregate's state usable, as a window function requires. */
    FM_SUPPORTS_WINDOW = 1 << 2,
    FM_STANDARDIZES = 1 << 3, /* takes the option `standardize` */
    /* It has no `fit`: model selection replaces it with one of the registered learners. */
    FM_SELECTS_LEARNER = 1 << 4,
    /* By default it reads a date as one number, and a category as one-hot terms, as R does. */
    FM_USES_CLASSICAL_DESIGN = 1 << 5,
    FM_BUILDS_TREES = 1 << 6,       /* so only the order of a feature's values matters */
    FM_HAS_READABLE_RULES = 1 << 7, /* so no stage may replace its columns by a score */
} fm_capability;

struct fm_learner {
    const char *name;
    const char *description; /* completes "fits ..." in the comment on its aggregates */
    unsigned tasks;          /* FM_SUPPORTS_* bits */
    unsigned capabilities;   /* fm_capability bits */
    /* Learner-specific tables, NULL-terminated; may be NULL. The common tables are implied. */
    const fm_option *const *options;
    /*
     * Optional, before any row is read: checks the options against each other, restricts
     * config->tasks if they imply a task, and sets the accumulator and the config's flags
     * where they allow it.
     */
    void (*prepare)(fm_context *ctx, fm_train_config *config);
    void (*fit)(fm_fit *fit);
};

static inline bool fm_learner_has_capability(const fm_learner *learner, fm_capability capability)
{
    return (learner->capabilities & capability) != 0;
}

#define FM_MAX_OPTION_TABLES 16
/* Fills `tables` with the learner's option tables, then the shared ones, then NULL. */
void fm_list_option_tables(const fm_learner *learner, const fm_option **tables);

/* `options` may be NULL, and must outlive the config. */
const fm_train_config *fm_train_config_parse(fm_context *ctx, const fm_model_registry *registry,
                                             const fm_learner *learner, const fm_json *options);

typedef struct fm_trained_model {
    fm_bytes model;
    bool converged;
    const char *notice;
} fm_trained_model;

/*
 * Fits a dataset, applying `class_weight` and the stages. It ignores the options that select and
 * read columns. Only the result stays allocated on `ctx`. `cache` may be NULL.
 */
fm_trained_model fm_train(fm_context *ctx, const fm_train_config *config, const fm_dataset *data,
                          fm_fit_cache *cache);

static inline bool fm_uses_accumulator(const fm_train_config *config, int32_t n_features)
{
    return config->accumulator &&
           (!config->max_accumulated_features || n_features <= config->max_accumulated_features);
}

/* The accumulator state of a dataset's rows, computed in up to two parallel parts. */
const void *fm_accumulate_dataset(fm_context *ctx, const fm_accumulator *accumulator,
                                  const fm_options *options, const fm_dataset *data);
/* Whether the rows can be accumulated as they are read, without being stored. */
bool fm_is_single_pass(const fm_train_config *config);
fm_trained_model fm_train_from_accumulator(fm_context *ctx, const fm_train_config *config,
                                           const fm_schema *schema, const void *accumulator_state,
                                           size_t n_rows, size_t n_skipped_rows);

/* Sums the row weights by class. Its request is NULL. */
extern const struct fm_pass fm_class_totals_pass;

#endif
