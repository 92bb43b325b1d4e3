/*
 * The transformer interface. A transformer maps encoded rows to encoded rows of another schema, and
 * a stage is a fitted transformer inside a model. A loaded stage is immutable, so threads may share
 * it. It lives as long as the context that loaded it, and points into its stored bytes.
 */
#ifndef FM_MODEL_TRANSFORMER_H
#define FM_MODEL_TRANSFORMER_H

#include "core/base/options.h"
#include "core/features/design.h"
#include "core/model/attribution.h"

/* Bounds the growth of the row width along a list of untrusted stages. */
#define FM_MAX_STAGE_OUTPUTS (20 * FM_MAX_FEATURES)

typedef struct fm_stage fm_stage;
typedef struct fm_stage_fit fm_stage_fit; /* see core/train/stages.h */
typedef struct fm_sql_query fm_sql_query; /* see core/model/sql_query.h */
struct fm_train_config;

/* Consecutive inputs that are passed through. */
typedef struct fm_passthrough_run {
    int32_t first_input, first_output, count;
} fm_passthrough_run;

/*
 * The output features of a stage, ordered by their source. Input feature f is the only source of
 * the outputs from first_output[f] up to first_output[f + 1], of which there may be none. The
 * outputs from first_output[n_inputs] on depend on several inputs, as principal components do.
 */
typedef struct fm_stage_outputs {
    fm_schema schema;            /* has the target and classes of the input schema */
    const int32_t *first_output; /* n_inputs + 1 entries */
    const bool *is_passthrough;  /* per input: its only output is an unchanged copy */
    /* Set by fm_stage_load(). */
    int32_t n_runs;
    const fm_passthrough_run *runs;
    fm_reference_list references;
} fm_stage_outputs;

/* How a stage encodes one input, for ml_features(). */
typedef struct fm_encoding_description {
    fm_encoding encoding; /* FM_ENCODE_AUTO if the stage does not decide the input's encoding */
    const char *detail;   /* a phrase, such as "hour, day of week"; may be NULL */
} fm_encoding_description;

typedef struct fm_transformer {
    const char *name; /* stored in the stage's field "kind" */

    /*
     * Exactly one of these two is set. A transformer with `check_options` runs if the option of its
     * name is specified, whose value it validates before any row is read. Its input must pass
     * fm_is_estimator_input(). One with `is_needed` runs if that is true of its input.
     */
    void (*check_options)(fm_context *ctx, const fm_options *options);
    bool (*is_needed)(const struct fm_train_config *config, const fm_schema *input);
    /* Estimates the parameters from fit->data and serializes them to fit->out. */
    void (*fit)(fm_stage_fit *fit);
    /* Validates stage->fields against stage->input, sets stage->body and may raise row_cost. */
    void (*load)(fm_context *ctx, fm_stage *stage);
    /* Called once, after `load`. */
    fm_stage_outputs (*build_output_schema)(fm_context *ctx, const fm_stage *stage);
    /*
     * Transforms n_rows rows, `stride` doubles apart, into contiguous rows, on one thread. A row's
     * result must not depend on the other rows. Fails instead of writing an infinite value.
     * By-reference outputs are allocated on `ctx`. The caller releases what it allocates.
     */
    void (*apply)(fm_context *ctx, const fm_stage *stage, const double *x, size_t stride,
                  size_t n_rows, double *out);

    /* The remaining members are optional. */

    bool passes_sparse_through; /* with `check_options`: its input may have sparse features */
    /*
     * The learner-specific options on which the fit depends, NULL-terminated. If the list itself is
     * NULL, the fit is never reused from an fm_fit_cache.
     */
    const char *const *cache_options;
    /*
     * Modifies the result of `apply` for the training rows `rows`, as cross-fitting does. It is not
     * called in scoring. rows->first indexes fit->data.
     */
    void (*adjust_training_rows)(const fm_stage_fit *fit, const fm_stage *stage,
                                 const fm_block *rows, double *out);
    /* Replaces the `y` and `w` of those rows, which are copies. `w` is NULL unless weighted. */
    void (*adjust_training_targets)(const fm_stage_fit *fit, const fm_stage *stage,
                                    const fm_block *rows, double *y, double *w);
    /*
     * Modifies one row's fm_get_score_count() raw scores from the rest of the pipeline, before the
     * estimator's inverse link. `input` and `output` are the row before and after `apply`.
     */
    void (*adjust_scores)(const fm_stage *stage, const double *input, const double *output,
                          double *scores);

    /*
     * Converts an attribution of score `score` from the outputs to the inputs, including the effect
     * of `adjust_scores`. `to` starts with the baseline of `from`. Without this member, each
     * contribution goes through fm_stage_attribute_to_source(), so a stage that mixes features has
     * no exact explanation.
     */
    void (*attribute)(const fm_stage *stage, const double *input, const double *output,
                      int32_t score, const fm_attribution *from, fm_attribution *to);
    /* Adds the importance of the outputs that depend on several inputs to that of the inputs. */
    void (*distribute_importance)(const fm_stage *stage, const double *output_importance,
                                  double *input_importance);
    fm_encoding_description (*describe_input)(fm_context *ctx, const fm_stage *stage,
                                              int32_t input);
    /* Returns the config for the later stages and the learner, if it must differ from `config`. */
    const struct fm_train_config *(*derive_config)(fm_context *ctx,
                                                   const struct fm_train_config *config);

    /* Appends the stage's section of ml_summary(), which then introduces the estimator's section
     * as "The model of these <output_noun>". */
    void (*summarize)(const fm_stage *stage, fm_text *out);
    const char *output_noun;
    /*
     * Appends an SQL operand for the sum of slopes[j] * (output j - centers[j]) over the outputs of
     * feature `input`, which is not passed through. It is NULL if the feature is.
     */
    void (*write_sql)(const fm_stage *stage, int32_t input, const double *slopes,
                      const double *centers, fm_text *out);
    /*
     * Defines each output that is not passed through, and puts the definition's name in `names`.
     * The inputs that are not numbers are bound; see fm_sql_bind_feature().
     */
    void (*define_sql_outputs)(fm_sql_query *query, const fm_stage *stage, const char **names);
    /* The SQL of `adjust_scores`. It replaces the name of each score's definition. */
    void (*adjust_sql_scores)(fm_sql_query *query, const fm_stage *stage, const char **scores);
    /*
     * Converts linear coefficients of the outputs, in place, to those of the quantities that the
     * outputs are named after, if `apply` centers or scales them. `coefficients` has n_scores
     * values for the intercept and then for each term of `design`, a design of the output schema.
     */
    void (*unscale_coefficients)(const fm_stage *stage, const fm_design *design, size_t n_scores,
                                 double *coefficients);
} fm_transformer;

