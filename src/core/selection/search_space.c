/*
 * Builds the search space of each learner. Costs are approximate seconds on one core, estimated
 * from the table's dimensions and never measured, so a table always gets the same search. Steps are
 * listed in descending order of their typical gain.
 */
#include "core/selection/search_space.h"

#include <math.h>
#include <stdlib.h>

#include "core/algorithms/bayes/learner.h"
#include "core/algorithms/linear/train/learners.h"
#include "core/algorithms/neighbors/learner.h"
#include "core/algorithms/svm/learner.h"
#include "core/algorithms/tree/train/learners.h"
#include "core/features/design.h"
#include "core/transformers/categorical/one_hot.h"

#define TUNING_BUDGET 8.0           /* for tuning one learner */
#define BOOSTING_TUNING_BUDGET 16.0 /* it is usually the best learner */
#define MAX_CV_COST 20.0            /* a learner whose cross-validation costs more is skipped */
#define MAX_STORED_ROWS 50000 /* kNN and kernel models keep rows, and score slowly above this */
#define FULL_BUDGET_ROWS 1500 /* fewer rows cannot distinguish many candidates */
#define MAX_SPLINES 40
#define BYTES_PER_TEXT_TERM 3 /* a word of 6 bytes gives itself and a pair */

typedef struct space_builder {
    fm_context *ctx;
    const fm_search_config *config;
    const fm_schema *schema;
    double n_rows, n_features, n_terms, n_scores; /* of one fold's fit */
    double target_sd;                             /* 1 for classes */
    /* Text, tags, sparse vectors and categories beyond max_categories are sparse inputs. */
    bool has_sparse_input, has_reference_input;
    double sparse_cost;     /* of a cross-validated linear model of them */
    double n_linear_scores; /* among n_features and n_terms */
    fm_search_space *next_space;
    fm_search_space *current_space;
    double remaining_candidates;
} space_builder;

/* Starts the learner's search space. Returns false if its cost exceeds MAX_CV_COST. */
static bool begin_search_space(space_builder *builder, const fm_learner *learner, double fit_cost,
                               double budget)
{
    fit_cost += builder->sparse_cost;
    if (fit_cost * builder->config->n_folds > MAX_CV_COST && learner != &fm_boosting_learner)
        return false;
    builder->current_space = builder->next_space++;
    *builder->current_space = (fm_search_space){learner, FM_OBJECT, FM_ARRAY};
    budget *= FM_MIN(1, builder->n_rows / FULL_BUDGET_ROWS);
    builder->remaining_candidates = budget / (fit_cost * builder->config->n_tuning_folds);
    return true;
}

static void set_initial_option(space_builder *builder, const char *name, fm_json value)
{
    fm_json_set(builder->ctx, &builder->current_space->initial_options, name, value);
}

static void begin_step(space_builder *builder)
{
    fm_json_push(builder->ctx, &builder->current_space->steps, FM_ARRAY);
}

/* Adds a candidate to the current step if the budget allows. `second_name` may be NULL. */
static void add_candidate(space_builder *builder, const char *name, fm_json value,
                          const char *second_name, fm_json second_value)
{
    const fm_json *steps = &builder->current_space->steps;
    fm_json overrides = FM_OBJECT;

    FM_ASSERT(steps->count > 0);
    if (--builder->remaining_candidates < 0)
        return;
    fm_json_set(builder->ctx, &overrides, name, value);
    if (second_name)
        fm_json_set(builder->ctx, &overrides, second_name, second_value);
    fm_json_push(builder->ctx, &steps->items[steps->count - 1], overrides);
}

/* Rounds to two significant digits, for readable options. */
static fm_json round_option(const space_builder *builder, double value)
{
    return fm_json_make_number(strtod(fm_format(builder->ctx, "%.1e", value), NULL));
}

#define ADD_STEP(builder, name, scale, ...)                                                        \
    add_step(builder, name, scale, (const double[]){__VA_ARGS__},                                  \
             sizeof((const double[]){__VA_ARGS__}) / sizeof(double))
static void add_step(space_builder *builder, const char *name, double scale, const double *values,
                     size_t count)
{
    begin_step(builder);
    for (size_t i = 0; i < count; i++)
        add_candidate(builder, name, round_option(builder, scale * values[i]), NULL, FM_NULL);
}

static void add_spline_step(space_builder *builder)
{
    fm_json basis = FM_OBJECT;

    for (int32_t f = 0; f < builder->schema->n_features && basis.count <= MAX_SPLINES; f++) {
        const fm_feature *feature = &builder->schema->features[f];

        if (feature->role == FM_NUMBER && feature->source_type != FM_SOURCE_BOOLEAN)
            fm_json_set(builder->ctx, &basis, feature->name, fm_json_make_text("spline:4"));
    }
    begin_step(builder);
    if (basis.count > 0 && basis.count <= MAX_SPLINES && builder->n_scores < 4)
        add_candidate(builder, "basis", basis, NULL, FM_NULL);
}

