/* Writes a tree ensemble as a sum of SQL CASE expressions, followed by the inverse link. */
#include "core/algorithms/tree/sql_export.h"

#include <math.h>

#include "core/algorithms/tree/ensemble_layout.h"
#include "core/model/sql_arithmetic.h"
#include "core/model/sql_columns.h"

/* Above this split count, SQL size is minimized: planning is slow, and the size limit is near. */
#define MINIMIZE_SIZE_ABOVE_SPLITS 20000

typedef struct feature_sql {
    bool may_be_boolean;
    fm_sql_level_groups groups; /* built on first use */
} feature_sql;

typedef struct score_sql {
    const fm_model *model;
    int32_t score;
    feature_sql *features;
} score_sql;

/*
 * Whether XGBoost or LightGBM can choose this threshold for a column of 0, 1 and missing values.
 * They split between the two values, or just outside them to separate the missing values.
 */
static bool is_indicator_threshold(double threshold)
{
    static const double candidates[] = {0, 0.5, 1, 2};

    for (size_t i = 0; i < FM_LENGTH(candidates); i++)
        if (fabs(threshold - candidates[i]) < 1e-4)
            return true;
    return fabs(threshold) > 1e38;
}

/*
 * An imported model does not record its columns' types, so its thresholds must identify booleans.
 */
static feature_sql *detect_boolean_features(fm_context *ctx, const fm_model *model)
{
    const fm_ensemble *ensemble = model->body;
    feature_sql *features = FM_ZEROS(ctx, feature_sql, model->schema.n_features);

    if (!fm_find_field(&model->fields, "info.imported_from"))
        return features;
    for (int32_t f = 0; f < model->schema.n_features; f++)
        features[f].may_be_boolean = model->schema.features[f].role == FM_NUMBER;
    for (const fm_test *test = ensemble->tests; test < ensemble->tests + ensemble->n_tests; test++)
        if (test->type == FM_TEST_THRESHOLD && !is_indicator_threshold(test->threshold) &&
            model->schema.features[test->feature].source_type != FM_SOURCE_BOOLEAN)
            features[test->feature].may_be_boolean = false;
    return features;
}

static void add_level_set_test(fm_text *out, const fm_feature *feature, fm_sql_level_groups *groups,
                               const int32_t *levels, int32_t count, bool minimize_size)
{
    if (!groups->feature)
        *groups = fm_sql_group_levels(out->ctx, feature);
    if (!fm_list_contains_unseen(levels, count)) {
        fm_sql_append_level_test(out, groups, levels, count, minimize_size);
        return;
    }
    int32_t *others = FM_NEW(out->ctx, int32_t, feature->n_levels), n_others = 0;
    for (int32_t level = 0; level < feature->n_levels; level++)
        if (!fm_list_contains_level(levels, count, level))
            others[n_others++] = level;
    fm_text_append(out, "(NOT ");
    if (n_others > 0)
        fm_sql_append_level_test(out, groups, others, n_others, minimize_size);
    else
        fm_sql_append_null_test(out, feature);
    fm_text_append(out, ")");
    fm_free(out->ctx, others);
}

/* A comparison with NULL is not true, so the default branch is `(other branch) IS NOT TRUE`. */
static void add_condition(fm_text *out, const score_sql *sql, int32_t index, bool right)
{
    const fm_ensemble *ensemble = sql->model->body;
    const fm_test *test = &ensemble->tests[index];
    const fm_feature *feature = &sql->model->schema.features[test->feature];
    feature_sql *state = &sql->features[test->feature];
    bool is_default_branch = right == test->default_right;

    if (test->type == FM_TEST_THRESHOLD) {
        fm_text_append(out, is_default_branch ? "(" : "");
        if (state->may_be_boolean)
            fm_sql_append_indicator(out, feature);
        else
            fm_sql_append_value(out, feature);
        fm_text_append(out, test->default_right ? " <= " : " > ");
        fm_sql_append_number(out, test->threshold);
        fm_text_append(out, is_default_branch ? ")" : "");
    } else {
        const int32_t *start = ensemble->set_starts + (int32_t)ensemble->test_thresholds[index];

        add_level_set_test(out, feature, &state->groups, ensemble->set_levels + start[0],
                           start[1] - start[0], ensemble->n_splits > MINIMIZE_SIZE_ABOVE_SPLITS);
    }
    fm_text_append(out, is_default_branch ? " IS NOT TRUE" : "");
}

