/* Groups the training rows by cell, and computes each cell's statistics of the target. */
#include "core/transformers/categorical/target_statistics.h"

#include "core/base/sort.h"

/* Bounds on the weight of the prior, in rows. */
#define MIN_PRIOR_WEIGHT 1
#define MAX_PRIOR_WEIGHT 1000
#define MIN_SQUARES 1e-9
#define NO_PARTITION (-1)

fm_grouped_rows fm_group_rows(fm_context *ctx, const fm_target_rows *rows, const int32_t *codes,
                              const int32_t *second_codes)
{
    const size_t n_rows = rows->n_rows;
    uint64_t *keys = FM_NEW(ctx, uint64_t, n_rows);
    for (size_t i = 0; i < n_rows; i++) {
        const uint32_t index = rows->rows[i].index;
        keys[i] = (uint64_t)codes[index] << 32 | (second_codes ? (uint64_t)second_codes[index] : 0);
        fm_check_interrupts_at_row(ctx, i);
    }
    uint32_t *order = fm_argsort_keys(ctx, keys, n_rows);
    fm_target_row *grouped = FM_NEW(ctx, fm_target_row, n_rows);
    uint32_t *starts = FM_NEW(ctx, uint32_t, n_rows + 1);
    size_t n_groups = 0;
    for (size_t i = 0; i < n_rows; i++) {
        grouped[i] = rows->rows[order[i]];
        if (i == 0 || keys[i] != keys[n_groups - 1]) {
            keys[n_groups] = keys[i];
            starts[n_groups++] = (uint32_t)i;
        }
        fm_check_interrupts_at_row(ctx, i);
    }
    starts[n_groups] = (uint32_t)n_rows;
    fm_free(ctx, order);
    return (fm_grouped_rows){n_groups, keys, starts, grouped};
}

/* Weighted sums over some rows of one group. */
typedef struct row_sums {
    double *by_score;
    double weight;
    uint32_t n_rows;
    int32_t top_score; /* the index of the largest sum */
} row_sums;

static inline void add_row(row_sums *sums, const fm_target_row *row)
{
    const double sum = sums->by_score[row->score] += (double)row->weight * row->value;
    if (sum > sums->by_score[sums->top_score])
        sums->top_score = row->score;
    sums->weight += row->weight;
    sums->n_rows++;
}

/* Zeroes `sums`, which has no rows but some of `rows`, in a time that is bounded by both sizes. */
static inline void reset_sums(row_sums *sums, int32_t n_scores, const fm_target_row *rows,
                              size_t n_rows)
{
    if ((size_t)n_scores < n_rows)
        memset(sums->by_score, 0, (size_t)n_scores * sizeof *sums->by_score);
    else
        for (size_t i = 0; i < n_rows; i++)
            sums->by_score[rows[i].score] = 0;
    *sums = (row_sums){sums->by_score};
}

fm_anova fm_compute_anova(fm_context *ctx, const fm_target_rows *rows,
                          const fm_grouped_rows *groups)
{
    fm_anova anova = {0};
    row_sums sums = {FM_ZEROS(ctx, double, rows->n_scores)};
    double prior_norm = 0;
    for (int32_t k = 0; k < rows->n_scores; k++)
        prior_norm += rows->priors[k] * rows->priors[k];
    for (size_t group = 0; group < groups->n_groups; group++) {
        const size_t first = groups->starts[group], end = groups->starts[group + 1];
        fm_check_interrupts_at_row(ctx, group);
        if (end - first < 2)
            continue;
        /* With s the vector of sums: |s|^2, s . priors, and the sum of weight x value^2. */
        double sum_norm = 0, prior_product = 0, squares = 0;
        for (size_t i = first; i < end; i++) {
            const fm_target_row *row = &groups->rows[i];
            const double term = (double)row->weight * row->value;
            sum_norm += term * (2 * sums.by_score[row->score] + term);
            prior_product += term * rows->priors[row->score];
            squares += term * row->value;
            add_row(&sums, row);
            fm_check_interrupts_at_row(ctx, i);
        }
        anova.within_squares += squares - sum_norm / sums.weight;
        anova.within_df += (double)(end - first - 1);
        anova.between_squares +=
            sum_norm / sums.weight - 2 * prior_product + sums.weight * prior_norm;
        anova.between_df++;
        anova.weight += sums.weight;
        reset_sums(&sums, rows->n_scores, groups->rows + first, end - first);
    }
    fm_free(ctx, sums.by_score);
    return anova;
}