static void add_penalty_steps(space_builder *builder)
{
    set_initial_option(builder, "alpha", fm_json_make_number(1e-3));
    ADD_STEP(builder, "alpha", 1, 1, 0.1, 0.01, 1e-4, 1e-5);
    begin_step(builder);
    for (int power = 1; power <= 3; power++)
        add_candidate(builder, "alpha",
                      round_option(builder, 0.3 * builder->target_sd * pow(0.1, power)), "l1_ratio",
                      fm_json_make_number(1));
}

static void add_linear_space(space_builder *builder)
{
    bool is_classification = builder->schema->task == FM_CLASSIFICATION;
    double width = (builder->n_terms - builder->n_linear_scores) * builder->n_scores;
    double cost = builder->n_rows * width *
                  (is_classification ? 4e-8 + 3e-10 * FM_MIN(width, 300) : 1e-10 * width);

    if (!begin_search_space(builder, is_classification ? &fm_logistic_learner : &fm_linear_learner,
                            cost, TUNING_BUDGET))
        return;
    /* With sparse terms, the learner's own search for a penalty is faster and covers more. */
    if (!builder->has_sparse_input)
        add_penalty_steps(builder);
    add_spline_step(builder);
}

static void add_bayes_space(space_builder *builder)
{
    double cost = 1e-10 * builder->n_terms * builder->n_terms *
                  (builder->n_rows + builder->n_terms) * builder->n_scores;

    if (builder->schema->task != FM_CLASSIFICATION ||
        !begin_search_space(builder, &fm_bayes_learner, cost, TUNING_BUDGET))
        return;
    begin_step(builder);
    add_candidate(builder, "covariance", fm_json_make_text("shared"), NULL, FM_NULL);
    add_candidate(builder, "covariance", fm_json_make_text("separate"), "shrinkage",
                  fm_json_make_number(0.1));
}

/* Every class has a linear score, and the work on each score grows with the classes too. */
static double get_class_cost_factor(const space_builder *builder)
{
    return FM_MAX(builder->n_linear_scores, 1);
}

static void add_tree_space(space_builder *builder)
{
    double cost = 1e-7 * builder->n_rows * builder->n_features * get_class_cost_factor(builder);

    if (!begin_search_space(builder, &fm_tree_learner, cost, TUNING_BUDGET))
        return;
    ADD_STEP(builder, "min_samples_leaf", 1, 1, 5, 20, 80);
    ADD_STEP(builder, "max_depth", 1, 2, 4, 7);
}

static void add_knn_space(space_builder *builder)
{
    double cost = builder->n_rows * (builder->n_rows / 4) * (builder->n_terms + 16) * 4e-11;

    if (builder->config->table_rows > MAX_STORED_ROWS ||
        !begin_search_space(builder, &fm_knn_learner, cost, TUNING_BUDGET))
        return;
    ADD_STEP(builder, "n_neighbors", 1, 1, 3, 10, 20, 50);
    begin_step(builder);
    add_candidate(builder, "vote", fm_json_make_text("distance"), NULL, FM_NULL);
}

static void add_forest_space(space_builder *builder)
{
    bool is_classification = builder->schema->task == FM_CLASSIFICATION;
    double max_features = is_classification ? sqrt(builder->n_features) : builder->n_features / 2;
    double cost = 4e-6 * builder->n_rows * (max_features * get_class_cost_factor(builder) + 4);

    if (!begin_search_space(builder, &fm_forest_learner, cost, TUNING_BUDGET / 2))
        return;
    ADD_STEP(builder, "min_samples_leaf", 1, 4, 16);
    ADD_STEP(builder, "max_features", 1, 0.3, 0.7);
}

/*
 * c and epsilon are in the target's units, and gamma in those of an inverse squared distance. With
 * a large c, noisy rows can need arbitrarily many iterations, so max_iter is set.
 */
static void add_svm_space(space_builder *builder)
{
    bool is_classification = builder->schema->task == FM_CLASSIFICATION;
    double cost = builder->n_rows * builder->n_rows * (builder->n_terms + 100) * 1e-10 /
                  sqrt(builder->n_scores) * sqrt(get_class_cost_factor(builder));
    double c = is_classification ? 3 : builder->target_sd;

    if (builder->config->table_rows > MAX_STORED_ROWS ||
        !begin_search_space(builder, &fm_svm_learner, is_classification ? cost : 3 * cost,
                            TUNING_BUDGET))
        return;
    set_initial_option(builder, "kernel", fm_json_make_text("rbf"));
    set_initial_option(builder, "c", round_option(builder, c));
    set_initial_option(
        builder, "max_iter",
        round_option(builder, 10 * FM_MAX((double)builder->config->table_rows, 1e4)));
    if (!is_classification)
        set_initial_option(builder, "epsilon", round_option(builder, 0.1 * builder->target_sd));
    if (fm_option_get_bool(&builder->config->train_config->options, "standardize"))
        ADD_STEP(builder, "gamma", 1 / builder->n_features, 3, 0.25);
    ADD_STEP(builder, "c", c, 0.2, 7);
}

