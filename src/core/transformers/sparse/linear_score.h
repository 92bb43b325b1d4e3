/*
 * The transformer that summarizes sparse and wide input by the scores of a ridge model. An
 * fm_linear_score is the immutable body of a loaded stage.
 */
#ifndef FM_TRANSFORMERS_SPARSE_LINEAR_SCORE_H
#define FM_TRANSFORMERS_SPARSE_LINEAR_SCORE_H

#include "core/train/ridge/design.h"
#include "core/train/stages.h"

/* Bounds the intercepts and coefficient steps, so that a float32 score is finite. */
#define FM_MAX_LINEAR_SCORE_COEFFICIENT 1e20f
#define FM_NO_COEFFICIENTS (-1)

/*
 * Score k is score_scale * (intercepts[k] + Σ value * steps[r] * coefficients[r * n_scores + k])
 * over a row's terms, where r = term_rows[term]. The scores are the stage's last outputs.
 */
typedef struct fm_linear_score {
    fm_ridge_design design;
    size_t n_scores, n_stored_terms;
    const int32_t *term_rows; /* per term of the design; may be FM_NO_COEFFICIENTS */
    const float *steps;
    const int8_t *coefficients;
    const float *intercepts;
    double score_scale;
    const bool *is_passthrough; /* per input */
    const double *importance;   /* per input: its fraction of the scores' importance */
} fm_linear_score;

extern const fm_transformer fm_linear_score_transformer;

/* Converts a float32 sum to an output, which is finite. */
static inline double fm_scale_linear_score(const fm_linear_score *model, float sum)
{
    const double score = sum * model->score_scale;
    return FM_MAX(FM_MIN(score, 1e300), -1e300);
}

static inline int32_t fm_get_first_score_output(const fm_stage *stage)
{
    return stage->output.first_output[stage->input->n_features];
}

/* linear_score_fit.c */
bool fm_needs_linear_score(const fm_train_config *config, const fm_schema *input);
void fm_fit_linear_score(fm_stage_fit *fit);
void fm_write_out_of_fold_scores(const fm_stage_fit *fit, const fm_stage *stage,
                                 const fm_block *rows, double *out);

/* linear_score_attribution.c */
void fm_attribute_linear_score(const fm_stage *stage, const double *input, const double *output,
                               int32_t score, const fm_attribution *from, fm_attribution *to);

/* linear_score_sql.c */
void fm_define_linear_score_sql_outputs(fm_sql_query *query, const fm_stage *stage,
                                        const char **names);
void fm_add_initial_sql_scores(fm_sql_query *query, const fm_stage *stage, const char **scores);

#endif
