/*
 * A decoded model, and the interface of model kinds. A model is immutable, so threads may share it.
 * It lives as long as the context that decoded it.
 */
#ifndef FM_MODEL_MODEL_H
#define FM_MODEL_MODEL_H

#include "core/math/links.h"
#include "core/model/transformer.h"

/* The maximum total of stages and children, at all depths, in one stored model. */
#define FM_MAX_MODEL_PARTS 256

typedef struct fm_model fm_model;
typedef struct fm_model_registry fm_model_registry;

typedef enum fm_output {
    /* fm_get_score_count() raw scores: log-odds, margins, a log rate or the predicted value. */
    FM_DECISION,
    /* n_responses values: the prediction, each class's probability, or the components. */
    FM_RESPONSE
} fm_output;

/* In every member, the rows of `x` are encoded for the model's schema, `stride` doubles apart. */
typedef struct fm_model_kind {
    const char *name;     /* stored in the field "kind" */
    bool is_unsupervised; /* its schema has no target */
    bool is_composite;    /* it may have stages and children */
    bool accepts_sparse;  /* its schema may have FM_SPARSE features */
    /*
     * Validates the kind's fields, so that no other member can crash or hang, and sets model->body.
     * It may also set n_responses (an unsupervised kind must), row_cost, link and
     * decision_is_probability. The schema, stages and children are already validated.
     */
    void (*load)(fm_context *ctx, fm_model *model);
    /*
     * Scores any number of rows on one thread. A row's result must not depend on the other rows.
     * The caller releases what it allocates.
     */
    void (*score)(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                  size_t n_rows, fm_output output, double *out);

    /* The remaining members are optional. */

    /* Appends what ml_summary() prints below its heading. */
    void (*summarize)(const fm_model *model, fm_text *out);
    /* Writes one value per feature to the zeroed `out`. The caller sums and normalizes them. */
    void (*compute_importance)(fm_context *ctx, const fm_model *model, double *out);
    /*
     * Exact contributions: for each row and each of fm_get_score_count() scores, n_features values
     * and then the baseline. They sum to the FM_DECISION score.
     */
    void (*explain)(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                    size_t n_rows, double *out);
    /*
     * With `explain` and `accepts_sparse`: the contribution of one element of a sparse feature to
     * score `score`. Those of a row's entries sum to the feature's, so a zero contributes nothing.
     */
    double (*explain_entry)(const fm_model *model, int32_t feature, fm_sparse_entry entry,
                            int32_t score);
    /* Appends an SQL expression for FM_DECISION score `index` or FM_RESPONSE value `index`. */
    void (*write_sql)(const fm_model *model, fm_output output, int32_t index, fm_text *out);
    bool inlines_stage_sql; /* write_sql reads its features through input_stage's write_sql */
    /*
     * Computes FM_RESPONSE for several models of this kind that were fitted on one dataset. Returns
     * false, without scoring, if they have no work in common.
     */
    bool (*score_models)(fm_context *ctx, const fm_model *const *models, size_t n_models,
                         const double *x, size_t stride, size_t n_rows, double *const *out);
} fm_model_kind;

/* The implementations that stored names resolve to. Lower layers receive it from core/registry. */
struct fm_model_registry {
    const fm_model_kind *const *kinds;         /* NULL-terminated */
    const fm_transformer *const *transformers; /* NULL-terminated, in the order of application */
    const fm_model_kind *pipeline_kind;        /* the kind of a trained model with stages */
};

struct fm_model {
    fm_isa isa;     /* the instruction set that it was decoded for, which its packed matrices use */
    fm_bytes bytes; /* empty in a child */
    fm_reader fields;
    const fm_model_kind *kind;
    const char *algorithm;
    fm_schema schema;
    int32_t n_responses;
    double row_cost;              /* approximate nanoseconds to score a row */
    bool decision_is_probability; /* it has no link or margin, so FM_DECISION is a probability */
    /* If has_link, FM_RESPONSE is the inverse of `link` at FM_DECISION. True of all regressions. */
    bool has_link;
    fm_link link;
    const void *body; /* private to the kind */

    /* Applied in order. The children's schema is the last stage's output, or else `schema`. */
    size_t n_stages;
    const fm_stage *stages;
    size_t n_children;
    const fm_model *children;
    /* The model that the learner produced: the only child if there are stages, or else this one. */
    const fm_model *estimator;
    const fm_stage *input_stage; /* the parent's last stage, or NULL */
};

/* decode.c. Copies and validates `bytes`. */
const fm_model *fm_model_decode(fm_context *ctx, const fm_model_registry *registry, fm_bytes bytes);

typedef struct fm_model_header {
    const char *algorithm;
    const fm_schema *schema; /* NULL for a child, which gets its schema from its parent */
    const char *options;     /* JSON */
    int64_t n_rows;
    int64_t n_skipped_rows;
} fm_model_header;

/*
 * Starts a model's bytes with the fields that all kinds have. Besides its specific fields, a kind
 * may then put "info.NAME" for ml_describe() to show as NAME, "option.NAME" for an option's
 * resolved value, and "history" (FM_F64) for the loss after each iteration.
 */
fm_writer *fm_model_begin(fm_context *ctx, const fm_model_header *header);
fm_bytes fm_model_finish(fm_writer *out, const fm_model_kind *kind, bool converged);

static inline int32_t fm_get_output_width(const fm_model *model, fm_output output)
{
    return output == FM_RESPONSE ? model->n_responses : fm_get_score_count(&model->schema);
}

/* Scores encoded rows, in parallel if there are enough of them. */
void fm_model_score(fm_context *ctx, const fm_model *model, const double *x, size_t stride,
                    size_t n_rows, fm_output output, double *out);
/* FM_RESPONSE for every row of `data`. Features and levels are matched by name. */
double *fm_model_score_dataset(fm_context *ctx, const fm_model *model, const fm_dataset *data);
/* The index of the most probable class. Ties go to the first class in display order. */
int32_t fm_find_most_probable_class(const fm_schema *schema, const double *probabilities);

/* model->estimator if it is of `kind`. Otherwise fails: '<function> does not apply to ...'. */
const fm_model *fm_model_require_estimator(fm_context *ctx, const fm_model *model,
                                           const fm_model_kind *kind, const char *function,
                                           const char *hint);
/* The field `name` of the estimator, or else of the first stage that has it, or else NULL. */
const fm_field *fm_model_find_field(const fm_model *model, const char *name);

/* The estimator's input for the encoded row `x`: `x` itself without stages, or else a new row. */
const double *fm_model_transform_row(fm_context *ctx, const fm_model *model, const double *x);
/* The n_stages + 1 forms of that row: `x`, and then the output of each stage. */
const double *const *fm_model_trace_row(fm_context *ctx, const fm_model *model, const double *x);
/* The first stage that cannot attribute its effect to its inputs, as with pca; or NULL. */
const fm_stage *fm_model_find_opaque_stage(const fm_model *model);

/* describe.c */
fm_json fm_model_describe(fm_context *ctx, const fm_model *model, fm_json_parser *parse);
/* The class labels in display order. */
fm_json fm_model_list_classes(fm_context *ctx, const fm_model *model);
const char *fm_model_summarize(fm_context *ctx, const fm_model *model);
/* Rows (feature, importance) by source column, in descending order and summing to 1. */
fm_json fm_model_compute_importance(fm_context *ctx, const fm_model *model);
/* Rows (iteration, loss). */
fm_json fm_model_list_history(fm_context *ctx, const fm_model *model);

#endif