struct fm_stage {
    const fm_transformer *transformer;
    fm_reader fields;
    const fm_schema *input;
    fm_stage_outputs output;
    double row_cost; /* approximate nanoseconds per row */
    bool
        adjusts_scores; /* whether `adjust_scores` is called; if it is set, `load` may clear this */
    const void *body;
};

/* Whether `schema` has no strings, and no category of over FM_MAX_LEVELS levels. */
bool fm_is_estimator_input(const fm_schema *schema, bool accepts_sparse);

/* Validates `fields` and fills `stage`. `input` must outlive it. */
void fm_stage_load(fm_context *ctx, fm_stage *stage, const fm_transformer *transformer,
                   const fm_reader *fields, const fm_schema *input);
/* Runs `apply` in parallel if there are enough rows. Only by-reference outputs use `ctx`. */
void fm_stage_apply(fm_context *ctx, const fm_stage *stage, const double *x, size_t stride,
                    size_t n_rows, double *out);

/* Whether some output depends on more than one input feature. */
static inline bool fm_stage_mixes_features(const fm_stage *stage)
{
    return stage->output.first_output[stage->input->n_features] < stage->output.schema.n_features;
}

/* The input feature that is the source of feature `output`, or FM_MIXED. */
int32_t fm_stage_find_source(const fm_stage *stage, int32_t output);
/*
 * Adds the contribution of an output with one source to `to`, as that of its source. If the output
 * is derived and the contribution has no term, the output's name becomes the term.
 */
void fm_stage_attribute_to_source(const fm_stage *stage, fm_contribution contribution,
                                  fm_attribution *to);

/* Copies the inputs that are passed through, from the row `x` to the output row `out`. */
static inline void fm_stage_copy_passthrough(const fm_stage *stage, const double *x, double *out)
{
    for (int32_t i = 0; i < stage->output.n_runs; i++) {
        const fm_passthrough_run run = stage->output.runs[i];
        for (int32_t k = 0; k < run.count; k++)
            out[run.first_output + k] = x[run.first_input + k];
    }
}

/* For `build_output_schema`. Outputs are added in the order of their source, FM_MIXED last. */
typedef struct fm_output_builder {
    fm_context *ctx;
    const fm_stage *stage;
    fm_schema schema;
    int32_t capacity;
    int32_t *first_output;
    int32_t n_started_inputs; /* the entries of first_output that are set */
    bool *is_passthrough;
} fm_output_builder;

#define FM_MIXED (-1)

fm_output_builder fm_begin_outputs(fm_context *ctx, const fm_stage *stage);
void fm_add_passthrough_output(fm_output_builder *builder, int32_t input);
/* `source` is an input or FM_MIXED. `feature.column` defaults to `feature.name`. */
void fm_add_derived_output(fm_output_builder *builder, int32_t source, fm_feature feature);
fm_stage_outputs fm_finish_outputs(fm_output_builder *builder);

#endif