static double get_leaf_value(const fm_ensemble *ensemble, const fm_stored_tree *tree, int32_t leaf,
                             int32_t score)
{
    if (tree->values)
        return tree->values[leaf];

    fm_class_distribution distribution =
        fm_get_leaf_distribution(ensemble, tree->first_leaf + leaf);
    double probability = 0;
    for (int32_t i = 0; i < distribution.count; i++)
        probability += distribution.classes[i] == score ? distribution.probabilities[i] : 0;
    return probability;
}

/* Whether all leaves of `subtree` have the same value, which is common with many classes. */
static bool is_constant(const fm_ensemble *ensemble, const fm_stored_tree *tree, fm_subtree subtree,
                        int32_t score)
{
    double first = get_leaf_value(ensemble, tree, subtree.leaf, score);

    for (int32_t i = 1; i <= subtree.end - subtree.split; i++)
        if (get_leaf_value(ensemble, tree, subtree.leaf + i, score) != first)
            return false;
    return true;
}

/*
 * Only the smaller child is nested; the larger continues as the next WHEN. So the nesting of the
 * SQL and of this recursion is at most log2 of the leaf count, whatever the tree's depth.
 */
static void add_subtree(fm_text *out, const score_sql *sql, const fm_stored_tree *tree,
                        fm_subtree subtree)
{
    const fm_ensemble *ensemble = sql->model->body;

    if (is_constant(ensemble, tree, subtree, sql->score)) {
        fm_sql_append_number(out, get_leaf_value(ensemble, tree, subtree.leaf, sql->score));
        return;
    }
    fm_text_append(out, "CASE");
    do {
        fm_split split = ensemble->splits[subtree.split];
        bool right_is_smaller = 2 * split.n_left_splits >= subtree.end - subtree.split;

        fm_text_append(out, " WHEN ");
        add_condition(out, sql, split.test, right_is_smaller);
        fm_text_append(out, " THEN ");
        add_subtree(out, sql, tree, fm_get_child(ensemble->splits, subtree, right_is_smaller));
        subtree = fm_get_child(ensemble->splits, subtree, !right_is_smaller);
        fm_sql_check_size(out);
    } while (!is_constant(ensemble, tree, subtree, sql->score));
    fm_text_append(out, " ELSE ");
    fm_sql_append_number(out, get_leaf_value(ensemble, tree, subtree.leaf, sql->score));
    fm_text_append(out, " END");
}

static void add_tree(fm_text *out, const void *arg, size_t index)
{
    const score_sql *sql = arg;
    const fm_ensemble *ensemble = sql->model->body;
    const fm_stored_tree *tree =
        &ensemble->trees[ensemble->averaged ? index : index * ensemble->n_scores + sql->score];

    add_subtree(out, sql, tree, fm_get_root(tree));
}

static void add_decision(const fm_model *model, int32_t score, fm_text *out)
{
    const fm_ensemble *ensemble = model->body;
    score_sql sql = {model, score, detect_boolean_features(out->ctx, model)};

    fm_text_append(out, "(");
    if (ensemble->averaged) {
        fm_sql_operand total = fm_sql_begin_operand(out);

        fm_sql_append_sum(out, ensemble->n_trees, add_tree, &sql);
        fm_sql_divide(&total, ensemble->n_trees);
    } else {
        fm_sql_append_number(out, ensemble->base[score]);
        fm_text_append(out, " + ");
        fm_sql_append_sum(out, ensemble->n_trees / ensemble->n_scores, add_tree, &sql);
    }
    fm_text_append(out, ")");
    for (int32_t f = 0; f < model->schema.n_features; f++)
        fm_free(out->ctx, sql.features[f].groups.next);
    fm_free(out->ctx, sql.features);
}

void fm_ensemble_write_sql(const fm_model *model, fm_output output, int32_t index, fm_text *out)
{
    const fm_ensemble *ensemble = model->body;

    fm_sql_append_output(out, model, ensemble->link, output, index, add_decision);
}
