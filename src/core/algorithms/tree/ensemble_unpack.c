/* Unpacks a stored tree into fm_node arrays, for node tables, text, plots and pruning. */
#include "core/algorithms/tree/ensemble_layout.h"
#include "core/base/assert.h"

int32_t fm_ensemble_get_tree_count(const fm_model *model)
{
    return ((const fm_ensemble *)model->body)->n_trees;
}

bool fm_ensemble_is_averaged(const fm_model *model)
{
    return ((const fm_ensemble *)model->body)->averaged;
}

static void unpack_test(const fm_ensemble *ensemble, int32_t index, fm_node *node)
{
    const fm_test *test = &ensemble->tests[index];

    node->feature = test->feature;
    node->default_left = !test->default_right;
    if (test->type == FM_TEST_THRESHOLD) {
        node->threshold = test->threshold;
    } else {
        const int32_t *start = ensemble->set_starts + (int32_t)ensemble->test_thresholds[index];

        node->levels = ensemble->set_levels + start[0];
        node->n_levels = start[1] - start[0];
    }
}

static void unpack_value(const fm_ensemble *ensemble, const fm_stored_tree *tree, int32_t leaf,
                         double *value)
{
    if (tree->values) {
        *value = tree->values[leaf];
        return;
    }
    fm_class_distribution distribution =
        fm_get_leaf_distribution(ensemble, tree->first_leaf + leaf);
    for (int32_t i = 0; i < distribution.count; i++)
        value[distribution.classes[i]] += distribution.probabilities[i];
}

static void fill_internal_nodes(fm_context *ctx, fm_node *nodes, int32_t n_nodes, double *values,
                                size_t width)
{
    for (int32_t i = n_nodes - 1; i >= 0; i--) {
        fm_node *node = &nodes[i];

        if (node->feature == FM_LEAF)
            continue;
        nodes[node->left].parent = nodes[node->right].parent = node;
        node->cover = nodes[node->left].cover + nodes[node->right].cover;

        double left_fraction = fm_compute_cover_fraction(nodes[node->left].cover, node->cover);
        double right_fraction = fm_compute_cover_fraction(nodes[node->right].cover, node->cover);
        for (size_t k = 0; k < width; k++)
            values[i * width + k] = left_fraction * values[node->left * width + k] +
                                    right_fraction * values[node->right * width + k];
        fm_check_interrupts(ctx);
    }
}

fm_tree fm_ensemble_unpack_tree(fm_context *ctx, const fm_model *model, int32_t index)
{
    FM_ASSERT(index >= 0 && index < fm_ensemble_get_tree_count(model));
    const fm_ensemble *ensemble = model->body;
    const fm_stored_tree *stored = &ensemble->trees[index];
    int32_t n_nodes = 2 * stored->n_splits + 1, width = stored->values ? 1 : ensemble->n_scores;
    fm_node *nodes = FM_NEW(ctx, fm_node, n_nodes);
    double *values = FM_ZEROS_2D(ctx, double, (size_t)n_nodes, width);
    fm_subtree *queue = FM_NEW(ctx, fm_subtree, n_nodes);
    int32_t n_queued = 0;

    queue[n_queued++] = fm_get_root(stored);
    for (int32_t i = 0; i < n_nodes; i++) {
        fm_subtree subtree = queue[i];
        fm_node *node = &nodes[i];
        int32_t leaf = stored->first_leaf + subtree.leaf;

        *node = (fm_node){
            .feature = FM_LEAF, .threshold = NAN, .n_rows = NAN, .impurity = NAN, .gain = NAN};
        if (ensemble->node_rows) {
            node->n_rows = ensemble->node_rows[subtree.split + leaf];
            node->impurity = ensemble->node_impurities[subtree.split + leaf];
            node->gain = fm_is_leaf(subtree) ? NAN : ensemble->split_gains[subtree.split];
        }
        if (fm_is_leaf(subtree)) {
            node->cover = fm_get_leaf_cover(ensemble, leaf);
            unpack_value(ensemble, stored, subtree.leaf, values + (size_t)i * width);
            continue;
        }
        unpack_test(ensemble, ensemble->splits[subtree.split].test, node);
        node->left = n_queued++;
        node->right = n_queued++;
        queue[node->left] = fm_get_child(ensemble->splits, subtree, false);
        queue[node->right] = fm_get_child(ensemble->splits, subtree, true);
        fm_check_interrupts(ctx);
    }
    FM_ASSERT(n_queued == n_nodes);
    fm_free(ctx, queue);
    fill_internal_nodes(ctx, nodes, n_nodes, values, width);
    return (fm_tree){n_nodes, nodes, width, values};
}