/* Fisher's normal approximation of log F. A sum of squares below MIN_SQUARES is rounding error. */
static double compute_z_score(double squares, double df, const fm_anova *error)
{
    if (df < 1 || error->within_df < 1 || squares < MIN_SQUARES)
        return -INFINITY;
    const double ratio =
        squares / df / (fmax(error->within_squares, MIN_SQUARES) / error->within_df);
    return log(ratio) / sqrt(2 / df + 2 / error->within_df);
}

double fm_compute_effect_z_score(const fm_anova *anova)
{
    return compute_z_score(anova->between_squares, anova->between_df, anova);
}

double fm_compute_nested_z_score(const fm_anova *pair, const fm_anova *category)
{
    return compute_z_score(category->within_squares - pair->within_squares,
                           category->within_df - pair->within_df, pair);
}

/* Empirical Bayes: the variance within a group over that of the groups' true means. */
static double estimate_prior_weight(const fm_anova *anova)
{
    const double within = anova->within_squares / fmax(anova->within_df, 1);
    const double between = anova->between_squares - anova->between_df * within;
    return between > 0
               ? fmin(fmax(within * anova->weight / between, MIN_PRIOR_WEIGHT), MAX_PRIOR_WEIGHT)
               : MAX_PRIOR_WEIGHT;
}

typedef struct cell_arrays {
    float *values;
    uint8_t *log_counts;
} cell_arrays;

typedef struct table_builder {
    fm_context *ctx;
    const fm_target_rows *rows;
    const fm_target_table *table;
    double prior_weight;
    row_sums sums;
    cell_arrays stored, cross_fitted;
} table_builder;

static cell_arrays allocate_cells(fm_context *ctx, size_t n_cells, fm_target_table *table)
{
    const cell_arrays cells = {FM_NEW_2D(ctx, float, n_cells, (size_t)table->n_values),
                               FM_NEW(ctx, uint8_t, n_cells)};
    table->n_cells = n_cells;
    table->values = cells.values;
    table->log_counts = cells.log_counts;
    return cells;
}

/*
 * Sets a cell from the builder's sums, which were taken among `n_visible_rows` rows. The count is
 * extrapolated to all rows, so that it has the same scale in training and in scoring.
 */
static void set_cell(const table_builder *builder, size_t n_visible_rows, cell_arrays cells,
                     size_t cell)
{
    const row_sums *sums = &builder->sums;
    const double *priors = builder->rows->priors, weight = sums->weight + builder->prior_weight;
    float *values = cells.values + cell * (size_t)builder->table->n_values;
    if (builder->table->statistic == FM_STATISTIC_MODE) {
        values[0] = sums->n_rows ? (float)sums->top_score : -1;
        values[1] = (float)(sums->by_score[sums->top_score] / weight);
    } else {
        for (int32_t k = 0; k < builder->table->n_values; k++)
            values[k] = (float)((sums->by_score[k] + builder->prior_weight * priors[k]) / weight);
    }
    if (n_visible_rows == 0) {
        cells.log_counts[cell] = FM_NULL_LOG_COUNT;
        return;
    }
    const double count = sums->n_rows * ((double)builder->rows->n_rows / (double)n_visible_rows);
    cells.log_counts[cell] = (uint8_t)(FM_LOG_COUNT_STEPS * log2(1 + count) + 0.5);
}

/* Adds the rows that are not in `excluded_partition`. */
static void add_rows(table_builder *builder, const fm_target_row *rows, size_t n_rows,
                     int32_t excluded_partition)
{
    for (size_t i = 0; i < n_rows; i++) {
        if (rows[i].partition != excluded_partition)
            add_row(&builder->sums, &rows[i]);
        fm_check_interrupts_at_row(builder->ctx, i);
    }
}

