/*
 * Statistics of the target in the cells of one table: an analysis of variance, and the smoothed
 * values for scoring and for each training row. Results belong to the given context.
 */
#ifndef FM_TRANSFORMERS_CATEGORICAL_TARGET_STATISTICS_H
#define FM_TRANSFORMERS_CATEGORICAL_TARGET_STATISTICS_H

#include "core/transformers/categorical/target.h"
#include "core/transformers/categorical/target_rows.h"

/* The training rows, grouped by cell. Each group keeps the order of fm_target_rows. */
typedef struct fm_grouped_rows {
    size_t n_groups;
    const uint64_t *keys;   /* per group, ascending: the code << 32 | a pair's second code */
    const uint32_t *starts; /* n_groups + 1 offsets into `rows` */
    const fm_target_row *rows;
} fm_grouped_rows;

#define FM_GROUPED_ROW_BYTES 48 /* the peak memory of fm_group_rows() */

/* The codes are in dataset order. `second_codes` is NULL unless the table is a pair. */
fm_grouped_rows fm_group_rows(fm_context *ctx, const fm_target_rows *rows, const int32_t *codes,
                              const int32_t *second_codes);

/* A one-way analysis of variance of the groups that have several rows, summed over the scores. */
typedef struct fm_anova {
    double within_squares, within_df;
    double between_squares, between_df; /* around the priors */
    double weight;
} fm_anova;

fm_anova fm_compute_anova(fm_context *ctx, const fm_target_rows *rows,
                          const fm_grouped_rows *groups);
/* The z-score of the hypothesis that the groups' means differ. */
double fm_compute_effect_z_score(const fm_anova *anova);
/* Likewise, that the groups of `pair` differ within those of one of its categories. */
double fm_compute_nested_z_score(const fm_anova *pair, const fm_anova *category);

/*
 * Fills the arrays of `table`, whose other members are set. Returns a table without an index that
 * has one cell per training row, in dataset order, with the row's cross-fitted values.
 */
fm_target_table fm_fill_target_table(fm_context *ctx, const fm_schema *schema,
                                     const fm_target_rows *rows, const int32_t *codes,
                                     const int32_t *second_codes, const fm_anova *anova,
                                     fm_target_table *table);

#endif
