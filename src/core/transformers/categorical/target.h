/*
 * The transformer that encodes categories, and pairs of them, by statistics of the target. An
 * fm_target_encoder is the immutable body of a loaded stage.
 */
#ifndef FM_TRANSFORMERS_CATEGORICAL_TARGET_H
#define FM_TRANSFORMERS_CATEGORICAL_TARGET_H

#include <math.h>

#include "core/model/transformer.h"

#define FM_NO_INPUT (-1)
#define FM_MAX_ENCODED_TARGET 1e300 /* in magnitude, so that no output overflows */
#define FM_LOG_COUNT_STEPS 2        /* a stored log count is log2(1 + rows) times this, rounded */
#define FM_NULL_LOG_COUNT UINT8_MAX /* its output is NULL */

/* What a table has per cell, besides the count. These values are stored. */
typedef enum fm_target_statistic {
    FM_STATISTIC_NONE,
    FM_STATISTIC_MEAN, /* per score: the smoothed mean, as a fraction of the encoder's range */
    FM_STATISTIC_MODE  /* the most frequent class, or -1 without rows, and its smoothed frequency */
} fm_target_statistic;

/* A lookup table with one cell per code of a category, or per pair of codes of two. */
typedef struct fm_target_table {
    int32_t input, second_input; /* FM_NO_INPUT unless it is a pair */
    fm_target_statistic statistic;
    int32_t n_values; /* per cell */
    size_t n_cells;
    const float *values;       /* n_cells x n_values */
    const uint8_t *log_counts; /* per cell */
    /*
     * A pair's index, in compressed sparse row form. The cells from starts[code] up to
     * starts[code + 1] have that code of `input`, and ascending second_codes. The last cell is that
     * of all other pairs.
     */
    const int32_t *starts, *second_codes;
    bool keeps_category;  /* a copy of `input` precedes the table's outputs */
    int32_t first_output; /* of the values, which the count follows; derived at load */
} fm_target_table;

typedef struct fm_target_encoder {
    size_t n_tables;
    fm_target_table *tables; /* those of one category in the order of `input`, then the pairs */
    double low, high;        /* the outputs for the means 0 and 1 */
} fm_target_encoder;

extern const fm_transformer fm_target_transformer;

/* A category's codes are 0 for NULL, 1 for FM_UNSEEN, and then its levels. */
static inline int32_t fm_get_category_code(double level)
{
    return isnan(level) ? 0 : (int32_t)level + 2;
}

static inline size_t fm_count_category_codes(const fm_feature *feature)
{
    return (size_t)feature->n_levels + 2;
}

static inline int32_t fm_count_statistic_values(fm_target_statistic statistic,
                                                const fm_schema *schema)
{
    return statistic == FM_STATISTIC_MEAN   ? fm_get_score_count(schema)
           : statistic == FM_STATISTIC_MODE ? 2
                                            : 0;
}

/* Writes the outputs of `table` for one cell to the output row `out`. */
static inline void fm_write_cell_outputs(const fm_target_encoder *encoder,
                                         const fm_target_table *table, size_t cell, double *out)
{
    const float *values = table->values + cell * (size_t)table->n_values;
    const uint8_t log_count = table->log_counts[cell];
    out += table->first_output;
    for (int32_t k = 0; k < table->n_values; k++)
        out[k] = encoder->low + (encoder->high - encoder->low) * values[k];
    if (table->statistic == FM_STATISTIC_MODE)
        out[0] = values[0] < 0 ? NAN : values[0];
    out[table->n_values] =
        log_count == FM_NULL_LOG_COUNT ? NAN : (double)log_count / FM_LOG_COUNT_STEPS;
}

/* target_serialization.c */
void fm_write_target_encoder(fm_writer *out, const fm_schema *input,
                             const fm_target_encoder *encoder);
fm_target_encoder *fm_read_target_encoder(fm_context *ctx, const fm_reader *in,
                                          const fm_schema *input);

/* target_fit.c: the members of fm_target_transformer that run only in training. */
bool fm_is_target_stage_needed(const struct fm_train_config *config, const fm_schema *input);
void fm_fit_target_stage(fm_stage_fit *fit);
void fm_write_cross_fitted_outputs(const fm_stage_fit *fit, const fm_stage *stage,
                                   const fm_block *rows, double *out);

/* target_sql.c */
void fm_define_target_sql_outputs(fm_sql_query *query, const fm_stage *stage, const char **names);

#endif
