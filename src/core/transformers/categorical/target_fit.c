/* Chooses the categories and the pairs that a target stage encodes, and fits their tables. */
#include "core/base/sort.h"
#include "core/transformers/categorical/one_hot.h"
#include "core/transformers/categorical/target_statistics.h"

/* A small category is not encoded. The second limit applies if its levels are frequent. */
#define MAX_SMALL_LEVELS 32
#define MAX_SMALL_FREQUENT_LEVELS 63
#define MIN_FREQUENT_LEVEL_ROWS 20 /* on average */
#define MIN_SPLIT_LEVEL_ROWS 5     /* to split on a category that has no marginal effect */
#define MIN_EFFECT_Z_SCORE 2
#define MAX_MEAN_CLASSES 16
#define MAX_MEAN_VALUES 2000000 /* of one table, with over two classes */
#define MAX_PAIRED_CATEGORIES 7
#define MAX_PAIRS (MAX_PAIRED_CATEGORIES * (MAX_PAIRED_CATEGORIES - 1) / 2)
#define MIN_PAIR_Z_SCORE 3
#define MAX_PAIR_VALUES 500000 /* of all pairs together */

/* A category that may get a table, or be part of a pair. */
typedef struct candidate_category {
    int32_t input;
    bool is_encoded; /* else it is only a candidate for pairs */
    int32_t *codes;  /* per row, in dataset order */
    fm_anova anova;
} candidate_category;

typedef struct candidate_pair {
    const candidate_category *first, *second;
    fm_anova anova;
    size_t n_cells;
} candidate_pair;

typedef struct encoder_builder {
    fm_context *ctx;
    const fm_train_config *config;
    const fm_dataset *data;
    const fm_target_rows *rows;
    fm_target_encoder encoder;
    fm_target_table *row_tables; /* per table; see fm_fill_target_table() */
} encoder_builder;

/* Whether the learner reads one term per level, and so needs no statistics. */
static bool uses_one_hot_terms(const fm_train_config *config)
{
    return config->accepts_sparse ||
           fm_learner_has_capability(config->learner, FM_USES_CLASSICAL_DESIGN);
}

static bool has_rows_per_level(const fm_feature *feature, size_t n_rows, size_t min_level_rows)
{
    return n_rows >= min_level_rows * (size_t)feature->n_levels;
}

static bool should_encode_feature(const fm_train_config *config, const fm_feature *feature,
                                  size_t n_rows)
{
    if (feature->role != FM_CATEGORY || feature->encoding == FM_ENCODE_CATEGORY)
        return false;
    if (feature->encoding == FM_ENCODE_TARGET || fm_exceeds_max_categories(config, feature))
        return true;
    const int32_t max_levels = has_rows_per_level(feature, n_rows, MIN_FREQUENT_LEVEL_ROWS)
                                   ? MAX_SMALL_FREQUENT_LEVELS
                                   : MAX_SMALL_LEVELS;
    return !uses_one_hot_terms(config) && (feature->is_key || feature->n_levels > max_levels);
}

static bool should_encode_any_feature(const fm_train_config *config, const fm_schema *input,
                                      size_t n_rows)
{
    for (int32_t f = 0; f < input->n_features; f++)
        if (should_encode_feature(config, &input->features[f], n_rows))
            return true;
    return false;
}

/* The row count is unknown here, and 0 selects the most features. */
bool fm_is_target_stage_needed(const fm_train_config *config, const fm_schema *input)
{
    return fm_learner_has_capability(config->learner, FM_HAS_TARGET) &&
           should_encode_any_feature(config, input, 0);
}

/* Sets `inputs` to the categories with the most levels, in descending order. Returns their count.
 */
static size_t find_paired_inputs(const encoder_builder *builder, int32_t *inputs)
{
    const fm_feature *features = builder->data->schema.features;
    size_t count = 0;
    if (!fm_learner_has_capability(builder->config->learner, FM_BUILDS_TREES))
        return 0;
    for (int32_t f = 0; f < builder->data->schema.n_features; f++) {
        if (features[f].role != FM_CATEGORY || features[f].encoding == FM_ENCODE_CATEGORY)
            continue;
        size_t i = count;
        for (; i > 0 && features[inputs[i - 1]].n_levels < features[f].n_levels; i--)
            if (i < MAX_PAIRED_CATEGORIES)
                inputs[i] = inputs[i - 1];
        if (i < MAX_PAIRED_CATEGORIES)
            inputs[i] = f;
        count = FM_MIN(count + 1, MAX_PAIRED_CATEGORIES);
    }
    return count;
}