/* Early stopping tunes the rounds, unless its cost requires a fixed n_estimators. */
static void add_boosting_space(space_builder *builder)
{
    double round_cost =
        builder->n_scores * (builder->n_rows + 3000) * (builder->n_features + 20) * 1.5e-9;
    double stopping_cost = round_cost * 400 * FM_MIN(5, 2 + 20000 / builder->n_rows);
    /* From a linear score few rounds are needed, and a fixed number is slower and worse. */
    bool stops_early =
        builder->has_reference_input || stopping_cost * builder->config->n_folds <= MAX_CV_COST;
    double rounds = stops_early ? 0 : MAX_CV_COST / builder->config->n_folds / round_cost;

    rounds = FM_MIN(FM_MAX(rounds, 100), 500);
    begin_search_space(builder, &fm_boosting_learner,
                       stops_early ? stopping_cost : rounds * round_cost, BOOSTING_TUNING_BUDGET);
    if (!stops_early) {
        set_initial_option(builder, "n_estimators", round_option(builder, rounds));
        set_initial_option(builder, "learning_rate",
                           round_option(builder, FM_MAX(0.05, 20 / rounds)));
        set_initial_option(builder, "max_features", fm_json_make_number(0.5));
    }
    ADD_STEP(builder, "max_leaf_nodes", 1, 6, 80);
    ADD_STEP(builder, "max_features", 1, 0.2);
    add_candidate(builder, "max_features", fm_json_make_text("all"), NULL, FM_NULL);
    ADD_STEP(builder, "min_samples_leaf", 1, 5);
    ADD_STEP(builder, "subsample", 1, 0.7);
}

static double compute_target_sd(fm_context *ctx, const fm_dataset *data)
{
    fm_schema schema = fm_make_numeric_schema(ctx, 1, "y");
    fm_block targets = {
        .n_rows = data->n_rows, .stride = 1, .x = fm_dataset_copy_targets(ctx, data)};
    double sd = fm_profile_block(ctx, &schema, &targets).columns[0].sd;

    return sd > 0 ? sd : 1;
}

static void sum_reference_bytes(fm_context *ctx, void *arg, const fm_block *block, size_t part)
{
    size_t *feature_bytes = arg;

    (void)ctx, (void)part;
    for (size_t row = 0; row < block->n_rows; row++) {
        for (int32_t i = 0; i < block->references.count; i++) {
            const int32_t f = block->references.features[i];
            feature_bytes[f] += fm_get_cell_bytes(block->x[row * block->stride + (size_t)f]).size;
        }
    }
}

/* Estimates the shape of what the learners read after the stages. */
static void measure_features(space_builder *builder)
{
    const fm_dataset *data = builder->config->data;
    size_t *feature_bytes = FM_ZEROS(builder->ctx, size_t, data->schema.n_features);
    double n_entries = 0; /* sparse ones, per row */

    builder->has_reference_input = fm_list_references(builder->ctx, &data->schema).count > 0;
    if (builder->has_reference_input)
        fm_dataset_scan(builder->ctx, data, 1, sum_reference_bytes, feature_bytes);
    for (int32_t f = 0; f < data->schema.n_features; f++) {
        const fm_feature *feature = &data->schema.features[f];
        const bool is_sparse_category =
            fm_exceeds_max_categories(builder->config->train_config, feature);
        const double entry_bytes =
            feature->role == FM_STRING ? BYTES_PER_TEXT_TERM : sizeof(fm_sparse_entry);

        n_entries +=
            is_sparse_category + (double)feature_bytes[f] / entry_bytes / (double)data->n_rows;
        builder->n_terms +=
            feature->role == FM_CATEGORY && !is_sparse_category ? feature->n_levels : 1;
    }
    builder->has_sparse_input = builder->has_reference_input || n_entries > 0;
    builder->sparse_cost = builder->n_rows * n_entries * (6e-7 + 3e-8 * builder->n_scores);
    builder->n_linear_scores = builder->has_sparse_input ? builder->n_scores : 0;
    builder->n_features = data->schema.n_features + builder->n_linear_scores;
    builder->n_terms += builder->n_linear_scores;
}

size_t fm_build_search_spaces(fm_context *ctx, const fm_search_config *config, fm_search_space *out)
{
    const fm_schema *schema = &config->data->schema;
    space_builder builder = {
        ctx,
        config,
        schema,
        .n_rows = (double)config->data->n_rows * (1 - 1.0 / config->n_folds),
        .n_scores = fm_get_score_count(schema),
        .target_sd = schema->task == FM_REGRESSION ? compute_target_sd(ctx, config->data) : 1,
        .next_space = out};

    measure_features(&builder);
    add_linear_space(&builder);
    add_bayes_space(&builder);
    add_tree_space(&builder);
    add_knn_space(&builder);
    add_forest_space(&builder);
    add_svm_space(&builder);
    add_boosting_space(&builder);
    FM_ASSERT(builder.next_space - out <= FM_MAX_SEARCH_SPACES);
    return (size_t)(builder.next_space - out);
}
