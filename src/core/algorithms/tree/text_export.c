/* Formats split conditions, node predictions and the ensemble's part of ml_summary(). */
#include "core/algorithms/tree/text_export.h"

#include "core/algorithms/tree/ensemble_layout.h"
#include "core/base/assert.h"

#define NULL_LEVEL (-FM_FIRST_LEVEL_BIN) /* stands for NULL; never in a split's level list */
#define MAX_LISTED_LEVELS 8
#define MAX_RULES 400
#define MAX_RANKED_FEATURES 10

/* Six significant digits, or more if needed to show the first decimal place. */
static const char *format_number(fm_context *ctx, double value)
{
    int integer_digits = fabs(value) >= 1 && fabs(value) < 1e15 ? (int)log10(fabs(value)) + 1 : 0;

    return fm_format(ctx, "%.*g", FM_MAX(6, integer_digits + 1), value);
}

/* A mean time is rounded to whole seconds, unless its magnitude is below 600 seconds. */
static const char *format_mean(fm_context *ctx, fm_source_type source_type, double value)
{
    if (!fm_is_time_type(source_type) || !isfinite(value))
        return format_number(ctx, value);
    return fm_format_feature_value(ctx, &(fm_feature){.source_type = source_type},
                                   fabs(value) < 600 ? value : round(value));
}

static const char *format_numerical_condition(fm_context *ctx, const fm_feature *feature,
                                              double threshold, bool left)
{
    const char *bound;

    if (feature->role == FM_ORDINAL && threshold >= 0 && threshold < feature->n_levels)
        bound = feature->levels[(int32_t)threshold];
    else if (feature->role == FM_ORDINAL)
        bound = format_number(ctx, threshold);
    else if (feature->source_type == FM_SOURCE_BOOLEAN && threshold >= 0 && threshold < 1)
        return fm_format(ctx, "%s = %s", feature->name, left ? "false" : "true");
    else if (feature->source_type == FM_SOURCE_INTEGER)
        bound = format_number(ctx, floor(threshold));
    else if (feature->source_type >= FM_SOURCE_TIMESTAMP && isfinite(threshold))
        bound = fm_format_feature_value(ctx, feature, threshold);
    else
        bound = format_number(ctx, threshold);
    return fm_format(ctx, "%s %s %s", feature->name, left ? "<=" : ">", bound);
}

/* `level` may also be FM_UNSEEN or NULL_LEVEL. */
static bool is_left_level(const fm_node *split, int32_t level)
{
    return fm_list_contains_level(split->levels, split->n_levels, level) != split->default_left;
}

/* Whether `level` passes all ancestor splits of `node` on the same feature. */
static bool is_level_reachable(const fm_node *node, int32_t level)
{
    const fm_node *root = node;

    while (root->parent)
        root = root->parent;
    for (const fm_node *ancestor = node; ancestor->parent; ancestor = ancestor->parent)
        if (ancestor->parent->feature == node->feature &&
            is_left_level(ancestor->parent, level) != (ancestor == root + ancestor->parent->left))
            return false;
    return true;
}

/* Lists the reachable levels that take the branch or, if those are many, negates the others. */
static const char *format_categorical_condition(fm_context *ctx, const fm_feature *feature,
                                                const fm_node *split, bool left, bool includes_null)
{
    const char **included = FM_NEW(ctx, const char *, 2 * (size_t)feature->n_levels);
    const char **excluded = included + feature->n_levels;
    size_t n_included = 0, n_excluded = 0;

    for (int32_t level = 0; level < feature->n_levels; level++) {
        if (is_level_reachable(split, level) && is_left_level(split, level) == left)
            included[n_included++] = feature->levels[level];
        else if (is_level_reachable(split, level))
            excluded[n_excluded++] = feature->levels[level];
        fm_check_interrupts(ctx);
    }

    bool negated = fm_list_contains_unseen(split->levels, split->n_levels)
                       ? is_left_level(split, FM_UNSEEN) == left
                       : n_included > 3 && n_included > n_excluded;
    size_t count = negated ? n_excluded : n_included;
    const char *list = fm_join_names(ctx, negated ? excluded : included, count, MAX_LISTED_LEVELS);
    const char *relation = count == 1 ? (negated ? "<>" : "=") : (negated ? "not in" : "in");

    fm_free(ctx, (void *)included);
    if (count == 0 || (n_excluded == 0 && !includes_null))
        return fm_format(ctx, "%s is %s", feature->name, negated || count ? "not null" : "null");
    return fm_format(ctx, count == 1 ? "%s %s %s%s" : "%s %s (%s)%s", feature->name, relation, list,
                     includes_null ? " or null" : "");
}

const char *fm_format_branch_condition(fm_context *ctx, const fm_model *model, const fm_node *split,
                                       bool left)
{
    FM_ASSERT(split->feature != FM_LEAF);
    const fm_ensemble *ensemble = model->body;
    const fm_feature *feature = &model->schema.features[split->feature];
    bool includes_null = left == split->default_left && is_level_reachable(split, NULL_LEVEL) &&
                         (!ensemble->has_null || ensemble->has_null[split->feature]);

    if (feature->role == FM_CATEGORY)
        return format_categorical_condition(ctx, feature, split, left, includes_null);
    if (split->threshold == INFINITY && !split->default_left)
        return fm_format(ctx, "%s is %s", feature->name, left ? "not null" : "null");
    return fm_format(ctx, "%s%s", format_numerical_condition(ctx, feature, split->threshold, left),
                     includes_null ? " or null" : "");
}