static void read_codes(fm_context *ctx, const fm_dataset *data, candidate_category *categories,
                       size_t n_categories)
{
    fm_dataset_reserve_memory(ctx, data, data->n_rows * n_categories * sizeof(int32_t));
    for (size_t c = 0; c < n_categories; c++)
        categories[c].codes = FM_NEW(ctx, int32_t, data->n_rows);
    const fm_mark mark = fm_get_mark(ctx);
    for (size_t index = 0; index < data->n_blocks; index++) {
        const fm_block block = fm_dataset_get_block(ctx, data, index);
        for (size_t c = 0; c < n_categories; c++)
            for (size_t row = 0; row < block.n_rows; row++)
                categories[c].codes[block.first + row] =
                    fm_get_category_code(block.x[row * block.stride + (size_t)categories[c].input]);
        fm_release_to_mark(ctx, mark);
        fm_check_interrupts(ctx);
    }
}

/* `second_codes` may be NULL. Returns the number of cells that have rows. */
static size_t analyze_cells(const encoder_builder *builder, const int32_t *codes,
                            const int32_t *second_codes, fm_anova *anova)
{
    fm_context *ctx = builder->ctx;
    fm_dataset_reserve_memory(ctx, builder->data, builder->data->n_rows * FM_GROUPED_ROW_BYTES);
    const fm_mark mark = fm_get_mark(ctx);
    const fm_grouped_rows groups = fm_group_rows(ctx, builder->rows, codes, second_codes);
    *anova = fm_compute_anova(ctx, builder->rows, &groups);
    fm_release_to_mark(ctx, mark);
    return groups.n_groups;
}

static fm_target_statistic choose_statistic(const fm_schema *schema, size_t n_cells)
{
    const size_t n_scores = (size_t)fm_get_score_count(schema);
    return n_scores > MAX_MEAN_CLASSES || (n_scores > 1 && n_cells * n_scores > MAX_MEAN_VALUES)
               ? FM_STATISTIC_MODE
               : FM_STATISTIC_MEAN;
}

static void add_table(encoder_builder *builder, fm_target_table table, const int32_t *codes,
                      const int32_t *second_codes, const fm_anova *anova)
{
    const fm_dataset *data = builder->data;
    table.n_values = fm_count_statistic_values(table.statistic, &data->schema);
    const size_t cell_bytes = (size_t)table.n_values * sizeof(float) + 1;
    fm_dataset_reserve_memory(builder->ctx, data,
                              data->n_rows * (FM_GROUPED_ROW_BYTES + cell_bytes) +
                                  table.n_cells * (cell_bytes + sizeof(int32_t)));
    builder->row_tables[builder->encoder.n_tables] = fm_fill_target_table(
        builder->ctx, &data->schema, builder->rows, codes, second_codes, anova, &table);
    builder->encoder.tables[builder->encoder.n_tables++] = table;
}

static void add_category_table(encoder_builder *builder, const candidate_category *category)
{
    const fm_schema *schema = &builder->data->schema;
    const fm_feature *feature = &schema->features[category->input];
    const size_t n_cells = fm_count_category_codes(feature);
    const bool is_requested = feature->encoding == FM_ENCODE_TARGET;
    const bool has_effect = fm_compute_effect_z_score(&category->anova) >= MIN_EFFECT_Z_SCORE;
    /* Splits on the category find the effects that other features hide from a marginal mean. */
    const bool keeps_category =
        fm_learner_has_capability(builder->config->learner, FM_BUILDS_TREES) && !is_requested &&
        !fm_exceeds_max_categories(builder->config, feature) &&
        has_rows_per_level(feature, builder->data->n_rows,
                           has_effect ? MIN_FREQUENT_LEVEL_ROWS : MIN_SPLIT_LEVEL_ROWS);
    if (keeps_category && !has_effect && !feature->is_key)
        return;
    const fm_target_table table = {.input = category->input,
                                   .second_input = FM_NO_INPUT,
                                   .statistic = has_effect || is_requested
                                                    ? choose_statistic(schema, n_cells)
                                                    : FM_STATISTIC_NONE,
                                   .n_cells = n_cells,
                                   .keeps_category = keeps_category};
    add_table(builder, table, category->codes, NULL, &category->anova);
}

/*
 * A pair qualifies if each of its categories has an effect within the levels of the other. The
 * pairs with the strongest such effects get tables, up to MAX_PAIR_VALUES.
 */