/* Sets the cross-fitted cells of the rows in `partition`. All `rows` have one group and period. */
static void set_row_cells(const table_builder *builder, const fm_target_row *rows, size_t n_rows,
                          int32_t partition)
{
    const cell_arrays cells = builder->cross_fitted;
    const size_t n_values = (size_t)builder->table->n_values;
    const fm_target_row *first = NULL;
    for (size_t i = 0; i < n_rows; i++) {
        fm_check_interrupts_at_row(builder->ctx, i);
        if (rows[i].partition != partition)
            continue;
        if (!first) {
            first = &rows[i];
            set_cell(builder, builder->rows->n_visible_rows[first->period][partition], cells,
                     first->index);
            continue;
        }
        for (size_t k = 0; k < n_values; k++)
            cells.values[rows[i].index * n_values + k] = cells.values[first->index * n_values + k];
        cells.log_counts[rows[i].index] = cells.log_counts[first->index];
    }
}

/* Each partition has its own sums, since subtracting from a total would leave rounding errors. */
static void cross_fit_group(table_builder *builder, const fm_target_row *rows, size_t n_rows)
{
    const fm_target_rows *all_rows = builder->rows;
    for (int32_t partition = 0; partition < all_rows->n_partitions; partition++) {
        const int32_t excluded = all_rows->n_partitions > 1 ? partition : NO_PARTITION;
        for (size_t first = 0, end = 0; first < n_rows; first = end) {
            while (end < n_rows && rows[end].period == rows[first].period)
                end++;
            if (all_rows->is_forward)
                set_row_cells(builder, rows + first, end - first, partition);
            add_rows(builder, rows + first, end - first, excluded);
        }
        if (!all_rows->is_forward)
            set_row_cells(builder, rows, n_rows, partition);
        reset_sums(&builder->sums, all_rows->n_scores, rows, n_rows);
    }
}

/* Cell i of a pair is group i. */
static void fill_pair_index(fm_context *ctx, const fm_grouped_rows *groups, size_t n_codes,
                            int32_t *starts, int32_t *second_codes)
{
    for (size_t code = 0, group = 0; code <= n_codes; code++) {
        starts[code] = (int32_t)group;
        for (; group < groups->n_groups && groups->keys[group] >> 32 == code; group++)
            second_codes[group] = (int32_t)(groups->keys[group] & UINT32_MAX);
        fm_check_interrupts_at_row(ctx, code);
    }
}

fm_target_table fm_fill_target_table(fm_context *ctx, const fm_schema *schema,
                                     const fm_target_rows *rows, const int32_t *codes,
                                     const int32_t *second_codes, const fm_anova *anova,
                                     fm_target_table *table)
{
    const size_t n_codes = fm_count_category_codes(&schema->features[table->input]);
    fm_target_table row_table = *table;
    table_builder builder = {.ctx = ctx,
                             .rows = rows,
                             .table = table,
                             .prior_weight = estimate_prior_weight(anova),
                             .stored = allocate_cells(ctx, table->n_cells, table),
                             .cross_fitted = allocate_cells(ctx, rows->n_rows, &row_table)};
    int32_t *starts = second_codes ? FM_NEW(ctx, int32_t, n_codes + 1) : NULL;
    int32_t *cell_codes = second_codes ? FM_NEW(ctx, int32_t, table->n_cells - 1) : NULL;
    table->starts = starts;
    table->second_codes = cell_codes;

    const fm_mark mark = fm_get_mark(ctx);
    const fm_grouped_rows groups = fm_group_rows(ctx, rows, codes, second_codes);
    if (second_codes) {
        FM_ASSERT(table->n_cells == groups.n_groups + 1);
        fill_pair_index(ctx, &groups, n_codes, starts, cell_codes);
    }
    builder.sums.by_score = FM_ZEROS(ctx, double, rows->n_scores);
    for (size_t cell = 0; cell < table->n_cells; cell++) {
        set_cell(&builder, rows->n_rows, builder.stored, cell);
        fm_check_interrupts_at_row(ctx, cell);
    }
    for (size_t group = 0; group < groups.n_groups; group++) {
        const fm_target_row *group_rows = groups.rows + groups.starts[group];
        const size_t n_rows = groups.starts[group + 1] - groups.starts[group];
        add_rows(&builder, group_rows, n_rows, NO_PARTITION);
        set_cell(&builder, rows->n_rows, builder.stored,
                 second_codes ? group : groups.keys[group] >> 32);
        reset_sums(&builder.sums, rows->n_scores, group_rows, n_rows);
        cross_fit_group(&builder, group_rows, n_rows);
    }
    fm_release_to_mark(ctx, mark);
    return row_table;
}
