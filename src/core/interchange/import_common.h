/*
 * The intermediate form of a gradient boosting model from another library. A reader fills an
 * fm_importer, and fm_importer_build_model() validates and serializes it. All of this state lives
 * in `ctx` for one fm_import() call.
 */
#ifndef FM_INTERCHANGE_IMPORT_COMMON_H
#define FM_INTERCHANGE_IMPORT_COMMON_H

#include "core/algorithms/tree/ensemble.h"
#include "core/base/options.h"
#include "core/interchange/import.h"

typedef struct fm_imported_feature {
    const char *name;    /* NULL if the library generated a default name */
    bool is_categorical; /* its splits are sets of category codes */
    bool is_boolean;
    const fm_json *labels; /* array of the label of each code; NULL if codes are the labels */
} fm_imported_feature;

typedef struct fm_imported_tree {
    int32_t n_nodes;
    fm_node *nodes; /* unvalidated; `levels` has unsorted codes, or is NULL if numerical */
    double *values; /* per node; only those of leaves are used */
    int32_t output; /* index of the raw score to which the tree adds */
} fm_imported_tree;

typedef struct fm_importer {
    fm_context *ctx;
    const char *library;     /* display name, such as "XGBoost" */
    const char *format_hint; /* error hint that says how to save a model in this format */
    fm_json_parser *parse_json;
    const fm_options *options;

    /* Set by the reader. */
    int32_t n_features;
    fm_imported_feature *features;
    fm_link link;
    bool is_multiclass;  /* whether there is one output per class */
    int32_t n_outputs;   /* the number of classes for a softmax link, else 1 */
    double *base_scores; /* [n_outputs], on the scale of the raw score */
    int32_t n_trees;
    int32_t trees_per_iteration;
    fm_imported_tree *trees;
    bool listed_categories_go_right; /* the branch of the codes in a split's set */
    int32_t n_best_iterations;       /* chosen by early stopping; 0 if unknown */
    bool stops_at_best_iteration;    /* the library predicts with only n_best_iterations */
} fm_importer;

/* A supported objective of the library, and its link function. */
typedef struct fm_objective_mapping {
    const char *name; /* NULL ends a table */
    fm_link link;
    bool is_multiclass; /* whether there is one output per class */
} fm_objective_mapping;

extern const fm_option fm_import_options[];

/* The readers. `text` is untrusted. */
void fm_read_xgboost(fm_importer *importer, const char *text);
void fm_read_lightgbm(fm_importer *importer, const char *text);
fm_import_result fm_importer_build_model(fm_importer *importer);

/* Raises an invalid-model error that names `field_name`, unless `is_valid`. */
void fm_importer_require(const fm_importer *importer, bool is_valid, const char *field_name);
/* Raises 'cannot import this <library> model: <construct> is not supported'. */
_Noreturn void fm_importer_raise_unsupported(const fm_importer *importer, const char *construct,
                                             const char *hint);
/* Returns `value`, or raises an invalid-model error unless it is an integer in [min, max]. */
int32_t fm_importer_require_integer(const fm_importer *importer, double value, int32_t min,
                                    int32_t max, const char *field_name);
/* Sets importer->link for the objective `name`, or raises an error if `objectives` lacks it. */
void fm_importer_set_objective(fm_importer *importer, const fm_objective_mapping *objectives,
                               const char *name);
/* Applies option "features", if specified, and names the remaining unnamed features x1, x2, ... */
void fm_importer_assign_feature_names(fm_importer *importer);

#endif