static void add_pair_tables(encoder_builder *builder, const candidate_category *const *categories,
                            size_t n_categories)
{
    const fm_schema *schema = &builder->data->schema;
    candidate_pair pairs[MAX_PAIRS];
    double negated_z_scores[MAX_PAIRS] = {0};
    size_t n_pairs = 0;
    for (size_t i = 0; i < n_categories; i++) {
        if (!categories[i]->is_encoded)
            continue;
        for (size_t j = i + 1; j < n_categories; j++) {
            candidate_pair pair = {categories[i], categories[j]};
            pair.n_cells =
                analyze_cells(builder, pair.first->codes, pair.second->codes, &pair.anova) + 1;
            const double z_score =
                fmin(fm_compute_nested_z_score(&pair.anova, &pair.first->anova),
                     fm_compute_nested_z_score(&pair.anova, &pair.second->anova));
            if (z_score >= MIN_PAIR_Z_SCORE) {
                negated_z_scores[n_pairs] = -z_score;
                pairs[n_pairs++] = pair;
            }
        }
    }
    const uint32_t *order = fm_argsort(builder->ctx, negated_z_scores, n_pairs);
    size_t n_values = 0;
    for (size_t i = 0; i < n_pairs; i++) {
        const candidate_pair *pair = &pairs[order[i]];
        const fm_target_table table = {.input = pair->first->input,
                                       .second_input = pair->second->input,
                                       .statistic = choose_statistic(schema, pair->n_cells),
                                       .n_cells = pair->n_cells};
        const size_t n_table_values =
            table.n_cells * (size_t)fm_count_statistic_values(table.statistic, schema);
        if (n_values + n_table_values > MAX_PAIR_VALUES)
            continue;
        n_values += n_table_values;
        add_table(builder, table, pair->first->codes, pair->second->codes, &pair->anova);
    }
}

/* Returns the candidates in feature order, and points `paired` at those of `paired_inputs`. */
static candidate_category *list_candidates(const encoder_builder *builder,
                                           const int32_t *paired_inputs, size_t n_paired,
                                           const candidate_category **paired, size_t *n_categories)
{
    const fm_schema *schema = &builder->data->schema;
    candidate_category *categories = FM_NEW(builder->ctx, candidate_category, schema->n_features);
    *n_categories = 0;
    for (int32_t f = 0; f < schema->n_features; f++) {
        candidate_category *category = &categories[*n_categories];
        *category = (candidate_category){
            f, should_encode_feature(builder->config, &schema->features[f], builder->data->n_rows)};
        size_t rank = 0;
        while (rank < n_paired && paired_inputs[rank] != f)
            rank++;
        if (rank < n_paired)
            paired[rank] = category;
        *n_categories += category->is_encoded || rank < n_paired;
    }
    return categories;
}

void fm_fit_target_stage(fm_stage_fit *fit)
{
    fm_context *ctx = fit->ctx;
    const fm_schema *schema = &fit->data->schema;
    fit->is_skipped = !should_encode_any_feature(fit->config, schema, fit->data->n_rows);
    if (fit->is_skipped)
        return;
    encoder_builder builder = {ctx, fit->config, fit->data, fm_prepare_target_rows(fit)};
    int32_t paired_inputs[MAX_PAIRED_CATEGORIES];
    const candidate_category *paired[MAX_PAIRED_CATEGORIES];
    size_t n_categories, n_paired = find_paired_inputs(&builder, paired_inputs);
    candidate_category *categories =
        list_candidates(&builder, paired_inputs, n_paired, paired, &n_categories);
    read_codes(ctx, fit->data, categories, n_categories);

    const size_t max_tables = n_categories + MAX_PAIRS;
    builder.encoder = (fm_target_encoder){0, FM_NEW(ctx, fm_target_table, max_tables),
                                          builder.rows->low, builder.rows->high};
    fit->state = builder.row_tables = FM_NEW(ctx, fm_target_table, max_tables);
    for (size_t c = 0; c < n_categories; c++) {
        analyze_cells(&builder, categories[c].codes, NULL, &categories[c].anova);
        if (categories[c].is_encoded)
            add_category_table(&builder, &categories[c]);
    }
    add_pair_tables(&builder, paired, n_paired);
    for (size_t c = 0; c < n_categories; c++)
        fm_free(ctx, categories[c].codes);
    fm_free(ctx, builder.rows->rows);
    fit->is_skipped = builder.encoder.n_tables == 0;
    fm_write_target_encoder(fit->out, schema, &builder.encoder);
}

void fm_write_cross_fitted_outputs(const fm_stage_fit *fit, const fm_stage *stage,
                                   const fm_block *rows, double *out)
{
    const fm_target_encoder *encoder = stage->body;
    const size_t width = (size_t)stage->output.schema.n_features;
    for (size_t t = 0; t < encoder->n_tables; t++) {
        fm_target_table row_table = ((const fm_target_table *)fit->state)[t];
        row_table.first_output = encoder->tables[t].first_output;
        for (size_t row = 0; row < rows->n_rows; row++)
            fm_write_cell_outputs(encoder, &row_table, rows->first + row, out + row * width);
    }
}