const char *fm_format_node_prediction(fm_context *ctx, const fm_model *model, int32_t index,
                                      const fm_tree *tree, int32_t node)
{
    const fm_schema *schema = &model->schema;
    const double *value = tree->values + (size_t)node * tree->width;

    if (!fm_ensemble_is_averaged(model) && schema->n_classes > 2)
        return fm_format(ctx, "%+.4g for %s", *value, schema->classes[index % schema->n_classes]);
    if (!fm_ensemble_is_averaged(model))
        return fm_format(ctx, "%s%s", *value >= 0 ? "+" : "", format_number(ctx, *value));
    if (schema->n_classes == 0)
        return format_mean(ctx, schema->target_source_type, *value);

    const double pair[] = {1 - *value, *value}, *probabilities = tree->width == 1 ? pair : value;
    int32_t best = fm_find_most_probable_class(schema, probabilities);
    return fm_format(ctx, "%s (%.0f%%)", schema->classes[best], 100 * probabilities[best]);
}

/* The number of nodes in the top complete levels of `tree` that fit within `max_nodes`. */
static int32_t count_top_nodes(const fm_tree *tree, int32_t max_nodes)
{
    int32_t n_shown = 1;

    for (int32_t i = 0, next_n_shown = 1; i < n_shown; i++) {
        next_n_shown += tree->nodes[i].feature == FM_LEAF ? 0 : 2;
        if (i + 1 == n_shown && next_n_shown <= max_nodes)
            n_shown = next_n_shown;
    }
    return n_shown;
}

typedef struct pending_rule {
    int32_t node, depth;
} pending_rule;

static void append_rules(const fm_model *model, fm_text *out)
{
    fm_context *ctx = out->ctx;
    fm_tree tree = fm_ensemble_unpack_tree(ctx, model, 0);
    int32_t n_shown = count_top_nodes(&tree, MAX_RULES), n_pending = 0;
    pending_rule *pending = FM_NEW(ctx, pending_rule, n_shown);

    fm_text_append(out, "Rules (* marks a leaf):\n");
    pending[n_pending++] = (pending_rule){0, 0};
    while (n_pending > 0) {
        pending_rule rule = pending[--n_pending];
        const fm_node *node = &tree.nodes[rule.node], *parent = node->parent;
        bool is_leaf = node->feature == FM_LEAF;

        fm_text_printf(
            out, "%*s%s: %s", 2 * rule.depth, "",
            !parent ? "all rows"
                    : fm_format_branch_condition(ctx, model, parent, rule.node == parent->left),
            fm_format_node_prediction(ctx, model, 0, &tree, rule.node));
        if (isfinite(node->n_rows))
            fm_text_printf(out, ", %.0f row%s", node->n_rows, node->n_rows == 1 ? "" : "s");
        fm_text_append(out, is_leaf ? " *\n" : node->left < n_shown ? "\n" : " ...\n");
        if (!is_leaf && node->left < n_shown) {
            pending[n_pending++] = (pending_rule){node->right, rule.depth + 1};
            pending[n_pending++] = (pending_rule){node->left, rule.depth + 1};
        }
    }
    if (n_shown < tree.n_nodes)
        fm_text_printf(out, "%d deeper nodes are left out; ml_tree_nodes() lists them all.\n",
                       tree.n_nodes - n_shown);
}

/* A stage may derive several features from a column, so after one, only arrays are grouped. */
static fm_json rank_features(fm_context *ctx, const fm_model *model)
{
    fm_model ungrouped = *model;
    fm_schema *schema = &ungrouped.schema;

    schema->features = fm_memdup(ctx, schema->features, schema->n_features, sizeof(fm_feature));
    for (int32_t f = 0; model->input_stage && f < schema->n_features; f++) {
        schema->features[f].is_json = false;
        if (schema->features[f].element == 0)
            schema->features[f].column = schema->features[f].name;
    }
    return fm_model_compute_importance(ctx, &ungrouped);
}

static void append_importance_ranking(const fm_model *model, fm_text *out)
{
    fm_json rows = rank_features(out->ctx, model);
    uint32_t n_shown = FM_MIN(rows.count, MAX_RANKED_FEATURES);
    int width = 0;

    for (uint32_t i = 0; i < n_shown; i++)
        width = FM_MAX(width, fm_compute_display_width(rows.items[i].items[0].text));
    fm_text_append(out, "Share of the splits' gain:\n");
    for (uint32_t i = 0; i < n_shown; i++) {
        fm_text_append(out, "  ");
        fm_text_append_padded(out, rows.items[i].items[0].text, -width);
        fm_text_printf(out, " %5.1f%%\n", 100 * rows.items[i].items[1].number);
    }
    if (n_shown < rows.count)
        fm_text_printf(out, "  and %u more%s\n", rows.count - n_shown,
                       model->input_stage ? "" : " in ml_importance()");
}

void fm_ensemble_summarize(const fm_model *model, fm_text *out)
{
    const fm_ensemble *ensemble = model->body;

    if (ensemble->averaged && ensemble->n_trees == 1)
        append_rules(model, out);
    else if (ensemble->n_splits > 0)
        append_importance_ranking(model, out);
    else if (model->input_stage)
        fm_text_append(out, "No tree has a split.\n");
    else
        fm_text_append(out, "No tree has a split, so every row gets the same prediction.\n");
}
